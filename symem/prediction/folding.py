"""New rows under a model in which each row has parameters of its own, as in a factorisation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.data.wording import listing
from symem.errors import DataError
from symem.fitting.execution import Execution
from symem.fitting.failures import running_module
from symem.fitting.options import Options
from symem.fitting.record import FitRecord
from symem.fitting.search import search
from symem.fitting.structure import count_rows
from symem.inference.columns import are_alike, column_sums, sums_of_part
from symem.prediction.seen_groups import is_same
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Arrays, Layout

TINY = 1e-100


def of_rows(layout: Layout) -> list[str]:
    """The parameters that new rows get their own values of."""
    if layout.has_sequences or layout.of_role("latent") or layout.rows in layout.numbered_axes:
        return []
    params = layout.of_role("param").items()
    return [name for name, each in params if isinstance(layout.rows, str) and layout.rows in each.shape]


def for_rows(fit: FitRecord, dataset: Dataset) -> tuple[Arrays, Dataset]:
    """The parameters for this data, and the data with a note on how they were found."""
    own, params = of_rows(fit.model.layout), fit.arrays
    if count_rows(dataset) != fit.n_rows:
        params = params | _estimates(fit, own, dataset)
        note = f"These are new rows, so their {listing(own)} is estimated, with the other parameters held."
    elif _has_other_values(fit, dataset):
        note = (
            f"The data has as many rows as the fit, so each keeps the fit's {listing(own)}. "
            "If they are new rows, fit them with the other parameters fixed."
        )
    else:
        return params, dataset
    return params, replace(dataset, notes=(*dataset.notes, note))


def _estimates(fit: FitRecord, own: list[str], dataset: Dataset) -> Arrays:
    layout = fit.model.layout
    if any(not is_sparse(cells := dataset.arrays[n]) and is_missing(cells).all() for n in layout.observed):
        raise DataError(
            f"each row has its own {listing(own)}, and these new rows have no outcome to estimate that from",
            f"give their {listing(layout.observed)} too",
        )
    # A value that the fit never saw must not make the rest of its row impossible.
    held = {
        name: np.clip(values, TINY, domain.high * (1 - 1e-15)) if domain.low == 0 else values
        for name, values in fit.arrays.items()
        if name not in own and (domain := layout.variables[name].domain)
    }
    with running_module():
        execution = Execution(fit.model.fitter, dataset)
        found = search(execution.fitter, dataset, Options(fixed=held), execution.prepare).result
    return {name: found.unless_interrupted().params[name] for name in own}


def _has_other_values(fit: FitRecord, dataset: Dataset) -> bool:
    if fit.dataset:
        return not all(is_same(fit.dataset.arrays[name], each) for name, each in dataset.arrays.items())
    before, now = column_sums(fit), sums_of_part(fit.model.fitter, dataset)
    return not all(map(are_alike, before.values(), now.values()))
