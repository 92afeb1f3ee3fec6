"""What the runtime knows of a model: its variables, and how its rows hang together."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symem.runtime.axes import extent, size_name
from symem.runtime.symmetries import Formula, Symmetries

Array = NDArray[Any]
Arrays = dict[str, Array]
Axis = str | int  # a named size, which may have an offset as in "K - 1", or a number

# The logarithm of zero is finite here, so that 0 * log 0 is 0 inside a matrix product.
LOG_ZERO = -1e200
IMPOSSIBLE = -1e150  # a log probability below this one is a sum that holds LOG_ZERO
SEQUENCES = "#sequences"  # the axis of sequences, under a name that no spec can write
CELLS = "cells:"  # before a sparse parameter's name: the axis of its cells, and the array of their keys
MEMBERS = "members:"  # the axis of the rows that a part joins to its own, and the prefix of their data
ROW_SHARE = "#share"  # data: what each row takes of a term that has no row
WINDOW = "#window"  # the axis of a run of rows within a block
LAPLACE, VARIATIONAL = "laplace", "variational"  # the approximations
TRAILING_AXES = {
    "simplex": 1,
    "unit_product": 1,
    "ordered": 1,
    "covariance": 2,
    "correlation": 2,
    "orthogonal": 2,
}


class PastLimit(ValueError):
    """The sizes ask for more than the runtime can hold."""


@dataclass(frozen=True)
class Domain:
    """Where each element lies. `size` belongs to a category, or to a domain with trailing axes."""

    kind: str  # real positive nonnegative probability interval binary count category, or in TRAILING_AXES
    low: float = -np.inf
    high: float = np.inf
    size: Axis | None = None  # 2 for binary
    labels: tuple[str, ...] = ()
    sparse: bool = False  # a simplex of which a fit stores only the cells that the data reaches

    @property
    def finite(self) -> bool:
        return self.kind in ("binary", "category")

    @property
    def discrete(self) -> bool:
        return self.finite or self.kind == "count"

    @property
    def trailing_axes(self) -> int:
        return TRAILING_AXES.get(self.kind, 0)

    @property
    def symmetric(self) -> bool:
        """Its values are symmetric positive definite matrices."""
        return self.kind in ("covariance", "correlation")


@dataclass(frozen=True)
class Variable:
    name: str
    role: str  # data, latent or param
    shape: tuple[Axis, ...]  # with the trailing axes of its domain
    domain: Domain


def names_own_rows(variable: Any) -> bool:
    """Whether a variable, or its tensor, is data such as `parent[N]: category(N)`."""
    is_data = variable.role in ("data", "constant") and variable.domain.kind == "category"
    return is_data and isinstance(size := variable.domain.size, str) and size in variable.shape


@dataclass(frozen=True)
class Answers:
    """An axis of a parameter that the value of an observed category selects."""

    param: str
    axis: int
    data: str
    columns: tuple[tuple[int, int], ...] = ()  # axes of the parameter and of the data that share an index
    items: tuple[tuple[int, str], ...] = ()  # axes of the parameter that a column of a long table selects


@dataclass(frozen=True)
class Location:
    """Parameters that put a peak, a bend or a wave somewhere along covariates, and give it a width.

    Its formulas have indices by name. Those of `values` may use
    ("centre", i) and ("width", i), in the units of covariate i, and ("angle",).
    """

    kind: str  # point, kink, ratio (a scale that the covariate is measured against) or wave
    covariates: tuple[Any, ...]
    values: tuple[tuple[Any, Any], ...]  # an element of a parameter and its formula, in the order of use
    sizes: dict[str, Axis]  # of the indices
    copies: tuple[str, ...] = ()  # indices that count peaks or groups
    groups: dict[str, Any] = field(default_factory=dict)  # for an index that the data chooses, its formula
    dimensions: tuple[str, ...] = ()  # indices that count the coordinates of one peak
    latents: dict[str, Any] = field(default_factory=dict)  # that shift it at random, each with its prior mean


@dataclass(frozen=True)
class Join:
    """A row reads a member of `axis` only where their two intervals meet. Each is a formula of one index."""

    axis: Axis
    of_row: tuple[Formula, Formula]
    of_member: tuple[Formula, Formula]


@dataclass(frozen=True)
class Layout:
    variables: dict[str, Variable]
    defaults: dict[str, int] = field(default_factory=dict)  # of sizes
    rows: Axis | None = None  # the axis along which data is a table
    observed: tuple[str, ...] = ()  # data that has a distribution
    gaps: dict[str, str] = field(default_factory=dict)  # what may be missing: any "cell", or a whole "vector"
    group: str | None = None  # data whose equal values keep rows together
    outer_groups: tuple[str, ...] = ()  # data that puts those groups in larger ones, and so on outwards
    sequential: bool = False  # the order of the rows matters, and a weight belongs to a sequence
    row_chains: tuple[str, ...] = ()  # finite latents that are a chain within each row
    parents: tuple[str, ...] = ()  # data that names the copies of a variable on which each copy depends
    per_sequence: tuple[str, ...] = ()  # variables of which each sequence has its own copy
    whole: bool = False  # the rows cannot be cut into blocks
    separable: bool = False  # they can be cut into parts, where each has the members of its `joins`
    joins: tuple[Join, ...] = ()
    sums_rows: bool = False  # a term is a sum over them, which their weights do not reach
    forest: str | None = None  # the column of parents, if nothing else ties the rows together
    rows_in_sums: bool = False  # they occur only inside the sums of factors, so no row has a term of its own
    terms: Axis | None = None  # the axis along which the likelihood has its terms, if not the rows
    term_key: str | None = None  # data that gives each row to one of those terms, which reads no others
    by_quadrature: bool = False  # some latent has no exact posterior
    approximation: str | None = None  # laplace or variational, if the spec asks for one
    joint: tuple[str, ...] = ()  # latents whose every copy is in one sparse normal posterior
    sparse: tuple[str, ...] = ()  # data whose sums run over its filled cells
    tables: dict[str, Variable] = field(default_factory=dict)  # sparse parameters, as the spec declares them
    joined: tuple[str, ...] = ()  # finite latents that a join confines to a few of very many values
    has_bounds: bool = False  # Q bounds a sum inside a logarithm, so one update is not the maximum
    restricted: tuple[str, ...] = ()  # parameters of the spec that are latents here, for REML
    truncated: bool = False  # some rows were never recorded
    sometimes_undrawn: tuple[str, ...] = ()  # data that some branch of an `if` does not draw
    conditioned: dict[str, Axis] = field(default_factory=dict)  # first rows that have no distribution
    drawn_from_later: tuple[str, ...] = ()  # variables of which a step depends on a later step's latent
    open_ended: tuple[str, ...] = ()  # data that only bounds a latent, and so may be infinite
    numbered: tuple[str, ...] = ()  # category variables whose codes meet a number or a table
    requirements: tuple[str, ...] = ()  # of arguments that rest on the data, as the words for a fault
    packed: dict[str, tuple[str, ...]] = field(
        default_factory=dict
    )  # parameters that updates take as a vector
    ranked: dict[str, int | None] = field(default_factory=dict)  # those used only by order: a list's length
    size_limits: dict[str, tuple[int, int | None]] = field(default_factory=dict)  # the least and the most
    bare_sizes: tuple[str, ...] = ()  # those in no shape, such as the length of a season
    symmetries: Symmetries = field(default_factory=Symmetries)
    answers: tuple[Answers, ...] = ()
    with_prior: tuple[str, ...] = ()  # parameters that have a distribution
    penalised: tuple[str, ...] = ()  # parameters in a `factor` that is part of the prior
    locations: tuple[Location, ...] = ()
    # For every covariate matrix, the variables that would absorb a column of ones in it.
    intercepts: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def size_names(self) -> list[str]:
        axes = [
            axis
            for v in (*self.variables.values(), *self.tables.values())
            for axis in (*v.shape, v.domain.size)
        ]
        return list(dict.fromkeys([*filter(None, map(size_name, axes)), *self.bare_sizes]))

    @property
    def nested_groups(self) -> tuple[str, ...]:
        """Innermost first. The last names the parts of the data that are independent."""
        return (self.group, *self.outer_groups) if self.group else ()

    @property
    def group_axis(self) -> Axis | None:
        return self.variables[self.group].domain.size if self.group else None

    @property
    def numbered_axes(self) -> set[Axis | None]:
        """Those whose categories are row numbers, since some data on the axis names its rows."""
        return {variable.domain.size for variable in self.variables.values() if names_own_rows(variable)}

    @property
    def rows_are_linked(self) -> bool:
        """Whether the rows themselves are the nodes of a forest."""
        return any(self.variables[name].domain.size == self.rows for name in self.parents)

    @property
    def has_sequences(self) -> bool:
        return self.sequential or bool(self.per_sequence)

    @property
    def as_declared(self) -> Layout:
        """With sparse parameters as whole tables."""
        own = {name: variable for name, variable in self.variables.items() if variable.role != "cells"}
        return replace(self, variables=own | self.tables, tables={}) if self.tables else self

    @property
    def state_latents(self) -> list[Variable]:
        """The finite latents whose values are components or states, which all copies share."""
        return [v for v in self.of_role("latent").values() if v.domain.finite and v.name not in self.joined]

    @property
    def kept(self) -> list[Variable]:
        """What a fit carries to new data: the parameters, and the variational factors that all rows share."""
        own = {self.rows, *(self.variables[name].domain.size for name in self.nested_groups)}
        latents = self.of_role("latent").values() if self.approximation == VARIATIONAL else ()
        shared = [v for v in latents if own.isdisjoint(v.shape) and v.name not in self.per_sequence]
        return [*self.of_role("param").values(), *shared]

    def count_kept(self, sizes: Mapping[str, int], *kinds: str) -> int:
        """Their elements, or those with one of these kinds of domain."""
        chosen = (each for each in self.kept if not kinds or each.domain.kind in kinds)
        return sum(math.prod(extent(axis, sizes) for axis in each.shape) for each in chosen)

    @property
    def params_by_row(self) -> dict[str, int]:
        """For each parameter that has rows, the axis that has them."""
        params = self.of_role("param").items()
        return {name: each.shape.index(self.rows) for name, each in params if self.rows in each.shape}

    @property
    def kept_sizes(self) -> set[str | None]:
        """New data has these as the fit has them, and codes their labels as the fit does."""
        return {size_name(axis) for variable in self.kept for axis in variable.shape}

    def of_role(self, role: str) -> dict[str, Variable]:
        return {name: variable for name, variable in self.variables.items() if variable.role == role}
