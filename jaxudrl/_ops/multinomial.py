"""Binomial and multinomial draws whose cost and accuracy do not depend on the number of trials.

`jax.random.binomial` subtracts numbers as large as the count, so in float32 its variance is wrong
for large counts. Here everything is relative to the mode.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl._ops.arrays import ratio
from jaxudrl._ops.keys import fold_in, uniform

_SMALL_MEAN = 10  # The rejection method holds from this mean on.
_SMALL_TERMS = 48  # With a smaller mean, a larger count has probability under 1e-17.


def _by_inversion(u: Array, trials: Array, p: Array) -> Array:
    odds = p / (1 - p)

    def add_term(k: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, left, mass = carry
        after = mass * odds * jnp.maximum(trials - k, 0) / (k + 1).astype(p.dtype)
        # Rounding may leave a little of u over when the tail is spent.
        more = (left >= mass) & (after > jnp.finfo(p.dtype).eps / 16)
        return count + more, left - mass, after

    first = (jnp.zeros(p.shape, jnp.int32), u, jnp.exp(trials * jnp.log1p(-p)))
    return lax.fori_loop(jnp.int32(0), jnp.int32(_SMALL_TERMS), add_term, first)[0]


def _log_factorial_step(start: Array, distance: Array) -> Array:
    """`lgamma(start + distance) - lgamma(start) - distance * (log(start) - 1)`, by Stirling."""

    def tail(x: Array) -> Array:
        inverse = 1 / x
        series = (1 / 12 - (1 / 360 - inverse**2 / 1260) * inverse**2) * inverse
        return jnp.where(x == 1, 0.0810614667953273, jnp.where(x == 2, 0.0413406959554093, series))

    end = start + distance
    return (end - 0.5) * jnp.log1p(distance / start) + tail(end) - tail(start)


def _by_rejection(key: Array, trials: Array, p: Array, wanted: Array, any_length: bool) -> Array:
    """Transformed rejection (Hörmann 1993, BTRS), for `p <= 1/2` and a mean of at least ten."""
    mode = jnp.floor((trials + 1) * p)
    spread = jnp.sqrt(trials * p * (1 - p))
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p
    centre = trials * p - mode + 0.5
    height = (2.83 + 5.1 / b) * spread
    slope = jnp.log1p(((trials + 2) * p - (mode + 1)) / ((1 - p) * (mode + 1)))

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, offset, pending = carry
        if any_length:
            u, v = (uniform(fold_in(key, 2 * number + which), p.shape, p.dtype) for which in (0, 1))
        else:
            u, v = uniform(fold_in(key, number), (2, *p.shape), p.dtype)
        edge = 0.5 - abs(u - 0.5)
        distance = jnp.floor((2 * a / edge + b) * (u - 0.5) + centre)
        log_ratio = (
            distance * slope
            - _log_factorial_step(mode + 1, distance)
            - _log_factorial_step(trials - mode + 1, -distance)
        )
        inside = (distance >= -mode) & (distance <= trials - mode)
        accepted = inside & (jnp.log(v * height / (a / edge**2 + b)) <= log_ratio)
        return number + 1, jnp.where(pending, distance, offset), pending & ~accepted

    _, offset, _ = lax.while_loop(lambda carry: carry[2].any(), attempt, (jnp.int32(0), jnp.zeros_like(p), wanted))
    return mode.astype(jnp.int32) + offset.astype(jnp.int32)


@partial(jax.jit, static_argnames="any_length")
def binomial(key: Array, trials: Array, success: Array, failure: Array, any_length: bool = False) -> Array:
    """Successes in int32 `trials`, at odds `success : failure`. All three have the same shape."""
    success, failure = lax.stop_gradient((success, failure))
    p = ratio(jnp.minimum(success, failure), success + failure)
    n = trials.astype(p.dtype)
    large = n * p >= _SMALL_MEAN
    rare = jnp.where(
        large,
        _by_rejection(fold_in(key, 0), n, p, large, any_length),
        _by_inversion(uniform(fold_in(key, 1), p.shape, p.dtype), n, p),
    )
    return jnp.where(success <= failure, rare, trials - rare)


@partial(jax.jit, static_argnames="any_length")
def multinomial(key: Array, trials: Array | int, weights: Array, any_length: bool = False) -> Array:
    """Share `trials` among the outcomes on the first axis of `weights`, in proportion to them.

    With `any_length`, further outcomes of weight zero at the end change no draw.
    """
    outcomes, *batch = weights.shape
    depth = (outcomes - 1).bit_length()
    nodes = 1 << depth
    level = jnp.pad(weights, [(0, nodes - outcomes)] + [(0, 0)] * len(batch))
    counts = jnp.zeros(level.shape, jnp.int32).at[0].set(trials)
    if not depth:
        return counts

    # A binary tree, with every level padded to one width so that one binomial is compiled.
    splits = []
    for _ in range(depth):
        pairs = level.reshape(nodes // 2, 2, *batch)
        splits.append(pairs)
        level = jnp.concatenate([pairs[:, 0] + pairs[:, 1], jnp.zeros_like(pairs[:, 0])])

    def divide(counts: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        number, pairs = inputs
        parents = counts[: nodes // 2]
        left = binomial(fold_in(key, number), parents, pairs[:, 0], pairs[:, 1], any_length)
        return jnp.stack([left, parents - left], 1).reshape(counts.shape), None

    return lax.scan(divide, counts, (jnp.arange(depth), jnp.stack(splits)), reverse=True)[0][:outcomes]
