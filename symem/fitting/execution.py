"""How a generated module runs inside the library: on threads, with compiled kernels, on collapsed rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import ModuleType
from typing import Any

from symem.codegen.loading import load_module
from symem.data.dataset import Dataset
from symem.fitting.collapsing import collapsed, gap_patterns
from symem.fitting.structure import count_rows
from symem.fitting.threads import core_count, threaded_map

# Rows times states, from which a fit repays the loading of Numba. A recursion gains more than a table.
WORTH_COMPILING, WORTH_COMPILING_A_CHAIN = 200_000, 10_000
COMPILED_CHAIN_ROWS = 4096


class Execution:
    """The choices depend on the data alone, never on a clock, so that a fit can be repeated."""

    def __init__(self, module: ModuleType, source: str, dataset: Dataset, backend: str = "auto") -> None:
        self.dataset, self.rows = dataset, collapsed(module.LAYOUT, dataset)
        self.is_compiled = backend == "numba" or (
            backend == "auto" and repays_compiling(module, dataset.sizes, count_rows(self.rows))
        )
        self.module = with_kernels(source) if self.is_compiled else module
        self.sizes = dataset.sizes
        self.n_rows = max(count_rows(dataset), 1)  # data with no axis of rows is one row
        self.weight = float(self.n_rows if dataset.weights is None else dataset.weights.sum())

    def each_part(self, task: Callable[[ModuleType, Dataset], Any]) -> Iterable[Any]:
        """The task's result for each part of the data. Data in memory is one part."""
        return [task(self.module, self.dataset)]

    def prepare(self, dataset: Dataset) -> Any:
        """Blocks for sums over the rows, which may no longer be the dataset's own rows."""
        rows = self.rows if dataset is self.dataset else collapsed(self.module.LAYOUT, dataset)
        blocks = self.module.prepare(
            rows.arrays, sizes=rows.sizes, weights=rows.weights, lengths=rows.lengths
        )
        blocks.map = threaded_map
        if (patterns := gap_patterns(blocks)) is not None:
            blocks.sort_by(patterns)
        if self.is_compiled and self.module.LAYOUT.sequential:
            blocks.fewest_rows = COMPILED_CHAIN_ROWS
        return blocks


def repays_compiling(module: ModuleType, named_sizes: dict[str, int], rows: int) -> bool:
    sizes = [
        latent.domain.size for latent in module.LAYOUT.of_role("latent").values() if latent.domain.finite
    ]
    states = math.prod(named_sizes[size] if isinstance(size, str) else size for size in sizes)
    is_chain = hasattr(module, "forward_backward")
    needed = WORTH_COMPILING_A_CHAIN if is_chain else WORTH_COMPILING
    return hasattr(module, "normalise") and rows * states >= needed


@lru_cache(maxsize=32)
def with_kernels(source: str) -> ModuleType:
    """The module, with compiled kernels in place of its innermost functions."""
    from symem.kernels import replacements

    module = load_module(source)
    vars(module).update(
        {name: kernel for name, kernel in replacements(core_count()).items() if hasattr(module, name)}
    )
    return module
