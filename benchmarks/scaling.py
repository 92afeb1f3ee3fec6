"""Streaming and Dask, on a mixture of three Gaussians.

python benchmarks/scaling.py parquet 1e6 1e7    time and peak memory of `symem fit --stream` (also: csv)
python benchmarks/scaling.py cluster            what a pass costs on two workers of this machine
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from tabulate import tabulate
from timing import interleaved

BATCH = 1_000_000
PARAMS = {"w": np.array([0.5, 0.3, 0.2]), "mu": np.array([0.0, 4.0, 9.0]), "sigma2": np.ones(3)}
PASSES = [(2, 100), (300, 100), (2, 4_000_000)]  # partitions, and the rows of each
ROUNDS = 5


def draw(rows, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(rng.choice(PARAMS["mu"], rows, p=PARAMS["w"]))


def streamed(ending, rows):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"data.{ending}")
        writer = parquet.ParquetWriter if ending == "parquet" else csv.CSVWriter
        with writer(path, pa.schema({"x": pa.float64()})) as file:
            for start in range(0, rows, BATCH):
                file.write_table(pa.table({"x": draw(min(BATCH, rows - start), start)}))
        command = [
            sys.executable,
            "-m",
            "symem",
            "fit",
            "gmm_1d",
            path,
            "--size",
            "K=3",
            "--stream",
            "--json",
        ]
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.PIPE)
        fit = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
        seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        return [
            f"{rows:.0e}",
            path.stat().st_size / 1e6,
            fit["n_passes"],
            seconds,
            cpu,
            usage.ru_maxrss / 1e3,
        ]


def one_pass(client, partitions, rows):
    """An E-step alone, without the reading and the starts that a whole fit has."""
    import dask.array as da

    import symem
    from symem.data.inputs import Inputs
    from symem.scaling.placement import Placement

    model = symem.load("gmm_1d")
    x = da.zeros(partitions * rows, chunks=rows).map_blocks(lambda block: draw(len(block)), dtype=float)
    with Placement(scheduler=client).opened(model.layout, Inputs(x)) as placed:
        execution = placed.execution(model, {"sizes": {"K": 3}}, "numba", seed=0)
        step = partial(execution.fitter.e_step, execution.prepare(execution.dataset), PARAMS)
        step()  # the workers prepare their blocks
        before = cpu_seconds(client)
        least = interleaved({"pass": step}, ROUNDS)[0]["pass"]
        spent = (cpu_seconds(client) - before) / (ROUNDS + 1)
        return [partitions, rows, 1000 * least, *1000 * spent]


def cpu_seconds(client):
    """Of this process, which is also the scheduler, and of the workers together."""
    return np.array([time.process_time(), sum(client.run(time.process_time).values())])


def on_cluster():
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        return [one_pass(client, *sizes) for sizes in PASSES]


def main(kind, *counts):
    if kind == "cluster":
        rows, headers = (
            on_cluster(),
            ["partitions", "rows in each", "ms", "scheduler CPU ms", "workers' CPU ms"],
        )
    else:
        rows = [streamed(kind, int(float(count))) for count in counts]
        headers = ["rows", "file MB", "passes", "seconds", "CPU seconds", "peak MB"]
    print(tabulate(rows, headers, "github", floatfmt=".1f", disable_numparse=[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
