"""The trapezoid rule about a peak, which needs very few nodes where the integrand is smooth."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symem.runtime.integrand import Integrand
from symem.runtime.layout import Array
from symem.runtime.peaks import centre_on_peak, finite_top, hidden_peaks

NEGLIGIBLE_FALL = 25.0  # below the largest term, in logs
IDLE_FALL = 28.0  # a node this far below it is dropped even inside the range
TAIL_RUNGS = np.array(
    [3, 5, 8.5, 13, 19, 28, 42, 65, 100, 160, 260]
)  # in sds; close enough to notice another mode between
CACHED_NODES = 8192  # arithmetic on this many at a time stays in the cache
FAR_RUNGS = (1e3, 1e4, 1e6, 1e9, 1e13, 1e20, 1e30, 1e50, 1e90, 1e150)


class WeightedNodes(NamedTuple):
    nodes: Array  # (dim, S, N)
    log_weights: Array  # (S, N)
    kept: Array  # (S, N): false for a node that adds nothing


def stretch_tails(t: Array) -> tuple[Array, Array]:
    """A distance in sds that is nearly t up to 3, then grows ever faster, and the log of its slope."""
    inner = 2 * np.sinh(t / 6)
    return 3 * np.sinh(inner), np.log(np.cosh(inner) * np.cosh(t / 6))


def unstretch_tails(sds: Array) -> Array:
    return 6 * np.arcsinh(np.arcsinh(sds / 3) / 2)


class PeakedIntegrand:
    """The integrand over t (dim, S, N), in which the peak is about a standard normal and tails are short."""

    def __init__(self, integrand: Integrand) -> None:
        self.integrand = integrand
        self.axes = centre_on_peak(integrand)
        self.dim = len(self.axes)
        self.log_volume = np.log(np.einsum("aa...->a...", self.axes)).sum(axis=0)
        sd = np.abs(self.axes).max(axis=1)
        either_side = integrand.locate(np.concatenate([-sd, sd], axis=1))[0]
        self.spread = np.abs(either_side - integrand.origin).min(axis=1, keepdims=True)
        # The relative error that rounding the nodes and the values causes, which no rule can remove.
        rounding = np.where(integrand.known, 0.0, np.abs(integrand.origin) / np.fmax(self.spread, 1e-300))
        top = finite_top(integrand(0 * sd))
        self.noise = np.minimum(np.finfo(float).eps * (rounding.sum(axis=0) + np.abs(top))[0], 0.1)

    def locate(self, t: Array) -> tuple[Array, Array]:
        shape = (*t.shape[:2], len(self.noise))
        nodes, log_volume = np.empty(shape), np.empty(shape[1:])
        run = max(CACHED_NODES // shape[-1], 1)
        for start in range(0, len(log_volume), run):
            some = slice(start, start + run)
            sds, log_slope = stretch_tails(t[:, some])
            nodes[:, some], log_volume[some] = self.integrand.locate((self.axes * sds).sum(axis=1))
            log_volume[some] += log_slope.sum(axis=0) + self.log_volume
        return nodes, log_volume

    def evaluate(self, t: Array) -> tuple[Array, Array, Array]:
        """The nodes, the log volume of a unit of t there, and the log of the integrand."""
        nodes, log_volume = self.locate(t)
        return nodes, log_volume, log_volume + self.integrand.log_joint(nodes)

    def importance(self, nodes: Array, log_terms: Array) -> Array:
        """The log of each node's term (S, N) against the largest, in the integral or in a second moment."""
        distance = np.fmax.reduce(np.abs(nodes - self.integrand.origin) / self.spread, axis=0, initial=1.0)
        squares = log_terms + np.minimum(2 * np.log(distance), 40.0)  # capped, as the moment may not exist
        return np.maximum(log_terms - finite_top(log_terms), squares - finite_top(squares))

    def weighted(self, nodes: Array, log_weights: Array, log_terms: Array) -> WeightedNodes:
        return WeightedNodes(nodes, log_weights, self.importance(nodes, log_terms) > -IDLE_FALL)

    def box(self) -> Array:
        """(dim, 2, N): for each axis, the range of t that holds everything that matters along it."""
        return np.array([self.range_along(np.eye(self.dim)[:, j, None, None]) for j in range(self.dim)])

    def range_along(self, direction: Array) -> Array:
        t = unstretch_tails(np.concatenate([-TAIL_RUNGS[::-1], [0.0], TAIL_RUNGS]))
        nodes, _, values = self.evaluate(direction * t[:, None])
        for rung in FAR_RUNGS:
            if not worth_keeping(self.importance(nodes, values))[[0, -1]].any():
                break
            ends = unstretch_tails(np.array([-rung, rung]))
            far_nodes, _, far = self.evaluate(direction * ends[:, None])
            t, values = np.insert(ends, 1, t), np.concatenate([far[:1], values, far[1:]])
            nodes = np.concatenate([far_nodes[:, :1], nodes, far_nodes[:, 1:]], axis=1)
        return t[span_of(worth_keeping(self.importance(nodes, values)))]


def worth_keeping(values: Array, fall: float = NEGLIGIBLE_FALL) -> Array:
    """Which of the logs (S, N), taken in order along a line, matter or may lie beside a peak that does."""
    return np.maximum(values, hidden_peaks(values)) > values.max(axis=0) - fall


def span_of(kept: Array) -> Array:
    """The indices (2, N) just before the first and just after the last true entry of (S, N)."""
    return np.clip([kept.argmax(axis=0) - 1, len(kept) - kept[::-1].argmax(axis=0)], 0, len(kept) - 1)


def grid_roughness(log_terms: Array) -> Array:
    """The share of (n, others, N) at the highest frequencies that its first axis can carry.

    The rule's error is the share at twice the highest: about the square of this for a smooth function,
    and somewhat less than this beside a kink.
    """
    profile = log_terms.max(axis=1)
    top = finite_top(profile)
    marginal = np.exp(log_terms - top).sum(axis=1)
    phases = np.pi * np.array([[0.85], [1.0]]) * np.arange(len(marginal))
    amplitude = np.hypot(np.cos(phases) @ marginal, np.sin(phases) @ marginal).max(axis=0)
    hidden = np.exp(hidden_peaks(profile).max(axis=0) - top)
    return np.minimum(np.maximum(amplitude, hidden) / np.maximum(marginal.sum(axis=0), 1.0), 0.5)


def refine_grid(
    peaked: PeakedIntegrand, box: Array, tolerance: float, least: int, most: int
) -> WeightedNodes | None:
    """A grid with `least` to `most` points along an axis whose roughness is within the tolerance, if any.

    `box` is trimmed or widened in place, to what the last grid showed.
    """
    counts = np.full(peaked.dim, least)
    for _ in range(12):
        lines = [np.linspace(low, high, count) for (low, high), count in zip(box, counts, strict=True)]
        cells = np.indices(counts.tolist()).reshape(peaked.dim, -1)
        nodes, log_volume, values = peaked.evaluate(
            np.array([x[i] for x, i in zip(lines, cells, strict=True)])
        )
        importance = peaked.importance(nodes, values)
        wanted, worst, spills = counts.astype(float), 0.0, False
        for axis, line in enumerate(lines):
            terms, ranks = (
                np.moveaxis(x.reshape(*counts, -1), axis, 0).reshape(len(line), -1, x.shape[-1])
                for x in (values, importance)
            )
            roughness = grid_roughness(terms)
            roughness[roughness < 4 * peaked.noise] = 0.0
            spills |= fit_range(box[axis], line, ranks.max(axis=1))
            # The log of a smooth function's roughness falls at least in proportion to the number of points.
            growth = np.clip(1.1 * np.log(tolerance) / np.log(roughness), 1.0, 3.0)
            wanted[axis] *= (growth * (box[axis, 1] - box[axis, 0]) / (line[-1] - line[0])).max()
            worst = max(worst, roughness.max())
        wanted = np.clip(np.ceil(wanted), counts, most).astype(int)
        if not spills and worst <= tolerance:
            log_cell = np.log([line[1] - line[0] for line in lines]).sum(axis=0)
            return WeightedNodes(nodes, log_volume + log_cell, importance > -IDLE_FALL)
        if not spills and (wanted == counts).all() and counts.max() == most:
            break
        counts = wanted
    return None


def fit_range(ends: Array, line: Array, profile: Array) -> bool:
    """Set `ends` (2, N) to the part of a line (n, N) that matters. True if that reaches past the line."""
    spills = profile[[0, -1]] > profile.max(axis=0) - NEGLIGIBLE_FALL + 3
    ends[:] = np.take_along_axis(line, span_of(worth_keeping(profile)), axis=0)
    ends += spills * np.array([[-0.25], [0.25]]) * (line[-1] - line[0])
    limit = unstretch_tails(np.array(FAR_RUNGS[-1]))
    np.clip(ends, -limit, limit, out=ends)
    return bool((spills & (np.abs(line[[0, -1]]) < limit)).any())
