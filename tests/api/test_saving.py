import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import symem

VERSION_1 = Path(__file__).with_name("fit_version_1.json")


@pytest.mark.parametrize("name", ["gmm", "hmm_categorical", "truncated_poisson"])
def test_a_saved_fit_reloads_to_the_same_bits(name, example_fit, tmp_path):
    fit = example_fit(name)
    fit.save(tmp_path / "fit.json")
    loaded = symem.load_fit(tmp_path / "fit.json")
    for parameter, values in fit.arrays.items():
        assert loaded.arrays[parameter].tobytes() == np.asarray(values).tobytes()
    assert (loaded.to_json(), loaded.summary()) == (fit.to_json(), fit.summary())


def test_what_has_no_number_is_saved_as_null(tmp_path):
    fit = symem.load("gmm_1d").fit(fixed={"mu": [50, None]}, restarts=1)
    fit = replace(fit, errors={name: np.array([np.nan, 0.5]) for name in fit.params})
    fit.save(tmp_path / "fit.json")
    document = json.loads((tmp_path / "fit.json").read_text())
    assert (document["fixed"], document["stderr"]["mu"]) == ({"mu": [50, None]}, [None, 0.5])
    np.testing.assert_equal(symem.load_fit(tmp_path / "fit.json").stderr, fit.stderr)


def test_a_known_table_is_saved_with_the_fit(tmp_path):
    spec = "data x[n, d], c[d]: real\nparam v: positive\nfor j in range(n):\n    x[j] ~ Normal(c, var=v)"
    fit = symem.parse(spec).fit({"x": [[1.0, 9.0], [-1.0, 11.0]], "c": [0.0, 10.0]})
    fit.save(tmp_path / "fit.json")
    assert symem.load_fit(tmp_path / "fit.json").score(np.array([[0.0, 10.0]])) == pytest.approx(
        -np.log(2 * np.pi)
    )


def test_a_file_of_version_1_still_loads():
    fit = symem.load_fit(VERSION_1)
    start, _, emissions = fit.params.values()
    assert fit.labels == {"x": ("A", "C", "G", "T")}
    assert fit.score(["G"]) == pytest.approx(np.log(start @ emissions[:, 2]))
    with pytest.raises(symem.DataError, match="does not hold its data"):
        fit.posterior("z")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 3}, "newer"),
        ({"format": "other"}, "not a saved fit"),
        ({"params": {}}, "damaged"),
        ({"params": {"start": [0.5, 0.9], "A": np.eye(2).tolist(), "B": [[0.25] * 4] * 2}}, "damaged"),
        ({"labels": {"x": ["A", "C"]}}, "damaged"),
        ({"sizes": {"T": 5, "K": 3, "V": 4}}, "damaged"),
        ({"spec": "data x["}, "damaged"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, change, words):
    (tmp_path / "fit.json").write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))
    with pytest.raises(symem.SymemError, match=words):
        symem.load_fit(tmp_path / "fit.json")


def test_every_entry_that_is_read_is_checked(tmp_path):
    document = json.loads(VERSION_1.read_text())
    for key in document.keys() - {"aic", "bic", "converged", "n_iter"}:
        (tmp_path / "fit.json").write_text(json.dumps(document | {key: [{}]}))
        with pytest.raises(symem.SymemError):
            symem.load_fit(tmp_path / "fit.json")


def test_a_file_cut_short_is_refused(tmp_path):
    (tmp_path / "fit.json").write_text(VERSION_1.read_text()[:200])
    with pytest.raises(symem.SymemError, match="damaged"):
        symem.load_fit(tmp_path / "fit.json")


def test_a_pickled_fit_keeps_its_data(example_fit):
    fit = example_fit("hmm_categorical")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).posterior("z"), fit.posterior("z"))


def test_a_fit_that_an_earlier_release_pickled_still_opens(example_fit):
    fit = example_fit("hmm_categorical")
    copy = pickle.loads(pickle.dumps(fit))
    del vars(copy.schema)["missing"], vars(copy.schema)["missing_cells"], vars(copy.dataset)["missing_cells"]
    older = pickle.dumps(copy, protocol=2).replace(b"symem.data.schema\n", b"symem.api.schema\n")
    assert b"symem.api.schema" in older
    assert str(pickle.loads(older)) == str(fit)
    np.testing.assert_array_equal(pickle.loads(older).posterior("z"), fit.posterior("z"))
