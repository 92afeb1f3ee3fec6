"""EM as symem prints it, for one sequence and complete data. Indices count from 0."""

import numpy as np

logsumexp = np.logaddexp.reduce


@np.errstate(all="ignore")  # log 0 is -inf, and a case of probability 0 may have no value
def e_step(x, start, A, B):
    T, K = len(x), len(start)
    log_alpha = np.full((T, K), -np.inf)
    for k in range(K):
        log_alpha[0, k] = np.log(start[k]) + np.log(B[k, x[0]])
    for t in range(1, T):
        for k in range(K):
            log_alpha[t, k] = (np.log(B[k, x[t]])
                + logsumexp([log_alpha[t - 1, l] + np.log(A[l, k]) for l in range(K)]))
    log_beta = np.full((T, K), -np.inf)
    for k in range(K):
        log_beta[T - 1, k] = 0
    for t in range(T - 1, 0, -1):
        for k in range(K):
            log_beta[t - 1, k] = logsumexp([np.log(A[k, l]) + np.log(B[l, x[t]]) + log_beta[t, l]
                for l in range(K)])
    gamma = np.zeros((T, K))
    for t, k in np.ndindex(T, K):
        gamma[t, k] = np.exp(log_alpha[t, k] + log_beta[t, k]
            - logsumexp([log_alpha[T - 1, l] for l in range(K)]))
    xi = np.zeros((T, K, K))
    for t in range(1, T):
        for k, l in np.ndindex(K, K):
            xi[t, k, l] = np.exp(log_alpha[t - 1, k] + np.log(A[k, l]) + np.log(B[l, x[t]]) + log_beta[t, l]
                - logsumexp([log_alpha[T - 1, m] for m in range(K)]))
    L = logsumexp([log_alpha[T - 1, k] for k in range(K)])
    return gamma, xi, L


def m_step(x, gamma, xi, V):
    T, K = len(x), gamma.shape[1]
    start = np.array([gamma[0, k] for k in range(K)])
    A = np.zeros((K, K))
    for k, l in np.ndindex(K, K):
        A[k, l] = sum(xi[t, k, l] for t in range(1, T)) / sum(gamma[t - 1, k] for t in range(1, T))
    B = np.zeros((K, V))
    for k, v in np.ndindex(K, V):
        B[k, v] = np.sum([gamma[t, k] for t in np.flatnonzero(x == v)]) / sum(gamma[t, k] for t in range(T))
    return start, A, B


def fit(data, init, max_iter=100, tol=1e-8):
    x = np.asarray_chkfinite(data["x"], float).astype(int)
    start, A, B = (np.array(init[key], float) for key in ("start", "A", "B"))
    V = B.shape[1]
    assert x.min() >= 0, "codes count from 0, and none may be missing"
    history = []
    while True:
        gamma, xi, L = e_step(x, start, A, B)
        history.append(L)
        if len(history) > max_iter or (tol > 0 and len(history) > 1 and L - history[-2] < tol * len(x)):
            return {"start": start, "A": A, "B": B}, np.array(history)
        start, A, B = m_step(x, gamma, xi, V)
