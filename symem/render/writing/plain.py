"""Terms as a reader thinks of them: one sequence, no missing cell, and sums that have been merged."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import apply, canonical, rename, rewrite, size_value, substitute, without_deltas
from symem.algebra.nodes import (
    Call,
    Element,
    Index,
    Size,
    Tensor,
    call,
    calls,
    elements,
    free_indices,
    fresh_indices,
    has_unknowns,
    in_order,
    is_a_vector,
    is_call,
    is_condition,
    is_local,
    range_of,
    roles,
    tensors,
)
from symem.algebra.terms import Term, expand, sum_of
from symem.expectation.truncation import is_trial, recorded_name, truncation_of
from symem.model.packing import FEWEST_PACKED
from symem.render.formula import Letter
from symem.render.writing.merging import merged, with_opposites_merged
from symem.render.writing.notation import Notation
from symem.render.writing.tidying import tidied, with_codes_settled
from symem.runtime.layout import SEQUENCES, Variable

MARKS = ("row", "seen", "weight")


@dataclass(frozen=True)
class Range:
    """The values of a summed index. Both limits are included, and None is the end of the axis."""

    index: Index
    low: Expr | None = None
    high: Expr | None = None

    def limits(self, notation: Notation) -> tuple[Expr, Expr]:
        return self.low or S.Zero, notation.size(self.index.size) - 1 if self.high is None else self.high


def in_one_sequence(tensor: Tensor) -> Tensor:
    if tensor.shape[:1] != (SEQUENCES,):
        return tensor
    return Tensor(Variable(tensor.name, tensor.role, tensor.shape[1:], tensor.domain))


def rejected(trial: Element, notation: Notation) -> Element:
    """The expected number of draws that truncation threw away before the one that was recorded."""
    return with_standing_latents(trial, "m ν r", "weight", notation)


def with_standing_latents(trial: Element, preferred: str, role: str, notation: Notation) -> Element:
    """A quantity of one truncation. It depends on the latents that are not drawn again."""
    node = notation.rejections[trial.tensor]
    branch, conditions = truncation_of(trial.tensor, notation.model)
    settled = [_fixed_by(condition.guard) for condition in conditions]
    standing = [
        substitute(
            other.tensor[other.element.indices[: len(other.places)]],
            dict(zip(node.plates, trial.indices, strict=True)),
        )
        for other in sorted(
            node.context, key=lambda other: (not other.tensor.domain.finite, recorded_name(other.tensor.name))
        )
        if not is_trial(other.tensor)
        and not all(recorded_name(other.tensor.name) in names for names in settled)
    ]
    standing = [unmarked(cell, notation) for cell in standing]
    shape = [*trial.tensor.shape, *filter(None, map(range_of, standing))]
    return notation.invent((trial.tensor, preferred), shape, preferred, role)[(*trial.indices, *standing)]


def _fixed_by(guard: Expr) -> set[str]:
    equations = (part.operands for part in Mul.make_args(guard) if is_call(part, "eq"))
    return {left.tensor.name for left, right in equations if isinstance(left, Element) and right.is_number}


def unmarked(expr: Expr, notation: Notation) -> Expr:
    def change(node: Expr) -> Expr:
        if is_call(node, *MARKS) or (is_call(node, "eq") and range_of(node.operands[0]) == SEQUENCES):
            return S.One
        if is_call(node, "position", "length"):
            return (
                node.operands[0] if node.name == "position" else size_value(notation.model.layout.rows or 0)
            )
        if (
            node.is_Pow
            and node.exp == 2
            and is_call(node.base, "group")
            and _is_backward(node.base.operands[0])
        ):
            return call("group", -node.base.operands[0]) ** 2
        if is_call(node, "agrees") and all(is_call(pin, "only_if") for pin in node.operands):
            return _in_agreement(*node.operands)
        if is_call(node, "or") and node.operands[0] == node.operands[1]:
            return node.operands[0]
        if (
            is_a_vector(node)
            and len(node.operands) > FEWEST_PACKED
            and not has_unknowns(node)
            and notation.textbook
        ):
            return _named_vector(node, "x u v", notation)
        if notation.textbook and (entry := _as_a_list(node)):
            return _named_vector(entry, notation.design_letter(entry.operands[1:]), notation)
        if isinstance(node, Element) and node.tensor.role == "share":
            letters = "r ρ q s" if node.tensor.domain.high == 1 else "u v λ"
            return notation.invent(node.tensor, node.tensor.shape, letters, "weight")[node.indices]
        if is_call(node, "unseen"):
            return rejected(node.operands[0], notation)
        if isinstance(node, Element) and node.tensor.shape[:1] == (SEQUENCES,):
            return in_one_sequence(node.tensor)[node.indices[1:]]
        return node

    def is_marked(node: Expr) -> bool:
        in_sequences = any(SEQUENCES in (tensor.name, *tensor.shape) for tensor in tensors(node))
        is_plain = calls(node).isdisjoint([*MARKS, "position", "length", "unseen", "agrees", "pick"])
        return in_sequences or "share" in roles(node) or not is_plain or {"group", "eq"} <= calls(node)

    return rewrite(expr, change, is_marked).xreplace({size_value(SEQUENCES): S.One})


def _as_a_list(node: Expr) -> Call | None:
    """[a = 0] + x [a = 1] is the entry a of the list (1, x)."""
    if not is_call(node, "group") or not node.operands[0].is_Add or has_unknowns(node) or not is_local(node):
        return None
    items: dict[Expr, Expr] = {}
    axes = set()
    for part in node.operands[0].args:
        unit, item = Term(part).split(lambda f: is_call(f, "eq") and isinstance(f.operands[0], Index))
        if not is_call(unit, "eq") or not unit.operands[1].is_Integer:
            return None
        axes.add(unit.operands[0])
        items[unit.operands[1]] = items.get(unit.operands[1], S.Zero) + item
    axis = axes.pop()
    if axes or not isinstance(axis.size, int) or "latent" in roles(node):
        return None
    entry = call("pick", axis, *(items.get(S(place), S.Zero) for place in range(axis.size)))
    return entry if is_a_vector(entry) else None


def _named_vector(entry: Call, preferred: str | Letter, notation: Notation) -> Element:
    form, indices = canonical(entry)
    order = sorted(indices, key=lambda i: (i == entry.operands[0], i.size not in notation.model.split_axes))
    tensor = notation.invent(
        form, [index.size for index in order], preferred, "data" if is_local(entry) else "constant"
    )
    if not any(symbol.tensor == tensor for symbol in notation.vectors):
        notation.vectors[tensor[tuple(order)]] = entry
    return tensor[tuple(order)]


def _in_agreement(first: Expr, second: Expr) -> Expr:
    """Two values for one latent, each under its own condition, are equal where both conditions hold."""
    (one, value), (other, rival) = first.operands, second.operands
    both = with_codes_settled(one * other)
    return apply("or", apply("not", both), apply("eq", value, rival))


def _is_backward(residual: Expr) -> bool:
    """Whether a residual is written μ − x."""
    parts = (part.as_coeff_Mul() for part in Add.make_args(residual))
    return {sign for sign, body in parts if isinstance(body, Element) and is_local(body)} == {-1}


def plain(terms: Iterable[Term], notation: Notation, by_latents: bool = False) -> list[Term]:
    """With `by_latents`, a latent is a subscript, and not an indicator that a sum runs over."""
    bare = (
        Term(unmarked(t.body, notation), tuple(i for i in t.indices if i.size != SEQUENCES)) for t in terms
    )

    def normal(terms: Iterable[Term]) -> list[Term]:
        tidy = (_carried_out(tidied(term, notation.textbook), notation, by_latents) for term in terms)
        return list(map(_standard, expand(tidy, inside=lambda expr: False)))

    return merged(with_opposites_merged(normal(_without_support(term, notation) for term in bare), normal))


def summed(terms: Iterable[Term], notation: Notation) -> Expr:
    """The terms as one factor, in which every function of the latents means its expectation."""
    expr = sum_of(plain(terms, notation))
    return call("sum", expr) if "latent" in roles(expr) or "total" in calls(expr) else apply("group", expr)


def range_within(term: Term, index: Index, known: Iterable[Index]) -> tuple[Range, Term]:
    """The limits that a term's guards put on an index, and the term without those guards."""
    limits: dict[int, Expr] = {}
    kept = []
    for factor in term.factors:
        gap = factor.operands[1] - factor.operands[0] if is_call(factor, "le") else S.Zero
        gap = index - S.One if factor == call("ne", index, S.Zero) else gap
        side = gap.coeff(index)
        limit = index - gap / side if side in (1, -1) else None
        if limit is not None and side not in limits and _stays_on_axis(limit, side, index, known):
            limits[side] = limit
        else:
            kept.append(factor)
    return Range(index, limits.get(1), limits.get(-1)), Term(Mul(*kept), term.indices)


def _stays_on_axis(limit: Expr, side: int, index: Index, known: Iterable[Index]) -> bool:
    offset, start = limit.as_coeff_Add()
    ends = [other for other in known if other.size == index.size]
    if side == 1:
        return bool(offset >= 0) and (start in (0, *ends) or isinstance(start, Size))
    return (start == size_value(index.size) and bool(offset < 0)) or (start in ends and bool(offset <= 0))


def _without_support(term: Term, notation: Notation) -> Term:
    """A draw lies in its support, so the terms of its density need not say so."""

    def forms(expr: Expr) -> set[Expr]:
        return {canonical(unmarked(factor, notation))[0] for factor in Mul.make_args(expr)} - {S.One}

    for draw in notation.supported:
        if "require" not in calls(term.body) and forms(draw.guard) <= forms(term.body):
            support = forms(draw.support)
            term = Term(term.split(lambda factor: canonical(factor)[0] in support)[1], term.indices)  # noqa: B023
    return term


def _carried_out(term: Term, notation: Notation, by_latents: bool) -> Term:
    """Sums that pick one element, as Σᵥ [x = v] f(v) = f(x), or that only count."""
    term = Term(*without_deltas(term.body, term.indices))
    for factor in (factor for factor in term.factors if is_call(factor, "eq")):
        for index, value in (factor.operands, factor.operands[::-1]):
            if (
                index not in term.indices
                or index in free_indices(value)
                or ("latent" in roles(value) and not by_latents)
            ):
                continue
            if range_of(value) == index.size or value == size_value(index.size) - 1:
                others = tuple(other for other in term.indices if other != index)
                return _carried_out(
                    Term(substitute(term.body / factor, {index: value}), others), notation, by_latents
                )
    if notation.textbook and (neighbour := _at_a_neighbour(term)):
        return _carried_out(neighbour, notation, by_latents)
    for index in term.indices:
        span, rest = range_within(term, index, ())
        if index not in free_indices(rest.body):
            low, high = span.limits(notation)
            others = tuple(other for other in term.indices if other != index)
            return _carried_out(
                Term(rest.body * apply("group", high - low + 1), others), notation, by_latents
            )
    return term


def _at_a_neighbour(term: Term) -> Term | None:
    """Σₖ [x = k + 1] f(k) = [x ≥ 1] f(x − 1), where the axes of x and k differ by a number."""
    tested = (cell for factor in term.factors if is_condition(factor) for cell in elements(factor))
    in_tests = frozenset().union(*map(free_indices, tested))  # the guard might come too late for these
    for factor in (factor for factor in term.factors if is_call(factor, "eq")):
        gap = factor.operands[0] - factor.operands[1]
        for index in (
            index for index in term.indices if index not in in_tests and gap.coeff(index) in (1, -1)
        ):
            value = index - gap / gap.coeff(index)
            shift, code = value.as_coeff_Add()
            if "latent" in roles(code) or (size := range_of(code)) is None:
                continue
            excess = size_value(size) + shift - size_value(index.size)
            if excess.is_Integer and isinstance(size, str):
                above = apply("le", -shift, code) if shift < 0 else S.One
                below = apply("le", code, size_value(size) - 1 - excess) if excess > 0 else S.One
                body = above * below * substitute(term.body / factor, {index: value})
                return Term(body, tuple(other for other in term.indices if other != index))
    return None


def _standard(term: Term) -> Term:
    """The term under names of its indices that its like terms share."""
    own = in_order(term.indices)
    names = fresh_indices((index.size for index in own), free_indices(term.body).difference(own))
    return Term(rename(term.body, dict(zip(own, names, strict=True))), names)
