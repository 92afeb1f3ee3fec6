"""The kinds of picture of a model on its data."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature

from symem.pictures.bounds import draw_bounds
from symem.pictures.density import draw_density, draw_pairs
from symem.pictures.iterations import draw_iterations
from symem.pictures.latents import draw_latents
from symem.pictures.regression import draw_regression
from symem.pictures.states import draw_states

# The most telling come first. Each takes a figure and a Subject, and may raise NotDrawable.
PICTURES: dict[str, Callable[..., None]] = {
    "states": draw_states,
    "regression": draw_regression,
    "pairs": draw_pairs,
    "density": draw_density,
    "latents": draw_latents,
    "bounds": draw_bounds,
    "iterations": draw_iterations,
}


def options_of(kind: str) -> list[str]:
    return list(signature(PICTURES[kind]).parameters)[2:] if kind in PICTURES else []
