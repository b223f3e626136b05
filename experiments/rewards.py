"""Episodes until every one of R rewards is planned for well: one UCBVI per reward, against exploring once."""

import numpy as np
import xarray as xr
from common import options, panels

import jaxudrl as ju

args = options(__doc__)
EPSILON, SCALE = 0.05, 0.1
counts, seeds, steps = ([1, 4], 4, 1000) if args.quick else ([1, 4, 16, 64, 256], 128, 12_000)
mdp = ju.envs.random_mdp(states=6, actions=3, horizon=4, concentration=0.3)
rewards = np.random.default_rng(0).random((max(counts), 6, 3))
record = np.geomspace(1, steps, 150).round()
methods = {
    "one UCBVI per reward": lambda: ju.explore.per_reward(mdp, rewards, ju.bonuses.hoeffding(SCALE)),
    "explore once": lambda: ju.explore.minimax(mdp, SCALE, rewards=rewards, mixture=False),
}

(ax,) = panels(1)
for name, build in methods.items():
    errors = ju.sweep(build, seeds=seeds, steps=steps, record=record).errors
    worst = xr.concat([errors.isel(reward=slice(count)).max("reward") for count in counts], "rewards")
    found = ju.analysis.sample_complexity(worst.assign_coords(rewards=counts), EPSILON)
    cost = found[["episodes", "low", "high"]] * (found.rewards if "per reward" in name else 1)
    ju.plot.loglog(cost.episodes, label=name, ax=ax)
    ax.vlines(counts, cost.low, cost.high, color="0.3", linewidth=1)
    print(name, dict(zip(counts, cost.episodes.values.tolist(), strict=True)))
ax.set(ylabel=f"episodes to a worst error of {EPSILON}", ylim=(10, 10**6))
ju.plot.save(ax, args.out / "rewards.png")
