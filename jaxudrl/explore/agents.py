"""What a learner is, and what it sees."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops import paths

# The states of the episode that an agent is learning from, which a trace hides, and its MDP's S and A.
_learning_from: ContextVar[tuple[Array | None, int, int]] = ContextVar("learning_from", default=(None, 0, 0))


class Episode(NamedTuple):
    """One episode. Its methods visit a table with a first axis of steps at one place in each step, at a cost of H.

    Attributes:
        states: `[H + 1]`.
        actions: `[H]`.
        rewards: `[H]`, as paid and undiscounted. An `Agent` gets them mapped onto [0, 1].

    Example:
        ```python
        episode = ju.explore.play(jax.random.key(0), ju.envs.river_swim(), np.ones((20, 6), int))
        visits = episode.add(np.zeros((20, 6, 2), int), 1)
        print(episode.read(visits), episode.rows(visits).shape)  # All ones, and (20, 2)
        ```
    """

    states: Array
    actions: Array
    rewards: Array

    def read(self, table: Array) -> Array:
        """The entries `table[h, s_h, a_h]` of an `[H, S, A, ...]` table, or `table[h, s_h]` of an `[H, S]` one."""
        table = jnp.asarray(table)
        return paths.read(*self._places(table, table.shape[3:]))

    def rows(self, table: Array) -> Array:
        """The `[H, ...]` rows `table[h, s_h]` of an `[H, S, ...]` table."""
        table = jnp.asarray(table)
        return paths.read(*self._places(table, table.shape[2:]))

    def add(self, table: Array, amounts: Array | float) -> Array:
        """The table with `amounts` added, which have the shape of what `read` or `rows` gives, or are one number."""
        return self._changed(paths.add, table, amounts)

    def write(self, table: Array, values: Array | float) -> Array:
        """The table with `values` in the places of `add`. The entries that they replace must be finite."""
        return self._changed(paths.write, table, values)

    def _changed(self, change: Callable[[Array, Array, Array], Array], table: Array, values: Any) -> Array:
        table, values = jnp.asarray(table), jnp.asarray(values)
        if table.dtype.kind != "f" and (values.dtype.kind == "f" or table.dtype.kind == "b"):
            raise ValueError(f"A table of {table.dtype} cannot take {values.dtype} values. Make it a float table.")
        values = jnp.broadcast_to(values.astype(table.dtype), (len(self.actions), *values.shape[1:]))
        return change(*self._places(table, values.shape[1:]), values).reshape(table.shape)

    def _places(self, table: Array, rest: tuple[int, ...]) -> tuple[Array, Array]:
        """The table as `[H, states or pairs, *rest]`, and the episode's place among those at each step."""
        H, indexed = len(self.actions), table.ndim - 1 - len(rest)
        S, A = self._extent()
        too_small = indexed in (1, 2) and (table.shape[1] < S or (indexed == 2 and table.shape[2] < A))
        if indexed not in (1, 2) or len(table) != H or table.shape[1 + indexed :] != rest or too_small:
            tail = "".join(f", {size}" for size in rest)
            raise ValueError(
                f"The table has shape {list(table.shape)}; it must be [H, S{tail}] or [H, S, A{tail}], with H = {H}"
                + (f", S at least {S} and A at least {A}." if too_small else ".")
            )
        states = jnp.asarray(self.states[:-1], jnp.int32)
        places = states if indexed == 1 else states * table.shape[2] + jnp.asarray(self.actions, jnp.int32)
        return table.reshape(H, -1, *rest), places

    def _extent(self) -> tuple[int, int]:
        """The states and actions that a table must have room for, as far as they are known."""
        if not checks.is_traced((self.states, self.actions)):
            return int(np.max(np.asarray(self.states)[:-1])) + 1, int(np.max(np.asarray(self.actions))) + 1
        states, S, A = _learning_from.get()
        return (S, A) if states is self.states else (0, 0)


class Agent(NamedTuple):
    """A learner that sees only episodes: three pure functions for one run, which `online` plays.

    Attributes:
        init: `key -> state`, where the state is any pytree of arrays.
        policy: `(key, state) ->` the next episode's `[H, S]` integer actions, or `[H, S, A]` probabilities.
        update: `(state, episode) -> state`, with the same structure, shapes and dtypes.
        values: optionally `state -> [S]`, its bound on the first step's values, for rewards on [0, 1].
            It adds the metric `optimistic_value`.

    Example:
        ```python
        upstream = ju.explore.Agent(lambda key: (), lambda key, state: np.ones((20, 6), int), lambda state, episode: ())
        print(ju.run(ju.explore.online(ju.envs.river_swim(), upstream), jax.random.key(0), steps=10)[1]["regret"][-1])
        ```
    """

    init: Callable[[Array], Any]
    policy: Callable[[Array, Any], Array]
    update: Callable[[Any, Episode], Any]
    values: Callable[[Any], Array] | None = None


def updated(agent: Agent, state: Any, episode: Episode, n_states: int, n_actions: int) -> Any:
    """The agent's update, in which the episode refuses tables that are too small for its MDP."""
    token = _learning_from.set((episode.states, n_states, n_actions))
    try:
        return agent.update(state, episode)
    finally:
        _learning_from.reset(token)
