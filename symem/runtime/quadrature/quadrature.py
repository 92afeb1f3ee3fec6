"""Nodes and weights for a latent with no closed form, placed apart for each element of a batch.

`log_joint` maps values (dim, S, *batch), for any S, to (S, *batch), and the bounds are (dim, *batch).
The results are nodes (dim, S, *batch) and log weights (S, *batch) such that
log ∫ exp f = logsumexp(f(nodes) + log_weights). Equal bounds mean that the value is known.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from symem.runtime.layout import LOG_ZERO, Array, PastLimit
from symem.runtime.quadrature.conjugate import point_of_bounds
from symem.runtime.quadrature.grids import SURVEY_POINTS, PeakedIntegrand, WeightedNodes, refine_grid
from symem.runtime.quadrature.hermite import nodes_in_space
from symem.runtime.quadrature.integrand import Integrand, LogDensity, flat_log_joint
from symem.runtime.quadrature.panels import integral_rule, refine_panels

NodePlacer = Callable[..., WeightedNodes]


def place_nodes(
    log_joint: LogDensity, lower: Array, upper: Array, smooth: bool = False, concave: bool = False
) -> tuple[Array, Array]:
    """For a continuous latent of up to three dimensions. The nodes lie strictly inside the bounds.

    `smooth` promises that the log joint has no kink or jump. `concave` promises concavity as well,
    which spares the search for other peaks.
    """
    if len(lower) > (3 if smooth or concave else 2):
        raise PastLimit(
            "Quadrature covers a latent of two dimensions, or three if the model is smooth in it, and this "
            f"one has {len(lower)}. For Laplace's method, name it in a line `approximate laplace(...)`."
        )
    if len(lower) == 3:
        return place_with(nodes_in_space, log_joint, lower, upper)
    placer = nodes_on_line if len(lower) == 1 else partial(nodes_on_plane, smooth=smooth or concave)
    return place_with(partial(placer, concave=concave), log_joint, lower, upper)


def place_with(
    placer: NodePlacer, log_joint: LogDensity, lower: Array, upper: Array, *parts: LogDensity
) -> tuple[Array, Array]:
    """Settle the elements that are known or impossible, and hand the rest to the placer as a flat batch.

    `parts` of the log joint follow the bounds.
    """
    lower, upper = np.asarray(lower, float), np.asarray(upper, float)
    point, empty = point_of_bounds(lower, upper)
    point, impossible = np.ascontiguousarray(point[:, None]), empty.any(axis=0)
    invalid = (np.isnan(lower) | np.isnan(upper)).any(axis=0)
    active = ~(impossible | invalid | (lower == upper).all(axis=0))
    settled_weight = np.where(invalid, np.nan, np.where(impossible, LOG_ZERO, 0.0))[None]
    if not active.any():
        return point, settled_weight
    flat, *flat_parts = (flat_log_joint(part, point, active) for part in (log_joint, *parts))
    rule = placer(flat, lower[:, None][:, :, active], upper[:, None][:, :, active], *flat_parts)
    active_nodes, active_weights = drop_idle_nodes(rule)
    count = len(active_weights)
    nodes, log_weights = (
        np.repeat(point, count, axis=1),
        np.repeat(settled_weight - np.log(count), count, axis=0),
    )
    nodes[:, :, active], log_weights[:, active] = active_nodes, active_weights
    return nodes, log_weights


def drop_idle_nodes(rule: WeightedNodes) -> tuple[Array, Array]:
    """Keep the nodes that matter, padded with weightless copies of the first of them.

    Where none does, f is NaN or impossible throughout, and one node of weight 1 passes that on.
    """
    counts = rule.kept.sum(axis=0)
    order = np.argsort(~rule.kept, axis=0, kind="stable")[: max(counts.max(), 1)]
    used = np.arange(len(order))[:, None] < counts
    order = np.where(used, order, np.where(counts > 0, order[0], len(rule.kept) // 2))
    log_weights = np.where(used, np.take_along_axis(rule.log_weights, order, axis=0), LOG_ZERO)
    log_weights[0] = np.where(counts > 0, log_weights[0], np.where(np.isnan(rule.log_weights[0]), np.nan, 0))
    return np.take_along_axis(rule.nodes, order[None], axis=1), log_weights


def nodes_on_line(
    log_joint: LogDensity, lower: Array, upper: Array, concave: bool, tolerance: float = 1e-9
) -> WeightedNodes:
    """A grid if the integrand is smooth, else panels refined to this tolerance.

    Unless it is concave, the first grid reaches very far, to look for other peaks.
    """
    peaked = PeakedIntegrand(Integrand(log_joint, lower, upper), concave)
    box = peaked.first_box()
    if grid := refine_grid(peaked, box, least=55 if concave else SURVEY_POINTS):
        return grid
    # The points of the first panels lie as close as those of the first grid, and see what it saw.
    edges = np.linspace(box[0, 0], box[0, 1], max(int(np.ptp(box, axis=1).max() / 2), 6) + 1)
    t, log_weights, values = refine_panels(
        lambda t: peaked.evaluate([t])[2],
        integral_rule,
        edges[:-1],
        np.diff(edges, axis=0),
        tolerance + peaked.noise,
    )
    nodes, log_volume = peaked.locate([t])
    return peaked.weighted(nodes, log_weights + log_volume, values + log_weights)


def nodes_on_plane(
    log_joint: LogDensity, lower: Array, upper: Array, concave: bool, smooth: bool
) -> WeightedNodes:
    """A grid if the integrand is smooth and has one peak, else a far costlier integral of integrals."""
    peaked = PeakedIntegrand(Integrand(log_joint, lower, upper), concave)
    box = peaked.first_box()
    least = 27 if concave else 32
    if (concave or peaked.survey_axes(box)) and (grid := refine_grid(peaked, box, least, smooth)):
        return grid
    place_on_line = partial(nodes_on_line, concave=concave, tolerance=1e-7)

    def slices(first: Array) -> tuple[Array, Array]:
        """For first coordinates (1, S, N): nodes (2, S', S, N) along the second, and their log weights."""

        def along(second: Array) -> Array:
            nodes = np.array(np.broadcast_arrays(first, second[0]))
            return log_joint(nodes.reshape(2, -1, first.shape[-1])).reshape(second.shape[1:])

        least, most = (np.broadcast_to(bound[1:], first.shape) for bound in (lower, upper))
        second, log_weights = place_with(place_on_line, along, least, most)
        return np.array(np.broadcast_arrays(first, second[0])), log_weights

    def log_terms(nodes: Array, log_weights: Array) -> Array:
        return log_joint(nodes.reshape(2, -1, nodes.shape[-1])).reshape(log_weights.shape) + log_weights

    first, outer_weights = place_with(
        place_on_line,
        lambda first: np.logaddexp.reduce(log_terms(*slices(first))),
        lower[:1, 0],
        upper[:1, 0],
    )
    nodes, log_weights = slices(first)
    nodes, log_weights = (
        nodes.reshape(2, -1, first.shape[-1]),
        (log_weights + outer_weights).reshape(-1, first.shape[-1]),
    )
    return peaked.weighted(nodes, log_weights, log_terms(nodes, log_weights))
