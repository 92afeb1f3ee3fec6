"""The interface of a generated module, on top of the routines that were derived for its model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from symem.runtime.arguments import NO_ROW, arbitrary_params
from symem.runtime.arrays import is_sparse
from symem.runtime.blocks import MOST_BLOCK_ROWS, Block, Blocks
from symem.runtime.domains.sparse_simplex import BoundRows
from symem.runtime.em.acceleration import AndersonMixer
from symem.runtime.em.driver import DEFAULT_MAX_ITER, Climb, Problem, Result
from symem.runtime.em.escape import escape, may_escape
from symem.runtime.em.momentum import Momentum
from symem.runtime.em.stopping import MANY_RATES, MANY_RATES_IN_SUMS, RATE_KINDS
from symem.runtime.layout import CELLS, IMPOSSIBLE, Array, Arrays, Layout
from symem.runtime.optimize.chart import impose_fixed
from symem.runtime.optimize.newton import OneStep
from symem.runtime.replaceable import Kernels
from symem.runtime.reports import joined_posteriors, refuse_filtering
from symem.runtime.sparse_tables import row_starts

Given = Mapping[str, ArrayLike]
MOST_RETAKES = 2
EM_STEPS = 15  # of a sparse posterior, whose variance components can then go on to crawl towards 0
# Sums of squares about one centre lose about this factor of the machine's precision, and no more.
LARGEST_CANCELLATION = 1e5


@dataclass
class Statistics:
    """What the E-step hands to the M-step.

    `sums` add over any split of the data, given the same centres. Their residuals are about `anchors`.
    `rows` holds, for each block, what terms that do not separate need of the posterior.
    """

    data: Blocks
    sums: Arrays
    anchors: Arrays = field(default_factory=dict)
    rows: list[tuple[Block, Arrays]] = field(default_factory=list)
    params: Arrays = field(default_factory=dict)  # of the E-step, where a bound needs them again
    retake: Callable[[Arrays], Statistics] | None = None  # the same posterior, about other parameters
    reader: Fitter | None = None  # whose routines read them, if they come from a shared grid
    origin: Arrays | None = None  # the parameters of the anchors, where further batches may be blended in

    @property
    def adds(self) -> bool:
        """Whether the sums are all that the M-step reads."""
        return not self.rows and all(name.startswith("#") for name in self.params)

    def over_rows(self, visit: Callable[[Block, Arrays], tuple[Any, ...]]) -> tuple[Any, ...]:
        return self.data.revisit(visit, self.rows)


def domain_in(data: Blocks, param: str) -> BoundRows:
    """Of a sparse parameter, whose rows are those that the data reaches."""
    if (key := CELLS + param) not in data.results:
        domain, columns = (
            data.layout.variables[param].domain,
            data.size_of(data.layout.tables[param].shape[1]),
        )
        starts = row_starts(data.arrays[key], columns)
        data.results[key] = BoundRows(domain.kind, domain.low, domain.high, starts=starts)
    return data.results[key]


def as_arrays(params: Given) -> Arrays:
    return {name: np.asarray(value, float) for name, value in params.items()}


def largest_size(values: Array) -> float:
    return float(np.abs(values).max())


def has_cancelled(result: Array, start: Array) -> bool:
    """Whether a sum of squares has shrunk so far from its value at the anchor that rounding shows in it."""
    return bool((result * (10 * LARGEST_CANCELLATION) < start).any())


def not_derived(*arguments: Any) -> Any:
    raise NotImplementedError("This module was written without that routine.")


Expect = Callable[[Blocks, Arrays, Arrays], tuple[Statistics, float]]  # data, parameters, anchor


@dataclass(frozen=True)
class Methods:
    """What the routines spend their time on, for whoever plans a fit."""

    softmax: bool = False  # over the values of a latent
    recursion: bool = False  # along finite latents
    gaussian: bool = False
    newton: bool = False
    pairs: bool = False  # lists of them, which are made once
    cuts_rows: bool = False  # blocks may divide the rows, though the layout is whole
    nested_integrals: tuple[str, ...] = ()  # latents whose quadratures lie inside one another
    concave: bool = False  # in the latents of a sparse posterior, as a generalised linear mixed model is
    regression: bool = False  # concave in linear predictors, with nothing else but dispersions
    spreads: tuple[str, ...] = ()  # variances and the like that only the draws of latents read
    kinks: bool = False  # the score has jumps


@dataclass(frozen=True)
class Fitter:
    layout: Layout
    methods: Methods = Methods()
    notes: tuple[str, ...] = ()
    expect: Expect = not_derived
    expect_with_gaps: Expect = not_derived
    count: Expect = not_derived  # with every latent given
    describe_with_gaps: Callable[[Blocks, Arrays, str], Any] = not_derived
    maximise: Callable[[Statistics, Arrays, Arrays], Arrays] = not_derived
    value: Callable[[Statistics, Arrays], float] = not_derived
    gradient: Callable[[Statistics, Arrays], Arrays] = not_derived
    expect_centred: Expect | None = None  # the fast one, which serves while `cancellation` is small
    cancellation: Callable[[Blocks, Arrays], float] | None = None
    describe: Callable[[Blocks, Arrays, str], Any] | None = None
    moved_far: Callable[[Statistics, Arrays], bool] | None = None
    find_centres: Callable[[Blocks], Arrays] | None = None
    prior: Callable[[Blocks, Arrays], float] | None = None
    fixes: Callable[[Blocks], Arrays] | None = None
    margins: Callable[[Blocks], list[Any]] | None = None  # the `Margins` of each update that has some
    projected_step: Callable[..., Arrays | None] | None = None
    arguments: Callable[[Blocks, Arrays], tuple[list[int], ...]] | None = None
    kernels: Kernels | None = None
    for_sparse: Callable[[tuple[str, ...]], Fitter] | None = None  # gives one for the data of those names
    grids: Callable[[], Any] | None = None  # gives the `SharedGrids` of a quadrature, or None

    def suited_to(self, data: Mapping[str, Any]) -> Fitter:
        """Any fitter takes a sparse matrix, but only one that was written for it never makes it dense."""
        names = tuple(name for name in self.layout.variables if is_sparse(data.get(name)))
        return self.for_sparse(names) if names and self.for_sparse else self

    @np.errstate(all="ignore")
    def prepare(
        self, data: Given | Blocks, params: Given | None = None, check_arguments: bool = True, **options: Any
    ) -> Blocks:
        """Checks the data once, for many steps. The options are `sizes`, `weights` and `lengths`."""
        if not isinstance(data, Mapping):
            return data
        blocks = Blocks(self.layout, data, params, **options)
        blocks.kernels, blocks.is_whole = self.kernels, self.layout.whole and not self.methods.cuts_rows
        blocks.keeps_all |= blocks.is_whole  # all of it is in memory at once in any case
        if self.methods.pairs:
            blocks.fewest_rows, blocks.keeps_all = max(-(-blocks.rows // 2), MOST_BLOCK_ROWS), True
        blocks.centres = self.find_centres(blocks) if self.find_centres else {}
        if check_arguments and (fault := self.faulty_argument(blocks)):
            cause, row = fault
            raise ValueError(f"In {'the data' if row == NO_ROW else f'row {row}'}, {cause}.")
        return blocks

    @np.errstate(all="ignore")
    def faulty_argument(self, data: Blocks) -> tuple[str, int] | None:
        """How the data takes an argument out of its domain, and the first row in which it does."""
        if not self.arguments:
            return None
        domains = {name: param.domain for name, param in self.layout.of_role("param").items()}
        faults = self.arguments(data, impose_fixed(domains, arbitrary_params(data), self.held(data)))
        found = zip(self.layout.requirements, faults, strict=True)
        return next(((cause, min(rows)) for cause, rows in found if rows), None)

    @np.errstate(all="ignore")
    def e_step(self, data: Given | Blocks, params: Given, **options: Any) -> tuple[Statistics, float]:
        return self.statistics(self.prepare(data, params, **options), self.complete(params))

    def complete(self, params: Given) -> Arrays:
        if absent := [name for name in self.layout.of_role("param") if name not in params]:
            raise ValueError(f"No value is given for {', '.join(absent)}.")
        return as_arrays(params)

    def statistics(self, data: Blocks, params: Arrays) -> tuple[Statistics, float]:
        grids = self.grids() if self.grids and type(data) is Blocks else None
        if grids and (found := grids(data, params)):
            return found
        careful = self.expect_with_gaps if data.has_gaps else self.expect
        is_safe = (
            self.cancellation and not data.has_gaps and self.cancellation(data, params) < LARGEST_CANCELLATION
        )
        stats, loglik = (self.expect_centred if is_safe and self.expect_centred else careful)(
            data, params, params
        )
        stats.retake = lambda anchor: careful(data, params, anchor)[0]
        return stats, -np.inf if loglik < IMPOSSIBLE else float(loglik)

    def refine(self, data: Blocks, params: Arrays, loglik: float) -> bool:
        grids = self.grids and self.grids()
        return bool(grids and grids.refine(data, params, loglik))

    def about(self, data: Blocks, params: Arrays, origin: Arrays) -> tuple[Statistics, float]:
        """With residuals about `origin`, whatever the parameters."""
        return (self.expect_with_gaps if data.has_gaps else self.expect)(data, params, origin)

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
        """`keep` times `stats` plus `scale` times the statistics of `data`, and its log-likelihood."""
        blocks, values = self.prepare(data, params, **options), self.complete(params)
        if stats and not stats.adds:
            raise ValueError(
                "The M-step of this model reads the rows themselves, so its statistics do not add."
            )
        if stats and blocks.centres is not stats.data.centres:
            blocks = copy(blocks)  # what its blocks have kept is about its own centres
            blocks.centres, blocks.cuts, blocks.results = stats.data.centres, {}, {}
        origin = (stats and stats.origin) or values
        old = stats.retake(origin) if stats and stats.retake else stats
        new, loglik = self.about(blocks, values, origin)
        if new.adds:
            new.sums = {
                n: scale * np.asarray(v) + (keep * old.sums[n] if old else 0) for n, v in new.sums.items()
            }
        new.origin = origin
        return new, -np.inf if loglik < IMPOSSIBLE else float(loglik)

    @np.errstate(all="ignore")
    def complete_statistics(self, data: Blocks, params: Given) -> Statistics:
        """The statistics of data that gives a value for every latent."""
        stats = self.count(data, values := self.complete(params), values)[0]
        stats.retake = lambda anchor: self.count(data, values, anchor)[0]
        return stats

    @np.errstate(all="ignore")
    def m_step(self, stats: Statistics, params: Given, free: Arrays | None = None) -> Arrays:
        values, masks = self.complete(params), dict(free or {})
        for name, held in self.held(stats.data).items():
            values[name] = np.where(np.isnan(held), values[name], held)
            masks[name] = np.isnan(held) & masks.get(name, True)
        return self.updated(stats, values, masks)

    def updated(self, stats: Statistics, params: Arrays, free: Arrays) -> Arrays:
        reader, retake = stats.reader or self, stats.retake
        new = reader.maximise(stats, params, free)
        for _ in range(MOST_RETAKES):
            if not (retake and reader.moved_far and reader.moved_far(stats, new)):
                break
            stats = retake(new)
            new = reader.maximise(stats, params, free)
        return new

    @np.errstate(all="ignore")
    def q_value(self, stats: Statistics, params: Given) -> float:
        """Q and the log prior, less a constant that depends on `stats` alone."""
        return float((stats.reader or self).value(stats, as_arrays(params)))

    @np.errstate(all="ignore")
    def q_gradient(self, stats: Statistics, params: Given) -> Arrays:
        """By each element, as if all were free. At the E-step's parameters it is the score."""
        slopes = self.slopes(stats, as_arrays(params))
        matrices = (name for name in slopes if self.layout.variables[name].domain.kind == "covariance")
        return slopes | {name: (slopes[name] + slopes[name].swapaxes(-1, -2)) / 2 for name in matrices}

    def slopes(self, stats: Statistics, params: Arrays) -> Arrays:
        return (stats.reader or self).gradient(stats, params)

    @np.errstate(all="ignore")
    def log_prior(self, data: Blocks, params: Given) -> float:
        return float(self.prior(data, as_arrays(params))) if self.prior else 0.0

    @np.errstate(all="ignore")
    def held(self, data: Blocks) -> Arrays:
        """What the spec's `fix` lines say, with NaN for each free element."""
        return data.once(self.fixes) if self.fixes else {}

    @np.errstate(all="ignore")
    def posteriors(self, data: Blocks, params: Given, kind: str = "smoothed") -> dict[str, Any]:
        """Of the latents and the missing cells. `kind` is smoothed, filtered or path."""
        if not (self.layout.sequential or self.layout.row_chains):
            refuse_filtering(
                kind,
                "it has no chain along its rows, and no finite one within them",
                "Write each step as a row of a long table.",
            )
        describe = self.describe if self.describe and not data.has_gaps else self.describe_with_gaps
        return joined_posteriors(data, describe(data, self.complete(params), kind))

    def many_rates(self, sizes: Mapping[str, int], held: Arrays) -> int:
        """How many count as many, if nearly all that is free are that many rates. Otherwise 0."""
        layout = self.layout
        many = MANY_RATES_IN_SUMS if layout.has_bounds or layout.joined else MANY_RATES
        fixed = {name: int(np.count_nonzero(~np.isnan(values))) for name, values in held.items()}
        rates = layout.count_kept(sizes, *RATE_KINDS)
        rates -= sum(
            count for name, count in fixed.items() if layout.variables[name].domain.kind in RATE_KINDS
        )
        return many if rates >= max(many, 0.9 * (layout.count_kept(sizes) - sum(fixed.values()))) else 0

    def em_problem(self, data: Blocks, fixed: Given | None = None) -> Problem:
        held = as_arrays(fixed or {})
        for name, values in self.held(data).items():
            if (np.abs(held.get(name, values) - values) > 0).any():
                raise ValueError(
                    f"The spec fixes {name} at other values. Change its fix line, or leave those free."
                )
            held[name] = np.where(np.isnan(values), held.get(name, np.nan), values)
        held = {name: values for name, values in held.items() if not np.isnan(values).all()}
        free = {name: np.isnan(values) for name, values in held.items()}
        many_rates = self.many_rates(data.sizes, held)
        return Problem(
            partial(self.statistics, data),
            partial(self.updated, free=free),
            self.q_value,
            partial(self.log_prior, data) if self.prior else lambda params: 0.0,
            {name: param.domain for name, param in self.layout.of_role("param").items()}
            | {name: domain_in(data, name) for name in self.layout.tables},
            held,
            data.weight,
            self.q_gradient,
            self.margins(data) if self.margins else (),
            self.projected_step,
            mixer=Momentum if many_rates else AndersonMixer,  # which would cost many passes an iteration
            many_rates=many_rates,
            em_steps=EM_STEPS if self.layout.joint and not self.margins else np.inf,
            partial_m_step=partial(self.updated, free=OneStep(free)),
            refine=partial(self.refine, data) if self.grids and type(data) is Blocks else None,
        )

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
        blocks = self.prepare(data, init, **options)
        if self.margins and blocks is not data:
            blocks.forget_weightless_rows()
        problem = self.em_problem(blocks, fixed)
        accelerate = tol != 0 if accelerate is None else accelerate
        climb = Climb(problem, self.complete(init), tol=tol, stop=stop, accelerate=accelerate)
        result = climb.advance(DEFAULT_MAX_ITER if max_iter is None else max_iter)
        if may_escape(max_iter, tol, accelerate):
            escape(climb, self.complete(init))
            result = climb.advance(0)
        if result.outcome == "invalid":
            raise ValueError(
                "The data has no likelihood at the start. Check that all values are in their domains."
            )
        return result
