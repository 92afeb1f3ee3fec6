"""Anderson mixing: from the last few EM steps, a guess at where they lead."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping

import numpy as np

from symem.runtime.layout import Array, Arrays, Domain
from symem.runtime.optimize.chart import Chart

MIXING_DEPTH = 5
LONGEST_LOG_LEAP = 2.0  # a longer one can strand a variance or a probability next to 0
BOUNDARY_LOG_ODDS = 8.0


def mixing_weights(starts: Array, moves: Array) -> Array:
    """The mix of the differences of `starts` at which EM's `moves` vanish. Both are (steps, coordinates).

    Within the span of the starts, the move shrinks at some rate along each eigenvector. Where it grows
    instead, plain mixing would lead back to a saddle, so that direction is turned round.
    """
    spans = starts[1:] - starts[:-1]
    lengths = np.sqrt((spans * spans).sum(axis=1, keepdims=True)) + 1e-300
    try:
        basis, extents, turns = np.linalg.svd((spans / lengths).T, full_matrices=False)
        kept = extents > 1e-6 * extents.max(initial=0)
        basis, to_mix = basis[:, kept], turns[kept].T / extents[kept] / lengths
        rates, modes = np.linalg.eig(((moves[:-1] - moves[1:]) @ basis).T @ to_mix)
        rates = np.where(rates.real < 0, -rates, rates) + 1e-12
        return to_mix @ (modes @ (np.linalg.solve(modes, moves[-1] @ basis) / rates)).real
    except np.linalg.LinAlgError:
        return np.zeros(len(spans))


class AndersonMixer:
    """Extrapolates in unconstrained coordinates, and measures them by Q so that units do not matter."""

    chart: Chart
    points: Array  # (steps, 2, coordinates): where each remembered EM step began and ended

    def __init__(self, domains: Mapping[str, Domain], fixed: Arrays) -> None:
        self.domains, self.fixed = domains, fixed
        self.steps: deque[tuple[Arrays, Arrays]] = deque(maxlen=MIXING_DEPTH + 1)
        self.longest_moves: Arrays = {}  # of each element of the real parameters
        self.n_steps, self.next_survey = 0, 3
        self.reach, self.length = 4.0, 0.0  # the longest trusted leap and the last one, in EM steps
        self.proposal: tuple[Arrays, Array] | None = None  # the last one, and its place in the chart
        self.longest = 0.0  # of the leaps that paid
        self.escaping = False  # from a saddle or a boundary, which the objective does not show yet

    def propose(self, params: Arrays, updated: Arrays, q_value: Callable[[Arrays], float]) -> Arrays | None:
        """A point to try in place of the EM step from `params` to `updated`."""
        self.steps.append((params, updated))
        self.n_steps += 1
        self.escaping = self.n_steps < 3  # too early to tell
        if self.n_steps < 3:
            return None
        if self.n_steps == self.next_survey:
            self.next_survey += min(self.n_steps, 20)
            self.survey(q_value)
        else:
            latest = [self.flattened(params), self.chart.flatten(updated)]
            self.points = np.concatenate([self.points[-MIXING_DEPTH:], [latest]])
        points = self.points
        if not math.isfinite(points.sum()):
            points = np.where(np.isfinite(points).all(axis=(0, 1)), points, 0)
        starts, ends = points[:, 0], points[:, 1]
        moves, relevance = ends - starts, self.relevance(ends[-1])
        scale = relevance * self.scale
        leap = mixing_weights(starts * scale, moves * scale) @ (ends[1:] - ends[:-1])
        length = np.linalg.norm(leap * scale) / np.linalg.norm(moves[-1] * scale)
        length = length if length < np.inf else np.float64(0)
        depth = np.abs(ends[-1]) - BOUNDARY_LOG_ODDS
        if (leaving := self.odds & (depth > 0)).any():
            leaving &= (moves[-3:] * np.sign(ends[-1]) < -1e-3).all(axis=0)
        self.escaping = bool(leaving.any() or length > self.reach)
        if length < 1e-3 and not self.escaping:
            return None
        farthest = np.abs(leap * relevance)[~self.real].max(initial=1e-300)
        share = min(1, self.reach / length, LONGEST_LOG_LEAP / farthest)
        self.length = float(share * length)
        leap = np.maximum(np.minimum(share * leap, self.limits), -self.limits)
        # EM needs ages to bring a probability back from 1e-100, so lift it to where the objective feels it.
        if leaving.any():
            lift = np.minimum(depth / 2, 3 * self.reach * np.abs(moves[-1]))
            lift = np.maximum(np.maximum(lift, depth - BOUNDARY_LOG_ODDS), np.abs(leap))
            leap = np.where(leaving, -np.sign(ends[-1]) * lift, leap)
        point = self.points[-1, 1] + leap
        self.proposal = self.chart.restore(point), point
        return self.proposal[0]

    def flattened(self, params: Arrays) -> Array:
        """Most often a step begins where the last one ended, or at the point that was proposed."""
        if params is self.steps[-2][1]:
            return self.points[-1, 1]
        return (
            self.proposal[1] if self.proposal and params is self.proposal[0] else self.chart.flatten(params)
        )

    def learn(self, accepted: bool) -> None:
        """Takes note of whether the last proposal raised the objective."""
        self.escaping &= accepted
        self.longest = max(self.longest, self.length * accepted)
        self.reach = max(self.reach, 3 * self.length) if accepted else max(self.length / 4, 1)

    def relevance(self, point: Array) -> Array:
        """Log odds matter less and less towards 0 and 1."""
        return np.where(self.odds, 1 / np.cosh(point / 2), 1)

    def survey(self, q_value: Callable[[Arrays], float]) -> None:
        """Lays a chart about the latest update, in which each parameter's move counts as it does in Q."""
        params, updated = self.steps[-1]
        chart = self.chart = Chart(self.domains, updated, self.fixed)
        flat = {key: chart.flatten(end) for key, end in {id(e): e for s in self.steps for e in s}.items()}
        self.points, self.proposal = np.array([[flat[id(end)] for end in step] for step in self.steps]), None
        self.limits = np.where(chart.real, np.inf, LONGEST_LOG_LEAP)
        self.real, self.odds = chart.real, chart.of_kind("simplex", "sparse_simplex", "probability")
        target = self.points[-1, 1]
        moves = np.nan_to_num(self.points[:, 1] - self.points[:, 0], posinf=0, neginf=0)
        longest = np.abs(moves).max(axis=0) + 1e-13 * np.abs(target) + 1e-150
        scale, relevant_move, peak = np.ones(chart.size), moves[-1] * self.relevance(target), q_value(updated)
        for name, where in chart.slices.items():
            if self.real[where].any():
                # Each element may have a unit of its own, for which its longest move stands.
                moving = chart.moving[name]
                unit = self.longest_moves.setdefault(name, np.zeros(moving.shape))
                unit[moving] = np.maximum(unit[moving], longest[where])
                scale[where] = 1 / unit[moving]
            gain = np.fmax(peak - q_value({**updated, name: params[name]}), 1e-15 * abs(peak))
            scale[where] *= np.sqrt(gain) / np.linalg.norm(relevant_move[where] * scale[where])
        self.scale = np.nan_to_num(scale, posinf=0)
