"""Draws of the steps that follow a known past."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from symem.data.dataset import Dataset
from symem.data.groups import is_missing
from symem.errors import Span, SpecError
from symem.language import syntax
from symem.runtime.layout import Arrays
from symem.simulation.context import Context
from symem.simulation.design import split_sequences
from symem.simulation.draws import Draw, run_jobs
from symem.simulation.fork import Fork
from symem.simulation.jobs import in_order
from symem.simulation.rejection import with_truncation
from symem.simulation.simulator import Simulator
from symem.simulation.tracing import cell_numbers, trace
from symem.simulation.translation import Translator, WholeSequence
from symem.simulation.world import World

ROWS_AT_ONCE = 2**19


def refusal(reason: str, span: Span | None = None) -> SpecError:
    cause = f"the coming steps cannot be simulated, since {reason}"
    return SpecError(cause, "Fit.score_next still gives the density of the next step", span)


class Continuation:
    """The last `steps` rows of each sequence of `design` are to come, and hold only their covariates."""

    def __init__(
        self, simulator: Simulator, params: Arrays, design: Dataset, steps: int, rng: np.random.Generator
    ) -> None:
        self.simulator, self.steps, layout = simulator, steps, simulator.layout
        self.names = [name for name in layout.variables if name in simulator.drawn - {*layout.per_sequence}]
        self.needs: dict[str, int] = {}  # by variable, how many steps back unknown cells of it are read
        self._lags: dict[tuple[str, str], int] = {}  # the fewest steps from a coming cell to its reader
        for name in self.names:
            if layout.variables[name].shape[:1] != (layout.rows,):
                span = simulator.program.declarations.spans[name]
                raise refusal(f"the first axis of {name} is not that of the steps", span)
        try:
            self._worlds = [self._surveyed(simulator.world(params, design, rng))]
        except WholeSequence:
            singles = (simulator.world(params, single, rng) for single in split_sequences(layout, design))
            try:
                self._worlds = list(map(self._surveyed, singles))
            except WholeSequence as fault:
                raise refusal("this does not name one step that is known in advance", fault.span) from None

    def steps_clear_of(self, names: Collection[str]) -> dict[str, int]:
        """By variable, how many of its first coming steps depend on no coming cell of these variables."""
        clear = dict.fromkeys(self.names, self.steps)
        for _ in self.names:
            for (read, reader), lag in self._lags.items():
                clear[reader] = min(clear[reader], lag + (0 if read in names else clear[read]))
        return clear

    def run(self, last: Arrays, draws: int) -> Arrays:
        """From the last steps that `needs` asks for to the coming ones: (sequences, draws, steps, ...)."""
        drawn, first, count = {}, 0, sum(len(world.lengths) for world in self._worlds)
        for name in self.names:
            like = self._worlds[0].arrays[name]
            drawn[name] = np.empty((count, draws, self.steps, *like.shape[1:]), like.dtype)
        own = self.steps + max(self.needs.values(), default=0)
        for world in self._worlds:
            sequences = slice(first, first := first + len(world.lengths))
            # Each batch goes through the loops of the past, so it draws at least as many rows.
            at_once = max(max(ROWS_AT_ONCE, world.lengths.sum()) // (len(world.lengths) * own), 1)
            for start in range(0, draws, at_once):
                fork = Fork.of(world, min(at_once, draws - start), own, self.steps)
                batch = sequences, slice(start, start + at_once)
                self._draw(fork, {name: values[batch] for name, values in last.items()})
                for name, values in drawn.items():
                    values[batch] = fork.own_cells(name)[:, :, -self.steps :]
        return drawn

    def _draw(self, fork: Fork, last: Arrays) -> None:
        for name, values in last.items():
            cells = fork.own_cells(name)
            past = cells[:, :, : -self.steps] if name in self.names else cells
            past[:, :, -values.shape[2] :] = values
        draws = self._draws(fork)
        run_jobs(in_order(with_truncation(draws, self.simulator.truncations)), draws)

    def _draws(self, fork: Fork) -> list[Draw]:
        return [Draw(Context(site, Translator(fork))) for site in self.simulator.draw_sites]

    def _surveyed(self, world: World) -> World:
        """Notes what the coming steps read, of the past and of each other."""
        fork = Fork.of(world, 1, self.steps, self.steps)
        self._refuse_facts(fork)
        ends = world.lengths.cumsum() - self.steps
        for draw in (draw for draw in self._draws(fork) if draw.count):
            reader = draw.law.variable.name
            written = cell_numbers(draw.view).each(draw.context.turns).reshape(draw.count, -1)[:, 0]
            written = written // draw.view.array[0].size
            for name, turns, cells in trace(draw.context.site, draw.inputs, fork, fork.drawn):
                values = fork.arrays[name]
                rows, is_unknown = cells // values[0].size, is_missing(values.ravel()[cells])
                is_coming = (rows >= fork.shared_rows) & (name in self.names)
                if len(lags := (written[turns, None] - rows)[is_coming]):
                    self._lags[name, reader] = min(
                        int(lags.min()), self._lags.get((name, reader), self.steps)
                    )
                if len(past := rows[is_unknown & ~is_coming]):
                    back = (ends[ends.searchsorted(past, "right")] - past).max() if name in self.names else 1
                    self.needs[name] = max(int(back), self.needs.get(name, 0))
        return world

    def _refuse_facts(self, fork: Fork) -> None:
        for site in self.simulator.sites:
            if isinstance(fact := site.statement, syntax.Observe):
                for name, _, cells in trace(site, [fact.condition], fork, frozenset(self.names)):
                    if cells.max(initial=0) >= fork.arrays[name][: fork.shared_rows].size:
                        raise refusal("this states a fact about them", fact.span)
