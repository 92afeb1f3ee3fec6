"""Checked data, in the shapes that a spec declares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symem.data.design.record import Design
from symem.data.wording import numbered_row
from symem.runtime.layout import Array, Arrays


@dataclass(frozen=True)
class Dataset:
    """What a generated module's `prepare` takes, and where it came from.

    Numbers and binary values are float64, NaN where missing. Categories are integer codes, -1 where missing.
    """

    arrays: Arrays
    sizes: dict[str, int]  # every named size of the spec
    weights: Array | None = None  # (rows,)
    lengths: Array | None = None  # (sequences,), of the sequences that lie end to end
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by category variable, in code order
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)  # that each variable took
    order: Array | None = None  # row i of the arrays is row order[i] of the input
    sequence_labels: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()  # sentences for the fit's warnings, on what was assumed in reading
    row_size: str | None = None  # the size that counts the rows
    row_axes: dict[str, int] = field(default_factory=dict)  # for each array with rows, the axis that has them
    per_sequence: tuple[str, ...] = ()  # arrays whose first axis runs over the sequences
    place_in_input: Callable[[int], str] = numbered_row
    frame: Callable[[], Any] | None = None  # the input's rows in its order, as `Table.frame` gives them
    missing_cells: dict[str, int] | None = None  # of each variable of the input that has any
    designs: dict[str, Design] | None = None  # of the matrices that come from formulas or text
    clusters: Array | None = None  # (rows,): codes from 0, in the order of the input

    def place(self, row: int) -> str:
        """Where a row of the arrays stands in the input, as in "line 19 of data.csv"."""
        return self.place_in_input(int(row if self.order is None else self.order[row]))

    def having(self, cells: Arrays) -> Dataset:
        """With the keys of the cells of sparse parameters. Each list is also an axis."""
        sizes = self.sizes | {name: len(keys) for name, keys in cells.items()}
        return replace(self, arrays=self.arrays | cells, sizes=sizes)

    def take(self, rows: Array) -> Dataset:
        """A subsample of the rows (indices), which hold whole groups or sequences. Codes stay as they are."""
        rows = np.asarray(rows)
        arrays = self.arrays | {
            name: self.arrays[name].take(rows, axis) for name, axis in self.row_axes.items()
        }
        lengths, names = self.lengths, self.sequence_labels
        if lengths is not None:
            owners = np.searchsorted(np.cumsum(lengths), rows, side="right")
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            kept, lengths = owners[starts], np.diff(starts, append=len(rows))
            arrays |= {name: arrays[name][kept] for name in self.per_sequence}
            names = names and tuple(names[sequence] for sequence in kept)
        return replace(
            self,
            arrays=arrays,
            sizes=self.sizes | ({self.row_size: len(rows)} if self.row_size else {}),
            weights=None if self.weights is None else self.weights[rows],
            lengths=lengths,
            order=rows if self.order is None else self.order[rows],
            sequence_labels=names,
        )
