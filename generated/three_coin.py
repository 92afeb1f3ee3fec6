"""EM as symem prints it, for one sequence and complete data. Indices count from 0."""

import numpy as np


@np.errstate(all="ignore")  # log 0 is -inf, and a case of probability 0 may have no value
def e_step(y, pi, p, q):
    n = len(y)
    gamma = np.array([pi * p ** y[j] * (1 - p) ** (1 - y[j])
        / (pi * p ** y[j] * (1 - p) ** (1 - y[j]) + (1 - pi) * q ** y[j] * (1 - q) ** (1 - y[j]))
        for j in range(n)])
    L = sum(np.log(pi * p ** y[j] * (1 - p) ** (1 - y[j]) + (1 - pi) * q ** y[j] * (1 - q) ** (1 - y[j]))
        for j in range(n))
    return gamma, L


def m_step(y, gamma):
    n = len(y)
    pi = 1 / n * sum(gamma[j] for j in range(n))
    p = sum(gamma[j] * y[j] for j in range(n)) / sum(gamma[j] for j in range(n))
    q = sum((1 - gamma[j]) * y[j] for j in range(n)) / sum(1 - gamma[j] for j in range(n))
    return pi, p, q


def fit(data, init, max_iter=100, tol=1e-8):
    y = np.asarray_chkfinite(data["y"], float).astype(int)
    pi, p, q = (np.array(init[key], float) for key in ("pi", "p", "q"))
    history = []
    while True:
        gamma, L = e_step(y, pi, p, q)
        history.append(L)
        if len(history) > max_iter or (tol > 0 and len(history) > 1 and L - history[-2] < tol * len(y)):
            return {"pi": pi, "p": p, "q": q}, np.array(history)
        pi, p, q = m_step(y, gamma)
