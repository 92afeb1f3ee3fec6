"""Real latents whose log joint is quadratic: a normal vector, or a normal chain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from sympy import Expr, S, pi

from symem.algebra.calculus import differentiate
from symem.algebra.construct import bind, size_value, substitute, total
from symem.algebra.nodes import (
    Index,
    call,
    free_indices,
    is_call,
    is_local,
    tensors,
)
from symem.algebra.terms import Term, sum_of
from symem.expectation.forms import has_degree
from symem.expectation.planner import Planner
from symem.maximization.blocks import scaled
from symem.posteriors.bounded import normal_between_limits
from symem.posteriors.family import Family
from symem.posteriors.quadratic import Quadratic
from symem.program.scalars import MARKS
from symem.program.tree import LAGS, Key, Posterior, Tree
from symem.program.values import NONE, POSITION, Value, as_value, if_asked, runtime
from symem.render.outline import Block, say, show
from symem.render.posterior import kalman, tridiagonal
from symem.render.posterior.continuous import (
    at_the_latents,
    bounds_of,
    distributed_as,
    live_cases,
    live_states,
    moments,
    normalisers,
    outside_expectation,
)
from symem.render.posterior.general import in_general
from symem.render.posterior.marginal import marginal
from symem.render.posterior.stages import (
    Definitions,
    Stage,
    exponential,
)
from symem.render.posterior.vectors import array, at, at_mean, coordinates, is_one_free_vector, is_one_scalar
from symem.render.writing.linear import curvature, slope_at_zero
from symem.render.writing.quotients import quotient
from symem.runtime.blocks import GAP_PAIRS


class Gaussian(Quadratic):
    is_normal = True

    @classmethod
    def match(cls, planner: Planner) -> Iterator[Family]:
        real = [tensor for tensor in planner.remaining if tensor.domain.kind == "real"]
        groups = [planner.linked(tensor, real) for tensor in real]
        for group in dict.fromkeys([*groups, *((tensor,) for tensor in real)]):
            for node, stray in map(planner.with_limits, planner.gathered(group)):
                limits = node.limits.values()
                pinned = all(tensors(value).isdisjoint(group) for limit in limits for value in limit.known)
                unbounded = not stray and not any(limit.lower or limit.upper for limit in limits)
                if pinned and unbounded and has_degree(2, group, node.terms, planner.draws_of(group)):
                    yield node.as_a(GaussianChain if any(node.lags) else cls)
                    return

    def define(self, stage: Stage) -> Definitions:
        if is_one_free_vector(stage):
            return _normal(stage)
        if is_one_scalar(stage):
            return normal_between_limits(stage)
        return in_general(stage, "Its logarithm is quadratic, so it is normal.")

    def integrate(self, tree: Tree, posterior: Posterior) -> None:
        compiler, stacked = tree.compiler, partial(_stacked, tree, posterior)
        posterior.parts = [(tensor, 0) for tensor in self.latents] + self._earlier_parts(tree)
        precision, linear, known = [], [], []
        for place, part in enumerate(posterior.parts):
            element, event = tree.cell(posterior, part)
            gradient = differentiate(self.terms, element)
            linear.append(stacked(tree.array(self.at_origin(gradient)), event))
            known.append(stacked(tree.known(posterior, part), event))
            row = []
            for other in posterior.parts[: place + 1]:
                second, second_event = tree.cell(posterior, other, second=True)
                bend = scaled(differentiate(gradient, second), -1)
                row.append(stacked(tree.array(bend) if bend or other == part else None, event, second_event))
            precision.append(row)
        is_pinned = any(item != NONE for item in known)
        if is_pinned:
            _make_room(tree, posterior, is_shared=not as_value(precision).depth)
        solver = self._solver(tree, posterior, precision, linear, known if is_pinned else None)
        _take_means(tree, posterior, compiler.held(f"posterior_{posterior.name}", solver))
        correction = _unmerged(tree, posterior.solver.attribute("correction"), posterior.batch)
        self.finish_at_mean(tree, posterior, correction)

    def _earlier_parts(self, tree: Tree) -> list[Key]:
        return []

    def _solver(self, tree: Tree, posterior: Posterior, *system: object) -> Value:
        return tree.compiler.call("posterior", "gaussian", [part for part in system if part]).in_pass()

    def with_covariance(
        self, tree: Tree, posterior: Posterior, weight: Term, p: int, q: int, *events: tuple[Index, ...]
    ) -> Expr:
        compiler, batch, plates = tree.compiler, posterior.batch, self.plates
        summed, body = (*weight.indices, *sum(events, ())), weight.body
        local, rest = Term(weight.without(*MARKS)).split(lambda f: is_local(f) or is_call(f, "weight"))
        split = [index for index in weight.indices if index.size in compiler.model.split_axes]
        covariance = posterior.solver.method("covariance", p, q)
        if (
            plates
            and not split
            and free_indices(local) <= set(batch)
            and plates[-1] not in free_indices(rest)
        ):
            weights = compiler.full(compiler.array(local), batch)
            covariance, batch, body = (
                posterior.solver.method("weighted_covariance", p, q, weights),
                batch[:-1],
                rest,
            )
        if covariance not in posterior.asked:
            array = compiler.held(f"covariance_{posterior.name}", _unmerged(tree, covariance, batch, *events))
            posterior.asked[covariance] = compiler.named(array)
        return total(body * posterior.asked[covariance], *summed, *batch)

    def mean_and_variance(self, tree: Tree, posterior: Posterior, place: int) -> tuple[Expr, Expr]:
        event, solver = tree.cell(posterior, (self.latents[place], 0))[1], posterior.solver
        both = [solver.attribute("mean")[place], solver.method("variance", place)]
        if any(self.lags):
            filtered = solver.attribute("filtered")
            both = [if_asked("filtered", filtered[order][place], own) for order, own in enumerate(both)]
        mean, variance = (tree.compiler.named(_unmerged(tree, own, posterior.batch, event)) for own in both)
        return mean, variance


class GaussianChain(Gaussian):
    """Its precision is a band."""

    def define(self, stage: Stage) -> Definitions:
        if is_one_free_vector(stage) and self.lags == (1,):
            return kalman.filter_and_smoother(stage) or tridiagonal.normal_chain(stage)
        return in_general(stage, "Its logarithm is quadratic, so it is normal, and its precision is a band.")

    def _earlier_parts(self, tree: Tree) -> list[Key]:
        compiler = tree.compiler
        lagged = [(tensor, most) for tensor, most in zip(self.latents, self.lags, strict=True) if most]
        for tensor, most in lagged:
            count = compiler.array(S(most))
            is_open = not S(most).is_number
            compiler.sizes[LAGS + tensor.name] = (
                compiler.held("lags", runtime("int", count)) if is_open else count
            )
        return lagged

    def _solver(self, tree: Tree, posterior: Posterior, *system: object) -> Value:
        sources = tuple(self.latents.index(tensor) if lag else None for tensor, lag in posterior.parts)
        return runtime("gaussian_chain", *system, sources, POSITION, self._slopes(tree, posterior))

    def _slopes(self, tree: Tree, posterior: Posterior) -> Value:
        """The gradient at a solver's means. From residuals, it has digits that the solver lacks."""
        solved = tree.compiler.argument("solved")
        with tree.compiler.nested(f"slopes_{posterior.name}", solved) as region:
            _take_means(tree, posterior, solved)
            cells = (tree.cell(posterior, part) for part in posterior.parts)
            slopes = ((tree.array(differentiate(self.terms, cell)), event) for cell, event in cells)
            region.result = as_value([_stacked(tree, posterior, slope, event) for slope, event in slopes])
        return region.name

    def evidence(self, tree: Tree, posterior: Posterior) -> Expr:
        shift = _unmerged(tree, posterior.solver.method("to_evidence"), posterior.batch)
        return posterior.message + tree.compiler.named(shift)


def _stacked(tree: Tree, posterior: Posterior, operand: Value | None, *events: tuple[Index, ...]) -> Value:
    """As the solver takes it: one axis for each of the `events`, and then the batch."""
    if operand is None:
        return NONE
    aligned = tree.compiler.aligned(operand, (*sum(events, ()), *posterior.batch), exact=True)
    if all(len(event) == 1 and event[0] in operand.axes for event in events):
        return aligned
    return tree.compiler.call("part", "merge_axes", [aligned, *map(tree.compiler.shape, events)])


def _take_means(tree: Tree, posterior: Posterior, solver: Value) -> None:
    """From here on, the node's latents stand for their means under that solver."""
    posterior.solver = solver
    for place, part in enumerate(posterior.parts):
        if part[1] in (0, 1):
            event = tree.cell(posterior, part)[1]
            mean = _unmerged(tree, solver.attribute("mean")[place], posterior.batch, event)
            tree.bind(part, tree.compiler.held(f"mean_{part[0].name}", mean), posterior, event)


def _make_room(tree: Tree, posterior: Posterior, is_shared: bool) -> None:
    """Blocks must also fit the solver's own matrices: of the missing cells, if rows share a precision."""
    compiler, states = tree.compiler, tuple(state.size for state in posterior.context)
    widths = compiler.window_widths if posterior.in_windows else compiler.widths
    if is_shared:
        compiler.size(GAP_PAIRS)  # so that the width reads it from the data
        widths.add((*states, GAP_PAIRS))
    else:
        widths |= {states + 2 * tree.event(tensor) for tensor in posterior.node.latents}


def _unmerged(tree: Tree, array: Value, batch: Sequence[Index], *events: tuple[Index, ...]) -> Value:
    """An array of the solver, with an axis for each part, at its full shape."""
    compiler, axes = tree.compiler, (*sum(events, ()), *batch)
    if all(len(event) == 1 for event in events):
        return compiler.call("moment", "spread", [array, compiler.shape(axes)], axes)
    shapes = [compiler.shape(indices) for indices in (batch, *events)]
    return compiler.call("moment", "split_axes", [array, *shapes], axes)


def _normal(stage: Stage) -> Definitions:
    (u,), notation, (rows, columns) = stage.cells, stage.notation, coordinates(stage)
    first, second = at(u, *rows), at(u, *columns)
    used = free_indices(sum_of(t for _, terms in live_cases(stage) for t in curvature(terms, first, second)))
    mean = array(stage, "m μ M", stage.plates, rows)
    covariance = array(
        stage, "V C S" if rows else "v V w", [p for p in stage.plates if p in used], rows + columns
    )
    entry = at(covariance, *rows, *columns)
    normaliser = stage.density("h g H", stage.plates)
    formulas, integrals = [], []
    for states, terms in live_cases(stage):
        precision = curvature(terms, first, second)
        slope = outside_expectation(slope_at_zero(terms, second, [u.tensor]), stage)
        inverse = at_the_latents(quotient([Term(S.One)], precision, notation))
        volume = call("log", covariance) + call("log", 2 * pi)
        if rows:
            matrix = bind("matrix", outside_expectation(precision, stage), rows + columns)
            inverse = call("inv", matrix, *rows, *columns)
            volume = call("logdet", bind("matrix", entry, rows + columns)) + size_value(rows[0].size) * call(
                "log", 2 * pi
            )
        formulas.append(stage.equation(states, entry, inverse))
        formulas.append(stage.equation(states, at(mean, *rows), total(entry * slope, *columns)))
        joint = stage.at(states, stage.joint)
        peak = marginal(stage, joint) or [*at_mean(stage, joint, substitute(mean, states)), Term(volume / 2)]
        integrals.append((states, stage.writer(states).formula(exponential(stage.at(states, peak)))))
    generic = live_states(stage)
    upward: list[Block] = [
        *bounds_of(stage).blocks,
        say("The log joint is quadratic in {}, so the posterior is normal:", stage.written(u)),
        show(distributed_as(stage, "Normal", ("", mean), ("" if rows else "var", covariance))),
        say("with"),
        show(*formulas),
        say("Integrating {} out leaves", stage.written(u)),
        show(*normalisers(stage, normaliser, integrals)),
    ]
    means = {first: at(mean, *rows), first * second: entry + at(mean, *rows) * at(mean, *columns)}
    if rows:
        shapes = zip(means.items(), (u.tensor[rows], entry), strict=True)
        downward = show(
            *(stage.equation(generic, call("expect", g), value, shape=s) for (g, value), s in shapes)
        )
    else:
        downward = show(*moments(stage, means))
    return Definitions(upward, [say("The moments of {} are", stage.written(u)), downward], normaliser)
