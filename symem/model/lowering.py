"""Statements of the syntax tree to factors. No later stage sees the name of a distribution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sympy import Add, Expr, Integer, S

from symem.algebra.conditions import truth
from symem.algebra.construct import apply, substitute, total
from symem.algebra.functions import named
from symem.algebra.nodes import (
    CONDITIONS,
    Element,
    Index,
    Size,
    Tensor,
    elements,
    find_calls,
    fresh_indices,
    has_params,
    has_unknowns,
    is_call,
    roles,
    tensors,
)
from symem.errors import Span, SpecError
from symem.language import syntax
from symem.model.declare import Declarations
from symem.model.factors import Factor, Model
from symem.model.interpret_program import drawn_names
from symem.model.lower_draws import lower_draw
from symem.model.lower_expressions import ExpressionLowering, is_table
from symem.model.lower_ranges import is_a_lag, written_out
from symem.model.lower_truncation import in_branch, with_domains_of_draws
from symem.model.rows import arrange
from symem.model.values import Value, described, mismatch
from symem.runtime.layout import Axis, Variable


@dataclass(frozen=True)
class Place:
    """Where a statement stands: the names it sees, the loops round it and the conditions on it."""

    scope: dict[str, Value]
    plates: tuple[Index, ...] = ()
    guard: Expr = S.One

    def factor(self, kind: str, value: Expr, span: Span, target: Element | None = None) -> Factor:
        return Factor(kind, self.plates, self.guard, value, span, target)

    def new_plates(self, shape: Sequence[Axis]) -> tuple[Index, ...]:
        return fresh_indices(shape, self.plates)

    def over(self, value: Value) -> tuple[Place, tuple[Index, ...]]:
        """The place inside loops over the axes of `value`."""
        plates = self.new_plates(value.shape)
        return replace(self, plates=self.plates + plates), plates


def lower(declarations: Declarations) -> Model:
    model = _lowered(declarations)
    if not model.layout.truncated:
        return model
    return replace(model, unrestricted=_lowered(with_domains_of_draws(declarations)).factors)


def _lowered(declarations: Declarations) -> Model:
    lowering = StatementLowering(declarations)
    factors = [f for f in lowering.block(declarations.spec.statements, lowering.top()) if f.guard != 0]
    factors = in_branch(factors, None, S.One, lowering.random)
    factors += list(lowering.points_beside_densities(factors))
    return arrange(declarations, factors, frozenset(lowering.absent))


class StatementLowering(ExpressionLowering):
    def __init__(self, declarations: Declarations) -> None:
        super().__init__(declarations.variables.values())
        self.declarations = declarations
        self.absent: set[str] = set()
        self.densities: list[Factor] = []
        self.random = drawn_names(declarations.spec.statements)

    def top(self) -> Place:
        scope = {name: Value(Size(name)) for name in self.declarations.sizes}
        for name, variable in self.declarations.variables.items():
            axes = self.axes(variable.shape)
            scope[name] = Value(Tensor(variable)[axes], axes)
        return Place(scope)

    def block(self, statements: Sequence[syntax.Statement], place: Place) -> list[Factor]:
        place = replace(place, scope=dict(place.scope))
        factors: list[Factor] = []
        for statement in statements:
            factors += getattr(self, f"_{type(statement).__name__.lower()}")(statement, place)
            factors += self._needs(place, statement.span)
        return factors

    def _needs(self, place: Place, span: Span) -> list[Factor]:
        """What the expressions of a statement ask of the data."""
        overruns, self.overruns = Add(*self.overruns), []
        arguments = self._arguments(place, None)
        return arguments + [place.factor("constraint", apply("eq", overruns, 0), span)] * (overruns != 0)

    def _arguments(self, place: Place, target: Element | None) -> list[Factor]:
        found: dict[Expr, Factor] = {}
        for requirement, subject, span in self.requirements:
            where = (
                f"line {span.line} of the spec"
                if span.source is self.declarations.spec.source
                else "its density"
            )
            verb = "is" if requirement.need.startswith("be ") else "does"
            note = f"{subject} must {requirement.need}, and {span.text} ({where}) {verb} not"
            factor = replace(place.factor("argument", requirement.faults, span, target), note=note)
            found.setdefault(requirement.faults, factor)
        self.requirements = []
        return list(found.values())

    def _let(self, let: syntax.Let, place: Place) -> list[Factor]:
        value = self.value(let.value, place.scope)
        if isinstance(let.value, syntax.List) and is_table(value):
            table = value.expr.tensor
            named = Tensor(Variable(let.name.name, table.role, table.shape, table.domain), table.values)
            value = Value(named[value.axes], value.axes)
        place.scope[let.name.name] = value
        return []

    def _for(self, statement: syntax.For, place: Place) -> list[Factor]:
        loop = self.loop(statement.over, place.scope, lambda size: place.new_plates([size])[0])
        name, index = statement.over.index.name, loop.index
        scope = place.scope | {name: Value(loop.variable)}
        inside = Place(scope, (*place.plates, index), place.guard * loop.within)
        factors = self._needs(place, statement.span) + self.block(statement.body, inside)
        if isinstance(index.size, str) or not any(
            _covers_part(factor, index) or is_a_lag(index, factor.elements) for factor in factors
        ):
            return factors
        steps = written_out(index, statement.over.span)
        return [_at_step(factor, index, step) for step in steps for factor in factors]

    def _if(self, choice: syntax.If, place: Place) -> list[Factor]:
        condition = truth(self.scalar(choice.condition, place.scope, "a condition"))
        _refuse_jumps(condition, choice.condition.span)
        checks = self._needs(place, choice.condition.span)
        is_random = any(tensor.name in self.random for tensor in tensors(condition))
        then = self._branch(choice.then, place, condition, is_random)
        otherwise = self._branch(choice.otherwise, place, apply("not", condition), is_random)
        self.absent |= _drawn(then) ^ _drawn(otherwise)
        return checks + then + otherwise

    def _branch(
        self, statements: Sequence[syntax.Statement], place: Place, condition: Expr, is_random: bool
    ) -> list[Factor]:
        inside = replace(place, guard=place.guard * condition)
        factors = self.block(statements, inside)
        if not (is_random and factors):
            return factors
        span = replace(statements[0].span, end=statements[-1].span.end)
        return in_branch(factors, span, inside.guard, self.random)

    def _target(self, node: syntax.Expression, place: Place, allowed: Sequence[str], what: str) -> Value:
        target = self.value(node, place.scope)
        if not isinstance(target.expr, Element) or target.expr.tensor.role not in allowed:
            remedy = f"write a declared {' or '.join(allowed)} variable here, with its indices"
            raise SpecError(f"{node.span.text} cannot {what}", remedy, node.span)
        return target

    def _draw(self, draw: syntax.Draw, place: Place) -> Iterator[Factor]:
        target = self._target(draw.target, place, ("data", "latent", "param"), "have a distribution")
        density = lower_draw(self, self.declarations, draw, target, place.scope, place.new_plates)
        inside, cell = replace(place, plates=place.plates + density.plates), density.cell
        _refuse_jumps(density.log_density, draw.distribution.span)
        yield from self._arguments(inside, cell)
        if cell.tensor.role == "param":
            yield _prior(inside.factor("prior", density.log_density, draw.span, cell), density.support, draw)
            return
        factor = inside.factor("draw", density.log_density, draw.span, cell)
        factor = replace(
            factor,
            joint=density.joint,
            support=density.support,
            log_margins=density.log_margins,
            arguments=density.arguments,
            ordinal=density.ordinal,
        )
        yield factor
        if density.continuous and _point(density.support, cell) is None:
            self.densities.append(factor)
        if density.support != 1:
            yield _constraint(inside, density.support, draw.distribution.span, cell)
        if draw.given:
            given = self.value(draw.given, place.scope)
            if given.shape not in ((), target.shape[: len(density.plates)]):
                raise mismatch(f"this condition is {described(given.shape)}", draw.given.span)
            constraint = _constraint(inside, truth(given.at(*density.plates)), draw.given.span, cell)
            yield constraint
            yield replace(constraint, kind="given")

    def _observe(self, observe: syntax.Observe, place: Place) -> list[Factor]:
        condition = self.value(observe.condition, place.scope)
        inside, plates = place.over(condition)
        return [_constraint(inside, truth(condition.at(*plates)), observe.condition.span, None)]

    def _factor(self, statement: syntax.Factor, place: Place) -> list[Factor]:
        value = self.scalar(statement.value, place.scope, "a factor")
        _refuse_jumps(value, statement.value.span)
        kind = "term" if roles(value * place.guard) & {"data", "latent"} else "prior"
        return [place.factor(kind, value, statement.span)]

    def _fix(self, fix: syntax.Fix, place: Place) -> list[Factor]:
        target = self._target(fix.target, place, ["param"], "be fixed")
        value = self.value(fix.value, place.scope)
        if value.axes and value.shape != target.shape:
            wanted = f"{fix.target.span.text} is {described(target.shape)}"
            raise mismatch(f"this is {described(value.shape)}, but {wanted}", fix.value.span)
        if roles(Add(value.expr, place.guard, *target.expr.indices)) - {"table"}:
            remedy = "write numbers; to tie parameters together, use one parameter in both places"
            raise SpecError("what a fix says must not depend on a variable", remedy, fix.span)
        inside, plates = place.over(target)
        return [inside.factor("fix", value.at(*plates), fix.span, target.at(*plates))]

    def points_beside_densities(self, factors: Sequence[Factor]) -> Iterator[Factor]:
        """A value that equals a point mass belongs to it alone, and not to a density in another branch."""
        for factor in factors:
            if factor.target is None or factor.target.tensor.role != "data":
                continue
            if (point := _point(factor.support, factor.target)) is None or has_unknowns(point):
                continue
            claimed = factor.guard * apply("eq", factor.target, point)
            latents = elements(claimed, lambda tensor: tensor.role == "latent" and tensor.domain.finite)
            states = fresh_indices([latent.tensor.domain.size or 0 for latent in latents], factor.plates)
            claims = total(substitute(claimed, dict(zip(latents, states, strict=True))), *states)
            elsewhere = apply("not", truth(claims))
            for other in self.densities:
                if other.target == factor.target and other.plates == factor.plates:
                    yield Factor("constraint", other.plates, other.guard, elsewhere, other.span, other.target)


def _point(support: Expr, cell: Element) -> Expr | None:
    """The one value that a support allows, if it is an equation in the cell."""
    if not is_call(support, "eq") or cell not in support.operands:
        return None
    other = support.operands[1 - support.operands.index(cell)]
    return None if cell in elements(other) else other


def _covers_part(factor: Factor, index: Index) -> bool:
    return any(
        place == index and size != index.size
        for found in factor.elements
        for place, size in zip(found.indices, found.tensor.shape, strict=True)
    )


def _at_step(factor: Factor, index: Index, step: Integer) -> Factor:
    others = tuple(plate for plate in factor.plates if plate != index)
    return replace(factor, plates=others).mapped(lambda expr: substitute(expr, {index: step}))


def _drawn(factors: Sequence[Factor]) -> set[str]:
    targets = [f.target.tensor for f in factors if f.kind == "draw" and f.target is not None]
    return {tensor.name for tensor in targets if tensor.role != "param"}


def _constraint(place: Place, condition: Expr, span: Span, target: Element | None) -> Factor:
    if has_params(condition):
        name = min(tensor.name for tensor in tensors(condition) if tensor.role == "param")
        remedy = "EM cannot move such an edge; give it as data or as a number"
        raise SpecError(f"the support depends on the parameter {name}", remedy, span)
    return place.factor("constraint", condition, span, target)


def _prior(factor: Factor, support: Expr, draw: syntax.Draw) -> Factor:
    name = draw.target.span.text
    if draw.given or support != 1:
        remedy = "declare it with the prior's own bounds, such as positive or interval(0, 10)"
        raise SpecError(f"the support of this prior does not cover the domain of {name}", remedy, draw.span)
    if "latent" in roles(factor.value * factor.guard):
        remedy = "declare it as a latent too, or the latent as a parameter"
        raise SpecError(f"the prior of {name} depends on a latent", remedy, draw.span)
    return factor


def _refuse_jumps(expr: Expr, span: Span) -> None:
    with_an_order = named(lambda function: function.operands == 2)
    for node in find_calls(expr, *with_an_order, *(f"log_{name}" for name in with_an_order)):
        if has_params(node.operands[0]):
            cause = f"the order of {node.name.removeprefix('log_')} depends on a parameter"
            raise SpecError(cause, "give it as a number", span)
    for node in find_calls(expr, *CONDITIONS, "floor", "mod"):
        smooth = [t.name for t in tensors(node) if t.role in ("param", "latent") and not t.domain.discrete]
        if smooth:
            cause = f"this jumps as {min(smooth)} changes, so it has no derivative"
            remedy = "branch on data or a discrete latent; say with `observe` where a continuous latent lies"
            if is_call(node, "lt", "le") and has_params(node):
                remedy = (
                    f"if it is a hinge, max(t - m, 0), write (t - m + abs(t - m)) / 2; otherwise {remedy}"
                )
            raise SpecError(cause, remedy, span)
