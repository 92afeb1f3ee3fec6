"""A density whose factors hold under conditions, as one formula for each branch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from sympy import Expr, S

from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import Element, Index, free_indices, is_call, roles, tensors
from symem.algebra.terms import Term
from symem.render.writing.notation import Notation
from symem.render.writing.plain import plain

MOST_BRANCHES = 4
Branch = tuple[tuple[Expr, ...], Sequence[Term]]  # its conditions, and the terms that hold there


def branches(terms: Sequence[Term], notation: Notation) -> list[Branch]:
    """With too many, there is one branch, and the conditions stay as exponents."""
    found = list(islice(_split((), terms, notation), MOST_BRANCHES + 1))
    return found if len(found) <= MOST_BRANCHES else [((), terms)]


def _split(conditions: tuple[Expr, ...], terms: Sequence[Term], notation: Notation) -> Iterator[Branch]:
    tests = (factor for term in terms for factor in term.factors if _is_a_test(factor, term))
    test = next(tests, None)
    if test is None:
        yield conditions, terms
        return
    if test.name == "le" and test.operands[0] == 1 and isinstance(test.operands[1], Index):
        test = apply("eq", test.operands[1], 0)  # the first step, and all the others
    for holds in sorted([test, apply("not", test)], key=lambda condition: not is_call(condition, "eq")):
        values = {holds: S.One, apply("not", holds): S.Zero}
        subject, value = holds.operands
        if holds.name == "eq" and isinstance(subject, Index) and not free_indices(value) | tensors(value):
            values[subject] = value
        elif holds == apply("ne", subject, 0) and isinstance(subject, Index):
            values[apply("le", 1, subject)] = S.One
        own = plain((Term(substitute(term.body, values), term.indices) for term in terms), notation)
        yield from _split((*conditions, holds), own, notation)


def _is_a_test(factor: Expr, term: Term) -> bool:
    """A binary variable reads well as an exponent, as in pʸ."""
    if not is_call(factor, "eq", "ne", "lt", "le") or "latent" in roles(factor):
        return False
    subject = factor.operands[0]
    is_binary = isinstance(subject, Element) and subject.tensor.domain.kind == "binary"
    return not is_binary and free_indices(factor).isdisjoint(term.indices)
