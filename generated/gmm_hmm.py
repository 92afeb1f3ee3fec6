"""EM as symem prints it, for one sequence and complete data. Indices count from 0."""

import numpy as np

logsumexp = np.logaddexp.reduce


@np.errstate(all="ignore")  # log 0 is -inf, and a case of probability 0 may have no value
def e_step(x, start, A, w, mu, sigma2):
    T, d, K, M = len(x), x.shape[1], len(start), w.shape[1]

    def log_normal(x, mu, sigma2):
        return -(x - mu) ** 2 / (2 * sigma2) - 0.5 * np.log(2 * np.pi * sigma2)

    log_f = np.full((T, K, M), -np.inf)
    for t, k, m in np.ndindex(T, K, M):
        log_f[t, k, m] = (np.log(w[k, m])
            + sum(log_normal(x[t, i], mu[k, m, i], sigma2[k, m, i]) for i in range(d)))
    log_b = np.full((T, K), -np.inf)
    for t, k in np.ndindex(T, K):
        log_b[t, k] = logsumexp([log_f[t, k, m] for m in range(M)])
    log_alpha = np.full((T, K), -np.inf)
    for k in range(K):
        log_alpha[0, k] = np.log(start[k]) + log_b[0, k]
    for t in range(1, T):
        for k in range(K):
            log_alpha[t, k] = (log_b[t, k]
                + logsumexp([log_alpha[t - 1, l] + np.log(A[l, k]) for l in range(K)]))
    log_beta = np.full((T, K), -np.inf)
    for k in range(K):
        log_beta[T - 1, k] = 0
    for t in range(T - 1, 0, -1):
        for k in range(K):
            log_beta[t - 1, k] = logsumexp([np.log(A[k, l]) + log_b[t, l] + log_beta[t, l] for l in range(K)])
    gamma = np.zeros((T, K))
    for t, k in np.ndindex(T, K):
        gamma[t, k] = np.exp(log_alpha[t, k] + log_beta[t, k]
            - logsumexp([log_alpha[T - 1, l] for l in range(K)]))
    xi = np.zeros((T, K, K))
    for t in range(1, T):
        for k, l in np.ndindex(K, K):
            xi[t, k, l] = np.exp(log_alpha[t - 1, k] + np.log(A[k, l]) + log_b[t, l] + log_beta[t, l]
                - logsumexp([log_alpha[T - 1, v] for v in range(K)]))
    gamma_ = np.zeros((T, K, M))
    for t, k, m in np.ndindex(T, K, M):
        gamma_[t, k, m] = (gamma[t, k]
            * np.exp(log_f[t, k, m] - logsumexp([log_f[t, k, h] for h in range(M)])) if gamma[t, k] != 0
            else 0)
    L = logsumexp([log_alpha[T - 1, k] for k in range(K)])
    return gamma, xi, gamma_, L


def m_step(x, gamma, xi, gamma_):
    T, d, K, M = len(x), x.shape[1], gamma.shape[1], gamma_.shape[2]
    N = np.zeros((K, M))
    for k, m in np.ndindex(K, M):
        N[k, m] = sum(gamma_[t, k, m] for t in range(T))
    start = np.array([gamma[0, k] for k in range(K)])
    A = np.zeros((K, K))
    for k, l in np.ndindex(K, K):
        A[k, l] = sum(xi[t, k, l] for t in range(1, T)) / sum(gamma[t - 1, k] for t in range(1, T))
    w = np.zeros((K, M))
    for k, m in np.ndindex(K, M):
        w[k, m] = N[k, m] / sum(gamma[t, k] for t in range(T))
    mu = np.zeros((K, M, d))
    for k, m in np.ndindex(K, M):
        mu[k, m] = 1 / N[k, m] * sum(gamma_[t, k, m] * x[t] for t in range(T))
    sigma2 = np.zeros((K, M, d))
    for k, m, i in np.ndindex(K, M, d):
        sigma2[k, m, i] = 1 / N[k, m] * sum(gamma_[t, k, m] * (x[t, i] - mu[k, m, i]) ** 2 for t in range(T))
    return start, A, w, mu, sigma2


def fit(data, init, max_iter=100, tol=1e-8):
    data = {k: v.toarray() if hasattr(v, "toarray") else v for k, v in data.items()}  # sparse to dense
    x = np.asarray_chkfinite(data["x"], float)
    start, A, w, mu, sigma2 = (np.array(init[key], float) for key in ("start", "A", "w", "mu", "sigma2"))
    history = []
    while True:
        gamma, xi, gamma_, L = e_step(x, start, A, w, mu, sigma2)
        history.append(L)
        if len(history) > max_iter or (tol > 0 and len(history) > 1 and L - history[-2] < tol * len(x)):
            return {"start": start, "A": A, "w": w, "mu": mu, "sigma2": sigma2}, np.array(history)
        start, A, w, mu, sigma2 = m_step(x, gamma, xi, gamma_)
