"""The data, bound part by part, and what holds of all the parts together."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

from symem.data.dataset import Dataset
from symem.data.table import Table
from symem.fitting.execution import Execution
from symem.fitting.sparse_tables import with_any_cells
from symem.runtime.layout import Arrays, Layout
from symem.scaling.members import JoinedAxis
from symem.scaling.program import Program
from symem.scaling.workers import Handle, Shelf, Workers, opened


@dataclass(frozen=True)
class Summary:
    """Of one part, or of several."""

    heading: Table  # with no rows
    sizes: dict[str, int]
    columns: dict[str, tuple[str, ...]]
    rows: int
    kept_rows: int  # once equal ones are merged
    weight: float
    units: int  # rows, groups or sequences
    has_gaps: bool
    missing_cells: dict[str, int]
    notes: tuple[str, ...]  # that hold of a column, and so must hold in every part


@dataclass
class Part:
    """It never changes, but for caches, which are not stored with it."""

    program: Program
    dataset: Dataset
    summary: Summary
    shelf: Shelf | None = None  # where it lies between passes, if it is not in memory
    name: str = field(default_factory=lambda: uuid4().hex)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cache"}

    def __sizeof__(self) -> int:
        """Dask goes by it in choosing what to move and what to spill."""
        return sum(array.nbytes for array in self.dataset.arrays.values())

    @cached_property
    def cache(self) -> dict[Any, Any]:
        return {}

    def prepared(self, backend: str) -> Any:
        """The part's blocks for this back end."""
        if backend not in self.cache:
            dataset = with_any_cells(self.program.fitter.layout, self.dataset)  # a pass brings the keys
            self.cache[backend] = blocks = Execution(self.program.fitter, dataset, backend).prepare(dataset)
            blocks.room = min(blocks.room, self.__sizeof__())
            if self.shelf and (saved := self.shelf.named.get((self.name, backend))):
                kept, blocks.results = saved()
                for rows, own in kept.items():
                    blocks.cuts[rows] = list(blocks.blocks_of(rows))
                    for block, values in zip(blocks.cuts[rows], own, strict=True):
                        block.kept = values
        return self.cache[backend]

    @contextmanager
    def in_pass(self, backend: str) -> Iterator[Any]:
        """Lists of pairs and the order of a forest cost many passes to make, so they go to the shelf too."""
        blocks, fitter = self.prepared(backend), self.program.fitter
        before = _count_kept(blocks)
        yield blocks
        if self.shelf and (fitter.methods.pairs or fitter.layout.forest) and _count_kept(blocks) > before:
            kept = {rows: [block.kept for block in cut] for rows, cut in blocks.cuts.items()}
            self.shelf.named[self.name, backend] = self.shelf.put((kept, blocks.results))


def _count_kept(blocks: Any) -> int:
    return len(blocks.results) + sum(len(block.kept) for cut in blocks.cuts.values() for block in cut)


@dataclass(frozen=True)
class Parts:
    workers: Workers
    program: Program
    handles: list[Handle]  # of the parts that have weight
    summary: Summary
    spans: list[range]  # their rows among all
    layout: Layout  # by which they were bound
    axes: list[JoinedAxis] = field(default_factory=list)
    tables: Arrays = field(default_factory=dict)  # the variables of second tables, whole
    cells: Arrays = field(default_factory=dict)  # the keys of sparse parameters, which no part stores

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.summary.heading.notes, *self.summary.notes]))

    def with_sizes(self, sizes: dict[str, int]) -> Parts:
        return replace(self, summary=replace(self.summary, sizes=self.summary.sizes | sizes))

    def each(self, task: Callable[..., Any], *arguments: Any) -> Any:
        """The results of `task(part, ...)`, where the further arguments are lists with an entry for each."""
        return self.workers.run(partial(on_part, task), self.handles, *arguments)

    def each_dataset(self, task: Callable[..., Any], *arguments: Any) -> Any:
        """The same for `task(fitter, dataset, ...)`."""
        return self.each(partial(_on_dataset, task, self.cells), *arguments)


def _on_dataset(task: Callable[..., Any], cells: Arrays, part: Part, *arguments: Any) -> Any:
    return task(part.program.fitter, part.dataset.having(cells), *arguments)


def on_part(task: Callable[..., Any], handle: Handle, *arguments: Any) -> Any:
    return task(opened(handle), *arguments)
