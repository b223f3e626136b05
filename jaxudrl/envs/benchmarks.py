"""The standard tests of exploration, and two small traps for learners that condition on returns."""

from typing import NamedTuple

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl.envs.grid import grid_map, gridworld
from jaxudrl.envs.kernels import leads_to, weighted
from jaxudrl.mdp import MDP

_FOUR_ROOMS = """
#############
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#.....#.....#
##.####.....#
#.....###.###
#.....#.....#
#.....#.....#
#...........#
#.....#.....#
#############
"""


class Episodes(NamedTuple):
    """B whole episodes."""

    states: np.ndarray  # [B, H + 1]
    actions: np.ndarray  # [B, H]
    rewards: np.ndarray  # [B, H]


def deep_sea(size: int = 10, stochastic: bool = False, seed: int = 0) -> MDP:
    """The DeepSea of bsuite: only going right at each of `size` steps finds the treasure, for `V* = 0.99`.

    State `row * size + column` starts at 0. Each step goes down a row and one column left or right,
    clipped. Going right costs `0.01 / size`, and pays 1 in the last column.

    Args:
        size: the number of rows, of columns and of steps.
        stochastic: whether going right fails with probability `1 / size`, so that the column stays.
            The rewards stay sure; bsuite also adds noise in the last row's corners.
        seed: fixes the coin toss in each cell for which action means right.

    Example:
        ```python
        print(ju.dp.solve(ju.envs.deep_sea(8)).values[0, 0])  # 0.99
        ```
    """
    N = checks.whole("size", size)
    checks.problem_size(N * N, 2)
    failure = 1 / N if checks.flag("stochastic", stochastic) else 0.0
    tosses = np.random.RandomState(checks.whole("seed", seed, 0)).binomial(1, 0.5, (N * N, 1))
    right = tosses == np.arange(2)
    row, column = np.divmod(np.arange(N * N)[:, None], N)

    def moving(sideways: np.ndarray) -> np.ndarray:
        return leads_to(np.minimum(row + 1, N - 1) * N + np.clip(column + sideways, 0, N - 1))

    transition = weighted(
        N * N, 2, [(1 - failure, moving(np.where(right, 1, -1))), (failure, moving(np.where(right, 0, -1)))]
    )
    return MDP(transition, N, right * ((column == N - 1) - 0.01 / N))


def combination_lock(horizon: int = 10, actions: int = 10, swap: Real = 0.5, bait: Real = 0.1, seed: int = 0) -> MDP:
    """A lock that opens, for `V* = 1`, after the one right action at every step; as in Microsoft's Intrepid.

    Level `l` has the live states `3 l` and `3 l + 1` and the dead state `3 l + 2`; level `horizon` is
    terminal. Episodes start in either live state of level 0. A wrong action leads to the dead chain.

    Args:
        horizon: the number of steps.
        actions: at least 2.
        swap: the probability that the right action leads to the next level's other live state.
        bait: from 0 to 1. Dying pays this with probability 1/2, and otherwise nothing.
        seed: fixes each live state's right action.

    Example:
        ```python
        lock = ju.envs.combination_lock(horizon=4, actions=3)
        print(ju.dp.solve(lock).values[0] @ lock.initial)  # 1
        ```
    """
    H, A = checks.whole("horizon", horizon), checks.whole("actions", actions, 2)
    S, swap, bait = 3 * (H + 1), checks.real("swap", swap, 0, 1), checks.real("bait", bait, 0, 1)
    checks.problem_size(S, A)
    level, kind = np.divmod(np.arange(S)[:, None], 3)
    right = (kind < 2) & (np.random.RandomState(checks.whole("seed", seed, 0)).randint(A, size=(S, 1)) == np.arange(A))
    dying, opening = (kind < 2) & ~right, right & (level == H - 1)

    def onwards(live: np.ndarray) -> np.ndarray:
        return leads_to(3 * np.minimum(level + 1, H) + np.where(right, live, 2))

    return MDP(
        weighted(S, A, [(1 - swap, onwards(kind)), (swap, onwards(1 - kind))]),
        H,
        initial=(np.arange(S) < 2) / 2,
        terminal=level[:, 0] == H,
        reward_outcomes=([0.5, 0.5], opening[..., None] + bait * (dying[..., None] & [True, False])),
    )


def four_rooms_map(start: tuple[int, int] = (1, 1), goal: tuple[int, int] = (7, 9)) -> str:
    """The text of the map of `four_rooms`, for `grid_map` and `plot.grid_policy`.

    Args:
        start: a free cell's row and column, counted from 0 with the outer wall.
        goal: another.
    """
    grid = grid_map(_FOUR_ROOMS)
    cells = grid.cells.copy()
    for name, cell in {"start": start, "goal": goal}.items():
        if np.shape(cell) != (2,):
            raise ValueError(f"{name} must be a row and a column, such as [1,1], not {cell!r}.")
        cells[tuple(grid.positions[grid.state(*cell)])] = name[0].upper()
    if "S" not in cells:
        raise ValueError("start and goal are the same cell. Move one.")
    return "\n".join(map("".join, cells))


def four_rooms(
    horizon: int = 40,
    slip: Real = 1 / 3,
    start: tuple[int, int] = (1, 1),
    goal: tuple[int, int] = (7, 9),
    *,
    goal_ends: bool = False,
) -> MDP:
    """The four rooms of Sutton, Precup and Singh (1999): a `gridworld` of 104 free cells in 13 by 13.

    Args:
        horizon: the number of steps.
        slip: the probability of moving in one of the other three directions.
        start: a free cell's row and column, counted from 0 with the outer wall. Default: the top left.
        goal: another. Default: the east hallway, 14 moves away.
        goal_ends: as in `gridworld`. By default each step on the goal pays 1.

    Example:
        ```python
        rooms = ju.envs.four_rooms(horizon=14, slip=0, goal_ends=True)
        print(ju.dp.solve(rooms).values[0] @ rooms.initial)  # 1
        ```
    """
    return gridworld(four_rooms_map(start, goal), horizon, slip, goal_ends=goal_ends)


def gambling() -> MDP:
    """One choice between two losing gambles and a sure 1, from Paster et al. (2022).

    The actions pay 5 or -15; 1 or -6; and 1, the pairs with equal odds. Uniform data conditioned on
    a return of 1 gives the last two actions 1/3 and 2/3, which earns -1/6.

    Example:
        ```python
        print(ju.envs.gambling().reward[0])  # -5, -2.5, 1
        ```
    """
    return MDP(
        leads_to(np.ones((2, 3), int)),
        horizon=1,
        terminal=[1],
        reward_outcomes=([[0.5, 0.5], [0.5, 0.5], [1, 0]], [[[5, -15], [1, -6], [1, 1]]] * 2),
        state_names=["start", "end"],
        action_names=["big bet", "small bet", "safe"],
    )


def stitching() -> MDP:
    """Two legs that meet at a junction. Action 0 pays 1 on the first, and action 1 on the second; `V* = 2`.

    Each of the `stitching_episodes` holds one half of the best path and earns 1. Dynamic programming
    on them earns 2, whereas a learner that conditions on returns has never seen a 2.

    Example:
        ```python
        print(ju.dp.solve(ju.envs.stitching()).values[0, 0])  # 2
        print(ju.envs.stitching_episodes().rewards.sum(1))  # 1, 1
        ```
    """
    return MDP(
        leads_to(np.array([[1, 1], [2, 2], [2, 2]])),
        horizon=2,
        reward=[[1, 0], [0, 1], [0, 0]],
        terminal=[2],
        state_names=["start", "junction", "end"],
        action_names=["north", "south"],
    )


def stitching_episodes() -> Episodes:
    """The data for `stitching`: one episode that goes north on both legs, and one that goes south.

    No policy of the state and the step gives such data, since it would take the whole best path too.

    Returns:
        The `states` `[2, 3]`, the `actions` `[2, 2]` and the `rewards` `[2, 2]`.
    """
    return Episodes(np.array([[0, 1, 2], [0, 1, 2]]), np.array([[0, 0], [1, 1]]), np.array([[1.0, 0], [0, 1]]))
