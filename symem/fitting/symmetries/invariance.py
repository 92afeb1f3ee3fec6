"""The test that every relabelling, reflection and turn must pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from symem.data.dataset import Dataset
from symem.runtime.domains.kinds import space_of
from symem.runtime.em.driver import Problem
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Arrays, Layout

Move = Callable[[Arrays], Arrays]  # takes any of the parameters, and gives the same ones
ROUNDING_ERROR = 1e-10  # relative
QUADRATURE_ERROR = 2e-6  # for each row


def objective_at(problem: Problem, params: Arrays) -> float:
    return float(problem.e_step(params)[1] + problem.log_prior(params))


def same_objective(layout: Layout, weight: float, first: float, second: float) -> bool:
    slack = ROUNDING_ERROR * (abs(first) + weight) + QUADRATURE_ERROR * weight * layout.by_quadrature
    return bool(abs(first - second) <= slack)


@dataclass
class Invariance:
    """`problem` is the model on `dataset`. A move must also leave the starting values `init` as they are."""

    fitter: Fitter
    dataset: Dataset
    problem: Problem
    init: Arrays = field(default_factory=dict)
    recent: list[tuple[Arrays, float]] = field(default_factory=list)  # parameters, and their objective
    moves: list[tuple[Arrays, Move, Arrays]] = field(default_factory=list)  # each between its two ends

    @property
    def layout(self) -> Layout:
        layout: Layout = self.fitter.layout
        return layout

    def moved(self, move: Move, params: Arrays) -> Arrays:
        """`params` itself if the move changes the objective, a fixed element or a starting value."""
        for given in (self.problem.fixed, self.init):
            held = {name: np.broadcast_to(values, np.shape(params[name])) for name, values in given.items()}
            if not all(np.array_equal(held[name], new, equal_nan=True) for name, new in move(held).items()):
                return params
        return moved if self.keeps_objective(moved := self.applied(move, params), params) else params

    def applied(self, move: Move, params: Arrays) -> Arrays:
        self.moves.append((params, move, moved := move(params)))
        return moved

    def moved_like(self, end: Arrays, params: Arrays) -> Arrays:
        """Other parameters, after the moves that led to `end`."""
        way = []
        for before, move, after in reversed(self.moves):
            if after is end:
                way.append(move)
                end = before
        for move in reversed(way):
            params = move(params)
        return params

    def keeps_objective(self, moved: Arrays, params: Arrays) -> bool:
        shaped = {
            name: space_of(domain) for name, domain in self.problem.domains.items() if domain.trailing_axes
        }
        if any(
            space.contains(params[name]).all() > space.contains(moved[name]).all()
            for name, space in shaped.items()
        ):
            return False
        before = next((value for known, value in self.recent if known is params), None)
        before, after = (
            objective_at(self.problem, params) if before is None else before,
            objective_at(self.problem, moved),
        )
        self.recent = [(params, before), (moved, after)]
        return same_objective(self.layout, self.problem.weight, before, after)
