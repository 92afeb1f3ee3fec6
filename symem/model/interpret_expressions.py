"""The value of an expression, in NumPy. Callers silence floating-point warnings."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from symem.errors import SpecError
from symem.language import syntax
from symem.language.limits import MAX_CELLS, MAX_UNROLLED
from symem.language.mistakes import suggest
from symem.runtime.layout import Array

Value = Any  # a NumPy float or array
Environment = dict[str, Any]  # an Array or a Bound for each name
Index = tuple[int | slice, ...]
Read = tuple[str, Index]  # cells of a variable


@dataclass(frozen=True)
class Bound:
    """What a let, an index or a size stands for. A fault counts only if the name is used."""

    value: Value
    reads: tuple[Read, ...] = ()
    fault: SpecError | None = None


class OutsideAxis(SpecError):
    """An index that is not a place on its axis."""

    def __init__(self, subscript: syntax.Subscript, axis: int, place: float, length: int) -> None:
        self.subscript, self.axis, self.place, self.length = subscript, axis, place, length
        self.index = subscript.indices[axis] or subscript
        if place < 0:
            reach = f"can be {place:g}, before the start of"
        elif place >= length:
            reach = "can pass the end of"
        else:
            reach = "is not a whole number, so it is no place in"
        super().__init__(
            f"the index {self.index.span.text} {reach} {subscript.base.span.text}",
            "indices run from 0 and nothing wraps round: narrow the range, and give the first or last "
            "element its own line",
            self.index.span,
        )


class TooLong(Exception):
    """A spec unrolls to more turns or more cells than the limits."""


def _special(name: str) -> Callable[..., Value]:
    def call(*arguments: Value) -> Value:
        from scipy import special

        return getattr(special, name)(*arguments)

    return call


def _multiply(left: Value, right: Value) -> Value:
    """0 * log(0) is 0."""
    product = left * right
    if product.ndim == 0 and product == product:
        return product
    return np.where(((left == 0) & np.isinf(right)) | ((right == 0) & np.isinf(left)), 0.0, product)[()]


def _softmax(scores: Array) -> Array:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def is_symmetric(matrices: Array) -> Array:
    scales = np.sqrt(np.abs(matrices.diagonal(axis1=-2, axis2=-1)))
    room = 1e-6 * scales[..., None] * scales[..., None, :]
    return np.all(np.abs(matrices - matrices.mT) <= room, axis=(-2, -1))


def _where_definite(matrices: Array, may_be_any_diagonal: bool) -> tuple[Array, Array]:
    """Which are symmetric and positive definite, and all with the identity in place of the others."""
    identity, diagonal = np.eye(matrices.shape[-1]), matrices.diagonal(axis1=-2, axis2=-1)
    scales = np.sqrt(np.abs(diagonal))
    correlations = np.nan_to_num(
        matrices / scales[..., None] / scales[..., None, :], nan=0, posinf=0, neginf=0
    )
    is_valid = is_symmetric(matrices) & (np.linalg.eigvalsh(correlations)[..., 0] > 1e-15)
    if may_be_any_diagonal:
        is_valid |= np.all((matrices != 0) == identity, axis=(-2, -1))
    return is_valid, np.where(is_valid[..., None, None], matrices, identity)


def _inverse(matrices: Array) -> Array:
    is_valid, matrices = _where_definite(matrices, may_be_any_diagonal=True)
    return np.where(is_valid[..., None, None], np.linalg.inv(matrices), np.nan)


def _log_determinant(matrices: Array) -> Value:
    is_valid, matrices = _where_definite(matrices, may_be_any_diagonal=False)
    return np.where(is_valid, np.linalg.slogdet(matrices)[1], np.nan)[()]


def _eye(size: Value) -> Array:
    if size**2 > MAX_CELLS:
        raise TooLong
    return np.eye(int(size))


def _truth(flag: Value) -> Value:
    return np.float64(flag) if np.ndim(flag) == 0 else flag.astype(float)


OPERATORS: dict[str, Callable[[Value, Value], Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": _multiply,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "@": operator.matmul,
    "and": lambda left, right: _truth(np.logical_and(left, right)),
    "or": lambda left, right: _truth(np.logical_or(left, right)),
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ELEMENTWISE: dict[str, Callable[..., Value]] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "lgamma": _special("gammaln"),
    "besseli": _special("iv"),
    "besselk": _special("kv"),
    "Phi": _special("ndtr"),
    "sigmoid": lambda score: 1 / (1 + np.exp(-score)),
}
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **ELEMENTWISE,
    "softmax": _softmax,
    "normalize": lambda vector: vector / np.sum(vector, -1, keepdims=True),
    "diag": np.diag,
    "eye": _eye,
    "inv": _inverse,
    "logdet": _log_determinant,
    "trace": np.trace,
    "sum": np.sum,
    "prod": np.prod,
    "len": lambda vector: np.float64(len(vector)),
}


class Evaluator:
    """Evaluates expressions, and appends to `reads` the cells of variables that it looks at."""

    def __init__(self, label_codes: Mapping[int, int]) -> None:
        self.label_codes = label_codes
        self.reads: list[Read] = []
        self.matrices: list[tuple[syntax.Call, Array, bool]] = []  # in inv or logdet, and whether valid
        self.turns = 0  # of all loops and sums so far

    def value(self, node: syntax.Expression, scope: Environment) -> Value:
        return self._RULES[type(node)](self, node, scope)

    def bind(self, node: syntax.Expression, scope: Environment) -> Bound:
        self.reads = []
        try:
            return Bound(self.value(node, scope), tuple(self._distinct_reads()))
        except OutsideAxis as fault:
            return Bound(None, fault=fault)

    def _distinct_reads(self) -> list[Read]:
        return list({id(read): read for read in self.reads}.values())

    def steps(self, over: syntax.Range, scope: Environment) -> list[Bound]:
        start, stop = self.value(over.start, scope) if over.start else 0, self.value(over.stop, scope)
        if not np.isfinite(stop - start):
            return []
        self.count_turns(max(0, int(stop - start)))
        return [Bound(np.float64(step)) for step in range(int(start), int(stop))]

    def count_turns(self, turns: int) -> None:
        self.turns += turns
        if self.turns > MAX_UNROLLED:
            raise TooLong

    def index(self, node: syntax.Subscript, shape: tuple[int, ...], scope: Environment) -> Index:
        if len(node.indices) > len(shape):
            raise SpecError(
                f"{node.base.span.text} has too many indices", "give one for each axis", node.span
            )
        index: list[int | slice] = []
        for axis, item in enumerate(node.indices):
            if item is None:
                index.append(slice(None))
                continue
            place = float(self.value(item, scope))
            if not (0 <= place < shape[axis] and place.is_integer()):
                raise OutsideAxis(node, axis, place, shape[axis])
            index.append(int(place))
        return tuple(index)

    def _number(self, node: syntax.Number, scope: Environment) -> Value:
        return np.float64(node.value.numerator / node.value.denominator)

    def _label(self, node: syntax.Label, scope: Environment) -> Value:
        if id(node) not in self.label_codes:
            raise SpecError(f"no category lists {node.span.text}", "add it to a category(...)", node.span)
        return np.float64(self.label_codes[id(node)])

    def _name(self, node: syntax.Name, scope: Environment) -> Value:
        entry = scope.get(node.name)
        if entry is None:
            raise SpecError(f"the name {node.name} is not declared", suggest(node.name, scope), node.span)
        if not isinstance(entry, Bound):
            self.reads.append((node.name, ()))
            return entry[()]
        if entry.fault:
            raise entry.fault
        self.reads += entry.reads
        return entry.value

    def _subscript(self, node: syntax.Subscript, scope: Environment) -> Value:
        if isinstance(node.base, syntax.Name) and isinstance(array := scope.get(node.base.name), np.ndarray):
            index = self.index(node, array.shape, scope)
            self.reads.append((node.base.name, index))
            return array[index]
        base = self.value(node.base, scope)
        return base[self.index(node, base.shape, scope)]

    def _unary(self, node: syntax.Unary, scope: Environment) -> Value:
        operand = self.value(node.operand, scope)
        if node.operator == "not":
            return _truth(operand == 0)
        return -operand if node.operator == "-" else operand

    def _binary(self, node: syntax.Binary, scope: Environment) -> Value:
        left = self.value(node.left, scope)
        if node.operator in ("and", "or") and left.ndim == 0 and bool(left) == (node.operator == "or"):
            return _truth(bool(left))
        return OPERATORS[node.operator](left, self.value(node.right, scope))

    def _comparison(self, node: syntax.Comparison, scope: Environment) -> Value:
        sides = [self.value(operand, scope) for operand in node.operands]
        links = (OPERATORS[sign](*sides[place : place + 2]) for place, sign in enumerate(node.operators))
        return _truth(reduce(operator.and_, links))

    def _conditional(self, node: syntax.Conditional, scope: Environment) -> Value:
        condition = self.value(node.condition, scope)
        if condition.ndim:
            return np.where(condition, self.value(node.then, scope), self.value(node.otherwise, scope))
        return self.value(node.then if condition else node.otherwise, scope)

    def _list(self, node: syntax.List, scope: Environment) -> Value:
        return np.array([self.value(item, scope) for item in node.items])

    def _transpose(self, node: syntax.Transpose, scope: Environment) -> Value:
        operand = self.value(node.operand, scope)
        return operand.mT if operand.ndim > 1 else operand

    def _call(self, node: syntax.Call, scope: Environment) -> Value:
        name = node.function.name
        if name not in FUNCTIONS:
            raise SpecError(f"there is no function {name}", suggest(name, FUNCTIONS), node.function.span)
        arguments = [self.value(argument.value, scope) for argument in node.arguments]
        result = FUNCTIONS[name](*arguments)
        if name in ("inv", "logdet"):
            self.matrices.append((node, arguments[0], not np.isnan(result).any()))
        return result

    def _reduction(self, node: syntax.Reduction, scope: Environment) -> Value:
        name = node.over.index.name
        terms = (self.value(node.body, scope | {name: step}) for step in self.steps(node.over, scope))
        if node.operator == "sum":
            return sum(terms, np.float64(0))
        return reduce(operator.mul, terms, np.float64(1))

    _RULES: dict[type, Callable[..., Value]] = {
        syntax.Number: _number,
        syntax.Label: _label,
        syntax.Name: _name,
        syntax.Subscript: _subscript,
        syntax.Unary: _unary,
        syntax.Binary: _binary,
        syntax.Comparison: _comparison,
        syntax.Conditional: _conditional,
        syntax.List: _list,
        syntax.Transpose: _transpose,
        syntax.Call: _call,
        syntax.Reduction: _reduction,
    }
