"""Terms that a textbook would print as one."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from sympy import Add, Expr, Mul, expand_mul, factor_terms

from symem.algebra.construct import apply, without_deltas
from symem.algebra.nodes import CONDITIONS, Size, call, calls, free_indices, is_call, range_of, roles, tensors
from symem.algebra.terms import Term, Test, expand


def merged(terms: Iterable[Term]) -> list[Term]:
    """Like terms must have their indices under the same names."""
    return _with_logarithms_merged(_with_sizes_merged(_with_cases_merged(_with_data_merged(terms))))


def with_opposites_merged(terms: list[Term], normal: Callable[[list[Term]], list[Term]]) -> list[Term]:
    """Σ [a ≠ b] f + Σ [a = b] f = Σ f, where the form that `normal` gives has used up the equation."""
    for term in terms:
        for unequal in (factor for factor in term.factors if is_call(factor, "ne")):
            rest = term.body / unequal
            opposite = normal([Term(rest * apply("not", unequal), term.indices)])
            if opposite and set(opposite) <= set(terms):
                others = [other for other in terms if other not in (term, *opposite)]
                return with_opposites_merged(normal([Term(rest, term.indices), *others]), normal)
    return terms


def _families(terms: Iterable[Term], differ_in: Test) -> dict[Term, list[Expr]]:
    families: dict[Term, list[Expr]] = {}
    for term in terms:
        own, shared = term.split(differ_in)
        families.setdefault(Term(shared, term.indices), []).append(own)
    return families


def _with_data_merged(terms: Iterable[Term]) -> list[Term]:
    """Σ γ y + Σ γ (1 − y) = Σ γ."""
    result = []
    for family, members in _families(terms, lambda factor: not roles(factor) & {"param", "latent"}).items():
        if len(members) > 1:
            opened = Add.make_args(Add(*(expand_mul(member, deep=False) for member in members)))
            members = list(opened) if len(opened) < len(members) else members
        result += [Term(*without_deltas(family.body * data, family.indices)) for data in members if data != 0]
    return result


def _with_cases_merged(terms: list[Term]) -> list[Term]:
    """Σ [z = 0] f + Σ [z = 1] f = Σ f, and likewise for a condition and its opposite."""
    present = set(terms)
    for term in terms:
        for condition in (factor for factor in term.factors if is_call(factor, *CONDITIONS)):
            rest, subject = term.body / condition, condition.operands[0]
            choices = [[condition, apply("not", condition)]]
            if (
                condition.name == "eq"
                and isinstance(size := range_of(subject), int)
                and 1 < size <= len(terms)
            ):
                choices.append([apply("eq", subject, code) for code in range(size)])
            for cases in choices:
                if (
                    members := {Term(rest * case, term.indices) for case in cases}
                ) <= present and term in members:
                    others = [other for other in terms if other not in members]
                    return _with_cases_merged(
                        expand([Term(rest, term.indices), *others], inside=lambda expr: False)
                    )
    return terms


def _with_sizes_merged(terms: Iterable[Term]) -> list[Term]:
    """n d log 2π + n q log 2π = n (d + q) log 2π."""
    result = []
    for family, members in _families(terms, _is_of_sizes).items():
        if len(members) > 1 and family.body != 1:
            opened = Add(*members).replace(lambda node: is_call(node, "group"), lambda node: node.operands[0])
            number, rest = factor_terms(opened.expand()).as_coeff_Mul()
            members = [Mul(number, *(apply("group", factor) for factor in Mul.make_args(rest)))]
        result += [Term(family.body * sizes, family.indices) for sizes in members if sizes != 0]
    return result


def _is_of_sizes(factor: Expr) -> bool:
    is_plain = not tensors(factor) and not free_indices(factor) and calls(factor) <= {"group"}
    return bool(factor.is_Rational) or (is_plain and factor.has(Size))


def _with_logarithms_merged(terms: list[Term]) -> list[Term]:
    """c log ν − c log 2 = c log(ν/2)."""
    logarithms = [(term, factor) for term in terms for factor in term.factors if is_call(factor, "log")]
    partners = {
        Term(t.body / log, t.indices): (t, log.operands[0])
        for t, log in logarithms
        if roles(log) == {"param"}
    }
    for term, logarithm in logarithms:
        for sign in (1, -1) if logarithm.operands[0].is_number else ():
            rest = Term(sign * term.body / logarithm, term.indices)
            partner, value = partners.get(rest, (None, None))
            if partner in terms and term in terms:
                joined = call("log", apply("group", value) * logarithm.operands[0] ** sign)
                terms[terms.index(partner)] = Term(rest.body * joined, term.indices)
                terms.remove(term)
    return terms


def with_logarithms_shared(terms: list[Term]) -> list[Term]:
    """r log(1 + μ/r) + x log(1 + μ/r) = (r + x) log(1 + μ/r)."""

    def is_coefficient(factor: Expr) -> bool:
        return "latent" not in roles(factor) and not calls(factor)

    def is_worth_sharing(term: Term) -> bool:
        values = (factor.operands[0] for factor in term.factors if is_call(factor, "log"))
        return any(value.is_Add or "latent" in roles(value) for value in values)

    result = [term for term in terms if not is_worth_sharing(term)]
    for family, members in _families(filter(is_worth_sharing, terms), is_coefficient).items():
        sign = -1 if all(member.as_coeff_Mul()[0] < 0 for member in members) else 1
        shared = members[0] if len(members) == 1 else sign * apply("group", sign * Add(*members))
        result.append(Term(shared * family.body, family.indices))
    return result
