"""Questions about a formula that decide its brackets."""

from __future__ import annotations

from symem.render.formula import Big, Formula, Number, is_op, parts


def ends_in_a_product(formula: Formula) -> bool:
    """∏ a / b would divide every factor."""
    last = parts(formula, "times")[-1]
    return isinstance(last, Big) and (last.name == "product" or ends_in_a_product(last.body))


def is_long_sum(formula: Formula) -> bool:
    """Square brackets suit a sum of products and functions, and round ones a residual."""
    terms = [parts(term, "minus")[0] for term in parts(formula, "plus")]
    factors = [factor for term in terms for factor in parts(term, "times")]
    is_long = any(isinstance(f, Big) or is_op(f, "log", "over", "expect") for f in factors)
    holds_one = any(is_op(factor, "plus") and is_long_sum(factor) for factor in factors)
    return len(terms) > 1 and not isinstance(terms[0], Number) and (is_long or holds_one)
