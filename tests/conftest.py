import gc
import os
from functools import cache

import pytest

# With a worker on each core, BLAS's threads mostly wait for each other. NumPy reads this at its import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Cached derivations are millions of live objects, which the collector would otherwise visit again and again.
gc.set_threshold(50_000, 20, 100)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test, and no command that a test starts, touches the user's cache. Workers share this one."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    folder.mkdir(0o700, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMEM_CACHE_DIR", str(folder))
        patch.delenv("SYMEM_TRACEBACK", raising=False)
        yield


@pytest.fixture(scope="session")
def example_fit():
    """The fit of a bundled model to its example data, by name."""
    from tests.bundled import bundled_model

    return cache(lambda name: bundled_model(name).fit(restarts=2))
