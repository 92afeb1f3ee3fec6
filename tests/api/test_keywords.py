import re

import pytest

import symem

X = [[0.0], [1.0], [5.0]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.model.fit(X, K=3), 'sizes={"K": 3}'),
        (lambda fit: fit.model.fit(x=X), 'data={"x": ...}'),
        (lambda fit: fit.model.fit(X, mu=0), 'init={"mu": 0} or fixed={"mu": 0}'),
        (lambda fit: fit.model.fit(X, maxiter=3), "did you mean 'max_iter'"),
        (lambda fit: fit.model.fit(X, 3), "too many positional arguments"),
        (lambda fit: fit.model.simulate(K=2), 'sizes={"K": 2}'),
        (lambda fit: fit.forecast(step=2), "did you mean 'steps'"),
        (lambda fit: fit.predict(X, column="x"), "did you mean 'columns'"),
        (lambda fit: fit.save(), "missing a required argument: 'path'"),
        (lambda fit: symem.load("gmm", K=3), "load has no keyword 'K'"),
        (lambda fit: symem.select(fit.model, X, K=range(1, 3)), 'sizes={"K": range(1, 3)}'),
    ],
)
def test_a_wrong_argument_is_explained(example_fit, call, words):
    with pytest.raises(symem.SymemError, match=re.escape(words)):
        call(example_fit("gmm"))


def test_a_warning_points_at_the_caller(example_fit, tmp_path):
    (path := tmp_path / "x.csv").write_text("x\n-\n1\n2\n")
    with pytest.warns(UserWarning, match="taken for units") as caught:
        example_fit("hmm_poisson").score(path)
    assert caught[0].filename == __file__
