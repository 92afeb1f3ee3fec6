"""The result of a fit, as a plain record."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.data.parameters import off_zero
from symem.data.schema import Schema
from symem.data.wording import printable
from symem.errors import DataError, SymemError
from symem.fitting.blending import Memory
from symem.fitting.covariance import Covariance
from symem.fitting.sparse_tables import as_matrix
from symem.runtime.axes import extent
from symem.runtime.layout import CELLS, VARIATIONAL, Arrays, Axis

LOGLIK_NAMES = {
    None: "log-likelihood",
    "laplace": "approximate log-likelihood",
    "variational": "evidence lower bound",
}
APPROXIMATIONS = {
    "laplace": "Laplace's method: the log-likelihood and all that follows from it are approximate",
    "variational": "variational: the log-likelihood is a lower bound, and the estimates are approximate",
}


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord:
    model: CompiledModel
    arrays: Arrays  # the parameters as a generated module takes them
    loglik: float  # at the estimates, without the prior
    history: list[float]  # the objective at the start and after each iteration
    n_passes: int  # E-steps
    stop_reason: str  # converged, cap, fell or interrupted
    n_params: int  # free parameters
    n_rows: int
    weight: float  # of all the rows
    starts: int
    starts_at_best: int
    warnings: list[str]
    notes: list[str]
    fixed: Arrays  # what the user held fixed, NaN where free
    schema: Schema
    unseen: float | None = None  # the estimated number of draws that truncation hid
    errors: Arrays | None = None  # the standard errors, if the fit was asked for them
    dataset: Dataset | None = None  # a saved or streamed fit has none
    sample: Dataset | None = None  # of the rows of a streamed fit, for pictures
    uninformed: Arrays = field(default_factory=dict)  # True where no row bears on a parameter's element
    iterates: list[Arrays] = field(default_factory=list)  # at each entry of `history`, if asked for
    covariance: Covariance | None = None  # comes with `errors`, but a large or older saved fit has none
    derived_errors: Arrays | None = None  # of the `report` lines; they come with `errors` too
    restricted: tuple[str, ...] = ()  # the fixed effects that REML integrated out
    sandwich: str | None = None  # what robust errors are summed over: row, group, sequence or cluster
    saved_sums: Arrays = field(default_factory=dict)  # of each column, where the fit does not hold its data
    factors: Arrays = field(default_factory=dict)  # what a variational fit has learnt of them
    is_online: bool = False  # whether it is saved with its statistics
    memory: Memory | None = None  # those, where it does not hold its data

    @cached_property
    def params(self) -> dict[str, Any]:
        """By name, an array in the declared shape, or a float."""
        return self.as_declared(self.arrays)

    @property
    def given_values(self) -> dict[str, Any]:
        """The estimates, as they can be given to another fit or to a simulation."""
        return off_zero(self.model.layout, self.params)

    def as_declared(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """With floats for scalars, and SciPy's sparse arrays for sparse parameters."""
        tables, keys = self.model.layout.tables, self.schema.constants
        return with_floats(arrays) | {
            name: as_matrix(arrays[name], keys[CELLS + name], [extent(a, self.sizes) for a in table.shape])
            for name, table in tables.items()
            if name in arrays
        }

    @cached_property
    def trace(self) -> list[dict[str, Any]] | None:
        """With `trace=True`, the parameters at each entry of `history`, shaped like `params`."""
        return list(map(self.as_declared, self.iterates)) or None

    @property
    def known_stderr(self) -> dict[str, Any] | None:
        """What tables and saved fits show."""
        errors = self.as_assessed.errors
        return None if errors is None else with_floats(errors)

    @property
    def as_assessed(self) -> FitRecord:
        """With the errors that were computed on first use, if they have been."""
        return vars(self).get("_assessed", self)

    @property
    def objective_name(self) -> str:
        if self.history[-1] == self.loglik:
            return self.loglik_name
        return "approximate " * bool(self.approximation) + "log posterior"

    @property
    def approximation(self) -> str | None:
        """None, "laplace" or "variational". `loglik` is then the approximation or the bound."""
        return self.model.layout.approximation

    @property
    def is_variational(self) -> bool:
        return self.approximation == VARIATIONAL

    def require_likelihood(self, what: str, remedy: str) -> None:
        if self.is_variational:
            raise SymemError(
                f"{what} needs the likelihood, and a variational fit has only a bound on it", remedy
            )

    @property
    def loglik_name(self) -> str:
        return "restricted " * bool(self.restricted) + LOGLIK_NAMES[self.approximation]

    @property
    def approximation_note(self) -> str:
        return APPROXIMATIONS.get(self.approximation or "", "")

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    @property
    def converged(self) -> bool:
        return self.stop_reason == "converged"

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        return self.n_params * math.log(self.n_obs) - 2 * self.loglik

    @property
    def n_obs(self) -> float:
        """The weight of the rows, or where they occur only inside sums, the number of those sums."""
        terms = self.model.layout.terms
        return self.weight if terms is None else extent(terms, self.sizes)

    @property
    def sizes(self) -> dict[str, int]:
        return self.schema.sizes

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """By category variable, the labels in the order of their codes."""
        return self.schema.labels

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        return self.schema.columns

    def own_data(self, remedy: str) -> Dataset:
        if self.dataset is None:
            raise DataError("a saved or streamed fit does not hold its data", remedy)
        return self.dataset


SomeFit = TypeVar("SomeFit", bound=FitRecord)


def approximation_notes(fits: Iterable[tuple[str, FitRecord]]) -> list[str]:
    """For a table of several fits, each under its name."""
    notes = (f"{printable(name)}: {fit.approximation_note}" for name, fit in fits if fit.approximation)
    return list(dict.fromkeys(notes))


def axis_labels(fit: FitRecord, axis: Axis) -> tuple[str, ...] | None:
    """Those of a category of this size, or the columns along this axis, where there is only one choice."""
    variables, rows = fit.model.layout.variables, fit.model.layout.rows
    length = extent(axis, fit.sizes)
    choices = {labels for name, labels in fit.labels.items() if variables[name].domain.size == axis}
    if not (choices and isinstance(axis, str)):
        choices |= {
            columns
            for name, columns in fit.columns.items()
            if len(columns) == length
            if variables[name].shape in ((rows, axis), (axis, rows))
            or name in fit.model.layout.intercepts
            and variables[name].shape[1] == axis
        }
    return choices.pop() if len(choices) == 1 else None


def labels_along(fit: FitRecord, name: str, axis: int) -> Sequence[str]:
    shape = fit.model.layout.variables[name].shape
    return axis < len(shape) and axis_labels(fit, shape[axis]) or ()


def with_floats(arrays: Arrays) -> dict[str, Any]:
    return {name: value if np.ndim(value) else float(value) for name, value in arrays.items()}
