"""EM as symem prints it, for one sequence and complete data. Indices count from 0."""

import numpy as np

logsumexp = np.logaddexp.reduce


@np.errstate(all="ignore")  # log 0 is -inf, and a case of probability 0 may have no value
def e_step(x, w, mu, sigma2):
    n, K = len(x), len(w)

    def log_normal(x, mu, sigma2):
        return -(x - mu) ** 2 / (2 * sigma2) - 0.5 * np.log(2 * np.pi * sigma2)

    log_f = np.full((n, K), -np.inf)
    for j, k in np.ndindex(n, K):
        log_f[j, k] = np.log(w[k]) + log_normal(x[j], mu[k], sigma2[k])
    gamma = np.zeros((n, K))
    for j, k in np.ndindex(n, K):
        gamma[j, k] = np.exp(log_f[j, k] - logsumexp([log_f[j, l] for l in range(K)]))
    L = sum(logsumexp([log_f[j, k] for k in range(K)]) for j in range(n))
    return gamma, L


def m_step(x, gamma):
    n, K = len(x), gamma.shape[1]
    N = np.array([sum(gamma[j, k] for j in range(n)) for k in range(K)])
    w = np.array([N[k] / n for k in range(K)])
    mu = np.array([1 / N[k] * sum(gamma[j, k] * x[j] for j in range(n)) for k in range(K)])
    sigma2 = np.array([1 / N[k] * sum(gamma[j, k] * (x[j] - mu[k]) ** 2 for j in range(n)) for k in range(K)])
    return w, mu, sigma2


def fit(data, init, max_iter=100, tol=1e-8):
    x = np.asarray_chkfinite(data["x"], float)
    w, mu, sigma2 = (np.array(init[key], float) for key in ("w", "mu", "sigma2"))
    history = []
    while True:
        gamma, L = e_step(x, w, mu, sigma2)
        history.append(L)
        if len(history) > max_iter or (tol > 0 and len(history) > 1 and L - history[-2] < tol * len(x)):
            return {"w": w, "mu": mu, "sigma2": sigma2}, np.array(history)
        w, mu, sigma2 = m_step(x, gamma)
