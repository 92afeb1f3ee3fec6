"""Choosing among specs and sizes by AIC, BIC and ICL."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product
from typing import TYPE_CHECKING, Any

import numpy as np
from tabulate import tabulate

from symem.api.failures import running_module
from symem.api.files import PathLike
from symem.api.fit import Fit
from symem.api.inputs import READING, Inputs, check_mapping
from symem.api.keywords import checked_call, checked_calls
from symem.api.model import Model, load
from symem.data.sizes import Sizes
from symem.data.wording import choices, printable
from symem.errors import NoFitError, SymemError
from symem.inference.entropy import posterior_entropy

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

CRITERIA = ("aic", "bic", "icl")
MOST_CANDIDATES = 1000
Specs = Model | PathLike | Sequence[Model | PathLike]


@dataclass(frozen=True)
class Candidate:
    """One spec at one choice of sizes. Where no valid fit exists, `failure` says why."""

    spec: str
    sizes: dict[str, int]
    fit: Fit | None = field(default=None, repr=False)
    entropy: float = math.nan
    failure: str | None = None
    remedy: str = field(default="", repr=False)

    @property
    def title(self) -> str:
        return ", ".join([self.spec, *(f"{name}={size}" for name, size in self.sizes.items())])

    @property
    def scores(self) -> dict[str, Any]:
        if (fit := self.fit) is None:
            return dict.fromkeys(("n_params", "loglik", *CRITERIA))
        values = (fit.n_params, fit.loglik, fit.aic, fit.bic, fit.bic + 2 * self.entropy)
        return dict(zip(("n_params", "loglik", *CRITERIA), values, strict=True))


@checked_calls
@dataclass(frozen=True, repr=False)
class Selection:
    candidates: list[Candidate]

    def best(self, criterion: str = "bic") -> Fit:
        """The fit with the lowest AIC, BIC or ICL."""
        fit = self.candidates[self._best(criterion)].fit
        assert fit is not None
        return fit

    def table(self) -> pd.DataFrame:
        """A row for each candidate, with NaN where it has no fit."""
        import pandas as pd

        rows = [
            {"spec": each.spec} | each.sizes | each.scores | {"failure": each.failure}
            for each in self.candidates
        ]
        return pd.DataFrame(rows)

    def plot(self, figure: Figure | None = None) -> Figure:
        """AIC, BIC and ICL against the size that varies most, with a line for each spec."""
        from symem.api.plotting import blank_figure

        figure, candidates = blank_figure(figure), self.candidates
        from symem.pictures.progress import draw_criteria

        criteria = {name: np.array([each.scores[name] for each in candidates], float) for name in CRITERIA}
        draw_criteria(
            figure, [each.spec for each in candidates], [each.sizes for each in candidates], criteria
        )
        return figure

    def to_json(self) -> str:
        rows = [
            {"spec": each.spec, "sizes": each.sizes, **each.scores}
            | {"converged": bool(each.fit and each.fit.converged), "failure": each.failure}
            | {"warnings": each.fit.warnings if each.fit else []}
            for each in self.candidates
        ]
        best = {criterion: self._best(criterion) for criterion in CRITERIA}
        return json.dumps({"candidates": rows, "best": best}, allow_nan=False, indent=2) + "\n"

    def summary(self) -> str:
        return f"{self._tabulated('simple')}\n\n* the lowest, which is the best"

    @property
    def warnings(self) -> list[str]:
        return [
            f"{each.title}: {sentence}"
            for each in self.candidates
            for sentence in (each.fit.warnings if each.fit else [f"no valid fit: {each.failure}"])
        ]

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *(f"warning: {printable(each)}" for each in self.warnings)])

    def _repr_html_(self) -> str:
        return self._tabulated("html")

    def _best(self, criterion: str) -> int:
        if criterion not in CRITERIA:
            raise SymemError(f"there is no criterion {criterion!r}", f"use {', '.join(CRITERIA)}")
        fitted = [place for place, each in enumerate(self.candidates) if each.fit]
        return min(fitted, key=lambda place: self.candidates[place].scores[criterion])

    def _tabulated(self, style: str) -> str:
        names = list(dict.fromkeys(name for each in self.candidates for name in each.sizes))
        best, rows = {criterion: self._best(criterion) for criterion in CRITERIA}, []
        for place, each in enumerate(self.candidates):
            cells, scores = ["", "no valid fit", "", "", ""], each.scores
            if each.fit:
                cells = [str(scores["n_params"]), f"{scores['loglik']:.2f}"]
                cells += [f"{'* ' * (best[key] == place)}{scores[key]:.2f}" for key in CRITERIA]
            rows.append([printable(each.spec), *(str(each.sizes.get(name, "")) for name in names), *cells])
        header = ["spec", *names, "parameters", "log-likelihood", *map(str.upper, CRITERIA)]
        alignment = ["left"] + ["right"] * (len(header) - 1)
        return tabulate(rows, header, style, colalign=alignment, disable_numparse=True)


@checked_call
def select(
    specs: Specs,
    data: Any = None,
    *,
    sizes: Mapping[str, int | Iterable[int]] | None = None,
    columns: Mapping[str, Any] | None = None,
    extra: Mapping[str, Any] | None = None,
    **options: Any,
) -> Selection:
    """Fits each spec at each combination of `sizes`, as in {"K": range(1, 7)}.

    A size, column or extra goes to the specs that have its name. `options` are other keywords of `Model.fit`.
    """
    models = _models(specs)
    if options.pop("stream", None):
        raise SymemError("select needs the data in memory", "select on a sample, then stream the best model")
    check_mapping("sizes", sizes, '{"K": range(1, 7)}')
    inputs = Inputs(data, columns, extra, **{key: options.pop(key) for key in READING if key in options})
    given = {"size": sizes or {}, "variable": {**(columns or {}), **(extra or {})}}
    known = {
        "size": [name for model in models.values() for name in model.layout.size_names],
        "variable": [name for model in models.values() for name in model.layout.variables],
    }
    for kind, names in given.items():
        for name in names.keys() - known[kind]:
            remedy = choices(str(name), dict.fromkeys(known[kind]), f"{kind}s")
            raise SymemError(f"no spec has a {kind} {name!r}", remedy)
    if inputs.empty:
        inputs = inputs.with_example(next(iter(models.values())).example)
    tried = {name: _listed(values) for name, values in (sizes or {}).items()}
    grids = {name: _grid(model, tried) for name, model in models.items()}
    if len(models) > 1:
        _require_comparable(models, inputs, grids)
    candidates = [
        _candidate(name, model, _own(model, inputs), chosen, options)
        for name, model in models.items()
        for chosen in grids[name]
    ]
    if not any(each.fit for each in candidates):
        first = candidates[0]
        raise NoFitError(f"no candidate has a valid fit; for {first.title}, {first.failure}", first.remedy)
    return Selection(candidates)


def _models(specs: Specs) -> dict[str, Model]:
    """By name, with a number where several have the same."""
    listed: list[Any] = list(specs) if isinstance(specs, list | tuple) else [specs]
    if not listed:
        raise SymemError("there is no spec to select from", "give one or more")
    models = [each if isinstance(each, Model) else load(each) for each in listed]
    names = [model.name for model in models]
    return {
        name + f" ({place + 1})" * (names.count(name) > 1): model
        for place, (name, model) in enumerate(zip(names, models, strict=True))
    }


def _listed(values: Any) -> list[Any]:
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    return list(islice(values, MOST_CANDIDATES + 1)) if is_many else [values]


def _grid(model: Model, sizes: Mapping[str, Any]) -> list[dict[str, int]]:
    own = {name: values for name, values in sizes.items() if name in model.layout.size_names}
    lists = list(own.values())
    if empty := [name for name, values in own.items() if not values]:
        raise SymemError(
            f"the sizes have no combinations, because {empty[0]} has no values",
            "ask for a range that runs upwards, such as 1..6",
        )
    if math.prod(map(len, lists)) > MOST_CANDIDATES:
        raise SymemError(
            f"the sizes give {model.name} more than the limit of {MOST_CANDIDATES:,} combinations",
            f"ask for fewer values of {', '.join(own)}",
        )
    return [Sizes(model.layout, dict(zip(own, values, strict=True))).values for values in product(*lists)]


def _own(model: Model, inputs: Inputs) -> Inputs:
    def known(entries: Mapping[str, Any] | None) -> dict[str, Any]:
        return {name: entry for name, entry in (entries or {}).items() if name in model.layout.variables}

    return replace(inputs, columns=known(inputs.columns), extra=known(inputs.extra))


def _require_comparable(
    models: dict[str, Model], inputs: Inputs, grids: dict[str, list[dict[str, int]]]
) -> None:
    from symem.inference.comparability import coverage_of, require_comparable

    coverages = {}
    for name, model in models.items():
        with running_module():
            dataset = _own(model, inputs).bind(model.layout, sizes=grids[name][-1])
        coverages[name] = coverage_of(model.text, model.layout, model.module.NOTES, dataset)
    require_comparable(coverages)


def _candidate(
    name: str, model: Model, inputs: Inputs, sizes: dict[str, int], options: dict[str, Any]
) -> Candidate:
    try:
        fit = model.fit(**vars(inputs), sizes=sizes, stream=False, **options)
    except NoFitError as error:
        return Candidate(name, sizes, failure=error.cause, remedy=error.remedy)
    if fit.stop_reason == "interrupted":
        raise KeyboardInterrupt
    assert fit.dataset is not None
    with running_module():
        return Candidate(name, sizes, fit, posterior_entropy(model.module, fit.dataset, fit.arrays))
