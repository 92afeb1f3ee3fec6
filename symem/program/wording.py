"""Names for the arrays of generated code, from the expressions that they hold."""

from __future__ import annotations

from sympy import Expr, Mul

from symem.algebra.nodes import CONDITIONS, Element, Tensor, elements, is_call
from symem.expectation.latents import lag_of

MOST_WORDS = 4
FUNCTIONS = ("log", "exp", "sin", "cos")


def variables_of(expr: Expr) -> list[str]:
    """The spec's own names in it."""
    names = (element.tensor.name for element in elements(expr))
    return list(dict.fromkeys(name for name in names if not name.startswith("#")))


def temporary(operation: str, expr: Expr) -> str:
    """What is done, and to which variables."""
    return "_".join([operation, *variables_of(expr)[:2]])


def sum_name(expr: Expr) -> str:
    """x_minus_mu for a difference that is as plain as that; otherwise a list of its variables."""
    added = [part for part in expr.args if part.as_coeff_Mul()[0] > 0]
    taken = [-part for part in expr.args if part not in added]
    words = [_plain_name(part) for part in (*added, *taken)]
    if len(added) == len(taken) == 1 and all(words):
        return f"{words[0]}_minus_{words[1]}"
    return temporary("terms", expr)


def _plain_name(expr: Expr) -> str | None:
    if isinstance(expr, Element) and expr.tensor.role in ("centre", "anchor"):
        return "centre" if expr.tensor.role == "centre" else "origin"
    if isinstance(expr, Element) and not expr.tensor.name.startswith("#"):
        return expr.tensor.name
    return "one" if expr == 1 else None


def indicator_name(condition: Expr) -> str:
    """z_is_1, or is_1 for a state."""
    if is_call(condition, "eq") and condition.operands[1].is_Integer:
        return "_".join([*variables_of(condition)[:1], "is", str(condition.operands[1])])
    return temporary("indicator", condition)


def statistic_name(tensor: Tensor, meaning: Expr) -> str:
    """Such as count_z, sum_z1_y for the rows with z = 1, or sum_z_x_x for a weighted sum of squares."""
    if tensor.role == "anchor":
        return "_".join(["origin", *variables_of(meaning.operands[0])[:MOST_WORDS]])
    factors = Mul.make_args(meaning.body if is_call(meaning, "total", "mean") else meaning)
    selectors = [word for factor in factors if is_call(factor, "eq") for word in _selector_words(factor)]
    values = [f for f in factors if not is_call(f, *CONDITIONS, "row", "seen", "unseen")]
    words = [*selectors, *(word for factor in values for word in _value_words(factor))]
    kind = tensor.role
    if kind == "statistic":
        kind = "sum" if values else "count"
    if kind == "count":  # of the rows in which that variable is not missing
        masks = [found for factor in factors if is_call(factor, "seen") for found in elements(factor)]
        words += [mask.tensor.name for mask in masks]
    return "_".join([kind, *words[:MOST_WORDS]])


def _selector_words(equation: Expr) -> list[str]:
    left, right = equation.operands
    if is_call(left, "position"):
        return ["first" if right == 0 else "at_step"]
    state = str(right) if right.is_Integer else ""
    is_earlier = isinstance(left, Element) and any(map(lag_of, left.indices[:1]))
    return [f"{'last_' if is_earlier else ''}{name}{state}" for name in variables_of(equation)[:1]]


def _value_words(factor: Expr) -> list[str]:
    base, exponent = factor.as_base_exp()
    names = variables_of(base)
    if not names:
        return []
    word = names[0]
    if is_call(base, *FUNCTIONS):
        word = f"{base.name}_{word}"
    elif isinstance(1 - base, Element):
        word = f"not_{word}"
    elif exponent == -1:
        word = f"over_{word}"
    return [word, word] if exponent == 2 else [word]
