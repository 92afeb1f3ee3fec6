"""Chains by their possible moves, in NumPy and compiled, against their full matrix in log space."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from symem.kernels import replacements
from symem.kernels import sparse_chain as kernels
from symem.runtime.chains import sparse_chain
from symem.runtime.chains.chain import forward_backward
from symem.runtime.chains.log_chain import most_probable_states, smooth_in_logs
from symem.runtime.chains.moves import every_state, graph_of
from symem.runtime.layout import LOG_ZERO
from symem.runtime.replaceable import with_kernels

POSITION = np.concatenate([np.arange(length) for length in (23, 1, 8)])
WEIGHT = np.repeat([2.0, 0.5, 3.0], (23, 1, 8))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(("emitting", "spread"), [((0,), 1), ((0, 1), 1), ((1,), 300)])
@np.errstate(all="ignore")
def test_a_countdown_is_its_full_matrix(monkeypatch, is_compiled, emitting, spread):
    monkeypatch.setattr(sparse_chain, "LARGEST_SQUARE", 0)
    monkeypatch.setattr(kernels, "SPAN_CELLS", 1)
    monkeypatch.setattr(kernels, "MOST_COPIED", 0)
    monkeypatch.setattr(kernels, "SHORTEST_SPAN", 5)
    rng, sizes, start = np.random.default_rng(0), (4, 19), every_state((4, 19))
    state = start.then((0, 1), 4, np.where(start.values[1] > 0, start.values[0], np.nan))
    left = state.then((1, 2), 19, np.where(state.values[1] > 0, state.values[1] - 1, np.nan))
    scores, first = [rng.normal(size=len(layer)) for layer in (state, left)], rng.normal(size=sizes)
    emission = rng.normal(0, spread, [n if axis in emitting else 1 for axis, n in enumerate(sizes)] + [32])
    idle = tuple({0, 1} - set(emitting))

    def solve():
        chain = sparse_chain.SparseChain(
            emission.squeeze(idle), first, left, scores, POSITION, sizes, emitting
        )
        return chain, chain.counts(WEIGHT), chain.evidence(), chain.best_values()

    def smooth_only():
        scratch = emission.squeeze(idle).copy()
        return sparse_chain.SparseChain(
            scratch, first, left, scores, POSITION, sizes, emitting, (), True
        ).posterior

    chain, counts, evidence, path = with_kernels(replacements() if is_compiled else None, solve)
    a, b = np.nonzero((state.values[1:, :, None] == left.values[:2, None]).all(0))
    cells = tuple(
        np.ravel_multi_index(tuple(pair), sizes) for pair in (state.values[:2, a], left.values[1:, b])
    )
    square = np.full((76, 76), LOG_ZERO)
    square[cells] = scores[0][a] + scores[1][b]
    full = (
        (emission + first[..., None] * (POSITION == 0)).reshape(1, 76, 32),
        square[None, ..., None],
        POSITION,
    )
    (log_total,), gamma, count = smooth_in_logs(*full)
    gamma, pairs = gamma.reshape(*sizes, 32), count(WEIGHT[None])[0, ..., 0][cells]
    assert_allclose([chain.log_total, evidence], [log_total] * 2, atol=1e-9)
    assert_allclose(chain.posterior, gamma.sum(idle), atol=1e-10)
    assert_allclose(with_kernels(replacements() if is_compiled else None, smooth_only), chain.posterior)
    wanted = gamma @ (WEIGHT * (POSITION == 0)), np.bincount(a, pairs), np.bincount(b, pairs)
    for found, exact in zip(counts, wanted, strict=True):
        assert_allclose(found, exact, atol=1e-9)
    assert_array_equal(path, chain.classes[most_probable_states(*full)])
    assert len(graph_of(left, (-2, -1), sizes, b"", True)[0].source) == 4**2 + 4 * 18 + 4 * 19


@pytest.mark.parametrize("spread", [1, 400])
@np.errstate(all="ignore")
def test_zeros_of_a_matrix_are_passed_over(spread):
    rng, steps = np.random.default_rng(1), np.arange(40) - np.arange(40)[:, None]
    is_possible = (steps % 40 < 2) | (np.arange(40) == 7) | (rng.random((40, 40)) < 0.02)
    scores = (
        rng.normal(0, spread, (40, 32)),
        np.where(is_possible, rng.normal(size=(40, 40)), LOG_ZERO)[..., None],
    )
    assert kernels.walks_past_zeros(*(each[None] for each in scores), POSITION, LOG_ZERO)

    def solve():
        chain = forward_backward(*scores, POSITION)
        return chain.log_total.sum(), chain.posterior, chain.pairs(WEIGHT), chain.filtered(), chain.path()

    for found, wanted in zip(with_kernels(replacements(), solve), solve(), strict=True):
        assert_allclose(found, wanted, atol=1e-9)
