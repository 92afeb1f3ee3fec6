"""Draws in the order of their dependence. Those that read each other, as in a chain, take turns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from graphlib import TopologicalSorter
from inspect import getsource
from typing import Any, Protocol

import numpy as np
from scipy.sparse import csgraph

from symem.errors import DataError
from symem.runtime.layout import Array
from symem.simulation.draws import Draw
from symem.simulation.stepping import MANY, compiled, compiled_steps
from symem.simulation.tracing import cell_numbers, trace

FEW = 32  # tasks that are quicker one by one than as a batch


class Job(Protocol):
    """Numbered tasks, each made of turns of draws."""

    @property
    def count(self) -> int: ...

    @property
    def draws(self) -> list[Draw]: ...

    def owners(self) -> list[Array]:
        """For each draw, the task that each of its turns belongs to."""

    def run(self, tasks: Array | None = None) -> None:
        """None means all of them."""

    def stepper(self) -> Callable[[int], None]:
        """Runs one task, and may leave its checks to `check`."""

    def check(self, tasks: Array) -> None: ...


def in_order(jobs: Sequence[Job]) -> list[Job | Chain]:
    if not jobs:
        return []
    writes = [{draw.law.variable.name for draw in job.draws} for job in jobs]
    reads = [
        {name for draw in job.draws for name in draw.context.site.reads(draw.world.program)} for job in jobs
    ]
    needs = np.array([[bool(read & written) for written in writes] for read in reads])
    _, cycles = csgraph.connected_components(needs, connection="strong")
    earlier = {cycle: set(cycles[needs[cycles == cycle].any(axis=0)]) - {cycle} for cycle in cycles}
    ordered: list[Job | Chain] = []
    for cycle in TopologicalSorter(earlier).static_order():
        first, *others = members = np.flatnonzero(cycles == cycle).tolist()
        ordered.append(Chain([jobs[at] for at in members]) if others or needs[first, first] else jobs[first])
    return ordered


class Chain:
    """The tasks of several jobs, numbered job by job. Each runs after those whose cells it reads."""

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = jobs
        self.draws = [draw for job in jobs for draw in job.draws]
        self.firsts = np.cumsum([0, *(job.count for job in jobs)])
        self.count = int(self.firsts[-1])
        self.depths = depths(self.count, *self._links())
        self.steppers = [job.stepper() for job in jobs]
        if (self.depths < 0).any():
            remedy = "check the data that its indices are read from"
            raise DataError("this draw depends on itself", remedy, self.draws[0].law.draw.span)

    def owners(self) -> list[Array]:
        return [
            first + own for first, job in zip(self.firsts, self.jobs, strict=False) for own in job.owners()
        ]

    def run(self, tasks: Array | None = None) -> None:
        tasks = np.arange(self.count) if tasks is None else tasks
        jobs = self.firsts.searchsorted(tasks, "right") - 1
        waves = self.depths[tasks] * len(self.jobs) + jobs
        order = waves.argsort(kind="stable")
        jobs, tasks = jobs[order], (tasks - self.firsts[jobs])[order]
        edges = np.flatnonzero(np.diff(waves[order], prepend=-1, append=-1))
        wide, done = np.diff(edges) > FEW, 0
        for start, stop in zip(edges[:-1][wide], edges[1:][wide], strict=True):
            self._one_by_one(jobs[done:start], tasks[done:start])
            self.jobs[jobs[start]].run(tasks[start:stop])
            done = stop
        self._one_by_one(jobs[done:], tasks[done:])

    def _one_by_one(self, jobs: Array, tasks: Array) -> None:
        steppers, begun = self.steppers, np.zeros(1, np.intp)
        steps = len(tasks) >= MANY and compiled_steps(self.jobs, jobs, tasks, begun)
        done = 0
        try:
            if steps:
                steps(jobs, tasks, begun)
            for job, task in () if steps else zip(jobs.data, tasks.data, strict=True):
                done += 1
                steppers[job](task)
        finally:  # the checks also name the cause of a failed step
            done += int(begun[0])
            for job in np.flatnonzero(np.bincount(jobs[:done])).tolist() if done else ():
                self.jobs[job].check(tasks[:done][jobs[:done] == job])

    def _links(self) -> tuple[Array, Array]:
        """Pairs of a task that writes a cell and another that reads it."""
        world, owners = self.draws[0].world, self.owners()
        # The links are found before anything is drawn, so what earlier jobs will draw is unknown too.
        variables = (law.variable for law in world.program.laws.values())
        unknown = frozenset(variable.name for variable in variables if variable.role != "param")
        writers: dict[str, list[Array]] = {name: [] for name in unknown}
        for draw, owner in zip(self.draws, owners, strict=True):
            writer = np.full(draw.view.array.size, -1)
            if draw.count:
                writer[cell_numbers(draw.view).each(draw.context.turns).reshape(draw.count, -1)] = owner[
                    :, None
                ]
            writers[draw.law.variable.name].append(writer)

        def links() -> Iterator[Array]:
            for draw, owner in zip(self.draws, owners, strict=True):
                for name, turns, cells in trace(draw.context.site, draw.inputs, world, unknown):
                    for writer in writers[name]:
                        sources, readers = writer[cells], owner[turns]
                        is_new = np.diff(sources, prepend=-1) != 0
                        read, cell = np.nonzero(is_new & (sources >= 0) & (sources != readers[:, None]))
                        yield np.stack([sources[read, cell], readers[read]])

        sources, readers = np.concatenate([np.empty((2, 0), int), *links()], axis=1)
        return sources, readers


class Members:
    """The items that belong to each of `count` sets."""

    def __init__(self, sets: Array, count: int) -> None:
        self.items = sets.argsort(kind="stable")
        self.starts = np.concatenate([[0], np.bincount(sets, minlength=count).cumsum()])

    def of(self, sets: Array) -> Array:
        starts, stops = self.starts[sets], self.starts[sets + 1]
        counts = stops - starts
        return self.items[np.arange(counts.sum()) + (stops - counts.cumsum()).repeat(counts)]


def depths(count: int, sources: Array, readers: Array) -> Array:
    """The length of the longest path of links to each task, or -1 behind a cycle."""
    links, waiting = Members(sources, count), np.bincount(readers, minlength=count)
    following, found, queue = readers[links.items], np.zeros(count, np.intp), np.empty(count, np.intp)
    ready, ends = np.flatnonzero(waiting == 0), np.zeros(2, np.intp)
    queue[: len(ready)], ends[1] = ready, len(ready)
    arrays = queue, ends, links.starts, following, waiting, found
    views: list[Any] = [*(array.data for array in arrays), FEW]  # plain numbers are quicker along a chain
    while ends[0] < ends[1]:
        is_long = ends[1] - ends[0] <= FEW and count - ends[1] >= MANY
        if is_long and (follow := compiled(getsource(_follow), *arrays, count)):
            follow(*arrays, count)
        _follow(*views)
        own = links.of(queue[ends[0] : ends[1]])
        np.maximum.at(found, readers[own], found[sources[own]] + 1)
        reached, times = np.unique(readers[own], return_counts=True)
        waiting[reached] -= times
        ready = reached[waiting[reached] == 0]
        ends[:] = ends[1], ends[1] + len(ready)
        queue[ends[0] : ends[1]] = ready
    return np.where(waiting, -1, found)


def _follow(queue: Any, ends: Any, starts: Any, following: Any, waiting: Any, found: Any, most: int) -> None:
    """Takes tasks off the queue one by one, while it holds at most `most`."""
    head, tail = ends[0], ends[1]
    while head < tail <= head + most:
        task, head = queue[head], head + 1
        for reader in following[starts[task] : starts[task + 1]]:
            found[reader] = max(found[reader], found[task] + 1)
            waiting[reader] -= 1
            if not waiting[reader]:
                queue[tail], tail = reader, tail + 1
    ends[0], ends[1] = head, tail
