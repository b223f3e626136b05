"""Where eUDRL ends on a slippery gridworld, beside the optimal policy for the same command."""

import jax
from common import options, panels

import jaxudrl as ju

LAYOUT = """
.....
.##..
..H..
....G
"""

args = options(__doc__)
task = ju.CommandExtension(ju.envs.gridworld(LAYOUT, horizon=3 if args.quick else 10, slip=0.2))
learned = ju.run(ju.eudrl.exact(task), jax.random.key(0), steps=50, record=[50])[0].policy
goal, left = ju.envs.grid_map(LAYOUT).state(3, 4), min(7, task.mdp.horizon)

for ax, name, policy in zip(panels(2), ("eUDRL", "optimal"), (learned, task.optimal_policy()), strict=True):
    ju.plot.grid_policy(LAYOUT, policy[left - 1, goal], task.values(policy)[left - 1, goal], goal=goal, ax=ax)
    ax.images[0].set_clim(0, 1)
    ax.set_title(f"{name}: be at G in {left} steps")
    print(f"{name}: J = {task.metrics(policy)['objective']:.3f}")
ju.plot.save(ax, args.out / "grid_policy.png")
