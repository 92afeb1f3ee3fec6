"""The turns of a sum with a filter. A join or a window costs its true pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

from symem.errors import DataError
from symem.language import syntax
from symem.model.interpret_program import descendants
from symem.runtime.layout import Array
from symem.runtime.pairs import pairs_within
from symem.simulation.functions import operate
from symem.simulation.terms import CELLS_AT_ONCE, Frame, Term, constant
from symem.simulation.world import TermsByName

OWNER = "#owner"
Signed = list[tuple[int, syntax.Expression]]  # a sum


@dataclass(frozen=True)
class Window:
    """A filter implies low ≤ key ≤ high, where only the key varies with the index of the sum."""

    key: Term
    low: Term
    high: Term


@dataclass(frozen=True)
class Loop:
    key: int
    start: Term
    stop: Term
    window: Window | None

    def batches(self, frame: Frame, width: int) -> Iterator[tuple[Array, Frame]]:
        """Its turns inside those of the frame, with the place of each one's owner there."""
        start, stop = self.start.each(frame), self.stop.each(frame)
        if pairs := self._in_windows(frame, start, stop):
            for owners, index in pairs:
                is_in_range = (start[owners] <= index) & (index < stop[owners])
                for part in (
                    Frame({OWNER: owners, self.key: index}, index.shape).where(is_in_range).batches(width)
                ):
                    yield (own := part.pop(OWNER)), Frame(frame.take(own) | part, part.shape)
            return
        batch = np.maximum(stop - start, 0).cumsum() * width // CELLS_AT_ONCE
        for turns in np.split(np.arange(frame.turns), np.flatnonzero(np.diff(batch)) + 1):
            inner, counts = frame.take(turns).looped(self.key, start[turns], stop[turns])
            if inner.turns:
                yield turns.repeat(counts), inner

    def _in_windows(self, frame: Frame, start: Array, stop: Array) -> Iterator[tuple[Array, Array]] | None:
        """Owners and indices, for a few owners at a time, since a search holds all its pairs."""
        if not (self.window and frame.turns):
            return None
        indices = np.arange(start.min(), stop.max())
        try:
            keys = self.window.key.each(Frame({self.key: indices}, indices.shape))
            low, high = self.window.low.each(frame), self.window.high.each(frame)
        except DataError:  # an index of the filter may leave its axis where an earlier condition fails
            return None
        order, step = keys.argsort(kind="stable"), max(2**24 // (len(keys) + 1), len(keys) // 32)
        keys, indices, firsts = keys[order], indices[order], range(0, frame.turns, step)
        found = (pairs_within(keys, low[at : at + step], high[at : at + step], 1) for at in firsts)
        return ((at + pairs.left, indices[pairs.right]) for at, pairs in zip(firsts, found, strict=True))


def window_of(
    node: syntax.Reduction,
    scope: TermsByName,
    term: Callable[[syntax.Expression], Term],
    is_known: Callable[[syntax.Node], bool],
) -> Window | None:
    """`scope` is that outside the sum, and `term` translates inside it."""
    index, body, unusable = node.over.index.name, node.body, set()
    while isinstance(body, syntax.Reduction) and body.operator == node.operator:
        unusable.add(body.over.index.name)
        body = body.body
    if not (isinstance(body, syntax.Conditional) and isinstance(body.otherwise, syntax.Number)):
        return None
    if body.otherwise.value != (node.operator == "prod") or not is_known(body.condition):
        return None
    varying = {name for name, each in scope.items() if each.value is None and name != index}
    limits: dict[tuple[tuple[int, str], ...], dict[int, Term]] = {}  # by key; 1 is below it, and -1 above
    for gap in _gaps(body.condition):
        own = [part for part in gap if index in _names(part)]
        if not own or _names(*gap) & unusable or _names(*own) & varying:
            continue
        for sign in (1, -1):
            found = limits.setdefault(tuple(sorted((sign * each, part.span.text) for each, part in own)), {})
            found.setdefault(sign, _sum([part for part in gap if part not in own], -sign, term))
            if len(found) == 2:
                return Window(_sum(own, sign, term), found[1], found[-1])
    return None


def _gaps(condition: syntax.Expression) -> Iterator[Signed]:
    """Sums that are not negative where it holds."""
    if isinstance(condition, syntax.Binary) and condition.operator == "and":
        yield from (*_gaps(condition.left), *_gaps(condition.right))
    elif isinstance(condition, syntax.Comparison):
        for operator, (left, right) in zip(condition.operators, pairwise(condition.operands), strict=True):
            for sign in {"==": (1, -1), "<": (1,), "<=": (1,), ">": (-1,), ">=": (-1,)}.get(operator, ()):
                yield signed(right, sign) + signed(left, -sign)


def signed(node: syntax.Expression, sign: int = 1) -> Signed:
    if isinstance(node, syntax.Binary) and node.operator in ("+", "-"):
        return signed(node.left, sign) + signed(node.right, sign if node.operator == "+" else -sign)
    if isinstance(node, syntax.Unary) and node.operator == "-":
        return signed(node.operand, -sign)
    return [(sign, node)]


def _names(*parts: tuple[int, syntax.Expression]) -> set[str]:
    return {each.name for each in descendants(*(part for _, part in parts)) if isinstance(each, syntax.Name)}


def _sum(parts: Signed, sign: int, term: Callable[[syntax.Expression], Term]) -> Term:
    return reduce(lambda rest, new: operate("+-"[new[0] != sign], rest, term(new[1])), parts, constant(0.0))
