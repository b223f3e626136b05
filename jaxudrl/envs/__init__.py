"""Built-in environments, and importers for the user's own."""

from jaxudrl.envs.arrays import from_arrays, from_npz, save
from jaxudrl.envs.benchmarks import (
    combination_lock,
    deep_sea,
    four_rooms,
    four_rooms_map,
    gambling,
    stitching,
    stitching_episodes,
)
from jaxudrl.envs.files import load
from jaxudrl.envs.grid import grid_map, gridworld
from jaxudrl.envs.gym import from_gymnasium
from jaxudrl.envs.log import from_log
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
    "combination_lock",
    "cycle",
    "deep_sea",
    "double_chain",
    "four_rooms",
    "four_rooms_map",
    "from_arrays",
    "from_csv",
    "from_gymnasium",
    "from_log",
    "from_npz",
    "gambling",
    "grid_map",
    "gridworld",
    "hard",
    "load",
    "random_mdp",
    "river_swim",
    "save",
    "stitching",
    "stitching_episodes",
    "two_state",
    "ucb_clip_instance",
]
