"""Cutting segments out of trajectories, and relabelling them with the command that they fulfil."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops.rollouts import Played
from jaxudrl._ops.segments import Selection, add_segments, list_segments
from jaxudrl.commands import CommandExtension, require_task
from jaxudrl.sampling import Trajectories

_SELECTIONS = {
    "all": Selection(trailing=False, fulfilled=False),
    "trailing": Selection(trailing=True, fulfilled=False),
    "diagonal": Selection(trailing=True, fulfilled=True),
}


def selection(segments: str) -> Selection:
    """The selection that a user's `segments` argument names."""
    return _SELECTIONS[checks.choice("segments", segments, _SELECTIONS)]


class Segments(NamedTuple):
    """Relabelled segments, `[B, N]` for N candidate segments of each of B trajectories."""

    lengths: Array  # The new command's horizon.
    goals: Array  # The new command's goal: that of the last state.
    states: Array  # The first state.
    actions: Array  # The first action.
    valid: Array  # Whether the segment exists and is selected. The others mean nothing.


def relabel(task: CommandExtension, batch: Trajectories, segments: str = "all") -> Segments:
    """Every selected segment of a batch, labelled with its length and the goal of its last state.

    That label is the command which the segment fulfilled in hindsight (Štrupl et al. 2022, section 2).

    Args:
        task: supplies the horizon and the goal map.
        batch: B trajectories.
        segments: as in `exact`.

    Returns:
        `lengths`, `goals`, first `states`, first `actions` and the mask `valid`, each `[B, N]`.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.chain(3, horizon=2))
        batch = ju.sampling.Trajectories(states=[[0, 1, 2]], actions=[[1, 1]], lengths=[2], goals=[0])
        found = ju.eudrl.relabel(task, batch)
        assert (found.lengths.tolist(), found.goals.tolist()) == ([[1, 1, 2]], [[1, 2, 2]])
        ```
    """
    played = _checked_batch(task, batch)
    return Segments(*list_segments(task.goal_map, played, task.mdp.horizon, selection(segments)))


def count_segments(task: CommandExtension, batch: Trajectories, segments: str = "all") -> Array:
    """How many relabelled segments of a batch have each `[length - 1, goal, state, action]`.

    Args:
        task: supplies the sizes and the goal map.
        batch: the trajectories.
        segments: as in `exact`.

    Returns:
        The sampled W, `[H, G, S, A]` integers.
    """
    played = _checked_batch(task, batch)
    checks.whole("The number of steps in the batch", played.actions.size, 0)
    return add_segments(jnp.zeros(task.policy_shape, jnp.int32), task.goal_map, played, selection(segments))


def _checked_batch(task: CommandExtension, batch: Trajectories) -> Played:
    _, G, S, A = require_task(task).policy_shape
    if not isinstance(batch, Trajectories):
        raise ValueError("batch must be ju.sampling.Trajectories. To learn from lists, use ju.eudrl.fit.")
    states, actions, lengths, goals = (checks.numbers(name, x) for name, x in batch._asdict().items())
    if actions.ndim != 2 or not actions.size:
        raise ValueError(f"actions has shape {list(actions.shape)}; it must be [trajectories, steps].")
    size, steps = actions.shape
    checks.shape("states, one more than the actions,", states, BT=(size, steps + 1))
    checks.shape("lengths", lengths, B=(size,))
    checks.shape("goals", goals, B=(size,))
    lengths = checks.indices("lengths", lengths, steps + 1, "lengths")
    xp = jnp if checks.is_traced(batch) else np
    in_use = np.arange(steps + 1) <= lengths[:, None]  # Entries past a length may be anything, such as -1.
    states = checks.indices("states", xp.where(in_use, states, 0), S, "states").T
    actions = checks.indices("actions", xp.where(in_use[:, 1:], actions, 0), A, "actions").T
    if task.mdp.available is not None:
        exists = ~in_use[:, 1:] | xp.asarray(task.mdp.available)[states[:-1].T, actions.T]
        checks.entries("actions", actions.T, exists, "that action is not available in its state")
    goals = checks.indices("goals", goals, G, "goals")
    return Played(*map(checks.constant, (states[:-1], actions, states[1:], lengths, goals)))
