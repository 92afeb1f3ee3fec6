import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from symem import kernels
from symem.runtime import chain, lanes, log_chain, scaled_chain
from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO


@pytest.fixture(params=["numpy", "numpy in pieces", "numba"])
def smooth(request, monkeypatch):
    if request.param == "numba":
        for (name, kernel), module in itertools.product(
            kernels.replacements().items(), (chain, log_chain, scaled_chain)
        ):
            if hasattr(module, name):
                monkeypatch.setattr(module, name, kernel)
    if request.param == "numpy in pieces":
        monkeypatch.setattr(lanes, "choose_span", lambda rows, longest, *_: max(2, int(longest**0.6)))
    with np.errstate(all="ignore"):
        yield chain.forward_backward


def positions(lengths):
    return np.concatenate([np.arange(length) for length in lengths])


def all_paths(emission, transition, orders, varying):
    """Every path of one sequence, the index of its transition at each step, and its running score."""
    *sizes, length = emission.shape
    paths = np.array(list(itertools.product(np.ndindex(*sizes), repeat=length)))  # (paths, T, chains)
    moves, scores = [], []
    for t in range(length):
        lagged = [
            paths[:, t - lag, c] if lag <= t else 0 * paths[:, 0, c]
            for c, order in enumerate(orders)
            for lag in range(order, 0, -1)
        ]
        moves.append((*lagged, *paths[:, t].T))
        scores.append(
            emission[..., t][*paths[:, t].T] + (transition[..., t][moves[t]] if t or varying else 0)
        )
    return paths, moves, np.cumsum(scores, 0)


@pytest.mark.parametrize("spread, zeros", [(1, 0), (1, 0.3), (400, 0), (400, 0.3)])
@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize(
    "sizes, orders, context, lengths",
    [
        ((3,), (1,), (), [4, 1, 6, 2]),
        ((2,), (1,), (), [1]),
        ((1,), (1,), (), [3, 2]),
        ((2,), (1,), (2, 3), [5, 1, 3]),
        ((2, 3), (1, 1), (), [3, 1, 4]),
        ((3,), (2,), (2,), [5, 1, 2]),
        ((2, 3), (3, 1), (), [1, 4]),
    ],
)
def test_matches_enumeration(smooth, sizes, orders, context, lengths, varying, spread, zeros):
    rng = np.random.default_rng(sum(lengths))
    position, rows = positions(lengths), sum(lengths)
    lagged = tuple(np.repeat(sizes, orders))
    emission = spread * rng.normal(size=(*sizes, *context, rows))
    transition = spread * rng.normal(size=(*lagged, *sizes, *context, rows if varying else 1))
    for scores in emission, transition:
        forbidden = rng.random(scores.shape) < zeros
        forbidden[(0,) * (scores.ndim - len(context) - 1)] = False
        scores[forbidden] = LOG_ZERO
    weight = np.repeat(rng.random((*context, len(lengths))), lengths, -1)
    result = smooth(emission.copy(), transition, position, orders, varying=varying)
    path, path_score = result.path(), result.path_score()

    transition = np.broadcast_to(transition, (*transition.shape[:-1], rows))
    posterior, filtered, pairs = (
        np.zeros(emission.shape),
        np.zeros(emission.shape),
        np.zeros(transition.shape),
    )
    for problem, (end, length) in itertools.product(
        np.ndindex(context), zip(np.cumsum(lengths), lengths, strict=True)
    ):
        here = (..., *problem, slice(end - length, end))
        paths, moves, scores = all_paths(emission[here], transition[here], orders, varying)
        shares = np.exp(scores - logsumexp(scores, 1, keepdims=True))
        for t in range(length):
            np.add.at(posterior[here][..., t], tuple(paths[:, t].T), shares[-1])
            np.add.at(filtered[here][..., t], tuple(paths[:, t].T), shares[t])
            np.add.at(pairs[here][..., t], moves[t], shares[-1] * (t > 0 or varying))
        assert result.log_total[here].sum() == pytest.approx(logsumexp(scores[-1]), rel=1e-11)
        assert path_score[here].sum() == pytest.approx(scores[-1].max(), rel=1e-11)
        np.testing.assert_array_equal(path[here].T, paths[scores[-1].argmax()])

    compared = [
        (result.posterior, posterior),
        (result.filtered(), filtered),
        (result.pairs(None), pairs.sum(-1)),
        (result.pairs(weight), (pairs * weight).sum(-1)),
    ]
    for found, expected in compared + ([(result.pairs_by_step(), pairs)] if varying else []):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12, strict=True)
        assert not found[expected == 0].any()
