"""The statements of one routine, each in the outermost region that has what it needs.

Depth 0 runs once a call, depth 1 once a block of rows, and deeper regions inside an integral or a window.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from symem.program.values import NONE, Local, Op, Value


@dataclass
class Assignment:
    """With no targets, the value is computed for its effect."""

    targets: tuple[Value, ...]
    value: Value
    inline: bool = False  # it need not have a name in the source


@dataclass
class EarlyReturn:
    condition: Value
    value: Value
    targets: tuple[Value, ...] = ()


@dataclass
class Region:
    """A function. The routine itself is the outermost."""

    name: Value
    arguments: tuple[Value, ...]
    statements: list[Statement] = field(default_factory=list)
    result: Value = NONE
    keeps: bool = False  # it visits each block in many passes, so what depends on the data alone is kept

    @property
    def targets(self) -> tuple[Value, ...]:
        return (self.name,)


Statement = Assignment | EarlyReturn | Region


def names_in(value: Value) -> set[object]:
    return {leaf.detail for leaf in value.leaves() if leaf.op in (Op.LOCAL, Op.NAME)}


def reads(statement: Statement) -> set[object]:
    """The names and the locals that it needs."""
    if isinstance(statement, Region):
        return names_in(statement.result).union(*map(reads, statement.statements))
    condition = statement.condition if isinstance(statement, EarlyReturn) else NONE
    return names_in(statement.value) | names_in(condition)


class Program:
    def __init__(self) -> None:
        self.regions = [Region(NONE, ())]  # those that are open
        self.shown: set[Local] = set()  # the locals that are sure to have a name
        self._serials = count()

    @property
    def depth(self) -> int:
        return len(self.regions) - 1

    def local(self, hint: str, depth: int = 0, varies: bool = False) -> Value:
        return Value(Op.LOCAL, Local(next(self._serials), hint), depth=depth, varies=varies)

    def assign(self, hints: Sequence[str], value: Value, inline: bool = False) -> list[Value]:
        """New locals for the whole of the value, or one for each of its parts."""
        targets = [self.local(hint, value.depth, value.varies) for hint in hints]
        if len(targets) == 1:
            targets = [targets[0].on(value.axes)]
        if not inline:
            self.shown.update(target.detail for target in targets)
        self.regions[value.depth].statements.append(Assignment(tuple(targets), value, inline))
        return targets

    def parts(self, hints: Sequence[str], value: Value) -> list[Value]:
        """Like `assign`, for a value that is a sequence even where it has one item."""
        return self.assign(hints, value[0] if len(hints) == 1 else value)

    def open_with(self, statement: Statement, depth: int = 0) -> None:
        self.regions[depth].statements.insert(0, statement)

    @contextmanager
    def nested(self, hint: str, arguments: Sequence[Value]) -> Iterator[Region]:
        """The caller sets its result."""
        self.regions.append(region := Region(self.local(hint, self.depth, varies=True), tuple(arguments)))
        yield region
        self.regions.pop()
        self.regions[-1].statements.append(region)
