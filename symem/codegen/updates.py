"""The function of each step of the M-step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from sympy import Expr, sqrt

from symem.algebra.calculus import differentiate
from symem.algebra.construct import rewrite
from symem.algebra.nodes import (
    Tensor,
    call,
    calls,
    find_calls,
    has_params,
    is_call,
    tensors,
)
from symem.algebra.terms import Term
from symem.codegen.compiler import Compiler
from symem.codegen.context import Context
from symem.codegen.m_step import Wanted, evaluated, expressed, reader
from symem.codegen.program import Operand, list_of, tuple_of
from symem.codegen.scalars import with_finite_factors
from symem.codegen.shearing import sheared
from symem.maximization.blocks import Block, block_of, holding, scaled
from symem.maximization.steps import CovarianceStep, LinearStep, NumericStep, ScalarStep, SimplexStep, Step
from symem.runtime.layout import Domain, Variable

ARGUMENTS = "stats, params, free"
SOFTNESS = Tensor(Variable("softness", "softness", (), Domain("positive", 0)))[()]


def update_functions(context: Context, step: Step, summary: str, may_be_held: bool) -> tuple[str, list[str]]:
    """The name of the function that returns the step's new values by name, and all the functions it takes."""
    name = context.function_names.new("_".join(["update", *(param.name for param in step.block.params)]))
    compiler = reader(context)
    helpers: list[str] = []
    if isinstance(step, SimplexStep | CovarianceStep | ScalarStep):
        result = compiler.by_name({step.block.params[0]: _formula(context, compiler, step)})
    elif isinstance(step, LinearStep):
        result = _linear(context, compiler, step.reduced)
        if may_be_held and step.reduced.batch != step.block.batch:
            full, whole = reader(context), context.function_names.new(f"{name}_partly_held")
            reason = "The same where elements are held, so that the precision matrix no longer cancels."
            unreduced = _linear(context, full, step.block)
            helpers.append(full.program.function(whole, ARGUMENTS, reason, unreduced))
            names = (name for param in step.block.params for name in context.model.members(param))
            held = " or ".join(f"{name!r} in free" for name in names)
            compiler.program.open_with(f"if {held}:\n    return {whole}({ARGUMENTS})")
    else:
        assert isinstance(step, NumericStep)
        result = _newton(context, compiler, step, name, helpers)
    return name, [compiler.program.function(name, ARGUMENTS, summary, result), *helpers]


def _settled(compiler: Compiler, param: Tensor, value: str) -> str:
    old, mask = compiler.source(param).code, f"free.get({param.name!r})"
    if param.name in compiler.model.layout.packed:
        mask = f"{_unknown(compiler, param)}.mask(params, free)"
    return f"clip({value}, {old}, {compiler.domain(param)}, {mask})"


def _formula(context: Context, compiler: Compiler, step: SimplexStep | CovarianceStep | ScalarStep) -> str:
    (cell,) = step.block.elements
    param, old, axes = cell.tensor, compiler.source(cell.tensor).code, cell.indices
    ending = f"{old}, free.get({param.name!r})"

    def arguments(**sums: Wanted) -> str:
        wanted = {name: (expressed(context, terms), own) for name, (terms, own) in sums.items()}
        return ", ".join(_named_sums(context, compiler, wanted))

    if isinstance(step, SimplexStep):
        return f"on_simplex({arguments(counts=(step.counts, axes))}, {ending})"
    if isinstance(step, CovarianceStep):
        sums = arguments(scatter=(step.scatter, axes), count=(step.count, axes[:-2]))
        return f"as_covariance({sums}, {ending})"
    constant, linear, *quadratic = step.coefficients
    if step.kernel == "angle":
        sums = arguments(sine=(constant, axes), cosine=(linear, axes))
        return _settled(compiler, param, f"nearest_angle({sums}, {old}, {compiler.domain(param)})")
    if quadratic:
        root = f"downward_root({arguments(a=(quadratic[0], axes), b=(linear, axes), c=(constant, axes))})"
    else:
        root = f"ratio({arguments(top=(constant, axes), bottom=(scaled(linear, -1), axes))})"
    if step.kernel == "exp":
        root = f"log_of_root({root}, {float(step.rate)}, {old})"
    elif step.kernel == "log":
        root = f"np.exp({root})"
    elif step.rate != 1:
        root = f"np.maximum({root}, 0) ** {float(1 / step.rate)}"
    return _settled(compiler, param, root)


def _named_sums(context: Context, compiler: Compiler, wanted: Mapping[str, Wanted]) -> list[str]:
    arrays = evaluated(context, compiler, list(wanted.values()))
    return [compiler.held(name, array).code for name, array in zip(wanted, arrays, strict=True)]


def _own_terms(context: Context, block: Block) -> list[Term]:
    return holding(expressed(context, block.terms), block.params)


def _linear(context: Context, compiler: Compiler, block: Block) -> str:
    """One step of Newton's method, which is exact. Taken from the old values, it keeps its accuracy."""
    terms = _own_terms(context, block)
    if block.is_scalar:
        (cell,) = block.elements
        gradient = differentiate(terms, cell)
        curvature = scaled(differentiate(gradient, cell), -1)
        wanted = {"slope": (gradient, cell.indices), "curvature": (curvature, cell.indices)}
        move = f"ratio({', '.join(_named_sums(context, compiler, wanted))})"
        new = _settled(compiler, cell.tensor, f"{compiler.source(cell.tensor).code} + {move}")
        return compiler.by_name({cell.tensor: new})
    terms, shear = sheared(compiler, block, terms)
    _, slopes, hessian = _derivatives(context, compiler, block, terms, with_value=False)
    code = f"solve_linear({_unknowns(compiler, block)}, params, {slopes}, {hessian}, free{shear})"
    return _by_name(compiler, block, code)


def _newton(context: Context, compiler: Compiler, step: NumericStep, name: str, helpers: list[str]) -> str:
    centred = [Term(context.statistics.centred(term.body), term.indices) for term in step.margins]
    block = block_of([*context.terms, *centred], step.block.params)
    terms, margins = _apart_from_margins(block.terms)
    terms = _own_terms(context, replace(block, terms=tuple(terms)))
    arguments, options = "stats, params", ""
    if any(_is_kink(node, block) for term in terms for node in find_calls(term.body, "abs")):
        terms = [_softened(term, block) for term in terms]
        arguments, options = "stats, params, softness", ", kinked=True"
    owner = context.compiler("data") if margins else compiler  # the function that needs the shear
    both, shear = sheared(owner, block, terms + margins)
    terms, margins = _apart_from_margins(both)

    def functions(terms: Sequence[Term], name: str, arguments: str, summary: str) -> str:
        """Writes one for the sum and one for its derivatives, and binds their first argument."""
        source, bound = arguments.partition(",")[0], []
        for word, text in (("value", summary), ("derivatives", "Their value, gradient and Hessian.")):
            inner = reader(context) if source == "stats" else context.compiler(source)
            inner.loaders["softness"] = lambda tensor: Operand("softness", varies=True)
            if word == "value":
                result = evaluated(context, inner, [(terms, block.batch)])[0].code
            else:
                result = tuple_of(_derivatives(context, inner, block, terms, with_value=True))
            function = context.function_names.new(f"{name}_{word}")
            helpers.append(inner.program.function(function, arguments, text, result))
            bound.append(f"partial({function}, {source})")
        return ", ".join(bound)

    of_q = functions(terms, name, arguments, "The terms of Q that hold the unknowns.")
    if not margins:
        return _by_name(
            compiler, block, f"maximize({_unknowns(compiler, block)}, params, {of_q}, free{shear}{options})"
        )
    within, summary = context.function_names.new(f"{name}_margins"), "What must not become negative."
    of_margins = functions(margins, within, "data, params, penalty", "The sum of a penalty on each margin.")
    helpers.append(
        owner.program.function(
            within, "data", summary, f"Margins({_unknowns(compiler, block)}, {of_margins}{shear})"
        )
    )
    context.margins.append(within)
    return _by_name(compiler, block, f"maximize_within({within}(stats.data), params, {of_q}, free{options})")


def _apart_from_margins(terms: Sequence[Term]) -> tuple[list[Term], list[Term]]:
    margins = [term for term in terms if "penalty" in calls(term.body)]
    return [term for term in terms if term not in margins], margins


def _is_kink(node: Expr, block: Block) -> bool:
    return is_call(node, "abs") and not tensors(node).isdisjoint(block.params)


def _softened(term: Term, block: Block) -> Term:
    def change(node: Expr) -> Expr:
        if _is_kink(node, block):
            return sqrt(call("group", call("group", node.operands[0]) ** 2 + SOFTNESS**2))
        return node

    return Term(rewrite(term.body, change, has_params), term.indices)


def _by_name(compiler: Compiler, block: Block, code: str) -> str:
    values = compiler.program.parts([f"new_{param.name}" for param in block.params], code)
    return compiler.by_name({param: value.code for param, value in zip(block.params, values, strict=True)})


def _unknowns(compiler: Compiler, block: Block) -> str:
    return list_of(
        _unknown(compiler, c.tensor, tuple(map(c.indices.index, block.batch))) for c in block.elements
    )


def _unknown(compiler: Compiler, param: Tensor, batch: tuple[int, ...] = ()) -> str:
    options = f", batch={batch}" * bool(batch)
    options += f", members=LAYOUT.packed[{param.name!r}]" * (param.name in compiler.model.layout.packed)
    return f"Unknown({param.name!r}, {compiler.domain(param)}{options})"


def _derivatives(
    context: Context, compiler: Compiler, block: Block, terms: Sequence[Term], with_value: bool
) -> list[str]:
    """Code for the value, the list of gradients and the lower triangle of the Hessian's blocks."""
    slopes: list[Wanted] = []
    curvatures: list[Wanted] = []
    for place, cell in enumerate(block.elements):
        slope = differentiate(terms, cell)
        slopes.append((with_finite_factors(slope), block.axes_of(cell)))
        for other in map(block.other_element, block.elements[: place + 1]):
            curvatures.append((with_finite_factors(differentiate(slope, other)), block.axes_of(cell, other)))
    wanted = [(terms if with_value else (), block.batch), *slopes, *curvatures]
    value, *arrays = evaluated(context, compiler, wanted)
    codes = iter(array.code for array in arrays)
    gradient = list_of(islice(codes, len(slopes)))
    hessian = list_of([list_of(islice(codes, row + 1)) for row in range(len(slopes))])
    return [
        compiler.held("value", value).code,
        compiler.emit("gradient", gradient, inline=False).code,
        compiler.emit("hessian", hessian, inline=False).code,
    ]
