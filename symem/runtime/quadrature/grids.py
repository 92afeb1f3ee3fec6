"""The trapezoid rule about a peak, which needs very few nodes where the integrand is smooth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symem.runtime.layout import Array
from symem.runtime.quadrature.integrand import Integrand
from symem.runtime.quadrature.peaks import centre_on_peak, finite_top, hidden_peaks, hidden_spikes

CACHED_NODES = 8192  # arithmetic on this many at a time stays in the cache
SURVEY_POINTS, SURVEY_SDS = 149, 1e7  # each point is then less than twice as far out as the one before
FARTHEST_SDS = 1e150
MOST_POINTS = 200  # along an axis
ROUGHNESS, SMOOTH_ROUGHNESS = 3e-7, 1e-4  # the largest ripple of a grid that is accepted
CONCAVE_SDS = 12.0  # a concave log joint has most often fallen far enough by then


class WeightedNodes(NamedTuple):
    nodes: Array  # (dim, S, N)
    log_weights: Array  # (S, N)
    kept: Array  # (S, N): false for a node that adds nothing


def stretch_tails(t: Array) -> tuple[Array, Array]:
    """A distance in sds that is nearly t up to 3, then grows ever faster, and the log of its slope."""
    inner = 2 * np.sinh(t / 6)
    return 3 * np.sinh(inner), np.log(np.cosh(inner) * np.cosh(t / 6))


def unstretch_tails(sds: Array | float) -> Array:
    return 6 * np.arcsinh(np.arcsinh(sds / 3) / 2)


class PeakedIntegrand:
    """The integrand over coordinates t in which the peak is about a standard normal and tails are short.

    A `concave` one is known to be smooth and log-concave, so it has one peak and light tails.
    """

    def __init__(self, integrand: Integrand, concave: bool) -> None:
        self.integrand, self.concave = integrand, concave
        self.fall = 21.0 if concave else 28.0  # in logs: a term this far below the largest adds nothing
        self.axes, top = centre_on_peak(integrand)
        self.dim = len(self.axes)
        self.accuracy = 5e-8 if self.dim == 2 else 3e-9 if concave else 1e-11  # of a grid that is thinned
        self.log_volume = np.log(np.einsum("aa...->a...", self.axes)).sum(axis=0)
        sd = np.abs(self.axes).max(axis=1)
        either_side = integrand.locate(np.concatenate([-sd, sd], axis=1))[0]
        self.spread = np.abs(either_side - integrand.origin).min(axis=1, keepdims=True)
        # The relative error that rounding the nodes and the values causes, which no rule can remove.
        rounding = np.where(integrand.known, 0.0, np.abs(integrand.origin) / np.fmax(self.spread, 1e-300))
        size = rounding.sum(axis=0)[0] + np.abs(finite_top(top[None]))
        self.noise = np.minimum(np.finfo(float).eps * size, 0.1)

    def locate(self, lines: Sequence[Array]) -> tuple[Array, Array]:
        """For the grid that a line of t (n, N) for each axis spans: the nodes, and the log volume of t."""
        sds, log_slope = stretch_tails(lines[0])
        steps, log_volume = self.axes[:, 0] * sds, self.log_volume + log_slope
        if self.dim == 2:
            sds, log_slope = stretch_tails(lines[1])
            steps = (steps[:, :, None] + (self.axes[:, 1] * sds)[:, None]).reshape(2, -1, len(self.noise))
            log_volume = (log_volume[:, None] + log_slope).reshape(steps.shape[1:])
        run = max(CACHED_NODES // len(self.noise), 1)
        for start in range(0, len(log_volume), run):
            some = slice(start, start + run)
            steps[:, some], log_bend = self.integrand.locate(steps[:, some])
            log_volume[some] += log_bend
        return steps, log_volume

    def evaluate(self, lines: Sequence[Array]) -> tuple[Array, Array, Array]:
        """The nodes (dim, S, N), the log volume of a unit of t there, and the log of the integrand."""
        nodes, log_volume = self.locate(lines)
        return nodes, log_volume, log_volume + self.integrand.log_joint(nodes)

    def importance(self, nodes: Array, log_terms: Array) -> Array:
        """The log of each node's term (S, N) against the largest, in the integral or in a moment."""
        share = log_terms - finite_top(log_terms)
        if self.concave:
            return share
        origin = self.integrand.origin
        factor = np.fmax.reduce(((nodes - origin) / self.spread) ** 2, axis=0, initial=1.0)
        if self.dim == 1:  # a variance may go as 1 / u
            factor = np.fmax(factor, (origin * (self.integrand.lower == 0) / nodes)[0])
        moments = log_terms + np.minimum(np.log(factor), 40.0)  # capped, as the moment may not exist
        return np.maximum(share, moments - finite_top(moments))

    def weighted(self, nodes: Array, log_weights: Array, log_terms: Array) -> WeightedNodes:
        return WeightedNodes(nodes, log_weights, self.importance(nodes, log_terms) > -self.fall)

    def first_box(self) -> Array:
        """(dim, 2, N): the range of t in which to look first, along each axis."""
        # Towards a bound a step is a logarithm, and floating point ends soon after 300 of them.
        farthest = 300 / np.abs(self.axes * self.integrand.bounded[:, None]).max(axis=0)
        sds = np.clip(farthest, CONCAVE_SDS, CONCAVE_SDS if self.concave else SURVEY_SDS)
        return unstretch_tails(sds) * np.array([[-1.0], [1.0]])

    def survey_axes(self, box: Array) -> bool:
        """Trim the box to what matters along each axis of a plane. False if one shows a second peak."""
        for axis, ends in enumerate(box):
            lines = [np.zeros((1, 1))] * 2
            lines[axis] = np.linspace(ends[0], ends[1], SURVEY_POINTS)
            nodes, _, values = self.evaluate(lines)
            # However low it is on the axis, it may be the flank of a high one.
            if (np.isfinite(hidden_peaks(values)) & (np.abs(lines[axis]) > 1)).any():
                return False
            self.fit_range(ends, lines[axis], self.importance(nodes, values), -np.inf)
        return True

    def hidden(self, profile: Array) -> Array:
        """How high the logs (n, N) along a line might rise between its points."""
        if self.concave:
            return np.full((1, 1), -np.inf)
        if self.dim == 2:
            return hidden_peaks(profile)
        return hidden_spikes(profile, np.pad(profile, [(2, 2), (0, 0)], constant_values=np.nan))

    def fit_range(self, ends: Array, line: Array, profile: Array, hidden: Array | float) -> bool:
        """Set `ends` (2, N) to the part of a line (n, N) that matters. True if that reaches past the line."""
        floor = profile.max(axis=0) - self.fall
        spills = profile[[0, -1]] > floor + 4
        margin = 3 if self.dim == 1 and not self.concave else 1  # a spike shows only between neighbours
        ends[:] = np.take_along_axis(line, span_of(np.maximum(profile, hidden) > floor, margin), axis=0)
        ends += spills * np.array([[-0.25], [0.25]]) * (line[-1] - line[0])
        limit = unstretch_tails(FARTHEST_SDS)
        np.clip(ends, -limit, limit, out=ends)
        return bool((spills & (np.abs(line[[0, -1]]) < limit)).any())


def span_of(kept: Array, margin: int = 1) -> Array:
    """The indices (2, N) that lie a margin before the first and after the last true entry of (S, N)."""
    last = len(kept) - 1
    return np.clip([kept.argmax(axis=0) - margin, last - kept[::-1].argmax(axis=0) + margin], 0, last)


def ripple(shares: Array, places: Array, lowest: float) -> Array:
    """The part of `shares` (S, N) that alternates with their whole-numbered `places` (S,), or nearly does.

    It is the error of a rule on every second place. That of the rule on all places is about its square
    for a smooth function, and somewhat less than it beside a kink.
    """
    phases = np.pi * np.array([[lowest], [1.0]]) * places
    return np.hypot(np.cos(phases) @ shares, np.sin(phases) @ shares).max(axis=0)


def is_resolved(values: Array, shares: Array) -> Array:
    """For logs and shares on a plane (n, n', N): whether next to no mass lies beside a sharp bend."""
    across = shares[2:-2] * ~(np.abs(np.diff(values, 4, axis=0)) < 2)
    along = shares[:, 2:-2] * ~(np.abs(np.diff(values, 4, axis=1)) < 2)
    return across.sum(axis=(0, 1)) + along.sum(axis=(0, 1)) < 5e-6


def refine_grid(
    peaked: PeakedIntegrand, box: Array, least: int, smooth: bool = False
) -> WeightedNodes | None:
    """A grid that is fine enough for the integrand, with `least` points along an axis or more, if any is.

    `box` is trimmed or widened in place, to what the last grid showed. On a plane, where points are dear,
    `smooth` promises that there is no kink, so that the error is about the square of the ripple.
    """
    counts = np.full(peaked.dim, least)
    for _ in range(12):
        lines = [np.linspace(low, high, count) for (low, high), count in zip(box, counts, strict=True)]
        cells = np.indices(counts.tolist()).reshape(peaked.dim, -1)
        nodes, log_volume, values = peaked.evaluate(lines)
        importance = peaked.importance(nodes, values)
        values -= finite_top(values)
        shares = np.exp(np.maximum(values, -2 * peaked.fall))
        shares *= np.isfinite(values).any(axis=0) / shares.sum(axis=0)
        tolerance: Array | float = ROUGHNESS
        if smooth:
            resolved = is_resolved(values.reshape(*counts, -1), shares.reshape(*counts, -1))
            tolerance = np.where(resolved, SMOOTH_ROUGHNESS, ROUGHNESS)
        diagonal = ripple(shares, cells.sum(axis=0), 0.97)
        wanted, is_rough, spills = counts.astype(float), False, False
        for axis, line in enumerate(lines):
            others = tuple(other for other in range(peaked.dim) if other != axis)
            profile = importance.reshape(*counts, -1).max(axis=others)
            hidden = peaked.hidden(values.reshape(*counts, -1).max(axis=others))
            roughness = np.maximum(ripple(shares, cells[axis], 0.9), np.exp(hidden.max(axis=0)))
            roughness = np.minimum(np.maximum(roughness, diagonal), 0.5)
            roughness[(roughness < 4 * peaked.noise) | (peaked.noise > 0.01)] = 0.0
            spills |= peaked.fit_range(box[axis], line, profile, hidden)
            # The log of a smooth function's roughness falls at least in proportion to the number of points.
            growth = np.clip(1.1 * np.log(tolerance) / np.log(roughness), 1.0, 3.0)
            wanted[axis] *= (growth * (box[axis, 1] - box[axis, 0]) / (line[-1] - line[0])).max()
            is_rough |= bool((roughness > tolerance).any())
        wanted = np.clip(np.ceil(wanted), counts, MOST_POINTS).astype(int)
        if not (spills or is_rough):
            # Every second node, like one colour of a chessboard, may do. The M-step then has half the work.
            thinned = diagonal < peaked.accuracy
            log_cell = np.log([line[1] - line[0] for line in lines]).sum(axis=0) + np.log(2) * thinned
            dropped = thinned & (cells.sum(axis=0) % 2 == 1)[:, None]
            return WeightedNodes(nodes, log_volume + log_cell, (importance > -peaked.fall) & ~dropped)
        if not spills and (wanted == counts).all() and counts.max() == MOST_POINTS:
            break
        counts = wanted
    return None
