"""A `sparse simplex` against EM on the whole table."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symem
from symem.runtime.sparse_tables import cell_of, has_cell
from tests.bundled import bundled_model

RNG = np.random.default_rng(3)
DATA = {
    "sentence": RNG.permutation(np.arange(40) % 14),
    "source_sentence": RNG.permutation(np.arange(30) % 14),
    "f": RNG.permutation(np.arange(40) % 12),
    "e": RNG.permutation(np.arange(30) % 9),
}


def joint(t, data=DATA):
    same = data["sentence"][:, None] == data["source_sentence"]
    return same / same.sum(1, keepdims=True) * t[data["e"], data["f"][:, None]]


def by_hand(steps):
    t, history = np.full((9, 12), 1 / 12), []
    for _ in range(steps):
        history.append(np.log(joint(t).sum(1)).sum())
        counts = np.eye(9)[DATA["e"]].T @ (joint(t).T / joint(t).sum(1)) @ np.eye(12)[DATA["f"]]
        t = counts / counts.sum(1, keepdims=True)
    return t, history


@pytest.fixture(scope="module")
def fit():
    return bundled_model("ibm_model_1").fit(DATA, init={"t": 1 / 12}, max_iter=3, tol=0, accelerate=False)


def test_it_is_the_whole_table_from_a_uniform_start(fit):
    t, history = by_hand(3)
    assert_allclose(fit.history[:3], history)
    assert_allclose(fit.params["t"].toarray(), t)
    assert fit.params["t"].nnz == np.count_nonzero(t) < t.size
    assert fit.n_params == np.count_nonzero(t) - 9
    assert "t[0, " in fit.table().index[0] and "E, F" in fit.summary()


def test_a_saved_fit_scores_new_sentences_on_its_own_cells(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    saved, t = json.loads((tmp_path / "fit.json").read_text()), by_hand(3)[0]
    assert saved["version"] == 2
    assert saved["params"]["t"]["indices"] == np.array(t.nonzero()).tolist()
    loaded = symem.load_fit(tmp_path / "fit.json")
    new = {"sentence": np.zeros(2, int), "source_sentence": np.zeros(9, int), "e": np.arange(9)[::-1]}
    new["f"] = np.array([7, 2])
    assert_allclose(loaded.score(new), np.log(joint(t, new).sum(1)).sum())
    row, column = np.argwhere(t == 0)[0]
    assert loaded.score({"sentence": [0], "source_sentence": [0], "e": [row], "f": [column]}) == -np.inf


def test_a_missing_word_is_predicted_from_its_source_sentence(fit):
    words = np.where(np.arange(40) == 0, np.nan, DATA["f"])
    sources = DATA["e"][DATA["source_sentence"] == DATA["sentence"][0]]
    assert_allclose(fit.posterior("f", DATA | {"f": words})[0], by_hand(3)[0][sources].mean(0), atol=1e-12)


@pytest.mark.parametrize(
    ("line", "words"),
    [("for k in range(E):\n    t[k] ~ Dirichlet(2)", "no prior"), ("report first = t[0, 0]", "is sparse")],
)
def test_what_needs_the_whole_table_is_refused(line, words):
    with pytest.raises(symem.SpecError, match=words):
        symem.parse(f"{bundled_model('ibm_model_1').text}{line}\n").derive()


@pytest.mark.parametrize("shape", [(), (0,), (64,), (5, 77)])
def test_keys_that_differ_in_their_last_bits_are_found(shape):
    keys, key = 2.0**52 + np.arange(0, 90, 3), 2.0**52 + np.random.default_rng(0).integers(-5, 99, shape)
    cell = cell_of(key, keys)
    assert_array_equal(has_cell(key, keys, cell), np.isin(key, keys))
    assert_array_equal(cell, np.minimum((keys < key[..., None]).sum(-1), len(keys) - 1))


def test_a_join_and_its_cells_are_found_once():
    lookups = bundled_model("ibm_model_1").code.partition("def expect(")[2].partition("def visit(")[0]
    assert lookups.count("pairs_within(") == lookups.count("cell_of(") == 1
