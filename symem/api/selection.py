"""`select`, and its result as tables, JSON and a picture."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from tabulate import tabulate

from symem.api.fit import Fit
from symem.api.model import Model, load
from symem.data.inputs import READING, Inputs, check_mapping
from symem.data.wording import printable
from symem.errors import SymemError
from symem.fitting.record import approximation_notes
from symem.inference.selection import CRITERIA, Candidate, check_names, compare, lowest
from symem.keywords import checked_call, checked_calls
from symem.storage.bundled import family_of
from symem.storage.files import PathLike

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Specs = Model | PathLike | Sequence[Model | PathLike]


@checked_calls
@dataclass(frozen=True, repr=False)
class Selection:
    candidates: list[Candidate[Fit]]

    def best(self, criterion: str = "bic") -> Fit:
        """The fit with the lowest AIC, BIC or ICL."""
        fit = self.candidates[lowest(self.candidates, criterion)].fit
        assert fit is not None
        return fit

    def table(self) -> pd.DataFrame:
        """A row for each candidate, with NaN where it has no fit."""
        import pandas as pd

        rows = [
            {"spec": each.spec}
            | each.sizes
            | each.scores
            | {"failure": each.failure, "approximation": each.approximation}
            for each in self.candidates
        ]
        return pd.DataFrame(rows)

    def plot(self, figure: Figure | None = None) -> Figure:
        """AIC, BIC and ICL against the size that varies most, with a line for each spec."""
        from symem.pictures.plotting import blank_figure, mark_as_approximate

        figure, candidates = blank_figure(figure), self.candidates
        from symem.pictures.progress import draw_criteria

        criteria = {name: np.array([each.scores[name] for each in candidates], float) for name in CRITERIA}
        draw_criteria(
            figure, [each.spec for each in candidates], [each.sizes for each in candidates], criteria
        )
        if any(each.approximation for each in candidates):
            mark_as_approximate(figure)
        return figure

    def to_json(self) -> str:
        rows = [
            {"spec": each.spec, "sizes": each.sizes, **each.scores}
            | {"converged": bool(each.fit and each.fit.converged), "failure": each.failure}
            | {"approximation": each.approximation, "short_search": each.short_search}
            | {"warnings": each.fit.warnings if each.fit else []}
            for each in self.candidates
        ]
        best = {criterion: lowest(self.candidates, criterion) for criterion in CRITERIA}
        return json.dumps({"candidates": rows, "best": best}, allow_nan=False, indent=2) + "\n"

    def summary(self) -> str:
        return "\n".join([f"{self._tabulated('simple')}\n\n* the lowest, which is the best", *self._notes()])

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
        return self._tabulated("html") + "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())

    def _notes(self) -> list[str]:
        notes = list(approximation_notes((each.spec, each.fit) for each in self.candidates if each.fit))
        if short := sum(each.short_search for each in self.candidates):
            notes.append(
                f"{short} of the {len(self.candidates)} candidates were far behind by BIC and ICL, and had "
                "only a short search.\nGive --restarts to search all alike."
            )
        return notes

    def _tabulated(self, style: str) -> str:
        names = list(dict.fromkeys(name for each in self.candidates for name in each.sizes))
        best, rows = {criterion: lowest(self.candidates, criterion) for criterion in CRITERIA}, []
        for place, each in enumerate(self.candidates):
            cells, scores = ["", "no valid fit", "", "", ""], each.scores
            if each.fit:
                cells = [str(scores["n_params"]), f"{scores['loglik']:.2f}"]
                cells += [f"{'* ' * (best[key] == place)}{scores[key]:.2f}" for key in CRITERIA]
            rows.append([printable(each.spec), *(str(each.sizes.get(name, "")) for name in names), *cells])
        is_bound = {each.fit.is_variational for each in self.candidates if each.fit}
        kinds = " or ".join("lower bound" if each else "log-likelihood" for each in sorted(is_bound))
        header = ["spec", *names, "parameters", kinds, *map(str.upper, CRITERIA)]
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
    check_names(models.values(), inputs, sizes or {})
    if inputs.empty:
        inputs = inputs.with_example(next(iter(models.values())).example)
    may_screen = all(
        options.get(key) is None for key in ("restarts", "tol", "max_iter", "init", "checkpoint")
    )
    return Selection(
        compare(models, inputs, sizes or {}, partial(Model.fit, stream=False, **options), may_screen)
    )


def _models(specs: Specs) -> dict[str, Model]:
    """By name, with a number where several have the same."""
    listed: list[Any] = list(specs) if isinstance(specs, list | tuple) else [specs]
    if not listed:
        raise SymemError("there is no spec to select from", "give one or more")
    listed = [one for each in listed for one in (isinstance(each, str) and family_of(each)) or [each]]
    models = [each if isinstance(each, Model) else load(each) for each in listed]
    names = [model.name for model in models]
    return {
        name + f" ({place + 1})" * (names.count(name) > 1): model
        for place, (name, model) in enumerate(zip(names, models, strict=True))
    }
