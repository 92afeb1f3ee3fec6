"""Posteriors block by block, joined into arrays in the caller's order of rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from symem.runtime.blocks import Block, Blocks
from symem.runtime.layout import LOG_ZERO, SEQUENCES, Array, Arrays, Axis
from symem.runtime.table import normalise

# By topic and name, each array of one block, with the axis that blocks divide last.
Report = dict[str, Arrays]


def joined_posteriors(data: Blocks, reports: list[Report]) -> dict[str, Any]:
    def joined(topic: str, name: str, axis: Axis | None) -> Array:
        parts = [np.asarray(report[topic][name]) for report in reports]
        if axis is None:
            return parts[0]
        array = np.moveaxis(np.concatenate(parts, -1), -1, 0)
        return array[np.argsort(data.order)] if data.order is not None and axis == data.layout.rows else array

    axis = unit_axis(data)
    found: dict[str, Any] = {
        topic: {name: joined(topic, name, data.leading_axis(name)) for name in reports[0].get(topic, {})}
        for topic in ("probabilities", "means", "variances", "path")
    }
    found["joined"] = {
        name: [each["joined"][name] for each in reports] for name in reports[0].get("joined", ())
    }
    found["loglik"] = joined("units", "loglik", axis or 1)
    found["units"] = "rows" if axis == data.layout.rows else "sequences" if axis == SEQUENCES else "groups"
    is_one = data.layout.joint or data.layout.rows_in_sums or data.layout.rows_are_linked
    if data.layout.whole and is_one:  # no row is independent
        found["loglik"], found["units"] = found["loglik"].sum(keepdims=True), "data"
    found["covariance"] = reports[0]["units"].get("covariance")  # of the fixed effects, under REML
    found["unseen"] = float(sum(report["units"].get("unseen", 0.0) for report in reports))
    return found


def unit_axis(data: Blocks) -> Axis | None:
    """The axis of the parts of the data that are independent."""
    if data.group_axis is not None:
        return data.group_axis
    return SEQUENCES if data.layout.sequential or data.layout.per_sequence else data.layout.rows


def by_unit(
    block: Block, rows: Any = 0.0, groups: Any = 0.0, sequences: Any = 0.0, rest: Any = 0.0, **outer: Any
) -> Array:
    """Each unit's log-likelihood, from its parts. What belongs to no unit is shared among them.

    The parts of groups of groups are `outer_0`, `outer_1` and so on.
    """
    layout, axis = block.data.layout, unit_axis(block.data)
    units = np.zeros(block.rows) + rows
    if layout.group:
        units = np.bincount(block[layout.group], units * block.weight, block.size_of(axis)) + groups
        for level, name in enumerate(layout.outer_groups):
            count = block.size_of(layout.variables[name].domain.size)
            units = np.bincount(block[name], units, count) + outer.get(f"outer_{level}", 0.0)
    elif axis == SEQUENCES:
        units = np.bincount(block.sequence, units * (1.0 if layout.sequential else block.weight)) + sequences
    return units + (rest + (np.sum(sequences) if layout.group else 0.0)) / len(units)


def likeliest_path(paths: Array, context: Any) -> Array:
    """Of paths (chains, *states, T), those under the likeliest state; `context` is (*states, T) or 1."""
    paths = paths.reshape(len(paths), -1, paths.shape[-1])
    if paths.shape[1] == 1:
        return paths[:, 0]
    return paths[:, np.reshape(context, paths.shape[1:]).argmax(0), np.arange(paths.shape[-1])]


def posterior_so_far(log_prior: Array, evidence: Array, position: Array) -> Array:
    """Of a sequence's state, given the `evidence` of the rows up to each one. Both are (*states, T)."""
    steps = evidence.reshape(-1, len(position))
    steps = np.maximum(steps - steps.max(0), LOG_ZERO)
    reach = 1
    # By doubling, since one running sum would carry rounding into later sequences.
    while reach <= position.max():
        steps[:, reach:] += np.where(position[reach:] >= reach, steps[:, :-reach], 0.0)
        reach *= 2
    return normalise(log_prior.reshape(steps.shape) + steps)[0].reshape(evidence.shape)


def refuse_filtering(
    kind: str, reason: str, remedy: str = "Smooth the data up to the step that you want."
) -> None:
    if kind == "filtered":
        raise ValueError(f"This model has no filtered posterior, since {reason}. {remedy}")
