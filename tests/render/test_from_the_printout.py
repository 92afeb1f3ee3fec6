"""One iteration, written from the printed derivation alone as a student would, against the fitter.

Each test first quotes the lines of the printout that its code follows.
"""

from functools import cache

import numpy as np
from numpy.linalg import det, inv
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from symem.render.document import DerivationDocument
from tests.bundled import bundled_model
from tests.engine.harness import parse


@cache
def model(spec):
    return parse(spec) if "\n" in spec else bundled_model(spec)


def printed(spec, *lines):
    text = " ".join(DerivationDocument(model(spec)._derivation).text().split())
    assert not [line for line in lines if line not in text]


def assert_one_iteration(spec, data, old, loglik, **new):
    fit = model(spec).module.fit(data, old, max_iter=1, tol=0, accelerate=False)
    assert_allclose(loglik, fit.history[0], rtol=1e-9)
    assert new.keys() == old.keys()
    for key, value in new.items():
        assert_allclose(value, fit.params[key], rtol=1e-7, atol=1e-10)


def test_factor_analysis():
    printed(
        "factor_analysis",
        "V = (Wᵀ Ψ⁻¹ W + I)⁻¹ mⱼ = V Wᵀ Ψ⁻¹ (xⱼ − μ)",
        "hⱼ = 𝒩(xⱼ | μ, Ψ + W Wᵀ)",
        "𝔼[zⱼ] = mⱼ 𝔼[zⱼ zⱼᵀ] = V + mⱼ mⱼᵀ",
        "W̃⁽ⁱ⁺¹⁾ = (∑ⱼ xⱼ 𝔼[z̃ⱼ]ᵀ)(∑ⱼ 𝔼[z̃ⱼ z̃ⱼᵀ])⁻¹ where W̃ = [μ W]",
        "𝔼[z̃ⱼ] = (1, 𝔼[zⱼ]ᵀ)ᵀ 𝔼[z̃ⱼ z̃ⱼᵀ] = [1, 𝔼[zⱼ]ᵀ; 𝔼[zⱼ], 𝔼[zⱼ zⱼᵀ]]",
        "[(xⱼᵣ − μᵣ⁽ⁱ⁺¹⁾)² − 2(xⱼᵣ − μᵣ⁽ⁱ⁺¹⁾) 𝔼[zⱼ]ᵀ Wᵣ⁽ⁱ⁺¹⁾ + (Wᵣ⁽ⁱ⁺¹⁾)ᵀ 𝔼[zⱼ zⱼᵀ] Wᵣ⁽ⁱ⁺¹⁾]",
    )
    rng = np.random.default_rng(0)
    x, mu, W, psi = (
        rng.normal(size=(30, 5)),
        rng.normal(size=5),
        rng.normal(size=(5, 2)),
        rng.gamma(3, size=5),
    )
    old, Psi = {"mu": mu, "W": W, "psi": psi}, np.diag(psi)
    V = inv(W.T @ inv(Psi) @ W + np.eye(2))
    m = (x - mu) @ (V @ W.T @ inv(Psi)).T
    L = stats.multivariate_normal(mu, Psi + W @ W.T).logpdf(x).sum()
    E_zz = V + m[:, :, None] * m[:, None]
    second = sum(np.block([[np.ones((1, 1)), m[j, None]], [m[j, :, None], E_zz[j]]]) for j in range(30))
    stacked = x.T @ np.column_stack([np.ones(30), m]) @ inv(second)
    mu, W = stacked[:, 0], stacked[:, 1:]
    psi = ((x - mu) ** 2 - 2 * (x - mu) * (m @ W.T) + np.einsum("ra,jab,rb->jr", W, E_zz, W)).mean(0)
    assert_one_iteration("factor_analysis", {"x": x}, old, L, mu=mu, W=W, psi=psi)


def test_a_hidden_markov_model_by_the_scaled_recursions():
    printed(
        "hmm_categorical",
        "c₁ = ∑ₖ startₖ B[k,x₁] α̂₁ₖ = startₖ B[k,x₁]/c₁",
        "cₜ = ∑ₖ B[k,xₜ] ∑ₗ α̂ₜ₋₁,ₗ Aₗₖ",
        "α̂ₜₖ = (1/cₜ) B[k,xₜ] ∑ₗ α̂ₜ₋₁,ₗ Aₗₖ",
        "β̂[T,k] = 1 β̂ₜ₋₁,ₖ = (1/cₜ) ∑ₗ Aₖₗ B[l,xₜ] β̂ₜₗ",
        "γₜₖ = α̂ₜₖ β̂ₜₖ ξₜₖₗ = α̂ₜ₋₁,ₖ Aₖₗ B[l,xₜ] β̂ₜₗ/cₜ",
        "Aₖₗ⁽ⁱ⁺¹⁾ = ∑ₜ₌₂ᵀ ξₜₖₗ / ∑ₜ₌₂ᵀ γₜ₋₁,ₖ Bₖᵥ⁽ⁱ⁺¹⁾ = ∑[t: xₜ = v] γₜₖ / ∑ₜ γₜₖ",
    )
    rng, T = np.random.default_rng(0), 2000  # the unscaled variables would underflow
    x, start, A, B = (
        rng.integers(4, size=T),
        *(rng.dirichlet([2] * k, n) for k, n in ((3, None), (3, 3), (4, 3))),
    )
    alpha, beta, c = np.zeros((T, 3)), np.ones((T, 3)), np.zeros(T)
    for t in range(T):
        alpha[t] = B[:, x[t]] * (alpha[t - 1] @ A if t else start)
        c[t] = alpha[t].sum()
        alpha[t] /= c[t]
    for t in range(T - 1, 0, -1):
        beta[t - 1] = A @ (B[:, x[t]] * beta[t]) / c[t]
    gamma = alpha * beta
    xi = sum(alpha[t - 1, :, None] * A * B[:, x[t]] * beta[t] / c[t] for t in range(1, T))
    emissions = np.column_stack([gamma[x == v].sum(0) / gamma.sum(0) for v in range(4)])
    new = {"start": gamma[0], "A": xi / gamma[:-1].sum(0)[:, None], "B": emissions}
    assert_one_iteration(
        "hmm_categorical", {"x": x}, {"start": start, "A": A, "B": B}, np.log(c).sum(), **new
    )


def test_a_linear_dynamical_system():
    printed(
        "linear_dynamical_system",
        "a₁ = 0 Π₁ = Q aₜ = A fₜ₋₁",
        "Sₜ = R + C Πₜ Cᵀ Kₜ = Πₜ Cᵀ Sₜ⁻¹ fₜ = aₜ + Kₜ (yₜ − C aₜ) Fₜ = Πₜ − Kₜ C Πₜ",
        "Jₜ = Fₜ Aᵀ Πₜ₊₁⁻¹",
        "Vₜ = Fₜ + Jₜ (Vₜ₊₁ − Πₜ₊₁) Jₜᵀ",
        "𝔼[xₜ xₜ₋₁ᵀ] = μₜ μₜ₋₁ᵀ + Vₜ Jₜ₋₁ᵀ",
        "L(θ⁽ⁱ⁾) = ∑ₜ log 𝒩(yₜ | C aₜ, Sₜ)",
        "A⁽ⁱ⁺¹⁾ 𝔼[xₜ₋₁ xₜ₋₁ᵀ](A⁽ⁱ⁺¹⁾)ᵀ] + 𝔼[x₁ x₁ᵀ]",
        "R⁽ⁱ⁺¹⁾ = (1/T) ∑ₜ [yₜ yₜᵀ − C⁽ⁱ⁺¹⁾ 𝔼[xₜ] yₜᵀ",
    )
    rng, T = np.random.default_rng(0), 25
    y, A, C = rng.normal(size=(T, 3)), rng.normal(size=(2, 2)) / 2, rng.normal(size=(3, 2))
    Q, R = np.eye(2) + 0.3, np.eye(3) + 0.2
    old, a, Pi, f, F, L = {"A": A, "C": C, "Q": Q, "R": R}, {}, {}, {}, {}, 0
    for t in range(T):
        a[t], Pi[t] = (A @ f[t - 1], Q + A @ F[t - 1] @ A.T) if t else (np.zeros(2), Q)
        S = R + C @ Pi[t] @ C.T
        K = Pi[t] @ C.T @ inv(S)
        f[t], F[t] = a[t] + K @ (y[t] - C @ a[t]), Pi[t] - K @ C @ Pi[t]
        L += stats.multivariate_normal.logpdf(y[t], C @ a[t], S)
    mu, V, J = {T - 1: f[T - 1]}, {T - 1: F[T - 1]}, {}
    for t in range(T - 2, -1, -1):
        J[t] = F[t] @ A.T @ inv(Pi[t + 1])
        mu[t], V[t] = f[t] + J[t] @ (mu[t + 1] - a[t + 1]), F[t] + J[t] @ (V[t + 1] - Pi[t + 1]) @ J[t].T
    E_xx = [V[t] + np.outer(mu[t], mu[t]) for t in range(T)]
    across = sum(np.outer(mu[t], mu[t - 1]) + V[t] @ J[t - 1].T for t in range(1, T))
    yx = sum(np.outer(y[t], mu[t]) for t in range(T))
    A, C = across @ inv(sum(E_xx[:-1])), yx @ inv(sum(E_xx))
    Q = (sum(E_xx[1:]) - across @ A.T - A @ across.T + A @ sum(E_xx[:-1]) @ A.T + E_xx[0]) / T
    R = (y.T @ y - C @ yx.T - yx @ C.T + C @ sum(E_xx) @ C.T) / T
    assert_one_iteration("linear_dynamical_system", {"y": y}, old, L, A=A, C=C, Q=Q, R=R)


def test_random_slopes():
    printed(
        "random_slopes",
        "V_g = (Ψ⁻¹ + (1/σ²) ∑[j: groupⱼ = g] x̃ⱼ x̃ⱼᵀ)⁻¹",
        "m_g = V_g (1/σ²) ∑[j: groupⱼ = g] (yⱼ − b₀ − b₁ xⱼ) x̃ⱼ",
        "h_g = 2π 𝒩(m_g | 0, Ψ) √|V_g|",
        "𝒩(yⱼ | b₀ + m[g,0] + xⱼ (b₁ + m[g,1]), σ²)",
        "(∑ⱼ x̃ⱼ x̃ⱼᵀ)⁻¹ ∑ⱼ [yⱼ − 𝔼[u[groupⱼ,0]] − 𝔼[u[groupⱼ,1]] xⱼ] x̃ⱼ",
        "𝔼[u[groupⱼ]]ᵀ x̃ⱼ + x̃ⱼᵀ 𝔼[u[groupⱼ] u[groupⱼ]ᵀ] x̃ⱼ]",
    )
    (x, y), group = np.random.default_rng(0).normal(size=(2, 24)), np.arange(24) % 5
    b, Psi, sigma2, X = np.array([0.2, -0.4]), np.eye(2) + 0.4, 0.7, np.column_stack([np.ones(24), x])
    old, m, E_uu, L = {"b0": b[0], "b1": b[1], "Psi": Psi, "sigma2": sigma2}, [], [], 0
    for rows in (group == g for g in range(5)):
        V = inv(inv(Psi) + X[rows].T @ X[rows] / sigma2)
        m.append(V @ X[rows].T @ (y - X @ b)[rows] / sigma2)
        E_uu.append(V + np.outer(m[-1], m[-1]))
        L += np.log(2 * np.pi * stats.multivariate_normal.pdf(m[-1], cov=Psi) * det(V) ** 0.5)
        L += stats.norm.logpdf(y[rows], X[rows] @ (b + m[-1]), sigma2**0.5).sum()
    effects = (np.array(m)[group] * X).sum(1)
    b = inv(X.T @ X) @ X.T @ (y - effects)
    squares = (
        (y - X @ b) ** 2 - 2 * (y - X @ b) * effects + np.einsum("ja,jab,jb->j", X, np.array(E_uu)[group], X)
    )
    new = {"b0": b[0], "b1": b[1], "Psi": np.mean(E_uu, 0), "sigma2": squares.mean()}
    assert_one_iteration("random_slopes", {"x": x, "y": y, "group": group}, old, L, **new)


def test_tobit():
    printed(
        "tobit",
        "βⱼ = (rⱼ − mⱼ)/√(vⱼ) wⱼ = Φ(βⱼ)",
        "hⱼ = 𝒩(yⱼ | b₀ + xⱼᵀ b, σ²) if yⱼ > 0 hⱼ = wⱼ otherwise",
        "𝔼[uⱼ] = mⱼ − √(vⱼ) φ(βⱼ)/wⱼ otherwise",
        "𝔼[uⱼ²] = vⱼ + mⱼ² − √(vⱼ)(rⱼ + mⱼ) φ(βⱼ)/wⱼ otherwise",
        "b̃⁽ⁱ⁺¹⁾ = (∑ⱼ x̃ⱼ x̃ⱼᵀ)⁻¹ ∑ⱼ 𝔼[uⱼ] x̃ⱼ",
        "[(b₀⁽ⁱ⁺¹⁾ + xⱼᵀ b⁽ⁱ⁺¹⁾)² − 2 𝔼[uⱼ](b₀⁽ⁱ⁺¹⁾ + xⱼᵀ b⁽ⁱ⁺¹⁾) + 𝔼[uⱼ²]]",
    )
    rng = np.random.default_rng(0)
    x, y, old = (
        rng.normal(size=(30, 2)),
        np.maximum(rng.normal(size=30), 0),
        {"b0": 0.3, "b": [1, -1], "sigma2": 2},
    )
    m, v, X = 0.3 + x @ [1, -1], 2, np.column_stack([np.ones(30), x])
    w, phi = stats.norm.cdf(-m / v**0.5), stats.norm.pdf(-m / v**0.5)
    L = np.log(np.where(y > 0, stats.norm.pdf(y, m, v**0.5), w)).sum()
    E_u, E_u2 = (
        np.where(y > 0, y, m - v**0.5 * phi / w),
        np.where(y > 0, y**2, v + m**2 - v**0.5 * m * phi / w),
    )
    b = inv(X.T @ X) @ X.T @ E_u
    sigma2 = np.mean((X @ b) ** 2 - 2 * E_u * (X @ b) + E_u2)
    assert_one_iteration("tobit", {"x": x, "y": y}, old, L, b0=b[0], b=b[1:], sigma2=sigma2)


def test_a_normal_vector_with_missing_cells():
    printed(
        "mvn_missing",
        "xⱼₒ ∼ Normal(μₒ, Σₒₒ)",
        "𝔼[xⱼₘ | xⱼₒ] = μₘ + Σₘₒ Σₒₒ⁻¹ (xⱼₒ − μₒ) Cov(xⱼₘ | xⱼₒ) = Σₘₘ − Σₘₒ Σₒₒ⁻¹ Σₒₘ",
        "μ⁽ⁱ⁺¹⁾ = (1/n) ∑ⱼ 𝔼[xⱼ]",
        "{n μ⁽ⁱ⁺¹⁾ (μ⁽ⁱ⁺¹⁾)ᵀ + ∑ⱼ [𝔼[xⱼ xⱼᵀ] − 𝔼[xⱼ](μ⁽ⁱ⁺¹⁾)ᵀ − μ⁽ⁱ⁺¹⁾ 𝔼[xⱼ]ᵀ]}",
    )
    rng = np.random.default_rng(0)
    x, mu, Sigma = rng.normal(size=(20, 4)), rng.normal(size=4), np.eye(4) + 0.5
    x[:, 1:][rng.random((20, 3)) < 0.3] = np.nan
    old, E_x, E_xx, L = {"mu": mu, "Sigma": Sigma}, x.copy(), np.zeros((4, 4)), 0
    for j, (o, m) in enumerate(zip(~np.isnan(x), np.isnan(x), strict=True)):
        L += stats.multivariate_normal.logpdf(x[j, o], mu[o], Sigma[o][:, o])
        E_x[j, m] = mu[m] + Sigma[m][:, o] @ inv(Sigma[o][:, o]) @ (x[j, o] - mu[o])
        E_xx += np.outer(E_x[j], E_x[j])
        E_xx[np.ix_(m, m)] += Sigma[m][:, m] - Sigma[m][:, o] @ inv(Sigma[o][:, o]) @ Sigma[o][:, m]
    mu = E_x.mean(0)
    Sigma = (20 * np.outer(mu, mu) + E_xx - np.outer(E_x.sum(0), mu) - np.outer(mu, E_x.sum(0))) / 20
    assert_one_iteration("mvn_missing", {"x": x}, old, L, mu=mu, Sigma=Sigma)


def test_student_t():
    printed(
        "student_t",
        "aⱼ = (ν + 1)/2 bⱼ = ν/2 + (xⱼ − μ)²/(2σ²)",
        "hⱼ = Γ(aⱼ) ν^(ν/2) / (√(2π σ²) Γ(ν/2) · 2^(ν/2) bⱼ^aⱼ)",
        "𝔼[uⱼ] = aⱼ/bⱼ 𝔼[log uⱼ] = ψ(aⱼ) − log bⱼ",
        "μ⁽ⁱ⁺¹⁾ = ∑ⱼ 𝔼[uⱼ] xⱼ / ∑ⱼ 𝔼[uⱼ] (σ²)⁽ⁱ⁺¹⁾ = (1/n) ∑ⱼ 𝔼[uⱼ](xⱼ − μ⁽ⁱ⁺¹⁾)²",
        "n log(ν/2) − n ψ(ν/2) + ∑ⱼ [𝔼[log uⱼ] − 𝔼[uⱼ]] + n = 0",
    )
    x, old = np.random.default_rng(0).standard_t(3, 40), {"mu": 0.5, "sigma2": 2, "nu": 6}
    a, b = 7 / 2, 3 + (x - 0.5) ** 2 / 4
    L = np.log(special.gamma(a) * 6**3 / (np.sqrt(4 * np.pi) * special.gamma(3) * 2**3 * b**a)).sum()
    E_u, E_log_u = a / b, special.digamma(a) - np.log(b)
    mu = E_u @ x / E_u.sum()
    nu = optimize.brentq(lambda v: np.log(v / 2) - special.digamma(v / 2) + np.mean(E_log_u - E_u) + 1, 1, 99)
    assert_one_iteration("student_t", {"x": x}, old, L, mu=mu, sigma2=np.mean(E_u * (x - mu) ** 2), nu=nu)


def test_item_response():
    printed(
        "irt_2pl",
        "𝒩(abilityⱼ | 0, 1) × ∏ᵢ Bernoulli(xⱼᵢ | sigmoid(bᵢ + aᵢ abilityⱼ))",
        "∑ⱼ [𝔼[abilityⱼ] xⱼᵢ − 𝔼[abilityⱼ sigmoid(bᵢ + aᵢ abilityⱼ)]] = 0",
        "∑ⱼ [xⱼᵢ − 𝔼[sigmoid(bᵢ + aᵢ abilityⱼ)]] = 0",
    )
    x, old = np.random.default_rng(0).integers(0, 2, (30, 3)), {"a": [1, 0.5, 0.8], "b": [0, 0.3, -0.4]}
    u, du = np.linspace(-9, 9, 181, retstep=True)
    p = special.expit(old["b"] + np.outer(u, old["a"]))
    f = stats.norm.pdf(u) * stats.bernoulli.pmf(x[:, None], p).prod(axis=2)
    posterior = f / f.sum(axis=1, keepdims=True)

    def equations(ab, i):
        return (posterior * (x[:, [i]] - special.expit(ab[1] + ab[0] * u))).sum(axis=0) @ np.c_[u, u**0]

    a, b = np.transpose([optimize.fsolve(equations, [1, 0], i, xtol=1e-11) for i in range(3)])
    assert_one_iteration("irt_2pl", {"x": x}, old, np.log(f.sum(axis=1) * du).sum(), a=a, b=b)


def test_a_truncated_normal():
    spec = """
data  y[n], low[n]: real
param mu: real
param sigma: positive
for j in range(n):
    y[j] ~ Normal(mu, sd=sigma) given y[j] > low[j]
"""
    printed(
        spec,
        "mⱼ = (1−κⱼ)/κⱼ",
        "ωⱼₖ = 𝕀(κⱼ < 1)(𝕀(k = 0) − 𝕀(k = 1) κⱼ) / (1−κⱼ)",
        "𝔼[ỹⱼ | oⱼ = k] = Mⱼₖ + √(vⱼₖ) φ(αⱼₖ)/wⱼₖ",
        "𝔼[ỹⱼ² | oⱼ = k] = vⱼₖ + Mⱼₖ² + √(vⱼₖ)(lⱼₖ + Mⱼₖ) φ(αⱼₖ)/wⱼₖ",
        "μ⁽ⁱ⁺¹⁾ = ∑ⱼ [yⱼ + mⱼ 𝔼[ỹⱼ]] / (n + ∑ⱼ mⱼ)",
    )
    rng = np.random.default_rng(0)
    low = rng.normal(size=20)
    y, M, sd = low + rng.exponential(size=20), 0.4, 1.5
    kappa, phi = stats.norm.sf((low - M) / sd), stats.norm.pdf((low - M) / sd)
    m, omega_0, omega_1 = (1 - kappa) / kappa, 1 / (1 - kappa), -kappa / (1 - kappa)
    E_y = omega_0 * M + omega_1 * (M + sd * phi / kappa)
    E_y2 = omega_0 * (sd**2 + M**2) + omega_1 * (sd**2 + M**2 + sd * (low + M) * phi / kappa)
    mu = np.sum(y + m * E_y) / np.sum(1 + m)
    sigma = np.sqrt(np.sum((y - mu) ** 2 + m * (mu**2 - 2 * mu * E_y + E_y2)) / np.sum(1 + m))
    L = np.sum(stats.norm.logpdf(y, M, sd) - np.log(kappa))
    assert_one_iteration(spec, {"y": y, "low": low}, {"mu": M, "sigma": sd}, L, mu=mu, sigma=sigma)


def test_a_tree():
    spec = """
size   K = 2
data   parent[N]: category(N)
data   x[N]: real
latent z[N]: category(K)
param  start, A[K]: simplex(K)
param  mu[K]: real
for v in range(N):
    if parent[v] == v:
        z[v] ~ Categorical(start)
    else:
        z[v] ~ Categorical(A[z[parent[v]]])
    x[v] ~ Normal(mu[z[v]], var=1)
"""
    printed(
        spec,
        "βᵥₖ = bᵥₖ ∏[n: parentₙ = v, n ≠ v] mₙₖ",
        "mᵥₗ = ∑ₕ Aₗₕ βᵥₕ",
        "b[parentᵥ,l] α[parentᵥ,l] × ∏[n: parentₙ = parentᵥ, parentᵥ ≠ n, n ≠ v] mₙₗ",
        "αᵥₖ = startₖ if parentᵥ = v else ∑ₕ Aₕₖ oᵥₕ",
        "Aₖₗ βᵥₗ oᵥₖ / ∑ₕ βᵥₕ αᵥₕ",
        "Aₖₗ⁽ⁱ⁺¹⁾ = ∑[v: parentᵥ ≠ v] ξᵥₖₗ / ∑[v: parentᵥ ≠ v] γ[parentᵥ,k]",
    )
    parent, n, x = np.array([0, 0, 0, 1, 1, 2, 5]), np.arange(7), np.random.default_rng(0).normal(size=7)
    start, A, mu = np.array([0.3, 0.7]), np.array([[0.8, 0.2], [0.4, 0.6]]), np.array([-1, 0.5])
    b = stats.norm.pdf(x[:, None], mu)
    beta, m, o, alpha = np.ones((4, 7, 2))
    for v in n[::-1]:
        beta[v] = b[v] * m[(parent == v) & (n != v)].prod(axis=0)
        m[v] = A @ beta[v]
    for v, up in enumerate(parent):
        o[v] = b[up] * alpha[up] * m[(parent == up) & (up != n) & (n != v)].prod(axis=0)
        alpha[v] = start if up == v else o[v] @ A
    whole = beta[0] @ alpha[0]
    gamma, xi = beta * alpha / whole, A * beta[:, None] * o[:, :, None] / whole
    new = {
        "start": gamma[0],
        "A": xi[1:].sum(axis=0) / gamma[parent[1:]].sum(axis=0)[:, None],
        "mu": x @ gamma / gamma.sum(axis=0),
    }
    assert_one_iteration(
        spec, {"parent": parent, "x": x}, {"start": start, "A": A, "mu": mu}, np.log(whole), **new
    )


def test_a_normal_chain_of_the_second_order():
    spec = """
data   y[T]: real
latent x[T]: real
param  a, b: real
for t in range(T):
    if t < 2:
        x[t] ~ Normal(0, var=1)
    else:
        x[t] ~ Normal(a * x[t-1] + b * x[t-2], var=1)
    y[t] ~ Normal(x[t], var=1)
"""
    printed(
        spec,
        "∂/∂u [log ∏ₜ fₜ(x)] = η − Λ u V = Λ⁻¹ m = V η",
        "∂/∂xⱼ [log ∏ₜ fₜ(x)] = yⱼ − xⱼ + 𝕀(j ≤ T − 2) b (xⱼ₊₂ − b xⱼ − a xⱼ₊₁) + 𝕀(j ≥ 2) 𝕀(j ≤ T − 1)"
        " a × (xⱼ₊₁ − a xⱼ − b xⱼ₋₁) − 𝕀(j ≤ 2) xⱼ − 𝕀(j ≥ 3)(xⱼ − a xⱼ₋₁ − b xⱼ₋₂)",
        "b̃⁽ⁱ⁺¹⁾ = (∑ₜ₌₃ᵀ 𝔼[x̃ₜ x̃ₜᵀ])⁻¹ ∑ₜ₌₃ᵀ 𝔼[xₜ x̃ₜ]",
    )
    y, a, b = np.random.default_rng(0).normal(size=8), 0.6, -0.3

    def gradient(x):
        e = np.r_[0, 0, x[2:] - a * x[1:-1] - b * x[:-2], 0, 0]
        return y - x + a * e[1:-1] + b * e[2:] - (np.arange(8) < 2) * x - e[:-2]

    eta = gradient(np.zeros(8))
    V = inv([eta - gradient(unit) for unit in np.eye(8)])
    m = V @ eta
    log_f = stats.norm.logpdf(np.r_[y - m, m[:2], m[2:] - a * m[1:-1] - b * m[:-2]]).sum()
    S = sum((V + np.outer(m, m))[np.ix_(*[[t, t - 1, t - 2]] * 2)] for t in range(2, 8))
    new = inv(S[1:, 1:]) @ S[0, 1:]
    L = log_f + np.log(det(2 * np.pi * V)) / 2
    assert_one_iteration(spec, {"y": y}, {"a": a, "b": b}, L, a=new[0], b=new[1])


def test_an_ordinal_outcome_beside_a_latent_is_printed():
    printed("graded_response", "Entries of cuts that would cross are tied")
