"""The upward pass of nodes that enumerate: tables, chains and truncation's trials."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import isfinite

from sympy import Expr, Rational, S

from symem.algebra.nodes import Index, call, free_indices, is_local
from symem.algebra.terms import Term
from symem.codegen.posterior import Posterior, Tree, after_first_step
from symem.codegen.program import Operand
from symem.codegen.routine import NODES
from symem.codegen.stacking import Stack
from symem.codegen.windows import window_function
from symem.expectation.plan import Limits
from symem.runtime.layout import Domain

POSITION = Operand("block.position", depth=1)


def score_of(
    tree: Tree, posterior: Posterior, terms: Sequence[Term], extra: Sequence[Operand] = ()
) -> Operand:
    """A new array (states, plates) that holds the sum of the terms."""
    compiler, node = tree.compiler, posterior.node
    axes = (*posterior.own, *posterior.batch)
    terms = [Term(tree.concrete(term.body), term.indices) for term in terms]
    posterior.stack = None
    by_row = [plate.size for plate in node.plates] == [compiler.model.layout.rows]
    is_plain = not any(str(axis.size).startswith(NODES) for axis in posterior.context)
    if by_row and is_plain and node.kind in ("table", "chain"):
        stack = Stack(compiler, axes[:-1], axes[-1])
        terms = [term for term in terms if not stack.add(term)]
        stack.is_whole_score = not (terms or extra)
        posterior.stack = stack if stack.features else None
    if posterior.stack:
        score = posterior.stack.scores()
    else:
        shape = compiler.shape(axes)
        score = compiler.emit("score", f"np.zeros({shape.code})", [shape], axes, depth=1, varies=True)
    parts = [*(compiler.array(term.expr) for term in terms), *extra]
    if parts:
        score = compiler.call(
            "score",
            "added_less_rounding" if tree.searches_far else "added",
            [score, *(compiler.aligned(part, axes) for part in parts)],
            axes,
        )
    return compiler.held(f"score_{posterior.name}", replace(score, varies=True))


def set_normalised(tree: Tree, posterior: Posterior, score: Operand, function: str = "normalise") -> None:
    compiler, hints = tree.compiler, [f"gamma_{posterior.name}", f"log_total_{posterior.name}"]
    conditional, message = compiler.program.assign(hints, f"{function}({score.code})", [score])
    posterior.conditional = compiler.named(replace(conditional, axes=score.axes))
    posterior.message = compiler.named(replace(message, axes=score.axes[1:]))


def table(tree: Tree, posterior: Posterior) -> None:
    tree.up(posterior.node.terms)
    function = "rejection" if posterior.node.kind == "rejection" else "normalise"
    set_normalised(tree, posterior, score_of(tree, posterior, posterior.node.terms), function)


def chain(tree: Tree, posterior: Posterior) -> None:
    compiler, node, step = tree.compiler, posterior.node, posterior.node.plates[-1]
    moves = tree.moves(posterior)
    tree.up(own := [term for term in node.terms if term not in moves])
    emission = score_of(tree, posterior, own)
    steady = [after_first_step(term, step) for term in moves]
    option = f", orders={node.lags}" * (node.lags != (1,))
    if len(node.plates) > 1:
        tree.up(moves)
        function, inputs = "RowChains", [emission, _transitions(tree, posterior, moves)]
        compiler.widths.add(
            tuple(axis.size for axis in (*posterior.lagged, *posterior.own, *posterior.context, step))
        )
    elif (
        max(node.lags) > 1
        or tree.children(moves)
        or any(_differs(tree.concrete(t.body), step) for t in steady)
    ):
        posterior.varying = True
        function, inputs = (
            "VaryingChain",
            [emission, _varying_transitions(tree, posterior), POSITION, compiler.windows],
        )
    else:
        function, inputs = "forward_backward", [emission, _transitions(tree, posterior, steady), POSITION]
        option = f", chains={len(node.lags)}" * (len(node.lags) > 1)
    code = f"{function}({', '.join(operand.code for operand in inputs)}{option})"
    posterior.solver = solver = compiler.emit(f"chain_{posterior.name}", code, inputs, inline=False)
    posterior.conditional = compiler.named(
        replace(solver, code=f"{solver.code}.posterior", axes=emission.axes)
    )
    posterior.message = compiler.named(replace(solver, code=f"{solver.code}.log_total", axes=posterior.batch))


def _differs(expr: Expr, step: Index) -> bool:
    return is_local(expr) or step in free_indices(expr)


def _transitions(tree: Tree, chain: Posterior, terms: Sequence[Term]) -> Operand:
    return tree.compiler.aligned(tree.array(terms), (*chain.lagged, *chain.own, *chain.batch), exact=True)


def _varying_transitions(tree: Tree, chain: Posterior) -> Operand:
    """The function that gives them for a window."""
    with window_function(tree, f"transitions_{chain.name}") as (name, scope, window):
        inner = window.home(chain.node.latents[0])
        window.up(moves := window.moves(inner))
        scope.result = _transitions(window, inner, moves).code
    tree.compiler.window_widths.add(tuple(axis.size for axis in (*2 * chain.lagged, *chain.context)))
    return Operand(name, depth=len(tree.compiler.program.scopes) - 1, varies=True)


def tightest(limits: Limits, domain: Domain) -> tuple[Expr, Expr]:
    """The lower and the upper bound. They are equal where the value is known."""
    low, high = (Rational(repr(end)) if isfinite(end) else S(end) for end in (domain.low, domain.high))
    return (
        reduce(lambda so_far, bound: call("fmax", so_far, bound), limits.lower + limits.known, low),
        reduce(lambda so_far, bound: call("fmin", so_far, bound), limits.upper + limits.known, high),
    )
