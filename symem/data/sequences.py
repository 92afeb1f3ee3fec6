"""Which rows make up each sequence, and the weight of each row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symem.data.cells import as_cells, is_instance, numbers
from symem.data.field import Field, Owners
from symem.data.table import Table
from symem.data.wording import quoted, shape_words
from symem.errors import DataError
from symem.runtime.layout import Array, Domain, Layout


@dataclass(frozen=True)
class Sequences:
    """In the order in which they first appear."""

    lengths: Array  # (sequences,)
    order: Array | None = None  # (rows,): gathers each sequence's rows, if they do not lie together
    labels: tuple[str, ...] | None = None

    @property
    def owners(self) -> Owners:
        codes = np.repeat(np.arange(len(self.lengths)), self.lengths)
        if self.order is not None:
            codes[self.order] = codes.copy()
        return Owners(codes, len(self.lengths), self._name)

    def _name(self, code: int) -> str:
        if self.labels:
            return f"the sequence {quoted(self.labels[code])}"
        return f"sequence {code}" if len(self.lengths) > 1 else "the sequence"


def sequences_by_label(field: Field, rows: int, noun: str = "sequence") -> Sequences:
    _check_length(field, rows, f"--{noun}")
    found, indices = field.levels()
    merged = {label: code for code, label in enumerate(dict.fromkeys(found))}
    codes = np.array([merged[label] for label in found])[indices.ravel()]
    if gaps := [merged[gap] for gap in ("", "NA", "nan", "NaN") if gap in merged]:
        raise field.error(np.isin(codes, gaps).argmax(), f"so its {noun} is missing", "name it on every row")
    runs = codes[np.flatnonzero(np.diff(codes, prepend=-1))]
    by_appearance = np.argsort(np.unique(runs, return_index=True)[1])
    owners = np.argsort(by_appearance)[codes]
    labels = list(merged)
    order = None if len(runs) == len(labels) else np.argsort(owners, kind="stable")
    return Sequences(np.bincount(owners), order, tuple(labels[code] for code in by_appearance))


def sequences_by_length(given: Any, rows: int) -> Sequences:
    if given is None:
        return Sequences(np.array([rows]))
    lengths = Field.of_array(given, "lengths").read(numbers).ravel()
    if not ((lengths >= 1) & (np.floor(lengths) == lengths)).all():
        raise DataError("a sequence's length must be a whole number, 1 or more", "leave out empty sequences")
    if lengths.sum() != rows:
        cause = f"the lengths sum to {lengths.sum():.0f}, but the data has {rows} rows"
        raise DataError(cause, "make them agree")
    return Sequences(lengths.astype(np.intp))


def join_frames(data: Any) -> tuple[Any, list[int] | None]:
    """A list of frames as one frame, and their lengths."""
    frames = data if isinstance(data, list | tuple) else []
    if frames and all(is_instance(each, "pandas", "DataFrame") for each in frames):
        import pandas as pd

        return pd.concat(data, ignore_index=True), list(map(len, data))
    return data, None


def join_pieces(layout: Layout, table: Table, chosen: dict[str, list[int]]) -> tuple[Table, list[int] | None]:
    """Joins the entries that are lists with an array for each sequence, and gives their lengths."""
    columns, lengths = list(table.columns), None
    for name, (position, *others) in chosen.items():
        shape, pieces = layout.variables[name].shape, table.columns[position]
        if others or shape[:1] != (layout.rows,) or not isinstance(pieces, list | tuple) or not pieces:
            continue
        depth = len(as_cells(pieces[0], name).shape)
        if depth == 0 or (depth < len(shape) and len(set(map(np.size, pieces))) == 1):
            continue
        arrays = [np.atleast_1d(np.asarray(as_cells(piece, name))) for piece in pieces]
        if depth == 1 and all(len(array) == 1 for array in arrays):
            continue  # a column, written with an axis too many
        own = list(map(len, arrays))
        if lengths not in (None, own) or len({each.shape[1:] for each in arrays}) > 1:
            raise DataError(f"the sequences of {name} do not fit together", "check their lengths and columns")
        columns[position], lengths = np.concatenate(arrays), own
    return (table if lengths is None else replace(table, columns=columns, frame=None)), lengths


def read_weights(field: Field, rows: int, sequences: Sequences, shared: bool) -> Array:
    """(rows,), in the order of the input. `shared` says that a weight belongs to a whole sequence."""
    by_sequence = field.shape == sequences.lengths.shape != (rows,) and (shared or len(sequences.lengths) > 1)
    if not by_sequence:
        _check_length(field, rows, "--weights")
    weights, has_gaps = field.checked(Domain("nonnegative"), "a weight")
    if has_gaps:
        raise field.error(np.isnan(weights).argmax(), "so its weight is missing", "give each row a weight")
    if shared and not by_sequence:
        remedy = "a weight belongs to a whole sequence: give all its rows the same"
        field.one_for_each(weights, sequences.owners, remedy)
    return weights[sequences.owners.codes] if by_sequence else weights.ravel()


def no_rows() -> DataError:
    return DataError("the data has no rows", "give at least one row of data")


def no_weight() -> DataError:
    return DataError("every weight is 0, so there is no data", "give at least one row a positive weight")


def _check_length(field: Field, rows: int, option: str) -> None:
    if field.shape not in ((rows,), (rows, 1)):
        cause = f"{option} has {shape_words(field.shape)}, but the data has {rows} rows"
        raise DataError(cause, "give one for each row")
