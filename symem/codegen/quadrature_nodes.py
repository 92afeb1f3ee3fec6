"""The upward pass of a node with no closed form: write its log joint, and have the runtime place nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sympy import Expr

from symem.algebra.construct import substitute, without_deltas
from symem.algebra.nodes import Element, Index, Size, calls, elements, free_indices, is_local
from symem.algebra.terms import Term
from symem.codegen.finite_nodes import score_of, set_normalised, tightest
from symem.codegen.integrands import bump_centres, is_concave, is_smooth, power_coefficients, smooth_in_count
from symem.codegen.posterior import Posterior, Tree
from symem.codegen.program import Operand
from symem.codegen.scalars import MARKS
from symem.expectation.plan import Node

PLAIN_NODES = 32  # about as many as a smooth, concave log joint of a scalar keeps
GAMMA_PROBES = 3


def quadrature(tree: Tree, posterior: Posterior) -> None:
    compiler, node, scopes = tree.compiler, posterior.node, tree.compiler.program.scopes
    (latent,), (state,) = node.latents, posterior.own
    event = node.limits[latent].event
    ends = tightest(node.limits[latent], latent.domain)
    is_shared = bool(node.plates) and not (
        tree.children(node.terms) or any(_differs_by_row(term.without(*MARKS), node) for term in node.terms)
    )
    # With the same bounds too there is one integral, and it is taken once a call, not once a block.
    is_single = is_shared and not any(_differs_by_row(end, node) for end in ends)
    own = replace(posterior, node=replace(node, plates=())) if is_single else posterior

    def score_at(nodes: Operand, terms: Sequence[Term], extra: Sequence[Operand] = ()) -> Operand:
        compiler.sizes[state.size] = replace(nodes, code=f"{nodes.code}.shape[1]")
        values = replace(nodes, code=nodes.code + "[0]" * (not event), axes=(*event, state, *own.batch))
        tree.bind((latent, 0), values, posterior, event)
        tree.up(terms)
        return score_of(tree, own, terms, extra)

    def function_of(terms: Sequence[Term], word: str) -> Operand:
        function, argument = (compiler.program.names.new(f"{w}_{latent.name}") for w in (word, "trial"))
        trial = Operand(argument, depth=len(scopes), varies=True)
        with compiler.nested(function, argument) as scope:
            if by_range:
                compiler.sizes[node.plates[-1].size] = replace(trial, code=f"{argument}.shape[-1]")
            before = tree.is_on_trial, tree.searches_far
            tree.is_on_trial, tree.searches_far = True, tree.searches_far or searches_far
            scope.result = score_at(trial, terms).code
            tree.is_on_trial, tree.searches_far = before
        if is_single:
            scopes[0].lines.append(scopes[-1].lines.pop())
        return Operand(function, depth=0 if is_single else len(scopes) - 1, varies=True)

    placer, options = _placer(tree, own, ends)
    searches_far = placer in ("place_nodes", "place_around") and not is_concave(node.terms, latent)
    by_range = is_shared and not is_single and placer in ("place_nodes", "place_counts")
    arguments = [function_of(node.terms, "log_joint"), *options]
    if node.kind == "counts" and len(smooth := smooth_in_count(node, tree.plan)) < len(node.terms):
        placer, arguments = "place_every_count", [*arguments, function_of(smooth, "smooth_part")]
    if by_range:
        placer, arguments = "place_distinct", [Operand(placer), *arguments]
    code = f"{placer}({', '.join(argument.code for argument in arguments)})"
    hints = [f"nodes_{latent.name}", f"log_weights_{latent.name}"]
    nodes, log_weights = compiler.program.assign(hints, code, arguments)
    set_normalised(
        tree, posterior, score_at(nodes, node.terms, [replace(log_weights, axes=(state, *own.batch))])
    )
    if is_single:
        gamma = compiler.full(compiler.array(posterior.conditional), (state, *posterior.batch))
        posterior.conditional = compiler.named(gamma)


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


def _placer(tree: Tree, posterior: Posterior, ends: Sequence[Expr]) -> tuple[str, list[Operand]]:
    """The runtime's function, and its arguments after the log joint."""
    compiler, node, (latent,) = tree.compiler, posterior.node, posterior.node.latents
    event = node.limits[latent].event
    axes = (*(event or [Index(1, 0)]), *posterior.batch)
    if node.kind == "outer_gaussian":
        return "place_normal_points", [compiler.shape(axes)]
    if node.kind == "outer_gamma":
        compiler.node_guesses[posterior.own[0].size] = GAMMA_PROBES
        return "place_gamma_points", [compiler.shape(axes), *[Operand("for_variances=True")] * tree.describes]
    bounds = [compiler.full(compiler.array(tree.concrete(end)), axes) for end in ends]
    if node.kind == "counts":
        return "place_counts", bounds
    cell = latent[tree.home(latent).node.plates]
    if not event and (coefficients := power_coefficients([_in_states(tree, t) for t in node.terms], cell)):
        arrays = [
            compiler.full(compiler.array(tree.concrete(part)), posterior.batch) for part in coefficients
        ]
        compiler.node_guesses[posterior.own[0].size] = PLAIN_NODES
        return "place_at_quantiles", [
            *bounds,
            compiler.literal(arrays),
            *[Operand("for_moments=False")] * tree.is_on_trial,
        ]
    return _searcher(tree, posterior, bounds)


def _searcher(tree: Tree, posterior: Posterior, bounds: list[Operand]) -> tuple[str, list[Operand]]:
    """The same where nodes must be searched for, with what the algebra proves of the log joint."""
    compiler, node, (latent,) = tree.compiler, posterior.node, posterior.node.latents
    event = node.limits[latent].event
    if is_concave(node.terms, latent):
        if not event:
            compiler.node_guesses[posterior.own[0].size] = PLAIN_NODES
        return "place_nodes", [*bounds, Operand("concave=True")]
    if event:
        return "place_nodes", bounds + [Operand("smooth=True")] * is_smooth(node.terms, latent)
    centres = []
    for centre in map(tree.concrete, bump_centres(node.terms, latent)):
        others = compiler.ordered(free_indices(centre).difference(posterior.batch))
        if all(axis.size not in compiler.model.split_axes for axis in others):
            centres.append(compiler.full(compiler.array(centre), (*others, *posterior.batch)))
    if centres:
        return "place_around", [*bounds, compiler.literal(centres, "[]")]
    return "place_nodes", bounds
