"""What posteriors share whose log joint is a polynomial of degree 2 at most."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Add, Expr

from symem.algebra.calculus import degree, differentiate
from symem.algebra.construct import total
from symem.algebra.nodes import (
    Index,
)
from symem.algebra.terms import Term
from symem.posteriors.family import Family
from symem.program.tree import Posterior, Tree
from symem.program.values import Value
from symem.render.writing.linear import at_zero


class Quadratic(Family):
    """A latent stands for its mean. The expectation of a quadratic then needs only the covariances."""

    def expect(self, tree: Tree, posterior: Posterior, term: Term) -> Expr:
        parts = [super().expect(tree, posterior, term)]
        if degree(term.body, self.latents) < 2:
            return parts[0]
        for p, first in enumerate(posterior.parts):
            element, event = tree.cell(posterior, first)
            gradient = differentiate([term], element)
            for q, second in enumerate(posterior.parts[: p + 1]):
                other, other_event = tree.cell(posterior, second, second=True)
                for bend in differentiate(gradient, other):
                    weight = Term(
                        posterior.joint * tree.concrete(bend.body) / (2 if p == q else 1), bend.indices
                    )
                    parts.append(self.with_covariance(tree, posterior, weight, p, q, event, other_event))
        return Add(*parts)

    def with_covariance(
        self, tree: Tree, posterior: Posterior, weight: Term, p: int, q: int, *events: tuple[Index, ...]
    ) -> Expr:
        """The sum of `weight` times the covariance of the parts p and q."""
        return total(weight.body * posterior.variance, *weight.indices, *posterior.batch)

    def mean_and_variance(self, tree: Tree, posterior: Posterior, place: int) -> tuple[Expr, Expr]:
        return super().mean_and_variance(tree, posterior, place)[0], posterior.variance

    def at_origin(self, terms: Sequence[Term]) -> list[Term]:
        return [Term(at_zero(term.body, self.latents), term.indices) for term in terms]

    def finish_at_mean(self, tree: Tree, posterior: Posterior, correction: Value) -> None:
        """The log normaliser is the log joint at the mean, where residuals are small, plus a correction."""
        compiler = tree.compiler
        at_mean = compiler.named(tree.array(self.terms))
        message = compiler.array(at_mean + compiler.named(correction.on(posterior.batch)))
        posterior.message = compiler.named(compiler.held(f"log_total_{posterior.name}", message))
