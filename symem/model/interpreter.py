"""A brute-force reading of a spec, independent of the algebra. It is the oracle of the machine check.

`values` holds an array in the declared shape for each variable of one sequence. A missing data cell is
NaN, and its draw is skipped.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from symem.errors import Span
from symem.model.declare import Declarations
from symem.model.interpret_examples import example
from symem.model.interpret_program import Program
from symem.model.interpret_scores import claimed_by_points, score, settings
from symem.model.interpret_statements import Run
from symem.model.interpret_truncation import Rejection, TooCostly
from symem.runtime.axes import extent
from symem.runtime.layout import Axis

__all__ = [
    "TooCostly",
    "example",
    "is_defined_in_every_state",
    "log_joint",
    "log_likelihood",
    "rows_thrown_away",
    "statements_reached",
]
MOST_STATES_TRIED = 4


@np.errstate(all="ignore")
def log_joint(
    declarations: Declarations, values: Mapping[str, ArrayLike], sizes: Mapping[str, int]
) -> tuple[float, float]:
    """The complete-data log-likelihood of the recorded draws, and the log prior."""
    run = _run(declarations, values, sizes)
    return score(run, claimed_by_points(run))


@np.errstate(all="ignore")
def log_likelihood(
    declarations: Declarations,
    values: Mapping[str, ArrayLike],
    sizes: Mapping[str, int],
    rows: Axis | None = None,
) -> float:
    """The log-likelihood with every finite latent summed out. Other latents stay at their values.

    Truncation needs the axis of the `rows`.
    """
    zeros = {
        name: np.zeros([extent(axis, sizes) for axis in variable.shape])
        for name, variable in declarations.variables.items()
        if variable.role == "latent" and variable.domain.finite
    }
    first = _run(declarations, {**values, **zeros}, sizes)
    claimed, truncation = claimed_by_points(first), Rejection(first.program, rows)
    terms = []
    for setting in settings(first, first.cells((name, ()) for name in zeros)):
        run = first.changed(setting)
        present = {cell for step in run.draws for cell in step.cells}
        if not any(
            code for cell, code in setting.items() if cell not in present
        ):  # an absent cell counts once
            log_density = score(run, claimed)[0]
            terms.append(log_density + truncation.log_factor(run) if log_density > -np.inf else log_density)
    return float(np.logaddexp.reduce(terms))


@np.errstate(all="ignore")
def rows_thrown_away(
    declarations: Declarations, values: Mapping[str, ArrayLike], sizes: Mapping[str, int], rows: Axis | None
) -> float:
    """The expected number that truncation removed."""
    run = _run(declarations, values, sizes)
    return Rejection(run.program, rows).rows_thrown_away(run)


@np.errstate(all="ignore")
def statements_reached(
    declarations: Declarations, values: Mapping[str, ArrayLike], sizes: Mapping[str, int]
) -> set[Span]:
    """Where each statement stands that takes a step."""
    run = _run(declarations, values, sizes)
    return {step.statement.span for step in (*run.draws, *run.observations, *run.factors, *run.fixes)}


def is_defined_in_every_state(
    declarations: Declarations, values: Mapping[str, ArrayLike], sizes: Mapping[str, int]
) -> bool:
    """Whether no argument leaves its domain when the finite latents take each of their codes."""
    counts = {
        name: extent(variable.domain.size or 1, sizes)
        for name, variable in declarations.variables.items()
        if variable.role == "latent" and variable.domain.finite
    }
    tried = (
        {name: np.full(np.shape(values[name]), min(code, count - 1)) for name, count in counts.items()}
        for code in range(min(max(counts.values(), default=0), MOST_STATES_TRIED))
    )
    return not any(np.isnan(log_joint(declarations, {**values, **each}, sizes)[0]) for each in tried)


def _run(declarations: Declarations, values: Mapping[str, ArrayLike], sizes: Mapping[str, int]) -> Run:
    arrays = {name: np.array(values[name], dtype=float, order="C") for name in declarations.variables}
    return Run(Program(declarations), arrays, sizes)
