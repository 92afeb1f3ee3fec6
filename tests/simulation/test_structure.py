import numpy as np
import pytest
from scipy import stats

from symem import SymemError
from symem.model.interpret_statements import Run
from symem.simulation.simulator import simulator_of
from tests.engine.harness import parse

A = np.array([[0.9, 0.1], [0.3, 0.7]])
CHAIN = "data x[T]: real; latent z[T]: category(2); param A[2]: simplex(2);"
EMISSION = "; for t in range(T): x[t] ~ Normal(10*z[t], var=1)"
SHAPES = [{"n": 12_000}, {"lengths": [1, 2, 30, 7] * 300}]  # step by step, and many sequences at once


def shares(*codes):
    counts = np.zeros([2] * len(codes))
    np.add.at(counts, codes, 1)
    return counts / counts.sum(-1, keepdims=True)


def steps(drawn):
    lengths = [len(drawn["x"])] if drawn.lengths is None else drawn.lengths
    return np.concatenate([np.arange(length) for length in lengths])


def assert_standard(values):
    assert stats.kstest(np.ravel(values), "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    "expression",
    [
        "a[j] @ b + sum(a[j, i]*i for i in range(d)) - prod(b[i] for i in range(1, d))",
        "(M @ a[j])[1] + (a[j] @ M)[0] + (M.T @ M * a[j, 0])[:, 1] @ b + trace(diag(a[j]) @ M)",
        "[a[j, 0], 2, j][g[j]] + [[1, 2], [3, 4], [5, 6]][g[j]][j % 2] + softmax(a[j])[j // 20]",
        "(a[j - 1, 0] if j > 0 and a[j - 1, 1] > 0 else -1) + (not g[j] or 0 < a[j, 2] <= 1)",
        "sum(a[i, 0] for i in range(j)) / (j + 1) + 2**-g[j] + sum(abs(a[j])) + len(b) + n",
        "logdet(eye(d)*exp(a[j, 0])) + (a[j, 2]*M)[2, g[j]] + Phi(a[j, 1])*sigmoid(a[j, 2]) + sum(a[:, 1])",
    ],
)
def test_expressions_agree_with_the_interpreter(spec, expression):
    model = spec(f"""
        data y[n], a[n, 3]: real; data g[n]: category(3); param b[3], M[3, 3]: real; let d = 3
        for j in range(n): y[j] ~ Normal({expression}, sd=1e-12)""")
    rng = np.random.default_rng(0)
    params = {"b": rng.normal(size=3), "M": rng.normal(size=(3, 3))}
    drawn = model.simulate(params, data={"a": rng.normal(size=(40, 3)), "g": np.arange(40) % 3})
    run = Run(
        simulator_of(model).program,
        params | {name: 1.0 * values for name, values in drawn.items()},
        {"n": 40},
    )
    assert np.allclose(drawn["y"], [step.density.arguments["mean"] for step in run.draws])


def test_branches_in_any_order_and_an_absent_latent(spec):
    model = spec("""
        data x[n]: real; latent z[n], u[n]: binary
        for j in range(n):
        >if z[j]:; >>x[j] ~ Normal(5 + 5*u[j], var=1); >>u[j] ~ Bernoulli(0.5)
        >else:; >>x[j] ~ Point(0)
        for j in range(n): z[j] ~ Bernoulli(0.3)""")
    x, z, u = model.simulate(n=20_000).values()
    assert z.mean() == pytest.approx(0.3, abs=0.01)
    assert (x[z == 0] == 0).all() and (u[z == 0] == -1).all()
    assert_standard((x - 5 - 5 * u)[z == 1])


def test_a_scalar_distribution_on_whole_axes(spec):
    model = spec("""
        data x[n, d], y[n], a[n]: real; latent u: real; param m[d]: real
        u ~ Normal(100, var=1); y ~ Normal(a + u, var=1); for j in range(n): x[j] ~ Normal(m + y[j], sd=2)""")
    drawn = model.simulate({"m": [1, 20, 300]}, data={"a": np.arange(3000.0)})
    assert_standard(drawn["y"] - drawn["a"] - drawn["u"])
    assert_standard((drawn["x"] - drawn["y"][:, None] - [1, 20, 300]) / 2)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "lines",
    [
        "z[0] ~ Point(1); for t in range(1, T): z[t] ~ Categorical(A[z[t-1]])",
        "for t in range(T - 1): z[t+1] ~ Categorical(A[z[t]]); z[0] ~ Point(1)",
        "for t in range(T): z[t] ~ Categorical(A[z[t-1]] if t > 0 else [0, 1])",
        "for t in range(T):; >if t == 0: z[t] ~ Point(1); >elif z[t-1] == 0: z[t] ~ Categorical(A[0])"
        "; >else: z[t] ~ Categorical(A[1])",
    ],
)
def test_a_chain_however_it_is_written(spec, lines, shape):
    drawn = spec(CHAIN + lines + EMISSION).simulate({"A": A}, **shape)
    z, later = drawn["z"], np.flatnonzero(steps(drawn) > 0)
    assert (z[steps(drawn) == 0] == 1).all()
    assert np.allclose(shares(z[later - 1], z[later]), A, atol=0.025)
    assert_standard(drawn["x"] - 10 * z)


def test_a_chain_that_runs_backwards(spec):
    lines = "z[T-1] ~ Point(1); for t in range(T - 1): z[t] ~ Categorical([1 - z[t+1]*0.9, z[t+1]*0.9])"
    z = spec(CHAIN + lines + EMISSION).simulate({"A": A}, lengths=[50, 60])["z"]
    assert (np.diff(z[:50]) >= 0).all() and (np.diff(z[50:]) >= 0).all() and z[49] == z[-1] == 1 != z[50]


@pytest.mark.parametrize("shape", SHAPES)
def test_coupled_chains_of_the_second_order(spec, shape):
    model = spec("""
        data x[T]: real; latent a[T], b[T]: binary; param p[2, 2], q[2, 2]: probability
        for t in range(T):; >if t < 2: a[t] ~ Bernoulli(0.5); >else: a[t] ~ Bernoulli(p[a[t-2], b[t-1]])
        b[0] ~ Bernoulli(0.5); for t in range(1, T): b[t] ~ Bernoulli(q[a[t], b[t-1]])
        for t in range(T): x[t] ~ Normal(a[t], var=1)""")
    p, q = [[0.2, 0.7], [0.5, 0.9]], [[0.6, 0.1], [0.8, 0.4]]
    drawn = model.simulate({"p": p, "q": q}, **shape)
    a, b, t = drawn["a"], drawn["b"], np.flatnonzero(steps(drawn) > 1)
    assert np.allclose(shares(a[t - 2], b[t - 1], a[t])[..., 1], p, atol=0.04)
    assert np.allclose(shares(a[t], b[t - 1], b[t])[..., 1], q, atol=0.04)


@pytest.mark.parametrize("shape", SHAPES)
def test_an_autoregression_that_steers_its_regime(spec, shape):
    model = spec("""
        data x[T]: real; latent z[T]: binary; param phi[2, 2]: real
        for t in range(T):; >z[t] ~ Bernoulli(0.9 if t > 0 and x[t-1] > 0 else 0.2)
        for t in range(2, T): x[t] ~ Normal(sum(phi[z[t], l]*x[t-1-l] for l in range(2)), var=1)""")
    phi = np.array([[0.5, 0.2], [-0.4, 0.3]])
    with pytest.warns(UserWarning, match="set to 0"):
        drawn = model.simulate({"phi": phi}, **shape)
    x, z, t = drawn["x"], drawn["z"], np.flatnonzero(steps(drawn) > 1)
    assert (x[steps(drawn) < 2] == 0).all()
    assert_standard(x[t] - phi[z[t], 0] * x[t - 1] - phi[z[t], 1] * x[t - 2])
    assert np.allclose(shares(1 * (x[t - 1] > 0), z[t])[:, 1], [0.2, 0.9], atol=0.025)
    started = model.simulate({"phi": phi}, data={"x": [7.0, 8.0]}, **shape)
    assert (started["x"][steps(drawn) == 1] == 8).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_gaussian_chain_with_a_latent_for_each_sequence(spec, shape):
    model = spec("""
        data x[T, 2], push[2]: real; latent c: binary; param F[2, 2]: real; param Q: covariance(2)
        c ~ Bernoulli(0.5); x[0] ~ MvNormal(0, Q)
        for t in range(1, T): x[t] ~ MvNormal(F @ x[t-1] + c*push, Q)""")
    F, Q = np.array([[0.5, 0.3], [-0.2, 0.9]]), np.array([[2, 0.8], [0.8, 1]])
    drawn = model.simulate({"F": F, "Q": Q}, data={"push": [5, 9]}, **shape)
    x, t = drawn["x"], np.flatnonzero(steps(drawn) > 0)
    c = np.repeat(drawn["c"], shape.get("lengths", len(x)))
    noise = x[t] - x[t - 1] @ F.T - np.outer(c[t], [5, 9])
    assert_standard(np.linalg.solve(np.linalg.cholesky(Q), noise.T))
    assert drawn.left_out == ["push"]


def test_a_statement_about_all_the_steps_of_each_sequence(spec):
    model = spec("""
        data x[T]: real; latent u[T], c: real; c ~ Normal(0, var=1); u[0] ~ Normal(c, var=1)
        for t in range(1, T): u[t] ~ Normal(u[t-1], var=1)
        x ~ Normal(u + 10*c + T, var=1)""")
    lengths = np.array([300, 1, 500])
    x, u, c = model.simulate(lengths=lengths).values()
    assert_standard(x - u - np.repeat(10 * c + lengths, lengths))


def test_a_covariate_for_each_sequence(spec):
    model = spec("data x[T], w: real; x[0] ~ Point(w); for t in range(1, T): x[t] ~ Point(x[t-1] + 1)")
    assert list(model.simulate(data={"w": [0, 100]}, lengths=[1, 2])["x"]) == [0, 100, 101]


def test_chains_along_columns_and_down_a_tree(spec):
    model = spec("""
        data x[n, d]: real; for j in range(n):; >x[j, 0] ~ Normal(0, var=1)
        >for i in range(1, d): x[j, i] ~ Normal(x[j, i-1], var=1)""")
    assert_standard(np.diff(model.simulate(sizes={"n": 500, "d": 6})["x"], prepend=0))
    tree = spec("""
        data x[n]: real; data parent[n]: category(n); for j in range(n):
        >x[j] ~ Normal(0 if parent[j] == j else x[parent[j]] + 5, var=1)""")
    parent = np.minimum(np.arange(3000) // 2 + 1500, 2999)
    x = tree.simulate(data={"parent": parent})["x"]
    assert_standard((x - x[parent] - 5)[parent != np.arange(3000)])
    with pytest.raises(SymemError, match="rows numbered 0, 1 descend from one another"):
        tree.simulate(data={"parent": [1, 0, 2]})


@pytest.mark.parametrize(
    "lines",
    [
        "for j in range(n):; >z[j] ~ Bernoulli(0.5); >x[j] ~ Poisson(3 if z[j] else 0.1) given x[j] > 0",
        "z ~ Bernoulli(0.5); for j in range(n): x[j] ~ Poisson(0.1 + 2.9*z[j]) given x[j] > 0",
        "z ~ Bernoulli(0.5); x ~ Poisson(0.1 + 2.9*z) given x > 0",
    ],
)
def test_truncation_draws_a_row_again_with_its_latents(spec, lines):
    model = spec(f"data x[n]: count; data y[n]: real; latent z[n]: binary; y ~ Normal(x, var=1); {lines}")
    drawn = model.simulate(n=20_000)
    seen = -np.expm1([-0.1, -3])
    assert drawn["x"].min() == 1
    assert drawn["z"].mean() == pytest.approx(seen[1] / seen.sum(), abs=0.007)
    assert_standard(drawn["y"] - drawn["x"])


def test_truncation_leaves_a_chain_as_it_is(spec):
    lines = "z[0] ~ Point(1); for t in range(1, T): z[t] ~ Categorical(A[z[t-1]])"
    emission = "; for t in range(T): x[t] ~ Normal(3*z[t], var=1) given x[t] > 1"
    x, z = spec(CHAIN + lines + emission).simulate({"A": A}, n=12_000).values()
    assert x.min() > 1 and np.allclose(shares(z[:-1], z[1:]), A, atol=0.025)
    walk = spec(
        "data x[T]: real; x[0] ~ Point(1); "
        "for t in range(1, T): x[t] ~ Normal(x[t-1]/2, var=1) given x[t] > 0"
    )
    x = walk.simulate(lengths=[5] * 500 + [100])["x"]
    t = np.flatnonzero(x != 1)
    assert (
        stats.kstest(stats.truncnorm(-x[t - 1] / 2, np.inf, x[t - 1] / 2).cdf(x[t]), "uniform").pvalue > 1e-3
    )


def test_facts_about_discrete_latents_condition_their_unit(spec):
    pair = spec("""
        data x[n]: real; latent a[n], b[n]: binary; for j in range(n):
        >a[j] ~ Bernoulli(0.5); >b[j] ~ Bernoulli(0.5); >observe a[j] or b[j]
        >x[j] ~ Normal(9*a[j], var=1)""")
    x, a, b = pair.simulate(n=20_000).values()
    assert (a | b).all() and a.mean() == pytest.approx(2 / 3, abs=0.01)
    assert_standard(x - 9 * a)
    lines = """z[0] ~ Categorical([0.5, 0.5])
        for t in range(1, T): z[t] ~ Categorical(A[z[t-1]]); observe z[T-1] == 1"""
    z = spec(CHAIN + lines + EMISSION).simulate({"A": A}, lengths=[2] * 5000)["z"]
    assert z[1::2].all() and z[::2].mean() == pytest.approx(0.7 / 0.8, abs=0.02)


def test_known_labels_stay_and_the_latents_agree(spec):
    model = spec("""
        data x[n]: real; data known[n], label[n]: binary; latent z[n]: binary; for j in range(n):
        >z[j] ~ Bernoulli(0.3); >x[j] ~ Normal(z[j], var=1); >if known[j]: observe z[j] == label[j]""")
    with pytest.raises(SymemError, match="needs data for known"):
        model.simulate(n=10)
    with pytest.warns(UserWarning, match="agree"):
        z = model.simulate(data={"known": [0, 1] * 3000, "label": [1] * 6000})["z"]
    assert z[1::2].all() and z[::2].mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    ("domain", "facts", "outcome"),
    [
        ("binary", ">if y[j]: observe u[j] > 0; >else: observe u[j] <= 0", lambda u: u > 0),
        ("real", ">if y[j] > 0: observe u[j] == y[j]; >else: observe u[j] <= 0", lambda u: np.maximum(u, 0)),
        (
            "real",
            ">if y[j] >= 1: observe u[j] >= 1; >elif y[j] <= -1: observe u[j] <= y[j]; "
            ">else: observe y[j] == u[j]",
            lambda u: np.clip(u, -1, 1),
        ),
        (
            "category(3)",
            ">observe [-99, -1, 0.5][y[j]] < u[j] <= [-1, 0.5, 99][y[j]]",
            lambda u: np.digitize(u, [-1, 0.5]),
        ),
    ],
)
def test_data_that_the_latents_determine(spec, domain, facts, outcome):
    model = spec(
        f"data y[n]: {domain}; latent u[n]: real; for j in range(n):; >u[j] ~ Normal(0, var=1); {facts}"
    )
    drawn = model.simulate(n=2000)
    assert_standard(drawn["u"])
    assert np.array_equal(drawn["y"], outcome(drawn["u"]))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("for t in range(T): x[t] ~ Normal(0, var=1) given x[t] > 50", "too unlikely"),
        ("x[0] ~ Point(1); for t in range(1, T): x[t] ~ Normal(9*x[t-1], var=1)", "without bound"),
        ("for t in range(T): x[t] ~ Uniform(3, t)", "outside its support"),
        ("for t in range(T): x[t] ~ Normal(0, var=5 - t)", "var of Normal"),
        ("for t in range(T): x[t] ~ Normal([1, 2][t // 9], var=1)", "t // 9 leaves"),
        ("for t in range(T):; >x[t] ~ Normal(0, var=1); >factor -x[t]**2", "a factor"),
    ],
)
def test_a_fault_is_named(spec, lines, words):
    with pytest.raises(SymemError, match=words):
        spec(f"data x[T]: real; {lines}").simulate(n=5000)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_chain_may_branch_on_what_is_drawn_before_it(spec, shape):
    model = spec(
        "data x[T]: real; latent z[T]: category(2); latent jump[T]: binary; param p: probability;"
        "z[0] ~ Categorical(1/2); for t in range(T): jump[t] ~ Bernoulli(p);"
        "for t in range(1, T):; >if jump[t]: z[t] ~ Categorical(1/2); >else: z[t] ~ Point(z[t-1])" + EMISSION
    )
    drawn = model.simulate({"p": 0.3}, **shape)
    later = np.flatnonzero(steps(drawn) > 0)
    assert np.allclose(
        shares(drawn["z"][later - 1], drawn["z"][later]), [[0.85, 0.15], [0.15, 0.85]], atol=0.03
    )


@pytest.mark.parametrize("rest", ["", "\n    w[j] ~ Normal(y[j], sd=1) given w[j] < 3"])
def test_data_that_its_branch_leaves_out_is_not_kept(rest):
    model = parse(f"""
data  seen[n]: binary
data  y[n]: count
{rest and "data w[n]: real"}
param rate: positive
for j in range(n):
    seen[j] ~ Bernoulli(0.4)
    if seen[j]:
        y[j] ~ Poisson(rate) given y[j] > 0{rest}
""")
    drawn = model.simulate({"rate": 2}, data={"seen": np.ones(2000), "y": np.full(2000, 99)}, seed=0)
    assert np.array_equal(drawn["y"] > 0, drawn["seen"] == 1)
    y = np.arange(30)
    shares = np.where(y, 0.4 * stats.poisson.pmf(y, 2) / stats.poisson.sf(0, 2), 0.6)
    assert drawn["y"].mean() == pytest.approx(
        np.average(y, weights=shares * (stats.norm.cdf(3 - y) if rest else 1)), abs=0.1
    )
