"""A column of parents as a forest, with its nodes in breadth-first order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from weakref import WeakValueDictionary

import numpy as np

from symem.runtime.arrays import sums_by_place
from symem.runtime.blocks import Blocks
from symem.runtime.layout import Array

LEVEL_NODES = 2048  # a wider level is taken in parts, which fit the cache
FORESTS_IN_USE: WeakValueDictionary[bytes, Forest] = WeakValueDictionary()  # a fit has several `Blocks`


class Forest:
    """A root is its own parent. Roots rank first, and siblings have neighbouring ranks."""

    def __init__(self, parent: Array) -> None:
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import breadth_first_order

        count, nodes = len(parent), np.arange(len(parent))
        is_root = parent == nodes
        above = np.where(is_root, count, parent)  # one more node holds all the roots
        graph = csr_array((np.ones(count), (above, nodes)), shape=(count + 1, count + 1))
        self.node = breadth_first_order(graph, count, return_predecessors=False)[1:]  # of each rank
        if len(self.node) < count:
            raise ValueError(f"Row {np.setdiff1d(nodes, self.node)[0]} leads to a cycle, and to no root.")
        self.rank = np.empty_like(self.node)  # of each node
        self.rank[self.node] = nodes
        self.above = self.rank[parent[self.node]]  # the rank of each rank's parent
        self.roots = self.node[: is_root.sum()]
        self.most_children = int(np.bincount(self.above[len(self.roots) :]).max(initial=0))

    def mean_of_trees(self, values: Array) -> Array:
        """For each node on the last axis, the mean of the values in its tree."""
        root = self.above
        while ((further := root[root]) != root).any():
            root = further
        tree = root[self.rank]
        sums = sums_by_place(values.reshape(-1, len(tree)), tree, len(self.roots))
        return (sums / np.bincount(tree))[:, tree].reshape(values.shape)

    @cached_property
    def levels(self) -> list[slice]:
        """Runs of the ranks below the roots, such that a parent lies in an earlier run than its child."""
        ends = np.cumsum(np.bincount(self.above, minlength=len(self.above)))
        levels, start = [], len(self.roots)
        while start < len(ends):
            levels.append(slice(start, start := min(int(ends[start - 1]), start + LEVEL_NODES)))
        return levels


@dataclass(frozen=True)
class ForestIn:
    """Reads the forest of a parent column, which `Blocks.once` then keeps."""

    column: str

    def __call__(self, data: Blocks) -> Forest:
        parent = np.ascontiguousarray(data.arrays[self.column], np.intp)
        key = sha256(parent.data).digest()
        return FORESTS_IN_USE.get(key) or FORESTS_IN_USE.setdefault(key, Forest(parent))
