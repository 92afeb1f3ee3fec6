"""The exponential of a sum of terms, as the product that a density is: π pʸ (1−p)¹⁻ʸ."""

from __future__ import annotations

from collections.abc import Iterable

from sympy import Expr, Mul, S

from symem.algebra.construct import apply, rename, total
from symem.algebra.nodes import (
    Element,
    call,
    free_indices,
    fresh_indices,
    in_order,
    is_call,
    is_condition,
    is_local,
    node_count,
)
from symem.algebra.terms import Term
from symem.render.formula import ONE, ZERO, Formula, descend, is_op, op, over, power, times
from symem.render.writing.base import BaseWriter
from symem.render.writing.functions import LOGARITHMS, antilog
from symem.render.writing.plain import Range, range_within
from symem.render.writing.sums import write_big

Powers = dict[Expr, Expr]  # the exponent of each base


def write_exponential(writer: BaseWriter, terms: Iterable[Term]) -> Formula:
    products: dict[tuple[Range, ...], Powers] = {(): {}}
    rest = []
    for term in (part for whole in terms for part in _with_logarithms_apart(whole)):
        logarithm = next((f for f in term.factors if is_call(f, *LOGARITHMS, "require")), None)
        if logarithm is None:
            rest += [term] * (term.body != 0)
            continue
        spans, base, exponent = _as_power(writer, term, logarithm)
        powers = products.setdefault(spans, {})
        powers[base] = powers.get(base, S.Zero) + exponent
    if 0 in products[()]:
        return ZERO
    top, bottom = _powers(writer, products.pop(()))
    exponential = op("exp", writer.terms(rest)) if rest else ONE
    repeated = [
        _repeated(writer, spans, powers) for spans, powers in sorted(products.items(), key=_outermost)
    ]
    if any(is_op(part, "exp") for part in descend(bottom)) and rest:  # a softmax stays one fraction
        return times(over(exponential, bottom), top, *repeated)
    return times(over(top, bottom), exponential, *repeated)


def _with_logarithms_apart(term: Term) -> list[Term]:
    """c (log ν − log 2) is two powers."""
    for factor in term.factors:
        if factor.is_Add and all(is_call(part.as_coeff_Mul()[1], "log") for part in factor.args):
            return [Term(term.body / factor * part, term.indices) for part in factor.args]
    return [term]


def _outermost(product: tuple[tuple[Range, ...], Powers]) -> tuple[int, bool]:
    spans, _ = product
    return len(spans), spans[0].low is None


def _as_power(writer: BaseWriter, term: Term, logarithm: Expr) -> tuple[tuple[Range, ...], Expr, Expr]:
    """The ranges of the product that the term is the logarithm of, its base and its exponent."""
    if logarithm.name == "require":
        guard = Term(term.body / logarithm).split(is_condition)[0]
        required = logarithm.operands[0]
        holds = S.One if required in Mul.make_args(guard) else apply("or", apply("not", guard), required)
        term = Term(call("log", holds), term.indices)
        logarithm = term.body
    outer = in_order(index for index in term.indices if index in free_indices(logarithm))
    outer = tuple(sorted(outer, key=lambda index: index.size not in writer.notation.model.split_axes))
    inner = tuple(index for index in term.indices if index not in outer)
    names = fresh_indices((index.size for index in outer), writer.letters)
    renaming = dict(zip(outer, names, strict=True))
    exponent = Term(rename(total(term.body / logarithm, *inner), renaming))
    spans = []
    for index in names:
        span, exponent = range_within(exponent, index, writer.letters)
        spans.append(span)
    base, count = rename(antilog(logarithm), renaming), exponent.body
    if base == 0:  # 0⁰ is 1
        base, count = apply("not", count) if is_condition(count) else apply("eq", count, 0), S.One
    return tuple(spans), base, count


def _repeated(writer: BaseWriter, spans: tuple[Range, ...], powers: Powers) -> Formula:
    within = writer.binding(*(span.index for span in spans))
    formula = over(*_powers(within, powers))
    for span in reversed(spans):
        formula = write_big(within, "product", span, formula)
    return formula


def _powers(writer: BaseWriter, powers: Powers) -> tuple[Formula, Formula]:
    """The numerator and the denominator. Bases with one exponent share it, as in √(2πσ²)."""
    shared: dict[Expr, Expr] = {}
    for base, exponent in sorted(powers.items(), key=_rank):
        below = Term(base).split(lambda factor: factor.is_number)[0].as_numer_denom()[1]
        for part, own in ((base * below, exponent), (below, -exponent)):
            if own != 0 and part != 1:
                shared[own] = shared.get(own, S.One) * part
    top, bottom = [], []
    for exponent, base in shared.items():
        if exponent == 1:
            number, base = base.as_coeff_Mul()
            top += [
                writer.formula(f)
                for f in (number, *sorted(Mul.make_args(base), key=lambda f: _rank((f, S.One))))
            ]
        elif exponent.could_extract_minus_sign() and not exponent.is_Add:
            bottom.append(power(writer.formula(base), writer.formula(-exponent)))
        else:
            top.append(power(writer.formula(base), writer.formula(exponent)))
    return times(*top), times(*bottom)


def _rank(power: tuple[Expr, Expr]) -> tuple[bool, bool, bool, int]:
    base, exponent = power
    is_message = isinstance(base, Element) and base.tensor.role == "scalar"
    return exponent != 1, is_message, is_local(base), node_count(exponent) + node_count(base)
