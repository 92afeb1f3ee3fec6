"""Terms that hold two steps of a finite chain, and so are evaluated for one window of rows at a time."""

from __future__ import annotations

from sympy import Expr, S

from symem.algebra.construct import apply, rewrite, substitute
from symem.algebra.nodes import Element, Index, Serial, Tensor, call, free_indices, is_call, tensors
from symem.algebra.terms import Term
from symem.expectation.latents import Occurrence, Plates, occurrences
from symem.expectation.plan import Plan
from symem.runtime.layout import WINDOW, Axis, Domain, Variable

STEP = Index(WINDOW, Serial.STEP)


def window_rows(rows: Axis) -> Tensor:
    """The row of the block at each place of the window."""
    return Tensor(Variable(WINDOW, "data", (WINDOW,), Domain("category", 0, size=rows)))


def _is_an_earlier_row(found: Occurrence) -> bool:
    return bool(found.lag) and len(found.places) == 1 and found.parent is None


def under_two_steps(plan: Plan) -> set[Tensor]:
    """The latents whose posterior is conditional on an earlier step of a chain along the rows."""
    found: set[Tensor] = set()
    for node in reversed(plan.nodes):
        if any(_is_an_earlier_row(other) or other.tensor in found for other in node.context):
            found.update(node.latents)
    return found


def holds_two_steps(expr: Expr, plan: Plan) -> bool:
    nodes = [node for node in plan.nodes if node.is_finite_chain and len(node.plates) == 1]
    chains = [tensor for node in nodes for tensor in node.latents]
    looks_back = any(
        _is_an_earlier_row(found) and found.tensor in chains for found in occurrences(expr, plan.plates)
    )
    return looks_back or not tensors(expr).isdisjoint(under_two_steps(plan))


def in_window(term: Term, rows: Axis, plates: Plates) -> Term:
    """The part of a sum that belongs to the window. A sum over no rows belongs to the first window."""
    places = [found.places[0] for found in occurrences(term.body, plates) if found.places]
    row = next(
        (index for index in (*places, *term.indices) if index in term.indices and index.size == rows), None
    )
    if row is None:
        return Term(apply("eq", window_rows(rows)[S.Zero], 0) * term.body, term.indices)
    step = Index(WINDOW, 0)
    body = substitute(term.body, {row: window_rows(rows)[step]})
    return Term(body, tuple(step if index == row else index for index in term.indices))


def by_step(expr: Expr, rows: Axis, plates: Plates) -> Expr:
    """With hidden variables and messages at places of the window, since their arrays hold no other rows."""
    table = window_rows(rows)

    def change(node: Expr) -> Expr:
        steps = {table[index]: index for index in free_indices(node) if index.size == WINDOW}
        if is_call(node, "message"):
            return call("message", *(steps.get(operand, operand) for operand in node.operands))
        if isinstance(node, Element) and node.tensor in plates and node.tensor.shape[:1] == (rows,):
            return node.tensor[(substitute(node.indices[0], steps), *node.indices[1:])]
        return node

    return rewrite(expr, change, lambda node: table in tensors(node))
