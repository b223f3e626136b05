"""A table against a network on the two-state example: both settle at the same wrong policy."""

from common import options, panels

import jaxudrl as ju

args = options(__doc__)
seeds, steps = (4, 3) if args.quick else (256, 15)
learners = {
    "table": lambda task: ju.eudrl.sampled(task, 10_000),
    "network": lambda task: ju.eudrl.neural(task, 10_000, learning_rate=0.003, updates=10),
}
result = ju.sweep(
    lambda learner, alpha: learner(ju.CommandExtension(ju.envs.two_state(alpha))),
    {"learner": learners, "alpha": [0.9, 0.6]},
    seeds=seeds,
    steps=steps,
)

for ax, metric in zip(panels(2), ("objective", "policy_distance"), strict=True):
    for name, dashes in (("table", "-"), ("network", "--")):
        ju.plot.curves(result[metric].sel(learner=name), label=name, linestyle=dashes, ax=ax)
    ax.set(xlabel="iteration")
ju.plot.save(ax, args.out / "neural.png")
print(result.sel(step=steps).mean("seed").to_dataframe()[["objective", "policy_distance"]].round(4))
