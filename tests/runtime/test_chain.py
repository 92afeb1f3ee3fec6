import itertools
import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from symem import kernels
from symem.runtime import windows
from symem.runtime.chains import chain, lanes, varying_chain
from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO
from symem.runtime.replaceable import ACTIVE_KERNELS


@pytest.fixture(params=["numpy", "numpy in pieces", "numba"])
def smooth(request, monkeypatch):
    if request.param == "numba":
        token = ACTIVE_KERNELS.set(kernels.replacements())
        request.addfinalizer(lambda: ACTIVE_KERNELS.reset(token))
    if request.param == "numpy in pieces":
        monkeypatch.setattr(lanes, "choose_span", lambda rows, longest, *_: max(2, int(longest**0.6)))
    with np.errstate(all="ignore"):
        yield chain.forward_backward


def positions(lengths):
    return np.concatenate([np.arange(length) for length in lengths])


def in_windows(emission, transition, position, size, orders=(1,)):
    runs = windows.row_windows(position, windows.WINDOW_ELEMENTS // size)
    return varying_chain.VaryingChain(emission, partial(lanes.at_steps, transition), position, runs, orders)


def joined(of_window, result):
    return np.concatenate([of_window(rows) for rows in result.windows], -1)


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
@pytest.mark.parametrize("window", [None, 2, 100])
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
def test_matches_enumeration(smooth, sizes, orders, context, lengths, window, spread, zeros):
    varying = window is not None or max(orders) > 1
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
    if varying:
        result = in_windows(emission.copy(), transition, position, window or 3, orders)
    else:
        result = smooth(emission.copy(), transition, position, len(orders))
    path, evidence = result.path(), result.evidence()

    transition = np.broadcast_to(transition, (*transition.shape[:-1], rows))
    posterior, filtered = np.zeros((2, *emission.shape))
    pairs, filtered_pairs = np.zeros((2, *transition.shape))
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
            np.add.at(filtered_pairs[here][..., t], moves[t], shares[t])
        assert result.log_total[here].sum() == pytest.approx(logsumexp(scores[-1]), rel=1e-11)
        repeats = np.prod(sizes) ** np.arange(length)[::-1]
        so_far = logsumexp(scores, 1) - np.log(repeats)
        np.testing.assert_allclose(evidence[here].cumsum(), so_far, rtol=1e-10, atol=1e-10)
        np.testing.assert_array_equal(path[here].T, paths[scores[-1].argmax()])

    compared = [(result.posterior, posterior), (result.filtered(), filtered)]
    if varying:
        compared += [(joined(result.pairs, result), pairs) for _ in ("kept", "computed again")]
        compared.append((joined(result.filtered_pairs, result), filtered_pairs))
    else:
        compared += [(result.pairs(None), pairs.sum(-1)), (result.pairs(weight), (pairs * weight).sum(-1))]
    for found, expected in compared:
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12, strict=True)
        assert spread > 1 or not found[expected == 0].any()  # else some are 0 by underflow


def logs(probability):
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(probability), LOG_ZERO)


def textbook(emission, transition, position):
    """Log normaliser, posterior, pair counts and best score, a row at a time."""
    alpha, best, beta = emission.T.copy(), emission.T.copy(), np.zeros(emission.T.shape)
    for t in np.flatnonzero(position):
        alpha[t] += np.logaddexp.reduce(alpha[t - 1][:, None] + transition, 0)
        best[t] += (best[t - 1][:, None] + transition).max(0)
    for t in np.flatnonzero(position)[::-1]:
        beta[t - 1] = np.logaddexp.reduce(transition + emission[:, t] + beta[t], 1)
    pairs = alpha[:-1, :, None] + transition + (emission.T + beta)[1:, None]
    last = np.append(position[1:] == 0, True)
    return (
        logsumexp(alpha[last], 1).sum(),
        softmax(alpha + beta, 1).T,
        softmax(pairs[position[1:] > 0], (1, 2)).sum(0),
        best[last].max(1).sum(),
    )


def assert_matches_textbook(smooth, emission, transition, position):
    log_total, posterior, pairs, best = textbook(emission, transition, position)
    steady = smooth(emission.copy(), transition[..., None], position)
    cut = in_windows(emission.copy(), transition[..., None] * (position > 0), position, len(position) // 5)
    moves = joined(cut.pairs, cut)[..., position > 0].sum(-1)
    for result, counts in (steady, steady.pairs(None)), (cut, moves):
        (path,) = result.path()
        score = emission[path, np.arange(len(path))].sum() + transition[path[:-1], path[1:]] @ (
            position[1:] > 0
        )
        assert result.log_total.sum() == pytest.approx(log_total, rel=1e-11)
        assert score == pytest.approx(best, rel=1e-11)
        np.testing.assert_allclose(result.posterior, posterior, atol=1e-7)
        np.testing.assert_allclose(counts, pairs, rtol=1e-7, atol=1e-7)
        assert not counts[transition == LOG_ZERO].any()


TRANSITIONS = {
    "mixing": np.array([[0.8, 0.1, 0.1], [0.2, 0.5, 0.3], [0.3, 0.1, 0.6]]),
    "sticky": np.eye(3) + 1e-11,
    "nearly stuck": np.eye(3) + 1e-90,
    "stuck": np.eye(3),
    "left to right": np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]),
    "cycle": np.roll(np.eye(3), 1, 1),
}


@pytest.mark.parametrize("spread", [0.1, 3, 60, 300])
@pytest.mark.parametrize("name", TRANSITIONS)
def test_long_and_unequal_sequences(smooth, name, spread):
    position = positions([3, 500, 1, 40, 130])
    emission = spread * np.random.default_rng(1).normal(size=(3, len(position)))
    assert_matches_textbook(smooth, emission, logs(TRANSITIONS[name]), position)


@pytest.mark.parametrize("distance", [60, 6000])
@pytest.mark.parametrize("name", ["mixing", "left to right"])
def test_far_point(smooth, name, distance):
    x = np.repeat([0.0, 1.0, 2.0], 20)
    x[5] = distance
    emission = -0.5 * (x - np.arange(3)[:, None]) ** 2
    emission[1:, 0] = LOG_ZERO
    assert_matches_textbook(smooth, emission, logs(TRANSITIONS[name]), np.arange(60))


@pytest.mark.parametrize("start", range(1, 12))
@pytest.mark.parametrize(
    "gains", [[-2000, 4500, -2000], [-400, -400, 300, 300, 0, 0, 0, 300], [-720, 500, 0, 0, 0, 0, 0, 0, 500]]
)
def test_best_path_underflows_on_the_way(smooth, gains, start):
    emission = np.zeros((2, 45))
    emission[1, 5 + start : 5 + start + len(gains)] = gains
    assert_matches_textbook(smooth, emission, logs(np.eye(2)), positions([5, 40]))


@pytest.mark.parametrize("zero", [LOG_ZERO, -np.inf])
@pytest.mark.parametrize("name, barred", [("mixing", [0, 1, 2]), ("left to right", [1, 2])])
def test_impossible_sequence_fails_at_its_step_alone(smooth, name, barred, zero):
    emission, transition = np.zeros((3, 60)), logs(TRANSITIONS[name])
    emission[0, 25] = emission[barred, 30] = zero
    transition[transition == LOG_ZERO] = zero
    result = smooth(emission, transition[..., None], positions([20, 20, 20]))
    assert np.flatnonzero(result.log_total <= IMPOSSIBLE).tolist() == [30]
    assert np.isfinite(result.posterior).all()
    np.testing.assert_allclose(result.posterior[:, :20], result.posterior[:, 40:], atol=1e-14)
    assert result.pairs(np.repeat([1.0, 0.0, 2.0], 20)).sum() == pytest.approx(3 * 19)


@pytest.mark.parametrize("name", ["mixing", "left to right"])
@pytest.mark.parametrize("spoiled", [0, 1])
def test_nan_gives_nan(smooth, name, spoiled):
    scores = np.zeros((3, 30)), logs(TRANSITIONS[name])[..., None]
    scores[spoiled][1, 1] = np.nan
    result = smooth(*scores, np.arange(30))
    assert np.isnan(result.log_total.sum())
    assert set(result.path().flat) <= {0, 1, 2}


def test_transition_broadcasts(smooth):
    rng = np.random.default_rng(2)
    emission, row = rng.normal(size=(3, 2, 9)), rng.normal(size=(1, 3, 1, 1))
    result = smooth(emission.copy(), row, np.arange(9))
    np.testing.assert_allclose(result.posterior[..., 1:], softmax(emission + row[0], 0)[..., 1:])


def test_ties_give_a_possible_path(smooth):
    path = smooth(np.zeros((2, 50)), logs(1 - np.eye(2))[..., None], np.arange(50)).path()
    assert np.diff(path).all()


@pytest.mark.parametrize("spread", [1, 1000])
def test_memory_is_not_quadratic_in_the_states(spread):
    states, position = 48, positions([100] * 40)
    emission = spread * np.random.default_rng(3).normal(size=(states, len(position)))
    tracemalloc.start()
    with np.errstate(all="ignore"):
        chain.forward_backward(emission, logs(np.tri(states))[..., None], position).pairs(None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * emission.nbytes
