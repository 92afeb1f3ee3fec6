"""One generated function: where each tensor's array comes from, and how arrays are lined up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from symem.algebra.nodes import Element, Index, Tensor
from symem.codegen.names import Names
from symem.codegen.program import Operand, Program, Scope, dict_of, list_of, tuple_of
from symem.expectation.complete import KNOWN, SEEN
from symem.expectation.windows import window_rows
from symem.model.factors import Model
from symem.runtime.layout import SEQUENCES, WINDOW, Axis, Domain, Variable

NODES = "#nodes "
NODES_GUESS = 128  # to size the blocks, before a quadrature has chosen its rule
Load = Callable[[Tensor], Operand]


class Routine:
    def __init__(self, model: Model, data: str = "data") -> None:
        self.model, self.data = model, data
        self.program = Program(Names([*model.tensors, *model.declarations.sizes]))
        self.loaders: dict[str, Load] = {}  # by role, for the roles that the caller supplies
        self.arrays: dict[Tensor, Operand] = {}
        self.sizes: dict[Axis, Operand] = {}
        self.remembered: list[dict] = [self.arrays, self.sizes]
        self.widths: set[tuple[Axis, ...]] = set()
        self.other_widths: set[str] = set()  # as code
        self.window_widths: set[tuple[Axis, ...]] = set()
        self._window_width = self._windows = Operand("")
        self.node_guesses: dict[Axis, int] = {}  # for the rules that are known to need fewer nodes
        self._serials = count()
        states = [t.domain.size for t in model.of_role("latent") if t.domain.finite]
        declared = [size for tensor in model.tensors.values() for size in tensor.shape]
        inner = dict.fromkeys(size for size in states + declared if size not in model.split_axes)
        self._order = [*inner, *model.split_axes, WINDOW]

    def ordered(self, axes: Iterable[Index]) -> tuple[Index, ...]:
        """States first and rows last."""

        def rank(axis: Index) -> tuple[Any, ...]:
            return self._order.index(axis.size) if axis.size in self._order else -1, *axis.key

        return tuple(sorted(set(axes), key=rank))

    def emit(
        self,
        hint: str,
        code: str,
        inputs: Sequence[Operand] = (),
        axes: Sequence[Index] = (),
        *,
        inline: bool = True,
        depth: int = 0,
        varies: bool = False,
    ) -> Operand:
        (name,) = self.program.assign([hint], code, inputs, inline=inline, depth=depth, varies=varies)
        own = tuple(axis.size for axis in self.ordered(axes) if axis.size not in self.model.split_axes)
        if WINDOW in own:
            self.window_widths.add(own[:-1])
        elif len(own) < len(axes):
            rows = [axis.size for axis in axes if axis.size == self.model.layout.rows]
            self.widths.add((*own, *rows[1:]))
        return Operand(name.code, tuple(axes), name.depth, name.varies)

    def call(
        self, hint: str, function: str, inputs: Sequence[Operand], axes: Sequence[Index] = ()
    ) -> Operand:
        return self.emit(hint, f"{function}({', '.join(operand.code for operand in inputs)})", inputs, axes)

    def held(self, hint: str, operand: Operand) -> Operand:
        """The same array, under a name that shows in the code."""
        if operand.code in self.program.shown:
            return operand
        return self.emit(hint, operand.code, [operand], operand.axes, inline=False)

    def literal(self, items: Sequence[Operand], brackets: str = "()") -> Operand:
        codes = [item.code for item in items]
        code = tuple_of(codes) if brackets == "()" else list_of(codes)
        return Operand(code, (), max((i.depth for i in items), default=0), any(i.varies for i in items))

    def size(self, axis: Axis) -> Operand:
        if isinstance(axis, int):
            return Operand(str(axis))
        if axis not in self.sizes:
            owner = "block" if axis in self.model.split_axes and len(self.program.scopes) > 1 else self.data
            depth = int(owner == "block")
            self.sizes[axis] = self.emit(axis, f"{owner}.sizes[{axis!r}]", inline=False, depth=depth)
        return self.sizes[axis]

    def shape(self, axes: Iterable[Index]) -> Operand:
        return self.literal([self.size(axis.size) for axis in axes])

    def aligned(self, operand: Operand, axes: Sequence[Index], *, exact: bool = False) -> Operand:
        """In that order, with length 1 on the axes that it lacks; on leading ones only if `exact`."""
        own = [axis for axis in axes if axis in operand.axes]
        order = [operand.axes.index(axis) for axis in own]
        assert len(order) == len(operand.axes), f"{operand} has an axis outside {axes}"
        code = operand.code
        if order != sorted(order):
            code += ".T" if order == sorted(order, reverse=True) else f".transpose{tuple(order)}"
        slots = [":" if axis in own else "None" for axis in axes]
        while slots[:1] == ["None"] and not exact:
            slots.pop(0)
        while slots[-1:] == [":"]:
            slots.pop()
        if slots:
            code = f"{code}[{', '.join(slots)}]" if own else f"np.full({(1,) * len(slots)}, {code})"
        return Operand(code, tuple(axes), operand.depth, operand.varies)

    def full(self, operand: Operand, axes: Sequence[Index]) -> Operand:
        """At the full length of every axis."""
        if set(axes) == set(operand.axes):
            return self.aligned(operand, axes)
        return self.call("full", "spread", [self.aligned(operand, axes), self.shape(axes)], axes)

    def named(self, operand: Operand) -> Element:
        """An element that stands for an array of this function, for use in further expressions."""
        role = "saved" if operand.depth else "work"
        shape = tuple(axis.size for axis in operand.axes)
        tensor = Tensor(Variable(f"#array {next(self._serials)}", role, shape, Domain("real")))
        self.arrays[tensor] = operand
        return tensor[operand.axes]

    def storage(self, tensor: Tensor) -> list[int]:
        """The tensor's axes in the order that its array has them."""
        places = list(range(len(tensor.shape)))
        if tensor.role in ("data", "latent"):
            return places[1:] + places[:1]
        if tensor.name.startswith("#array") or tensor.role not in ("saved", "statistic", "anchor", "centre"):
            return places
        return [axis.serial for axis in self.ordered(Index(size, p) for p, size in enumerate(tensor.shape))]

    def source(self, tensor: Tensor) -> Operand:
        if tensor not in self.arrays:
            self.arrays[tensor] = self.loaders.get(tensor.role, self._load)(tensor)
        return self.arrays[tensor]

    def value_in(self, mapping: str, param: Tensor) -> str:
        """Code for a parameter's array, from a mapping by the spec's names."""
        if param.name in self.model.layout.packed:
            return f"as_vector({mapping}, LAYOUT.packed[{param.name!r}])"
        return f"{mapping}[{param.name!r}]"

    def by_name(self, values: Mapping[Tensor, str]) -> str:
        """Code for the mapping by the spec's names, from that for each parameter's array."""
        packed = self.model.layout.packed
        plain = {param.name: code for param, code in values.items() if param.name not in packed}
        vectors = [
            f"by_member({code}, LAYOUT.packed[{p.name!r}])" for p, code in values.items() if p.name in packed
        ]
        return " | ".join([dict_of(plain)] * (bool(plain) or not vectors) + vectors)

    def domain(self, param: Tensor) -> str:
        return f"DOMAINS[{self.model.members(param)[0]!r}]"

    def _load(self, tensor: Tensor) -> Operand:
        name = tensor.name
        if tensor.role == "param":
            return self.emit(name, self.value_in("params", tensor), inline=False, varies=True)
        if tensor.role == "constant":
            return self.emit(name, f"{self.data}.arrays[{name!r}]", inline=False)
        if tensor.role == "table":
            return self.emit(name, f"np.array({_numbers(tensor.values)})", inline=False)
        for prefix, method in ((SEEN, "seen"), (KNOWN, "known")):
            if name.startswith(prefix):
                code = f"block.{method}({name.removeprefix(prefix)!r})"
                return self.emit(name, code, inline=False, depth=1)
        if name.startswith("#"):
            return self.emit(name, f"block.{'sequence' if name == SEQUENCES else name[1:]}", depth=1)
        return self.emit(name, f"block[{name!r}]", inline=False, depth=1)

    @contextmanager
    def nested(self, name: str, arguments: str) -> Iterator[Scope]:
        if len(self.program.scopes) == 1:
            self._forget_split_sizes()
        with self.program.nested(name, arguments) as scope:
            yield scope
        depth = len(self.program.scopes)
        for memory in self.remembered:
            for key in [key for key, operand in memory.items() if operand.depth >= depth]:
                del memory[key]

    @contextmanager
    def visitor(self, arguments: str = "block") -> Iterator[tuple[str, Scope]]:
        """A function of one block of rows: its name, and its scope."""
        name = self.program.names.new("visit")
        with self.nested(name, arguments) as scope:
            yield name, scope
            if self._windows.code:
                self.program.initialise(self._window_width, self._widest(self.window_widths))

    @property
    def windows(self) -> Operand:
        """The rows of each window. Their length is settled when the visitor has all its arrays."""
        if not self._windows.code:
            self._window_width = width = self.program.declare("window_width")
            self._windows = self.emit(
                "windows", f"row_windows(block.position, {width.code})", inline=False, depth=1
            )
        return self._windows

    def enter_window(self, rows: Operand) -> None:
        """Until the scope of `rows` ends, they are the window."""
        self.arrays[window_rows(self.model.split_axes[-1])] = rows
        self.sizes[WINDOW] = replace(rows, code=f"len({rows.code})")

    def _forget_split_sizes(self) -> None:
        for axis in self.model.split_axes:
            self.sizes.pop(axis, None)

    def width(self) -> str:
        """Code for the most elements that an array of this function has for each row."""
        return self._widest(self.widths, self.other_widths)

    def _widest(self, widths: Iterable[tuple[Axis, ...]], others: Iterable[str] = ()) -> str:
        counts = {sizes: Counter(sizes) for sizes in widths if sizes}
        widest = [sizes for sizes, own in counts.items() if not any(own < other for other in counts.values())]
        products = sorted({" * ".join(map(self._guess, sizes)) for sizes in widest}.union(others))
        if len(products) > 1:
            return f"max({', '.join(products)})"
        return products[0] if products else "1"

    def _guess(self, size: Axis) -> str:
        is_known = not str(size).startswith("#") or (size in self.sizes and not self.sizes[size].depth)
        return self.size(size).code if is_known else str(self.node_guesses.get(size, NODES_GUESS))


def _numbers(entries: Any) -> Any:
    if isinstance(entries, tuple):
        return [_numbers(entry) for entry in entries]
    return int(entries) if entries.is_Integer and abs(entries) < 2**53 else float(entries)
