"""A maximum at which an argument, such as the rate a + b x of some row, is at the end of its domain.

The information is then taken along that edge, so that the errors are conditional on it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from symem.inference.surface import Objective
from symem.inference.tangent import Elements, Normals
from symem.runtime.layout import Array, Arrays
from symem.runtime.optimize.barrier import log_barrier
from symem.runtime.optimize.unknowns import JointUnknowns

SHARES = 10.0 ** -np.arange(3, 14)  # of a typical margin: below one of these, a margin may be at its edge
NEGLIGIBLE = 1e-4  # the square of a distance in standard errors


def along_edges(objective: Objective, params: Arrays) -> tuple[Objective, Arrays, Normals | None]:
    """The Lagrangian, a point just inside the edges that `params` has reached, and their normals."""
    elements = Elements(objective.problem.domains, params)
    rows, scale, bend = [], np.zeros(elements.size), None
    for margins in objective.problem.margins:
        edge = Edge(margins, objective, elements, params)
        if not (found := edge.reached()):
            continue
        share, params = found
        normals = edge.normals(share)
        while share > SHARES[-1] and len(sharper := edge.normals(share / 10)) == len(normals):
            share, normals = share / 10, sharper  # without the rows that are only near the edge
        rows += normals
        scale[edge.places] = edge.scale
        bend = edge.bend(share) + (0 if bend is None else bend)
    if not rows:
        return objective, params, None
    assert bend is not None
    if bend.any():
        objective = replace(objective, addition=partial(_quadratic, elements, bend, elements.join(params)))
    return objective, params, Normals(np.array(rows), scale)


def _quadratic(elements: Elements, hessian: Array, centre: Array, params: Arrays) -> tuple[float, Arrays]:
    step = elements.join(params) - centre
    return step @ hessian @ step / 2, elements.split(hessian @ step)


@dataclass
class Edge:
    """The margins of one update near an estimate. Arrays lead with the update's batch."""

    margins: Any
    objective: Objective
    elements: Elements
    params: Arrays

    def __post_init__(self) -> None:
        self.joint = joint = JointUnknowns(self.margins.unknowns, self.params, None, self.margins.shear)
        self.places = joint.pack(self.elements.places).astype(int)
        self.typical = self.margins.typical(self.params)
        # Derivatives come in centred coordinates. This takes them to the declared ones.
        self.uncentring = np.eye(joint.size) + (0 if joint.shear is None else joint.shear)
        products = self._products(np.inf)[0]
        self.spread = np.sqrt(products.diagonal(0, 1, 2))
        self.scale = np.sqrt(self._declared(products).diagonal(0, 1, 2))

    def _declared(self, matrices: Array) -> Array:
        return np.asarray(self.uncentring.swapaxes(-1, -2) @ matrices @ self.uncentring)

    def _sums(self, penalty: Any) -> tuple[Array, Array, Array]:
        value, *slopes = self.margins.derivatives(self.params, penalty)
        gradient, curvature, _ = self.joint.system(*slopes)
        return np.full(self.joint.batch, value, float).ravel(), gradient, -curvature

    def _products(self, share: float) -> tuple[Array, Array]:
        """The mean outer product of the gradients of the margins below that share, and their number."""
        count, _, products = self._sums(partial(_outer_products, share * self.typical))
        return products / np.maximum(count, 1)[:, None, None], count

    def reached(self) -> tuple[float, Arrays] | None:
        """The largest share that the data cannot tell from 0, and a point whose margins have that much."""
        free = {name: np.isnan(held) for name, held in self.objective.problem.fixed.items()}
        join, score = self.elements.join, None
        for share in SHARES:
            if not self.normals(share):
                return None
            eased = self.margins.raised_to(share * self.typical, self.params, free, np.asarray(True))
            score = self._score() if score is None else score
            step = join(eased) - join(self.params)
            if abs((join(self.objective(eased)[1]) - score)[step != 0] @ step[step != 0]) < NEGLIGIBLE:
                return share, eased
        return None

    def _score(self) -> Array:
        return np.nan_to_num(self.elements.join(self.objective(self.params)[1]), posinf=0, neginf=0)

    def normals(self, share: float) -> list[Array]:
        """A basis, over all elements, of the gradients of the margins below that share."""
        return list(self._normals(share))

    def _normals(self, share: float) -> Iterator[Array]:
        (products, counts), unit = self._products(share), np.where(self.spread > 0, 1 / self.spread, 0.0)
        sizes, directions = np.linalg.eigh(products * unit[:, :, None] * unit[:, None, :])
        normals = (directions * self.spread[:, :, None]).swapaxes(1, 2) @ self.uncentring
        # Rows whose gradients differ by no more than their margins do lie on one edge.
        least = np.maximum(100 * share**2, 1e-11 * sizes[:, -1:])
        for problem, place in np.argwhere((sizes > least) & (counts[:, None] > 0)):
            yield np.bincount(self.places[problem], normals[problem, place], self.elements.size)

    def bend(self, share: float) -> Array:
        """(elements, elements): the Hessians of those margins, times their Lagrange multipliers."""
        _, gradient, hessian = self._sums(partial(_multipliers, share * self.typical))
        result = np.zeros((self.elements.size,) * 2)
        if hessian.any():
            is_free = ~self.elements.held_by(self.objective.problem.fixed)[self.places] & (self.scale > 0)
            gradient = np.where(is_free, (gradient[:, None, :] @ self.uncentring)[:, 0] / self.scale, 0.0)
            score = np.where(is_free, self._score()[self.places] / self.scale, 0.0)
            weight = np.fmax(-(score * gradient).sum(1) / (gradient**2).sum(1), 0.0)
            block = self.places[:, :, None], self.places[:, None, :]
            result[block] = weight[:, None, None] * self._declared(hessian)
        return result


def _outer_products(limit: float, order: int, margin: Array) -> Array:
    """The penalty whose value counts the margins below the limit, and whose Hessian is Σ ∇g ∇gᵀ."""
    return (margin < limit) * float(order != 1)


def _multipliers(limit: float, order: int, margin: Array) -> Array:
    """The one whose Hessian is Σ ∇²g / g. The barrier left each multiplier in proportion to 1 / g."""
    return (margin < limit) * log_barrier(1, margin) * float(order == 1)
