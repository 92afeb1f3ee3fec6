"""Formulas to boxes: the one place that knows where brackets are needed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal

from symem.render.boxes import Box, Fence, Gap, Glyph, Medium, Root, Row, Scripts, Stacked, Tilde, height
from symem.render.formula import (
    RELATIONS,
    Big,
    Formula,
    Number,
    Op,
    Symbol,
    Words,
    has_big,
    is_op,
    is_ratio,
    minus,
    number,
    op,
    parts,
)

FENCES = {"det": "||", "abs": "||", "norm": "‖‖", "floor": "⌊⌋", "tuple": "()", "set": "{}", "interval": "[]"}
LOOSE = ("plus", "minus", "if", "and", "or", "not", "mod", "list", *RELATIONS)
WITHOUT_BRACKETS = ("log", "sin", "cos")
WIDEST_PART = 0.8  # of a line, for what cannot be broken
COMMA, TRANSPOSE = Glyph(",", "sign"), Glyph("⊤", "sign")


@dataclass(frozen=True)
class Layout:
    medium: Medium
    depth: int = 0  # in brackets; a break costs more the deeper it lies
    small: bool = False  # in a script or in running text

    def row(self, formula: Formula) -> Row:
        if isinstance(formula, Number):
            return self._number(formula)
        if isinstance(formula, Words):
            words = [(Glyph(word, "words"),) for word in formula.text.split(" ")]
            return _joined(words, self._gap("word", 6))
        if isinstance(formula, Symbol):
            return self._symbol(formula)
        if isinstance(formula, Big):
            return self._big(formula)
        if formula.name in RELATIONS:
            return _joined(
                map(self.row, formula.operands), self._gap("none", 0), Glyph(formula.name, "relation")
            )
        if formula.name in FENCES:
            return self.fenced(op("list", *formula.operands), FENCES[formula.name])
        special = getattr(self, f"_{formula.name}", None)
        return special(*formula.operands) if special else self._function(formula)

    def fenced(self, formula: Formula, pair: str = "") -> Row:
        inside = replace(self, depth=self.depth + 1).row(formula)
        tall = min(height(inside), 1) if self.small else height(inside)
        left, right = pair or ("[]" if _is_long_sum(formula) else "()")
        return Fence(left, tall, True), *inside, Fence(right, tall, False)

    def _gap(self, kind: str, cost: int) -> Gap:
        return Gap(kind, cost + 2 * self.depth)

    def _script(self, formula: Formula) -> Row:
        return replace(self, small=True).row(formula)

    def _fits(self, row: Row) -> bool:
        return self.medium.length(row) <= WIDEST_PART * self.medium.width

    def _number(self, formula: Number) -> Row:
        top, bottom = formula.value.as_integer_ratio()
        if top < 0:
            return Glyph("−", "sign"), *self.row(minus(formula))
        if is_ratio(formula):
            return self._over(number(top), number(bottom))
        digits, _, exponent = f"{Decimal(top) / Decimal(bottom):.15g}".partition("e")
        if not exponent:
            return (Glyph(digits, "number"),)
        ten = Scripts(Glyph("10", "number"), above=self._script(number(int(exponent))))
        digits = digits.rstrip("0").rstrip(".")
        return (ten,) if digits == "1" else (Glyph(digits, "number"), Glyph("×", "tight"), ten)

    def _symbol(self, symbol: Symbol) -> Row:
        letter = symbol.letter
        glyph = Glyph(letter.text, "bold" if symbol.bold else "upright" if letter.upright else "italic")
        base: Box = Tilde(glyph) if letter.tilde else glyph
        subscripts = [self._script(subscript) for subscript in symbol.subscripts]
        if letter.suffix:
            subscripts.insert(
                0, (Glyph(letter.suffix, "number" if letter.suffix.isdecimal() else "upright"),)
            )
        is_plain = all(len(row) == 1 and _is_one_letter(row[0]) for row in subscripts)
        below = _joined(subscripts) if is_plain else _joined(subscripts, COMMA)
        above = (Glyph("′", "sign"),) * letter.primes + (Glyph("2", "number"),) * letter.squared
        row: Row = (Scripts(base, below, above) if below or above else base,)
        return self._raised(row, self._script(op("tuple", symbol.iteration))) if symbol.iteration else row

    def _raised(self, base: Row, above: Row) -> Row:
        last = base[-1]
        if isinstance(last, Scripts) and last.above:
            tall = height(base)
            return Fence("(", tall, True), *base, Scripts(Fence(")", tall, False), above=above)
        return *base[:-1], replace(last, above=above) if isinstance(last, Scripts) else Scripts(
            last, above=above
        )

    def _base(self, formula: Formula) -> Row:
        is_closed = isinstance(formula, Symbol) or is_op(
            formula, *FENCES, "expect", "apply", "indicator", "array"
        )
        is_digits = isinstance(formula, Number) and formula.value >= 0 and len(self.row(formula)) == 1
        return (
            self.row(formula)
            if is_closed or (is_digits and not is_ratio(formula))
            else self.fenced(formula, "()")
        )

    def _power(self, base: Formula, exponent: Formula) -> Row:
        above = self._script(exponent)
        if self._fits(above + above):
            return self._raised(self._base(base), above)
        return *self._base(base), Glyph("^", "sign"), *self.fenced(exponent)

    def _transpose(self, base: Formula) -> Row:
        return self._raised(self._base(base), (TRANSPOSE,))

    def _inverse(self, base: Formula) -> Row:
        return self._power(base, number(-1))

    def _sqrt(self, body: Formula) -> Row:
        if self.medium.flat:
            return Glyph("√", "sign"), *self._base(body)
        row = self.row(body)
        return (Root(row),) if self._fits(row) else self._power(body, op("over", number(1), number(2)))

    def _plus(self, *terms: Formula) -> Row:
        is_tight = len(terms) == 2 and isinstance(terms[0], Number) and isinstance(minus(terms[1]), Symbol)
        row = self._operand(terms[0], LOOSE[2:])
        for term in terms[1:]:
            is_negative = is_op(term, "minus") or (isinstance(term, Number) and term.value < 0)
            sign = Glyph("−" if is_negative else "+", "tight" if is_tight else "binary")
            row += (self._gap("none", 9 if is_tight else 1), sign)
            row += self._operand(minus(term) if is_negative else term, LOOSE)
        return row

    def _operand(self, formula: Formula, loose: Iterable[str]) -> Row:
        return self.fenced(formula) if is_op(formula, *loose) else self.row(formula)

    def _minus(self, formula: Formula) -> Row:
        return Glyph("−", "sign"), *self._operand(formula, LOOSE)

    def _times(self, *factors: Formula) -> Row:
        row: Row = ()
        for place, factor in enumerate(factors):
            piece = self._factor(factor, is_last=place == len(factors) - 1)
            row += (*self._between(row, piece), *piece)
        return row

    def _factor(self, factor: Formula, is_last: bool) -> Row:
        if isinstance(factor, Op) and factor.name in WITHOUT_BRACKETS and not is_last:
            return self._apply(Words(factor.name), *factor.operands)
        row = self._operand(factor, LOOSE)
        is_slash = (is_op(factor, "over") or is_ratio(factor)) and not isinstance(row[0], Stacked)
        is_negative = isinstance(factor, Number) and factor.value < 0
        runs_on = (isinstance(factor, Big) or is_op(factor, "integral")) and not is_last
        return self.fenced(factor, "()") if is_negative or runs_on or (is_slash and not is_last) else row

    def _between(self, left: Row, right: Row) -> Row:
        if not left:
            return ()
        before, after = _core(left[-1]), _core(right[0])
        if isinstance(after, Glyph) and after.kind == "number":
            return self._gap("none", 4), Glyph("·", "binary")
        if any(isinstance(box, Glyph) and (len(box.text) > 1 or box.text in "𝔼𝕀") for box in (before, after)):
            return (self._gap("thin", 4),)
        is_coefficient = len(left) == 1 and isinstance(left[0], Glyph) and left[0].kind == "number"
        is_pair = isinstance(before, Fence) and isinstance(after, Fence)
        return (self._gap("none" if is_pair or (is_coefficient and height(right) < 3) else "between", 4),)

    def _over(self, top: Formula, bottom: Formula) -> Row:
        if not self.medium.flat and not self.small:
            stacked = Stacked(
                self.row(top), self.row(bottom), isinstance(top, Number) and isinstance(bottom, Number)
            )
            if self._fits((stacked,)):
                return (stacked,)
        left = self._operand(top, (*LOOSE, "over"))
        right = self._operand(bottom, (*LOOSE, "over", "times", *WITHOUT_BRACKETS))
        is_spaced = has_big(bottom) or any(
            isinstance(box, Gap) and box.kind != "none" for box in left + right
        )
        return (
            *left,
            self._gap("none", 0 if is_spaced else 9),
            Glyph("/", "binary" if is_spaced else "sign"),
            *right,
        )

    def _big(self, big: Big) -> Row:
        below, above = self._script(big.index), ()
        if (
            big.low is not None
            and big.high is not None
            and not (big.whole and (self.medium.flat or self.small))
        ):
            below, above = self._script(op("=", big.index, big.low)), self._script(big.high)
        sign = Scripts(Glyph("∑" if big.name == "sum" else "∏", "big"), below, above)
        return sign, Gap("thin"), *self._operand(big.body, LOOSE)

    def _integral(self, body: Formula, variable: Formula, *limits: Formula) -> Row:
        sign = Scripts(Glyph("∫", "big"), *map(self._script, limits))
        differential = self._gap("thin", 6), Glyph("d", "upright"), *self._factor(variable, is_last=True)
        return sign, Gap("thin"), *self._operand(body, LOOSE), *differential

    def _derivative(self, of: Formula, by: Formula) -> Row:
        partial = Glyph("∂", "sign")
        bottom = (partial, *self.row(by))
        is_short = isinstance(of, Symbol)
        top = (partial, *self.row(of)) if is_short else (partial,)
        ratio = (
            (*top, Glyph("/", "sign"), *bottom) if self.medium.flat or self.small else (Stacked(top, bottom),)
        )
        return ratio if is_short else (*ratio, Gap("between"), *self.fenced(of, "[]"))

    def _function(self, formula: Op) -> Row:
        (first, *others), name = formula.operands, Words(formula.name)
        is_simple = isinstance(first, Symbol) or is_op(first, "det", "apply") or isinstance(first, Big)
        is_digits = isinstance(first, Number) and first.value.denominator == 1 and first.value > 0
        if formula.name in WITHOUT_BRACKETS and (is_simple or is_digits):
            return *self.row(name), Gap("thin"), *self.row(first)
        return self._apply(name, first, *others)

    def _apply(self, head: Formula, *arguments: Formula) -> Row:
        return *self.row(head), *self.fenced(op("list", *arguments), "()")

    def _expect(self, value: Formula, given: Formula | None = None) -> Row:
        return Glyph("𝔼", "upright"), *self.fenced(op("given", value, given) if given else value, "[]")

    def _indicator(self, condition: Formula) -> Row:
        return Glyph("𝕀", "upright"), *replace(self, depth=self.depth + 3).fenced(condition, "()")

    def _entry(self, matrix: Formula, *subscripts: Formula) -> Row:
        *row, last = self.fenced(matrix, "()")
        return *row, Scripts(last, self._script(op("list", *subscripts)))

    def _array(self, row_index: Formula, column_index: Formula, entry: Formula) -> Row:
        *row, last = self.fenced(entry, "[]")
        return *row, Scripts(last, self._script(op("list", row_index, column_index)))

    def _stack(self, *pieces: Formula) -> Row:
        """Each piece is given lying down: a scalar, or a transposed vector."""
        return self._transpose(op("tuple", *pieces))

    def _elementwise(self, *factors: Formula) -> Row:
        rows = (self._operand(factor, (*LOOSE, "times")) for factor in factors)
        return _joined(rows, self._gap("none", 4), Glyph("⊙", "binary"))

    def _cross(self, *sizes: Formula) -> Row:
        return _joined(map(self.row, sizes), Glyph("×", "tight"))

    def _given(self, value: Formula, condition: Formula) -> Row:
        return *self.row(value), self._gap("none", 5), Glyph("|", "relation"), *self.row(condition)

    def _list(self, *items: Formula) -> Row:
        return _joined(map(self.row, items), COMMA, self._gap("between", 2))

    def _phrase(self, *items: Formula) -> Row:
        return _joined(map(self.row, items), self._gap("word", 3))

    def _remark(self, formula: Formula, aside: Formula) -> Row:
        return *self.row(formula), self._gap("wide", 0), *replace(self, depth=self.depth + 3).row(aside)

    def _connected(self, word: str, conditions: Iterable[Formula]) -> Row:
        rows = (self._operand(condition, ("and", "or", "if")) for condition in conditions)
        return _joined(rows, self._gap("word", 1), Glyph(word, "words"), Gap("word"))

    def _and(self, *conditions: Formula) -> Row:
        return self._connected("and", conditions)

    def _or(self, *conditions: Formula) -> Row:
        return self._connected("or", conditions)

    def _mod(self, *operands: Formula) -> Row:
        return self._connected("mod", (op("tuple", o) if is_op(o, *LOOSE) else o for o in operands))

    def _if(self, value: Formula, condition: Formula, otherwise: Formula) -> Row:
        first = op("tuple", value) if is_op(value, "if") else value
        return self._phrase(first, Words("if"), condition, Words("else"), otherwise)


def _joined(rows: Iterable[Row], *separator: Box) -> Row:
    return tuple(box for place, row in enumerate(rows) for box in (*(separator if place else ()), *row))


def _core(box: Box) -> Box:
    return _core(box.base) if isinstance(box, Scripts | Tilde) else box


def _is_one_letter(box: Box) -> bool:
    return isinstance(box, Glyph) and len(box.text) == 1 and box.kind != "number"


def _is_long_sum(formula: Formula) -> bool:
    """Square brackets suit a sum of products and functions, and round ones a residual."""
    terms = [parts(term, "minus")[0] for term in parts(formula, "plus")]
    factors = [factor for term in terms for factor in parts(term, "times")]
    return len(terms) > 1 and any(
        isinstance(f, Big) or is_op(f, "log", "plus", "over", "expect") for f in factors
    )
