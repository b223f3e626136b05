"""The work that jaxudrl and its rivals race on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import jaxudrl as ju


class Workload(NamedTuple):
    build: Callable  # (dtype, **point) -> Algorithm
    axes: dict
    seeds: int
    steps: int
    metric: str
    rival: Callable  # (module, runs) -> [runs]

    @property
    def runs(self):
        return self.seeds * int(np.prod([len(values) for values in self.axes.values()]))

    def sweep(self, dtype=np.float32, **options):
        call = {"seeds": self.seeds, "steps": self.steps, "record": [self.steps], "progress": False} | options
        return ju.sweep(lambda **point: self.build(dtype, **point), self.axes, **call)

    def ours(self, dtype=np.float32, **options):
        return self.sweep(dtype, **options)[self.metric].values.ravel()


def grid(side, slip):
    return np.asarray(ju.envs.gridworld(side, slip=slip).transition)[:, [1, 3, 2, 0]].copy()


def dense(states, actions, seed=0):
    rng = np.random.default_rng(seed)
    kernel = rng.dirichlet(np.full(states, 0.3), (states, actions))
    return kernel.astype(np.float32), rng.random((states, actions), np.float32)


def sloped_grid(side):
    return grid(side, 0.15), np.linspace(0, 1, side * side, dtype=np.float32)[:, None].repeat(4, 1)


def eudrl(clean, noisy, horizon, values, seeds, steps, batch=None):
    """eUDRL on a blend of two kernels: sampled if `batch` is given, else exact."""
    blends = np.linspace(0.05, 1, values, dtype=np.float32)

    def build(dtype, blend):
        task = ju.CommandExtension(ju.MDP(((1 - blend) * clean + blend * noisy).astype(dtype), horizon))
        return ju.eudrl.sampled(task, batch) if batch else ju.eudrl.exact(task)

    def rival(module, runs):
        weights = blends[np.arange(runs) * (values * seeds // runs) // seeds, None, None, None]
        kernels = (1 - weights) * clean + weights * noisy
        if batch:
            return module.eudrl_sampled(kernels, horizon, batch, steps)
        return module.eudrl_exact(kernels, horizon, steps)

    return Workload(build, {"blend": blends}, seeds, steps, "objective", rival)


def optimism(problem, horizon, seeds, steps, scale=None, gap=None):
    """UCB-Clip's mixture error if `gap` is given, else UCBVI's regret."""
    kernel, reward = problem
    values = np.zeros(len(kernel))
    for _ in range(horizon):
        values = (reward + kernel @ values).max(-1)

    def build(dtype):
        mdp = ju.MDP(kernel.astype(dtype), horizon, reward)
        return ju.explore.ucb_clip(mdp, gap) if gap else ju.explore.ucbvi(mdp, ju.bonuses.hoeffding(scale))

    def rival(module, runs):
        method = module.ucb_clip if gap else module.ucbvi
        return method(kernel, reward, horizon, np.float32(values[0]), gap or scale, runs, steps)

    return Workload(build, {}, seeds, steps, "mixture_error" if gap else "regret", rival)


def grids(side):
    return grid(side, 0.0), grid(side, 0.5)


def two_dense(states, actions):
    return dense(states, actions, 1)[0], dense(states, actions, 2)[0]


SURE, COIN = np.float32([np.eye(2)] * 2), np.full((2, 2, 2), 0.5, np.float32)
# Each takes the factor by which a larger device multiplies its runs.
RACE = {
    "eudrl-two-state": lambda n: eudrl(SURE, COIN, 1, 64, 64 * n, 5, batch=10_000),
    "eudrl-grid": lambda n: eudrl(*grids(5), 8, 16, 32 * n, 10, batch=4096),
    "exact-small": lambda n: eudrl(*grids(3), 4, 2048 * n, 1, 40),
    "exact-large": lambda n: eudrl(*grids(5), 8, 128 * n, 1, 10),
    "clip-dense": lambda n: optimism(dense(10, 10), 5, 512 * n, 4000, gap=0.4),
    "ucbvi-dense": lambda n: optimism(dense(50, 4), 20, 256 * n, 600, scale=0.02),
    "ucbvi-grid": lambda n: optimism(sloped_grid(10), 40, 128 * n, 300, scale=0.01),
}
OTHER_SIZES = {
    "eudrl S=11 A=5 H=6 batch=1500": lambda n: eudrl(*two_dense(11, 5), 6, 8, 41 * n, 10, batch=1500),
    "eudrl S=16 H=5 batch=100": lambda n: eudrl(*grids(4), 5, 16, 130 * n, 20, batch=100),
    "eudrl S=49 H=21 batch=3000": lambda n: eudrl(*grids(7), 21, 4, 6 * n, 10, batch=3000),
    "exact S=5 A=3 H=2, 40k runs": lambda n: eudrl(*two_dense(5, 3), 2, 40_000 * n, 1, 20),
    "exact S=19 A=3 H=6": lambda n: eudrl(*two_dense(19, 3), 6, 200 * n, 1, 15),
    "exact S=49 H=13": lambda n: eudrl(*grids(7), 13, 8 * n, 1, 3),
    "clip S=5 A=2 H=3, 100k seeds": lambda n: optimism(dense(5, 2), 3, 100_000 * n, 100, gap=0.4),
    "clip S=23 A=7 H=9": lambda n: optimism(dense(23, 7), 9, 200 * n, 1000, gap=0.3),
    "clip S=10 A=10 H=5, 2 seeds": lambda n: optimism(dense(10, 10), 5, 2 * n, 100_000, gap=0.4),
    "ucbvi S=37 A=3 H=15": lambda n: optimism(dense(37, 3), 15, 120 * n, 1000, scale=0.02),
    "ucbvi S=50 A=4 H=20, 4 seeds": lambda n: optimism(dense(50, 4), 20, 4 * n, 5000, scale=0.02),
    "ucbvi S=131 A=3 H=10": lambda n: optimism(dense(131, 3), 10, 32 * n, 600, scale=0.02),
    "ucbvi grid S=225 H=30": lambda n: optimism(sloped_grid(15), 30, 20 * n, 200, scale=0.01),
}
