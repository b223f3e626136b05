"""Every other feature, at a small size and one ten times larger: seconds, and peak memory on the host."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np
from timing import device_factor, peak_megabytes, timed

import jaxudrl as ju

KEY, RNG = jax.random.key(0), np.random.default_rng(0)


def world():
    return ju.envs.random_mdp(12, 4, 6)


def rewards(count):
    return RNG.random((count, 12, 4))


def swept(make, seeds, steps):
    def prepare(size, _):
        algorithm, runs = make(), seeds * size * device_factor()
        return lambda: ju.sweep(lambda: algorithm, seeds=runs, steps=steps, record=[steps], progress=False)

    return prepare


def one_run(size, _):
    algorithm = ju.explore.ucb_clip(world(), 0.2)
    return lambda: ju.run(algorithm, KEY, 10_000 * size)


def planning(size, _):
    mdp, batch = world(), rewards(1000 * size)
    counts = ju.run(ju.explore.uniform(mdp), KEY, 1000, [0])[0].counts
    return lambda: ju.explore.plan(mdp, counts, batch)


def fitting(size, _):
    task, lengths = ju.CommandExtension(world()), RNG.integers(1, 30, 2000 * size)
    states, actions = [RNG.integers(12, size=n + 1) for n in lengths], [RNG.integers(4, size=n) for n in lengths]
    return lambda: ju.eudrl.fit(task, states, actions)


def fitting_returns(size, _):
    """A table of a million steps, in episodes of 20, with rewards of 0 and 1."""
    mdp = world().replace(
        horizon=20, reward=np.full((12, 4), 0.5), initial=np.full(12, 1 / 12), reward_noise="bernoulli"
    )
    task, steps = ju.eudrl.ReturnToGo(mdp), 10**6 * size
    log = {name: RNG.integers(count, size=steps) for name, count in (("state", 12), ("action", 4), ("reward", 2))}
    log["episode"] = np.arange(steps) // 20
    return lambda: ju.eudrl.fit(task, log)


def own_update():
    task = grid_task()
    return ju.eudrl.exact(task, "random", update=ju.eudrl.update_rule(task))


def csv_file(size, folder):
    entries = np.ndindex(100, 2 * size, 50)
    lines = (f"s{s},a{a},s{(s + k) % 100},0.02,{k % 3}" for s, a, k in entries)
    (folder / "mdp.csv").write_text("\n".join(["state,action,next_state,probability,reward", *lines]))
    return lambda: ju.envs.from_csv(folder / "mdp.csv", 10)


def npz_file(size, folder):
    mdp = ju.envs.random_mdp(200, 4 * size)
    return lambda: (ju.envs.save(mdp, folder / "mdp.npz"), ju.envs.load(folder / "mdp.npz"))


def frozen_lake(size, _):
    side = round(10 * size**0.5)
    rows = ["S" + "F" * (side - 1), *["F" * side] * (side - 2), "F" * (side - 1) + "G"]
    return lambda: ju.dp.solve(ju.envs.from_gymnasium("FrozenLake-v1", desc=rows))


def command(words):
    def prepare(size, folder):
        def call():
            with TemporaryDirectory(dir=folder) as out:
                typed = words.format(seeds=100 * size, out=out).split()
                subprocess.run([sys.executable, "-m", "jaxudrl", *typed], check=True, capture_output=True)

        return call

    return prepare


def grid_task():
    return ju.CommandExtension(ju.envs.gridworld(4, 5, 0.2))


SIZED = {
    "neural eUDRL, 8 seeds x 5 iterations": swept(lambda: ju.eudrl.neural(grid_task(), 1000), 8, 5),
    "exact eUDRL, 64 x 20": swept(lambda: ju.eudrl.exact(grid_task(), "random"), 64, 20),
    "the same as `update=`": swept(own_update, 64, 20),
    "return to go, batch 1,000, 64 x 10": swept(
        lambda: ju.eudrl.sampled(ju.eudrl.ReturnToGo(ju.envs.chain(5, 8, 0.1)), 1000), 64, 10
    ),
    "UCBVI, Bernstein, 64 seeds x 2,000": swept(
        lambda: ju.explore.ucbvi(world(), ju.bonuses.bernstein_freedman(2000)), 64, 2000
    ),
    "UCB-Clip, 64 x 2,000": swept(lambda: ju.explore.ucb_clip(world(), 0.2), 64, 2000),
    "minimax, 64 x 2,000": swept(lambda: ju.explore.minimax(world()), 64, 2000),
    "RF-UCRL, 64 x 2,000": swept(lambda: ju.explore.rf_ucrl(world(), 0.1), 64, 2000),
    "RF-Express, 64 x 2,000": swept(lambda: ju.explore.rf_express(world(), 0.1), 64, 2000),
    "random actions, 64 x 2,000": swept(lambda: ju.explore.uniform(world()), 64, 2000),
    "generative model, 64 x 2,000": swept(lambda: ju.explore.generative(world()), 64, 2000),
    "bandit, 1,000 x 2,000": swept(lambda: ju.explore.bandit([[0.5, 0.5], [0.4, 0.6]], [0, 1]), 1000, 2000),
    "UCBVI per reward, 8 rewards, 64 x 500": swept(
        lambda: ju.explore.per_reward(world(), rewards(8), ju.bonuses.hoeffding()), 64, 500
    ),
    "multi-objective, 64 x 2,000": swept(lambda: ju.explore.multi_objective(world(), rewards(3)), 64, 2000),
    "explore, then plan, 64 x 2,000": swept(
        lambda: ju.explore.then_plan(grid_task(), ju.explore.minimax(grid_task().mdp, mixture=False)), 64, 2000
    ),
    "`run`, UCB-Clip, 10,000 episodes": one_run,
    "`plan`, 1,000 rewards": planning,
    "`fit`, 2,000 trajectories": fitting,
    "`fit` to returns, 1,000,000 steps": fitting_returns,
    "CSV, 10,000 lines": csv_file,
    "save and load, 160,000 entries": npz_file,
    "Gymnasium and `solve`, 100 states": frozen_lake,
    "`jaxudrl sweep`, UCBVI, 100 x 1,000": command(
        "sweep ucbvi chain slip=0.1 --seeds {seeds} --steps 1000 --out {out}"
    ),
    "`jaxudrl demo`, 100 seeds": command("demo --seeds {seeds} --out {out}"),
}
ROWS = {"features": list(SIZED)}


def row(name):
    found = {}
    with TemporaryDirectory() as folder:
        for label, size in (("small", 1), ("10x", 10)):
            first, again, _ = timed(SIZED[name](size, Path(folder)), 1)
            found |= {f"{label}, first": first, f"{label}, again": again, f"{label}, MB": peak_megabytes()}
    return found
