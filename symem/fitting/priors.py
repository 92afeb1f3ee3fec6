"""A weak prior, scaled to the data, that keeps a parameter off the edge that it ran to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from symem.data.dataset import Dataset
from symem.data.wording import element
from symem.errors import NoFitError
from symem.fitting.features import numeric_cells
from symem.runtime.layout import Array, Layout, Variable

PRIOR_SHARE = 0.01  # of the pooled variance


def _outcomes(layout: Layout, sample: Dataset) -> dict[str, Array]:
    return {name: numeric_cells(sample, name) for name in layout.observed if name in sample.row_axes}


def largest_outcome(layout: Layout, sample: Dataset) -> float:
    sizes = (np.nanmax(np.abs(cells), initial=0) for cells in _outcomes(layout, sample).values())
    return float(max(sizes, default=0)) or 1.0


@dataclass(frozen=True)
class WeakPrior:
    layout: Layout
    param: Variable
    shrinks: bool  # or else the parameter grows without limit
    scales: Array  # for each element, or each diagonal element of a covariance

    @classmethod
    def of(cls, layout: Layout, sample: Dataset, param: Variable, typical: Array, shrinks: bool) -> WeakPrior:
        """`typical` is the parameter's value in a fit whose components are alike."""
        scales = np.asarray(typical)
        if param.domain.kind == "covariance":
            scales = np.diagonal(scales, axis1=-2, axis2=-1)
            for name, cells in _outcomes(layout, sample).items():  # collinear columns have no such fit
                if layout.variables[name].shape[1:] == param.shape[-1:]:
                    scales = np.broadcast_to(np.ma.masked_invalid(cells).var(0).filled(0), scales.shape)
        magnitude = largest_outcome(layout, sample)
        # The variance of a constant column is rounding, and no guide.
        real = scales > (1e-12 * magnitude) ** 2
        scales = np.where(real, scales, scales[real].min() if real.any() else magnitude**2)
        is_floor = shrinks or param.domain.kind == "covariance"
        return cls(layout, param, is_floor, scales * PRIOR_SHARE if is_floor else scales / PRIOR_SHARE)

    def lines(self) -> list[str]:
        """Spec lines to paste, with the weakest of the scales for every element."""
        number = f"{self.scales.min() if self.shrinks else self.scales.max():.2g}"
        return self._lines(f"{number} * eye({self.param.shape[-1]})" if self._is_matrix else number)

    def with_data(self) -> tuple[list[str], str]:
        """Spec lines, and the name of the data that they declare: it is to hold `scales`."""
        name = f"{self.param.name}_prior_scale"
        while name in self.layout.variables:
            name += "_"
        shape = self.param.shape[: self.scales.ndim]
        scale = element(name, self._indices)
        lines = self._lines(f"diag({scale})" if self._is_matrix else scale)
        return [f"data {element(name, shape)}: positive", *lines], name

    @property
    def _is_matrix(self) -> bool:
        return self.param.domain.kind == "covariance"

    @property
    def _indices(self) -> list[str]:
        taken = {axis for each in self.layout.variables.values() for axis in (each.name, *each.shape)}
        letters = (f"{letter}{suffix}" for suffix in ("", *range(10)) for letter in "kmilabc")
        return [index for index in letters if index not in taken][: self.scales.ndim - self._is_matrix]

    def _lines(self, scale: str) -> list[str]:
        if self._is_matrix:
            law = f"InverseWishart({self.scales.shape[-1] + 2}, {scale})"
        else:
            law = f"InverseGamma(1, scale={scale})" if self.shrinks else f"Gamma(2, scale={scale})"
        loops = zip(self._indices, self.param.shape, strict=False)
        lines = [f"for {index} in range({axis}):" for index, axis in loops]
        lines.append(f"{element(self.param.name, self._indices)} ~ {law}")
        return ["    " * depth + line for depth, line in enumerate(lines)]


class Collapse(NoFitError):
    """Every start ran off to infinity."""

    prior: WeakPrior | None = None  # one that would bound the objective
