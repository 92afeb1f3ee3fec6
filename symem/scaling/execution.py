"""An execution whose data is parts. The search, and whatever else takes passes, need not know."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from symem.data.dataset import Dataset
from symem.fitting.execution import Execution, repays_compiling, repays_loops
from symem.runtime.fitter import Fitter
from symem.runtime.layout import ROW_SHARE
from symem.scaling.members import without_members
from symem.scaling.parts import Parts
from symem.scaling.passes import PartedBlocks
from symem.scaling.sampling import pooled_sample


class PartedExecution(Execution):
    """`dataset` is a sample that stands for all the parts: to prepare it is to prepare them."""

    is_in_parts = True

    def __init__(self, parts: Parts, backend: str, seed: int) -> None:
        program, total, sample = parts.program, parts.summary, pooled_sample(parts, seed)
        if backend == "auto":
            repays = repays_compiling(program.fitter, total.sizes, total.kept_rows)
            backend = "numba" if repays or repays_loops(program.fitter, sample, total.kept_rows) else "numpy"
        super().__init__(program.fitter, sample, backend, total.kept_rows)
        self.parts, self.backend = parts, backend
        self.n_rows, self.weight, self.sizes = total.rows, total.weight, total.sizes

    def prepare(self, dataset: Dataset) -> Any:
        if dataset is self.dataset:
            return PartedBlocks(self.parts, self.fitter, self.backend, dataset)
        return super().prepare(dataset)

    @property
    def as_declared(self) -> Dataset:
        own = without_members(self.parts.layout, self.dataset).arrays
        arrays = {name: array for name, array in own.items() if name != ROW_SHARE} | self.parts.tables
        return replace(self.dataset, arrays=arrays, sizes=self.sizes)

    def each_part(self, task: Callable[[Fitter, Dataset], Any]) -> Iterable[Any]:
        return self.parts.each_dataset(task)
