"""A step on the objective itself, onto an edge or away from it, for where EM only creeps.

Where Q holds the logarithm of a margin and the likelihood does not, as for the rate of a censored row,
an iteration changes a small margin by its square.
"""

from __future__ import annotations

import numpy as np

from symem.runtime.layout import Arrays
from symem.runtime.optimize.barrier import maximize_within
from symem.runtime.optimize.margins import Margins
from symem.runtime.optimize.newton import QDerivatives
from symem.runtime.optimize.quadratic import quadratic_gain
from symem.runtime.optimize.unknowns import JointUnknowns

NEAR_AN_EDGE = 1e-2  # of a typical margin


def projected_score_step(
    margins: Margins, params: Arrays, score: Arrays, free: Arrays, weight: float
) -> Arrays | None:
    """The best feasible point of a quadratic whose slope is the score, or None if no edge is near.

    Its curvature is as if each of `weight` rows told its margin to within a typical size.
    """
    typical = margins.typical(params)
    if not margins.count(params, lambda margin: margin < NEAR_AN_EDGE * typical).any():
        return None
    joint = JointUnknowns(margins.unknowns, params, None, margins.shear)
    each = weight / typical**2 / margins.count(params, np.isfinite).sum()
    _, zeros, hessian = margins.derivatives(
        params, lambda order, margin: np.isfinite(margin) * -each * (order == 2)
    )
    curvature = joint.system(zeros, hessian)[1]
    shear = np.zeros_like(curvature) if joint.shear is None else joint.shear
    slope = np.nan_to_num(joint.pack(score), posinf=0, neginf=0)
    slope = slope - (slope[:, None, :] @ shear)[:, 0]

    def derivatives(at: Arrays) -> QDerivatives:
        step = joint.pack(at) - joint.start
        step = step + (shear @ step[:, :, None])[:, :, 0]
        gradient = slope - (curvature @ step[:, :, None])[:, :, 0]
        parts = [
            gradient[:, part].reshape(joint.batch + rest)
            for part, rest in zip(joint.parts, joint.rests, strict=True)
        ]
        gain = quadratic_gain(slope, curvature, step).reshape(joint.batch)
        return gain + weight / joint.count, parts, hessian  # the constant sets the precision that is asked

    names = [unknown.name for unknown in margins.unknowns]
    is_felt = joint.unpack(curvature.diagonal(0, 1, 2) > 0)
    free = {name: felt & free.get(name, True) for name, felt in zip(names, is_felt, strict=True)}
    new = maximize_within(margins, params, lambda at: derivatives(at)[0], derivatives, free)
    return params | dict(zip(names, new, strict=True))
