"""The rows that a part joins to its own: those of a second table, or earlier and later ones of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.fitting.formulas import evaluate
from symem.runtime.arrays import as_dense
from symem.runtime.layout import MEMBERS, Array, Arrays, Axis, Join, Layout
from symem.scaling.workers import Handle, Workers, opened

ROUNDING = 1e-12  # relative. To hold a member too many costs nothing else
SLICE_ROWS = 1 << 18  # of a second table

Intervals = tuple[Array, Array]


@dataclass(frozen=True)
class Members:
    """Some rows of one axis, and their intervals in each join to it."""

    arrays: Arrays
    intervals: list[Intervals]

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def meeting(self, of_rows: list[Intervals]) -> Arrays:
        kept = np.any([_meets(*pair) for pair in zip(self.intervals, of_rows, strict=True)], axis=0)
        return {name: array[kept] for name, array in self.arrays.items()}


@dataclass(frozen=True)
class JoinedAxis:
    """Its members lie in slices, of which a part opens only those that its own extent meets."""

    name: str  # in the module for parts
    joins: list[Join]
    slices: list[Handle]
    extents: list[Array]  # of each slice: (joins, 2)

    @classmethod
    def of(cls, workers: Workers, name: str, joins: list[Join], slices: list[Handle]) -> JoinedAxis:
        return cls(name, joins, slices, list(workers.run(_extent_of_slice, slices)))

    def near(self, extent: Array) -> list[Handle]:
        """The first serves for rows that join nothing, since no axis may be empty."""
        meets = [((own[:, 0] <= extent[:, 1]) & (extent[:, 0] <= own[:, 1])).any() for own in self.extents]
        return [each for each, is_near in zip(self.slices, meets, strict=True) if is_near] or self.slices[:1]


def joins_by_axis(layout: Layout) -> dict[Axis, list[Join]]:
    return {join.axis: [each for each in layout.joins if each.axis == join.axis] for join in layout.joins}


def second_tables(layout: Layout) -> dict[str, str]:
    """The axis of each variable that belongs to one."""
    axes = joins_by_axis(layout).keys() - {layout.rows}
    data = layout.of_role("data").values()
    return {each.name: str(each.shape[0]) for each in data if each.shape and each.shape[0] in axes}


def members_of(joins: list[Join], names: dict[str, str], dataset: Dataset) -> Members:
    """`names` has the variables of the axis, under their names in the module for parts."""
    count = dataset.sizes[str(joins[0].axis)]
    intervals = [_intervals(join.of_member, dataset, count) for join in joins]
    return Members({own: as_dense(dataset.arrays[name]) for own, name in names.items()}, intervals)


def slices_of(whole: Members) -> list[Members]:
    return [
        Members(
            {name: array[at : at + SLICE_ROWS] for name, array in whole.arrays.items()},
            [(low[at : at + SLICE_ROWS], high[at : at + SLICE_ROWS]) for low, high in whole.intervals],
        )
        for at in range(0, len(whole.intervals[0][0]), SLICE_ROWS)
    ]


def of_rows(joins: list[Join], dataset: Dataset) -> list[Intervals]:
    """In each join, the union of the rows' intervals: their starts in order, and the furthest end so far."""
    unions = []
    for join in joins:
        low, high = _intervals(join.of_row, dataset, dataset.sizes[str(dataset.row_size)])
        order = np.argsort(low)
        unions.append((low[order], np.fmax.accumulate(high[order])))
    return unions


def extent_of(intervals: list[Intervals]) -> Array:
    return np.array([(np.fmin.reduce(low), np.fmax.reduce(high)) for low, high in intervals])


def found_in(unions: list[Intervals], handle: Handle) -> tuple[Arrays, Arrays]:
    """The members of a slice that the rows join, and its first."""
    members = opened(handle)
    return members.meeting(unions), {name: array[:1].copy() for name, array in members.arrays.items()}


def with_members(dataset: Dataset, axis: str, found: list[tuple[Arrays, Arrays]]) -> Dataset:
    arrays = {name: np.concatenate([own[name] for own, _ in found]) for name in found[0][0]}
    arrays = arrays if all(map(len, arrays.values())) else found[0][1]
    count = len(next(iter(arrays.values())))
    return replace(dataset, arrays=dataset.arrays | arrays, sizes=dataset.sizes | {axis: count})


def joined_sample(workers: Workers, axes: list[JoinedAxis], sample: Dataset) -> Dataset:
    for axis in axes:
        unions = of_rows(axis.joins, sample)
        found = workers.run(partial(found_in, unions), axis.near(extent_of(unions)))
        sample = with_members(sample, axis.name, list(found))
    return sample


def without_members(layout: Layout, dataset: Dataset) -> Dataset:
    tables = second_tables(layout)
    own = {n: array for n, array in dataset.arrays.items() if not (n in tables or n.startswith(MEMBERS))}
    return replace(dataset, arrays=own)


def _intervals(limits: tuple[Any, Any], dataset: Dataset, count: int) -> Intervals:
    low, high = (
        np.broadcast_to(evaluate(limit, [np.arange(count)], dataset.arrays, dataset.sizes), count).astype(
            float
        )
        for limit in limits
    )
    sizes = np.abs([low, high])
    slack = ROUNDING * sizes[np.isfinite(sizes)].max(initial=0.0)
    return low - slack, high + slack


def _meets(own: Intervals, union: Intervals) -> Array:
    last = np.searchsorted(union[0], own[1], "right") - 1
    return np.asarray((last >= 0) & (union[1][last] >= own[0]))


def _extent_of_slice(handle: Handle) -> Array:
    return extent_of(opened(handle).intervals)
