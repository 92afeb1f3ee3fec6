"""The functions that take expected statistics. They differ in their plan, and in what residuals are about."""

from __future__ import annotations

from collections.abc import Sequence

from sympy import Add, Expr, Mul, S

from symem.algebra.construct import opened, rewrite, total
from symem.algebra.nodes import (
    Element,
    Tensor,
    calls,
    has_params,
    is_call,
    is_local,
)
from symem.algebra.terms import Term
from symem.codegen.context import Context, function_of
from symem.expectation.minorants import with_shares_written_out
from symem.expectation.plan import Plan
from symem.expectation.planner import row_weights
from symem.expectation.truncation import is_twin, recorded_name
from symem.expectation.windows import holds_two_steps, in_window
from symem.program import values as ir
from symem.program.stacking import Stack, is_a_selector
from symem.program.tree import Tree
from symem.program.values import (
    BLOCK,
    DATA,
    PARAMS,
    Value,
    as_value,
    mapped,
    runtime,
)
from symem.program.windows import Window, window_function
from symem.runtime.layout import Variable

ANCHOR = ir.name("anchor", varies=True)
NO_PLAN = Plan((), (), {})
Summed = str | Stack | Tensor  # the log-likelihood, the saved rows, the totals of a stack, or a statistic
Stacked = tuple[Stack, Term]  # the stack that has a statistic's feature, and the statistic in its indices


class StatisticsPass:
    """With `NO_PLAN`, the latents are read from the data."""

    def __init__(self, context: Context, plan: Plan, *, with_gaps: bool = False, cheap: bool = False) -> None:
        self.context, self.with_gaps, self.cheap = context, with_gaps, cheap
        self.compiler = compiler = context.compiler()
        self.tree = Tree(compiler, plan)
        compiler.loaders["anchor"] = self.anchor
        compiler.loaders["anchor value"] = lambda tensor: compiler.emit(
            f"{tensor.name}_0", compiler.value_in(ANCHOR, tensor)
        )

    def anchor(self, tensor: Tensor) -> Value:
        def at_anchor(node: Expr) -> Expr:
            if not isinstance(node, Element) or node.tensor.role != "param":
                return node
            return Tensor(Variable(node.tensor.name, "anchor value", node.tensor.shape, node.tensor.domain))[
                node.indices
            ]

        exact, cheap = self.context.statistics.definitions[tensor].expr.operands
        value = self.compiler.array(cheap if self.cheap else rewrite(exact, at_anchor, has_params))
        return self.compiler.held(
            self.context.label(tensor), self.context.stored(self.compiler, tensor, value)
        )

    def meaning(self, tensor: Tensor) -> Expr:
        expr = self.context.statistics.definitions[tensor].expr
        expr = self.context.statistics.cheaply(expr) if self.cheap else expr
        expr = with_shares_written_out(expr, self.context.expectation.bounds)
        if self.tree.plan is NO_PLAN:
            expr = rewrite(expr, self._as_recorded, is_local)
        return (
            expr if self.with_gaps else rewrite(expr, lambda n: S.One if is_call(n, "seen") else n, is_local)
        )

    def _as_recorded(self, node: Expr) -> Expr:
        if isinstance(node, Element) and is_twin(node.tensor.name):
            return self.context.model.tensors[recorded_name(node.tensor.name)][node.indices]
        return S.Zero if is_call(node, "unseen") else node

    def function(self, name: str, summary: str, constant: str | None = None) -> str:
        """`constant` names the function that gives the part of the log-likelihood that never changes."""
        compiler, context = self.compiler, self.context
        statistics = {tensor: _as_term(self.meaning(tensor)) for tensor in context.labelled("statistic")}
        with compiler.visitor() as visit:
            sums, stacked = self.of_one_block(statistics)
            rows = context.model.layout.rows if context.cuts_rows else None
            cut = [tensor for tensor in statistics if rows in tensor.shape]  # lists add by joining
            visit.result = as_value(tuple([own] if key in cut else own for key, own in sums.items()))

        hints = [self.hint(key) for key in sums]
        results = compiler.program.parts(hints, compiler.over_blocks(visit))
        totals = dict(zip(sums, results, strict=True))
        totals |= {tensor: runtime("joined_rows", totals[tensor]) for tensor in cut}
        for tensor, (stack, term) in stacked.items():
            if not stack.totals:
                stack.unstack(totals[stack])
            totals[tensor] = context.stored(compiler, tensor, compiler.array(stack.expectation(term)))

        anchors = {tensor: compiler.source(tensor) for tensor in context.labelled("anchor")}
        parts = [self.by_label({tensor: totals[tensor] for tensor in statistics}), self.by_label(anchors)]
        parts += [totals["rows"]] if "rows" in totals else []
        loglik = (
            mapped("add", totals["loglik"], DATA.method("once", ir.name(constant)))
            if constant
            else totals["loglik"]
        )
        old = {"params": PARAMS} if context.expectation.bounds else {}
        stats = compiler.held("statistics", runtime("Statistics", DATA, *parts, **old))
        return function_of(compiler, name, (DATA, PARAMS, ANCHOR), summary, (stats, loglik))

    def of_one_block(
        self, statistics: dict[Tensor, Term]
    ) -> tuple[dict[Summed, Value], dict[Tensor, Stacked]]:
        """What is added over the blocks, and the statistics that a stack's totals will give."""
        compiler, context, tree = self.compiler, self.context, self.tree
        rest = [term for term in tree.plan.rest if not is_constant(term)]
        tree.up(rest)
        tree.down(weighted=True)
        stacked = {tensor: found for tensor, term in statistics.items() if (found := self.stacked(term))}
        unstacked = [term for tensor, term in statistics.items() if tensor not in stacked]
        sums = self.at_once(rest, unstacked) or {"loglik": tree.array(rest)}
        needed = [stack for stack, _ in stacked.values()]
        for posterior in tree.posteriors.values():
            if (stack := posterior.stack) and stack in needed and stack not in sums:
                joint = compiler.full(compiler.array(posterior.joint), (*stack.states, stack.row))
                sums[stack] = compiler.call("totals", "totals_of", [joint, stack.matrix])
        by_window = {tensor: term for tensor, term in statistics.items() if tree.needs_windows(term.body)}
        for tensor, term in statistics.items():
            if tensor not in stacked and tensor not in by_window:
                sums[tensor] = context.stored(compiler, tensor, compiler.array(self.expectation(tree, term)))
        saves_by_window = context.keeps_rows and context.statistics.saves_by_window
        if by_window or saves_by_window:
            sums |= self.of_windows(by_window, saves_by_window)
        if context.keeps_rows and not saves_by_window:
            saved = self.by_label({tensor: self.saved(tree, tensor) for tensor in context.labelled("saved")})
            sums["rows"] = as_value([(BLOCK, saved)])
        return sums, stacked

    def of_windows(self, statistics: dict[Tensor, Term], saves: bool) -> dict[Summed, Value]:
        """Statistics that are added over a block's windows, and the saved rows if those go by window."""
        compiler, context = self.compiler, self.context
        sums: dict[Summed, Value] = {}
        with window_function(self.tree, "tally") as (tally, window):
            window.solve(weighted=True)
            for tensor, term in statistics.items():
                term = in_window(term, window.axis, window.plan.plates)
                expectation = self.expectation(window, Term(window.by_step(term.body), term.indices))
                sums[tensor] = context.stored(compiler, tensor, compiler.array(expectation))
            if saves:
                saved = {context.label(t): self.saved(window, t) for t in context.labelled("saved")}
                sums["rows"] = as_value({"#rows": window.window, **saved})
            tally.result = as_value(tuple(sums.values()))
        over_windows = runtime("window_totals", tally.name, compiler.windows)
        if saves:
            over_windows = runtime("saving_window_totals", tally.name, compiler.windows, BLOCK)
        totals = compiler.program.parts(list(map(self.hint, sums)), over_windows)
        return dict(zip(sums, totals, strict=True))

    def hint(self, key: Summed) -> str:
        if isinstance(key, Stack):
            return "totals"
        return key if isinstance(key, str) else self.context.label(key)

    def by_label(self, arrays: dict[Tensor, Value]) -> Value:
        return as_value({self.context.label(tensor): array for tensor, array in arrays.items()})

    def at_once(self, rest: Sequence[Term], unstacked: Sequence[Term]) -> dict[Summed, Value]:
        """The log-likelihood and the totals in one call, if nothing else reads the only node's posterior."""
        if len(self.tree.posteriors) != 1 or len(rest) != 1 or self.context.labelled("saved"):
            return {}
        (posterior,), (term,) = self.tree.posteriors.values(), rest
        stack, way = posterior.stack, posterior.at_once
        if not (way and stack and stack.is_whole_score and len(stack.states) == 1):
            return {}
        names = sorted(factor.name for factor in term.factors if is_call(factor, "message", "weight"))
        others = term.split(lambda factor: is_call(factor, "message", "weight", "row"))[1]
        if names != ["message", "weight"] or others != 1 or not all(map(self.tree.is_lagged, unstacked)):
            return {}
        whole = runtime(way.function, stack.natural, stack.matrix, *way.arguments)
        loglik, totals, *xi = self.compiler.program.assign(
            ["loglik", "totals", "xi"][: 2 + bool(way.pairs)], whole
        )
        if way.pairs:
            posterior.asked[way.pairs] = self.compiler.named(xi[0].on(way.pairs.axes))
        return {"loglik": loglik, stack: totals}

    def stacked(self, term: Term) -> Stacked | None:
        posterior = self.tree.first(term.body)
        if posterior is None or posterior.stack is None or self.tree.is_lagged(term):
            return None
        local = self.tree.local(term, posterior)
        local = Term(self.tree.concrete(local.body), local.indices)
        is_summed = not any(
            is_a_selector(factor) and posterior.stack.row in factor.operands for factor in local.factors
        )
        return (posterior.stack, local) if is_summed and posterior.stack.holds(local) else None

    def expectation(self, tree: Tree, term: Term) -> Expr:
        posterior = tree.first(term.body)
        if posterior is None:
            return total(term.body * row_weights(term.body, (), self.context.model), *term.indices)
        return posterior.node.expect(tree, posterior, tree.local(term, posterior))

    def saved(self, tree: Tree, tensor: Tensor) -> Value:
        compiler, expr = self.compiler, self.meaning(tensor)
        if isinstance(tree, Window) and holds_two_steps(stepwise := tree.by_step(expr), tree.plan):
            expr = stepwise
        else:
            tree = self.tree
        if not is_call(expr, "draws", "drawn"):
            return self.context.stored(compiler, tensor, compiler.array(self.expectation(tree, Term(expr))))
        draw, body, *beside = expr.operands
        posterior = tree.first(Mul(body, *beside))
        states = (*posterior.own, *posterior.context) if posterior else ()
        if expr.name == "drawn" or posterior is None:
            value = tree.concrete(body) * (
                row_weights(body, (), self.context.model) if expr.name == "draws" else 1
            )
        else:
            local = tree.local(Term(body), posterior)
            value = total(posterior.joint * tree.concrete(local.body), *posterior.node.plates)
        indices = self.context.statistics.definitions[tensor].indices
        rest = [indices[axis] for axis in compiler.storage(tensor) if indices[axis] != draw]
        array = compiler.full(compiler.array(value), (*states, *rest))
        return compiler.call("draws", "merge_axes", [array, compiler.shape(states)], (draw, *rest))


def _as_term(expr: Expr) -> Term:
    number, rest = expr.as_coeff_Mul()
    if not is_call(rest, "total"):
        return Term(expr)
    body, indices = opened(rest)
    return Term(number * body, indices)


def is_constant(term: Term) -> bool:
    return not has_params(term.body) and "message" not in calls(term.body)


def constant_function(context: Context, terms: Sequence[Term], name: str) -> str:
    compiler = context.compiler()
    compiler.keeps = False
    with compiler.visitor() as visit:
        visit.result = as_value((compiler.array(Add(*(term.expr for term in terms))),))
    summary = "The part of the log-likelihood that holds no parameter and no latent."
    return function_of(compiler, name, (DATA,), summary, compiler.over_blocks(visit)[0])
