"""A latent that is evaluated at chosen points: the program has its log joint, and the runtime places them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from sympy import Expr

from symem.algebra.construct import substitute, without_deltas
from symem.algebra.nodes import (
    Element,
    Index,
    Size,
    Tensor,
    calls,
    elements,
    free_indices,
    is_call,
    is_local,
    tensors,
)
from symem.algebra.terms import Term
from symem.expectation.forms import has_degree, is_constraint
from symem.expectation.plan import Node
from symem.expectation.planner import MOST_QUADRATURE_AXES, Planner
from symem.posteriors.family import Family
from symem.posteriors.integrands import (
    bump_centres,
    is_concave,
    is_smooth,
    power_coefficients,
    smooth_in_count,
)
from symem.posteriors.regressions import is_a_regression
from symem.posteriors.table import score_of, set_normalised
from symem.program.scalars import MARKS
from symem.program.tree import Posterior, Tree
from symem.program.values import Value, as_value, name, runtime
from symem.render.posterior.general import in_general
from symem.render.posterior.stages import (
    Definitions,
    Stage,
)

PLAIN_NODES = 32  # about as many as a smooth, concave log joint of a scalar keeps
GAMMA_PROBES = 3
Placer = tuple[str, list[Value], dict[str, bool]]  # a function of the runtime, and what follows the log joint


class Quadrature(Family):
    enumerates = is_numerical = True
    method: ClassVar[str] = (
        "It has no conjugate form, so its moments are integrals, which are taken numerically."
    )

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        found = (node.as_a(cls) for node in planner.unlisted() if cls.has_the_form(node, planner))
        return (node for node in found if planner.numerical_axes(node) <= node.most_axes)

    @property
    def most_axes(self) -> int:
        """Only one smooth vector has all of them. Integrals inside one another cost far more."""
        (latent,) = self.latents
        is_vector = [axis.size for axis in self.limits[latent].event] == [MOST_QUADRATURE_AXES]
        return MOST_QUADRATURE_AXES - (not (is_vector and is_smooth(self.terms, latent)))

    @classmethod
    def has_the_form(cls, node: Node, planner: Planner) -> bool:
        return not node.latents[0].domain.discrete

    def define(self, stage: Stage) -> Definitions:
        return in_general(stage, self.method)

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        compiler, (latent,), (state,) = tree.compiler, self.latents, posterior.own
        event, ends = self.limits[latent].event, self.limits[latent].tightest(latent.domain)
        is_shared = bool(self.plates) and not (
            tree.children(self.terms) or any(_differs_by_row(t.without(*MARKS), self) for t in self.terms)
        )
        # With the same bounds too there is one integral, and it is taken once a call, not once a block.
        is_single = is_shared and not any(_differs_by_row(end, self) for end in ends)
        own = replace(posterior, node=replace(self, plates=())) if is_single else posterior

        def score_at(nodes: Value, terms: Sequence[Term], extra: Sequence[Value] = ()) -> Value:
            compiler.sizes[state.size] = nodes.attribute("shape")[1]
            tree.bind(
                (latent, 0), (nodes if event else nodes[0]).on((*event, state, *own.batch)), posterior, event
            )
            tree.up(terms)
            return score_of(tree, own, terms, extra)

        def function_of(terms: Sequence[Term], word: str) -> Value:
            trial, regions = compiler.argument(f"trial_{latent.name}"), compiler.program.regions
            with compiler.nested(f"{word}_{latent.name}", trial) as region:
                if by_range:
                    compiler.sizes[self.plates[-1].size] = trial.attribute("shape")[-1]
                before = tree.is_on_trial, tree.searches_far
                tree.is_on_trial, tree.searches_far = True, tree.searches_far or searches_far
                region.result = score_at(trial, terms)
                tree.is_on_trial, tree.searches_far = before
            if is_single:
                regions[0].statements.append(regions[-1].statements.pop())
            return replace(region.name, depth=0) if is_single else region.name

        placer, places, options = self.placer(tree, own, (*(event or [Index(1, 0)]), *own.batch))
        searches_far = placer in ("place_nodes", "place_around") and not self.has_one_peak(tree)
        by_range = is_shared and not is_single and placer in ("place_nodes", "place_counts")
        arguments = [function_of(self.terms, "log_joint"), *places]
        if latent.domain.discrete and len(smooth := smooth_in_count(self, tree.plan)) < len(self.terms):
            placer, arguments = "place_every_count", [*arguments, function_of(smooth, "smooth_part")]
        if by_range:
            placer, arguments = "place_distinct", [name(placer), *arguments]
        hints = [f"nodes_{latent.name}", f"log_weights_{latent.name}"]
        nodes, log_weights = compiler.program.assign(hints, runtime(placer, *arguments, **options))
        set_normalised(tree, posterior, score_at(nodes, self.terms, [log_weights.on((state, *own.batch))]))
        if is_single:
            gamma = compiler.full(compiler.array(posterior.conditional), (state, *posterior.batch))
            posterior.conditional = compiler.named(gamma)

    def has_one_peak(self, tree: Tree) -> bool:
        """By Prékopa's theorem, a log-concave joint stays so when other latents are integrated out."""
        model = tree.compiler.model
        is_real = all(latent.domain.kind == "real" for latent in model.of_role("latent"))
        is_plain = is_real and all(factor.kind in ("draw", "prior", "fix") for factor in model.factors)
        if tree.children(self.terms) and is_plain and is_a_regression(model):
            return True
        return is_concave(self.terms, self.latents[0])

    def bounds(self, tree: Tree, axes: Sequence[Index]) -> list[Value]:
        ends = self.limits[self.latents[0]].tightest(self.latents[0].domain)
        return [tree.compiler.full(tree.compiler.array(tree.concrete(end)), axes) for end in ends]

    def placer(self, tree: Tree, posterior: Posterior, axes: Sequence[Index]) -> Placer:
        """The one that uses most of what the algebra proves of the log joint."""
        compiler, (latent,), bounds = tree.compiler, self.latents, self.bounds(tree, axes)
        event, state = self.limits[latent].event, posterior.own[0]
        terms = [_in_states(tree, term) for term in self.terms]
        if not event and (coefficients := power_coefficients(terms, latent[self.plates])):
            arrays = [compiler.full(compiler.array(tree.concrete(c)), posterior.batch) for c in coefficients]
            compiler.node_guesses[state.size] = PLAIN_NODES
            options = {"for_moments": False} if tree.is_on_trial else {}
            return "place_at_quantiles", [*bounds, as_value(tuple(arrays))], options
        if self.has_one_peak(tree):
            if not event:
                compiler.node_guesses[state.size] = PLAIN_NODES
            return "place_nodes", bounds, {"concave": True}
        if event:
            return "place_nodes", bounds, {"smooth": True} if is_smooth(self.terms, latent) else {}
        centres = []
        for centre in map(tree.concrete, bump_centres(self.terms, latent)):
            others = compiler.ordered(free_indices(centre).difference(posterior.batch))
            if all(axis.size not in compiler.model.split_axes for axis in others):
                centres.append(compiler.full(compiler.array(centre), (*others, *posterior.batch)))
        return ("place_around", [*bounds, as_value(centres)], {}) if centres else ("place_nodes", bounds, {})


class Counts(Quadrature):
    method = "Its moments are sums over the counts."

    def rank(self, planner: Planner) -> int:
        """A count that several others meet goes last, so that their sums lie side by side inside its own."""
        met = sum(other.tensor.domain.kind == "count" for other in self.context)
        depth = int(planner.numerical_axes(self)) + met - 2 if met else 0
        return super().rank(planner) + depth * len(planner.remaining)

    @classmethod
    def has_the_form(cls, node: Node, planner: Planner) -> bool:
        return node.latents[0].domain.discrete and not node.limits[node.latents[0]].event

    def placer(self, tree: Tree, posterior: Posterior, axes: Sequence[Index]) -> Placer:
        return "place_counts", self.bounds(tree, axes), {}


class OuterGaussian(Quadrature):
    """Quadratic, once the Gaussian latents inside it are integrated out."""

    is_numerical, is_normal = False, True
    method = "Its logarithm is quadratic, so it is normal."

    @classmethod
    def has_the_form(cls, node: Node, planner: Planner) -> bool:
        latents, terms = _over_gaussians(node, planner)
        is_real = bool(latents) and latents[0].domain.kind == "real"
        return is_real and has_degree(2, latents, terms, planner.draws_of(latents))

    def placer(self, tree: Tree, posterior: Posterior, axes: Sequence[Index]) -> Placer:
        return "place_normal_points", [tree.compiler.shape(axes)], {}


class OuterGamma(Quadrature):
    """Linear in u and log u, once the Gaussian latents that u scales are integrated out."""

    is_numerical = False
    method = "Its logarithm is linear in the latent and in its logarithm, so it is a Gamma distribution."

    @classmethod
    def has_the_form(cls, node: Node, planner: Planner) -> bool:
        (scale,), (latents, terms) = node.latents, _over_gaussians(node, planner)
        is_a_scale = (scale.domain.low, scale.domain.high) == (0, float("inf")) and not scale.domain.discrete
        has_form = bool(latents) and all(_is_scaled(term, scale, latents[1:]) for term in terms)
        return is_a_scale and has_form and not node.limits[scale].event

    def placer(self, tree: Tree, posterior: Posterior, axes: Sequence[Index]) -> Placer:
        tree.compiler.node_guesses[posterior.own[0].size] = GAMMA_PROBES
        return (
            "place_gamma_points",
            [tree.compiler.shape(axes)],
            {"for_variances": True} if tree.describes else {},
        )


def _over_gaussians(node: Node, planner: Planner) -> tuple[list[Tensor], list[Term]]:
    """Its latent and those inside it, with all their terms. Empty unless it is free and they are normal."""
    members, (tensor,), (limits,) = planner.subtree(node), node.latents, node.limits.values()
    pins = [pin for member in members for own in member.limits.values() for pin in own.known]
    is_free = not (
        limits.lower or limits.upper or limits.known or any(tensor in tensors(pin) for pin in pins)
    )
    if not (is_free and members[1:] and all(member.is_normal for member in members[1:])):
        return [], []
    terms = [term for member in members for term in member.terms if "message" not in calls(term.body)]
    return [latent for member in members for latent in member.latents], terms


def _is_scaled(term: Term, scale: Tensor, inner: Sequence[Tensor]) -> bool:
    """Whether the term is proportional to the scale, or has no inner latent and at most its logarithm."""
    own, rest = term.split(lambda factor: scale in tensors(factor))
    is_logarithm = is_call(own, "log") and isinstance(own.operands[0], Element)
    is_free = tensors(rest).isdisjoint(inner) or is_constraint(term)
    return isinstance(own, Element) or ((own == 1 or is_logarithm) and is_free)


def _differs_by_row(expr: Expr, node: Node) -> bool:
    """Whether it depends on the row or group, other than through the node's latent and its states."""
    parts = expr.args
    if isinstance(expr, Element):
        is_state = expr.tensor.domain.finite and any(other.tensor == expr.tensor for other in node.context)
        if is_state or expr.tensor in node.latents:
            parts = [index for index in expr.indices if index not in node.plates]
        elif is_local(expr):
            return True
    return expr in node.plates or isinstance(expr, Size) or any(_differs_by_row(part, node) for part in parts)


def _in_states(tree: Tree, term: Term) -> Term:
    """With the sums over the states of finite latents carried out."""
    if "message" in calls(term.body):
        return term
    states = elements(term.body, lambda tensor: tensor in tree.plan.plates and tensor.domain.finite)
    return Term(
        *without_deltas(
            substitute(term.body, {state: tree.concrete(state) for state in states}), term.indices
        )
    )
