"""The expectation over a latent whose moments are printed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from symem.algebra.nodes import Tensor
from symem.render.formula import (
    ONE,
    OPEN,
    Formula,
    Letter,
    Symbol,
    is_negative,
    is_op,
    minus,
    number,
    op,
    over,
    parts,
    plus,
    shifted,
    times,
    transposed,
)
from symem.render.names import spelled
from symem.render.textbook.expressions import helper
from symem.render.textbook.monomials import CONSTANT, Monomial, degree, expanded
from symem.render.textbook.places import Place, Places, Stated, stated_in
from symem.render.textbook.points import as_function
from symem.render.textbook.trees import (
    SCALAR,
    NotCovered,
    axis_of,
    mapped,
    shape_of,
    subscripted,
    substituted,
    tensor_of,
)


class Moments:
    def __init__(self, places: Places) -> None:
        self.places = places
        self._symbols: dict[Hashable, Symbol] = {}

    def define(self, left: Formula) -> Formula:
        """What stands in code for the left side of a printed moment."""
        value, *given = parts(left, "expect")
        (at,), cells = set(self.places.latents(value).values()), list(self.places.latents(value))
        if _has_own_axes(cells[0]):
            return self._of_feature(value, at, stated_in(given), is_new=True)
        as_columns: dict[Formula, Formula] = {transposed(cell): cell for cell in cells}
        (monomial,) = expanded(substituted(value, as_columns), cells.__contains__)
        place, key = self._anchored(monomial, at)
        # A vector along the rows is printed by its entries.
        own = [index for cell in cells if not cell.bold for index in cell.subscripts[len(place) :]]
        if key not in self._symbols:
            axes = list(map(axis_of, own)) or shape_of(value)
            self._symbols[key] = self.places.new_quantity(_name(value, cells), at, axes, "moment")
        return self.places.quantity(self._symbols[key], at, place, stated_in(given), *own)

    def mean(self, value: Formula, at: int, stated: Stated) -> Formula:
        cells, count = self.places.cells(value, at), len(self.places.stages[at].plates)
        if _has_own_axes(cells[0]):
            return self._of_feature(value, at, stated)
        order = degree(value, cells.__contains__)
        if order == 1:
            means = (self._moment(frozenset([(c, 1)]), at, stated, *c.subscripts[count:]) for c in cells)
            return substituted(value, dict(zip(cells, means, strict=True)))
        if all(shape_of(cell) == SCALAR and len(cell.subscripts) == count for cell in cells):
            terms = expanded(value, cells.__contains__).items()
            return plus(
                *(c if key == CONSTANT else _scaled(c, self._moment(key, at, stated)) for key, c in terms)
            )
        if order != 2:
            raise NotCovered("the expectation of a function of a vector")
        return self._of_vectors(value, at, stated)

    def _of_feature(self, value: Formula, at: int, stated: Stated, is_new: bool = False) -> Formula:
        """A function of a simplex or a matrix is linear in its logarithm, log determinant or inverse."""
        functions, cell = list[str](), value
        while is_op(cell, "log", "det", "inverse"):
            functions, cell = [*functions, cell.name], cell.operands[0]  # type: ignore[union-attr]
        if cell not in self.places.cells(value, at):
            return mapped(
                value,
                lambda part: self._of_feature(part, at, stated) if self.places.cells(part, at) else part,
            )
        assert isinstance(cell, Symbol) and isinstance(cell.meaning, Tensor)
        key, count = (at, *functions), len(self.places.plates(at))
        if is_new and key not in self._symbols:
            axes = () if "det" in functions else cell.meaning.shape[count:]
            name = "_".join(["mean", *functions, spelled(cell.letter)])
            self._symbols[key] = self.places.new_quantity(name, at, axes, "moment")
        if key not in self._symbols:
            raise NotCovered("an expectation that is none of the printed moments")
        return self.places.quantity(
            self._symbols[key], at, cell.subscripts[:count], stated, *cell.subscripts[count:]
        )

    def _of_vectors(self, value: Formula, at: int, stated: Stated) -> Formula:
        place, lags = self.places.lags(self.places.cells(value, at), at)
        now = subscripted(next(iter(lags)), *place)
        if shape_of(now)[1] or max(lags.values()) > 1:
            raise NotCovered("the expectation of a function of a matrix")
        cells = [now, subscripted(now, *place[:-1], shifted(place[-1], -1))] if any(lags.values()) else [now]
        monomials: list[Monomial] = [frozenset([(cell, power)]) for power in (1, 2) for cell in cells]
        monomials += [frozenset((cell, 1) for cell in cells)] * (len(cells) - 1)
        moments = [self._moment(monomial, at, stated) for monomial in monomials]
        if OPEN not in place and value == times(now, transposed(cells[-1])):
            return moments[-1]
        if OPEN not in place and value == times(cells[-1], transposed(now)):
            return transposed(moments[-1])
        if OPEN not in place and (pair := _outer_factors(value, cells)):
            return self._of_outer_product(*pair, at, stated)
        entries = parts(value, "times") if not is_op(value, "power") else parts(value, "power")[:1] * 2
        if OPEN not in place and len(entries) == 2 and all(e in lags and not e.bold for e in entries):
            own = (entry.subscripts[-1] for entry in sorted(entries, key=lags.__getitem__))  # type: ignore
            return self._moment(monomials[-1], at, stated, *own)
        return helper("expect_pair" if cells[1:] else "expect", as_function(value, cells), *moments)

    def _of_outer_product(self, left: Formula, right: Formula, at: int, stated: Stated) -> Formula:
        """E[(u - a)(v - b)ᵀ] = E[u vᵀ] - E[u] E[v]ᵀ + (E[u] - a)(E[v] - b)ᵀ."""

        def outer_of_means(*sides: Formula) -> Formula:
            first, second = (self.mean(side, at, stated) for side in sides)
            return times(first, transposed(second))

        u, v = (parts(side, "plus")[0] for side in (left, right))
        second = self.mean(times(u, transposed(v)), at, stated)
        return plus(second, minus(outer_of_means(u, v)), outer_of_means(left, right))

    def _anchored(self, monomial: Monomial, at: int) -> tuple[Place, Hashable]:
        """The place of its latest cell, and what all such moments share."""
        place, lags = self.places.lags(
            [c for factor, _ in monomial for c in self.places.cells(factor, at)], at
        )
        marks: dict[Formula, Formula] = {cell: Symbol(Letter(str(lag))) for cell, lag in lags.items()}
        powers: Counter[Formula] = Counter()
        for factor, power in monomial:
            powers[substituted(factor, marks)] += power
        return place, (at, frozenset(powers.items()))

    def _moment(self, monomial: Monomial, at: int, stated: Stated, *own: Formula) -> Formula:
        place, key = self._anchored(monomial, at)
        if key not in self._symbols:
            raise NotCovered("an expectation that is none of the printed moments")
        return self.places.quantity(self._symbols[key], at, place, stated, *own)


def _outer_factors(value: Formula, cells: Sequence[Symbol]) -> tuple[Formula, Formula] | None:
    """u - a and v - b, if it is (u - a)(v - b)ᵀ for two of the cells, and nothing else in it is random."""
    left, *others = parts(value, "times")
    if len(others) != 1 or not is_op(others[0], "transpose"):
        return None
    sides = left, transposed(others[0])
    for first, *offset in (parts(side, "plus") for side in sides):
        if first not in cells or not offset or degree(plus(*offset), lambda s: s.meaning == cells[0].meaning):
            return None
    return sides


def _has_own_axes(cell: Symbol) -> bool:
    return bool((tensor := tensor_of(cell)) and tensor.domain.trailing_axes)


def _scaled(coefficient: Formula, moment: Formula) -> Formula:
    if is_negative(coefficient):
        return minus(times(minus(coefficient), moment))
    return times(coefficient, moment)


def _name(value: Formula, cells: Sequence[Symbol]) -> str:
    u, name = cells[0], spelled(cells[0].letter)
    forms = {
        u: name,
        op("power", u, number(2)): f"{name}2",
        times(u, transposed(u)): name * 2 if len(name) == 1 else f"{name}_outer",
        op("log", u): f"log_{name}",
        op("log", plus(ONE, minus(u))): f"log_1_minus_{name}",
        over(ONE, u): f"inverse_{name}",
    }
    return "E_" + forms.get(value, f"{name}_across" if cells[1:] else f"function_of_{name}")
