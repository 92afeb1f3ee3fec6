"""How a covariate matrix is made from columns: all that a saved fit needs to code new rows alike."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from symem.data.design.calls import columns_in
from symem.data.design.formula import LIST, Covariate, Terms, parse_formula, scan

ONES = "(Intercept)"

Aliases = dict[str, dict[str, float]]  # for each column that is left out, the multiples of others that it is


@dataclass(frozen=True)
class Design:
    """It stands in `Request.columns` in place of a list, and iterates over the columns that it reads."""

    formula: str
    rest: tuple[str, ...] = ()  # the columns that a dot stands for
    levels: dict[str, tuple[str, ...]] | None = None  # by the title of each factor, once the data is seen
    ones: bool = False  # whether the matrix has a column of them
    aliases: Aliases = field(default_factory=dict)

    def __iter__(self) -> Iterator[str]:
        named = (columns_in(piece.tree) for piece in scan(self.formula) if not isinstance(piece, str))
        return iter(dict.fromkeys([*self.rest, *(name for names in named for name in names)]))

    @property
    def is_list(self) -> bool:
        return self.formula == LIST

    def is_like(self, other: Design) -> bool:
        """The same formula, or lists of the same length."""
        if self.is_list:
            return other.is_list and len(self.rest) == len(other.rest)
        return list(scan(self.formula)) == list(scan(other.formula)) and set(self.rest) == set(other.rest)

    @property
    def terms(self) -> Terms:
        return parse_formula(self.formula, self.rest)

    @property
    def covariates(self) -> list[Covariate]:
        return list(dict.fromkeys(each for term in self.terms.products for each in term))

    @property
    def codings(self) -> list[list[tuple[Covariate, tuple[str, ...] | None]]]:
        """For each term, its covariates with the levels that get a column, or None for numbers.

        As in R, a factor loses its first level if the rest of its term is part of an earlier one. With no
        intercept, the first such factor keeps it.
        """
        levels, products, may_drop = self.levels or {}, self.terms.products, self.terms.intercept
        codings: list[list[Any]] = []
        for at, term in enumerate(products):
            codings.append([])
            for each in term:
                kept, others = levels.get(each.title), set(term) - {each}
                if kept and (not others or any(map(others.issubset, products[:at]))):
                    kept, may_drop = kept[may_drop:], True
                codings[-1].append((each, kept))
        return codings

    @property
    def names(self) -> tuple[str, ...]:
        """Of the columns of the matrix."""
        return tuple(name for name in self.all_names if name not in self.aliases)

    @property
    def all_names(self) -> tuple[str, ...]:
        """With the aliased ones. The first factor of a term varies fastest."""
        names = [ONES] * self.ones
        for coding in self.codings:
            parts = [
                [each.title + level for level in ([""] if kept is None else kept)] for each, kept in coding
            ]
            names += (":".join(reversed(each)) for each in product(*reversed(parts)))
        return tuple(names)


def as_design(patterns: Any) -> Any:
    """A formula as a Design, and any other choice of columns as it is."""
    is_formula = isinstance(patterns, str) and (patterns.lstrip().startswith("~") or " ~ " in patterns)
    return Design(patterns.strip()) if is_formula else patterns
