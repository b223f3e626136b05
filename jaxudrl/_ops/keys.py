"""Random bits: JAX's Threefry generator, written out so that XLA fuses it on a CPU.

There JAX's own version is a loop that passes whole arrays through memory five times. The bits
are the same; the tests compare them.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl._ops.arrays import stored

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def _threefry(key: Array, counter: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011) on the blocks `(0, counter)`."""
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


@jax.jit
def fold_in(key: Array, number: Array | int) -> Array:
    """The same key as `jax.random.fold_in(key, number)`."""
    left, right = _threefry(as_key(key), jnp.full(2, number, jnp.uint32))
    return as_key(stored(jnp.where(jnp.arange(2) == 0, left, right)))


@partial(jax.jit, static_argnums=(1, 2))
def uniform(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Uniform numbers in [0, 1) that use the dtype's whole mantissa."""
    left, right = _threefry(as_key(key), lax.iota(jnp.uint32, math.prod(shape)).reshape(shape))
    if np.dtype(dtype) == np.float64:
        return stored((left.astype(dtype) * 2**21 + (right >> 11).astype(dtype)) * 2.0**-53)
    return stored(_fraction(left ^ right, dtype))


@partial(jax.jit, static_argnums=(1, 2))
def uniform_pair(key: Array, shape: tuple[int, ...], dtype: Any) -> tuple[Array, Array]:
    """Two independent arrays of uniform numbers. In float32 each takes one word of a block, at half the cost."""
    if np.dtype(dtype) == np.float64:
        first, second = uniform(key, (2, *shape), dtype)
        return first, second
    words = _threefry(as_key(key), lax.iota(jnp.uint32, math.prod(shape)).reshape(shape))
    # As one complex array, since XLA would run the generator again for a second output.
    both = stored(lax.complex(*(_fraction(word, dtype) for word in words)))
    return stored((both.real, both.imag))


def _fraction(word: Array, dtype: Any) -> Array:
    return (word >> 8).astype(jnp.int32).astype(dtype) * 2.0**-24
