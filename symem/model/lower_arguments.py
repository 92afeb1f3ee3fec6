"""What an argument must satisfy where only the data can show it: the conditions that a fit checks first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import isfinite

from sympy import Expr, Mul, Rational, S

from symem.algebra.bounds import is_nonnegative, is_positive
from symem.algebra.construct import apply, bind, least, rewrite, size_value, substitute, total
from symem.algebra.nodes import Element, call, free_indices, has_unknowns, roles, tensors
from symem.algebra.terms import Term
from symem.model.lower_ranges import is_whole
from symem.model.values import Value
from symem.runtime.layout import Domain

SHARE_ROUNDING = Rational(5, 10**4)  # of each entry of a simplex: it may be written with three decimals
MATRIX_ROUNDING = Rational(1, 10**6)  # relative to the diagonal


@dataclass(frozen=True)
class Requirement:
    """`faults` counts the entries that do not meet the `need`, which completes "it must"."""

    faults: Expr
    need: str


def requirements(argument: Value, domain: Domain) -> Iterator[Requirement]:
    """Those that neither the declarations prove nor the static checks can see.

    An inequality that involves unknowns is the business of their update.
    """
    value = argument.expr
    if domain.symmetric:
        yield from matrix_requirements(argument, may_be_any_diagonal=False)
        return
    if "data" not in roles(value) or is_declared_as(argument, domain):
        return
    if domain.kind == "ordered" and not has_unknowns(value):
        yield Requirement(over_gaps(argument, lambda gap: apply("lt", gap, 0)), "be increasing")
    if domain.kind == "simplex":
        (axis,) = argument.axes
        miss = apply("abs", total(value, axis) - 1)
        # So that 0 / 0 fails too.
        yield Requirement(1 - apply("le", miss, SHARE_ROUNDING * size_value(axis.size)), "sum to 1")
    if has_unknowns(value):
        yield from _sign_requirements(argument, domain)
        return
    tests = {}
    if domain.kind == "positive":
        tests["be positive"] = apply("le", value, 0)
    elif isfinite(domain.low):
        tests[f"be at least {domain.low:g}"] = apply("lt", value, Rational(repr(domain.low)))
    if isfinite(domain.high) and domain.kind != "simplex":
        tests[f"be at most {domain.high:g}"] = apply("lt", Rational(repr(domain.high)), value)
    if domain.discrete and not is_whole(value):
        tests["be a whole number"] = apply("ne", apply("floor", value), value)
    yield from (Requirement(total(test, *argument.axes), need) for need, test in tests.items() if test != 0)


def is_declared_as(vector: Value, domain: Domain) -> bool:
    value = vector.expr
    is_alike = isinstance(value, Element) and value.tensor.domain.kind == domain.kind
    return is_alike and domain.trailing_axes == 1 and value.indices[-1:] == vector.axes[-1:]


def over_gaps(vector: Value, function: Callable[[Expr], Expr]) -> Expr:
    """The sum of a function of each entry less the one before."""
    (axis,) = vector.axes
    return total(apply("le", 1, axis) * function(vector.expr - vector.at(axis - 1)), axis)


def _sign_requirements(argument: Value, domain: Domain) -> Iterator[Requirement]:
    """Where the unknowns only scale the data, as in c * x[j], no update can mend its sign."""

    def is_data(factor: Expr) -> bool:
        return not has_unknowns(factor) or (isinstance(factor, Element) and factor.tensor.role == "data")

    data, scale = Term(argument.expr).split(is_data)
    scales = Mul.make_args(scale)
    keeps_sign = all(is_positive(f) or (is_nonnegative(f) and "latent" not in roles(f)) for f in scales)
    if domain.low == 0 and keeps_sign and not is_nonnegative(data):
        need = "be positive" if domain.kind == "positive" else "be at least 0"
        yield Requirement(total(apply("lt", argument.expr, 0), *argument.axes), need)


def matrix_requirements(matrix: Value, may_be_any_diagonal: bool) -> Iterator[Requirement]:
    """To be symmetric and positive definite. A factor that is not negative changes neither."""
    row, column = matrix.axes
    factors = Mul.make_args(matrix.expr)
    entry = Mul(*(f for f in factors if not (is_nonnegative(f) and free_indices(f).isdisjoint(matrix.axes))))

    def at(first: Expr, second: Expr) -> Expr:
        return _with_symmetry(substitute(entry, {row: first, column: second}))

    if at(row, column) != at(column, row):
        gap = call("group", at(row, column) - at(column, row)) ** 2
        room = MATRIX_ROUNDING**2 * apply("abs", at(row, row) * at(column, column))
        yield Requirement(total(apply("lt", room, gap), row, column), "be symmetric")
    is_diagonal = substitute(entry, {apply("eq", row, column): S.Zero}) == 0
    is_declared = isinstance(entry, Element) and entry.tensor.domain.symmetric
    if "data" not in roles(entry) or has_unknowns(entry) or is_declared:
        return
    if not is_diagonal:
        logdet = call("logdet", bind("matrix", entry, matrix.axes))  # NaN unless it is positive definite
        yield Requirement(1 - apply("lt", logdet, 10**300), "be positive definite")
    elif not may_be_any_diagonal and (test := apply("le", at(row, row), 0)) != 0:
        yield Requirement(total(test, row), "be positive definite")


def _with_symmetry(expr: Expr) -> Expr:
    """Each element of a covariance has its two indices in one order."""

    def change(node: Expr) -> Expr:
        if not isinstance(node, Element) or not node.tensor.domain.symmetric:
            return node
        *outer, first, second = node.indices
        return node if least([first, second]) == first else node.tensor[(*outer, second, first)]

    return rewrite(expr, change, lambda node: any(t.domain.symmetric for t in tensors(node)))
