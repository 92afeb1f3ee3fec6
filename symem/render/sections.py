"""The derivation from its first line to its last, as a tree that any format can print."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from symem.algebra.nodes import is_local
from symem.maximization.derivation import Derivation
from symem.render.argument import Argument
from symem.render.domains import membership, whole
from symem.render.e_step import EStep
from symem.render.formula import ZERO, Formula, Op, Symbol, descend, is_op, minus, op, plus, shifted
from symem.render.functions import SPECIAL
from symem.render.likelihood import log_likelihood, marginalised
from symem.render.m_step import MStep
from symem.render.notation import Notation
from symem.render.outline import Algorithm, Block, Display, Paragraph, heading, say, show
from symem.render.plain import plain, rejected
from symem.render.stages import probability
from symem.render.statements import model_statements
from symem.render.writer import Writer

MOST_BOXED = 8  # formulas; a frame cannot break across pages


class Sections:
    """Letters are handed out in the order of first need, so the parts that matter most are made first."""

    def __init__(self, derivation: Derivation, textbook: bool = True) -> None:
        self.derivation, self.model = derivation, derivation.model
        self.notation = notation = Notation(derivation.expectation, textbook)
        self.terms = plain(derivation.expectation.terms, notation)
        self.objective = Writer(notation, expects=True).terms(self.terms)
        self.m_step = MStep(derivation, notation)
        self.results = list(self.m_step.results())
        self.e_step = EStep(derivation.expectation, notation)
        self.posterior = self.e_step.blocks()
        self.argument = Argument(notation, partial(marginalised, e_step=self.e_step))
        self.has_latents = bool(self.e_step.stages)
        self.has_prior = bool(self.model.of_kind("prior"))
        self.title = PurePath(self.model.declarations.spec.source.name).stem.strip("<>") or "spec"

    def document(self, steps: bool, route: str) -> list[Block]:
        blocks = [
            heading(1, "EM for {}" if self.m_step.iterates else "The estimates for {}", self.title),
            *self._model(),
        ]
        if steps:
            blocks += self._likelihood()
            if self.has_latents:
                blocks += [heading(2, "A lower bound"), *self.argument.lower_bound(route), *self._complete()]
        blocks += [*self._e_step(), *self._q(), heading(2, "M-step"), self._order()]
        if steps:
            blocks += [
                block for number in range(len(self.derivation.steps)) for block in self.m_step.working(number)
            ]
        else:
            blocks += self.results
        blocks += [say("{}", note) for note in self.derivation.notes]
        if steps:
            blocks += [heading(2, "The algorithm"), self._algorithm()]
            if self.derivation.checks:
                blocks += [
                    heading(2, "What the machine check confirmed"),
                    *(say("{}", c) for c in self.derivation.checks),
                ]
        return list(self._with_functions_named(blocks))

    def _model(self) -> Iterator[Block]:
        notation, declarations = self.notation, self.model.declarations
        if description := " ".join(declarations.spec.description.split()):
            yield say("{}", description)
        yield heading(2, "Model")
        yield show(*model_statements(notation))
        sentences = []
        for role, words, letter in (
            ("data", "data", "data"),
            ("latent", "latents", "latents"),
            ("param", "parameters", "parameters"),
        ):
            members = [membership(v, notation) for v in declarations.variables.values() if v.role == role]
            sentences += (
                [say(f"The {words} {{}} are {{}}. ", notation.named(letter), members)] if members else []
            )
        variables = declarations.variables.values()
        axes = {
            axis
            for v in variables
            for axis in (*v.shape, v.domain.size if v.domain.kind == "category" else None)
        }
        if any(isinstance(axis, str) for axis in axes):
            numbered = ", except along a size that is a number" * any(isinstance(axis, int) for axis in axes)
            sentences.append(say(f"Indices count from 1{numbered}; the spec and the code count from 0. "))
        if self.model.layout.sequential or self.model.layout.per_sequence:
            sentences.append(
                say(
                    "The formulas are for one sequence. With several, the terms of {} add up over them all, and so do the numerator and the denominator of each update. ",
                    notation.named("Q"),
                )
            )
        *parts, last = (part for sentence in sentences for part in sentence.parts)
        yield Paragraph((*parts, str(last).rstrip()))

    def _likelihood(self) -> Iterator[Block]:
        argument = self.argument
        yield heading(2, "The likelihood")
        yield show(
            op(
                "=",
                argument.likelihood(argument.theta),
                op("log", argument.evidence(argument.theta)),
                log_likelihood(self.e_step),
            )
        )
        if self.model.of_kind("constraint") and any(
            s.node.limits and any(l.lower or l.upper or l.known for l in s.node.limits.values())
            for s in self.e_step.seen_stages
        ):
            yield say("Each integral runs over the values that the observations allow.")
        if self.has_latents:
            yield say(
                "The latents are summed out inside the logarithm, so this cannot be maximised directly."
            )
        if self.has_prior:
            yield say(
                "The fit maximises this plus the log prior, which holds no latent and so passes into {} unchanged.",
                self.notation.named("Q"),
            )

    def _complete(self) -> Iterator[Block]:
        yield heading(2, "The complete-data log-likelihood")
        yield say("If the latents were known, the logarithm would meet a product:")
        terms = plain(
            (term for term in self.derivation.expectation.terms if is_local(term.body)), self.notation
        )
        yield show(op("=", op("log", self.argument.joint), Writer(self.notation).terms(terms)))
        if self.model.of_kind("given"):
            yield say(
                "Here a count times a function of a variable with a tilde is a sum over the draws that were thrown away."
            )

    def _e_step(self) -> Iterator[Block]:
        promoted = [whole(tensor, self.notation) for tensor in self.derivation.expectation.promoted]
        if not (self.has_latents or promoted):
            return
        yield heading(2, "E-step")
        if self.has_latents:
            yield say("Every parameter in this step is at its current value {}.", self.argument.old)
            yield from self.posterior
        if promoted:
            yield say(
                "Cells of {} that are missing join the latents: their posterior is the model's distribution given the "
                "cells that are seen, and every sum below is replaced by its expectation.",
                promoted,
            )

    def _q(self) -> Iterator[Block]:
        argument, name = self.argument, self.notation.named("Q")
        prior = ", plus the log prior" * self.has_prior
        yield heading(2, "The {} function", name)
        if self.has_latents:
            yield say(f"{{}} is the posterior expectation of the complete-data log-likelihood{prior}:", name)
        else:
            yield say(f"With nothing hidden, {{}} is the log-likelihood itself{prior}:", name)
        left = argument.objective if self.has_latents else op("apply", name, argument.theta)
        yield show(op("=", left, self.objective))

    def _order(self) -> Paragraph:
        derivation, name = self.derivation, self.notation.named("Q")
        kinds = {step.kind(param) for step in derivation.steps for param in step.block.params}
        turns = self.m_step.names([param for cycle in derivation.cycles for param in cycle])
        if turns:
            sentence = "The updates of {} depend on one another. Each maximises {} given the latest values of the others (conditional maximisation), which still raises it."
            return say(sentence, turns, name)
        if "numeric" in kinds:
            return say(
                "In this order, the updates give the maximum of {}. Part of it is found numerically.", name
            )
        return say(
            "In this order, the updates give the exact maximum of {}."
            if len(derivation.steps) > 1
            else "One update gives the exact maximum of {}.",
            name,
        )

    def _algorithm(self) -> Algorithm:
        notation, argument = self.notation, self.argument
        params = self.m_step.names([param for step in self.derivation.steps for param in step.block.params])
        results = [block for block in self.results if isinstance(block, Paragraph | Display)]
        is_short = sum(len(block.formulas) for block in results if isinstance(block, Display)) <= MOST_BOXED
        update = say(
            f"{'M-step. ' * self.m_step.iterates}Compute {{}}{', in this order' * (len(params) > 1)}{':' if is_short else '.'}",
            params,
        )
        maximise = (update, *(results if is_short else []))
        if not self.m_step.iterates:
            return Algorithm((maximise,))
        iteration = notation.named("iteration")
        new = replace(argument.theta, iteration=shifted(iteration, 1))
        start = say(
            "Choose a start {}, and set {}.",
            replace(argument.theta, iteration=ZERO),
            op("=", iteration, ZERO),
        )
        lefts = (
            formula.operands[0]
            for block in self.posterior
            if isinstance(block, Display)
            for formula in block.formulas
            if isinstance(formula, Op)
        )
        weights = (
            {weight.tensor for weight in notation.weights.values()} | {rejected(notation)}
            if self.model.of_kind("given")
            else {w.tensor for w in notation.weights.values()}
        )
        needed = [
            left
            for left in lefts
            if is_op(left, "expect") or (isinstance(left, Symbol) and left.meaning in weights)
        ]
        expect = say(
            "E-step. With the parameters at {}, compute {}.",
            argument.old,
            needed or "the expectations in the updates",
        )
        gain = plus(argument.likelihood(new), minus(argument.likelihood(argument.old)))
        stop = say(
            f"Stop when {{}}{', with the log prior added,' * self.has_prior} is below the tolerance for each observation (or when {{}} or {{}} hardly changes). Otherwise add 1 to {{}} and repeat from step 2.",
            gain,
            argument.theta,
            notation.named("Q"),
            iteration,
        )
        expects = self.has_latents or self.derivation.expectation.promoted
        return Algorithm(((start,), *([(expect,)] if expects else []), maximise, (stop,)))

    def _with_functions_named(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """After its first display, a special function is said to be what it is."""
        told: set[object] = set()
        for block in blocks:
            yield block
            symbols = [
                part
                for f in getattr(block, "formulas", ())
                for part in descend(f)
                if isinstance(part, Symbol)
            ]
            new = {s.meaning: s for s in symbols if s.meaning in SPECIAL and s.meaning not in told}
            told.update(new)
            if new:
                template = " and ".join(f"{{}} is {SPECIAL[str(name)][2]}" for name in new)
                yield say(f"Here {template}.", *new.values())
