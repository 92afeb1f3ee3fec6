"""A loop in the index notation of `backends.loops`, parsed."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

FEW_OPERATIONS = 8


class Line(NamedTuple):
    target: ast.Subscript
    sign: str  # =, += or |=
    value: ast.expr


def parsed(code: str) -> Any:
    return ast.parse(code, mode="eval").body


def items_of(access: ast.Subscript) -> list[ast.expr]:
    return access.slice.elts if isinstance(access.slice, ast.Tuple) else [access.slice]


def name_of(access: ast.Subscript) -> str:
    return ast.unparse(access.value)


def accesses(*nodes: ast.expr) -> list[ast.Subscript]:
    return [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Subscript)]


def functions_in(*nodes: ast.expr) -> set[str]:
    return {ast.unparse(each.func) for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call)}


def letters_of(*nodes: ast.expr) -> list[str]:
    items = (item for access in accesses(*nodes) for item in items_of(access))
    return list(dict.fromkeys(item.id for item in items if isinstance(item, ast.Name)))


def extent_of(letter: str) -> str:
    return letter.partition("_")[0]


def line_of(text: str) -> Line:
    sign = next((sign for sign in ("+=", "|=") if sign in text), "=")
    target, _, value = text.partition(f" {sign} ")
    return Line(parsed(target), sign, parsed(value))


class Notation:
    """`extents` has, for each array, the name of the size of each axis."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.lines = [*map(line_of, texts)]
        nodes = [node for line in self.lines for node in (line.target, line.value)]
        self.extents = {
            name_of(each): [
                extent_of(ast.unparse(getattr(item, "args", [item])[-1])) for item in items_of(each)
            ]
            for each in accesses(*nodes)
        }
        self.sizes = sorted({extent for own in self.extents.values() for extent in own})
        self.arguments, self.results, temporaries = (
            sorted((name for name in self.extents if name[0] == kind), key=lambda name: int(name[1:]))
            for kind in "xrv"
        )
        self.wide = [name for name in temporaries if any(own[0] == "k" for own in self.extents[name])]
        self.sums = {name_of(line.target) for line in self.lines if line.sign != "="}
        self.looked_up = {name for name, own in self.extents.items() if any(each[0] == "e" for each in own)}
        self.counted = {name for name in self.results if {own[0] for own in self.extents[name]} == {"e"}}
        operations = sum(isinstance(each, ast.BinOp) for node in nodes for each in ast.walk(node))
        is_flat = all(extent[0] in "ie" for extent in self.sizes)
        self.only_moves = is_flat and functions_in(*nodes) == {"at"} and operations <= FEW_OPERATIONS

    def order(self, name: str, inner: str) -> list[int]:
        """Of its axes in memory. A table has the numbers for one place side by side."""
        rank = {"e": 0, "k": 2, "i": 1, "j": 1} | ({} if name in self.looked_up else {inner: 3})
        return sorted(range(len(self.extents[name])), key=lambda axis: rank[self.extents[name][axis][0]])


def written_out(line: Line, counts: Mapping[str, int]) -> Iterator[Line]:
    """With numbers in place of the indices that have a count: a line for each, or a term of a sum."""
    letters = [own for own in letters_of(line.target, line.value) if extent_of(own) in counts]
    kept = [own for own in letters if own in letters_of(line.target)]

    def versions(codes: Sequence[str], letters: Sequence[str]) -> Iterator[list[str]]:
        for numbers in product(*(range(counts[extent_of(own)]) for own in letters)):
            own = list(codes)
            for letter, number in zip(letters, numbers, strict=True):
                own = [code.replace(letter, str(number)) for code in own]
            yield own

    for target, value in versions([ast.unparse(line.target), ast.unparse(line.value)], kept):
        terms = [term for (term,) in versions([value], [own for own in letters if own not in kept])]
        if line.sign == "+=" and target[0] == "v":
            yield Line(parsed(target), "=", parsed(" + ".join(terms)))
        else:
            yield from (Line(parsed(target), line.sign, parsed(term)) for term in terms)
