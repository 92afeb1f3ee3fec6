"""The E-step in print: the stages of the plan, and the posterior probabilities that Q asks for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from sympy import Expr, Mul, S

from symem.algebra.construct import apply, rename, rewrite, substitute
from symem.algebra.nodes import Index, Serial, call, calls, find_calls, has_params, is_call
from symem.algebra.terms import Term
from symem.expectation.expectation import Expectation
from symem.expectation.truncation import is_recorded_trial, is_trial, is_twin
from symem.render.formula import Formula, op
from symem.render.outline import Block, say, show
from symem.render.posterior.bounds import share_definitions
from symem.render.posterior.stages import (
    Definitions,
    Printable,
    Stage,
    given_data,
    has_one_state,
    is_switch,
    old_parameters,
    probability,
    states_of,
)
from symem.render.posterior.truncation import Truncation
from symem.render.writing.notation import Notation, Weight
from symem.render.writing.plain import plain, unmarked
from symem.render.writing.weights import weight_of
from symem.render.writing.writer import Writer
from symem.runtime.layout import SEQUENCES


class EStep:
    def __init__(self, expectation: Expectation, notation: Notation) -> None:
        self.expectation, self.notation = expectation, notation
        self.stages: list[Stage] = []
        self.posteriors: list[Definitions] = []
        plan = expectation.plan
        # Recorded data meets the conditions that concern it alone.
        self.rest = [term for term in plan.rest if calls(term.body).isdisjoint(["message", "require"])]
        # The twin of a trial has terms that count draws, so truncation inside truncation stays in words.
        self.spells_out_twins = all(map(is_recorded_trial, notation.rejections))
        for node in plan.nodes:
            assert isinstance(node, Printable)
            stage = Stage(node, notation)
            is_spelt_out = self.spells_out_twins or not stage.is_thrown_away
            stage = self._with_terms(stage) if is_spelt_out else replace(stage, has_formulas=False)
            self.stages.append(stage)
            is_defined = is_spelt_out or node.is_rejection
            self.posteriors.append(node.define(stage) if is_defined else Definitions([], [], S.One))
        sent = [term for term in plan.rest if "message" in calls(term.body)]
        self.rest += [self._with_messages(term) for term in sent if self._is_of_truncation(term)]
        self._sent = [self._with_messages(term) for term in sent if not self._is_of_truncation(term)]
        own = (node for tensor, node in notation.rejections.items() if is_recorded_trial(tensor))
        self.truncations = [Truncation(node, notation) for node in own]

    @cached_property
    def log_likelihood(self) -> Formula:
        """At the current parameters, from the normalisers of the posteriors."""
        if whole := next((p.log_likelihood for p in self.posteriors if p.log_likelihood), None):
            return Writer(self.notation).terms(plain(whole, self.notation))
        chances = [Term(-call("log", t.chance), t.plates) for t in self.truncations if t.is_plain]
        return Writer(self.notation).terms(plain([*self._sent, *self.rest, *chances], self.notation))

    def _is_of_truncation(self, term: Term) -> bool:
        """Whether it divides a density by the probability of its condition."""
        sources = [
            self.expectation.plan.nodes[int(sent.operands[0])] for sent in find_calls(term.body, "message")
        ]
        return any(node.is_rejection for node in sources)

    def _with_terms(self, stage: Stage) -> Stage:
        terms = [Term(term.without("unseen"), term.indices) for term in stage.node.terms]
        own = [term for term in terms if "message" not in calls(term.body)]
        sent = [term for term in terms if term not in own]
        own += [self._with_messages(term) for term in sent if self._is_of_truncation(term)]
        messages = [self._with_messages(term) for term in sent if not self._is_of_truncation(term)]
        own = plain(own + self._taken_from_rest(stage), self.notation)
        return replace(stage, own_terms=tuple(own), messages=tuple(plain(messages, self.notation)))

    def _taken_from_rest(self, stage: Stage) -> list[Term]:
        """A row's factors that hold no latent join its first stage, which makes that a whole density."""
        if stage.is_thrown_away or [plate.size for plate in stage.plates] != [
            self.notation.model.layout.rows
        ]:
            return []
        (plate,) = stage.plates
        taken = []
        for term in list(self.rest):
            rows = [index for index in term.indices if index.size == plate.size]
            belongs = len(self.expectation.plan.nodes) == 1 or not has_params(term.body)
            if belongs and len(rows) == 1:
                self.rest.remove(term)
                taken.append(
                    Term(rename(term.body, {rows[0]: plate}), tuple(i for i in term.indices if i not in rows))
                )
        return taken

    def _with_messages(self, term: Term) -> Term:
        def change(node: Expr) -> Expr:
            if not is_call(node, "message"):
                return node
            number, *operands = node.operands
            stage, normaliser = self.stages[number], self.posteriors[number].normaliser
            actual = [unmarked(operand, self.notation) for operand in operands]
            values = {
                plate: place
                for plate, place in zip(stage.node.plates, actual, strict=False)
                if plate.size != SEQUENCES
            }
            context = map(stage.copy, stage.node.context)
            for cell, other in zip(context, actual[len(stage.node.plates) :], strict=True):
                values[cell] = other.tensor[other.indices[: len(cell.indices)]]
            # The plan shares a chain's normaliser among its steps. In print it is one factor.
            once = apply("eq", values[stage.plates[-1]], 0) if any(stage.node.lags) else S.One
            if is_call(normaliser, "if"):  # a branch's, which counts only where the branch is taken
                once, normaliser = substitute(normaliser.operands[0], values), normaliser.operands[1]
            return S.Zero if normaliser == 1 else once * call("log", substitute(normaliser, values))

        return Term(rewrite(term.body, change, lambda node: "message" in calls(node)), term.indices)

    @property
    def has_twins(self) -> bool:
        return any(is_twin(stage.node.latents[0].name) for stage in self.stages)

    @property
    def seen_stages(self) -> list[Stage]:
        return [stage for stage in self.stages if not stage.is_thrown_away]

    def blocks(self) -> list[Block]:
        """Call this after Q has been written, which tells the notation what probabilities are needed."""
        for cell in (cell for stage in self.stages if self._is_spelt_out(stage) for cell in stage.cells):
            is_listed = any(other.tensor == cell.tensor for cells in self.notation.weights for other in cells)
            if is_switch(cell) and not is_listed and not has_one_state(cell.tensor):
                state = 1 if cell.tensor.domain.kind == "binary" else states_of([cell])[cell]
                weight_of(apply("eq", cell, state), self.notation)
        for stage in filter(self._is_spelt_out, self.stages):
            if len(stage.switches) > 1 and not is_switch(stage.cells[0]):  # to average its moments with
                weight_of(
                    Mul(*(apply("eq", *pair) for pair in states_of(stage.switches).items())), self.notation
                )
        formulas: dict[Weight, Formula] = {}
        while weight := next((w for w in self.notation.weights.values() if w not in formulas), None):
            formulas[weight] = self._probability(weight)
        weights = sorted(formulas, key=lambda weight: (-self._first_stage(weight), len(weight.cells)))
        unseen = [weight for weight in weights if self.stages[self._first_stage(weight)].is_thrown_away]
        blocks: list[Block] = []
        twins = [stage for stage in self.stages if stage.is_thrown_away] if self.has_twins else []
        for stage, posterior in zip(self.stages, self.posteriors, strict=True):
            blocks += self._about_twins() if twins[:1] == [stage] else []
            blocks += posterior.upward
        if seen := [formulas[weight] for weight in weights if weight not in unseen]:
            blocks += [
                say("Bayes' rule gives the posterior probabilities, or responsibilities:"),
                show(*seen),
            ]
        if unseen:
            blocks += [say("For a draw that was thrown away,"), show(*map(formulas.__getitem__, unseen))]
        blocks += [block for posterior in reversed(self.posteriors) for block in posterior.downward]
        if any(stage.switches and not is_switch(stage.cells[0]) for stage in self.stages):
            blocks.append(
                say("An expectation with no condition averages these with the posterior probabilities.")
            )
        return [*blocks, *share_definitions(self.expectation.bounds, self.notation)]

    def _is_spelt_out(self, stage: Stage) -> bool:
        return not stage.is_thrown_away or (self.spells_out_twins and self.has_twins)

    def _about_twins(self) -> Iterator[Block]:
        yield say(
            "A tilde marks a draw that may be thrown away. Its expectations are those of the model at {}, "
            "given that the condition fails.",
            old_parameters(self.notation),
        )
        for truncation in self.truncations if self.spells_out_twins else ():
            yield from truncation.two_kinds_of_draw()

    def _first_stage(self, weight: Weight) -> int:
        return next(
            number
            for number, stage in enumerate(self.stages)
            if any(stage.owns(cell.tensor) for cell in weight.cells)
        )

    def _probability(self, weight: Weight) -> Formula:
        number = self._first_stage(weight)
        stage, posterior = self.stages[number], self.posteriors[number]
        states = {weight.cells[0]: S.One} if weight.is_bare else states_of(weight.cells, Serial.WEIGHT_STATE)
        indices = [*weight.places, *(state for state in states.values() if isinstance(state, Index))]
        writer = Writer(self.notation).binding(*indices)
        event = op("list", *(writer.condition(call("eq", cell, state)) for cell, state in states.items()))
        given = (
            op("given", event, op("list", "thrown away", old_parameters(self.notation)))
            if stage.is_thrown_away
            else given_data(event, self.notation)
        )
        sides = [writer.formula(weight.tensor[tuple(indices)]), probability(given, self.notation)]
        own = {cell: state for cell, state in states.items() if stage.owns(cell.tensor)}
        chance = posterior.chance(own)
        if chance is None:
            return op("=", *sides)
        others = Mul(*(apply("eq", cell, state) for cell, state in states.items() if cell not in own))
        value = Writer(self.notation, writer.letters, expects=True).terms([Term(others * chance)])
        equation = op("=", *sides[: 1 if any(is_trial(cell.tensor) for cell in states) else 2], value)
        may_vanish = stage.switches and any("require" in calls(term.body) for term in stage.node.terms)
        return op("remark", equation, "leaving out any term of probability 0") if may_vanish else equation
