"""A finite latent with no dependence among its copies: Bayes' rule on a table of scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from sympy import Add, Expr

from symem.algebra.construct import apply, substitute
from symem.algebra.nodes import (
    Element,
    call,
    calls,
    node_count,
)
from symem.algebra.terms import Term, sum_of
from symem.expectation.planner import Planner
from symem.posteriors.factored import set_factored
from symem.posteriors.family import Family
from symem.program.routine import NODES
from symem.program.stacking import Stack
from symem.program.tree import AtOnce, Posterior, Tree
from symem.program.values import BLOCK, Value, runtime
from symem.render.outline import Block, say, show
from symem.render.posterior.branches import branches
from symem.render.posterior.general import in_general
from symem.render.posterior.stages import (
    Definitions,
    Stage,
    codes,
    exponential,
    is_switch,
    sum_over,
)
from symem.render.posterior.truncation import Truncation

MOST_INLINED = 100  # nodes in the terms of a binary latent whose posterior is one fraction


class Table(Family):
    enumerates = True
    normaliser: ClassVar[str] = "normalise"  # of the runtime

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        for tensor in (tensor for tensor in planner.remaining if tensor.domain.finite):
            for node in planner.gathered((tensor,)):
                if not any(node.lags):
                    yield node.as_a(Rejection if node.is_rejection else cls)

    def rank(self, planner: Planner) -> int:
        return len(self.context)

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        tree.up(self.terms)
        if self.is_rejection or not set_factored(tree, posterior):
            set_normalised(tree, posterior, score_of(tree, posterior, self.terms), self.normaliser)
            if self.is_table:
                posterior.at_once = AtOnce("softmax_totals", (BLOCK.attribute("weights"),))

    def define(self, stage: Stage) -> Definitions:
        return _bayes_rule(stage) if all(map(is_switch, stage.cells)) else in_general(stage)


class Rejection(Table):
    """The draws that a truncation threw away."""

    normaliser = "rejection"

    def define(self, stage: Stage) -> Definitions:
        return Truncation(self, stage.notation).definitions(stage)


def score_of(
    tree: Tree, posterior: Posterior, terms: Sequence[Term], extra: Sequence[Value] = (), codes: bool = False
) -> Value:
    """A new array (states, plates) that holds the sum of the terms."""
    compiler, node = tree.compiler, posterior.node
    axes = (*posterior.own, *posterior.batch)
    terms = [Term(tree.concrete(term.body), term.indices) for term in terms]
    posterior.stack = None
    by_row = [plate.size for plate in node.plates] == [compiler.model.layout.rows]
    is_plain = not any(str(axis.size).startswith(NODES) for axis in posterior.context)
    if by_row and is_plain and (node.is_table or node.is_finite_chain):
        stack = Stack(compiler, axes[:-1], axes[-1], codes)
        terms = [term for term in terms if not stack.add(term)]
        stack.is_whole_score = not (terms or extra)
        posterior.stack = stack if stack.features else None
    if posterior.stack:
        score = posterior.stack.scores()
    else:
        shape = compiler.shape(axes)
        score = compiler.emit("score", runtime("np.zeros", shape).in_pass(), axes)
    parts = [*(compiler.array(term.expr) for term in terms), *extra]
    if parts:
        score = compiler.call(
            "score",
            "added_less_rounding" if tree.searches_far else "added",
            [score, *(compiler.aligned(part, axes) for part in parts)],
            axes,
        )
    return compiler.held(f"score_{posterior.name}", replace(score, varies=True))


def set_normalised(tree: Tree, posterior: Posterior, score: Value, function: str = "normalise") -> None:
    compiler, hints = tree.compiler, [f"gamma_{posterior.name}", f"log_total_{posterior.name}"]
    conditional, message = compiler.program.assign(hints, runtime(function, score))
    posterior.conditional = compiler.named(replace(conditional, axes=score.axes))
    posterior.message = compiler.named(replace(message, axes=score.axes[1:]))


def _bayes_rule(stage: Stage) -> Definitions:
    (cell,) = stage.cells
    is_listed = cell.tensor.domain.kind == "binary" and len(stage.cases([cell])) == 2
    whole = sum_of(stage.terms)
    blocks: list[Block] = []
    if is_listed and not stage.context and node_count(whole) <= MOST_INLINED and _is_a_plain_product(stage):
        joints = {state: exponential(stage.at({cell: state})) for state in codes(cell)}
        joint = call("if", apply("eq", cell, 1), *joints.values())
        normaliser = Add(*joints.values())
    else:
        joint = stage.density("f g h F", stage.plates, [cell])
        normaliser = (
            Add(*(substitute(joint, {cell: s}) for s in codes(cell)))
            if is_listed
            else sum_over(joint, [cell])
        )
        blocks = [
            say(
                "For each value of {}, multiply the factors of the model that contain it:",
                stage.written(cell),
            ),
            show(*stage.definitions(joint, [cell], stage.joint)),
        ]

    def chance(states: dict[Element, Expr]) -> Expr | None:
        (own, state), *others = states.items()
        moved = dict(zip(stage.plates, own.indices, strict=True))
        return None if others else substitute(substitute(joint, {cell: state}) / normaliser, moved)

    return Definitions(blocks, [], normaliser, chance=chance)


def _is_a_plain_product(stage: Stage) -> bool:
    is_product = all(not term.indices and "log" in calls(term.body) for term in stage.terms)
    return is_product and len(branches(stage.terms, stage.notation)) == 1
