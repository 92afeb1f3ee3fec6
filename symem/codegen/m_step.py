"""The functions that read statistics: one update for each step, Q and its gradient."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from sympy import Add, Expr

from symem.algebra.calculus import differentiate, generic
from symem.algebra.construct import total
from symem.algebra.nodes import Index, Tensor, has_params, is_local
from symem.algebra.terms import Term, sum_of
from symem.codegen.context import Context, function_of
from symem.expectation.minorants import with_shares_written_out
from symem.expectation.statistics import DRAWS
from symem.maximization.blocks import holding
from symem.program import values as ir
from symem.program.compiler import Compiler
from symem.program.pairs import PairCompiler
from symem.program.regions import Assignment
from symem.program.scalars import with_finite_factors
from symem.program.values import (
    DATA,
    PARAMS,
    STATS,
    Value,
    as_value,
    runtime,
)
from symem.runtime.layout import Axis

SAVED, RECALL = (ir.name(word, depth=1, varies=True) for word in ("saved", "recall"))
Wanted = tuple[Sequence[Term], Sequence[Index]]  # a sum, and the axes that its array is to have


def reader(context: Context) -> PairCompiler:
    """A compiler for a function of `stats` and `params`."""
    compiler, stats = context.compiler(STATS.attribute("data")), replace(STATS, varies=True)

    def statistic(tensor: Tensor) -> Value:
        value = context.entry(compiler, stats.attribute("sums"), tensor)
        if len(tensor.shape) == 2 and context.model.layout.rows in tensor.shape:
            compiler.may_repeat.add(value)  # as the mask of a matrix with no missing cell does
        return value

    def count_draws(axis: Axis) -> Value | None:
        """Only the arrays that the E-step saved know how many values it took."""
        if not str(axis).startswith(DRAWS):
            return None
        tensor = next(each for each in context.statistics.definitions if axis in each.shape)
        place = compiler.storage(tensor).index(tensor.shape.index(axis))
        return compiler.source(tensor).attribute("shape")[place]

    compiler.measure = count_draws
    compiler.loaders["statistic"] = statistic
    compiler.loaders["anchor"] = partial(context.entry, compiler, stats.attribute("anchors"))
    compiler.loaders["saved"] = partial(context.entry, compiler, SAVED)
    compiler.loaders["old"] = lambda old: compiler.held(
        f"old_{old.name}", compiler.value_in(stats.attribute("params"), old)
    )
    return compiler


def expressed(context: Context, terms: Iterable[Term]) -> list[Term]:
    """Complete-data sums, in the statistics."""
    statistics = context.statistics
    return statistics.express(Term(statistics.centred(term.body), term.indices) for term in terms)


def evaluated(context: Context, compiler: Compiler, wanted: Sequence[Wanted]) -> list[Value]:
    """The sums. All their terms that need the rows share one pass over them."""
    local = [sum_of(term for term in terms if is_local(term.body)) for terms, _ in wanted]
    by_row = _row_sums(context, compiler, local)
    arrays = []
    for (terms, axes), of_rows in zip(wanted, by_row, strict=True):
        of_statistics = sum_of(term for term in terms if not is_local(term.body))
        arrays.append(compiler.aligned(compiler.array(of_statistics + of_rows), axes, exact=True))
    return arrays


def _row_sums(context: Context, compiler: Compiler, sums: Sequence[Expr]) -> list[Expr]:
    """For each sum over the rows, an element that stands for its value."""
    results, places = list(sums), [place for place, expr in enumerate(sums) if expr != 0]
    if not places:
        return results
    bounds = context.expectation.bounds
    has_stats = compiler.data != DATA
    context.keeps_rows |= has_stats
    by_window = has_stats and context.statistics.saves_by_window
    with compiler.visitor(*[RECALL if by_window else SAVED] * has_stats) as visit:
        if by_window:
            compiler.program.open_with(Assignment((SAVED,), RECALL()), depth=1)
            compiler.enter_window(compiler.held("window", SAVED["#rows"]))
        parts = tuple(compiler.array(with_shares_written_out(sums[place], bounds, "old")) for place in places)
        visit.result = as_value(parts)
    over_rows = STATS.method("over_rows", visit.name) if has_stats else compiler.over_blocks(visit)
    totals = compiler.program.parts(["over_rows"] * len(parts), over_rows)
    for place, part, summed in zip(places, parts, totals, strict=True):
        results[place] = compiler.named(summed.on(part.axes))
    return results


def q_terms(context: Context) -> list[Term]:
    terms = [term for term in context.terms if has_params(term.body)]
    return [term for term in context.statistics.express(terms) if has_params(term.body)]


def value_function(context: Context, terms: Sequence[Term], name: str) -> str:
    compiler = reader(context)
    compiler.variants = {"log": "floored_log", "log1p": "floored_log1p"}
    (value,) = evaluated(context, compiler, [(terms, ())])
    summary = "Q, without its terms that hold no parameter."
    return function_of(compiler, name, (STATS, PARAMS), summary, value)


def gradient_function(context: Context, terms: Sequence[Term], name: str) -> str:
    compiler, cells = reader(context), [generic(param) for param in context.model.of_role("param")]
    wanted = [
        (with_finite_factors(differentiate(holding(terms, [cell.tensor]), cell)), cell.indices)
        for cell in cells
    ]
    entries = {}
    for cell, slope in zip(cells, evaluated(context, compiler, wanted), strict=True):
        slope = compiler.held(f"by_{cell.tensor.name}", slope)
        entries[cell.tensor] = runtime("spread", slope, compiler.shape(cell.indices))
    return function_of(compiler, name, (STATS, PARAMS), "The gradient of Q.", compiler.by_name(entries))


def margins_function(context: Context, name: str) -> str | None:
    if not context.margins:
        return None
    result = [runtime(function, DATA) for function in context.margins]
    return function_of(context.compiler(), name, (DATA,), "The margins of each update.", result)


def prior_function(context: Context, name: str) -> str | None:
    terms = [term for term in context.expectation.terms if not is_local(term.body)]
    if not terms:
        return None
    compiler = context.compiler()
    value = compiler.array(sum_of(terms))
    return function_of(compiler, name, (DATA, PARAMS), "The log prior.", value)


def fixes_function(context: Context, name: str) -> str | None:
    compiler, model, entries = context.compiler(), context.expectation.written, {}
    for param in model.of_role("param"):
        cell = generic(param)
        fixes = [fix for fix in model.of_kind("fix") if fix.is_about(param)]
        if not fixes:
            continue
        fixes = [fix.at_cell(cell) for fix in fixes]
        values = Add(*(total(fix.guard * fix.value, *fix.plates) for fix in fixes))
        counts = Add(*(total(fix.guard, *fix.plates) for fix in fixes))
        sums, reached = (compiler.full(compiler.array(expr), cell.indices) for expr in (values, counts))
        entries[param.name] = runtime(
            "fixed_values", param.name, sums, reached, ir.name("DOMAINS")[param.name]
        )
    summary = "The elements that the spec fixes, with NaN for the others."
    return function_of(compiler, name, (DATA,), summary, entries) if entries else None
