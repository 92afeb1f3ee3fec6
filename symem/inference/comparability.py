"""What a likelihood is the likelihood of. Two can be compared only where that is the same."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from symem.data.wording import listing
from symem.errors import SymemError
from symem.inference.columns import Titles
from symem.language import syntax
from symem.language.parser import parse_spec
from symem.model.declare import declare
from symem.model.interpret_program import Law, Program, comparisons, descendants
from symem.model.redrawing import truncated_branches
from symem.runtime.layout import Layout

WORD = re.compile(r"[^\W\d]\w*")


@dataclass
class Coverage:
    """In terms of the table's columns, since two specs may call one column by different names."""

    columns: set[str] = field(default_factory=set)  # that the likelihood explains
    densities: set[str] = field(default_factory=set)  # those of them that have a density
    masses: set[str] = field(default_factory=set)  # where a column with a density has a probability instead
    truncations: set[str] = field(default_factory=set)
    conditioned: set[str] = field(default_factory=set)
    effects: set[str] = field(default_factory=set)  # the columns of the design that REML integrated out
    design: set[str] = field(default_factory=set)  # the table's columns from which those are made


# Each aspect of a Coverage, how a message words it, and the remedy.
ASPECTS = (
    ("columns", "they explain different columns", "give both a distribution for the same columns"),
    ("densities", "one has a density where the other has probabilities", "use only one kind for a column"),
    ("masses", "they differ in their point masses or censoring", "give both the same"),
    ("truncations", "they truncate the data differently", "give both the same `given`"),
    ("conditioned", "they condition on different cells", "start their loops at the same index"),
    ("effects", "REML integrates out different fixed effects", "fit both without --reml"),
)


def require_comparable(coverages: Mapping[str, Coverage]) -> None:
    """`select` and `compare` both decide here. Each way in which likelihoods can differ is an aspect."""
    (name, first), *others = coverages.items()
    for other, second in others:
        for aspect, difference, remedy in ASPECTS:
            ours, theirs = getattr(first, aspect), getattr(second, aspect)
            if ours != theirs:
                raise SymemError(
                    f"the likelihoods of {name} and {other} are not comparable: {difference} "
                    f"({name}: {listing(sorted(ours))}; {other}: {listing(sorted(theirs))})",
                    f"{remedy}, or compare each spec's sizes on its own",
                )


def coverage_of(
    text: str, layout: Layout, notes: Sequence[str], titles: Titles, restricted: Sequence[str] = ()
) -> Coverage:
    """`notes` are the module's sentences on the cells that it conditions on.

    `titles` are the columns of the data, and of any latent whose values are given.
    """
    return _Reader(Program(declare(parse_spec(text))), layout, titles).read(notes, restricted)


class _Reader:
    def __init__(self, program: Program, layout: Layout, titles: Titles) -> None:
        self.program, self.layout, self.titles = program, layout, titles
        self.found = Coverage()
        self.branches = truncated_branches(program)  # a part of the model, as any distribution is
        self.points: dict[str, set[str]] = {}  # by column, the values that have a probability

    def read(self, notes: Sequence[str], restricted: Sequence[str]) -> Coverage:
        found = self.found
        if restricted:
            from symem.model.lowering import lower
            from symem.model.restriction import design_columns

            for column in design_columns(lower(self.program.declarations), restricted):
                found.effects |= set(self.titles.get(column, [self._renamed(column)]))
                found.design |= self._columns([name for name in WORD.findall(column) if name in self.titles])
        for name in self.layout.of_role("latent").keys() & self.titles.keys():
            found.columns |= self._columns([name])
        for statement in self.program.statements:
            if isinstance(statement, syntax.Draw):
                self._draw(self.program.laws[id(statement)])
            elif isinstance(statement, syntax.Observe):
                self._observe(statement)
            elif isinstance(statement, syntax.Factor):
                found.columns |= {f"a factor in {c}" for c in self._data(statement.value) - found.columns}
        found.masses = {
            f"{column} {where}" for column in found.densities for where in self.points.get(column, ())
        }
        found.conditioned = {self._renamed(note.partition(" is conditioned on")[0]) for note in notes}
        return found

    def _draw(self, law: Law) -> None:
        if law.draw.given and law.draw.given.span not in self.branches:
            self.found.truncations.add(self._condition(law.draw.given))
        if law.variable.role != "data":
            return
        columns = self._columns([law.variable.name])
        self.found.columns |= columns
        if law.is_continuous:
            self.found.densities |= columns
            return
        arguments = ", ".join(map(self._condition, law.arguments.values()))
        for column in columns:
            self.points.setdefault(column, set()).add(
                f"at {arguments}" if law.is_point else "at whole numbers"
            )

    def _observe(self, observe: syntax.Observe) -> None:
        """The data that chooses an observation or stands in it is what was observed."""
        guards = self._columns(self.program.having_role(self.program.guards(observe), "data"))
        self.found.columns |= guards | self._data(observe.condition)
        for comparison in comparisons(observe.condition):
            latents = self.program.having_role(self.program.mentions(comparison).as_numbers, "latent")
            if all(self.program.variables[name].domain.discrete for name in latents):
                continue
            if comparison.operators == ("==",):
                self.found.densities |= self._data(comparison)
                continue
            for column in guards | self._data(comparison):
                self.points.setdefault(column, set()).add("where censored")

    def _data(self, node: syntax.Node) -> set[str]:
        return self._columns(self.program.having_role(self.program.mentions(node).as_numbers, "data"))

    def _columns(self, names: Sequence[str]) -> set[str]:
        return {column for name in names for column in self.titles.get(name, [name])}

    def _renamed(self, text: str) -> str:
        names = {name: ",".join(columns) for name, columns in self.titles.items()}
        return WORD.sub(lambda word: names.get(word[0], word[0]), text)

    def _condition(self, node: syntax.Node) -> str:
        """Without indices and spaces, with columns for variables, and with each number written one way."""
        text, start = node.span.text, node.span.start
        edits = {}
        for part in descendants(node):
            if isinstance(part, syntax.Number):
                edits[part.span.start, part.span.end] = f"{float(part.value):.15g}"
        for (begin, end), number in sorted(edits.items(), reverse=True):
            text = text[: begin - start] + number + text[end - start :]
        return self._renamed(re.sub(r"\[[^\W\d]\w*\]|\s", "", text))
