import numba
import numpy as np
import pytest

from symem.kernels import compiling
from symem.kernels.compiling import Kernel, writes


def double(values):
    values[0] *= 2


def run_afresh():
    """Run the kernel as a new process would, and say whether it had to be compiled."""
    kernel, values = Kernel(double, (writes(1),)), np.array([21.0])
    kernel(values)
    assert values[0] == 42
    return bool(kernel.dispatcher.stats.cache_misses)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMEM_CACHE_DIR", str(tmp_path / "cache"))
    assert run_afresh()
    (path,) = (tmp_path / "cache").iterdir()
    return path


def test_second_run_loads(saved):
    assert not run_afresh()
    assert saved.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda code: code[:-9], lambda code: code[:500] + bytes([code[500] ^ 1]) + code[501:]],
)
def test_damaged_file_is_replaced(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    assert run_afresh()
    assert not run_afresh()


def test_file_of_another_version_is_not_used(saved, monkeypatch):
    monkeypatch.setattr(numba, "__version__", "0.0")
    assert run_afresh()


def test_change_to_any_kernel_source_is_seen(saved, monkeypatch):
    monkeypatch.setattr(compiling, "_digest_of_sources", lambda: b"other")
    assert run_afresh()


def test_setting_of_numba_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMEM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "users"))
    run_afresh()
    assert str(tmp_path / "users") == numba.config.CACHE_DIR and not (tmp_path / "users").exists()


def test_file_that_cannot_be_read_or_replaced(saved):
    saved.unlink()
    saved.mkdir()
    assert run_afresh()
    assert list(saved.parent.iterdir()) == [saved]


def test_shared_folder_is_not_read(saved):
    saved.parent.chmod(0o777)
    assert run_afresh()
