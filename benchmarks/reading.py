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
from symem.data.selection import Request
from symem.scaling.pieces import table_pieces
from symem.scaling.workers import PIECE_BYTES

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
        "8 columns of 17 digits": (MATRIX, numbers),
        "8 columns of 3 decimals": (MATRIX, numbers.round(3)),
        "8 columns of answers": (MATRIX, (numbers > 0).astype(int)),
        "5,000 columns": (
            MATRIX,
            pd.DataFrame(numbers.to_numpy().reshape(-1, 5000).round(3)).add_prefix("c"),
        ),
        "labels, numbers and gaps": (GROUPS, pd.DataFrame(groups)),
    }


def in_pieces(layout, path):
    """As a fit that streams reads and checks it."""
    for piece in table_pieces(path, [path], Request().hints(layout), PIECE_BYTES, None):
        bind(layout, piece())


def main(words):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, (spec, table) in chosen(tables(), words).items():
            table.to_csv(path := Path(folder, "table.csv"), index=False)
            layout = symem.parse(spec).layout
            calls = {
                "symem": partial(bind, layout, path),
                "pieces": partial(in_pieces, layout, path),
                "pandas": partial(pd.read_csv, path),
            }
            clock, cpu = (
                interleaved(calls, ROUNDS, timer)[0] for timer in (time.perf_counter, time.process_time)
            )
            ratios = [times["symem"] / times["pandas"] for times in (clock, cpu)]
            ratios.append(cpu["pieces"] / cpu["pandas"])
            rows.append([name, path.stat().st_size / 1e6, 1000 * clock["symem"], *ratios])
    print_table(["table", "MB", "symem ms", "ratio, clock", "ratio, CPU", "in pieces, CPU"], rows)
