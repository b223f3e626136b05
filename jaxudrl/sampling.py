"""Batches of trajectories from a command extension."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import entry, stored, within
from jaxudrl._ops.bellman import put_step
from jaxudrl._ops.draws import draw, drawing, move, move_thresholds, thresholds
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.keys import uniform_pair
from jaxudrl._tracing import survey
from jaxudrl.commands import CommandExtension, require_task
from jaxudrl.mdp import Table

__all__ = ["Trajectories", "trajectories"]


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
    skipped: Array  # [2]: how many states and commands come before those in the two tables.

    @staticmethod
    def of(task: CommandExtension, kernel: Kernel) -> "Sampler":
        # Often there is one first state and one first horizon. Leaving the rest out shortens the searches.
        states, commands = survey.span(task.mdp.initial), survey.span(task.commands, 2)
        by_state = within(within(task.commands.reshape(-1, kernel.n_states), commands).T, states)
        tables = move_thresholds(kernel), thresholds(within(task.mdp.initial, states)), thresholds(by_state)
        return Sampler(kernel, *tables, checks.constant(np.array([states.start, commands.start], np.int32)))

    def following(self, policy: Array, in_all: int) -> Callable[[Array, int], Trajectories]:
        """A function from a key and a batch size to trajectories of a policy, for about `in_all` of them."""
        return partial(self._roll_out, policy.shape, drawing(policy, in_all * len(policy)))

    def _roll_out(
        self, shape: tuple[int, ...], choose: Callable[[Array, Array], Array], key: Array, batch_size: int
    ) -> Trajectories:
        H, G, S, _ = shape
        for_choices, for_states = uniform_pair(key, (H + 1, batch_size), self.moves.dtype)
        row = draw(self.first_states, 0, for_states[H])
        first, command = self.skipped[0] + row, self.skipped[1] + draw(self.first_commands, row, for_choices[H])

        def act(time: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
            states, actions = so_far
            state = stored(entry(states, time))
            # Past its end a trajectory follows any valid rule.
            action = choose(jnp.maximum(command - time * G, 0) * S + state, entry(for_choices, time))
            _, after = move(self.kernel, self.moves, state, action, entry(for_states, time))
            return put_step(states, after, time + 1), put_step(actions, action, time)

        empty = jnp.broadcast_to(first, (H + 1, batch_size)), jnp.zeros((H, batch_size), jnp.int32)
        states, actions = lax.fori_loop(np.int32(0), np.int32(H), act, empty)
        return Trajectories(states.T, actions.T, command // G + 1, command % G)


def trajectories(key: Array, task: CommandExtension, policy: Table, batch_size: int) -> Trajectories:
    """Draw first states and commands, and follow `policy[h - 1, g, s, a]` until `h` is zero.

    Returns `states` `[B, H + 1]`, `actions` `[B, H]`, `lengths` `[B]` and commanded `goals` `[B]`.
    Entries past a trajectory's length are padding.
    """
    batch_size = checks.whole("batch_size", batch_size)
    checks.size("The batch", (batch_size, require_task(task).mdp.horizon + 1))
    source = Sampler.of(task, Kernel.of(task.mdp.transition))
    return _one_batch(source, key, task.checked_policy(policy), batch_size)


@partial(jax.jit, static_argnums=3)
def _one_batch(source: Sampler, key: Array, policy: Array, batch_size: int) -> Trajectories:
    return source.following(policy, batch_size)(key, batch_size)
