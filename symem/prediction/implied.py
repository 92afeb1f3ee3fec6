"""What a spec names or implies without a draw: its lets, and the latents in its sums."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from symem.compiled import CompiledModel
from symem.data.dataset import Dataset
from symem.data.wording import choices
from symem.errors import DataError, SymemError
from symem.fitting.failures import running_module
from symem.language import syntax
from symem.prediction.quantities import Known, known_world, named, value_of, without_latents
from symem.prediction.responsibilities import Shares, implied_latents, shares_of
from symem.runtime.layout import Array, Arrays
from symem.simulation.world import program_of


class Implied:
    def __init__(self, model: CompiledModel, params: Arrays, dataset: Dataset) -> None:
        self.model, self.params, self.dataset = model, params, dataset
        self.latents, self.lets = implied_latents(program_of(model)), named(program_of(model))

    @cached_property
    def world(self) -> Known:
        return known_world(self.model, self.params, self.dataset)

    def best(self, name: str | None) -> Array:
        """The value of a let, or the likeliest of a latent. The default is the first latent."""
        if name in self.lets:
            with running_module():
                return value_of(self.world, self.lets[name])
        if name is None and not self.latents:
            raise SymemError(
                "there is nothing to predict, since the spec draws nothing and has no sum inside a logarithm",
                "name a quantity with `let` and ask for that, or use fit.score",
            )
        shares = self._shares(name or next(iter(self.latents)), [*self.lets])
        return shares.best.reshape(shares.shape)

    def posterior(self, name: str) -> Any:
        shares = self._shares(name, [])
        if self.latents[name].part is not None:
            return shares.matrix
        return shares.matrix.toarray().reshape(*shares.shape, -1)

    def terms(self) -> Array:
        """The log-likelihood of each, where every factor that reads data lies in one loop over them."""
        world, program = self.world, self.world.program
        factors = without_latents(program, syntax.Factor)
        of_data = (site for site in factors if program.having_role(site.reads(program), "data"))
        with running_module():
            return np.sum([value_of(world, [site], 0.0) for site in of_data], 0)

    def columns(self) -> Iterator[tuple[str, Array]]:
        """What belongs to each row. A choice is -1 where there is none."""
        for name in self.latents:
            with suppress(DataError):  # the terms of this sum are no shares, and the rest is still of use
                yield from self._columns_of(name)
        for name, (let, *_) in self.lets.items():
            if self.world.axes_of(let) == [self.model.layout.rows] and (values := self.best(name)).ndim == 1:
                yield name, values

    def _columns_of(self, name: str) -> Iterator[tuple[str, Array]]:
        matrix, best, _, of_rows, among_rows = self._shares(name, [])
        if of_rows:
            yield name, best
        if of_rows and self.latents[name].part is None:
            yield from ((f"{name}_prob_{at}", own) for at, own in enumerate(matrix.toarray().T))
        elif of_rows:
            yield f"{name}_prob", np.where(best < 0, np.nan, matrix.max(1).toarray().ravel())
        elif among_rows:
            yield f"{name}_prob", matrix.sum(0)

    def _shares(self, name: str, others: list[str]) -> Shares:
        layout = self.model.layout
        if name not in self.latents:
            known = [*layout.of_role("latent"), *layout.observed, *self.latents, *others]
            raise SymemError(f"there is no posterior of {name!r}", choices(name, known, "unknowns"))
        with running_module():
            return shares_of(self.world, self.latents[name])
