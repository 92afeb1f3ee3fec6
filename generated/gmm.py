"""EM as symem prints it, for one sequence and complete data. Indices count from 0."""

import numpy as np

logsumexp = np.logaddexp.reduce


@np.errstate(all="ignore")  # log 0 is -inf, and a case of probability 0 may have no value
def e_step(x, w, mu, Sigma):
    n, d, K = len(x), x.shape[1], len(w)

    def log_normal(x, mu, Sigma):
        return (-0.5 * ((x - mu) @ np.linalg.inv(Sigma) @ (x - mu)) - d / 2 * np.log(2 * np.pi)
            - 0.5 * np.linalg.slogdet(Sigma)[1])

    log_f = np.full((n, K), -np.inf)
    for j, k in np.ndindex(n, K):
        log_f[j, k] = np.log(w[k]) + log_normal(x[j], mu[k], Sigma[k])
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
    Sigma = np.array([1 / N[k] * sum(gamma[j, k] * np.outer(x[j] - mu[k], x[j] - mu[k]) for j in range(n))
        for k in range(K)])
    return w, mu, Sigma


def fit(data, init, max_iter=100, tol=1e-8):
    data = {k: v.toarray() if hasattr(v, "toarray") else v for k, v in data.items()}  # sparse to dense
    x = np.asarray_chkfinite(data["x"], float)
    w, mu, Sigma = (np.array(init[key], float) for key in ("w", "mu", "Sigma"))
    history = []
    while True:
        gamma, L = e_step(x, w, mu, Sigma)
        history.append(L)
        if len(history) > max_iter or (tol > 0 and len(history) > 1 and L - history[-2] < tol * len(x)):
            return {"w": w, "mu": mu, "Sigma": Sigma}, np.array(history)
        w, mu, Sigma = m_step(x, gamma)
