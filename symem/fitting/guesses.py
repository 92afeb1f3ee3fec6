"""Guesses at the latents, from nothing but their shapes, their domains and the data."""

from __future__ import annotations

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.clustering import kmeans, slices, thorough_kmeans, voronoi
from symem.fitting.continuous import Manner, guess_values, manners_for
from symem.fitting.features import Features, standardised
from symem.fitting.structure import (
    as_columns,
    groupings,
    sequence_lengths,
    sequence_units,
    shape_of,
    size_of,
    transitions_of,
    units_of,
)
from symem.runtime.layout import Array, Arrays, Layout, Variable

RELABELLED = 0.06  # of the units, in a soft guess
STRAIGHT = 5  # guesses, before those in which principal scores are turned


class Guesser:
    """Each number from 0 up gives a guess of another kind, the likeliest kinds first."""

    def __init__(self, layout: Layout, sample: Dataset, rng: np.random.Generator) -> None:
        self.layout, self.sample, self.rng = layout, sample, rng
        self.features = Features(layout, sample, rng)
        latents = [latent for latent in layout.of_role("latent").values() if latent.name not in layout.joined]
        self.units = {latent.name: units_of(latent, layout, sample) for latent in latents}
        # Outer latents come first, so that the others can be guessed within them.
        self.latents = sorted(
            latents,
            key=lambda v: (not v.domain.finite, self.units[v.name].count, not transitions_of(v, layout)),
        )
        self.finite = [latent for latent in self.latents if latent.domain.finite]
        widths = {self.table_shape(latent)[1] for latent in latents if not latent.domain.finite}
        self.manners = manners_for(self.features, widths)

    def shapeless(self, manner: Manner) -> Arrays:
        """A guess that tells no components apart, so that each is fitted to all the data."""
        guess = {}
        for latent in self.latents:
            rows, cells = self.table_shape(latent)
            if latent.domain.finite:
                count = size_of(latent.domain.size, self.sample)
                table = self.rng.permutation(np.arange(rows * cells) % count).reshape(rows, cells)
            else:
                table = self._continuous(latent, manner)
            guess[latent.name] = self.in_declared_shape(latent, table, keep_known=not latent.domain.finite)
        return guess

    def guess(self, number: int, manner: Manner, soft: bool, labels: Arrays) -> Arrays:
        """A value for every latent cell, the continuous ones in `manner`.

        `labels` has tables (units, cells) for the finite latents that need no guess.
        """
        guess: Arrays = {}
        parents: dict[str, Array] = {}  # by kind of unit, the labels guessed so far
        for latent in self.latents:
            kind = self.units[latent.name].kind
            if latent.domain.finite:
                count = size_of(latent.domain.size, self.sample)
                if latent.name in labels:
                    table = labels[latent.name]
                else:
                    table = self._finite(latent, number, parents.get(kind))
                parents.setdefault(kind, table[:, 0])
                if soft:
                    moved = self.rng.random(table.shape) < RELABELLED
                    table = np.where(moved, self.rng.integers(count, size=table.shape), table)
            else:
                whole = np.zeros(self.units[latent.name].count) if number >= STRAIGHT else None
                table = self._continuous(latent, manner, parents.get(kind, whole) if number else None)
            guess[latent.name] = self.in_declared_shape(latent, table)
        return guess

    def as_table(self, latent: Variable, values: Array) -> Array:
        """(units, cells, K), from K values for each cell of the latent's declared shape."""
        moved = np.moveaxis(values, self.units[latent.name].axis or 0, 0)
        return moved.reshape(*self.table_shape(latent), values.shape[-1])

    def _finite(self, latent: Variable, number: int, parent: Array | None) -> Array:
        """(units, cells) labels."""
        units, count = self.units[latent.name], size_of(latent.domain.size, self.sample)
        rows, cells = self.table_shape(latent)
        if units.kind == "none" or not self.features.n_rows:
            return self.rng.integers(count, size=(rows, cells))
        views = self.features.names()
        # Every third guess clusters the data as it is; the others go through the views in turn.
        view = (
            "response"
            if number % 3 == 0 or parent is not None
            else views[(number - number // 3) % len(views)]
        )
        points = units.means(self.features.view(view))
        if cells > 1:
            mixing = (
                np.eye(cells) if points.shape[1] == cells else self.rng.normal(size=(points.shape[1], cells))
            )
            return slices(
                standardised(points @ mixing) + self.rng.normal(0, 0.2, (rows, cells)), count, self.rng
            )
        if parent is not None:
            labels = np.zeros(rows, dtype=np.intp)
            for state in np.unique(parent):
                labels[parent == state] = self._partition(points[parent == state], count, number)
            return labels[:, None]
        if (special := self._by_structure(latent, points, number)) is not None:
            return special[:, None]
        known = self._known(latent)
        if known is None:
            return self.rng.permutation(count)[self._partition(points, count, number)][:, None]
        codes = np.nan_to_num(known.ravel(), nan=-1).astype(np.intp)
        return (voronoi if number % 2 else kmeans)(points, count, self.rng, codes)[:, None]

    def _partition(self, points: Array, count: int, number: int) -> Array:
        if number < 3:
            return thorough_kmeans(points, count, self.rng)
        method = 0 if number < 4 else self.rng.integers(5)
        if method < 2:
            return kmeans(points, count, self.rng)
        if method == 2:
            return voronoi(points, count, self.rng)
        direction = points @ self.rng.normal(size=points.shape[1])
        if method == 3:
            return slices(direction, count, self.rng)
        return slices(direction + direction.std() * self.rng.normal(size=len(points)), count, self.rng)

    def _by_structure(self, latent: Variable, points: Array, number: int) -> Array | None:
        """Labels that the model's shapes suggest, for the numbers whose turn it is."""
        layout, units, count = self.layout, self.units[latent.name], size_of(latent.domain.size, self.sample)
        for name in self.features.outcomes:
            domain = layout.variables[name].domain
            if number == 0 and domain.kind == "category" and domain.size == latent.domain.size:
                # Data with the latent's own categories is a noisy copy of it.
                codes = as_columns(self.sample.arrays[name], self.sample.row_axes[name]).astype(np.intp)
                votes = np.zeros((len(codes), count + 1))
                np.add.at(votes, (np.arange(len(codes))[:, None], codes), 1)
                return np.asarray(np.argmax(units.means(votes[:, :count]), axis=1))
        if units.kind != "rows":
            return None
        if layout.sequential and number % 12 == 3:
            # Each sequence passes through the states in order.
            lengths, owners = sequence_lengths(self.sample), sequence_units(self.sample).owners
            steps = np.arange(units.count) - (np.cumsum(lengths) - lengths)[owners]
            return np.asarray(steps * count // lengths[owners])
        groups = list(groupings(layout, self.sample).values())
        if groups and number % 3 != 2:
            # The rows of one group tend to agree.
            group = groups[number % len(groups)]
            means = group.means(points)[group.owners]
            return self._partition(means, count, number)
        return None

    def _continuous(self, latent: Variable, manner: Manner, parent: Array | None = None) -> Array:
        noise = self.rng.normal(size=self.table_shape(latent))
        return guess_values(self.features, latent.domain, self.units[latent.name], manner, noise, parent)

    def _shape(self, latent: Variable) -> tuple[int, ...]:
        leading = (len(sequence_lengths(self.sample)),) if latent.name in self.layout.per_sequence else ()
        return leading + shape_of(latent, self.sample)

    def table_shape(self, latent: Variable) -> tuple[int, int]:
        count = self.units[latent.name].count
        return count, int(np.prod(self._shape(latent))) // max(count, 1)

    def _known(self, latent: Variable) -> Array | None:
        """The values that the data gives, NaN elsewhere."""
        if latent.name not in self.sample.arrays:
            return None
        known = self.sample.arrays[latent.name].astype(float)
        return np.where(known < 0, np.nan, known) if latent.domain.finite else known

    def in_declared_shape(self, latent: Variable, table: Array, keep_known: bool = True) -> Array:
        shape, axis = self._shape(latent), self.units[latent.name].axis
        if axis is None:
            values = table.reshape(shape)
        else:
            values = np.moveaxis(table.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)
        known = self._known(latent)
        if keep_known and known is not None:
            return np.where(np.isnan(known), values, known).astype(values.dtype)
        return values
