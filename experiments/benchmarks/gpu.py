"""On an NVIDIA GPU: both back ends against the plain JAX port and hand-written CUDA, which needs CuPy."""

import os
from functools import partial

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # CuPy needs some of the card.

import jax
import numpy as np
import rival_jax
from race import agree
from timing import timed
from workloads import COIN, SURE, dense, eudrl, grids, optimism, sloped_grid

# A workload of n runs; 1,024 runs, and enough to fill the card; and the most that the plain port is given.
WORK = {
    "eudrl-two-state": (lambda n: eudrl(SURE, COIN, 1, 64, n // 64, 5, batch=10_000), [1024, 262_144], 4096),
    "eudrl-grid": (lambda n: eudrl(*grids(5), 8, 16, n // 16, 10, batch=4096), [1024, 8192], 1024),
    "exact-small": (lambda n: eudrl(*grids(3), 4, n, 1, 40), [1024, 65_536], 65_536),
    "exact-large": (lambda n: eudrl(*grids(5), 8, n, 1, 40), [1024], 1024),
    "clip-dense": (lambda n: optimism(dense(10, 10), 5, n, 8000, gap=0.4), [1024, 32_768], 32_768),
    "ucbvi-dense": (lambda n: optimism(dense(50, 4), 20, n, 1000, scale=0.02), [1024, 16_384], 8192),
    "ucbvi-grid": (lambda n: optimism(sloped_grid(10), 40, n, 500, scale=0.01), [1024, 8192], 2048),
}
SIZED = {f"{name}/{runs}": (name, runs) for name, (_, counts, _) in WORK.items() for runs in counts}
ROWS = {"gpu": list(SIZED) if jax.default_backend() == "gpu" else []}


def row(label):
    import rival_cuda

    name, runs = SIZED[label]
    make, _, most = WORK[name]
    work = make(runs)
    sides = {
        "ours": work.ours,
        "ours through XLA": partial(work.ours, backend="xla"),
        "plain JAX": partial(work.rival, rival_jax, min(runs, most)),
    }
    if not name.startswith("exact"):
        sides["CUDA"] = partial(work.rival, rival_cuda, runs)
    times = {side: timed(call) for side, call in sides.items()}
    micro = {side: 1e6 * best / len(result) / work.steps for side, (_, best, result) in times.items()}
    ours, *others = (np.asarray(result, float) for _, _, result in times.values())
    return {
        "back end": work.sweep().backend,
        "first call, s": times["ours"][0],
        **dict.fromkeys([*sides, "CUDA"], ""),
        **micro,
        "against plain JAX": micro["plain JAX"] / micro["ours"],
        "against CUDA": micro["CUDA"] / micro["ours"] if "CUDA" in micro else "",
        "agrees": "yes" if all(agree(ours, theirs) for theirs in others) else "WRONG",
    }
