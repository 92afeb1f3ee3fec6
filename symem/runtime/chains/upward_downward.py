"""The posterior of finite latents on a forest, by messages from the leaves up and from the roots down.

There are B independent problems on the same N nodes, with S states. Scores are logs. `emission` is (B, S, N),
and `transition`, from a parent's state to its child's, is (tables, S, S, N or 1). Problem b takes the table
`which[b]`. A root has no transition.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from symem.runtime.chains.forest import Forest
from symem.runtime.chains.lanes import at_steps
from symem.runtime.chains.log_chain import log_product, normalise_states
from symem.runtime.features import scores_of, totals_of
from symem.runtime.layout import LOG_ZERO, Array
from symem.runtime.replaceable import replaceable
from symem.runtime.table import normalise

# Log totals (B, N), posteriors (B, S, N), and a function that adds each problem's weight (B,) times its ξ to
# the entry `into` (B,) of an array (entries, S, S, N or 1).
SmoothedForest = tuple[Array, Array, Callable[[Array, Array, Array], None]]


def pass_upward(
    emission: Array, transition: Array, which: Array, forest: Forest, best: bool
) -> tuple[Array, Array]:
    """By rank: log β (B, S, N) less its peak, and that peak (B, N)."""
    below, peak = emission.take(forest.node, -1), np.empty(emission[:, 0].shape)
    for level in [*forest.levels[::-1], slice(0, len(forest.roots))]:
        peak[:, level] = below[..., level].max(1, initial=LOG_ZERO)
        below[..., level] -= peak[:, None, level]
        if level.start:
            edges = at_steps(transition, forest.node[level])[which]
            parents, firsts = np.unique(forest.above[level], return_index=True)
            sent = log_product(below[..., level], edges.swapaxes(1, 2), best)
            below[..., parents] += np.add.reduceat(sent, firsts, -1)
    return below, peak


@replaceable
def smooth_forest(emission: Array, transition: Array, which: Array, forest: Forest) -> SmoothedForest:
    below, log_total = pass_upward(emission, transition, which, forest, best=False)
    gamma, roots = np.empty(below.shape), slice(len(forest.roots))
    gamma[..., roots], at_roots = normalise_states(below[..., roots].copy())
    log_total[:, roots] += at_roots

    def pairs_at(level: slice) -> Array:
        scores = at_steps(transition, forest.node[level])[which] + below[:, None, :, level]
        return normalise(scores.swapaxes(0, 2))[0].swapaxes(0, 2) * gamma[:, :, None, forest.above[level]]

    for level in forest.levels:
        gamma[..., level] = pairs_at(level).sum(1)

    def add_pairs(weight: Array, into: Array, sums: Array) -> None:
        shares = (into == np.arange(len(sums))[:, None]) * weight if len(sums) < len(into) else None
        for level in forest.levels:
            xi = pairs_at(level)
            xi = xi * weight[:, None, None, None] if shares is None else np.tensordot(shares, xi, 1)
            if sums.shape[-1] == 1:
                sums += xi.sum(-1, keepdims=True)
            else:
                sums[..., forest.node[level]] = xi

    return log_total.take(forest.rank, -1), gamma.take(forest.rank, -1), add_pairs


def most_probable_nodes(emission: Array, transition: Array, which: Array, forest: Forest) -> Array:
    """The jointly most probable states, (B, N)."""
    below, _ = pass_upward(emission, transition, which, forest, best=True)
    states = below.argmax(1)
    for level in forest.levels:
        nodes = np.minimum(forest.node[level], transition.shape[-1] - 1)
        edges = transition[which[:, None], states[:, forest.above[level]], :, nodes]
        states[:, level] = (edges.swapaxes(1, 2) + below[..., level]).argmax(1)
    return states.take(forest.rank, -1)


class UpwardDownward:
    """What the data say of some latents on a forest, whose joint values act as one state.

    `emission` is (*values, *batch), and is overwritten. `values` has an axis for each of the `latents`, and
    the nodes lie on the `axis` of the batch, which counts from its end. `transition` broadcasts to
    (*parent's values, *values, *batch). If it holds `at_roots` too, a root is its own parent there.

    `log_total`, (*batch), sums over a tree to its log normaliser. `posterior` is like `emission`.
    """

    def __init__(
        self,
        emission: Array,
        transition: Array,
        forest: Forest,
        latents: int = 1,
        axis: int = -1,
        at_roots: bool = False,
    ) -> None:
        self.forest, self.axis, self.at_roots = forest, axis, at_roots
        emission, transition = np.moveaxis(emission, axis, -1), np.moveaxis(transition, axis, -1)
        self.sizes, self.batch = emission.shape[:latents], emission.shape[latents:-1]
        states, tables = math.prod(self.sizes), transition.shape[2 * latents : -1]
        transition = np.broadcast_to(transition, 2 * self.sizes + transition.shape[2 * latents :])
        transition = np.moveaxis(transition.reshape(states, states, math.prod(tables), -1), 2, 0)
        emission, which = emission.reshape(states, -1, len(forest.node)).swapaxes(0, 1), self.numbered(tables)
        if at_roots:
            emission[..., forest.roots] += np.einsum("tiin->tin", at_steps(transition, forest.roots))[which]
        self.scores = emission, transition, which, forest
        log_total, self.gamma, self.add_pairs = smooth_forest(*self.scores)
        self.log_total = self.in_declared_axes(log_total, (), self.batch)
        self.posterior = self.in_declared_axes(self.gamma, self.sizes, self.batch)

    def numbered(self, shape: tuple[int, ...]) -> Array:
        """For each problem, its place in an array that broadcasts to the batch."""
        return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), self.batch).ravel()

    def in_declared_axes(self, values: Array, leading: tuple[int, ...], batch: tuple[int, ...]) -> Array:
        return np.moveaxis(np.moveaxis(values, 0, -2).reshape(*leading, *batch, -1), -1, self.axis)

    def shares(self) -> Array:
        """Like `log_total`, but the same for all the nodes of a tree."""
        return np.moveaxis(
            self.forest.mean_of_trees(np.moveaxis(self.log_total, self.axis, -1)), -1, self.axis
        )

    def pairs(self, weight: Array | int, summed: tuple[int, ...] = ()) -> Array:
        """weight * ξ, added along those axes from the end. A weight is the same for all nodes."""
        weight = np.broadcast_to(weight, self.log_total.shape)
        weight = np.array(np.moveaxis(weight, self.axis, -1)[..., 0], float).ravel()
        shape = [
            1 if axis in summed else size
            for axis, size in enumerate(self.log_total.shape, -1 - len(self.batch))
        ]
        nodes, states = shape.pop(self.axis), np.arange(math.prod(self.sizes))
        sums, into = (
            np.zeros((math.prod(shape), len(states), len(states), nodes)),
            self.numbered(tuple(shape)),
        )
        self.add_pairs(weight, into, sums)
        if self.at_roots:
            roots = self.forest.roots
            places = into[:, None, None], states[:, None], states[:, None], np.minimum(roots, nodes - 1)
            np.add.at(sums, places, weight[:, None, None] * self.gamma[..., roots])
        return self.in_declared_axes(sums, 2 * self.sizes, tuple(shape)).squeeze(summed)

    def likeliest(self, context: Array | int, plates: int) -> Array:
        """(latents, *plates): the most probable values, under the likeliest state of the `context`."""
        states = self.in_declared_axes(most_probable_nodes(*self.scores), (), self.batch)
        chances = np.broadcast_to(context, states.shape).reshape(-1, *states.shape[-plates:])
        best = np.take_along_axis(states.reshape(chances.shape), chances.argmax(0)[None], 0)[0]
        return np.array(np.unravel_index(best, self.sizes))


@replaceable
def forest_totals(
    coefficients: Array, features: Array, transition: Array, forest: Forest
) -> tuple[float, Array, Array]:
    """The log-likelihood, the totals (K, features) and Σ ξ, where the features give all the emissions."""
    tree = UpwardDownward(scores_of(coefficients, features), transition, forest)
    return tree.log_total.sum(), totals_of(tree.posterior, features), tree.pairs(1, (-1,))
