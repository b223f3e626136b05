"""JAX's primitives that have no public function of their own."""

import jax.numpy as jnp
from jax import Array
from jax.extend.random import threefry2x32_p


def threefry(key: tuple[Array, Array], block: tuple[Array, Array]) -> tuple[Array, Array]:
    """Threefry-2x32 of a block under a key. Each is two uint32 words, and all four broadcast together."""
    left, right = threefry2x32_p.bind(*jnp.broadcast_arrays(*key, *block))
    return left, right
