"""Random bits from JAX's Threefry generator. A number depends on its key and its counter alone.

On a CPU the generator is written out so that XLA fuses it: JAX's own version is a loop there, which
passes whole arrays through memory five times. The bits are the same; the tests compare them.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl._ops.arrays import stored
from jaxudrl._tracing import primitives
from jaxudrl._tracing.target import on

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def _threefry_on_cpu(key: Array, counter: Array) -> tuple[Array, Array]:
    first, second = jax.random.key_data(key)
    schedule = (first, second, first ^ second ^ _PARITY)
    left, right = jnp.broadcast_to(first, counter.shape), counter + second
    for block in range(1, 6):
        for bits in _ROTATIONS[(block - 1) % 2]:
            left += right
            right = ((right << np.uint32(bits)) | (right >> np.uint32(32 - bits))) ^ left
        left += schedule[block % 3]
        right += schedule[(block + 1) % 3] + np.uint32(block)
    return left, right


@on("cpu", _threefry_on_cpu)
def _threefry(key: Array, counter: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011) on the blocks `(0, counter)`."""
    first, second = jax.random.key_data(key)
    return primitives.threefry((first, second), (jnp.zeros_like(counter), counter))


def as_key(key: Array) -> Array:
    """A typed Threefry key from a typed key or from the raw words of `jax.random.PRNGKey`."""
    typed = isinstance(key, Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if typed and key.shape == ():
        if key.dtype == jax.random.key_dtype("threefry2x32"):
            return key
        key = jax.random.bits(key, (2,), jnp.uint32)
    if np.shape(key) != (2,) or getattr(key, "dtype", None) != np.uint32:
        raise ValueError(f"key must be one random key, such as jax.random.key(0), not {key!r}.")
    return jax.random.wrap_key_data(key, impl="threefry2x32")


def _fold_in_on_cpu(key: Array, number: Array | int) -> Array:
    left, right = _threefry(as_key(key), jnp.full(2, number, jnp.uint32))
    return as_key(stored(jnp.where(jnp.arange(2) == 0, left, right)))


@jax.jit
@on("cpu", _fold_in_on_cpu)
def fold_in(key: Array, number: Array | int) -> Array:
    """A new key from a key and a number."""
    return jax.random.fold_in(as_key(key), number)


@partial(jax.jit, static_argnums=(1, 2))
def uniform(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Uniform numbers in [0, 1) that use the dtype's whole mantissa."""
    return stored(_uniform_at(key, _counters(shape), dtype))


@partial(jax.jit, static_argnums=(1, 2))
def uniform_pair(key: Array, shape: tuple[int, ...], dtype: Any) -> tuple[Array, Array]:
    """Two independent arrays of uniform numbers. In float32 each takes one word of a block, at half the cost."""
    return uniform_pair_at(key, _counters(shape), math.prod(shape), dtype)


def uniform_pair_at(key: Array, place: Array, size: int, dtype: Any) -> tuple[Array, Array]:
    """The entries at some flat places of a `uniform_pair` of this size, without computing the others."""
    counter = place.astype(jnp.uint32)
    if np.dtype(dtype) == np.float64:
        return stored((_uniform_at(key, counter, dtype), _uniform_at(key, counter + np.uint32(size), dtype)))
    left, right = _threefry(as_key(key), counter)
    return _both(_fraction(left, dtype), _fraction(right, dtype))


def _both_on_cpu(first: Array, second: Array) -> tuple[Array, Array]:
    # As one complex array, since XLA would run the generator again for a second output.
    both = stored(lax.complex(first, second))
    return stored((both.real, both.imag))


@on("cpu", _both_on_cpu)
def _both(first: Array, second: Array) -> tuple[Array, Array]:
    """Two results of one computation."""
    return first, second


def _counters(shape: tuple[int, ...]) -> Array:
    return lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def _uniform_at(key: Array, counter: Array, dtype: Any) -> Array:
    left, right = _threefry(as_key(key), counter)
    if np.dtype(dtype) == np.float64:
        return (left.astype(dtype) * 2**21 + (right >> 11).astype(dtype)) * 2.0**-53
    return _fraction(left ^ right, dtype)


def _fraction(word: Array, dtype: Any) -> Array:
    return (word >> 8).astype(jnp.int32).astype(dtype) * 2.0**-24
