"""eUDRL against exploring without rewards and then planning for every command, at equal environment steps."""

import numpy as np
from common import options, panels

import jaxudrl as ju

args = options(__doc__)
BATCH = 1000
seeds, iterations = (4, 2) if args.quick else (256, 30)
worlds = {
    "two states, alpha = 0.6": ju.envs.two_state(0.6),
    "gridworld, slip 0.2": ju.envs.gridworld(*((2, 2) if args.quick else (4, 6)), slip=0.2),
}

for ax, (name, mdp) in zip(panels(2), worlds.items(), strict=True):
    task = ju.CommandExtension(mdp)
    relabel = ju.eudrl.sampled(task, BATCH)
    plan = ju.explore.then_plan(task, ju.explore.minimax(mdp, scale=0.1, mixture=False))
    # Every trajectory and every episode has H steps, so an iteration equals BATCH episodes.
    episodes, means = BATCH * np.arange(iterations + 1), {}
    for method, algorithm, record in (("eUDRL", relabel, episodes // BATCH), ("explore, then plan", plan, episodes)):
        objective = ju.sweep(lambda a=algorithm: a, seeds=seeds, steps=record[-1], record=record).objective
        ju.plot.curves(objective.assign_coords(step=episodes * mdp.horizon), label=method, ax=ax)
        means[method] = round(float(objective.isel(step=-1).mean()), 4)
    ax.axhline(task.optimal_objective(), color="0.2", linestyle=":", label="optimum")
    ax.set(xlabel="environment steps", title=name)
    ax.legend(frameon=False, fontsize="small")
    print(name, means, f"optimum {task.optimal_objective():.4f}")
ju.plot.save(ax, args.out / "bridge.png")
