import os
from functools import cache

import numpy as np
import pytest

import symem
from tests.engine.harness import parse


@pytest.fixture(scope="session")
def model():
    """A bundled model by name, or the model of a text, derived once."""
    return cache(lambda spec: parse(spec) if "\n" in spec else symem.load(spec))


@pytest.fixture(scope="session")
def oracle():
    def standard_errors(objective, point, steps):
        """From second differences of a hand-written objective."""
        moves = np.diag(np.broadcast_to(steps, len(point)))
        differences = [
            [
                sum(s * t * objective(point + s * a + t * b) for s in (1, -1) for t in (1, -1)) / 4
                for a in moves
            ]
            for b in moves
        ]
        return np.sqrt(np.diag(np.linalg.inv(-np.array(differences)))) * steps

    return standard_errors


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def two_clusters(rng):
    return np.r_[rng.normal(0, 1, 120), rng.normal(3.5, 0.7, 180)]


@pytest.fixture
def repeats():
    """Of a simulation that estimates a share."""
    return 600 if os.environ.get("SYMEM_THOROUGH") else 40
