"""The episodes that each tuned learner needs to solve DeepSea, which means a mean regret under 0.9."""

import numpy as np
import xarray as xr
from common import options, panels
from shared.learners import every_setting

import jaxudrl as ju

args = options(__doc__)
sizes, seeds, steps = ([2], 4, 20) if args.quick else ([4, 6, 8, 10, 12], 22, 3000)
medians = []
for size in sizes:
    record = np.geomspace(1, steps, 60).round()
    mean_regret = every_setting(ju.envs.deep_sea(size), "mixture_error", seeds, steps, record, args.quick)
    # The first recorded episode from which it stays solved. Never counts as twice the budget.
    last_unsolved = mean_regret.step.where(mean_regret >= 0.9, 0).max("step")
    needed = mean_regret.step.where(mean_regret.step > last_unsolved, 2 * steps).min("step")
    best = ju.analysis.tuned(needed.where(mean_regret.notnull().all("step")).rename("episodes"), "setting", best="min")
    medians.append(best.data.reset_coords(drop=True).median("seed"))
    print(size, "tuned at the edge:", ", ".join(best.data.learner.values[best.at_edge.setting.values]))

median = xr.concat(medians, "size").assign_coords(size=sizes)
print(median.where(median <= steps).T.to_pandas().to_string(na_rep=f"over {steps}", float_format="%.0f"))
(ax,) = panels(1)
ju.plot.curves(median.where(median <= steps), "size", ax=ax)
ax.axhline(steps, color="grey", linestyle=":", label="budget")
ax.set(yscale="log", ylabel="median episodes to solve", title="DeepSea")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
ax.figure.set_figwidth(6.4)
ju.plot.save(ax, args.out / "deep_sea.png")
