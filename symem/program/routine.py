"""One generated function: where each tensor's array comes from, and how arrays are lined up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from symem.algebra.nodes import Element, Index, Tensor
from symem.expectation.complete import KNOWN, SEEN
from symem.expectation.windows import window_rows
from symem.model.factors import Model
from symem.program.passes import keep_what_data_settles, remove_dead_code
from symem.program.regions import Assignment, Program, Region
from symem.program.values import (
    BLOCK,
    DATA,
    NONE,
    ONE,
    PARAMS,
    POSITION,
    Op,
    Value,
    as_value,
    folded,
    name,
    operation,
    runtime,
)
from symem.runtime.layout import SEQUENCES, WINDOW, Axis, Domain, Variable

NODES, PAIRS = "#nodes ", "#pairs "
EACH_ROW = "#each row "  # ends the width of an array over groups or sequences, and names their axis
NODES_GUESS = 128  # to size the blocks, before a quadrature has chosen its rule
REAL = Domain("real")
Load = Callable[[Tensor], Value]


class Routine:
    def __init__(self, model: Model, data: Value = DATA) -> None:
        self.model, self.data = model, data
        self.program = Program()
        self.keeps = True  # False for a routine that runs once
        self.loaders: dict[str, Load] = {}  # by role, for the roles that the caller supplies
        self.arrays: dict[Tensor, Value] = {}
        self.sizes: dict[Axis, Value] = {}
        self.measure: Callable[[Axis], Value | None] = lambda axis: None  # an axis that the data lacks
        self.remembered: list[dict] = [self.arrays, self.sizes]
        self.widths: set[tuple[Axis, ...]] = set()
        self.results: set[tuple[Axis, ...]] = set()  # the shapes of the tables that each block adds to
        self.other_widths: list[Value] = []
        self.window_widths: set[tuple[Axis, ...]] = set()
        self._window_width = self._windows = NONE
        self.node_guesses: dict[Axis, int] = {}  # for the rules that are known to need fewer nodes
        self._serials, self._names = count(), dict[tuple[Value, tuple[Axis, ...]], Tensor]()
        self.cuts_rows = False  # whether a block has just its own rows of a parameter
        states = [t.domain.size for t in model.of_role("latent") if t.domain.finite]
        declared = [size for tensor in model.tensors.values() for size in tensor.shape]
        inner = dict.fromkeys(size for size in states + declared if size not in model.split_axes)
        self._order = [*inner, *model.split_axes, WINDOW]

    def ordered(self, axes: Iterable[Index]) -> tuple[Index, ...]:
        """States first, and rows or pairs last."""

        def rank(axis: Index) -> tuple[Any, ...]:
            if str(axis.size).startswith(PAIRS):
                return len(self._order), *axis.key
            return self._order.index(axis.size) if axis.size in self._order else -1, *axis.key

        return tuple(sorted(set(axes), key=rank))

    def emit(self, hint: str, value: Value, axes: Sequence[Index] = (), inline: bool = True) -> Value:
        (local,) = self.program.assign([hint], value.on(axes), inline)
        own = tuple(axis.size for axis in self.ordered(axes) if axis.size not in self.model.split_axes)
        if WINDOW in own:
            self.window_widths.add(own[:-1])
        elif len(own) < len(axes):
            rows = [axis.size for axis in axes if axis.size == self.model.layout.rows]
            units = [axis.size for axis in axes if axis.size in self.model.split_axes]
            self.widths.add((*own, *rows[1:]) if rows or not own else (*own, EACH_ROW + str(units[0])))
        return local

    def call(self, hint: str, function: str, inputs: Sequence[Any], axes: Sequence[Index] = ()) -> Value:
        return self.emit(hint, runtime(function, *inputs), axes)

    def held(self, hint: str, value: Value) -> Value:
        """The same array, under a name that shows in the code."""
        is_shown = value.op == Op.LOCAL and value.detail in self.program.shown
        return value if is_shown else self.emit(hint, value, value.axes, inline=False)

    def size(self, axis: Axis) -> Value:
        if isinstance(axis, int):
            return as_value(axis)
        if axis not in self.sizes and (length := self.measure(axis)) is not None:
            self.sizes[axis] = self.held(axis, length)
        if axis not in self.sizes:
            owner = BLOCK if axis in self.model.block_axes and self.program.depth else self.data
            self.sizes[axis] = self.held(axis, owner.attribute("sizes")[axis])
        return self.sizes[axis]

    def shape(self, axes: Iterable[Index]) -> Value:
        return as_value(tuple(self.size(axis.size) for axis in axes))

    def aligned(self, value: Value, axes: Sequence[Index], *, exact: bool = False) -> Value:
        """In that order, with length 1 on the axes that it lacks; on leading ones only if `exact`."""
        assert set(value.axes) <= set(axes), f"an array over {value.axes} has an axis outside {axes}"
        if value.axes == tuple(axes):
            return value
        places = tuple(value.axes.index(axis) if axis in value.axes else None for axis in axes)
        return operation(Op.ALIGN, (places, exact), value).on(axes)

    def full(self, value: Value, axes: Sequence[Index]) -> Value:
        """At the full length of every axis."""
        if set(axes) == set(value.axes):
            return self.aligned(value, axes)
        return self.call("full", "spread", [self.aligned(value, axes), self.shape(axes)], axes)

    def named(self, operand: Value, domain: Domain = REAL) -> Element:
        """An element that stands for an array of this function, for use in further expressions."""
        shape = tuple(axis.size for axis in operand.axes)
        key = operand.on(()), shape
        if key not in self._names:
            role = "saved" if operand.depth else "work"
            self._names[key] = Tensor(Variable(f"#array {next(self._serials)}", role, shape, domain))
        self.arrays[self._names[key]] = operand
        return self._names[key][operand.axes]

    def storage(self, tensor: Tensor) -> list[int]:
        """The tensor's axes in the order that its array has them."""
        places = list(range(len(tensor.shape)))
        if tensor.role in ("data", "latent"):
            return places[1:] + places[:1]
        if tensor.name.startswith("#array") or tensor.role not in ("saved", "statistic", "anchor", "centre"):
            return places
        return [axis.serial for axis in self.ordered(Index(size, p) for p, size in enumerate(tensor.shape))]

    def source(self, tensor: Tensor) -> Value:
        if tensor not in self.arrays:
            self.arrays[tensor] = self.loaders.get(tensor.role, self._load)(tensor)
        rows = self.model.layout.rows
        if self.cuts_rows and self.program.depth and tensor.role == "param" and rows in tensor.shape:
            return BLOCK.method("rows_of", self.arrays[tensor], tensor.shape.index(rows))
        return self.arrays[tensor]

    def members(self, param: Tensor) -> Value:
        return name("LAYOUT").attribute("packed")[param.name]

    def value_in(self, mapping: Value, param: Tensor) -> Value:
        """A parameter's array, from a mapping by the spec's names."""
        is_packed = param.name in self.model.layout.packed
        return runtime("as_vector", mapping, self.members(param)) if is_packed else mapping[param.name]

    def by_name(self, values: Mapping[Tensor, Value]) -> Value:
        """The mapping by the spec's names, from each parameter's array."""
        packed = self.model.layout.packed
        plain = {param.name: value for param, value in values.items() if param.name not in packed}
        vectors = [runtime("by_member", v, self.members(p)) for p, v in values.items() if p.name in packed]
        return folded("or", [plain] * (bool(plain) or not vectors) + vectors)

    def domain(self, param: Tensor) -> Value:
        return name("DOMAINS")[self.model.members(param)[0]]

    def _load(self, tensor: Tensor) -> Value:
        own = tensor.name
        if tensor.role == "param":
            return self.held(own, self.value_in(PARAMS, tensor))
        if tensor.role == "constant":
            return self.held(
                own,
                runtime("as_dense", self.data.attribute("arrays")[own])
                if len(tensor.shape) == 2
                else self.data.attribute("arrays")[own],
            )
        if tensor.role == "table":
            return self.held(own, runtime("np.array", _numbers(tensor.values)))
        for prefix, method in ((SEEN, "seen"), (KNOWN, "known")):
            if own.startswith(prefix):
                return self.held(own, BLOCK.method(method, own.removeprefix(prefix)))
        if own.startswith("#") and own[1:].isidentifier():
            return self.emit(own, BLOCK.attribute("sequence" if own == SEQUENCES else own[1:]))
        if own in self.model.layout.sparse:  # it is made dense block by block
            self.widths.add(tensor.shape[1:])
        return self.held(own, BLOCK[own])

    @contextmanager
    def nested(self, hint: str, *arguments: Value) -> Iterator[Region]:
        if not self.program.depth:
            self._forget_split_sizes()
        with self.program.nested(hint, arguments) as region:
            yield region
        for memory in self.remembered:
            for key in [key for key, value in memory.items() if value.depth > self.program.depth]:
                del memory[key]

    def argument(self, hint: str) -> Value:
        """One for the region that is opened next."""
        return self.program.local(hint, self.program.depth + 1, varies=True)

    @contextmanager
    def visitor(self, *arguments: Value) -> Iterator[Region]:
        """A function of one block of rows."""
        with self.nested("visit", BLOCK, *arguments) as region:
            region.keeps = self.keeps
            yield region
            if self._windows != NONE:
                width = Assignment((self._window_width,), self.widest(self.window_widths))
                self.program.regions[0].statements.append(width)

    def over_blocks(self, visit: Region) -> Value:
        """Its results, each added over the blocks."""
        shared = {shape for shape in self.results if set(shape).isdisjoint(self.model.split_axes)}
        cells = {"cells": self.widest(shared)} if shared else {}
        return DATA.method("total", visit.name, width=self.width(), **cells)

    def finished(self, own: str, arguments: Sequence[Value], result: Any) -> Region:
        routine = self.program.regions[0]
        routine.name, routine.arguments, routine.result = name(own), tuple(arguments), as_value(result)
        remove_dead_code(routine)
        return keep_what_data_settles(routine, self.program)

    @property
    def windows(self) -> Value:
        """The rows of each window. Their length is settled when the visitor has all its arrays."""
        if self._windows == NONE:
            self._window_width = self.program.local("window_width")
            self._windows = self.held("windows", runtime("row_windows", POSITION, self._window_width))
        return self._windows

    def enter_window(self, rows: Value) -> None:
        """Until the scope of `rows` ends, they are the window."""
        self.arrays[window_rows(self.model.split_axes[-1])] = rows
        self.sizes[WINDOW] = runtime("len", rows)

    def _forget_split_sizes(self) -> None:
        for axis in self.model.block_axes:
            self.sizes.pop(axis, None)

    def width(self) -> Value:
        """The most elements that an array of this function has for each row."""
        return self.widest(self.widths, self.other_widths)

    def widest(self, widths: Iterable[tuple[Axis, ...]], others: Iterable[Value] = ()) -> Value:
        counts = {sizes: Counter(sizes) for sizes in sorted(widths, key=repr) if sizes}
        widest = [sizes for sizes, own in counts.items() if not any(own < other for other in counts.values())]
        products = [*dict.fromkeys([*map(self._width, widest), *others])]
        return runtime("max", *products) if len(products) > 1 else products[0] if products else ONE

    def _width(self, sizes: tuple[Axis, ...]) -> Value:
        if not str(sizes[-1]).startswith(EACH_ROW):
            return folded("multiply", map(self._guess, sizes))
        each = folded("multiply", map(self._guess, sizes[:-1]))
        return self.data.method("for_each_row", each, str(sizes[-1]).removeprefix(EACH_ROW))

    def _guess(self, size: Axis) -> Value:
        is_known = not str(size).startswith("#") or (size in self.sizes and not self.sizes[size].depth)
        return self.size(size) if is_known else as_value(self.node_guesses.get(size, NODES_GUESS))


def _numbers(entries: Any) -> Any:
    if isinstance(entries, tuple):
        return [_numbers(entry) for entry in entries]
    return int(entries) if entries.is_Integer and abs(entries) < 2**53 else float(entries)
