"""How a model uses its latents: which axes repeat a latent, and which make it a vector."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sympy import Add, Expr, S

from symem.algebra.bounds import is_nonnegative
from symem.algebra.construct import size_value
from symem.algebra.nodes import Element, Index, Serial, Size, Tensor, elements, free_indices, roles
from symem.model.factors import Factor
from symem.runtime.layout import Layout

# For each hidden variable, the number of leading axes along which it has separate copies.
Plates = Mapping[Tensor, int]


class OnATree(int):
    """Such a number, where a column of data names each copy's `parent` along the plate at `axis`."""

    parent: Tensor
    axis: int


@dataclass(frozen=True)
class Occurrence:
    """One copy of a hidden variable, `lag` steps before the one at `places`. Steps are the last plate.

    On a tree, the step before is the `parent`.
    """

    tensor: Tensor
    places: tuple[Expr, ...]
    lag: int | Expr = 0  # an expression, where it holds a size or the index of a sum
    parent: Tensor | None = None

    @property
    def element(self) -> Element:
        places = (*self.places[:-1], self.places[-1] - self.lag) if self.lag else self.places
        if (parent := self.parent) is not None:
            pairs = zip(self.places, self.tensor.shape, strict=False)
            places = tuple(parent[place] if (size,) == parent.shape else place for place, size in pairs)
        return self.tensor[(*places, *[S.Zero] * (len(self.tensor.shape) - len(places)))]


def lag_of(place: Expr) -> int:
    number, rest = place.as_coeff_Add()
    return -int(number) if isinstance(rest, Index) and number < 0 else 0


def open_lag(element: Element) -> int | Expr:
    """The `p` of `x[t - p]`, or the `1 + l` of `x[t - 1 - l]`. It is 0 if that could look ahead."""
    place = element.indices[0]
    steps = [
        part
        for part in Add.make_args(place)
        if isinstance(part, Index) and part.size == element.tensor.shape[0]
    ]
    if len(steps) != 1 or (lag := steps[0] - place).is_number:
        return 0
    counts = [part.as_coeff_Mul()[1] for part in lag.as_coeff_add()[1]]
    is_plain = all(isinstance(c, Size) or (isinstance(c, Index) and c.size != steps[0].size) for c in counts)
    return lag if is_plain and is_nonnegative(-longest(-lag)) else 0


def longest(lag: int | Expr) -> Expr:
    """The largest value of a lag, over the ranges of its indices."""
    lag = S(lag)
    return lag.xreplace(
        {i: size_value(i.size) - 1 if lag.coeff(i) > 0 else S.Zero for i in free_indices(lag)}
    )


def occurrence(element: Element, plates: Plates) -> Occurrence:
    count = plates[element.tensor]
    places = element.indices[:count]
    if isinstance(count, OnATree):
        own = tuple(_child(place, count.parent) for place in places)
        return (
            Occurrence(element.tensor, own, 1, count.parent)
            if own != places
            else Occurrence(element.tensor, own)
        )
    lag = (lag_of(places[0]) or open_lag(element)) if len(places) == 1 else 0
    if len(places) == 2 and element.tensor.domain.finite:
        lag = lag_of(places[1])
    return Occurrence(element.tensor, (*places[:-1], places[-1] + lag) if lag else places, lag)


def _child(place: Expr, parent: Tensor | None) -> Expr:
    """The v of `parent[v]`."""
    return place.indices[0] if isinstance(place, Element) and place.tensor == parent else place


def step_axis(tensor: Tensor, plates: Plates) -> int:
    """The plate along which the copies of a chain or a tree depend on each other."""
    return count.axis if isinstance(count := plates[tensor], OnATree) else -1


def occurrences(expr: Expr, plates: Plates) -> list[Occurrence]:
    return list(dict.fromkeys(occurrence(found, plates) for found in elements(expr, plates.__contains__)))


def count_plates(hidden: Iterable[Tensor], factors: Sequence[Factor], layout: Layout) -> dict[Tensor, int]:
    return {tensor: _plates_of(tensor, factors, layout) for tensor in hidden}


def is_joint(tensor: Tensor, layout: Layout) -> bool:
    """Whether it is in the sparse posterior. So are the missing cells of real data, where there is one."""
    is_real_data = tensor.role == "data" and tensor.domain.kind == "real"
    return tensor.name in layout.joint or (bool(layout.joint) and is_real_data)


def _plates_of(tensor: Tensor, factors: Sequence[Factor], layout: Layout) -> int:
    if is_joint(tensor, layout):
        return 0
    uses = [[found for found in factor.elements if found.tensor == tensor] for factor in factors]
    if tensor.shape[:1] == (layout.rows,):
        copies = [occurrence(found, {tensor: 1}) for use in uses for found in use]
        is_chain = any(copy.lag for copy in copies) and all(_names_one_copy(c.places[0]) for c in copies)
        if is_chain and (tensor.domain.kind == "real" or all(isinstance(copy.lag, int) for copy in copies)):
            return 1
    if tensor.name in layout.row_chains:
        steps = [{occurrence(found, {tensor: 2}).places for found in use} for use in uses]
        if all(len(own) <= 1 and all(map(_names_one_copy, sum(own, ()))) for own in steps):
            return 2
    named = (place for use in uses for found in use for place in found.indices if isinstance(place, Element))
    parents = {place.tensor for place in named if place.tensor.name in layout.parents}
    if tensor.domain.finite and len(parents) == 1 and tensor.shape.count(next(iter(parents)).shape[0]) == 1:
        (parent,) = parents
        count = OnATree(_leading_plates(tensor, uses, parent))
        count.parent, count.axis = parent, tensor.shape.index(parent.shape[0])
        if len(parent.shape) == 1 and count.axis < count:
            return count
    return _leading_plates(tensor, uses)


def _leading_plates(tensor: Tensor, uses: Sequence[Sequence[Element]], parent: Tensor | None = None) -> int:
    for axis in range(len(tensor.shape)):
        for use in uses:
            places = {_child(found.indices[axis], parent) for found in use}
            if len(places) > 1 or not all(map(_names_one_copy, places)):
                return axis
    return len(tensor.shape)


def _names_one_copy(place: Expr) -> bool:
    indices = free_indices(place)
    is_free = all(index.serial < Serial.BOUND for index in indices)
    return bool(indices) and is_free and "latent" not in roles(place)
