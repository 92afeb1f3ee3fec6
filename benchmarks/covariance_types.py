"""The search over 14 covariance types and K = 1..9 against R's Mclust, on 10,000 rows, in seconds.

Each is a whole command that reads the same file. It needs Rscript, with mclust, on the PATH.
"""

import json
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import chosen, interleaved, print_table

ROWS = 10_000
MCLUST = """suppressMessages(library(mclust)); set.seed(1)
fit <- Mclust(read.csv(commandArgs(TRUE)[1]), G = 1:9, verbose = FALSE)
cat(fit$modelName, fit$G, -fit$bic)"""


def clusters(columns, count):
    rng = np.random.default_rng(0)
    label = rng.integers(count, size=ROWS)
    means, roots = 3 * rng.normal(size=(count, columns)), rng.normal(size=(count, columns, columns))
    return means[label] + np.einsum("jab,jb->ja", roots[label], rng.normal(size=(ROWS, columns)))


def race(columns, count):
    run = partial(subprocess.check_output, text=True, stderr=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as folder:
        path, header = Path(folder, "rows.csv"), ",".join(f"x{column}" for column in range(columns))
        np.savetxt(path, clusters(columns, count), "%.6f", ",", header=header, comments="")
        calls = {
            "symem": partial(run, ["symem", "select", "mclust", path, "--size", "K=1..9", "--json"]),
            "R": partial(run, ["Rscript", "-e", MCLUST, path]),
        }
        times, printed = interleaved(calls, 2)
    found = json.loads(printed["symem"])
    best = found["candidates"][found["best"]["bic"]]
    ours = f"{best['spec']} {best['sizes']['K']} {best['bic']:.1f}"
    return [times["symem"], times["R"], times["R"] / times["symem"], ours, printed["R"]]


def main(words):
    if not shutil.which("Rscript"):
        print("Skipped: Rscript is not on the PATH.\n")
        return
    shapes = {f"d = {columns}, {count} clusters": (columns, count) for columns, count in ((2, 3), (6, 5))}
    rows = [[name, *race(*shape)] for name, shape in chosen(shapes, words).items()]
    print_table(["", "symem", "Mclust", "ratio", "symem's best and BIC", "Mclust's"], rows)
