"""Reading and checking a large CSV, beside `pandas.read_csv`. A ratio is symem's time over pandas'."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import chosen, interleaved, print_table

import symem
from symem.data.binding import bind

ROWS = 1_000_000
ROUNDS = 9
MATRIX = """
data x[n, d]: real
param mu[d]: real
for j in range(n):
    x[j] ~ Normal(mu, var=1)
"""
GROUPS = """
data subject[n]: category(G)
data x[n], y[n]: real
param a[G], b: real
for j in range(n):
    y[j] ~ Normal(a[subject[j]] + b * x[j], var=1)
"""


def tables():
    """By name, a spec and a table for it."""
    rng = np.random.default_rng(10)
    numbers = pd.DataFrame(rng.normal(size=(ROWS, 8)), columns=list("abcdefgh"))
    groups = {
        "subject": np.char.add("s", rng.integers(1000, size=ROWS).astype(str)),
        "x": numbers.a,
        "y": numbers.b.where(rng.random(ROWS) > 0.1),
    }
    return {
        "8 columns of numbers": (MATRIX, numbers),
        "labels, numbers and gaps": (GROUPS, pd.DataFrame(groups)),
    }


def main(words):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, (spec, table) in chosen(tables(), words).items():
            table.to_csv(path := Path(folder, "table.csv"), index=False)
            calls = {
                "symem": partial(bind, symem.parse(spec).layout, path),
                "pandas": partial(pd.read_csv, path),
            }
            clock, cpu = (
                interleaved(calls, ROUNDS, timer)[0] for timer in (time.perf_counter, time.process_time)
            )
            ratios = [times["symem"] / times["pandas"] for times in (clock, cpu)]
            rows.append([name, path.stat().st_size / 1e6, 1000 * clock["symem"], *ratios])
    print_table([f"{ROWS:,} rows", "MB", "symem ms", "ratio, clock", "ratio, CPU"], rows)
