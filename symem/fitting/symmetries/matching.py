"""The numbering of a latent's states that best matches other labels, among those of equal objective."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from symem.fitting.starts import softened
from symem.fitting.structure import plain_blocks
from symem.fitting.symmetries.invariance import Invariance
from symem.fitting.symmetries.labels import has_known_labels, is_unchanged, relabelled
from symem.runtime.domains.kinds import space_of
from symem.runtime.em.driver import Result, run_em
from symem.runtime.em.stopping import NEAR_ENOUGH
from symem.runtime.layout import Array, Arrays
from symem.runtime.optimize.chart import impose_fixed
from symem.runtime.symmetries import Labelling

Climb = Callable[[Arrays], Result]  # on all the data, from a start
TIED = 1e-9  # of the total agreement
MOST_SETS = 4  # of exchangeable states, that a further state is tried with
ATTEMPTS, LABELLED_ITERATIONS = 3, 50
LABELLED_SLACK = 0.05  # between the objectives of the fits to the old labels and to the new


def matched(
    invariance: Invariance, labelling: Labelling, table: Array, result: Result, climb: Climb
) -> Result:
    """`table` (*parents, K, K) has the agreement of each state with each label. Its trace is maximised."""
    pooled = table.reshape(-1, *table.shape[-2:]).sum(axis=0)
    for each in [table, pooled][: 1 + (table.ndim > 2)]:
        order = np.reshape([_assignment(own) for own in each.reshape(-1, *pooled.shape)], each.shape[:-1])
        params = relabelled(invariance, labelling, order, result.params)
        if is_unchanged(order) or params is not result.params:
            return replace(result, params=params)
    is_open = result.converged and not (invariance.init or has_known_labels(labelling, invariance.dataset))
    if is_open and (again := _refitted(invariance, labelling, order, result, climb)):
        return again
    sets = _exchangeable(invariance, labelling, len(order), result.params)
    order = _assignment(pooled + 2 * pooled.sum() * np.equal.outer(sets, sets))
    return replace(result, params=relabelled(invariance, labelling, order, result.params))


def _assignment(table: Array) -> Array:
    table = table + TIED * (table.sum() or 1.0) * np.eye(len(table))
    for axis in (0, 1):  # the usual cases, which spare the import
        if len(set(best := table.argmax(axis))) == len(table):
            return np.asarray(np.argsort(best) if axis else best)
    from scipy.optimize import linear_sum_assignment

    return np.asarray(linear_sum_assignment(table.T, maximize=True)[1])


def _exchangeable(invariance: Invariance, labelling: Labelling, count: int, params: Arrays) -> Array:
    """(K,): for each state, the first with which it can be swapped."""
    first = np.arange(count)
    for state in range(1, count):
        for other in np.unique(first[:state])[-MOST_SETS:]:
            order = np.arange(count)
            order[[state, other]] = other, state
            if relabelled(invariance, labelling, order, params) is not params:
                first[state] = other
                break
    return first


def _refitted(
    invariance: Invariance, labelling: Labelling, order: Array, result: Result, climb: Climb
) -> Result | None:
    """A maximum as high as `result`, from a start that is fitted to labels in this order.

    It serves where states index no axis, as with a sensitivity and a specificity. The new parameters may
    then be any function of the old.
    """
    fitter, dataset, problem = invariance.fitter, invariance.dataset, invariance.problem
    neutral = {
        name: space_of(domain).neutral(np.shape(result.params[name]))
        for name, domain in problem.domains.items()
    }

    def inside(params: Arrays, share: float) -> Arrays:
        return impose_fixed(problem.domains, softened(problem.domains, params, neutral, share), problem.fixed)

    def fitted_to(labels: Arrays) -> Result:
        labelled = fitter.em_problem(plain_blocks(fitter, dataset, labels), problem.fixed)
        return run_em(labelled, inside(result.params, 0.5), max_iter=LABELLED_ITERATIONS).unless_interrupted()

    posteriors = fitter.posteriors(plain_blocks(fitter, dataset), result.params)["probabilities"]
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
    return None


def _drawn(probabilities: Array, rng: np.random.Generator) -> Array:
    """A state for each cell, or -1 where the cell does not exist."""
    codes = np.argmax(np.log(probabilities) + rng.gumbel(size=probabilities.shape), axis=-1)
    return np.where(np.isnan(probabilities).any(axis=-1), -1, codes)
