"""Taking a large array from the order of the rows to that of the lanes, and back.

A band is a few lanes of one length that follow each other in the data. Transposing it within the cache is
far faster than following an index across the whole array. Ragged lanes make no bands, and use the index.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from symem.runtime.chains.lanes import Lanes
from symem.runtime.layout import Array

BAND_LANES = 64
FEWEST_TILE_CELLS = 8_000  # on average, for a copy of its own to pay


class LaneStore:
    """Uses the memory of `space`, (..., rows), for `steps`: an array (..., lanes) for each step."""

    def __init__(self, lanes: Lanes, space: Array) -> None:
        self.lanes, self.space = lanes, space
        follows = (lanes.first_row[1:] == lanes.last_row[:-1] + 1) & (np.diff(lanes.length) == 0)
        follows[BAND_LANES - 1 :: BAND_LANES] = False
        self.band_starts = np.flatnonzero(np.append(True, ~follows))
        self.is_banded = space.size > FEWEST_TILE_CELLS * len(self.band_starts) * len(lanes.stages)
        self.steps = lanes.by_step(space) if self.is_banded else [space[..., at] for at in lanes.columns]

    def write(self, values: Array, change: Callable[[Array, Array | slice], None]) -> None:
        """Store a copy of `values`. On the way, `change(part, its rows)` edits each part of the copy."""
        if not self.is_banded:
            change(values.take(self.lanes.row, -1, self.space, mode="wrap"), self.lanes.row)
            return
        for rows, tiles in self.bands():
            change(band := values[..., rows].copy(), rows)
            for steps, tile in tiles:
                tile[...] = band.reshape(*tile.shape[:-1], -1)[..., steps]

    def read(self, out: Array) -> Array:
        """Fill `out`, (..., rows)."""
        if not self.is_banded:
            return self.space.take(self.lanes.column, -1, out, mode="wrap")
        for rows, tiles in self.bands():
            for steps, tile in tiles:
                out[..., rows].reshape(*tile.shape[:-1], -1)[..., steps] = tile
        return out

    def bands(self) -> Iterator[tuple[slice, list[tuple[slice, Array]]]]:
        """Each band's rows and tiles. A tile is the steps of a stage, and a view (..., lanes, steps)."""
        lanes = self.lanes
        stages = [np.moveaxis(stage, 0, -1) for stage in lanes.by_stage(self.space)]
        for first, end in pairwise([*self.band_starts, len(lanes.length)]):
            tiles = [
                (slice(*steps), stage[..., first:end, :])
                for steps, stage in zip(lanes.stages, stages, strict=True)
                if first < stage.shape[-2]
            ]
            yield slice(lanes.first_row[first], lanes.last_row[end - 1] + 1), tiles
