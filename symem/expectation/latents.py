"""How a model uses its latents: which axes repeat a latent, and which make it a vector."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sympy import Expr, S

from symem.algebra.nodes import BOUND, Element, Index, Tensor, elements, free_indices, roles
from symem.model.factors import Factor
from symem.runtime.layout import Axis

# For each hidden variable, the number of leading axes along which it has separate copies.
Plates = Mapping[Tensor, int]


@dataclass(frozen=True)
class Occurrence:
    """One copy of a hidden variable, `lag` rows before the one at `places`."""

    tensor: Tensor
    places: tuple[Expr, ...]
    lag: int = 0

    @property
    def element(self) -> Element:
        places = (self.places[0] - self.lag, *self.places[1:]) if self.lag else self.places
        return self.tensor[(*places, *[S.Zero] * (len(self.tensor.shape) - len(places)))]


def lag_of(place: Expr) -> int:
    number, rest = place.as_coeff_Add()
    return -int(number) if isinstance(rest, Index) and number < 0 else 0


def occurrence(element: Element, plates: Plates) -> Occurrence:
    places = element.indices[: plates[element.tensor]]
    lag = lag_of(places[0]) if places else 0
    return Occurrence(element.tensor, (places[0] + lag, *places[1:]) if lag else places, lag)


def occurrences(expr: Expr, plates: Plates) -> list[Occurrence]:
    return list(dict.fromkeys(occurrence(found, plates) for found in elements(expr, plates.__contains__)))


def count_plates(hidden: Iterable[Tensor], factors: Sequence[Factor], rows: Axis | None) -> dict[Tensor, int]:
    return {tensor: _plates_of(tensor, factors, rows) for tensor in hidden}


def _plates_of(tensor: Tensor, factors: Sequence[Factor], rows: Axis | None) -> int:
    uses = [[found for found in factor.elements if found.tensor == tensor] for factor in factors]
    if tensor.shape[:1] == (rows,) and any(lag_of(found.indices[0]) for use in uses for found in use):
        return 1
    for axis in range(len(tensor.shape)):
        for use in uses:
            places = {found.indices[axis] for found in use}
            if len(places) > 1 or not all(map(_names_one_copy, places)):
                return axis
    return len(tensor.shape)


def _names_one_copy(place: Expr) -> bool:
    indices = free_indices(place)
    return bool(indices) and all(index.serial < BOUND for index in indices) and "latent" not in roles(place)
