"""Specs are written on one line: `;` ends a line, and each `>` at its start indents it."""

import re

import pytest

from symem.errors import SpecError
from symem.language.parser import parse_spec
from symem.model.checks import check_spec
from symem.model.declare import declare

ROWS = "data x[n]: real; for j in range(n):; >"
MIX = "size K = 2; latent z[n]: category(K); param w: simplex(K); " + ROWS + "z[j] ~ Categorical(w); >"
COIN = "latent z[n]: binary; " + ROWS + "z[j] ~ Bernoulli(0.5); >"
UNIT = "Normal(0, var=1)"


def check(line):
    text = re.sub(r"; (>*)", lambda found: "\n" + "    " * len(found[1]), line)
    return check_spec(declare(parse_spec(text)))


def custom(signature, body, call="r"):
    return f"distribution D({signature}):; >{body}; param r: positive; factor -r; {ROWS}x[j] ~ D({call})"


def paired(signature, body):
    return custom(signature, body).replace("x[n]: real", "x[n, d]: real")


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        (f"{ROWS}x[j] ~ {UNIT}; x[0] ~ {UNIT}", "x[0] is given two distributions"),
        (f"latent u: real; {ROWS}u ~ {UNIT}", "out of the loop"),
        (f"data g[n]: category(G); latent u[G]: real; {ROWS}u[g[j]] ~ {UNIT}", "two distributions"),
        (f"data c[n]: real; {ROWS}x[j] ~ {UNIT}; >if c[j] > 500: x[j] ~ {UNIT}", "two distributions"),
        (f"latent u[n]: real; {ROWS}x[j] ~ Normal(u[j], var=1)", "the latent u has no distribution"),
        (f"data x[T]: real; latent u[T]: real; for t in range(1, T): u[t] ~ {UNIT}", "u[0] has no"),
        (f"data x[T]: real; latent u[T]: real; for t in range(T - 1): u[t] ~ {UNIT}", "u[T-1] has no"),
        (f"latent u[n]: real; {COIN}if z[j]: u[j] ~ {UNIT}; >x[j] ~ Normal(u[j], var=1)", "where it has no"),
        (f"latent u[n]: real; {ROWS}u[j] ~ Normal(x[j], var=1); >x[j] ~ Normal(u[j], var=1)", "cycle"),
        (f"{ROWS}x[j] ~ Normal(x[j], var=1)", "x[j] depends on x[j]"),
        (f"{ROWS}x[j] ~ Normal(x[(j + 1) % n], var=1)", "cycle"),
        (f"{ROWS}if x[j] > 0: x[j] ~ Exponential(rate=1); >else: x[j] ~ {UNIT}", "cycle"),
        (f"{MIX}if z[j] == 0: x[j] ~ {UNIT}", "x[j] has a distribution for only some values of z"),
        (f"{COIN}let on = z[j] == 1; >if on: x[j] ~ {UNIT}", "only some values"),
        (f"{ROWS}x[j] ~ Normal(x[j-1], var=1)", "j-1 can be -1"),
        (f"{ROWS}x[j] ~ Normal(x[j+1], var=1)", "j+1 can pass the end"),
        ("data x[T]: real; for t in range(12, T): x[t] ~ Normal(x[t-13], var=1)", "t-13"),
        (f"{ROWS}if j > 5: x[j] ~ Normal(x[j-7], var=1)", "j-7"),
        (f"{ROWS}x[j] ~ Normal([1, 2, 3, 4][j % 7], var=1)", "j % 7"),
        (f"param mu[K]: real; {MIX}x[j] ~ Normal(mu[z[j] + 1], var=1)", "z[j] + 1"),
        (f"data g[n]: category(G); param mu[G]: real; {ROWS}x[j] ~ Normal(mu[g[j] - 1], var=1)", "g[j] - 1"),
        (f"{ROWS}x[j] ~ Categorical([0.333, 0.333, 0.333])", "sum to 0.999"),
        (f"param p: probability; {ROWS}x[j] ~ Categorical([p, p, 1 - 2*p])", "simplex"),
        (f"param p[3]: probability; {ROWS}x[j] ~ Categorical(p)", "simplex"),
        (f"param v: real; {ROWS}x[j] ~ Normal(0, var=v)", "must be positive"),
        (f"param v: positive; {ROWS}x[j] ~ Normal(0, var=100 - v)", "must be positive"),
        (f"param v: positive; {COIN}x[j] ~ Normal(0, var=v * z[j])", "can be 0"),
        (f"data g[n]: category(G); param v[G]: real; {ROWS}x[j] ~ Normal(0, var=v[g[j]])", "positive"),
        (f"param a, b: probability; {ROWS}x[j] ~ Bernoulli(a + b)", "between 0 and 1"),
        (f"param a: real; {ROWS}x[j] ~ Normal(log(a), var=1)", "undefined"),
        ("data x[n, d]: real; param S[d, d]: real; x ~ MvNormal(0, S)", "positive definite"),
        (f"{ROWS}x[j] ~ Uniform(5, 1)", "empty"),
        (f"latent z[n]: binary; {ROWS}z[j] ~ {UNIT}", "z is declared binary"),
        (f"latent u[n]: real; {ROWS}u[j] ~ Poisson(1)", "u is declared real"),
        (f"latent u[n]: positive; {ROWS}u[j] ~ {UNIT}", "declare u as real"),
        (f"latent z[n]: category(3); {ROWS}z[j] ~ Poisson(1)", "outside"),
        ("param p[3]: probability; p ~ Dirichlet(2)", "simplex(K)"),
        ("param m: real; m ~ Point(0)", "fix m"),
        (f"param b: positive; {ROWS}x[j] ~ Uniform(0, b)", "support"),
        (f"param m: real; {ROWS}let c = 2*m; >x[j] ~ Point(c)", "parameter m"),
        (f"param c: real; latent u[n]: real; {ROWS}u[j] ~ {UNIT}; >observe u[j] > c", "support"),
        (f"param c: real; {ROWS}x[j] ~ {UNIT} given x[j] > c", "support"),
        (f"param c: real; {ROWS}if c > j: x[j] ~ {UNIT}", "stall"),
        (custom("x: positive | b: positive", "density 1/b if x < b else 0"), "support"),
        (f"param m, unused: real; {ROWS}x[j] ~ Normal(m, var=1)", "nothing uses the parameter unused"),
        (f"{COIN}let m = 0; >if z[j]: let m = 1; >x[j] ~ Normal(m, var=1)", "outside this block"),
        ("size p; data x[T]: real; for t in range(p, T): x[t] ~ Normal(x[t-p-1], var=1)", "t-p-1"),
        ("data x: real; x ~ Normal(trace(eye(1e6)), var=1)", "limit"),
        ("data x: category(1e9); x ~ Categorical(1e-9)", "limit"),
        ("data x[n]: real", "nothing a distribution"),
        (f"param p: probability; fix p = 2; {ROWS}x[j] ~ Bernoulli(p)", "fix values inside"),
        (f"param w: simplex(3); fix w[0] = 0.7; fix w[1] = 0.7; {ROWS}x[j] ~ Categorical(w)", "sum to 1"),
        (f"param m: real; fix m = 1; fix m = 2; {ROWS}x[j] ~ Normal(m, var=1)", "two values"),
        (custom("x: positive | r: positive", "density exp(-r*x)"), "integrate to 1"),
        (custom("x: real | r: positive", "density r*exp(-r*x)"), "integrate to 1"),
        (custom("x: real | r: positive", "density 1"), "over a million"),
        (custom("x: real | v: positive", "logdensity -x**2/(2*v) - log(6.2*v)/2"), "gives 1.0067"),
        (custom("x: positive | a: positive", "density a / x**(a + 1)"), "integrate to 1"),
        (custom("x: count | r: positive", "logdensity x*log(r) - lgamma(x + 1)"), "sum to 1"),
        (
            custom("x: count | r: positive", "support x > 0; >logdensity x*log(r) - r - lgamma(x + 1)"),
            "sum to 1",
        ),
        (custom("x: binary | r: positive", "density r**x"), "sum to 1"),
        (custom("x: real | k: positive", "period 2*PI; >density exp(k*cos(x))/(2*PI)"), "integrate to 1"),
        (paired("x[d]: real | v: positive", "logdensity -x @ x/(2*v) - log(2*PI*v)/2"), "integrate to 1"),
        ("data x[10000, 10000]: real; x ~ Poisson(1)", "limit"),
        ("data x[1000, 1000]: real; x ~ Poisson(1)", "limit"),
        ("data x: real; x ~ Normal(sum(k for k in range(1e9)), var=1)", "limit"),
    ],
)
def test_refused(spec, says):
    with pytest.raises(SpecError) as caught:
        check(spec)
    assert says in str(caught.value)


@pytest.mark.parametrize(
    "spec",
    [
        f"latent u[n]: real; {ROWS}u[j] ~ Gamma(2, rate=2); >x[j] ~ Normal(0, var=1/u[j])",
        f"latent u[n]: positive; {ROWS}u[j] ~ Uniform(0, 1); >x[j] ~ Bernoulli(u[j])",
        f"latent u[n]: positive; {ROWS}u[j] ~ Exponential(rate=1); >observe u[j] > x[j]",
        f"latent u[n]: interval(-PI, PI); {ROWS}u[j] ~ VonMises(0, 1); >x[j] ~ Normal(u[j], var=1)",
        f"latent z[n]: category(3); {ROWS}z[j] ~ Binomial(2, 0.5); >x[j] ~ Point(z[j])",
        f"latent k[n]: count; {ROWS}k[j] ~ Poisson(3); >x[j] ~ Binomial(k[j], 0.5)",
        f"data c[n]: real; param a, b: real; {ROWS}x[j] ~ Poisson(a + b*c[j])",
        f"data c[n]: count; param b[3]: real; {ROWS}x[j] ~ Normal(b[c[j]], var=1)",
        f"data g[n]: category(G); {ROWS}x[j] ~ Normal([1, 2][g[j]], var=1)",
        f"param a: real; {ROWS}x[j] ~ Normal(0, var=exp(50*a) * (1 - sigmoid(a)))",
        f"param p: probability; {ROWS}x[j] ~ Categorical([p**2, 2*p*(1 - p), (1 - p)**2])",
        f"param w: simplex(3); {ROWS}x[j] ~ Bernoulli(w[0] + w[1])",
        f"param v[2]: real; fix v[0] = 1; {ROWS}x[j] ~ Normal(v[1], var=v[0])",
        "data x[n, d]: real; param W[d, 2]: real, s: positive; x ~ MvNormal(0, W @ W.T + s*eye(d))",
        "data x[n, 2]: real; param r: interval(-1, 1); x ~ MvNormal(0, [[1, r], [r, 1]])",
        "size K; data x: real; param A[K]: simplex(K); for i in range(K):; "
        ">for k in range(i): fix A[i, k] = 0; x ~ Bernoulli(A[0, 0])",
        f"{ROWS}let last = x[j-1]; >x[j] ~ Normal(last if j > 0 else 0, var=1)",
        f"{ROWS}x[j] ~ Normal(sum(x[i] for i in range(j)), var=1)",
        f"data x[n, 2]: real; for j in range(n):; >let r = x[j] - 1; >x[j][0] ~ {UNIT}; "
        ">x[j][1] ~ Normal(r[0], var=1)",
        f"{MIX}if z[j] == 0: x[j] ~ {UNIT}; >if z[j] != 0: x[j] ~ Point(0)",
        f"{MIX}observe z[j] == 0; >if z[j] == 0: x[j] ~ {UNIT}",
        f"latent u[n]: real; {COIN}if z[j]: u[j] ~ {UNIT}; >x[j] ~ Normal(u[j] if z[j] else 0, var=1)",
        f"data c[n]: real; latent u[n]: real; {ROWS}x[j] ~ {UNIT}; >if exp(c[j]) > 1e9: u[j] ~ {UNIT}",
        "data x[n, 784]: binary; param p[784]: probability; for j in range(n): x[j] ~ Bernoulli(p)",
        custom(
            "x: positive | m: positive, a: positive",
            "support x >= m; >density a*m**a/x**(a + 1)",
            "1e6, r/50",
        ),
        custom("x: real | m: real, s: positive", "density 1/(PI*s*(1 + ((x - m)/s)**2))", "1e8, r"),
        custom("x: real | s: positive", "density exp(-x/s)/(s*(1 + exp(-x/s))**2)"),
        custom("x: real | s: positive", "logdensity -(x - 1000)**2/(2*s) - log(2*PI*s)/2"),
        custom("x: real | s: positive", "density (exp(-(x - 500)**2/s) + exp(-x**2/s))/sqrt(4*PI*s)"),
        custom("x: probability | a: positive", "density a*(1 - x)**(a - 1)", "r/20"),
        custom("x: real | s: positive", "support abs(x) < s; >density 3*(1 - (x/s)**2)/(4*s)", "2.5"),
        custom("x: positive | v: positive", "density x*exp(-(x**2 + v**2)/2)*besseli(0, x*v)"),
        custom(
            "x: count | r: positive",
            "support x > 0; >density r*exp(lgamma(x) + lgamma(r + 1) - lgamma(x + r + 1))",
        ),
        custom("x: count | r: positive", "logdensity x*log(r) - r - lgamma(x + 1)", "4000 + r"),
        custom("x: real | w[2]: real", "density sum(exp(-(x - w)**2))/sqrt(4*PI)", "[r, 3]"),
        paired("x[d]: real | v: positive", "logdensity -x @ x/(2*v) - d*log(2*PI*v)/2"),
        paired("x[d]: positive | r: positive", "logdensity d*log(r) - r*sum(x)"),
        paired("x[d]: count | r: positive", "logdensity sum(x*log(r) - r - lgamma(x + 1))"),
    ],
)
def test_accepted(spec):
    assert check(spec).conditioned == ()


@pytest.mark.parametrize(
    ("spec", "sentence"),
    [
        ("data x[T]: real; for t in range(1, T): x[t] ~ Normal(x[t-1], var=1)", "x[0] is conditioned on"),
        ("data x[T, d]: real; for t in range(2, T): x[t] ~ Poisson(1)", "x[0], x[1] are conditioned on"),
        (
            "data x[T]: real; for t in range(12, T): x[t] ~ Poisson(1)",
            "x[0], x[1], ..., x[11] are conditioned on",
        ),
        ("data x[n, 2]: real; for j in range(n): x[j, 1] ~ Poisson(1)", "x[:, 0] is conditioned on"),
        (f"data c[n]: binary; {ROWS}if c[j]: x[j] ~ {UNIT}", "x is conditioned on wherever no branch"),
    ],
)
def test_conditioned_cells_are_reported(spec, sentence):
    (said,) = check(spec).conditioned
    assert said.startswith(sentence)


def test_branches_that_are_complete_only_at_the_default_pin_the_size():
    spec = f"{MIX}if z[j] == 0: x[j] ~ {UNIT}; >elif z[j] == 1: x[j] ~ Point(0)"
    assert check(spec).pinned == {"K": 2}
    assert check(f"{spec}; >else: x[j] ~ Point(1)").pinned == {}
    with pytest.raises(SpecError, match="only some values"):
        check(spec.replace("size K = 2", "size K"))
