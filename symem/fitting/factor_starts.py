"""Starts for variational EM: guess the latents, and fit the parameters and the outer factors to the guess."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.capacity import count_elements
from symem.fitting.continuous import Manner
from symem.fitting.guesses import Guesser
from symem.fitting.membership import Membership, shares_of
from symem.fitting.options import Options
from symem.fitting.starts import FAR_BEHIND, given_values, softened
from symem.fitting.structure import plain_blocks, shape_of
from symem.runtime.blocks import Blocks
from symem.runtime.domains.kinds import space_of
from symem.runtime.em.driver import run_em
from symem.runtime.em.stopping import MANY_PARAMETERS
from symem.runtime.layout import IMPOSSIBLE, Arrays
from symem.runtime.mean_field import CoupledFactor, MeanFieldFitter, moments_in
from symem.runtime.optimize.chart import impose_fixed

ROUNDS = 3
# A factor that all rows share is first fitted to rows of such weight, so that no guess at its prior matters.
OVERWHELMING = (1e24, 1e4, 1.0)
FROM_SHARES = 3  # starts, before the guesses. Where the parameters are many, guesses are of no use
SETTLING = 5  # iterations, with the given parameters held


class FactorStarts:
    """Start number 0, 1, 2... Each holds the parameters and the moments. `raced` is the race's blocks."""

    def __init__(
        self,
        fitter: MeanFieldFitter,
        sample: Dataset,
        raced: Any,
        options: Options,
        rng: np.random.Generator,
    ) -> None:
        self.fitter, self.sample, self.rng = fitter, sample, rng
        self.blocks = plain_blocks(fitter, sample)
        fixed = fitter.em_problem(self.blocks, options.fixed).fixed
        moments = fitter.neutral_moments(self.blocks, rng)
        self.held = fitter.joint_problem(self.blocks, moments, given_values(options.init, fixed))
        self.domains = {name: param.domain for name, param in fitter.layout.of_role("param").items()}
        self.is_given = bool(options.init or options.fixed)
        self.neutral = {
            name: space_of(domain).neutral(shape_of(fitter.layout.variables[name], sample), 0.0, 1.0)
            for name, domain in self.domains.items()
        }
        self.is_large = count_elements(fitter.layout, sample) >= MANY_PARAMETERS
        shares = shares_of(fitter)
        self.membership = shares and Membership(fitter, shares, raced, self.neutral, self.held.fixed, rng)
        self.gives_components = bool(self.held.fixed.keys() - (shares.factor.prior if shares else ()))

    @cached_property
    def guesser(self) -> Guesser:
        return Guesser(self.fitter.layout, self.sample, self.rng)

    @np.errstate(all="ignore")
    def make(self, number: int, leader: Arrays | None = None) -> Arrays | None:
        has_turn = number >= self.gives_components and (self.is_large or number < FROM_SHARES)
        if self.membership and has_turn and (start := self.membership.make()):
            return start
        manner, pooled = self.pooled_fits[number // 2 % len(self.pooled_fits)]
        if self.is_given and number == 0:  # the given values alone may tell the components apart
            return self._settled(pooled | self.fitter.neutral_moments(self.blocks, self.rng))
        guess = self.guesser.guess(number - self.is_given, manner, number % 2 == 1, {})
        with suppress(ArithmeticError):
            start = self._fit_to(guess, self.fitter.estimates(pooled), share=0.1)
            return self._settled(start) if self.is_given else start
        return None

    @property
    def pooled(self) -> Arrays:
        return self.pooled_fits[0][1]

    @cached_property
    @np.errstate(all="ignore")
    def pooled_fits(self) -> list[tuple[Manner, Arrays]]:
        """A fit with all components alike for each manner of guessing, the likeliest first."""
        neutral, fits = impose_fixed(self.domains, self.neutral, self.held.fixed), []
        for manner in self.guesser.manners:
            with suppress(ArithmeticError):
                start = self._fit_to(self.guesser.shapeless(manner), neutral, share=0.01)
                end = run_em(self.held, start, max_iter=2, tol=0, accelerate=False).unless_interrupted()
                fits += [(end.objective, manner, start)] * bool(IMPOSSIBLE < end.objective < np.inf)
        if not fits:
            return [(self.guesser.manners[0], neutral | self.fitter.neutral_moments(self.blocks, self.rng))]
        fits.sort(key=lambda fit: -fit[0])
        return [fit[1:] for fit in fits if fit[0] >= fits[0][0] - FAR_BEHIND * self.held.weight]

    def _settled(self, start: Arrays) -> Arrays:
        return (
            run_em(self.held, start, max_iter=SETTLING, tol=0, accelerate=False).unless_interrupted().params
        )

    def _fit_to(self, guess: Arrays, typical: Arrays, share: float) -> Arrays:
        """Coupled copies and the inner factor keep their guess. `share` is a step towards `typical`."""
        fitter, params = self.fitter, typical
        for name, latent in fitter.layout.of_role("latent").items():
            if latent.domain.kind == "covariance":
                guess[name] = np.broadcast_to(np.eye(guess[name].shape[-1]), guess[name].shape)
        outer = {name for factor in fitter.factors for name in factor.latents}
        inner = {name: values for name, values in guess.items() if name not in outer}
        blocks, moments = plain_blocks(fitter, self.sample, inner), fitter.moments_at(self.blocks, guess)
        for factor in (factor for factor in fitter.factors if isinstance(factor, CoupledFactor)):
            chances = moments[factor.name]
            moments[factor.name] = 0.9 * chances + 0.1 / chances.shape[-1]
        moving = [factor for factor in fitter.factors if not factor.is_coupled]
        for turn in range(ROUNDS):
            fitted = self.held.m_step(fitter.complete_statistics(blocks, params | moments), params)
            params = softened(self.domains, fitted, typical, share, smallest=0)
            params = self.held.feasible(impose_fixed(self.domains, params, self.held.fixed))
            if turn == 0 and any(not factor.axis for factor in moving):
                moments = self._overwhelmed(inner, params | moments)
            else:
                stats = fitter.complete_statistics(blocks, params | moments)
                moments = fitter.with_factors(stats, params | moments, moving).params
        return params | moments

    def _overwhelmed(self, inner: Arrays, params: Arrays) -> Arrays:
        fitter, sample = self.fitter, self.sample
        shared = [factor for factor in fitter.factors if not (factor.axis or factor.is_coupled)]
        weights = np.ones(self.blocks.rows) if sample.weights is None else sample.weights
        for scale in OVERWHELMING:
            blocks: Blocks = plain_blocks(fitter, replace(sample, weights=scale * weights), inner)
            with suppress(ArithmeticError, np.linalg.LinAlgError):
                moments = fitter.with_factors(
                    fitter.complete_statistics(blocks, params), params, 2 * shared
                ).params
                if all(np.isfinite(value).all() for value in moments.values()):
                    return moments
        return moments_in(params)
