"""The function that reports probabilities, means and variances, paths and each unit's likelihood."""

from __future__ import annotations

from functools import partial

from sympy import Add, Expr, S

from symem.algebra.construct import apply, substitute, total
from symem.algebra.nodes import Element, Index, Serial, call, tensors
from symem.codegen.context import Context, function_of
from symem.codegen.filtering import Filtering
from symem.expectation.complete import seen
from symem.expectation.constraints import has_no_children, is_absent
from symem.expectation.plan import Plan
from symem.expectation.truncation import truncation_of
from symem.expectation.windows import STEP
from symem.program import values as ir
from symem.program.tree import Posterior, Tree
from symem.program.values import (
    BLOCK,
    DATA,
    PARAMS,
    Value,
    as_value,
    if_asked,
    runtime,
)
from symem.program.windows import window_function
from symem.runtime.layout import SEQUENCES

TOPICS = ("probabilities", "means", "variances", "path", "joined", "units")
Topics = dict[str, dict[str, Value]]  # by topic and by name


def describe_function(context: Context, plan: Plan, name: str) -> str:
    compiler = context.compiler()
    compiler.keeps = False
    tree = Tree(compiler, plan)
    tree.describes = True
    topics: Topics = {topic: {} for topic in TOPICS}
    with compiler.visitor() as visit:
        tree.up(plan.rest)
        topics["units"]["loglik"] = _by_unit(tree)
        tree.down(weighted=False, adjust=Filtering(tree).adjust)
        for posterior in tree.computed:
            _report(tree, posterior, topics)
        for outcome in plan.outcomes:
            _report(tree, tree.predicted(outcome), topics)
        if any(posterior.in_windows for posterior in tree.posteriors.values()):
            _report_by_window(tree, topics)
        if effects := [compiler.model.tensors[name] for name in compiler.model.layout.restricted]:
            joint = tree.home(effects[0])
            topics["units"]["covariance"] = joint.solver.method(
                "among", [*map(joint.node.latents.index, effects)]
            )
        entries = {topic: as_value(found) for topic, found in topics.items() if found}
        if "path" in entries:
            entries["path"] = if_asked("path", entries["path"], {})
        visit.result = as_value(entries)
    summary = "For each block, what the data says of the latents and of the missing cells."
    each = DATA.method("each", visit.name, DATA.method("fitting", width=compiler.width()))
    return function_of(compiler, name, (DATA, PARAMS, ir.name("kind")), summary, runtime("list", each))


def _by_unit(tree: Tree) -> Value:
    compiler, model = tree.compiler, tree.compiler.model
    levels: dict[str, list[Expr]] = {}
    names = {model.layout.rows: "rows", SEQUENCES: "sequences"}
    outer = [model.layout.variables[name].domain.size for name in model.layout.outer_groups]
    names |= {size: f"outer_{level}" for level, size in enumerate(outer)}
    terms = list(tree.plan.rest)
    if tree.plan.nodes and tree.plan.nodes[-1].is_joint:
        posterior = tree.home(tree.plan.nodes[-1].latents[0])
        terms[-1:] = posterior.node.shares(tree, posterior)
    for term in terms:
        body = tree.concrete(term.without("weight"))
        own = [
            index
            for size in (*outer[::-1], *model.split_axes)
            for index in term.indices
            if index.size == size
        ][-1:]
        level = names.get(own[0].size, "groups") if own else "rest"
        selector = apply("eq", own[0], Index(own[0].size, Serial.UNIT)) if own else S.One
        levels.setdefault(level, []).append(total(selector * body, *term.indices))
    return runtime("by_unit", BLOCK, **{level: compiler.array(Add(*sums)) for level, sums in levels.items()})


def _report_by_window(tree: Tree, topics: Topics) -> None:
    compiler = tree.compiler
    found: Topics = {topic: {} for topic in TOPICS}
    with window_function(tree, "report") as (report, window):
        window.solve(weighted=False)
        for posterior in window.computed:
            _report(window, posterior, found)
        places = [(topic, name) for topic, codes in found.items() for name in codes]
        report.result = as_value(tuple(found[topic][name] for topic, name in places))
    over_windows = runtime("window_reports", report.name, compiler.windows)
    arrays = compiler.program.parts([f"of_{name}" for _, name in places], over_windows)
    for (topic, name), array in zip(places, arrays, strict=True):
        topics[topic][name] = array


def _report(tree: Tree, posterior: Posterior, topics: Topics) -> None:
    compiler, node = tree.compiler, posterior.node
    states = (*posterior.own, *posterior.context)

    def reported(value: Expr, own: tuple[Index, ...]) -> Value:
        axes = (*node.plates, *own)
        return compiler.full(compiler.array(value), (*axes[1:], *axes[:1]))

    if node.is_rejection and truncation_of(node.latents[0], compiler.model)[0] is None:
        unseen = total(posterior.joint * call("weight", tree.moved(tree.row)), *states, *node.plates)
        topics["units"]["unseen"] = compiler.array(unseen)
    for place, tensor in enumerate(node.latents):
        if tensor.name.startswith("#"):
            continue
        element, event = tree.cell(posterior, (tensor, 0))
        exists = _exists(tree, element)
        inner = tree.first(exists * element)  # which has the states of both
        mean_of = partial(_expected, inner or posterior, tree.concrete(exists))
        if node.is_sparse:
            listed, values = compiler.sparse[posterior.conditional.tensor]
            topics["joined"][tensor.name] = listed.pairs.method("matrix", compiler.array(values))
            continue
        if tensor.domain.finite:
            label = Index(tensor.domain.size or 0, Serial.LABEL)
            chance = mean_of(apply("eq", tree.concrete(element), label))
            topics["probabilities"][tensor.name] = reported(chance, (*event, label))
            if (path := node.path(tree, posterior, place)) is not None:
                topics["path"][tensor.name] = path
            continue
        mean, variance = node.mean_and_variance(tree, posterior, place)
        overall = compiler.named(compiler.held(f"mean_{tensor.name}", compiler.array(mean_of(mean))))
        topics["means"][tensor.name] = reported(overall, event)
        spread = variance + (call("group", mean - overall) ** 2 if states else 0)
        topics["variances"][tensor.name] = reported(mean_of(spread), event)


def _exists(tree: Tree, element: Element) -> Expr:
    """0 for a latent, or a missing cell of data, that no statement reaches."""
    model, tensor = tree.compiler.model, element.tensor
    is_leaf = tensor.role == "data" and has_no_children(tensor, model)
    if not is_leaf and tensor.name not in model.sometimes_absent:
        return S.One
    element = substitute(element, {STEP: tree.row})
    exists = apply("not", is_absent(element, model.draws_of(tensor)))
    if tensor in tensors(exists) and not is_leaf:  # a chain has every step, but after an impossible one
        return S.One
    return tree.moved(apply("or", exists, seen(element)) if is_leaf else exists)


def _expected(posterior: Posterior, given: Expr, value: Expr) -> Expr:
    """Over the states of a node and of its context. It is NaN where `given` cannot hold."""
    states, weight = (*posterior.own, *posterior.context), posterior.joint * given
    mean = total(weight * value, *states)
    return mean if given == 1 else call("group", mean) / call("group", total(weight, *states))
