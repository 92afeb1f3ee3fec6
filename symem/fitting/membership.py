"""Starts for mixed membership, where each group has its own shares of the states of a finite latent.

From a hard guess every group keeps the states that it was dealt, since a small share only shrinks. So the
components begin alike and part by themselves, while the prior of the shares is held: left free, it would fit
groups that are still alike, and never let them differ.

Components also come to favour the very rows that they were fitted to. Making them afresh from the shares
undoes that, and is the moment to merge or split some.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from symem.runtime.em.driver import Climb, Problem
from symem.runtime.layout import Array, Arrays, Variable
from symem.runtime.mean_field import MeanFieldFitter, OuterFactor

JEFFREYS = 0.5  # for a positive parameter of the prior. Below it, a factor shrinks small shares much faster
NOISE = 0.1  # on the logarithms of the shares
PARTING, LONGEST_PARTING, ROUND = 40, 300, 20  # iterations
MOST_ROUNDS = 4
PARTED, WORTH_A_ROUND = 0.01, 0.004  # gains of the bound, for each observation
LOPSIDED = 2.0  # the ratio of two components' totals at which the small one is given up to split the large
TWINS = 0.05  # the correlation of two components' shares from which they may be parts of one
MOVED = 12  # in a round, one component in so many may be


class Shares(NamedTuple):
    factor: OuterFactor
    latent: Variable


def shares_of(fitter: MeanFieldFitter) -> Shares | None:
    """A latent of each group or row that has a positive number for each state of an inner latent."""
    latents, outer = fitter.layout.of_role("latent"), {name for f in fitter.factors for name in f.latents}
    sizes = {v.domain.size for name, v in latents.items() if v.domain.finite and name not in outer}
    for factor in fitter.own_factors:
        for latent in (latents[name] for name in factor.latents):
            is_table = len(latent.shape) == 2 and latent.shape[1] in sizes
            if is_table and latent.domain.kind in ("simplex", "positive"):
                return Shares(factor, latent)
    return None


class Membership:
    """Makes starts on `blocks` that keep the `given` values. In `neutral` all components are alike."""

    def __init__(
        self,
        fitter: MeanFieldFitter,
        shares: Shares,
        blocks: Any,
        neutral: Arrays,
        given: Arrays,
        rng: np.random.Generator,
    ) -> None:
        self.fitter, self.blocks, self.neutral, self.rng = fitter, blocks, neutral, rng
        self.factor, self.latent = shares
        self.prior = {
            name: neutral[name] * (JEFFREYS if fitter.layout.variables[name].domain.kind == "positive" else 1)
            for name in self.factor.prior
        }
        self.observations = blocks.weight * fitter.cells_of_a_row(blocks)
        moments = fitter.neutral_moments(blocks, rng)
        self.held = fitter.joint_problem(blocks, moments, given | self.prior)
        self.free = fitter.joint_problem(blocks, moments, given)

    def make(self) -> Arrays | None:
        """None if the components do not part."""
        best = self.afresh(self.held, np.ones([*map(self.blocks.size_of, self.latent.shape)]), self.prior)
        best.advance(LONGEST_PARTING, until=_has_parted).unless_interrupted()
        if best.outcome not in ("cap", "converged") or _gain(best.history) < PARTED * self.observations:
            return None
        best = Climb(self.free, self.improved(best, self.split).point.params)
        best.advance(ROUND).unless_interrupted()
        return self.improved(best, _merged).point.params if best.outcome in ("cap", "converged") else None

    def improved(self, best: Climb, move: Callable[[Array], Array | None]) -> Climb:
        """Rounds from the shares of the best climb: moved, or as they are once a move has failed."""
        problem, may_move = best.problem, True
        for _ in range(MOST_ROUNDS):
            params, stats = best.point.params, best.point.stats
            report = self.factor.described(stats, params | stats.params, "smoothed")
            shares = report["means"][self.latent.name].T
            moved = move(shares) if may_move else None
            prior = {name: params[name] for name in self.prior}
            trial = self.afresh(problem, shares if moved is None else moved, prior)
            gain = trial.advance(ROUND).unless_interrupted().objective - best.point.objective
            best = trial if gain > 0 and trial.outcome in ("cap", "converged") else best
            if not gain > WORTH_A_ROUND * self.observations:
                if moved is None:
                    break
                may_move = False
        return best

    def afresh(self, problem: Problem, shares: Array, prior: Arrays) -> Climb:
        shares = shares * np.exp(NOISE * self.rng.normal(size=shares.shape))
        if self.latent.domain.kind == "simplex":
            shares /= shares.sum(1, keepdims=True)
        moments = self.fitter.neutral_moments(self.blocks, self.rng, {self.latent.name: shares})
        return Climb(problem, self.neutral | prior | moments)

    def split(self, shares: Array) -> Array | None:
        """The smallest components make room for halves of the largest."""
        totals, count = shares.sum(0), 1 + shares.shape[1] // MOVED
        small, large = np.argsort(totals)[:count], np.argsort(-totals)[:count]
        is_lopsided = totals[large] > LOPSIDED * totals[small]
        if not is_lopsided.any():
            return None
        small, large, moved = small[is_lopsided], large[is_lopsided], shares.copy()
        part = special.expit(self.rng.normal(size=(len(shares), len(large))))
        moved[:, small], moved[:, large] = part * shares[:, large], (1 - part) * shares[:, large]
        return moved


def _merged(shares: Array) -> Array | None:
    """Components that rise and fall together become one, and the other begins again in every group."""
    count, moved, taken = shares.shape[1], shares.copy(), set[int]()
    correlations = np.triu(np.nan_to_num(np.corrcoef(shares.T)).reshape(count, count), 1)
    for place in np.argsort(-correlations, None)[: 1 + count // MOVED]:
        kept, freed = divmod(int(place), count)
        if correlations[kept, freed] > TWINS and taken.isdisjoint((kept, freed)):
            taken |= {kept, freed}
            moved[:, kept], moved[:, freed] = shares[:, kept] + shares[:, freed], shares.mean(1)
    return moved if taken else None


def _gain(history: list[float]) -> float:
    """Since the components, still alike, were fitted to the data."""
    return history[-1] - history[min(2, len(history) - 1)]


def _has_parted(history: list[float]) -> bool:
    return len(history) > PARTING and history[-1] - history[-11] < 0.02 * _gain(history)
