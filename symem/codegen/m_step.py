"""The functions that read statistics: one update for each step, Q and its gradient."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sympy import Add, Expr, Mul

from symem.algebra.calculus import apart_from, differentiate, generic
from symem.algebra.construct import apply, total
from symem.algebra.nodes import Index, call, has_params, is_local
from symem.algebra.terms import Term, sum_of
from symem.codegen.compiler import Compiler
from symem.codegen.context import Context
from symem.codegen.program import Operand, tuple_of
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
    by_row = {
        place: local
        for place, (terms, _) in enumerate(wanted)
        if (local := sum_of(t for t in terms if is_local(t.body))) != 0
    }
    row_sums: dict[int, Expr] = {}
    if by_row:
        context.keeps_rows = True
        with compiler.nested(visit := compiler.program.names.new("visit"), "block, saved") as scope:
            parts = [compiler.array(expr) for expr in by_row.values()]
            scope.result = tuple_of([part.code for part in parts])
        code = f"stats.over_rows({visit})" + "[0]" * (len(parts) == 1)
        totals = compiler.program.assign(["over_rows"] * len(parts), code, [], varies=True)
        for place, part, summed in zip(by_row, parts, totals, strict=True):
            row_sums[place] = compiler.named(Operand(summed.code, part.axes, 0, True))
    sums = [
        sum_of(t for t in terms if not is_local(t.body)) + row_sums.get(p, 0)
        for p, (terms, _) in enumerate(wanted)
    ]
    return [
        compiler.aligned(compiler.array(expr), axes, exact=True)
        for expr, (_, axes) in zip(sums, wanted, strict=True)
    ]


def q_terms(context: Context) -> list[Term]:
    terms = [term for term in context.terms if has_params(term.body)]
    return [term for term in context.statistics.express(terms) if has_params(term.body)]


def value_function(context: Context, terms: Sequence[Term], name: str) -> str:
    compiler = reader(context)
    compiler.templates |= {"log": "floored(np.log({}))", "log1p": "floored(np.log1p({}))"}
    (value,) = evaluated(context, compiler, [(terms, ())])
    return compiler.program.function(
        name, "stats, params", "Q, without its terms that hold no parameter.", value.code
    )


def gradient_function(context: Context, terms: Sequence[Term], name: str) -> str:
    compiler, cells = reader(context), [generic(param) for param in context.model.of_role("param")]
    slopes = evaluated(
        context, compiler, [(differentiate(holding(terms, [c.tensor]), c), c.indices) for c in cells]
    )
    entries = (
        f"{c.tensor.name!r}: spread({s.code}, {compiler.shape(c.indices).code})"
        for c, s in zip(cells, slopes, strict=True)
    )
    return compiler.program.function(
        name, "stats, params", "The gradient of Q.", "{" + ", ".join(entries) + "}"
    )


def prior_function(context: Context, name: str) -> str | None:
    terms = [term for term in context.expectation.terms if not is_local(term.body)]
    compiler = context.compiler("data")
    value = compiler.array(sum_of(terms))
    return compiler.program.function(name, "data, params", "The log prior.", value.code) if terms else None


def fixes_function(context: Context, name: str) -> str | None:
    compiler, entries = context.compiler("data"), []
    for param in context.model.of_role("param"):
        cell, counts, values = generic(param), [], []
        for fix in context.model.of_kind("fix"):
            if fix.target is not None and fix.target.tensor == param:
                term = apart_from(
                    Term(call("fix", fix.guard, fix.value, fix.target), fix.plates), cell.indices
                )
                guard, value, target = term.body.operands
                here = guard * Mul(
                    *(apply("eq", a, b) for a, b in zip(target.indices, cell.indices, strict=True))
                )
                counts.append(total(here, *term.indices))
                values.append(total(here * value, *term.indices))
        if counts:
            parts = [
                compiler.full(compiler.array(Add(*sums)), cell.indices).code for sums in (values, counts)
            ]
            entries.append(
                f"{param.name!r}: fixed_values({param.name!r}, {', '.join(parts)}, DOMAINS[{param.name!r}])"
            )
    summary = "The elements that the spec fixes, with NaN for the others."
    return (
        compiler.program.function(name, "data", summary, "{" + ", ".join(entries) + "}") if entries else None
    )
