"""Random data and two points in the space of the parameters, at which a derivation is tried."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from symem.errors import SpecError
from symem.maximization.derivation import Derivation
from symem.model.interpreter import is_defined_in_every_state
from symem.runtime.blocks import Blocks
from symem.runtime.fitter import Fitter, Statistics
from symem.runtime.layout import Array, Arrays, Domain
from symem.runtime.optimize.chart import Chart

TOLERANCE, QUADRATURE_TOLERANCE = 1e-6, 1e-4
NUDGE = 1e-5
LARGEST_SOUND_Q = 1e6  # on a handful of rows, more means that a condition is all but impossible


def own_fault(cause: str) -> SpecError:
    return SpecError(cause, "this is a fault of symem, not of the spec; please report it with the spec", None)


def agree(what: str, derived: float, expected: float, tolerance: float = TOLERANCE) -> None:
    if not abs(derived - expected) <= tolerance * (1 + abs(expected)):
        raise own_fault(
            f"the machine check of this derivation failed: {what} ({derived:.9g}, not {expected:.9g})"
        )


def between(start: Arrays, end: Arrays, share: float) -> Arrays:
    return {name: start[name] + share * (end[name] - start[name]) for name in start}


class Trial:
    """`values` has every variable. `here` and `there` are the two points."""

    def __init__(
        self,
        derivation: Derivation,
        fitter: Fitter,
        values: Arrays,
        sizes: dict[str, int],
        rng: np.random.Generator,
    ) -> None:
        self.derivation, self.fitter, self.sizes = derivation, fitter, sizes
        self.layout, self.declarations = derivation.model.layout, derivation.model.declarations
        self.recorded = {name: values[name] for name in self.layout.of_role("data")}
        self.data = self.prepared(self.recorded)
        # The example is valid in the branches that its latents take. The E-step visits all the others too.
        self.margins = fitter.margins(self.data) if fitter.margins else []
        params = self.layout.of_role("param")
        self.here = self._feasible({name: np.asarray(values[name], float) for name in params})
        self.there = self._feasible(
            {name: _elsewhere(self.here[name], params[name].domain, rng) for name in params}
        )
        self.values = values | self.here

    def prepared(self, arrays: Arrays) -> Blocks:
        return self.fitter.prepare(arrays, sizes=self.sizes, check_arguments=False)

    def _feasible(self, params: Arrays) -> Arrays:
        for margins in self.margins:
            params = margins.feasible(params, None)
        return params

    @cached_property
    def e_step(self) -> tuple[Statistics, float]:
        return self.fitter.statistics(self.data, self.here)

    @property
    def is_usable(self) -> bool:
        """Whether the spec is defined at both points, and rounding cannot pass for a fault."""
        if any(
            margins.violated(point).any() for margins in self.margins for point in (self.here, self.there)
        ):
            return False
        if not is_defined_in_every_state(self.declarations, self.values, self.sizes):
            return False
        return not (
            self.layout.truncated and abs(self.fitter.q_value(self.e_step[0], self.here)) > LARGEST_SOUND_Q
        )

    def slope(self, stats: Statistics, at: Arrays, towards: Arrays) -> float:
        gradient = self.fitter.q_gradient(stats, at)
        return float(sum(np.sum(gradient[name] * (towards[name] - at[name])) for name in at))

    def has_the_score(self, data: Blocks, stats: Statistics, what: str) -> bool:
        """Requires Fisher's identity. False if these values cannot test it."""
        points = [between(self.here, self.there, share) for share in (10 * NUDGE, -10 * NUDGE)]
        up, down = (self.fitter.statistics(data, p)[1] + self.fitter.log_prior(data, p) for p in points)
        slope = self.slope(stats, self.here, self.there)
        if is_tested := math.isfinite(up - down + slope):
            agree(what, slope, (up - down) / (20 * NUDGE), 1e-3)
        return is_tested


def _elsewhere(value: Array, domain: Domain, rng: np.random.Generator) -> Array:
    """Another point of the domain, not far away."""
    noise = rng.uniform(-0.2, 0.2, np.shape(value))
    if domain.trailing_axes:
        chart = Chart({"": domain}, {"": value}, {})
        return chart.restore(chart.flatten({"": value}) + noise.ravel()[: chart.size] / 2)[""]
    return value + noise * np.minimum(np.minimum(value - domain.low, domain.high - value), 1.0)
