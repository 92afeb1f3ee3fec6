"""The statements that each `given` draws again, for those who run a spec statement by statement."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from symem.errors import Span
from symem.language import syntax
from symem.model.interpret_program import Law, Names, Program, descendants, drawn_names, root_of
from symem.model.sites import Site, indices_of
from symem.runtime.layout import Axis


@dataclass(frozen=True)
class Truncation:
    branch: Span | None  # None is the whole row
    conditioned: tuple[Site, ...]  # the draws that have its conditions
    redrawn: tuple[Site, ...]


def truncated_branches(program: Program) -> dict[Span, Span]:
    """The branch of each condition that does not draw the whole row again."""
    random = drawn_names(program.statements)
    if not any(law.draw.given and program.guards(law.draw) & random for law in program.laws.values()):
        return {}
    from symem.model.lowering import lower  # SymPy takes longer to import than most simulations to run

    by_branch = lower(program.declarations).truncations
    return {condition.span: branch for branch in by_branch if branch for condition in by_branch[branch]}


def truncations(program: Program, sites: Sequence[Site], rows: Axis | None) -> list[Truncation]:
    """Innermost first."""
    laws = {site: program.laws[id(site.statement)] for site in sites if id(site.statement) in program.laws}
    branches = truncated_branches(program)
    conditioned: dict[Span | None, list[Site]] = {}
    for site, law in laws.items():
        if law.draw.given:
            conditioned.setdefault(branches.get(law.draw.given.span), []).append(site)
    found: list[Truncation] = []
    for branch in sorted(conditioned, key=lambda span: (span is None, len(span.text) if span else 0)):
        inside = {site: law for site, law in laws.items() if branch is None or branch.contains(law.draw.span)}
        inner = [
            {laws[site].variable.name for site in each.redrawn} for each in found if each.redrawn[0] in inside
        ]
        names = _drawn_again(program, inside, conditioned[branch], inner, rows)
        redrawn = tuple(site for site, law in inside.items() if law.variable.name in names)
        found.append(Truncation(branch, tuple(conditioned[branch]), redrawn))
    return found


def _drawn_again(
    program: Program,
    laws: dict[Site, Law],
    conditioned: Sequence[Site],
    inner: Sequence[set[str]],
    rows: Axis | None,
) -> set[str]:
    """The truncated variables, and all that is drawn in the same row on the way to them, but for a chain.

    What an `inner` truncation draws again goes together.
    """
    by_row = {law.variable.name for law in laws.values() if law.variable.shape[:1] == (rows,)}
    candidates = by_row - _latent_chains(program)
    again: set[str] = set()
    grown = {laws[site].variable.name for site in conditioned}
    while grown != again:
        again = set(grown)
        grown = grown.union(*(names for names in inner if names & again))
        for site, law in laws.items():
            if law.variable.name in again:
                row = _first_index(law.draw.target)
                used = candidates & (site.reads(program) | program.mentions(law.draw).anywhere)
                cells = (node for node in site.nodes() if isinstance(node, syntax.Subscript))
                in_row = {root_of(cell).span.text for cell in cells if _first_index(cell) == row}
                grown |= used & in_row if row else used
    return again


def _first_index(cell: syntax.Expression) -> list[str]:
    return [index.span.text for index in indices_of(cell)[:1]]


def _latent_chains(program: Program) -> Names:
    lagged = {
        root_of(node).span.text
        for node in descendants(*program.declarations.spec.statements)
        if isinstance(node, syntax.Subscript) and isinstance(node.indices[0], syntax.Binary)
    }
    return frozenset(program.having_role(lagged & program.variables.keys(), "latent"))
