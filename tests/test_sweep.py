import functools
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from oracles import quiet_sweep, random_kernel
from walks import counter, explorer, prepared, walk

import jaxudrl as ju
from jaxudrl._backends import choice, layouts
from jaxudrl._backends.batch import Layout
from jaxudrl._backends.machine import Hardware
from jaxudrl.sweeps import pools

DRIFTS = {"drift": [0.0, 0.5]}


def test_axes_of_every_kind_keep_their_order_and_labels(capsys):
    def build(size, drift, name, squash, flag, table, extra):
        offset = len(name) + 10 * flag + table[0]
        base = walk(drift + extra, size)
        return ju.Algorithm(base.init, base.step, lambda state: {"y": squash(state["x"].sum()) + offset})

    axes = {
        "size": [2, 3],
        "drift": [0, 0.5],
        "name": ["ab"],
        "squash": [jnp.tanh, functools.partial(jnp.maximum, 1)],
        "flag": [True],
        "table": {"low": np.array([100.0])},
        "extra": np.array([0.25, 1.0, 2.0]),
    }
    result = ju.sweep(build, axes, seeds=[5, 2**32 - 1], steps=3)
    assert "48 runs, 4 compilations" in (shown := capsys.readouterr().err)
    assert "left" in shown
    assert result.y.dims == (*axes, "seed", "step")
    assert result.squash.values.tolist() == ["tanh", "maximum(1)"]
    alone = ju.run(build(3, 0.5, "ab", jnp.tanh, True, [100.0], 0.25), jax.random.key(2**32 - 1), 3)[1]["y"]
    assert_allclose(
        result.y.sel(size=3, drift=0.5, squash="tanh", extra=0.25, seed=2**32 - 1).squeeze(), alone, rtol=1e-6
    )


def test_a_seeds_run_is_the_same_whatever_the_chunks_seeds_and_record():
    axes = {"scale": [0.05, 0.2]}
    whole = quiet_sweep(explorer, axes, seeds=40, steps=300, states=True)
    for options in ({"chunk_size": 1}, {"chunk_size": 5}):
        part = quiet_sweep(
            explorer, axes, seeds=[31, 4, 17], steps=300, record=[300, 1, 299, 1], states=True, **options
        )
        assert part.step.values.tolist() == [1, 299, 300]
        xr.testing.assert_allclose(part, whole.sel(seed=part.seed, step=part.step))


@pytest.mark.parametrize("branching", [2, None])  # Sparse counts, and dense ones whose rows are padded.
def test_the_layouts_agree(branching, monkeypatch):
    rng = np.random.default_rng(0)
    mdp = ju.MDP(random_kernel(rng, 7, 3, branching), 4, rng.random((7, 3)))

    def swept(batching):
        monkeypatch.setattr(layouts, "choose_layout", lambda *_: (Layout(4, batching, False), 2))
        axes = {"scale": [0.05, 0.2]}
        return quiet_sweep(lambda scale: ju.explore.ucb_clip(mdp, 0.3, scale), axes, seeds=5, steps=200, states=True)

    expected = swept("last")
    xr.testing.assert_allclose(swept("first"), expected, atol=1e-5)
    xr.testing.assert_allclose(swept("in turn"), expected, atol=1e-5)


def test_a_points_seeds_share_chunks_with_no_other_point(monkeypatch):
    chunks, advance = [], pools.advance_chunk

    def noted(program, layout, device, chunk, record, seconds):
        chunks.append(chunk.points.ravel().tolist())
        return advance(program, layout, device, chunk, record, seconds)

    expected = quiet_sweep(walk, DRIFTS, seeds=5, steps=20)
    monkeypatch.setattr(pools, "advance_chunk", noted)
    monkeypatch.setattr(layouts, "choose_layout", lambda *_: (Layout(4, "last", True, one_point=True), 2))
    xr.testing.assert_allclose(quiet_sweep(walk, DRIFTS, seeds=5, steps=20), expected)
    assert set(map(tuple, chunks)) == {(0.0,) * 4, (0.0,), (0.5,) * 4, (0.5,)}


def test_every_local_device_is_used():
    script = """
import jax, walks, jaxudrl as ju, xarray as xr
from jaxudrl.sweeps import pools
used, advance = set(), pools.advance_chunk
def spy(*args):
    progress = advance(*args)
    used.update(progress.chunk.state[0].devices())
    return progress
pools.advance_chunk = spy
many = ju.sweep(walks.walk, {"drift": [0.0, 0.5]}, seeds=50, steps=20)
assert used == set(jax.devices()) and len(used) == 3, used
one = ju.sweep(walks.walk, {"drift": [0.0, 0.5]}, seeds=50, steps=20, devices=jax.devices()[2:])
xr.testing.assert_allclose(many, one)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, cwd=Path(__file__).parent)


def test_default_records():
    assert quiet_sweep(counter, {"rate": [1.0]}, steps=500).sizes["step"] == 501
    long = quiet_sweep(counter, {"rate": [1.0]}, steps=10**6)
    assert 200 < long.sizes["step"] < 500
    assert {500, 1000, 2500} < set(quiet_sweep(counter, {"rate": [1.0]}, steps=3001).step.values)
    assert_array_equal(long.x.squeeze(), long.step)
    assert long.step[[0, 1, -1]].values.tolist() == [0, 1, 10**6]
    assert quiet_sweep(counter, {"rate": [1.0]}, steps=0).x.shape == (1, 1, 1)


def test_run_records_what_it_is_asked_for():
    state, metrics = ju.run(counter(2.0), jax.random.PRNGKey(0), 10, record=[7, 3])
    assert state == 20
    assert_array_equal(metrics["x"], [6, 14])


def test_repeating_does_not_compile_and_a_changed_global_is_seen(monkeypatch):
    compiled, original = [], choice.XlaBatch
    monkeypatch.setattr(choice, "XlaBatch", lambda *args: compiled.append(1) or original(*args))
    table = np.array([1.0, 2.0, 7.0], np.float32)

    def build():
        return ju.Algorithm(lambda _: jnp.zeros(3), lambda _, x: x + table, lambda x: {"x": x})

    assert_array_equal(quiet_sweep(build, steps=2).x[0, -1], [2, 4, 14])
    table = table + 1
    assert_array_equal(quiet_sweep(build, seeds=3, steps=700, record=[3]).x[:, 0], [[6, 9, 24]] * 3)
    assert len(compiled) == 1


def test_an_algorithm_that_ignores_its_seed_runs_once_per_point(capsys):
    result = ju.sweep(counter, {"rate": [1.0, 2.0]}, seeds=1000, steps=2)
    assert "2 runs" in capsys.readouterr().err
    assert_array_equal(result.x.sel(step=2), [[2] * 1000, [4] * 1000])


def test_swept_noise_keeps_a_kernel_sparse():
    result = quiet_sweep(
        lambda slip: ju.explore.uniform(ju.envs.chain(30, 2, slip)), {"slip": [0.0, 0.3]}, steps=1, states=True
    )
    assert result["state.counts.transitions"].shape[2:] == (30, 2, 2)


def test_metrics_that_only_some_points_have_and_keys_in_the_state():
    def keyed():
        return ju.Algorithm(
            lambda key: key, lambda _, key: jax.random.split(key)[0], lambda key: {"u": jax.random.uniform(key)}
        )

    result = quiet_sweep(lambda make: make(), {"make": [walk, keyed]}, seeds=2, steps=2)
    assert result["count"].sel(make="keyed").isnull().all()
    assert_array_equal(result["count"].sel(make="walk", seed=0), [0, 1, 2])
    assert_allclose(result.u.sel(make="keyed", seed=1), ju.run(keyed(), jax.random.key(1), 2)[1]["u"])


def test_a_sparse_mdp_drawn_per_seed():
    def init(key):
        kernel = jax.nn.one_hot(jax.random.randint(key, (10, 2), 0, 10), 10)
        return ju.dp.solve(ju.MDP(kernel, 5, np.linspace(0, 1, 20).reshape(10, 2))).values[0, 0]

    algorithm = ju.Algorithm(init, lambda _, value: value, lambda value: {"value": value})
    expected = [ju.run(algorithm, jax.random.key(seed), 0)[1]["value"] for seed in range(4)]
    assert_allclose(quiet_sweep(lambda: algorithm, seeds=4, steps=0).value, expected, rtol=1e-6)


def test_a_builder_may_reuse_a_buffer():
    buffer = np.zeros(2, np.float32)

    def build(n):
        buffer[:] = n
        return ju.Algorithm(lambda _: jnp.zeros(2), lambda _, x: x + buffer, lambda x: {"x": x[0]})

    assert_array_equal(quiet_sweep(build, {"n": [1, 2, 3]}, steps=1, record=[1]).x.squeeze(), [1, 2, 3])


def test_the_callers_random_settings_reach_the_workers():
    usual = quiet_sweep(walk, steps=1).position[0]
    with jax.threefry_partitionable(False):
        other = quiet_sweep(walk, steps=1).position[0]
        assert_allclose(other, ju.run(walk(), jax.random.key(0), 1)[1]["position"], rtol=1e-6)
    assert (other != usual).all()


def test_a_planning_bonus_that_is_nan_shows_in_the_error():
    algorithm = ju.explore.reward_free(ju.envs.chain(3, 2), None, lambda seen: jnp.sqrt(-seen.visits))
    with pytest.warns(RuntimeWarning, match="error is NaN"):
        quiet_sweep(lambda: algorithm, steps=3)


def test_float64(float64):
    result = quiet_sweep(counter, {"rate": [1 + 1e-12]}, steps=1)
    assert result.x.values.ravel().tolist() == [0, 1 + 1e-12]
    narrow = ju.Algorithm(lambda _: np.float32(1), lambda _, x: x, lambda x: {"x": x})
    assert (result.attrs["dtype"], quiet_sweep(lambda: narrow, steps=1).attrs["dtype"]) == ("float64", "float32")


def test_nan_is_reported_with_its_coordinates():
    def build(rate):
        return ju.Algorithm(lambda _: 2.5, lambda _, x: x - rate, lambda x: {"root": jnp.sqrt(x)})

    with pytest.warns(RuntimeWarning, match=r"root is NaN in 2 runs, first at rate=1.0, seed=4, step=3"):
        result = quiet_sweep(build, {"rate": [0.1, 1.0]}, seeds=[4, 9], steps=5)
    assert result.root.sel(rate=0.1).notnull().all()


def test_running_out_of_memory_shrinks_the_chunks(monkeypatch):
    expected, advance, widths = quiet_sweep(walk, DRIFTS, seeds=20, steps=50), pools.advance_chunk, []

    def cramped(program, layout, device, chunk, record, seconds):
        widths.append(layout.width)
        if layout.width > limit and chunk.step > 0:  # In mid-run, so that states have to be divided.
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")
        return advance(program, layout, device, chunk, record, 1e-9)

    monkeypatch.setattr(pools, "advance_chunk", cramped)
    limit = 8
    xr.testing.assert_allclose(quiet_sweep(walk, DRIFTS, seeds=20, steps=50, chunk_size=16), expected)
    assert set(widths) == {16, 8}
    limit = 0
    with pytest.raises(ValueError, match="One run does not fit"):
        quiet_sweep(walk, DRIFTS, seeds=1, steps=50, chunk_size=1)


def test_chunks_fit_a_gpus_memory():
    run = prepared(explorer, {"scale": [0.1]}, "plain").run
    layout, at_once = layouts.choose_layout(run, 1, 10**7, Hardware("gpu", "two cards", 2, 2**27))
    assert at_once == 2
    assert 2**24 < layout.width * layouts.needs(run).memory <= 2**27


def swim(forward, back):
    return ju.explore.uniform(ju.envs.river_swim(forward=forward, back=back))


def blend(weight):
    kernel = jax.jit(lambda w: ju.MDP(w * np.full((2, 1, 2), 0.5), 2))(weight)
    return ju.explore.uniform(kernel)


def unseeded(slip):
    targets = np.random.permutation(40)
    return ju.explore.uniform(ju.MDP(((1 - slip) * np.eye(40) + slip * np.eye(40)[targets])[:, None], 2))


def changing(step):
    return lambda: ju.Algorithm(lambda _: {"x": 0}, step, lambda state: state)


def huge():
    return ju.Algorithm(lambda _: jnp.zeros((2**20, 2**20)), lambda _, x: x, lambda x: {"x": x[0, 0]})


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (
            swim,
            {"axes": {"forward": [0.2, 0.7], "back": [0.1, 0.4]}},
            r"At forward=0.7, back=0.4: forward \+ back is 1.1",
        ),
        (blend, {"axes": {"weight": [1.0, 0.9]}}, "At weight=0.9"),
        (explorer, {"axes": {"scale": np.r_[np.linspace(0, 1, 50_000), -1]}}, "At scale=-1.0: scale is -1"),
        (unseeded, {"axes": {"slip": [0.5]}}, "unseeded randomness"),
        (lambda n: ju.explore.uniform(ju.envs.chain(n)), {"axes": {"n": [3, 1]}}, "At n=1: states is 1"),
        (lambda n: ju.explore.uniform(ju.envs.chain(n)), {"axes": {"n": [3.0]}}, "with integers"),
        (lambda drift: walk(1.0 if drift else 0.0), {"axes": DRIFTS}, "needs a concrete value.*drift"),
        (walk, {"axes": {"drfit": [0.1]}}, "do not fit the builder"),
        (walk, {"axes": {"drift": 0.1}}, "must be a list"),
        (walk, {"axes": {"drift": []}}, "no values"),
        (walk, {"axes": {"drift": [0.1, 0.1]}}, "more than once"),
        (walk, {"axes": {"drift": [np.nan]}}, "needs numbers"),
        (walk, {"axes": {"seed": [1]}}, "other than seed"),
        (walk, {"axes": {"size": range(1, 2000)}}, "1,999 compilations"),
        (walk, {"axes": {"size": [1, 2]}, "states": True}, "changes shape"),
        (walk, {"seeds": [1, 2**32]}, r"seeds\[1\]"),
        (walk, {"seeds": [1, 1]}, "repeat"),
        (walk, {"seeds": 0}, "is 0"),
        (walk, {"record": [11]}, r"record\[0\] is 11"),
        (walk, {"steps": 1e3}, "must be an integer"),
        (walk, {"seeds": 2 * 10**9, "steps": 500}, "needs .* GiB of memory.* fewer steps"),
        (huge, {}, "One run needs about"),
        (explorer, {"axes": {"scale": [1.0]}, "steps": 10**9}, "overflow"),
        (walk(), {}, "must be a function"),
        (lambda: None, {}, "Expected an Algorithm"),
        (changing(lambda _, state: {"x": state["x"] + 0.5}), {}, r"state\['x'\] from int32\[\] into float32"),
        (changing(lambda _, state: (state, {})), {}, "only the new state"),
    ],
)
def test_bad_sweeps_are_refused_before_any_run(build, arguments, message, monkeypatch):
    monkeypatch.setattr(pools, "advance_chunk", lambda *_: pytest.fail("A run began."))
    with pytest.raises(ValueError, match=message):
        quiet_sweep(build, **{"steps": 10} | arguments)
