"""One term in the form that a textbook would give it."""

from __future__ import annotations

from sympy import Expr, Mul, S

from symem.algebra.construct import apply, bind
from symem.algebra.nodes import call, free_indices, fresh_indices, is_call, is_condition, range_of, roles
from symem.algebra.terms import Term


def tidied(term: Term, has_matrices: bool) -> Term:
    body = Mul(*map(_without_inner_fractions, Mul.make_args(with_codes_settled(term.body))))
    return _with_trace(Term(body, term.indices)) if has_matrices else Term(body, term.indices)


def with_codes_settled(product: Expr) -> Expr:
    """What `elif` and `else` leave: [z ≠ 0][z = 1] is [z = 1], and of 3 codes [z ≠ 0][z ≠ 1] is [z = 2]."""
    product = Mul(*map(_as_negation, Mul.make_args(product)))
    comparisons = [f for f in Mul.make_args(product) if is_call(f, "eq", "ne") and f.operands[1].is_Integer]
    for subject in dict.fromkeys(comparison.operands[0] for comparison in comparisons):
        own = [comparison for comparison in comparisons if comparison.operands[0] == subject]
        equal, unequal = ({c.operands[1] for c in own if c.name == name} for name in ("eq", "ne"))
        size = range_of(subject)
        if not equal and size == len(unequal) + 1:
            equal = set(map(S, range(len(unequal) + 1))) - unequal
        if len(equal) > 1 or equal & unequal:
            return S.Zero
        if equal:
            product = product / Mul(*own) * apply("eq", subject, *equal)
    return product


def _as_negation(factor: Expr) -> Expr:
    is_denial = is_call(factor, "eq") and factor.operands[1] == 0 and is_condition(factor.operands[0])
    return apply("not", factor.operands[0]) if is_denial else factor


def _without_inner_fractions(factor: Expr) -> Expr:
    """1/(1 + μ/r) = r/(r + μ)."""
    base, exponent = factor.as_base_exp()
    if exponent != -1 or not base.is_Add or 1 not in base.args or "latent" in roles(base):
        return factor
    top, bottom = base.as_numer_denom()
    return factor if bottom.is_number else bottom / top


def _with_trace(term: Term) -> Term:
    """Σᵣ (A⁻¹)ᵣᵣ = tr A⁻¹."""
    for inverse in (f for f in term.factors if is_call(f, "inv") and "latent" not in roles(f)):
        (matrix, row, column), rest = inverse.operands, term.body / inverse
        if row == column and row in term.indices and row not in free_indices(rest * matrix):
            axes = fresh_indices([row.size] * 2, free_indices(matrix))
            trace = call("tr", bind("matrix", call("inv", matrix, *axes), axes))
            return Term(rest * trace, tuple(index for index in term.indices if index != row))
    return term
