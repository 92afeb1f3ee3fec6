"""The update of unknowns in which Q is quadratic."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symem.runtime.layout import Array, Arrays
from symem.runtime.optimize.quadratic import bounded_step, newton_step
from symem.runtime.optimize.unknowns import HessianBlocks, JointUnknowns, Shear, Unknown


def solve_linear(
    unknowns: Sequence[Unknown],
    params: Arrays,
    gradient: Sequence[Array],
    hessian: HessianBlocks,
    free: Arrays | None,
    shear: Shear | None = None,
) -> tuple[Array, ...]:
    """The maximum of a quadratic with these derivatives at `params`, inside the unknowns' bounds.

    gradient[p] is (*batch, *rest_p) and hessian[p][q] is (*batch, *rest_p, *rest_q), where rest is an
    unknown's other axes. Directions that the data does not determine stay as they are.
    """
    kinds = {unknown.domain.kind for unknown in unknowns}
    if kinds & {"simplex", "covariance"}:
        raise ValueError("A linear system cannot update a simplex or a covariance.")
    joint = JointUnknowns(unknowns, params, free, shear)
    slope, curvature, movable = joint.system(gradient, hessian)
    old = joint.start
    if kinds == {"real"}:
        new = old + joint.uncentre(newton_step(slope, curvature, movable))
    else:
        step = bounded_step(slope, curvature, movable, joint.low - old, joint.high - old)
        new = joint.advance(old, joint.uncentre(step))
    return joint.unpack(np.where(movable, new, old))
