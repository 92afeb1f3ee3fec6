"""Renumbering states that index no axis, as a test's sensitivity and specificity do not.

The new parameters may be any function of the old. So they are fitted to the renumbered labels.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symem.fitting.starts import neutral_value, softened
from symem.fitting.structure import plain_blocks
from symem.fitting.symmetries.invariance import Invariance
from symem.runtime.chart import impose_fixed
from symem.runtime.driver import Result, run_em
from symem.runtime.layout import Array, Arrays
from symem.runtime.stopping import NEAR_ENOUGH
from symem.runtime.symmetries import Labelling

ATTEMPTS, LABELLED_ITERATIONS = 3, 50
LABELLED_SLACK = 0.05  # between the objectives of the fits to the old labels and to the new


def refitted(
    invariance: Invariance,
    labelling: Labelling,
    order: Array,
    result: Result,
    climb: Callable[[Arrays], Result],
) -> Result:
    """A maximum as high as `result`, from a start with the states in this order (K,). Or else `result`."""
    module, dataset, problem = invariance.module, invariance.dataset, invariance.problem
    neutral = {
        name: neutral_value(domain, np.shape(result.params[name])) for name, domain in problem.domains.items()
    }

    def inside(params: Arrays, share: float) -> Arrays:
        return impose_fixed(problem.domains, softened(problem.domains, params, neutral, share), problem.fixed)

    def fitted_to(labels: Arrays) -> Result:
        labelled = module.em_problem(plain_blocks(module, dataset, labels), problem.fixed)
        return run_em(labelled, inside(result.params, 0.5), max_iter=LABELLED_ITERATIONS).unless_interrupted()

    posteriors = module.posteriors(plain_blocks(module, dataset), result.params)["probabilities"]
    rng = np.random.default_rng(0)
    for _ in range(ATTEMPTS):
        labels = {name: _drawn(posteriors[name], rng) for name in labelling.latents}
        old, new = (
            fitted_to({name: np.where(codes < 0, -1, numbers[codes]) for name, codes in labels.items()})
            for numbers in (np.arange(len(order)), np.argsort(order))
        )
        if not new.objective > old.objective - LABELLED_SLACK:
            break
        again = climb(inside(new.params, 0.01)).unless_interrupted()
        if again.converged and again.objective > result.objective - NEAR_ENOUGH:
            return again
    return result


def _drawn(probabilities: Array, rng: np.random.Generator) -> Array:
    """A state for each cell, or -1 where the cell does not exist."""
    codes = np.argmax(np.log(probabilities) + rng.gumbel(size=probabilities.shape), axis=-1)
    return np.where(np.isnan(probabilities).any(axis=-1), -1, codes)
