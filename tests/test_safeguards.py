"""What would give a wrong number, or lose work late, is refused before any run or is coped with."""

import errno
import json
import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from oracles import DATA, quiet_sweep
from walks import Stop, counter, walk

import jaxudrl as ju
from jaxudrl._backends import machine
from jaxudrl.results import files, netcdf
from jaxudrl.results.table import Experiment
from jaxudrl.sweeps import pools

SHARED = np.random.default_rng(0)
SOURCES = {"global": lambda: np.random.rand(), "shared": SHARED.random, "new": lambda: np.random.default_rng().random()}


@pytest.fixture
def no_runs(monkeypatch):
    monkeypatch.setattr(pools, "advance_chunk", lambda *_: pytest.fail("A run began."))


def drawing(place, draw):
    def number(here):
        return draw() if here == place else 1.0

    table = np.full(2, number("builder"), np.float32)
    return ju.Algorithm(
        lambda _: table * number("init"), lambda _, x: x + number("step"), lambda x: {"x": x * number("metrics")}
    )


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("place", ["builder", "init", "step", "metrics"])
def test_unseeded_randomness_is_refused(place, source, no_runs):
    with pytest.raises(ValueError, match=r"with jax\.random"):
        quiet_sweep(lambda: drawing(place, SOURCES[source]), steps=1)


def test_a_generator_that_is_seeded_in_the_builder_is_fine():
    def reseeded():
        np.random.seed(3)
        return np.random.rand()

    for draw in (lambda: np.random.default_rng(3).random(), reseeded):
        assert quiet_sweep(lambda draw=draw: drawing("builder", draw), steps=0).x.max() == np.float32(draw())


def test_a_seeded_generator_is_refused_if_a_step_draws_from_it(no_runs):
    with pytest.raises(ValueError, match="other numbers each time"):
        quiet_sweep(lambda: drawing("step", np.random.default_rng(3).random), steps=1)


@pytest.mark.parametrize("values", [[1.0, 1 - 1e-9], [1e-50], [1e40], [0.0, 1e-40]])
def test_axis_values_that_float32_cannot_tell_apart_need_float64(values):
    with pytest.raises(ValueError, match=r"equal in float32.*float64"):
        quiet_sweep(counter, {"rate": values}, steps=1)
    with jax.enable_x64(True):
        assert_array_equal(quiet_sweep(counter, {"rate": values}, steps=1, chunk_size=2).x[:, 0, 1], values)


def measuring(metrics, **dims):
    return lambda **_: ju.Algorithm(lambda _: jnp.zeros(3), lambda _, x: x + 1, metrics, dims=dims)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (measuring(lambda x: {"a": x, "b": x[:2]}, a=("i",), b=("i",)), {}, "do not fit one dataset"),
        (measuring(lambda x: {"a": x, "b": x[0]}, a=("b",)), {}, "names both"),
        (measuring(lambda x: {"a": x}, a=("state/action",)), {}, "netCDF cannot hold"),
        (measuring(lambda x: {"a": x}), {"axes": {"state": [1]}, "states": True}, "names both"),
        (measuring(lambda x: {"a": x}), {"axes": {"name": ["a\0b"]}}, "netCDF cannot hold"),
        (measuring(lambda x: {"a": x * 1j}), {}, "complex"),
        (walk, {"attrs": {"steps": 3}}, "the sweep's own"),
        (walk, {"attrs": {"_NCProperties": "x"}}, "netCDF cannot hold"),
        (walk, {"attrs": {"n": 10**30}}, "netCDF cannot hold"),
        (walk, {"attrs": {"a" * 300: 1}}, "netCDF cannot hold"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_any_run(build, options, message, tmp_path, no_runs):
    with pytest.raises(ValueError, match=message):
        quiet_sweep(build, steps=1, path=tmp_path / "store", **options)
    assert not list(tmp_path.iterdir())


def test_unusual_results_are_stored_and_grow(tmp_path):
    build = measuring(lambda x: {"none": x[:0], "half": x.astype(jnp.float16)})
    axes = {"state": np.float16([0.1, 0.2]), "huge": [2**70]}
    for steps in (1, 2):
        result = quiet_sweep(build, axes, steps=steps, path=tmp_path, attrs={"notes": "é" * 10**6})
    xr.testing.assert_identical(ju.load(tmp_path), result)
    assert (result.half.max(), result.none.shape) == (2, (2, 1, 1, 3, 0))


def test_the_fingerprints_of_a_thousand_compilations_can_be_stored():
    experiment = Experiment({"size": np.arange(1000)}, np.arange(1), 1, np.arange(2), {})
    netcdf.rehearse(experiment, {"fingerprint": json.dumps(["f" * 32] * 3000)})
    with pytest.raises(ValueError, match="the attribute 'cut'"):
        netcdf.rehearse(experiment, {"cut": "a\0b"})


@pytest.mark.parametrize(
    "error", [ValueError("RESOURCE_EXHAUSTED: Failed to allocate"), MemoryError(), ValueError("no")]
)
def test_only_a_lack_of_memory_halves_the_chunks(error, monkeypatch):
    advance = pools.advance_chunk

    def cramped(program, layout, *rest):
        if layout.width > 2:
            raise error
        return advance(program, layout, *rest)

    monkeypatch.setattr(pools, "advance_chunk", cramped)
    if str(error) == "no":
        with pytest.raises(ValueError, match=r"^no$"):
            quiet_sweep(counter, {"rate": [1.0, 2.0, 3.0]}, steps=1, chunk_size=4)
    else:
        assert_array_equal(quiet_sweep(counter, {"rate": [1.0, 2.0, 3.0]}, steps=1, chunk_size=4).x[:, 0, 1], [1, 2, 3])


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/job/task", "", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/job/task", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_free_memory_is_within_the_limit_of_any_enclosing_cgroup(line, folder, names, tmp_path):
    assert machine.host_memory(tmp_path / "no groups") > 10**6
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"7:cpu:/other\n{line}\n")
    for group, limit in (("job/task", "max"), ("job", 9000), ("", 50_000)):
        path = tmp_path / "sys/fs/cgroup" / folder / group
        path.mkdir(parents=True, exist_ok=True)
        (path / names[0]).write_text(f"{limit}\n")
        (path / names[1]).write_text("4000\n")
        (path / "memory.stat").write_text(f"anon 1\n{names[2]} 500\n")
    assert machine.host_memory(tmp_path) == 9000 - 4000 + 500


def test_a_store_with_a_debug_callback_resumes(tmp_path, turns):
    seen = []

    def build():
        def step(_, x):
            jax.debug.callback(lambda x: seen.append(float(x)), x)  # Another function, at another address, each time.
            return x + jax.lax.reduce(jnp.ones(2), 0.0, lambda a, b: a + b, (0,))

        return replace(counter(0.0), step=step)

    for steps in (2, 3):
        result = quiet_sweep(build, steps=steps, path=tmp_path)
    assert (result.x.values.ravel().tolist(), seen) == ([0, 2, 4, 6], [0, 2, 4])


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS])
def test_a_read_only_store_is_read(code, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(code, "Read only")

    result = quiet_sweep(counter, {"rate": [1.0]}, steps=1, path=tmp_path)
    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)  # Permissions would not stop root.
    monkeypatch.setattr(files, "replacing", refuse)
    xr.testing.assert_identical(quiet_sweep(counter, {"rate": [1.0]}, steps=1, path=tmp_path), result)
    assert quiet_sweep(counter, {"rate": [1.0]}, seeds=3, steps=1, path=tmp_path).x.sum() == 3
    with pytest.raises(ju.SaveError, match="read-only"):
        quiet_sweep(counter, {"rate": [1.0]}, steps=2, path=tmp_path)


@pytest.mark.parametrize("finishes", [False, True])
def test_load_does_not_go_backwards_when_a_sweep_replaces_the_files_that_it_has_listed(
    finishes, tmp_path, turns, monkeypatch
):
    def call(path, limit):
        turns.stop_after(limit)
        with pytest.raises(Stop) if limit < 9 else nullcontext():
            quiet_sweep(counter, {"rate": [1.0]}, steps=9, path=tmp_path / path)

    call("store", 2)
    shutil.copytree(tmp_path / "store", tmp_path / "later")
    call("later", 99 if finishes else 2)
    expected, read = ju.load(tmp_path / "later"), files.Files._read_part

    def overtaken(self, path):
        if (tmp_path / "later").exists():
            for old in (tmp_path / "store").glob("*.partial/*"):
                (tmp_path / "later" / old.relative_to(tmp_path / "store")).unlink(missing_ok=True)
            shutil.rmtree(tmp_path / "store")
            (tmp_path / "later").rename(tmp_path / "store")
        return read(self, path)

    monkeypatch.setattr(files.Files, "_read_part", overtaken)
    xr.testing.assert_identical(ju.load(tmp_path / "store"), expected)
    assert expected.x.count() == (10 if finishes else 7)


def test_an_algorithm_built_in_float64_is_refused_outside_it():
    with jax.enable_x64(True):
        wide, plain, table = ju.eudrl.exact(ju.CommandExtension(ju.envs.two_state(0.6))), counter(1.0), jnp.ones(2)
    for call in (
        lambda: ju.run(wide, jax.random.key(0), 1),
        lambda: quiet_sweep(lambda: wide, steps=1),
        lambda: quiet_sweep(lambda: replace(counter(1.0), metrics=lambda _: {"table": table}), steps=1),
    ):
        with pytest.raises(ValueError, match=r"holds float64 arrays.*enable_x64"):
            call()
    assert ju.run(plain, jax.random.key(0), 2)[0] == 2  # It holds nothing of that block.


def test_states_of_different_sparsity_share_one_result():
    def build(branching):
        explorer = ju.explore.uniform(ju.envs.random_mdp(9, 2, 2, branching=branching), mixture=False)
        return replace(explorer, metrics=lambda _: {})

    counts = ju.final_states(quiet_sweep(build, {"branching": [2, 9]}, steps=20, record=[0], states=True)).counts
    alone = ju.run(build(2), jax.random.key(0), 20, [0])[0].counts
    assert alone.transitions.shape[-1] < counts.transitions.shape[-1] == 9
    assert_array_equal(ju.explore.transition_counts(counts)[0, 0], ju.explore.transition_counts(alone))


def test_loading_needs_neither_jax_nor_a_back_end():
    script = """
import sys, jaxudrl as ju
for path in sys.argv[1:]:
    ju.final_states(ju.load(path))
assert not [name for name in sys.modules if name.startswith(("jax.", "jaxlib", "jaxudrl._backends", "jaxudrl.sweeps"))]
"""
    stores = [DATA / version / name for version in ("format1", "format2") for name in ("finished", "stopped")]
    subprocess.run([sys.executable, "-c", script, *stores], check=True, cwd=Path(__file__).parent)
