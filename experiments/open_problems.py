"""The slides' open problems, for UCB-Clip on the hard family: a wrong gap as input, growth in H, growth in S."""

import numpy as np
from common import options, panels

import jaxudrl as ju

args = options(__doc__)
GAP, EPSILON = 0.2, 0.02
seeds, steps = (16, 500) if args.quick else (256, 60_000)


def build(given_gap=GAP, horizon=4, states=6):
    return ju.explore.ucb_clip(ju.envs.hard(GAP, horizon=horizon, decisions=states - 3), given_gap, mixture=False)


probes = {
    "given_gap": np.geomspace(GAP / 16, GAP * 64, 11),
    "horizon": [4] if args.quick else [4, 6, 8, 12, 16],
    "states": [6] if args.quick else [6, 12, 24, 48, 96],
}
for ax, (name, values) in zip(panels(3), probes.items(), strict=True):
    error = ju.sweep(build, {name: values}, seeds=seeds, steps=steps, record=np.geomspace(1, steps, 400).round()).error
    found = ju.analysis.sample_complexity(error, EPSILON, delta=0.1)
    ju.plot.loglog(found.episodes, ax=ax)
    top = 1.5 * steps  # An interval with no upper end runs up to the edge.
    ax.vlines(values, found.low, found.high.clip(max=top), color="0.3", linewidth=1)
    ax.set(xlabel=name.replace("_", " "), ylabel=f"K({EPSILON}, 0.1)", ylim=(500, top))
    ax.minorticks_off()
    if name == "given_gap":
        ax.axvline(GAP, color="0.6", linewidth=1)
    else:
        ax.set_xticks(values, map(str, values))
    line = ju.analysis.slope(found.episodes, name)
    print(f"{name}: slope {line.slope:.2f} [{line.low:.2f}, {line.high:.2f}], K = {found.episodes.values}")
ju.plot.save(ax, args.out / "open_problems.png")
