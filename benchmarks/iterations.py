"""One plain EM iteration, against the fastest peer. Arguments, if any, are words that choose workloads."""

import sys
from functools import partial

import numpy as np
from peers import COMPARED, PEERS
from tabulate import tabulate
from timing import interleaved, peak_megabytes
from workloads import WORKLOADS

import symem

ROUNDS = 3
HEADERS = ["workload", "fastest peer", "peer ms", "symem ms", "ratio", "module ms", "ratio", "peak MB", "differs by"]


def measure(work):
    model = symem.load(work.spec)
    options = {"lengths": work.lengths, "max_iter": work.iterations, "tol": 0, "accelerate": False}
    calls = {peer.__name__: partial(peer, work) for peer in PEERS[work.spec]}
    ours = {
        "library": partial(model.fit, {"x": work.x}, init=work.init, **options),
        "module": partial(model.module.fit, {"x": work.x}, work.init, **options),
    }
    times, results = interleaved(calls | ours, ROUNDS)
    milliseconds = {name: 1000 * time / work.iterations for name, time in times.items()}
    fastest = min(calls, key=times.get)
    estimate = next(results["library"].params[name] for name in COMPARED if name in work.init).ravel()
    gaps = [np.abs(results[name].ravel() - estimate).max() for name in calls if results[name] is not None]
    row = [fastest.replace("_", "-"), milliseconds[fastest]]
    for name in ours:
        row += [milliseconds[name], f"{times[fastest] / times[name]:.1f}×"]
    return [*row, peak_megabytes(ours["library"]), f"{min(gaps):.0e}"]


def main(words):
    chosen = {name: make for name, make in WORKLOADS.items() if not words or any(word in name for word in words)}
    rows = [[name, *measure(make())] for name, make in chosen.items()]
    print(tabulate(rows, HEADERS, "github", floatfmt=".4g", disable_numparse=[8]))


if __name__ == "__main__":
    main(sys.argv[1:])
