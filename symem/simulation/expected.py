"""The means of counts that are one random function of known values, which need no sum over their range."""

from __future__ import annotations

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from symem.data.dataset import Dataset
from symem.language import syntax
from symem.model.interpret_program import descendants
from symem.runtime.layout import Array, Arrays
from symem.simulation.context import Context
from symem.simulation.draws import Draw
from symem.simulation.primitives import random_functions
from symem.simulation.simulator import Simulator
from symem.simulation.translation import Translator

# It stands in for a generator.
MEANS: Any = SimpleNamespace(poisson=lambda rate, size: rate, binomial=lambda trials, p, size: trials * p)


@np.errstate(all="ignore")
def expected(simulator: Simulator, name: str, params: Arrays, design: Dataset) -> Array | None:
    """None unless each `draw` line of the variable is just such a call, and no drawn value bears on it."""
    program, random = simulator.program, random_functions(np.random.default_rng(0))
    for site in simulator.sites:
        if isinstance(site.statement, syntax.Observe) or site.reads(program) & simulator.drawn:
            return None
    own = [site for site in simulator.draw_sites if program.laws[id(site.statement)].variable.name == name]
    for law in (program.laws[id(site.statement)] for site in own):
        nodes = descendants(*law.form.lets, *filter(None, [law.form.draw]))
        calls = [node for node in nodes if isinstance(node, syntax.Call) and node.function.name in random]
        is_builtin = law.form.span.source is not law.draw.span.source  # any other line is tested by its draws
        if not (is_builtin and calls == [law.form.draw] and hasattr(MEANS, calls[0].function.name)):
            return None
    others = {key: values for key, values in design.arrays.items() if key != name}
    world = simulator.world(params, replace(design, arrays=others), MEANS)
    for site in own:
        Draw(Context(site, Translator(world))).run()
    return world.arrays[name]
