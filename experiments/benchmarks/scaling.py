"""How time, memory and rounding grow."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np
import xarray as xr
from timing import device_factor, peak_megabytes, seconds, timed

import jaxudrl as ju


def sweep(build, axes=None, **options):
    return ju.sweep(build, axes, progress=False, **options)


def two_state(alpha):
    return ju.eudrl.sampled(ju.CommandExtension(ju.envs.two_state(alpha)), 10_000)


def ucbvi(scale=0.3, horizon=4):
    return ju.explore.ucbvi(ju.envs.river_swim(4, horizon), ju.bonuses.hoeffding(scale))


def listed(values, unit):
    return ", ".join(f"{value:.3g}" for value in values) + f" {unit}"


def million_runs():
    took, _ = seconds(lambda: sweep(two_state, {"alpha": np.linspace(0.5, 1, 1000)}, seeds=1000, steps=5))
    return f"{took:.1f} s, {peak_megabytes()} MB"


def memory_in_episodes():
    return listed([(sweep(ucbvi, seeds=2, steps=10**power), peak_megabytes())[1] for power in (5, 6, 7)], "MB")


def time_in_seeds():
    sizes = [seeds * device_factor() for seeds in (2048, 20_480, 204_800)]
    return listed([timed(lambda n=n: sweep(ucbvi, seeds=n, steps=1000, record=[1000]), 1)[1] for n in sizes], "s")


def saving():
    call, plain, saved = {"seeds": 2048 * device_factor(), "steps": 250_000}, [], []
    sweep(ucbvi, **call | {"steps": 1})
    with TemporaryDirectory() as folder:
        for turn in range(3):
            plain.append(seconds(lambda: sweep(ucbvi, **call))[0])
            saved.append(seconds(lambda t=turn: sweep(ucbvi, path=Path(folder, str(t)), save_every=1, **call))[0])
    return f"{min(plain):.2f} s without, {min(saved):.2f} s with ({min(saved) / min(plain) - 1:+.1%})"


def growing(values, seeds):
    """A million stored runs gain so many values or seeds, four times. The best times, so without compilation."""
    alphas, times = np.random.default_rng(0).permutation(np.linspace(0.5, 1, 1040)), []

    def call(alphas, seeds, path=None):
        return seconds(lambda: sweep(two_state, {"alpha": np.sort(alphas)}, seeds=seeds, steps=10, path=path))[0]

    with TemporaryDirectory() as folder:
        store = Path(folder, "store.nc")
        call(alphas[:1000], 1000, store)
        for turn in range(1, 5):
            grown = call(alphas[: 1000 + turn * values], 1000 + turn * seeds, store)
            times.append([grown, call(alphas[: values or 1000], seeds or 1000), seconds(lambda: rewrite(store))[0]])
    return "{:.2f} s; those runs alone {:.2f} s, a rewrite {:.2f} s".format(*np.min(times, 0))


def rewrite(path):
    """With xarray alone, and as safely: beside the old file, which is then replaced."""
    xr.load_datatree(path).to_netcdf(new := path.with_name("new.nc"))
    with new.open("rb") as file:
        os.fsync(file.fileno())
    new.replace(path)


def regret_drift():
    _, metrics = ju.run(ucbvi(scale=30.0), jax.random.key(0), 10**7)
    exact = np.asarray(metrics["error"][:-1]).sum(dtype=np.float64)
    return f"{abs(float(metrics['regret'][-1]) / exact - 1):.1e} of {exact:,.0f}"


def large_exact():
    task = ju.CommandExtension(ju.envs.gridworld(10, 20, 0.1))
    _, took, _ = timed(lambda: sweep(lambda: ju.eudrl.exact(task), steps=1), 1)
    return f"{took:.2f} s, {peak_megabytes()} MB"


def first_result(build, axes):
    _ = ju.sweep, ju.eudrl, ju.explore, ju.envs  # Imports come before the call.
    return listed([seconds(lambda: sweep(build, axes, seeds=64, steps=5))[0] for _ in range(2)], "s")


def compile_time(build):
    sweep(lambda: build(2), seeds=64, steps=0)
    return listed([seconds(lambda h=h: sweep(lambda: build(h), seeds=64, steps=0))[0] for h in (5, 50, 500)], "s")


def sparse(make, seeds, steps):
    """Microseconds per step and state. One goal keeps eUDRL's own table linear in the states."""

    def per_state(side):
        call = {"seeds": seeds * device_factor(), "steps": steps, "record": [steps]}
        _, took, _ = timed(
            lambda: sweep(lambda slip: make(ju.envs.gridworld(side, 10, slip)), {"slip": [0.1, 0.2]}, **call), 1
        )
        return 1e6 * took / (2 * call["seeds"] * steps * side**2)

    return listed([per_state(side) for side in (8, 16, 32)], "µs")


def one_goal(mdp):
    return ju.CommandExtension(mdp, np.arange(mdp.n_states) == 3)


def taxi():
    mdp, call = ju.envs.from_gymnasium("Taxi-v4", 20), {"seeds": 8 * device_factor(), "steps": 500}
    _, took, _ = timed(lambda: sweep(lambda: ju.explore.ucbvi(mdp, ju.bonuses.hoeffding(0.01)), **call), 1)
    return f"{1e6 * took / (call['seeds'] * 500):.3g} µs"


def help_time():
    command = [sys.executable, "-m", "jaxudrl", "--help"]
    return f"{timed(lambda: subprocess.run(command, check=True, capture_output=True))[1]:.2f} s"


CHECKS = {
    "A million two-state runs": million_runs,
    "Peak memory after 1e5, 1e6, 1e7 episodes": memory_in_episodes,
    "Time for 1, 10, 100 times 2,048 seeds": time_in_seeds,
    "Saving every second": saving,
    "Growing a store of a million runs by 1%: seeds": lambda: growing(0, 10),
    "The same: axis values": lambda: growing(10, 0),
    "float32 regret at 1e7 episodes against a float64 sum": regret_drift,
    "One exact iteration, 10x10 grid, H = 20, 100 goals": large_exact,
    "First and second small sweep: sampled eUDRL": lambda: first_result(two_state, {"alpha": [0.6, 0.9]}),
    "The same: exact eUDRL on a grid": lambda: first_result(
        lambda slip: ju.eudrl.exact(ju.CommandExtension(ju.envs.gridworld(4, 6, slip))), {"slip": [0.1, 0.2]}
    ),
    "The same: UCB-Clip": lambda: first_result(
        lambda gap: ju.explore.ucb_clip(ju.envs.ucb_clip_instance(), gap), {"gap": [0.0, 0.4]}
    ),
    "Compile time at H = 5, 50, 500: UCBVI": lambda: compile_time(lambda h: ucbvi(horizon=h)),
    "The same: exact eUDRL": lambda: compile_time(
        lambda h: ju.eudrl.exact(ju.CommandExtension(ju.envs.cycle(3, h, 0.1)))
    ),
    "Time per step and state, swept slip, 64, 256, 1,024 states: UCB-Clip": lambda: sparse(
        lambda m: ju.explore.ucb_clip(m, 0.1), 32, 500
    ),
    "The same: exact eUDRL, two goals": lambda: sparse(lambda m: ju.eudrl.exact(one_goal(m), "random"), 8, 200),
    "The same: sampled eUDRL, batch 256": lambda: sparse(lambda m: ju.eudrl.sampled(one_goal(m), 256), 8, 500),
    "One UCBVI episode on Taxi, H = 20": taxi,
    "`jaxudrl --help`": help_time,
}
ROWS = {"scaling": list(CHECKS)}


def row(name):
    return {"result": CHECKS[name]()}
