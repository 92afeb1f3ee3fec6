import numpy as np
import pytest

from symem.kernels import pieces, replacements, wide_forest
from symem.kernels.features import Features, scores_of, totals_of
from symem.runtime.chains import chain, upward_downward
from symem.runtime.chains.forest import Forest
from symem.runtime.chains.lanes import sequence_bounds
from symem.runtime.chains.log_chain import smooth_in_logs
from symem.runtime.features import Squares, stack_features
from symem.runtime.indicators import with_codes
from symem.runtime.layout import IMPOSSIBLE, LOG_ZERO
from symem.runtime.replaceable import with_kernels

LENGTHS = {
    "one": [3001],
    "mixed": [7, 1500, 1, 30, 400, 399, 1],
    "short": np.random.default_rng(0).integers(1, 30, 150),
    "the last group is empty": [*[3] * 555, 5, 19],
}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "CUTS", ((48, 8), (216, 64)))
    monkeypatch.setattr(pieces, "FEWEST_ROWS", 0)
    monkeypatch.setattr(pieces, "STRETCH_CELLS", 1000)
    monkeypatch.setattr(wide_forest, "FEWEST_NODES", 0)


def problem(rows, states, first):
    """Coefficients, both forms of the features, and log transitions that sum to no round number."""
    rng = np.random.default_rng(states)
    x = rng.normal(size=rows)
    features = 1.0 * first, Squares(x), x, 1
    transition = np.log(rng.uniform(0.5, 3, (states, states, 1)))
    return (
        rng.normal(size=(states, 4)),
        Features(rows, *features),
        stack_features(rows, *features),
        transition,
    )


def positions(lengths):
    return np.concatenate([np.arange(length) for length in lengths])


@pytest.mark.parametrize("states", [2, 5, 9])
@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_pieces_match_the_recursion_in_logarithms(states, lengths):
    rng, position = np.random.default_rng(1), positions(lengths)
    emission, transition = (
        rng.normal(size=(2, states, len(position))),
        rng.uniform(0.2, 1, (2, states, states, 1)),
    )
    log_total, posterior, count_pairs = smooth_in_logs(emission, np.log(transition), position)
    for weight in (None, np.repeat(rng.random((2, len(lengths))), lengths, 1)):
        given = (
            emission,
            transition,
            sequence_bounds(position),
            np.empty((2, 0)) if weight is None else weight,
        )
        alone, shared = (pieces.smooth_in_pieces(*given, threads) for threads in (1, 3))
        for one, other, expected in zip(
            alone, shared, (log_total, posterior, count_pairs(weight)), strict=True
        ):
            np.testing.assert_array_equal(one, other)
            np.testing.assert_allclose(one, expected, rtol=1e-10, atol=1e-11)


def test_a_chain_that_remembers_is_not_cut():
    emission = 0.1 * np.random.default_rng(0).normal(size=(1, 2, 3000))
    transition = np.where(np.eye(2), 1.0, 1e-6)[None, ..., None]
    assert not pieces.smooth_in_pieces(emission, transition, np.array([0, 3000]), np.empty((1, 0)), 1)


@pytest.mark.parametrize("states", [2, 5])
@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
@pytest.mark.parametrize("weighted", [False, True])
def test_totals_of_a_chain(monkeypatch, states, lengths, weighted):
    position = positions(lengths)
    weights = np.repeat(np.arange(len(lengths)) % 3 + 0.5, lengths) if weighted else None
    coefficients, features, written, transition = problem(len(position), states, position == 0)
    expected = chain.chain_totals(coefficients, written, transition, position, weights)
    monkeypatch.delattr(chain, "chain_totals")  # which would step in for a fault
    found = pieces.chain_totals(coefficients, features, transition, position, weights, 1)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("states", [2, 5])
@pytest.mark.parametrize("roots, reach", [(1, 0.0), (3, 0.4), (16, 0.8), (2000, 0.0)])
@pytest.mark.parametrize("has_codes", [False, True])
def test_totals_of_a_forest(monkeypatch, states, roots, reach, has_codes):
    rng, node = np.random.default_rng(roots), np.arange(2000)
    parent = np.where(node < roots, node, (node * rng.uniform(reach, 0.95, len(node))).astype(int))
    order = rng.permutation(len(node))
    forest = Forest(parent := np.argsort(order)[parent[order]])
    coefficients, features, written, transition = problem(len(node), states, parent == node)
    if has_codes:
        lookups = (
            (rng.integers(3, size=(2, len(node))), 3),
            (rng.choice([*range(40), np.nan, -1, 41, 2.5], len(node)), 41),
        )
        sparse, features = (
            with_codes(written, *lookups),
            with_kernels(replacements(1), with_codes, features, *lookups),
        )
        written = np.vstack([written, *np.eye(3)[lookups[0][0]].mT, np.arange(41)[:, None] == lookups[1][0]])
        coefficients = np.hstack([coefficients, rng.normal(size=(states, 47))])
        coefficients[0, [4, 20]], coefficients[1, 30] = LOG_ZERO, -800.0
        np.testing.assert_array_equal(sparse.toarray(), written)
        np.testing.assert_allclose(scores_of(coefficients, features), coefficients @ written)
        np.testing.assert_allclose(totals_of(written[:3], features), written[:3] @ written.T, atol=1e-10)
    expected = upward_downward.forest_totals(coefficients, written, transition, forest)
    monkeypatch.delattr(upward_downward, "forest_totals")
    found = wide_forest.forest_totals(coefficients, features, transition, forest)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-10, atol=1e-10)


def test_an_impossible_row_shows():

    node = np.arange(2000)
    coefficients, features, _, transition = problem(len(node), 2, node == 700)
    coefficients[:, 0] = 2 * LOG_ZERO
    with np.errstate(all="ignore"):
        for function, *rest in (
            (chain.chain_totals, node, None),
            (upward_downward.forest_totals, Forest(node // 3)),
        ):
            assert (
                with_kernels(replacements(1), function, coefficients, features, transition, *rest)[0]
                < IMPOSSIBLE
            )
