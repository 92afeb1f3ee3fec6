"""The data as blocks of rows that fit the cache. Sums over the rows are one map-reduce over the blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any
from weakref import proxy

import numpy as np
from numpy.typing import ArrayLike

from symem.runtime.arrays import as_dense, has_fractions, is_sparse, narrowed, rows_last
from symem.runtime.intake import checked_lengths, checked_weights, find_sizes, split_gaps, with_sequence_axes
from symem.runtime.layout import SEQUENCES, Array, Arrays, Axis, Layout, PastLimit
from symem.runtime.replaceable import Kernels, with_kernels

BLOCK_ELEMENTS = 1 << 17  # in the widest array of a block
FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 64, 1 << 15
WORK_A_CELL = 8
WIDE = 32  # columns
HEAD_ROWS = 4096
BUFFER_ELEMENTS = 1024  # to broadcast, NumPy copies lines that are under half its buffer, at twice the cost
KEPT_BYTES = 16 << 20  # of what does not change between iterations; more is computed again
MOST_BLOCK_ELEMENTS = 1 << 29
GAP_PAIRS = "#gap pairs"  # a size: of the covariance between the missing cells of a row


class Blocks:
    """Data for one model, checked once and used by every iteration."""

    def __init__(
        self,
        layout: Layout,
        data: Mapping[str, ArrayLike],
        params: Mapping[str, ArrayLike] | None = None,
        sizes: Mapping[str, int] | None = None,
        weights: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
    ) -> None:
        self.layout = layout
        self.sizes = find_sizes(layout, {**(params or {}), **data}, sizes or {})
        self.rows = self.size_of(layout.rows)
        self.lengths = checked_lengths(lengths, self.rows)
        self.sizes[SEQUENCES] = len(self.lengths)
        self.weights = checked_weights(weights, self.rows, self.lengths if layout.sequential else None)
        self.weight = float(self.rows if self.weights is None else self.weights.sum())
        given = with_sequence_axes(layout, data, len(self.lengths))
        self.arrays, self.gaps = split_gaps(layout, given, self.sizes)
        self.sizes[GAP_PAIRS] = max([1, *map(pairs_of_gaps, self.gaps.values())])
        self.has_gaps = bool(self.gaps) or any(layout.variables[name].role == "latent" for name in given)
        self.group_axis = layout.group_axis
        self.order: Array | None = None
        if layout.group and not layout.whole:
            self.sort_by(self.arrays[layout.group])
        self.kernels: Kernels | None = None
        self.map: Callable[..., Iterable[Any]] = map
        self.fewest_rows = 1 << 17 if layout.sequential else FEWEST_BLOCK_ROWS  # a recursion pays by the call
        self.most_rows = MOST_BLOCK_ROWS
        self.stretch = 1  # times the usual rows of a block
        self.centres: Arrays = {}
        self.room, self.keeps_all, self.is_whole = KEPT_BYTES, layout.sequential, layout.whole
        self.value_counts: dict[str, int] = {}
        self.cuts: dict[int, list[Block]] = {}
        self.results: dict[Any, Any] = {}

    def size_of(self, axis: Axis | None) -> int:
        return self.sizes[axis] if isinstance(axis, str) else axis or 1

    def leading_axis(self, name: str) -> Axis | None:
        shape = self.layout.variables[name].shape
        return SEQUENCES if name in self.layout.per_sequence else shape[0] if shape else None

    def forget_weightless_rows(self) -> None:
        """Makes their cells missing, so that an argument need not lie in its domain there."""
        if self.weights is None or self.weights.all():
            return
        for name in self.layout.gaps:
            if name in self.arrays and self.leading_axis(name) == self.layout.rows:
                gaps = self.gaps.get(name, np.zeros(self.arrays[name].shape, bool))
                self.gaps[name], self.has_gaps = (gaps.T | (self.weights == 0)).T, True
        self.sizes[GAP_PAIRS] = max([1, *map(pairs_of_gaps, self.gaps.values())])

    def sort_by(self, groups: Array) -> None:
        self.order = order = np.argsort(groups, kind="stable")
        for arrays in (self.arrays, self.gaps):
            arrays.update(
                {n: a[order] for n, a in arrays.items() if self.leading_axis(n) == self.layout.rows}
            )
        self.weights = None if self.weights is None else self.weights[order]

    @cached_property
    def units(self) -> tuple[Axis | None, Array] | None:
        """The axis of what must stay in one block, and the row at which each of those starts."""
        if self.layout.group and not self.layout.whole:
            count = self.size_of(self.group_axis)
            return self.group_axis, np.searchsorted(self.arrays[self.layout.group], np.arange(count + 1))
        if self.layout.sequential or self.layout.per_sequence:
            return SEQUENCES, np.concatenate([[0], np.cumsum(self.lengths)])
        return None

    def blocks_of(self, rows: int) -> Iterator[Block]:
        """Blocks of about that many rows, and of about one length."""
        count = 1 if self.is_whole else -(-self.rows // rows)
        count += count > 1 and count % 2  # so that two threads finish together
        stops = np.arange(count + 1) * self.rows // count
        axis, starts = self.units or (None, stops)
        inner = np.unique(np.searchsorted(starts, stops[1:-1]))
        for first, last in pairwise([0, *inner[starts[inner] < self.rows].tolist(), len(starts) - 1]):
            rows_of_units = slice(int(starts[first]), int(starts[last]))
            yield Block(
                self, {**({axis: slice(first, last)} if axis else {}), self.layout.rows: rows_of_units}
            )

    def head(self) -> Block:
        """The first rows, enough for typical values."""
        block = next(self.blocks_of(HEAD_ROWS))
        if len(block.lengths) > 1 or block.rows < 16 * HEAD_ROWS or SEQUENCES not in block.parts:
            return block
        block = Block(self, {**block.parts, self.layout.rows: slice(0, HEAD_ROWS)})  # of one long sequence
        block.lengths = np.array([HEAD_ROWS])
        return block

    def count_values(self, name: str) -> int:
        """A bound on data of whole numbers, or 0."""
        if name not in self.value_counts:
            domain, array = self.layout.variables[name].domain, self.arrays[name]
            is_whole = domain.kind == "category" or (domain.discrete and not has_fractions(array))
            self.value_counts[name] = int(min(array.max(), 2.0**32)) + 1 if is_whole else 0
        return self.value_counts[name]

    def for_each_row(self, count: int, axis: str) -> int:
        """The average, where each group or sequence has that many numbers."""
        return -(-count * self.sizes.get(axis, 1) // max(self.sizes.get(str(self.layout.rows), 1), 1))

    def fitting(self, width: int, cells: int = 0) -> list[Block]:
        """The blocks for a pass whose widest array has `width` elements to a row.

        Each block adds to a table of `cells` numbers, and must be long enough to repay making one.
        """
        rows = self.stretch * min(1 << max(BLOCK_ELEMENTS // width, 1).bit_length() - 1, self.most_rows)
        rows = max(rows, min(self.fewest_rows, 64 * BLOCK_ELEMENTS // width), 1)
        rows = max(rows, min(WORK_A_CELL * cells // width, -(-self.rows // 2)))
        if rows not in self.cuts:
            self.cuts[rows] = list(self.blocks_of(rows))
        blocks = self.cuts[rows]
        if width * max([block.rows for block in blocks]) > MOST_BLOCK_ELEMENTS:
            raise PastLimit(
                f"The E-step needs {width:,} numbers for each row of a block, which is past the limit of "
                f"{MOST_BLOCK_ELEMENTS:,} in all. Use smaller sizes, or shorter sequences or groups."
            )
        return blocks

    def each(self, visit: Callable[..., Any], *arguments: Iterable[Any]) -> Iterable[Any]:
        @np.errstate(all="ignore")  # a thread has a state of its own, and the buffer's size is part of it
        def run(*values: Any) -> Any:
            np.setbufsize(BUFFER_ELEMENTS)
            return with_kernels(self.kernels, visit, *values)

        return self.map(run, *arguments)

    def total(self, visit: Callable[[Block], tuple[Any, ...]], width: int, cells: int = 0) -> tuple[Any, ...]:
        """Each of the values that `visit` returns, added over the blocks."""
        blocks = self.fitting(width, cells)
        is_small = len(blocks) == 1 and self.rows <= MOST_BLOCK_ROWS
        return with_kernels(self.kernels, visit, blocks[0]) if is_small else add_up(self.each(visit, blocks))

    def revisit(
        self, visit: Callable[..., tuple[Any, ...]], rows: list[tuple[Block, Arrays]]
    ) -> tuple[Any, ...]:
        """Like `total`, over the blocks of an earlier pass and what that pass saved for each."""
        if len(rows) == 1:
            return with_kernels(self.kernels, visit, *rows[0])
        return add_up(self.each(visit, *zip(*rows, strict=True)))

    def once(self, compute: Callable[[Blocks], Any]) -> Any:
        if compute not in self.results:
            self.results[compute] = compute(self)
        return self.results[compute]


def pairs_of_gaps(missing: Array) -> int:
    """How many pairs of missing cells lie in the same vector, on average over some of the rows."""
    if missing.ndim < 2:
        return 0
    counts = missing[:: -(-len(missing) // HEAD_ROWS)].sum(-1)
    return int((counts**2).sum()) // (2 * len(counts))


def add_up(results: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Place by place, and in order, so that threads do not change the rounding."""
    total: tuple[Any, ...] = ()
    for result in results:
        total = tuple([a + b for a, b in zip(total, result, strict=True)]) if total else result
    return total


class Block:
    """Some rows, with their groups or sequences. Each array has its first axis moved to the end."""

    def __init__(self, data: Blocks, parts: dict[Axis | None, slice]) -> None:
        self.data: Blocks = proxy(data)  # a cycle would keep the arrays until the collector comes
        self.parts = parts
        self.span = parts[data.layout.rows]
        self.rows = self.span.stop - self.span.start
        self.sizes: dict[Any, int] = data.sizes | {
            axis: part.stop - part.start for axis, part in parts.items()
        }
        self.weights = None if data.weights is None else data.weights[self.span]
        self.kept: dict[str, Any] = {}
        self.views: Arrays = {}

    def part_of(self, name: str, array: Array) -> Array:
        if not array.ndim:
            return array
        return rows_last(as_dense(array[self.parts.get(self.data.leading_axis(name) or 0, slice(None))]))

    def matrix(self, name: str) -> Any:
        """With its axes as they were given, and sparse if it was."""
        array, part = self.data.arrays[name], self.parts.get(self.data.leading_axis(name) or 0)
        return array if part is None or part.stop - part.start == array.shape[0] else array[part]

    def rows_of(self, param: Array, axis: int) -> Array:
        return param[(slice(None),) * axis + (self.span,)]

    def __getitem__(self, name: str) -> Array:
        """A missing cell holds a harmless value."""
        array = self.part_of(name, self.data.arrays[name])
        if name == self.data.layout.group and self.data.group_axis in self.parts:
            return array - self.parts[self.data.group_axis].start
        return array

    def view(self, name: str) -> Array:
        """The same for a compiled loop: whole numbers in few bytes, and others where they lie."""
        if is_sparse(self.data.arrays[name]):
            return self[name]
        if name not in self.views:
            array = self[name] if name == self.data.layout.group else self.matrix(name)
            if count := self.data.count_values(name):
                array = narrowed(array, count)
            self.views[name] = array.T if array.ndim < 3 else np.moveaxis(array, 0, -1)
        return self.views[name]

    def for_products(self, name: str) -> Array:
        """The same for BLAS, which reads a wide matrix as it lies."""
        array = self.data.arrays[name]
        is_wide = array.ndim == 2 and array.shape[1] >= WIDE and array.dtype == float and not is_sparse(array)
        return self.matrix(name).T if is_wide else self[name]

    def size_of(self, axis: Axis | None) -> int:
        return self.sizes.get(axis) or self.data.size_of(axis)

    def shape_of(self, name: str) -> tuple[int, ...]:
        layout = self.data.layout
        axes = (SEQUENCES,) * (name in layout.per_sequence) + layout.variables[name].shape
        return tuple(map(self.size_of, axes[1:] + axes[:1]))

    def seen(self, name: str) -> Array:
        if name in self.data.gaps:
            return 1.0 - self.part_of(name, self.data.gaps[name])
        return np.full(self.shape_of(name), float(name in self.data.arrays))

    def known(self, name: str) -> Array:
        """NaN where no value is given."""
        if name in self.data.gaps:
            return np.where(self.part_of(name, self.data.gaps[name]), np.nan, self[name])
        return 1.0 * self[name] if name in self.data.arrays else np.full(self.shape_of(name), np.nan)

    def keep(self, compute: Callable[[Block], tuple[Any, ...]]) -> tuple[Any, ...]:
        """What `compute` makes of this block's data: remembered, if there is room for that of all blocks."""
        values = self.kept.get(compute.__qualname__)
        if values is None:
            values = compute(self)
            size = sum(getattr(value, "nbytes", 0) for value in values if not self.is_of_data(value))
            fits = size <= self.data.room and size * self.data.rows <= KEPT_BYTES * self.rows
            if fits or self.data.keeps_all:
                self.data.room -= size
                self.kept[compute.__qualname__] = values
        return values

    def is_of_data(self, value: Any) -> bool:
        """Whether it is a view, which takes no room."""
        arrays = (
            array for array in (*self.data.arrays.values(), self.weights) if isinstance(array, np.ndarray)
        )
        return isinstance(value, np.ndarray) and any(np.may_share_memory(value, array) for array in arrays)

    def weighted(self, posterior: Array) -> Array:
        return posterior if self.weights is None else posterior * self.weights

    @property
    def weight(self) -> Array:
        return np.ones(self.rows) if self.weights is None else self.weights

    @cached_property
    def weight_view(self) -> Array:
        return np.broadcast_to(1.0, self.rows) if self.weights is None else self.weights

    @cached_property
    def lengths(self) -> Array:
        return self.data.lengths[self.parts.get(SEQUENCES, slice(None))]

    @cached_property
    def sequence(self) -> Array:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def position(self) -> Array:
        position = np.arange(self.rows)
        if len(self.lengths) > 1:
            position -= np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)
        return position

    @property
    def length(self) -> Array:
        return self.lengths[self.sequence]

    @property
    def sequence_weight(self) -> Array:
        return self.weight[self.position == 0]
