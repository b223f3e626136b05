"""Batches of trajectories from a command extension."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl import checks
from jaxudrl.commands import CommandExtension, Model, public_layout, require_task
from jaxudrl.kernel import Kernel
from jaxudrl.keys import uniform
from jaxudrl.mdp import Table
from jaxudrl.sampling.rows import draw, move, move_thresholds, thresholds


class Trajectories(NamedTuple):
    """A batch of trajectories, padded to the horizon. Entries past a length mean nothing."""

    states: Array  # [B, H + 1]
    actions: Array  # [B, H]
    lengths: Array  # [B]: the first command's horizon.
    goals: Array  # [B]: the commanded goal.


class Sampler(NamedTuple):
    """A command extension's distributions, ready to draw from."""

    kernel: Kernel
    moves: Array  # Thresholds of the next state,
    first_states: Array  # of the first state,
    first_commands: Array  # and of the first (h, g) given it.

    @staticmethod
    @jax.jit
    def of(model: Model) -> "Sampler":
        start = public_layout(model.start).reshape(-1, model.kernel.n_states).T
        initial = start.sum(1)
        commands = start / jnp.where(initial > 0, initial, 1)[:, None]
        return Sampler(model.kernel, move_thresholds(model.kernel), thresholds(initial), thresholds(commands))

    @partial(jax.jit, static_argnums=3)
    def roll_out(self, key: Array, rules: Array, batch_size: int) -> Trajectories:
        """Sample with a policy whose `[H, G, S]` rows have been turned into thresholds."""
        H, G, S, _ = rules.shape
        noise = uniform(key, (H + 1, 2, batch_size), rules.dtype)
        first = draw(self.first_states, 0, noise[0, 0])
        command = draw(self.first_commands, first, noise[0, 1])

        def act(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
            time, (for_action, for_move) = inputs
            # Past its end a trajectory follows any valid rule.
            action = draw(rules, jnp.maximum(command - time * G, 0) * S + state, for_action)
            _, after = move(self.kernel, self.moves, state, action, for_move)
            return after, (after, action)

        outcome: Any = lax.scan(act, first, (jnp.arange(H, dtype=jnp.int32), noise[1:]))
        _, (states, actions) = outcome
        return Trajectories(jnp.concatenate([first[None], states]).T, actions.T, command // G + 1, command % G)


def trajectories(key: Array, task: CommandExtension, policy: Table, batch_size: int) -> Trajectories:
    """Draw first states and commands, and follow `policy[h - 1, g, s, a]` until `h` is zero.

    Returns `states` `[B, H + 1]`, `actions` `[B, H]`, `lengths` `[B]` and commanded `goals` `[B]`.
    Entries past a trajectory's length are padding.
    """
    batch_size = checks.whole("batch_size", batch_size)
    checks.size("The batch", (batch_size, require_task(task).mdp.horizon + 1))
    return Sampler.of(task.model()).roll_out(key, thresholds(task.checked_policy(policy)), batch_size)
