"""Episodes against accuracy on the hard family: 1/eps with a fixed gap, 1/eps² without, and constant for a bandit."""

import numpy as np
from common import options, panels

import jaxudrl as ju

args = options(__doc__)
GAP = 0.4
seeds, steps = (32, 3000) if args.quick else (512, 60_000)
epsilons = np.geomspace(0.2, 0.1 if args.quick else 0.0125, 9)


def hard(gap, reach):
    return ju.explore.ucb_clip(ju.envs.hard(gap, reach), gap, mixture=False)


def bandit(epsilon):
    return ju.explore.bandit([[0.5, 0.5], [0.5 - GAP, 0.5 + GAP]], reward=[0, 1])


# In each, wrong choices cost 2 eps or more in all.
families = {
    "gap 0.4": (lambda epsilon: hard(GAP, 2 * epsilon / GAP), "gap_lower"),
    "gap 2 eps": (lambda epsilon: hard(2 * epsilon, 1.0), "minimax_lower"),
    "bandit, gap 0.4": (bandit, None),
}
(ax,) = panels(1)
ax.figure.set_size_inches(7.5, 3.8)
for name, (build, bound) in families.items():
    record = np.geomspace(1, steps, 400).round()
    error = ju.sweep(build, {"epsilon": epsilons}, seeds=seeds, steps=steps, record=record).error
    found = ju.analysis.sample_complexity(error, error.epsilon, delta=0.1)
    ju.plot.loglog(found.episodes, label=name, ax=ax)
    ax.vlines(epsilons, found.low, found.high, color="0.3", linewidth=1)
    if bound:
        curve = ju.analysis.bound(bound, epsilons, states=6, actions=2, horizon=4, gap=GAP)
        shifted = curve * float(found.episodes[-1] / curve[-1]) / 3  # The constant is ours to choose.
        ju.plot.curves(
            shifted, label=curve.name, color="0.6", marker="", linestyle="--" if "gap" in bound else "-.", ax=ax
        )
    line = ju.analysis.slope(found.episodes, "epsilon")
    print(f"{name}: slope {line.slope:.2f} [{line.low:.2f}, {line.high:.2f}], {int(found.censored.sum())} censored")
    print("  K:", found.episodes.values)
ax.set(ylabel="K(epsilon, 0.1)")
ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
ju.plot.save(ax, args.out / "rates.png")
