"""Printed formulas in index form as plain SymPy expressions, with indices that count from 0."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import sympy
from sympy import Basic, Expr

from symem.algebra.nodes import Index, Size, Tensor
from symem.render.formula import INFINITY, Big, Formula, Letter, Number, Op, Symbol, Words, descend
from symem.render.greek import GREEK_NAMES
from symem.render.notation import Notation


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
    **{"or": sympy.Or, "not": sympy.Not},
    **{
        name: getattr(sympy, name)
        for name in ("exp", "log", "sqrt", "sin", "cos", "atan2", "sign", "floor", "polygamma")
    },
    **{
        name: _chained(relation)
        for name, relation in zip(
            "=≠<≤>≥", (sympy.Eq, sympy.Ne, sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge), strict=True
        )
    },
}
FUNCTIONS: dict[object, Callable[..., Expr]] = {
    "gamma": sympy.gamma,
    "digamma": lambda x: sympy.polygamma(0, x),
    "besseli": sympy.besseli,
    "Phi": lambda x: (1 + sympy.erf(x / sympy.sqrt(2))) / 2,
    "phi": lambda x: sympy.exp(-(x**2) / 2) / sympy.sqrt(2 * sympy.pi),
}


class Symbolic:
    """A variable keeps its name from the spec. The derivation's own symbols spell out their letters."""

    def __init__(self, notation: Notation) -> None:
        self.notation = notation
        self._names: dict[object, str] = {}
        self._taken = {*notation.model.tensors, *notation.model.declarations.sizes}

    def _name(self, symbol: Symbol) -> str:
        if isinstance(symbol.meaning, Tensor | Size) and not symbol.meaning.name.startswith("#"):
            return symbol.meaning.name
        key = symbol.meaning if isinstance(symbol.meaning, Tensor) else symbol.letter
        if key not in self._names:
            name = _spelled(symbol.letter)
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self._names[key] = name
        return self._names[key]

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
            function = FUNCTIONS.get(head.meaning) or sympy.Function(self._name(head))
            return function(*map(self, (*head.subscripts, *others)))
        if formula.name == "array":
            assert isinstance(head, Symbol) and isinstance(head.meaning, Index)
            row, column, entry = map(self, formula.operands)
            size = self.size(head.meaning)
            return sympy.FunctionMatrix(size, size, sympy.Lambda((row, column), entry))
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
        return (
            sympy.IndexedBase(sympy.Symbol(self._name(symbol)))[places]
            if places
            else sympy.Symbol(self._name(symbol))
        )

    def definitions(self, formulas: Iterable[Formula]) -> dict[Expr, Expr]:
        """The equations that have an index form, each with the earlier ones that are not recursions written in."""
        found: dict[Expr, Expr] = {}
        for formula in formulas:
            formula = (
                formula.operands[0]
                if isinstance(formula, Op) and formula.name == "remark" and not _has_words(formula)
                else formula
            )
            if isinstance(formula, Op) and formula.name == "=":
                left, right = formula.operands[0], formula.operands[-1]
                if all(map(_has_index_form, (*descend(left), *descend(right)))):
                    found[self(left)] = self(right)
        return found


def _has_words(formula: Formula) -> bool:
    return any(isinstance(part, Words) for part in descend(formula))


def _has_index_form(part: Formula) -> bool:
    if isinstance(part, Op):
        return part.name in (*OPERATIONS, "apply", "array")
    return not (
        isinstance(part, Words)
        or getattr(part, "bold", False)
        or (isinstance(part, Big) and part.low is None)
    )


def _spelled(letter: Letter) -> str:
    return (
        GREEK_NAMES.get(letter.text, letter.text)
        + letter.suffix
        + "tilde" * letter.tilde
        + "prime" * letter.primes
    )


def _looked_up(values: Any, places: tuple[Expr, ...]) -> Expr:
    if not places:
        return values
    entries = (_looked_up(entry, places[1:]) for entry in values)
    return sympy.Add(*(sympy.KroneckerDelta(places[0], code) * entry for code, entry in enumerate(entries)))
