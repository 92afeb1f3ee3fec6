"""The normal form: a sum of terms, each a product summed over indices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sympy import Add, Expr, Mul, S

from symem.algebra.bounds import is_nonnegative
from symem.algebra.construct import (
    apply,
    multiple,
    opened,
    part_of_product,
    substitute,
    total,
    without_deltas,
)
from symem.algebra.nodes import (
    CONDITIONS,
    Index,
    call,
    calls,
    elements,
    find_calls,
    free_indices,
    has_params,
    has_unknowns,
    is_call,
    is_local,
    roles,
)

MOST_TERMS = 5000
MOST_CONDITIONS = 2  # in a logarithm that is split by them
Test = Callable[[Expr], object]


class TooManyTerms(Exception):
    pass


@dataclass(frozen=True)
class Term:
    body: Expr
    indices: tuple[Index, ...] = ()

    @property
    def factors(self) -> tuple[Expr, ...]:
        return Mul.make_args(self.body)

    @property
    def expr(self) -> Expr:
        return total(self.body, *self.indices)

    def split(self, test: Test) -> tuple[Expr, Expr]:
        """The product of the factors that pass `test`, and that of the others."""
        passed = [factor for factor in self.factors if test(factor)]
        return part_of_product(passed), part_of_product([f for f in self.factors if f not in passed])

    def without(self, *names: str) -> Expr:
        """The body, less the factors that are calls of those names."""
        return self.split(lambda factor: is_call(factor, *names))[1]


def never(expr: Expr) -> bool:
    return False


def sum_of(terms: Iterable[Term]) -> Expr:
    return Add(*(term.expr for term in terms))


def expand(
    source: Expr | Iterable[Term],
    *,
    inside: Test | None = None,
    avoid: Iterable[Index] = (),
    unroll: bool = True,
) -> list[Term]:
    """The terms of a sum, with like terms merged. No summed index is one of `avoid`.

    Sums that hold unknowns are multiplied out, except that a square or a product of two stays a pair of
    `group`s: a residual. With `inside`, just the sums and groups that pass that test are multiplied out.
    With `unroll`, each branch or item of a list that holds unknowns gets terms of its own.
    """
    pending = [Term(part) for part in Add.make_args(source)] if isinstance(source, Expr) else list(source)
    taken = frozenset(avoid)

    def expanded(term: Term) -> Iterator[Term]:
        term = Term(*without_deltas(term.body, term.indices))
        if term.body == 0 or _is_contradictory(term):
            return
        parts = _opened(term, inside, taken) or (_unrolled(term) if unroll else None) or _rewritten(term)
        parts = parts or _multiplied_out(term, inside, taken)
        if not parts:
            yield term
        for part in parts or ():
            yield from expanded(part)

    merged: dict[Expr, tuple[Expr, Term]] = {}
    for count, term in enumerate(found for start in pending for found in expanded(start)):
        if count > MOST_TERMS:
            raise TooManyTerms
        number, body = term.body.as_coeff_Mul()
        key = total(body, *term.indices)
        so_far, first = merged.get(key, (S.Zero, Term(body, term.indices)))
        merged[key] = so_far + number, first
    return [
        Term(multiple(number, term.body), term.indices) for number, term in merged.values() if number != 0
    ]


def _is_contradictory(term: Term) -> bool:
    equations = [f.operands for f in term.factors if is_call(f, "eq") and f.operands[1].is_number]
    return len(dict(equations)) < len(equations)


def _opened(term: Term, inside: Test | None, avoid: frozenset[Index]) -> list[Term] | None:
    if term.body.is_Add:
        return [Term(part, term.indices) for part in term.body.args]
    opens = inside or has_unknowns
    for factor in term.factors:
        if is_call(factor, "total") and (opens(factor) or "row" in calls(factor) or factor == term.body):
            body, indices = opened(factor, [*avoid, *free_indices(term.body), *term.indices])
            return [Term(_replaced(term, factor, body), term.indices + indices)]
    return None


def _rewritten(term: Term) -> list[Term] | None:
    for factor in term.factors:
        if (separated := _separated(factor)) is not None:
            return [Term(_replaced(term, factor, separated), term.indices)]
    return None


def _replaced(term: Term, factor: Expr, replacement: Expr) -> Expr:
    return Mul(replacement, *(kept for kept in term.factors if kept != factor))


def _unrolled(term: Term) -> list[Term] | None:
    """F(a if c else b) = [c] F(a) + [not c] F(b), and likewise for a list, or a condition in a logarithm."""
    for selector, count in _selectors(term.body):
        if free_indices(selector) <= free_indices(term.body):
            cases = [(apply("eq", selector, place), S(place)) for place in range(count)]
            cases = cases or [(selector, S.One), (apply("not", selector), S.Zero)]
            bodies = [holds * substitute(term.body, {selector: case}) for holds, case in cases]
            return [Term(body, term.indices) for body in bodies]
    return None


def _selectors(body: Expr) -> Iterator[tuple[Expr, int]]:
    """What chooses among expressions with unknowns, and from how many items; 0 for a condition."""
    if calls(body).isdisjoint(["if", "pick", "log"]):
        return
    for node in filter(has_unknowns, find_calls(body, "if", "pick", "log")):
        if node.name == "if":
            yield node.operands[0], 0
        elif node.name == "pick":
            yield node.operands[0], len(node.operands) - 1
        elif "matrix" not in calls(node):
            conditions = [inner for inner in find_calls(node, *CONDITIONS) if not has_unknowns(inner)]
            if 0 < len(conditions) <= MOST_CONDITIONS:
                yield conditions[0], 0


def is_mixed(expr: Expr) -> bool:
    """Whether it holds both parameters and rows, and so is neither a coefficient nor a statistic."""
    return has_params(expr) and is_local(expr)


def _separated(factor: Expr) -> Expr | None:
    """A mixed factor as a product or a sum of products of unmixed ones, where an identity gives one."""
    if not is_mixed(factor):
        return None
    base, exponent = factor.as_base_exp()
    if base.is_Mul and exponent.is_number and all(map(is_nonnegative, base.args)):
        return Mul(*(part**exponent for part in base.args))
    if not is_call(base, "exp", "cos", "sin") or any(map(is_mixed, Add.make_args(base.operands[0]))):
        return None
    moving = Add(*(part for part in base.operands[0].args if has_params(part)))
    still = base.operands[0] - moving
    if base.name == "exp":
        if "data" in roles(still):
            return None  # either half could overflow where the whole does not
        return (apply("exp", moving) * apply("exp", still)) ** exponent
    if exponent != 1:
        return None
    sign = -1 if moving.as_coeff_Mul()[0] < 0 else 1
    cosine, sine = apply("cos", sign * moving), sign * apply("sin", sign * moving)
    if base.name == "cos":
        return apply("cos", still) * cosine - apply("sin", still) * sine
    return apply("sin", still) * cosine + apply("cos", still) * sine


def _multiplied_out(term: Term, inside: Test | None, avoid: frozenset[Index]) -> list[Term] | None:
    sums = {}
    for factor in term.factors:
        base, exponent = factor.as_base_exp()
        if inside and is_call(base, "group", "level"):
            base = base.operands[0]
        is_sum = base.is_Add or is_call(base, "total") or base != factor.as_base_exp()[0]
        if is_sum and exponent.is_Integer and exponent > 0 and (inside or has_unknowns)(base):
            sums[factor] = base, exponent
    if not sums:
        return None
    if not inside and sum(exponent for _, exponent in sums.values()) > 1:
        groups = [_as_residual(base) ** exponent for base, exponent in sums.values()]
        return [Term(Mul(*groups, *(f for f in term.factors if f not in sums)), term.indices)]
    factor, (base, exponent) = next(iter(sums.items()))
    rest = _replaced(term, factor, factor.as_base_exp()[0] ** (exponent - 1))
    parts = []
    for part in Add.make_args(base):
        indices: tuple[Index, ...] = ()
        if is_call(part, "total"):
            part, indices = opened(part, [*avoid, *free_indices(term.body), *term.indices])
        parts.append(Term(part * rest, term.indices + indices))
    return parts


def _as_residual(value: Expr) -> Expr:
    """`value` as a number times a group that leads with what is observed: x - mu, never (mu - x)/2."""

    def rank(part: Expr) -> tuple[bool, ...]:
        lagged = any(index.is_Add for found in elements(part) for index in found.indices)
        return not is_local(part), is_local(part) == has_params(part), lagged, has_unknowns(part)

    number = min(Add.make_args(value), key=rank).as_coeff_Mul()[0]
    number = abs(number) if is_nonnegative(value) else number
    return number * call("group", Add(*(part / number for part in Add.make_args(value))))
