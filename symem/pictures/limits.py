"""Where the data says that a latent lies, as `observe u[j] <= 0` does."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from sympy import Expr, Mul, S

from symem.algebra.nodes import is_call, roles
from symem.data.dataset import Dataset
from symem.fitting.formulas import evaluate
from symem.model.formulas import WITHOUT_ROWS, formula_of
from symem.pictures.scales import spread
from symem.pictures.subject import Subject
from symem.runtime.layout import Array, Variable


def posterior_spread(
    subject: Subject, rows: Dataset, latent: Variable, means: Array, variances: Array
) -> Array:
    """(2, ...): two standard deviations below and above, cut at the E-step's limits for each cell."""
    low, high = spread(means, variances, latent.domain)
    expectation = subject.derivation().expectation
    is_conditional = latent.name in expectation.model.sometimes_absent
    places = np.indices(np.shape(means), sparse=True)

    def value(indices: Sequence[Expr], limit: Expr) -> Array:
        """NaN where it says nothing, or rests on another latent."""
        guard, bound = limit.operands if is_call(limit, "only_if") else (S.One, limit)
        # The moments of a latent that may be absent are given that its branch is taken.
        guard = Mul(
            *(part for part in Mul.make_args(guard) if not (is_conditional and "latent" in roles(part)))
        )
        parts = [formula_of(part, indices, (*WITHOUT_ROWS, "data")) for part in (guard, bound)]
        if None in parts or len(places) != len(indices):
            return np.array(np.nan)
        return evaluate(("if", *parts, np.nan), places, rows.arrays | subject.params, rows.sizes)

    for node in expectation.plan.nodes:
        for limits in (own for tensor, own in node.limits.items() if tensor.name == latent.name):
            at_cells = partial(value, (*node.plates, *limits.event))
            for bound in map(at_cells, limits.lower):
                low = np.where(bound <= means, np.fmax(low, bound), low)
            for bound in map(at_cells, limits.upper):
                high = np.where(bound >= means, np.fmin(high, bound), high)
    return np.array([low, high])
