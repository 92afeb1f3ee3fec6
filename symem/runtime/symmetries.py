"""Changes of the parameters that may leave the objective as it is, as the form of a spec shows them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

# A number, ("index", key), ("size", name), ("element", name or table, *indices), or (operator, *operands).
Formula = Any


@dataclass(frozen=True)
class Labelling:
    """Finite latents whose states are renumbered together."""

    latents: tuple[str, ...]
    axes: dict[str, tuple[int, ...]]  # of each parameter, those that run over the states
    observed: tuple[tuple[str, str], ...] = ()  # a latent, and data whose distribution reads it
    # The states may be numbered apart for each value of a variable (None), or along an axis of the latent.
    parents: tuple[tuple[str, int | None], ...] = ()
    parent_axes: dict[str, tuple[int, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Parity:
    """An even number of `cells` change sign, for all indices below `sizes` at which `where` is not 0."""

    sizes: tuple[str | int, ...]
    cells: tuple[Formula, ...]
    where: Formula = 1


@dataclass(frozen=True)
class Angle:
    period: Formula  # its indices are those of the parameter
    data: tuple[tuple[str, float], ...] = ()  # what it is subtracted from, and the factor on that


@dataclass(frozen=True)
class Symmetries:
    labellings: tuple[Labelling, ...] = ()
    signs: dict[str, tuple[str | int, ...]] = field(default_factory=dict)  # by latent, the shape of its signs
    parities: tuple[Parity, ...] = ()
    slopes: tuple[tuple[str, ...], ...] = ()  # parameters that multiply a latent: first those in the data
    angles: dict[str, Angle] = field(default_factory=dict)
