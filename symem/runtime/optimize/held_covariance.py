"""The best covariance matrix when some of its elements are held."""

from __future__ import annotations

import numpy as np

from symem.runtime.layout import Array
from symem.runtime.optimize.quadratic import check_system_size, is_definite, newton_step


def fit_free_covariances(sample: Array, old: Array, free: Array) -> Array:
    """Maximise -logdet S - tr(inv(S) sample) over the free elements, by Newton. All are (batch, d, d)."""
    a, b = np.nonzero(np.triu(free.any(0)))
    check_system_size(len(old), len(a), "the free elements of a covariance")

    def pairs(left: Array, right: Array) -> Array:
        rows_a, rows_b = left[:, a], right[:, b]
        return rows_a[:, :, a] * rows_b[:, :, b] + rows_a[:, :, b] * rows_b[:, :, a]

    # Newton is slow to change a scale, so first try the sample's own variances.
    stretch = np.sqrt(np.where(free, sample / old, 1.0).diagonal(0, 1, 2))
    stretched = np.where(free, old * (stretch[:, :, None] * stretch[:, None, :]), old)
    better = covariance_score(stretched, sample) > covariance_score(old, sample)
    current = np.where(better[:, None, None], stretched, old)
    running = is_definite(current)
    for _ in range(200):
        score = covariance_score(current, sample)
        inverse = np.linalg.inv(np.where(running[:, None, None], current, np.eye(old.shape[-1])))
        spread = inverse @ sample @ inverse
        gradient = (spread - inverse)[:, a, b]
        curvature = pairs(inverse, spread) + pairs(spread - inverse, inverse)
        step = newton_step(gradient, curvature, free[:, a, b] & running[:, None])
        slope = (gradient * step).sum(1)
        change = np.zeros_like(current)
        change[:, a, b] += step
        change[:, b, a] += step
        close = slope < 1e-13  # the score has no units, and would not show a smaller gain
        searching = running.copy()
        for _ in range(60):
            trial = current + change
            taken = searching & (covariance_score(trial, sample) > np.where(close, -np.inf, score))
            current[taken] = trial[taken]
            searching &= ~taken
            if not searching.any():
                break
            change /= 2
        running &= ~close & ~searching
        if not running.any():
            break
    return current


def covariance_score(matrices: Array, sample: Array) -> Array:
    """-logdet S - tr(inv(S) sample) for each S, or -inf where S is no covariance."""
    valid = is_definite(matrices)
    matrices = np.where(valid[:, None, None], matrices, np.eye(matrices.shape[-1]))
    score = -np.linalg.slogdet(matrices)[1] - np.linalg.solve(matrices, sample).trace(0, 1, 2)
    return np.where(valid, score, -np.inf)
