"""Expressions of the algebra as printed formulas.

Beside the engine's own calls it reads `sum` (terms whose expectation is meant), `expect`, `exponential`,
`density` (a named one, and its arguments) and `known` (a latent that an expectation is given).
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from typing import Any

from sympy import Expr, pi

from symem.algebra.construct import opened
from symem.algebra.functions import GLYPHS, function
from symem.algebra.nodes import (
    SYMMETRIC,
    Binder,
    Call,
    Element,
    Index,
    Size,
    call,
    calls,
    free_indices,
    in_order,
    is_call,
    is_condition,
    is_local,
    range_of,
    tensors,
)
from symem.algebra.terms import Term
from symem.render.formula import (
    ONE,
    OPEN,
    Formula,
    Op,
    Symbol,
    all_of,
    label,
    minus,
    number,
    op,
    over,
    parts,
    plus,
    relation,
    shifted,
    transposed,
)
from symem.render.writing.base import BaseWriter
from symem.render.writing.functions import LOGARITHMS, antilog, is_factorial
from symem.render.writing.matrices import Axes, is_array, terms_of
from symem.render.writing.merging import with_logarithms_shared
from symem.render.writing.products import write_exponential
from symem.render.writing.sums import as_residual, by_parameter, write_sum

COMPARISONS = {"eq": "=", "ne": "≠", "lt": "<", "le": "≤"}
MIRRORED = {"<": ">", "≤": "≥"}


class Writer(BaseWriter):
    def opening(self, shape: Expr, *exprs: Expr) -> tuple[Writer, Axes]:
        """The last axes of `shape` that all of `exprs` can leave open, and a writer for the other indices."""
        own = shape.indices if isinstance(shape, Element) else ()
        indices = [index for place in (*own, shape, *exprs) for index in in_order(free_indices(place))]
        wanted = tuple(i for i in own if isinstance(i, Index) and self.notation.is_coordinate(i))[-2:]
        choices = (wanted[first:] for first in range(len(wanted)))
        axes = next(
            (a for a in choices if all(e == 0 or is_array(e, a, self.notation.is_coordinate) for e in exprs)),
            (),
        )
        return self.binding(*(index for index in indices if index not in axes)), axes

    def equation(self, *sides: Expr, shape: Expr | None = None) -> Op:
        writer, axes = self.opening(sides[0] if shape is None else shape, *sides)
        return op("=", *(writer.formula(side, axes) for side in sides))

    def formula(self, expr: Expr, axes: Axes = ()) -> Formula:
        if expr.is_Rational:
            return number(Fraction(expr.p, expr.q))
        if not (expr.is_Add or expr.is_Mul or expr.is_Pow or is_call(expr, "total")):
            return self.atom(expr, axes)
        if (
            expr.is_Add
            and not calls(expr)
            and {part.as_coeff_Mul()[0].q for part in expr.args} == {2}
            and not any(map(is_local, expr.args))
        ):
            return over(self.formula(2 * expr, axes), number(2))
        terms = terms_of(expr, [*self.letters, *axes])
        terms = sorted(terms, key=by_parameter(self.notation)) if len(terms) > 2 else terms
        return write_sum(replace(self, expects=False), terms, axes, as_residual(terms), has_events=False)

    def terms(self, terms: Iterable[Term], axes: Axes = ()) -> Formula:
        return write_sum(
            self, with_logarithms_shared(list(terms)), axes, by_parameter(self.notation), has_events=True
        )

    def condition(self, expr: Expr, conjunction: str = "and") -> Formula:
        if is_call(expr, "known"):
            return self.variable(expr.operands[0])
        if expr.is_Mul and (is_condition(expr) or "known" in calls(expr)):
            return all_of([self.condition(part) for part in expr.args], conjunction)
        if is_call(expr, "or", "not"):
            return op(expr.name, *map(self.condition, expr.operands))
        if not is_call(expr, *COMPARISONS):
            return op("≠", self.formula(expr), number(0))
        (left, right), name = expr.operands, COMPARISONS[expr.name]
        is_constant = not free_indices(left) and not tensors(left) and not right.is_number
        if is_constant or (name in MIRRORED and self._is_drawn(right) and not self._is_drawn(left)):
            left, right, name = right, left, MIRRORED.get(name, name)
        labels = left.tensor.domain.labels if isinstance(left, Element) else ()
        if right.is_Integer and 0 <= right < len(labels) and self.notation.textbook:
            return op(name, self.formula(left), label(labels[right]))
        return relation(name, self.formula(left), self.formula(right))

    def _is_drawn(self, expr: Expr) -> bool:
        return isinstance(expr, Element) and bool(self.notation.model.draws_of(expr.tensor))

    def variable(self, cell: Expr) -> Formula:
        """The symbol of a cell. As a number, a category that counts from 1 would be that symbol less 1."""
        formula = self.formula(cell)
        return parts(formula, "plus")[0] if isinstance(cell, Element) else formula

    def atom(self, expr: Expr, axes: Axes = ()) -> Formula:
        """One factor, as the array that leaves `axes` open."""
        if isinstance(expr, Element):
            return self._element(expr, axes)
        if isinstance(expr, Index):
            return shifted(self.letters[expr], -self.notation.origin(expr.size))
        if isinstance(expr, Size):
            return Symbol(self.notation.letter(expr.name), expr)
        if expr == pi:
            return self.circle()
        if is_call(expr, *LOGARITHMS):
            return op("log", self.formula(antilog(expr)))
        if isinstance(expr, Call):
            return self._call(expr, axes)
        return (
            self.formula(expr, axes) if expr.args or expr.is_Rational else number(Fraction(str(expr.evalf())))
        )

    def circle(self) -> Symbol:
        return replace(self.notation.named("circle", "π PI"), meaning=pi)

    def special(self, name: str, *arguments: Formula) -> Formula:
        """A special function under its usual letter. That of Bessel has its order for a subscript."""
        usual, spelled, *_ = GLYPHS[name]
        letter = self.notation.named(name, f"{usual} {spelled}").letter
        head = Symbol(replace(letter, upright=len(letter.text) > 1), name, arguments[:-1])
        return op("apply", head, arguments[-1])

    def _element(self, element: Element, axes: Axes) -> Formula:
        """Indices past the shape are the arguments of a function, and those short of it stay open."""
        tensor = element.tensor
        pairs = list(zip(element.indices, tensor.shape, strict=False))
        subscripts = [OPEN if place in axes else self.subscript(place, size) for place, size in pairs]
        while subscripts and subscripts[-1] == OPEN:
            subscripts.pop()
        if tensor.values is not None and self.notation.textbook and tensor.name not in self.notation.tables:
            if not axes and len(tensor.shape) == len(set(tensor.values)) == 1:
                return _tabulated(tensor.values[0])
            table = _tabulated(tensor.values)
            table = op("entry", table, *subscripts) if subscripts else table
            return (
                table
                if tuple(place for place in element.indices if place in axes) == axes
                else transposed(table)
            )
        is_bold = bool(axes) or len(pairs) < len(tensor.shape)
        letter = self.notation.letter(tensor.name)
        symbol = Symbol(letter, tensor, tuple(subscripts), is_bold, self.iterations.get(tensor.name))
        if tensor.name in self.notation.stands_for:
            return self.notation.stands_for[tensor.name](symbol)
        if arguments := element.indices[len(pairs) :]:
            return op("apply", symbol, *map(self.formula, arguments))
        is_symmetric = tensor.domain.symmetric or tensor.domain.kind == SYMMETRIC
        if tuple(place for place in element.indices if place in axes) != axes and not is_symmetric:
            return transposed(symbol)
        return symbol if is_bold else shifted(symbol, -self.notation.origin(range_of(element)))

    def _matrix(self, matrix: Binder) -> Formula:
        body, axes = opened(matrix, self.letters)
        if self.notation.textbook and (body == 0 or is_array(body, axes, self.notation.is_coordinate)):
            return self.formula(body, axes)
        within = self.binding(*axes)
        if len(axes) == 1:
            return op("entry", within.formula(body), within.letters[axes[0]])
        return op("array", *(within.letters[axis] for axis in axes), within.formula(body))

    def _call(self, expr: Call, axes: Axes) -> Formula:
        name, (first, *others) = expr.name, expr.operands
        if name == "group":
            return self.formula(first, axes)
        if name == "sum":
            return replace(self, expects=True).terms(terms_of(first, [*self.letters, *axes]), axes)
        if name == "density":
            arguments = (
                self._matrix(each) if is_call(each, "matrix") else self.formula(each) for each in others
            )
            return op("apply", self.formula(first), *arguments)
        if name == "expect":
            return self.expectation(self.formula(first, axes))
        if name == "exponential" or (
            name == "exp" and is_call(first, "total") and is_call(first.body, "log")
        ):
            return write_exponential(self, terms_of(first, list(self.letters)))
        if name in ("inv", "det"):
            matrix = op("inverse" if name == "inv" else name, self._matrix(first))
            size = first.indices[0].size
            places = [OPEN] * (len(axes) == 1) + [
                self.subscript(place, size) for place in others if place not in axes
            ]
            return op("entry", matrix, *places) if places else matrix
        if name == "tr":
            return op("tr", self._matrix(first))
        if name == "gamma" and is_factorial(first):
            return self.formula(first - 1) if first == 3 else op("factorial", self.formula(first - 1))
        if name == "diagonal":
            return (
                op("inverse", self.diagonal(first.base, others[0]))
                if first.is_Pow
                else self.diagonal(first, others[0])
            )
        if is_condition(expr):
            return self._indicator(expr, axes)
        if spelled_out := function(name).spelled_out:
            return self.formula(spelled_out(*expr.operands))
        if name == "floor" and isinstance(-first, Element) and (-first).tensor.domain.discrete:
            return self.formula(first)
        if name == "polygamma" and first == 0:
            return self._call(call("digamma", *others), axes)
        if name == "if":
            return op("if", self.formula(others[0]), self.condition(first), self.formula(others[1]))
        if name == "pick":
            return op("entry", op("tuple", *map(self.formula, others)), self.formula(first))
        operands = map(self.formula, expr.operands)
        return self.special(name, *operands) if name in GLYPHS else op(name, *operands)

    def diagonal(self, entry: Element, axis: Index) -> Formula:
        vector = self.atom(entry, (axis,))
        if (
            isinstance(vector, Symbol)
            and entry.indices[-1] == axis
            and (letter := self.notation.capital(entry.tensor))
        ):
            return op("diag", vector, replace(vector, letter=letter))
        return op("diag", vector)

    def _indicator(self, expr: Call, axes: Axes) -> Formula:
        if len(axes) == 2:
            return replace(
                self.notation.named("identity", "I Id"), meaning=("identity", axes[0].size), bold=True
            )
        if axes:
            place = self.subscript(expr.operands[1], axes[0].size)
            return replace(
                self.notation.named("unit", "e δ"),
                meaning=("unit", axes[0].size),
                bold=True,
                subscripts=(place,),
            )
        value, state = expr.operands if expr.name == "eq" else (expr, expr)
        if isinstance(value, Element) and value.tensor.domain.kind == "binary" and state in (0, 1):
            return self.atom(value) if state == 1 else plus(ONE, minus(self.atom(value)))
        return op("indicator", self.condition(expr))


def _tabulated(values: Any) -> Formula:
    """A table that the spec gave no name."""
    if isinstance(values, tuple):
        return op("tuple", *map(_tabulated, values))
    return number(Fraction(values.p, values.q) if values.is_Rational else Fraction(str(values.evalf())))
