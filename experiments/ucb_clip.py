"""The UCB-Clip authors' figure beside the unclipped run, and the exploration value, where the clip does show."""

from common import options, panels

import jaxudrl as ju

args = options(__doc__)
seeds, episodes, long_run = (4, 500, 2000) if args.quick else (256, 50_000, 800_000)
mdp = ju.envs.ucb_clip_instance(gap=0.4)


def explore(steps, **options):
    result = ju.sweep(
        lambda gap: ju.explore.ucb_clip(mdp, gap, **options), {"gap": [0.4, 0.0]}, seeds=seeds, steps=steps
    )
    return result.assign_coords(gap=["clipped", "unclipped"])


error, value = explore(episodes).mixture_error, explore(long_run, mixture=False).exploration_value
left, right = panels(2)
for name, dashes in (("clipped", "-"), ("unclipped", "--")):
    ju.plot.curves(error.sel(gap=name), label=name, linestyle=dashes, ax=left)
ju.plot.loglog(value.sel(step=slice(100, None)), fit=(long_run / 4, None), ax=right)
left.set(xlabel="episodes")
right.set(xlabel="episodes")
ju.plot.save(left, args.out / "ucb_clip.png")

print("mixture error at the end:", error.mean("seed").isel(step=-1).values)
print("largest difference between the two curves:", float(abs(error.mean("seed").diff("gap")).max()))
print(ju.analysis.slope(value.sel(step=slice(long_run / 4, None))).to_dataframe().round(3))
