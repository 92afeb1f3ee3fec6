"""What fitted parameters say about each row of a data set, in the order of the input."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.data.inputs import Inputs
from symem.data.schema import NO_OUTCOME
from symem.data.wording import choices, quoted
from symem.errors import DataError, SymemError
from symem.fitting.execution import for_one_pass
from symem.fitting.failures import running_module
from symem.fitting.record import FitRecord
from symem.fitting.structure import check_arguments, count_rows, plain_blocks
from symem.prediction.folding import are_new, estimates, has_own_cells, notes_on_rows, of_rows
from symem.prediction.seen_groups import Appended, appended, stored_axes
from symem.runtime.fitter import Fitter
from symem.runtime.layout import IMPOSSIBLE, VARIATIONAL, Array, Arrays

if TYPE_CHECKING:
    from symem.prediction.implied import Implied

KEYS = ("probabilities", "means", "variances")


class Moments(NamedTuple):
    """The posterior of a variable that is not finite. Each array has the variable's shape."""

    means: Array
    variances: Array


@dataclass(frozen=True)
class Posteriors:
    model: CompiledModel
    params: Arrays
    dataset: Dataset
    fitted: Dataset | None = None  # the fit's own, which informs the groups of rows that have no outcome
    hidden: str | None = None  # the outcome that is being predicted

    def of(self, name: str, filtered: bool = False, checked: bool = True) -> Array | Moments:
        """Probabilities (*shape, K) of a finite variable, and the moments of any other."""
        if name not in self.model.layout.variables and not filtered:
            return self.implied.posterior(name)
        if checked:
            self.check_possible()
        found = self.filtered if filtered else self.smoothed
        if name in self.model.layout.observed:
            found = self._with_gaps(found, "filtered") if filtered else self.imputed
        if name in found["probabilities"]:
            return found["probabilities"][name]
        if name in found["means"]:
            return Moments(found["means"][name], found["variances"][name])
        if name in self.model.layout.observed and name in self._prepared[1].gaps:
            raise SymemError(
                f"{name} cannot be predicted, since {self._why_dropped(name)}",
                "draw it for these covariates with fit.simulate(data=...), or score candidate values",
            )
        known = [*self.imputed["probabilities"], *self.imputed["means"]]
        raise SymemError(f"there is no posterior of {name!r}", choices(str(name), known, "unknowns"))

    def best(self, name: str | None = None) -> Array:
        """The most probable path or labels of a finite variable, and the means of any other."""
        name, layout = self._main_variable() if name is None else name, self.model.layout
        if name is None or name not in layout.variables:
            return self.implied.best(name)
        if name in of_rows(layout):
            return self.params[name]
        if name in layout.observed:
            posterior = self.hiding(name).of(name)
        elif name in self.paths:
            self.check_possible()
            return self.labelled(name, self.paths[name])
        else:
            posterior = self.of(name)
        if isinstance(posterior, Moments):
            return posterior.means
        return self.labelled(name, posterior.argmax(-1))

    def labelled(self, name: str, codes: Array) -> Array:
        """Labels for codes. Labels that are all whole numbers come back as the numbers that they were."""
        if name not in self.dataset.labels:
            return codes
        labels = np.array(self.dataset.labels[name], object)
        whole = all(label.removeprefix("-").isdecimal() and len(label) < 19 for label in labels)
        is_canonical = whole and all(str(int(label)) == label for label in labels)
        return (labels.astype(np.int64) if is_canonical else labels)[codes]

    @cached_property
    def implied(self) -> Implied:
        from symem.prediction.implied import Implied

        return Implied(self.model, self.params, self.dataset)

    @cached_property
    def smoothed(self) -> dict[str, Any]:
        return self._compute(*self._prepared, "smoothed")

    @cached_property
    def imputed(self) -> dict[str, Any]:
        """The same, with the missing cells that a fit merely drops."""
        return self._with_gaps(self.smoothed, "smoothed")

    @cached_property
    def filtered(self) -> dict[str, Any]:
        return self._compute(*self._prepared, "filtered")

    @cached_property
    def paths(self) -> Arrays:
        """The codes of the jointly most probable states of each finite chain or tree."""
        layout = self.model.layout
        has_states = any(latent.domain.finite for latent in layout.of_role("latent").values())
        if has_states and (layout.sequential or layout.row_chains or layout.parents):
            return self._compute(*self._prepared, "path")["path"]
        return {}

    @property
    def loglik(self) -> float:
        with running_module():
            fitter, blocks = self._prepared
            return float(fitter.e_step(blocks, self.params)[1])

    def in_input_order(self, values: Array, axis: int = 0) -> Array:
        order = self.dataset.order
        return values if order is None else values.take(np.argsort(order), axis)

    @property
    def group(self) -> str:
        """The data that names the units, where those are groups."""
        return self.model.layout.term_key or self.model.layout.nested_groups[-1]

    def unit_name(self, unit: int) -> str:
        """What a message calls the row, group or sequence that has the log-likelihood at this index."""
        dataset, units = self.dataset, self.smoothed["units"]
        if units == "rows":
            return dataset.place_in_input(unit)
        if units == "data":
            return "the data"
        labels = dataset.labels.get(self.group) if units == "groups" else dataset.sequence_labels
        return f"{units.removesuffix('s')} {quoted(labels[unit]) if labels else unit}"

    @cached_property
    def _prepared(self) -> tuple[Fitter, Any]:
        with running_module():
            return for_one_pass(self.model.fitter, self.dataset)

    @cached_property
    def after_fitted(self) -> Appended | None:
        layout, arrays = self.model.layout, self.dataset.arrays
        if self.fitted and (self.hidden or all(is_missing(arrays[name]).all() for name in layout.observed)):
            return appended(self.model, self.fitted, self.dataset)
        return None

    @cached_property
    def at_factors(self) -> Posteriors | None:
        """For a variational model, the exact one that is given the means of its continuous latents, and
        the likeliest values of the finite ones that tie rows together."""
        from symem.prediction.rewriting import read_from_earlier, with_latents_given

        layout, dataset, found = self.model.layout, self.dataset, self.smoothed
        if layout.approximation != VARIATIONAL:
            return None
        values, rows, linked = {}, {}, read_from_earlier(self.model)
        for name, latent in layout.of_role("latent").items():
            if not latent.domain.finite:
                values[name] = found["means"][name]
            elif name in linked or layout.rows not in latent.shape:
                values[name] = found["probabilities"][name].argmax(-1)
            if name in values and layout.rows in latent.shape:
                rows[name] = latent.shape.index(layout.rows)
                if dataset.order is not None:
                    values[name] = values[name].take(dataset.order, rows[name])
        dataset = replace(dataset, arrays=dataset.arrays | values, row_axes=dataset.row_axes | rows)
        exact = with_latents_given(self.model, tuple(values))
        params = {name: self.params.get(name, np.zeros(())) for name in exact.layout.of_role("param")}
        return Posteriors(exact, params, dataset)

    def _with_gaps(self, found: dict[str, Any], kind: str) -> dict[str, Any]:
        """The predictor integrates over dropped cells, and is believed if that keeps the likelihood."""
        gaps = self._prepared[1].gaps.keys() & self.model.layout.observed
        if gaps <= {*found["probabilities"], *found["means"]}:
            return found
        if self.model.layout.approximation == VARIATIONAL:
            with suppress(SymemError):  # the rest is of use without the gaps
                more = self.at_factors.imputed if self.at_factors else found
                return found | {
                    key: {n: more[key][n] for n in gaps & more[key].keys()} | found[key] for key in KEYS
                }
            return found
        with running_module():
            blocks = plain_blocks(self.model.predictor, self.dataset)
        more = self._compute(self.model.predictor, blocks, kind)
        if not np.allclose(more["loglik"], found["loglik"], 1e-6, 1e-3, equal_nan=True):
            return found
        return found | {key: more[key] | found[key] for key in KEYS}

    def _compute(self, fitter: Fitter, blocks: Any, kind: str) -> dict[str, Any]:
        with running_module():
            found = dict(fitter.posteriors(blocks, self.params, kind))
        if found["joined"]:
            from scipy.sparse import vstack

            from symem.data.sparse import SparseMatrix

            joined = {name: SparseMatrix(vstack(parts)) for name, parts in found["joined"].items()}
            found["probabilities"] = found["probabilities"] | joined
        layout = self.model.layout
        if both := self.after_fitted:
            with running_module():
                more = fitter.posteriors(plain_blocks(fitter, both.dataset), self.params, kind)
            for key in KEYS:
                found[key] = {n: both.of_new(stored_axes(layout, n), a) for n, a in more[key].items()}
        for key in (*KEYS, "path"):
            found[key] = dict(found.get(key, {}))
            for name, values in found[key].items():
                if layout.rows in (shape := layout.variables[name].shape):
                    found[key][name] = self.in_input_order(values, shape.index(layout.rows))
        if layout.term_key:
            found |= {"loglik": self.implied.terms(), "units": "groups"}
        loglik = np.where(found["loglik"] < IMPOSSIBLE, -np.inf, found["loglik"])
        return found | {"loglik": self.in_input_order(loglik) if found["units"] == "rows" else loglik}

    def check_possible(self) -> None:
        impossible = ~(self.smoothed["loglik"] > -np.inf)
        if impossible.any():
            unit = self.unit_name(int(impossible.argmax()))
            raise DataError(
                f"{unit} is impossible under the fit, so it has no posterior",
                "leave it out, or give the model a prior that keeps its probabilities above 0",
            )

    def _why_dropped(self, name: str) -> str:
        from symem.simulation.world import program_of

        if any(law.draw.given and law.variable.name == name for law in program_of(self.model).laws.values()):
            return "it is truncated with `given`, and a missing cell of such data is only left out"
        return "this model leaves out its missing cells, and cannot integrate over them"

    def _main_variable(self) -> str | None:
        """A chain's state, or else a finite latent, any latent, or the data that the model explains."""
        layout = self.model.layout
        latents = layout.of_role("latent")
        finite = [name for name, latent in latents.items() if latent.domain.finite]
        chained = (name for name in finite if name in self.paths)
        return next(iter([*chained, *finite, *latents, *layout.observed]), None)

    def hiding(self, name: str) -> Posteriors:
        """Data is predicted from everything but itself."""
        if name in self.model.layout.conditioned:
            raise SymemError(
                f"{name} cannot be predicted from other variables, since its first steps are taken as given",
                f"forecast gives its next steps, and posterior({name!r}) fills its gaps",
            )
        if name not in self.model.layout.gaps:
            raise SymemError(
                f"{name} cannot be predicted, since this model cannot integrate it out",
                "name a latent of the spec, or score candidate values",
            )
        self.check_room(name, 96)
        return replace(self.given({name: all_missing(self.dataset.arrays[name])}), hidden=name)

    def check_room(self, name: str, bytes_per_cell: int) -> None:
        """For a result with a number for each cell, of which sparse data may have very many."""
        from symem.simulation.design import check_room

        rows = ', rows="new"' * bool(of_rows(self.model.layout))
        remedy = f"pass some of the rows, as in data={name}[:1000]{rows}, or compute it from fit.params"
        check_room(prod(self.dataset.arrays[name].shape), bytes_per_cell, "a dense result of", remedy)

    def given(self, arrays: Arrays) -> Posteriors:
        """With these in place of the data's own."""
        return replace(self, dataset=replace(self.dataset, arrays=self.dataset.arrays | arrays))

    def at(self, params: Arrays) -> Posteriors:
        """Under other parameters, on the same blocks."""
        other = replace(self, params=params)
        vars(other)["_prepared"] = self._prepared
        return other


def posteriors_of(
    fit: FitRecord, inputs: Inputs, optional: bool = True, rows: str | None = None
) -> Posteriors:
    """Everything about one data set. Its `dataset.notes` say what was assumed in reading it.

    New rows get values of their own for the parameters that each row has. `rows` says whether they are
    "new" or the "same".
    """
    if rows is not None and not (isinstance(rows, str) and rows in ("same", "new")):
        raise SymemError(f"rows cannot be {rows!r:.60}", 'give "same" or "new", or leave it out')
    own = of_rows(fit.model.layout) if not inputs.empty else []
    if rows and not own:
        cause = "rows is for new data under a model whose rows have parameters of their own"
        raise SymemError(cause, "leave it out")
    if not inputs.empty:
        shared = {name: values for name, values in fit.arrays.items() if name not in own}
        dataset = fit.schema.bind(fit.model.layout, shared, inputs, optional)
    elif inputs.has_options:
        raise SymemError("options for reading data are given, but no data", "pass the data too")
    else:
        dataset = replace(fit.own_data("pass the data, as in data=frame"), notes=())
    with running_module():
        check_arguments(fit.model.fitter, dataset)
    count = count_rows(dataset)
    params = fit.arrays | (estimates(fit, own, dataset) if own and are_new(fit, count, rows) else {})
    posteriors = Posteriors(fit.model, params | fit.factors, dataset, fit.dataset)
    if own and not rows and not has_own_cells(fit, dataset):
        said = notes_on_rows(fit, count, lambda: posteriors.loglik)
        return replace(posteriors, dataset=replace(dataset, notes=(*dataset.notes, *said)))
    if posteriors.after_fitted:
        notes = tuple(note for note in dataset.notes if not note.endswith(NO_OUTCOME))
        return replace(posteriors, dataset=replace(dataset, notes=notes))
    return posteriors


def all_missing(like: Array, shape: tuple[int, ...] | None = None) -> Array:
    return np.full(shape or like.shape, np.nan if like.dtype.kind == "f" else -1)
