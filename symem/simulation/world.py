"""The arrays that a simulation reads and fills in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.language import syntax
from symem.language.parser import parse_spec
from symem.model.declare import declare
from symem.model.interpret_program import Law, Names, Program
from symem.runtime.arrays import is_sparse
from symem.runtime.axes import extent
from symem.runtime.domains.kinds import space_of
from symem.runtime.layout import SEQUENCES, Array, Arrays, Layout, Variable
from symem.simulation.design import check_memory
from symem.simulation.functions import operate
from symem.simulation.sparsity import SparseTable
from symem.simulation.terms import Frame, Term, View, constant, entry, looked_up

TermsByName = dict[str, Term]


def absent(variable: Variable) -> float:
    """What a cell holds while it has no value."""
    return -1 if variable.domain.finite else np.nan


def stored_shape(
    variable: Variable, layout: Layout, sizes: dict[str, int], sequences: int
) -> tuple[int, ...]:
    has_copies = variable.name in layout.per_sequence and layout.rows not in variable.shape
    return (sequences,) * has_copies + tuple(extent(axis, sizes) for axis in variable.shape)


@dataclass(frozen=True)
class World:
    program: Program
    layout: Layout
    sizes: dict[str, int]
    lengths: Array  # (sequences,), which lie end to end along the rows
    arrays: Arrays  # of every variable; one in `layout.per_sequence` has a first axis over the sequences
    drawn: Names  # the variables whose arrays change
    rng: np.random.Generator

    @property
    def is_divided(self) -> bool:
        return len(self.lengths) > 1

    def belongs_to_sequences(self, variable: Variable) -> bool:
        return self.layout.rows in variable.shape or variable.name in self.layout.per_sequence

    def outermost(self, for_each_sequence: bool) -> Frame:
        if not self.is_divided:
            return Frame({}, (1,))
        count = len(self.lengths) if for_each_sequence else 1
        return Frame({SEQUENCES: np.arange(count)}, (count,))

    def of_sequence(self, values: Array) -> Term:
        """The current sequence's entry."""
        if not self.is_divided:
            return constant(values[0])
        return looked_up(View(values, (entry(SEQUENCES, whole=True),)))

    def row(self, view: View, step: Term) -> Term:
        """Where a step of the current sequence lies on the axis `view.steps`."""
        return operate("+", self.of_sequence(self.lengths.cumsum() - self.lengths), step)

    def to_draw(self, law: Law, turns: Frame, term: Callable[[syntax.Expression], Term]) -> Frame:
        """Which of a draw's turns are to run. `term` translates the parts of its statement."""
        return turns

    def scope(self) -> TermsByName:
        scope = {name: constant(value) for name, value in {"PI": np.pi, **self.sizes}.items()}
        if self.is_divided and isinstance(self.layout.rows, str):
            scope[self.layout.rows] = self.of_sequence(self.lengths)
        return scope | {name: self._whole(variable) for name, variable in self.program.variables.items()}

    def _whole(self, variable: Variable) -> Term:
        name, rows = variable.name, self.layout.rows
        array, places = self.arrays[name], (None,) * len(variable.shape)
        drawn = name if name in self.drawn else None
        if is_sparse(array):
            return SparseTable.of(array)
        if array.ndim > len(variable.shape):
            return looked_up(View(array, (self.of_sequence(np.arange(len(array))), *places), drawn))
        has_steps = self.is_divided and variable.role != "param" and rows in variable.shape
        return looked_up(View(array, places, drawn, variable.shape.index(rows) if has_steps else None))


@lru_cache(maxsize=8)
def program_of(model: CompiledModel) -> Program:
    return Program(declare(parse_spec(model.text, model.name)))


def world_of(
    program: Program, layout: Layout, given: Arrays, design: Dataset, drawn: Names, rng: np.random.Generator
) -> World:
    """`given` are the parameters. Every latent is absent."""
    sizes, lengths, given = design.sizes, design.lengths, design.arrays | given
    if lengths is None or not layout.has_sequences:
        lengths = np.array([sizes.get(str(layout.rows), 1)])
    dense = layout.variables if layout.has_sequences else drawn
    arrays = {name: values for name, values in given.items() if is_sparse(values) and name not in dense}
    check_memory(layout, sizes, arrays)
    for name, variable in layout.variables.items():
        values = None if variable.role == "latent" else given.get(name)
        if values is None:
            arrays[name] = np.full(stored_shape(variable, layout, sizes, len(lengths)), absent(variable))
        elif name not in arrays:
            values = np.where(is_missing(values), -1, values) if variable.domain.finite else values
            arrays[name] = np.array(values, np.intp if variable.domain.finite else float, order="C")
    return World(program, layout, sizes, lengths, arrays, drawn, rng)


def plainest(variable: Variable, array: Array) -> Array:
    domain = variable.domain
    if domain.trailing_axes:
        return space_of(domain).neutral(array.shape[-domain.trailing_axes :])
    return np.array(1 if domain.kind == "positive" else np.clip(0, domain.low, domain.high), array.dtype)
