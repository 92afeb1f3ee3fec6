"""Rewrites that change no value, and keep large offsets from cancelling.

Covariates are taken about their centres: a + b x = level(a + b c) + b (x - c).
Residuals are taken about an anchor θ⁰: r(θ) = r(θ⁰) + (what the parameters have moved since).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from sympy import Add, Expr, Mul, S

from symem.algebra.calculus import degree
from symem.algebra.construct import apply, bind, canonical, rewrite, substitute, total
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    call,
    free_indices,
    has_params,
    in_order,
    is_call,
    is_condition,
    is_local,
    roles,
    tensors,
)
from symem.algebra.terms import Term, expand, is_mixed, sum_of
from symem.expectation.sliding import sliding_cells
from symem.runtime.layout import Axis, Domain, Variable


@dataclass(frozen=True)
class Definition:
    """What `tensor[indices]` stands for."""

    indices: tuple[Index, ...]
    expr: Expr


class Glossary:
    """Tensors that stand for expressions: one for all that differ only in the names of their indices."""

    def __init__(self) -> None:
        self.definitions: dict[Tensor, Definition] = {}
        self._tensors: dict[tuple[str, Expr], Tensor] = {}

    def define(self, role: str, expr: Expr) -> Element:
        form, indices = canonical(expr)
        if (role, form) not in self._tensors:
            shape = tuple(index.size for index in indices)
            tensor = Tensor(Variable(f"#{role} {len(self._tensors)}", role, shape, Domain("real")))
            self._tensors[role, form] = tensor
            self.definitions[tensor] = Definition(indices, expr)
        return self._tensors[role, form][indices]

    def meaning(self, element: Element) -> Expr:
        definition = self.definitions[element.tensor]
        return substitute(definition.expr, dict(zip(definition.indices, element.indices, strict=True)))


class Centring(Glossary):
    """Defines two roles. A `centre` is `mean(feature)` over the rows.

    An `anchor` is `anchor(at, cheap)`: a function `at` of the parameters, taken at θ⁰. Where rounding allows,
    `cheap` takes its place: that is the same for all components, so that they share their features.
    """

    def __init__(self, split_axes: Sequence[Axis]) -> None:
        super().__init__()
        self.split_axes = split_axes

    def centre(self, feature: Expr) -> Expr:
        rows = [index for index in in_order(free_indices(feature)) if index.size in self.split_axes]
        if len(rows) != 1 or "latent" in roles(feature) or not is_local(feature) or is_condition(feature):
            return S.Zero
        if cells := sliding_cells(feature):  # one centre for all windows, which then share their features
            feature = substitute(feature, {cell: cell.tensor[cell.indices[0], S.Zero] for cell in cells})
        return self.define("centre", bind("mean", feature, rows))

    def centred(self, expr: Expr) -> Expr:
        def change(node: Expr) -> Expr:
            return self._centred_sum(_with_gamma_ratio(node)) if node.is_Add else node

        return rewrite(expr, change, is_mixed)

    def _centred_sum(self, affine: Expr) -> Expr:
        intercepts = [part for part in Add.make_args(affine) if _is_real_param(part)]
        if not intercepts:
            return affine
        levels, rest = [], []
        for part in (part for part in Add.make_args(affine) if part not in intercepts):
            terms = _linear_terms(part, affine)
            if not terms:
                rest.append(part)
            for term in map(_with_data_summed, terms):
                feature, slope = term.split(is_local)
                centre = self.centre(feature) if _is_real_param(slope) and not has_params(feature) else S.Zero
                if centre != 0:
                    levels.append(total(slope * centre, *term.indices))
                rest.append(total(slope * apply("group", feature - centre), *term.indices))
        if not levels:
            return affine
        number = intercepts[0].as_coeff_Mul()[0]
        return Add(number * call("level", Add(*(part / number for part in intercepts + levels))), *rest)

    def anchored(self, residual: Expr) -> Expr | None:
        """The residual at the anchor, plus the moves since. None if parameters and rows do not come apart."""
        residual = rewrite(residual, self._with_centred_factors, is_mixed)
        terms = expand(residual, inside=is_mixed, avoid=free_indices(residual))
        if any(is_mixed(factor) for term in terms for factor in term.factors):
            return None
        base = sum_of(term for term in terms if not has_params(term.body))
        level = sum_of(term for term in terms if has_params(term.body) and not is_local(term.body))
        at_anchor, moves, has_level = [base], [], level != 0
        for term in map(_with_data_summed, terms):
            if is_mixed(term.body):
                feature, coefficient = term.split(lambda factor: is_local(factor) or factor.is_number)
                if has_level and "centre" not in roles(feature) and (centre := self.centre(feature)) != 0:
                    level += total(coefficient * centre, *term.indices)
                    feature = call("group", feature - centre)
                anchor = self.define("anchor", call("anchor", coefficient, S.Zero))
                at_anchor.append(total(anchor * feature, *term.indices))
                moves.append(total(call("group", coefficient - anchor) * feature, *term.indices))
        if level != 0:
            origin = self.define("anchor", call("anchor", -level, self.centre(base)))
            at_anchor.append(-origin)
            moves.append(call("group", level + origin))
        return apply("group", Add(*at_anchor)) + Add(*moves)

    def _with_centred_factors(self, product: Expr) -> Expr:
        """(t - m)² as ((t - c) + (c - m))², since t² - 2 t m + m² would cancel where t is far from 0."""
        powers = [factor.as_base_exp() for factor in Mul.make_args(product)]
        sums = {base: power for base, power in powers if base.is_Add and is_mixed(base) and power.is_Integer}
        if sum(power for power in sums.values() if power > 0) < 2:
            return product
        centred = {}
        for base in (base for base in sums if not any(map(is_mixed, base.args))):
            local = Add(*filter(is_local, base.args))
            if (centre := self.centre(local)) != 0:
                centred[base] = call("group", local - centre) + call("group", base - local + centre)
        return Mul(*(centred.get(base, base) ** power for base, power in powers))

    def cheaply(self, expr: Expr) -> Expr:
        """With every anchor at its cheap value."""

        def change(node: Expr) -> Expr:
            is_anchor = isinstance(node, Element) and node.tensor.role == "anchor"
            return self.meaning(node).operands[1] if is_anchor else node

        return rewrite(expr, change, lambda node: "anchor" in roles(node))


def _with_data_summed(term: Term) -> Term:
    """Σₗ [sₗ = sⱼ] vₗ c as c times one feature of row j, and not as a feature for each l."""
    inner = [index for index in term.indices if index not in free_indices(term.split(has_params)[0])]
    own, rest = term.split(lambda factor: not free_indices(factor).isdisjoint(inner))
    if not inner or not is_mixed(term.body) or not is_local(own) or "latent" in roles(own):
        return term
    return Term(rest * total(own, *inner), tuple(index for index in term.indices if index not in inner))


def _with_gamma_ratio(parts: Add) -> Expr:
    """lgamma(a + b) - lgamma(a) as one function of a: apart, they cancel where a parameter is large."""
    gammas = [part for part in parts.args if is_call(part, "lgamma") and has_params(part)]
    for top, bottom in product(gammas, (-part for part in parts.args if is_call(-part, "lgamma"))):
        step = top.operands[0] - bottom.operands[0]
        if not has_params(step):
            return parts - top + bottom + call("log_rising", step, bottom.operands[0])
    return parts


def _is_real_param(expr: Expr) -> bool:
    found = expr.as_coeff_Mul()[1]
    real = isinstance(found, Element) and (found.tensor.role, found.tensor.domain.kind) == ("param", "real")
    return real and not is_local(found)


def _linear_terms(part: Expr, whole: Expr) -> list[Term]:
    params = [tensor for tensor in tensors(part) if tensor.role == "param"]
    if not is_mixed(part) or degree(part, params) != 1:
        return []
    return expand(part, inside=is_mixed, avoid=free_indices(whole))
