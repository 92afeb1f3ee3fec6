from functools import cache

import pytest

import symem


@pytest.fixture(scope="session")
def example_fit():
    """The fit of a bundled model to its example data, by name."""
    return cache(lambda name: symem.load(name).fit(restarts=2))
