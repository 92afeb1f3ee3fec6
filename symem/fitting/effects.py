"""Guesses at random effects that suit their covariates, in whatever unit and about whatever origin.

A slope on a year is tiny, and all but cancels its intercept. From a guess that ignores this, the linear
predictor overflows, or the covariance falls onto a singular one. The curvature of the complete-data
log-likelihood in the effects shows their scales.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np

from symem.fitting.guesses import Guesser
from symem.fitting.structure import plain_blocks
from symem.runtime.fitter import Fitter
from symem.runtime.layout import Array, Arrays, Variable

MOST_CELLS, MOST_ROUNDS = 8, 24
FLAT = 1e30  # a multiple of the effects' spread, at which their prior has no curvature
# Falls of the log-likelihood for each row: of a step that is short enough to be quadratic, and of a guess.
SHORT, USUAL = 1e-3, 0.1
TOLERATED = 100.0  # the ratio by which a guess may miss that, or its directions differ

Fall = Callable[[Array], float]  # when every group's effects have this value


def suited(
    fitter: Fitter, guesser: Guesser, guess: Arrays, neutral: Arrays, fit_to: Callable[..., Arrays]
) -> Arrays:
    """`fit_to(latents, params)` gives the complete-data fit. A guess that is good enough stays as it is."""
    methods = fitter.methods
    if not (methods.spreads and (methods.regression or methods.concave)):
        return guess
    flat = {name: FLAT * neutral[name] for name in methods.spreads}
    zeros = {name: 0.0 * each if name not in guesser.sample.arrays else each for name, each in guess.items()}
    params = fit_to(zeros, neutral | flat, flat)
    flatter = params | {name: 100 * spread for name, spread in flat.items()}

    def height(latents: Arrays, params: Arrays) -> float:
        blocks = plain_blocks(fitter, guesser.sample, zeros | latents)
        return fitter.q_value(fitter.complete_statistics(blocks, params), params) / blocks.weight

    def fall(latent: Variable, params: Arrays, level: float, effects: Array) -> float:
        table = np.broadcast_to(effects, guesser.table_shape(latent))
        ends = (height({latent.name: guesser.in_declared_shape(latent, s * table)}, params) for s in (1, -1))
        return level - sum(ends) / 2

    found, level = {}, height({}, params)
    for latent in guesser.latents:
        count, cells = guesser.table_shape(latent)
        if latent.domain.kind == "real" and cells <= MOST_CELLS and count > 1 and np.isfinite(level):
            table = guesser.as_table(latent, guess[latent.name][..., None])[..., 0]
            own_fall = partial(fall, latent, params, level)
            if (root := _better_root(own_fall, np.diag(np.sqrt(np.mean(table**2, 0))))) is None:
                continue
            # Q leaves out a curvature that holds no parameter. The prior's is then all that was found.
            flatter_fall = partial(fall, latent, flatter, height({}, flatter))
            if all(flatter_fall(row) > own_fall(row) / 2 for row in root):
                noise = guesser.rng.normal(size=table.shape)
                found[latent.name] = guesser.in_declared_shape(latent, noise @ root)
    # The fixed effects of REML are latents too, with no prior that would tell their scale.
    return guess | {name: zeros[name] for name in fitter.layout.restricted} | found if found else guess


def _better_root(fall: Fall, root: Array) -> Array | None:
    """Rows along each of which the log-likelihood falls alike, and apart. None if `root` will do."""
    root = root * np.sqrt(SHORT / USUAL)
    for turn in range(MOST_ROUNDS):
        falls = np.diag([fall(row) for row in root])
        for first, second in combinations(range(len(root)), 2):
            both = fall(root[first] + root[second]) - falls[first, first] - falls[second, second]
            falls[first, second] = falls[second, first] = both / 2
        if not np.abs(falls).max() < 1e4 * SHORT:  # too far from quadratic to show the directions
            root = root / 100
            continue
        sizes, axes = np.linalg.eigh(falls / SHORT)
        ratio = 3.0 if turn else TOLERATED
        if 1 / ratio < sizes[-1] < ratio and sizes[0] > sizes[-1] / ratio:
            return _shortened(fall, root * np.sqrt(USUAL / SHORT)) if turn else None
        root = (axes / np.sqrt(np.maximum(sizes, 1e-3 * max(sizes[-1], 1e-3)))).T @ root
    return None  # some effect has none on the data


def _shortened(fall: Fall, root: Array) -> Array:
    """Where events are rare, the fall is far from quadratic."""
    for _ in range(MOST_ROUNDS):
        if all(fall(row) < 3 * USUAL for row in root):
            break
        root = root / 2
    return root
