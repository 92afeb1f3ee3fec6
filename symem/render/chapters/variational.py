"""The derivation of variational EM: the bound, the update of each factor, and the M-step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import PurePath

from sympy import S

from symem.algebra.nodes import call, is_local
from symem.expectation.mean_field import MeanField
from symem.maximization.derivation import Derivation
from symem.render.chapters.algorithm import to_compute
from symem.render.chapters.argument import Argument
from symem.render.chapters.laplace import LaplaceSections
from symem.render.chapters.m_step import MStep
from symem.render.chapters.sections import Sections, with_symbols_explained
from symem.render.formula import ZERO, Big, Formula, op, over, plus, times
from symem.render.outline import Algorithm, Block, Display, Paragraph, Reference, heading, say, show
from symem.render.posterior.factors import FactorNotation, FactorSteps
from symem.render.writing.notation import Notation
from symem.render.writing.plain import plain
from symem.render.writing.style import Style
from symem.render.writing.writer import Writer
from symem.runtime.layout import LAPLACE


def sections_for(derivation: Derivation, textbook: bool = True, style: Style | None = None) -> Sections:
    if derivation.model.layout.approximation == LAPLACE:
        return LaplaceSections(derivation, textbook, style)
    is_product = isinstance(derivation.expectation, MeanField)
    return (VariationalSections if is_product else Sections)(derivation, textbook, style)


def m_step_for(derivation: Derivation) -> MStep:
    expectation = derivation.expectation
    if isinstance(expectation, MeanField):
        return MStep(derivation, FactorNotation(expectation, True, None, False))
    return MStep(derivation, Notation(expectation))


class VariationalSections(Sections):
    e_step: FactorSteps

    def __init__(
        self,
        derivation: Derivation,
        textbook: bool = True,
        style: Style | None = None,
        for_code: bool = False,
    ) -> None:
        """`for_code` gives every moment a name and a definition."""
        expectation = derivation.expectation
        assert isinstance(expectation, MeanField)
        self.derivation, self.model, self.complete = derivation, derivation.model, expectation.complete
        self.notation = notation = FactorNotation(expectation, textbook, style, for_code)
        notation.named("free", "q g r ρ")
        self.m_step = MStep(derivation, notation)
        self.m_step.iterates = True
        self.results = list(self.m_step.results())
        possible = [term for term in expectation.terms if call("log", S.Zero) not in term.factors]
        self.objective = Writer(notation, expects=True).terms(plain(possible, notation))
        self.e_step = FactorSteps(expectation, notation)
        self.updates = self.e_step.updates()
        self.posterior = [block for blocks in self.updates.values() for block in blocks]
        self.argument = Argument(notation, partial(self._marginalised))
        self.has_latents, self.has_prior = True, bool(self.model.of_kind("prior"))
        name = self.model.declarations.spec.source.name
        self.title = "the model" if name.startswith("<") else PurePath(name).name.removesuffix(".em")

    def _marginalised(self, body: Formula) -> Formula:
        latents = self.notation.named("latents")
        is_discrete = all(latent.domain.discrete for latent in self.model.of_role("latent"))
        return Big("sum", latents, body) if is_discrete else op("integral", body, latents)

    def complete_data(self) -> Formula:
        return Writer(self.notation).terms(
            plain([t for t in self.complete if is_local(t.body)], self.notation)
        )

    @cached_property
    def bound(self) -> Formula:
        return op(
            "apply", self.notation.named("bound", "ℒ B F"), self.notation.named("free"), self.argument.theta
        )

    @cached_property
    def entropies(self) -> Formula:
        return plus(*map(self.e_step.entropy, self.e_step.parts))

    @cached_property
    def likelihood(self) -> Formula:
        """The bound, in the place that the likelihood has in exact EM."""
        return op("=", self.bound, plus(self.argument.objective, self.entropies))

    @cached_property
    def scaling(self) -> list[Block]:
        return []

    def document(self, steps: bool, route: str) -> list[Block]:
        body = [*self._lower_bound(steps), *(self._complete() if steps else ()), heading(2, "E-step")]
        body.append(
            say(
                "Update each factor in turn, with every parameter at its current value {}.", self.argument.old
            )
        )
        for part in self.e_step.parts:
            body += [heading(3, "The factor {}", self.e_step.factor(part)), *self.updates[part.name]]
        name, prior = self.notation.named("Q"), ", plus the log prior" * self.has_prior
        body += [
            heading(2, "The bound"),
            say(
                f"{{}} is the expectation of the complete-data log-likelihood under the factors{prior}:", name
            ),
            show(self._q_equation),
            say(f"With their entropies, it gives the evidence lower bound{prior}:"),
            show(self.likelihood),
        ]
        if self.derivation.steps:
            body += [
                heading(2, "M-step"),
                say("The entropies hold no parameter, so the M-step raises the bound by raising {}.", name),
                self._order(),
                *(self.m_step.working(Reference(self._q_equation)) if steps else self.results),
            ]
        if steps:
            body += [heading(2, "The algorithm"), self._algorithm()]
        body += self._confirmed() if steps else []
        title = heading(1, "Variational EM for {}", self.title)
        return list(with_symbols_explained([title, *self._model(), *body], self.notation))

    def _lower_bound(self, steps: bool) -> Iterator[Block]:
        argument, q = self.argument, self.notation.named("free")
        free, theta = op("apply", q, argument.latents), argument.theta
        yield heading(2, "The approximation")
        yield say("A product of independent factors stands in for the posterior of the latents:")
        yield show(op("=", free, times(*map(self.e_step.factor, self.e_step.parts))))
        if steps:
            evidence = op("log", self._marginalised(argument.joint))
            jensen = self._marginalised(times(free, op("log", over(argument.joint, free))))
            yield say("The logarithm is concave, so by Jensen's inequality, for any {},", free)
            yield show(op("=", op("≥", op("=", argument.likelihood(theta), evidence), jensen), self.bound))
        yield say(
            "The fit maximises the evidence lower bound {}, which is not the log-likelihood: it falls short "
            "by the Kullback-Leibler divergence from {} to the posterior. Every expectation is under {}. "
            "Given the other factors, the best one is proportional to {}, with the expectation over those "
            "others.",
            *(self.bound, q, q),
            op("exp", op("expect", op("log", argument.joint))),
        )

    def _algorithm(self) -> Algorithm:
        theta, iteration = self.argument.theta, self.notation.named("iteration")
        start = say(
            "Choose a start {} and a guess at the factors that tells the components apart, and set {}.",
            replace(theta, iteration=ZERO),
            op("=", iteration, ZERO),
        )
        expect: tuple[Paragraph | Display, ...] = (
            say("E-step. With the parameters at {}, compute in this order", self.argument.old),
            *to_compute(self.posterior),
        )
        maximise: tuple[Paragraph | Display, ...] = (
            say("M-step. Update the parameters:"),
            *(b for b in self.results if isinstance(b, Paragraph | Display)),
        )
        stop = say(
            "Stop when the gain of the bound {} is below the tolerance for each observation. "
            "Otherwise add 1 to {} and repeat from step 2.",
            Reference(self.likelihood),
            iteration,
        )
        return Algorithm(((start,), expect, *[maximise] * bool(self.results), (stop,)))
