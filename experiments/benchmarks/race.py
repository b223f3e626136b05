"""`jaxudrl.sweep` against a plain JAX port and hand-tuned Numba, in microseconds per step of one run."""

import jax
import numpy as np
import rival_jax
import rival_numba
from random_sizes import RANDOM_SIZES
from timing import device_factor, timed
from workloads import OTHER_SIZES, RACE

ENOUGH_SEEDS = 64
ROWS = {"race": list(RACE), "sizes": list(OTHER_SIZES), "random": list(RANDOM_SIZES)}


def agree(ours, theirs):
    """Paired by run, so that a spread over swept values does not hide a difference."""
    difference = ours[:: len(ours) // len(theirs)][: len(theirs)] - theirs
    return abs(difference.mean()) <= 5 * difference.std() / np.sqrt(len(theirs)) + 1e-4 * abs(theirs.mean())


def all_agree(work, ours, others):
    if work.runs > work.seeds:
        return all(agree(ours, theirs) for theirs in others)
    # A few runs say little about their own spread, so every side is compared with a larger sample.
    many = ours if len(ours) >= ENOUGH_SEEDS else work.ours(seeds=ENOUGH_SEEDS).astype(float)
    return all(
        abs(side.mean() - many.mean()) <= 5 * many.std() * (1 / len(side) + 1 / len(many)) ** 0.5 + 1e-4 * many.mean()
        for side in (ours, *others)
    )


def row(name):
    make, factor = (RACE | OTHER_SIZES | RANDOM_SIZES)[name], device_factor()
    work, on_cpu = make(factor), make(1)
    results, micro = {}, {}
    # The plain port is slow on a CPU, and would not fit a GPU with all the runs.
    sides = {
        "plain JAX": lambda: work.rival(rival_jax, min(work.runs, max(work.runs // 8, 2))),
        "Numba": lambda: work.rival(rival_numba, on_cpu.runs),
        "ours": work.ours,
    }
    for side, call in sides.items():
        _, best, result = timed(call, 1 if side == "plain JAX" else 3)
        results[side], micro[side] = np.asarray(result, float), 1e6 * best / len(result) / work.steps
    with jax.enable_x64(True):
        precise = on_cpu.ours(np.float64, devices=jax.devices("cpu"))
    ours = results.pop("ours")
    return {
        "ours": micro["ours"],
        "plain JAX": micro["plain JAX"],
        "Numba": micro["Numba"],
        "against plain JAX": micro["plain JAX"] / micro["ours"],
        "against the faster": min(micro["plain JAX"], micro["Numba"]) / micro["ours"],
        "agrees with both and float64": "yes" if all_agree(work, ours, [*results.values(), precise]) else "WRONG",
    }
