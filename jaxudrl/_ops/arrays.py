"""Basic operations of the hot loops: each one's plain definition, and where it has one, its form on a CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl._backends.cpu import forms, lanes
from jaxudrl._backends.cpu.forms import Arrays, entry as entry, rows as rows
from jaxudrl._tracing.target import on

# GPUs would otherwise multiply float32 in TF32.
einsum = partial(jnp.einsum, precision=lax.Precision.HIGHEST)


@on("cpu", forms.stored)
def stored(x: Arrays) -> Arrays:
    """`x`, which has several users and is worth computing once."""
    return x


stored_flat = on("cpu", jax.jit(forms.stored_flat))(stored)
stored_alone = on("cpu", forms.stored_alone)(stored)


@on("cpu", forms.total)
def total(x: Array, axis: int = 0) -> Array:
    """Sum over one axis."""
    return x.sum(axis, dtype=x.dtype)


@on("cpu", forms.largest)
def largest(x: Array, axis: int = 0) -> Array:
    """Maximum over one axis."""
    return x.max(axis)


@on("cpu", forms.inner)
def inner(weights: Array, values: Array) -> Array:
    """Sum `weights * values` over the first axis, broadcasting the others. Weights may be integers."""
    ndim = max(weights.ndim, values.ndim)
    weights, values = (lax.expand_dims(x, range(1, 1 + ndim - x.ndim)) for x in (weights, values))
    return total(weights.astype(values.dtype) * values)


@on("cpu", forms.inner_rows)
def inner_rows(weights: Array, table: Array, index: Array) -> Array:
    """`inner` with the rows of a table."""
    return inner(weights, rows(table, index))


@on("cpu", forms.lookup)
def lookup(table: Array, index: Array) -> Array:
    """Entries of `table` at flat indices known to be in range."""
    return rows(table.reshape(-1), index)


@on("cpu", forms.tally)
def tally(table: Array, index: Array, amount: Array | int = 1) -> Array:
    """Add to an integer table at flat indices known to be in range, which may repeat."""
    places = table.ravel().at[index]
    amount = jnp.asarray(amount, table.dtype)
    return places.add(amount, mode="promise_in_bounds", wrap_negative_indices=False).reshape(table.shape)


@on("cpu", lanes.vmap)
def for_each(function: Callable[..., Any], *args: Any) -> Any:
    """Apply a function along the first axis of its arguments."""
    return jax.vmap(function)(*args)


def within(x: Array, span: range, axis: int = 0) -> Array:
    """The entries in a range of one axis."""
    return lax.slice_in_dim(x, span.start, span.stop, axis=axis)


def trailing(x: Array, ndim: int) -> Array:
    """Append axes of length one until `x` has `ndim` axes."""
    return lax.expand_dims(x, range(x.ndim, ndim))


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, with zero where the denominator is zero and a finite gradient there."""
    positive = denominator > 0
    return jnp.where(positive, numerator / jnp.where(positive, denominator, 1), 0)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def normalise(weights: Array, axis: int) -> Array:
    """Scale `weights` to sum to one along `axis`; uniform where they are all zero."""
    mass = stored_alone(jnp.expand_dims(total(weights, axis), axis))
    # With no select on the rows' own entries, it vectorises even if they are short and come last.
    filling, mass = stored_alone(((mass == 0).astype(weights.dtype), jnp.where(mass == 0, weights.shape[axis], mass)))
    return stored_alone((weights + filling) / mass)


@normalise.defjvp
def _normalise_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The automatic rule divides by mass², which overflows in float32 for a mass under 1e-19.
    (weights,), (change,) = primals, tangents
    shares = normalise(weights, axis)
    inverse = ratio(jnp.ones((), weights.dtype), weights.sum(axis, keepdims=True))
    return shares, (change - shares * change.sum(axis, keepdims=True)) * inverse


def keep_positive(x: Array) -> Array:
    """Lift tiny positive probabilities to a floor at which their products cannot flush to zero."""
    floor = float(jnp.finfo(x.dtype).tiny) ** 0.4
    return jnp.where((x > 0) & (x < floor), floor, x)


class RunningSum(NamedTuple):
    """A compensated (Kahan) sum, whose error does not grow with the number of terms."""

    value: Array
    excess: Array

    @staticmethod
    def zeros(shape: tuple[int, ...], dtype: Any) -> "RunningSum":
        return RunningSum(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype))

    @jax.jit
    def add(self, term: Array) -> "RunningSum":
        corrected = term - self.excess
        value = self.value + corrected
        return RunningSum(value, (value - self.value) - corrected)

    @jax.jit
    def mean(self, terms: Array, if_none: Array) -> Array:
        return jnp.where(terms > 0, self.value / jnp.maximum(terms, 1).astype(self.value.dtype), if_none)
