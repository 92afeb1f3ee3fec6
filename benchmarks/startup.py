"""What comes before the first iteration: deriving a spec, and starting the command."""

import statistics
import subprocess
import sys
from functools import partial

from timing import chosen, interleaved, print_table

from symem import pipeline
from symem.storage.bundled import bundled_specs

COMMANDS = {
    "symem fit gmm": ["-m", "symem", "fit", "gmm"],
    "symem fit three_coin": ["-m", "symem", "fit", "three_coin"],
    'python -c "import sklearn.mixture"': ["-c", "import sklearn.mixture"],
}
SLOWEST = 5


def main(words):
    run = partial(subprocess.run, check=True, capture_output=True)
    calls = {name: partial(run, [sys.executable, *arguments]) for name, arguments in COMMANDS.items()}
    print_table(["command, run again", "s"], interleaved(calls, 4)[0].items())

    pipeline.derive(bundled_specs()["normal"].read_text(), "normal")  # makes the late imports
    specs = chosen(bundled_specs(), words)
    calls = {name: partial(pipeline.derive, path.read_text(), name) for name, path in specs.items()}
    times = interleaved(calls, 1)[0]  # a second round would find SymPy's caches filled
    slowest = sorted(times.items(), key=lambda item: -item[1])[:SLOWEST]
    median = (f"median of {len(times)}", statistics.median(times.values()))
    print_table(["derivation, machine check included", "s"], [*slowest, median])
