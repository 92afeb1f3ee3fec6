"""The functions of Laplace's method that stand in for an E-step: the approximation, and its gradient."""

from __future__ import annotations

from collections.abc import Sequence

from symem.algebra.calculus import differentiate, generic
from symem.algebra.nodes import Tensor, is_local
from symem.algebra.terms import Term, sum_of
from symem.codegen.context import Context, function_of
from symem.codegen.e_step import is_constant
from symem.expectation.plan import Plan
from symem.posteriors.sparse import Laplace
from symem.program import values as ir
from symem.program.compiler import Compiler
from symem.program.scalars import with_finite_factors
from symem.program.tree import Tree
from symem.program.values import DATA, PARAMS, Value, as_value, mapped, runtime


def _gradient(compiler: Compiler, terms: Sequence[Term]) -> dict[Tensor, Value]:
    slopes = {}
    for cell in map(generic, compiler.model.of_role("param")):
        slope = compiler.array(sum_of(with_finite_factors(differentiate(terms, cell))))
        slopes[cell.tensor] = compiler.held(f"by_{cell.tensor.name}", compiler.full(slope, cell.indices))
    return slopes


def score_function(context: Context, plan: Plan, name: str, constant: str | None) -> str:
    """`constant` names the function that gives the part of the log-likelihood that never changes."""
    compiler = context.compiler()
    tree, node = Tree(compiler, plan), plan.nodes[-1]
    assert isinstance(node, Laplace)
    rest = [term for term in plan.rest if not is_constant(term)]
    with compiler.visitor() as visit:
        tree.up(rest)
        slopes = _gradient(compiler, [*rest, *node.surrogate(tree.home(node.latents[0]))])
        visit.result = as_value((*slopes.values(), tree.array(rest)))
    hints = [*(f"by_{param.name}" for param in slopes), "loglik"]
    *totals, loglik = compiler.program.parts(hints, compiler.over_blocks(visit))
    score = runtime("Score", DATA, compiler.by_name(dict(zip(slopes, totals, strict=True))), params=PARAMS)
    loglik = mapped("add", loglik, DATA.method("once", ir.name(constant))) if constant else loglik
    summary = "The exact gradient of Laplace's approximation to the log-likelihood, and the approximation."
    return function_of(compiler, name, (DATA, PARAMS, ir.name("anchor")), summary, (score, loglik))


def prior_gradient_function(context: Context, name: str) -> str | None:
    terms = [term for term in context.joint if not is_local(term.body)]
    if not terms:
        return None
    compiler = context.compiler()
    slopes = compiler.by_name(_gradient(compiler, terms))
    return function_of(compiler, name, (DATA, PARAMS), "The gradient of the log prior.", slopes)
