"""The best action of each state."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl._backends.cpu.forms import SHORT_AXIS
from jaxudrl._ops.arrays import largest, stored, total
from jaxudrl._ops.keys import uniform
from jaxudrl._ops.wide import Number, Wide, best_and_gaps, only, rounded
from jaxudrl._tracing.target import on


@jax.jit
def greedy(q: Number, noise: Array | None, available: Array | None = None) -> tuple[Any, Array]:
    """Each state's best value and action, from `[A, S]` values. Those that differ only by rounding are tied.

    Ties go to the first action, or to the one that `[S]` uniform `noise` selects. Only actions that are
    `available` `[A, S]` count.
    """
    q, eps = only(available, q), float(jnp.finfo(rounded(q).dtype).eps)
    best: Any
    if isinstance(q, Wide):
        best, gaps = best_and_gaps(q)
        tied = gaps <= 8 * eps**2 * abs(best.high)
    else:
        best = stored(largest(q))
        tied = q >= best * jnp.where(best < 0, 1 + 4 * eps, 1 - 4 * eps)  # A difference would be NaN at infinity.
    return best, _one_of(tied if available is None else tied & available, noise)


def _one_of(tied: Array, noise: Array | None) -> Array:
    if noise is not None:
        rank = jnp.cumsum(tied, 0, dtype=jnp.int32)
        tied &= rank > (noise * total(tied.astype(noise.dtype))).astype(jnp.int32)
    return first_true(tied)


def first_actions(
    key: Array | None, shape: tuple[int, ...], actions: int, dtype: Any, available: Array | None = None
) -> Array:
    """What `greedy` gives when all actions are tied, as `[..., S]`: the first, or with a key a random one."""
    if available is not None:
        tied = lax.expand_dims(available, range(1, len(shape)))
        return jnp.broadcast_to(_one_of(tied, None if key is None else uniform(key, shape, dtype)), shape)
    return jnp.zeros(shape, jnp.int32) if key is None else (uniform(key, shape, dtype) * actions).astype(jnp.int32)


def _first_true_by_selects(marks: Array) -> Array:
    if len(marks) > SHORT_AXIS:
        return lax.argmax(marks, 0, jnp.int32)
    index = jnp.full(marks.shape[1:], len(marks) - 1, jnp.int32)
    for earlier in reversed(range(len(marks) - 1)):
        index = jnp.where(marks[earlier], earlier, index)
    return index


@on("cpu", _first_true_by_selects)
def first_true(marks: Array) -> Array:
    """The first true entry along the first axis. With none, it is any index in range."""
    return lax.argmax(marks, 0, jnp.int32)
