"""Many small whole numbers in each int32, for long logs of policies."""

import math

import jax.numpy as jnp
from jax import Array

from jaxudrl._ops.arrays import stored, total


def _shifts(count: int) -> Array:
    """Where in a word each number under `count` starts."""
    bits = max((count - 1).bit_length(), 1)
    return jnp.arange(31 // bits, dtype=jnp.int32)[:, None] * bits


def words(size: int, count: int) -> int:
    """How many it takes for `size` numbers under `count`."""
    return -(-size // len(_shifts(count)))


def packed(numbers: Array, count: int) -> Array:
    """`[words]`."""
    shifts, length = _shifts(count), words(numbers.size, count)
    table = jnp.pad(numbers.ravel(), (0, len(shifts) * length - numbers.size)).reshape(len(shifts), length)
    return total(stored(table) << shifts)


def unpacked(row: Array, count: int, shape: tuple[int, ...]) -> Array:
    """The way back from `packed`."""
    table = (row >> _shifts(count)) & ((1 << (count - 1).bit_length()) - 1)
    return stored(table).ravel()[: math.prod(shape)].reshape(shape)
