"""One `~` statement, ready to run on any of its turns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Protocol

import numpy as np

from symem.errors import DataError, SpecError
from symem.language import syntax
from symem.model.interpret_densities import lies_in
from symem.model.interpret_program import Law, descendants
from symem.model.interpret_statements import local_sizes
from symem.model.sites import indices_of
from symem.runtime.axes import extent
from symem.runtime.layout import Array, Domain
from symem.simulation.context import Context
from symem.simulation.densities import checked_by_density, from_density
from symem.simulation.functions import FUNCTIONS
from symem.simulation.primitives import random_functions
from symem.simulation.terms import Frame, Term, Value, apply, constant, entry, spread
from symem.simulation.translation import Translator
from symem.simulation.world import TermsByName, World, absent, plainest

DRAWN = "#drawn"
OfCell = Callable[[Law, World, TermsByName], Term]  # from the sizes, the arguments and the present value


class Runnable(Protocol):
    def run(self) -> None: ...


def keeps_part_of_value(law: Law) -> bool:
    """Whether the draw line reads the value that it replaces, as a multinomial's does for the total."""
    nodes = descendants(law.form.draw) if law.form.draw else ()
    return any(isinstance(node, syntax.Name) and node.name == law.value.name for node in nodes)


class Draw:
    """A job whose tasks are the statement's turns. By default each cell gets a random value."""

    def __init__(self, context: Context, of_cell: OfCell | None = None, present: Term | None = None) -> None:
        self.context, self.world = context, context.world
        self.law = law = self.world.program.laws[id(context.site.statement)]
        target = context.term(law.draw.target)
        assert target.view is not None
        self.view, self.cells, self.locate = target.view, target.view.table, target.view.locator()
        self.arguments = {name: context.term(node) for name, node in law.arguments.items()}
        given = {law.value.name: present or target} | self.arguments
        self.sizes = local_sizes(law, given, self.world.sizes)
        self.value = _for_each_entry(law, self.world, given, self.sizes, of_cell or random_value)
        widths = ((term.filled or term).width for term in given.values())
        self.width = max(prod(target.shape), self.value.width, *widths)

    @property
    def count(self) -> int:
        return self.context.turns.turns

    @property
    def draws(self) -> list[Draw]:
        return [self]

    @property
    def inputs(self) -> list[syntax.Expression]:
        """The expressions whose values a turn needs, apart from the conditions around it."""
        draw = self.law.draw
        return [*self.law.arguments.values(), *indices_of(draw.target), *filter(None, [draw.given])]

    def owners(self) -> list[Array]:
        return [np.arange(self.count)]

    def run(self, tasks: Array | None = None) -> None:
        for batch in self.checked(self._turns(tasks)):
            self.assign(batch, self.value.run(batch))

    def checked(self, turns: Frame) -> Iterator[Frame]:
        for batch in self.context.reached(turns).batches(self.width):
            self._check_arguments(batch)
            yield batch

    def stepper(self) -> Callable[[int], None]:
        cells, locate, value = self.cells, self.locate, self.value.run
        guards = [guard.run for _, guard in self.context.guards]
        columns = [(key, column.data) for key, column in self.context.turns.items()]
        frame = Frame({}, ())

        def step(task: int) -> None:
            for key, column in columns:
                frame[key] = column[task]
            for guard in guards:
                if not guard(frame):
                    return
            cells[locate(frame)] = value(frame)

        return step

    def check(self, tasks: Array) -> None:
        list(self.checked(self._turns(tasks)))

    def clear(self, tasks: Array) -> None:
        """Makes a latent absent, since its next draw may take a branch that leaves it out."""
        if self.law.variable.role == "latent" and self.context.guards and len(tasks):
            self.assign(self._turns(tasks), absent(self.law.variable))

    @property
    def is_optional(self) -> bool:
        """Whether it draws data in a branch that a drawn value chooses."""
        is_data = self.law.variable.role == "data" and not keeps_part_of_value(self.law)
        return is_data and bool(self.context.guards and self.count)

    def mark(self, marks: Array, frame: Frame, value: bool) -> None:
        """Sets the cells of these turns, in an array of the variable's shape."""
        if frame.turns:
            replace(self.view, array=marks).table[self.locate(frame)] = value

    def cross_out(self, marks: Array) -> None:
        """Unmarks the cells that it may draw, in an array of the variable's shape."""
        self.mark(marks, self.context.turns, False)

    def _turns(self, tasks: Array | None) -> Frame:
        return self.context.turns if tasks is None else self.context.turns.take(tasks)

    def assign(self, frame: Frame, values: Value) -> None:
        index = self.locate(frame)
        is_one_place = frame.turns == 1 and np.ndim(self.cells[index]) < np.ndim(values)
        self.cells[index] = values[0] if is_one_place else values

    def _check_arguments(self, frame: Frame) -> None:
        for name, argument in self.arguments.items():
            domain = self.law.formals[name].domain
            if domain.kind == "simplex" and not argument.shape:  # a scalar stands for equal entries
                argument = spread(argument, _shape_of(self.law, name, self.sizes))
            # A faulty covariance shows when it is factorised, and to look first would double the work.
            if domain.kind != "covariance" and not _lies_in(argument, frame, domain):
                raise DataError(
                    f"the argument {name} of {self.law.form.name.name} must be finite and {domain.kind}, "
                    "and here it is not",
                    "check the parameters and the data; a chain may have grown without bound",
                    self.law.arguments[name].span,
                )


def _lies_in(argument: Term, frame: Frame, domain: Domain) -> bool:
    if not (argument.filled and domain.kind == "simplex"):
        return all(lies_in(np.asarray(argument.run(part)), domain) for part in frame.batches(argument.width))
    matrix = argument.filled.run(frame)[0]
    return bool((matrix.data >= 0).all()) and lies_in(matrix.sum(1)[:, None], domain)


def run_jobs(jobs: Sequence[Runnable], draws: Sequence[Draw]) -> None:
    """Data that its branch leaves out gets the plainest value, not a given one or that of a failed draw."""
    optional = {draw.law.variable.name: draw.world for draw in draws if draw.is_optional}

    def reset(keep_drawn: bool) -> None:
        for name, world in optional.items():
            own = [draw for draw in draws if draw.law.variable.name == name]
            marks = np.zeros((array := world.arrays[name]).shape, bool)
            for draw in (draw for draw in own if draw.is_optional):
                draw.mark(marks, draw.context.turns, True)
            for draw in own if keep_drawn else ():
                draw.mark(marks, draw.context.reached(draw.context.turns), False)
            np.copyto(array, plainest(own[0].law.variable, array), where=marks)

    reset(keep_drawn=False)  # a later step may read them
    for job in jobs:
        job.run()
    reset(keep_drawn=True)


def _shape_of(law: Law, formal: str, sizes: dict[str, int]) -> tuple[int, ...]:
    return tuple(extent(axis, sizes) for axis in law.formals[formal].shape)


def _for_each_entry(
    law: Law, world: World, given: TermsByName, sizes: dict[str, int], of_cell: OfCell
) -> Term:
    """For each entry of the target. `given` has the target and the arguments, by formal name."""
    shapes = {name: _shape_of(law, name, sizes) for name in given}
    shape = given[law.value.name].shape
    entries = shape[: len(shape) - len(law.value.shape)]
    scope = {name: constant(value) for name, value in {"PI": np.pi, **sizes}.items()}
    if not entries:
        return of_cell(law, world, scope | {name: spread(term, shapes[name]) for name, term in given.items()})

    varying = {name: spread(term, entries + shapes[name]) for name, term in given.items()}
    scope |= {name: entry(name, shapes[name], term.whole) for name, term in varying.items()}
    single = of_cell(law, world, scope)

    def run(frame: Frame) -> Value:
        columns = {name: term.each(frame).reshape(-1, *shapes[name]) for name, term in varying.items()}
        flat = Frame(columns, (frame.turns * prod(entries),))
        return np.concatenate([single.each(batch) for batch in flat.batches(single.width)]).reshape(
            frame.shape + shape
        )

    return Term(run, shape, single.whole, prod(entries) * single.width)


def random_value(law: Law, world: World, scope: TermsByName) -> Term:
    form, domain = law.form, law.value.domain
    translator = Translator(world, FUNCTIONS | random_functions(world.rng))
    inner = translator.with_lets(form, scope)
    if law.is_point and isinstance(form.support, syntax.Comparison):
        point = next(side for side in form.support.operands if side.span.text != law.value.name)
        return translator.term(point, inner)
    value = _by_line(form.draw, law, translator, inner) if form.draw else from_density(law, world, scope)
    if form.draw and not (law.value.shape or form.period) and form.span.source is law.draw.span.source:
        value = checked_by_density(value, law, world, scope)
    if form.period:
        period = translator.term(form.period, inner)
        low = max(law.variable.domain.low, domain.low)
        start = apply(lambda length: -length / 2, period) if np.isinf(low) else constant(low)
        return apply(lambda angle, first, length: first + (angle - first) % length, value, start, period)
    if domain.kind == "positive":  # a draw may underflow
        return apply(np.maximum, value, constant(np.finfo(float).tiny))
    return value


def _by_line(line: syntax.Expression, law: Law, translator: Translator, scope: TermsByName) -> Term:
    value, name = translator.term(line, scope), law.value.name
    if value.shape != scope[name].shape:
        remedy = "draw a vector of d standard values as normal(d), uniform(d) or exponential(d)"
        raise SpecError(f"this draw does not have the shape of {name}", remedy, line.span)
    if not law.form.support:
        return value
    support = translator.term(law.form.support, scope | {name: entry(DRAWN, value.shape)})

    def run(frame: Frame) -> Value:
        drawn = value.each(frame)
        if not np.all(support.run(Frame(frame | {DRAWN: drawn}, frame.shape))):
            cause = f"a draw of {law.form.name.name} lies outside its support"
            raise DataError(cause, "check its arguments", law.draw.distribution.span)
        return drawn

    return replace(value, run=run, view=None)
