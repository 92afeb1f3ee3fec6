"""Whole default fits against the R package that specialises in each model, in seconds.

Both sides have the simulated data in memory, and count at the faster of two rounds. The gain is symem's
log-likelihood less R's. It needs Rscript on the PATH, with mclust, poLCA, mirt, depmixS4, pscl and lme4.
"""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import chosen, interleaved, print_table

import symem

TIMED = """suppressMessages(library({package})); d <- read.csv(commandArgs(TRUE)[1]); best <- Inf
for (round in 1:2) {{
  set.seed(1); best <- min(best, system.time(capture.output(fit <- {call}))[["elapsed"]])
}}
cat(best, format(as.numeric({loglik}), digits = 15))"""
ZERO_INFLATED = """
data   y[n]: count
data   x[n]: real
latent zero[n]: binary
param  a0, a1, b0, b1: real
for j in range(n):
    zero[j] ~ Bernoulli(sigmoid(a0 + a1 * x[j]))
    if zero[j]:
        y[j] ~ Point(0)
    else:
        y[j] ~ Poisson(exp(b0 + b1 * x[j]))
"""


def table(cells):
    return pd.DataFrame(cells).add_prefix("x")


def mixture(rng, rows):
    x = 3 * rng.normal(size=(3, 3))[rng.integers(3, size=rows)] + rng.normal(size=(rows, 3))
    return symem.load("gmm"), table(x), {"K": 3}, "mclust", 'Mclust(d, 3, "VVV", verbose = FALSE)'


def classes(rng, rows):
    x = rng.random((rows, 16)) < rng.uniform(0.1, 0.9, (3, 16))[rng.integers(3, size=rows)]
    call = "poLCA(as.matrix(d + 1) ~ 1, d + 1, nclass = 3, calc.se = FALSE, verbose = FALSE)"
    return symem.load("latent_class"), table(1 * x), {"K": 3}, "poLCA", call


def items(rng, rows):
    odds = rng.normal(size=(rows, 1)) * rng.uniform(0.7, 2, 30) + rng.normal(size=30)
    x = 1 * (odds > rng.logistic(size=odds.shape))
    return symem.load("irt_2pl"), table(x), {}, "mirt", "mirt(d, 1, verbose = FALSE)"


def chain(rng, rows):
    x = 2.5 * (np.cumsum(rng.random(rows) < 0.1) % 3) + rng.normal(size=rows)
    call = "fit(depmix(x0 ~ 1, d, nstates = 3), verbose = FALSE)"
    return symem.load("hmm_gaussian"), table(x), {"K": 3}, "depmixS4", call


def zero_inflated(rng, rows):
    x = rng.normal(size=rows)
    y = rng.poisson(np.exp(1 + 0.4 * x)) * (rng.logistic(size=rows) > x - 1)
    return symem.parse(ZERO_INFLATED), pd.DataFrame({"y": y, "x": x}), {}, "pscl", "zeroinfl(y ~ x, d)"


def slopes(rng, rows):
    group, x = np.arange(rows) // 10, np.arange(rows) % 10
    effects = rng.normal(size=(rows // 10, 2))[group]
    y = 1 + effects[:, 0] + (0.5 + 0.3 * effects[:, 1]) * x + rng.normal(size=rows)
    frame = pd.DataFrame({"y": y, "x": x, "group": group})
    return symem.load("random_slopes"), frame, {}, "lme4", "lmer(y ~ x + (x | group), d, REML = FALSE)"


def crossed(rng, rows):
    subject, item = rng.integers(rows // 25, size=rows), rng.integers(rows // 70, size=rows)
    y = rng.normal(size=rows)[subject] + 0.5 * rng.normal(size=rows)[item] + rng.normal(size=rows)
    frame = pd.DataFrame({"y": y, "subject": subject, "item": item})
    call = "lmer(y ~ (1 | subject) + (1 | item), d, REML = FALSE)"
    return symem.load("crossed_effects"), frame, {}, "lme4", call


ANALYSES = {
    "Gaussian mixture": (mixture, 200, 100_000),
    "latent classes": (classes, 1000, 100_000),
    "item response": (items, 500, 20_000),
    "hidden Markov model": (chain, 500, 30_000),
    "zero-inflated Poisson": (zero_inflated, 1000, 200_000),
    "random slopes": (slopes, 200, 100_000),
    "crossed effects": (crossed, 1000, 70_000),
}


def race(make, rows):
    model, frame, sizes, package, call = make(np.random.default_rng(0), rows)
    times, fits = interleaved({"symem": partial(model.fit, frame, sizes=sizes)}, 2)
    script = TIMED.format(
        package=package, call=call, loglik="fit$llik" if package == "poLCA" else "logLik(fit)"
    )
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "rows.csv"), index=False)
        printed = subprocess.check_output(
            ["Rscript", "-e", script, path], text=True, stderr=subprocess.DEVNULL
        )
    seconds, loglik = map(float, printed.split()[-2:])
    gain = f"{fits['symem'].loglik - loglik:.2f}"
    return [f"{rows:,}", package, seconds, times["symem"], seconds / times["symem"], gain]


def main(words):
    if not shutil.which("Rscript"):
        print("Skipped: Rscript is not on the PATH.\n")
        return
    rows = [
        [name, *race(make, count)]
        for name, (make, *counts) in chosen(ANALYSES, words).items()
        for count in counts
    ]
    print_table(["model", "rows", "package", "R", "symem", "ratio", "gain"], rows)
