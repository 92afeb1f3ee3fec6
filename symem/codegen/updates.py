"""The function of each step of the M-step."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from sympy import Add, Expr, sqrt

from symem.algebra.calculus import differentiate
from symem.algebra.construct import rewrite, substitute
from symem.algebra.nodes import (
    Element,
    Index,
    Tensor,
    call,
    calls,
    elements,
    find,
    free_indices,
    has_params,
    is_call,
    tensors,
)
from symem.algebra.terms import Term, sum_of
from symem.codegen.compiler import Compiler
from symem.codegen.context import Context
from symem.codegen.m_step import Wanted, evaluated, expressed, reader
from symem.codegen.program import Operand, tuple_of
from symem.maximization.blocks import Block, block_of, holding, scaled
from symem.maximization.shapes import other_element
from symem.maximization.steps import CovarianceStep, LinearStep, ScalarStep, SimplexStep, Step
from symem.runtime.layout import Domain, Variable

ARGUMENTS = "stats, params, free"
SOFTNESS = Tensor(Variable("softness", "softness", (), Domain("positive", 0)))[()]


def update_functions(context: Context, step: Step, summary: str, may_be_held: bool) -> tuple[str, list[str]]:
    """The name of the function that returns the step's new values by name, and all the functions it takes."""
    name = context.function_names.new("_".join(["update", *(param.name for param in step.block.params)]))
    compiler = reader(context)
    helpers: list[str] = []
    if isinstance(step, SimplexStep | CovarianceStep | ScalarStep):
        result = _one(step.block, _formula(context, compiler, step))
    elif isinstance(step, LinearStep):
        result = _linear(context, compiler, step.reduced)
        if may_be_held and step.reduced.batch != step.block.batch:
            full, whole = reader(context), context.function_names.new(f"{name}_partly_held")
            reason = "The same where elements are held, so that the precision matrix no longer cancels."
            helpers.append(
                full.program.function(whole, ARGUMENTS, reason, _linear(context, full, step.block))
            )
            held = " or ".join(f"{param.name!r} in free" for param in step.block.params)
            compiler.program.open_with(f"if {held}:\n    return {whole}({ARGUMENTS})")
    else:
        result = _newton(context, compiler, step.block, name, helpers)
    return name, [compiler.program.function(name, ARGUMENTS, summary, result), *helpers]


def _one(block: Block, code: str) -> str:
    return f"{{{block.params[0].name!r}: {code}}}"


def _settled(compiler: Compiler, param: Tensor, value: str) -> str:
    return (
        f"settle({value}, {compiler.source(param).code}, DOMAINS[{param.name!r}], free.get({param.name!r}))"
    )


def _formula(context: Context, compiler: Compiler, step: SimplexStep | CovarianceStep | ScalarStep) -> str:
    (cell,) = step.block.elements
    param, old = cell.tensor, compiler.source(cell.tensor).code
    ending = f"{old}, free.get({param.name!r})"

    def arrays(names: Sequence[str], *wanted: Wanted) -> list[str]:
        sums = evaluated(context, compiler, [(expressed(context, terms), axes) for terms, axes in wanted])
        return [compiler.held(name, operand).code for name, operand in zip(names, sums, strict=False)]

    if isinstance(step, SimplexStep):
        return f"on_simplex({arrays(['counts'], (step.counts, cell.indices))[0]}, {ending})"
    if isinstance(step, CovarianceStep):
        scatter, count = arrays(
            ["scatter", "count"], (step.scatter, cell.indices), (step.count, cell.indices[:-2])
        )
        return f"as_covariance({scatter}, {count}, {ending})"
    constant, linear, *quadratic = step.coefficients
    if step.kernel == "angle":
        sine, cosine = arrays(["sine", "cosine"], (constant, cell.indices), (linear, cell.indices))
        return _settled(compiler, param, f"nearest_angle({sine}, {cosine}, {old}, DOMAINS[{param.name!r}])")
    if quadratic:
        root = "downward_root({}, {}, {})".format(
            *arrays("abc", *((c, cell.indices) for c in step.coefficients[::-1]))
        )
    else:
        root = "ratio({}, {})".format(
            *arrays(["top", "bottom"], (constant, cell.indices), (scaled(linear, -1), cell.indices))
        )
    if step.kernel == "exp":
        root = f"log_of_root({root}, {float(step.rate)}, {old})"
    elif step.kernel == "log":
        root = f"np.exp({root})"
    elif step.rate != 1:
        root = f"np.maximum({root}, 0) ** {float(1 / step.rate)}"
    return _settled(compiler, param, root)


def _own_terms(context: Context, block: Block) -> list[Term]:
    return holding(expressed(context, block.terms), block.params)


def _linear(context: Context, compiler: Compiler, block: Block) -> str:
    """One step of Newton's method, which is exact. Taken from the old values, it keeps its accuracy."""
    terms = _own_terms(context, block)
    if block.is_scalar:
        (cell,) = block.elements
        gradient = differentiate(terms, cell)
        sums = evaluated(
            context,
            compiler,
            [(gradient, cell.indices), (scaled(differentiate(gradient, cell), -1), cell.indices)],
        )
        slope, curvature = (
            compiler.held(*pair).code for pair in zip(("slope", "curvature"), sums, strict=True)
        )
        return _one(
            block,
            _settled(
                compiler, cell.tensor, f"{compiler.source(cell.tensor).code} + ratio({slope}, {curvature})"
            ),
        )
    terms, shear = _sheared(compiler, block, terms)
    _, gradient_code, hessian = _derivatives(context, compiler, block, terms, with_value=False)
    return _by_name(
        compiler, block, f"solve_linear({_unknowns(block)}, params, {gradient_code}, {hessian}, free{shear})"
    )


def _newton(context: Context, compiler: Compiler, block: Block, name: str, helpers: list[str]) -> str:
    block = block_of(context.terms, block.params)
    terms = _own_terms(context, block)
    kinked = any(not tensors(node).isdisjoint(block.params) for t in terms for node in find(t.body, _is_abs))
    terms, shear = _sheared(compiler, block, [_softened(term, block) for term in terms] if kinked else terms)
    arguments, names = "stats, params" + ", softness" * kinked, []
    for word, summary in (
        ("value", "The terms of Q that hold the unknowns."),
        ("derivatives", "Their value, gradient and Hessian."),
    ):
        inner = reader(context)
        inner.loaders["softness"] = lambda tensor: Operand("softness", varies=True)
        if word == "value":
            result = evaluated(context, inner, [(terms, block.batch)])[0].code
        else:
            result = tuple_of(_derivatives(context, inner, block, terms, with_value=True))
        names.append(context.function_names.new(f"{name}_{word}"))
        helpers.append(inner.program.function(names[-1], arguments, summary, result))
    functions = ", ".join(f"partial({function}, stats)" for function in names)
    return _by_name(
        compiler,
        block,
        f"maximize({_unknowns(block)}, params, {functions}, free{shear}{', kinked=True' * kinked})",
    )


def _is_abs(node: Expr) -> bool:
    return is_call(node, "abs")


def _softened(term: Term, block: Block) -> Term:
    def change(node: Expr) -> Expr:
        if _is_abs(node) and not tensors(node).isdisjoint(block.params):
            return sqrt(call("group", call("group", node.operands[0]) ** 2 + SOFTNESS**2))
        return node

    return Term(rewrite(term.body, change, has_params), term.indices)


def _by_name(compiler: Compiler, block: Block, code: str) -> str:
    values = compiler.program.assign(
        [f"new_{p.name}" for p in block.params], code + "[0]" * (len(block.params) == 1), []
    )
    return (
        "{"
        + ", ".join(f"{p.name!r}: {value.code}" for p, value in zip(block.params, values, strict=True))
        + "}"
    )


def _rest(cell: Element, block: Block) -> tuple[Index, ...]:
    return tuple(index for index in cell.indices if index not in block.batch)


def _unknowns(block: Block) -> str:
    def unknown(cell: Element) -> str:
        batch = tuple(cell.indices.index(index) for index in block.batch)
        return (
            f"Unknown({cell.tensor.name!r}, DOMAINS[{cell.tensor.name!r}]{f', batch={batch}' * bool(batch)})"
        )

    return f"[{', '.join(map(unknown, block.elements))}]"


def _derivatives(
    context: Context, compiler: Compiler, block: Block, terms: Sequence[Term], with_value: bool
) -> list[str]:
    """Code for the value, the list of gradients and the lower triangle of the Hessian's blocks."""
    gradients = [differentiate(terms, cell) for cell in block.elements]
    wanted: list[Wanted] = [(terms if with_value else (), block.batch)]
    wanted += [
        (g, (*block.batch, *_rest(cell, block))) for g, cell in zip(gradients, block.elements, strict=True)
    ]
    for place, (gradient, cell) in enumerate(zip(gradients, block.elements, strict=True)):
        for other in (other_element(earlier, block) for earlier in block.elements[: place + 1]):
            wanted.append(
                (differentiate(gradient, other), (*block.batch, *_rest(cell, block), *_rest(other, block)))
            )
    codes = iter(operand.code for operand in evaluated(context, compiler, wanted))
    value, gradient_code = next(codes), ", ".join(next(codes) for _ in gradients)
    hessian = ", ".join(
        f"[{', '.join(next(codes) for _ in range(row + 1))}]" for row in range(len(gradients))
    )
    lists = (
        compiler.emit(hint, f"[{code}]", inline=False).code
        for hint, code in (("gradient", gradient_code), ("hessian", hessian))
    )
    return [value, *lists]


def _sheared(compiler: Compiler, block: Block, terms: Sequence[Term]) -> tuple[list[Term], str]:
    """Solves for the level at the centre in place of an intercept, so that no offset spoils the system.

    Gives the terms with the slopes frozen inside each such level, and the argument that tells the solver.
    """
    entries, result = [], list(terms)
    for place, cell in enumerate(block.elements):
        level = _level_of(cell, result, block)
        if level is None:
            continue
        slopes = [c for c in block.elements if c.tensor in tensors(level) and _is_slope(c.tensor, level)]
        for slope in slopes:
            other = other_element(slope, block)
            shear = sum_of(differentiate([Term(level.operands[0])], other))
            axes = (*block.batch, *_rest(cell, block), *_rest(other, block))
            array = compiler.aligned(compiler.array(shear), axes, exact=True)
            entries.append(f"({place}, {block.elements.index(slope)}): {array.code}")
        if slopes:
            freeze = partial(_frozen, intercept=cell.tensor, slopes=[slope.tensor for slope in slopes])
            result = [Term(rewrite(term.body, freeze, has_params), term.indices) for term in result]
    return result, f", shear={{{', '.join(entries)}}}" if entries else ""


def _levels(expr: Expr, param: Tensor) -> list[Expr]:
    return find(expr, lambda node: is_call(node, "level") and param in tensors(node))


def _level_of(cell: Element, terms: Sequence[Term], block: Block) -> Expr | None:
    """The one level in which a parameter occurs, as its intercept and nowhere else, at the generic cell."""
    param, found = cell.tensor, set()
    for term in terms:
        levels = _levels(term.body, param)
        if param in tensors(term.body.xreplace(dict.fromkeys(levels, SOFTNESS))):
            return None
        for level in levels:
            own = elements(level, param.__eq__)
            indices = own[0].indices
            plain = len(set(indices)) == len(indices) and set(indices) == free_indices(level)
            if (
                len(own) > 1
                or own[0] not in Add.make_args(level.operands[0])
                or not plain
                or "frozen" in calls(level)
            ):
                return None
            found.add(substitute(level, dict(zip(indices, cell.indices, strict=True))))
    return found.pop() if len(found) == 1 else None


def _is_slope(param: Tensor, level: Expr) -> bool:
    return not any(
        isinstance(part, Element) and part.tensor == param for part in Add.make_args(level.operands[0])
    )


def _frozen(node: Expr, intercept: Tensor, slopes: Sequence[Tensor]) -> Expr:
    if not is_call(node, "level") or intercept not in tensors(node):
        return node
    parts = Add.make_args(node.operands[0])
    still = [part for part in parts if not tensors(part).isdisjoint(slopes)]
    return call("level", Add(*(part for part in parts if part not in still), call("frozen", Add(*still))))
