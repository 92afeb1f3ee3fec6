"""The calls in a formula, as trees of the listed functions. Python parses them, but never runs them."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symem.data.wording import quoted
from symem.errors import DataError

# ("column", name), ("number", value), ("text", label), or (function, *operands)
Tree = tuple[Any, ...]

TOKEN = re.compile(
    r"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<name>`[^`]+`|(?:[^\W\d]|\.(?=[\w.]))[\w.]*)"""
    r"""|(?P<text>"[^"]*"|'[^']*')|(?P<sign>%%|%/%|%in%|[<>=!]=|\*\*|\S)"""
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda value: value,
    **{name: getattr(np, name) for name in "log log2 log10 log1p exp sqrt abs floor sin cos".split()},  # noqa: SIM905
}
FACTORS = ("factor", "relevel")
ARITHMETIC: dict[Any, Callable[..., Any]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power,
    ast.Mod: np.mod, ast.FloorDiv: np.floor_divide, ast.USub: np.negative, ast.UAdd: np.positive,
}  # fmt: skip
LOGIC: dict[Any, Callable[..., Any]] = {
    ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater,
    ast.GtE: np.greater_equal, ast.And: np.logical_and, ast.Or: np.logical_or, ast.Not: np.logical_not,
}  # fmt: skip
IN_PYTHON = {"^": "**", "%%": "%", "%/%": "//", "&": "and", "|": "or", "!": "not"}
CONSTANTS = {"pi": math.pi, "TRUE": 1.0, "FALSE": 0.0}
MOST_TOKENS = 200  # of one call, which bounds the depth of its tree
ADVICE = {
    "offset": "an offset is a data variable of the spec, as in exp(x[j] @ b) * exposure[j]",
    "poly": "write the powers, as in age + I(age^2)",
    "scale": "write the centre and the scale, as in I((age - 40) / 10)",
    **dict.fromkeys(["C", "as.factor"], "write factor(...)"),
}


def parse_call(tokens: list[re.Match[str]], text: str) -> Tree:
    """`tokens` run from the function's name to its closing bracket."""
    if len(tokens) > MOST_TOKENS:
        raise DataError(
            f"{quoted(text)} has more than the limit of {MOST_TOKENS} symbols", "make it a column"
        )
    leaves, words = dict[str, Tree](), []
    for token, after in zip(tokens, [*(each[0] for each in tokens[1:]), ""], strict=True):
        word = token[0]
        if token["name"] and after == "(" and word not in (*FUNCTIONS, *FACTORS):
            remedy = ADVICE.get(word, f"a formula may call {', '.join([*FUNCTIONS, *FACTORS])}")
            raise DataError(f"a formula cannot call {quoted(word)}", remedy)
        if not token["sign"] and after not in ("(", "="):
            leaves[word := f"_{len(leaves)}"] = _leaf(token)
        words.append(IN_PYTHON.get(word, word))
    try:
        tree = _tree(_AsInR().visit(ast.parse(" ".join(words), mode="eval").body), leaves)
    except (SyntaxError, ValueError):
        tree = None
    if tree is None or not any(columns_in(tree)):
        remedy = 'write calls of columns as in log(age), I(age^2), I(sex == "F") or relevel(town, "Rome")'
        raise DataError(f"{quoted(text)} in the formula cannot be read", remedy)
    return tree


class _AsInR(ast.NodeTransformer):
    """R's %% and %/% bind tighter than * and /, where Python's go from left to right."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.BinOp(
                ast.BinOp(first, ast.Mult() | ast.Div() as outer, second) as left,
                ast.Mod() | ast.FloorDiv() as inner,
                third,
            ) if left.col_offset == node.col_offset:  # no bracket closes the product off
                return ast.copy_location(ast.BinOp(first, outer, ast.BinOp(second, inner, third)), node)
        return node


def _leaf(token: re.Match[str]) -> Tree:
    if token["text"]:
        return "text", token[0][1:-1]
    if token["number"] or token[0] in CONSTANTS:
        return "number", CONSTANTS[token[0]] if token["name"] else float(token[0])
    return "column", token[0].strip("`")


def _tree(node: ast.expr, leaves: dict[str, Tree]) -> Tree:
    """Of a whole call. Only here may it be a factor."""
    match node:
        case ast.Call(ast.Name("factor"), [inner], []):
            return "factor", _number(inner, leaves), None
        case ast.Call(ast.Name("relevel"), [inner, ast.Name(first)], []) | ast.Call(
            ast.Name("relevel"), [inner], [ast.keyword("ref", ast.Name(first))]
        ) if leaves.get(first, "_")[0] in ("text", "number"):
            tree = _tree(inner, leaves)
            return "factor", tree[1] if tree[0] == "factor" else tree, leaves[first][1]
    return _number(node, leaves)


def _number(node: ast.expr, leaves: dict[str, Tree]) -> Tree:
    match node:
        case ast.Name(name) if leaves.get(name, "_")[0] in ("column", "number"):
            return leaves[name]
        case ast.Call(ast.Name(name), [inner], []) if name in FUNCTIONS:
            return name, _number(inner, leaves)
        case ast.Compare(ast.Name(left), [ast.Eq() | ast.NotEq() as sign], [ast.Name(right)]) if [
            leaves.get(name, "_")[0] for name in (left, right)
        ] == ["column", "text"]:
            return type(sign), leaves[left], leaves[right]
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
            type(sign) in ARITHMETIC | LOGIC
        ):
            return type(sign), _number(left, leaves), _number(right, leaves)
        case ast.BoolOp(sign, [first, *rest]):
            others = ast.BoolOp(sign, rest) if len(rest) > 1 else rest[0]
            return type(sign), _number(first, leaves), _number(others, leaves)
        case ast.UnaryOp(sign, inner) if type(sign) in ARITHMETIC | LOGIC:
            return type(sign), _number(inner, leaves)
    raise ValueError


def columns_in(tree: Tree) -> Iterator[str]:
    if tree[0] == "column":
        yield tree[1]
    for operand in tree[1:]:
        yield from columns_in(operand) if isinstance(operand, tuple) else ()


def is_logical(tree: Tree) -> bool:
    return is_logical(tree[1]) if tree[0] == "I" else tree[0] in LOGIC


@np.errstate(all="ignore")
def evaluate(tree: Tree, numbers: Callable[[str], Any], has_label: Callable[[str, str], Any]) -> Any:
    """Floats, where a condition is 0 or 1. The two functions read a column by its name."""
    head, *operands = tree
    if head in ("column", "number"):
        return numbers(operands[0]) if head == "column" else operands[0]
    if operands[-1][0] == "text":
        return (has_label(operands[0][1], operands[1][1]) == (head is ast.Eq)).astype(float)
    values = [evaluate(operand, numbers, has_label) for operand in operands]
    if head in LOGIC:
        return np.where(np.isnan(sum(values)), np.nan, LOGIC[head](*values))
    return (FUNCTIONS | ARITHMETIC)[head](*values)
