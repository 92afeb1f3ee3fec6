"""The matrix products of a loop over rows and columns. Beyond a few terms, BLAS takes them faster."""

from __future__ import annotations

import ast
import re
from functools import cache
from typing import NamedTuple

from symem.kernels.notation import letters_of, line_of, name_of

Lines = tuple[str, ...]


class Product(NamedTuple):
    result: str
    subscripts: str
    operands: tuple[str, ...]


class Split(NamedTuple):
    """Products that give the loop its arguments, the rest of the loop, and products of its results."""

    before: list[Product]
    lines: Lines
    after: list[Product]


def _factors(value: ast.expr) -> list[ast.expr]:
    is_product = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Mult)
    return _factors(value.left) + _factors(value.right) if is_product else [value]  # type: ignore[attr-defined]


def _inner(*nodes: ast.expr) -> list[str]:
    return [letter for letter in letters_of(*nodes) if letter[0] == "k"]


def _spelt(node: ast.expr) -> str:
    return "".join(letter[0] for letter in letters_of(node))


@cache
def without_products(texts: Lines) -> Split | None:
    """None, unless every line with an inner index is a product of matrices."""
    before, lines, after = list[Product](), list[str](), list[Product]()
    for text in texts:
        for product in before:
            text = re.sub(rf"\bv{product.result[4:]}\[[^]]*\]", f"{product.result}[i, j]", text)
        target, sign, value = line_of(text)
        if not _inner(target, value):
            lines.append(text)
            continue
        wide = [factor for factor in _factors(value) if _inner(factor)]
        rest = [ast.unparse(factor).join("()") for factor in _factors(value) if not _inner(factor)]
        arrays = [
            name_of(each) for each in wide if isinstance(each, ast.Subscript) and name_of(each)[0] == "x"
        ]
        if sign != "+=" or len(_inner(target, value)) > 1 or len(arrays) < len(wide) or "at(" in text:
            return None
        own, cells = name_of(target), sorted(_spelt(target) + "".join(map(_spelt, wide)))
        if cells == [*"iijjkk"] and own[0] == "v" and len(wide) == 2 and not rest and not _inner(target):
            before.append(Product(f"x100{own[1:]}", f"{','.join(map(_spelt, wide))}->ij", tuple(arrays)))
        elif cells == [*"ijkk"] and own[0] == "r" and len(wide) == 1 and rest and _inner(target):
            lines.append(f"{own}[i, j] = {' * '.join(rest)}")
            after.append(Product(own, f"ij,{_spelt(wide[0])}->{_spelt(target)}", (own, *arrays)))
        else:
            return None
    return Split(before, tuple(lines), after) if before or after else None
