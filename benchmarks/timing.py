"""Timings that are compared are taken in turn, so that a busy machine slows them alike."""

import time
import tracemalloc


def interleaved(calls, rounds):
    """The least time of each call over the rounds, and what each returned. The first round only warms up."""
    results = {name: call() for name, call in calls.items()}
    times = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name] = min(times[name], time.perf_counter() - start)
    return times, results


def peak_megabytes(call):
    """Of what Python and NumPy allocate during the call, so without the data."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
