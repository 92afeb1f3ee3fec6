"""The machine check: a derivation's code is run on tiny random data, against the brute-force interpreter."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from symem.codegen.bundling import runtime_namespace
from symem.codegen.routines import Routines
from symem.errors import SpecError
from symem.expectation.truncation import truncation_of
from symem.maximization.derivation import Derivation
from symem.model.interpret_program import Program
from symem.model.interpreter import (
    TooCostly,
    example,
    is_defined_in_every_state,
    log_joint,
    log_likelihood,
    rows_thrown_away,
    statements_reached,
)
from symem.runtime.fitter import Fitter, Statistics
from symem.runtime.layout import Array, Arrays, Domain, PastLimit, Variable

TOLERANCE, QUADRATURE_TOLERANCE = 1e-6, 1e-4
NUDGE = 1e-5
ROWS = 13
ATTEMPTS = 20  # at random data for which some parameters keep every argument in its domain
MOST_ENUMERATED = 128  # joint values of the latents; the interpreter takes a millisecond for each
LARGEST_SOUND_GAIN = 1e4  # on a handful of rows, more means that a variance has collapsed


def verify(derivation: Derivation) -> tuple[str, ...]:
    """A sentence for each property that held. One that fails is an error, so nothing wrong is run."""
    rng = np.random.default_rng(0)
    _require_every_condition(derivation)
    fitter = _fitter_of(derivation)
    sentences: list[str] = []
    layout, declarations = derivation.model.layout, derivation.model.declarations
    least = {size: fewest for size, (fewest, _) in layout.size_limits.items()}
    rows = str(layout.rows)
    more_rows = max(ROWS + sum(map(len, layout.packed.values())), least.get(rows, 0))
    # The first rows are few enough to enumerate their latents; the second are enough to have a maximum.
    for sizes, checks in ((least, Trial.of_e_step), (least | {rows: more_rows}, Trial.of_m_step)):
        for _ in range(ATTEMPTS):
            found = example(declarations, rng, sizes)
            if not found or any(found[1][size] < fewest for size, fewest in least.items()):
                break
            with np.errstate(all="ignore"), suppress(PastLimit):  # a fit's sizes may be within the limit
                trial = Trial(derivation, fitter, *found, rng)
                if not (trial.is_feasible and is_defined_in_every_state(declarations, *found)):
                    continue
                sentences += checks(trial)
            break
    return tuple(sentences)


def own_fault(cause: str) -> SpecError:
    return SpecError(cause, "this is a fault of symem, not of the spec; please report it with the spec", None)


def _require_every_condition(derivation: Derivation) -> None:
    """Whatever the random rows reach, each condition of a `given` has its trial in the plan."""
    model = derivation.model
    trials = (node.latents[0] for node in derivation.expectation.plan.nodes if node.kind == "rejection")
    planned = {condition.span for trial in trials for condition in truncation_of(trial, model)[1]}
    for law in Program(model.declarations).laws.values():
        is_reached = any(law.draw.span == factor.span for factor in model.factors)
        if law.draw.given and is_reached and law.draw.given.span not in planned:
            raise own_fault(f"the derivation has lost the condition on line {law.draw.given.span.line}")


def _fitter_of(derivation: Derivation) -> Fitter:
    """The module's own routines, on the package's runtime in place of their copy of it."""
    code = Routines(derivation, for_check=True).write_fitter({})
    names = dict(runtime_namespace())
    exec(compile(f"{code.steps}\n{code.wiring}", "<machine check>", "exec"), names)
    return names["FITTER"]


def _elsewhere(value: Array, domain: Domain, rng: np.random.Generator) -> Array:
    """Another point of the domain, not far away."""
    noise = rng.uniform(-0.2, 0.2, np.shape(value))
    if domain.kind == "covariance":
        return value + np.mean(np.abs(value)) * noise @ noise.swapaxes(-1, -2)
    if domain.kind == "simplex":
        return value * (1 + noise) / (value * (1 + noise)).sum(-1, keepdims=True)
    return value + noise * np.minimum(np.minimum(value - domain.low, domain.high - value), 1.0)


def _between(start: Arrays, end: Arrays, share: float) -> Arrays:
    return {name: start[name] + share * (end[name] - start[name]) for name in start}


class Trial:
    def __init__(
        self,
        derivation: Derivation,
        fitter: Fitter,
        values: Arrays,
        sizes: dict[str, int],
        rng: np.random.Generator,
    ) -> None:
        self.derivation, self.values, self.sizes = derivation, values, sizes
        self.layout = layout = derivation.model.layout
        self.fitter = fitter
        self.data = self.fitter.prepare(
            {name: values[name] for name in layout.of_role("data")}, sizes=sizes, check_arguments=False
        )
        self.here = {name: np.asarray(values[name], float) for name in layout.of_role("param")}
        # The example is valid in the branches that its latents take. The E-step visits all the others too.
        margins = fitter.margins(self.data) if fitter.margins else []
        for each in margins:
            self.here = each.feasible(self.here, None)
        self.values = values | self.here
        self.there = {
            name: _elsewhere(value, layout.variables[name].domain, rng) for name, value in self.here.items()
        }
        for each in margins:
            self.there = each.feasible(self.there, None)
        self.is_feasible = not any(
            each.violated(p).any() for each in margins for p in (self.here, self.there)
        )

    def agree(self, what: str, derived: float, expected: float, tolerance: float = TOLERANCE) -> None:
        if not abs(derived - expected) <= tolerance * (1 + abs(expected)):
            cause = f"the machine check of this derivation failed: {what} ({derived:.9g}, not {expected:.9g})"
            raise own_fault(cause)

    def of_e_step(self) -> Iterator[str]:
        self.require_every_statement()
        yield from self.complete_data()
        stats, loglik = self.fitter.statistics(self.data, self.here)
        if math.isfinite(loglik):
            yield from list(self.likelihood(loglik)) or self.thrown_away()
            yield from self.score(stats)

    def require_every_statement(self) -> None:
        model = self.derivation.expectation.written
        for span in statements_reached(model.declarations, self.values, self.sizes):
            if not any(span.contains(factor.span) for factor in model.factors):
                raise own_fault(f"the derivation has lost the statement on line {span.line}")

    def complete_data(self) -> Iterator[str]:
        declarations, fitter = self.derivation.model.declarations, self.fitter
        given = {name: value for name, value in self.values.items() if name not in self.here}
        stats = fitter.complete_statistics(
            fitter.prepare(given, sizes=self.sizes, check_arguments=False), self.here
        )
        before, after = (
            sum(log_joint(declarations, given | point, self.sizes)) for point in (self.here, self.there)
        )
        if math.isfinite(after):
            change = fitter.q_value(stats, self.there) - fitter.q_value(stats, self.here)
            self.agree("Q differs from the log density", change, after - before)
            yield "With the latents given, Q agrees with the log density as the spec writes it."

    def likelihood(self, loglik: float) -> Iterator[str]:
        latents = self.layout.of_role("latent").values()
        if not all(latent.domain.finite for latent in latents):
            return
        states = (self.data.size_of(v.domain.size) ** np.size(self.values[v.name]) for v in latents)
        if math.prod(states) > MOST_ENUMERATED:
            return
        declarations = self.derivation.model.declarations
        with suppress(TooCostly):
            expected = log_likelihood(declarations, self.values, self.sizes, self.layout.rows)
            tolerance = QUADRATURE_TOLERANCE if self.layout.truncated else TOLERANCE
            self.agree("the likelihood differs from the sum over all latents", loglik, expected, tolerance)
            yield "The log-likelihood agrees with a sum over every value of the latents."

    def thrown_away(self) -> Iterator[str]:
        model = self.derivation.model
        if None not in model.truncations:
            return
        with suppress(TooCostly):
            expected = rows_thrown_away(model.declarations, self.values, self.sizes, self.layout.rows)
            derived = self.fitter.posteriors(self.data, self.here)["unseen"]
            self.agree(
                "it fills in another number of rows than truncation removes",
                derived,
                expected,
                QUADRATURE_TOLERANCE,
            )
            yield "The number of rows thrown away agrees with the probability of the condition."

    def slope(self, stats: Statistics, at: Arrays, towards: Arrays) -> float:
        gradient = self.fitter.q_gradient(stats, at)
        return float(sum(np.sum(gradient[name] * (towards[name] - at[name])) for name in at))

    def score(self, stats: Statistics) -> Iterator[str]:
        points = [_between(self.here, self.there, share) for share in (10 * NUDGE, -10 * NUDGE)]
        up, down = (
            self.fitter.statistics(self.data, p)[1] + self.fitter.log_prior(self.data, p) for p in points
        )
        slope = self.slope(stats, self.here, self.there)
        if math.isfinite(up - down + slope):
            self.agree("Q and the likelihood have different slopes", slope, (up - down) / (20 * NUDGE), 1e-3)
            yield "At the old parameters, Q has the gradient of the log-likelihood (Fisher's identity)."

    def of_m_step(self) -> Iterator[str]:
        stats = self.fitter.statistics(self.data, self.here)[0]
        try:
            new = self.fitter.updated(stats, self.here, {})
        except ArithmeticError:
            return  # these few rows have no maximum
        before, best = (self.fitter.q_value(stats, point) for point in (self.here, new))
        is_sound = abs(best - before) < LARGEST_SOUND_GAIN
        if not is_sound or _is_degenerate(new, self.here, self.layout.variables):
            return
        self.agree("the update lowers Q", min(best, before), before)
        yield "The update raises Q."
        params = self.derivation.model.of_role("param")
        if self.derivation.cycles or any(self.derivation.step_of(p).kind(p) != "closed" for p in params):
            return
        for towards in (self.here, self.there):
            nearby = self.fitter.q_value(stats, _between(new, towards, 100 * NUDGE))
            self.agree("a point near the update is higher", max(best, nearby), best)
        is_flat = all(abs(self.slope(stats, new, towards)) < TOLERANCE for towards in (self.here, self.there))
        yield (
            "The gradient of Q is zero at the update, and nearby points are lower."
            if is_flat
            else "Points near the update are lower."
        )


def _is_degenerate(new: Arrays, old: Arrays, variables: dict[str, Variable]) -> bool:
    """Whether a scale has shrunk to rounding, where Q is no longer a number to trust."""
    for name, value in new.items():
        kind = variables[name].domain.kind
        scales = np.linalg.eigvalsh(value) if kind == "covariance" else value
        if kind in ("covariance", "positive") and np.min(scales) < 1e-6 * np.max(old[name]):
            return True
    return False
