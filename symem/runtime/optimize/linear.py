"""The update of unknowns in which Q is quadratic."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symem.runtime.layout import Array, Arrays
from symem.runtime.optimize.quadratic import bounded_step, newton_step
from symem.runtime.optimize.unknowns import HessianBlocks, JointUnknowns, Shear, Unknown, advance


def solve_linear(
    unknowns: Sequence[Unknown],
    params: Arrays,
    gradient: Sequence[Array],
    hessian: HessianBlocks,
    free: Arrays | None,
    shear: Shear | None = None,
    packing: type[JointUnknowns] = JointUnknowns,
) -> tuple[Array, ...]:
    """The maximum of a quadratic with these derivatives at `params`, inside the unknowns' bounds.

    gradient[p] is (*batch, *rest_p) and hessian[p][q] is (*batch, *rest_p, *rest_q), where rest is an
    unknown's other axes. Directions that the data does not determine stay as they are.
    """
    if any(unknown.domain.trailing_axes for unknown in unknowns):
        raise ValueError(
            "A linear system cannot update a simplex, or any domain that ties elements together."
        )
    joint = packing(unknowns, params, free, shear)
    slope, curvature, movable = joint.system(gradient, hessian)
    old = joint.start
    if all(unknown.domain.kind == "real" for unknown in unknowns):
        new = old + joint.uncentre(newton_step(slope, curvature, movable))
    else:
        step = bounded_step(slope, curvature, movable, joint.low - old, joint.high - old)
        new = advance(old, joint.uncentre(step), joint.low, joint.high)
    return joint.unpack(np.where(movable, new, old))
