"""What commanding a return of 1 earns in the gambling environment, by the amount of data and by variant."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from common import options, panels

import jaxudrl as ju

args = options(__doc__)
sizes, seeds, steps = ([10, 1000], 8, 3) if args.quick else ([1, 3, 10, 30, 100, 1000, 10_000], 2000, 30)
paid, expected = (ju.eudrl.ReturnToGo(ju.envs.gambling(), rewards=kind) for kind in ("paid", "expected"))


def commanded_one(task, learner):
    """The learner, with the mean return of the command 1 as its metric."""
    return replace(learner, metrics=lambda state: {"earned": state.policy[0, task.goal(1), 0] @ task.mdp.reward[0]})


def offline(task, episodes):
    return commanded_one(task, ju.eudrl.sampled(task, episodes, behaviour="uniform"))


def sharpened(weights, policy):
    return ju.eudrl.update_rule(paid)(jnp.square(weights), policy)


variants = {
    "offline": (paid, {"behaviour": "uniform"}),
    "online": (paid, {}),
    "online, W squared": (paid, {"update": sharpened}),
    "online, diagonal": (paid, {"segments": "diagonal"}),
    "offline, normalised": (paid, {"behaviour": "uniform", "normalised": True}),
    "offline, expected rewards": (expected, {"behaviour": "uniform"}),
}
tasks = {"paid": paid, "expected": expected}
by_size = ju.sweep(offline, {"task": tasks, "episodes": sizes}, seeds=seeds, steps=1, record=[1]).earned
by_variant = ju.sweep(
    lambda variant: commanded_one(variant[0], ju.eudrl.exact(variant[0], **variant[1])),
    {"variant": dict(list(variants.items())[: 2 if args.quick else None])},
    steps=steps,
).earned.squeeze("seed", drop=True)

first, second, third = panels(3)
limits = {
    f"{name} rewards": ju.eudrl.achieved_returns(
        task, ju.run(ju.eudrl.exact(task, behaviour="uniform"), jax.random.key(0), 1)[0].policy
    )
    for name, task in tasks.items()
}
ju.plot.achieved(limits, ax=first).set_title("Infinite uniform data")
ju.plot.curves(by_size.rename(task="rewards"), "episodes", ax=second)
second.set(xscale="log", ylabel="mean return of the command 1", title="Finite uniform data")
ju.plot.curves(by_variant.isel(step=slice(1, None)), ax=third)
third.set(xlabel="iteration", ylabel="mean return of the command 1", title="Exact variants")
for ax in (second, third):
    ax.axhline(-1 / 6, color="0.4", linestyle=":", zorder=0)
ju.plot.save(first, args.out / "gambling.png")
print(by_size.mean("seed").squeeze("step").to_pandas().round(3))
print(by_variant.sel(step=[1, steps]).to_pandas().round(4))
