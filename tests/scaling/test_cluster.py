"""A cluster of two processes on the loopback interface."""

import json
import os
import signal
import socket

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import symem
from symem.cli import run
from symem.scaling import cluster


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 2, "threads_per_worker": 1}
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # its health pages take a free port
    folder = str(tmp_path_factory.mktemp("dask"))
    with (
        LocalCluster(**settings, scheduler_kwargs=loopback, local_directory=folder) as local,
        Client(local, set_as_default=False) as opened,
    ):
        yield opened


def test_a_mixture_of_arrays_stays_on_the_current_client(
    client, load, mixture, plain, assert_same, monkeypatch
):
    monkeypatch.setattr(cluster, "FAN_IN", 2)
    monkeypatch.setattr("symem.scaling.placement.Streaming", None)
    x, options = mixture.x.to_numpy(), plain["gmm_1d"] | {"weights": mixture.w.to_numpy()}
    with client.as_current():
        fit = load("gmm_1d").fit(da.from_array(x, chunks=300), **options)
    assert_same(fit, load("gmm_1d").fit(x, **options))


def test_default_starts(client, load, mixture):
    fit = load("gmm_1d").fit(dd.from_pandas(mixture, npartitions=2), scheduler=client, restarts=1)
    assert fit.loglik == pytest.approx(load("gmm_1d").fit(mixture).loglik, abs=0.01)


def test_partitions_may_end_inside_a_sequence(client, load, chains, plain, assert_same):
    model, options = load("hmm_poisson"), plain["hmm_poisson"]
    whole = model.fit(chains, sequence="id", **options)
    assert_same(
        model.fit(dd.from_pandas(chains, npartitions=7), sequence="id", scheduler=client, **options), whole
    )
    lengths = chains.groupby("id", sort=False).size().to_numpy()
    data = {"x": da.from_array(chains.x.to_numpy(), chunks=400)}
    assert_same(model.fit(data, lengths=lengths, scheduler=client, **options), whole)


def test_scattered_sequences_are_gathered(client, load, chains, plain, assert_same):
    frame, options = (
        pd.concat([chains, chains[:1]], ignore_index=True),
        plain["hmm_poisson"] | {"sequence": "id"},
    )
    fit = load("hmm_poisson").fit(dd.from_pandas(frame, npartitions=3), scheduler=client, **options)
    assert_same(fit, load("hmm_poisson").fit(frame, **options))


def test_a_faulty_cell_is_placed(client, load):
    with pytest.raises(symem.SymemError, match=r"row 1 \(counting from 0\) of partition 1.*infinite"):
        load("gmm_1d").fit(da.from_array(np.array([1, 2, 3, np.inf]), chunks=2), scheduler=client)


def test_the_command_line_takes_an_address(client, load, chains, plain, tmp_path, capsys):
    chains.to_csv(path := tmp_path / "data.csv", index=False)
    saved, options, address = str(tmp_path / "fit.json"), plain["hmm_poisson"], client.scheduler.address
    start = ["--init", json.dumps(options["init"]), "--plain", "--tol", "0", "--max-iter", "4"]
    assert (
        run(
            ["fit", "hmm_poisson", str(path), "--sequence", "id", "--scheduler", address, "-o", saved, *start]
        )
        == 0
    )
    whole = load("hmm_poisson").fit(path, sequence="id", **options)
    np.testing.assert_allclose(symem.load_fit(saved).history, whole.history, rtol=1e-12)
    assert run(["predict", saved, str(path), "--scheduler", address, "-o", str(tmp_path / "out.csv")]) == 0
    assert np.array_equal(pd.read_csv(tmp_path / "out.csv").z, whole.predict())


def test_a_worker_is_killed_between_the_e_step_and_the_m_step(
    client, load, experts, plain, assert_same, monkeypatch
):
    add, calls = cluster.Cluster.add, []

    def add_and_kill(self, *arguments):
        total = add(self, *arguments)
        calls.append(total)
        if len(calls) == 3:
            holder = max((held := client.has_what()), key=lambda worker: len(held[worker]))
            os.kill(client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)
        return total

    monkeypatch.setattr(cluster.Cluster, "add", add_and_kill)
    model, options = load("mixture_of_experts"), plain["mixture_of_experts"] | {"max_iter": 2}
    fit = model.fit(dd.from_pandas(experts, npartitions=4), scheduler=client, **options)
    assert len(calls) > 5
    assert_same(fit, model.fit(experts, **options))


def test_with_no_client_the_partitions_are_streamed(load, mixture, plain, assert_same):
    frame = dd.from_pandas(mixture, npartitions=4)
    fit = load("gmm_1d").fit(frame[frame.x > 0], weights="w", **plain["gmm_1d"])
    assert_same(fit, load("gmm_1d").fit(mixture[mixture.x > 0], weights="w", **plain["gmm_1d"]))


def test_a_scheduler_that_does_not_answer(load, mixture, tmp_path):
    mixture.to_csv(path := tmp_path / "data.csv")
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(symem.SymemError, match="cannot reach the scheduler"):
            load("gmm_1d").fit(path, scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}")


def test_a_window_reaches_the_parts_of_another_worker(client, load, assert_same):
    t = np.cumsum(np.random.default_rng(0).exponential(2, 300))
    frame = pd.DataFrame({"t": t, "kind": 0, "horizon": t[-1] + 20})
    options = {"init": {"mu": 0.3, "alpha": 0.2, "beta": 1}, "max_iter": 2, "tol": 0, "accelerate": False}
    fit = load("hawkes").fit(dd.from_pandas(frame, npartitions=3), scheduler=client, **options)
    assert_same(fit, load("hawkes").fit(frame, **options))
