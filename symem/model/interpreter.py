"""A brute-force reading of a spec, independent of the algebra. It is the oracle of the machine check.

`values` holds an array in the declared shape for each variable of one sequence. A missing data cell is
NaN, and its draw is skipped. Conditions after `given` are ignored.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from symem.model.declare import Declarations
from symem.model.interpret_examples import example
from symem.model.interpret_program import Program
from symem.model.interpret_scores import claimed_by_points, score, settings
from symem.model.interpret_statements import Run, extent

__all__ = ["example", "log_joint", "log_likelihood"]


@np.errstate(all="ignore")
def log_joint(
    declarations: Declarations, values: Mapping[str, ArrayLike], sizes: Mapping[str, int]
) -> tuple[float, float]:
    """The complete-data log-likelihood and the log prior."""
    run = _run(declarations, values, sizes)
    return score(run, claimed_by_points(run))


@np.errstate(all="ignore")
def log_likelihood(
    declarations: Declarations, values: Mapping[str, ArrayLike], sizes: Mapping[str, int]
) -> float:
    """The log-likelihood with every finite latent summed out. Other latents stay at their values."""
    zeros = {
        name: np.zeros([extent(axis, sizes) for axis in variable.shape])
        for name, variable in declarations.variables.items()
        if variable.role == "latent" and variable.domain.finite
    }
    first = _run(declarations, {**values, **zeros}, sizes)
    claimed = claimed_by_points(first)
    terms = []
    for setting in settings(first, first.cells((name, ()) for name in zeros)):
        run = first.changed(setting)
        present = {cell for step in run.draws for cell in step.cells}
        if not any(
            code for cell, code in setting.items() if cell not in present
        ):  # an absent cell counts once
            terms.append(score(run, claimed)[0])
    return float(np.logaddexp.reduce(terms))


def _run(declarations: Declarations, values: Mapping[str, ArrayLike], sizes: Mapping[str, int]) -> Run:
    arrays = {name: np.array(values[name], dtype=float, order="C") for name in declarations.variables}
    return Run(Program(declarations), arrays, sizes)
