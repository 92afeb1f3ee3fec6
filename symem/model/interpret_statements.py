"""Unrolls a spec at given values of all its variables, into the steps that it takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod

import numpy as np

from symem.errors import SpecError
from symem.language import syntax
from symem.language.limits import MAX_CELLS
from symem.model.interpret_densities import Density
from symem.model.interpret_expressions import Bound, Environment, Evaluator, OutsideAxis, Read, TooLong, Value
from symem.model.interpret_program import Law, Program, root_of
from symem.runtime.axes import extent, size_and_offset
from symem.runtime.layout import Array, Arrays

Cell = tuple[str, int]  # a variable and a flat index into it


@dataclass
class Step:
    """One turn of a statement. A draw of independent entries takes a step for each."""

    statement: syntax.Statement
    scope: Environment
    guard: list[Read]  # what the enclosing conditions read
    reads: list[Read]  # what the statement reads, apart from its target
    value: Value  # of the target, the condition or the factor; for a fix, the fixed value


@dataclass
class Assignment(Step):
    name: str
    places: Array  # flat indices into the variable, in the target's shape

    @property
    def cells(self) -> list[Cell]:
        return [(self.name, place) for place in self.places.ravel().tolist()]


@dataclass
class Drawn(Assignment):
    density: Density
    condition: Step | None = None  # after `given`
    is_kept: bool = True  # whether this entry meets it


@dataclass
class Run:
    program: Program
    values: Arrays
    sizes: Mapping[str, int]
    draws: list[Drawn] = field(default_factory=list)
    fixes: list[Assignment] = field(default_factory=list)
    observations: list[Step] = field(default_factory=list)
    truncations: list[Step] = field(default_factory=list)
    factors: list[Step] = field(default_factory=list)
    faults: list[Step] = field(default_factory=list)  # statements cut short; the value is the OutsideAxis

    def __post_init__(self) -> None:
        self.evaluator = Evaluator(self.program.label_codes)
        self._places = {
            name: np.arange(array.size).reshape(array.shape) for name, array in self.values.items()
        }
        constants = {"PI": np.pi, **self.sizes}
        top: Environment = {name: Bound(np.float64(value)) for name, value in constants.items()} | self.values
        self._block(self.program.declarations.spec.statements, top, [])

    def cells(self, reads: Iterable[Read]) -> list[Cell]:
        found = (
            (name, place) for name, index in reads for place in self._places[name][index].ravel().tolist()
        )
        return list(dict.fromkeys(found))

    def changed(self, changes: Mapping[Cell, float]) -> Run:
        values = self.values | {name: self.values[name].copy() for name, _ in changes}
        for (name, place), value in changes.items():
            values[name].flat[place] = value
        return Run(self.program, values, self.sizes)

    def _block(self, block: Iterable[syntax.Statement], scope: Environment, guard: list[Read]) -> None:
        for statement in block:
            self.evaluator.reads = []
            try:
                self._statement(statement, scope, guard)
            except OutsideAxis as fault:
                self.faults.append(Step(statement, scope, guard, self.evaluator.reads, fault))
            except (ValueError, TypeError) as error:  # NumPy's word on shapes, or on a singular matrix
                cause = f"this statement cannot be evaluated: {error}"
                raise SpecError(cause, "check the shapes and values of its parts", statement.span) from None

    def _statement(self, statement: syntax.Statement, scope: Environment, guard: list[Read]) -> None:
        evaluator = self.evaluator
        match statement:
            case syntax.Draw():
                self.draws += (drawn := list(self._draw(self.program.laws[id(statement)], scope, guard)))
                if statement.given:
                    self.truncations.append(condition := self._step(statement, statement.given, scope, guard))
                    for entry, holds in zip(drawn, np.resize(condition.value, len(drawn)), strict=True):
                        entry.condition, entry.is_kept = condition, bool(holds)
            case syntax.For(over=over, body=body):
                steps = evaluator.steps(over, scope)
                inner = guard + evaluator.reads
                for step in steps:
                    self._block(body, scope | {over.index.name: step}, inner)
            case syntax.If(condition=condition, then=then, otherwise=otherwise):
                branch = then if evaluator.value(condition, scope) else otherwise
                self._block(branch, dict(scope), guard + evaluator.reads)
            case syntax.Let(name=name, value=value):
                scope[name.name] = evaluator.bind(value, scope)
            case syntax.Observe(condition=condition):
                self.observations.append(self._step(statement, condition, scope, guard))
            case syntax.Factor(value=value):
                self.factors.append(self._step(statement, value, scope, guard))
            case syntax.Fix(target=target, value=value):
                name_ = root_of(target).span.text
                places = self._target(target, scope)
                fixed = np.broadcast_to(evaluator.value(value, scope), places.shape)
                self.fixes.append(Assignment(statement, scope, guard, evaluator.reads, fixed, name_, places))

    def _step(
        self, statement: syntax.Statement, node: syntax.Expression, scope: Environment, guard: list[Read]
    ) -> Step:
        reads = self.evaluator.reads = []
        return Step(statement, scope, guard, reads, self.evaluator.value(node, scope))

    def _target(self, node: syntax.Expression, scope: Environment) -> Array:
        if isinstance(node, syntax.Subscript):
            base = self._target(node.base, scope)
            return base[self.evaluator.index(node, base.shape, scope)]
        if not isinstance(node, syntax.Name) or node.name not in self._places:
            raise SpecError(f"{node.span.text} is not a variable", "name a declared variable here", node.span)
        return self._places[node.name]

    def _draw(self, law: Law, scope: Environment, guard: list[Read]) -> Iterator[Drawn]:
        name = law.variable.name
        places = self._target(law.draw.target, scope)
        guard = guard + self.evaluator.reads
        reads = self.evaluator.reads = []
        arguments = {formal: self.evaluator.value(node, scope) for formal, node in law.arguments.items()}
        sizes = local_sizes(law, {law.value.name: places} | arguments, self.sizes)
        entries = places.shape[: places.ndim - len(law.value.shape)]
        for formal, value in arguments.items():
            shape = entries + tuple(extent(axis, sizes) for axis in law.formals[formal].shape)
            if prod(shape) > MAX_CELLS:
                raise TooLong
            if value.shape != shape:
                arguments[formal] = np.broadcast_to(value, shape)
        self.evaluator.count_turns(prod(entries) - 1)
        for entry in np.ndindex(entries) if entries else [()]:
            density = Density(law, {formal: value[entry] for formal, value in arguments.items()}, sizes)
            value = self.values[name].ravel()[places[entry]]
            yield Drawn(law.draw, scope, guard, reads, value, name, places[entry], density)


def local_sizes(law: Law, actuals: Mapping[str, Value], outer: Mapping[str, int]) -> dict[str, int]:
    """The sizes in a distribution's signature, from the shapes of its value and its arguments."""
    lengths = [
        pair
        for formal, actual in actuals.items()
        for pair in zip(law.formals[formal].shape[::-1], actual.shape[::-1], strict=False)
    ]
    if categories := law.value.domain.size:
        lengths.append((categories, extent(law.variable.domain.size or 1, outer)))
    lengths += [(axis, 1) for formal in law.formals.values() for axis in formal.shape]
    sizes: dict[str, int] = {}
    for axis, length in lengths:
        if isinstance(axis, str):
            name, offset = size_and_offset(axis)
            sizes.setdefault(name, length - offset)
    return sizes
