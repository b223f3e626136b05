"""Workloads whose sizes are drawn at random, so that nobody has tuned to them."""

import os
from functools import partial

import numpy as np
from workloads import dense, eudrl, grids, optimism, sloped_grid, two_dense

SEED = int(os.environ.get("SIZES_SEED", 1))  # Change it after tuning on its rows.
EACH = 8
_NANOSECONDS = 6e8  # Of one core, for Numba. The costs below are rough, and only set the number of steps.


def _log_uniform(rng, low, high):
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw(rng, family):
    explores, on_grid = family in ("ucbvi", "clip"), rng.random() < 0.25
    S, A = _log_uniform(rng, 3, 150 if explores else 36), int(rng.choice([2, 3, 4, 5, 6, 9, 12]))
    side = max(3, round(S**0.5))
    S, A = (side * side, 4) if on_grid else (S, A)
    H, batch = _log_uniform(rng, 2, 30 if explores else 12), _log_uniform(rng, 10, 10_000)
    cost = {
        "ucbvi": H * (S * S * A / 10 + 5 * S + 30),
        "clip": H * (S * S * A / 6 + 8 * S + 50),
        "exact": H * H * S**4 * (A + 1) / 40 + 2 * H * S**3 * A + 1000,
        "sampled": batch * H * (15 + H) + 1.5 * H * S * S * A,
    }[family]
    fewest_steps = 100 if explores else 10
    runs = min(int(rng.choice([1, 2, 6, 16, 96, 704])), max(2, 8 * int(_NANOSECONDS / cost / fewest_steps / 4)))
    steps = max(fewest_steps, int(_NANOSECONDS / cost / max(runs, 2)))

    if family == "exact":  # It has no seeds and converges early, so its sweeps are many short runs.
        runs, steps = max(2, 16 * round(_NANOSECONDS / cost / 20 / 16)), 20

    def make(n):
        if explores:
            setting = {"scale": 0.1} if family == "ucbvi" else {"gap": 0.3}
            return optimism(sloped_grid(side) if on_grid else dense(S, A), H, runs * n, steps, **setting)
        blended = partial(eudrl, *(grids(side) if on_grid else two_dense(S, A)), H)
        return blended(runs * n, 1, steps) if family == "exact" else blended(1, runs * n, steps, batch)

    sizes = f"{'grid ' * on_grid}S={S} A={A} H={H}{f' batch={batch}' * (family == 'sampled')}"
    return f"{family} {sizes}, {runs} x {steps:,}", make


_rng = np.random.default_rng(SEED)
RANDOM_SIZES = dict(_draw(_rng, family) for family in ("sampled", "exact", "clip", "ucbvi") for _ in range(EACH))
