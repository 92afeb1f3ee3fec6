"""The Kalman smoother: the posterior of a chain whose log joint is a sum of quadratics, one for each step.

The state is the parts that some later step reads, and a step's window is its own state after the earlier
states that it can reach. The other parts are local to a step, and are integrated out first. What is left
has a banded precision matrix.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from symem.runtime.gaussian.banded_chain import BandedChain
from symem.runtime.gaussian.gaussian import (
    LOG_ROOT_TWO_PI,
    Gaussian,
    KnownParts,
    PrecisionBlocks,
    condition_quadratic,
    gaussian,
    part_slices,
    stack_parts,
    stack_precision,
)
from symem.runtime.gaussian.small_matrices import batch_apply, batch_diagonal, batch_product
from symem.runtime.layout import Array

LaggedParts = Sequence[int | None]
MOST_REFINEMENTS, NEGLIGIBLE_LOSS = 8, 1e-10


class GaussianChain(Gaussian):
    """The posterior that `gaussian_chain` gives."""

    def __init__(
        self,
        precision: PrecisionBlocks,
        linear: Sequence[Array],
        known: KnownParts,
        lagged: LaggedParts,
        position: Array,
    ) -> None:
        known = known or [None] * len(linear)
        self.lagged = lagged
        self.places, size, width = window_places([len(part) for part in linear], lagged)
        self.local_index = {p: i for i, p in enumerate(p for p in range(len(linear)) if p not in self.places)}
        axes = linear[0].ndim - 1
        matrix = stack_precision(precision, self.places, self.places, (width, width), axes)
        vector = stack_parts(linear, self.places, width, axes, 0.0)
        self.correction = np.zeros(position.shape)
        if self.local_index:
            matrix, vector = self.integrate_local_parts(precision, linear, known, matrix, vector)
        newest = {p: place for p, place in self.places.items() if lagged[p] is None}
        values = stack_parts(known, newest, width, axes, np.nan)
        self.batch = np.broadcast_shapes(matrix.shape[2:], vector.shape[1:], values.shape[1:], position.shape)
        self.free, self.values = known_in_windows(values, size, position)
        matrix, vector = self.join_steps(matrix, vector, size)
        self.chain = BandedChain(matrix, vector, size)
        self.mean, self.joint = self.moments(*self.chain.smoothed())
        log_scale = self.chain.log_scale.reshape(self.batch)
        self.correction = self.correction + self.free[-size:].sum(axis=0) * LOG_ROOT_TWO_PI + log_scale

    def integrate_local_parts(
        self,
        precision: PrecisionBlocks,
        linear: Sequence[Array],
        known: Sequence[Array | None],
        matrix: Array,
        vector: Array,
    ) -> tuple[Array, Array]:
        """Write each local part as gain @ window + independent noise, and give the potential that is left."""
        local = list(self.local_index)
        own = [[precision[p][q] for q in local if q <= p] for p in local]
        given = [known[p] for p in local]
        self.local = gaussian(own, [linear[p] for p in local], given)
        self.correction = self.correction + self.local.correction
        couplings = [
            stack_precision(
                precision,
                {p: np.arange(len(linear[p]))},
                self.places,
                (len(linear[p]), len(vector)),
                vector.ndim - 1,
            )
            for p in local
        ]
        # The gains are means too, with the window's cells as one more axis of the batch.
        self.gains = gaussian(
            [[None if block is None else block[:, :, None] for block in row] for row in own],
            [-coupling for coupling in couplings],
            [None if part is None else 0.0 * part[:, None] for part in given],
        ).mean
        for coupling, gain, offset in zip(couplings, self.gains, self.local.mean, strict=True):
            matrix = matrix + batch_product(coupling.swapaxes(0, 1), gain)
            vector = vector - batch_apply(coupling.swapaxes(0, 1), offset)
        return matrix, vector

    def join_steps(self, matrix: Array, vector: Array, size: int) -> tuple[Array, Array]:
        """Lay the whole batch end to end. A unit precision stands in for each cell that is not free."""
        width = len(vector)
        matrix = np.broadcast_to(matrix, (width, width, *self.batch))
        matrix, vector = condition_quadratic(matrix, vector, self.values, self.free)
        batch_diagonal(matrix)[-size:] += ~self.free[-size:]
        matrix = matrix.reshape(width, width, -1)
        batch_diagonal(matrix)[:-size, 0] = 1.0
        return matrix, vector.reshape(width, -1)

    def moments(self, mean: Array, covariance: Array) -> tuple[list[Array], Array]:
        """The mean of each part, and the covariance of the window, in the shape of the batch."""
        mean = np.where(self.free, mean.reshape(-1, *self.batch), self.values)
        covariance = covariance.reshape(len(mean), len(mean), *self.batch)
        covariance *= self.free[:, None] & self.free
        means = {p: mean[place] for p, place in self.places.items()}
        for p, i in self.local_index.items():
            means[p] = self.local.mean[i] + batch_apply(self.gains[i], mean)
        return [means[p] for p in sorted(means)], covariance

    def loaded(self, p: int, matrix: Array) -> Array:
        """Part p's dependence on the window, times a matrix (window, n, *batch)."""
        if p in self.places:
            return matrix[self.places[p]]
        return batch_product(self.gains[self.local_index[p]], matrix)

    def covariance(self, p: int, q: int) -> Array:
        shared = self.loaded(p, self.loaded(q, self.joint).swapaxes(0, 1))
        if p in self.places or q in self.places:
            return shared
        return shared + self.local.covariance(self.local_index[p], self.local_index[q])

    def weighted_covariance(self, p: int, q: int, weight: Array) -> Array:
        if p in self.places or q in self.places:
            return super().weighted_covariance(p, q, weight)
        # Local parts may be large, so sum over the steps without a matrix for each.
        i, j = self.local_index[p], self.local_index[q]
        left = self.loaded(p, self.joint) * weight
        shared = np.einsum("ac...t,bc...t->ab...", left, self.gains[j], optimize=True)
        return shared + self.local.weighted_covariance(i, j, np.broadcast_to(weight, left.shape[2:]))

    def variance_from(self, p: int, joint: Array) -> Array:
        if p in self.places:
            return batch_diagonal(joint)[self.places[p]]
        i = self.local_index[p]
        return (self.loaded(p, joint) * self.gains[i]).sum(axis=1) + self.local.variance(i)

    def variance(self, p: int) -> Array:
        return self.variance_from(p, self.joint)

    @cached_property
    def filtered(self) -> tuple[list[Array], list[Array]]:
        """The means and variances (size_p, *batch) of the current parts, given the steps so far."""
        windows, _ = self.chain.so_far()
        means, joint = self.moments(windows.mean[0], windows.covariance(0, 0))
        current = [p for p, source in enumerate(self.lagged) if source is None]
        return [means[p] for p in current], [self.variance_from(p, joint) for p in current]

    def to_evidence(self) -> Array:
        """What turns each step's part of the log normaliser into its log score given the steps before it."""
        chain = self.chain
        slope = chain.linear - batch_apply(chain.precision, chain.window_means())
        gains = BandedChain(chain.precision, slope, chain.size).log_gains()  # about the mean, to keep digits
        return (gains - chain.log_scale).reshape(self.batch)


def gaussian_chain(
    precision: PrecisionBlocks,
    linear: Sequence[Array],
    known: KnownParts,
    lagged: LaggedParts,
    position: Array,
    slopes_at: Callable[[Gaussian], Sequence[Array]],
) -> GaussianChain:
    """Like `gaussian`, with time as the last axis of the batch and the sequences end to end.

    `lagged[p]` is None for a current part, or q where part p holds the last values of part q, latest first.
    `position` (T,) is each step's place in its sequence. Before a sequence's start, a part is 0.
    The correction is right in its sum over a sequence.

    Where one variance is far below another, their precisions lose digits in a sum. The means are then
    refined by Newton's method, on the gradient that `slopes_at` gives for each part.
    """
    posterior = last = GaussianChain(precision, linear, known, lagged, position)
    for _ in range(MOST_REFINEMENTS):
        if not last.chain.rounding_loss > NEGLIGIBLE_LOSS:
            break
        unmoved = [None if part is None else 0.0 * part for part in known or []]
        last = GaussianChain(precision, slopes_at(posterior), unmoved, lagged, position)
        posterior.mean = [mean + step for mean, step in zip(posterior.mean, last.mean, strict=True)]
    return posterior


def window_places(sizes: list[int], lagged: LaggedParts) -> tuple[dict[int, Array], int, int]:
    """The cells in a window of the parts that are not local, and the sizes of the state and of the window."""
    depths = {p: sizes[p] // sizes[q] for p, q in enumerate(lagged) if q is not None}
    state = sorted({q for q in lagged if q is not None}) or [0]
    size, depth = sum(sizes[q] for q in state), max(depths.values(), default=1)
    newest = np.arange(size * depth, size * (depth + 1))
    places = {q: newest[own] for q, own in zip(state, part_slices([sizes[q] for q in state]), strict=True)}
    for p, q in enumerate(lagged):
        if q is not None:
            places[p] = (places[q] - size * np.arange(1, depths[p] + 1)[:, None]).ravel()
    return places, size, size * (depth + 1)


def known_in_windows(newest: Array, size: int, position: Array) -> tuple[Array, Array]:
    """Which cells of each window are free, and the values of the rest, from those of its newest state."""
    values = np.broadcast_to(newest, (*newest.shape[:-1], len(position))).copy()
    for lag in range(1, len(values) // size):
        earlier = np.roll(values[-size:], lag, axis=-1)
        values[-(lag + 1) * size : -lag * size] = np.where(position < lag, 0.0, earlier)
    free = np.isnan(values)
    return free, np.where(free, 0.0, values)
