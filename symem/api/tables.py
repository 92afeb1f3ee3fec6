"""Parameters with the labels of their axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symem.data.wording import choices, element
from symem.errors import SymemError
from symem.fitting.covariance import Covariance
from symem.fitting.record import FitRecord, axis_labels
from symem.inference.intervals import wald_interval
from symem.runtime.axes import extent
from symem.runtime.layout import CELLS, Array, Arrays, Domain, Variable

if TYPE_CHECKING:
    import pandas as pd


class LabelledAxis(NamedTuple):
    title: str  # the name of its size, if it has one
    labels: Sequence[str] | range


class CellLabels(Sequence[str]):
    """Those of the row and the column of each cell of a sparse parameter, made when they are asked for."""

    def __init__(self, fit: FitRecord, table: Variable) -> None:
        self.keys = fit.schema.constants[CELLS + table.name]
        self.axes = [axis_labels(fit, axis) or range(extent(axis, fit.sizes)) for axis in table.shape]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, cell: Any) -> Any:
        if isinstance(cell, slice):
            return [self[place] for place in range(len(self))[cell]]
        row, column = divmod(int(self.keys[cell]), len(self.axes[1]))
        return f"{self.axes[0][row]}, {self.axes[1][column]}"


def labelled_axes(fit: FitRecord, variable: Variable) -> list[LabelledAxis]:
    if table := fit.model.layout.tables.get(variable.name):
        return [LabelledAxis(", ".join(map(str, table.shape)), CellLabels(fit, table))]
    return [
        LabelledAxis(axis if isinstance(axis, str) else "", axis_labels(fit, axis) or range(length))
        for axis, length in zip(variable.shape, np.shape(fit.arrays[variable.name]), strict=True)
    ]


def report_axes(fit: FitRecord, params: Iterable[str], shape: tuple[int, ...]) -> list[Sequence[str] | range]:
    """An axis of a function's value has the labels of its parameters' axes of that length, if they agree."""
    axes = [axis for name in params for axis in labelled_axes(fit, fit.model.layout.variables[name])]
    choices = ({axis.labels for axis in axes if len(axis.labels) == length} for length in shape)
    return [
        each.pop() if len(each) == 1 else range(length) for each, length in zip(choices, shape, strict=True)
    ]


def uninformed_cells(fit: FitRecord, name: str) -> Array:
    return fit.uninformed.get(name, np.zeros(np.shape(fit.arrays[name]), bool))


def statistics(fit: FitRecord, name: str) -> Arrays:
    """Those of `wald_statistics` for a parameter. The 0 of an angle is arbitrary, so it is not tested."""
    layout, errors = fit.model.layout, fit.known_stderr
    domain = layout.variables[name].domain
    is_tested = domain.kind in ("real", "interval") and domain.low < 0 < domain.high
    is_tested &= name not in layout.symmetries.angles
    return wald_statistics(domain, fit.arrays[name], errors and errors[name], is_tested)


@np.errstate(all="ignore")
def wald_statistics(domain: Domain, values: Any, errors: Any, is_tested: bool) -> Arrays:
    """The estimate. With errors, also stderr, low and high at 95%, and z and p against 0 or NaN."""
    found: dict[str, Any] = {"estimate": np.asarray(values)}
    if errors is not None:
        from scipy.special import ndtr

        low, high = wald_interval(domain, found["estimate"], errors, 0.95)
        z = np.where(is_tested & (errors > 0), found["estimate"] / errors, np.nan)
        found |= {"stderr": errors, "low": low, "high": high, "z": z, "p": 2 * ndtr(-abs(z))}
    return {key: np.asarray(each) for key, each in found.items()}


def parameter_frame(fit: FitRecord, name: str) -> pd.DataFrame:
    """The last of several axes gives the columns."""
    import pandas as pd

    if not isinstance(name, str) or name not in fit.arrays:
        raise SymemError(f"there is no parameter {name!r:.60}", choices(str(name), fit.arrays, "parameters"))
    axes, values = labelled_axes(fit, fit.model.layout.variables[name]), fit.arrays[name]
    indexes = [pd.Index(axis.labels, name=axis.title or None) for axis in axes]
    if len(axes) < 2:
        return pd.DataFrame({name: np.ravel(values)}, index=indexes[0] if axes else None)
    rows = pd.MultiIndex.from_product(indexes[:-1]) if len(axes) > 2 else indexes[0]
    return pd.DataFrame(values.reshape(len(rows), -1), rows, indexes[-1], copy=True)


def effect_frame(fit: FitRecord, latent: Variable, means: Array, variances: Array) -> pd.DataFrame:
    import pandas as pd

    if means.ndim > len(latent.shape) > 0 and len(means) == 1:  # the data is one sequence
        means, variances = means[0], variances[0]
    axes = [None] * (means.ndim - len(latent.shape)) + list(latent.shape)  # sequences may lead
    indexes = [
        pd.Index(
            axis and axis_labels(fit, axis) or range(length), name=axis if isinstance(axis, str) else None
        )
        for axis, length in zip(axes, means.shape, strict=True)
    ]
    rows = pd.MultiIndex.from_product(indexes) if indexes[1:] else next(iter(indexes), None)
    return pd.DataFrame({"mean": means.ravel(), "variance": variances.ravel()}, rows)


def element_frame(fit: FitRecord) -> pd.DataFrame:
    """A row for each element, named as in "mu[0, waiting]"."""
    import pandas as pd

    names = [
        element(name, place)
        for name, variable in fit.model.layout.of_role("param").items()
        for place in product(*(axis.labels for axis in labelled_axes(fit, variable)))
    ]
    found = [
        statistics(fit, name) | ({"informed": ~uninformed_cells(fit, name)} if fit.uninformed else {})
        for name in fit.model.layout.of_role("param")
    ]
    flat = {title: np.concatenate([np.ravel(each[title]) for each in found]) for title in found[0]}
    return pd.DataFrame(flat, pd.Index(names, name="parameter"))


def covariance_frame(fit: FitRecord, covariance: Covariance) -> pd.DataFrame:
    import pandas as pd

    table = element_frame(fit)
    root = np.where(table["stderr"].isna(), np.nan, covariance.root)
    matrix = root.T @ root if len(root) else np.nan
    return pd.DataFrame(matrix, table.index, table.index)
