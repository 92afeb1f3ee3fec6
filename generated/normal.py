"""EM as symem prints it, for one sequence and complete data. Indices count from 0."""

import numpy as np


@np.errstate(all="ignore")  # log 0 is -inf, and a case of probability 0 may have no value
def e_step(x, mu, sigma2):
    n = len(x)
    L = -1 / (2 * sigma2) * sum((x[j] - mu) ** 2 for j in range(n)) - n / 2 * np.log(2 * np.pi * sigma2)
    return L


def m_step(x):
    n = len(x)
    mu = 1 / n * sum(x[j] for j in range(n))
    sigma2 = 1 / n * sum((x[j] - mu) ** 2 for j in range(n))
    return mu, sigma2


def fit(data, init, max_iter=100, tol=1e-8):
    x = np.asarray_chkfinite(data["x"], float)
    mu, sigma2 = (np.array(init[key], float) for key in ("mu", "sigma2"))
    history = []
    while True:
        L = e_step(x, mu, sigma2)
        history.append(L)
        if len(history) > max_iter or (tol > 0 and len(history) > 1 and L - history[-2] < tol * len(x)):
            return {"mu": mu, "sigma2": sigma2}, np.array(history)
        mu, sigma2 = m_step(x)
