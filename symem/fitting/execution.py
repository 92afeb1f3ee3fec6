"""How a generated module runs inside the library: on threads, with compiled kernels, on collapsed rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np

from symem.backends.loading import FitterWithLoops
from symem.data.dataset import Dataset
from symem.errors import SymemError
from symem.fitting.collapsing import collapsed, gap_patterns
from symem.fitting.effort import NODES
from symem.fitting.structure import count_rows, plain_blocks
from symem.fitting.threads import BLAS, core_count, map_beside_kernels, threaded_map
from symem.runtime.axes import extent
from symem.runtime.blocks import BLOCK_ELEMENTS
from symem.runtime.fitter import Fitter

# Rows times states, from which a fit repays the loading of Numba. A recursion gains more than a table.
WORTH_COMPILING, WORTH_COMPILING_A_CHAIN = 200_000, 10_000
WORTH_COMPILING_GAPS = 1_000_000  # cells times states
WORTH_LOOPS = 500_000  # cells of the largest array of data, or pairs
USUAL_PAIRS = 10  # of a row
WORTH_COMPILING_SPARSE = 50_000  # rows under a sparse posterior
ELEMENTS_A_STATE = 100  # a row's products with this many parameters cost as much as one state's exp
USUAL_PASSES = 30  # of such a fit
COMPILED_CHAIN_ROWS = 4096
COMPILED_BINARY_ROWS = 2048  # bits take little room, and each block makes tables to look them up in
COMPILED_STRETCH = 2  # kernels work in tiles of their own, and longer blocks leave less to Python
FEW_UNKNOWNS, FEW_EFFECTS, FEW_CELLS = 500, 1500, 100_000
BACKENDS = ("auto", "numpy", "numba")


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise SymemError(f"there is no back end {backend!r}", f"use {', '.join(BACKENDS)}")
    if backend == "numba" and (fault := fault_of_numba()):
        remedy = "install a Numba that suits your Python and NumPy, or use --backend numpy"
        raise SymemError(f"--backend numba needs Numba, which cannot be imported: {fault}", remedy)


@cache
def fault_of_numba() -> str:
    """Empty if it can be imported. Its releases trail those of Python and NumPy."""
    try:
        import_module("numba")
    except Exception as error:  # a broken LLVM raises OSError, for one
        return str(error) or type(error).__name__
    return ""


class Execution:
    """The choices depend on the data alone, never on a clock, so that a fit can be repeated."""

    is_in_parts = False

    def __init__(self, fitter: Fitter, dataset: Dataset, backend: str = "auto", rows: int = 0) -> None:
        """`rows` counts those of all the data, if `dataset` is a sample."""
        fitter = fitter.suited_to(dataset.arrays)
        self.dataset, self.rows = dataset, collapsed(fitter.layout, dataset)
        is_long = repays_loops(fitter, self.rows, rows)
        is_wanted = backend == "numba" or (
            backend == "auto"
            and (
                is_long
                or repays_compiling(fitter, dataset.sizes, count_rows(self.rows))
                or (bool(fitter.layout.joint) and count_rows(self.rows) >= WORTH_COMPILING_SPARSE)
                or _has_costly_gaps(fitter, self.rows)
            )
        )
        self.is_compiled = is_wanted and not fault_of_numba()  # a worker may lack what the client has
        self.fitter = fitter = compiled(fitter) if self.is_compiled else fitter
        self.has_loops = bool(is_long and fitter.kernels)
        if self.has_loops and isinstance(fitter, FitterWithLoops):
            self.fitter = compiled(fitter.in_loops(dataset.sizes))
        self.sizes = dataset.sizes
        self.n_rows = max(count_rows(dataset), 1)  # data with no axis of rows is one row
        self.weight = float(self.n_rows if dataset.weights is None else dataset.weights.sum())

    def blas_threads(self) -> AbstractContextManager[None]:
        """On small matrices BLAS's threads only wait for one another, and far longer on a busy machine."""
        layout = self.fitter.layout
        is_small = layout.count_kept(self.sizes) < FEW_UNKNOWNS
        if effects := sorted(_product(layout.variables[name].shape, self.sizes) for name in layout.joint):
            is_small &= sum(effects[:-1] or effects) < FEW_EFFECTS  # the largest array is eliminated first
        else:
            is_small &= sum(array.size for array in self.rows.arrays.values()) < FEW_CELLS
        return BLAS.held() if is_small and core_count() > 1 and not self.is_in_parts else nullcontext()

    @property
    def as_declared(self) -> Dataset:
        """With just the spec's variables, and the sizes of all the data, though the rows may be a sample."""
        return self.dataset

    def each_part(self, task: Callable[[Fitter, Dataset], Any]) -> Iterable[Any]:
        """The task's result for each part of the data. Data in memory is one part."""
        return [task(self.fitter, self.dataset)]

    def prepare(self, dataset: Dataset) -> Any:
        """Blocks for sums over the rows, which may no longer be the dataset's own rows."""
        is_dear = self.fitter.layout.joint or self.fitter.methods.pairs
        return self._shared if dataset is self.dataset and is_dear else self._prepare(dataset)

    @cached_property
    def _shared(self) -> Any:
        """Blocks that hold lists of pairs, or the ordering of a sparse posterior and its last mode."""
        return self._prepare(self.dataset)

    def _prepare(self, dataset: Dataset) -> Any:
        rows = self.rows if dataset is self.dataset else collapsed(self.fitter.layout, dataset)
        blocks = self.fitter.prepare(
            rows.arrays, sizes=rows.sizes, weights=rows.weights, lengths=rows.lengths, check_arguments=False
        )
        if self.fitter.margins:
            blocks.forget_weightless_rows()
        if (patterns := gap_patterns(blocks)) is not None:
            blocks.sort_by(patterns)
        if self.has_loops:  # which work in tiles of their own
            blocks.most_rows = BLOCK_ELEMENTS
        kinds = {blocks.layout.variables[name].domain.kind for name in rows.row_axes}
        if self.is_compiled and kinds == {"binary"}:
            blocks.fewest_rows = COMPILED_BINARY_ROWS
        return _threaded(blocks, self.is_compiled)


def for_one_pass(fitter: Fitter, dataset: Dataset) -> tuple[Fitter, Any]:
    """The fitter that serves a single pass best, and its blocks, with every row in its place."""
    fitter = fitter.suited_to(dataset.arrays)
    is_compiled = repays_compiling(fitter, dataset.sizes, count_rows(dataset) // USUAL_PASSES)
    is_compiled = is_compiled and not fault_of_numba()
    fitter = compiled(fitter) if is_compiled else fitter
    return fitter, _threaded(plain_blocks(fitter, dataset), is_compiled)


def _threaded(blocks: Any, is_compiled: bool) -> Any:
    blocks.map = threaded_map
    blocks.stretch = COMPILED_STRETCH if is_compiled else 1
    if is_compiled and blocks.layout.sequential:
        blocks.fewest_rows, blocks.map = COMPILED_CHAIN_ROWS, map_beside_kernels
    return blocks


def _product(axes: Iterable[Any], sizes: dict[str, int]) -> int:
    return math.prod(extent(axis, sizes) for axis in axes)


def _count_states(fitter: Fitter, sizes: dict[str, int]) -> int:
    return _product((latent.domain.size for latent in fitter.layout.state_latents), sizes)


def repays_compiling(fitter: Fitter, sizes: dict[str, int], rows: int) -> bool:
    elements = sum(_product(param.shape, sizes) for param in fitter.layout.of_role("param").values())
    states = _count_states(fitter, sizes)
    states += NODES * elements // 2 if fitter.layout.by_quadrature else elements // ELEMENTS_A_STATE
    is_chain = fitter.methods.recursion
    needed = WORTH_COMPILING_A_CHAIN if is_chain else WORTH_COMPILING
    return fitter.methods.softmax and rows * states >= needed


def repays_loops(fitter: Fitter, dataset: Dataset, rows: int = 0) -> bool:
    cells = max((float(array.size) for array in dataset.arrays.values()), default=0.0)
    cells *= max(rows / max(count_rows(dataset), 1), 1) * (USUAL_PAIRS if fitter.methods.pairs else 1)
    return (isinstance(fitter, FitterWithLoops) or fitter.methods.pairs) and cells >= WORTH_LOOPS


def _has_costly_gaps(fitter: Fitter, dataset: Dataset) -> bool:
    """Whether a Gaussian posterior fills in the gaps of a table that is large enough to repay compiling."""
    fewest_cells = WORTH_COMPILING_GAPS / _count_states(fitter, dataset.sizes)
    return fitter.methods.gaussian and any(
        table.ndim > 1 and table.size >= fewest_cells and np.isnan(table.min())
        for table in dataset.arrays.values()
    )


def compiled(fitter: Fitter) -> Fitter:
    from symem.kernels import replacements

    return replace(fitter, kernels=replacements(core_count()))
