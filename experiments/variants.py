"""The counterexample search on each variant: Adam climbs J* - J after 20 iterations, and 2,000 test its finds."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from common import options, panels

import jaxudrl as ju

args = options(__doc__)
S, A, H, SEARCHED, TESTED = (2, 2, 1, 5, 50) if args.quick else (3, 2, 2, 20, 2000)
starts, steps = (4, 20) if args.quick else (64, 300)
variants = {
    "all segments": {},
    "trailing": {"segments": "trailing"},
    "horizon-free": {"horizon_free": True},
    "epsilon = 0.1": {"epsilon": 0.1},
    "W squared": {"update": lambda weights, policy: fitted(fitted(weights, policy) ** 2, policy)},
    "normalised": {"normalised": True},
    "diagonal": {"segments": "diagonal"},
}


def task_of(logits):
    return ju.CommandExtension(ju.MDP(jax.nn.softmax(logits), H))


fitted = ju.eudrl.update_rule(task_of(jnp.zeros((S, A, S))))


def search(variant):
    """An algorithm of our own, whose state is a kernel's logits and whose seed is the starting point."""
    adam = optax.adam(0.1)

    def gaps(logits, iterations):
        task = task_of(logits)
        _, metrics = ju.run(ju.eudrl.exact(task, **variant), jax.random.key(0), iterations[-1], record=iterations)
        return task.optimal_objective() - metrics["objective"]

    def init(key):
        logits = jax.random.normal(key, (S, A, S))
        return logits, adam.init(logits)

    def step(_, state):
        change, moments = adam.update(-jax.grad(lambda logits: gaps(logits, [SEARCHED])[0])(state[0]), state[1])
        return state[0] + change, moments

    return ju.Algorithm(init, step, lambda state: {"gap": gaps(state[0], recorded)}, dims={"gap": ("iteration",)})


recorded = sorted({SEARCHED, *np.geomspace(1, TESTED, 16).round().astype(int).tolist()})
axes = {"variant": dict(list(variants.items())[: 1 if args.quick else None])}
gap = ju.sweep(search, axes, seeds=starts, steps=steps, record=[steps]).gap
worst = gap.squeeze("step", drop=True).max("seed", skipna=False).assign_coords(iteration=recorded)

(ax,) = panels(1)
ju.plot.curves(worst, "iteration", ax=ax)
ax.axvline(SEARCHED, color="0.4", linestyle=":")
ax.set(xscale="log", ylabel=f"largest J* − J over {starts} kernels found")
if ax.get_legend():
    ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
ax.figure.set_figwidth(6.5)
ju.plot.save(ax, args.out / "variants.png")
print(worst.sel(iteration=[SEARCHED, TESTED]).to_pandas().to_string(float_format="{:.2g}".format))
