"""Dirichlet rows that depend on a seed alone.

`jax.random.dirichlet` changes its draw with JAX's precision and generator settings, and takes some
200 bytes for each entry. This makes its default float32 draw from `fold_in` alone, which no setting
changes, and a few rows at a time.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl._ops.keys import fold_in

_ENTRIES_AT_ONCE = 2**14


@partial(jax.jit, static_argnums=(2, 3))
def dirichlet_rows(seed: Any, concentration: Any, rows: int, length: int) -> Array:
    """`[rows, length]` float32 probabilities."""
    key = jax.random.wrap_key_data(jnp.array([0, seed], jnp.uint32), impl="threefry2x32")
    shape = jnp.clip(concentration, 1e-30, 1e30).astype(jnp.float32)

    def block(first: Any) -> Array:
        entries = first * length + jnp.arange(at_once * length, dtype=jnp.uint32)
        drawn = jax.vmap(lambda entry: _log_gamma(fold_in(key, entry), shape))(entries)
        return jax.nn.softmax(drawn.reshape(at_once, length))

    blocks = math.ceil(rows / max(1, _ENTRIES_AT_ONCE // length))
    at_once = math.ceil(rows / blocks)
    if blocks == 1:
        return block(0)
    return lax.map(block, at_once * jnp.arange(blocks, dtype=jnp.uint32)).reshape(-1, length)[:rows]


@jax.custom_jvp
def _log_gamma(key: Array, shape: Array) -> Array:
    """The logarithm of a gamma variate, by Marsaglia and Tsang's rejection method."""
    d = jnp.where(shape < 1, shape + 1, shape) - 1 / 3
    c = (1 / 3) / jnp.sqrt(d)

    def normal(so_far: tuple[Array, Any]) -> tuple[Array, Any]:
        key, for_x = _split(so_far[0], 2)
        return key, _normal(for_x)

    def propose(so_far: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
        key, for_x, for_u = _split(so_far[0], 3)
        _, x = lax.while_loop(lambda drawn: 1 + drawn[1] * c <= 0, normal, (for_x, np.float32(-np.inf)))
        square, v, u = x * x, (1 + x * c) ** 3, _uniform(for_u)
        rejected = (u >= 1 - 0.0331 * (square * square)) & (jnp.log(u) >= square / 2 + d * (1 - v + jnp.log(v)))
        return key, v, rejected

    key, for_power = _split(key, 2)
    _, v, _ = lax.while_loop(lambda so_far: so_far[2], propose, (key, np.float32(1), np.True_))
    # A shape under one is drawn as shape + 1, times a power of a uniform number.
    return jnp.log(d) + jnp.log(v) + jnp.where(shape < 1, jnp.log1p(-_uniform(for_power)) * (1 / shape), 0)


@_log_gamma.defjvp
def _log_gamma_tangent(arguments: tuple[Array, Array], tangents: tuple[Any, Array]) -> tuple[Array, Array]:
    drawn = _log_gamma(*arguments)
    variate = jnp.maximum(jnp.exp(drawn), np.finfo(np.float32).tiny)
    return drawn, lax.random_gamma_grad(arguments[1], variate) / variate * tangents[1]


def _split(key: Array, count: int) -> Array:
    return jax.vmap(partial(fold_in, key))(jnp.arange(count, dtype=jnp.uint32))


def _uniform(key: Array) -> Array:
    left, right = jax.random.key_data(fold_in(key, 0))
    return ((left ^ right) >> 9).astype(jnp.float32) * 2.0**-23


def _normal(key: Array) -> Array:
    return np.float32(np.sqrt(2)) * lax.erf_inv(2 * _uniform(key) + np.float32(2.0**-24 - 1))
