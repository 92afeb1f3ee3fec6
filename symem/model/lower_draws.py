"""A distribution applied to a target: its log density and its support, with the arguments written in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite

from sympy import Add, Expr, Mul, Rational, S

from symem.algebra.bounds import is_nonnegative
from symem.algebra.conditions import truth
from symem.algebra.construct import apply, bind, size_value, total
from symem.algebra.nodes import Element, Index, call, has_params, range_of, roles
from symem.errors import Span, SpecError
from symem.language import syntax
from symem.model.declare import Declarations, resolve_call, signature
from symem.model.lower_arguments import is_declared_as, over_gaps, requirements
from symem.model.lower_expressions import Bindings, ExpressionLowering
from symem.model.remedies import with_index
from symem.model.values import Value, described, mismatch
from symem.runtime.axes import offset_axis, size_and_offset
from symem.runtime.layout import Axis, Domain, Variable


@dataclass(frozen=True)
class Density:
    plates: tuple[Index, ...]  # the target's leading axes, along which its draws are independent
    cell: Element
    log_density: Expr
    support: Expr
    joint: bool
    continuous: bool
    log_margins: Expr
    arguments: Expr
    ordinal: bool  # it draws a category, which only its place among cut points tells from the others


def lower_draw(
    lowering: ExpressionLowering,
    declarations: Declarations,
    draw: syntax.Draw,
    target: Value,
    scope: Bindings,
    new_plates: Callable[[tuple[Axis, ...]], tuple[Index, ...]],
) -> Density:
    form, written = resolve_call(draw.distribution, declarations.distributions)
    drawn, *formals = signature(form, declarations.spec).values()
    name, leading = form.name.name, len(target.axes) - len(drawn.shape)
    if leading < 0:
        found = f"{draw.target.span.text} is {described(target.shape)}"
        cause = f"{name} draws {described(drawn.shape)}, but {found}"
        remedy = "drop an index, or declare the missing axis"
        if drawn.domain.discrete and range_of(target.expr) and len(written) == 1:
            remedy = (
                f"write Categorical({draw.distribution.arguments[0].value.span.text}); it draws one category"
            )
        raise SpecError(cause, remedy, draw.target.span)
    plates = new_plates(target.shape[:leading])
    value = lowering.build(target.shape[leading:], lambda *at: target.at(*plates, *at))

    sizes: dict[str, Axis] = {}
    _unify(drawn.shape, value.shape, sizes, f"{name} cannot draw {described(value.shape)}", draw.target.span)
    if drawn.domain.kind == "category" and (count := range_of(value.expr)):
        cause = f"{name} does not draw from {count} categories"
        _unify((drawn.domain.size or 0,), (count,), sizes, cause, draw.target.span)
    given = {}
    for formal in formals:
        node = written[formal.name]
        actual = _at_plates(lowering.value(node, scope, value.expr), formal, plates)
        stands_for_vector = not actual.axes and len(formal.shape) == 1
        if not stands_for_vector:
            wanted = described([_actual(size, sizes) for size in formal.shape])
            found = described(actual.shape)
            cause = f"the argument {formal.name} of {name} must be {wanted} here, not {found}"
            if len(actual.axes) > len(formal.shape) and (
                indexed := with_index(node.span.text, actual, scope)
            ):
                remedy = indexed
                if formal.domain.kind == "simplex" and len(set(actual.shape)) == 1:
                    remedy = f"declare it as {node.span.text}: simplex({actual.shape[0]}); or take a row"
                elif range_of(value.expr) == actual.shape[0]:
                    remedy = f"write Categorical({node.span.text}); it draws one category"
                raise SpecError(cause, remedy, node.span)
            _unify(formal.shape, actual.shape, sizes, cause, node.span)
        given[formal.name] = actual

    inside = {size: Value(size_value(axis)) for size, axis in sizes.items()} | {drawn.name: value}
    for formal in formals:
        span = written[formal.name].span
        inside[formal.name] = _at_full_shape(lowering, given[formal.name], formal, sizes, span)
        needs = requirements(inside[formal.name], formal.domain)
        lowering.require(needs, f"the argument {formal.name} of {name}", span)
    ordinal = drawn.domain.finite and any(formal.domain.kind == "ordered" for formal in formals)
    overruns = len(lowering.overruns)
    for let in form.lets:
        inside[let.name.name] = lowering.value(let.value, inside)
    density = lowering.scalar(form.density, inside, "a density")
    if range_of(value.expr) and form.span.source is not declarations.spec.source:
        del lowering.overruns[overruns:]  # a built-in density stays on its axes for every category
    support = _everywhere(Value(_within(value.expr, drawn.domain), value.axes))
    if form.support:
        support *= _everywhere(lowering.value(form.support, inside))
    cell = value.at(*[S.Zero] * len(value.axes))
    log_density = density if form.is_log else apply("log", density)
    margins = Add(*(_log_margins(inside[formal.name], formal.domain) for formal in formals))
    actuals = (inside[variable.name] for variable in (drawn, *formals))
    arguments = call(
        "list", *(bind("matrix", each.expr, each.axes) if each.axes else each.expr for each in actuals)
    )
    return Density(
        plates,
        cell,
        log_density,
        support,
        bool(value.axes),
        not drawn.domain.discrete,
        margins,
        arguments,
        ordinal,
    )


def _log_margins(argument: Value, domain: Domain) -> Expr:
    """Only for an argument that holds parameters and data. The static checks see to the others."""
    value = argument.expr
    if domain.symmetric or not (has_params(value) and roles(value) & {"data", "constant"}):
        return S.Zero
    if domain.kind == "ordered" and not is_declared_as(argument, domain):
        return over_gaps(argument, lambda gap: call("log", gap) if "data" in roles(gap) else S.Zero)
    ends = [(domain.low, 1)] if domain.kind == "simplex" else [(domain.low, 1), (domain.high, -1)]
    margins = [side * (value - Rational(repr(end))) for end, side in ends if isfinite(end)]
    return Add(
        *(total(call("log", margin), *argument.axes) for margin in margins if not is_nonnegative(margin))
    )


def _at_plates(actual: Value, formal: Variable, plates: tuple[Index, ...]) -> Value:
    """An argument that has the target's leading axes gives each draw a value of its own."""
    leading = tuple(plate.size for plate in plates)
    if not plates or actual.shape[: len(plates)] != leading or len(actual.axes) <= len(formal.shape):
        return actual
    inner = actual.axes[len(plates) :]
    return Value(actual.at(*plates, *inner), inner)


def _unify(
    formal: tuple[Axis, ...], actual: tuple[Axis, ...], sizes: dict[str, Axis], cause: str, span: Span
) -> None:
    if len(formal) != len(actual):
        raise mismatch(cause, span)
    for size, found in zip(formal, actual, strict=True):
        if isinstance(size, str):
            name, offset = size_and_offset(size)
            sizes.setdefault(name, offset_axis(found, -offset))
        if _actual(size, sizes) != found:
            raise mismatch(cause, span)


def _actual(formal: Axis, sizes: dict[str, Axis]) -> Axis:
    name, offset = size_and_offset(formal) if isinstance(formal, str) else ("", 0)
    return offset_axis(sizes[name], offset) if name in sizes else formal


def _at_full_shape(
    lowering: ExpressionLowering, actual: Value, formal: Variable, sizes: dict[str, Axis], span: Span
) -> Value:
    if len(actual.axes) == len(formal.shape):
        return actual
    (size,) = formal.shape
    if isinstance(size, str) and size_and_offset(size)[0] not in sizes:
        raise SpecError(f"nothing says how long {formal.name} is", "give a vector, not a scalar", span)
    return lowering.build([_actual(size, sizes)], actual.at)


def _everywhere(condition: Value) -> Expr:
    holds = truth(condition.expr)
    return apply("eq", total(apply("not", holds), *condition.axes), 0) if condition.axes else holds


def _within(cell: Element, domain: Domain) -> Expr:
    """What the distribution's domain asks beyond the declared one."""
    conditions = [apply("eq", apply("floor", cell), cell)] if domain.discrete else []
    if domain.kind == "category" or domain.trailing_axes == 2:
        return Mul(*conditions)
    is_open = domain.kind == "positive" and cell.tensor.role != "param"
    if isfinite(domain.low):
        conditions.append(apply("lt" if is_open else "le", Rational(repr(domain.low)), cell))
    if isfinite(domain.high):
        conditions.append(apply("le", cell, Rational(repr(domain.high))))
    return Mul(*conditions)
