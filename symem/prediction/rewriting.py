"""Specs that are made from a model's own, so that the engine answers further questions about it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import count

from symem.compiled import CompiledModel
from symem.language import syntax
from symem.language.parser import parse_spec
from symem.model.interpret_program import descendants, root_of
from symem.model.sites import indices_of


@lru_cache(maxsize=8)
def with_twins(
    model: CompiledModel, names: tuple[str, ...], earlier_only: bool = False
) -> tuple[CompiledModel, dict[str, str]]:
    """The model in which whatever read these variables reads a covariate instead, and by variable its name.

    Nothing then depends on the variables themselves, so their missing cells can be integrated out.
    With `earlier_only`, what reads the step that it belongs to stays as it is.
    """
    spec = parse_spec(model.text, model.name)
    twins = {name: next(_new_names(name, model.text)) for name in names}
    declarations = [_declaration(each, each.role, each.name.name) for each in spec.declarations]
    declarations += [
        _declaration(each, "data", twins[each.name.name])
        for each in spec.declarations
        if each.name.name in twins
    ]
    return _assembled(
        spec, declarations, (_reading(twins, each, earlier_only) for each in spec.statements)
    ), twins


@lru_cache(maxsize=8)
def with_latents_as_data(model: CompiledModel, names: tuple[str, ...]) -> CompiledModel:
    spec = parse_spec(model.text, model.name)
    declarations = (
        _declaration(each, "data" if each.name.name in names else each.role, each.name.name)
        for each in spec.declarations
    )

    def is_deferred(statement: syntax.Statement) -> bool:
        """The first data that is drawn says which axis the rows are, and that must stay so."""
        drawn = {target.span.text for target in _targets(statement)}
        return not drawn.isdisjoint(names) and drawn.isdisjoint(model.layout.observed)

    return _assembled(
        spec, declarations, (each.span.text for each in sorted(spec.statements, key=is_deferred))
    )


@lru_cache(maxsize=8)
def with_latents_given(model: CompiledModel, names: tuple[str, ...]) -> CompiledModel:
    """The exact model in which these are covariates. Only a draw tells that each sequence has its own."""
    spec, undrawn = parse_spec(model.text, model.name), set(names).difference(model.layout.per_sequence)
    statements = [_redrawn(each, undrawn, lambda draw, indent: "factor 0") for each in spec.statements]
    words = set(re.findall(r"\w+", "\n".join(statements)))
    used = [each for each in spec.declarations if each.role != "param" or each.name.name in words]
    declarations = [
        _declaration(each, "data" if each.name.name in names else each.role, each.name.name) for each in used
    ]
    if all(each.role != "param" for each in used):  # an exact spec needs one, and this bears on nothing
        idle = next(_new_names("idle", model.text))
        declarations.append(f"param {idle}: real")
        statements.append(f"factor -{idle}**2")
    return _assembled(spec, declarations, statements)


@lru_cache(maxsize=8)
def with_replica(model: CompiledModel, name: str) -> tuple[CompiledModel, str]:
    """The model with a second draw of this variable, which nothing reads, and the name of that."""
    spec, replica = parse_spec(model.text, model.name), next(_new_names(name, model.text))
    declarations = [_declaration(each, each.role, each.name.name) for each in spec.declarations]
    declarations += [
        _declaration(each, "data", replica) for each in spec.declarations if each.name.name == name
    ]

    def doubled(draw: str, indent: str) -> str:
        return f"{draw}\n{indent}{replica}{draw.removeprefix(name)}"

    statements = [_redrawn(each, {name}, doubled) for each in spec.statements]
    statements += [each.span.text for each in spec.approximations]
    return _assembled(spec, declarations, statements), replica


def _redrawn(statement: syntax.Statement, names: set[str], rewrite: Callable[[str, str], str]) -> str:
    """`rewrite` takes the text of a draw of one of these variables, and its indentation."""
    text, offset = statement.span.text, statement.span.start
    draws = (node for node in descendants(statement) if isinstance(node, syntax.Draw))
    for draw in sorted(draws, key=lambda node: -node.span.start):
        if root_of(draw.target).span.text in names:
            before, after = text[: draw.span.start - offset], text[draw.span.end - offset :]
            text = before + rewrite(draw.span.text, before.rpartition("\n")[2]) + after
    return text


def _new_names(name: str, text: str) -> Iterator[str]:
    return (new for number in count() if (new := f"{name}_{number}") not in text)


def _targets(statement: syntax.Statement) -> list[syntax.Expression]:
    return [root_of(node.target) for node in descendants(statement) if isinstance(node, syntax.Draw)]


def read_from_earlier(model: CompiledModel) -> tuple[str, ...]:
    """The variables with a distribution that a statement seems to read at another step than its own."""
    statements = parse_spec(model.text, model.name).statements
    read = {node.name for each in statements for node in _reads(each, earlier_only=True)}
    return tuple(name for name in (*model.layout.observed, *model.layout.of_role("latent")) if name in read)


def _reads(statement: syntax.Statement, earlier_only: bool) -> set[syntax.Name]:
    nodes = list(descendants(statement))
    kept = [*_targets(statement), *(node.function for node in nodes if isinstance(node, syntax.Call))]
    if earlier_only:
        draws = [node for node in nodes if isinstance(node, syntax.Draw) and indices_of(node.target)]
        for node in nodes:
            if isinstance(node, syntax.Subscript) and (step := node.indices[0]):
                own = next(
                    (indices_of(each.target)[0] for each in draws if each.span.contains(node.span)), None
                )
                is_own = (
                    own.span.text.replace(" ", "") == step.span.text.replace(" ", "")
                    if own
                    else isinstance(step, syntax.Name)
                )
                kept += [node.base] * is_own
    return {node for node in nodes if isinstance(node, syntax.Name)}.difference(kept)


def _reading(twins: dict[str, str], statement: syntax.Statement, earlier_only: bool) -> str:
    reads = (node for node in _reads(statement, earlier_only) if node.name in twins)
    text, offset = statement.span.text, statement.span.start
    for node in sorted(reads, key=lambda node: -node.span.start):
        text = text[: node.span.start - offset] + twins[node.name] + text[node.span.end - offset :]
    return text


def _declaration(like: syntax.Declaration, role: str, name: str) -> str:
    shape = ", ".join(axis.span.text for axis in like.shape)
    return f"{role} {name}{shape and f'[{shape}]'}: {like.domain.span.text}"


def _assembled(spec: syntax.Spec, declarations: Iterable[str], statements: Iterable[str]) -> CompiledModel:
    sizes = (
        f"size {size.name.name}" + (f" = {size.default.span.text}" if size.default else "")
        for size in spec.sizes
    )
    lines = [*sizes, *declarations, *(form.span.text for form in spec.distributions), *statements]
    return CompiledModel("\n".join(lines) + "\n", f"{spec.source.name}, as rewritten for a prediction")
