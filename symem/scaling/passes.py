"""Blocks whose sums run over all the parts, so that a generated module fits them as it fits one array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any
from uuid import uuid4

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.structure import plain_blocks
from symem.runtime.blocks import Block, Blocks, add_up
from symem.runtime.fitter import Fitter
from symem.scaling.parts import Part, Parts, on_part
from symem.scaling.program import Visit

KEPT_PASSES = 2  # the current point of a climb, and a trial


@dataclass(frozen=True)
class Pass:
    """Stands for what a pass saved of each block. A part that no longer has that makes the pass again."""

    name: str
    visit: Visit | None  # None if it saved nothing
    width: int
    cells: int = 0


@dataclass(frozen=True)
class Saved:
    """What a part returns in place of its blocks."""

    anything: bool

    def __add__(self, other: Saved) -> Saved:
        return self


class PartedBlocks(Blocks):
    """Constants and centres come from a sample, so every part takes the same route about the same centres."""

    def __init__(self, parts: Parts, fitter: Fitter, backend: str, sample: Dataset) -> None:
        local = plain_blocks(fitter, sample)
        self.parts, self.kernels, self.backend = parts, fitter.kernels, backend
        self.arrays, self.centres, self.results = local.arrays, local.centres, {}
        self.sizes, self.weight = local.sizes | parts.summary.sizes, parts.summary.weight
        self.has_gaps, self.layout = parts.summary.has_gaps, local.layout

    def total(self, visit: Callable[[Block], tuple[Any, ...]], width: int, cells: int = 0) -> tuple[Any, ...]:
        this = Pass(uuid4().hex, Visit(visit), width, cells)
        if self.layout.params_by_row:
            task = partial(on_part, partial(_total_by_rows, self.backend, this))
            return self.parts.workers.add(task, self.parts.handles, self.parts.spans)
        *sums, last = self._add(partial(_total, self.backend, this))
        if isinstance(last, Saved):
            last = this if last.anything else Pass(this.name, None, width)
        return (*sums, last)

    def revisit(self, visit: Callable[..., tuple[Any, ...]], rows: Any) -> tuple[Any, ...]:
        return self._add(partial(_revisit, self.backend, rows, Visit(visit)))

    def each_dataset(self, task: Callable[..., Any], *arguments: list[Any]) -> Any:
        """The results of `task(fitter, dataset, ...)`, with each part's own entry of the lists."""
        return self.parts.each_dataset(task, *arguments)

    def _add(self, task: Callable[[Part], tuple[Any, ...]]) -> tuple[Any, ...]:
        return self.parts.workers.add(partial(on_part, task), self.parts.handles)


@np.errstate(all="ignore")
def _total(backend: str, this: Pass, part: Part) -> tuple[Any, ...]:
    assert this.visit is not None
    with part.in_pass(backend) as blocks:
        *sums, last = blocks.total(this.visit.function, this.width, this.cells)
    if isinstance(last, list):
        part.cache[Pass] = [(this.name, last), *part.cache.get(Pass, [])][:KEPT_PASSES]
        last = Saved(bool(last[0][1]))
    return (*sums, last)


@np.errstate(all="ignore")
def _total_by_rows(backend: str, this: Pass, part: Part, span: range) -> tuple[Any, ...]:
    """A block finds its rows of a parameter by its span. What is given for each row joins in order."""
    blocks = part.prepared(backend)
    assert this.visit is not None
    for block in blocks.fitting(this.width, this.cells):
        own = span[block.parts[blocks.layout.rows]]
        block.span = slice(own.start, own.stop)
    return blocks.total(this.visit.function, this.width, this.cells)


@np.errstate(all="ignore")
def _revisit(backend: str, earlier: Pass, visit: Visit, part: Part) -> tuple[Any, ...]:
    blocks = part.prepared(backend)
    function = visit.function
    if rows := dict(part.cache.get(Pass, [])).get(earlier.name):
        return blocks.revisit(function, rows)
    if earlier.visit is None:
        return blocks.total(lambda block: function(block, {}), earlier.width)
    again = earlier.visit.function
    return blocks.total(lambda block: add_up(starmap(function, again(block)[-1])), earlier.width)
