"""Posteriors that use no later data. Chains filter their own states, and a latent of the whole sequence has,
at each step, its posterior given the rows so far."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

from sympy import Add, Expr, S

from symem.algebra.bounds import is_positive
from symem.algebra.construct import apply, substitute, total
from symem.algebra.nodes import Index, Serial
from symem.expectation.plan import Node
from symem.model.positions import sequence_of
from symem.program import values as ir
from symem.program.regions import Assignment
from symem.program.tree import Posterior, Tree
from symem.program.values import (
    POSITION,
    Value,
    if_asked,
    runtime,
)


class Filtering:
    """Made after the upward pass. `adjust` serves the downward one."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.compiler = tree, tree.compiler
        layout = self.compiler.model.layout
        self.row = Index(layout.rows or 0, Serial.SO_FAR)
        self.is_possible = layout.sequential or bool(layout.row_chains)
        self.shared = [p for p in tree.computed if not self._is_by_row(p)]
        self.states = self.compiler.ordered(state for posterior in self.shared for state in posterior.own)
        self.so_far: Expr | None = None
        if self.is_possible and (reason := self._obstacle()):
            self.is_possible = False
            self.compiler.program.open_with(
                Assignment((), runtime("refuse_filtering", ir.name("kind"), reason))
            )

    def _is_by_row(self, posterior: Posterior) -> bool:
        return any(plate.size == self.row.size for plate in posterior.node.plates[:1])

    def _has_shared_parent(self, posterior: Posterior) -> bool:
        homes = [self.tree.home(other.tensor) for other in posterior.node.context]
        return self._is_by_row(posterior) and bool(homes) and not any(map(self._is_by_row, homes))

    def _obstacle(self) -> str | None:
        nodes, names = self.tree.plan.nodes, self.compiler.model.layout.row_chains
        if any(self._runs_backwards(node) for node in nodes if any(node.lags)):
            return "a latent is drawn from a later one"
        if names:
            chains = [node for node in nodes if any(tensor.name in names for tensor in node.latents)]
            is_plain = all(node.is_finite_chain and not node.context for node in chains)
            return None if is_plain else "the steps of a row share a latent, or are tied in another way"
        plates = self.tree.plan.plates
        if any(self.row.size in tensor.shape[count:] for tensor, count in plates.items()):
            return "a latent is tied to its values at all the other steps"
        is_listed = all(
            posterior.node.is_table and self._is_by_sequence(posterior) for posterior in self.shared
        )
        if not is_listed and any(map(self._has_shared_parent, self.tree.computed)):
            return "its steps share a latent that is continuous or belongs to a group"
        return None

    def _runs_backwards(self, node: Node) -> bool:
        draws = [draw for tensor in node.latents for draw in self.compiler.model.draws_of(tensor)]
        axis = len(node.plates) - 1
        return any(
            is_positive(cell.indices[axis] - draw.target.indices[axis])
            for draw in draws
            for cell in draw.elements
            if draw.target is not None and cell.tensor in node.latents
        )

    def _is_by_sequence(self, posterior: Posterior) -> bool:
        return [plate.size for plate in posterior.node.plates] == [sequence_of(self.row).tensor.domain.size]

    def adjust(self, tree: Tree, posterior: Posterior) -> None:
        if not self.is_possible:
            return
        if (filtered := posterior.node.filtered(posterior)) is not None:
            posterior.conditional = self._either(filtered, posterior.conditional)
        if self.compiler.model.layout.sequential and self._has_shared_parent(posterior):
            so_far = substitute(self._shared_so_far(), {self.row: posterior.node.plates[0]})
            others = [state for state in self.states if state not in posterior.context]
            posterior.weight = self._either(self.compiler.array(total(so_far, *others)), posterior.weight)

    def _either(self, filtered: Value, smoothed: Expr) -> Expr:
        otherwise = self.compiler.full(self.compiler.array(smoothed), filtered.axes)
        either = if_asked("filtered", filtered, otherwise).on(filtered.axes)
        return self.compiler.named(self.compiler.held("filtered", either))

    def _shared_so_far(self) -> Expr:
        """The joint posterior of the sequence's latents, at `self.row`. Only filtering pays for it."""
        if self.so_far is None:
            compiler, axes = self.compiler, (*self.states, self.row)
            with compiler.nested("shared_so_far") as region:
                prior, evidence = (compiler.full(compiler.array(part), axes) for part in self._log_joint())
                region.result = runtime("posterior_so_far", prior, evidence, POSITION)
            so_far = if_asked("filtered", region.name(), runtime("np.ones", compiler.shape(axes)))
            self.so_far = compiler.named(compiler.emit("so_far", so_far, axes))
        return self.so_far

    def _log_joint(self) -> tuple[Expr, Expr]:
        """Of the sequence's latents: its part before any row, and the part that each row adds."""
        tree, prior, evidence = copy(self.tree), [], []
        tree.posteriors = {
            number: replace(
                posterior, message=self._evidence(posterior) if self._is_by_row(posterior) else S.Zero
            )
            for number, posterior in tree.posteriors.items()
        }
        for node in (posterior.node for posterior in self.shared):
            for term in node.terms:
                rows = [index for index in term.indices if index.size == self.row.size]
                if rows:
                    here = apply("eq", rows[0], self.row) * tree.concrete(term.body)
                    evidence.append(total(here, *term.indices, *node.plates))
                else:
                    of_sequence = self.compiler.named(tree.array([term]))
                    prior.append(substitute(of_sequence, {node.plates[0]: sequence_of(self.row)}))
        return Add(*prior), Add(*evidence)

    def _evidence(self, posterior: Posterior) -> Expr:
        in_region = replace(posterior, solver=replace(posterior.solver, depth=self.compiler.program.depth))
        return posterior.node.evidence(self.tree, in_region)
