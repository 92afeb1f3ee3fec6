"""A latent simplex or matrix whose log joint is linear in the features of an exponential family."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sympy import Expr, S

from symem.algebra.calculus import degree, differentiate
from symem.algebra.construct import opened, rewrite, substitute, total
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    call,
    calls,
    is_call,
    own_indices,
    tensors,
)
from symem.algebra.terms import Term, expand, sum_of
from symem.expectation.forms import is_constraint
from symem.expectation.planner import Planner
from symem.posteriors.conjugate import ARRAY_FAMILIES
from symem.posteriors.conjugate.family import ArrayArgument, ArrayFamily
from symem.posteriors.family import Family
from symem.program.tree import Posterior, Tree
from symem.render.formula import Formula
from symem.render.outline import Block, say, show
from symem.render.posterior.continuous import (
    distributed_as,
    live_cases,
    live_states,
    normalisers,
    outside_expectation,
)
from symem.render.posterior.stages import Definitions, Stage, exponential
from symem.runtime.layout import Domain, Variable


@dataclass(frozen=True)
class ConjugateArray(Family):
    family: ArrayFamily = ARRAY_FAMILIES[0]

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        for tensor in planner.remaining:
            for family in (family for family in ARRAY_FAMILIES if family.domain == tensor.domain.kind):
                for node in planner.gathered((tensor,)):
                    is_one = len(tensor.shape) - len(node.plates) == tensor.domain.trailing_axes
                    is_free = not any(is_constraint(t) or "message" in calls(t.body) for t in node.terms)
                    found = node.as_a(cls, family=family)
                    if is_one and is_free and not any(node.lags) and found.is_linear:
                        yield found

    @property
    def event(self) -> tuple[Index, ...]:
        return own_indices(self.latents[0].shape[len(self.plates) :], len(self.plates))

    @property
    def features(self) -> list[Element]:
        """A cell of a stand-in for each feature, at the event's indices or at none."""
        return [
            Tensor(Variable(f"#{name}", "param", tuple(index.size for index in axes), Domain("real")))[axes]
            for name, has_event in self.family.features.items()
            for axes in [self.event * has_event]
        ]

    @property
    def is_linear(self) -> bool:
        stand_ins = [feature.tensor for feature in self.features]
        bodies = (self.in_features(term.body) for term in self.terms)
        return all(
            self.latents[0].name not in _names(body) and degree(body, stand_ins) <= 1 for body in bodies
        )

    def in_features(self, expr: Expr, values: Sequence[Expr] = ()) -> Expr:
        """With a value, by default its stand-in, for each feature. The values are at the event's indices."""
        name, count = self.latents[0].name, len(self.event)
        by_name = dict(zip(self.family.features, values or self.features, strict=True))

        def change(node: Expr) -> Expr:
            if not is_call(node, *by_name):
                return node
            cell, *places = node.operands
            if is_call(cell, "matrix"):
                cell, axes = opened(cell)
                if not isinstance(cell, Element) or cell.indices[-count:] != axes:
                    return node
            elif isinstance(cell, Element):
                places = list(cell.indices[-count:])
            is_own = isinstance(cell, Element) and cell.tensor.name == name
            return (
                substitute(by_name[node.name], dict(zip(self.event, places, strict=False)))
                if is_own
                else node
            )

        brought = (*self.event, *(index for value in values for index in value.indices))
        return rewrite(expr, change, lambda node: name in _names(node), brought)

    def split(
        self, terms: Sequence[Term], write: Callable[[list[Term]], Expr]
    ) -> tuple[list[Expr], list[Term]]:
        """The family's arguments at the event's indices, and the terms that are free of the latent."""
        own = [feature.tensor for feature in self.features]
        linear = [Term(self.in_features(term.body), term.indices) for term in terms]
        linear = expand(linear, inside=lambda expr: not tensors(expr).isdisjoint(own), avoid=self.plates)
        coefficients = [sum_of(differentiate(linear, feature)) for feature in self.features]
        arguments = [
            write(expand(each, inside=lambda expr: False, avoid=(*self.plates, *self.event)))
            for each in self.family.from_coefficients(self.event, *coefficients)
        ]
        return arguments, [term for term in linear if tensors(term.body).isdisjoint(own)]

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        compiler, family, event = tree.compiler, self.family, self.event

        def held(word: str, expr: Expr, axes: Sequence[Index] = ()) -> Expr:
            value = compiler.full(compiler.array(expr), (*axes, *posterior.batch))
            return compiler.named(compiler.held(f"{word}_{posterior.name}", value.in_pass()))

        def proper(argument: ArrayArgument, expr: Expr) -> Expr:
            """An extrapolated moment may leave no integral, and log |Γ| would give it a value."""
            if argument.above is None:
                return expr
            excess = compiler.array(expr - (low := argument.above(event)))
            return low + compiler.named(compiler.call("argument", "as_positive", [excess], excess.axes))

        sums, rest = self.split(self.terms, lambda terms: compiler.named(tree.array(terms)))
        pairs = ((each, proper(each, value)) for each, value in zip(family.arguments, sums, strict=True))
        arguments = [held(each.keyword or "shape", value, event * each.has_event) for each, value in pairs]
        means = zip(self.features, family.means(event, *arguments), strict=True)
        posterior.moments = {
            cell: held(f"mean_{cell.tensor.name}", mean, cell.indices) for cell, mean in means
        }
        posterior.mean, posterior.variance = family.mean_and_variance(event, *arguments)
        log_total = held("log_total", family.log_normaliser(event, *arguments))
        posterior.message = log_total + compiler.named(tree.array(rest))

    def expect(self, tree: Tree, posterior: Posterior, term: Term) -> Expr:
        body = self.in_features(term.body, list(posterior.moments.values()))
        return total(posterior.joint * tree.concrete(body), *term.indices, *posterior.batch)

    def mean_and_variance(self, tree: Tree, posterior: Posterior, place: int) -> tuple[Expr, Expr]:
        mean, variance = (tree.compiler.array(moment) for moment in (posterior.mean, posterior.variance))
        return tree.compiler.named(mean), tree.compiler.named(variance)

    def define(self, stage: Stage) -> Definitions:
        (u,), family, event = stage.cells, self.family, self.event
        symbols = [
            stage.symbol(
                each.letters,
                stage.plates,
                event * each.has_event,
                "array" if len(event) > 1 and each.has_event else "scalar",
            )
            for each in family.arguments
        ]
        normaliser = stage.density("h g H", stage.plates)
        formulas: list[Formula] = []
        integrals = []
        for states, joint in live_cases(stage):
            values, rest = self.split(joint, lambda terms: outside_expectation(terms, stage))
            formulas += [stage.equation(states, *sides) for sides in zip(symbols, values, strict=True)]
            logarithm = [
                *rest,
                *expand(substitute(family.log_normaliser(event, *symbols), states), avoid=stage.plates),
            ]
            integrals.append((states, stage.writer(states).formula(exponential(logarithm))))
        features = family.written(u.tensor[(*u.indices, *event)], event)
        wholes = [
            (each.keyword, symbol.tensor[symbol.indices[: len(symbol.indices) - len(event) * each.has_event]])
            for each, symbol in zip(family.arguments, symbols, strict=True)
        ]
        means = [
            stage.equation(
                live_states(stage), call("expect", feature), mean, shape=symbol if each.has_event else S.One
            )
            for feature, mean, symbol, each in zip(
                features, family.means(event, *symbols), symbols, family.arguments, strict=True
            )
        ]
        upward: list[Block] = [
            say(
                "The log joint is linear in {}, so the posterior has a known form:",
                list(map(stage.written, features)),
            ),
            show(distributed_as(stage, family.name, *wholes)),
            say("with"),
            show(*formulas),
            say("Integrating {} out leaves", stage.written(u)),
            show(*normalisers(stage, normaliser, integrals)),
        ]
        return Definitions(upward, [say("The moments of {} are", stage.written(u)), show(*means)], normaliser)


def _names(expr: Expr) -> set[str]:
    return {tensor.name for tensor in tensors(expr)}
