"""Joint draws from the posterior of the unknown cells at the end of each sequence.

The generated module gives each cell's own posterior. So the cells are drawn one after another, each from
copies of the sequences in which the earlier ones are known. Draws that agree so far share a copy, a branch.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.fitting.structure import sequence_lengths, size_of
from symem.prediction.extension import batches
from symem.prediction.posteriors import Posteriors
from symem.prediction.rewriting import with_latents_as_data
from symem.runtime.layout import Array, Arrays
from symem.runtime.quadrature.counts import place_every_count
from symem.runtime.quadrature.quadrature import place_nodes
from symem.simulation.continuation import refusal
from symem.simulation.design import repeating
from symem.simulation.world import absent, stored_shape


class Cell(NamedTuple):
    name: str
    back: int  # 1 is the last step
    within: tuple[int, ...]  # the index within the step

    def place(self, dataset: Dataset) -> tuple[Any, ...]:
        """In each sequence. One that is too short repeats its first step."""
        lengths = sequence_lengths(dataset)
        if self.name in dataset.per_sequence:
            return np.arange(len(lengths)), *self.within
        return lengths.cumsum() - np.minimum(self.back, lengths), *self.within


def last_states(past: Posteriors, needs: dict[str, int], draws: int, rng: np.random.Generator) -> Arrays:
    """For the variables and numbers of last steps in `needs`, (sequences, draws, steps, ...)."""
    layout = past.model.layout
    # Only given the latents of a whole sequence is a Gaussian chain Gaussian.
    whole = [name for name in layout.per_sequence if layout.variables[name].role == "latent"]
    needs = dict.fromkeys(whole, 1) | needs
    branches = Branches(_with_cells_for(past, list(needs)), needs, draws, rng)
    drawn, arrays = branches.draw(), branches.past.dataset.arrays
    return {
        name: drawn[..., [cell.name == name for cell in branches.cells]].reshape(
            -1, draws, steps, *arrays[name].shape[1:]
        )
        for name, steps in needs.items()
    }


def _with_cells_for(past: Posteriors, names: list[str]) -> Posteriors:
    """The same posterior, of a model and data in which values of these variables can be given."""
    layout, dataset = past.model.layout, past.dataset
    sequences = len(sequence_lengths(dataset))
    new = [layout.variables[name] for name in names if name not in dataset.arrays]
    arrays = {
        each.name: np.full(stored_shape(each, layout, dataset.sizes, sequences), absent(each)) for each in new
    }
    dataset = replace(
        dataset,
        arrays=dataset.arrays | arrays,
        row_axes=dataset.row_axes | {name: 0 for name in arrays if name not in layout.per_sequence},
        per_sequence=(*dataset.per_sequence, *(name for name in arrays if name in layout.per_sequence)),
    )
    unlisted = tuple(each.name for each in new if not each.domain.finite)
    model = with_latents_as_data(past.model, unlisted) if unlisted else past.model
    return replace(past, model=model, dataset=dataset)


class Branches:
    def __init__(self, past: Posteriors, needs: dict[str, int], draws: int, rng: np.random.Generator) -> None:
        self.past, self.rng, self.layout = past, rng, past.model.layout
        self.cells = [
            Cell(name, back, index)
            for name, steps in needs.items()
            for back in range(steps, 0, -1)
            for index in np.ndindex(past.dataset.arrays[name].shape[1:])
        ]
        self.lengths = sequence_lengths(past.dataset)
        self.sequences = np.arange(len(self.lengths))  # (branches,)
        self.values = np.full((len(self.lengths), len(self.cells)), np.nan)  # (branches, cells)
        self.taken = self.sequences.repeat(draws).reshape(-1, draws)  # the branch of each draw

    def draw(self) -> Array:
        """(sequences, draws, cells)"""
        finite = [self.layout.variables[cell.name].domain.finite for cell in self.cells]
        unlisted = [at for at in range(len(self.cells)) if not finite[at]]
        # The engine allows gaps in continuous data that others read only if their posterior is Gaussian.
        gaussian = [at for at in unlisted if self.cells[at].name in self.layout.gaps]
        if others := [at for at in unlisted if at not in gaussian]:
            self._split_by_quadrature(others)
        for at in np.flatnonzero(finite).tolist():
            chances = self._ask(partial(self._chances, self.cells[at]), self.values[None])[0]
            self._split([at], chances, np.indices(chances.shape)[1, ..., None])
        values = self.values[self.taken]
        if gaussian:
            values[..., gaussian] = self._gaussian_draws(gaussian)
        return values

    def _split(self, cells: list[int], chances: Array, options: Array) -> None:
        """Each draw picks one of its branch's `options` (branches, K, cells), by `chances` (branches, K)."""
        shares = chances.cumsum(1)
        edges = np.arange(len(shares))[:, None] + shares / shares[:, -1:]
        points = np.minimum(self.taken + self.rng.random(self.taken.shape), np.nextafter(self.taken + 1, 0))
        kept, self.taken = np.unique(edges.ravel().searchsorted(points, "right"), return_inverse=True)
        parents, choices = np.divmod(kept, chances.shape[1])
        self.sequences, self.values = self.sequences[parents], self.values[parents]
        self.values[:, cells] = options[parents, choices]

    def _split_by_quadrature(self, cells: list[int]) -> None:
        names = list(dict.fromkeys(self.cells[at].name for at in cells))
        domains = [self.layout.variables[self.cells[at].name].domain for at in cells]
        are_counts = any(domain.discrete for domain in domains)
        if len(cells) > 2 - are_counts or not {*names} <= {*self.layout.per_sequence}:
            raise refusal(
                f"the posterior of {' and '.join(names)} is not Gaussian, "
                "and is more than two numbers or one count for each sequence"
            )

        def log_joint(nodes: Array) -> Array:
            values = np.repeat(self.values[None], nodes.shape[1], 0)
            values[..., cells] = np.moveaxis(nodes, 0, -1)
            return self._ask(lambda copies: copies.smoothed["loglik"], values)

        bounds = np.array([[domain.low, domain.high] for domain in domains]).T[..., None]
        place = partial(place_every_count, smooth_part=log_joint) if are_counts else place_nodes
        nodes, log_weights = place(log_joint, *bounds.repeat(len(self.values), -1))
        self._split(cells, softmax(log_joint(nodes) + log_weights, 0).T, nodes.T)

    def _gaussian_draws(self, cells: list[int]) -> Array:
        """A cell that is held one sd above its mean moves each other's mean by their correlation, in sds."""
        moments = partial(self._moments, [self.cells[at] for at in cells])
        means, variances = self._ask(moments, self.values[None])[0].swapaxes(0, 1)
        sds, held = np.sqrt(variances), np.repeat(self.values[None], len(cells), 0)
        held[range(len(cells)), :, cells] = (means + sds).T
        moved = (self._ask(moments, held)[:, :, 0] - means) / np.where(sds > 0, sds, np.inf)
        spreads, axes = np.linalg.eigh(moved.swapaxes(0, 1))
        roots = sds[..., None] * axes * np.sqrt(spreads.clip(0))[:, None]
        noise = self.rng.standard_normal((*self.taken.shape, len(cells)))
        return means[self.taken] + sum(
            roots[self.taken, :, at] * noise[..., [at]] for at in range(len(cells))
        )

    def _ask(self, question: Callable[[Posteriors], Array], values: Array) -> Array:
        """Answers (S, branches, ...) where the cells have `values` (S, branches, cells), NaN if unknown."""
        sequences, flat, answers = np.tile(self.sequences, len(values)), np.concatenate(values), []
        for batch in batches(self.lengths[sequences]):
            own = sequences[batch]
            copies = repeating(self.layout, self.past.dataset, own, self.lengths[own])
            for cell, given in zip(self.cells, flat[batch].T, strict=True):
                array, place = copies.arrays[cell.name], cell.place(copies)
                array[place] = np.where(np.isnan(given) | ~is_missing(array[place]), array[place], given)
            answers.append(question(replace(self.past, dataset=copies)))
        return np.concatenate(answers).reshape(*values.shape[:2], *answers[0].shape[1:])

    def _chances(self, cell: Cell, copies: Posteriors) -> Array:
        """(sequences, K). Data that has no gaps has no posterior."""
        dataset, found = copies.dataset, copies.imputed["probabilities"]
        if cell.name in found:
            return found[cell.name][cell.place(dataset)]
        codes = np.arange(size_of(self.layout.variables[cell.name].domain.size, dataset))
        return dataset.arrays[cell.name][cell.place(dataset)][:, None] == codes

    @staticmethod
    def _moments(cells: list[Cell], copies: Posteriors) -> Array:
        """(sequences, 2, cells): the means and the variances."""
        dataset, found = copies.dataset, copies.smoothed
        means = dataset.arrays | found["means"]
        variances = {cell.name: np.zeros(means[cell.name].shape) for cell in cells} | found["variances"]
        moments = [[each[cell.name][cell.place(dataset)] for cell in cells] for each in (means, variances)]
        return np.moveaxis(np.array(moments), -1, 0)
