import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test, and no command that a test starts, touches the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMEM_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("SYMEM_TRACEBACK", raising=False)
        yield
