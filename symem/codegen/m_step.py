"""The functions that read statistics: one update for each step, Q and its gradient."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sympy import Add, Expr

from symem.algebra.calculus import differentiate, generic
from symem.algebra.construct import total
from symem.algebra.nodes import Index, has_params, is_local
from symem.algebra.terms import Term, sum_of
from symem.codegen.compiler import Compiler
from symem.codegen.context import Context
from symem.codegen.program import Operand, dict_of, list_of, tuple_of
from symem.codegen.scalars import with_finite_factors
from symem.maximization.blocks import holding

Wanted = tuple[Sequence[Term], Sequence[Index]]  # a sum, and the axes that its array is to have


def reader(context: Context) -> Compiler:
    """A compiler for a function of `stats` and `params`."""
    compiler = context.compiler("stats.data")
    compiler.loaders["statistic"] = lambda tensor: context.entry(compiler, tensor, "stats.sums")
    compiler.loaders["anchor"] = lambda tensor: context.entry(compiler, tensor, "stats.anchors")
    compiler.loaders["saved"] = lambda tensor: context.entry(compiler, tensor, "saved", depth=1)
    return compiler


def expressed(context: Context, terms: Iterable[Term]) -> list[Term]:
    """Complete-data sums, in the statistics."""
    statistics = context.statistics
    return statistics.express(Term(statistics.centred(term.body), term.indices) for term in terms)


def evaluated(context: Context, compiler: Compiler, wanted: Sequence[Wanted]) -> list[Operand]:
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
    has_stats = compiler.data != "data"
    context.keeps_rows |= has_stats
    by_window = has_stats and context.statistics.saves_by_window
    arguments = "block, recall" if by_window else "block, saved" if has_stats else "block"
    with compiler.visitor(arguments) as (visit, scope):
        if by_window:
            compiler.program.open_with("saved = recall()", depth=1)
            compiler.enter_window(
                compiler.emit("window", "saved['#rows']", inline=False, depth=1, varies=True)
            )
        parts = [compiler.array(sums[place]) for place in places]
        scope.result = tuple_of([part.code for part in parts])
    code = f"stats.over_rows({visit})" if has_stats else f"data.total({visit}, width={compiler.width()})"
    totals = compiler.program.parts(["over_rows"] * len(parts), code, varies=True)
    for place, part, summed in zip(places, parts, totals, strict=True):
        results[place] = compiler.named(Operand(summed.code, part.axes, 0, True))
    return results


def q_terms(context: Context) -> list[Term]:
    terms = [term for term in context.terms if has_params(term.body)]
    return [term for term in context.statistics.express(terms) if has_params(term.body)]


def value_function(context: Context, terms: Sequence[Term], name: str) -> str:
    compiler = reader(context)
    compiler.templates |= {"log": "floored(np.log({}))", "log1p": "floored(np.log1p({}))"}
    (value,) = evaluated(context, compiler, [(terms, ())])
    summary = "Q, without its terms that hold no parameter."
    return compiler.program.function(name, "stats, params", summary, value.code)


def gradient_function(context: Context, terms: Sequence[Term], name: str) -> str:
    compiler, cells = reader(context), [generic(param) for param in context.model.of_role("param")]
    wanted = [
        (with_finite_factors(differentiate(holding(terms, [cell.tensor]), cell)), cell.indices)
        for cell in cells
    ]
    entries = {}
    for cell, slope in zip(cells, evaluated(context, compiler, wanted), strict=True):
        slope = compiler.held(f"by_{cell.tensor.name}", slope)
        entries[cell.tensor] = f"spread({slope.code}, {compiler.shape(cell.indices).code})"
    return compiler.program.function(name, "stats, params", "The gradient of Q.", compiler.by_name(entries))


def margins_function(context: Context, name: str) -> str | None:
    if not context.margins:
        return None
    result = list_of(f"{function}(data)" for function in context.margins)
    return context.compiler("data").program.function(name, "data", "The margins of each update.", result)


def prior_function(context: Context, name: str) -> str | None:
    terms = [term for term in context.expectation.terms if not is_local(term.body)]
    if not terms:
        return None
    compiler = context.compiler("data")
    value = compiler.array(sum_of(terms))
    return compiler.program.function(name, "data, params", "The log prior.", value.code)


def fixes_function(context: Context, name: str) -> str | None:
    compiler, model, entries = context.compiler("data"), context.expectation.written, {}
    for param in model.of_role("param"):
        cell = generic(param)
        fixes = [fix for fix in model.of_kind("fix") if fix.is_about(param)]
        if not fixes:
            continue
        fixes = [fix.at_cell(cell) for fix in fixes]
        values = Add(*(total(fix.guard * fix.value, *fix.plates) for fix in fixes))
        counts = Add(*(total(fix.guard, *fix.plates) for fix in fixes))
        sums, reached = (compiler.full(compiler.array(expr), cell.indices).code for expr in (values, counts))
        entries[param.name] = f"fixed_values({param.name!r}, {sums}, {reached}, DOMAINS[{param.name!r}])"
    summary = "The elements that the spec fixes, with NaN for the others."
    return compiler.program.function(name, "data", summary, dict_of(entries)) if entries else None
