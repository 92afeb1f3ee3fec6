"""The levels of a design's factors, and its matrix."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from symem.data.categories import distinct_labels
from symem.data.cells import label_of, numbers
from symem.data.design.calls import columns_in, evaluate, is_logical
from symem.data.design.formula import Covariate
from symem.data.design.record import Design
from symem.data.field import Field
from symem.data.numerals import MISSING_LABELS, is_numeral, is_value
from symem.data.wording import FILL_OR_DROP, listing, quoted
from symem.errors import DataError
from symem.runtime.layout import Array

HEAD = 1000  # rows that show a column to be one of numbers
MOST_COLUMNS = 10_000  # that factors and interactions add
FEW_LEVELS = 20
TRUTHS = ("FALSE", "TRUE")


class Columns:
    """The columns that the design of the variable `name` reads, with one field for each."""

    def __init__(self, name: str, fields: Mapping[str, Field], categorical: Collection[str] = ()) -> None:
        self.name, self.fields, self.categorical = name, fields, categorical  # the last by their types
        self.first = next(iter(fields.values()))
        self.rows = self.first.shape[0]
        self._numbers: dict[str, Array] = {}
        self._found = cache(lambda column: fields[column].levels())

    def is_text(self, column: str) -> bool:
        """Most of its labels are words. A few words among numbers are more likely slips, and are refused."""
        field = self.fields[column]
        if getattr(field.parts[0], "dtype", np.dtype(object)).kind in "biuf":
            return False
        try:
            if not np.isnan(_head(field, HEAD).read(numbers)).all():
                return False
        except DataError:
            pass
        labels = set(self._found(column)[0])
        return sum(bool(is_numeral(label)) for label in labels) < sum(not is_value(label) for label in labels)

    def is_factor(self, covariate: Covariate) -> bool:
        head, column, *_ = covariate.tree
        if head != "column":
            return head == "factor" or is_logical(covariate.tree)
        is_truth = _head(self.fields[column], 1).levels()[0][0].upper() in TRUTHS
        return is_truth or column in self.categorical or self.is_text(column)

    def values(self, covariate: Covariate) -> Array:
        tree = covariate.tree[1] if covariate.tree[0] == "factor" else covariate.tree
        values = evaluate(tree, self._read, self._has_label)
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            reason = f"where {covariate.title} is not a finite number"
            raise self._error(covariate, row, reason, "correct the cell, or change the formula")
        return values

    def labels(self, covariate: Covariate) -> tuple[list[str], Array]:
        """Those that occur, and each row's index into them."""
        tree = covariate.tree[1] if covariate.tree[0] == "factor" else covariate.tree
        if is_logical(tree):
            return list(TRUTHS), self.values(covariate).astype(np.intp)
        if tree[0] != "column":
            return Field.of_array(self.values(covariate), covariate.title).levels()
        found, indices = self._found(tree[1])
        self._check_filled(tree[1], np.array([label in MISSING_LABELS for label in found])[indices])
        return found, indices

    def codes(self, covariate: Covariate, levels: tuple[str, ...]) -> Array:
        (found, indices), index = self.labels(covariate), {level: at for at, level in enumerate(levels)}
        codes = np.array([index.get(label, index.get(_by_value(label), -1)) for label in found])[indices]
        if codes.min() < 0:
            reason = f"which is not a level of {covariate.title} that the fit has seen"
            raise self._error(covariate, codes.argmin(), reason, f"the levels are: {listing(levels)}")
        return codes

    def _read(self, column: str) -> Array:
        if column not in self._numbers:
            try:
                self._numbers[column] = self.fields[column].read(numbers)
            except DataError as error:
                remedy = f"{error.remedy}; if the column holds labels, write factor({column}) in a formula"
                raise DataError(error.cause, remedy) from None
            self._check_filled(column, np.isnan(self._numbers[column]))
        return self._numbers[column]

    def _has_label(self, column: str, label: str) -> Array:
        found, indices = self.labels(Covariate(column, ("column", column)))
        return np.array([each == label_of(label) for each in found])[indices]

    def _check_filled(self, column: str, missing: Array) -> None:
        if missing.any():
            reason = f"but {self.name} has no distribution in the spec, so it cannot be missing"
            raise self.fields[column].error(missing.argmax(), reason, FILL_OR_DROP)

    def _error(self, covariate: Covariate, row: np.intp, reason: str, remedy: str) -> DataError:
        return self.fields[next(columns_in(covariate.tree))].error(row, reason, remedy)


def _head(field: Field, rows: int) -> Field:
    kept = np.arange(min(rows, field.shape[0]))
    return replace(field, parts=[field.parts[0][kept]], shape=kept.shape)


def _by_value(label: str) -> str:
    """One spelling for a truth value or a fraction, since a file and a frame write them differently."""
    if re.fullmatch(r"-?\d*\.\d+", label):
        return label_of(float(label))
    return label.upper() if label.upper() in TRUTHS else label


def with_levels(design: Design, labels: Mapping[Covariate, Iterable[str]], rows: int) -> Design:
    """`labels` are those of each factor, in all the `rows`."""
    levels = {each.title: _levels(each, found, rows) for each, found in labels.items()}
    return with_checked_size(replace(design, levels=levels))


def with_checked_size(design: Design) -> Design:
    most, count = MOST_COLUMNS + len(design.covariates), len(design.terms.products)
    if count <= most:
        count = sum(math.prod(len(kept or "1") for _, kept in coding) for coding in design.codings)
    if count > most:
        cause = f"factors and interactions make {count:,} columns or more, past the limit of {MOST_COLUMNS:,}"
        raise DataError(cause, "ask for fewer interactions, or make a large factor a category of the spec")
    return design


def _levels(factor: Covariate, found: Iterable[str], rows: int) -> tuple[str, ...]:
    levels, title = distinct_labels(found), factor.title
    if all(is_numeral(level) or level.upper() in TRUTHS for level in levels):
        levels = distinct_labels(map(_by_value, levels))
    if len(levels) < 2:
        raise DataError(f"the factor {title} has only the level {listing(levels)}", "leave it out")
    if factor.tree[0] == "column" and len(levels) > max(FEW_LEVELS, rows / 2):
        raise DataError(
            f"{quoted(title)} is text with {len(levels):,} labels in {rows:,} rows, as {quoted(levels[0])}",
            f"leave it out or make it numbers; if each label is to have a column, write factor({title})",
        )
    if factor.tree[0] == "factor" and factor.tree[2] is not None:
        if (first := label_of(factor.tree[2])) not in levels:
            raise DataError(f"{title} names no level that the data has", f"the levels are: {listing(levels)}")
        levels.sort(key=first.__ne__)
    return tuple(levels)


def design_matrix(design: Design, columns: Columns) -> Array:
    """(rows, all_names). Each term writes one cell of each row, however many columns it has."""
    levels, rows = design.levels or {}, np.arange(columns.rows)
    read = {
        each: columns.codes(each, levels[each.title]) if each.title in levels else columns.values(each)
        for each in design.covariates
    }
    matrix, start = np.zeros((columns.rows, len(design.all_names))), int(design.ones)
    matrix[:, :start] = 1
    for coding in design.codings:
        values: Array | float = 1.0
        places, width = start, 1
        for each, kept in coding:
            if kept is None:
                values = values * read[each]
            else:
                codes = read[each] - (len(levels[each.title]) - len(kept))  # a level with no column is -1
                values, places, width = (
                    values * (codes >= 0),
                    places + width * codes.clip(0),
                    width * len(kept),
                )
        matrix[rows if width > 1 else slice(None), places if width > 1 else start] = values
        start += width
    return matrix
