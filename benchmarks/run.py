"""Prints the tables of docs/speed.md. It needs the extra [benchmarks].

python benchmarks/run.py                      every table
python benchmarks/run.py iterations startup   some of them
python benchmarks/run.py iterations HMM       the rows whose names hold a word
"""

import importlib
import sys

PARTS = (
    "iterations",
    "defaults",
    "against_r",
    "regressions",
    "gaussian",
    "mixed",
    "variational",
    "covariance_types",
    "startup",
    "bundled",
    "reading",
)


def main(arguments):
    words = [word for word in arguments if word not in PARTS]
    for name in [word for word in arguments if word in PARTS] or PARTS:
        part = importlib.import_module(name)
        print(part.__doc__, end="\n\n", flush=True)
        part.main(words)


if __name__ == "__main__":
    main(sys.argv[1:])
