import numpy as np
import pytest

import symem
from symem.storage.bundled import FOLDER, bundled_specs, description, examples
from tests.bundled import bundled_model
from tests.engine.spec_table import quick


def test_each_model_has_a_description_and_credited_data():
    assert examples().keys() == bundled_specs().keys()
    assert {example.path for example in examples().values()} == set((FOLDER / "data").iterdir())
    assert all(example.credit for example in examples().values())
    for path in bundled_specs().values():
        assert path.read_text(encoding="utf-8").startswith(f"# {description(path)}\n")


# Other covariance types have the same domains as these.
ALIKE = [f"mclust_{letters}" for letters in ("eii", "eei", "vei", "vvi", "eee", "vee", "eve", "eev", "vvv")]
SLOW = ["one_compartment", "graded_response", "mclust_evv", "mclust_vev", "mclust_vii", "ppca"]


@pytest.mark.parametrize("name", quick(bundled_specs(), *ALIKE, *SLOW))
def test_each_model_fits_its_example_and_describes_every_row(name, example_fit):
    fit = example_fit(name)
    assert fit.converged
    assert np.diff(fit.history).min(initial=0) >= -1e-9 * abs(fit.loglik)
    assert fit.score(fit.model.example.path) == pytest.approx(fit.loglik, rel=1e-9)
    assert len(fit.annotate()) == fit.n_rows
    assert all(parameter in fit.summary() for parameter in fit.params)


def test_ordered_answers_are_fitted_under_a_latent():
    model = bundled_model("graded_response")
    rng = np.random.default_rng(0)
    fit = model.fit(
        {"x": np.digitize(rng.normal(size=(60, 1)) + rng.logistic(size=(60, 3)), [-1, 1])}, restarts=1
    )
    assert fit.converged and (np.diff(fit.params["cuts"]) > 0).all()
    assert np.diff(fit.history).min() >= -1e-9 * abs(fit.loglik)


@pytest.mark.parametrize(
    ("name", "parameter", "published"),
    [
        ("genetic_linkage", "theta", 0.6268),
        ("abo_alleles", "freq", [0.2136, 0.0501, 0.7363]),
        ("zero_inflated_poisson", "pi", 0.615),
        ("censored_exponential", "lambda", 165 / 69593),
    ],
)
def test_published_estimates_are_reproduced(name, parameter, published):
    assert symem.load(name).fit(tol=1e-13).params[parameter] == pytest.approx(published, rel=1e-3)


def test_a_spec_that_only_shares_the_name_has_no_example(tmp_path):
    path = tmp_path / "normal.em"
    path.write_text(bundled_specs()["normal"].read_text().replace("sigma2", "v"))
    with pytest.raises(symem.DataError, match="no data is given"):
        symem.load(path).fit()
