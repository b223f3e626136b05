"""Every reward-free explorer, tuned, by the worst error over rewards that pay in one state each; and the clip."""

from dataclasses import replace

import numpy as np
import xarray as xr
from common import options, panels

import jaxudrl as ju

args, explore = options(__doc__), ju.explore
seeds, steps = (4, 20) if args.quick else (32, 5000)
worlds = {
    "double chain": ju.envs.double_chain(*((5, 4) if args.quick else (21, 16))),
    "gridworld": ju.envs.gridworld(6, 14, slip=0.1),
}
shared = {"mixture": False, "ties": "random"}
explorers = {  # With the least of five scales, each ten times the one before.
    "UCB-Clip": (lambda mdp, x: explore.ucb_clip(mdp, 4.0, x, **shared), 1e-4),
    "minimax": (lambda mdp, x: explore.minimax(mdp, x, **shared), 1e-4),
    "RF-UCRL": (lambda mdp, x: explore.rf_ucrl(mdp, 0.0, scale=x, **shared), 1e-4),
    "RF-Express": (lambda mdp, x: explore.rf_express(mdp, 0.0, scale=x, **shared), 1e-8),
    "UCBZero": (lambda mdp, x: explore.ucb_zero(mdp, steps, x), 1e-5),
    "RF-RL-Explore": (lambda mdp, x: explore.rf_rl_explore(mdp, steps // (2 * mdp.horizon * mdp.n_states), x), 1e-4),
    "random actions": (lambda mdp, _: explore.uniform(mdp, mixture=False), 1e-4),
}
if args.quick:
    worlds, explorers = dict(list(worlds.items())[:1]), dict(list(explorers.items())[-1:])


def judged(explorer, mdp, rewards=None):
    """One planner without a bonus judges all, so that only the exploring differs."""
    return replace(
        explorer, metrics=lambda state: {"error": explore.plan(mdp, state.counts, rewards, None).error.max()}
    )


def errors_of(make, least, mdp):
    rewards = np.eye(mdp.n_states)[:, :, None].repeat(mdp.n_actions, 2)
    scales, record = (least * 10.0 ** np.arange(5)).round(10), np.geomspace(10, steps, 20).round()
    build = lambda scale: judged(make(mdp, scale), mdp, rewards)  # noqa: E731
    return ju.sweep(build, {"scale": scales}, seeds=seeds, steps=steps, record=record).error


def tuned(error):
    """A scale is judged by its mean error over the recorded episodes, since the last errors are all alike."""
    best = ju.analysis.tuned(error.mean("step", skipna=False), "scale", best="min")
    return best._replace(data=error.sel(best.settings).sel(seed=best.data.seed))


*axes, last = panels(len(worlds) + 1)
for ax, (name, mdp) in zip(axes, worlds.items(), strict=True):
    errors = [errors_of(make, least, mdp) for make, least in explorers.values()]
    errors = xr.concat(errors, "explorer", join="outer", coords="minimal", compat="override")
    best = tuned(errors.assign_coords(explorer=list(explorers)))
    print(f"\n{name}\n\n{ju.analysis.table(best)}")
    ju.plot.curves(best.data.reset_coords(drop=True), ax=ax)
    ax.set(xscale="log", yscale="log", xlabel="episodes", ylabel="worst error over the rewards", title=name)

# A fork. One of A first actions pays the gap, and rarely leads to a decision, whose last action is better by the gap.
A, gap, reach, steps = (2, 0.4, 0.5, 40) if args.quick else (8, 0.4, 0.01, 80_000)
start, decision, good, dead = range(4)
kernel, reward = np.zeros((4, A, 4)), np.zeros((4, A))
kernel[start, 0, decision], kernel[decision, :, good], kernel[decision, -1, good] = reach, 0.3, 0.3 + gap
kernel[..., dead] = 1 - kernel.sum(-1)
reward[start, 0], reward[good] = gap, 1
fork = ju.MDP(kernel, 3, reward)
error = ju.sweep(
    lambda clip, scale: judged(explore.ucb_clip(fork, clip, scale, **shared), fork),
    {"clip": [0.0, gap], "scale": [0.01, 0.1, 1.0]},
    seeds=4 if args.quick else 400,
    steps=steps,
    record=np.geomspace(steps / 40, steps, 40).round(),
).error
best = tuned(error)
error = best.data.reset_coords(drop=True)
print(
    "\nfork\n",
    best.settings.to_pandas(),
    ju.analysis.sample_complexity(error, reach * gap / 2).to_dataframe(),
    sep="\n",
)
ju.plot.curves(error.rename(clip="method").assign_coords(method=["minimax", "UCB-Clip"]).isel(method=[1, 0]), ax=last)
last.set(xscale="log", xlabel="episodes", title="fork")
last.tick_params("x", which="minor", labelbottom=False)
ju.plot.save(last, args.out / "explorers.png")
