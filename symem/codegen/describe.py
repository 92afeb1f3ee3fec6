"""The function that reports probabilities, means and variances, paths and each unit's likelihood."""

from __future__ import annotations

from functools import partial

from sympy import Add, Expr, S

from symem.algebra.construct import apply, substitute, total
from symem.algebra.nodes import Element, Index, Serial, Tensor, call
from symem.codegen.context import Context
from symem.codegen.continuous_nodes import cell, unmerged
from symem.codegen.e_step import INTEGRATORS
from symem.codegen.filtering import Filtering
from symem.codegen.posterior import Posterior, Tree
from symem.codegen.program import Operand, dict_of, tuple_of
from symem.codegen.windows import window_function
from symem.expectation.complete import seen
from symem.expectation.constraints import has_no_children, is_absent
from symem.expectation.plan import GAUSSIAN, Plan
from symem.expectation.truncation import truncation_of
from symem.expectation.windows import STEP
from symem.runtime.layout import SEQUENCES

TOPICS = ("probabilities", "means", "variances", "path", "units")
Topics = dict[str, dict[str, str]]  # by topic and by name, the code of an array


def describe_function(context: Context, plan: Plan, name: str) -> str:
    compiler = context.compiler("data")
    compiler.program.keeps = False
    tree = Tree(compiler, plan, INTEGRATORS)
    tree.describes = True
    topics: Topics = {topic: {} for topic in TOPICS}
    with compiler.visitor() as (visit, scope):
        tree.up(plan.rest)
        topics["units"]["loglik"] = _by_unit(tree)
        tree.down(weighted=False, adjust=Filtering(tree).adjust)
        for posterior in tree.computed:
            _report(tree, posterior, topics)
        if any(posterior.in_windows for posterior in tree.posteriors.values()):
            _report_by_window(tree, topics)
        entries = {topic: dict_of(found) for topic, found in topics.items() if found}
        if "path" in entries:
            entries["path"] += " if kind == 'path' else {}"
        scope.result = dict_of(entries)
    summary = "For each block, what the data says of the latents and of the missing cells."
    result = f"list(data.each({visit}, data.fitting(width={compiler.width()})))"
    return compiler.program.function(name, "data, params, kind", summary, result)


def _by_unit(tree: Tree) -> str:
    compiler, model = tree.compiler, tree.compiler.model
    levels: dict[str, list[Expr]] = {}
    names = {model.layout.rows: "rows", SEQUENCES: "sequences"}
    outer = [model.layout.variables[name].domain.size for name in model.layout.outer_groups]
    names |= {size: f"outer_{level}" for level, size in enumerate(outer)}
    for term in tree.plan.rest:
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
    parts = (f"{level}={compiler.array(Add(*sums)).code}" for level, sums in levels.items())
    return f"by_unit({', '.join(['block', *parts])})"


def _report_by_window(tree: Tree, topics: Topics) -> None:
    compiler = tree.compiler
    found: Topics = {topic: {} for topic in TOPICS}
    with window_function(tree, "report") as (report, scope, window):
        window.solve(weighted=False)
        for posterior in window.computed:
            _report(window, posterior, found)
        places = [(topic, name) for topic, codes in found.items() for name in codes]
        scope.result = tuple_of([found[topic][name] for topic, name in places])
    code = f"window_reports({report}, {compiler.windows.code})"
    arrays = compiler.program.parts([f"of_{name}" for _, name in places], code, depth=1, varies=True)
    for (topic, name), array in zip(places, arrays, strict=True):
        topics[topic][name] = array.code


def _report(tree: Tree, posterior: Posterior, topics: Topics) -> None:
    compiler, node = tree.compiler, posterior.node
    states = (*posterior.own, *posterior.context)

    def reported(value: Expr, own: tuple[Index, ...]) -> str:
        axes = (*node.plates, *own)
        return compiler.full(compiler.array(value), (*axes[1:], *axes[:1])).code

    if node.kind == "rejection" and truncation_of(node.latents[0], compiler.model)[0] is None:
        unseen = total(posterior.joint * call("weight", tree.moved(tree.row)), *states, *node.plates)
        topics["units"]["unseen"] = compiler.array(unseen).code
    for place, tensor in enumerate(node.latents):
        if tensor.name.startswith("#"):
            continue
        element, event = cell(tree, posterior, (tensor, 0))
        mean_of = partial(_expected, posterior, _exists(tree, element))
        if tensor.domain.finite:
            label = Index(tensor.domain.size or 0, Serial.LABEL)
            chance = mean_of(apply("eq", tree.concrete(element), label))
            topics["probabilities"][tensor.name] = reported(chance, (*event, label))
            if node.kind == "chain":
                topics["path"][tensor.name] = _path(tree, posterior, place)
            continue
        mean, variance = _mean_and_variance(tree, posterior, place, tensor)
        overall = compiler.named(compiler.held(f"mean_{tensor.name}", compiler.array(mean_of(mean))))
        topics["means"][tensor.name] = reported(overall, event)
        spread = variance + (call("group", mean - overall) ** 2 if states else 0)
        topics["variances"][tensor.name] = reported(mean_of(spread), event)


def _exists(tree: Tree, element: Element) -> Expr:
    """0 for a missing cell of data that no statement reaches."""
    model, tensor = tree.compiler.model, element.tensor
    if tensor.role != "data" or not has_no_children(tensor, model):
        return S.One
    element = substitute(element, {STEP: tree.row})
    exists = apply("or", apply("not", is_absent(element, model.draws_of(tensor))), seen(element))
    return tree.concrete(tree.moved(exists))


def _expected(posterior: Posterior, given: Expr, value: Expr) -> Expr:
    """Over the states of a node and of its context. It is NaN where `given` cannot hold."""
    states, weight = (*posterior.own, *posterior.context), posterior.joint * given
    mean = total(weight * value, *states)
    return mean if given == 1 else call("group", mean) / call("group", total(weight, *states))


def _path(tree: Tree, posterior: Posterior, place: int) -> str:
    compiler, tensor = tree.compiler, posterior.node.latents[place]
    context = Operand("1")
    if posterior.context:
        context = compiler.full(compiler.array(posterior.weight), posterior.batch)
    path = f"likeliest_path({posterior.solver.code}.path(), {context.code})[{place}]"
    if len(posterior.node.plates) > 1:
        path = f"{posterior.solver.code}.likeliest_path({context.code})[{place}]"
    if not tree.event(tensor):
        return path
    table = tree.concrete(cell(tree, posterior, (tensor, 0))[0]).tensor
    return f"np.moveaxis({compiler.source(table).code}[{path}], {len(posterior.node.plates) - 1}, -1)"


def _mean_and_variance(tree: Tree, posterior: Posterior, place: int, tensor: Tensor) -> tuple[Expr, Expr]:
    """Given the states of the node and of its context."""
    compiler, node, solver = tree.compiler, posterior.node, posterior.solver
    element, event = cell(tree, posterior, (tensor, 0))
    if node.family:
        mean, variance = (compiler.named(compiler.array(moment)) for moment in posterior.mean_and_variance)
        return mean, variance
    if node.kind not in GAUSSIAN:
        return tree.concrete(element), S.Zero if posterior.variance is None else posterior.variance

    def moment(smoothed: str, order: int) -> Expr:
        code = f"{solver.code}.{smoothed}"
        if node.kind == "gaussian_chain":
            code = f"({solver.code}.filtered[{order}][{place}] if kind == 'filtered' else {code})"
        return compiler.named(unmerged(tree, posterior, code, posterior.batch, event))

    return moment(f"mean[{place}]", 0), moment(f"variance({place})", 1)
