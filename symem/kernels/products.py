"""The matrix products of a loop over rows and columns. Beyond a few terms, they take a band of lines at once.

Each has a band, (BAND, SPAN), and pieces of two thin matrices, (k, BAND) and (k, SPAN). One is its result.
"""

import ast
import re

import numpy as np

from symem.kernels.memory import rounded_up, zero_lines
from symem.kernels.notation import Line, letters_of
from symem.runtime.layout import Array

THIN = re.compile(r"([xr]\d+)\[(?:k\w+, )?([ij])(?:, k\w+)?\]")
Product = tuple[dict[str, str], str]  # its thin matrices by i or j, and its band, unless that is the result


def _factors(value: ast.expr) -> list[ast.expr]:
    is_product = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Mult)
    return _factors(value.left) + _factors(value.right) if is_product else [value]  # type: ignore[attr-defined]


def is_wide(*nodes: ast.expr) -> bool:
    return any(letter[0] == "k" for letter in letters_of(*nodes))


def product_of(line: Line) -> Product | None:
    target, sign, value = line
    wide = [own for own in (target, *_factors(value)) if is_wide(own)]
    thin = {found[2]: found[1] for own in wide if (found := THIN.fullmatch(ast.unparse(own)))}
    band = " * ".join(f"({ast.unparse(own)})" for own in _factors(value) if not is_wide(own))
    fits = band if target in wide else not band and re.fullmatch(r"v\d+\[[ij], [ij]\]", ast.unparse(target))
    is_plain = sign == "+=" and len(wide) == len(thin) == 2 and len(letters_of(*wide)) == 3
    return (thin, band) if fits and is_plain else None


def in_pieces(matrix: Array, unit: int) -> Array:
    """(k, n) as (pieces, k, unit), filled up with zeros to whole pieces and an even k."""
    rank, (count, left) = len(matrix), divmod(matrix.shape[1], unit)
    pieces = zero_lines(1, (count + 1) * rounded_up(rank, 2) * unit).reshape(count + 1, -1, unit)
    pieces[:-1, :rank] = matrix[:, : count * unit].reshape(rank, count, unit).swapaxes(0, 1)
    pieces[-1, :rank, :left] = matrix[:, count * unit :]
    return pieces


def from_pieces(pieces: Array, rank: int, count: int) -> Array:
    return np.ascontiguousarray(pieces[:, :rank].swapaxes(0, 1)).reshape(rank, -1)[:, :count]
