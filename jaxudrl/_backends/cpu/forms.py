"""Forms of basic operations for which XLA makes good CPU code. `_ops.arrays` has their plain definitions.

XLA's CPU code for a reduction over a short axis is several times slower than the same sum written
out term by term. Writing it out also fixes the order of rounding, whatever the batch layout.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Arrays = TypeVar("Arrays")

SHORT_AXIS = 64  # Longer sums are not written out: they would take too long to compile.
VECTOR = 16  # float32 lanes of the widest CPU vectors.
FEW_CHOICES = 16  # Up to here, `select` beats `lookup`.
_STREAMS = 10
_STRETCH = 30


def stored(x: Arrays) -> Arrays:
    """Compute arrays once, into memory. XLA would otherwise repeat the work inside each of their users."""
    return lax.optimization_barrier(x)


def stored_flat(x: Array) -> Array:
    """`stored`, in one loop over all entries. Short rows would each end in a part that fills no vector."""
    return stored(x.ravel()).reshape(x.shape)


def _slices(x: Array, axis: int) -> list[Array]:
    axis %= x.ndim
    return [lax.index_in_dim(x, index, axis, keepdims=False) for index in range(x.shape[axis])]


def _fold(pairwise: Callable[..., Array], whole: Callable[..., Array], x: Array, axis: int) -> Array:
    if 0 < x.shape[axis] <= SHORT_AXIS:
        return reduce(pairwise, _slices(x, axis))
    return whole(x, axis)


@partial(jax.jit, static_argnums=1)
def total(x: Array, axis: int = 0) -> Array:
    """Sum over one axis."""
    return _fold(lax.add, partial(jnp.sum, dtype=x.dtype), x, axis)


@partial(jax.jit, static_argnums=1)
def largest(x: Array, axis: int = 0) -> Array:
    """Maximum over one axis."""
    return _fold(lax.max, jnp.max, x, axis)


def _sum_of_terms(term: Callable[[Any], Array], count: int) -> Array:
    """`term(0) + term(1) + ...` in that order. A long sum is a loop over written-out stretches."""

    def stretch(result: Array, first: Any, length: int) -> Array:
        for offset in range(length):
            # A processor prefetches only so many streams at once.
            pause = offset % _STREAMS == 0 and offset and count > 2 * _STREAMS
            result = (stored(result) if pause else result) + term(first + offset)
        return result

    if count <= SHORT_AXIS:
        return stretch(term(0), 1, count - 1)
    rounds, spare = divmod(count - 1, _STRETCH)
    start = stretch(term(0), 1, spare)
    return lax.fori_loop(0, rounds, lambda i, result: stretch(result, 1 + spare + i * _STRETCH, _STRETCH), start)


def entry(x: Array, index: Any) -> Array:
    """`x[index]` for one non-negative index, which may be traced."""
    if isinstance(index, int):
        return lax.index_in_dim(x, index, 0, keepdims=False)
    return lax.dynamic_index_in_dim(x, index, 0, keepdims=False, allow_negative_indices=False)


@jax.jit
def inner(weights: Array, values: Array) -> Array:
    """Sum `weights * values` over the first axis, broadcasting the others. Weights may be integers."""
    return _sum_of_terms(lambda k: entry(weights, k).astype(values.dtype) * entry(values, k), len(values))


@jax.jit
def jaxudrl_by_layout(alone: Array, in_lanes: Array) -> Array:
    """One of two equal results: `lanes`, which knows this name, takes the second. The other is never computed."""
    return jnp.copy(alone)  # JAX would skip a call that only hands back its argument.


def stored_alone(x: Arrays) -> Arrays:
    """`stored`, except in lanes, which vectorise any fused loop."""
    return jax.tree.map(jaxudrl_by_layout, stored(x), x)


def whole_vectors(length: int) -> int:
    """A length rounded up to whole CPU vectors. A loop's last few entries can otherwise cost as much as the rest."""
    return -(-length // VECTOR) * VECTOR


@jax.jit
def inner_rows(weights: Array, table: Array, index: Array) -> Array:
    """`inner(weights, rows(table, index))`. Each gather has one user, so it fuses into the sum."""
    return _sum_of_terms(lambda k: entry(weights, k) * rows(table, entry(index, k)), len(index))


def rows(table: Array, index: Any) -> Array:
    """`table[index]` for indices known to be in range, without the cost of bounds checks."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def lookup(table: Array, index: Array) -> Array:
    """Entries of `table` at flat indices known to be in range."""
    return rows(stored(table.reshape(-1)), index)


def select(options: Array, index: Array) -> Array:
    """The entry of the first axis that `index` names, by a tree of selects. They vectorise; a gather does not."""
    left, bit = _slices(options, 0), 1
    while len(left) > 1:
        odd = (index & bit) > 0
        pairs, unpaired = zip(left[::2], left[1::2], strict=False), left[-1:] if len(left) % 2 else []
        left = [jnp.where(odd, second, first) for first, second in pairs] + unpaired
        bit *= 2
    return jnp.broadcast_to(left[0], index.shape)


def tally(table: Array, index: Array, amount: Array | int = 1) -> Array:
    """Add to an integer table at flat indices known to be in range, which may repeat."""
    # Computed in their own shapes, then handed over in the scatter's. XLA would otherwise copy them into those.
    index, amount = stored((index, jnp.broadcast_to(jnp.asarray(amount, table.dtype), index.shape)))
    column, amount = stored((index.reshape(-1, 1), amount.ravel()))
    numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
    return lax.scatter_add(table.ravel(), column, amount, numbers, mode="promise_in_bounds").reshape(table.shape)
