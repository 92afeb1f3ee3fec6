"""A fit's parametric bootstrap."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral

import numpy as np

from symem.api.failures import running_module
from symem.api.fit import Fit
from symem.api.inputs import Inputs, checked_seed
from symem.api.simulation import Draws, simulate
from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.errors import SymemError
from symem.inference.bootstrap import Bootstrap, refit
from symem.simulation.design import without_weights

MOST_REPLICATES = 100_000


def check_replicates(replicates: int) -> None:
    if not (isinstance(replicates, Integral) and 2 <= replicates <= MOST_REPLICATES):
        raise SymemError(
            f"a bootstrap takes from 2 to {MOST_REPLICATES:,} replicates, not {replicates!r}",
            "200 give standard errors to about 5%",
        )


def bootstrap(fit: Fit, replicates: int, seed: int | None) -> Bootstrap:
    check_replicates(replicates)
    seeds = np.random.SeedSequence(checked_seed(seed)).spawn(replicates)
    with running_module():
        found = refit(fit.model.module, fit.model.source(), fit.arrays, fit.fixed, _samples(fit, seeds))
    lost = {name: np.where(marks, np.nan, found.draws[name]) for name, marks in fit.uninformed.items()}
    return replace(found, draws=found.draws | lost)


def why_no_bootstrap(fit: Fit) -> str | None:
    try:
        next(_samples(fit, [np.random.SeedSequence(0)]))
    except SymemError as error:
        return error.cause
    return None


def bootstrapped(fit: Fit, replicates: int, seed: int | None) -> Fit:
    """With the bootstrap's standard errors."""
    found = bootstrap(fit, replicates, seed)
    note = f"The standard errors are from a parametric bootstrap of {found.replicates:,} replicates."
    lost = (
        f"{found.failed:,} of the {replicates:,} bootstrap replicates had no maximum within reach and were "
        "left out, so the standard errors may be too small."
    )
    return replace(
        fit,
        errors=found.stderr,
        notes=[*fit.notes, note],
        warnings=fit.warnings + [lost] * bool(found.failed),
    )


def _samples(fit: Fit, seeds: list[np.random.SeedSequence]) -> Iterator[Dataset]:
    """Data like the fit's own, with the same cells missing and the same latents known."""
    layout = fit.model.layout
    design = without_weights(layout, fit.own_data("fit the model again in memory, with this fit as init"))
    source = replace(fit, dataset=design)
    hidden = {name: is_missing(values) for name, values in design.arrays.items()}
    for seed in seeds:
        drawn = simulate(source, Draws(seed=seed), Inputs()).codes
        arrays = {}
        for name, values in design.arrays.items():
            fresh = np.reshape(drawn[name], values.shape)
            arrays[name] = np.where(hidden[name], values, fresh) if hidden[name].any() else fresh
        yield replace(design, arrays=arrays)
