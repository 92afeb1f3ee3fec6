"""A Gaussian whose precision matrix is banded, which LAPACK factors without a loop over time."""

from __future__ import annotations

import numpy as np

from symem.runtime.gaussian.gaussian import LOG_ROOT_TWO_PI, Gaussian, gaussian
from symem.runtime.gaussian.small_matrices import batch_apply, batch_diagonal, batch_product, invert_lower
from symem.runtime.layout import Array


class BandedChain:
    """The Gaussian over the windows of N steps, from potentials (window, window, N) and (window, N).

    Window t covers the states t, t + 1, ... of a series that begins with `depth` unused ones.
    """

    def __init__(self, precision: Array, linear: Array, size: int) -> None:
        from scipy.linalg import lapack

        self.precision, self.linear, self.size = precision, linear, size
        width, steps = linear.shape
        self.depth = width // size - 1
        band = np.zeros((steps + self.depth, size, width))
        right = np.zeros((steps + self.depth, size))
        for cell in range(width):
            age, within = divmod(cell, size)
            band[age : age + steps, within, : width - cell] += precision[cell:, cell].T
            right[age : age + steps, within] += linear[cell]
        diagonal = band[..., 0].flatten()
        factor, failed = lapack.dpbtrf(band.reshape(-1, width).T, lower=1, overwrite_ab=1)
        if failed:
            factor[:] = np.nan
        white = lapack.dtbtrs(factor, right.reshape(-1, 1), uplo="L")[0]
        self.states = lapack.dtbtrs(factor, white, uplo="L", trans="T")[0].reshape(-1, size).T
        self.white = white.reshape(-1, size).T
        # Rounding in the precision acts as a stray pull on each state, and this is what that costs in logs.
        pull = np.finfo(float).eps * diagonal * self.states.T.ravel()
        self.rounding_loss = float(np.sum(lapack.dtbtrs(factor, pull[:, None], uplo="L")[0] ** 2))
        self.columns = np.zeros((width, size, steps + self.depth))  # of the Cholesky factor, by state
        for within in range(size):
            self.columns[within:, within] = factor[: width - within, within::size]
        self.log_scale = -np.log(batch_diagonal(self.columns[:size])[:, self.depth :]).sum(axis=0)

    def smoothed(self) -> tuple[Array, Array]:
        """Each window's mean (window, N) and covariance (window, window, N), given all the potentials."""
        size, (width, steps) = self.size, self.linear.shape
        later = width - size
        # Given the later states of its window, a state is gain @ those states + noise.
        root = invert_lower(self.columns[:size])
        transition = np.zeros((later, later, steps + self.depth))
        transition[:size] = -batch_product(self.columns[size:], root).swapaxes(0, 1)
        batch_diagonal(transition[size:, : later - size])[...] = 1.0
        noise = np.zeros_like(transition)
        noise[:size, :size] = batch_product(root.swapaxes(0, 1), root)
        spread = backward_covariances(transition, noise)
        del root, noise  # before the largest array is made
        covariance = np.empty((width, width, steps))
        covariance[:size, :size] = spread[:size, :size, :steps]
        covariance[size:, size:] = spread[..., 1 : steps + 1]
        covariance[:size, size:] = batch_product(transition[:size, :, :steps], covariance[size:, size:])
        covariance[size:, :size] = covariance[:size, size:].swapaxes(0, 1)
        return self.window_means(), covariance

    def window_means(self) -> Array:
        steps = self.linear.shape[-1]
        return np.concatenate([self.states[:, age : age + steps] for age in range(self.depth + 1)])

    def so_far(self) -> tuple[Gaussian, Array]:
        """Each window given only the potentials up to its own, and the linear part of its log density."""
        steps = self.linear.shape[-1]
        columns = self.columns[..., :steps]
        # What a step hands on is its potential, less what its oldest state takes away when integrated out.
        handed_precision = self.precision - batch_product(columns, columns.swapaxes(0, 1))
        handed_linear = self.linear - batch_apply(columns, self.white[:, :steps])
        precision, linear = self.precision.copy(), self.linear.copy()
        for lag in range(1, self.depth + 1):
            gone = lag * self.size
            precision[:-gone, :-gone, lag:] += handed_precision[gone:, gone:, :-lag]
            linear[:-gone, lag:] += handed_linear[gone:, :-lag]
        return gaussian([[precision]], [linear]), linear

    def log_gains(self) -> Array:
        """What each step adds to the log integral of the potentials so far, but for factors of 2π: (N,)."""
        windows, linear = self.so_far()
        within = windows.correction + 0.5 * (linear * windows.mean[0]).sum(axis=0)
        passed = 0.5 * (self.white**2).sum(axis=0) - np.log(batch_diagonal(self.columns[: self.size])).sum(
            axis=0
        )
        return np.diff(within, prepend=len(linear) * LOG_ROOT_TWO_PI) + np.append(
            0.0, passed[: len(within) - 1]
        )


def backward_covariances(transition: Array, noise: Array) -> Array:
    """Solve V[t] = G[t] V[t+1] G[t]' + C[t] along the last axis, with V = 0 past the end, by halving."""
    steps = noise.shape[-1]
    if steps == 1:
        return noise

    def carried(gain: Array, covariance: Array) -> Array:
        return batch_product(batch_product(gain, covariance), gain.swapaxes(0, 1))

    pairs = steps // 2
    first, second = transition[..., :-1:2].copy(), transition[..., 1::2].copy()
    pair_transition, pair_noise = transition[..., ::2].copy(), noise[..., ::2].copy()
    pair_transition[..., :pairs] = batch_product(first, second)
    pair_noise[..., :pairs] += carried(first, noise[..., 1::2].copy())
    result = noise.copy()
    result[..., ::2] = even = backward_covariances(pair_transition, pair_noise)
    result[..., 1:-1:2] += carried(second[..., : (steps - 1) // 2], even[..., 1:])
    return result
