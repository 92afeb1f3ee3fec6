"""log Γ(x + m) − log Γ(x), for a small whole m, is log x + ... + log(x + m − 1)."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Add, Expr, Integer

from symem.algebra.bounds import is_nonnegative
from symem.algebra.construct import apply, opened, substitute
from symem.algebra.nodes import calls, has_unknowns, is_call
from symem.algebra.terms import Term

MOST_LOGARITHMS = 8


def with_gamma_ratios(terms: Sequence[Term]) -> list[Term]:
    """The same sum. Where log Γ of unknowns then cancels, each is written about the least argument."""
    alike: dict[tuple[Term, Expr], list[tuple[Expr, Expr, Term]]] = {}
    for term in terms:
        gamma, rest = term.split(lambda factor: is_call(factor, "lgamma") and has_unknowns(factor))
        if is_call(gamma, "lgamma"):
            shift, start = _written_out(gamma.operands[0]).as_coeff_Add()
            number, rest = rest.as_coeff_Mul()
            alike.setdefault((Term(rest, term.indices), start + shift % 1), []).append(
                (shift // 1, number, term)
            )
    rewritten: dict[Term, list[Term]] = {}
    for (rest, start), members in alike.items():
        shifts = [shift for shift, _, _ in members]
        cancels = len(members) > 1 and sum(number for _, number, _ in members) == 0
        if cancels and max(shifts) - min(shifts) <= MOST_LOGARITHMS and is_nonnegative(start + min(shifts)):
            for shift, number, term in members:
                logs = (apply("log", start + step) for step in range(min(shifts), shift))
                rewritten[term] = [Term(number * rest.body * log, rest.indices) for log in logs]
    return [part for term in terms for part in rewritten.get(term, [term])]


def _written_out(argument: Expr) -> Expr:
    """The sum of a short list, item by item."""
    if not (is_call(argument, "total") and "pick" in calls(argument) and len(argument.indices) == 1):
        return argument
    body, (index,) = opened(argument)
    if not isinstance(index.size, int):
        return argument
    return Add(*(substitute(body, {index: Integer(place)}) for place in range(index.size)))
