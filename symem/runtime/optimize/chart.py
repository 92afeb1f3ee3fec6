"""Parameters as one vector of free, unconstrained coordinates, and the elements that are held fixed."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from symem.runtime.domains.kinds import space_of
from symem.runtime.layout import Array, Arrays, Domain


def free_mask(shape: tuple[int, ...], held: Array | None) -> Array:
    return np.ones(shape, dtype=bool) if held is None else np.isnan(np.broadcast_to(held, shape))


@np.errstate(all="ignore")
def count_free(domains: Mapping[str, Domain], shapes: Mapping[str, tuple[int, ...]], fixed: Arrays) -> int:
    """The number of free parameters. `fixed` is NaN where an element is free."""
    rng, spaces = np.random.default_rng(0), {name: space_of(domain) for name, domain in domains.items()}
    params = {name: space.arbitrary(rng.uniform(0.1, 0.9, shapes[name])) for name, space in spaces.items()}
    return sum(
        int(spaces[name].centre(value, free_mask(value.shape, fixed.get(name))).moving.sum())
        for name, value in impose_fixed(domains, params, fixed).items()
    )


def impose_fixed(domains: Mapping[str, Domain], params: Arrays, fixed: Arrays) -> Arrays:
    """`params` with the fixed values written over it, and the free elements made to fit them."""
    result = {name: np.array(params[name], dtype=float) for name in domains}
    for name, held in fixed.items():
        value = result[name]
        if not np.all(np.isnan(held) | (value == held)):
            result[name] = space_of(domains[name]).impose(value, np.broadcast_to(held, value.shape))
    return result


def into_domains(domains: Mapping[str, Domain], params: Arrays, fixed: Arrays) -> Arrays:
    """A mix of several points, taken back to the domains that are curved."""
    curved = {name: space for name in params if (space := space_of(domains[name])).is_curved}
    back = {name: space.nearest(params[name]) for name, space in curved.items()}
    return impose_fixed(domains, params | back, fixed) if back else params


class Chart:
    """A one-to-one map between the parameters near `params` and a vector of `size` real numbers.

    Logarithms and log odds take the bounds of each domain's coordinates to infinity. Fixed elements, and
    elements that lie on a boundary in `params`, have no coordinate and keep exactly their values.
    """

    def __init__(self, domains: Mapping[str, Domain], params: Arrays, fixed: Arrays) -> None:
        self.spaces = {name: space_of(domain) for name, domain in domains.items()}
        self.moving: Arrays = {}
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, space in self.spaces.items():
            value = np.asarray(params[name], float)
            space.centre(value, free_mask(value.shape, fixed.get(name)))
            self.moving[name] = space.moving & (space.low < space.origin) & (space.origin < space.high)
            self.slices[name] = slice(self.size, self.size + int(self.moving[name].sum()))
            self.size = self.slices[name].stop
        low = self.gather(lambda name: np.full(self.moving[name].shape, self.spaces[name].low))
        high = self.gather(lambda name: np.full(self.moving[name].shape, self.spaces[name].high))
        self.floored, self.capped = np.flatnonzero(low > -np.inf), np.flatnonzero(high < np.inf)
        self.low, self.high = low, high
        logarithmic = self.of_kind(
            *(each.domain.kind for each in self.spaces.values() if each.is_logarithmic)
        )
        self.real = np.isinf(low) & np.isinf(high) & ~logarithmic  # those that have the data's units

    def gather(self, array_of: Callable[[str], Array]) -> Array:
        return np.concatenate([np.empty(0), *(array_of(name)[mask] for name, mask in self.moving.items())])

    def spread(self, name: str, vector: Array) -> Array:
        """All the coordinates of one parameter."""
        full = np.array(self.spaces[name].origin)
        full[self.moving[name]] = vector[self.slices[name]]
        return full

    def bounded(self, params: Arrays) -> Array:
        return self.gather(lambda name: self.spaces[name].coordinates(np.asarray(params[name])))

    def flatten(self, params: Arrays) -> Array:
        vector = self.bounded(params)
        if not len(self.capped):
            vector[self.floored] = np.log(vector[self.floored] - self.low[self.floored])
            return vector
        below = np.log(self.high[self.capped] - vector[self.capped])
        above = np.log(vector[self.floored] - self.low[self.floored])
        vector[self.capped] = 0.0
        vector[self.floored] = above
        vector[self.capped] -= below
        return vector

    def restore(self, vector: Array) -> Arrays:
        bounded = vector.copy()
        bounded[self.floored] = self.low[self.floored] + np.exp(vector[self.floored])
        if len(self.capped):
            low, high, odds = self.low[self.capped], self.high[self.capped], np.exp(-vector[self.capped])
            between = np.minimum(low + (high - low) / (1 + odds), high)
            bounded[self.capped] = np.where(low > -np.inf, between, high - odds)
        return {
            name: space.point(self.spread(name, bounded)) if self.moving[name].any() else space.base.copy()
            for name, space in self.spaces.items()
        }

    def pull_back(self, params: Arrays, gradient: Arrays) -> Array:
        at = self.bounded(params)
        slopes = self.gather(
            lambda name: self.spaces[name].pull_back(self.spread(name, at), np.asarray(gradient[name]))
        )
        stretch = 1 / (at - self.low) + 1 / (self.high - at)
        return slopes / np.where(stretch == 0, 1.0, stretch)

    def of_kind(self, *kinds: str) -> Array:
        """Which coordinates belong to parameters with one of these kinds of domain."""
        chosen = np.zeros(self.size, dtype=bool)
        for name, where in self.slices.items():
            chosen[where] = self.spaces[name].domain.kind in kinds
        return chosen
