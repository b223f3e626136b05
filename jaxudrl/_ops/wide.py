"""Numbers of twice a dtype's precision, each held as the sum of two floats (Dekker 1971).

A gap of 0.1 between values of 1e8 is lost in float32, and float64 is the user's to switch on.
Every product that matters here is exact, so no result depends on a compiler's fused multiply-adds.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl._ops import arrays
from jaxudrl._tracing.target import on


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Wide:
    """The array `high + low`, where `high` is that sum rounded. Operators also take ordinary arrays."""

    high: Array
    low: Array

    @staticmethod
    def of(x: Any, dtype: Any = None) -> "Wide":
        """Floats or int32 numbers, exactly."""
        if isinstance(x, Wide):
            return x
        x = jnp.asarray(x)
        if x.dtype.kind == "i":
            return _ordered_sum((x & -256).astype(dtype), (x & 255).astype(dtype))
        high = x.astype(dtype or x.dtype)
        return Wide(high, jnp.zeros_like(high))

    def map(self, function: Any) -> "Wide":
        """Apply a function that only moves entries, such as indexing."""
        return Wide(function(self.high), function(self.low))

    def __neg__(self) -> "Wide":
        return self.map(jnp.negative)

    def __add__(self, other: Any) -> "Wide":
        return _add_any(self, Wide.of(other, self.high.dtype))

    def __sub__(self, other: Any) -> "Wide":
        return self + -other

    def __mul__(self, other: Any) -> "Wide":
        return _multiply(self, Wide.of(other, self.high.dtype))

    def __truediv__(self, other: Any) -> "Wide":
        return _divide(self, Wide.of(other, self.high.dtype))

    __radd__ = __add__
    __rmul__ = __mul__


Number: TypeAlias = Array | Wide


def rounded(x: Number) -> Array:
    """The nearest ordinary floats."""
    return x.high if isinstance(x, Wide) else x


def minimum(a: Number, b: Any) -> Number:
    """`jnp.minimum` in the precision of `a`."""
    if not isinstance(a, Wide):
        return jnp.minimum(a, b)
    b = Wide.of(b, a.high.dtype)
    first = (a.high < b.high) | ((a.high == b.high) & (a.low < b.low))
    return Wide(jnp.minimum(a.high, b.high), jnp.where(first, a.low, b.low))


def only(allowed: Array | None, x: Any) -> Any:
    """Ordinary or wide numbers, with -inf for those that are not allowed. None allows all."""
    if allowed is None:
        return x
    return (
        Wide(only(allowed, x.high), jnp.where(allowed, x.low, 0))
        if isinstance(x, Wide)
        else jnp.where(allowed, x, -jnp.inf)
    )


@jax.jit
def best_and_gaps(x: Wide) -> tuple[Wide, Array]:
    """The maximum over the first axis, and how far each entry is below it."""
    high = arrays.stored(arrays.largest(x.high))
    low = arrays.stored(arrays.largest(jnp.where(x.high == high, x.low, -jnp.inf)))
    return Wide(high, low), (high - x.high) + (low - x.low)


def _inner_on_cpu(weights: Array, values: Wide) -> Wide:
    # One term at a time: it compiles quickly, and needs no table of all products.
    def add_term(partial_sum: Wide, term: tuple[Array, Wide]) -> tuple[Wide, None]:
        return _add(partial_sum, _product(Wide.of(term[0], dtype), term[1])), None

    dtype = values.high.dtype
    zeros = jnp.zeros(jnp.broadcast_shapes(weights.shape[1:], values.high.shape[1:]), dtype)
    return lax.scan(add_term, Wide(zeros, zeros), (weights, values))[0]


@jax.jit
@on("cpu", _inner_on_cpu)
def inner(weights: Array, values: Wide) -> Wide:
    """Sum `weights * values` over the first axis, broadcasting the others. Weights may be integers."""
    values = values.map(lambda x: lax.expand_dims(x, range(1, 1 + weights.ndim - x.ndim)))
    terms = _product(Wide.of(weights, values.high.dtype), values)
    first, rest = _leading_sum(terms.high)
    second, rest = _leading_sum(rest)
    return _add(_two_sum(first, second), Wide.of((rest + terms.low).sum(0)))


def _leading_sum(terms: Array) -> tuple[Array, Array]:
    """The exact sum of the terms' leading bits, and what is left of each term."""
    # Rounded to the last bit of a number beyond their sum, terms add exactly in any order (Rump et al. 2008).
    beyond = 4 * abs(lax.stop_gradient(terms)).sum(0)
    leading = (beyond + terms) - beyond
    return leading.sum(0), terms - leading


@jax.jit
def total(weights: Array) -> Wide:
    """The sum of floats over the first axis."""
    return inner(weights, Wide.of(jnp.ones(len(weights), weights.dtype)))


def mean(weights: Array, values: Wide) -> Wide:
    """`inner` for probabilities. Rounded, they miss a sum of one, which would leak a share of any offset."""
    return inner(weights, values) / total(lax.stop_gradient(weights))


def _ordered_sum(larger: Array, smaller: Array) -> Wide:
    high = larger + smaller
    return Wide(high, smaller - (high - larger))


def _two_sum(a: Array, b: Array) -> Wide:
    # Unlike in Knuth's form, no constant is added and taken away again, which XLA would cancel.
    in_order = abs(a) >= abs(b)
    return _ordered_sum(jnp.where(in_order, a, b), jnp.where(in_order, b, a))


def _add(a: Wide, b: Wide) -> Wide:
    leading = _two_sum(a.high, b.high)
    return _ordered_sum(leading.high, leading.low + (a.low + b.low))


@jax.jit
def _add_any(a: Wide, b: Wide) -> Wide:
    """`_add` for operands that may be infinite."""
    result, plain = _add(a, b), a.high + b.high
    finite = abs(plain) < jnp.inf
    return Wide(jnp.where(finite, result.high, plain), jnp.where(finite, result.low, 0))


def _halves(x: Array) -> tuple[Array, Array]:
    """Two parts of `x` with half of its bits each."""
    kind = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(lax.stop_gradient(x), f"int{kind.bits}")
    upper = lax.bitcast_convert_type(bits & -(1 << (kind.nmant + 2) // 2), x.dtype)
    return upper, x - upper


def _product(a: Wide, b: Wide) -> Wide:
    """`a * b`, whose `high` may be off in its last bits."""
    (a1, a2), (b1, b2) = _halves(a.high), _halves(b.high)
    high = a1 * b1 + (a1 * b2 + a2 * b1)
    return Wide(high, ((((a1 * b1 - high) + a1 * b2) + a2 * b1) + a2 * b2) + (a.high * b.low + a.low * b.high))


@jax.jit
def _multiply(a: Wide, b: Wide) -> Wide:
    product = _product(a, b)
    return _ordered_sum(product.high, product.low)


@jax.jit
def _divide(a: Wide, b: Wide) -> Wide:
    first = arrays.stored(a.high / b.high)
    return _two_sum(first, _add(a, -_product(b, Wide.of(first))).high / b.high)
