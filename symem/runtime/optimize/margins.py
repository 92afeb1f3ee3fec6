"""The set of parameters at which no margin, such as the rate a + b x of some row, is negative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from symem.runtime.layout import Array, Arrays
from symem.runtime.optimize.newton import NewtonAscent, QDerivatives
from symem.runtime.optimize.unknowns import JointUnknowns, Shear, Unknown


def squared_shortfall(target: float, order: int, margin: Array) -> Array:
    """Minus half the square of what each margin lacks of the target."""
    lack = np.fmax(target - margin, 0.0)
    return -(lack**2) / 2 if order == 0 else lack if order == 1 else -np.sign(lack)


@dataclass(frozen=True)
class Margins:
    """Those that hold some unknowns. `total(params, penalty)` sums a penalty over them, as (*batch).

    `derivatives` gives that sum with its gradient and Hessian. `penalty(order, margins)` is a function or its
    derivative of that order. A margin that is NaN counts for nothing.
    """

    unknowns: Sequence[Unknown]
    total: Callable[..., Array]
    derivatives: Callable[..., QDerivatives]
    shear: Shear | None = None

    def count(self, params: Arrays, test: Callable[[Array], Array]) -> Array:
        return self.total(params, lambda order, margin: 1.0 * test(margin))

    def violated(self, params: Arrays) -> Array:
        return self.count(params, lambda margin: margin < 0) > 0

    def typical(self, params: Arrays) -> float:
        """The mean size of a margin, or 1 if all are 0."""
        sizes = self.total(params, lambda order, margin: np.nan_to_num(np.abs(margin), posinf=0))
        return float(np.sum(sizes) / max(np.sum(self.count(params, np.isfinite)), 1)) or 1.0

    def raised_to(self, target: float, params: Arrays, free: Arrays | None, chosen: Array) -> Arrays:
        """Nearby parameters at which the margins of the `chosen` problems reach the target, if any do."""
        joint, penalty = (
            JointUnknowns(self.unknowns, params, free, self.shear),
            partial(squared_shortfall, target),
        )
        ascent = NewtonAscent(
            joint, params, partial(self.total, penalty=penalty), partial(self.derivatives, penalty=penalty)
        )
        return ascent.params_at(ascent.climb(joint.start, ascent.flatten(chosen) > 0, (1e-3 * target) ** 2))

    def feasible(self, params: Arrays, free: Arrays | None) -> Arrays:
        """`params`, moved inside where a margin is negative. The room to aim for shrinks until it fits."""
        for share in (1e-2, 1e-4, 1e-6, 1e-9):
            if not (outside := self.violated(params)).any():
                break
            params = self.raised_to(share * self.typical(params), params, free, outside)
        return params

    def interior(self, params: Arrays, free: Arrays | None, chosen: Array | bool = True) -> Arrays:
        """Like `feasible`, and no margin of the `chosen` problems is exactly 0 that need not be."""
        params = self.feasible(params, free)
        touching = chosen & (self.count(params, lambda margin: margin == 0) > 0)
        if not touching.any():
            return params
        return self.feasible(self.raised_to(1e-3 * self.typical(params), params, free, touching), free)
