"""The printed blocks of a joint normal posterior, handed to the helpers that solve them."""

from __future__ import annotations

from symem.render.formula import Formula, op, plus
from symem.render.posterior.mixed import System, has_exact_observations, system_of
from symem.render.textbook.definitions import Definition
from symem.render.textbook.expressions import helper
from symem.render.textbook.points import Points
from symem.render.textbook.trees import NotCovered


def blocks_of(system: System) -> tuple[Formula, Formula]:
    """Those of the precision on and above its diagonal, row by row, and those of the slope."""
    precisions = (system.block("precision", *pair) for pair in system.pairs)
    slopes = (system.block("slope", array) for array in system.unknowns)
    return tuple(op("items", *(system.symbol(b, bold=False) for b in own)) for own in (precisions, slopes))  # type: ignore[return-value]


def solved(points: Points, at: int) -> list[Definition]:
    stage = points.places.stages[at]
    if has_exact_observations(stage):
        raise NotCovered("an exact observation of latents that are integrated jointly")
    points.places.whole_chains.add(at)
    points.define(at)
    system, posterior = system_of(stage), points.symbols[at]
    normaliser, at_origin = (
        system.symbol(each.tensor, False) for each in (stage.density("h g H", ()), system.at_origin)
    )
    return [
        Definition(posterior, helper("henderson", *blocks_of(system))),
        Definition(normaliser, plus(at_origin, helper("log_normaliser", posterior))),
    ]
