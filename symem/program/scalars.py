"""Numbers and conditions in a program, and where a factor must not be evaluated."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Expr, Mul, S, pi

from symem.algebra.bounds import is_nonnegative, is_singular, operand_with_edge
from symem.algebra.construct import opened, total
from symem.algebra.functions import named
from symem.algebra.nodes import (
    CONDITIONS,
    Element,
    Index,
    Size,
    call,
    calls,
    free_indices,
    has_params,
    is_call,
    is_local,
    nodes_in,
    remembered,
    roles,
)
from symem.algebra.terms import Term
from symem.program.values import (
    Value,
    as_value,
    mapped,
    name,
)

TESTS = (*CONDITIONS, "agrees")
MIRRORED = {"lt": "gt", "le": "ge"}  # for a number on the left, which reads better on the right
MARKS = ("row", "unseen", "beside")
BRACKETS = ("group", "level", "frozen", "seen")
PARTIAL = named(lambda function: function.is_partial)


def number(value: Expr) -> Value:
    multiple, rest = value.as_coeff_Mul()
    if rest == pi and multiple.is_Integer:
        return name("math.pi") if value == pi else mapped("multiply", int(multiple), name("math.pi"))
    return as_value(int(value) if value.is_Integer and abs(value) < 2**53 else float(value))


def is_integer_array(expr: Expr) -> bool:
    """Whether its code gives an array of machine integers, whose products would wrap round."""
    if isinstance(expr, Element):
        domain = expr.tensor.domain
        return domain.kind == "category" or (expr.tensor.role == "table" and domain.discrete)
    if is_call(expr, "if", "pick"):
        return all(option.is_Integer or is_integer_array(option) for option in expr.operands[1:])
    if expr.is_Add or is_call(expr, "abs", "mod", *BRACKETS):
        parts = expr.args if expr.is_Add else expr.operands
        arrays = [part for part in parts if not (part.is_Integer or isinstance(part, Size))]
        unsigned = [-part if part.as_coeff_Mul()[0] == -1 else part for part in arrays]
        return bool(arrays) and all(map(is_integer_array, unsigned))
    return isinstance(expr, Index) or is_call(expr, "position", "length")


def guarded(factors: Sequence[Expr]) -> list[Expr]:
    """A branch that is not taken is not evaluated: where a condition fails, a factor need not be a number."""
    factors = _masked(factors)
    conditions = [factor for factor in factors if is_call(factor, *CONDITIONS)]
    risky = [factor for factor in factors if factor not in conditions and may_fail(factor)]
    if not conditions or not risky:
        return list(factors)
    reach = frozenset().union(*map(free_indices, risky))
    has_risky_params = any(map(has_params, risky))
    near = [c for c in conditions if free_indices(c) <= reach and (is_local(c) or has_risky_params)]
    if not near:
        return list(factors)
    rest = [factor for factor in factors if factor not in near and factor not in risky]
    return [*rest, *(call("if", Mul(*near), factor, S.Zero) for factor in risky)]


def _masked(factors: Sequence[Expr]) -> list[Expr]:
    """Where a cell is missing or has no weight, an argument is free to leave its domain."""
    masks = [factor for factor in factors if is_call(factor, "seen", "weight")]

    def has_edge(node: Expr) -> bool:
        operand = operand_with_edge(node)
        return operand is not None and has_params(operand) and not is_nonnegative(operand)

    def masked(factor: Expr) -> Expr:
        mask = Mul(*(mask for mask in masks if free_indices(mask) <= free_indices(factor)))
        is_needed = any(map(has_edge, nodes_in(factor))) or (
            "seen" in calls(mask) and _is_singular_in_rows(factor)
        )
        return call("masked", mask, factor) if mask != 1 and factor not in masks and is_needed else factor

    return list(map(masked, factors))


@remembered
def _is_singular_in_rows(expr: Expr) -> bool:
    return any(is_singular(node) and roles(node) & {"data", "constant", "saved"} for node in nodes_in(expr))


def with_finite_factors(derivative: Sequence[Term]) -> list[Term]:
    """Where data of 0 makes x**h or sqrt(a x) the same for all parameters, its derivative reads 0 × ∞.

    Q has a value there, so a product of the chain rule that has no value is 0.
    """

    def finite(product: Expr) -> Expr:
        factors = []
        for factor in Mul.make_args(product):
            if is_call(factor, "total"):
                body, indices = opened(factor, free_indices(product))
                factors.append(total(finite(body), *indices))
            else:
                is_doubtful = not is_call(factor, *CONDITIONS, "inv") and _is_singular_in_rows(factor)
                factors.append(call("finite", factor) if is_doubtful else factor)
        return Mul(*factors)

    return [Term(finite(term.body), term.indices) for term in derivative]


@remembered
def may_fail(factor: Expr) -> bool:
    def is_partial(node: Expr) -> bool:
        is_power = node.is_Pow and not is_call(node.base, "divisor")
        return is_call(node, *PARTIAL) or (is_power and not (node.exp.is_Integer and node.exp > 0))

    varying = (node for node in nodes_in(factor) if is_local(node) or free_indices(node))
    return not is_call(factor, "require") and any(map(is_partial, varying))
