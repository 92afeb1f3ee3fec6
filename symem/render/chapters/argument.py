"""Why raising Q raises the likelihood: Jensen's lower bound, by either of the two usual routes."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from symem.render.formula import Formula, minus, op, over, plus, times
from symem.render.outline import Block, say, show
from symem.render.posterior.stages import given_data, old_parameters, probability
from symem.render.writing.notation import Notation

ROUTES = ("difference", "distribution")


class Argument:
    """The general symbols, in letters that the spec leaves free."""

    def __init__(self, notation: Notation, marginalised: Callable[[Formula], Formula]) -> None:
        self.notation, self.marginalised = notation, marginalised
        self.theta, self.old = notation.named("parameters"), old_parameters(notation)
        self.data, self.latents = notation.named("data"), notation.named("latents")
        self.joint = probability(op("given", op("list", self.data, self.latents), self.theta), notation)
        self.posterior = probability(given_data(self.latents, notation), notation)
        self.objective = op("apply", notation.named("Q"), self.theta, self.old)
        self.expected = op("expect", op("log", self.joint), op("list", self.data, self.old))

    def likelihood(self, at: Formula) -> Formula:
        return op("apply", self.notation.named("likelihood"), at)

    def evidence(self, at: Formula) -> Formula:
        return probability(op("given", self.data, at), self.notation)

    def lower_bound(self, route: str) -> Iterator[Block]:
        yield from self._by_difference() if route == "difference" else self._by_distribution()
        yield show(op("=", self.objective, self.marginalised(times(self.posterior, op("log", self.joint)))))
        yield say(
            "So whatever raises {} raises {} too.",
            self.notation.named("Q"),
            self.notation.named("likelihood"),
        )

    def _jensen(self, left: Formula, weight: Formula, ratio: Formula) -> Formula:
        inside = op("log", self.marginalised(times(weight, ratio)))
        return op("≥", op("=", left, inside), self.marginalised(times(weight, op("log", ratio))))

    def _by_difference(self) -> Iterator[Block]:
        gain = plus(self.likelihood(self.theta), minus(self.likelihood(self.old)))
        ratio = over(self.joint, times(self.posterior, self.evidence(self.old)))
        bound = op("apply", self.notation.named("bound", "B F G"), self.theta, self.old)
        yield say(
            "Let {} be the current estimate. The logarithm is concave, so by Jensen's inequality", self.old
        )
        yield show(self._jensen(gain, self.posterior, ratio))
        yield say(
            "Add {} to the last line, and call the sum {}. It lies below {}, and touches it at {}. "
            "Without its terms that are free of {}, it is",
            self.likelihood(self.old),
            bound,
            self.likelihood(self.theta),
            op("=", self.theta, self.old),
            self.theta,
        )

    def _by_distribution(self) -> Iterator[Block]:
        free = op("apply", self.notation.named("free", "q g r ρ"), self.latents)
        yield say("The logarithm is concave, so by Jensen's inequality, for any distribution {},", free)
        yield show(self._jensen(self.likelihood(self.theta), free, over(self.joint, free)))
        yield say(
            "At the current estimate {} the two sides are equal if the ratio is constant, which means {}. "
            "The E-step makes that choice, and the M-step maximises the bound in {}. Without its terms "
            "that are free of {}, the bound is",
            self.old,
            op("=", free, self.posterior),
            self.theta,
            self.theta,
        )
