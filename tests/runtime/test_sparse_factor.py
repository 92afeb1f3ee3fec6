"""The sparse factorisation against dense algebra."""

import numpy as np
import pytest

from symem.runtime.gaussian import ordering
from symem.runtime.gaussian.sparse_normal import SparseSystem
from symem.runtime.layout import PastLimit
from symem.runtime.replaceable import with_kernels

RNG = np.random.default_rng(0)
GRID = np.arange(400).reshape(20, 20)
GRAPHS = {
    "chain": ([300], np.arange(299), np.arange(1, 300)),
    "grid": (
        [400],
        np.r_[GRID[1:].ravel(), GRID[:, 1:].ravel()],
        np.r_[GRID[:-1].ravel(), GRID[:, :-1].ravel()],
    ),
    "sparsely crossed": ([300, 60], RNG.integers(300, size=900), RNG.integers(300, 360, 900)),
    "fully crossed": ([300, 20], np.arange(6000) // 20, 300 + np.arange(6000) % 20),
    "diagonal": ([300], np.arange(300), np.arange(300)),
}


def system_of(sizes, first, second):
    system = SparseSystem([(size,) for size in sizes], [None] * len(sizes), 0)
    return system.with_pattern([("links", first, second)])


@pytest.mark.parametrize("name", GRAPHS)
def test_solve_determinant_and_selected_inverse(name, monkeypatch):
    monkeypatch.setattr(ordering, "LEVEL_COST", 0)
    sizes, first, second = GRAPHS[name]
    system, weights = system_of(sizes, first, second), RNG.normal(size=len(first))
    dense = np.zeros((system.size, system.size))
    np.add.at(dense, (first, second), weights / 2)
    dense += dense.T
    dense += np.diag(diagonal := np.abs(dense).sum(1) + 0.1)
    entries = [(system.slots("links", first, second), -weights), (system.diagonal, -diagonal)]
    factor, least = system.factorised(system.precision(entries, []))
    vector = RNG.normal(size=system.size)
    assert system.ordering.levels and least > 0
    assert np.log(factor.sizes).sum() == pytest.approx(np.linalg.slogdet(dense)[1], rel=1e-12)
    np.testing.assert_allclose(factor.solve(vector), np.linalg.solve(dense, vector), atol=1e-10)
    np.testing.assert_allclose(factor.inverse, np.linalg.inv(dense).ravel()[system.keys], atol=1e-10)


def test_crossed_effects_leave_one_block_of_the_smaller_grouping():
    found = system_of([3000, 100], RNG.integers(3000, size=30000), RNG.integers(3000, 3100, 30000)).ordering
    assert len(found.levels) == 1 and list(found.tail) == list(range(3000, 3100))


def test_a_long_chain_takes_few_levels():
    assert len(system_of([50_000], np.arange(49_999), np.arange(1, 50_000)).ordering.levels) < 15


def test_too_much_fill_is_refused(monkeypatch):
    monkeypatch.setattr(ordering, "MOST_DENSE_VARIABLES", 10)
    with pytest.raises(PastLimit, match="linked so densely"):
        system_of(*GRAPHS["fully crossed"])


def test_the_kernels_give_the_same_inverse():
    from symem.kernels import replacements

    system = system_of(*GRAPHS["sparsely crossed"])
    values = system.precision([(system.diagonal, -50.0), (np.arange(len(system.keys)), 1.0)], [])
    plain, compiled = (
        with_kernels(kernels, lambda: system._factorised(values)[0].inverse)
        for kernels in (None, replacements())
    )
    assert system.ordering.levels[0].products
    np.testing.assert_allclose(compiled, plain, rtol=1e-12)
