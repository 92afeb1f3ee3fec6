"""The upward pass of nodes that integrate exactly, and the moments that they give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from sympy import Add, Expr, S

from symem.algebra.calculus import degree, differentiate
from symem.algebra.construct import rewrite, total
from symem.algebra.nodes import Element, Index, call, free_indices, is_call, is_local, own_indices, tensors
from symem.algebra.terms import Term
from symem.codegen.finite_nodes import POSITION, tightest
from symem.codegen.posterior import Key, Posterior, Tree
from symem.codegen.program import Operand
from symem.codegen.scalars import MARKS
from symem.language.limits import MAX_AXES
from symem.posteriors.family import coefficient, feature_of, in_features
from symem.runtime.blocks import GAP_PAIRS

LAGS = "#lags "


def cell(
    tree: Tree, posterior: Posterior, key: Key, second: bool = False
) -> tuple[Element, tuple[Index, ...]]:
    """A generic cell of a latent, and its own indices. The `second` has other ones.

    A key with a lag above 1 stands for all the steps back to that one, and the first index runs over them.
    """
    (tensor, lag), plates = key, posterior.node.plates
    steps = () if lag in (0, 1) else (LAGS + tensor.name,)
    axes = own_indices((*steps, *tree.event(tensor)), len(plates) + (MAX_AXES if second else 0))
    places = (plates[0] - 1 - sum(axes[: len(steps)]), *plates[1:]) if lag else plates
    return tensor[(*places, *axes[len(steps) :])], axes


def _at_zero(terms: Sequence[Term], posterior: Posterior) -> list[Term]:
    latents = posterior.node.latents

    def change(node: Expr) -> Expr:
        return S.Zero if isinstance(node, Element) and node.tensor in latents else node

    def has_latents(node: Expr) -> bool:
        return not tensors(node).isdisjoint(latents)

    return [Term(rewrite(term.body, change, has_latents), term.indices) for term in terms]


def _negated(terms: Sequence[Term]) -> list[Term]:
    return [Term(-term.body, term.indices) for term in terms]


def _known(tree: Tree, posterior: Posterior, key: Key) -> Operand | None:
    values = () if key[1] else posterior.node.limits[key[0]].known
    return tree.array([Term(reduce(lambda a, b: call("fmax", a, b), values))]) if values else None


def _finish_at_mean(tree: Tree, posterior: Posterior, correction: Operand) -> None:
    """The log normaliser is the log joint at the mean, where residuals are small, plus a correction."""
    compiler = tree.compiler
    at_mean = compiler.named(tree.array(posterior.node.terms))
    message = compiler.array(at_mean + compiler.named(replace(correction, axes=posterior.batch)))
    posterior.message = compiler.named(compiler.held(f"log_total_{posterior.name}", message))


def gaussian(tree: Tree, posterior: Posterior) -> None:
    compiler, node = tree.compiler, posterior.node
    lagged = [(tensor, most) for tensor, most in zip(node.latents, node.lags, strict=True) if most]
    for tensor, most in lagged:
        count = compiler.array(S(most))
        compiler.sizes[LAGS + tensor.name] = (
            count if S(most).is_number else compiler.held("lags", compiler.call("lags", "int", [count]))
        )
    posterior.parts = parts = [(tensor, 0) for tensor in node.latents] + lagged

    stacked = partial(_stacked, tree, posterior)
    precision, linear, known, gradients = [], [], [], []
    for place, part in enumerate(parts):
        element, event = cell(tree, posterior, part)
        gradients.append((gradient := differentiate(node.terms, element), event))
        linear.append(stacked(tree.array(_at_zero(gradient, posterior)), event))
        known.append(stacked(_known(tree, posterior, part), event))
        row = []
        for other in parts[: place + 1]:
            second, second_event = cell(tree, posterior, other, second=True)
            curvature = _negated(differentiate(gradient, second))
            block = tree.array(curvature) if curvature or other == part else None
            row.append(stacked(block, event, second_event))
        precision.append(compiler.literal(row, "[]"))
    arguments = [compiler.literal(precision, "[]"), compiler.literal(linear, "[]")]
    if any(item.code != "None" for item in known):
        arguments.append(compiler.literal(known, "[]"))
        _make_room(tree, posterior, is_shared=not arguments[0].depth)
    elif lagged:
        arguments.append(Operand("None"))
    if lagged:
        sources = tuple(node.latents.index(tensor) if lag else None for tensor, lag in parts)
        arguments += [Operand(repr(sources)), POSITION, _slopes_function(tree, posterior, gradients)]
    solver = compiler.call("posterior", node.kind, arguments)
    solver = replace(solver, depth=solver.depth or 1, varies=True)
    _take_means(tree, posterior, compiler.held(f"posterior_{posterior.name}", solver))
    correction = unmerged(tree, posterior, f"{posterior.solver.code}.correction", posterior.batch)
    _finish_at_mean(tree, posterior, correction)


def _stacked(
    tree: Tree, posterior: Posterior, operand: Operand | None, *events: tuple[Index, ...]
) -> Operand:
    """As the solver takes it: one axis for each of the `events`, and then the batch."""
    if operand is None:
        return Operand("None")
    aligned = tree.compiler.aligned(operand, (*sum(events, ()), *posterior.batch), exact=True)
    if all(len(event) == 1 and event[0] in operand.axes for event in events):
        return aligned
    return tree.compiler.call("part", "merge_axes", [aligned, *map(tree.compiler.shape, events)])


def _take_means(tree: Tree, posterior: Posterior, solver: Operand) -> None:
    """From here on, the node's latents stand for their means under that solver."""
    posterior.solver = solver
    for place, part in enumerate(posterior.parts):
        if part[1] in (0, 1):
            event = cell(tree, posterior, part)[1]
            mean = unmerged(tree, posterior, f"{solver.code}.mean[{place}]", posterior.batch, event)
            tree.bind(part, tree.compiler.held(f"mean_{part[0].name}", mean), posterior, event)


def _slopes_function(
    tree: Tree, posterior: Posterior, gradients: Sequence[tuple[Sequence[Term], tuple[Index, ...]]]
) -> Operand:
    """The gradient at a solver's means. It comes from residuals, so it has digits that the solver lacks."""
    compiler, depth = tree.compiler, len(tree.compiler.program.scopes)
    name, argument = (compiler.program.names.new(word) for word in (f"slopes_{posterior.name}", "solved"))
    with compiler.nested(name, argument) as scope:
        _take_means(tree, posterior, Operand(argument, depth=depth, varies=True))
        slopes = [_stacked(tree, posterior, tree.array(terms), event) for terms, event in gradients]
        scope.result = compiler.literal(slopes, "[]").code
    return Operand(name, depth=depth - 1, varies=True)


def _make_room(tree: Tree, posterior: Posterior, is_shared: bool) -> None:
    """Blocks must also fit the solver's own matrices: of the missing cells, if rows share a precision."""
    compiler, states = tree.compiler, tuple(state.size for state in posterior.context)
    widths = compiler.window_widths if posterior.in_windows else compiler.widths
    if is_shared:
        compiler.size(GAP_PAIRS)  # so that the width reads it from the data
        widths.add((*states, GAP_PAIRS))
    else:
        widths |= {states + 2 * tree.event(tensor) for tensor in posterior.node.latents}


def unmerged(
    tree: Tree, posterior: Posterior, code: str, batch: Sequence[Index], *events: tuple[Index, ...]
) -> Operand:
    """An array of the solver, with an axis for each part, at its full shape."""
    compiler, axes = tree.compiler, (*sum(events, ()), *batch)
    array = replace(posterior.solver, code=code)
    if all(len(event) == 1 for event in events):
        return compiler.call("moment", "spread", [array, compiler.shape(axes)], axes)
    shapes = [compiler.shape(indices) for indices in (batch, *events)]
    return compiler.call("moment", "split_axes", [array, *shapes], axes)


def between_limits(tree: Tree, posterior: Posterior) -> None:
    """A scalar whose log joint is quadratic or linear."""
    compiler, node, batch = tree.compiler, posterior.node, posterior.batch
    posterior.parts = [key] = [(node.latents[0], 0)]
    element = cell(tree, posterior, key)[0]
    gradient = differentiate(node.terms, element)
    coefficients = [_negated(gradient)]
    if node.kind == "bounded_quadratic":
        coefficients = [_negated(differentiate(gradient, element)), _at_zero(gradient, posterior)]
    limits = [[Term(bound)] for bound in tightest(node.limits[key[0]], key[0].domain)]
    arguments = [compiler.full(tree.array(terms), batch) for terms in coefficients + limits]
    function = "bounded_gaussian" if node.kind == "bounded_quadratic" else "bounded_exponential"
    mean, variance, last = _moments(tree, posterior, function, arguments, ("mean", "variance", "log_total"))
    tree.bind(key, mean, posterior, ())
    posterior.variance = compiler.named(variance)
    if node.kind == "bounded_quadratic":
        _finish_at_mean(tree, posterior, last)
    else:
        posterior.message = compiler.named(last) + compiler.named(tree.array(_at_zero(node.terms, posterior)))


def _moments(
    tree: Tree, posterior: Posterior, function: str, arguments: Sequence[Operand], words: Sequence[str]
) -> list[Operand]:
    hints = [f"{word}_{posterior.name}" for word in words]
    code = f"{function}({', '.join(argument.code for argument in arguments)})"
    results = tree.compiler.program.assign(hints, code, arguments, depth=1, varies=True)
    return [replace(result, axes=posterior.batch) for result in results]


def conjugate(tree: Tree, posterior: Posterior) -> None:
    """The family's own formulas, which are also the ones that are printed."""
    compiler, node, family = tree.compiler, posterior.node, posterior.node.family
    assert family is not None
    u = cell(tree, posterior, (node.latents[0], 0))[0]
    features, known = family.features(u), _known(tree, posterior, (u.tensor, 0))

    def held(word: str, value: Operand) -> Expr:
        return compiler.named(compiler.held(f"{word}_{posterior.name}", value))

    sums = [held("coefficient", tree.array(coefficient(node.terms, feature, u))) for feature in features]
    arguments = []
    for each in family.arguments:
        value = compiler.full(compiler.array(each.offset + each.scale * sums[each.feature]), posterior.batch)
        if each.kind != "real":
            value = compiler.call("argument", f"as_{each.kind}", [value], value.axes)
        arguments.append(
            held(each.keyword or each.letters[0], replace(value, depth=value.depth or 1, varies=True))
        )

    def unless_known(integrated: Expr, at_value: Expr) -> Expr:
        if known is None:
            return integrated
        value = compiler.named(known)
        is_free = compiler.named(compiler.call("is_free", "np.isnan", [known], known.axes))
        return call("if", is_free, integrated, at_value.xreplace({u: value}))

    means = zip(features, family.means(*arguments), strict=True)
    posterior.moments = {feature: unless_known(mean, feature) for feature, mean in means}
    posterior.mean_and_variance = tuple(map(unless_known, family.mean_and_variance(*arguments), (u, S.Zero)))
    log_joint = Add(*(weight * feature for weight, feature in zip(sums, features, strict=True)))
    log_total = held("log_total", compiler.array(unless_known(family.log_normaliser(*arguments), log_joint)))
    posterior.message = log_total + compiler.named(tree.array(coefficient(node.terms, S.One, u)))


def expected(tree: Tree, posterior: Posterior, term: Term) -> Expr:
    """The expectation of a term of this node, summed over the node's copies and states."""
    summed = (*term.indices, *posterior.own, *posterior.batch)
    if posterior.node.family:
        u, parts = cell(tree, posterior, (posterior.node.latents[0], 0))[0], []
        for part in in_features([term], u):
            feature, rest = feature_of(part, u)
            mean = (
                S.One
                if feature == 1
                else tree.compiler.named(tree.compiler.array(posterior.moments[feature]))
            )
            parts.append(total(posterior.joint * mean * tree.concrete(rest), *part.indices, *posterior.batch))
        return Add(*parts)
    parts = [total(posterior.joint * tree.concrete(term.body), *summed)]
    if degree(term.body, posterior.node.latents) < 2 or not posterior.parts:
        return parts[0]
    for p, first in enumerate(posterior.parts):
        element, event = cell(tree, posterior, first)
        gradient = differentiate([term], element)
        for q, second in enumerate(posterior.parts[: p + 1]):
            other, other_event = cell(tree, posterior, second, second=True)
            for curvature in differentiate(gradient, other):
                weight = posterior.joint * tree.concrete(curvature.body) / (2 if p == q else 1)
                factor = Term(weight, curvature.indices)
                parts.append(_with_covariance(tree, posterior, factor, p, q, event, other_event))
    return Add(*parts)


def _with_covariance(
    tree: Tree, posterior: Posterior, weight: Term, p: int, q: int, *events: tuple[Index, ...]
) -> Expr:
    compiler, batch = tree.compiler, posterior.batch
    summed = (*weight.indices, *sum(events, ()))
    if posterior.variance is not None:
        return total(weight.body * posterior.variance, *summed, *batch)
    plates, solver = posterior.node.plates, posterior.solver.code
    local, rest = Term(weight.without(*MARKS)).split(
        lambda factor: is_local(factor) or is_call(factor, "weight")
    )
    split = [index for index in weight.indices if index.size in compiler.model.split_axes]
    if plates and not split and free_indices(local) <= set(batch) and plates[-1] not in free_indices(rest):
        weights = compiler.full(compiler.array(local), batch)
        code = f"{solver}.weighted_covariance({p}, {q}, {weights.code})"
        return total(rest * _remembered(tree, posterior, code, batch[:-1], events), *summed, *batch[:-1])
    covariance = _remembered(tree, posterior, f"{solver}.covariance({p}, {q})", batch, events)
    return total(weight.body * covariance, *summed, *batch)


def _remembered(
    tree: Tree, posterior: Posterior, code: str, batch: Sequence[Index], events: Sequence[tuple[Index, ...]]
) -> Expr:
    if code not in posterior.asked:
        covariance = unmerged(tree, posterior, code, batch, *events)
        covariance = tree.compiler.held(f"covariance_{posterior.name}", covariance)
        posterior.asked[code] = tree.compiler.named(covariance)
    return posterior.asked[code]
