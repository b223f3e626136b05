import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from oracles import DATA, quiet_sweep
from walks import Stop, counter, explorer, walk

import jaxudrl as ju

AXES = {"drift": [0.0, 0.5]}
CALL = {"seeds": 10, "steps": 40, "chunk_size": 4, "save_every": 1e-9}


@pytest.fixture
def stopped(tmp_path, turns):
    """A store with some runs finished, some under way and some not begun."""
    turns.stop_after(450)
    with pytest.raises(Stop):
        quiet_sweep(walk, AXES, path=tmp_path, **CALL)
    turns.reset()
    return tmp_path


def expected(**changes):
    return quiet_sweep(walk, AXES, **CALL | changes)


def assert_as_expected(result, apart):
    """Seeds that ran in a smaller sweep had another layout, and so are equal only up to rounding."""
    xr.testing.assert_equal(result.drop_sel(seed=apart), expected().drop_sel(seed=apart))
    xr.testing.assert_allclose(result, expected(), rtol=1e-6, atol=1e-5)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")}


@pytest.mark.parametrize(("name", "file"), [("runs/a", "runs/a/result.nc"), ("runs/a.nc", "runs/a.nc")])
def test_a_finished_result_is_plain_netcdf(name, file, tmp_path):
    axes = {"drift": np.float32([0.1, 0.2]), "size": {"=é": 3, "b": 3}, "flag": [True, False]}

    def call():
        return quiet_sweep(
            lambda flag, **point: walk(**point), axes, seeds=3, steps=4, path=tmp_path / name, states=True
        )

    result = call()
    assert list(contents(tmp_path)) == [tmp_path / file]
    with xr.open_dataset(tmp_path / file) as stored:
        xr.testing.assert_identical(stored, result)
        assert {"jaxudrl_format", "versions", "device", "dtype", "steps", "fingerprint"} <= stored.attrs.keys()
    xr.testing.assert_identical(call(), result)


def test_a_stopped_sweep_opens_and_resumes_where_it_was(stopped, turns):
    partial = ju.load(stopped)
    assert {-1, 40} < set(partial.reached.values.ravel())
    result = quiet_sweep(walk, AXES, path=stopped, **CALL)
    assert turns.steps == (40 - partial.reached.clip(0)).sum()
    xr.testing.assert_equal(result, expected())
    xr.testing.assert_equal(partial.position, result.position.where(partial.reached >= partial.step))


def test_more_seeds_compute_only_the_new_ones_and_fewer_lose_nothing(tmp_path, turns):
    first = quiet_sweep(walk, AXES, path=tmp_path, **CALL | {"seeds": [7, 2]})
    turns.reset()
    more = quiet_sweep(walk, AXES, path=tmp_path, **CALL)
    fewer = quiet_sweep(walk, AXES, path=tmp_path, **CALL | {"seeds": [9, 1]})
    assert turns.steps == 2 * 8 * 40
    xr.testing.assert_equal(more.sel(seed=[7, 2]), first)
    assert_as_expected(more, apart=[7, 2])
    xr.testing.assert_equal(fewer, more.sel(seed=[9, 1]))
    xr.testing.assert_equal(ju.load(tmp_path).sortby("seed"), more)


def test_asking_a_stopped_sweep_for_other_seeds_keeps_its_work(stopped):
    before = ju.load(stopped).reached
    quiet_sweep(walk, AXES, path=stopped, **CALL | {"seeds": [0, 77]})
    assert (ju.load(stopped).reached.sel(seed=before.seed) >= before).all()
    assert_as_expected(quiet_sweep(walk, AXES, path=stopped, **CALL), apart=[0])
    assert ju.load(stopped).sizes["seed"] == 11


def test_unusual_states_are_resumed_and_handed_back(tmp_path, turns):
    def build():
        first = {"mlp/~/linear.0": ((), jnp.zeros(2, jnp.bfloat16))}
        return ju.Algorithm(lambda _: first, lambda _, state: jax.tree.map(lambda x: x + 1, state), lambda _: {})

    turns.stop_after(3)
    with pytest.raises(Stop):
        quiet_sweep(build, steps=9, states=True, path=tmp_path)
    turns.stop_after(np.inf)
    quiet_sweep(build, steps=9, states=True, path=tmp_path)
    assert turns.steps == 9
    assert_array_equal(ju.final_states(ju.load(tmp_path))["mlp/~/linear.0"][1], [[9, 9]])


def test_a_callback_cannot_be_stored(tmp_path):
    algorithm = ju.Algorithm(lambda _: 1.0, lambda _, x: jax.pure_callback(np.sqrt, x, x), lambda x: {"x": x})
    with pytest.raises(ValueError, match="callback"):
        quiet_sweep(lambda: algorithm, steps=1, path=tmp_path)


def test_more_seeds_of_a_seedless_algorithm(tmp_path):
    quiet_sweep(counter, {"rate": [2.0]}, seeds=[5], steps=3, path=tmp_path)
    assert_array_equal(quiet_sweep(counter, {"rate": [2.0]}, seeds=2, steps=3, path=tmp_path).x[0], [[0, 2, 4, 6]] * 2)


@pytest.mark.parametrize("finished", [False, True])
def test_another_experiment_is_refused_with_what_differs(stopped, finished):
    if finished:
        quiet_sweep(walk, AXES, path=stopped, **CALL)
    before = contents(stopped)
    for build, axes, changes, message in [
        (walk, AXES | {"size": [3]}, {}, r"the axes \(stored \['drift'\], now \['drift', 'size'\]\)"),
        (walk, {"drift": {0.0: 1.0, 0.5: 2.0}}, {}, "the kind of values of axis drift"),
        (lambda drift: walk(2 * drift), {"drift": [0.7]}, {}, "no point in common|the builder's code"),
        (lambda drift: walk(drift, 4), AXES, {"steps": 41}, "If a setting follows the number of steps"),
        (lambda drift: walk(drift, 4), AXES, {"accept_upgrade": True}, "another experiment"),
        (lambda drift: walk(drift, 4), AXES, {}, "the builder's code, sizes or options"),
        (lambda drift: walk(drift, 3, np.float32([1, 1, 2])), AXES, {}, r"an array of shape \[3\]"),
    ]:
        with pytest.raises(ju.StoreError, match=message):
            quiet_sweep(build, axes, path=stopped, **CALL | changes)
    assert contents(stopped) == before


def test_a_changed_setting_or_mdp_is_refused(tmp_path):
    def call(epsilon=0.125, alpha=0.6):
        quiet_sweep(
            lambda: ju.eudrl.exact(ju.CommandExtension(ju.envs.two_state(alpha)), epsilon=epsilon),
            steps=1,
            path=tmp_path,
        )

    call()
    with pytest.raises(ju.StoreError, match=r"stored 0.125, now 0.25"):
        call(epsilon=0.25)
    with pytest.raises(ju.StoreError, match="the MDP"):
        call(alpha=0.61)


@pytest.mark.parametrize("pattern", ["finished-*", "running-*"])
@pytest.mark.filterwarnings("ignore:.*is damaged")
def test_a_truncated_file_costs_only_its_own_runs(stopped, turns, pattern):
    victim = next(stopped.glob(f"*.partial/{pattern}"))
    victim.write_bytes(victim.read_bytes()[:-30])
    result = quiet_sweep(walk, AXES, path=stopped, **CALL)
    assert 0 < turns.steps < 2 * 10 * 40
    xr.testing.assert_equal(result, expected())


def test_what_is_not_a_store_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc")
    expected(path=tmp_path / "cut.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "cut.nc").read_bytes()[:3000])
    before = contents(tmp_path)
    for name, message in [
        ("", "not a store"),
        ("thesis.tex", "is a file"),
        ("other.nc", "not written by"),
        ("cut.nc", "damaged"),
    ]:
        with pytest.raises(ju.StoreError, match=message):
            expected(path=tmp_path / name)
    assert contents(tmp_path) == before
    with pytest.raises(ju.StoreError, match="no sweep"):
        ju.load(tmp_path / "missing")


@pytest.mark.parametrize("save_every", [1e-9, 1000])
def test_a_full_disk_loses_no_finished_work(stopped, monkeypatch, save_every):
    before = ju.load(stopped)

    def fills_up(_):
        if not next(room, False):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        room = iter([True])  # For the first, empty part only.
        patch.setattr(os, "fsync", fills_up)
        with pytest.raises(ju.SaveError, match=r"No space left.*make room") as caught:
            quiet_sweep(walk, AXES, path=stopped, **CALL | {"save_every": save_every})
    assert caught.value.result.position.count() >= before.position.count()
    xr.testing.assert_identical(ju.load(stopped), before)
    xr.testing.assert_equal(quiet_sweep(walk, AXES, path=stopped, **CALL), expected())


# Real processes. They are slowed down so that a signal finds them at work on any machine.
CHILD = """
import os, signal, sys, time, walks, jaxudrl as ju
from jaxudrl.sweeps import pools
advance, sync, syncs = pools.advance_chunk, os.fsync, 0
def slowly(*args):
    time.sleep(0.02)
    return advance(*args[:-1], 1e-9)
def die_while_writing(descriptor):
    global syncs
    syncs += 1
    if syncs == int(sys.argv[2]):
        os.ftruncate(descriptor, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    sync(descriptor)
pools.advance_chunk, os.fsync, os.sched_getaffinity = slowly, die_while_writing, lambda _: {0, 1}
signal.signal(signal.SIGINT, signal.default_int_handler)
options = {"path": sys.argv[1], "save_every": 0.1, "progress": False}
ju.sweep(walks.explorer, {"scale": [0.05, 0.2]}, seeds=32, steps=150, chunk_size=16, **options)
"""


def child(path, fatal_write=0):
    command = [sys.executable, "-c", CHILD, str(path), str(fatal_write)]
    return subprocess.Popen(command, cwd=Path(__file__).parent, stderr=subprocess.PIPE, text=True)


def steps_saved(path):
    try:
        return int(ju.load(path).reached.clip(0).sum())
    except ju.StoreError:
        return 0


def wait_for(process, path, steps):
    while steps_saved(path) < steps:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)


def same_call(**options):
    return quiet_sweep(explorer, {"scale": [0.05, 0.2]}, seeds=32, steps=150, chunk_size=16, **options)


@pytest.mark.slow
def test_killed_again_and_again_while_it_grows_it_gives_the_same_result(tmp_path):
    assert child(tmp_path, fatal_write=1).wait() == -signal.SIGKILL
    quiet_sweep(explorer, {"scale": [0.2]}, seeds=16, steps=20, chunk_size=16, path=tmp_path)
    assert child(tmp_path, fatal_write=6).wait() == -signal.SIGKILL
    assert steps_saved(tmp_path) >= 16 * 20
    for steps in (2000, 6000):
        process = child(tmp_path)
        wait_for(process, tmp_path, steps)
        process.kill()
        process.wait()
    assert 6000 <= steps_saved(tmp_path) < 64 * 150
    xr.testing.assert_allclose(same_call(path=tmp_path), same_call(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_go_on_and_a_second_process_is_refused(kind, tmp_path):
    uninterrupted, process = same_call(), child(tmp_path)
    wait_for(process, tmp_path, 1)
    with pytest.raises(ju.StoreError, match="Another process"):
        same_call(path=tmp_path)
    process.send_signal(kind)
    assert "repeat the same call" in process.communicate(timeout=60)[1]
    assert process.returncode != 0
    assert 0 < steps_saved(tmp_path) < 64 * 150
    xr.testing.assert_equal(same_call(path=tmp_path), uninterrupted)


def test_format_1_opens():
    finished, partial = ju.load(DATA / "format1/finished"), ju.load(DATA / "format1/stopped")
    assert finished.objective.dims == ("alpha", "segments", "seed", "step")
    assert finished.segments.values.tolist() == ["all", "diagonal"]
    assert float(finished.objective.sel(alpha=0.6, segments="all", step=4).mean()) == pytest.approx(0.52, abs=0.005)
    assert ju.final_states(finished).policy.shape == (2, 2, 3, 1, 2, 2, 2)
    assert sorted(set(partial.reached.values.ravel())) == [-1, 2, 4]
    xr.testing.assert_equal(partial.objective, finished.objective.where(partial.reached >= partial.step))
    mdp = ju.envs.load(DATA / "format1/mdp.npz")
    assert (mdp.state_names, mdp.horizon) == (("=1+1", "$x"), 3)
    assert_array_equal(mdp.reward, [[0.25], [-2]])


@pytest.mark.parametrize("name", ["finished", "stopped"])
def test_format_1_is_never_overwritten(name, tmp_path):
    shutil.copytree(DATA / "format1" / name, tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises(ju.StoreError, match=r"format 1.*jaxudrl 0\.1\.0.*this is jaxudrl.*ju\.load"):
        expected(path=tmp_path / name, accept_upgrade=True)
    assert contents(tmp_path) == before


def test_format_2_opens():
    finished, partial = ju.load(DATA / "format2/finished"), ju.load(DATA / "format2/stopped")
    assert (finished.regret.dims, finished.slip.values.tolist()) == (("slip", "seed", "step"), [0.0, 0.2])
    assert sorted(set(partial.reached.values.ravel())) == [-1, 2, 4, 6]
    xr.testing.assert_allclose(partial.regret, finished.regret.where(partial.reached >= partial.step))
    visits = ju.explore.transition_counts(ju.final_states(finished).counts).sum((-3, -2, -1))
    assert_array_equal(visits, np.full((2, 3), 6 * 3))  # Episodes times the horizon.
    assert_array_equal(ju.final_states(partial).counts.visits.sum((-2, -1)), np.where(partial.reached == 6, 18, np.nan))


def test_a_result_that_was_rewritten_loads_and_does_not_grow(tmp_path):
    result = expected(path=tmp_path)
    result.to_netcdf(tmp_path / "result.nc")
    xr.testing.assert_identical(ju.load(tmp_path), result)
    with pytest.raises(ju.StoreError, match="rewritten"):
        expected(path=tmp_path)


def test_a_later_format_is_refused(tmp_path):
    shutil.copytree(DATA / "format1/stopped", tmp_path / "copy")
    manifest = tmp_path / "copy/result.nc.partial/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"jaxudrl_format": 99}))
    with pytest.raises(ju.StoreError, match="Upgrade jaxudrl"):
        ju.load(tmp_path / "copy")
