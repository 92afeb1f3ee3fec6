"""Ways to place the nodes of a quadrature that use what the algebra knows of the log joint."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from symem.runtime.layout import IMPOSSIBLE, Array
from symem.runtime.quadrature.counts import whole_bounds
from symem.runtime.quadrature.integrand import LogDensity
from symem.runtime.quadrature.quadrature import place_nodes

MOST_CUTS = 8


def place_around(
    log_joint: LogDensity, lower: Array, upper: Array, centres: Sequence[Array]
) -> tuple[Array, Array]:
    """`place_nodes` on a line, with the range cut at `centres`, each (..., *batch), where it may have spikes.

    A piece is measured in logs of the distance to its ends, so that a spike there shows at any width.
    """
    batch = lower.shape[1:]
    cuts = np.concatenate([np.reshape(centre, (-1, *batch)) for centre in centres])
    cuts = np.clip(np.where(np.isfinite(cuts), cuts, lower), lower, upper)
    if len(cuts) > MOST_CUTS:
        cuts = np.take_along_axis(cuts, np.argsort(-log_joint(cuts[None]), axis=0)[:MOST_CUTS], axis=0)
    edges = np.concatenate([lower, np.sort(cuts, axis=0), upper])
    is_empty = edges[:-1] == edges[1:]
    is_empty[0] &= (lower != upper)[0]  # a known value counts once

    def on_pieces(nodes: Array) -> Array:
        return log_joint(nodes.reshape(1, -1, *batch)).reshape(nodes.shape[1:])

    nodes, log_weights = place_nodes(
        on_pieces, edges[None, :-1], np.where(is_empty, -np.inf, edges[1:])[None]
    )
    nodes, log_weights = nodes.reshape(1, -1, *batch), log_weights.reshape(-1, *batch)
    # The nodes of an empty piece lie on a bound, where the log joint may have no value.
    inside = np.take_along_axis(nodes[0], log_weights.argmax(axis=0)[None], axis=0)
    return np.where(log_weights > IMPOSSIBLE, nodes, inside), log_weights


def place_distinct(
    place: Callable[..., tuple[Array, Array]],
    log_joint: LogDensity,
    lower: Array,
    upper: Array,
    *parts: LogDensity,
    **options: bool,
) -> tuple[Array, Array]:
    """`place`, once for each distinct range, for a log joint that is the same all along the last axis."""
    if place is not place_nodes:
        lower, upper = whole_bounds(lower, upper)
    known = ((lower == upper) & np.isfinite(lower)).all(axis=0)
    bounds = np.where(known, 0.0, [lower, upper])
    columns = bounds.reshape(-1, known.shape[-1])
    _, first, which = np.unique(columns, axis=1, return_index=True, return_inverse=True)
    nodes, log_weights = place(log_joint, *bounds[..., first], *parts, **options)
    return np.where(known, lower[:, None], nodes[..., which.ravel()]), log_weights[..., which.ravel()]
