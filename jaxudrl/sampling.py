"""Batches of trajectories from a command extension."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops.rollouts import Simulator, play_batch
from jaxudrl.commands import CommandExtension, model_of, require_task
from jaxudrl.mdp import Table

__all__ = ["Trajectories", "trajectories"]


class Trajectories(NamedTuple):
    """A batch of trajectories, in tables as wide as the horizon. Entries past a length mean nothing."""

    states: Array  # [B, H + 1]
    actions: Array  # [B, H]
    lengths: Array  # [B]: the first command's horizon.
    goals: Array  # [B]: the commanded goal.


def trajectories(key: Array, task: CommandExtension, policy: Table, batch_size: int) -> Trajectories:
    """Draw first states and commands, and follow `policy[h - 1, g, s, a]` until `h` is zero.

    Args:
        key: a random key.
        task: the command extension.
        policy: `[H, G, S, A]`.
        batch_size: B, the number of trajectories.

    Returns:
        `states` `[B, H + 1]`, `actions` `[B, H]`, `lengths` `[B]` and commanded `goals` `[B]`.
        Entries past a trajectory's length mean nothing.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.chain(3, horizon=4, slip=0.1))
        batch = ju.sampling.trajectories(jax.random.key(0), task, task.uniform_policy(), 100)
        assert batch.states.shape == (100, 5)
        ```
    """
    batch_size = checks.whole("batch_size", batch_size)
    checks.size("The batch", (batch_size, require_task(task).mdp.horizon + 1))
    simulator = Simulator.of(model_of(task), task.mdp.initial, task.commands)
    played = play_batch(simulator, key, task.checked_policy(policy), batch_size)
    states = jnp.concatenate([played.states[:1], played.next_states])
    return Trajectories(states.T, played.actions.T, played.lengths, played.goals)
