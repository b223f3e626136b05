"""The best action of each state."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl._backends.cpu.forms import SHORT_AXIS
from jaxudrl._ops.arrays import largest, stored, total
from jaxudrl._tracing.target import on


@jax.jit
def greedy(q: Array, noise: Array | None) -> tuple[Array, Array]:
    """Each state's best value and action, from `[A, S]` values. Those that differ only by rounding are tied.

    Ties go to the first action, or to the one that `[S]` uniform `noise` selects.
    """
    best = stored(largest(q))
    tied = q >= best - 4 * jnp.finfo(q.dtype).eps * abs(best)
    if noise is not None:
        rank = jnp.cumsum(tied, 0, dtype=jnp.int32)
        tied &= rank > (noise * total(tied.astype(q.dtype))).astype(jnp.int32)
    return best, first_true(tied)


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
