"""The log joint of some latents, with those inside them summed or integrated out in closed form."""

from __future__ import annotations

from sympy import Add, Expr, S, pi, sqrt

from symem.algebra.calculus import degree, differentiate
from symem.algebra.construct import apply, bind, rewrite, substitute
from symem.algebra.nodes import Element, Index, Serial, call, calls, is_call
from symem.algebra.terms import expand, sum_of
from symem.errors import SpecError
from symem.expectation.complete import row_mark
from symem.expectation.plan import Limits, Node
from symem.expectation.planner import Planner
from symem.expectation.truncation import recorded_name
from symem.posteriors.conjugate.family import coefficient
from symem.posteriors.conjugate.node import Conjugate

FAR = S(10**30)


def in_closed_form(expr: Expr, planner: Planner) -> Expr:
    """With a formula in place of each message."""

    def change(message: Expr) -> Expr:
        if not is_call(message, "message"):
            return message
        node = planner.nodes[int(message.operands[0])]
        places = dict(zip(node.plates, message.operands[1:], strict=False))
        return substitute(_log_normaliser(node, planner), places)

    return rewrite(expr, change, lambda node: "message" in calls(node))


def _log_normaliser(node: Node, planner: Planner) -> Expr:
    tensor, log_joint = node.latents[0], in_closed_form(sum_of(node.terms), planner)
    is_scalar = len(node.latents) == 1 and len(tensor.shape) == len(node.plates) and not any(node.lags)
    cell = tensor[node.plates]
    if node.is_rejection:  # the log mass of the draws that fail; or else of all, and of those that are kept
        log_joint = substitute(log_joint, {call("unseen", cell): S.One})
        first, second = (substitute(log_joint, {cell: code}) for code in (S.Zero, S.One))
        return -call("log_complement", first) if tensor.domain.size == 1 else first - second
    if is_scalar and tensor.domain.finite:
        state = Index(tensor.domain.size or 0, Serial.SUMMED_STATE + planner.nodes.index(node))
        return bind("logsumexp", substitute(log_joint, {cell: state}), [state])
    if isinstance(node, Conjugate) and not node.limits[tensor].known:
        return _of_a_conjugate(node, cell, planner)
    if is_scalar and tensor.domain.kind == "real" and degree(log_joint, [tensor]) == 2:
        limits = node.limits[tensor]
        if max(map(len, (limits.lower, limits.upper, limits.known))) <= 1:
            mark = row_mark(node.plates, planner.model)  # the message is weighted already
            return _of_a_normal(substitute(log_joint, {mark: S.One}), cell, limits)
    raise _no_closed_form(node, planner)


def _of_a_normal(log_joint: Expr, cell: Element, limits: Limits) -> Expr:
    """Each limit is a condition and a value. A large value stands in for an infinite one."""
    slope = differentiate(expand(log_joint), cell)
    precision = call("group", -sum_of(differentiate(slope, cell)))
    mean = call("group", substitute(sum_of(slope), {cell: S.Zero})) / precision
    (has_low, low), (has_high, high), (is_known, value) = (
        own[0].operands if own else (S.Zero, S.Zero) for own in (limits.lower, limits.upper, limits.known)
    )
    low, high = (
        call("group", call("fmin", call("fmax", end, -FAR), FAR) - mean) * sqrt(precision)
        for end in (low, high)
    )
    masses = [
        (has_low * has_high, call("log", call("group", call("Phi", high) - call("Phi", low)))),
        (has_low * apply("eq", has_high, 0), call("log_Phi", -low)),
        (has_high * apply("eq", has_low, 0), call("log_Phi", high)),
    ]
    whole = substitute(log_joint, {cell: mean}) + call("log", 2 * pi / precision) / 2
    whole += Add(*(apply("if", condition, mass, 0) for condition, mass in masses))  # 0 times log 0 is NaN
    return apply("if", is_known, substitute(log_joint, {cell: value}), whole)


def _of_a_conjugate(node: Conjugate, cell: Element, planner: Planner) -> Expr:
    arguments = (call("group", sum_of(terms)) for terms in node.family.argument_terms(cell, node.terms))
    whole = Add(node.family.log_normaliser(*arguments), sum_of(coefficient(node.terms, S.One, cell)))
    return in_closed_form(whole, planner)


def _no_closed_form(node: Node, planner: Planner) -> SpecError:
    tensor, spans = node.latents[0], planner.model.declarations.spans
    name = recorded_name(tensor.name)
    cause = f"Laplace's method needs {name} integrated out first, and that has no closed form"
    remedy = "name it in the approximate line too"
    if tensor.name != name:
        cause = f"Laplace's method needs the probability of the condition on {name}, which has no closed form"
        remedy = "write the truncated density as a distribution of your own"
    elif not tensor.domain.discrete and any(own.lower or own.upper for own in node.limits.values()):
        remedy = "leave out the approximate line, or write the censored rows' log survival as a `factor`"
    elif tensor.domain.discrete:
        remedy = "sum over it in a distribution of your own, or write `approximate q(...)`"
    return SpecError(cause, remedy, spans.get(name))
