"""Variational EM against bounds written by hand, and against exact likelihoods of tiny data."""

import json
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import digamma, entr, gammaln, logsumexp, softmax

import symem
from tests.bundled import bundled_model

TOKENS = {"doc": np.array([0, 0, 0, 0, 1, 1, 1, 2, 2]), "word": np.array([0, 1, 0, 2, 3, 3, 2, 1, 3])}
TOPICS = {"alpha": np.array([1.5, 2.0]), "phi": np.array([[0.5, 0.3, 0.1, 0.1], [0.1, 0.1, 0.3, 0.5]])}


def log_beta(alpha):
    return gammaln(alpha).sum(-1) - gammaln(alpha.sum(-1))


def blei(doc, word, alpha, phi):
    """The bound, the Dirichlet factors and the responsibilities, by Blei, Ng and Jordan's updates."""
    owner = np.eye(doc.max() + 1)[doc]
    gamma = np.ones((owner.shape[1], len(alpha)))
    for _ in range(500):
        shares = softmax(digamma(gamma)[doc] + np.log(phi[:, word].T), axis=1)
        gamma = alpha + owner.T @ shares
    words = (shares * np.log(phi[:, word].T)).sum() + entr(shares).sum()
    return words + (log_beta(gamma) - log_beta(alpha)).sum(), gamma, shares


@pytest.fixture(scope="module")
def held_topics():
    return bundled_model("lda").fit(TOKENS, fixed=TOPICS, tol=1e-13)


def test_the_bound_and_the_factors_of_lda_are_those_of_its_paper(held_topics):
    bound, gamma, shares = blei(**TOKENS, **TOPICS)
    assert held_topics.loglik == pytest.approx(bound, abs=1e-7)
    assert_allclose(held_topics.posterior("topic"), shares, atol=1e-3)
    assert_allclose(held_topics.posterior("theta").means, gamma / gamma.sum(1, keepdims=True), atol=1e-3)


def test_the_bound_of_lda_lies_below_the_likelihood(held_topics):
    (doc, word), (alpha, phi) = TOKENS.values(), TOPICS.values()
    joints = [
        np.log(phi[topics, word]).sum()
        + (log_beta(alpha + np.eye(3)[doc].T @ np.eye(2)[topics]) - log_beta(alpha)).sum()
        for topics in map(np.array, product(range(2), repeat=len(doc)))
    ]
    assert logsumexp(joints) - 1 < held_topics.loglik < logsumexp(joints)


def test_a_new_document_is_scored_by_its_own_bound(held_topics):
    new = {"doc": np.array([0, 0, 0]), "word": np.array([3, 0, 2])}
    assert held_topics.score(new) == pytest.approx(blei(**new, **TOPICS)[0], abs=1e-5)


def test_topics_leave_their_symmetric_point_and_are_a_fixed_point():
    rng = np.random.default_rng(0)
    phi, doc = np.kron(np.eye(3), np.full(4, 0.24)) + 0.04 / 12, np.repeat(np.arange(60), 40)
    chances = rng.dirichlet(np.full(3, 0.4), 60) @ phi
    word = np.concatenate([rng.choice(12, 40, p=each) for each in chances])
    fit = bundled_model("lda").fit({"doc": doc, "word": word}, sizes={"K": 3}, restarts=2)
    found = fit.params["phi"]
    assert np.abs(found[:, None] - phi).sum(-1).min(0).max() < 0.2
    counts = fit.posterior("topic").T @ np.eye(12)[word]
    assert_allclose(found, counts / counts.sum(1, keepdims=True), atol=2e-3)


def test_a_default_fit_finds_every_one_of_many_topics():
    rng = np.random.default_rng(0)
    phi = rng.dirichlet(np.full(300, 0.03), 12)
    counts = np.array([rng.multinomial(50, each @ phi) for each in rng.dirichlet(np.full(12, 0.1), 500)])
    doc, word = counts.nonzero()
    fit = bundled_model("lda").fit(
        {"doc": doc, "word": word}, weights=counts[doc, word], sizes={"K": 12, "V": 300}
    )
    assert np.abs(fit.params["phi"][:, None] - phi).sum(-1).min(0).max() / 2 < 0.12
    assert_allclose(fit.params["alpha"], 0.1, rtol=0.45)
    assert fit.converged


def test_the_bound_of_a_block_model_is_the_expected_log_joint_plus_the_entropy():
    y = (np.random.default_rng(1).random((6, 6)) < 0.5).astype(int)
    w, edge = np.array([0.4, 0.6]), np.array([[0.8, 0.3], [0.2, 0.6]])
    fit = bundled_model("block_model").fit({"y": y}, fixed={"w": w, "B": edge}, tol=1e-13)
    q, labels = fit.posterior("z"), np.array(list(product(range(2), repeat=6)))
    edges = stats.bernoulli.logpmf(y, edge[labels[:, :, None], labels[:, None]]) * (1 - np.eye(6))
    joints = np.log(w)[labels].sum(1) + edges.sum((1, 2))
    assert fit.loglik == pytest.approx(q[np.arange(6), labels].prod(1) @ joints + entr(q).sum(), abs=1e-6)
    assert fit.loglik < logsumexp(joints)


def test_the_module_of_a_block_model_keeps_the_blocks_that_it_is_given():
    rng, edge = np.random.default_rng(0), np.array([[0.9, 0.1], [0.1, 0.9]])
    z = np.arange(30) % 2
    y = 1 * (rng.random((30, 30)) < edge[z[:, None], z])
    found = bundled_model("block_model").module.fit({"y": y}, {"w": [0.5, 0.5], "B": edge})
    assert_allclose(found.params["B"], edge, atol=0.08)


MEAN_AND_PRECISION = """
data x[n]: real
latent mu: real
latent tau: positive
param centre: real
mu ~ Normal(centre, var=4)
tau ~ Gamma(2, rate=3)
for j in range(n):
    x[j] ~ Normal(mu, var=1 / tau)
approximate q(mu) q(tau)
"""


def test_a_mean_and_a_precision_have_a_normal_and_a_gamma_factor():
    x, precision = np.array([0.3, 1.9, 2.4, -0.6, 1.2]), 1.0
    for _ in range(200):
        variance = 1 / (0.25 + 5 * precision)
        mean = variance * (0.5 / 4 + precision * x.sum())
        squares = ((x - mean) ** 2).sum() + 5 * variance
        precision = 4.5 / (3 + squares / 2)
    mu, tau = stats.norm(mean, variance**0.5), stats.gamma(4.5, scale=precision / 4.5)
    bound = (
        2.5 * (tau.expect(np.log) - np.log(2 * np.pi))
        - precision * squares / 2
        + (mu.expect(stats.norm(0.5, 2).logpdf) + mu.entropy())
        + (tau.expect(stats.gamma(2, scale=1 / 3).logpdf) + tau.entropy())
    )
    evidence = integrate.quad(
        lambda t: (
            stats.gamma.pdf(t, 2, scale=1 / 3)
            * stats.multivariate_normal.pdf(x, np.full(5, 0.5), 4 + np.eye(5) / t)
        ),
        1e-6,
        30,
    )[0]
    fit = symem.parse(MEAN_AND_PRECISION).fit({"x": x}, fixed={"centre": 0.5}, tol=1e-13)
    assert fit.loglik == pytest.approx(bound, abs=1e-6)
    assert fit.loglik < np.log(evidence)
    assert_allclose([fit.posterior("mu").means, fit.posterior("tau").means], [mean, precision], rtol=1e-4)


def test_a_bound_is_never_called_a_likelihood(held_topics):
    assert "Lower bound" in held_topics.summary()
    assert "Log-likelihood:" not in held_topics.summary()
    assert json.loads(held_topics.to_json())["approximation"] == "variational"
    with pytest.raises(symem.SymemError, match="only a bound"):
        held_topics.residuals()


@pytest.mark.parametrize(
    "name", ["lda", "block_model", "switching_lds", "gmm_bayesian", "matrix_factorisation"]
)
def test_the_bound_never_falls(name):
    fit = bundled_model(name).fit(restarts=1, max_iter=25)
    assert len(fit.history) > 2
    assert np.diff(fit.history).min() > -1e-8 * abs(fit.loglik)


def test_a_factor_with_no_known_form_is_refused_with_one_that_works():
    text = bundled_model("matrix_factorisation").text
    with pytest.raises(symem.SpecError, match=r"q\(u, v\)") as caught:
        symem.parse(text.replace("q(u) q(v)", "q(u, v)")).derive()
    assert "q(u) q(v)" in caught.value.remedy


def test_a_class_of_each_item_picks_a_row_of_a_latent_table():
    """With one item and one answer, the bound can only fall short of the likelihood."""
    model = symem.parse("""
data   y[n]: category(2)
data   item[n]: category(I)
latent z[I]: category(2)
latent C[2]: simplex(2)
param  p: simplex(2)
approximate q(z) q(C)
for k in range(2):
    C[k] ~ Dirichlet(1 + 300 * eye(2)[k])
for i in range(I):
    z[i] ~ Categorical(p)
for j in range(n):
    y[j] ~ Categorical(C[z[item[j]]])
""")
    fit = model.fit({"y": [1], "item": [0]}, fixed={"p": [0.3, 0.7]})
    exact = np.log((0.3 + 0.7 * 301) / 302)
    assert exact - 0.01 < fit.loglik <= exact


def test_an_extrapolated_moment_cannot_raise_the_bound():
    """Probabilities below 0 leave a Dirichlet factor with no integral."""
    fitter = symem.parse("""
data a[n], b[n]: category(P)
data y[n]: binary
latent th[P]: simplex(2)
latent s[n], r[n]: category(2)
param B[2, 2]: probability
approximate q(th) q(s) q(r)
for p in range(P):
    th[p] ~ Dirichlet([0.2, 0.2])
for i in range(n):
    s[i] ~ Categorical(th[a[i]])
    r[i] ~ Categorical(th[b[i]])
    y[i] ~ Bernoulli(B[s[i], r[i]])
""").fitter
    data, params = fitter.prepare({"a": [0], "b": [1], "y": [1]}), {"B": np.array([[0.8, 0.3], [0.2, 0.6]])}
    found, bound = fitter.statistics(data, params)
    exact = np.log(params["B"].mean())
    assert bound < exact
    for step in (0.1, 0.25, 0.3):
        leap = params | found.params | {"#E r 0": np.array([[1 + step, -step]])}
        assert not fitter.statistics(data, leap)[1] > exact


LABELS = """
size L = 3
data y[D]: real
latent th[D]: simplex(2)
latent z[D, L]: category(2)
param eta[2]: real
approximate q(th) q(z)
for d in range(D):
    th[d] ~ Dirichlet(0.5)
    for l in range(L):
        z[d, l] ~ Categorical(th[d])
    y[d] ~ Normal(sum(eta[z[d, l]] for l in range(L)), var=1)
"""


def test_the_update_of_coupled_copies_is_printed_in_the_moments_of_the_inner_factor():
    text = LABELS.replace("size L = 3", "data w[D, L]: real").replace(
        "    y[d] ~", "        w[d, l] ~ Normal(eta[z[d, l]], var=1)\n    y[d] ~"
    )
    model = symem.parse(text)
    printed = str(model.derive())
    assert "𝔼[log th[d,k]]" in printed.partition("The factor q(z)")[2].partition("Its entropy")[0]
    assert "def e_step" in model.source(textbook=True)  # which the machine check has run against the fitter


def test_a_moment_of_one_cell_is_printed_with_its_index():
    printed = str(
        symem.parse("""
data x[n]: count
latent v[2]: probability
latent z[n]: category(3)
param lam[3]: positive
approximate q(v) q(z)
v ~ Beta(1, 1)
for i in range(n):
    z[i] ~ Categorical([v[0], (1 - v[0]) * v[1], (1 - v[0]) * (1 - v[1])])
    x[i] ~ Poisson(lam[z[i]])
""").derive()
    )
    second = next(line for line in printed.splitlines() if "fᵢ₁ =" in line)
    assert "𝔼[log(1−v₀)]" in second and "𝔼[log v₁]" in second


def test_coefficients_chosen_by_several_labels_of_a_row_get_their_least_squares():
    y, eta, labels = np.array([0.4, 2.5, -1.0]), np.array([-0.5, 1.0]), product(range(2), repeat=3)
    counts, shapes = np.eye(2)[list(labels)].sum(1), np.ones((3, 2))
    for _ in range(300):
        q = softmax(digamma(shapes) @ counts.T - (y[:, None] - counts @ eta) ** 2 / 2, axis=1)
        shapes = 0.5 + q @ counts
    expected = np.linalg.solve(counts.T * q.sum(0) @ counts, y @ q @ counts)
    fitter = symem.parse(LABELS).fitter
    found, _ = fitter.statistics(fitter.prepare({"y": y}), {"eta": eta})
    assert_allclose(fitter.m_step(found, {"eta": eta})["eta"], expected, atol=1e-4)


def textbook_bound(text, data, params):
    """With one factor that is not certain, the bound is the log-likelihood."""
    module = {}
    exec(symem.parse(text).source(textbook=True), module)
    return module["fit"](data, params, max_iter=1)[1][0]


def test_the_printed_entropy_of_a_certain_binary_latent_is_0():
    text = """
data y[n]: count
latent z[n]: binary
param rate: positive
approximate q(z)
for i in range(n):
    z[i] ~ Bernoulli(0.3)
    if z[i]:
        y[i] ~ Point(0)
    else:
        y[i] ~ Poisson(rate)
"""
    y = np.array([0, 3, 1])
    exact = np.log(0.3 * (y == 0) + 0.7 * stats.poisson.pmf(y, 2)).sum()
    assert textbook_bound(text, {"y": y}, {"rate": 2.0}) == pytest.approx(exact)


def test_the_printed_moments_of_a_cut_normal_have_a_value_at_an_infinite_limit():
    text = """
data y[n]: binary
latent d[n]: real
param m: real
approximate q(d)
for i in range(n):
    d[i] ~ Normal(m, var=1)
    y[i] ~ Point(1 if d[i] > 0 else 0)
"""
    exact = stats.norm.logcdf([-0.4, 0.4, 0.4]).sum()
    assert textbook_bound(text, {"y": np.array([0, 1, 1])}, {"m": 0.4}) == pytest.approx(exact)


def test_the_textbook_module_integrates_over_a_normal_matrix():
    text = """
data x[n, 2], y[n, 3]: real
latent W[2, 3]: real
param t: positive
approximate q(W)
W ~ Normal(0, var=t)
for i in range(n):
    y[i] ~ MvNormal(x[i] @ W, eye(3))
"""
    x, y = np.split(np.random.default_rng(0).normal(size=(4, 5)), [2], axis=1)
    exact = stats.multivariate_normal.logpdf(y.T, cov=np.eye(4) + 1.5 * x @ x.T).sum()
    assert textbook_bound(text, {"x": x, "y": y}, {"t": 1.5}) == pytest.approx(exact)
