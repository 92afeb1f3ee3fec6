"""The mean and variance of a count whose successive masses have the ratio θ (a k + b) / (k + 1)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sympy import Expr, Mul, S

from symem.algebra.construct import apply
from symem.algebra.nodes import call, is_call, tensors
from symem.algebra.terms import Term
from symem.expectation.forms import is_constraint
from symem.expectation.plan import Node
from symem.expectation.planner import Planner
from symem.posteriors.conjugate.family import coefficient, feature_of, in_features
from symem.posteriors.family import Family
from symem.program.tree import Posterior, Tree


@dataclass(frozen=True)
class PowerSeries(Family):
    """The log mass is k log θ - log k!, plus at most one of lgamma(b + k) and -lgamma(b + 1 - k).

    It has no normaliser, so it serves only an outcome that is predicted.
    """

    a: int = 0
    b: Expr = S.One

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        for node in planner.unlisted() if planner.predicts_outcome else ():
            (tensor,), (limits,) = node.latents, node.limits.values()
            if tensor.domain.discrete and not (tensor.domain.low or limits.lower or limits.event):
                yield from cls._of(node)

    @classmethod
    def _of(cls, node: Node) -> Iterator[Family]:
        count, upper = node.latents[0][node.plates], node.limits[node.latents[0]].upper
        # Guards that repeat the upper limit say nothing more.
        bounds = [apply("le", count, each.operands[1]) for each in upper]
        own = [
            term
            for term in node.terms
            if not (is_constraint(term) and count.tensor not in tensors(term.body))
        ]
        terms = in_features(
            [Term(Mul(*(f for f in t.factors if f not in bounds)), t.indices) for t in own], count
        )
        features = {feature_of(term, count)[0] for term in terms} - {S.One, count}
        factorial = call("lgamma", count + 1)
        if factorial not in features or len(features) > 2 or not all(is_call(f, "lgamma") for f in features):
            return
        (scale, *more), a, b = coefficient(terms, factorial, count), 0, S.One
        for other in features - {factorial}:
            b, slope = other.operands[0].as_independent(count, as_Add=True)
            if slope not in (count, -count):
                return
            a, b = (1, b) if slope == count else (-1, b - 1)
            if coefficient(terms, other, count) != [Term(-a * scale.body)]:
                return
        is_factorial = not (more or scale.indices) and all(
            is_call(f, "row", "eq") for f in Mul.make_args(-scale.body)
        )
        if is_factorial and [each.operands[1] for each in upper] == [b] * (a < 0):
            yield node.as_a(cls, terms=tuple(coefficient(terms, count, count)), a=a, b=b)

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        """Its `terms` sum to log θ."""
        compiler, known = tree.compiler, tree.known(posterior, (self.latents[0], 0))
        assert known
        log_theta, b = compiler.named(tree.array(self.terms)), tree.concrete(self.b)
        dispersion: Expr
        if self.a < 0:
            mean, dispersion = b * call("sigmoid", log_theta), call("sigmoid", -log_theta)
        else:
            dispersion = 1 / call("group", 1 - self.a * call("exp", log_theta)) if self.a else S.One
            mean = b * call("exp", log_theta) * dispersion
        is_free = compiler.named(compiler.call("is_free", "np.isnan", [known], known.axes))
        posterior.mean = call("if", is_free, mean, compiler.named(known))
        posterior.variance = call("if", is_free, mean * dispersion, S.Zero)

    def mean_and_variance(self, tree: Tree, posterior: Posterior, place: int) -> tuple[Expr, Expr]:
        return posterior.mean, posterior.variance
