"""Sums whose terms are 0 but on a list of pairs of two indices. They cost those pairs, and not all pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from sympy import Add, Expr, Mul, S

from symem.algebra.bounds import is_nonnegative
from symem.algebra.construct import apply, canonical, opened, rebuilt, substitute, total
from symem.algebra.nodes import (
    Call,
    Element,
    Index,
    Tensor,
    call,
    elements,
    free_indices,
    fresh_indices,
    has_params,
    is_call,
    range_of,
    roles,
)
from symem.algebra.terms import Term
from symem.model.factors import Model
from symem.model.relations import Relation, find_relation
from symem.program.lookups import LookupCompiler
from symem.program.routine import PAIRS
from symem.program.sliding import with_sum_inside, with_sum_outside
from symem.program.values import BLOCK, DATA, NONE, Value, runtime
from symem.runtime.layout import Domain


@dataclass(frozen=True)
class PairList:
    """The runtime's `Pairs`, as an axis. `ends` has the left index and the right one of each pair."""

    pairs: Value
    ends: tuple[Element, Element]

    @property
    def index(self) -> Index:
        return self.ends[0].indices[0]


@dataclass(frozen=True)
class Support:
    """The pairs of two indices outside which some terms are 0, and what is `known` on them."""

    listed: PairList
    indices: tuple[Index, ...]
    known: dict[Expr, Expr]


@dataclass(frozen=True)
class Shares:
    """A matrix that is `cell` × `scale` on its pairs. `links` pairs each left index with those cells."""

    cell: Element
    scale: Tensor
    links: Value


class PairCompiler(LookupCompiler):
    def __init__(self, model: Model, data: Value = DATA) -> None:
        super().__init__(model, data)
        self.sparse: dict[Tensor, tuple[PairList, Element]] = {}  # matrices, each with its filled cells
        self._lists: dict[Expr, tuple[PairList, tuple[int, ...]]] = {}  # by condition
        self._axes: dict[Value, Index] = {}  # of the lists
        self._filtered: dict[object, tuple[PairList, PairList, Value]] = {}  # a list, a wider one, its mask
        self._shares: dict[Tensor, Shares] = {}
        self.has_pairs = False

    def _total(self, body: Expr, indices: tuple[Index, ...]) -> Value:
        factors = Mul.make_args(Term(body).without("row"))
        for with_a_sum in (with_sum_outside, with_sum_inside):
            if (rest := with_a_sum(self, Mul.make_args(body), indices)) is not None:
                return self.array(rest)
        support = self._filled_cells(body, indices)
        if not support and (relation := find_relation(factors, indices, self.model.layout.rows)):
            support = self.related(relation)
        return self._over_pairs(support, factors, indices) if support else super()._total(body, indices)

    def _called(self, expr: Call) -> Value:
        """What the condition of a list has computed on a wider list is not computed again."""
        if expr.name == "has_cell":
            parts = [*map(self.array, (*expr.operands, call("cell_of", *expr.operands)))]
            return self.broadcast("has_cell", partial(runtime, "has_cell"), parts)
        for index in (index for index in free_indices(expr) if index.size in self._filtered):
            listed, near, holds = self._filtered[index.size]
            ends = dict(zip(listed.ends, near.ends, strict=True))
            wide = substitute(expr, {index: listed.index}).xreplace(ends)
            if free_indices(wide) == {near.index} and canonical(wide)[0] in self.values:
                return self.call(expr.name, "where_it_holds", [self.array(wide), holds], [index])
        return super()._called(expr)

    def sparse_matrix(self, listed: PairList, values: Value, indices: Sequence[Index]) -> Element:
        """An element that stands for the matrix with those values on the pairs."""
        whole = self.named(listed.pairs.method("dense", values).on(indices))
        self.sparse[whole.tensor] = listed, self.named(values.on([listed.index]))
        return whole

    def shares_of_a_table(self, support: Support, score: Expr) -> tuple[Element, Expr] | None:
        """The softmax over each row's pairs, and its log total, if the score is that of a table's cell."""
        (row, _), listed = support.indices, support.listed
        parts = {part: substitute(part, {listed.ends[0]: row}) for part in Add.make_args(score)}
        of_pairs = [part for part, own in parts.items() if listed.index in free_indices(own)]
        logarithm = _looked_up(of_pairs[0]) if len(of_pairs) == 1 else S.Zero
        cell = logarithm.operands[0] if is_call(logarithm, "log") else None
        if not (isinstance(cell, Element) and cell.tensor.role == "param" and is_nonnegative(cell)):
            return None
        if self.model.layout.rows in cell.tensor.shape or any(
            has_params(place) or free_indices(place) != {listed.index} for place in cell.indices
        ):
            return None
        axes = fresh_indices(cell.tensor.shape)
        links = self.held(
            "links", listed.pairs.method("to_cells", [*map(self.array, cell.indices)], self.shape(axes))
        )
        lines = runtime("Lines", self.source(cell.tensor).method("ravel"))
        evidence = self.named(self.emit("evidence", links.method("sum_over", 1, 1, lines), [row]))
        scale = self.named(self.array(1 / call("divisor", evidence))).tensor
        matrix = self.sparse_matrix(listed, self.array(cell * scale[listed.ends[0]]), support.indices)
        self._shares[matrix.tensor] = Shares(cell, scale, links)
        return matrix, call("log", evidence) + Add(*(parts[part] for part in parts if part not in of_pairs))

    def _shares_by_cell(
        self, support: Support, factors: Sequence[Expr], summed: Sequence[Index]
    ) -> Value | None:
        """Their totals are the table times one product over the links."""
        matrix = next((f for f in factors if isinstance(f, Element) and f.tensor in self._shares), None)
        if matrix is None or matrix not in support.known or not set(support.indices) <= set(summed):
            return None
        shares, (row, member) = self._shares[matrix.tensor], support.indices
        selectors, rest = Term(Mul(*factors) / matrix).split(_is_selector)
        chosen = {
            self.on_pairs(support, f.operands[0]): f.operands[1] for f in Mul.make_args(selectors) if f != 1
        }
        axes = [chosen[place] for place in shares.cell.indices if place in chosen]
        if not len({*axes}) == len(shares.cell.indices) == len(Mul.make_args(selectors)) or free_indices(
            rest
        ) - {row}:
            return None
        weights, table = self.array(rest * shares.scale[row]), self.source(shares.cell.tensor)
        totals = self.named(self.emit("totals", shares.links.method("totals_in", table, weights), axes))
        return self.array(total(totals, *(index for index in summed if index not in (row, member))))

    def is_sparse(self, tensor: Tensor) -> bool:
        return tensor in self.sparse or tensor.name in self.model.layout.sparse

    def _filled_cells(self, body: Expr, summed: Sequence[Index]) -> Support | None:
        for cell in elements(body, self.is_sparse):
            is_plain = len(free_indices(cell).intersection(cell.indices, free_indices(body))) == 2
            if (
                is_plain
                and not set(cell.indices).isdisjoint(summed)
                and substitute(body, {cell: S.Zero}) == 0
            ):
                if cell.tensor not in self.sparse or not self._is_open(self.sparse[cell.tensor][0]):
                    self.sparse[cell.tensor] = self._loaded(cell)
                listed, values = self.sparse[cell.tensor]
                return Support(listed, cell.indices, {cell: values})
        return None

    def _is_open(self, listed: PairList) -> bool:
        """Whether the region that made it has not ended."""
        return listed.ends[0].tensor in self.arrays

    def _loaded(self, cell: Element) -> tuple[PairList, Element]:
        name = cell.tensor.name
        matrix = BLOCK.method("matrix", name) if self.program.depth else self.data.attribute("arrays")[name]
        pairs, values = self.program.assign([f"cells_{name}", name], runtime("filled_cells", matrix))
        listed = self._listed(pairs, cell.indices)
        return listed, self.named(values.on([listed.index]))

    def _listed(self, pairs: Value, indices: Sequence[Index]) -> PairList:
        index = self._axes.setdefault(pairs.on(()), Index(f"{PAIRS}{next(self._serials)}", 0))
        self.has_pairs, self.sizes[index.size] = True, runtime("len", pairs)
        left, right = (
            self.named(pairs.attribute(side).on([index]), Domain("category", 0, size=own.size))
            for side, own in zip(("left", "right"), indices, strict=True)
        )
        return PairList(pairs, (left, right))

    def related(self, relation: Relation) -> Support:
        form, order = canonical(Mul(*relation.conditions))
        if form not in self._lists or not self._is_open(self._lists[form][0]):
            owner, member = relation.indices
            rows = self.model.layout.rows
            indices = (member, owner) if member.size == rows != owner.size else (owner, member)
            keys = self.full(self.array(relation.key), [member])
            limits = [self.full(self.array(limit), [owner]) for limit in (relation.low, relation.high)]
            within = runtime("pairs_within", keys, *limits, indices.index(member))
            within = replace(within, depth=max(within.depth, min(self.program.depth, 1)))
            near = self._listed(self.once("near", within, ()), indices)
            holds = self.condition(self.on_pairs(Support(near, indices, {}), Mul(*relation.conditions)))
            listed = self._listed(self.held("pairs", near.pairs.method("where", holds)), indices)
            self._filtered[listed.index.size] = listed, near, holds
            self._lists[form] = listed, tuple(map(order.index, indices))
        listed, places = self._lists[form]
        return Support(
            listed, tuple(order[place] for place in places), dict.fromkeys(relation.conditions, S.One)
        )

    def on_pairs(self, support: Support, expr: Expr) -> Expr:
        """With the index of the pairs in place of their two. What needs only one is computed for that one."""
        ends = dict(zip(support.indices, support.listed.ends, strict=True))

        def visit(node: Expr) -> Expr:
            own = free_indices(node).intersection(ends)
            if node in support.known or not own:
                return support.known.get(node, node)
            if len(own) == 1 and not _is_selector(node):
                return substitute(node if isinstance(node, Element | Index) else self._table(node), ends)
            return self._dots(support, node) or rebuilt(node, visit, free_indices(expr).union(ends))

        return visit(expr)

    def _table(self, expr: Expr) -> Element:
        return self.named(self.full(self.array(expr), self.ordered(free_indices(expr))))

    def _dots(self, support: Support, expr: Expr) -> Element | None:
        """Σₖ f(i, k) g(j, k), with no array for each pair and k."""
        if not is_call(expr, "total") or free_indices(expr) != set(support.indices):
            return None
        body, inner = opened(expr)
        first, second = Term(body).split(lambda factor: support.indices[0] in free_indices(factor))
        if support.indices[1] in free_indices(first) or any(map(_is_selector, Mul.make_args(body))):
            return None
        sides = zip((first, second), support.indices, strict=True)
        dots = support.listed.pairs.method("dots", *(self.lines(f, (*inner, i)) for f, i in sides))
        return self.named(self.once("dots", dots, [support.listed.index]))

    def _over_pairs(self, support: Support, factors: Sequence[Expr], summed: Sequence[Index]) -> Value:
        if (totals := self._shares_by_cell(support, factors, summed)) is not None:
            return totals
        both = [factor for factor in factors if free_indices(factor) >= set(support.indices)]
        apart = Term(Mul(*(factor for factor in factors if factor not in both)))
        plain, others = Term(Mul(*both)).split(lambda factor: len(free_indices(factor)) == 2)
        # Several sums share the part that varies, and the rest is kept from pass to pass.
        parts = Term(plain).split(lambda factor: has_params(factor) or bool(roles(factor) & {"saved", "old"}))
        values = Mul(*(self.named(self.array(self.on_pairs(support, part))) for part in parts if part != 1))
        for side in (1, 0):
            index, other = support.indices[side], support.indices[1 - side]
            own, rest = apart.split(lambda factor, index=index: index in free_indices(factor))  # type: ignore[misc]
            if index in summed and others == 1 and not any(map(_is_selector, Mul.make_args(own))):
                lead = self.ordered(free_indices(own) - {index})
                table = NONE if own == 1 else self.lines(own, (*lead, index))
                sums = support.listed.pairs.method("sum_over", side, self.array(values), table)
                sums = self.named(self.once("over_pairs", sums, (*lead, other)))
                return self.array(total(sums * rest, *(each for each in summed if each != index)))
        ends = zip(support.listed.ends, support.indices, strict=True)
        kept = Mul(*(apply("eq", end, index) for end, index in ends if index not in summed))
        rest = Mul(*(self.on_pairs(support, factor) for factor in Mul.make_args(apart.body * others)))
        inner = (index for index in summed if index not in support.indices)
        return self.array(total(values * rest * kept, support.listed.index, *inner))


def _looked_up(expr: Expr) -> Expr:
    """Σₖ [place = k] f(k) as f(place)."""
    body, indices = opened(expr) if is_call(expr, "total") else (expr, ())
    selectors = [factor for factor in Mul.make_args(body) if _is_selector(factor)]
    places = {index: place for place, index in (factor.operands for factor in selectors)}
    is_plain = all(range_of(place) == index.size for index, place in places.items())
    has_each = len(selectors) == len(indices) and set(places) == set(indices)
    return substitute(body / Mul(*selectors), places) if is_plain and has_each else expr


def _is_selector(expr: Expr) -> bool:
    return is_call(expr, "eq") and isinstance(expr.operands[1], Index)
