"""Every explorer on a double chain and a gridworld, by the worst error over rewards that pay in one state each."""

import numpy as np
from common import options, panels

import jaxudrl as ju

args = options(__doc__)
seeds, steps = (4, 20) if args.quick else (128, 20_000)
worlds = {
    "double chain": ju.envs.double_chain(*((5, 3) if args.quick else (21, 16))),
    "gridworld": ju.envs.gridworld(*((2, 3) if args.quick else (6, 14)), slip=0.1),
}
# With their own constants, UCB-Clip and minimax would keep Q at its cap throughout, and the other two V.
explorers = {
    "UCB-Clip": lambda mdp, **shared: ju.explore.ucb_clip(mdp, 4.0, 0.02, **shared),
    "minimax": lambda mdp, **shared: ju.explore.minimax(mdp, 0.02, **shared),
    "RF-UCRL": lambda mdp, **shared: ju.explore.rf_ucrl(mdp, 0.0, scale=0.005, **shared),
    "RF-Express": lambda mdp, **shared: ju.explore.rf_express(mdp, 0.0, scale=1e-6, **shared),
    "random actions": ju.explore.uniform,
}
if args.quick:
    explorers = {"random actions": explorers["random actions"]}

for ax, (name, mdp) in zip(panels(2), worlds.items(), strict=True):
    rewards = np.eye(mdp.n_states)[:, :, None].repeat(mdp.n_actions, 2)

    def build(explorer, mdp=mdp, rewards=rewards):
        # All are judged by one planner, without a bonus, so that only the exploring differs.
        algorithm = explorer(mdp, mixture=False, ties="random")
        judge = lambda state: {"error": ju.explore.plan(mdp, state.counts, rewards, bonus=None).error.max()}  # noqa: E731
        return ju.Algorithm(algorithm.init, algorithm.step, judge)

    error = ju.sweep(
        build, {"explorer": explorers}, seeds=seeds, steps=steps, record=np.geomspace(1, steps, 40).round()
    ).error
    ju.plot.curves(error, ax=ax)
    ax.set(xscale="log", yscale="log", xlabel="episodes", ylabel="worst error over the rewards", title=name)
    print(name, error.sel(step=steps).mean("seed").to_pandas().astype(float).round(4).to_dict())
ju.plot.save(ax, args.out / "explorers.png")
