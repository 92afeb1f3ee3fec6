"""Where a latent in a formula lies, and the quantities of its stage at that place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symem.algebra.nodes import Index, range_of
from symem.render.formula import OPEN, Formula, Number, Symbol, is_op, op, parts, shifted
from symem.render.posterior.stages import Stage, is_switch
from symem.render.textbook.trees import (
    NotCovered,
    bare,
    new_symbol,
    subscripted,
    substituted,
    symbols_in,
    tensor_of,
)
from symem.render.writing.notation import Notation
from symem.render.writing.writer import Writer
from symem.runtime.layout import Axis

Place = tuple[Formula, ...]  # on the plates of a stage
Stated = Mapping[Formula, Formula]  # the states of finite latents, on which an expectation is conditional


class Template(NamedTuple):
    """A formula that holds at any values of some subscripts."""

    subscripts: Place
    value: Formula

    def at(self, subscripts: Sequence[Formula]) -> Formula:
        return substituted(self.value, dict(zip(self.subscripts, subscripts, strict=False)))


class Places:
    """A stage goes by its number, `at`."""

    def __init__(self, stages: Sequence[Stage], notation: Notation) -> None:
        self.stages, self.notation = stages, notation
        self.whole_chains: set[int] = set()  # whose posterior is one integral over all their steps
        self._numbers = {cell.tensor.name: at for at, stage in enumerate(stages) for cell in stage.cells}

    def latents(self, formula: Formula) -> dict[Symbol, int]:
        """Each with its stage."""
        tensors = ((symbol, tensor_of(symbol)) for symbol in symbols_in(formula))
        return {
            s: self._numbers[t.name]
            for s, t in tensors
            if t and t.role == "latent" and t.name in self._numbers
        }

    def plates(self, at: int) -> tuple[Index, ...]:
        """Those along which the stage has a posterior of its own."""
        return self.stages[at].plates[: -1 if at in self.whole_chains else None]

    def cells(self, formula: Formula, at: int) -> list[Symbol]:
        return [cell for cell, own in self.latents(formula).items() if own == at]

    def lags(self, cells: Sequence[Symbol], at: int) -> tuple[Place, dict[Symbol, int]]:
        """The place of the latest, and how many steps each lies before it."""
        count = len(self.plates(at))
        places = {cell: (*cell.subscripts, *[OPEN] * count)[:count] for cell in cells}
        if len(set(places.values())) == 1:
            return places[cells[0]], dict.fromkeys(cells, 0)
        offsets = {cell: offset(place[-1]) for cell, place in places.items()}
        bases = {(*place[:-1], shifted(place[-1], -offsets[cell])) for cell, place in places.items()}
        if len(bases) > 1 or not any(self.stages[at].node.lags):
            raise NotCovered("the expectation of a product of latents in different rows")
        latest = max(cells, key=offsets.__getitem__)
        return places[latest], {cell: offsets[latest] - own for cell, own in offsets.items()}

    def new_quantity(self, name: str, at: int, axes: Sequence[Axis | None], role: str) -> Symbol:
        stage = self.stages[at]
        shape = [*(plate.size for plate in self.plates(at)), *map(range_of, stage.switches), *axes]
        return new_symbol(name, tuple(filter(None, shape)), role)

    def quantity(self, symbol: Symbol, at: int, place: Place, stated: Stated, *own: Formula) -> Formula:
        """Its subscripts are the place and the switches, and its arguments the other latents above."""
        stage = self.stages[at]
        writer = stage.writer({})
        plates = tuple(bare(writer.letters[plate]) for plate in self.plates(at))
        context = {cell: Template(plates, bare(writer.variable(cell))).at(place) for cell in stage.context}
        states = (stated.get(context[cell], context[cell]) for cell in stage.switches)
        arguments = [formula for cell, formula in context.items() if not is_switch(cell)]
        head = subscripted(symbol, *place, *states, *own)
        return op("apply", head, *arguments) if arguments else head

    def size(self, axis: Axis | None) -> Formula:
        """0 for none."""
        return Writer(self.notation).formula(self.notation.size(axis or 0))


def stated_in(given: Sequence[Formula]) -> dict[Formula, Formula]:
    events = [event for each in given for event in parts(each, "list") if is_op(event, "=")]
    return {parts(event, "=")[0]: parts(event, "=")[1] for event in events}


def offset(place: Formula) -> int:
    return sum(int(part.value) for part in parts(place, "plus") if isinstance(part, Number))
