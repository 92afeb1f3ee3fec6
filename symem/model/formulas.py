"""Small expressions as nested tuples, which a fit can evaluate without SymPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sympy import Expr

from symem.algebra.nodes import CONDITIONS, Element, Index, Size, is_call
from symem.runtime.symmetries import Formula

WITHOUT_ROWS = ("table", "param", "constant")


def formula_of(
    expr: Expr,
    indices: Sequence[Expr] | None,
    roles: Sequence[str] = WITHOUT_ROWS,
    symbols: Sequence[str] = (),
) -> Formula | None:
    """None if it reads more than `indices`, sizes, `symbols` and variables that have these roles.

    With None for `indices`, any index may occur, and goes by its name.
    """
    if expr.is_number:
        return int(expr) if expr.is_Integer else float(expr)
    if indices is None and isinstance(expr, Index):
        return "index", str(expr)
    if indices and expr in indices:
        return "index", indices.index(expr)
    if isinstance(expr, Size):
        return "size", expr.name
    head: tuple[Any, ...]
    if isinstance(expr, Element) and expr.tensor.role in roles:
        source = expr.tensor.name if expr.tensor.values is None else _numbers(expr.tensor.values)
        head, operands = ("element", source), expr.indices
    elif is_call(expr, *CONDITIONS, "floor", "mod", "if", "exp", "log", "abs", "sin", "cos", *symbols):
        head, operands = (expr.name,), expr.operands
    elif expr.is_Add or expr.is_Mul or expr.is_Pow:
        head, operands = ("+" if expr.is_Add else "*" if expr.is_Mul else "**",), expr.args
    else:
        return None
    parts = [formula_of(operand, indices, roles, symbols) for operand in operands]
    return None if None in parts else (*head, *parts)


def _numbers(table: Any) -> Any:
    return tuple(map(_numbers, table)) if isinstance(table, tuple) else formula_of(table, ())
