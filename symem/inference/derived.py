"""Estimates of functions of the parameters, with delta-method errors."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from symem.compiled import CompiledModel
from symem.errors import SymemError
from symem.fitting.covariance import Covariance
from symem.fitting.record import FitRecord, with_floats
from symem.inference.intervals import Interval, wald_interval
from symem.keywords import checked_calls
from symem.runtime.axes import extent
from symem.runtime.layout import Array, Arrays, Domain
from symem.runtime.optimize.chart import Chart

if TYPE_CHECKING:
    from symem.model.declare import Declarations
    from symem.model.reports import Formula, Labels

Function = Callable[[Arrays], Array]
REPORT_LINE = re.compile(r"^\s*report\s", re.MULTILINE)
RANGE_TRIALS = 200


@checked_calls
@dataclass(frozen=True)
class Estimate:
    """A number, or an array. `stderr` is NaN where the data does not determine it, or it cannot vary."""

    value: Any
    stderr: Any
    _range: Domain = field(repr=False)

    def confint(self, level: float = 0.95) -> Interval:
        """A Wald interval that stays among the values that the function can take."""
        return wald_interval(self._range, np.asarray(self.value), self.stderr, level)


def report_functions(model: CompiledModel, sizes: Mapping[str, int]) -> dict[str, Function]:
    return {name: partial(formula, sizes) for name, formula in report_formulas(model).items()}


def check_report_lines(model: CompiledModel, sizes: Mapping[str, int]) -> None:
    """An index past the end of its axis is refused ahead of the fit."""
    for function in report_functions(model, sizes).values():
        params = model.layout.of_role("param").items()
        function({name: np.ones([extent(axis, sizes) for axis in each.shape]) for name, each in params})


def derived_values(fit: FitRecord) -> Arrays:
    return {name: function(fit.arrays) for name, function in report_functions(fit.model, fit.sizes).items()}


def derived_errors(fit: FitRecord, covariance: Covariance) -> Arrays:
    functions = report_functions(fit.model, fit.sizes)
    return {name: covariance.stderr(function, fit.arrays) for name, function in functions.items()}


def function_of(fit: FitRecord, text: str, labels: Labels) -> Function:
    from symem.language.parser import parse_expression
    from symem.model.reports import Formula

    if not isinstance(text, str):
        raise SymemError(
            f"an expression is text, not {type(text).__name__}", 'write it as in "exp(b[1] - b[0])"'
        )
    formula = Formula(_declarations(fit.model), parse_expression(text), labels)
    formula.check_shapes(_declarations(fit.model), fit.sizes)
    formula(fit.sizes, fit.arrays)  # for its refusals, ahead of the work on the errors
    return partial(formula, fit.sizes)


def estimate_of(fit: FitRecord, covariance: Covariance, function: Function) -> Estimate:
    value, errors = function(fit.arrays), covariance.stderr(function, fit.arrays)
    return Estimate(**with_floats({"value": value, "stderr": errors}), _range=range_of(fit, function))


@np.errstate(all="ignore")
def range_of(fit: FitRecord, function: Function) -> Domain:
    """For each element, which of -1, 0 and 1 it never passes, at parameters from all over their domains.

    This only chooses among scales on which a Wald interval is equally valid, so a sample serves.
    """
    domains = {name: each.domain for name, each in fit.model.layout.of_role("param").items()}
    chart = Chart(domains, fit.arrays, {})
    centre, rng = chart.flatten(fit.arrays), np.random.default_rng(0)
    steps = np.sinh(3 * rng.standard_normal((RANGE_TRIALS, chart.size))) * (1 + np.abs(centre))
    steps *= np.geomspace(0.01, 1, RANGE_TRIALS)[:, None]
    values = [function(fit.arrays), *(function(chart.restore(centre + step)) for step in steps)]
    least, most, rounding = np.fmin.reduce(values), np.fmax.reduce(values), 1 + 1e-9
    high = np.select([most <= 0, most <= rounding], [0.0, 1.0], np.inf)
    low = np.select([least >= 0, least >= -rounding], [0.0, -1.0], -np.inf)
    return Domain("interval", low, high)  # type: ignore[arg-type]


@lru_cache(maxsize=8)
def _declarations(model: CompiledModel) -> Declarations:
    from symem.language.parser import parse_spec
    from symem.model.declare import declare

    return declare(parse_spec(model.text, model.name))


@lru_cache(maxsize=8)
def report_formulas(model: CompiledModel) -> dict[str, Formula]:
    if not REPORT_LINE.search(model.text):  # which spares most fits the parser
        return {}
    from symem.model.reports import Formula

    declarations = _declarations(model)
    return {line.name.name: Formula(declarations, line.value) for line in declarations.spec.reports}
