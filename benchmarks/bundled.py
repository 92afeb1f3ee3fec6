"""Every bundled model, on copies of its example data, at a usual size and at ten times that."""

import warnings
from functools import partial

import numpy as np
from timing import chosen, interleaved, peak_megabytes, print_table

import symem
from symem.storage.bundled import bundled_specs

ROWS = (10_000, 100_000)
ITERATIONS = 3


def repeated(example, rows):
    """The example's rows over and over, with new groups each time."""
    dataset, group = example.dataset, example.model.layout.group
    copy, row = np.divmod(np.arange(rows), example.n_rows)
    data = {
        name: values.take(row, dataset.row_axes[name]) if name in dataset.row_axes else values
        for name, values in dataset.arrays.items()
    }
    if group:
        data[group] = data[group] + copy * (data[group].max() + 1)
    for name, variable in example.model.layout.of_role("data").items():
        if variable.domain.labels:
            data[name] = np.array(variable.domain.labels)[data[name]]
    return data


def jobs(example, rows):
    data = repeated(example, rows)
    options = {"init": example.params, "max_iter": ITERATIONS, "tol": 0, "accelerate": False}
    iterate = partial(example.model.fit, data, **options)
    fit = iterate()
    return {"iteration": iterate, "prediction": partial(fit.score_samples, data), "simulation": fit.simulate}


def measure(name):
    example = symem.load(name).fit(restarts=1, max_iter=20)
    small, large = (jobs(example, rows) for rows in ROWS)
    try:
        small["simulation"]()
    except symem.SymemError:  # censored and grouped data have no distribution to draw from
        del small["simulation"], large["simulation"]
    times = [interleaved(calls, rounds)[0] for calls, rounds in ((small, 2), (large, 1))]
    cells = [1000 * each[job] / (ITERATIONS if job == "iteration" else 1) for job in small for each in times]
    return [peak_megabytes(large["iteration"]), *cells]


def main(words):
    warnings.simplefilter("ignore")
    headers = [header for job in ("iteration", "prediction", "simulation") for header in (job, "×10")]
    names = [name for name in chosen(bundled_specs(), words) if isinstance(symem.load(name).layout.rows, str)]
    print_table(["model", "peak MB", *headers], [[name, *measure(name)] for name in names])
