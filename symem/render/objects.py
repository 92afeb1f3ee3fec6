"""Q, the updates and the posterior as SymPy objects that a user can go on working with."""

from __future__ import annotations

import sympy
from sympy import Add, Basic, Expr, S

from symem.algebra.construct import rewrite, size_value, substitute, total
from symem.algebra.nodes import Element, call, free_indices, fresh_indices, tensors
from symem.maximization.derivation import Derivation
from symem.render.chapters.updates import Update
from symem.render.chapters.variational import sections_for
from symem.render.formats.symbolic import Symbolic
from symem.render.outline import formulas_in
from symem.render.writing.linear import Stack
from symem.render.writing.writer import Writer


class Objects:
    def __init__(self, derivation: Derivation) -> None:
        self.sections = sections_for(derivation, textbook=False)
        self.symbolic = Symbolic(self.sections.notation)

    def objective(self) -> Expr:
        return self.symbolic(self.sections.objective)

    def updates(self) -> dict[str, Basic]:
        updates = (update for step in self.sections.m_step.updates for update in step)
        return {
            name: value
            for update in updates
            for unknown in update.unknowns
            for name, value in self._by_member(unknown, self._update(update, unknown))
        }

    def elements(self) -> dict[str, Expr]:
        steps = self.sections.m_step.updates
        unknowns = (unknown for step in steps for update in step for unknown in update.unknowns)
        return dict(
            pair for u in unknowns for pair in self._by_member(u, self.symbolic(self._writer(u).formula(u)))
        )

    def _writer(self, unknown: Element) -> Writer:
        return Writer(self.sections.notation).binding(*unknown.indices)

    def _by_member(self, unknown: Element, value: Basic) -> list[tuple[str, Basic]]:
        """For each of the spec's parameters that it stands for."""
        members = self.sections.model.layout.packed.get(unknown.tensor.name)
        if members is None:
            return [(unknown.tensor.name, value)]
        along = self.symbolic(self._writer(unknown).letters[unknown.indices[-1]])
        return [(name, value.xreplace({along: sympy.Integer(place)})) for place, name in enumerate(members)]

    def _update(self, update: Update, unknown: Element) -> Basic:
        writer = self._writer(unknown)
        right = substitute(update.right, dict(update.where))
        if update.stack:
            right = _unstacked(right, update.stack, unknown)
        value = self.symbolic(writer.formula(right))
        return (
            value
            if update.is_solved
            else sympy.Eq(self.symbolic(writer.formula(update.left)), value, evaluate=False)
        )

    def posterior(self) -> dict[Expr, Expr]:
        return self.symbolic.definitions(formulas_in(self.sections.posterior, with_methods=False))


def _unstacked(solution: Expr, stack: Stack, unknown: Element) -> Expr:
    """One unknown's part of a stacked solution, in the regressors themselves."""
    starts: list[Expr] = [S.Zero]
    for axis in stack.axes:
        starts.append(starts[-1] + (1 if axis is None else size_value(axis.size)))

    def change(node: Expr) -> Expr:
        if not isinstance(node, Element) or node.tensor != stack.design.tensor:
            return node
        *places, along = node.indices
        moved: dict[Expr, Expr] = dict(zip(stack.design.indices, places, strict=False))
        pieces = []
        for regressor, axis, start in zip(stack.regressors, stack.axes, starts, strict=False):
            own = fresh_indices([axis.size] if axis else [], free_indices(node))
            at = substitute(regressor, moved | dict(zip([axis], own, strict=False)))
            pieces.append(total(call("eq", along, start + sum(own)) * at, *own))
        return Add(*pieces)

    place = stack.unknowns.index(unknown)
    at = {stack.coefficients.indices[-1]: starts[place] + (stack.axes[place] or 0)}
    return substitute(rewrite(solution, change, lambda node: stack.design.tensor in tensors(node)), at)
