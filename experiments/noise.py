"""How far each variant of exact eUDRL ends from the optimum, as a gridworld's noise goes from 1e-8 to 0.5."""

from dataclasses import replace

import jax
import numpy as np
from common import options, panels

import jaxudrl as ju

args = options(__doc__)
side, horizon, seeds, steps = (2, 2, 2, 5) if args.quick else (4, 6, 32, 200)
variants = {
    "all segments": {},
    "trailing": {"segments": "trailing"},
    "diagonal": {"segments": "diagonal"},
    "epsilon = 0.1": {"epsilon": 0.1},
    "horizon-free": {"horizon_free": True},
    "normalised": {"normalised": True},
}


def learner(variant, slip):
    task = ju.CommandExtension(ju.envs.gridworld(side, horizon, slip))
    exact, best = ju.eudrl.exact(task, "random", **variant), task.optimal_objective()
    return replace(exact, metrics=lambda state: (m := exact.metrics(state)) | {"loss": best - m["objective"]})


axes = {"variant": dict(list(variants.items())[: 1 if args.quick else None]), "slip": np.geomspace(1e-8, 0.5, 18)}
with jax.enable_x64(True):  # float32 cannot tell 1 - 1e-8 from 1.
    result = ju.sweep(learner, axes, seeds=seeds, steps=steps, record=[steps])

for ax, metric, name in zip(panels(2), ("loss", "rmsve"), ("J* − J", "RMSVE"), strict=True):
    ju.plot.quantiles(result[metric], "slip", bands=[1.0], ax=ax)
    ax.set(xscale="log", yscale="log", ylabel=f"{name} after {steps} iterations")
ju.plot.save(ax, args.out / "noise.png")
print(result.loss.median("seed").squeeze("step").to_pandas().T.to_string(float_format="{:.2g}".format))
