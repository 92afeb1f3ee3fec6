"""Whole fits of crossed mixed models with default settings, in seconds of CPU and of the clock."""

import time
from functools import partial

import numpy as np
from timing import chosen, peak_megabytes, print_table, timed

import symem
from symem.storage.bundled import bundled_specs

LINEAR = bundled_specs()["crossed_effects"].read_text()
LOGISTIC = (
    LINEAR.replace("y[n]: real", "y[n]: binary")
    .replace(", sigma2:", ":")
    .replace(
        "Normal(mu + u[subject[j]] + v[item[j]], var=sigma2)",
        "Bernoulli(sigmoid(mu + u[subject[j]] + v[item[j]]))",
    )
) + "approximate laplace(u, v)\n"


def crossed(text, rows, subjects, items, **options):
    rng = np.random.default_rng(0)
    data = {"subject": rng.integers(subjects, size=rows), "item": rng.integers(items, size=rows)}
    level = (
        0.3 + 0.8 * rng.normal(size=subjects)[data["subject"]] + 0.5 * rng.normal(size=items)[data["item"]]
    )
    data["y"] = level + rng.normal(size=rows) if text is LINEAR else 1.0 * (level > rng.logistic(size=rows))
    model = symem.parse(text)
    model.fit({name: values[:300] for name, values in data.items()}, **options)  # so that it is derived
    return partial(model.fit, data, **options)


WORKLOADS = {
    "linear, 1e5 rows, 5,000 x 500": partial(crossed, LINEAR, 100_000, 5000, 500),
    "linear, 1e6 rows, 50,000 x 2,000": partial(crossed, LINEAR, 1_000_000, 50_000, 2000),
    "the same by REML, with errors": partial(crossed, LINEAR, 1_000_000, 50_000, 2000, reml=True, se=True),
    "logistic, 1e5 rows, 3,000 x 300": partial(crossed, LOGISTIC, 100_000, 3000, 300),
}


def measure(call):
    clock, (cpu, fit) = timed(partial(timed, call, time.process_time))
    return [cpu, clock, fit.n_passes, peak_megabytes(call)]


def main(words):
    rows = [[name, *measure(make())] for name, make in chosen(WORKLOADS, words).items()]
    print_table(["workload", "CPU s", "clock s", "passes", "peak MB"], rows)
