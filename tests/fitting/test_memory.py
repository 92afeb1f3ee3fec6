"""Limits on memory, what is blamed when it runs out, and a machine without Numba."""

import sys

import numpy as np
import psutil
import pytest

import symem
from symem.api import estimation
from symem.fitting import execution, memory
from symem.simulation import design

MEGABYTE = 10**6
MEANS = """
data g[n]: category(G)
data x[n]: real
param mu[G]: real
for j in range(n):
    x[j] ~ Normal(mu[g[j]], var=1)
"""


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def write(membership, limits):
        (tmp_path / "own").write_text(membership)
        for name, text in limits.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    return write


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/\n", {"memory.max": MEGABYTE}),
        ("0::/jobs/7\n", {"jobs/7/memory.max": "max", "jobs/memory.max": MEGABYTE}),
        ("4:memory:/docker/f3\n0::/\n", {"memory/memory.limit_in_bytes": MEGABYTE}),
        (
            "4:cpu,memory:/a\n",
            {"memory/a/memory.limit_in_bytes": MEGABYTE, "memory/memory.limit_in_bytes": 2**63},
        ),
    ],
)
def test_limit_of_a_container_or_a_job(cgroups, membership, limits):
    cgroups(membership, limits)
    assert memory.memory_limit().size == MEGABYTE


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="no such limit here")
def test_limit_of_the_process(monkeypatch):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda self, which: (MEGABYTE, -1))
    assert memory.memory_limit().size == MEGABYTE and "ulimit" in memory.memory_limit().remedy


def test_simulation_respects_the_limit(cgroups):
    cgroups("0::/\n", {"memory.max": MEGABYTE})
    with pytest.raises(symem.SymemError, match="container"):
        design.check_memory(symem.parse(MEANS).layout, {"n": 10**5, "G": 2}, {})


@pytest.mark.parametrize(("labels", "remedy"), [(3000, "no id"), (500, "merge")])
def test_id_is_blamed_only_if_most_rows_have_their_own(cgroups, labels, remedy):
    cgroups("0::/\n", {"memory.max": MEGABYTE // 10})
    with pytest.raises(
        symem.DataError, match=f"(?s)container.*G counts the distinct values of g: .*{remedy}"
    ):
        symem.parse(MEANS).fit({"g": np.arange(3000) % labels, "x": np.arange(3000.0)})


@pytest.mark.parametrize(
    ("shape", "components", "remedy"),
    [((30, 2), 25, "make K smaller"), ((30, 40), 2, "x fewer columns"), ((10**5, 2), 2, "--stream")],
)
def test_failed_allocation_blames_what_is_large(monkeypatch, shape, components, remedy):
    def search(*arguments):
        raise MemoryError("Unable to allocate 9 GiB")

    monkeypatch.setattr(estimation, "search", search)
    with pytest.raises(symem.SymemError, match=f"(?s)9 GiB.*({remedy})") as caught:
        symem.load("gmm").fit({"x": np.random.default_rng(0).normal(size=shape)}, sizes={"K": components})
    assert "category" not in str(caught.value)


def test_without_numba(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setattr(execution, "fault_of_numba", execution.fault_of_numba.__wrapped__)
    monkeypatch.setattr(execution, "WORTH_COMPILING", 0)
    monkeypatch.setattr(execution, "compiled", None)
    model, data = symem.load("gmm"), {"x": np.random.default_rng(0).normal(size=(50, 1))}
    fit = model.fit(data, sizes={"K": 1})
    assert fit.score(data) == pytest.approx(-25 * (np.log(2 * np.pi * data["x"].var()) + 1))
    with pytest.raises(symem.SymemError, match="(?s)cannot be imported.*--backend numpy"):
        model.fit(data, sizes={"K": 1}, backend="numba")
