import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from symem.runtime.chains import lane_store, lanes, scaled_chain
from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO

MIXING = np.array([[0.5, 0.2, 0.3], [0.3, 0.4, 0.3], [0.4, 0.2, 0.4]])
TRANSITIONS = {
    "mixing": MIXING,
    "not normalised": 1e4 * MIXING,
    "sticky": np.eye(3) + 1e-9,
    "mixing with a zero": MIXING * (1 - np.eye(3, k=2)),
    "left to right": np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]),
}


@pytest.fixture(params=["bands", "index"])
def layout(request, monkeypatch):
    monkeypatch.setattr(lanes, "choose_span", lambda *_: 51)
    monkeypatch.setattr(lane_store, "BAND_LANES", 2)
    monkeypatch.setattr(lane_store, "FEWEST_TILE_CELLS", 0 if request.param == "bands" else np.inf)
    with np.errstate(all="ignore"):
        yield


def positions(lengths):
    return np.concatenate([np.arange(length) for length in lengths])


def logs(probability):
    return np.maximum(np.log(probability), LOG_ZERO)


def row_by_row(emission, transition, position):
    """Of one problem: each sequence's log normaliser, γ (S, T) and ξ (S, S, T)."""
    moves = np.broadcast_to(transition, (*transition.shape[:2], len(position)))
    alpha, beta = emission.copy(), np.zeros(emission.shape)
    for t in np.flatnonzero(position):
        alpha[:, t] += np.logaddexp.reduce(alpha[:, t - 1, None] + moves[..., t], 0)
    for t in np.flatnonzero(position)[::-1]:
        beta[:, t - 1] = np.logaddexp.reduce(moves[..., t] + emission[:, t] + beta[:, t], 1)
    pairs = softmax(np.roll(alpha, 1, 1)[:, None] + moves + emission + beta, (0, 1)) * (position > 0)
    return logsumexp(alpha[:, np.roll(position == 0, -1)], 0), softmax(alpha + beta, 0), pairs


def assert_exact(emission, transition, lengths):
    position, given = positions(lengths), (emission.copy(), transition.copy())
    weight = np.repeat(np.random.default_rng(0).random((len(emission), len(lengths))), lengths, 1)
    log_total, posterior, count_pairs = scaled_chain.smooth_chain(*given, position)
    plain, weighted = count_pairs(None), count_pairs(weight)
    assert np.array_equal(given[0], emission) and np.array_equal(given[1], transition)
    for c in range(len(emission)):
        normalisers, gamma, xi = row_by_row(emission[c], transition[c], position)
        found = np.add.reduceat(log_total[c], np.flatnonzero(position == 0))
        np.testing.assert_allclose(found, normalisers, rtol=1e-12, atol=1e-11)
        np.testing.assert_allclose(posterior[c], gamma, rtol=1e-9, atol=1e-200)
        for counts, expected in (plain, xi), (weighted, xi * weight[c]):
            expected = expected if transition.shape[-1] > 1 else expected.sum(-1, keepdims=True)
            np.testing.assert_allclose(counts[c], expected, rtol=1e-9, atol=1e-200)


@pytest.mark.parametrize("lengths", [[1], [300], [3, 204, 1, 51, 51, 51, 158, 40]])
@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("name", TRANSITIONS)
def test_matches_a_row_at_a_time(layout, name, varying, lengths):
    rng, rows = np.random.default_rng(1), sum(lengths)
    transition = logs(TRANSITIONS[name])[..., None] - 0.3 * rng.random((2, 3, 3, rows if varying else 1))
    assert_exact(rng.normal(size=(2, 3, rows)), transition, lengths)


@pytest.mark.parametrize("name, linked", [("mixing", False), ("mixing with a zero", False), ("sticky", True)])
def test_pieces_are_linked_only_if_they_remember(layout, monkeypatch, name, linked):
    calls, link_pieces = [], scaled_chain.link_pieces
    monkeypatch.setattr(scaled_chain, "link_pieces", lambda *given: calls.append(1) or link_pieces(*given))
    emission = np.random.default_rng(2).normal(size=(1, 3, 300))
    assert_exact(emission, logs(TRANSITIONS[name])[None, ..., None], [300])
    assert bool(calls) == linked


@pytest.mark.parametrize("row", [50, 51, 60, 95])
def test_far_point_beside_a_zero_in_a_chain_that_forgets(layout, row):
    emission = np.zeros((1, 3, 200))
    emission[0, 0, row], emission[0, 2, row + 1] = 800, 900  # no move leads from the one to the other
    assert_exact(emission, logs(TRANSITIONS["mixing with a zero"])[None, ..., None], [200])


def test_state_that_fits_well_but_cannot_be_reached(layout):
    emission = np.zeros((1, 3, 45))
    emission[0, 0], emission[0, 0, 0] = 100, LOG_ZERO
    transition = TRANSITIONS["left to right"][None, ..., None]
    (_, posterior, count_pairs), _ = scaled_chain.scaled_smoother(emission, transition, np.arange(45), True)
    _, gamma, xi = row_by_row(emission[0], logs(transition[0]), np.arange(45))
    np.testing.assert_allclose(posterior[0], gamma, rtol=1e-9)
    np.testing.assert_allclose(count_pairs(None)[0, ..., 0], xi.sum(-1), rtol=1e-9)


@pytest.mark.parametrize("row", [0, 55, 100, 203])
def test_impossible_step_in_a_piece_spoils_no_other_sequence(layout, row):
    emission, transition = np.random.default_rng(3).normal(size=(1, 3, 324)), logs(MIXING)[None, ..., None]
    emission[..., row] = LOG_ZERO
    log_total, posterior, count_pairs = scaled_chain.smooth_chain(emission, transition, positions([204, 120]))
    assert np.flatnonzero(log_total <= IMPOSSIBLE).tolist() == [row]
    assert np.isfinite(posterior).all() and np.isfinite(count_pairs(None)).all()
    normaliser, gamma, xi = row_by_row(emission[0, :, 204:], transition[0], np.arange(120))
    assert log_total[0, 204:].sum() == pytest.approx(normaliser[0], rel=1e-12)
    np.testing.assert_allclose(posterior[0, :, 204:], gamma, rtol=1e-9)
    np.testing.assert_allclose(count_pairs(np.repeat([[0.0, 1.0]], [204, 120], 1))[0, ..., 0], xi.sum(-1))
