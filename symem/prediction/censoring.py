"""Residuals of a latent that the data only bounds, such as a censored lifetime.

The likelihood of a row that is censored at t is the survival function at t, whatever the model.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from sympy import Integer

from symem.algebra.construct import substitute
from symem.algebra.nodes import Element, elements, find_calls
from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.errors import SymemError
from symem.model.lowering import lower
from symem.prediction.conditionals import MASS_ERROR, Logliks, normal_quantiles
from symem.runtime.layout import IMPOSSIBLE, Array, Layout
from symem.simulation.world import program_of

FAR = 1e100
Bounds = tuple[str | None, str | None]  # the data below and above the latent; the same where it is known


@dataclass(frozen=True)
class Censoring:
    indicators: tuple[str, ...]  # the data that says how a row is censored
    bounds: dict[tuple[int, ...], Bounds]  # by their codes

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for pair in self.bounds.values() for name in pair if name))

    def residuals(
        self, layout: Layout, dataset: Dataset, rows: Array, logliks: Logliks, rng: np.random.Generator
    ) -> Array:
        """A value that is known only to lie in an interval is placed at random within it."""
        arrays, ends = dataset.arrays, np.array([[-FAR], [FAR]]).repeat(len(rows), 1)
        for codes, pair in self.bounds.items():
            own = np.all([arrays[name][rows] == k for name, k in zip(self.indicators, codes, strict=True)], 0)
            for end, name in zip(ends, pair, strict=True):
                end[:] = np.where(own, arrays[name][rows], end) if name else end
        codes, (low, high) = next(each for each in self.bounds.items() if each[1][0] != each[1][1])

        def tail(limits: Array | float) -> Array:
            """Above the limits, or below them if the data has no lower bound."""
            values = dict(zip(self.indicators, codes, strict=True)) | {high: FAR} | {low or high: limits}
            changed = {name: arrays[name].copy() for name in values if name}
            for name, array in changed.items():
                domain = layout.variables[name].domain
                array[rows] = np.clip(
                    values[name], max(domain.low + (domain.kind == "positive") / FAR, -FAR), FAR
                )
            found = logliks(replace(dataset, arrays=arrays | changed))
            return np.where(found > IMPOSSIBLE, found, -np.inf)

        near, far = ends if low else ends[::-1]
        whole = tail(-FAR if low else FAR)
        # With no bound on a side there is nothing beyond, although a cured patient outlives any time.
        outer, inner = tail(near) - whole, np.where(np.abs(far) < FAR, tail(far) - whole, -np.inf)
        if not np.all((inner <= outer + MASS_ERROR) & (outer <= MASS_ERROR)):
            cause = f"the chance of a value beyond {low or high} is not a distribution function"
            raise SymemError(cause, "compare fit.score_samples() across rows")
        share = rng.random(len(rows))
        beyond = np.logaddexp(np.log(share) + outer, np.log1p(-share) + inner).clip(max=0)
        return normal_quantiles(*(np.log(-np.expm1(beyond)), beyond)[:: 1 if low else -1])


@lru_cache(maxsize=8)
def censoring_of(model: CompiledModel) -> Censoring | None:
    """None unless `observe` lines bound one latent of each row, by data with no distribution."""
    layout, constraints = model.layout, lower(program_of(model).declarations).of_kind("constraint")

    def cells(expr: object, role: str, finite: bool) -> list[Element]:
        return elements(expr, lambda each: each.role == role and each.domain.finite == finite)

    constraints = [each for each in constraints if cells(each.value, "latent", False)]
    latents = {cell.tensor for each in constraints for cell in cells(each.value, "latent", False)}
    flags = list(dict.fromkeys(cell for each in constraints for cell in cells(each.guard, "data", True)))
    times = {cell.tensor for each in constraints for cell in cells(each.value, "data", False)}
    tensors = {*latents, *times, *(cell.tensor for cell in flags)}
    counts = [cell.tensor.domain.size for cell in flags]
    if len(latents) != 1 or not all(isinstance(count, int) for count in counts):
        return None
    if any(each.shape != (layout.rows,) or each.name in layout.observed for each in tensors):
        return None
    bounds = {}
    for codes in np.ndindex(*(int(count or 0) for count in counts)):
        sides: list[list[str]] = [[], [], []]  # below, above and equal
        for each in constraints:
            if substitute(each.guard, dict(zip(flags, map(Integer, codes), strict=True))) != 0:
                for test in find_calls(each.value, "lt", "le", "eq"):
                    for side, operand in enumerate(test.operands):
                        names = (cell.tensor.name for cell in cells(operand, "data", False))
                        sides[2 if test.name == "eq" else side] += names
        below, above = map(set, sides[:2] if any(sides[:2]) else [sides[2]] * 2)
        if len(below) > 1 or len(above) > 1 or (below & above and any(sides[:2])):
            return None
        bounds[codes] = min(below, default=None), min(above, default=None)
    is_censored = any(low != high for low, high in bounds.values())
    return Censoring(tuple(cell.tensor.name for cell in flags), bounds) if is_censored else None
