"""The part of the E-step's tree that is computed for one window of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sympy import Expr

from symem.algebra.construct import substitute
from symem.algebra.terms import Term
from symem.expectation.latents import occurrence
from symem.expectation.plan import Limits
from symem.expectation.windows import STEP, by_step, window_rows
from symem.program.regions import Region
from symem.program.tree import Integrable, Posterior, Tree
from symem.program.values import (
    Value,
)


class Window(Tree):
    """It has the varying chains of `outer`, and computes the nodes that hang on two of their steps."""

    def __init__(self, outer: Tree, rows: Value) -> None:
        vars(self).update(vars(outer))
        self.window, self.lookups = rows, dict(outer.lookups)
        self.axis = self.compiler.model.split_axes[-1]
        self.posteriors = {
            number: self._of_window(posterior) if posterior.varying or posterior.in_windows else posterior
            for number, posterior in outer.posteriors.items()
        }

    @property
    def computed(self) -> list[Posterior]:
        return [posterior for posterior in self.posteriors.values() if posterior.in_windows]

    def moved(self, expr: Expr) -> Expr:
        return self.by_step(substitute(expr, {self.row: window_rows(self.axis)[STEP]}))

    def _of_window(self, posterior: Posterior) -> Posterior:
        return replace(
            posterior, node=self._node(posterior.node), weight=self.moved(posterior.weight), asked={}
        )

    def _node(self, node: Integrable) -> Integrable:
        def all_moved(exprs: Sequence[Expr]) -> tuple[Expr, ...]:
            return tuple(map(self.moved, exprs))

        limits = {
            tensor: Limits(limit.event, *map(all_moved, (limit.lower, limit.upper, limit.known)))
            for tensor, limit in node.limits.items()
        }
        return replace(
            node,
            plates=(STEP, *node.plates[1:]),
            terms=tuple(Term(self.moved(term.body), term.indices) for term in node.terms),
            context=tuple(occurrence(self.moved(other.element), self.plan.plates) for other in node.context),
            limits=limits,
        )

    def by_step(self, expr: Expr) -> Expr:
        return by_step(expr, self.axis, self.plan.plates)

    def solve(self, weighted: bool) -> None:
        for chain in self.posteriors.values():
            if chain.varying:
                self.up(self.moves(chain))
        self.down(weighted)


@contextmanager
def window_function(tree: Tree, hint: str) -> Iterator[tuple[Region, Window]]:
    """A function of a window's rows, and its tree."""
    rows = tree.compiler.argument("window")
    with tree.compiler.nested(hint, rows) as region:
        tree.compiler.enter_window(rows)
        yield region, Window(tree, rows)
