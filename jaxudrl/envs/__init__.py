"""Built-in environments, and importers for the user's own."""

from jaxudrl.envs.arrays import from_arrays, from_npz, save
from jaxudrl.envs.files import load
from jaxudrl.envs.grid import grid_map, gridworld
from jaxudrl.envs.gym import from_gymnasium
from jaxudrl.envs.table import from_csv
from jaxudrl.envs.zoo import (
    bandit,
    chain,
    cycle,
    double_chain,
    hard,
    random_mdp,
    river_swim,
    two_state,
    ucb_clip_instance,
)

__all__ = [
    "bandit",
    "chain",
    "cycle",
    "double_chain",
    "from_arrays",
    "from_csv",
    "from_gymnasium",
    "from_npz",
    "grid_map",
    "gridworld",
    "hard",
    "load",
    "random_mdp",
    "river_swim",
    "save",
    "two_state",
    "ucb_clip_instance",
]
