"""The interface of a module for variational EM.

The moments of the outer factors travel beside the parameters, under names that start with #. Given them, an
E-step updates each factor once. Given parameters alone, or with what a fit has `learnt`, it iterates until
the factors settle.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from symem.runtime.blocks import Block, Blocks
from symem.runtime.em.driver import DEFAULT_MAX_ITER, Problem, Result, run_em
from symem.runtime.em.momentum import Momentum
from symem.runtime.em.stopping import negligible_gain_of_a_bound
from symem.runtime.fitter import Fitter, Given, Statistics, as_arrays, not_derived
from symem.runtime.layout import IMPOSSIBLE, SEQUENCES, Array, Arrays, Axis, Domain
from symem.runtime.replaceable import with_kernels
from symem.runtime.reports import by_unit, joined_posteriors, refuse_filtering

MEAN, MOMENT, ENTROPY, LEARNT = "#mean ", "#E ", "#entropy ", "#learnt"
MOST_HALVINGS, LEAST_SHARE = 30, 0.3  # of a step of coupled copies, and of the gain that it promises
SETTLED = 1e-10  # the gain of the bound, for each row, at which factors have settled
FURTHER_STARTS = 9
LIGHTEST = 1e-100  # a moment of a row is a weighted one over its weight

Routine = Callable[[Statistics, Arrays], Any]


def moments_in(params: Given) -> Arrays:
    return {name: np.asarray(value) for name, value in params.items() if name.startswith("#")}


def one_block(data: Blocks) -> Block:
    return Block(data, {data.layout.rows: slice(0, data.rows)})


def over_all_rows(stats: Statistics, visit: Callable[[Block, Arrays], Any]) -> Any:
    """Where the E-step saved something by row, its rows were one block."""
    block, saved = stats.rows[0] if stats.rows else (stats.data.once(one_block), {})
    return with_kernels(stats.data.kernels, visit, block, saved)


@dataclass(frozen=True)
class OuterFactor:
    """`update` gives its new moments, and its entropy along `axis`. Without an axis, all rows share it."""

    latents: tuple[str, ...]
    axis: Axis | None
    update: Routine
    describe: Callable[[Statistics, Arrays, str], Any] = not_derived
    prior: tuple[str, ...] = ()  # the parameters that occur with it, and never with the inner factor

    is_coupled = False

    @property
    def entropy(self) -> str:
        return ENTROPY + self.latents[0]

    def owns(self, key: str) -> bool:
        return key.startswith("#") and key != LEARNT and key.split(" ")[1] in self.latents

    def updated(self, stats: Statistics, params: Arrays) -> Arrays:
        moments, entropy = self.update(stats, params)
        return {**moments, self.entropy: np.asarray(entropy)}

    def described(self, stats: Statistics, params: Arrays, kind: str) -> dict[str, Arrays]:
        return dict(self.describe(stats, params, kind))


@dataclass(frozen=True)
class CoupledFactor(OuterFactor):
    """Independent copies of a finite latent. `update` is the slope of `value` in their probabilities.

    Each copy's own update is the best given the others, but all at once they may overshoot. The way to them
    leads uphill, so a part of it raises the bound.
    """

    value: Routine = not_derived
    name: str = ""

    is_coupled = True

    def updated(self, stats: Statistics, params: Arrays) -> Arrays:
        data, old = stats.data, np.maximum(params[self.name], 0)
        old = old / old.sum(-1, keepdims=True)
        weights = np.ones(len(old))
        if self.axis == data.layout.rows and data.weights is not None:
            weights = data.weights
        weights = weights.reshape(-1, *[1] * (old.ndim - 1))

        def bound(chances: Array) -> float:
            entropy = np.sum(weights * special.entr(chances))
            return float(self.value(stats, params | {self.name: chances}) + entropy)

        logs = special.log_softmax(self.update(stats, params | {self.name: old}) / weights, -1)
        promise, best = -np.sum(weights * (special.entr(old) + old * logs)), np.exp(logs)
        before, new = bound(old), old
        rounding = 1e-13 * abs(before)
        for step in 0.5 ** np.arange(MOST_HALVINGS):
            trial = (1 - step) * old + step * best
            if bound(trial) - before >= LEAST_SHARE * step * promise - rounding:
                new = trial
                break
        entropy = (weights * special.entr(new)).reshape(len(new), -1).sum(1)
        return {self.name: new, self.entropy: entropy if self.axis else entropy.sum()}

    def described(self, stats: Statistics, params: Arrays, kind: str) -> dict[str, Arrays]:
        return {"probabilities": {self.latents[0]: np.moveaxis(params[self.name], 0, -1)}}


@dataclass(frozen=True)
class MeanFieldFitter(Fitter):
    """`stats.params` has the moments after the E-step."""

    factors: tuple[OuterFactor, ...] = ()
    at_values: Routine = not_derived  # the moments of latents that are certain
    coupling_terms: Routine = not_derived  # the expected terms that hold the inner factor and an outer one
    outer_terms: Routine = not_derived  # and those without the inner one
    prior_of_shared: Routine = not_derived  # and those of the factors that all rows share, and no row

    @np.errstate(all="ignore")
    def prepare(
        self, data: Given | Blocks, params: Given | None = None, check_arguments: bool = True, **options: Any
    ) -> Blocks:
        if isinstance(data, Blocks):
            return data
        # Rows keep their order, and groups their codes. Blocks divide the rows only if `cuts_rows`.
        ungrouped = replace(self, layout=replace(self.layout, whole=True))
        blocks = Fitter.prepare(ungrouped, data, self.estimates(params or {}), check_arguments, **options)
        blocks.keeps_all |= blocks.is_whole
        if blocks.weights is not None:
            blocks.weights = np.maximum(blocks.weights, LIGHTEST)
        return blocks

    @property
    def own_factors(self) -> list[OuterFactor]:
        """Those of which each row, group or sequence has its own."""
        return [factor for factor in self.factors if factor.axis]

    def own(self, params: Arrays) -> Arrays:
        return {key: value for key, value in params.items() if any(f.owns(key) for f in self.own_factors)}

    def shared(self, params: Arrays) -> Arrays:
        """The part that says nothing of any one row or group."""
        own = self.own(params)
        return {key: value for key, value in params.items() if key not in own}

    def carried(self, learnt: Arrays) -> Arrays:
        """The shared moments, from which a fit can go on."""
        return {key: v for key, v in self.shared(learnt).items() if key.startswith((MEAN, MOMENT, ENTROPY))}

    def estimates(self, params: Given) -> Arrays:
        return {name: np.asarray(value) for name, value in params.items() if not name.startswith("#")}

    def statistics(self, data: Blocks, params: Arrays) -> tuple[Statistics, float]:
        if self.factors and (LEARNT in params or not moments_in(params)):
            settled, moving = self.settled(data, params)
            stats, bound = self.sweep(data, settled, moving)
            divergence = self.divergence(stats, params, moving)
            return stats, bound + divergence * (1 - data.weight / float(params.get(LEARNT, 1.0)))
        return self.sweep(data, params, self.factors)

    def divergence(self, stats: Statistics, params: Arrays, moving: list[OuterFactor]) -> float:
        """Of the shared factors from their prior, if they are a fit's. Each of its rows bore an equal part,
        and so does a new row: a score then depends on no other row."""
        shared = [factor for factor in self.factors if not factor.axis]
        if not shared or any(factor in moving for factor in shared):
            return 0.0
        return -self.shared_terms(stats, params | stats.params)

    def shared_terms(self, stats: Statistics, params: Arrays) -> float:
        entropy = sum(params[factor.entropy] for factor in self.factors if not factor.axis)
        return float(entropy + self.prior_of_shared(stats, params))

    @np.errstate(all="ignore")
    def blend(
        self,
        stats: Statistics | None,
        data: Given | Blocks,
        params: Given,
        keep: float = 1.0,
        scale: float = 1.0,
        **options: Any,
    ) -> tuple[Statistics, float]:
        """The shared factors follow the blend. The second result is not the whole of the batch's bound."""
        if self.own_factors or self.layout.whole:
            raise ValueError(
                "This model has factors by row or group, so its statistics do not add. Use fit.update."
            )
        blocks = self.prepare(data, params, **options)
        values = {**(moments_in(params) or self.neutral_moments(blocks, np.random.default_rng(0))), **params}
        new, loglik = super().blend(stats, blocks, values, keep, scale)
        return self.with_factors(new, self.complete(values), self.factors), loglik

    def sweep(self, data: Blocks, params: Arrays, moving: Iterable[OuterFactor]) -> tuple[Statistics, float]:
        """Updates the inner factor, and then those outer ones. Gives the bound after that."""
        stats, bound = super().statistics(data, params)
        if not np.isfinite(bound):
            stats.params = moments_in(params)
            return stats, bound
        bound -= self.coupling_terms(stats, params)
        stats = self.with_factors(stats, params, moving)
        new = params | stats.params
        bound += self.coupling_terms(stats, new) + self.outer_terms(stats, new)
        bound += sum(new[factor.entropy].sum() for factor in self.factors)
        return stats, -np.inf if bound < IMPOSSIBLE else float(bound)

    def with_factors(self, stats: Statistics, params: Arrays, moving: Iterable[OuterFactor]) -> Statistics:
        retake = stats.retake
        for factor in moving:
            params = params | factor.updated(stats, params)
            if retake and self.moved_far and self.moved_far(stats, params):
                stats = retake(params)
                params = params | factor.updated(stats, params)
        return replace(stats, params=moments_in(params), retake=retake)

    def updated(self, stats: Statistics, params: Arrays, free: Arrays) -> Arrays:
        new = super().updated(stats, params | stats.params, free)
        return new if moments_in(params) else self.estimates(new)

    def m_step(self, stats: Statistics, params: Given, free: Arrays | None = None) -> Arrays:
        """With the moments, from which the next E-step goes on."""
        return super().m_step(stats, {**self.estimates(params), **stats.params}, free)

    def q_value(self, stats: Statistics, params: Given) -> float:
        return super().q_value(stats, {**params, **stats.params})

    def q_gradient(self, stats: Statistics, params: Given) -> Arrays:
        return super().q_gradient(stats, {**params, **stats.params})

    @np.errstate(all="ignore")
    def complete_statistics(self, data: Blocks, params: Given) -> Statistics:
        """The inner latents are given. So are the outer ones, unless `params` has their moments."""
        moments = moments_in(params) or self.moments_at(data, data.arrays)
        return replace(super().complete_statistics(data, {**params, **moments}), params=moments)

    def moments_at(self, data: Blocks, values: Arrays) -> Arrays:
        latents = (name for factor in self.factors for name in factor.latents)
        moments = self.at_values(Statistics(data, {}), {MEAN + name: values[name] for name in latents})
        return as_arrays(moments) | {factor.entropy: np.zeros(()) for factor in self.factors}

    def neutral_moments(self, data: Blocks, rng: np.random.Generator, known: Arrays | None = None) -> Arrays:
        """Close to the symmetric point of the factors, which no update would leave, or at `known` values."""
        values = {}
        for name in (name for factor in self.factors for name in factor.latents):
            variable = self.layout.variables[name]
            axes = (SEQUENCES,) * (name in self.layout.per_sequence) + variable.shape
            values[name] = arbitrary_latent(variable.domain, tuple(map(data.size_of, axes)), data, rng)
        moments = self.moments_at(data, values | (known or {}))
        for factor in self.factors:
            if isinstance(factor, CoupledFactor):
                moments[factor.name] = 0.01 * moments[factor.name] + 0.99 / moments[factor.name].shape[-1]
        return moments

    def settled(self, data: Blocks, params: Arrays, tol: float = SETTLED) -> tuple[Arrays, list[OuterFactor]]:
        """With the moments at which the factors settle, and the factors that moved.

        A factor that all rows share stays as a fit left it. The others start afresh, and also from the
        fit's moments if those have the shapes for this data.
        """
        learnt, params = moments_in(params), self.estimates(params)
        fresh = self.neutral_moments(data, np.random.default_rng(0))
        known = [
            factor
            for factor in self.factors * bool(learnt)
            if all(
                np.shape(learnt.get(key, ())) == fresh[key].shape
                for key in fresh
                if factor.owns(key) and key != factor.entropy
            )
        ]
        moving = [factor for factor in self.factors if factor.axis or factor not in known]

        def start(taken: list[OuterFactor]) -> Arrays:
            return fresh | {key: learnt[key] for factor in taken for key in fresh if factor.owns(key)}

        held = [factor for factor in known if factor not in moving]
        if not moving:
            return params | start(held), moving
        problem = Problem(
            lambda moments: self.sweep(data, params | moments, moving),
            lambda stats, moments: stats.params,
            lambda stats, moments: 0.0,
            lambda moments: 0.0,
            dict.fromkeys(fresh, Domain("real")),
            {},
            data.weight,
            mixer=Momentum,
        )
        starts = [start(taken) for taken in ([known, held] if known != held else [held])]
        if known == held and any(factor.is_coupled for factor in moving):  # which have many maxima
            guesses = (
                self.neutral_moments(data, np.random.default_rng(1 + seed)) for seed in range(FURTHER_STARTS)
            )
            starts += [
                start(held) | {k: guess[k] for f in moving for k in guess if f.owns(k)} for guess in guesses
            ]
        ends = [run_em(problem, each, tol=tol).unless_interrupted() for each in starts]
        best = max(ends, key=lambda end: np.nan_to_num(end.objective, nan=-np.inf))
        return params | best.params, moving

    @np.errstate(all="ignore")
    def learnt(self, stats: Statistics, params: Arrays, weight: float) -> Arrays:
        """What the parameters of a fit do not settle: the moments, and the report of each shared factor."""
        found = stats.params | {LEARNT: np.asarray(weight)}
        for factor in (factor for factor in self.factors if not factor.axis):
            for topic, arrays in factor.described(stats, params | stats.params, "smoothed").items():
                found |= {f"#{topic} {name}": array for name, array in arrays.items()}
        return as_arrays(found)

    def joint_problem(self, data: Blocks, start: Arrays, fixed: Given | None = None) -> Problem:
        """In the parameters and the moments together."""
        sweep = partial(self.sweep, data, moving=self.factors)
        problem = replace(self.em_problem(data, fixed), e_step=sweep, enough=self.enough(data, data.weight))
        return with_moments_as_unknowns(problem, start)

    def cells_of_a_row(self, data: Blocks) -> int:
        shapes = (self.layout.variables[name].shape for name in self.layout.observed)
        return max(sum(math.prod(map(data.size_of, shape)) for shape in shapes) // max(data.rows, 1), 1)

    def enough(self, data: Blocks, weight: float) -> float:
        """For `Problem`. It counts the latents that all rows share as parameters."""
        count, observations = self.layout.count_kept(data.sizes), weight * self.cells_of_a_row(data)
        return negligible_gain_of_a_bound(count, observations) if self.own_factors else 0.0

    def fit(
        self,
        data: Given | Blocks,
        init: Given,
        *,
        max_iter: int | None = None,
        tol: float | None = None,
        stop: str = "loglik",
        accelerate: bool | None = None,
        fixed: Given | None = None,
        **options: Any,
    ) -> Result:
        """The result's `params` has the moments too."""
        blocks = self.prepare(data, init, **options)
        with np.errstate(all="ignore"):
            start = self.neutral_moments(blocks, np.random.default_rng(0)) | self.complete(init)
            # An M-step from coupled copies that are still alike would make the components alike too.
            if any(factor.is_coupled for factor in self.factors) and not moments_in(init):
                start = self.settled(blocks, self.complete(init))[0]
        result = run_em(
            self.joint_problem(blocks, start, fixed),
            start,
            max_iter=DEFAULT_MAX_ITER if max_iter is None else max_iter,
            tol=tol,
            stop=stop,
            accelerate=tol != 0 if accelerate is None else accelerate,
        )
        if result.outcome == "invalid":
            raise ValueError(
                "The bound has no value at the start. Check that all values are in their domains."
            )
        return result

    @np.errstate(all="ignore")
    def posteriors(self, data: Blocks, params: Given, kind: str = "smoothed") -> dict[str, Any]:
        """The factors. Each unit's `loglik` is its part of the bound."""
        refuse_filtering(kind, "each of its factors depends on all the data")
        learnt = moments_in(params)
        params, moving = self.settled(data, self.complete(params))
        stats = self.sweep(data, params, moving)[0]
        params, was_whole, cuts = params | stats.params, data.is_whole, data.cuts
        try:
            data.is_whole, data.cuts = True, {}
            (report,) = self.describe_with_gaps(data, params, kind)
        finally:
            data.is_whole, data.cuts = was_whole, cuts
        for factor in self.factors:
            for topic, arrays in factor.described(stats, params, kind).items():
                for name, array in arrays.items():
                    own = array if factor in moving else learnt[f"#{topic} {name}"]
                    report.setdefault(topic, {})[name] = own
            report["units"]["loglik"] = report["units"]["loglik"] + entropy_by_unit(data, factor, params)
        divergence, block = self.divergence(stats, params, moving), data.once(one_block)
        shares = by_unit(block, rows=-divergence / learnt.get(LEARNT, 1.0), rest=divergence)
        report["units"]["loglik"] = report["units"]["loglik"] + shares
        return joined_posteriors(data, [report])


def with_moments_as_unknowns(problem: Problem, start: Arrays) -> Problem:
    domains = dict.fromkeys(start, Domain("real")) | problem.domains
    return replace(problem, domains=domains, q_gradient=None, mixer=Momentum)


def entropy_by_unit(data: Blocks, factor: OuterFactor, params: Arrays) -> Any:
    layout, entropy, block = data.layout, params[factor.entropy], data.once(one_block)
    outer = [layout.variables[name].domain.size for name in layout.outer_groups]
    levels = {layout.group_axis: "groups", **{size: f"outer_{at}" for at, size in enumerate(outer)}}
    if factor.axis == layout.rows:
        return by_unit(block, rows=entropy / block.weight)
    if factor.axis == SEQUENCES:
        return by_unit(block, sequences=entropy / block.sequence_weight)
    if factor.axis and factor.axis in levels:
        return by_unit(block, **{levels[factor.axis]: entropy})
    return by_unit(block, rest=entropy.sum())


def arbitrary_latent(domain: Domain, shape: tuple[int, ...], data: Blocks, rng: np.random.Generator) -> Array:
    if domain.finite:
        return rng.integers(data.size_of(domain.size), size=shape)
    if domain.kind == "real":
        return rng.normal(0, 0.1, shape)
    if domain.kind == "covariance":
        return np.broadcast_to(np.eye(shape[-1]), shape)
    if domain.kind == "simplex":
        return np.full(shape, 1 / shape[-1])
    inner = (domain.low + domain.high) / 2 if domain.high < np.inf else domain.low + 1
    return np.full(shape, inner)
