"""Timings that are compared are taken in turn, so that a busy machine slows them alike."""

import time
import tracemalloc

from tabulate import tabulate


def timed(call, clock=time.perf_counter):
    """The seconds that the call took, and what it returned."""
    start = clock()
    result = call()
    return clock() - start, result


def interleaved(calls, rounds, clock=time.perf_counter):
    """The least time of each call over the rounds, and what each returned."""
    times, results = dict.fromkeys(calls, float("inf")), {}
    for _ in range(rounds):
        for name, call in calls.items():
            seconds, results[name] = timed(call, clock)
            times[name] = min(times[name], seconds)
    return times, results


def peak_megabytes(call):
    """Of what Python and NumPy allocate during the call, so without the data."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def chosen(named, words):
    """The entries whose names hold one of the words, or all if there is no word."""
    return {name: entry for name, entry in named.items() if not words or any(word in name for word in words)}


def print_table(headers, rows):
    """As Markdown, with three digits in each number."""
    cells = [
        [f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else cell for cell in row] for row in rows
    ]
    print(tabulate(cells, headers, "github", disable_numparse=True), end="\n\n", flush=True)
