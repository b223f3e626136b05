"""Every learner's regret on four benchmarks: tuned on half of the seeds, and reported on the others."""

import numpy as np
from common import options, panels
from shared.learners import every_setting

import jaxudrl as ju

args = options(__doc__)
problems = {  # With their seeds and episodes.
    "RiverSwim": (ju.envs.river_swim(), 32, 5000),
    "DeepSea 6": (ju.envs.deep_sea(6), 32, 2000),
    "lock": (ju.envs.combination_lock(horizon=5, actions=3), 32, 2000),
    "four rooms": (ju.envs.four_rooms(horizon=30), 16, 5000),
}
if args.quick:
    problems = {"DeepSea 2": (ju.envs.deep_sea(2), 4, 20)}

for ax, (name, (mdp, seeds, steps)) in zip(panels(len(problems)), problems.items(), strict=True):
    regret = every_setting(mdp, "regret", seeds, steps, np.linspace(0, steps, 21).round()[1:], args.quick)
    best = ju.analysis.tuned(regret, "setting")
    print(f"\n{name}\n\n{ju.analysis.table(best)}")
    ju.plot.curves(best.data.reset_coords(drop=True), ax=ax)
    ax.set(xlabel="episodes", yscale="log", title=name)
    if legend := ax.get_legend():
        legend.remove()
ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=8)
ju.plot.save(ax, args.out / "league.png")
