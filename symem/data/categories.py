"""From the labels of categories to their codes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symem.data.cells import label_of
from symem.data.field import Field
from symem.data.numerals import MISSING_LABELS, means_missing
from symem.data.row_numbers import read_row_numbers, refuse_cycles
from symem.data.sizes import BY_OPTION, Sizes
from symem.data.table import folded
from symem.data.wording import listing
from symem.errors import DataError
from symem.runtime.axes import size_name
from symem.runtime.layout import Array, Arrays, Axis, Layout, Variable, names_own_rows

MISSING, UNKNOWN = -1, -2
MOST_UNSEEN = 10**6  # categories with no label in the data

Labels = Mapping[str, Sequence[str]]  # by variable


@dataclass(frozen=True)
class Coding:
    size: int
    labels: tuple[str, ...] | None = None  # None where the values are the codes themselves

    def apply(self, found: Sequence[str], indices: Array) -> Array:
        """The code of each `found[indices]`: MISSING for a word that means so, and UNKNOWN for any other."""
        if self.labels is None:
            codes = [_as_code(label, self.size) for label in found]
        else:
            index = dict(zip(self.labels, range(self.size), strict=True))
            if not index.keys() >= set(found):  # the spec may list "1.0", which is found as "1"
                index = {label_of(label): code for label, code in index.items()} | index
            codes = [index.get(label, UNKNOWN) for label in found]
        numeric = UNKNOWN in codes and (self.labels is None or _values(self.labels) is not None)
        for position in np.flatnonzero(np.equal(codes, UNKNOWN)).tolist():
            if found[position] in MISSING_LABELS or (numeric and means_missing(found[position])):
                codes[position] = MISSING
        return np.asarray(np.array(codes, np.intp)[indices])

    def label(self, code: int) -> str:
        return str(code) if self.labels is None else self.labels[code]


def _as_code(label: str, size: int) -> int:
    return int(label) if label.isdecimal() and len(label) < 19 and int(label) < size else UNKNOWN


def _values(labels: Iterable[str]) -> Array | None:
    try:
        return np.array([float(label.replace(",", ".")) for label in labels])
    except ValueError:
        return None


def distinct_labels(found: Iterable[str]) -> list[str]:
    """Sorted, numbers by value, and without the words for missing."""
    labels = sorted(set(found) - MISSING_LABELS)
    numerals = [label for label in labels if label[-1].isdigit() or not means_missing(label)]
    values = _values(numerals) if numerals else None
    return labels if values is None else [numerals[at] for at in np.argsort(values, kind="stable")]


class Categories:
    """Codes the category variables that are given. Those that share a size share a coding."""

    def __init__(self, layout: Layout, sizes: Sizes, saved: Labels | None, elsewhere: Labels) -> None:
        """`saved` are the labels of a fit, and `elsewhere` those in other pieces of the same data."""
        self.layout, self.sizes, self.saved, self.elsewhere = layout, sizes, saved, elsewhere
        self.variables = {n: v for n, v in layout.variables.items() if v.domain.kind == "category"}
        self.codings: dict[str, Coding] = {}
        self.notes: list[str] = []

    def encode(self, fields: Mapping[str, Field]) -> Arrays:
        """Integer codes in the shape of each field, -1 where missing."""
        families: dict[tuple[Axis, tuple[str, ...]], list[Variable]] = {}
        for variable in self.variables.values():
            families.setdefault((variable.domain.size or 0, variable.domain.labels), []).append(variable)
        arrays: Arrays = {}
        for (axis, _), family in families.items():
            given = {variable.name: fields[variable.name] for variable in family if variable.name in fields}
            if axis in self.layout.numbered_axes:
                arrays |= self._row_numbers(axis, family, given)
            else:
                arrays |= self._as_they_are(axis, family, given) or self._encode_family(axis, family, given)
        refuse_cycles(self.layout, arrays, {name: field.place for name, field in fields.items()})
        return arrays

    def _row_numbers(self, axis: Axis, family: list[Variable], fields: Mapping[str, Field]) -> Arrays:
        coding = Coding(self.sizes.get(axis) or self.sizes.complete()[str(axis)])
        self.codings |= {variable.name: coding for variable in family}
        return {
            name: read_row_numbers(name, fields[name], coding.size, names_own_rows(variable))
            if variable.role == "data" and name not in self.layout.observed
            else self._apply(name, fields[name], *fields[name].levels())
            for variable in family
            if (name := variable.name) in fields
        }

    def labels(self) -> dict[str, tuple[str, ...]]:
        return {name: coding.labels for name, coding in self.codings.items() if coding.labels is not None}

    def _as_they_are(self, axis: Axis, family: list[Variable], fields: Mapping[str, Field]) -> Arrays:
        """A short cut, for a lone integer array that holds codes already: it needs no work for each label."""
        if len(fields) != 1 or self.saved is not None or family[0].domain.labels:
            return {}
        ((name, field),), size = fields.items(), self.sizes.get(axis)
        codes: Any = field.parts[0]
        if len(field.parts) > 1 or field.missing or name in self.elsewhere or not field.is_integer:
            return {}
        count = int(codes.max()) + 1
        is_free = size is None and axis not in self.layout.defaults and name not in self.layout.numbered
        if codes.min() < 0 or count > (codes.size if is_free else size or 0):
            return {}
        if is_free and not np.bincount(codes.ravel()).all():
            return {}
        coding = Coding(size) if size else Coding(count, tuple(map(str, range(count))))
        self.codings |= {each.name: coding for each in family if isinstance(axis, str) or each.name == name}
        if is_free:
            self.sizes.settle(str(axis), count, f"the labels of {name}")
        return {name: codes.astype(np.intp, copy=False).reshape(field.shape)}

    def _encode_family(self, axis: Axis, family: list[Variable], fields: Mapping[str, Field]) -> Arrays:
        given = {name: field.levels() for name, field in fields.items()}
        known = {variable.name: self._known_coding(axis, variable, family) for variable in family}
        self.codings |= {name: coding for name, coding in known.items() if coding}
        fresh = {name: [*given[name][0], *self.elsewhere.get(name, ())] for name in given if not known[name]}
        if fresh:
            labels = distinct_labels(label for found in fresh.values() for label in found)
            if isinstance(axis, int) and len(labels) > axis:  # the same number, but not the same categories
                for name, found in fresh.items():
                    self.codings[name] = self._infer(axis, [name], distinct_labels(found))
            else:
                sharing = known if isinstance(axis, str) else fresh
                self.codings |= dict.fromkeys(sharing, self._infer(axis, list(fresh), labels))
        if isinstance(axis, str) and family[0].name in self.codings:
            names = " and ".join(given) or family[0].name
            self.sizes.settle(axis, self.codings[family[0].name].size, f"the labels of {names}")
        return {name: self._apply(name, fields[name], *given[name]) for name in given}

    def _known_coding(self, axis: Axis, variable: Variable, family: list[Variable]) -> Coding | None:
        """Listed in the spec, or kept by a saved fit whose estimates depend on it."""
        if variable.domain.labels:
            return Coding(len(variable.domain.labels), variable.domain.labels)
        if self.saved is None or (isinstance(axis, str) and size_name(axis) not in self.layout.kept_sizes):
            return None
        for each in family if isinstance(axis, str) else [variable]:
            if each.name in self.saved:
                return Coding(len(self.saved[each.name]), tuple(self.saved[each.name]))
        size = self.sizes.get(axis)
        return None if size is None else Coding(size)

    def _infer(self, axis: Axis, names: list[str], labels: list[str]) -> Coding:
        fixed = self.sizes.get(axis)
        size = fixed or self.layout.defaults.get(str(axis))
        if size and len({_as_code(label, size) for label in labels} - {UNKNOWN}) == len(labels):
            return Coding(size)
        subject = " and ".join(names)
        if not all(self._are_in_order(name, labels, size) for name in names if name in self.layout.numbered):
            raise _doubtful_codes(subject, axis, labels, size)
        if not labels:
            raise DataError(f"{subject} has no values: every cell is missing", "check which column it takes")
        if fixed is None:
            only_latents = all(self.variables[name].role == "latent" for name in names)
            fixed = max(len(labels), size or 0) if only_latents else len(labels)
        elif len(labels) > fixed or fixed - len(labels) > self._most_unseen(axis, names):
            origin = self.sizes.origins.get(str(size_name(axis)))
            by = f"{axis} is {fixed} by {origin}" if origin else f"the spec has {axis}"
            raise DataError(
                f"{subject} has {len(labels)} labels ({listing(labels)}), but {by}",
                'make them agree, or list the labels in the spec, as in category("a", "b")',
            )
        if alike := _look_alike(labels):
            self.notes.append(f"The labels {listing(alike)} of {subject} look alike, but count as different.")
        return Coding(fixed, (*labels, *(f"(unseen {code})" for code in range(len(labels), fixed))))

    def _are_in_order(self, name: str, labels: list[str], size: int | None) -> bool:
        """Where only the order of the codes counts, numbers leave no doubt if no category lacks one."""
        if name not in self.layout.ranked or _values(labels) is None:
            return False
        return {self.layout.ranked[name], size} <= {None, len(labels)}

    def _most_unseen(self, axis: Axis, names: list[str]) -> int:
        """An array along the axis has an entry for each category, and nothing says which is absent."""
        has_array = isinstance(axis, str) and self.sizes.origins[str(size_name(axis))] != BY_OPTION
        return 0 if has_array and any(self.variables[name].role == "data" for name in names) else MOST_UNSEEN

    def _apply(self, name: str, field: Field, found: list[str], indices: Array) -> Array:
        coding = self.codings[name]
        codes = coding.apply(found, indices)
        if codes.min() == UNKNOWN:
            where = "the spec lists" if self.variables[name].domain.labels else "the fit has seen"
            known = listing(coding.labels) if coding.labels else f"0 to {coding.size - 1}"
            reason = f"which is not a label of {name} that {where}"
            raise field.error(codes.argmin(), reason, f"drop such rows, or use one of the labels: {known}")
        return codes


def _look_alike(labels: list[str]) -> list[str]:
    """Two words that differ only in letter case or a full stop. Short ones, as Aa and aa, are symbols."""
    first: dict[str, str] = {}
    for label in labels:
        is_word = len(label) > 2 and not label[-1].isdigit()
        if is_word and first.setdefault(key := folded(label).rstrip("."), label) != label:
            return [first[key], label]
    return []


def _doubtful_codes(subject: str, axis: Axis, labels: list[str], size: int | None) -> DataError:
    sizing = f"fix its size with --size {axis}=... and give codes from 0"
    codes = f"give the codes 0 to {size - 1}" if size else sizing
    example = ", ".join(f'"{label}"' for label in labels[:4]) + ", ..." * (len(labels) > 4)
    return DataError(
        f"the spec uses the codes of {subject} as numbers, and the codes of {listing(labels)} are in doubt",
        f"{codes}, or list the labels in order in the spec: category({example})",
    )
