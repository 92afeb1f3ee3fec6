"""The cells of a column or an array, whatever held them, read as numbers or as labels."""

from __future__ import annotations

import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from symem.data import arrow
from symem.data.numerals import CellFault, Notation, is_numeral, means_missing, parse_numbers
from symem.errors import DataError
from symem.runtime.layout import Array

TRUTH = re.compile(r"(?i)(t|true|y|yes)|f|false|n|no|(?:(1)|0)(?:[.,]0*)?(?:e[-+]?0+)?")
NUMERIC_KINDS = "biuf"
SMALL_RANGE = 10_000


@dataclass(frozen=True)
class TextColumn:
    """A column of a file, as it was typed."""

    cells: arrow.Text | Callable[[], arrow.Text]
    notation: Notation
    floats: Any = None  # Arrow's, if it has parsed them; the text is then fetched only on demand

    @cached_property
    def text(self) -> arrow.Text:
        return self.cells() if callable(self.cells) else self.cells

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self),)

    def __len__(self) -> int:
        return len(self.text if self.floats is None else self.floats)

    def __getitem__(self, rows: slice | Array) -> TextColumn:
        if self.floats is None:
            return TextColumn(arrow.take(self.text, rows), self.notation)
        return TextColumn(partial(self._text_of, rows), self.notation, arrow.take(self.floats, rows))

    def _text_of(self, rows: slice | Array) -> arrow.Text:
        return arrow.take(self.text, rows)


@dataclass(frozen=True)
class Deferred:
    """A column that is put together only if a variable takes it."""

    length: int
    build: Callable[[], Array]

    def __len__(self) -> int:
        return self.length

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.build()


Cells = Array | TextColumn


def is_instance(value: Any, library: str, *classes: str) -> bool:
    """Like isinstance, without importing a library that the caller has not."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in classes))


def as_cells(value: Any, name: str) -> Cells:
    if isinstance(value, TextColumn) or (type(value) is np.ndarray and value.dtype.kind in NUMERIC_KINDS):
        return value
    if is_instance(value, "polars", "Series"):
        value = value.to_arrow()
    if is_instance(value, "pyarrow", "Array", "ChunkedArray"):
        value = arrow.to_cells(value)
    elif is_instance(value, "pandas", "Categorical"):
        value = value.astype(object)
    elif is_instance(value, "pandas", "Series", "Index"):
        numeric = isinstance(value.dtype, np.dtype) and value.dtype.kind in NUMERIC_KINDS
        value = value.to_numpy() if numeric else value.astype(object).to_numpy(na_value=None)
    elif is_instance(value, "scipy.sparse", "sparray", "spmatrix"):
        value = value.toarray()
    elif is_instance(value, "numpy.ma", "MaskedArray"):
        value = value.tolist()
    try:
        cells = np.asarray(value)
        if cells.dtype.kind in "US" and isinstance(value, list | tuple):
            cells = np.asarray(value, object)  # NumPy would turn the numbers among text into text
        if cells.dtype == object and cells.size and isinstance(cells.flat[0], list | tuple | np.ndarray):
            cells = np.asarray(cells.tolist())
    except ValueError:
        raise DataError(f"the rows of {name} differ in length", "give each row the same length") from None
    if cells.dtype.names:
        raise DataError(f"{name} is an array of records", "give one of its fields")
    return cells


def typed(cells: Cells, index: int) -> str:
    return cells.text[index].as_py().strip() if isinstance(cells, TextColumn) else label_of(cells.flat[index])


def label_of(value: Any) -> str:
    """Text stays as typed, but 3.0 is 3: a column of whole numbers is written so once it has a gap."""
    if value is None:
        return ""
    label = (value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)).strip()
    if not label.isascii():
        return unicodedata.normalize("NFC", label)  # an accent has two spellings
    return label.partition(".")[0] if label[-1:] == "0" and re.fullmatch(r"-?\d+\.0+", label) else label


def _value(label: str) -> float | None:
    """Not of 007, which is a label apart from 7, nor of 1,000, which could be two numbers."""
    found = re.fullmatch(r"[-+−]?(0|[1-9]\d*)?(\.\d*|,(?!\d{3}$)\d+)?(?<=[\d.])([eE][-+]?\d+)?", label)
    return float(label.replace(",", ".").replace("−", "-")) if found and is_numeral(label) else None


def numbers(cells: Cells, missing: Sequence[str] = (), whole: bool = False) -> Array:
    """float64 in the shape of the cells, NaN where missing. A `missing` code of -99 also matches -99.0."""
    marks = np.array([mark for mark in map(_value, missing) if mark is not None])
    if isinstance(cells, TextColumn) and cells.floats is not None and len(marks) == len(missing):
        values = arrow.to_numpy(cells.floats, "float64")
    elif isinstance(cells, TextColumn):
        text = arrow.replaced(cells.text, missing, "", trim=True) if missing else cells.text
        values = parse_numbers(text, cells.notation, whole)
    elif cells.dtype.kind in NUMERIC_KINDS:
        values = np.asarray(cells, np.float64)
        marks = marks.astype(cells.dtype if cells.dtype.kind == "f" else float)  # rounded as the cells are
    else:
        if cells.dtype == object and set(map(type, cells.flat)) <= {float, int, bool, type(None)}:
            with suppress(OverflowError):  # read as text, it is infinite, and is refused with its place
                return numbers(cells.astype(np.float64), missing)
        labels, codes = levels(cells, missing)
        try:
            values = parse_numbers(arrow.to_text(labels), Notation(), whole)[codes]
        except CellFault as fault:
            raise CellFault((codes == fault.index).argmax(), fault.reason, fault.remedy) from None
    return np.where(np.isin(values, marks), np.nan, values) if len(marks) else values


def truth_values(cells: Cells, missing: Sequence[str] = ()) -> Array:
    """Like `numbers`, but true and yes are 1, and false and no are 0."""
    if isinstance(cells, TextColumn):
        are_numbers = cells.floats is not None or typed(cells, 0) in ("0", "1")
    else:
        are_numbers = cells.dtype.kind in NUMERIC_KINDS
    if are_numbers:
        with suppress(CellFault):  # words may follow
            return numbers(cells, missing)
    labels, codes = levels(cells, missing)
    values = np.full(len(labels), np.nan)
    for code, label in enumerate(labels):
        if found := TRUTH.fullmatch(label):
            values[code] = any(found.groups())
        elif not means_missing(label):
            first = (codes == code).argmax()
            raise CellFault(first, "which is not binary", "write 0/1, true/false or yes/no")
    return values[codes]


def levels(cells: Cells, missing: Sequence[str] = ()) -> tuple[list[str], Array]:
    """The labels that occur (one may be listed twice), and for each cell the index of its label."""
    if missing:
        (labels, codes), marks = levels(cells), set(map(_value, missing)) - {None}
        return ["" if label in missing or _value(label) in marks else label for label in labels], codes
    if isinstance(cells, TextColumn):
        coded = cells.text.dictionary_encode().combine_chunks()
        return list(map(label_of, coded.dictionary.to_pylist())), np.from_dlpack(coded.indices)
    if cells.dtype.kind in "OUST":
        values = cells.ravel().tolist()
        if not set(map(type, values)) <= {str, int, type(None)}:
            values = list(map(label_of, values))  # NaN is unequal to itself, and a list has no hash
        index = {value: code for code, value in enumerate(dict.fromkeys(values))}
        codes = np.fromiter(map(index.__getitem__, values), np.intp, len(values))
        return list(map(label_of, index)), codes.reshape(cells.shape)
    if cells.dtype.kind in "iuf" and (counted := _counted_levels(cells)):
        return counted
    distinct, codes = np.unique(cells + 0.0 if cells.dtype.kind == "f" else cells, return_inverse=True)
    return list(map(label_of, distinct)), codes.reshape(cells.shape)


def _counted_levels(cells: Array) -> tuple[list[str], Array] | None:
    """Whole numbers in a narrow range are counted, which is faster than sorting them."""
    low, high = cells.min(initial=0).item(), cells.max(initial=0).item()
    if not high - low <= cells.size + SMALL_RANGE:  # also if there is a NaN
        return None
    whole = cells.astype(np.intp, copy=False)
    if cells.dtype.kind == "f" and not np.array_equal(whole, cells):
        return None
    offsets = whole - int(low) if low else whole
    occurs = np.bincount(offsets.ravel()) > 0
    labels = list(map(str, (np.flatnonzero(occurs) + int(low)).tolist()))
    return labels, offsets if occurs.all() else (np.cumsum(occurs) - 1)[offsets]
