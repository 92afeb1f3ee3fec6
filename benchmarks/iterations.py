"""One plain EM iteration, against the fastest peer."""

from dataclasses import replace
from functools import partial

import numpy as np
from peers import COMPARED, PEERS
from timing import chosen, interleaved, peak_megabytes, print_table
from workloads import WORKLOADS

import symem

ROUNDS = 2
HOPELESS = 2  # a peer this many times slower than another in a short trial is left out
HEADERS = [
    "workload",
    "fastest peer",
    "peer ms",
    "symem ms",
    "ratio",
    "module ms",
    "ratio",
    "peak MB",
    "differs by",
]


def contenders(work):
    short = replace(work, iterations=max(work.iterations // 10, 1))
    times, _ = interleaved({peer: partial(peer, short) for peer in PEERS[work.spec]}, 2)
    close = [peer for peer, time in times.items() if time < HOPELESS * min(times.values())]
    return {peer.__name__: partial(peer, work) for peer in close}


def measure(work):
    model = symem.load(work.spec)
    options = {"lengths": work.lengths, "max_iter": work.iterations, "tol": 0, "accelerate": False}
    calls = contenders(work)
    ours = {
        "library": partial(model.fit, {"x": work.x}, init=work.init, **options),
        "module": partial(model.module.fit, {"x": work.x}, work.init, **options),
    }
    megabytes = [peak_megabytes(ours["library"]) for _ in range(2)][-1]  # the first call loads the kernels
    times, results = interleaved(calls | ours, ROUNDS)
    milliseconds = {name: 1000 * time / work.iterations for name, time in times.items()}
    fastest = min(calls, key=times.get)
    estimate = next(results["library"].params[name] for name in COMPARED if name in work.init).ravel()
    gaps = [np.abs(results[name].ravel() - estimate).max() for name in calls if results[name] is not None]
    row = [fastest.replace("_", "-"), milliseconds[fastest]]
    for name in ours:
        row += [milliseconds[name], f"{times[fastest] / times[name]:.1f}×"]
    return [*row, megabytes, f"{min(gaps):.0e}" if gaps else ""]


def main(words):
    print_table(HEADERS, [[name, *measure(make())] for name, make in chosen(WORKLOADS, words).items()])
