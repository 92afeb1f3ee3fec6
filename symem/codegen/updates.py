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
from symem.codegen.context import Context, function_of
from symem.codegen.curvatures import Curvature, curvature, packing
from symem.codegen.m_step import Wanted, evaluated, expressed, reader
from symem.codegen.shearing import sheared
from symem.maximization.blocks import Block, block_of, holding, scaled
from symem.maximization.steps import (
    ConstrainedStep,
    CovarianceStep,
    LinearStep,
    NumericStep,
    ScalarStep,
    SimplexStep,
    Step,
)
from symem.program import values as ir
from symem.program.compiler import Compiler
from symem.program.regions import EarlyReturn
from symem.program.scalars import with_finite_factors
from symem.program.values import (
    DATA,
    FREE,
    PARAMS,
    STATS,
    Value,
    as_value,
    folded,
    mapped,
    runtime,
)
from symem.runtime.layout import Domain, Variable

ARGUMENTS = STATS, PARAMS, FREE
SOFTNESS = Tensor(Variable("softness", "softness", (), Domain("positive", 0)))[()]


def update_functions(context: Context, step: Step, summary: str) -> tuple[str, list[str]]:
    """The name of the function that returns the step's new values by name, and all the functions it takes."""
    name = context.function_names.new("_".join(["update", *(param.name for param in step.block.params)]))
    compiler = reader(context)
    helpers: list[str] = []
    if isinstance(step, SimplexStep | CovarianceStep | ScalarStep):
        result = compiler.by_name({step.block.params[0]: _formula(context, compiler, step)})
    elif isinstance(step, ConstrainedStep):
        result = compiler.by_name({step.block.params[0]: _constrained(context, compiler, step)})
    elif isinstance(step, LinearStep):
        result = _linear(context, compiler, step.reduced)
        if step.reduced.batch != step.block.batch:
            full, whole = reader(context), context.function_names.new(f"{name}_partly_held")
            reason = "The same where elements are held, so that the precision matrix no longer cancels."
            unreduced = _linear(context, full, step.block)
            helpers.append(function_of(full, whole, ARGUMENTS, reason, unreduced))
            names = (name for param in step.block.params for name in context.model.members(param))
            held = folded("either", (mapped("contains", FREE, name) for name in names))
            compiler.program.open_with(EarlyReturn(held, runtime(whole, *ARGUMENTS)))
    else:
        assert isinstance(step, NumericStep)
        result = _newton(context, compiler, step, name, helpers)
    return name, [function_of(compiler, name, ARGUMENTS, summary, result), *helpers]


def _clipped(compiler: Compiler, param: Tensor, value: Value) -> Value:
    mask = FREE.method("get", param.name)
    if param.name in compiler.model.layout.packed:
        mask = _unknown(compiler, param).method("mask", PARAMS, FREE)
    return runtime("clip", value, compiler.source(param), compiler.domain(param), mask)


def _formula(context: Context, compiler: Compiler, step: SimplexStep | CovarianceStep | ScalarStep) -> Value:
    (cell,) = step.block.elements
    param, old, axes = cell.tensor, compiler.source(cell.tensor), cell.indices
    mask = FREE.method("get", param.name)

    def sums(**wanted: Wanted) -> list[Value]:
        return _named_sums(
            context, compiler, {n: (expressed(context, t), own) for n, (t, own) in wanted.items()}
        )

    if isinstance(step, SimplexStep):
        arguments = *sums(counts=(step.counts, axes)), old, mask
        if param.name in context.model.layout.tables:
            return runtime("on_sparse_simplex", *arguments, runtime("domain_in", compiler.data, param.name))
        return runtime("on_simplex", *arguments)
    if isinstance(step, CovarianceStep):
        return runtime(
            "as_covariance", *sums(scatter=(step.scatter, axes), count=(step.count, axes[:-2])), old, mask
        )
    constant, linear, *quadratic = step.coefficients
    if step.kernel == "angle":
        both = sums(sine=(constant, axes), cosine=(linear, axes))
        return _clipped(compiler, param, runtime("nearest_angle", *both, old, compiler.domain(param)))
    if quadratic:
        root = runtime("downward_root", *sums(a=(quadratic[0], axes), b=(linear, axes), c=(constant, axes)))
    else:
        root = runtime("ratio", *sums(top=(constant, axes), bottom=(scaled(linear, -1), axes)))
    if step.kernel == "exp":
        root = runtime("log_of_root", root, float(step.rate), old)
    elif step.kernel == "log":
        root = runtime("np.exp", root)
    elif step.rate != 1:
        root = mapped("whole_power", runtime("np.maximum", root, 0), float(1 / step.rate))
    return _clipped(compiler, param, root)


def _constrained(context: Context, compiler: Compiler, step: ConstrainedStep) -> Value:
    (param,) = step.block.params
    wanted = {name: (expressed(context, own.terms), own.axes) for name, own in step.sums.items()}
    sums = _named_sums(context, compiler, wanted)
    if step.intercept is not None:
        sums = [runtime("about_means", *sums, FREE.method("get", step.intercept.name))]
    rate = [float(step.rate)] * (step.solver == "with_unit_product")
    return runtime(step.solver, *sums, compiler.source(param), FREE.method("get", param.name), *rate)


def _named_sums(context: Context, compiler: Compiler, wanted: Mapping[str, Wanted]) -> list[Value]:
    arrays = evaluated(context, compiler, list(wanted.values()))
    return [compiler.held(name, array) for name, array in zip(wanted, arrays, strict=True)]


def _own_terms(context: Context, block: Block) -> list[Term]:
    return holding(expressed(context, block.terms), block.params)


def _linear(context: Context, compiler: Compiler, block: Block) -> Value:
    """One step of Newton's method, which is exact. Taken from the old values, it keeps its accuracy."""
    terms = _own_terms(context, block)
    if block.is_scalar:
        (cell,) = block.elements
        gradient = differentiate(terms, cell)
        curvature = scaled(differentiate(gradient, cell), -1)
        wanted = {"slope": (gradient, cell.indices), "curvature": (curvature, cell.indices)}
        move = runtime("ratio", *_named_sums(context, compiler, wanted))
        new = _clipped(compiler, cell.tensor, mapped("add", compiler.source(cell.tensor), move))
        return compiler.by_name({cell.tensor: new})
    terms, shear = sheared(compiler, block, terms)
    _, slopes, hessian = _derivatives(context, compiler, block, terms, with_value=False)
    solved = runtime(
        "solve_linear", _unknowns(compiler, block), PARAMS, slopes, hessian, FREE, **shear, **packing(block)
    )
    return _by_name(compiler, block, solved)


def _newton(context: Context, compiler: Compiler, step: NumericStep, name: str, helpers: list[str]) -> Value:
    centred = [Term(context.statistics.centred(term.body), term.indices) for term in step.margins]
    block = block_of([*context.terms, *centred], step.block.params)
    terms, margins = _apart_from_margins(block.terms)
    terms = _own_terms(context, replace(block, terms=tuple(terms)))
    arguments, options, softness = [STATS, PARAMS], {}, ir.name("softness", varies=True)
    if any(_is_kink(node, block) for term in terms for node in find_calls(term.body, "abs")):
        terms = [_softened(term, block) for term in terms]
        arguments, options = [*arguments, softness], {"kinked": True}
    owner = context.compiler() if margins else compiler  # the function that needs the shear
    both, shear = sheared(owner, block, terms + margins)
    terms, margins = _apart_from_margins(both)

    def functions(terms: Sequence[Term], name: str, arguments: Sequence[Value], summary: str) -> list[Value]:
        """Writes one for the sum and one for its derivatives, and binds their first argument."""
        bound = []
        for word, text in (("value", summary), ("derivatives", "Their value, gradient and Hessian.")):
            inner = reader(context) if arguments[0] == STATS else context.compiler()
            inner.loaders["softness"] = lambda tensor: softness
            if word == "value":
                (result,) = evaluated(context, inner, [(terms, block.batch)])
            else:
                result = as_value(_derivatives(context, inner, block, terms, with_value=True))
            function = context.function_names.new(f"{name}_{word}")
            helpers.append(function_of(inner, function, arguments, text, result))
            bound.append(runtime("partial", ir.name(function), arguments[0]))
        return bound

    unknowns = _unknowns(compiler, block)
    of_q = functions(terms, name, arguments, "The terms of Q that hold the unknowns.")
    if not margins:
        return _by_name(
            compiler,
            block,
            runtime("maximize", unknowns, PARAMS, *of_q, FREE, **shear, **options, **packing(block)),
        )
    within, summary = context.function_names.new(f"{name}_margins"), "What must not become negative."
    of_margins = functions(
        margins, within, (DATA, PARAMS, ir.name("penalty")), "The sum of a penalty on each margin."
    )
    helpers.append(
        function_of(owner, within, (DATA,), summary, runtime("Margins", unknowns, *of_margins, **shear))
    )
    context.margins.append(within)
    own = runtime(within, STATS.attribute("data"))
    return _by_name(compiler, block, runtime("maximize_within", own, PARAMS, *of_q, FREE, **options))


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


def _by_name(compiler: Compiler, block: Block, solved: Value) -> Value:
    values = compiler.program.parts([f"new_{param.name}" for param in block.params], solved)
    return compiler.by_name(dict(zip(block.params, values, strict=True)))


def _unknowns(compiler: Compiler, block: Block) -> list[Value]:
    return [_unknown(compiler, c.tensor, tuple(map(c.indices.index, block.batch))) for c in block.elements]


def _unknown(compiler: Compiler, param: Tensor, batch: tuple[int, ...] = ()) -> Value:
    options: dict[str, object] = {"batch": batch} if batch else {}
    options |= {"members": compiler.members(param)} if param.name in compiler.model.layout.packed else {}
    return runtime("Unknown", param.name, compiler.domain(param), **options)


def _derivatives(
    context: Context, compiler: Compiler, block: Block, terms: Sequence[Term], with_value: bool
) -> tuple[Value, ...]:
    """The value, the list of gradients and the lower triangle of the Hessian's blocks."""
    slopes: list[Wanted] = []
    curvatures: list[Curvature] = []
    for place, cell in enumerate(block.elements):
        slope = differentiate(terms, cell)
        slopes.append((with_finite_factors(slope), block.axes_of(cell)))
        for other in map(block.other_element, block.elements[: place + 1]):
            curvatures.append(curvature(with_finite_factors(differentiate(slope, other)), block, cell, other))
    wanted = [(terms if with_value else (), block.batch), *slopes, *((c.terms, c.stored) for c in curvatures)]
    value, *arrays = evaluated(context, compiler, wanted)
    blocks = (
        each.value(compiler, array) for each, array in zip(curvatures, arrays[len(slopes) :], strict=True)
    )
    hessian = [list(islice(blocks, row + 1)) for row in range(len(slopes))]
    named = {"value": value, "gradient": arrays[: len(slopes)], "hessian": hessian}
    return tuple(compiler.held(hint, as_value(part)) for hint, part in named.items())
