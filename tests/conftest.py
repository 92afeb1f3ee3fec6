from functools import cache

import pytest

import symem


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test, and no command that a test starts, touches the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMEM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("SYMEM_TRACEBACK", raising=False)
        yield


@pytest.fixture(scope="session")
def example_fit():
    """The fit of a bundled model to its example data, by name."""
    return cache(lambda name: symem.load(name).fit(restarts=2))
