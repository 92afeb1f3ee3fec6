"""From the syntax of an expression to a term."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from math import prod

import numpy as np

from symem.errors import DataError, SpecError
from symem.language import syntax
from symem.language.mistakes import suggest
from symem.simulation.filters import Loop, window_of
from symem.simulation.functions import FUNCTIONS, by_element, operate, stacked, transposed
from symem.simulation.sparsity import SparseTable
from symem.simulation.terms import (
    Frame,
    Term,
    Value,
    View,
    apply,
    as_whole,
    constant,
    either,
    entry,
    looked_up,
)
from symem.simulation.world import TermsByName, World

LARGEST_WHOLE = 2**40  # so that sums of whole numbers stay exact
MOST_UNROLLED = 32  # terms of a sum that is written out, which a step of a chain runs far more quickly


class WholeSequence(SpecError):
    """An expression takes all the steps of a sequence at once, so its shape differs between sequences."""


class Translator:
    def __init__(self, world: World, functions: dict[str, Callable[..., Term]] = FUNCTIONS) -> None:
        self.world, self.functions = world, functions
        self._copies = 1  # of the expression at hand, in the sums that are being written out

    def term(self, node: syntax.Expression, scope: TermsByName) -> Term:
        """The term of an expression whose value is about to be used."""
        term = self.reference(node, scope)
        if isinstance(term, SparseTable):
            return term.dense
        if term.view and term.view.steps in term.view.open_axes:
            raise WholeSequence(
                "a whole column of steps cannot be simulated for several sequences at once",
                "write this with a for over the steps, or simulate one sequence at a time",
                node.span,
            )
        return term

    def reference(self, node: syntax.Expression, scope: TermsByName) -> Term:
        """As `term`, for an expression that may yet be indexed."""
        match node:
            case syntax.Number(value=value):
                is_whole = value.denominator == 1 and value < LARGEST_WHOLE
                return constant(int(value) if is_whole else float(value))
            case syntax.Label():
                return constant(self.world.program.label_codes[id(node)])
            case syntax.Name(name=name):
                if name not in scope:
                    raise SpecError(f"the name {name} is not declared", suggest(name, scope), node.span)
                return scope[name]
            case syntax.Unary(operator=sign, operand=operand):
                inner = self.term(operand, scope)
                if sign == "not":
                    return operate("==", inner, constant(0))
                return by_element(partial(apply, operator.neg), inner) if sign == "-" else inner
            case syntax.Binary():
                return self.combine(node, scope)
            case syntax.Comparison(operands=operands, operators=signs):
                sides = [self.term(operand, scope) for operand in operands]
                return reduce(partial(operate, "*"), map(operate, signs, sides, sides[1:]))
            case syntax.Conditional():
                return self.choose(node, scope)
            case syntax.List(items=items):
                return stacked(*(self.term(item, scope) for item in items))
            case syntax.Subscript():
                return self._subscript(node, scope)
            case syntax.Transpose(operand=operand):
                return transposed(self.term(operand, scope))
            case syntax.Call():
                return self._call(node, scope)
            case syntax.Reduction():
                return self._reduction(node, scope)

    def with_lets(self, form: syntax.Distribution, scope: TermsByName) -> TermsByName:
        for let in form.lets:
            scope = scope | {let.name.name: self.reference(let.value, scope)}
        return scope

    def combine(self, node: syntax.Binary, scope: TermsByName) -> Term:
        left, right = scope.get(node.left.span.text), self.term(node.right, scope)
        if isinstance(left, SparseTable) and node.operator == "@" and right.value is not None:
            return constant(left.matrix @ right.value)
        return operate(node.operator, self.term(node.left, scope), right)

    def choose(self, node: syntax.Conditional, scope: TermsByName) -> Term:
        return either(*(self.term(part, scope) for part in (node.condition, node.then, node.otherwise)))

    def is_known(self, node: syntax.Node) -> bool:
        """Whether its value means anything yet."""
        return True

    def bounds(self, over: syntax.Range, scope: TermsByName) -> tuple[Term, Term]:
        start = self.term(over.start, scope) if over.start else constant(0)
        return as_whole(start), as_whole(self.term(over.stop, scope))

    def place(self, node: syntax.Expression, scope: TermsByName, length: Term) -> Term:
        """An index that is checked, except on a single turn: a chain is checked once it is drawn."""
        index = self.term(node, scope)
        if index.value is not None and length.value is not None and index.value in range(length.value):
            return as_whole(index)
        find, is_whole = index.run, index.whole

        def run(frame: Frame) -> Value:
            found = find(frame)
            place = found if is_whole else np.intp(found)
            if frame.shape and np.any((place < 0) | (place >= length.run(frame)) | (place != found)):
                remedy = "check the sizes and the data: an index runs from 0, and nothing wraps round"
                raise DataError(f"the index {node.span.text} leaves its axis", remedy, node.span)
            return place

        return Term(run, (), True, index.width).coded("place({}, {})", index, length)

    def row(self, view: View, step: syntax.Expression, scope: TermsByName) -> Term:
        return self.world.row(view, self.place(step, scope, self.world.of_sequence(self.world.lengths)))

    def _subscript(self, node: syntax.Subscript, scope: TermsByName) -> Term:
        base = self.reference(node.base, scope)
        view = base.view or View(np.broadcast_to(0, base.shape), (None,) * len(base.shape))
        places = list(view.places)
        for axis, index in zip(view.open_axes, node.indices, strict=False):
            if index is not None and axis == view.steps:
                places[axis] = self.row(view, index, scope)
            elif index is not None:
                places[axis] = self.place(index, scope, constant(view.array.shape[axis]))
        if isinstance(base, SparseTable):
            return base.part(*places)
        if base.filled and base.element and places[0]:
            return base.element(places[0])
        part = looked_up(replace(view, places=tuple(places)))
        if base.view is None:
            return _part_of(base, places, part)
        is_constant = part.table is not None and all(
            place is None or place.value is not None for place in places
        )
        return constant(part.run(Frame({}, ()))) if is_constant else part

    def _call(self, node: syntax.Call, scope: TermsByName) -> Term:
        name = node.function.name
        if name not in self.functions:
            raise SpecError(f"there is no function {name}", suggest(name, self.functions), node.function.span)
        arguments = [self.term(argument.value, scope) for argument in node.arguments]
        try:
            return self.functions[name](*arguments)
        except (TypeError, IndexError):
            raise SpecError(
                f"{name} cannot take these arguments", "check their number and shapes", node.span
            ) from None

    def _reduction(self, node: syntax.Reduction, scope: TermsByName) -> Term:
        key, (start, stop) = id(node.over), self.bounds(node.over, scope)
        if start.value is not None and stop.value is not None:
            indices = range(start.value, stop.value)
            if 0 < self._copies * len(indices) <= MOST_UNROLLED:
                return self._unrolled(node, indices, scope)
        (loop, body), combine = self.loop(node, scope), np.add if node.operator == "sum" else np.multiply

        def over_pairs(frame: Frame) -> Value:
            totals = np.full((frame.turns, *body.shape), combine.identity, float)
            for owners, inner in loop.batches(frame, body.width):
                combine.at(totals, owners, body.each(inner))
            return totals

        def run(frame: Frame) -> Value:
            if loop.window and frame.shape:
                return over_pairs(frame)
            inner, counts = frame.looped(key, start.run(frame), stop.run(frame))
            totals, filled = np.full((len(counts), *body.shape), combine.identity, float), counts > 0
            if inner.turns:
                totals[filled] = combine.reduceat(
                    body.each(inner), (counts.cumsum() - counts)[filled], dtype=float
                )
            return totals if frame.shape else totals[0]

        longest = max(self.world.sizes.values(), default=1) if stop.value is None else max(int(stop.value), 1)
        return Term(
            run, body.shape, False, max(body.width, prod(body.shape)) * (1 if loop.window else longest)
        )

    def loop(self, node: syntax.Reduction, scope: TermsByName) -> tuple[Loop, Term]:
        """That of a sum or a product, and its body."""
        key = id(node.over)
        term = partial(self.term, scope=scope | {node.over.index.name: entry(key, whole=True)})
        window = window_of(node, scope, term, self.is_known)
        return Loop(key, *self.bounds(node.over, scope), window), term(node.body)

    def _unrolled(self, node: syntax.Reduction, indices: range, scope: TermsByName) -> Term:
        self._copies *= len(indices)
        terms = [self.term(node.body, scope | {node.over.index.name: constant(index)}) for index in indices]
        self._copies //= len(indices)
        return reduce(partial(operate, "+" if node.operator == "sum" else "*"), terms)


def _part_of(base: Term, places: list[Term | None], part: Term) -> Term:
    """Elements of a value that is computed anew at each turn."""
    indexed = [axis - len(places) for axis, place in enumerate(places) if place is not None]
    indices = [place.run for place in places if place is not None]

    def run(frame: Frame) -> Value:
        values = base.run(frame)
        turns = [np.arange(frame.turns)] * (values.ndim - len(places))
        values = np.moveaxis(values, indexed, range(len(turns), len(turns) + len(indexed)))
        return values[(*turns, *(index(frame) for index in indices))]

    return Term(run, part.shape, base.whole, max(base.width, part.width))
