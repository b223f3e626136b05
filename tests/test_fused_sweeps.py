"""`sweep` on the fused back end. Without a card, only the launcher differs from a real run."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import host_card
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from oracles import quiet_sweep
from walks import kernels_of, walk

import jaxudrl as ju
from jaxudrl import demo
from jaxudrl._backends.cuda import cards, scalars
from jaxudrl.sweeps import pools

DRIFTS = {"drift": [0.0, 0.5]}
WALKS = {"seeds": 5, "steps": 20, "states": True}
# In longer runs, rounding would tip a near-tie in every seed.
DEMOS = {
    "eudrl": (demo._learner, {"alpha": [1.0, 0.9, 0.6], "lean": [0.5, 1.0]}, {"seeds": 24, "steps": 5}),
    "ucb_clip": (lambda: ju.explore.ucb_clip(ju.envs.ucb_clip_instance(0.4), 0.4), {}, {"seeds": 3, "steps": 1000}),
}


class Stop(Exception):
    pass


def stop_at(step, monkeypatch):
    """Take turns of one call each, and fail once a chunk has passed this step."""
    advance = pools.advance_chunk

    def stopping(program, layout, device, chunk, record, seconds):
        if chunk.step >= step:
            raise Stop
        return advance(program, layout, device, chunk, record, 1e-9)

    monkeypatch.setattr(pools, "advance_chunk", stopping)


@pytest.mark.parametrize("name", DEMOS)
def test_fused_demo_sweeps_agree_with_xla_and_resume_on_either(name, card, tmp_path, monkeypatch):
    build, axes, call = DEMOS[name]
    expected = quiet_sweep(build, axes, states=True, **call, devices=jax.devices("cpu"), backend="xla")
    monkeypatch.setattr(card, "level", "-O1")
    monkeypatch.setattr(card, "limits", host_card.H100._replace(processors=2))  # So that eUDRL takes a thread per run.
    whole = quiet_sweep(build, axes, states=True, path=tmp_path / "whole", **call)
    assert (whole.backend, expected.backend) == ("fused", "xla")
    xr.testing.assert_allclose(whole, expected, atol=1e-4)
    xr.testing.assert_identical(ju.load(tmp_path / "whole"), whole)

    for first, second in [("fused", "fused"), ("fused", "xla"), ("xla", "fused")]:
        options = call | {"states": True, "path": tmp_path / f"{first}-{second}"}
        with monkeypatch.context() as patch, pytest.raises(Stop):  # noqa: PT012
            stop_at(3, patch)
            quiet_sweep(build, axes, backend=first, **options)
        assert ju.load(options["path"]).reached.max() == 3
        resumed = quiet_sweep(build, axes, backend=second, **options)
        assert resumed.backend.split() == list(dict.fromkeys([first, second]))
        xr.testing.assert_allclose(resumed, whole, rtol=0, atol=0 if first == second else 1e-4)


def test_fused_stores_resume_on_a_cpu(tmp_path, monkeypatch, request):
    build, axes, call = DEMOS["ucb_clip"]
    with monkeypatch.context() as patch, pytest.raises(Stop):  # noqa: PT012
        stop_at(3, patch)
        quiet_sweep(build, axes, path=tmp_path, devices=jax.devices("cpu"), **call | {"steps": 50})
    expected = quiet_sweep(build, axes, devices=jax.devices("cpu"), **call | {"steps": 50})
    request.getfixturevalue("card")
    resumed = quiet_sweep(build, axes, path=tmp_path, **call | {"steps": 50})
    assert resumed.backend == "xla\nfused"
    xr.testing.assert_allclose(resumed, expected, atol=1e-5)


def test_fused_float64_and_keys_in_the_state_and_the_closure(card, float64):
    def build(slip):
        inner, held = ju.explore.ucbvi(ju.envs.chain(9, 4, slip), ju.bonuses.hoeffding(0.1)), jax.random.key(5)

        def step(_, state):
            return jax.random.fold_in(state[0], jax.random.bits(held, dtype="uint32")), inner.step(*state)

        return ju.Algorithm(lambda key: (key, inner.init(key)), step, lambda state: inner.metrics(state[1]))

    found, expected = (quiet_sweep(build, {"slip": [0.1, 0.3]}, **WALKS, backend=x) for x in ("fused", "xla"))
    assert found.regret.dtype == np.float64
    xr.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)


def with_step(step, init=lambda key: jax.random.uniform(key, (3,))):
    return lambda: ju.Algorithm(init, lambda _, x: step(x), lambda x: {"x": x.ravel()[0]})


@pytest.mark.parametrize(
    ("build", "backend", "reason"),
    [
        (with_step(lambda x: jnp.linalg.solve(jnp.diag(x + 1), x)), "xla", "no rule for"),
        (with_step(lambda x: x @ x / 170, lambda key: jax.random.uniform(key, (170, 170))), "xla", "matrix products"),
        (with_step(jnp.sin, lambda key: jax.random.uniform(key, (2**17,))), "xla", "idle"),
        (with_step(jnp.sin, lambda key: jnp.linalg.inv(jax.random.uniform(key, (2, 2)))), "fused", "launch"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_fused_is_left_out_quietly_where_it_cannot_win(build, backend, reason, card):
    result = quiet_sweep(build, seeds=2, steps=2)
    assert (result.backend, reason in result.backend_reason) == (backend, True)
    np.testing.assert_allclose(result.x[1], ju.run(build(), jax.random.key(1), 2)[1]["x"], rtol=1e-3)


@pytest.mark.parametrize("fault", ["failed .CudaError", "failed .CudaError: LAUNCH", "disagreed"])
def test_fused_failures_fall_back_with_one_warning(fault, card, monkeypatch):
    expected, load, launches = quiet_sweep(walk, DRIFTS, **WALKS, backend="xla"), cards.Card.load, []

    def failing_later(*args):
        def launch(*more):
            launches.append(1)
            if len(launches) > 5:  # After the trial, and some steps.
                raise cards.CudaError("LAUNCH")
            working(*more)

        working = load(*args)
        return launch

    if fault == "disagreed":
        monkeypatch.setitem(scalars._ARITHMETIC, "mul", "+")
    else:
        broken = lambda card, source, *sizes: load(card, source + "?", *sizes)  # noqa: E731
        monkeypatch.setattr(cards.Card, "load", failing_later if "LAUNCH" in fault else broken)
    stop_at(np.inf, monkeypatch)
    with pytest.warns(RuntimeWarning, match=f"falls back on XLA.*{fault}") as warnings:
        result = quiet_sweep(walk, DRIFTS, **WALKS, chunk_size=4)
    assert len(warnings) == 1
    assert result.backend == ("fused\nxla" if "LAUNCH" in fault else "xla")
    xr.testing.assert_allclose(result, expected, atol=1e-5)
    with pytest.raises(ValueError, match=f"cannot run this sweep.*{fault}"):
        quiet_sweep(walk, DRIFTS, **WALKS, backend="fused")


def test_fused_needs_a_card():
    on_cpu = {"steps": 1, "devices": jax.devices("cpu")}
    assert quiet_sweep(walk, **on_cpu).backend_reason == "the fused kernel needs an NVIDIA GPU"
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
        quiet_sweep(walk, backend="fused", **on_cpu)


def test_fused_on_several_cards_and_on_dask():
    script = """
import host_card, jax, walks, jaxudrl as ju, xarray as xr
from distributed import Client
call = {"build": walks.walk, "axes": {"drift": [0.0, 0.5]}, "seeds": 9, "steps": 20, "progress": False}
expected, used = ju.sweep(**call), set()
host_card.install(setattr)
host_card.HostCard.__init__ = lambda card, device: used.add(device)
results = [ju.sweep(**call)]
assert used == set(jax.devices()) and len(used) == 2, used
with Client(processes=False, n_workers=1, protocol="tcp://", host="127.0.0.1", dashboard_address=None) as client:
    results.append(ju.sweep(**call, client=client))
for result in results:
    assert result.backend == "fused"
    xr.testing.assert_allclose(result, expected, atol=1e-5)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, cwd=Path(__file__).parent)


RACE = runpy.run_path(str(Path(__file__).parents[1] / "experiments/benchmarks/workloads.py"))["RACE"]


@pytest.mark.parametrize("name", RACE)
@pytest.mark.slow
def test_fused_kernels_of_the_race_spill_no_registers(name, monkeypatch):
    pytest.importorskip("cuda.bindings")
    work = RACE[name](64)
    axes = {axis: values[:2] for axis, values in work.axes.items()}
    for limits, kernel in kernels_of(lambda **point: work.build(np.float32, **point), axes, work.runs, monkeypatch):
        report = cards.compiled(kernel.source, limits.capability)[1]
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}, report
        assert int(re.search(r"Used (\d+) registers", report)[1]) * kernel.threads <= limits.registers
        assert kernel.shared_bytes <= limits.shared_per_block


def test_fused_launcher_hands_the_driver_what_it_expects(tmp_path):
    pytest.importorskip("cuda.bindings")
    here = Path(__file__).parent
    build = [
        "gcc",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        here / "driver_stub.c",
        "-o",
        tmp_path / "libcuda.so.1",
    ]
    subprocess.run(build, check=True)
    script = """
import host_card, jax, jax.numpy as jnp, pytest
from jaxudrl._backends.cuda import cards
card = cards.Card(jax.devices()[0])
assert card.limits == host_card.A100
launch = card.load('extern "C" __global__ void run(float *a, float *b, int runs) {}', 96, 4096)
arrays = jax.block_until_ready([jnp.array([1.0, 2.5]), jnp.array([7.0])])
launch(5, arrays, 3)
with pytest.raises(cards.CudaError, match="LAUNCH_OUT_OF_RESOURCES"):
    launch(100, arrays, 3)
"""
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, cwd=here, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[:3] == ["load ELF", "attribute 8 = 4096", "launch 5 1 1, 96 1 1, 4096: 2.5 7 3"]
