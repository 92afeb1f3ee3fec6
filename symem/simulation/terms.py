"""Expressions as functions of a frame. One function serves a batch of loop turns, or a single turn."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from symem.runtime.layout import Array

Value = Any  # in a term's shape, after an axis over the frame's turns if it varies with them
Shape = tuple[int, ...]
CELLS_AT_ONCE = 2**18
SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
CODES: dict[Any, str] = {
    **{getattr(operator, name): f"({{}} {sign} {{}})" for name, sign in SIGNS.items()},
    **{getattr(np, name): f"np.{name}({{}})" for name in ("exp", "log", "sqrt", "abs", "sin", "cos", "intp")},
    operator.neg: "(-{})",
    np.float64: "(1.0 * {})",
    np.maximum: "np.maximum({}, {})",
}


class Entry(NamedTuple):
    """In code, the value that a frame has under a key."""

    key: Hashable


class Frame(dict[Hashable, Value]):
    """The indices of some loop turns: arrays (turns, ...), or plain numbers where `shape` is ()."""

    __slots__ = ("shape",)

    def __init__(self, entries: dict[Any, Value], shape: Shape) -> None:
        super().__init__(entries)
        self.shape = shape

    @property
    def turns(self) -> int:
        return prod(self.shape)

    def take(self, turns: Array) -> Frame:
        return Frame({key: value[turns] for key, value in self.items()}, turns.shape)

    def where(self, holds: Value) -> Frame:
        return self.take(np.flatnonzero(np.broadcast_to(holds, self.shape)))

    def batches(self, width: int) -> Iterator[Frame]:
        """Pieces small enough to work on, if a turn takes `width` cells."""
        step = max(1, CELLS_AT_ONCE // width)
        for start in range(0, self.turns, step):
            entries = {key: value[start : start + step] for key, value in self.items()}
            yield Frame(entries, (min(step, self.turns - start),))

    def looped(self, key: Hashable, start: Value, stop: Value) -> tuple[Frame, Array]:
        """The turns of a loop inside each turn, and how many each has."""
        counts = np.broadcast_to(np.maximum(stop - start, 0), (self.turns,))
        entries = {
            name: np.asarray(value if self.shape else [value]).repeat(counts, 0)
            for name, value in self.items()
        }
        ends = counts.cumsum()
        index = np.arange(counts.sum()) + (start + counts - ends).repeat(counts)
        return Frame(entries | {key: index}, index.shape), counts


@dataclass(frozen=True)
class View:
    """Part of an array: a term for the place on each axis, or None where all of it is meant."""

    array: Array
    places: tuple[Term | None, ...]
    drawn: str | None = None  # the variable, if its cells change as the simulation runs
    steps: int | None = None  # the axis on which several sequences lie end to end

    @property
    def indices(self) -> list[Term]:
        return [place for place in self.places if place is not None]

    @property
    def open_axes(self) -> list[int]:
        return [axis for axis, place in enumerate(self.places) if place is None]

    @property
    def table(self) -> Array:
        """The array, with the indexed axes first."""
        return np.moveaxis(self.array, self.open_axes, range(-len(self.open_axes), 0))

    def locator(self) -> Callable[[Frame], Any]:
        """From a frame to an index into `table`."""
        match [index.run for index in self.indices]:
            case [only]:
                return only
            case [first, second]:
                return lambda frame: (first(frame), second(frame))
            case runs:
                return lambda frame: tuple([run(frame) for run in runs])


class Filled(NamedTuple):
    """The cells of a vector that may not be 0."""

    run: Callable[[Frame], tuple[Any, Array]]  # a new sparse matrix, and each turn's row of it
    longest: int
    width: int


@dataclass(frozen=True)
class Term:
    run: Callable[[Frame], Value]
    shape: Shape = ()
    whole: bool = False  # its values have an integer type
    width: int = 1  # the most cells that one turn needs at any stage
    view: View | None = None
    # One turn for `stepping`: a template, and its terms and values. `replace` leaves it behind.
    code: tuple[Any, ...] | None = field(default=None, init=False)
    # Of a vector, for `sparsity`, and left behind too: one of its elements, and its filled cells.
    element: Callable[[Term], Term] | None = field(default=None, init=False)
    filled: Filled | None = field(default=None, init=False)

    def knowing(self, **shortcuts: Any) -> Term:
        vars(self).update(shortcuts)
        return self

    def coded(self, template: str | None, *parts: Any) -> Term:
        return self.knowing(code=(template, *parts) if template else None)

    @property
    def table(self) -> Array | None:
        """If the term only looks its value up, the values that it chooses from."""
        view = self.view
        return None if view is None or view.drawn or view.steps in view.open_axes else view.table

    @property
    def value(self) -> Value:
        """That of a constant, and otherwise None."""
        table = self.table
        return table[()] if table is not None and table.ndim == len(self.shape) else None

    def each(self, frame: Frame) -> Array:
        """(*frame.shape, *shape)"""
        return np.broadcast_to(self.run(frame), frame.shape + self.shape)


def constant(value: Value) -> Term:
    array = np.asarray(value)
    return looked_up(View(array, (None,) * array.ndim))


def entry(key: Hashable, shape: Shape = (), whole: bool = False) -> Term:
    return Term(lambda frame: frame[key], shape, whole, prod(shape)).coded("{}", Entry(key))


def looked_up(view: View) -> Term:
    table, locate = view.table, view.locator()
    shape, whole = table.shape[len(view.indices) :], table.dtype.kind == "i"
    if not view.indices and not view.drawn:
        value = table.item() if whole and not shape else table[()]  # a plain number is the quicker index
        return Term(lambda frame: value, shape, whole, 1, view).coded("{}", value)
    width = max([prod(shape), *(index.width for index in view.indices)])
    code = f"{{}}[{', '.join(['{}'] * len(view.indices)) or '()'}]"
    is_by_row = len(view.indices) == 1 and bool(shape)

    def run(frame: Frame) -> Value:
        at = locate(frame)
        # `take` is far quicker for many short rows, but may copy the table.
        return table.take(at, 0) if is_by_row and frame.shape and 4 * np.size(at) > len(table) else table[at]

    return Term(run, shape, whole, width, view).coded(code, table, *view.indices)


def apply(function: Callable[..., Value], *operands: Term, code: str | None = None) -> Term:
    """The function must allow leading axes. Of a looked-up value it is taken once, over the table."""
    values = [operand.value for operand in operands]
    varying = [operand for operand, value in zip(operands, values, strict=True) if value is None]
    if not varying:
        return constant(function(*values))
    no_turns = (np.empty((0, *operand.shape), int if operand.whole else float) for operand in operands)
    trial = function(
        *(empty if value is None else value for empty, value in zip(no_turns, values, strict=True))
    )
    shape, view, table = trial.shape[1:], varying[0].view, varying[0].table
    if len(varying) == 1 and view and table is not None and prod(shape) <= prod(varying[0].shape):
        results = function(*(table if value is None else value for value in values))
        return looked_up(View(results, (*view.indices, *[None] * len(shape))))
    width = max(prod(shape), *(operand.width for operand in varying))
    term = Term(_composed(function, operands), shape, trial.dtype.kind == "i", width)
    return term.coded(code or CODES.get(function), *operands)


def _composed(function: Callable[..., Value], operands: tuple[Term, ...]) -> Callable[[Frame], Value]:
    """The common cases are spelt out, since a chain calls the result at every step."""
    match [operand.run for operand in operands]:
        case [only]:
            return lambda frame: function(only(frame))
        case [left, right]:
            return lambda frame: function(left(frame), right(frame))
        case runs:
            return lambda frame: function(*[run(frame) for run in runs])


def elementwise(function: Callable[..., Value], *operands: Term, code: str | None = None) -> Term:
    rank = max(len(operand.shape) for operand in operands)
    return apply(function, *(with_rank(operand, rank) for operand in operands), code=code)


def with_rank(term: Term, rank: int) -> Term:
    """With axes of length 1 ahead of its own."""
    if len(term.shape) == rank:
        return term
    index = (..., *[None] * (rank - len(term.shape)), *[slice(None)] * len(term.shape))
    return apply(lambda value: np.asarray(value)[index], term, code="{}")


def spread(term: Term, shape: Shape) -> Term:
    if term.shape == shape:
        return term
    return apply(
        lambda value: np.broadcast_to(value, value.shape[: -len(shape)] + shape),
        with_rank(term, len(shape)),
        code=f"np.broadcast_to({{}}, {shape})",
    )


def as_real(term: Term) -> Term:
    return apply(np.float64, term) if term.whole else term


def as_whole(term: Term) -> Term:
    return term if term.whole else apply(np.intp, term)


def either(condition: Term, then: Term, otherwise: Term) -> Term:
    """Each branch runs only on the turns that take it."""
    if condition.shape:
        return elementwise(np.where, condition, then, otherwise)
    if condition.value is not None:
        return then if condition.value else otherwise
    shape, whole = np.broadcast_shapes(then.shape, otherwise.shape), then.whole and otherwise.whole
    branches = [spread(branch if whole else as_real(branch), shape) for branch in (then, otherwise)]
    first, second = (branch.run for branch in branches)

    def run(frame: Frame) -> Value:
        holds = condition.run(frame)
        if not frame.shape or not np.ndim(holds):
            return first(frame) if holds else second(frame)
        result = np.empty(frame.shape + shape, int if whole else float)
        for branch, turns in ((first, np.flatnonzero(holds)), (second, np.flatnonzero(holds == 0))):
            if len(turns):
                result[turns] = branch(frame.take(turns))
        return result

    width = max(condition.width, then.width, otherwise.width)
    return Term(run, shape, whole, width).coded("({1} if {0} else {2})", condition, *branches)
