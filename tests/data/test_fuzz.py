"""Whatever is given, the outcome is data in the declared shapes or a SymemError."""

import contextlib
import random

import numpy as np
import pandas as pd

from symem.data.binding import bind
from symem.errors import SymemError
from tests.data.layouts import layout

ROUNDS = 250
MODELS = [
    layout("data x[n, d]: real", gaps="x"),
    layout("data x[n]: category(V)", gaps="x"),
    layout("data x[n]: binary; data g[n]: category(G); data y[G]: count", gaps="x"),
    layout("data x[T], y: real; latent z[T]: category(2)", gaps="x", per_sequence=("y",)),
    layout("data x[n]: simplex(K); data y: category(V)", gaps={"x": "vector"}),
    layout("data x[n]: covariance(d); data y[m]: real"),
]
PIECES = [*',;\t \n\r"#.-01x', "NA", "\n\n", "é", "1e400", "Total", ",,", "\0"]
VALUES = [
    *(None, 1, [], [[]], {}, [1, 0], [1, [0]], [[1, 0], [1]], [{}, 1], ["a", None], {"a": 1}, [10**400, 1]),
    *(np.eye(2), np.ones((2, 2, 2)), np.ones((2, 0)), np.array([b"a", b"\xff"]), np.array([1, 2], "M8[D]")),
    *(pd.DataFrame(), pd.Series([1, 0]), pd.DataFrame({"x": [1, 0], "g": ["a", "b"], "y": [1, 1]}), object()),
]


def attempt(model, data, **options):
    with contextlib.suppress(SymemError):
        found = bind(model, data, **options)
        for name, array in found.arrays.items():
            shape = tuple(found.sizes.get(axis, axis) for axis in model.variables[name].shape)
            assert array.shape[name in model.per_sequence :] == shape
        assert found.place(0)
        assert found.frame is None or len(found.frame())


def test_mutated_files(file):
    rng = random.Random(0)
    for _ in range(ROUNDS):
        text = list(rng.choice(["x,g,y\n1,2,3\n0,2,3\n1,4,5\n", "x\n1\n0\n", "x y\n1 2\n0 2\n"]))
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(text))
            text[at : at + rng.randrange(4)] = [rng.choice(PIECES)]
        attempt(rng.choice(MODELS), file("".join(text)))


def test_odd_values():
    rng = random.Random(0)
    for _ in range(8 * ROUNDS):
        mapping = {name: rng.choice([[1, 0], rng.choice(VALUES)]) for name in "xgy"}
        option = rng.choice(["weights", "sequence", "lengths", None, None])
        options = {option: rng.choice(VALUES)} if option else {}
        attempt(rng.choice(MODELS), rng.choice([mapping, mapping, rng.choice(VALUES)]), **options)
