"""Runs every check on a derivation."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from symem.backends.loading import load_fitter
from symem.checking.bound import check_bound
from symem.checking.e_step import check_e_step
from symem.checking.gaps import check_gaps
from symem.checking.joint import check_joint
from symem.checking.m_step import check_m_step
from symem.checking.statements import require_every_condition, require_every_statement
from symem.checking.trial import Trial
from symem.codegen.module import generate_bare
from symem.maximization.derivation import Derivation
from symem.model.interpreter import example
from symem.runtime.fitter import Fitter
from symem.runtime.layout import VARIATIONAL, PastLimit

ROWS = 13  # enough for a maximum
ATTEMPTS = 20  # at random data for which some parameters keep every argument in its domain


@np.errstate(all="ignore")
def verify(derivation: Derivation) -> tuple[str, ...]:
    """A sentence for each property that held. One that fails is an error, so nothing wrong is run."""
    require_every_condition(derivation)
    rng, fitter = np.random.default_rng(0), fitter_of(derivation)
    sentences: list[str] = []
    with suppress(PastLimit):  # the sizes of a fit may be within the limit
        if trial := trial_on_few_rows(derivation, fitter, rng):
            require_every_statement(trial)
            if trial.layout.approximation == VARIATIONAL:
                sentences += check_bound(trial)
            else:
                sentences += check_e_step(trial)
                sentences += check_joint(trial)
                sentences += check_gaps(trial)
    with suppress(PastLimit):
        if trial := trial_with_a_maximum(derivation, fitter, rng):
            sentences += check_m_step(trial)
    return tuple(sentences)


def fitter_of(derivation: Derivation) -> Fitter:
    return load_fitter(derivation.code or generate_bare(derivation))


def trial_on_few_rows(
    derivation: Derivation, fitter: Fitter, rng: np.random.Generator | None = None
) -> Trial | None:
    """Few enough to enumerate their latents."""
    return _trial(derivation, fitter, {}, rng or np.random.default_rng(0))


def trial_with_a_maximum(
    derivation: Derivation, fitter: Fitter, rng: np.random.Generator | None = None
) -> Trial | None:
    layout = derivation.model.layout
    rows = {str(layout.rows): ROWS + sum(map(len, layout.packed.values()))}
    return _trial(derivation, fitter, rows, rng or np.random.default_rng(0))


def _trial(
    derivation: Derivation, fitter: Fitter, least: dict[str, int], rng: np.random.Generator
) -> Trial | None:
    limits = derivation.model.layout.size_limits
    least = least | {size: max(fewest, least.get(size, 0)) for size, (fewest, _) in limits.items()}
    for _ in range(ATTEMPTS):
        found = example(derivation.model.declarations, rng, least)
        if not found or any(found[1][size] < fewest for size, (fewest, _) in limits.items()):
            return None
        if (trial := Trial(derivation, fitter, *found, rng)).is_usable:
            return trial
    return None
