"""Small public pieces for agents and algorithms of one's own, in the user's layout."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks, dp
from jaxudrl._ops import draws, greedy as choices
from jaxudrl._ops.keys import as_key, uniform
from jaxudrl.explore.agents import Episode
from jaxudrl.explore.targets import payouts_of, world_of
from jaxudrl.mdp import MDP, Table


def play(key: Array, mdp: MDP, policy: Table) -> Episode:
    """One episode. Its rewards are as paid, in the user's units and undiscounted.

    Args:
        key: a random key.
        mdp: the problem.
        policy: integer actions, `[S]` or `[H, S]`, or float probabilities, `[S, A]` or `[H, S, A]`. An invalid
            one that is traced makes the rewards NaN.

    Example:
        ```python
        print(ju.explore.play(jax.random.key(0), ju.envs.river_swim(), np.ones(6, int)).states)
        ```
    """
    world, (policy, allowed), key = world_of(mdp), dp.checked_policy(mdp, policy), as_key(key)
    path = world.play(key, policy, clip=True)
    rewards = checks.voided(payouts_of(world, mdp).paid(key, path), allowed & checks.validity(mdp))
    return Episode(path.states, path.actions, rewards)


def greedy(q: Array, key: Array | None = None, available: Any = None) -> tuple[Array, Array]:
    """The best value and the best action of each row. Values that differ only by rounding are tied.

    A row with a NaN has the value NaN, and one without an available action -inf. Their actions mean nothing.

    Args:
        q: `[..., A]` values.
        key: breaks ties uniformly at random. Without it they go to the first action.
        available: booleans that broadcast to `q`, such as `mdp.available`. Only these actions count.

    Example:
        ```python
        print(ju.explore.greedy(np.array([[1.0, 3.0, 3.0], [2.0, 0.0, 1.0]])))  # [3, 2] and [1, 0]
        ```
    """
    table = _rows("q", q)
    table = jnp.asarray(table, checks.float_type(table))
    noise = None if key is None else uniform(as_key(key), table.shape[:-1], table.dtype)
    if available is not None:
        available = jnp.moveaxis(jnp.broadcast_to(jnp.asarray(available, bool), table.shape), -1, 0)
    return choices.greedy(jnp.moveaxis(table, -1, 0), noise, available)


def draw(key: Array, probabilities: Table) -> Array:
    """One outcome from each row. An outcome of probability zero is never drawn.

    Args:
        key: a random key.
        probabilities: `[..., N]` rows that sum to one. An invalid row that is traced gives -1.

    Example:
        ```python
        print(ju.explore.draw(jax.random.key(0), [[0.5, 0.5, 0.0], [0.0, 0.0, 1.0]]))
        ```
    """
    table = checks.distributions("probabilities", _rows("probabilities", probabilities))
    noise = uniform(as_key(key), table.shape[:-1], table.dtype)
    rows = jnp.arange(noise.size, dtype=jnp.int32).reshape(noise.shape)
    return jnp.where(jnp.isnan(table[..., 0]), -1, draws.draw(draws.thresholds(table), rows, noise))


def _rows(name: str, value: Table) -> Array:
    table = checks.numbers(name, value)
    if not table.ndim or not table.shape[-1]:
        raise ValueError(f"{name} has shape {list(table.shape)}; it needs a last axis to choose along.")
    return table
