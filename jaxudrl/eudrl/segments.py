"""Cutting segments out of trajectories, and relabelling them with the command that they fulfil."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import lookup, rows, stored, tally
from jaxudrl.commands import CommandExtension, require_task
from jaxudrl.sampling import Trajectories

_CUT_AT_ONCE = 2**15  # Segments held in memory while counting.


class Selection(NamedTuple):
    """Which segments a learner fits."""

    trailing: bool  # Only those that end with their trajectory,
    fulfilled: bool  # and only if it reached the commanded goal.


_SELECTIONS = {"all": Selection(False, False), "trailing": Selection(True, False), "diagonal": Selection(True, True)}


def selection(segments: str) -> Selection:
    """The selection that a user's `segments` argument names."""
    return _SELECTIONS[checks.choice("segments", segments, _SELECTIONS)]


class Segments(NamedTuple):
    """Relabelled segments, `[B, N]` for N candidate segments of each of B trajectories."""

    lengths: Array  # The new command's horizon.
    goals: Array  # The new command's goal: that of the last state.
    states: Array  # The first state.
    actions: Array  # The first action.
    valid: Array  # Whether the segment exists and is selected. The others are padding.


def relabel(task: CommandExtension, batch: Trajectories, segments: str = "all") -> Segments:
    """Every selected segment of a batch, labelled with its length and the goal of its last state.

    Returns `lengths`, `goals`, first `states`, first `actions` and the mask `valid`, each `[B, N]`.
    """
    batch, chosen = _checked_batch(task, batch), selection(segments)
    spans = _spans(batch.actions.shape[1], task.mdp.horizon, chosen)
    checks.size("The segments (count_segments needs no such table)", (len(batch.states), len(spans)))
    found = _cut(_by_time(task.goal_map, batch), spans, task.mdp.horizon, chosen)
    return Segments(*(field.T for field in found))


def count_segments(task: CommandExtension, batch: Trajectories, segments: str = "all") -> Array:
    """How many relabelled segments of a batch have each `[length - 1, goal, state, action]`."""
    batch = _checked_batch(task, batch)
    checks.whole("The number of steps in the batch", batch.actions.size, 0)
    return add_segments(jnp.zeros(task.policy_shape, jnp.int32), task.goal_map, batch, selection(segments))


@partial(jax.jit, static_argnums=3)
def add_segments(counts: Array, goal_map: Array, batch: Trajectories, chosen: Selection) -> Array:
    """Add a valid batch's segments to `[H, G, S, A]` counts."""
    H, G, S, A = counts.shape
    size, steps = batch.actions.shape
    steps_taken, spans = _by_time(goal_map, batch), _spans(steps, H, chosen)
    rounds = -(-len(spans) // max(_CUT_AT_ONCE // size, 1))
    # Padded with empty spans that start past every trajectory's end.
    spans = np.pad(spans, ((0, -len(spans) % rounds), (0, 0)), constant_values=steps)

    def add(counts: Array, spans: Array) -> tuple[Array, None]:
        found = _cut(steps_taken, spans, H, chosen)
        index = (((found.lengths - 1) * G + found.goals) * S + found.states) * A + found.actions
        return tally(counts, index, found.valid.astype(counts.dtype)), None

    return lax.scan(add, counts, jnp.reshape(spans, (rounds, -1, 2)))[0]


def _spans(steps: int, horizon: int, chosen: Selection) -> np.ndarray:
    """The (start, end) of each candidate. A trailing one ends wherever its trajectory does."""
    lengths = np.arange(1, 2 if chosen.trailing else min(horizon, steps) + 1)
    length, start = np.nonzero(np.arange(steps) + lengths[:, None] <= steps)
    return np.stack([start, start + lengths[length]], 1).astype(np.int32)


def _by_time(goal_map: Array, batch: Trajectories) -> tuple[Trajectories, Array]:
    """The batch with time as its first axis, and the `[steps + 1, B]` goal of every state."""
    return stored((batch._replace(states=batch.states.T, actions=batch.actions.T), lookup(goal_map, batch.states.T)))


def _cut(by_time: tuple[Trajectories, Array], spans: Array | np.ndarray, horizon: int, chosen: Selection) -> Segments:
    """The `[N, B]` segments at N spans."""
    batch, reached = by_time
    steps, size = batch.actions.shape
    start, end = spans[:, :1], spans[:, 1:]
    if chosen.trailing:
        end = batch.lengths
        goals = lookup(reached, end * size + jnp.arange(size, dtype=jnp.int32))
    else:
        goals = rows(reached, end[:, 0])
    lengths = end - start
    valid = (lengths >= 1) & (lengths <= horizon) & (end <= batch.lengths)
    if chosen.fulfilled:
        valid &= goals == batch.goals
    first = jnp.minimum(start[:, 0], steps - 1)
    fields = (jnp.clip(lengths, 1, horizon), goals, rows(batch.states, first), rows(batch.actions, first), valid)
    return Segments(*jnp.broadcast_arrays(*fields))


def _checked_batch(task: CommandExtension, batch: Trajectories) -> Trajectories:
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
    in_use = np.arange(steps + 1) <= lengths[:, None]  # Padding may be anything, such as -1.
    fields = (
        checks.indices("states", xp.where(in_use, states, 0), S, "states"),
        checks.indices("actions", xp.where(in_use[:, 1:], actions, 0), A, "actions"),
        lengths,
        checks.indices("goals", goals, G, "goals"),
    )
    return Trajectories(*map(checks.constant, fields))
