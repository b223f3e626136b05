"""Normal and Dirichlet draws. Each number depends on the key and on its own place alone."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxudrl._ops.arrays import largest, stored, total
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.keys import fold_in, uniform_pair, uniform_pair_at
from jaxudrl._tracing.target import on

# The single-precision polynomials of Giles (2010), which XLA uses too.
_CENTRE = """2.81022636e-08 3.43273939e-07 -3.5233877e-06 -4.39150654e-06 0.00021858087 -0.00125372503 -0.00417768164
0.246640727 1.50140941"""
_TAILS = """-0.000200214257 0.000100950558 0.00134934322 -0.00367342844 0.00573950773 -0.0076224613 0.00943887047
1.00167406 2.83297682"""


def _erf_inv_on_cpu(x: Array) -> Array:
    if x.dtype != jnp.float32:
        return lax.erf_inv(x)

    def polynomial(coefficients: str, at: Array) -> Any:
        terms: list[Any] = [float(c) for c in coefficients.split()]
        return reduce(lambda value, c: value * at + c, terms)

    # XLA's own takes log1p, which costs several times as much here.
    w = stored(-jnp.log((1 - x) * (1 + x)))
    return x * jnp.where(w < 5, polynomial(_CENTRE, w - 2.5), polynomial(_TAILS, jnp.sqrt(abs(w)) - 3))


_erf_inv = on("cpu", _erf_inv_on_cpu)(lax.erf_inv)


def _as_normal(uniform: Array) -> Array:
    # Half a step of the uniform numbers makes their range symmetric and open.
    return math.sqrt(2) * _erf_inv((2 * uniform - 1) + float(jnp.finfo(uniform.dtype).epsneg))


def _as_exponential(uniform: Array) -> Array:
    """Positive and finite."""
    return -jnp.log(jnp.maximum(uniform, float(jnp.finfo(uniform.dtype).epsneg) / 2))


def _in_halves(transform: Callable[[Array], Array], key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """A function of uniform numbers, two of which come from each block of the generator."""
    size = math.prod(shape)
    halves = stored(tuple(map(transform, uniform_pair(key, (-(-size // 2),), dtype))))
    return stored(jnp.concatenate(halves))[:size].reshape(shape)


@partial(jax.jit, static_argnums=(1, 2))
def normal(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Standard normal numbers."""
    return _in_halves(_as_normal, key, shape, dtype)


def _gamma(key: Array, counts: Array, places: Array, size: int, dtype: Any) -> Array:
    """`Gamma(1 + counts)` where they are positive, by the rejection method of Marsaglia and Tsang (2000)."""
    d, places = stored((counts.astype(dtype).ravel() + 2 / 3, places.ravel()))
    c = stored(1 / jnp.sqrt(9 * d))

    # The loop holds minus the draws, so that the largest is zero while any is missing.
    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        number, negated = carry
        first, second = uniform_pair_at(fold_in(key, number), places, size, dtype)
        t, exponential = stored((c * _as_normal(first), _as_exponential(second)))
        margin = stored(jnp.where(t > -1, exponential - 3 * d * _log_remainder(t), 0))
        return number + 1, stored(jnp.where(negated < 0, negated, jnp.where(margin > 0, -d * (1 + t) ** 3, 0)))

    def any_missing(carry: tuple[Array, Array]) -> Array:
        return largest(stored(largest(carry[1].reshape(counts.shape)))) == 0

    first = jnp.int32(1), jnp.where(counts == 0, -1, 0).astype(dtype).ravel()
    return -lax.while_loop(any_missing, attempt, first)[1].reshape(counts.shape)


def _log_remainder(t: Array) -> Array:
    """`t - t²/2 + t³/3 - ln(1 + t)`. For large counts t is small, and the terms would cancel."""
    series = t**4 * (1 / 4 - t * (1 / 5 - t * (1 / 6 - t * (1 / 7 - t / 8))))
    small = abs(t) < float(jnp.finfo(t.dtype).eps) ** (1 / 8)
    return jnp.where(small, series, t * (1 - t * (1 / 2 - t / 3)) - stored(jnp.log(jnp.maximum(1 + t, 1e-30))))


@partial(jax.jit, static_argnames="dtype")
def dirichlet(key: Array, counts: Kernel, dtype: Any) -> Array:
    """Rows `[S', A, S]` from `Dirichlet(1 + counts)` over all states, the same however the counts are stored."""
    _, A, S = counts.weights.shape
    pairs, states = jnp.arange(A * S, dtype=jnp.int32), jnp.arange(S, dtype=jnp.int32)[:, None]
    seen, everywhere = counts.weights.reshape(-1, A * S), states * (A * S) + pairs
    weights = _in_halves(_as_exponential, fold_in(key, 0), everywhere.shape, dtype)
    if counts.successors is None:
        weights = jnp.where(seen > 0, _gamma(key, seen, everywhere, everywhere.size, dtype), weights)
    else:
        listed = jnp.broadcast_to(counts.successors, counts.weights.shape).reshape(seen.shape)
        drawn = _gamma(key, seen, listed * (A * S) + pairs, everywhere.size, dtype)
        for state, count, gamma in zip(listed, seen, drawn, strict=True):
            weights = jnp.where((state == states) & (count > 0), gamma, weights)
    weights = stored(weights)
    return stored(weights * stored(1 / total(weights))).reshape(S, A, S)


def dirichlet_expectation(key: Array, counts: Kernel, dtype: Any) -> Partial:
    """The function from `[S']` values to their `[A, S]` means under one draw of `dirichlet`."""
    rows = dirichlet(key, counts, dtype)
    return Partial(Kernel.expect, Kernel(rows, padded=rows.reshape(len(rows), -1)))
