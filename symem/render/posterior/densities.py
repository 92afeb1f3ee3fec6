"""A long density under its name, as in 𝒩(xⱼ | μₖ, Σₖ). Its formula is given once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from sympy import Expr, S, pi

from symem.algebra.calculus import generic
from symem.algebra.construct import apply, bind, opened, rename, size_value, total
from symem.algebra.nodes import (
    Binder,
    Element,
    Tensor,
    call,
    calls,
    free_indices,
    fresh_indices,
    is_call,
    roles,
)
from symem.algebra.terms import Term, expand, sum_of
from symem.expectation.truncation import recorded_name
from symem.language import syntax
from symem.model.declare import resolve_call, signature
from symem.model.factors import Factor
from symem.model.lowering import StatementLowering
from symem.model.values import Value
from symem.render.formula import Letter, op
from symem.render.greek import GREEK
from symem.render.posterior.normal_draws import NormalDraw, as_drawn
from symem.render.writing.matrices import is_array
from symem.render.writing.notation import Notation, statements_in
from symem.render.writing.plain import plain, unmarked
from symem.render.writing.writer import Writer
from symem.runtime.axes import size_and_offset
from symem.runtime.layout import Domain, Variable

FEWEST_NAMED = 3  # terms of a log density. With fewer, as in pʸ (1−p)¹⁻ʸ, the formula is as short as a name
NORMAL = Letter("𝒩", upright=True)
REAL, POSITIVE = Domain("real"), Domain("positive", 0)


def named_density(draw: Factor, notation: Notation) -> Expr | None:
    """None where it is better written out. The spec's statement gives it no more than its label."""
    spec = notation.model.declarations.spec
    statement = next((s for s in statements_in(spec.statements) if s.span == draw.span), None)
    if not (notation.textbook and draw.arguments and isinstance(statement, syntax.Draw)):
        return None
    form, _ = resolve_call(statement.distribution, notation.model.declarations.distributions)
    formals, arguments = list(signature(form, spec).values()), draw.arguments.operands
    # A chance that is a link function of the parameters reads badly once it is multiplied out.
    is_linked = "latent" not in roles(draw.arguments.operands[0]) and "sigmoid" in calls(draw.arguments)
    if any(formal.domain.finite and not (is_linked and formal.domain.kind == "binary") for formal in formals):
        return None
    lowered = partial(_lowered, form, formals, notation)
    actuals = (
        Value(*opened(each, free_indices(draw.arguments))) if is_call(each, "matrix") else Value(each)
        for each in arguments
    )
    if (stated := lowered(*actuals)) != draw.value and expand(stated - draw.value):
        return None  # a later stage has changed the density
    if form.span.source is not spec.source and (normal := as_drawn(draw)):
        return normal_density(normal, notation) if has_short_arguments(normal, notation) else None
    if not _are_short(arguments, notation):
        return None
    return _applied(form.span, Letter(form.name.name, upright=True), formals, arguments, lowered, notation)


def normal_density(normal: NormalDraw, notation: Notation) -> Expr:
    matrix = ("cov", Domain("covariance", size=normal.axes[0].size)) if normal.axes else ("var", POSITIVE)
    formals = [Variable(name, "param", (), domain) for name, domain in (("x", REAL), ("mean", REAL), matrix)]
    density = _applied(NORMAL, NORMAL, formals, _arguments(normal), _log_normal, notation)
    assert density is not None
    return density


def has_short_arguments(normal: NormalDraw, notation: Notation) -> bool:
    return _are_short(_arguments(normal), notation)


def normal_in(term: Term, notation: Notation) -> NormalDraw | None:
    """If it is the logarithm of a named normal density, or a sum of them along a vector."""
    density = term.body.operands[0] if is_call(term.body, "log") else S.One
    if (
        not is_call(density, "density")
        or notation.letter(density.operands[0].tensor.name) != NORMAL
        or term.indices[1:]
    ):
        return None
    _, *arguments = density.operands
    if not isinstance(arguments[0], Binder):
        axes = (*term.indices, *fresh_indices([i.size for i in term.indices], free_indices(density)))
        return NormalDraw(
            arguments[0], axes, arguments[1], (apply("eq", *axes) if axes else 1) * arguments[2]
        )
    axes = fresh_indices([arguments[0].indices[0].size] * 2, free_indices(density))
    x, mean, covariance = (
        rename(each.body, dict(zip(each.indices, axes, strict=False))) for each in arguments
    )
    return None if term.indices else NormalDraw(x, axes, mean, covariance)


def _arguments(normal: NormalDraw) -> list[Expr]:
    values = (
        (normal.target, normal.axes[:1]),
        (normal.own_mean, normal.axes[:1]),
        (normal.own_covariance, normal.axes),
    )
    return [bind("matrix", value, axes) if axes else value for value, axes in values]


def _are_short(arguments: Sequence[Expr], notation: Notation) -> bool:
    """Whether each vector and matrix can be written without its indices."""
    arrays = (opened(unmarked(each, notation)) for each in arguments if is_call(each, "matrix"))
    return all(body == 0 or is_array(body, axes, notation.is_coordinate) for body, axes in arrays)


def _applied(
    key: Hashable,
    label: Letter,
    formals: Sequence[Variable],
    arguments: Sequence[Expr],
    log_density: Callable[..., Expr],
    notation: Notation,
) -> Expr | None:
    """`log_density` takes a value for each of the `formals`."""
    shapes = tuple(
        tuple(i.size for i in each.indices) if is_call(each, "matrix") else () for each in arguments
    )
    if (key, shapes) not in notation.named_densities:
        names = _formal_names(formals, arguments, notation)
        own = [
            Tensor(Variable(name, "param" if place else "data", shape, formal.domain))
            for place, (name, formal, shape) in enumerate(zip(names, formals, shapes, strict=True))
        ]
        terms = expand(log_density(*(Value(cell := generic(each), cell.indices) for each in own)))
        notation.named_densities[key, shapes] = None
        if len(terms) >= FEWEST_NAMED or formals[0].domain.finite:
            letter = label if label == NORMAL else notation.claim_like(label)
            head = notation.invent((key, shapes), (), letter, "density")
            notation.densities.add(head)
            sides = (
                call("density", head[()], *(each[()] for each in own)),
                call("exponential", sum_of(plain(terms, notation))),
            )
            notation.named_densities[key, shapes] = head, op("=", *map(Writer(notation).formula, sides))
    found = notation.named_densities[key, shapes]
    return call("density", found[0][()], *arguments) if found else None


def _formal_names(formals: Sequence[Variable], arguments: Sequence[Expr], notation: Notation) -> list[str]:
    """Those of the first use, if each of its arguments is a parameter."""
    drawn, *cells = (each.body if is_call(each, "matrix") else each for each in arguments)
    names = [cell.tensor.name for cell in cells if isinstance(cell, Element) and cell.tensor.role == "param"]
    if len(set(names)) < len(cells):
        names = [notation.formal(GREEK.get(formal.name, formal.name)) for formal in formals[1:]]
    return [recorded_name(drawn.tensor.name), *names]


def _log_normal(x: Value, mean: Value, covariance: Value) -> Expr:
    if not x.axes:
        return (
            -(
                call("log", 2 * pi)
                + call("log", covariance.expr)
                + (x.expr - mean.expr) ** 2 / covariance.expr
            )
            / 2
        )
    row, column = axes = covariance.axes
    matrix = bind("matrix", covariance.expr, axes)
    left, right = (x.at(axis) - mean.at(axis) for axis in axes)
    square = total(left * apply("inv", matrix, *axes) * right, *axes)
    return -(size_value(row.size) * call("log", 2 * pi) + call("logdet", matrix) + square) / 2


def _lowered(form: syntax.Distribution, formals: Sequence[Variable], notation: Notation, *own: Value) -> Expr:
    lowering, scope = StatementLowering(notation.model.declarations), {}
    for formal, value in zip(formals, own, strict=True):
        scope[formal.name] = lowering.build(value.shape, value.at)
        for size, axis in zip(formal.shape, value.shape, strict=True):
            name, offset = size_and_offset(str(size))
            scope[name] = Value(size_value(axis) - offset)
    for let in form.lets:
        scope[let.name.name] = lowering.value(let.value, scope)
    density = lowering.scalar(form.density, scope, "a density")
    return density if form.is_log else apply("log", density)
