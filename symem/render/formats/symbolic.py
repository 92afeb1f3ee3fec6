"""Printed formulas in index form as plain SymPy expressions, with indices that count from 0."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import starmap
from typing import Any

import sympy
from sympy import Basic, Expr

from symem.algebra.functions import GLYPHS
from symem.algebra.nodes import Index, Size, Tensor
from symem.render.formula import (
    INFINITY,
    Big,
    Formula,
    Number,
    Op,
    Symbol,
    Words,
    descend,
    is_op,
    parts,
)
from symem.render.names import Names
from symem.render.writing.notation import Notation


def _chained(relation: Callable[[Expr, Expr], Basic]) -> Callable[..., Basic]:
    return lambda *sides: sympy.And(*map(relation, sides, sides[1:]))


def _entry(array: Any, *places: Expr) -> Expr:
    if not isinstance(array, sympy.Tuple):
        return sympy.matrices.expressions.matexpr.MatrixElement(array, *places)
    cases = [(item, sympy.Eq(places[0], code)) for code, item in enumerate(array[:-1])]
    return sympy.Piecewise(*cases, (array[-1], True))


def _indicator(holds: Basic) -> Expr:
    if isinstance(holds, sympy.Eq):
        return sympy.KroneckerDelta(*holds.args)
    return sympy.Piecewise((1, holds), (0, True))


OPERATIONS: dict[str, Callable[..., Any]] = {
    "plus": sympy.Add,
    "minus": lambda x: -x,
    "times": sympy.Mul,
    "over": lambda x, y: x / y,
    "power": sympy.Pow,
    "mod": sympy.Mod,
    "abs": sympy.Abs,
    "inverse": sympy.Inverse,
    "det": sympy.Determinant,
    "entry": _entry,
    "tuple": sympy.Tuple,
    "indicator": _indicator,
    "if": lambda then, holds, otherwise: sympy.Piecewise((then, holds), (otherwise, True)),
    "sigmoid": lambda x: 1 / (1 + sympy.exp(-x)),
    "expect": sympy.Function("E"),
    "integral": lambda body, *limits: sympy.Integral(body, limits),
    **dict.fromkeys(["and", "list"], sympy.And),
    "or": sympy.Or,
    "not": sympy.Not,
    **{
        name: getattr(sympy, name)
        for name in ("exp", "log", "sqrt", "sin", "cos", "atan2", "sign", "floor", "polygamma", "factorial")
    },
    **{
        name: _chained(relation)
        for name, relation in zip(
            "=≠<≤>≥", (sympy.Eq, sympy.Ne, sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge), strict=True
        )
    },
}


class Symbolic:
    """A variable keeps its name from the spec. The derivation's own symbols spell out their letters."""

    def __init__(self, notation: Notation) -> None:
        self.notation = notation
        self._name = Names((), [*notation.model.tensors, *notation.model.declarations.sizes]).of_symbol

    def __call__(self, formula: Formula) -> Any:
        if isinstance(formula, Number):
            return sympy.Rational(*formula.value.as_integer_ratio())
        if isinstance(formula, Symbol):
            return self._symbol(formula)
        if isinstance(formula, Big):
            assert formula.low is not None and formula.high is not None
            limits = self(formula.index), self(formula.low), self(formula.high)
            return (sympy.Sum if formula.name == "sum" else sympy.Product)(self(formula.body), limits)
        assert isinstance(formula, Op)
        head, *others = formula.operands
        if formula.name == "apply":
            assert isinstance(head, Symbol)
            glyph = GLYPHS.get(head.meaning) if isinstance(head.meaning, str) else None
            function = glyph.sympy if glyph else sympy.Function(self._name(head))
            return function(*map(self, (*head.subscripts, *others)))
        if formula.name == "array":
            assert isinstance(head, Symbol) and isinstance(head.meaning, Index)
            row, column, entry = map(self, formula.operands)
            size = self.size(head.meaning)
            bound = {index: sympy.Dummy(index.name) for index in (row, column)}  # safe from the user's `subs`
            return sympy.FunctionMatrix(
                size, size, sympy.Lambda(tuple(bound.values()), entry.xreplace(bound))
            )
        return OPERATIONS[formula.name](*map(self, formula.operands))

    def size(self, index: Index) -> Expr:
        size = self.notation.size(index.size)
        return size.xreplace({name: sympy.Symbol(name.name) for name in size.atoms(Size)})

    def _symbol(self, symbol: Symbol) -> Expr:
        if symbol.meaning == sympy.pi or symbol == INFINITY:
            return sympy.oo if symbol == INFINITY else sympy.pi
        places = tuple(map(self, symbol.subscripts))
        if isinstance(symbol.meaning, Tensor) and symbol.meaning.values is not None:
            return _looked_up(symbol.meaning.values, places)
        if isinstance(symbol.meaning, Tensor) and (
            members := self.notation.model.layout.packed.get(symbol.meaning.name)
        ):
            cells = [
                sympy.IndexedBase(name)[places[:-1]] if places[:-1] else sympy.Symbol(name)
                for name in members
            ]
            return _looked_up(tuple(cells), places[-1:])
        return (
            sympy.IndexedBase(sympy.Symbol(self._name(symbol)))[places]
            if places
            else sympy.Symbol(self._name(symbol))
        )

    def definitions(self, formulas: Iterable[Formula]) -> dict[Expr, Expr]:
        """The equations that have an index form, with all but the recursions written into one another."""
        cases: dict[Expr, list[tuple[Expr, Basic]]] = {}
        for formula in formulas:
            main, *aside = parts(formula, "remark")
            sides = parts(main, "=")
            if len(sides) > 1 and all(map(_has_index_form, (*descend(sides[0]), *descend(sides[-1])))):
                holds = (
                    self(parts(aside[0], "phrase")[1]) if aside and is_op(aside[0], "phrase") else sympy.true
                )
                cases.setdefault(self(sides[0]), []).append((self(sides[-1]), holds))
        found = {left: sympy.Piecewise(*pieces) for left, pieces in cases.items()}
        for base in dict.fromkeys(left.base for left in found if isinstance(left, sympy.Indexed)):
            own = {left: right for left, right in found.items() if getattr(left, "base", None) == base}
            if not any(right.has(base) for right in own.values()):
                found = {left: _written_in(right, base, own) for left, right in found.items()}
        return found


def _written_in(expr: Expr, base: sympy.IndexedBase, definitions: dict[Expr, Expr]) -> Expr:
    def value(use: sympy.Indexed) -> Expr:
        terms = []
        for left, right in definitions.items():
            summed = {index for big in right.atoms(sympy.Sum, sympy.Product) for index in big.variables}
            apart = {index: sympy.Dummy(index.name) for index in summed & use.free_symbols}
            pairs = list(zip(left.indices, use.indices, strict=True))
            cases = [(own, place) for own, place in pairs if not own.is_Symbol]
            own_value = right.xreplace(apart | {own: place for own, place in pairs if own.is_Symbol})
            if right.has(sympy.oo, -sympy.oo):  # 0 times it would have no value
                terms.append(sympy.Piecewise((own_value, sympy.And(*starmap(sympy.Eq, cases))), (0, True)))
            else:
                terms.append(sympy.Mul(*starmap(sympy.KroneckerDelta, cases), own_value))
        return sympy.Add(*terms)

    return expr.xreplace({use: value(use) for use in expr.atoms(sympy.Indexed) if use.base == base})


def _has_index_form(part: Formula) -> bool:
    if isinstance(part, Op):
        return part.name in (*OPERATIONS, "apply", "array")
    return not (
        isinstance(part, Words)
        or getattr(part, "bold", False)
        or (isinstance(part, Big) and part.low is None)
    )


def _looked_up(values: Any, places: tuple[Expr, ...]) -> Expr:
    if not places:
        return values
    entries = (_looked_up(entry, places[1:]) for entry in values)
    return sympy.Add(*(sympy.KroneckerDelta(places[0], code) * entry for code, entry in enumerate(entries)))
