"""The `approximate` line of a spec, checked against its declarations."""

from __future__ import annotations

from dataclasses import dataclass

from symem.errors import Span, SpecError
from symem.language import syntax
from symem.language.mistakes import APPROXIMATIONS, suggest
from symem.model.declare import Declarations
from symem.runtime.layout import LAPLACE, VARIATIONAL

METHODS = {LAPLACE: LAPLACE, "q": VARIATIONAL}


@dataclass(frozen=True)
class Approximation:
    method: str  # laplace or variational
    groups: tuple[tuple[str, ...], ...]  # the latents in each pair of brackets; Laplace's method has one
    span: Span


def approximation_of(declarations: Declarations) -> Approximation | None:
    lines = declarations.spec.approximations
    if not lines:
        return None
    if len(lines) > 1:
        cause = f"the spec already has an approximate line, on line {lines[0].span.line}"
        raise SpecError(cause, "keep one, and name all its latents there", lines[1].span)
    groups = lines[0].groups
    for group in groups:
        word = group.method
        if word.name not in METHODS:
            raise SpecError(f"there is no approximation {word.name}", APPROXIMATIONS, word.span)
        if word.name == LAPLACE and len(groups) > 1:
            raise SpecError(
                "laplace(...) stands alone, and takes all its latents together", APPROXIMATIONS, word.span
            )
    method, named = METHODS[groups[0].method.name], set()
    for name in (name for group in groups for name in group.latents):
        _check_latent(name, method, declarations)
        if name.name in named:
            raise SpecError(f"{name.name} is named twice", "name each latent once", name.span)
        named.add(name.name)
    names = tuple(tuple(name.name for name in group.latents) for group in groups)
    return Approximation(method, names, lines[0].span)


def _check_latent(name: syntax.Name, method: str, declarations: Declarations) -> None:
    variable = declarations.variables.get(name.name)
    latents = [each.name for each in declarations.variables.values() if each.role == "latent"]
    if variable is None:
        raise SpecError(f"there is no latent {name.name}", suggest(name.name, latents), name.span)
    if variable.role != "latent":
        cause = f"{name.name} is declared as {variable.role}, and only a latent has a posterior"
        raise SpecError(cause, "take it out of this line, or declare it as a latent", name.span)
    if method == LAPLACE and variable.domain.discrete:
        cause = f"Laplace's method needs a continuous latent, and {name.name} is discrete"
        remedy = f"leave it out, and it is summed exactly; or write `approximate q({name.name})`"
        raise SpecError(cause, remedy, name.span)
    if method == LAPLACE and variable.domain.trailing_axes:
        cause = f"Laplace's method takes numbers, and {name.name} is a {variable.domain.kind}"
        remedy = f"write it as a function of real latents, or write `approximate q({name.name})`"
        raise SpecError(cause, remedy, name.span)
