from functools import cache

import pytest

import symem


@pytest.fixture(scope="session")
def example():
    """A bundled model's fit to its example data."""
    return cache(lambda name: symem.load(name).fit(restarts=1))
