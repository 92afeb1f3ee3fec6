"""Sums over rows that look up tables, or add to them. Such a sum is taken in the order that costs least."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sympy import Expr, Mul

from symem.algebra.bounds import is_nonnegative
from symem.algebra.construct import apply, canonical, size_value, substitute, total
from symem.algebra.nodes import (
    Call,
    Element,
    Index,
    Tensor,
    call,
    calls,
    elements,
    free_indices,
    fresh_indices,
    is_call,
    is_local,
    range_of,
    tensors,
)
from symem.algebra.terms import Term
from symem.model.factors import Model
from symem.program.compiler import Compiler
from symem.program.scalars import MARKS, guarded, may_fail
from symem.program.values import DATA, Op, Value, operation, runtime
from symem.program.wording import temporary

SETTLED = {"data", "constant", "table", "centre"}  # the roles of what no iteration changes


@dataclass(frozen=True)
class Lookups:
    """A product as `of_row` × `tables`, where each index of `places` is at the place that the row names."""

    places: dict[Index, Expr]
    tables: Term
    of_row: Expr

    def table_at(self, index: Index) -> tuple[Expr, Expr]:
        return self.tables.split(lambda factor: index in free_indices(factor))

    @property
    def are_two_apart(self) -> bool:
        """Whether there are two places, and no table has both."""
        has_both = (free_indices(factor) >= set(self.places) for factor in self.tables.factors)
        return len(self.places) == 2 and not any(has_both)


class LookupCompiler(Compiler):
    def __init__(self, model: Model, data: Value = DATA) -> None:
        super().__init__(model, data)
        self._partial: set[Tensor] = set()  # tables whose cells need not all be numbers

    def _total(self, body: Expr, indices: tuple[Index, ...]) -> Value:
        factors = [factor for factor in Mul.make_args(body) if not is_call(factor, *MARKS)]
        selectors = [f for f in factors if is_call(f, "eq") and _selects(*f.operands)]
        rows = [index for index in free_indices(body) if index.size == self.model.layout.rows]
        if len(rows) == 1 and (found := self._lookups(factors, selectors, rows[0], indices)):
            in_order = self._over_rows if rows[0] in indices else self._in_each_row
            if (value := in_order(found, rows[0], indices)) is not None:
                return value
        for selector in selectors:
            place, index = selector.operands
            if index in indices:
                rest = self._at(index, place, [factor for factor in factors if factor != selector])
                # The mark keeps the rows in the sum, even if no factor is left that has them.
                marks = call("row", *(i for i in indices if i in free_indices(place)))
                return self.array(total(rest * marks, *(i for i in indices if i != index)))
        scatters = [s for s in selectors if not free_indices(s.operands[0]).isdisjoint(indices)]
        return self._scattered(factors, scatters, indices) if scatters else super()._total(body, indices)

    def _lookups(
        self, factors: Sequence[Expr], selectors: Sequence[Call], row: Index, summed: Sequence[Index]
    ) -> Lookups | None:
        """None where a guard must see the whole product, or a place may lie off its axis."""
        indices = dict(selector.operands for selector in selectors)
        others = [factor for factor in factors if factor not in selectors]
        is_plain = all(free_indices(p) == {row} and range_of(p) == i.size for p, i in indices.items())
        if not selectors and not any(_places(found, row) for found in elements(Mul(*factors))):
            return None
        if not is_plain or len(set(indices.values())) < len(selectors) or guarded(others) != others:
            return None
        tables, of_row, taken = [], [], {*summed, *free_indices(Mul(*factors))}
        for factor in others:
            looked_up = {place for found in elements(factor) for place in _places(found, row)}
            table = factor
            if len(looked_up) == 1:
                (place,) = looked_up
                index = (
                    indices.get(place)
                    or fresh_indices([range_of(place) or 0], taken | {*indices.values()})[0]
                )
                table = substitute(factor, {place: index})
            # A cell that no row reaches must not spoil the sum.
            is_safe = self.is_a_number(table) or not (looked_up or free_indices(table) & {*indices.values()})
            if row in free_indices(table) or not is_safe or (is_local(table) and not _is_stored(table)):
                of_row.append(factor)
            else:
                tables.append(table)
                indices |= {place: index} if table != factor else {}
        product, reached = Mul(*of_row), free_indices(Mul(*tables))
        places = {index: place for place, index in indices.items() if index in reached or index not in summed}
        if not places:
            return None
        for place, index in indices.items():
            product = self._at(index, place, Mul.make_args(product))
        return Lookups(places, Term(Mul(*tables), tuple(i for i in places if i not in taken)), product)

    def _over_rows(self, found: Lookups, row: Index, indices: Sequence[Index]) -> Value | None:
        tables, own = found.tables, free_indices(found.of_row)
        reached = free_indices(tables.body).union(found.places)
        summed = [index for index in (*indices, *tables.indices) if index in reached]
        if found.are_two_apart and own <= {row}:
            sides = [i for i in found.places if i in summed and free_indices(found.table_at(i)[0]) - {i}]
            if sides:
                return self._sparse_product(found, row, sides, summed)
        is_one_table = any(free_indices(each) >= set(found.places) for each in elements(tables.body))
        is_wide = len(reached) > len(found.places) + 1
        is_cheaper = self._is_settled(found.of_row) or (is_wide and len(found.places) == 1)
        if tables.body == 1 or not (
            (is_one_table and is_cheaper) or set(summed).isdisjoint([*found.places, *own])
        ):
            return None
        selectors = Mul(*(call("eq", place, index) for index, place in found.places.items()))
        sums = total(
            selectors * found.of_row, row, *(i for i in indices if i in own and i not in reached and i != row)
        )
        return self.array(total(self.named(self.array(sums)) * tables.body, *summed))

    def _sparse_product(self, found: Lookups, row: Index, sides: list[Index], summed: list[Index]) -> Value:
        """The rows are the filled cells of a matrix, which multiplies the tables of one side."""

        def cost(index: Index) -> tuple[int, int]:
            factors = Mul.make_args(found.table_at(index)[0])
            return len(free_indices(Mul(*factors))), len(factors)

        side = min(sides, key=cost)
        (other,), (table, rest) = set(found.places) - {side}, found.table_at(side)
        lead = [
            index for index in canonical(table)[1] if index != side
        ]  # so that a transpose shares the product
        cells, order = self._cells(found)
        values, lines = (
            self.full(self.array(found.of_row), [row]),
            self.lines(table, (*lead, side)),
        )
        sums = self.once(
            temporary("totals", table),
            cells.method("sum_over", order.index(side), values, lines),
            (*lead, other),
        )
        self.results.add(sums.shape)
        return self.array(total(self.named(sums) * rest, *(index for index in summed if index != side)))

    def _in_each_row(self, found: Lookups, row: Index, indices: Sequence[Index]) -> Value | None:
        """Σₖ f(k, a) g(k, b) at the row's places a and b, with no array for each row and k."""
        inner = self.ordered(index for index in indices if index not in found.places)
        reached = free_indices(found.tables.body)
        is_a_dot = found.are_two_apart and inner and reached == {*inner, *found.places}
        if not is_a_dot or found.of_row != 1 or not set(found.places) <= {*indices, *found.tables.indices}:
            return None
        cells, order = self._cells(found)
        sides = zip(found.table_at(order[0]), order, strict=True)
        dots = cells.method("dots", *(self.lines(table, (*inner, i)) for table, i in sides))
        return self.once(temporary("dots", found.tables.body), dots, [row])

    def lines(self, table: Expr, axes: Sequence[Index]) -> Value:
        return self.once(temporary("lines", table), runtime("Lines", self.full(self.array(table), axes)), ())

    def _cells(self, found: Lookups) -> tuple[Value, list[Index]]:
        order = sorted(found.places, key=lambda index: str(found.places[index]))
        places = (self.array(found.places[index]) for index in order)
        return self.once("cells", runtime("Cells", *places, self.shape(order)), ()), order

    def is_a_number(self, table: Expr) -> bool:
        is_a_logarithm = is_call(table, "log") and is_nonnegative(table.operands[0])
        return self._partial.isdisjoint(tensors(table)) and not may_fail(
            table.operands[0] if is_a_logarithm else table
        )

    def _is_settled(self, expr: Expr) -> bool:
        return all(
            t.role in SETTLED or (t.name.startswith("#array") and not self.arrays[t].varies)
            for t in tensors(expr)
        )

    def _at(self, index: Index, place: Expr, factors: Sequence[Expr]) -> Expr:
        """The product at `index = place`. What is free of the rows is tabulated once, and looked up."""
        selected = {index, *(f.operands[1] for f in factors if is_call(f, "eq") and _selects(*f.operands))}

        def is_table(factor: Expr) -> bool:
            sums_its_rows = "total" in calls(factor) and free_indices(factor).isdisjoint(free_indices(place))
            own = free_indices(factor) & selected  # log(s[a] + s[b]) would be a table of all pairs
            is_small = len(own) == 1 or any(free_indices(each) >= own for each in elements(factor))
            return index in own and is_small and (not is_local(factor) or sums_its_rows)

        tables = [factor for factor in factors if is_table(factor)]
        product = Mul(*(factor for factor in factors if factor not in tables))
        for table in guarded(tables):
            cell = table if isinstance(table, Element) else self.named(self.array(table))
            self._partial |= set() if self.is_a_number(table) else {cell.tensor}
            product *= cell
        if range_of(place) != index.size:
            inside = apply("le", 0, place) * apply("lt", place, size_value(index.size))
            product *= inside * apply("eq", apply("floor", place), place)
        return substitute(product, {index: place})

    def _scattered(
        self, factors: Sequence[Expr], selectors: Sequence[Call], summed: Sequence[Index]
    ) -> Value:
        places = dict(selector.operands[::-1] for selector in selectors)
        used = [call("eq", place, index) for index, place in places.items()]
        rest = Mul(*(factor for factor in factors if factor not in used))
        for index, place in places.items():
            rest = self._at(index, place, Mul.make_args(rest))
        cells = self.ordered(axis for place in places.values() for axis in free_indices(place))
        places |= {axis: axis for axis in cells if axis not in summed}
        inner, targets = [index for index in summed if index not in cells], self.ordered(places)
        indices = tuple(self.aligned(self.array(places[target]), cells) for target in targets)
        lead = self.ordered(free_indices(rest) - set(cells))
        if len(cells) == 1 and not inner and (halves := _as_outer_product(rest, lead)):
            sides = (self.full(self.array(f), (own, *cells)) for f, own in zip(halves, lead, strict=True))
            sums = runtime("scatter_products", *sides, indices, self.shape(targets))
        else:
            values = self.array(total(rest, *inner))
            lead = self.ordered(axis for axis in values.axes if axis not in cells)
            aligned = self.aligned(values, (*lead, *cells))
            sums = operation(Op.SEGMENT_SUM, None, aligned, indices, self.shape(targets))
        self.results.add(tuple(index.size for index in (*lead, *targets)))
        return self.once(temporary("totals", rest), sums, (*lead, *targets))


def _selects(place: Expr, index: Expr) -> bool:
    return isinstance(index, Index) and is_local(place) and index not in free_indices(place)


def _places(element: Element, row: Index) -> list[Expr]:
    """Its indices that the row's data names."""
    pairs = zip(element.indices, element.tensor.shape, strict=True)
    return [
        p for p, size in pairs if p != row and free_indices(p) == {row} and range_of(p) == size != row.size
    ]


def _is_stored(table: Expr) -> bool:
    return calls(table).isdisjoint(["total", "position", "length", "weight", *MARKS])


def _as_outer_product(product: Expr, axes: Sequence[Index]) -> tuple[Expr, Expr] | None:
    """Its factors that have the first of two axes, and the others, if no factor has both."""
    factors = list(Mul.make_args(product))
    if len(axes) != 2 or guarded(factors) != factors or any(free_indices(f) >= set(axes) for f in factors):
        return None
    return Term(product).split(lambda factor: axes[0] in free_indices(factor))
