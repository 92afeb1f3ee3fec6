"""What a model says of made-up rows, each of which stands alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.structure import as_columns, count_rows, row_weights
from symem.pictures.subject import Column, NotDrawable, Subject
from symem.runtime.layout import Array, Variable

MOST_ROWS = 60_000  # made up for one panel
MOST_CASES = 300


class Probe:
    """A case is a row of the data with its outcomes hidden. Results are averaged over the cases."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.layout = subject, subject.layout
        layout = self.layout
        self.group_axis = layout.group_axis
        others = (variable for name, variable in layout.variables.items() if name != layout.group)
        tied = isinstance(self.group_axis, int) or (
            layout.group is not None
            and any(
                variable.domain.size == self.group_axis
                or (variable.role != "latent" and self.group_axis in variable.shape)
                for variable in others
            )
        )
        if layout.has_sequences or layout.whole or tied or not subject.dataset.row_size:
            raise NotDrawable(
                "in this model a row has no distribution apart from the other rows",
                "draw its states or its latents",
            )

    @property
    def component(self) -> Variable | None:
        """The first finite latent of which a row has one."""
        shapes = ((self.layout.rows,), (self.group_axis,))
        return next((latent for latent in self.layout.state_latents if latent.shape in shapes), None)

    def can_hide(self, column: Column) -> bool:
        return self.layout.gaps.get(column.variable.name) == "cell"

    def has_marginal(self, columns: Sequence[Column]) -> bool:
        """Cells that cannot be integrated out have a density only all together, and a simplex has none."""
        kept = [column for column in self.subject.outcomes if column.variable.name not in self.layout.gaps]
        if any(column.variable.domain.trailing_axes for column in columns):
            return False
        return all(map(self.can_hide, columns)) or set(columns) >= set(kept) >= {
            column for column in columns if not self.can_hide(column)
        }

    def cases(self, columns: Sequence[Column], points: int) -> Dataset:
        """Rows with weights that sum to 1, which differ in what is neither hidden nor among `columns`."""
        subject, most = self.subject, int(np.clip(MOST_ROWS // points, 1, MOST_CASES))
        varying = [
            column
            for column in subject.columns
            if column not in columns and column.variable.name not in (*self.layout.gaps, self.layout.group)
        ]
        if not varying:
            return replace(subject.dataset.take(np.arange(1)), weights=np.ones(1))
        rows = (
            subject.dataset if count_rows(subject.dataset) <= MOST_ROWS else subject.typical_rows(MOST_ROWS)
        )
        cells = np.column_stack([subject.values(column, rows) for column in varying])
        _, first, kinds = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        shares = np.bincount(kinds.ravel(), row_weights(rows)) / row_weights(rows).sum()
        if len(first) > most:
            first = first[np.searchsorted(np.cumsum(shares), (np.arange(most) + 0.5) / most)]
            shares = np.full(most, 1 / most)
        return replace(rows.take(first), weights=shares)

    def rows(self, cases: Dataset, grid: Mapping[Column, Array], hide: bool = True) -> Dataset:
        """Every case at each point of the grid in turn. With an empty grid, the cases themselves."""
        count, points = count_rows(cases), max(map(len, grid.values()), default=1)
        rows = replace(cases, lengths=None).take(np.tile(np.arange(count), points))
        given = self.layout.of_role("data") | self.layout.of_role("cells")
        arrays = {name: rows.arrays[name].astype(float) for name in given}
        for name in arrays.keys() & rows.row_axes.keys():
            is_gap = self.layout.variables[name].domain.finite & (arrays[name] < 0)
            arrays[name] = np.where(is_gap | (hide and name in self.layout.gaps), np.nan, arrays[name])
        for column, values in grid.items():
            cells = as_columns(arrays[column.variable.name]).copy()
            cells[:, column.cell] = np.repeat(values, count)
            arrays[column.variable.name] = cells.reshape(arrays[column.variable.name].shape)
        sizes = dict(rows.sizes)
        if self.layout.group:
            arrays[self.layout.group] = np.arange(count * points)
            sizes[str(self.group_axis)] = count * points
        return replace(rows, arrays=arrays, sizes=sizes, weights=None)

    def density(self, grid: Mapping[Column, Array]) -> Array:
        """(points, components): the joint density of the grid's columns and each component."""
        points = max(map(len, grid.values()))
        cases = self.cases(list(grid), points)
        found = self.subject.posteriors(self.rows(cases, grid))
        logs = found["loglik"].reshape(points, -1)
        if all(map(self.can_hide, grid)):  # the outcomes that stay in a case are conditioned on
            logs = logs - self.subject.posteriors(self.rows(cases, {}))["loglik"]
        shares = found["probabilities"][self.component.name] if self.component else np.ones(logs.size)
        joint = np.nan_to_num(np.exp(logs)[..., None] * shares.reshape(*logs.shape, -1))
        return np.einsum("pck,c->pk", joint, row_weights(cases))

    def colour_codes(self) -> Array:
        """The likeliest component of each of the subject's points."""
        points = self.subject.points
        if self.component is None:
            return np.zeros(count_rows(points), int)
        found = self.subject.posteriors(self.rows(points, {}, hide=False) if self.layout.group else points)
        return found["probabilities"][self.component.name].argmax(-1)

    @property
    def component_labels(self) -> list[str]:
        return self.subject.states(self.component) if self.component else ["fit"]
