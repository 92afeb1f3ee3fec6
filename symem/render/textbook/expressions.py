"""A formula as a Python expression. A vector is a one-dimensional array, whether a column or a row."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeGuard

import sympy

from symem.algebra.nodes import Tensor
from symem.render.formula import (
    INFINITY,
    OPEN,
    ZERO,
    Big,
    Formula,
    Number,
    Op,
    Symbol,
    Words,
    all_of,
    descend,
    is_negative,
    is_op,
    is_ratio,
    minus,
    op,
    parts,
    shifted,
)
from symem.render.names import Names
from symem.render.textbook.trees import (
    SCALAR,
    NotCovered,
    Shape,
    axis_of,
    is_index,
    product_shape,
    shape_of,
    symbols_in,
    tensor_of,
    with_conditions_apart,
)
from symem.render.writing.notation import Notation
from symem.render.writing.writer import Writer
from symem.runtime.layout import Axis

# How tightly each binds.
LAMBDA, CHOICE, OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(11)
COMPARISONS = {"=": "==", "≠": "!=", "<": "<", "≤": "<=", ">": ">", "≥": ">="}
# Each takes an array of values of a latent as well as one value.
ELEMENTWISE = {
    **{name: f"np.{name}({{}})" for name in ("exp", "log", "sqrt", "sin", "cos", "abs", "sign", "floor")},
    **{name: f"np.{name}({{}}, {{}})" for name in ("fmax", "fmin")},
    "atan2": "np.arctan2({}, {})",
    "logaddexp": "np.logaddexp({}, {})",
    "or_zero": "np.nan_to_num({})",
    "xlogy": "special.xlogy({}, {})",
    "sigmoid": "special.expit({})",
    "log_sigmoid": "special.log_expit({})",
    "factorial": "special.factorial({})",
    "gamma": "special.gamma({})",
    "log_gamma": "special.gammaln({})",
    "digamma": "special.digamma({})",
    "polygamma": "special.polygamma({}, {})",
    "Phi": "special.ndtr({})",
    "log_Phi": "special.log_ndtr({})",
    "phi": "np.exp(log_normal_density({}))",
    "log_phi": "log_normal_density({})",
    "besseli": "special.iv({}, {})",
    "log_besseli": "(np.log(special.ive({0}, {1})) + np.abs({1}))",
    "besselk": "special.kv({}, {})",
    "log_besselk": "log_besselk({}, {})",
    "besselk_by_order": "log_besselk_by_order({}, {})",
    "normal_mass": "normal_mass({}, {})",
    "log_normal_mass": "log_normal_mass({}, {})",
}
FUNCTIONS = ELEMENTWISE | {
    "inverse": "np.linalg.inv({})",
    "det": "np.linalg.det({})",
    "log_det": "np.linalg.slogdet({})[1]",
    "tr": "np.trace({})",
    "norm": "np.linalg.norm({})",
    "diag": "np.diag({})",
    "only_if": "(({1}) if ({0}) else np.nan)",
}
WHOLE = ("plus", "minus", "times", "mod", "indicator", "entry", "tuple")  # they keep whole numbers whole


class Code(NamedTuple):
    text: str
    level: int = ATOM

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


@dataclass(frozen=True)
class Expressions:
    notation: Notation
    names: Names
    unbounded: Collection[Tensor]  # limits, which may be infinite

    def __call__(self, formula: Formula, level: int = LAMBDA) -> str:
        return self._code(formula).at(level)

    def name(self, symbol: Symbol) -> str:
        return self.names.of_symbol(symbol, "log_" * (symbol.meaning in self.notation.densities))

    def size(self, axis: Axis) -> str:
        return self(Writer(self.notation).formula(self.notation.size(axis)))

    def dimensions(self, axes: Sequence[Axis]) -> str:
        sizes = ", ".join(map(self.size, axes))
        return sizes if len(axes) == 1 else f"({sizes})"

    def zero(self, shape: Shape) -> str:
        axes = [axis for axis in shape if axis is not None]
        return f"np.zeros({self.dimensions(axes)})" if axes and "#stack" not in axes else "0"

    def whole(self, formula: Formula) -> str:
        """As a subscript or the limit of a range."""
        is_whole = all(
            part.value.denominator == 1 if isinstance(part, Number) else is_op(part, *WHOLE)
            for part in descend(formula)
            if not isinstance(part, Symbol) or ((tensor := tensor_of(part)) and not tensor.domain.discrete)
        )
        return ":" if formula == OPEN else self(formula) if is_whole else f"int({self(formula)})"

    def steps(self, low: Formula, high: Formula) -> str:
        return f"range({f'{self.whole(low)}, ' * (low != ZERO)}{self.whole(shifted(high, 1))})"

    def _code(self, formula: Formula) -> Code:
        if isinstance(formula, Number):
            return _number(formula)
        if isinstance(formula, Symbol):
            return self._symbol(formula)
        if isinstance(formula, Big):
            return self._big(formula)
        if isinstance(formula, Words):
            return Code(formula.text)
        conditions, rest = with_conditions_apart(formula)
        if conditions:
            otherwise = self.zero(shape_of(rest))
            return Code(f"{self(rest, OR)} if {self(all_of(conditions), OR)} else {otherwise}", CHOICE)
        name, operands = formula.name, formula.operands
        if name in COMPARISONS:
            return Code(f" {COMPARISONS[name]} ".join(self(side, SUM) for side in operands), COMPARISON)
        if name in FUNCTIONS:
            return Code(FUNCTIONS[name].format(*map(self, operands)))
        if name in ("max", "min"):
            return Code(f"{name}({', '.join(map(self, operands))})")
        if name in ("and", "list", "or"):
            word, level = (" or ", OR) if name == "or" else (" and ", AND)
            operands = operands if name == "or" else tuple(_chained(operands))
            return Code(word.join(self(part, level) for part in operands), level)
        if not hasattr(self, f"_{name}"):
            raise NotCovered(f"a formula with the operation {name}")
        return getattr(self, f"_{name}")(*operands)

    def _symbol(self, symbol: Symbol) -> Code:
        if symbol == INFINITY or symbol.meaning == sympy.pi:
            return Code("np.inf" if symbol == INFINITY else "np.pi")
        if isinstance(symbol.meaning, tuple):
            name = f"np.eye({self.size(symbol.meaning[1])})"
        elif (tensor := tensor_of(symbol)) and tensor.role == "latent":
            raise NotCovered(f"an expectation over {symbol.letter.text}")
        else:
            name = self.name(symbol)
        return self._entry(Words(name), *symbol.subscripts)

    def _entry(self, array: Formula, *places: Formula) -> Code:
        subscripts = f"[{', '.join(map(self.whole, places))}]" if places else ""
        return Code(self(array, ATOM) + subscripts)

    def _part(self, array: Formula, *cells: Formula) -> Code:
        return Code(f"{self(array, ATOM)}[np.ix_({', '.join(map(self, cells))})]")

    def _logged(self, density: Formula) -> Code:
        return self._code(density)

    def _big(self, big: Big) -> Code:
        if not is_index(big.index) or big.low is None or big.high is None:
            raise NotCovered("a sum over every value of the latents")
        conditions, body = with_conditions_apart(big.body) if big.name == "sum" else ([], big.body)
        keys = [each for each in conditions if big.whole and _selects_rows(each, big.index)]
        if keys:  # a group's rows are found at once, and not by a test of each
            tests = [Code(f"{self.name(a)} == {self(b, SUM)}", COMPARISON) for a, b in map(_sides, keys)]
            values = (
                f"np.flatnonzero({' & '.join(test.at(LAMBDA if len(keys) == 1 else ATOM) for test in tests)})"
            )
        else:
            values = self.steps(big.low, big.high)
        # A test of the indices alone comes first, since it may keep a later one within its array.
        others = sorted((each for each in conditions if each not in keys), key=_reads_an_array)
        loops = f"for {self(big.index)} in {values}"
        while big.name == "sum" and not conditions and _is_a_plain_sum(body):  # a double sum is one `sum`
            loops += f" for {self(body.index)} in {self.steps(body.low, body.high)}"
            body = body.body
        items = f"{self(body)} {loops}" + (f" if {self(all_of(others), OR)}" if others else "")
        if big.name != "sum":
            return Code(f"logsumexp([{items}])" if big.name == "logsumexp" else f"np.prod([{items}], axis=0)")
        if not conditions:
            return Code(f"sum({items})")
        if shape_of(body) != SCALAR:
            return Code(f"sum(({items}), {self.zero(shape_of(body))})")
        has_points = any(tensor and tensor.role == "local" for tensor in map(tensor_of, symbols_in(body)))
        # With NumPy's sum of nothing, 0 / 0 is NaN and no error.
        return Code(f"sum({items})" if has_points else f"np.sum([{items}])")

    def _plus(self, first: Formula, *others: Formula) -> Code:
        terms = (
            f" - {self(minus(term), PRODUCT)}" if is_negative(term) else f" + {self(term, PRODUCT)}"
            for term in others
        )
        return Code(self(first, SUM) + "".join(terms), SUM)

    def _minus(self, formula: Formula) -> Code:
        return Code(f"-{self(formula, PRODUCT)}", PRODUCT)

    def _times(self, *factors: Formula) -> Code:
        """The numbers come first, and each product of arrays that is a number is one of them."""
        scalars: list[Code] = []
        chain, shape = None, SCALAR
        inverses = {self(f): self(parts(f, "inverse")[0]) for f in factors if is_op(f, "inverse")}
        for factor in factors:
            own = shape_of(factor)
            if own == SCALAR:
                scalars.append(self._code(factor))
            elif chain is None:
                chain, shape = self._code(factor), own
            elif shape[1] is None:
                chain, shape = Code(f"np.outer({chain.text}, {self(factor)})"), product_shape(shape, own)
            elif own[1] is None and chain.text in inverses:  # far more accurate than the inverse itself
                chain = Code(f"np.linalg.solve({inverses[chain.text]}, {self(factor)})")
                shape = product_shape(shape, own)
            else:
                chain = Code(f"{chain.at(PRODUCT)} @ {self(factor, SIGN)}", PRODUCT)
                if (shape := product_shape(shape, own)) == SCALAR:
                    scalars.append(chain)
                    chain = None
        first, *others = scalars + ([] if chain is None else [chain])
        product = Code(" * ".join([first.at(PRODUCT), *(code.at(SIGN) for code in others)]), PRODUCT)
        if decay := self._beside_a_limit(factors):
            return Code(f"{product.text} if np.any({self(decay)}) else 0", CHOICE)
        return product

    def _beside_a_limit(self, factors: Sequence[Formula]) -> Formula | None:
        """A factor that is 0 at an infinite limit, and wins over one that is infinite there."""
        own = [f for f in factors if any(symbol.meaning in self.unbounded for symbol in symbols_in(f))]
        decays = [
            f for f in factors if is_op(f, "exp") or getattr(parts(f, "apply")[0], "meaning", 0) == "phi"
        ]
        return decays[0] if decays and set(own) - set(decays) else None

    def _over(self, top: Formula, bottom: Formula) -> Code:
        if isinstance(top, Number) and isinstance(bottom, Number) and bottom.value:
            return _number(Number(top.value / bottom.value))
        return Code(f"{self(top, PRODUCT)} / {self(bottom, SIGN)}", PRODUCT)

    def _mod(self, top: Formula, bottom: Formula) -> Code:
        return Code(f"{self(top, PRODUCT)} % {self(bottom, SIGN)}", PRODUCT)

    def _power(self, base: Formula, exponent: Formula) -> Code:
        """NumPy refuses a negative power of a whole number, and lets a large one overflow."""
        is_whole = not isinstance(exponent, Number) and not self.whole(base).startswith("int(")
        if is_whole:
            return Code(f"np.float_power({self(base)}, {self(exponent)})")
        return Code(f"{self(base, ATOM)} ** {self(exponent, SIGN)}", POWER)

    def _transpose(self, array: Formula) -> Code:
        return self._code(array) if None in shape_of(array) else Code(f"{self(array, ATOM)}.T")

    def _not(self, condition: Formula) -> Code:
        return Code(f"not {self(condition, NOT)}", NOT)

    def _if(self, then: Formula, condition: Formula, otherwise: Formula) -> Code:
        return Code(f"{self(then, OR)} if {self(condition, OR)} else {self(otherwise, CHOICE)}", CHOICE)

    def _tuple(self, *items: Formula) -> Code:
        return (
            self._code(items[0])
            if len(items) == 1
            else Code(f"np.array({self._nested(op('tuple', *items))})")
        )

    def _nested(self, table: Formula) -> str:
        return (
            f"[{', '.join(map(self._nested, parts(table, 'tuple')))}]"
            if is_op(table, "tuple")
            else self(table)
        )

    def _stack(self, *pieces: Formula) -> Code:
        return Code(f"np.hstack([{', '.join(map(self, pieces))}])")

    def _blocks(self, *rows: Formula) -> Code:
        lines = [
            f"np.{'column_stack' if shape_of(cells[0])[0] else 'hstack'}([{', '.join(map(self, cells))}])"
            for cells in (parts(row, "list") for row in rows)
        ]
        return Code(f"np.vstack([{', '.join(lines)}])" if rows[1:] else lines[0])

    def _items(self, *items: Formula) -> Code:
        return Code(f"[{', '.join(map(self, items))}]")

    def _shape(self, _: Formula, *sizes: Formula) -> Code:
        return Code(self(sizes[0]) if len(sizes) == 1 else f"({', '.join(map(self, sizes))})")

    def _repeated(self, item: Formula, count: Formula) -> Code:
        return Code(f"*[{self(item)}] * {self(count, SIGN)}")

    def _vector(self, entry: Formula, index: Formula) -> Code:
        return Code(f"[{self(entry)} for {self(index)} in range({self.size(axis_of(index))})]")

    def _array(self, row: Formula, column: Formula, entry: Formula) -> Code:
        return Code(f"np.array({self(op('vector', op('vector', entry, column), row))})")

    def _apply(self, head: Formula, *arguments: Formula) -> Code:
        assert isinstance(head, Symbol)
        if tensor_of(head):
            return Code(f"{self.name(head)}({', '.join(map(self, (*head.subscripts, *arguments)))})")
        if head.meaning not in ELEMENTWISE:
            raise NotCovered("a probability")
        return self._code(op(str(head.meaning), *head.subscripts, *arguments))

    def _function(self, body: Formula, *variables: Formula) -> Code:
        return Code(f"lambda {', '.join(map(self, variables))}: {self(body)}", LAMBDA)

    def _call(self, first: Formula, name: Formula, *others: Formula) -> Code:
        return Code(f"{self(name)}({', '.join(map(self, (first, *others)))})")


def helper(name: str, first: Formula, *others: Formula) -> Formula:
    """A call of one of the module's own functions. It has the shape of its first argument."""
    return op("call", first, name, *others)


def literal(values: Any) -> str:
    """A table of the spec."""
    if isinstance(values, tuple):
        return f"[{', '.join(map(literal, values))}]"
    return str(values) if values.is_Integer else repr(float(values))


def _number(formula: Number) -> Code:
    value = formula.value
    if value.denominator != 1 and is_ratio(formula) and value.denominator not in (2, 4, 8):
        return Code(f"{value.numerator} / {value.denominator}", PRODUCT)
    is_small_whole = value.denominator == 1 and abs(value) < 2**53
    return Code(str(value) if is_small_whole else repr(float(value)), SIGN if value < 0 else ATOM)


def _is_a_plain_sum(formula: Formula) -> TypeGuard[Any]:
    """Whether it has limits, and no condition."""
    if not isinstance(formula, Big) or formula.name != "sum" or not (formula.low and formula.high):
        return False
    return is_index(formula.index) and not with_conditions_apart(formula.body)[0]


def _chained(conditions: Sequence[Formula]) -> Sequence[Formula]:
    """x ≥ a and x ≤ b is a ≤ x ≤ b."""
    for place, pair in enumerate(pairwise(conditions)):
        (x, *low), (y, *high) = parts(pair[0], "≥"), parts(pair[1], "≤")
        if x == y and len(low) == len(high) == 1:
            return [*conditions[:place], op("≤", *low, x, *high), *conditions[place + 2 :]]
    return conditions


def _sides(equation: Formula) -> tuple[Any, Formula]:
    left, right = parts(equation, "=")
    return left, right


def _reads_an_array(condition: Formula) -> bool:
    return any(symbol.subscripts for symbol in symbols_in(condition))


def _selects_rows(condition: Formula, index: Symbol) -> bool:
    if not isinstance(condition, Op) or condition.name != "=" or len(condition.operands) != 2:
        return False
    left, right = _sides(condition)
    tensor = tensor_of(left)
    return (
        bool(tensor and tensor.role == "data")
        and left.subscripts == (index,)
        and index not in symbols_in(right)
    )
