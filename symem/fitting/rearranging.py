"""Labels made from the best fit so far, for starts that leave a false maximum and keep what is right."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from symem.fitting.clustering import kmeans, splits
from symem.fitting.features import standardised
from symem.fitting.guesses import Guesser
from symem.fitting.structure import mean_by, size_of
from symem.fitting.symmetries.invariance import Invariance
from symem.fitting.symmetries.labels import labelling_of, relabelled
from symem.runtime.layout import Array, Arrays, Variable


class Rearranger:
    """For the fit `params`, whose posteriors are `found`. Labels are tables (units, cells), by latent."""

    def __init__(
        self, guesser: Guesser, invariance: Invariance, params: Arrays, found: dict[str, Any]
    ) -> None:
        self.guesser, self.invariance, self.params, self.rng = guesser, invariance, params, guesser.rng
        self.fit_of_units: Array = found["loglik"]
        self.probabilities = {  # (units, cells, K)
            latent.name: np.nan_to_num(guesser.as_table(latent, found["probabilities"][latent.name]))
            for latent in guesser.finite
            if latent.name in found["probabilities"]
        }

    def labels(self, turn: int) -> Arrays:
        """The kinds of change take turns. There are no labels where a fresh guess would do better."""
        if turn % 2 == 0:
            return self.regrouped() or self.permuted()
        return self.redrawn() if turn % 8 == 7 else self.permuted() or self.regrouped()

    def regrouped(self) -> Arrays:
        """One component of the outermost latent is given up, and another is split in two.

        This leaves the commonest false maximum, where two components share a cluster and one covers two.
        """
        name = next(iter(self.probabilities), "")
        if not name or self.guesser.units[name].kind == "none":
            return {}
        probabilities = self.probabilities[name][:, 0]
        if self.probabilities[name].shape[1] > 1 or probabilities.shape[1] < 3:
            return {}
        sizes = probabilities.sum(axis=0)
        needless = 1 - np.sum(probabilities**2, axis=0) / (sizes + 1e-9) + 1 / (1 + sizes)
        freed = self._pick(np.log(needless), -np.log1p(sizes))
        labels = probabilities.argmax(axis=1)
        view = "smoothed" if self.guesser.layout.sequential and self.rng.random() < 0.7 else "joint"
        points = self.guesser.units[name].means(self.guesser.features.view(view))
        members = (labels == np.arange(len(sizes))[:, None]).astype(float)
        offsets = points - mean_by(labels, points, len(sizes))[labels]
        signs = [np.log1p(sizes), splits(offsets, labels, members, self.rng)[1]]
        if np.shape(self.fit_of_units) == labels.shape:
            signs.append(-self.fit_of_units @ probabilities / (sizes + 1e-9))
        split = np.flatnonzero(labels == self._pick(*signs, but=freed))
        labels = np.argmax(probabilities - 2 * (np.arange(len(sizes)) == freed), axis=1)
        if len(split):
            labels[split[kmeans(points[split], 2, self.rng) == 1]] = freed
        return {name: labels[:, None]}

    def _pick(self, *signs: Array, but: int | None = None) -> int:
        """A component, the likelier the more it stands out in these signs."""
        scores = standardised(np.column_stack(signs)).sum(axis=1) / np.sqrt(len(signs))
        scores += 0.7 * self.rng.gumbel(size=len(scores))
        return int(np.argmax(np.where(np.arange(len(scores)) == but, -np.inf, scores)))

    def permuted(self) -> Arrays:
        """The same clusters in other roles, where the model's states each have a role of their own."""
        if not self.with_roles:
            return {}
        labels = {name: table.argmax(axis=-1) for name, table in self.probabilities.items()}
        name = self.with_roles[self.rng.integers(len(self.with_roles))]
        _, cells, count = self.probabilities[name].shape
        order, swapped = np.arange(count), np.arange(count)
        pair = self.rng.choice(count, 2, replace=False)
        swapped[pair] = pair[::-1]
        order = (swapped, swapped, order[::-1], np.roll(order, 1), np.roll(order, -1))[self.rng.integers(5)]
        chosen = (self.rng.random(cells) < 0.2) | (np.arange(cells) == self.rng.integers(cells))
        return labels | {name: np.where(chosen, order[labels[name]], labels[name])}

    def redrawn(self) -> Arrays:
        """A draw from a flattened posterior, for maxima that lie close together."""
        return {
            name: np.argmax(np.log(table + 1e-3) / 2 + self.rng.gumbel(size=table.shape), axis=-1)
            for name, table in self.probabilities.items()
        }

    @cached_property
    def with_roles(self) -> list[str]:
        finite = [latent for latent in self.guesser.finite if latent.name in self.probabilities]
        return [latent.name for latent in finite if not self._is_exchangeable(latent)]

    def _is_exchangeable(self, latent: Variable) -> bool:
        size = latent.domain.size or 0
        count = size_of(size, self.guesser.sample)
        if count < 2:
            return True
        shared = sum(other.domain.size == size for other in self.guesser.finite) > 1
        if shared or self.probabilities[latent.name].shape[1] > 1:
            return False
        labelling = labelling_of(self.guesser.layout, latent.name)
        order = np.roll(np.arange(count), 1)
        return relabelled(self.invariance, labelling, order, self.params) is not self.params
