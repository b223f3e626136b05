"""Primitives that are defined in JAX, by simpler ones, so that the generator needs no rule for them."""

import inspect
import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry_prng_impl as threefry

from jaxudrl._backends.cuda import scalars
from jaxudrl._backends.cuda.ir import REDUCTIONS

LONGEST_SORT = 512  # Its work is the square of that.
_LONG_SUM = 1024  # A few sums of so many terms are taken in two stages, so that every warp has a share.
_PARTIAL_SUMS = 32


def definition(eqn: Any) -> Callable[..., Any] | None:
    """A function of the equation's arguments that computes its results, if there is one."""
    name, params, shape = eqn.primitive.name, eqn.params, eqn.invars[0].aval.shape if eqn.invars else ()
    if params.get("num_streams", 1) != 1:
        return None
    if name in ("random_gamma", "random_poisson"):
        sampler = getattr(inspect.getmodule(jax.random.gamma), f"{name.removeprefix('random')}_impl_local", None)
        return partial(sampler or eqn.primitive.impl, **{k: v for k, v in params.items() if k != "out_sharding"})
    if name == "call_hi_primitive":
        return partial(eqn.primitive.to_lojax, **params)
    if name in ("sort", "top_k") and shape[params.get("dimension", params.get("axis", -1))] > LONGEST_SORT:
        return None
    if name in REDUCTIONS:
        terms = math.prod(shape[axis] for axis in params["axes"])
        return partial(_in_two_stages, eqn) if terms >= _LONG_SUM and 0 < eqn.outvars[0].aval.size < 8 else None
    if name == "dot_general":
        return partial(_product, *params["dimension_numbers"], eqn.outvars[0].aval)
    if name not in _DEFINITIONS:
        return None
    known = inspect.signature(_DEFINITIONS[name]).parameters
    return partial(_DEFINITIONS[name], **{key: value for key, value in params.items() if key in known})


def _product(summed: Any, paired: Any, result: Any, *factors: Array) -> Array:
    """Both factors spread over the result's axes and the summed ones."""
    shape = (*result.shape, *(factors[0].shape[axis] for axis in summed[0]))
    spread, place = [], len(paired[0])
    for x, its_summed, its_paired in zip(factors, summed, paired, strict=True):
        free = [axis for axis in range(x.ndim) if axis not in (*its_summed, *its_paired)]
        places = [*range(len(its_paired)), *range(place, place + len(free)), *range(result.ndim, len(shape))]
        ordered = lax.convert_element_type(x, result.dtype).transpose(*its_paired, *free, *its_summed)
        spread.append(lax.broadcast_in_dim(ordered, shape, places))
        place += len(free)
    axes = range(result.ndim, len(shape))
    return (
        lax.reduce_or(spread[0] & spread[1], axes) if result.dtype == bool else lax.reduce_sum(lax.mul(*spread), axes)
    )


def _in_two_stages(eqn: Any, x: Array) -> Array:
    axes, result = eqn.params["axes"], eqn.outvars[0].aval
    rows = jnp.moveaxis(x, axes, range(-len(axes), 0)).reshape(result.size, -1)
    neutral = scalars.neutral(REDUCTIONS[eqn.primitive.name], x.dtype)
    rows = lax.pad(rows, neutral, [(0, 0, 0), (0, -rows.shape[1] % _PARTIAL_SUMS, 0)])
    partial_sums = eqn.primitive.bind(rows.reshape(result.size, _PARTIAL_SUMS, -1), **eqn.params | {"axes": (2,)})
    return eqn.primitive.bind(partial_sums, **eqn.params | {"axes": (1,)}).reshape(result.shape)


def _position_of(extreme: Callable[..., Array], x: Array, axes: tuple[int], index_dtype: Any) -> Array:
    """The first place of the extreme value. NaN is the most extreme."""
    (axis,), count = axes, x.shape[axes[0]]
    found = x if x.dtype == bool and extreme is jnp.max else (x == extreme(x, axis, keepdims=True)) | (x != x)
    first = jnp.where(found, lax.broadcasted_iota(np.int32, x.shape, axis), np.int32(count)).min(axis)
    return jnp.where(first < count, first, 0).astype(index_dtype)


def _ordinal(x: Array) -> Array:
    """Integers in the total order of floats, where -0 is under 0 and NaN beyond infinity."""
    if x.dtype.kind != "f":
        return x
    bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _arranged(keys: list[Array], operands: list[Array], axis: int) -> list[Array]:
    """A stable sort in which each element counts those that come before it, and so needs no barrier."""
    keys = [jnp.moveaxis(key, axis, -1) for key in keys]
    shape, count = keys[0].shape, keys[0].shape[-1]

    def decided_first(before: Array, key: Array) -> Array:
        other, own = key[..., None, :], key[..., None]
        return (other < own) | ((other == own) & before)

    places = lax.iota(np.int32, count)
    rank = reduce(decided_first, keys[::-1], places < places[:, None]).sum(-1, dtype=np.int32)
    target = (rank.reshape(-1, count) + count * lax.iota(np.int32, math.prod(shape[:-1]))[:, None]).ravel()

    def moved(x: Array) -> Array:
        flat = jnp.moveaxis(x, axis, -1).ravel()
        return jnp.moveaxis(flat.at[target].set(flat, unique_indices=True).reshape(shape), -1, axis)

    return list(map(moved, operands)) if keys[0].size else operands


def _sort(*operands: Array, dimension: int, num_keys: int) -> list[Array]:
    def standard(x: Array) -> Array:
        """To `lax.sort`, both zeros are equal, and so are all NaNs."""
        return jnp.where(x == 0, 0, jnp.where(x != x, np.nan, x)) if x.dtype.kind == "f" else x

    return _arranged([_ordinal(standard(key)) for key in operands[:num_keys]], list(operands), dimension)


def _top_k(x: Array, k: int, axis: int = -1) -> list[Array]:
    places = lax.broadcasted_iota(np.int32, x.shape, axis % x.ndim)
    return [lax.slice_in_dim(y, 0, k, axis=axis) for y in _arranged([~_ordinal(x)], [x, places], axis)]


def _tile(x: Array, reps: tuple[int, ...]) -> Array:
    pairs = list(zip(reps, x.shape, strict=True))
    repeated = lax.broadcast_in_dim(x, [n for pair in pairs for n in pair], range(1, 2 * x.ndim, 2))
    return repeated.reshape([times * n for times, n in pairs])


def _split(x: Array, sizes: tuple[int, ...], axis: int) -> list[Array]:
    return [lax.slice_in_dim(x, int(a), int(b), axis=axis) for a, b in pairwise(accumulate(sizes, initial=0))]


def _for_each_key(function: Callable[..., Array], keys: Array, *args: Array) -> Array:
    """Apply one of the generator's own functions, which take the two words of one key."""
    shape = jnp.broadcast_shapes(keys.shape, *(x.shape for x in args))
    for _ in shape:
        function = jax.vmap(function)
    return function(
        jnp.broadcast_to(jax.random.key_data(keys), (*shape, 2)), *(jnp.broadcast_to(x, shape) for x in args)
    )


def _as_keys(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _counters(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The high and low words of each element's flat index."""
    return jnp.zeros(shape, np.uint32), lax.iota(np.uint32, math.prod(shape)).reshape(shape)


_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "argmax": partial(_position_of, jnp.max),
    "argmin": partial(_position_of, jnp.min),
    "sort": _sort,
    "top_k": _top_k,
    "lt_to": lambda x, y: _ordinal(x) < _ordinal(y),
    "le_to": lambda x, y: _ordinal(x) <= _ordinal(y),
    "eq_to": lambda x, y: _ordinal(x) == _ordinal(y),
    "tile": _tile,
    "split": _split,
    "stack": lambda *xs, axis: lax.concatenate([lax.expand_dims(x, [axis]) for x in xs], axis),
    "unstack": lambda x, axis: [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])],
    "random_seed": lambda seeds: _as_keys(jnp.vectorize(threefry.seed, signature="()->(n)")(seeds)),
    "random_split": lambda keys, shape: _as_keys(_for_each_key(lambda key: threefry.split(key, shape), keys)),
    "random_fold_in": lambda keys, numbers: _as_keys(_for_each_key(threefry.fold_in, keys, numbers)),
    "random_bits": lambda keys, bit_width, shape: _for_each_key(
        lambda x: threefry.random_bits(x, bit_width, shape), keys
    ),
    "iota_2x32_shape": _counters,
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "square": lambda x: lax.mul(x, x),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "logistic": lambda x: 1 / (1 + jnp.exp(-x)),
}
