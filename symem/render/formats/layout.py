"""Formulas to boxes: the one place that knows where brackets are needed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

from symem.render.formats.boxes import (
    Accent,
    Box,
    Fence,
    Gap,
    Glyph,
    Grid,
    Medium,
    Root,
    Row,
    Scripts,
    Stacked,
    height,
)
from symem.render.formats.brackets import ends_in_a_product, is_long_sum
from symem.render.formats.rows import (
    AT_FACTOR,
    AT_RELATION,
    AT_SLASH,
    AT_TERM,
    AT_WORD,
    IN_BRACKETS,
    MINUS,
    NEVER,
    dearer,
    decimal,
    joined,
    lowered,
    multiplied,
    raised,
)
from symem.render.formula import (
    RELATIONS,
    Big,
    Formula,
    Number,
    Op,
    Symbol,
    Words,
    descend,
    has_big,
    is_negative,
    is_op,
    is_ratio,
    minus,
    number,
    op,
    parts,
    power,
    role_of,
    times,
)

FENCES = {"det": "||", "abs": "||", "norm": "‖‖", "floor": "⌊⌋", "tuple": "()", "set": "{}", "interval": "[]"}
INFIXES = {"and": "and", "or": "or", "mod": "mod", "elementwise": "⊙", "cross": "×"}
LOOSEST = ("if", "and", "or", "not", "mod", "elementwise", *RELATIONS)
LOOSE = ("plus", "minus", *LOOSEST)
WITHOUT_BRACKETS = ("log", "sin", "cos")
WIDEST_PART = 0.8  # of a line, for what cannot be broken
SHORT_PART = 0.45  # of a line: brackets round less than this are kept whole
MOST_FILTERS = 3  # under one sum or product, where a line cannot break
COMMA, COLON, SEMICOLON, TRANSPOSE = (Glyph(sign, "sign") for sign in ",:;⊤")


@dataclass(frozen=True)
class Layout:
    medium: Medium
    small: bool = False  # in a script or in running text

    def row(self, formula: Formula) -> Row:
        if isinstance(formula, Number):
            return self._number(formula)
        if isinstance(formula, Words):
            return joined(((Glyph(word, "words"),) for word in formula.text.split(" ")), Gap("word", AT_WORD))
        if isinstance(formula, Symbol):
            return self._symbol(formula)
        if isinstance(formula, Big):
            return self._big(formula)
        if formula.name in RELATIONS:
            sign = Glyph(formula.name, "relation")
            return joined(map(self.row, formula.operands), Gap("none", AT_RELATION), sign)
        if formula.name in FENCES:
            return self._fenced(self._list(*formula.operands), FENCES[formula.name])
        if formula.name in INFIXES:
            return self._infix(formula)
        special = getattr(self, f"_{formula.name}", None)
        return special(*formula.operands) if special else self._function(formula)

    def _fenced(self, inside: Row, pair: str = "()") -> Row:
        is_short = self.medium.length(inside) < SHORT_PART * self.medium.width
        if self.medium.length(inside) > self.medium.width:
            inside = (Gap("none", NEVER), *inside, Gap("none", NEVER))
        tall = min(height(inside), 1) if self.small else height(inside)
        return (
            Fence(pair[0], tall, True),
            *dearer(inside, NEVER if is_short else IN_BRACKETS),
            Fence(pair[1], tall, False),
        )

    def _operand(self, formula: Formula, loose: Iterable[str] = LOOSE) -> Row:
        row = self.row(formula)
        if not is_op(formula, *loose):
            return row
        if not is_long_sum(formula):
            return self._fenced(row)
        neighbours = zip(row, row[1:], strict=False)
        is_outer = any(isinstance(a, Gap) and isinstance(b, Fence) and b.text == "[" for a, b in neighbours)
        return self._fenced(row, "{}" if is_outer else "[]")

    def _script(self, formula: Formula) -> Row:
        return Layout(self.medium, small=True).row(formula)

    def _fits(self, row: Row) -> bool:
        return self.medium.length(row) <= WIDEST_PART * self.medium.width

    def _number(self, formula: Number) -> Row:
        if formula.value < 0:
            return MINUS, *self.row(minus(formula))
        return (
            self._over(*map(number, formula.value.as_integer_ratio()))
            if is_ratio(formula)
            else decimal(formula.value)
        )

    def _symbol(self, symbol: Symbol) -> Row:
        letter = symbol.letter
        kind = "bold" if symbol.bold else "upright" if letter.upright else "italic"
        glyph = Glyph(letter.text, kind, letter.latex)
        base: Box = Accent(glyph, "hat" if letter.hat else "tilde") if letter.tilde or letter.hat else glyph
        suffix = Glyph(letter.suffix, "number" if letter.suffix.isdecimal() else "upright")
        subscripts = [*[(suffix,)] * bool(letter.suffix), *map(self._script, symbol.subscripts)]
        is_plain = all(
            len(row) == 1 and isinstance(row[0], Glyph) and len(row[0].text) == 1 for row in subscripts
        )
        runs_together = bool(letter.suffix) and any(isinstance(s, Number) for s in symbol.subscripts[:1])
        below = joined(subscripts) if is_plain and not runs_together else joined(subscripts, COMMA)
        above = (Glyph("′", "sign"),) * letter.primes + (Glyph("2", "number"),) * letter.squared
        row: Row = (Scripts(base, below, above) if below or above else base,)
        return raised(row, self._script(op("tuple", symbol.iteration))) if symbol.iteration else row

    def _base(self, formula: Formula) -> Row:
        row = self.row(formula)
        is_closed = isinstance(formula, Symbol) or is_op(
            formula, *FENCES, "expect", "apply", "indicator", "array", "diag", "blocks", "part"
        )
        is_digits = len(row) == 1 and isinstance(row[0], Glyph)
        return row if is_closed or is_digits else self._fenced(row)

    def _power(self, base: Formula, exponent: Formula) -> Row:
        above = self._script(exponent)
        if self._fits(above + above):
            return raised(self._base(base), above)
        return *self._base(base), Glyph("^", "sign"), *self._fenced(above)

    def _transpose(self, base: Formula) -> Row:
        return raised(self._base(base), (TRANSPOSE,))

    def _factorial(self, count: Formula) -> Row:
        return *self._base(count), Glyph("!", "sign")

    def _inverse(self, base: Formula) -> Row:
        return self._power(base, number(-1))

    def _sqrt(self, body: Formula) -> Row:
        row = self.row(body)
        if self.medium.flat:
            return Glyph("√", "sign"), *(row if is_op(body, *FENCES) else self._fenced(row))
        return (
            (Root(row),)
            if self._fits(row)
            else raised(self._fenced(row), self._script(op("over", number(1), number(2))))
        )

    def _plus(self, first: Formula, *others: Formula) -> Row:
        is_tight = len(others) == 1 and isinstance(first, Number) and isinstance(minus(others[0]), Symbol)
        row = self._operand(first, LOOSEST)
        for term in others:
            sign = Glyph("−" if is_negative(term) else "+", "tight" if is_tight else "binary")
            size = self._operand(minus(term) if is_negative(term) else term)
            row += (Gap("none", NEVER if is_tight else AT_TERM), sign, *size)
        return row

    def _minus(self, formula: Formula) -> Row:
        return MINUS, *self._operand(formula)

    def _times(self, *factors: Formula) -> Row:
        rows = [
            self._factor(factor, is_last=place == len(factors)) for place, factor in enumerate(factors, 1)
        ]
        return reduce(multiplied, rows)

    def _factor(self, factor: Formula, is_last: bool) -> Row:
        if isinstance(factor, Op) and factor.name in WITHOUT_BRACKETS and not is_last:
            return self._apply(Words(factor.name), *factor.operands)
        row = self._operand(factor)
        is_slash = (is_op(factor, "over") or is_ratio(factor)) and not (
            len(row) == 1 and isinstance(row[0], Stacked)
        )
        runs_on = is_slash or isinstance(factor, Big) or is_op(factor, "integral")
        return self._fenced(row) if row[0] == MINUS or (runs_on and not is_last) else row

    def _over(self, top: Formula, bottom: Formula) -> Row:
        left, right = self.row(top), self.row(bottom)
        stacked = Stacked(left, right, isinstance(top, Number) and isinstance(bottom, Number))
        if not self.medium.flat and not self.small and self._fits((stacked,)):
            return (stacked,)
        is_long = sum(isinstance(box, Gap) for box in left + right) > 3
        is_spaced = is_long or has_big(top) or has_big(bottom)
        # Where a line may break inside the ratio, only brackets show how far each sum reaches.
        runs_on = has_big(bottom) and not self._fits(left + right)
        if is_op(top, *LOOSE, "over") or (runs_on and has_big(top)) or ends_in_a_product(top):
            left = self._fenced(left)
        if is_op(bottom, *LOOSE, "over", "times", *WITHOUT_BRACKETS) or is_ratio(bottom) or runs_on:
            right = self._fenced(right)
        elif has_big(bottom):
            right = dearer(right, NEVER)
        slash = Glyph("/", "binary" if is_spaced else "sign")
        return *left, Gap("none", AT_SLASH if is_spaced else NEVER), slash, *right

    def _big(self, big: Big) -> Row:
        below = self._script(big.index)
        above: Row = ()
        is_implied = big.whole and isinstance(big.high, Symbol | Number)  # unlike a limit of K − 1
        if big.low and big.high and not (is_implied and (self.medium.flat or self.small)):
            below, above = self._script(op("=", big.index, big.low)), self._script(big.high)
        conditions, body = _filtered(big)
        if conditions:
            below, above = (
                (*self._script(big.index), COLON, Gap("word"), *self._script(op("list", *conditions))),
                (),
            )
        sign = Scripts(Glyph("∑" if big.name == "sum" else "∏", "big"), below, above)
        return sign, Gap("thin"), *self._operand(body)

    def _integral(self, body: Formula, variable: Formula, *limits: Formula) -> Row:
        below, above = map(self._script, limits) if limits else ((), ())
        differential = Gap("thin", NEVER), Glyph("d", "upright"), *self.row(variable)
        return Scripts(Glyph("∫", "big"), below, above), Gap("thin"), *self._operand(body), *differential

    def _derivative(self, of: Formula, by: Formula) -> Row:
        partial, is_short = Glyph("∂", "sign"), isinstance(of, Symbol)
        top, bottom = (partial, *(self.row(of) if is_short else ())), (partial, *self.row(by))
        is_flat = self.medium.flat or self.small
        ratio = (*top, Glyph("/", "sign"), *bottom) if is_flat else (Stacked(top, bottom),)
        return ratio if is_short else (*ratio, Gap("between"), *self._fenced(self.row(of), "[]"))

    def _function(self, formula: Op) -> Row:
        first, name = formula.operands[0], Words(formula.name)
        is_simple = isinstance(first, Symbol | Big) or is_op(first, "det", "apply", "integral", "factorial")
        is_digits = isinstance(first, Number) and len(self.row(first)) == 1 and not is_ratio(first)
        if formula.name in WITHOUT_BRACKETS and (is_simple or is_digits):
            return *self.row(name), Gap("thin"), *self.row(first)
        return self._apply(name, *formula.operands)

    def _apply(self, head: Formula, *arguments: Formula) -> Row:
        if role_of(head) == "density" and arguments[1:]:
            inside = self._given(arguments[0], op("list", *arguments[1:]))
            return *self.row(head), *self._fenced(dearer(inside, AT_WORD))
        return *self.row(head), *self._fenced(self._list(*arguments))

    def _part(self, array: Formula, *cells: Formula) -> Row:
        array = parts(array, "diag")[-1]
        assert isinstance(array, Symbol)
        return self.row(replace(array, subscripts=(*array.subscripts, *cells)))

    def _diag(self, vector: Formula, letter: Formula | None = None) -> Row:
        return self.row(letter) if letter else self._apply(Words("diag"), vector)

    def _blocks(self, *rows: Formula) -> Row:
        grid = Grid(tuple(tuple(map(self.row, parts(row, "list"))) for row in rows))
        if rows[1:] and not (self.medium.flat or self.small) and self._fits((grid,)):
            return (grid,)
        has_gaps = rows[1:] or any(isinstance(box, Gap) for cell in grid.rows[0] for box in cell)
        between = (COMMA, Gap("word", AT_TERM)) if has_gaps else (Gap("column", AT_TERM),)
        lines = (joined(cells, *between) for cells in grid.rows)
        return self._fenced(joined(lines, SEMICOLON, Gap("column", AT_TERM)), "[]")

    def _expect(self, value: Formula, given: Formula | None = None) -> Row:
        return Glyph("𝔼", "upright"), *self._fenced(
            self._given(value, given) if given else self.row(value), "[]"
        )

    def _indicator(self, condition: Formula) -> Row:
        return Glyph("𝕀", "upright"), *self._fenced(self.row(condition))

    def _entry(self, array: Formula, *subscripts: Formula) -> Row:
        row = self.row(array)
        is_closed = is_op(array, "tuple") or (len(row) == 1 and isinstance(row[0], Glyph))
        row = row if is_closed else self._fenced(row)
        return lowered(row, self._script(op("list", *subscripts)))

    def _array(self, row_index: Formula, column_index: Formula, entry: Formula) -> Row:
        return lowered(self._fenced(self.row(entry), "[]"), self._script(op("list", row_index, column_index)))

    def _stack(self, *pieces: Formula) -> Row:
        return self._transpose(op("tuple", *pieces))

    def _given(self, value: Formula, condition: Formula) -> Row:
        return *self.row(value), Gap("none", AT_WORD), Glyph("|", "relation"), *self.row(condition)

    def _list(self, *items: Formula) -> Row:
        has_words = any(is_op(item, "phrase") for item in items)
        return joined(map(self.row, items), COMMA, Gap("word" if has_words else "between", AT_TERM))

    def _phrase(self, *items: Formula) -> Row:
        return joined((dearer(self.row(item), AT_TERM) for item in items), Gap("word", AT_SLASH))

    def _remark(self, formula: Formula, aside: Formula) -> Row:
        return *self.row(formula), Gap("wide", AT_RELATION), *dearer(self.row(aside), AT_WORD)

    def _infix(self, formula: Op) -> Row:
        sign = INFIXES[formula.name]
        loose = ("and", "or", "if") if formula.name in ("and", "or") else (*LOOSE, "times")
        rows = (self._operand(operand, loose) for operand in formula.operands)
        if sign.isalpha():
            return joined(
                (dearer(row, AT_TERM) for row in rows),
                Gap("word", AT_TERM),
                Glyph(sign, "words"),
                Gap("word"),
            )
        return joined(rows, Gap("none", AT_FACTOR), Glyph(sign, "tight" if sign == "×" else "binary"))

    def _if(self, value: Formula, condition: Formula, otherwise: Formula) -> Row:
        first = op("tuple", value) if is_op(value, "if") else value
        return self._phrase(first, Words("if"), condition, Words("else"), otherwise)


def _filtered(big: Big) -> tuple[list[Formula], Formula]:
    """The conditions that pick some rows, as in groupⱼ = g, and the body without their indicators."""

    def picks(factor: Formula) -> bool:
        symbols = [part for part in descend(factor) if isinstance(part, Symbol)]
        roles = {role_of(symbol) for symbol in symbols} - {""}
        is_own = any(big.index in (symbol, *symbol.subscripts) for symbol in symbols)
        is_known = roles <= {"data", "constant"} and (bool(roles) or big.name == "product")
        is_relation = is_op(factor, "indicator") and is_op(parts(factor, "indicator")[0], *RELATIONS)
        return is_relation and is_own and is_known and big.whole

    base, *exponent = parts(big.body, "power") if big.name == "product" else (big.body, big.body)
    factors = parts(exponent[0], "times") if exponent else ()
    picked = [factor for factor in factors if picks(factor)][:MOST_FILTERS]
    rest = [factor for factor in factors if factor not in picked]
    if not picked or (not rest and big.name == "sum"):
        return [], big.body
    conditions = [parts(factor, "indicator")[0] for factor in picked]
    return conditions, times(*rest) if big.name == "sum" else power(base, times(*rest))
