"""The covariance of a fit's estimates, and the delta method."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from symem.runtime.layout import Array, Arrays

STEPS = (1e-3, 1e-5)  # in standard errors. The second is for an estimate that lies near a boundary
NEGLIGIBLE = 1e-3  # of a standard error


@dataclass(frozen=True)
class Covariance:
    """Directions in the parameters: by name, (directions, *shape).

    The outer products of the `known` ones add up to the covariance. A function of the parameters has an
    error only if the `undetermined` ones leave it as it is.
    """

    known: Arrays
    undetermined: Arrays

    @property
    def root(self) -> Array:
        """(directions, elements)"""
        return np.hstack(
            [each.reshape(len(each), np.prod(each.shape[1:], dtype=int)) for each in self.known.values()]
        )

    def mixed(self, shares: Array) -> Covariance:
        """With the combinations (new, old) of the known directions in their place."""
        return replace(self, known={name: np.tensordot(shares, each, 1) for name, each in self.known.items()})

    def compressed(self) -> Covariance:
        """With no more directions than elements."""
        return self.mixed(np.linalg.qr(self.root)[0].T)

    def with_undetermined(self, marks: Arrays) -> Covariance:
        """And one direction that moves each marked element by an amount of its own."""
        if not marks:
            return self
        rng = np.random.default_rng(0)
        more = {
            name: marks.get(name, 0) * rng.uniform(1, 2, (1, *each.shape[1:]))
            for name, each in self.known.items()
        }
        return replace(
            self,
            undetermined={
                name: np.concatenate([each, more[name]]) for name, each in self.undetermined.items()
            },
        )

    def stderr(self, function: Callable[[Arrays], Array], params: Arrays) -> Array:
        """Shaped like the function's value, with NaN where there is none."""
        errors, drift = (
            np.sqrt(sum(slope(function, params, each) ** 2 for each in directions(arrays)))
            for arrays in (self.known, self.undetermined)
        )
        errors = np.broadcast_to(errors, np.shape(function(params)))
        return np.where((errors > 0) & (errors < np.inf) & (drift < NEGLIGIBLE * errors), errors, np.nan)


def directions(arrays: Arrays) -> list[Arrays]:
    return [dict(zip(arrays, each, strict=True)) for each in zip(*arrays.values(), strict=True)]


def moved(params: Arrays, direction: Arrays, step: float) -> Arrays:
    return {name: np.asarray(values + step * direction[name]) for name, values in params.items()}


@np.errstate(all="ignore")
def slope(function: Callable[[Arrays], Array], params: Arrays, direction: Arrays) -> Array:
    for step in STEPS:
        ahead, behind = (function(moved(params, direction, by)) for by in (step, -step))
        if np.isfinite(change := ahead - behind).all():
            break
    return np.asarray(change / (2 * step))
