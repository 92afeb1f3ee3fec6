"""Lower bounds on c log S that touch at the old parameters, where no term of the sum S can be negative.

If c ≥ 0, Jensen's inequality gives c Σ r log a, where r is the share of the term a in the old S: EM with a
latent that splits the count c among the terms. If c ≤ 0, the tangent line gives c u S, where u is 1 over the
old S: EM with a Gamma latent. Both are without their constants.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from math import inf

from sympy import Add, Expr, Mul, S

from symem.algebra.bounds import is_nonnegative, is_singular
from symem.algebra.construct import apply, opened, rewrite, substitute
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    call,
    calls,
    find,
    free_indices,
    has_params,
    in_order,
    is_call,
    is_condition,
    roles,
    tensors,
)
from symem.algebra.terms import Term, expand
from symem.expectation.complete import with_selectors
from symem.runtime.layout import Domain, Variable


@dataclass(frozen=True)
class Bound:
    """On `count` × log `whole`, or with the tangent on minus that. A share, r or u, has its term."""

    whole: Expr
    count: Expr
    is_tangent: bool
    shares: tuple[tuple[Element, Term], ...]


def with_shares_written_out(expr: Expr, bounds: Sequence[Bound], role: str = "param") -> Expr:
    """In the old parameters, which take that role."""
    known = {share.tensor: (share, part, bound.whole) for bound in bounds for share, part in bound.shares}

    def change(node: Expr) -> Expr:
        if not isinstance(node, Element) or node.tensor not in known:
            return node
        share, part, whole = known[node.tensor]
        value = part.body / call("divisor", whole)
        value = value.xreplace({t: _in_role(t, role) for t in tensors(value) if t.role == "param"})
        return substitute(value, dict(zip(share.indices, node.indices, strict=True)))

    return rewrite(expr, change, lambda node: "share" in roles(node))


def _in_role(param: Tensor, role: str) -> Tensor:
    return Tensor(Variable(param.name, role, param.shape, param.domain))


class Minoriser:
    """`hidden` is the data that may be missing."""

    def __init__(self, earlier: Sequence[Bound], hidden: Collection[Tensor]) -> None:
        self.bounds, self.hidden = list(earlier), hidden

    def bounded(self, terms: Sequence[Term], wanted: Collection[Tensor]) -> list[Term]:
        """The terms, with a bound on each sum that holds one of the `wanted` parameters."""
        kept: list[Term] = []
        counts: dict[Term, list[Expr]] = {}  # by the logarithm, with its conditions
        for term in terms:
            natural = _without_selectors(term)
            logarithm = natural.split(has_params)[0]
            if "row" in calls(term.body) and self._is_wanted(logarithm, wanted):
                shared, count = natural.split(lambda f: has_params(f) or is_condition(f) or is_call(f, "row"))
                counts.setdefault(Term(shared, natural.indices), []).append(count)
            else:
                kept.append(term)
        for term, parts in counts.items():
            merged = Add(*parts)
            for count in [merged] if _sign(merged, term) else parts:
                if sign := _sign(count, term):
                    kept += self.bounded(with_selectors(self._bound(term, sign * count, sign < 0)), wanted)
                else:
                    kept += with_selectors([Term(count * term.body, term.indices)])
        return expand(kept)

    def _is_wanted(self, logarithm: Expr, wanted: Collection[Tensor]) -> bool:
        if not is_call(logarithm, "log") or "latent" in roles(logarithm):
            return False
        (whole,) = logarithm.operands
        is_a_sum = whole.is_Add or is_call(whole, "total")
        is_known = tensors(whole).isdisjoint(self.hidden) and not tensors(whole).isdisjoint(wanted)
        return (
            is_a_sum and is_known and all(_is_nonnegative(part.body, part) for part in _summands(whole, ()))
        )

    def _bound(self, term: Term, count: Expr, is_tangent: bool) -> list[Term]:
        logarithm, guard = term.split(has_params)
        whole, weight = logarithm.operands[0], guard * apply("group", count)
        parts = list(_summands(whole, term.indices))
        shares = [
            (self._share(whole, own, term, is_tangent), own)
            for own in ([Term(S.One)] if is_tangent else parts)
        ]
        self.bounds.append(Bound(whole, count, is_tangent, tuple(shares)))
        if is_tangent:
            return expand(
                Term(-weight * shares[0][0] * p.body, term.indices + p.indices)
                for p in parts
                if has_params(p.body)
            )
        return expand(Term(weight * share * _logarithm(p), term.indices + p.indices) for share, p in shares)

    def _share(self, whole: Expr, part: Term, term: Term, is_tangent: bool) -> Element:
        outer = [index for index in term.indices if index in free_indices(whole)]
        indices = (*outer, *in_order(part.indices))
        name = f"#share {len(self.bounds)} {part.body}"
        shape = tuple(index.size for index in indices)
        return Tensor(Variable(name, "share", shape, Domain("nonnegative", 0, inf if is_tangent else 1)))[
            indices
        ]


def _logarithm(part: Term) -> Expr:
    """Of the factors that hold parameters. It keeps the conditions if it may have no value outside them."""
    logarithm = apply("log", part.split(has_params)[0])
    is_sure = all(isinstance(node.args[-1], Element) for node in find(logarithm, is_singular))
    return logarithm if is_sure else part.split(is_condition)[0] * logarithm


def _summands(whole: Expr, taken: Sequence[Index]) -> Iterator[Term]:
    """Sums of parameters are opened. A product with one that is a sum of others stays a product."""
    for part in Add.make_args(whole):
        own, rest = Term(part).split(has_params)
        if own.is_Add or is_call(own, "total"):
            avoid = [*taken, *free_indices(whole)]
            body, indices = (own, ()) if own.is_Add else opened(own, avoid)
            for inner in _summands(body, [*avoid, *indices]):
                yield Term(rest * inner.body, indices + inner.indices)
        else:
            yield Term(part)


def _without_selectors(term: Term) -> Term:
    """Σₖ [e = k] F(k) = F(e), where the data gives e."""
    for factor in (factor for factor in term.factors if is_call(factor, "eq")):
        place, index = factor.operands
        is_data = bool(tensors(place)) and "latent" not in roles(place)
        if (
            index in term.indices
            and is_data
            and place.func is Element
            and place.tensor.domain.size == index.size
        ):
            others = tuple(other for other in term.indices if other != index)
            return _without_selectors(Term(substitute(term.body / factor, {index: place}), others))
    return term


def _sign(count: Expr, term: Term) -> int:
    """1 if the count cannot be negative where the term's conditions hold, -1 if not positive, or else 0."""
    return next((sign for sign in (1, -1) if _is_nonnegative(sign * count, term)), 0)


def _is_nonnegative(product: Expr, term: Term) -> bool:
    """Where the term's conditions hold."""
    gaps = [f.operands[1] - f.operands[0] for f in term.factors if is_call(f, "le", "lt")]
    doubtful = (factor.as_base_exp()[0] for factor in Mul.make_args(product) if not is_nonnegative(factor))
    return all(any(is_nonnegative(base - gap) for gap in gaps) for base in doubtful)
