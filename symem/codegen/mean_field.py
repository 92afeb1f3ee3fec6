"""The routines of a module for variational EM: those of the inner factor's EM, and the outer updates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from sympy import Add, Expr, Mul, S

from symem.algebra.calculus import differentiate, generic
from symem.algebra.construct import apply, total
from symem.algebra.nodes import (
    Index,
    Serial,
    Tensor,
    call,
    calls,
    elements,
    find_calls,
    is_local,
    tensors,
)
from symem.algebra.terms import Term
from symem.codegen import m_step
from symem.codegen.context import Context, function_of
from symem.codegen.describe import TOPICS, Topics, _report, describe_function
from symem.codegen.routines import Routines
from symem.expectation.complete import row_mark
from symem.expectation.mean_field import MeanField, MomentStatistics, Part
from symem.expectation.moments import (
    DEVIATION,
    Moment,
    apart_from_residuals,
    is_moment,
    stand_in,
    swapped,
    with_deviations_written_out,
    with_tensors,
)
from symem.expectation.planner import row_weights
from symem.maximization.derivation import Derivation
from symem.model.rows import _needs_all_rows
from symem.program import values as ir
from symem.program.compiler import Compiler
from symem.program.tree import Tree
from symem.program.values import PARAMS, STATS, Value, as_value, runtime
from symem.runtime.fitter import Methods
from symem.runtime.layout import SEQUENCES, Axis


def routines_of(derivation: Derivation) -> Routines:
    is_product = isinstance(derivation.expectation, MeanField)
    return (MeanFieldRoutines if is_product else Routines)(derivation)


class MeanFieldContext(Context):
    expectation: MeanField
    statistics: MomentStatistics

    def __init__(self, derivation: Derivation) -> None:
        super().__init__(derivation)
        self.statistics = MomentStatistics(self.model, self.plates)

    @cached_property
    def joint(self) -> list[Term]:
        return [Term(self.statistics.centred(term.body), term.indices) for term in self.expectation.terms]

    def axis_of(self, part: Part) -> Axis | None:
        """The axis of the data along which a factor has its copies."""
        model = self.model
        groups = [model.layout.variables[name].domain.size for name in model.layout.nested_groups]
        axes = [latent.shape[0] for latent, count in part.plates.items() if count]
        return next((axis for axis in (*groups[::-1], *model.split_axes) if axis in axes), None)

    def in_statistics(self, part: Part) -> list[Term]:
        """The terms of an outer factor. Its plan weighs those that keep their rows, as it would any."""
        stand_ins = {latent: stand_in(latent) for latent in part.plates}
        found: list[Term] = []
        for term in swapped(part.terms, stand_ins):
            if not self.expectation.inner.is_in(term) and self.statistics.separated(term) is None:
                found.append(term)
                continue
            sequences = {
                cell.indices[0]
                for cell in elements(term.body, set(stand_ins.values()).__contains__)
                if cell.tensor.shape[:1] == (SEQUENCES,)
            }
            for each in m_step.expressed(self, [term]):
                self.keeps_rows |= is_local(each.body)
                weights = row_weights(each.body, (), self.model)
                if not is_local(each.body):
                    weights = Mul(*(call("weight", sequence) for sequence in sequences))
                found.append(Term(each.body / weights, each.indices))
        found = swapped(found, {new: old for old, new in stand_ins.items()})
        return list(filter(part.is_in, found))


class MeanFieldRoutines(Routines):
    context: MeanFieldContext

    def __init__(self, derivation: Derivation) -> None:
        super().__init__(derivation)
        self.context = MeanFieldContext(derivation)

    def write_fitter(self, formulas: Mapping[str, str]) -> Routines:
        """The outer factors read statistics, so they come before the E-step."""
        context, expectation = self.context, self.context.expectation
        factors = [
            self._coupled(part) if part.is_coupled else self._outer(part) for part in expectation.outer
        ]
        self.names["factors"] = f"({''.join(f'{factor}, ' for factor in factors)})"
        terms = [term for term in context.terms if "row" in calls(term.body)]
        shared = [t for t in terms if expectation.inner.is_in(t) and any(map(is_moment, tensors(t.body)))]
        outer = [term for term in terms if not expectation.is_inner(term)]
        self.add(
            "coupling_terms", partial(_sum_function, terms=shared, what="the inner factor and an outer one")
        )
        self.add("outer_terms", partial(_sum_function, terms=outer, what="no latent of the inner factor"))
        local = {
            m.tensor
            for part in expectation.outer
            if context.axis_of(part)
            for m in part.moments.found.values()
        }
        priors = [
            t
            for t in outer
            if call("row") in t.factors
            and tensors(t.body).isdisjoint(local)
            and not is_local(t.without("row"))
        ]
        self.add(
            "prior_of_shared", partial(_sum_function, terms=priors, what="only latents that all rows share")
        )
        self.add("at_values", _certain_function, "moments_at_values")
        return super().write_fitter(formulas)

    def add(self, role: str, write: Callable[..., str | None], name: str = "") -> None:
        """A report also takes the terms that the inner factor is not in, so that its units add up."""
        if role == "describe_with_gaps":
            expectation = self.context.expectation
            terms = [term for term in self.context.joint if "row" in calls(term.body)]
            write = partial(describe_function, plan=expectation.plan_for(expectation.inner, terms))
        super().add(role, write, name)

    def _updates(self, context: Context, name: str, formulas: Mapping[str, str]) -> str:
        if context.derivation.steps:
            return super()._updates(context, name, formulas)
        return f"def {name}(stats, params, free):\n    return params"

    def write_predictor(self) -> Routines:
        return self.write_fitter({})

    @property
    def wiring(self) -> str:
        return super().wiring.replace("FITTER = Fitter(", "FITTER = MeanFieldFitter(")

    def _helper(self, hint: str, part: Part, write: partial[str]) -> str:
        name = self.context.function_names.new("_".join([hint, *(latent.name for latent in part.plates)]))
        self.helpers.append(write(self.context, name=name))
        return name

    def _call(self, kind: str, part: Part, *arguments: str) -> str:
        latents = tuple(latent.name for latent in part.plates)
        return f"{kind}({latents!r}, {self.context.axis_of(part)!r}, {', '.join(arguments)})"

    def _outer(self, part: Part) -> str:
        terms = self.context.in_statistics(part)
        names = [self._helper("factor", part, partial(_update_function, part=part, terms=terms))]
        names.append(self._helper("describe", part, partial(_describe_function, part=part, terms=terms)))
        expectation = self.context.expectation
        inner = [term for term in expectation.terms if expectation.is_inner(term)]
        prior = tuple(sorted(_parameters(part.terms) - _parameters(inner)))
        return self._call("OuterFactor", part, *names, f"prior={prior!r}")

    def _coupled(self, part: Part) -> str:
        terms = part.moments.averaged([*part.terms, *apart_from_residuals(part.constraints, part.plates)])
        (moment,) = part.moments.found.values()
        value = self._helper("terms_of", part, partial(_sum_function, terms=terms, what=part.name))
        slope = self._helper("scores_of", part, partial(_slope_function, terms=terms, by=moment.tensor))
        return self._call("CoupledFactor", part, slope, f"value={value}", f"name={moment.tensor.name!r}")

    @property
    def _methods(self) -> Methods:
        context, model = self.context, self.context.model
        rows, inner = model.layout.rows, context.expectation.inner
        terms = (context.statistics.unless_by_row(term) for term in context.terms)
        marks = (find_calls(term.body, "row") for term in terms if is_local(term.body))
        in_one_row = all([index.size for mark in own for index in mark.operands] == [rows] for own in marks)
        is_cut = (
            in_one_row
            and not (context.keeps_rows or model.layout.has_sequences or model.layout.parents)
            and all(latent.shape[:1] == (rows,) and count for latent, count in inner.plates.items())
            and not any(rows in t.shape[t.role != "param" :] for t in model.tensors.values())
            and not any(_needs_all_rows(f, (rows,)) for f in model.factors if f.plate_over(rows))
        )
        return replace(super()._methods, cuts_rows=is_cut)


def _parameters(terms: Sequence[Term]) -> set[str]:
    used = (tensor for term in terms for tensor in tensors(term.body))
    return {tensor.name for tensor in used if tensor.role == "param" and not is_moment(tensor)}


def _sum_function(context: Context, terms: Sequence[Term], what: str, name: str) -> str:
    compiler = m_step.reader(context)
    (value,) = m_step.evaluated(context, compiler, [(context.statistics.express(terms), ())])
    return function_of(compiler, name, (STATS, PARAMS), f"The expected terms that hold {what}.", value)


def _slope_function(context: Context, terms: Sequence[Term], by: Tensor, name: str) -> str:
    compiler, cell = m_step.reader(context), generic(by)
    slopes = differentiate(context.statistics.express(terms), cell)
    (slope,) = m_step.evaluated(context, compiler, [(slopes, cell.indices)])
    summary = "The expected log joint for each state of each copy, given the other copies."
    return function_of(
        compiler, name, (STATS, PARAMS), summary, runtime("spread", slope, compiler.shape(cell.indices))
    )


def _certain_function(context: MeanFieldContext, name: str) -> str:
    compiler, values = m_step.reader(context), {}
    with compiler.visitor(m_step.SAVED) as visit:
        for part in context.expectation.outer:
            stand_ins = {latent: stand_in(latent) for latent in part.plates}
            for moment in part.moments.found.values():
                body = S.Zero if DEVIATION in calls(moment.term.body) else moment.term.body
                body = with_tensors(body * row_weights(body, (), context.model), stand_ins)
                array = compiler.array(total(body, *moment.term.indices))
                values[moment.tensor.name] = compiler.full(array, moment.indices)
        visit.result = as_value(values)
    summary = "The moments of the outer factors, where each latent is certain to have a value."
    return function_of(compiler, name, (STATS, PARAMS), summary, runtime("over_all_rows", STATS, visit.name))


def _update_function(context: MeanFieldContext, part: Part, terms: Sequence[Term], name: str) -> str:
    compiler = m_step.reader(context)
    tree = Tree(compiler, context.expectation.plan_for(part, terms))
    arrays: dict[Tensor, Tensor] = {}
    values: dict[str, Value] = {}
    # The entropy is the log normaliser less the expected terms, whose moments it may be the first to need.
    expected = part.moments.averaged(terms)
    with compiler.visitor(m_step.SAVED) as visit:
        tree.up(tree.plan.rest)
        tree.down(weighted=True)
        for moment in part.moments.found.values():
            array = compiler.full(compiler.array(_expectation(tree, moment, arrays)), moment.indices)
            values[moment.tensor.name] = array = compiler.held(moment.tensor.name, array)
            arrays[moment.tensor] = compiler.named(array).tensor
        parts = [Term(tree.concrete(term.body), term.indices) for term in tree.plan.rest]
        for term in swapped(expected, arrays):
            weights = row_weights(term.body, (), context.model)
            parts.append(Term(-term.body * weights, term.indices))
        visit.result = as_value((values, _along(compiler, parts, context.axis_of(part))))
    summary = f"The moments and the entropy of {part.name}, given the other factors."
    return function_of(compiler, name, (STATS, PARAMS), summary, runtime("over_all_rows", STATS, visit.name))


def _expectation(tree: Tree, moment: Moment, means: dict[Tensor, Tensor]) -> Expr:
    term = Term(with_tensors(with_deviations_written_out(moment.term.body), means), moment.term.indices)
    posterior = tree.first(term.body)
    assert posterior is not None and not tree.needs_windows(term.body), (
        "an outer chain has varying transitions"
    )
    weighted = posterior.node.expect(tree, posterior, tree.local(term, posterior))
    if term.indices:
        return weighted
    model, cell = tree.compiler.model, elements(term.body, posterior.node.latents.__contains__)[0]
    copy = [
        index for index in moment.indices if index.size in cell.tensor.shape[: len(posterior.node.plates)]
    ]
    return call("group", weighted) / row_weights(row_mark(copy[:1], model), (), model)


def _along(compiler: Compiler, terms: Sequence[Term], axis: Axis | None) -> Value:
    """Their sum, for each place on the axis. What has no place there is shared equally."""
    if axis is None:
        return compiler.array(Add(*(term.expr for term in terms)))
    unit, parts = Index(axis, Serial.UNIT), []
    for term in terms:
        own = next((index for index in term.indices if index.size == axis), None)
        share = apply("eq", own, unit) if own else 1 / compiler.named(compiler.size(axis))
        parts.append(total(share * term.body, *term.indices))
    return compiler.full(compiler.array(Add(*parts)), [unit])


def _describe_function(context: MeanFieldContext, part: Part, terms: Sequence[Term], name: str) -> str:
    compiler = m_step.reader(context)
    tree = Tree(compiler, context.expectation.plan_for(part, terms))
    topics: Topics = {topic: {} for topic in TOPICS}
    with compiler.visitor(m_step.SAVED) as visit:
        tree.up(tree.plan.rest)
        tree.down(weighted=False)
        for posterior in tree.computed:
            _report(tree, posterior, topics)
        visit.result = as_value({topic: as_value(found) for topic, found in topics.items() if found})
    arguments, result = (STATS, PARAMS, ir.name("kind")), runtime("over_all_rows", STATS, visit.name)
    return function_of(compiler, name, arguments, f"What {part.name} says of its latents.", result)
