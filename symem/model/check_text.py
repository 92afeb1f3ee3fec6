"""Faults that show without running the spec."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set

from symem.errors import SpecError
from symem.language import syntax
from symem.model.interpret_program import Law, Program, descendants

STALLS = "and EM cannot move a parameter that sets a support"


def check_text(program: Program) -> None:
    _check_names(program.declarations.spec.statements, set())
    for statement in program.statements:
        _check_conditions(program, statement)
    for law in program.laws.values():
        _check_kind(law)
        _check_support(program, law)
    _check_use(program)


def _check_names(block: Iterable[syntax.Statement], outer: Set[str]) -> None:
    """A let ends with its block, so it could not update an outer name as an assignment in Python does."""
    visible = set(outer)
    for statement in block:
        match statement:
            case syntax.Let(name=name):
                if name.name in outer:
                    raise SpecError(
                        f"{name.name} already has a meaning outside this block, and a let cannot change it",
                        "choose another name; write a if c else b for a choice, and sum(...) for a total",
                        name.span,
                    )
                visible.add(name.name)
            case syntax.For(body=body):
                _check_names(body, visible)
            case syntax.If(then=then, otherwise=otherwise):
                _check_names(then, visible)
                _check_names(otherwise, visible)


def _check_conditions(program: Program, statement: syntax.Statement) -> None:
    match statement:
        case syntax.Observe(condition=condition) | syntax.Draw(given=condition) if condition:
            if moving := program.having_role(program.mentions(condition).anywhere, "param"):
                raise SpecError(
                    f"this condition makes a support depend on the parameter {moving[0]}, {STALLS}",
                    "make the bound a number or data, and move the parameter into the distribution's mean",
                    condition.span,
                )
        case syntax.If(condition=condition):
            if moving := program.having_role(program.mentions(condition).anywhere, "param"):
                raise SpecError(
                    f"this if depends on the parameter {moving[0]}, so EM would stall at its jump",
                    "choose statements by data, by a loop index or by a discrete latent",
                    condition.span,
                )


def _check_kind(law: Law) -> None:
    """Data is checked against the distribution's own domain when the fit runs."""
    variable, wanted, name = law.variable, law.value.domain, law.form.name.name
    if variable.role == "param" and law.is_point:
        remedy = f"write fix {law.draw.target.span.text} = ... to hold it"
        raise SpecError(f"{name} is no prior for a parameter", remedy, law.draw.distribution.span)
    if variable.role == "data" or law.is_point:
        return
    is_structured = wanted.trailing_axes or (variable.role == "latent" and variable.domain.trailing_axes)
    if wanted.discrete != variable.domain.discrete or (is_structured and wanted.kind != variable.domain.kind):
        raise SpecError(
            f"{variable.name} is declared {variable.domain.kind}, and {name} is a distribution "
            f"of {law.form.value.domain.span.text} values",
            f"change the domain of {variable.name}, or choose another distribution",
            law.draw.target.span,
        )


def bounding_arguments(law: Law) -> list[syntax.Expression]:
    """The arguments of a draw that its support depends on."""
    names = {
        node.name for node in descendants(*_support_conditions(law.form)) if isinstance(node, syntax.Name)
    }
    for let in reversed(law.form.lets):
        if let.name.name in names:
            names |= {node.name for node in descendants(let.value) if isinstance(node, syntax.Name)}
    return [argument for formal, argument in law.arguments.items() if formal in names]


def _support_conditions(form: syntax.Distribution) -> Iterator[syntax.Expression]:
    if form.support:
        yield form.support
    if isinstance(choice := form.density, syntax.Conditional) and not form.is_log:
        branches = (choice.then, choice.otherwise)
        if any(isinstance(branch, syntax.Number) and not branch.value for branch in branches):
            yield choice.condition


def _check_support(program: Program, law: Law) -> None:
    for argument in bounding_arguments(law):
        if moving := program.having_role(program.mentions(argument).anywhere, "param"):
            raise SpecError(
                f"the support of {law.form.name.name} depends on the parameter {moving[0]}, {STALLS}",
                "give the bound as a number or as data",
                argument.span,
            )


def _check_use(program: Program) -> None:
    terms = [item for item in program.statements if isinstance(item, syntax.Draw | syntax.Factor)]
    if not terms:
        raise SpecError(
            "the spec gives nothing a distribution", "add a line such as x[j] ~ Normal(mu, var=v)", None
        )
    used = {name for term in terms for name in program.mentions(term).anywhere}
    for name in program.having_role(program.variables.keys() - used, "param"):
        raise SpecError(
            f"nothing uses the parameter {name}, so it cannot be estimated",
            "use it in a distribution, or remove it",
            program.declarations.spans[name],
        )
