"""Expressions of a spec that hold no latent, such as a `let`, at the estimates."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.fitting.sparse_tables import as_matrix
from symem.fitting.structure import shape_of
from symem.language import syntax
from symem.model.interpret_program import Program, descendants
from symem.model.sites import Site, sites
from symem.runtime.layout import CELLS, Array, Arrays, Axis
from symem.simulation.context import Context
from symem.simulation.design import check_room
from symem.simulation.terms import Frame
from symem.simulation.translation import Translator
from symem.simulation.world import World, program_of, world_of


@dataclass(frozen=True)
class Known(World):
    """Nothing is drawn. `order` is the dataset's."""

    order: Array | None

    def outermost(self, for_each_sequence: bool) -> Frame:
        return super().outermost(True)

    def axis_of(self, over: syntax.Range) -> Axis | None:
        """That of the rows, if a loop runs along it."""
        names = {node.name for node in descendants(over.stop) if isinstance(node, syntax.Name)}
        return self.layout.rows if self.layout.rows in names else None

    def axes_of(self, site: Site) -> list[Axis | None]:
        return [self.axis_of(step) for step in site.path if isinstance(step, syntax.Range)]


def known_world(model: CompiledModel, params: Arrays, dataset: Dataset) -> Known:
    params = params | {
        name: as_matrix(params[name], dataset.arrays[CELLS + name], shape_of(table, dataset))
        for name, table in model.layout.tables.items()
    }
    program, rng = program_of(model), np.random.default_rng(0)
    world = world_of(program, model.layout.as_declared, params, dataset, frozenset(), rng)
    return Known(**vars(world), order=dataset.order)


def without_latents(program: Program, kind: type) -> list[Site]:
    found = (
        s for s in sites(program.declarations.spec.statements, with_lets=True) if type(s.statement) is kind
    )
    return [site for site in found if not program.having_role(site.reads(program), "latent")]


def named(program: Program) -> dict[str, list[Site]]:
    """Branches may each have a `let` of one name."""
    found: dict[str, list[Site]] = {}
    for site in without_latents(program, syntax.Let):
        assert isinstance(site.statement, syntax.Let)
        own = found.setdefault(site.statement.name.name, [])
        if not own or _bounds(site) == _bounds(own[0]):
            own.append(site)
    return found


def _bounds(site: Site) -> list[str]:
    return [step.stop.span.text for step in site.path if isinstance(step, syntax.Range)]


class Turns:
    """Those of a statement's loops, as the cells of an array. Rows lie in the order of the input."""

    def __init__(self, world: Known, site: Site) -> None:
        self.context = context = Context(site, Translator(world))
        loops = [step for step in site.path if isinstance(step, syntax.Range)]
        cells = prod(int(context.term(over.stop).value or 1) for over in loops)
        check_room(cells, 64, "a dense result of", "pass some of the rows, or compute it from fit.params")
        self.frame = frame = context.turns
        self.axes = world.axes_of(site)
        places, shape = [], []
        for over, axis in zip(loops, self.axes, strict=True):
            index, stop = frame[id(over)], context.term(over.stop).run(frame)
            if axis:
                index = index + world.of_sequence(world.lengths.cumsum() - world.lengths).run(frame)
            places.append(world.order[index] if axis and world.order is not None else index)
            shape.append(int(world.lengths.sum() if axis else np.max(stop, initial=0)))
        if not any(self.axes) and site.reads(world.program) & {*world.layout.per_sequence}:
            places.insert(0, world.of_sequence(np.arange(len(world.lengths))).each(frame))
            shape.insert(0, len(world.lengths))
        self.shape = tuple(shape)
        self.cells = np.ravel_multi_index(places, shape) if shape else np.zeros(frame.turns, int)

    @property
    def are_rows(self) -> bool:
        return len(self.axes) == 1 and self.axes[0] is not None


@np.errstate(all="ignore")
def value_of(world: Known, branches: list[Site], elsewhere: float = np.nan) -> Array:
    """Of a let or a factor: an axis for each loop around it, and then its own."""
    values = None
    for site in branches:
        assert isinstance(site.statement, syntax.Let | syntax.Factor)
        turns = Turns(world, site)
        term = turns.context.term(site.statement.value)
        values = np.full(turns.shape + term.shape, elsewhere) if values is None else values
        if parts := [term.each(batch) for batch in turns.frame.batches(term.width)]:
            values.reshape(-1, *term.shape)[turns.cells] = np.concatenate(parts)
    assert values is not None
    return values
