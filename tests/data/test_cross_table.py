"""A matrix of cells against the same rows as a table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import io, sparse

import symem
from symem.data.binding import bind
from symem.errors import DataError
from symem.sklearn import EMEstimator
from tests.bundled import bundled_model
from tests.data.layouts import layout

WORDS = layout("data word[n]: category(V); data doc[n]: category(D)", group="doc")
RATINGS = layout("data r[n]: real; data user[n]: category(U); data item[n]: category(I)")
COUNTS = np.array([[4, 1, 0, 0], [0, 0, 0, 0], [0, 2, 5, 0], [0, 0, 0, 0]])
TOPICS = {"alpha": [1.5, 2.0], "phi": [[0.6, 0.2, 0.1, 0.1], [0.1, 0.2, 0.6, 0.1]]}


def test_the_groups_are_the_rows_and_empty_rows_and_columns_count(tmp_path):
    wide = np.pad(COUNTS, ((0, 0), (0, 8)))
    sparse.save_npz(tmp_path / "x.npz", sparse.csc_array(wide))
    io.mmwrite(tmp_path / "x.mtx", sparse.coo_array(wide))
    for given in (wide, sparse.csr_matrix(wide), tmp_path / "x.npz", tmp_path / "x.mtx"):
        data = bind(WORDS, given)
        assert data.sizes == {"n": 4, "D": 4, "V": 12}
        found = [*data.arrays["doc"]], [*data.arrays["word"]], [*data.weights]
        assert found == ([0, 0, 2, 2], [0, 1, 1, 2], [4, 1, 2, 5])


def test_a_cell_is_the_value_of_a_third_variable_even_if_it_is_a_stored_zero():
    data = bind(RATINGS, sparse.coo_array(([-1.5, 0], ([0, 1], [2, 0])), shape=(3, 4)))
    assert {n: a.tolist() for n, a in data.arrays.items()} == {"r": [-1.5, 0], "user": [0, 1], "item": [2, 0]}
    assert data.weights is None


@pytest.mark.parametrize(
    ("spec", "given", "options", "words"),
    [
        (WORDS, COUNTS, {}, "scipy.sparse.csr_array"),
        (RATINGS, np.eye(20), {}, "scipy.sparse.csr_array"),
        (WORDS, sparse.csr_array(-COUNTS), {}, r"cell \(0, 0\)"),
        (WORDS, sparse.csr_array(COUNTS), {"weights": np.ones(4)}, "no weights"),
        (WORDS, sparse.csr_array(COUNTS), {"sizes": {"V": 5}}, "4 by the shape"),
    ],
)
def test_refusals(spec, given, options, words):
    with pytest.raises(DataError, match=words):
        bind(spec, given, **options)


def test_a_fit_and_the_estimator_line_up_with_the_matrix():
    matrix, (doc, word) = sparse.csr_array(COUNTS), COUNTS.nonzero()
    options = {"fixed": TOPICS, "restarts": 1}
    table = bundled_model("lda").fit({"doc": doc, "word": word}, weights=COUNTS[doc, word], **options)
    estimator = EMEstimator("lda", **options)
    shares = estimator.fit_transform(matrix)
    assert_allclose(shares[::2], table.posterior("theta").means, atol=1e-4)
    assert_allclose(shares[1::2], [[3 / 7, 4 / 7]] * 2)
    assert_allclose(estimator.predict(COUNTS), shares)
    assert_allclose(estimator.fit_.posterior("theta", COUNTS).means, shares)
    assert estimator.score(matrix) * 12 == pytest.approx(table.loglik) == table.score(matrix)
    assert "  lower bound  " in symem.select(bundled_model("lda"), matrix, **options).summary()
    assert estimator.partial_fit(matrix).fit_.loglik == pytest.approx(2 * table.loglik)
