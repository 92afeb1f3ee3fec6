"""An expectation in what the E-step prints. Latents go out in the order of its stages, innermost first."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from symem.render.formula import ZERO, Big, Formula, Symbol, is_op, op, over, parts, times
from symem.render.posterior.stages import is_switch
from symem.render.textbook.moments import Moments
from symem.render.textbook.places import Places, Stated, Template, stated_in
from symem.render.textbook.points import Points
from symem.render.textbook.states import States
from symem.render.textbook.trees import bare, from_zero, mapped, substituted


class Expectations:
    def __init__(self, places: Places) -> None:
        self.places = places
        self.moments, self.points, self.states = Moments(places), Points(places), States(places)
        self.designs: dict[object, Template] = {}  # regressors that hold latents, by their tensors

    def reduced(self, formula: Formula) -> Formula:
        if not is_op(formula, "expect"):
            return mapped(formula, self.reduced)
        value, *given = parts(formula, "expect")
        stated = stated_in(given)
        return self._mean(substituted(self._with_designs(self.reduced(value)), stated), stated)

    def _with_designs(self, formula: Formula) -> Formula:
        if not isinstance(formula, Symbol) or formula.meaning not in self.designs:
            return mapped(formula, self._with_designs)
        whole = self.designs[formula.meaning].at(formula.subscripts)
        return whole if formula.bold else op("entry", whole, formula.subscripts[-1])

    def _mean(self, value: Formula, stated: Stated) -> Formula:
        stages, own = self.places.stages, self.places.latents(value)
        if not own:
            return value
        if isinstance(value, Big) and value.name == "sum":
            return replace(value, body=self._mean(value.body, stated))
        first = min((at for at in own.values() if not self._is_listed(at)), default=len(stages))
        known = self.places.latents(op("list", value, *stated))
        if inner := [c for c, at in known.items() if at < first and self._is_under_a_continuous_latent(at)]:
            cell, rest = min(inner, key=known.__getitem__), partial(self._mean, stated={})
            return self.states.mean_under_a_continuous_latent(value, stated, cell, rest)
        if first == len(stages):
            return self.states.mean(value, stated)
        if given := self.places.cells(op("list", *stated), first):
            event = times(*(op("indicator", op("=", cell, stated[cell])) for cell in given))
            others = {cell: state for cell, state in stated.items() if cell not in given}
            chance = self._mean(event, others)
            return times(
                op("indicator", op("≠", chance, ZERO)), over(self._mean(times(event, value), others), chance)
            )
        if (certain := stages[first].pinned({})) is not None:
            writer = stages[first].writer({})
            settled = Template(tuple(map(bare, writer.letters.values())), from_zero(writer.formula(certain)))
            cells = self.places.cells(value, first)
            return self._mean(
                substituted(substituted(value, {c: settled.at(c.subscripts) for c in cells}), stated), stated
            )
        posterior = self.points if first in self.points.symbols else self.moments
        return self._mean(posterior.mean(value, first, stated), stated)

    def _is_listed(self, at: int) -> bool:
        """Whether the stage prints a probability for each state."""
        return at not in self.points.symbols and is_switch(self.places.stages[at].cells[0])

    def _is_under_a_continuous_latent(self, at: int) -> bool:
        return self._is_listed(at) and self.places.stages[at].context != self.places.stages[at].switches
