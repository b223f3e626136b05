"""Slippery gridworlds, from a size or from a text map."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl.envs.kernels import slippery
from jaxudrl.envs.letters import Legend, cells_of, lines_of
from jaxudrl.mdp import MDP

ACTIONS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
LAKE_ORDER = ("left", "down", "right", "up")

Map = int | tuple[int, int] | str | Sequence[Any] | np.ndarray | os.PathLike[str]

# A policy is a bare array, and one map can be a gridworld or a FrozenLake, whose actions are in another order.
# So that a figure need not guess, the orders of the MDPs made from each map are kept, by the map's letters.
_orders: defaultdict[str, set[tuple[str, ...]]] = defaultdict(set)


@dataclass(frozen=True)
class GridMap:
    """A parsed map. States are the cells that are not walls, row by row."""

    cells: np.ndarray  # [rows, columns] of the map's letters.

    @property
    def positions(self) -> np.ndarray:
        """Each state's (row, column), `[S, 2]`."""
        return np.argwhere(self.cells != "#")

    def state(self, row: int, column: int) -> int:
        """The state at a cell."""
        (found,) = np.nonzero((self.positions == (row, column)).all(1))
        if not len(found):
            raise ValueError(f"Row {row}, column {column} is a wall or is off the {list(self.cells.shape)} map.")
        return int(found[0])


def grid_map(layout: Map | GridMap, *, legend: Legend | None = None) -> GridMap:
    """Read a gridworld's layout.

    Args:
        layout: a side, or `(rows, columns)`, for an open grid with the start at the top left and
            the goal at the bottom right; the text of a map; a list of its rows; or the `Path` of a file.
            In a map `.` or `F` is free, `#` or `X` a wall, `S` a start, `G` a goal and `H` a hole.
            Under a MovingAI header the letters are that format's, which has only free cells and walls.
        legend: from the map's letters to these, such as `{"w": "#", " ": "."}`. Spaces are cells only if it says so.

    Returns:
        The map. Its `positions` are each state's (row, column), and `state(row, column)` is the reverse.

    Example:
        ```python
        print(ju.envs.grid_map("S#\\n.G").state(row=1, column=1))  # 2
        ```
    """
    if isinstance(layout, GridMap):
        return layout
    if isinstance(layout, os.PathLike):
        try:
            cells = cells_of(Path(layout).read_text(encoding="utf-8-sig").splitlines(), legend, str(layout))
        except UnicodeDecodeError:
            raise ValueError(f"{layout} is not UTF-8 text. Save it as UTF-8.") from None
    elif isinstance(layout, str):
        cells = cells_of(layout.removeprefix("\ufeff").splitlines(), legend)
    elif np.iterable(layout) and any(map(np.iterable, layout)):
        cells = cells_of(lines_of(layout), legend)
    else:
        sides = layout if isinstance(layout, tuple | list) and len(layout) == 2 else (layout, layout)
        shape = [checks.whole("A grid's side", side) for side in sides]
        checks.problem_size(shape[0] * shape[1], len(ACTIONS))
        cells = np.full(shape, ".")
        cells[-1, -1], cells[0, 0] = "G", "S"
    checks.problem_size(int((cells != "#").sum()), len(ACTIONS))
    return GridMap(cells)


def lake_map(env: Any) -> GridMap | None:
    """The map of a Gymnasium FrozenLake, or None for anything else."""
    core = getattr(env, "unwrapped", env)
    is_lake = any(kind.__name__ == "FrozenLakeEnv" for kind in type(core).__mro__)
    return GridMap(np.asarray(core.desc).astype(str)) if is_lake else None


def note_order(grid: GridMap, order: tuple[str, ...]) -> None:
    """Record that an MDP with this order of actions was made from the map."""
    _orders[_text(grid)].add(order)


def known_order(grid: GridMap) -> tuple[str, ...] | None:
    """The order of the actions in the MDPs made from this map, or None if it could be either."""
    text = _text(grid)
    if orders := _orders.get(text) or _orders.get(text.replace(".", "F")):
        return next(iter(orders)) if len(orders) == 1 else None
    return tuple(ACTIONS) if {".", "#"} & set(text) else None  # FrozenLake has neither letter.


def _text(grid: GridMap) -> str:
    return "\n".join(map("".join, grid.cells))


def gridworld(
    layout: Map | GridMap = 5,
    horizon: int = 10,
    slip: Real = 0.0,
    *,
    legend: Legend | None = None,
    goal_ends: bool = False,
    discount: Real = 1.0,
) -> MDP:
    """A grid with the actions up, right, down and left. A move into a wall or off the edge stays.

    Each step spent on a goal pays 1, and a hole is terminal. The first state is uniform over the
    starts, or without any, over all states (with `goal_ends`, those that are not terminal).

    Args:
        layout: as in `grid_map`.
        horizon: the number of steps.
        slip: the probability of moving in one of the other three directions.
        legend: as in `grid_map`.
        goal_ends: whether entering a goal pays 1 once and ends the episode, as in FrozenLake.
        discount: as in `MDP`.

    Example:
        ```python
        mdp = ju.envs.gridworld("S.#\\n.H.\\n..G", horizon=6)
        print(ju.dp.solve(mdp).values[0, 0])  # 2
        ```
    """
    grid, goal_ends = grid_map(layout, legend=legend), checks.flag("goal_ends", goal_ends)
    note_order(grid, tuple(ACTIONS))
    letters, states = grid.cells[grid.cells != "#"], np.arange(len(grid.positions))
    numbers = np.full(np.add(grid.cells.shape, 2), -1)  # With a border of walls.
    numbers[1:-1, 1:-1][grid.cells != "#"] = states
    rows, columns = np.moveaxis(grid.positions[:, None] + 1 + np.array(list(ACTIONS.values())), -1, 0)
    targets = np.where(numbers[rows, columns] < 0, states[:, None], numbers[rows, columns])
    goals = letters == "G"
    terminal = (letters == "H") | (goals & goal_ends)
    starts = letters == "S" if "S" in letters else ~(terminal & goal_ends)
    if not starts.any():
        raise ValueError("Every cell of the map ends the episode. Add a start or a free cell.")
    return MDP(
        slippery(targets, slip),
        horizon,
        None if goal_ends else np.broadcast_to(goals[:, None], targets.shape),
        starts / starts.sum(),
        discount=discount,
        terminal=terminal,
        transition_reward=np.broadcast_to(goals, (*targets.shape, len(states))) if goal_ends else None,
        state_names=[f"({row}, {column})" for row, column in grid.positions],
        action_names=list(ACTIONS),
    )
