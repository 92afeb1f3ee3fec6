"""The part of the E-step's tree that is computed for one window of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sympy import Expr

from symem.algebra.construct import substitute
from symem.algebra.nodes import Index
from symem.algebra.terms import Term
from symem.codegen.posterior import Posterior, Tree
from symem.codegen.program import Operand, Scope
from symem.expectation.latents import occurrence
from symem.expectation.plan import Limits, Node
from symem.expectation.windows import STEP, by_step, window_rows


class Window(Tree):
    """It has the varying chains of `outer`, and computes the nodes that hang on two of their steps."""

    def __init__(self, outer: Tree, rows: Operand, may_be_filtered: bool) -> None:
        self.compiler, self.plan, self.integrators = outer.compiler, outer.plan, outer.integrators
        self.states, self.lookups = outer.states, dict(outer.lookups)
        self.rows, self.may_be_filtered = rows, may_be_filtered
        self.axis = self.compiler.model.split_axes[-1]
        self.posteriors = {
            number: self._of_window(posterior) if posterior.varying or posterior.in_windows else posterior
            for number, posterior in outer.posteriors.items()
        }

    @property
    def computed(self) -> list[Posterior]:
        return [posterior for posterior in self.posteriors.values() if posterior.in_windows]

    def row_at(self, plate: Index) -> Expr:
        return window_rows(self.axis)[plate]

    def _of_window(self, posterior: Posterior) -> Posterior:
        node = posterior.node
        return replace(posterior, node=self._node(node), weight=self._moved(posterior.weight, node), asked={})

    def _moved(self, expr: Expr, node: Node) -> Expr:
        return self.by_step(substitute(expr, {node.plates[0]: self.row_at(STEP)}))

    def _node(self, node: Node) -> Node:
        def all_moved(exprs: Sequence[Expr]) -> tuple[Expr, ...]:
            return tuple(self._moved(expr, node) for expr in exprs)

        limits = {
            tensor: Limits(limit.event, *map(all_moved, (limit.lower, limit.upper, limit.known)))
            for tensor, limit in node.limits.items()
        }
        context = all_moved([other.element for other in node.context])
        return replace(
            node,
            plates=(STEP, *node.plates[1:]),
            terms=tuple(Term(self._moved(term.body, node), term.indices) for term in node.terms),
            context=tuple(occurrence(element, self.plan.plates) for element in context),
            limits=limits,
        )

    def by_step(self, expr: Expr) -> Expr:
        return by_step(expr, self.axis, self.plan.plates)

    def moves(self, chain: Posterior) -> list[Term]:
        return [term for term in chain.node.terms if self.is_lagged(term)]

    def solve(self, weighted: bool) -> None:
        for chain in self.posteriors.values():
            if chain.varying:
                self.up(self.moves(chain))
        self.down(weighted)

    def pairs_by_step(self, chain: Posterior) -> Expr:
        code = f"{chain.solver.code}.pairs({self.rows.code})"
        if self.may_be_filtered:
            code = f"{chain.solver.code}.filtered_pairs({self.rows.code}) if kind == 'filtered' else {code}"
        return self.asked_for_pairs(chain, code, self.rows, chain.batch) * chain.weight


@contextmanager
def window_function(
    tree: Tree, hint: str, may_be_filtered: bool = False
) -> Iterator[tuple[str, Scope, Window]]:
    """A function of a window's rows: its name, its scope and its tree."""
    compiler = tree.compiler
    name, argument = compiler.program.names.new(hint), compiler.program.names.new("window")
    with compiler.nested(name, argument) as scope:
        rows = Operand(argument, depth=len(compiler.program.scopes) - 1, varies=True)
        compiler.enter_window(rows)
        yield name, scope, Window(tree, rows, may_be_filtered)
