"""How many rows and how many starts a search spends. Sizes decide, never the clock."""

from __future__ import annotations

from dataclasses import dataclass

from symem.data.dataset import Dataset
from symem.fitting.capacity import count_elements
from symem.fitting.structure import count_rows
from symem.runtime.layout import Layout

SAMPLE_ROWS = 4000
HEAVY_PASS = 2e8  # rows times elements of the parameters


@dataclass(frozen=True)
class Effort:
    """Starts come in waves, until enough of them agree."""

    wave: int
    least: int
    most: int
    agreeing: int


def sample_size(layout: Layout, dataset: Dataset) -> int:
    """Rows for 20 cells of data to each parameter, or for 5 where that makes a pass heavy."""
    elements = max(count_elements(layout, dataset), 1)
    rows_for_one = elements * count_rows(dataset) / max(_count_cells(dataset), 1)
    return int(max(SAMPLE_ROWS, 5 * rows_for_one, min(20 * rows_for_one, HEAVY_PASS / elements)))


def choose_effort(layout: Layout, dataset: Dataset, raced: Dataset, restarts: int | None) -> Effort:
    """For a race on `raced`, which is `dataset` or a sample of it."""
    if restarts is not None:
        count = max(1, int(restarts))
        return Effort(min(count, 10), count, count, 0)
    work = count_rows(raced) * count_elements(layout, raced)
    if work > HEAVY_PASS:
        return Effort(2, 2, 2, 0)
    large = raced is not dataset or work > HEAVY_PASS / 40
    if not any(latent.domain.finite for latent in layout.of_role("latent").values()):
        return Effort(2, 2, 6, 2) if large else Effort(4, 4, 12, 2)
    return Effort(4, 4, 16, 2) if large else Effort(8, 16, 64, 5)


def _count_cells(dataset: Dataset) -> int:
    return sum(dataset.arrays[name].size for name in dataset.row_axes)
