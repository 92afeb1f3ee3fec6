"""A latent that is one scalar or vector, and the vectors and matrices of its posterior."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sympy import Expr

from symem.algebra.construct import rewrite
from symem.algebra.nodes import Element, Index, Serial, free_indices, roles, tensors
from symem.algebra.terms import Term
from symem.render.posterior.continuous import bounds_of
from symem.render.posterior.stages import Stage


def is_one_free_vector(stage: Stage) -> bool:
    """Whether the latent is one scalar or vector, never observed, with no continuous latent above it."""
    first, *others = stage.cells
    is_simple = not others and len(first.tensor.shape) <= len(first.indices) + 1
    is_pinned_by_switches = not any(stage.node.lags) and all(
        not limits.event and roles(pin.operands[0]) == {"latent"}
        for limits in stage.node.limits.values()
        for pin in limits.known
    )
    is_free = is_pinned_by_switches or not bounds_of(stage).blocks
    return is_simple and stage.context == stage.switches and is_free


def is_one_scalar(stage: Stage) -> bool:
    return len(stage.cells) == 1 and len(stage.cells[0].indices) == len(stage.cells[0].tensor.shape)


def coordinates(stage: Stage) -> tuple[tuple[Index, ...], tuple[Index, ...]]:
    """Two sets of indices for the latent's own axis. Both are empty for a scalar."""
    (cell,) = stage.cells
    sizes = cell.tensor.shape[len(cell.indices) :]
    rows, columns = (tuple(Index(size, Serial.COORDINATE + side) for size in sizes) for side in (0, 1))
    return rows, columns


def at(symbol: Element, *indices: Expr) -> Element:
    return symbol.tensor[(*symbol.indices, *indices)]


def at_mean(stage: Stage, terms: Iterable[Term], mean: Element) -> list[Term]:
    """With the posterior mean in place of the latent."""
    (u,), count = stage.cells, len(stage.plates)

    def change(node: Expr) -> Expr:
        if not isinstance(node, Element) or node.tensor != u.tensor:
            return node
        return mean.tensor[(*node.indices[:count], *mean.indices[count:], *node.indices[count:])]

    return [
        Term(rewrite(t.body, change, lambda node: u.tensor in tensors(node), free_indices(mean)), t.indices)
        for t in terms
    ]


def array(stage: Stage, preferred: str, places: Sequence[Index], axes: Sequence[Index]) -> Element:
    """A vector or a matrix of the stage, with its own axes open."""
    whole = stage.symbol(preferred, places, axes, "moment")
    return whole.tensor[whole.indices[: len(whole.indices) - len(axes)]]
