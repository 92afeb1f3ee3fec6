"""A pass that finds runs of statements which one loop over the rows, or over the pairs, can compute."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from symem.program.regions import Assignment, Statement, names_in, reads
from symem.program.routine import PAIRS
from symem.program.values import BLOCK, NONE, Op, Value, folded, mapped, name, operation
from symem.runtime.layout import Axis, Layout

Shape = tuple[Axis, ...]
CONDITIONS = {"eq", "ne", "lt", "le", "gt", "ge", "agrees", "not", "and", "or"}
CHEAP = {"add", "subtract", "multiply", "negative", "whole_power", "if", *CONDITIONS}
SOFTMAX = name("normalise")
LEAST_GAIN = 6


@dataclass(eq=False)
class Step:
    """A statement. If a loop can compute it, `value` says how, and the loop runs over the axes `cells`."""

    statement: Statement
    value: Value = NONE
    space: Shape = ()  # all the axes that it runs over
    cells: Shape = ()
    needs: dict[Step, bool] = field(default_factory=dict)  # and whether it needs only the same cell of each
    level: int = 0

    @property
    def keeps_cells(self) -> bool:
        is_sum = self.value.op == Op.SEGMENT_SUM
        return self.value.op == Op.CALL or (not is_sum and set(self.cells) <= set(self.value.shape))

    @property
    def gain(self) -> int:
        """Roughly, the passes of NumPy that it saves."""
        is_plain = self.value.op == Op.CONTRACT or (self.value.op == Op.MAP and self.value.detail in CHEAP)
        return 1 if is_plain else 2 if self.value.op == Op.MAP else 3

    @property
    def others(self) -> Shape:
        return tuple(axis for axis in self.space if axis not in self.cells)


Runs = list[Statement | list[Step]]


class Fusion:
    """`functions` are those of scalars that a loop has."""

    def __init__(self, statements: Sequence[Statement], layout: Layout, functions: Collection[str]) -> None:
        self.functions, self.rows = functions, layout.rows
        data = layout.of_role("data").values()
        self.columns = [v.shape[1] for v in data if len(v.shape) == 2 and v.shape[0] == layout.rows]
        self.groups = [v.domain.size for v in data if v.domain.kind == "category"]
        self.definitions: dict[object, Value] = {}
        self.inlined: dict[object, Value] = {}  # sooner computed again than read
        self.makers: dict[object, Step] = {}
        self.left_out: set[int] = set()  # the statements of runs that would gain too little
        self.runs = self._runs(statements)

    def _step(self, statement: Statement) -> Step:
        step = Step(statement)
        if isinstance(statement, Assignment) and statement.targets:
            value, target = self._plain(statement.value), statement.targets[0]
            self.definitions[target.detail] = statement.value
            is_cheap = self._is_cheap(value) and (
                value.detail in CONDITIONS if value.varies else self._is_of_views(value)
            )
            if len(statement.targets) == 1 and (is_cheap or value.op in (Op.LOCAL, Op.ALIGN)):
                self.inlined[target.detail] = value
            elif value.varies and id(statement) not in self.left_out and (space := self._space(value)):
                step = Step(statement, value, space, self._cells(value, space))
        if step.cells:
            for operand, is_direct in self.operands(step.value):
                for maker in filter(None, map(self.makers.get, names_in(operand))):
                    step.needs[maker] = is_direct and operand.op == Op.LOCAL and step.needs.get(maker, True)
        else:
            step.needs = dict.fromkeys(filter(None, map(self.makers.get, reads(statement))), False)
        self.makers |= {target.detail: step for target in statement.targets}
        return step

    def _is_cheap(self, value: Value) -> bool:
        inner = (part for part in value.inputs if part.op == Op.MAP)
        return value.op == Op.MAP and value.detail in CHEAP and all(map(self._is_cheap, inner))

    def _is_of_views(self, value: Value) -> bool:
        return all(not part.depth or self.view_of(part) is not None for part, _ in self.operands(value))

    def view_of(self, value: Value) -> Value | None:
        """A loop reads data where it lies, and needs no array of weights that are all 1."""
        source = self.definitions.get(value.detail, value) if value.op == Op.LOCAL else value
        if source.op == Op.ITEM and source.inputs[0] == BLOCK:
            return BLOCK.method("view", source.inputs[1])
        return BLOCK.attribute("weight_view") if source.on(()) == BLOCK.attribute("weight") else None

    def _plain(self, value: Value) -> Value:
        """The few calls of the runtime that the other operations can say."""
        if value.op != Op.CALL or value.detail:
            return value
        function, *arguments = value.inputs
        method = function.detail if function.op == Op.ATTRIBUTE else None
        if function == name("added"):
            start = self.definitions.get(arguments[0].detail, NONE)
            plain = folded("add", arguments[start.inputs[:1] == (name("np.zeros"),) :])
        elif function.op == Op.NAME and function.detail in self.functions:
            plain = mapped(function.detail, *arguments)
        elif method == "weighted":
            places = (*[None] * (len(value.shape) - 1), 0)
            weight = operation(Op.ALIGN, (places, False), BLOCK.attribute("weight").on(value.axes[-1:]))
            plain = mapped("multiply", arguments[0], weight)
        elif method == "sum_over" and arguments[2] == NONE and arguments[1].shape:
            pairs, side = function.inputs[0], arguments[0].detail
            index = replace(pairs.attribute("left" if side else "right"), sizes=arguments[1].shape)
            size = pairs.attribute("shape")[1 - side]
            plain = operation(Op.SEGMENT_SUM, None, arguments[1], (index,), (size,))
        else:
            return value
        return replace(plain, axes=value.axes, depth=value.depth, varies=value.varies)

    def _space(self, value: Value) -> Shape:
        """The axes that it runs over, if the operands have them all."""
        match value.op:
            case Op.MAP if value.detail in self.functions:
                space = value.shape
            case Op.GATHER:
                return value.shape
            case Op.SEGMENT_SUM:
                space = value.inputs[0].shape
            case Op.CONTRACT:
                terms = value.detail.split("->")[0].split(",")
                shapes = sum((part.shape for part in value.inputs), ())
                return tuple(dict(zip("".join(terms), shapes, strict=True)).values())
            case Op.CALL if value.inputs[0] == SOFTMAX:
                return value.inputs[1].shape
            case _:
                return ()
        known = {axis for operand, _ in self.operands(value) for axis in operand.shape}
        return space if known >= set(space) else ()

    def _cells(self, value: Value, space: Shape) -> Shape:
        """The rows, the rows and the columns of a matrix of data, the pairs, or the groups."""
        pairs = [axis for axis in space if str(axis).startswith(PAIRS)]
        rows = [axis for axis in space if axis == self.rows]
        cells = (*(pairs or rows), *(axis for axis in space if axis in self.columns and not pairs))
        if not pairs + rows:
            is_plain = value.op in (Op.MAP, Op.CONTRACT) and len(space) == 1
            return space if is_plain and space[0] in self.groups else ()
        others = [axis for axis in space if axis not in cells]
        if len(set(cells)) < len(cells) or len(cells) > 2 or len(pairs) > 1 or (pairs and rows):
            return ()
        if any(str(axis).startswith("#") for axis in others) or (value.op == Op.CONTRACT and len(others) > 1):
            return ()  # the first have no size before the pass, and the second are for BLAS
        if value.op == Op.CALL and space[0] in cells:
            return ()
        indices = (
            value.inputs[1:]
            if value.op == Op.GATHER
            else value.inputs[1].inputs
            if value.op == Op.SEGMENT_SUM
            else ()
        )
        reached = {axis for index in indices for part, _ in self.operands(index, True) for axis in part.shape}
        return cells if reached <= set(cells) else ()

    def operands(self, value: Value, is_inner: bool = False) -> Iterator[tuple[Value, bool]]:
        """The arrays that a loop reads, and whether it reads them at its own place."""
        if value.op == Op.LOCAL and value.detail in self.inlined:
            yield from self.operands(self.inlined[value.detail], True)
        elif value.op in (Op.ALIGN, Op.TUPLE) or (value.op == Op.MAP and value.detail in self.functions):
            for part in value.inputs:
                yield from self.operands(part, True)
        elif is_inner:
            yield value, True
        else:
            whole = {Op.GATHER: 0, Op.SEGMENT_SUM: 2, Op.CALL: 0}.get(value.op)
            for place, part in enumerate(value.inputs):
                yield from [(part, False)] if place == whole else self.operands(part, True)

    def _runs(self, statements: Sequence[Statement]) -> Runs:
        """The statements, with each run in place of those that it computes."""
        steps = [*map(self._step, statements)]
        _give_levels(steps)
        groups: dict[tuple[int, Shape], list[Step]] = {}
        for step in sorted(steps, key=lambda step: (step.level, bool(step.cells))):
            groups.setdefault((step.level, step.cells), []).append(step)
        poor = [
            run for run in groups.values() if run[0].cells and sum(step.gain for step in run) < LEAST_GAIN
        ]
        if poor:
            self.left_out |= {id(step.statement) for run in poor for step in run}
            return self._runs(statements)
        return [
            each
            for run in groups.values()
            for each in ([run] if run[0].cells else [s.statement for s in run])
        ]


def _give_levels(steps: Sequence[Step]) -> None:
    """At each level, the other statements come first, and then one loop for each set of axes."""
    latest = 0  # calls may depend on their order
    for step in steps:
        step.level = max((other.level + _waits(step, other) for other in step.needs), default=0)
        if not step.cells and _is_a_call(step.statement):
            latest = step.level = max(latest, step.level)
    for step in reversed(steps):  # what only a later loop reads is computed there
        readers = [other for other in steps if step in other.needs]
        if step.cells and readers and not any(_waits(reader, step) for reader in readers):
            step.level = min(reader.level for reader in readers)


def _waits(step: Step, other: Step) -> bool:
    """Whether it must wait for the end of the other's loop."""
    return bool(other.cells) and not (step.cells == other.cells and other.keeps_cells and step.needs[other])


def _is_a_call(statement: Statement) -> bool:
    return not isinstance(statement, Assignment) or (statement.value.varies and statement.value.op == Op.CALL)
