"""Playing trajectories of a command extension: a whole block of them at once, or any one of the block alone.

A block of B trajectories with one key reads `uniform_pair(key, (H + 1, B))`. Trajectory b takes
row t of column b for its action and next state at time t, and row H for its first command and state.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops import stream_tables
from jaxudrl._ops.arrays import entry, stored, within
from jaxudrl._ops.bellman import put_step
from jaxudrl._ops.command_model import CommandModel
from jaxudrl._ops.draws import draw, drawing, move
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.keys import uniform_pair, uniform_pair_at
from jaxudrl._tracing import survey
from jaxudrl._tracing.target import on

Noise = Callable[[Array | int], tuple[Array, Array]]  # From a row's number to its two uniform numbers.
Act = Callable[[Array, Array], tuple[Array, Array]]  # From a state and the time to an action and the next state.


class Played(NamedTuple):
    """One trajectory of T steps, or with one more axis at the end, a batch. Steps past a length mean nothing."""

    states: Array  # [T, ...]: before each step.
    actions: Array  # [T, ...]
    next_states: Array  # [T, ...]
    lengths: Array  # [...]
    goals: Array  # [...]: as commanded.


class Simulator(NamedTuple):
    """A command extension's distributions, ready to draw from."""

    kernel: Kernel
    moves: Array  # Thresholds of the next state,
    first_states: Array  # of the first state,
    first_commands: Array  # and of the first (h, g) given it.
    skipped: Array  # [2]: how many states and commands come before those in the two tables.

    @staticmethod
    def of(model: CommandModel, initial: Array, commands: Array) -> "Simulator":
        # Often there is one first state and one first horizon. Leaving the rest out shortens the searches.
        states, used = survey.span(initial), survey.span(commands, 2)
        by_state = within(within(commands.reshape(-1, len(initial)), used).T, states)
        by_state = jnp.where(within(initial, states)[:, None] > 0, by_state, 0)
        return Simulator(
            model.kernel,
            stream_tables.for_moves(model.kernel),
            stream_tables.for_first(within(initial, states)[None]),
            stream_tables.for_first(by_state),
            checks.constant(np.array([states.start, used.start], np.int32)),
        )


class Player:
    """Plays one policy, about `in_all` times. What all its trajectories share is computed here, once."""

    def __init__(self, simulator: Simulator, policy: Array, in_all: int) -> None:
        self._simulator, self._shape, self._dtype = simulator, policy.shape, simulator.moves.dtype
        self._choose = drawing(policy, in_all * len(policy))

    def block(self, key: Array, size: int) -> Played:
        """All trajectories of a block."""
        for_choices, for_states = uniform_pair(key, (self._shape[0] + 1, size), self._dtype)
        return self._play(lambda row: (entry(for_choices, row), entry(for_states, row)))

    def one(self, key: Array, size: int, number: Array) -> Played:
        """One trajectory of that block."""
        rows = self._shape[0] + 1
        return self._play(lambda row: uniform_pair_at(key, row * size + number, rows * size, self._dtype))

    def _play(self, noise: Noise) -> Played:
        (H, G, S, _), simulator = self._shape, self._simulator
        for_command, for_state = noise(H)
        row = draw(simulator.first_states, 0, for_state)
        first = simulator.skipped[0] + row
        command = simulator.skipped[1] + draw(simulator.first_commands, row, for_command)  # (h - 1) * G + g

        def act(state: Array, time: Array) -> tuple[Array, Array]:
            for_action, for_move = noise(time)
            # Past its end a trajectory follows any valid rule.
            action = self._choose(jnp.maximum(command - time * G, 0) * S + state, for_action)
            return action, move(simulator.kernel, simulator.moves, state, action, for_move, time)[1]

        # Nothing is negative, which spares the corrections of // and %.
        return Played(*_walk(act, first, H), lax.div(command, np.int32(G)) + 1, lax.rem(command, np.int32(G)))


def _walk_on_cpu(act: Act, first: Array, steps: int) -> tuple[Array, Array, Array]:
    # One table of states, into which each is drawn directly.
    def advance(time: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        states, actions = so_far
        action, after = act(stored(entry(states, time)), time)
        return put_step(states, after, time + 1), put_step(actions, action, time)

    empty = jnp.broadcast_to(first, (steps + 1, *first.shape)), jnp.zeros((steps, *first.shape), jnp.int32)
    states, actions = lax.fori_loop(np.int32(0), np.int32(steps), advance, empty)
    return states[:-1], actions, states[1:]


@on("cpu", _walk_on_cpu)
def _walk(act: Act, first: Array, steps: int) -> tuple[Array, Array, Array]:
    """The state, the action and the next state at each step."""

    def advance(state: Array, time: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        action, after = act(state, time)
        return after, (state, action, after)

    return lax.scan(advance, first, jnp.arange(steps, dtype=jnp.int32))[1]


@partial(jax.jit, static_argnums=3)
def play_batch(simulator: Simulator, key: Array, policy: Array, batch_size: int) -> Played:
    """A batch of trajectories, as one block."""
    return Player(simulator, policy, batch_size).block(key, batch_size)
