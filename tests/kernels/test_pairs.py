import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from symem.kernels import pairs as compiled
from symem.runtime.pairs import Cells, Lines, Pairs, filled_cells


@pytest.mark.parametrize(("columns", "width"), [(7, 1), (compiled.FAR + 1, 1), (7, 11)])
@pytest.mark.parametrize("has_values", [True, False])
def test_products_over_pairs_are_those_of_the_matrix(columns, width, has_values):
    rng = np.random.default_rng(0)
    matrix = sparse.random_array((30, columns), density=2 / columns, rng=rng, format="csr")
    pairs, values = filled_cells(matrix)
    dense, values = (matrix.toarray(), values) if has_values else (matrix.toarray() > 0, 1)
    left, right = rng.random((width, 30)), rng.random((width, columns))
    assert_allclose(compiled.pair_sums(pairs, 0, values, Lines(left)), dense.T @ left.T)
    assert_allclose(compiled.pair_sums(pairs, 1, values, Lines(right)), dense @ right.T)
    assert_allclose(compiled.pair_dots(pairs, Lines(left), Lines(right)), (left.T @ right)[matrix.nonzero()])


@pytest.mark.parametrize("sorted_side", [0, 1, None])
def test_cells_in_any_order(sorted_side):
    rng = np.random.default_rng(1)
    ends = [
        np.sort(own) if side == sorted_side else own for side, own in enumerate(rng.integers(7, size=(2, 90)))
    ]
    cells, values, (left, right) = Cells(*ends, (7, 7)), rng.random(90), rng.random((2, 11, 7))
    dense = sparse.coo_array((values, ends), (7, 7)).toarray()
    assert sorted_side in (cells.runs.side, None)
    assert_allclose(compiled.pair_sums(cells, 0, values, Lines(left)), dense.T @ left.T)
    assert_allclose(compiled.pair_sums(cells, 1, values, Lines(right)), dense @ right.T)
    assert_allclose(compiled.pair_dots(cells, Lines(left), Lines(right)), (left.T @ right)[*ends])


def test_a_pair_that_comes_twice_counts_twice_in_a_long_table():
    pairs, long = (
        Pairs(np.array([0, 3, 5]), np.array([7, 2, 7, 2, 9]), (2, compiled.FAR + 1)),
        np.arange(compiled.FAR + 1.0),
    )
    assert compiled.pair_sums(pairs, 1, 1, Lines(long)).ravel().tolist() == [16, 11]
    assert compiled.pair_sums(pairs, 0, 1, Lines(np.array([1.0, 10])))[[2, 7], 0].tolist() == [11, 2]
