"""A table of scores that is the logarithm of two tables, which each row looks up: γ(k) ∝ f(a, k) g(k, b).

The posterior stays that product. Sums over the rows are then sparse matrix products, and it is never stored.
"""

from __future__ import annotations

from sympy import Add, Expr, Mul, S

from symem.algebra.bounds import is_nonnegative
from symem.algebra.construct import bind, substitute, total, without_deltas
from symem.algebra.nodes import Element, Index, call, free_indices, is_call, is_local, range_of
from symem.algebra.terms import Term
from symem.expectation.moments import is_moment
from symem.program.scalars import MARKS
from symem.program.tree import Posterior, Tree
from symem.program.values import mapped
from symem.runtime.table import NEGLIGIBLE

LEAST_LOG = -300  # so that no product of two tables underflows


def set_factored(tree: Tree, posterior: Posterior) -> bool:
    """Whether the node has that form."""
    compiler, node = tree.compiler, posterior.node
    if tree.describes or posterior.context or [p.size for p in node.plates] != [compiler.model.layout.rows]:
        return False
    factors, places, shifts = [], set[Expr](), []
    for term in node.terms:
        term = Term(*without_deltas(tree.concrete(term.without(*MARKS)), term.indices))
        selectors, rest = term.split(lambda factor: is_call(factor, "eq"))
        chosen = [each.operands for each in Mul.make_args(selectors) if each != 1]
        cell = rest.operands[0] if is_call(rest, "log") else None
        shift = S.Zero
        if isinstance(rest, Element) and is_moment(rest.tensor) and posterior.own[0] in rest.indices:
            cell, shift = _exponential(tree, rest, posterior.own[0])
        elif not (isinstance(cell, Element) and is_nonnegative(cell)) or is_local(cell):
            return False
        own = {place for place, index in chosen if is_local(place)}
        is_lookup = all(index in term.indices and range_of(place) == index.size for place, index in chosen)
        if (
            len(own) > 1
            or not is_lookup
            or not len(chosen) == len(dict(map(reversed, chosen))) == len(term.indices)
        ):
            return False
        factors.append(substitute(cell, {index: place for place, index in chosen}))
        shifts.append(substitute(shift, {index: place for place, index in chosen}))
        places |= own
    joint = Mul(*factors)
    if len(places) != 2 or free_indices(joint) != {*posterior.own, *node.plates}:
        return False
    evidence = compiler.held(f"evidence_{posterior.name}", compiler.array(total(joint, *posterior.own)))
    scale = compiler.emit("scale", mapped("divide", 1, mapped("add", evidence, NEGLIGIBLE)), evidence.axes)
    posterior.conditional, posterior.message = (
        joint * compiler.named(scale),
        call("log", compiler.named(evidence)) + Add(*shifts),
    )
    posterior.is_factored = True
    return True


def _exponential(tree: Tree, logarithm: Expr, state: Index) -> tuple[Expr, Expr]:
    """An expected logarithm as a table that sums to 1 over the states, and the logarithm of its scale."""
    compiler = tree.compiler
    shift = compiler.named(compiler.array(bind("logsumexp", logarithm, [state])))
    table = call("exp", call("fmax", logarithm - shift, S(LEAST_LOG)))
    return compiler.named(compiler.array(table)), shift
