"""A finite latent that a join or a window confines to a few values, such as some rows of another table."""

from __future__ import annotations

from collections.abc import Iterator

from sympy import Add, Expr, Mul

from symem.algebra.construct import substitute, total
from symem.algebra.nodes import Index, Serial, calls, is_call
from symem.expectation.plan import Node
from symem.expectation.planner import Planner
from symem.model.relations import Relation, find_relation
from symem.posteriors.family import Family
from symem.posteriors.table import Table
from symem.program.scalars import MARKS
from symem.program.tree import Posterior, Tree


class JoinedTable(Table):
    """Its probabilities are a sparse matrix."""

    is_sparse = True

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        for node in Table.match(planner):
            (latent,) = node.latents
            is_alone = not node.context and not any("message" in calls(term.body) for term in node.terms)
            if is_alone and not node.is_rejection and latent.shape == (planner.model.layout.rows,):
                state = Index(latent.domain.size or 0, Serial.STATE)
                if len(node.plates) == 1 and _relation(node, state):
                    yield node.as_a(cls)

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        compiler, (state,) = tree.compiler, posterior.own
        relation = _relation(self, state)
        assert relation is not None
        support = compiler.related(relation)
        terms = (total(tree.concrete(term.without(*MARKS)), *term.indices) for term in self.terms)
        score = Add(*(compiler.on_pairs(support, term) for term in terms))
        if not tree.describes and (found := compiler.shares_of_a_table(support, score)):
            posterior.conditional, posterior.message = found
            return
        both = support.listed.pairs.method(
            "normalise", compiler.full(compiler.array(score), [support.listed.index])
        )
        gamma, log_total = compiler.program.assign([f"gamma_{posterior.name}", "log_total"], both.in_pass())
        posterior.conditional = compiler.sparse_matrix(support.listed, gamma, support.indices)
        posterior.message = compiler.named(log_total.on(self.plates))


def _relation(node: Node, state: Index) -> Relation | None:
    """From the terms that are the logarithm of a condition."""
    conditions: list[Expr] = []
    for term in node.terms:
        body = total(substitute(term.without(*MARKS), {node.latents[0][node.plates]: state}), *term.indices)
        for part in (part for part in Add.make_args(body) if is_call(part, "log", "require")):
            conditions += Mul.make_args(part.operands[0])
    relation = find_relation(conditions, [state], node.plates[0].size)
    return relation if relation and set(relation.indices) == {state, *node.plates} else None
