"""The E-step in print: the stages of the plan, and the posterior probabilities that Q asks for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from sympy import Expr, Mul, S

from symem.algebra.construct import apply, rename, rewrite, size_value, substitute
from symem.algebra.nodes import Index, Serial, call, calls, elements, find_calls, has_params, is_call
from symem.algebra.terms import Term
from symem.expectation.expectation import Expectation
from symem.expectation.truncation import is_recorded_trial, is_trial, is_twin
from symem.render.formula import Formula, descend, is_op, op, parts
from symem.render.outline import Block, Display, say, show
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
from symem.render.posterior.whole_draws import WholeDraws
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
        self._draws = WholeDraws(expectation, notation)
        self.rest = [term for term in self._draws.rest if calls(term.body).isdisjoint(["message", "require"])]
        for node in plan.nodes:
            assert isinstance(node, Printable)
            self.stages.append(self._with_terms(Stage(node, notation)))
            self.posteriors.append(node.define(self.stages[-1]))
        sent = [term for term in plan.rest if "message" in calls(term.body)]
        self.rest += [self._with_messages(term) for term in sent if self._is_of_truncation(term)]
        self._sent = [term for term in sent if not self._is_of_truncation(term)]
        own = (node for tensor, node in notation.rejections.items() if is_recorded_trial(tensor))
        self.truncations = [Truncation(node, notation) for node in own]

    @cached_property
    def log_likelihood(self) -> Formula:
        """At the current parameters, from the normalisers of the posteriors."""
        if whole := next((p.log_likelihood for p in self.posteriors if p.log_likelihood), None):
            return Writer(self.notation).terms(plain(whole, self.notation))
        return self._total(map(self._with_messages, self._sent))

    def _total(self, normalisers: Iterable[Term]) -> Formula:
        chances = [Term(-call("log", t.chance), t.plates) for t in self.truncations if t.is_plain]
        return Writer(self.notation).terms(plain([*normalisers, *self.rest, *chances], self.notation))

    def scaling(self, likelihood: Formula) -> Iterator[Block]:
        """Call this after `blocks`. `likelihood` is the left side of its equation."""
        for number, scaled in enumerate(posterior.scaled for posterior in self.posteriors):
            if scaled is None or not self.notation.textbook:
                continue
            own = (
                weight for weight in [*self.notation.weights.values()] if self._first_stage(weight) == number
            )
            formulas = [
                self._probability(weight, scaled) for weight in sorted(own, key=lambda w: len(w.cells))
            ]
            if scaled.log_likelihood:
                others = (
                    term for term in self._sent if find_calls(term.body, "message")[0].operands[0] != number
                )
                total = self._total([*map(self._with_messages, others), *scaled.log_likelihood])
                formulas.append(op("=", likelihood, total))
            yield from (*scaled.upward, say("Then"), show(*formulas))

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
        moved, renaming = (
            [Term(term.without("unseen"), term.indices) for term in terms[len(self.stages)]]
            for terms in (self._draws.moved, self._draws.renaming)
        )
        own += moved + self._taken_from_rest(stage)
        own, named, messages = (
            plain(terms, self.notation) for terms in (own, own + renaming if renaming else [], messages)
        )
        return replace(stage, own_terms=tuple(own), named_terms=tuple(named), messages=tuple(messages))

    def _taken_from_rest(self, stage: Stage) -> list[Term]:
        """A row's factors that contain no latent join its first stage, which makes that a whole density."""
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

    def blocks(self, asked: Sequence[Formula]) -> list[Block]:
        """`asked` has Q and the updates. Writing them told the notation what probabilities are needed."""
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
        return [*blocks, *self._averages(asked), *share_definitions(self.expectation.bounds, self.notation)]

    def _averages(self, asked: Sequence[Formula]) -> Iterator[Block]:
        means = (parts(part, "expect") for each in asked for part in descend(each) if is_op(part, "expect"))
        read = {
            getattr(part, "meaning", None) for mean, *given in means if not given for part in descend(mean)
        }
        nested = (
            s for s in self.stages if s.switches and not is_switch(s.cells[0]) and self._is_spelt_out(s)
        )
        if own := [stage for stage in nested if any(cell.tensor in read for cell in stage.cells)]:
            yield say("An expectation with no condition averages these:")
            yield Display(tuple(map(self._average, own)), is_method=True)

    def _average(self, stage: Stage) -> Formula:
        letter = self.notation.named("any function", "g G F").letter
        mean = call("expect", self.notation.invent("any function", (), letter)[tuple(stage.cells)])
        terms = [
            Term(
                Mul(mean, *(apply("eq", *pair) for pair in states.items())),
                tuple(s for s in states.values() if isinstance(s, Index)),
            )
            for states in stage.cases(stage.switches)
        ]
        writer = stage.writer({})
        return op("=", writer.formula(mean), replace(writer, expects=True).terms(terms))

    def _is_spelt_out(self, stage: Stage) -> bool:
        return not stage.is_thrown_away or self.has_twins

    def _about_twins(self) -> Iterator[Block]:
        yield say(
            "A tilde marks a draw that may be thrown away. Its expectations are those of the model at {}, "
            "given that the condition fails.",
            old_parameters(self.notation),
        )
        for truncation in self.truncations:
            yield from truncation.two_kinds_of_draw()

    def _first_stage(self, weight: Weight) -> int:
        return next(
            number
            for number, stage in enumerate(self.stages)
            if any(stage.owns(cell.tensor) for cell in weight.cells)
        )

    def _probability(self, weight: Weight, scaled: Definitions | None = None) -> Formula:
        number = self._first_stage(weight)
        stage, posterior = self.stages[number], scaled or self.posteriors[number]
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
        equation = op(
            "=", *sides[: 1 if scaled or any(is_trial(cell.tensor) for cell in states) else 2], value
        )
        reads_back = any(
            place.is_Add
            for cell in elements(chance)
            for place in cell.indices
            if place.as_coeff_Add()[1] in weight.places
        )
        if any(stage.node.lags) and reads_back and len(own) > 1 and "le" not in calls(chance):
            return stage.running(equation, S.One, size_value(stage.plates[-1].size) - 1)
        may_vanish = stage.switches and any("require" in calls(term.body) for term in stage.node.terms)
        return op("remark", equation, "leaving out any term of probability 0") if may_vanish else equation
