"""New rows under a model in which each row has parameters of its own, as in a factorisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.data.wording import listing
from symem.errors import DataError
from symem.fitting.execution import Execution
from symem.fitting.failures import running_module
from symem.fitting.options import Options
from symem.fitting.record import FitRecord, SomeFit
from symem.fitting.search import search
from symem.runtime.arrays import is_sparse
from symem.runtime.layout import Arrays, Layout

TINY = 1e-100
SAME_LOGLIK = 1e-11  # relative


def of_rows(layout: Layout) -> list[str]:
    """The parameters that new rows get their own values of."""
    if layout.has_sequences or layout.of_role("latent") or layout.rows in layout.numbered_axes:
        return []
    return list(layout.params_by_row) if isinstance(layout.rows, str) else []


def are_new(fit: FitRecord, count: int, rows: str | None) -> bool:
    """Whether so many rows get values of their own. `rows` is what the user says of them."""
    if rows == "same" and count != fit.n_rows:
        cause = f"the data has {count:,} rows, so they are not the same as the fit's {fit.n_rows:,}"
        raise DataError(cause, f"give all of the fit's rows in their order, or {_option('new')}")
    return rows == "new" or count != fit.n_rows


def notes_on_rows(fit: FitRecord, count: int, loglik: Callable[[], float]) -> list[str]:
    """Where the user has not said. Other rows, or another order, would change the fit's log-likelihood."""
    own = listing(of_rows(fit.model.layout))
    if count != fit.n_rows:
        return [f"These are new rows, so their {own} is estimated, with the other parameters held."]
    if math.isclose(loglik(), fit.loglik, rel_tol=SAME_LOGLIK):
        return []
    return [
        f"The data has as many rows as the fit, so each keeps the fit's {own}, but they may be other rows, "
        f"and the result is then wrong. If they are, {_option('new')}. If they are the fit's rows in their "
        f"order, {_option('same')}."
    ]


def _option(rows: str) -> str:
    return f'pass rows="{rows}" (--rows {rows})'


def has_own_cells(fit: FitRecord, dataset: Dataset) -> bool:
    """Whether the data equals the fit's own wherever both have a cell, as held-out cells do."""
    old = fit.dataset.arrays if fit.dataset else {}
    return all(
        isinstance(before := old.get(name), np.ndarray)
        and not is_sparse(now := dataset.arrays[name])
        and before.shape == now.shape
        and ((before == now) | is_missing(before) | is_missing(now)).all()
        for name in dataset.row_axes
    )


def estimates(fit: FitRecord, own: list[str], dataset: Dataset) -> Arrays:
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


def of_new_rows(fit: SomeFit, params: Arrays, dataset: Dataset) -> SomeFit:
    """The fit that gave these rows their own parameters, with the others held. For the same rows, `fit`."""
    own = of_rows(fit.model.layout)
    if all(params[name] is fit.arrays[name] for name in own):
        return fit
    return replace(
        fit,
        arrays=params,
        dataset=dataset,
        schema=replace(fit.schema, sizes=dataset.sizes),
        fixed={name: values for name, values in params.items() if name not in own},
        n_params=sum(params[name].size for name in own),
        iterates=[],
        uninformed={},
        errors=None,
        covariance=None,
    )
