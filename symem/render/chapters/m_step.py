"""The M-step in print: each update, and the working that leads to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import isfinite

from sympy import Rational, S

from symem.algebra.nodes import Element, Tensor, calls, find_calls, fresh_indices, node_count, tensors
from symem.algebra.terms import Term
from symem.maximization.blocks import holding
from symem.maximization.derivation import Derivation
from symem.maximization.steps import (
    ConstrainedStep,
    CovarianceStep,
    LinearStep,
    ScalarStep,
    SimplexStep,
    Step,
)
from symem.render.chapters.constrained import sentence as constrained_sentence
from symem.render.chapters.domains import whole
from symem.render.chapters.stacks import stack_definitions
from symem.render.chapters.updates import Update, gradient, multiplier, total_count, updates_of
from symem.render.formula import ONE, ZERO, Formula, minus, op, plus, shifted, times
from symem.render.outline import Block, Paragraph, Reference, heading, say, show
from symem.render.posterior.bounds import written_out
from symem.render.posterior.missing import as_hidden
from symem.render.writing.moments import Counts, in_moments
from symem.render.writing.notation import Notation
from symem.render.writing.plain import Range, plain, summed
from symem.render.writing.sums import write_big
from symem.render.writing.writer import Writer

MOST_WRITTEN_OUT = 100  # nodes of a formula


class MStep:
    def __init__(self, derivation: Derivation, notation: Notation) -> None:
        self.derivation, self.notation = derivation, notation
        solved = [updates_of(step, derivation, notation) for step in derivation.steps]
        solved = [[each.mapped(partial(in_moments, notation=notation)) for each in own] for own in solved]
        self._counts = Counts(
            (side for own in solved for each in own for side in (each.left, each.right)), notation
        )
        self.updates = [[each.mapped(self._counts.named) for each in own] for own in solved]
        self.iterates = bool(
            derivation.expectation.plan.nodes
            or derivation.expectation.bounds
            or derivation.cycles
            or derivation.expectation.promoted
        )

    def writer(self, number: int, update: Update) -> Writer:
        """Earlier steps have their new values. The unknowns of an equation have no superscript."""
        if not self.iterates:
            return Writer(self.notation)
        old = self.notation.named("iteration")
        iterations: dict[str, Formula] = {}
        for place, step in enumerate(self.derivation.steps):
            if place != number or update.is_solved:
                iterations |= {param.name: shifted(old, place <= number) for param in step.block.params}
        if update.stack:
            iterations[update.stack.coefficients.tensor.name] = shifted(old, 1)
        return Writer(self.notation, iterations=iterations)

    def equation(self, number: int, update: Update) -> Formula:
        shape = update.left if update.is_solved else update.unknowns[0]
        return self.writer(number, update).equation(update.left, update.right, shape=shape)

    def definitions(self, number: int, update: Update) -> list[Formula]:
        writer = self.writer(number, update)
        formulas: list[Formula] = [writer.equation(symbol, value) for symbol, value in update.where]
        if update.stack:
            formulas += stack_definitions(update.stack, self.equation(number, update), self.notation)
        return formulas

    def counts(self, update: Update | None = None) -> list[Formula]:
        """The definitions of the expected counts that an update has, or of them all."""
        own = (
            pair
            for pair in self._counts.definitions.values()
            if not update or pair[0].tensor in tensors(update.left + update.right)
        )
        return [Writer(self.notation).equation(*pair) for pair in own]

    def is_fixed(self, number: int) -> bool:
        return all(update.is_fixed for update in self.updates[number])

    def results(self) -> Iterator[Block]:
        numbers = [number for number in range(len(self.updates)) if not self.is_fixed(number)]
        yield from self._results(numbers, self.counts())
        if fixed := [update.params[0] for own in self.updates for update in own if update.is_fixed]:
            yield say("The spec fixes {}.", self.names(fixed))

    def _results(self, numbers: Sequence[int], run: list[Formula]) -> Iterator[Block]:
        """Formulas run on in one display until one needs a sentence."""
        is_interrupted = False
        for number in numbers:
            told: list[Tensor] = []
            remarks = list(self._remarks(self.derivation.steps[number]))
            for update in (update for update in self.updates[number] if not update.is_fixed):
                if not update.is_solved and update.params[0] not in told:
                    yield from [show(*run)] * bool(run)
                    told = [
                        param
                        for other in self.updates[number]
                        if not other.is_solved
                        for param in other.params
                    ]
                    run = []
                    yield self._to_solve(number, told)
                if told and update.is_solved and run and update.params[0] not in told:
                    yield from (show(*run), say("At the solution,"))
                    told += [param for other in self.updates[number] for param in other.params]
                    run = []
                yield from [say("Then")] * (is_interrupted and update.is_solved)
                is_interrupted = False
                run.append(self.equation(number, update))
                if where := self.definitions(number, update):
                    yield from (show(*run), say("where"), show(*where))
                    run, is_interrupted = [], True
            if remarks or told:
                yield from [show(*run)] * bool(run) + remarks
                run, is_interrupted = [], True
        yield from [show(*run)] * bool(run)

    def with_shares_written_out(self) -> Iterator[Block]:
        """Short closed forms again, in the parameters alone. They are then seen to be multiplicative."""
        bounds, formulas = self.derivation.expectation.bounds, []
        for number, updates in enumerate(self.updates if bounds else ()):
            for update in (update for update in updates if update.is_solved and not update.where):
                right, old = written_out(update.right, bounds, self.notation)
                if old and "eq" not in calls(right) and node_count(right) <= MOST_WRITTEN_OUT:
                    writer, now = self.writer(number, update), self.notation.named("iteration")
                    writer = replace(writer, iterations={**writer.iterations, **{t.name: now for t in old}})
                    formulas.append(writer.equation(update.left, right, shape=S.One))
        if formulas:
            yield from (say("With the E-step written in, the updates are"), show(*formulas))

    def with_missing_cells(self) -> Iterator[Block]:
        """The closed forms again, with an expectation round the data that may have gaps."""
        promoted = self.derivation.expectation.promoted
        formulas = [
            self.equation(
                number, replace(update, right=in_moments(as_hidden(update.right, promoted), self.notation))
            )
            for number, updates in enumerate(self.updates)
            for update in updates
            if update.is_solved and not tensors(update.right).isdisjoint(promoted)
        ]
        if formulas:
            yield from (say("With missing cells, these updates are"), show(*formulas))

    def _to_solve(self, number: int, params: Sequence[Tensor]) -> Paragraph:
        names = self.names(params)
        if isinstance(self.derivation.steps[number], LinearStep):
            return say("For {}, solve the linear system", names)
        closed = [
            p for each in self.updates[number] if each.is_solved and not each.is_fixed for p in each.params
        ]
        if closed:
            sentence = "There is no closed form for {}. Newton's method solves for it together with {}:"
            return say(sentence, names, self.names(closed))
        return say("There is no closed form for {}, so solve numerically", names)

    def _remarks(self, step: Step) -> Iterator[Paragraph]:
        params = step.block.params
        bounded = [param for param in params if param.domain.kind != "real"]
        if isinstance(step, LinearStep) and bounded:
            how = (
                "the nearest value in it"
                if step.reduced.is_scalar
                else "the maximum within the bounds, found numerically"
            )
            yield say(f"If this leaves the domain of {{}}, the update is {how}.", self.names(bounded))
        elif isinstance(step, ScalarStep) and may_leave_its_domain(step):
            yield say("If this leaves the domain of {}, the update is at an end of it.", self.names(params))
        elif isinstance(step, ConstrainedStep):
            yield from constrained_sentence(step, self.notation, is_after=True)
        elif ordered := [param for param in params if param.domain.kind == "ordered"]:
            yield say("Entries of {} that would cross are tied, and move as one.", self.names(ordered))
        fixed = {
            factor.target.tensor
            for factor in self.derivation.model.of_kind("fix")
            if factor.target is not None
        }
        fixed -= {update.params[0] for own in self.updates for update in own if update.is_fixed}
        if held := [param for param in params if param in fixed]:
            rest = (
                "share the remaining mass in these proportions"
                if isinstance(step, SimplexStep)
                else "maximise {} given them"
            )
            fillers = [] if isinstance(step, SimplexStep) else [self.notation.named("Q")]
            yield say(
                f"The fixed elements of {{}} keep their values, and the others {rest}.",
                self.names(held),
                *fillers,
            )

    def names(self, params: Sequence[Tensor]) -> list[Formula]:
        return [whole(param, self.notation) for param in params]

    def working(self, objective: Reference) -> Iterator[Block]:
        if counts := self.counts():
            yield from (say("The updates share the expected counts"), show(*counts))
        for number in range(len(self.updates)):
            yield from () if self.is_fixed(number) else self._working(number, objective)

    def _working(self, number: int, objective: Reference) -> Iterator[Block]:
        step, notation = self.derivation.steps[number], self.notation
        names = self.names(step.block.params)
        own = plain(holding(self.derivation.expectation.terms, step.block.params), notation)
        yield heading(3, "The update of {}", names)
        yield say("The terms of {} that contain {} are", objective, names)
        yield show(Writer(notation, expects=True).terms(own))
        if isinstance(step, SimplexStep):
            yield from self._lagrange(step)
        elif isinstance(step, ConstrainedStep):
            yield from constrained_sentence(step, notation, is_after=False)
        else:
            yield say("The derivative is" if len(names) == 1 else "The derivatives are")
            yield show(*(self.derivative(element) for element in step.block.elements))
            yield from [say(sentence)] if (sentence := _how_solved(step, self.updates[number])) else []
        yield from self._results([number], [])

    def derivative(self, element: Element, *further: Term) -> Formula:
        slope = summed([*gradient(element, self.derivation), *further], self.notation)
        by, value = Writer(self.notation).equation(element, slope).operands
        return op("=", op("derivative", self.notation.named("Q"), by), value)

    def _lagrange(self, step: SimplexStep) -> Iterator[Block]:
        (element,), notation = step.block.elements, self.notation
        other = _beside(element)
        writer = Writer(notation).binding(*element.indices)
        within = writer.binding(other.indices[-1])
        total = write_big(within, "sum", Range(other.indices[-1]), within.formula(other))
        cell, factor = writer.formula(element), writer.formula(multiplier(element, notation))
        slope = writer.formula(summed(gradient(element, self.derivation), notation))
        lagrangian = plus(notation.named("Q"), times(factor, plus(ONE, minus(total))))
        yield say("A Lagrange multiplier {} keeps {}:", factor, op("=", total, ONE))
        yield show(op("=", op("derivative", lagrangian, cell), plus(slope, minus(factor)), ZERO))
        count = op("=", factor, writer.formula(self._counts.named(summed(total_count(step), notation))))
        yield say(
            "Multiplying by {} and summing over {} gives {}. So",
            cell,
            writer.letters[element.indices[-1]],
            count,
        )


def may_leave_its_domain(step: ScalarStep) -> bool:
    """A logarithm of the distance to an end keeps the root inside, and so does an exponential form."""
    (param,) = step.block.params
    logarithms = [found.operands[0] for term in step.block.terms for found in find_calls(term.body, "log")]

    def is_kept_from(end: float) -> bool:
        gaps = (gap - Rational(repr(end)) if end else gap for gap in logarithms)
        return any(isinstance(cell, Element) and cell.tensor == param for gap in gaps for cell in (gap, -gap))

    ends = [end for end in (param.domain.low, param.domain.high) if isfinite(end)]
    is_positive = step.kernel == "log" or (step.kernel == "power" and step.rate != 1)
    return step.kernel != "angle" and not all(is_kept_from(e) or (e == 0 and is_positive) for e in ends)


def _beside(element: Element) -> Element:
    return element.tensor[
        (*element.indices[:-1], *fresh_indices([element.indices[-1].size], element.indices))
    ]


def _how_solved(step: Step, updates: Sequence[Update]) -> str:
    if not all(update.is_solved for update in updates):
        return ""
    if isinstance(step, LinearStep):
        subject = "it" if len(step.block.params) == 1 else "them"
        shape = "equation" if step.reduced.is_scalar else "system"
        cancels = ", from which the precision cancels" * (step.reduced.batch != step.block.batch)
        return f"Setting {subject} to zero gives a linear {shape}{cancels}. Its solution is"
    if isinstance(step, CovarianceStep):
        return "Setting it to zero, and multiplying by the covariance on both sides, gives"
    if isinstance(step, ScalarStep) and len(step.coefficients) == 3:
        return "Setting it to zero gives a quadratic. The maximum is at the root where the derivative falls:"
    return "Setting it to zero gives the maximum,"
