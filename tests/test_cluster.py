import os
import signal
import threading

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from oracles import quiet_sweep

import jaxudrl as ju
from jaxudrl.sweeps import jobs, pools


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def test_killing_a_worker_changes_nothing(client, tmp_path, monkeypatch):
    def build(slip):  # Local, so that it travels by value.
        return ju.explore.ucbvi(ju.envs.chain(8, 6, slip), ju.bonuses.hoeffding(0.1))

    call = {"axes": {"slip": [0.1, 0.3]}, "seeds": 32, "steps": 30, "chunk_size": 16, "states": True}
    local = quiet_sweep(build, **call)
    victim, note, reports = next(iter(client.run(os.getpid).values())), jobs.Job.note, []

    def note_and_kill(job, progress):
        reports.append(progress.chunk.step)
        if len(reports) == 10:
            threading.Timer(0.01, os.kill, (victim, signal.SIGKILL)).start()
        note(job, progress)

    monkeypatch.setattr(jobs.Job, "note", note_and_kill)
    monkeypatch.setattr(pools.ClusterPool, "turn_seconds", 1e-9)
    remote = quiet_sweep(build, client=client, path=tmp_path, **call)
    assert len(reports) > 50
    assert victim not in client.run(os.getpid).values()
    assert "Dask" in remote.attrs["device"]
    xr.testing.assert_equal(remote, local)


def test_a_worker_that_builds_something_else_is_refused(client):
    def build():
        table = np.full(2, os.getpid(), np.float32)
        return ju.Algorithm(lambda _: table, lambda _, x: x, lambda x: {"x": x})

    with pytest.raises(ValueError, match="another experiment"):
        quiet_sweep(build, steps=1, client=client)


def test_a_store_grows_on_workers_from_a_float64_mdp_built_outside_the_builder(client, tmp_path, float64, monkeypatch):
    mdp, note, begun = ju.envs.two_state(0.7), jobs.Job.note, []

    def build(epsilon):
        return ju.eudrl.exact(ju.CommandExtension(mdp), epsilon=epsilon)

    quiet_sweep(build, {"epsilon": [0.1]}, steps=2, path=tmp_path, chunk_size=2)
    fresh = quiet_sweep(build, {"epsilon": [0.0, 0.1]}, steps=4, chunk_size=2)
    monkeypatch.setattr(jobs.Job, "note", lambda job, done: begun.append(done.first_row) or note(job, done))
    monkeypatch.setattr(pools.ClusterPool, "turn_seconds", 1e-9)
    grown = quiet_sweep(build, {"epsilon": [0.0, 0.1]}, steps=4, path=tmp_path, chunk_size=2, client=client)
    assert (grown.objective.dtype, begun.count(0)) == (np.float64, 1)
    xr.testing.assert_allclose(grown, fresh, rtol=1e-13)
