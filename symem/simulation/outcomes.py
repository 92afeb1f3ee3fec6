"""Data that has no distribution, but that `observe` ties to the latents: a probit's outcome, or a tobit's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from symem.errors import SpecError
from symem.language import syntax
from symem.model.interpret_program import Names, Program, comparisons, root_of
from symem.model.sites import Site
from symem.runtime.axes import extent
from symem.runtime.layout import Array
from symem.simulation.context import Context
from symem.simulation.rejection import Condition
from symem.simulation.terms import Frame
from symem.simulation.tracing import cell_numbers, trace
from symem.simulation.translation import Translator
from symem.simulation.world import World, absent


class Facts:
    """The `observe` statements of a spec. `kept` is data that is to stay as it is given."""

    def __init__(self, program: Program, sites: list[Site], kept: Names = frozenset()) -> None:
        self.program = program
        self.outcomes: dict[str, list[Site]] = {}  # by the data that they may determine
        self.conditions: list[Site] = []  # the latents are drawn to meet these
        self.open: list[tuple[list[str], Site]] = []  # data that a statement leaves undetermined
        observes = [site for site in sites if isinstance(site.statement, syntax.Observe)]
        settled = kept.union(
            *(program.mentions(law.draw).anywhere | program.guards(law.draw) for law in program.laws.values())
        )
        for site in observes:
            data = program.having_role(site.reads(program), "data")
            free = [name for name in data if name not in settled]
            names = [
                name for name in free if program.variables[name].domain.finite or _is_equated(name, observes)
            ]
            if len(names) == 1 and not _is_a_bound(program, names[0], site):
                self.outcomes.setdefault(names[0], []).append(site)
            elif names or (data and not self.is_discrete(site)):
                self.open.append((names or data, site))
            else:
                self.conditions.append(site)

    def is_discrete(self, site: Site) -> bool:
        latents = self.program.having_role(self.program.mentions(site.statement).anywhere, "latent")
        return all(self.program.variables[name].domain.discrete for name in latents)

    def refusal(self, names: list[str], site: Site) -> SpecError:
        remedy = (
            "simulate a copy of the spec without its observe lines, and censor or group the latents yourself"
        )
        return SpecError(
            f"this cannot be simulated: nothing gives {' and '.join(names)} a distribution, "
            f"and the latents do not determine {'it' if len(names) == 1 else 'them'}",
            "give that data, and the latents are drawn to agree with it"
            if self.is_discrete(site)
            else remedy,
            site.statement.span,
        )


def _links(name: str, *nodes: syntax.Node) -> Iterator[tuple[syntax.Expression, str, syntax.Expression]]:
    """Each comparison of a cell of this variable: the cell, the sign and the other side."""
    for node in comparisons(*nodes):
        for left, sign, right in zip(node.operands, node.operators, node.operands[1:], strict=False):
            for cell, other in ((left, right), (right, left)):
                if root_of(cell).span.text == name:
                    yield cell, sign, other


def _is_equated(name: str, sites: list[Site]) -> bool:
    return any(sign == "==" for _, sign, _ in _links(name, *(site.statement for site in sites)))


def _is_a_bound(program: Program, name: str, site: Site) -> bool:
    """Whether a number that nothing else limits bounds a latent, as a time of censoring does."""
    is_free = not program.variables[name].domain.finite and name not in program.guards(site.statement)
    return is_free and not _is_equated(name, [site])


def determine(world: World, name: str, sites: list[Site]) -> bool:
    """Fills each cell with the value under which its facts hold. False where the facts leave a choice."""
    world = replace(world, drawn=world.drawn | {name})
    variable, array = world.program.variables[name], world.arrays[name]
    facts = [_Fact(Context(site, Translator(world)), name) for site in sites]
    result, matches = np.full_like(array, absent(variable)), np.zeros(array.shape, int)
    if variable.domain.finite:
        codes = range(extent(variable.domain.size or 2, world.sizes))
        candidates: Iterator[Array] = (np.full_like(array, code) for code in codes)
    else:
        candidates = _landmarks(facts, array, variable.domain.low)
    for candidate in candidates:
        possible = np.array((variable.domain.low <= candidate) & (candidate <= variable.domain.high))
        array[...] = candidate
        for fact in facts:
            possible.flat[fact.broken_cells()] = False
        matches += possible & (result != candidate)
        np.copyto(result, candidate, where=possible)
    array[...] = result
    return bool((matches == 1).all())


class _Fact:
    def __init__(self, context: Context, name: str) -> None:
        assert isinstance(statement := context.site.statement, syntax.Observe)
        self.context, self.name, self.condition = context, name, Condition(context, statement.condition)
        self.reads = trace(context.site, [statement.condition], context.world, frozenset([name]))

    def broken_cells(self) -> Array:
        is_broken = np.zeros(self.context.turns.turns, bool)
        is_broken[self.condition.failing(np.arange(len(is_broken)))] = True
        return np.concatenate(
            [np.zeros(0, int), *(cells[is_broken[turns]].ravel() for _, turns, cells in self.reads)]
        )

    def assigned(self, cell: syntax.Expression, value: syntax.Expression, turns: Frame) -> Array:
        """The variable with this cell set to this value on the turns, and NaN elsewhere."""
        view = self.context.term(cell).view
        assert view is not None
        result = np.full(view.array.shape, np.nan)
        if turns.turns:
            result.flat[cell_numbers(view).each(turns)] = self.context.term(value).each(turns)
        return result


def _landmarks(facts: list[_Fact], array: Array, low: float) -> Iterator[Array]:
    """What a number may be: a latent that it equals, a threshold of an `if`, or the end of its domain."""
    for fact in facts:
        context = fact.context
        for cell, sign, other in _links(fact.name, fact.condition.node):
            if sign == "==":
                array[...] = fact.assigned(cell, other, context.turns)
                yield fact.assigned(cell, other, context.reached(context.turns))
        for cell, _, other in _links(fact.name, *context.site.conditions):
            yield fact.assigned(cell, other, context.turns)
    if np.isfinite(low):
        yield np.full(array.shape, low)
