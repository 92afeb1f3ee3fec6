"""The E-step in print: the stages of the plan, and the posterior probabilities that Q asks for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sympy import Expr, Mul, S

from symem.algebra.construct import apply, rename, rewrite, substitute
from symem.algebra.nodes import Index, Serial, call, calls, find_calls, has_params, is_call
from symem.algebra.terms import Term
from symem.expectation.expectation import Expectation
from symem.expectation.truncation import is_recorded_trial, is_twin
from symem.render.formula import Formula, op
from symem.render.outline import Block, say, show
from symem.render.posterior import censored, conjugate, continuous, finite, gaussian, kalman, tridiagonal
from symem.render.posterior.stages import (
    Posterior,
    Stage,
    given_data,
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

FORMS = {
    "bounded_quadratic": censored.normal_between_limits,
    "bounded_linear": censored.linear_between_limits,
    "conjugate": conjugate.conjugate,
}


class EStep:
    def __init__(self, expectation: Expectation, notation: Notation) -> None:
        self.expectation, self.notation = expectation, notation
        self.stages: list[Stage] = []
        self.posteriors: list[Posterior] = []
        plan = expectation.plan
        # Recorded data meets the conditions that concern it alone.
        self.rest = [term for term in plan.rest if calls(term.body).isdisjoint(["message", "require"])]
        sent_on = [factor for node in plan.nodes for term in node.terms for factor in term.factors]
        needed = {int(factor.operands[0]) for factor in sent_on if is_call(factor, "message")}
        for number, node in enumerate(plan.nodes):
            stage = Stage(node, notation)
            if stage.is_thrown_away:
                is_named = node.kind == "rejection"
                posterior = Posterior([], [], Truncation(node, notation).normaliser if is_named else S.One)
            else:
                stage = self._with_terms(stage)
                posterior = _posterior(stage, number in needed)
            self.stages.append(stage)
            self.posteriors.append(posterior)
        self.rest += [self._with_messages(term) for term in plan.rest if self._is_of_truncation(term)]
        own = (node for tensor, node in notation.rejections.items() if is_recorded_trial(tensor))
        self.truncations = [Truncation(node, notation) for node in own]

    def _is_of_truncation(self, term: Term) -> bool:
        """Whether it divides a density by the probability of its condition."""
        sources = [
            self.expectation.plan.nodes[int(sent.operands[0])] for sent in find_calls(term.body, "message")
        ]
        return any(node.kind == "rejection" for node in sources)

    def _with_terms(self, stage: Stage) -> Stage:
        own = [term for term in stage.node.terms if "message" not in calls(term.body)]
        sent = [term for term in stage.node.terms if term not in own]
        own += [self._with_messages(term) for term in sent if self._is_of_truncation(term)]
        messages = [self._with_messages(term) for term in sent if not self._is_of_truncation(term)]
        own = plain(own + self._taken_from_rest(stage), self.notation)
        return replace(stage, own_terms=tuple(own), messages=tuple(plain(messages, self.notation)))

    def _taken_from_rest(self, stage: Stage) -> list[Term]:
        """A row's factors that hold no latent join its first stage, which makes that a whole density."""
        if [plate.size for plate in stage.plates] != [self.notation.model.layout.rows]:
            return []
        (plate,) = stage.plates
        taken = []
        for term in list(self.rest):
            rows = [index for index in term.indices if index.size == plate.size]
            belongs = len(self.expectation.plan.nodes) == 1 or not has_params(term.body)
            if belongs and len(rows) == 1 and "position" not in calls(term.body):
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
            for cell, other in zip(stage.context, actual[len(stage.node.plates) :], strict=True):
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
        for cell in (cell for stage in self.seen_stages for cell in stage.cells if is_switch(cell)):
            if not any(other.tensor == cell.tensor for cells in self.notation.weights for other in cells):
                weight_of(
                    apply("eq", cell, 1 if cell.tensor.domain.kind == "binary" else states_of([cell])[cell]),
                    self.notation,
                )
        formulas: dict[Weight, Formula] = {}
        while weight := next((w for w in self.notation.weights.values() if w not in formulas), None):
            formulas[weight] = self._probability(weight)
        blocks = [block for posterior in self.posteriors for block in posterior.upward]
        seen = [weight for weight in formulas if not self.stages[self._first_stage(weight)].is_thrown_away]
        seen.sort(key=lambda weight: (-self._first_stage(weight), len(weight.cells)))
        if seen:
            blocks += [
                say("Bayes' rule gives the posterior probabilities, or responsibilities:"),
                show(*map(formulas.__getitem__, seen)),
            ]
        blocks += [block for posterior in reversed(self.posteriors) for block in posterior.downward]
        if any(stage.switches and not is_switch(stage.cells[0]) for stage in self.seen_stages):
            blocks.append(
                say("An expectation with no condition averages these with the posterior probabilities.")
            )
        return [
            *blocks,
            *self._truncation([formula for weight, formula in formulas.items() if weight not in seen]),
        ]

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
        chance = posterior.chance(own) if isinstance(posterior, finite.FinitePosterior) else None
        if chance is not None:
            others = Mul(*(apply("eq", cell, state) for cell, state in states.items() if cell not in own))
            sides.append(Writer(self.notation, writer.letters, expects=True).terms([Term(others * chance)]))
        return op("=", *sides)

    def _truncation(self, probabilities: Sequence[Formula]) -> Iterator[Block]:
        if not self.truncations:
            return
        for truncation in self.truncations:
            yield from truncation.thrown_away()
        if not self.has_twins:
            return
        yield say(
            "A tilde marks a draw that was thrown away. Its expectations are those of the model at {}, "
            "given that the condition fails.",
            old_parameters(self.notation),
        )
        if probabilities:
            yield show(*probabilities)


def _posterior(stage: Stage, is_needed: bool) -> Posterior:
    """`is_needed` says whether a later stage uses the normaliser."""
    kind = stage.node.kind
    if kind in ("table", "chain") and all(map(is_switch, stage.cells)):
        return finite.table(stage) if kind == "table" else finite.chain(stage)
    if kind == "gaussian" and gaussian.is_one_free_vector(stage):
        return gaussian.normal(stage, is_needed)
    if (
        kind == "gaussian_chain"
        and gaussian.is_one_free_vector(stage)
        and stage.node.lags == (1,)
        and not is_needed
    ):
        return kalman.filter_and_smoother(stage) or tridiagonal.normal_chain(stage)
    return FORMS.get(kind, continuous.in_general)(stage, is_needed)
