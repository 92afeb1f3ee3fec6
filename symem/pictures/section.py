"""The objective L along one element of the parameters, and EM's lower bounds on it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from symem.data.sizes import parameter
from symem.data.wording import element
from symem.errors import SymemError
from symem.pictures.subject import NotDrawable
from symem.runtime.em.driver import Problem
from symem.runtime.layout import IMPOSSIBLE, Array, Arrays, Layout
from symem.runtime.optimize.chart import Chart, free_mask, impose_fixed

Curve = Callable[[float], float]
MOST_DOUBLINGS, BISECTIONS = 200, 4
NEAR_EDGE = 0.98  # of the way to the edge of a domain, where a logarithm may be infinite


@dataclass(frozen=True)
class Section:
    """The other elements stay at their estimates, except that a simplex keeps its sum."""

    problem: Problem
    params: Arrays
    name: str
    index: tuple[int, ...]

    @property
    def title(self) -> str:
        return element(self.name, self.index)

    @property
    def estimate(self) -> float:
        return float(self.params[self.name][self.index])

    def at(self, value: float) -> Arrays:
        domain, held = self.problem.domains[self.name], self._held().copy()
        held[self.index] = value
        if domain.symmetric:
            held.swapaxes(-1, -2)[self.index] = value
        return self.params | impose_fixed({self.name: domain}, self.params, {self.name: held})

    def objective(self, value: float) -> float:
        params = self.at(value)
        return _finite(self.problem.e_step(params)[1] + self.problem.log_prior(params))

    def bound(self, touching: float) -> Curve:
        """B(θ, θᵢ) = L(θᵢ) + Q(θ, θᵢ) − Q(θᵢ, θᵢ)."""
        params = self.at(touching)
        stats, loglik = self.problem.e_step(params)
        lift = loglik + self.problem.log_prior(params) - self.problem.q_value(stats, params)
        return lambda value: _finite(lift + self.problem.q_value(stats, self.at(value)))

    def reach(self, curve: Curve, drop: float, side: int, most: float = math.inf) -> float:
        """How far left (-1) or right (1) of the estimate a curve has fallen by about `drop`."""
        floor, most = curve(self.estimate) - drop, min(most, NEAR_EDGE * self._room(side))

        def is_above(distance: float) -> bool:
            return curve(self.estimate + side * distance) > floor

        near, far = 0.0, most if most < math.inf else abs(self.estimate) or 1.0
        for _ in range(MOST_DOUBLINGS):
            if not is_above(far):
                break
            if far == most:
                return most
            near, far = far, 2 * far
        else:
            return abs(self.estimate) or 1.0  # the curve is flat
        for _ in range(MOST_DOUBLINGS):
            middle = (near + far) / 2
            near, far = (middle, far) if is_above(middle) else (near, middle)
            if far - near <= near / 2**BISECTIONS:
                break
        return near

    def _held(self) -> Array:
        shape = np.shape(self.params[self.name])
        return np.broadcast_to(self.problem.fixed.get(self.name, np.nan), shape)

    def _room(self, side: int) -> float:
        domain = self.problem.domains[self.name]
        low, high = domain.low, domain.high
        if domain.kind == "simplex":
            low, high = 0.0, 1 - np.nansum(self._held()[self.index[:-1]])
        elif domain.symmetric:
            low, high = -math.inf, math.inf  # outside the domain a curve is NaN
        return max(high - self.estimate if side > 0 else self.estimate - low, 0.0)


def _finite(value: float) -> float:
    return float(value) if IMPOSSIBLE < value < math.inf else math.nan


def named_section(layout: Layout, problem: Problem, params: Arrays, text: str) -> Section:
    """For "mu[0, 1]". A name alone means the first free element."""
    match = re.fullmatch(r"\s*(\w+)\s*(?:\[((?:\s*\d{1,9}\s*,)*\s*\d{1,9}\s*)\])?\s*", str(text))
    if not match:
        raise SymemError(f"{text!r} is not an element of a parameter", 'write it as in "mu[0, 1]"')
    name = parameter(layout, match[1], "element=").name
    free = free_mask(np.shape(params[name]), problem.fixed.get(name))
    if problem.domains[name].kind == "simplex":
        free = free & (free.sum(-1, keepdims=True) > 1)
    first = np.unravel_index(free.argmax(), free.shape)
    index = tuple(map(int, match[2].split(",") if match[2] else first))
    if len(index) != free.ndim or any(np.greater_equal(index, free.shape)):
        raise SymemError(f"there is no element {text}", f"{name} has the shape {free.shape}")
    if not free[index]:
        raise SymemError(f"{text} is held fixed, so EM does not move it", "name a free element")
    return Section(problem, params, name, index)


def free_sections(problem: Problem, params: Arrays) -> list[Section]:
    """The first element of each parameter that is neither fixed nor on a boundary."""
    moving = Chart(problem.domains, params, problem.fixed).moving
    sections = [
        Section(problem, params, name, tuple(map(int, np.unravel_index(mask.argmax(), mask.shape))))
        for name, mask in moving.items()
        if mask.any()
    ]
    if not sections:
        raise NotDrawable("every parameter is fixed or on a boundary", "draw the density")
    return sections
