"""The tree of printed mathematics. It keeps order and brackets, and still means one value.

Vectors are columns, and `times` is the matrix product. The names of `Op`:

| name | operands |
| --- | --- |
| plus, minus, times, elementwise, over, power, mod | as usual; `minus` has one |
| transpose, inverse, det, norm, abs, floor, sqrt, factorial, indicator | one |
| a function such as log, exp or tr | its arguments |
| a relation such as =, ≤, ∈ or ∼ | two or more sides |
| expect | a value, and perhaps the event that is given |
| entry, array | a matrix and two subscripts; two indices and the entry that they name |
| stack | scalars and transposed vectors, which make one column |
| blocks | the rows of a matrix, each a `list` of scalars, vectors and matrices |
| part | a vector or a matrix, and a set of cells on each of its axes |
| diag | a vector, and perhaps a letter for the matrix |
| derivative, integral | of what and by what; the integrand, its variable and perhaps two limits |
| apply, given, list, tuple, set, interval, phrase | f(a, b); a │ b; a, b; (a, b); {a, b}; [a, b]; a b |
| and, or, not, if, remark | conditions; a value, its condition and the other value; a formula and an aside |
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction


@dataclass(frozen=True)
class Letter:
    """How a name is drawn: `sigma2` is a squared σ, and `b0` is b with the suffix 0."""

    text: str
    suffix: str = ""
    squared: bool = False
    tilde: bool = False
    primes: int = 0
    upright: bool = False
    hat: bool = False
    latex: str = ""  # the user's own, which LaTeX has in place of the text


@dataclass(frozen=True)
class Number:
    value: Fraction
    as_written: bool = field(default=False, compare=False)  # with a decimal point, never as a ratio


@dataclass(frozen=True)
class Words:
    text: str


@dataclass(frozen=True)
class Symbol:
    """A bold symbol is the part of an array that its subscripts leave open."""

    letter: Letter
    meaning: Hashable = None  # the tensor, index or size of the algebra
    subscripts: tuple[Formula, ...] = ()
    bold: bool = False
    iteration: Formula | None = None


@dataclass(frozen=True)
class Op:
    name: str
    operands: tuple[Formula, ...]


@dataclass(frozen=True)
class Big:
    """A sum or a product. Both limits are included."""

    name: str
    index: Symbol
    body: Formula
    low: Formula | None = None
    high: Formula | None = None
    whole: bool = True  # the limits are those of the axis


Formula = Number | Words | Symbol | Op | Big

ZERO, ONE = Number(Fraction(0)), Number(Fraction(1))
OPEN, DOTS, INFINITY = (Symbol(Letter(sign, upright=True)) for sign in "·…∞")
FROM_LEAVES, FROM_ROOTS = Words("from the leaves up"), Words("from the roots down")  # orders of a tree
RELATIONS = frozenset("=≠<≤>≥∈∼∝")


def number(value: int | Fraction) -> Number:
    return Number(Fraction(value))


def label(text: str) -> Words:
    return Words(text if text.isalnum() else f'"{text}"')


def op(name: str, *operands: Formula | str) -> Op:
    return Op(name, tuple(Words(part) if isinstance(part, str) else part for part in operands))


def is_op(formula: Formula, *names: str) -> bool:
    return isinstance(formula, Op) and formula.name in names


def parts(formula: Formula, name: str) -> tuple[Formula, ...]:
    """The operands of a sum or a product; anything else is its own only part."""
    return formula.operands if isinstance(formula, Op) and formula.name == name else (formula,)


def role_of(formula: Formula) -> str:
    """That of the tensor for which a symbol stands, such as data or latent."""
    return getattr(formula.meaning, "role", "") if isinstance(formula, Symbol) else ""


def descend(formula: Formula) -> Iterator[Formula]:
    yield formula
    children = (
        formula.operands if isinstance(formula, Op) else [formula.body] if isinstance(formula, Big) else []
    )
    for child in children:
        yield from descend(child)


def has_big(formula: Formula) -> bool:
    return any(isinstance(part, Big) for part in descend(formula))


def is_negative(formula: Formula) -> bool:
    return is_op(formula, "minus") or (isinstance(formula, Number) and formula.value < 0)


def is_ratio(formula: Formula) -> bool:
    """Whether a number is printed as a fraction, as 1/4 and 2/3 are and 0.15 is not."""
    if not isinstance(formula, Number) or formula.as_written:
        return False
    bottom = formula.value.denominator
    return bottom in (2, 4, 8) or (10**20 % bottom != 0 and bottom < 10**6)


def minus(formula: Formula) -> Formula:
    if isinstance(formula, Number):
        return Number(-formula.value, formula.as_written)
    if is_op(formula, "minus"):
        return parts(formula, "minus")[0]
    terms = parts(formula, "plus")
    is_offset = len(terms) == 2 and isinstance(terms[1], Number)
    return plus(*map(minus, terms)) if is_offset else op("minus", formula)


def plus(*terms: Formula) -> Formula:
    """The sum, with its numbers gathered where the first of them stands."""
    flat = [part for term in terms for part in parts(term, "plus")]
    places = [place for place, part in enumerate(flat) if isinstance(part, Number)]
    constant = sum(part.value for part in flat if isinstance(part, Number))
    kept: list[Formula] = [part for part in flat if not isinstance(part, Number)]
    if constant or not kept:
        kept.insert(places[0] if places else 0, number(constant))
    return kept[0] if len(kept) == 1 else Op("plus", tuple(kept))


def times(*factors: Formula) -> Formula:
    flat = [part for factor in factors for part in parts(factor, "times") if part != ONE]
    return Op("times", tuple(flat)) if len(flat) > 1 else flat[0] if flat else ONE


def over(top: Formula, bottom: Formula) -> Formula:
    return top if bottom == ONE else op("over", top, bottom)


def power(base: Formula, exponent: Formula) -> Formula:
    if exponent == Number(Fraction(1, 2)):
        return op("sqrt", base)
    return base if exponent == ONE else op("power", base, exponent)


def transposed(formula: Formula) -> Formula:
    return parts(formula, "transpose")[0] if is_op(formula, "transpose") else op("transpose", formula)


def shifted(formula: Formula, by: int) -> Formula:
    return plus(formula, number(by)) if by else formula


def relation(name: str, *sides: Formula) -> Op:
    """A comparison. Counting from 1 turns t = 0 into t - 1 = 0, so the first side sheds its constant."""
    terms = parts(sides[0], "plus")
    if len(terms) == 2 and isinstance(terms[1], Number) and not any(isinstance(s, Words) for s in sides):
        sides = tuple(plus(side, minus(terms[1])) for side in sides)
    return Op(name, sides)


def all_of(conditions: Sequence[Formula], conjunction: str = "and") -> Formula:
    """Beside z = 1, the z ≠ 0 that an `elif` leaves says nothing."""

    def with_constant(name: str) -> dict[Formula, tuple[Formula, ...]]:
        sides = {condition: parts(condition, name) for condition in conditions if is_op(condition, name)}
        return {condition: pair for condition, pair in sides.items() if isinstance(pair[-1], Number | Words)}

    equal = {sides[0]: sides[-1] for sides in with_constant("=").values()}
    idle = [c for c, sides in with_constant("≠").items() if equal.get(sides[0], sides[-1]) != sides[-1]]
    kept = [condition for condition in conditions if condition not in idle]
    return kept[0] if len(kept) == 1 else op(conjunction, *kept)
