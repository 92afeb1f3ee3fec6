"""The best covariance matrix when some of its elements are held."""

from __future__ import annotations

import numpy as np

from symem.runtime.domains.covariance import cholesky_or_nan, outer_deviations
from symem.runtime.layout import Array, Arrays, Domain
from symem.runtime.optimize.newton import QDerivatives, maximize
from symem.runtime.optimize.unknowns import Unknown


def fit_free_covariances(sample: Array, old: Array, free: Array) -> Array:
    """Maximise -logdet S - tr(inv(S) sample) over the free elements. All are (batch, d, d).

    Only those are unknowns, so that a large banded matrix is a small system.
    """
    a, b = np.nonzero(np.triu(free.any(0)))
    name, twice = "the free elements of a covariance", np.where(a == b, 1, 2)

    def matrices(params: Arrays) -> Array:
        result = old.copy()
        result[:, a, b] = result[:, b, a] = params[name]
        return result

    def score(current: Array) -> tuple[Array, Array]:
        """It is NaN where S is no covariance. Also gives inv(S)."""
        whitener = np.linalg.inv(cholesky_or_nan(current))
        inverse = whitener.mT @ whitener
        return 2 * np.log(whitener.diagonal(0, 1, 2)).sum(1) - (inverse * sample).sum((1, 2)), inverse

    def pairs(left: Array, right: Array) -> Array:
        rows_a, rows_b = left[:, a], right[:, b]
        return rows_a[:, :, a] * rows_b[:, :, b] + rows_a[:, :, b] * rows_b[:, :, a]

    def derivatives(params: Arrays) -> QDerivatives:
        value, inverse = score(matrices(params))
        spread = inverse @ sample @ inverse
        curvature = (pairs(inverse, spread) + pairs(spread - inverse, inverse)) * np.outer(twice, twice) / 2
        return value, [(spread - inverse)[:, a, b] * twice], [[-curvature]]

    # Newton's method is slow to change a scale, so first try the sample's own variances.
    stretched = np.where(
        free, old * outer_deviations(np.where(free, sample / old, 1.0).diagonal(0, 1, 2)), old
    )
    start = np.where((score(stretched)[0] > score(old)[0])[:, None, None], stretched, old)
    unknown = Unknown(name, Domain("real"), batch=(0,))
    (best,) = maximize(
        [unknown],
        {name: start[:, a, b]},
        lambda at: score(matrices(at))[0],
        derivatives,
        {name: free[:, a, b]},
    )
    return matrices({name: best})
