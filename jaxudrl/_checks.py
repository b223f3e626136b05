"""Validation of users' arguments, and the library's limits.

A concrete value is checked at once. A traced one is reported to the open survey, so that `sweep`
can check its whole grid, and becomes NaN where it is invalid, so that it never passes for a result.
"""

import math
from collections.abc import Callable, Collection
from contextvars import ContextVar
from functools import partial, wraps
from numbers import Integral
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

MAX_STATES = 8192
MAX_ACTIONS = 4096
MAX_HORIZON = 10_000
MAX_ENTRIES = 2**28  # Of any one table: 1 GiB in float32.
MAX_COUNT = 2**31 - 1

Real = float | Array
Check = TypeVar("Check", bound=Callable[..., Any])

listener: ContextVar[Callable[[Array], None] | None] = ContextVar("listener", default=None)  # Of traced conditions.


def is_traced(value: Any) -> bool:
    """Whether any leaf of `value` is hidden by a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def constant(array: Any) -> Array:
    """Move a host array to the device. Unlike `jnp.asarray`, it stays concrete inside a trace."""
    if is_traced(array):
        return array
    with jax.ensure_compile_time_eval():
        return jax.device_put(array)


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any value is traced, else NumPy, whose results stay concrete inside a trace."""
    return jnp if is_traced(values) else np


def size(name: str, shape: tuple[int, ...]) -> None:
    """Refuse a table that is too large, before it is allocated."""
    if math.prod(shape) > MAX_ENTRIES:
        raise ValueError(
            f"{name} would have shape {list(shape)}, {math.prod(shape):,} entries; the limit is "
            f"{MAX_ENTRIES:,}. Use a smaller problem."
        )


def problem_size(states: int, actions: int) -> None:
    """Refuse an MDP past the limits, before its kernel is allocated."""
    whole("the number of states", states, 1, MAX_STATES)
    whole("the number of actions", actions, 1, MAX_ACTIONS)
    size("transition", (states, actions, states))


def whole(name: str, value: Any, low: int = 1, high: int = MAX_COUNT) -> int:
    """A concrete integer from `low` to `high`."""
    if is_traced(value):
        raise ValueError(
            f"{name} sets a size, so it cannot be traced. In a sweep, write its axis with "
            "integers (100, not 100.0), which compiles once per value."
        )
    if isinstance(value, np.ndarray | Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError(f"{name} must be an integer, not {value!r}.")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} is {int(value):,}; it must be from {low:,} to {high:,}.")
    return int(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of a few names."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"Unknown {name} {value!r}. Choose from: {', '.join(options)}.")
    return value


def flag(name: str, value: Any) -> bool:
    """True or False. Text is refused, since "no" would count as true."""
    if is_traced(value) or np.ndim(value) or np.asarray(value).dtype.kind not in "biu" or value not in (0, 1):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def numbers(name: str, value: Any) -> Any:
    """`value` as a NumPy array of real numbers, or as a JAX array if it is traced."""
    try:
        array = namespace(value).asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if not (array.dtype.kind in "biu" or jnp.issubdtype(array.dtype, jnp.floating)):
        shown = repr(value) if array.ndim == 0 else f"an array of {array.dtype}"
        raise ValueError(f"{name} must hold real numbers, not {shown}.")
    return array


def float_type(array: Any) -> np.dtype:
    """The dtype to compute in: the caller's own, at least float32, as far as JAX has it enabled."""
    narrow = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize <= 4
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float32 if narrow else np.float64))


def shape(name: str, array: Any, **allowed: tuple[int, ...]) -> None:
    """One of the `allowed` shapes, each named by its axis letters."""
    if array.shape not in allowed.values():
        options = " or ".join(f"[{', '.join(axes)}] = {list(dims)}" for axes, dims in allowed.items())
        swapped = any(sorted(array.shape) == sorted(dims) for dims in allowed.values())
        hint = " Its axes look swapped: transpose it." if swapped else ""
        raise ValueError(f"{name} has shape {list(array.shape)}; it must be {options}.{hint}")


def entries(name: str, array: Any, valid: Any, rule: str) -> Any:
    """Return `array` if every entry is `valid`; else name the first that is not, and the `rule`."""
    if is_traced(valid):
        if listen := listener.get():
            listen(valid)
        return jnp.where(valid, array, jnp.nan) if array.dtype.kind == "f" else array
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), valid.shape)
        place = f"[{', '.join(map(str, index))}]" if index else ""
        raise ValueError(f"{name}{place} is {array[index]:.7g}; {rule}.")
    return array


def _traced_once(check: Check) -> Check:
    """On a traced value, a check becomes one cached call. Every call of `sweep` traces its builder anew."""

    @partial(jax.jit, static_argnums=(1, 2, 3))
    def traced_check(value: Array, name: str, args: tuple[Any, ...], keywords: tuple[Any, ...]) -> tuple[Array, Array]:
        conditions: list[Array] = []
        token = listener.set(conditions.append)
        try:
            return check(name, value, *args, **dict(keywords)), jnp.stack([x.all() for x in conditions]).all()
        finally:
            listener.reset(token)

    @wraps(check)
    def call(name: str, value: Any, *args: Any, **keywords: Any) -> Any:
        if not is_traced(value):
            return check(name, value, *args, **keywords)
        checked, valid = traced_check(numbers(name, value), name, args, tuple(keywords.items()))
        if listen := listener.get():
            listen(valid)
        return checked

    return cast(Check, call)


@jax.jit
def _without_nan(arrays: list[Array]) -> Array:
    return ~jnp.stack([jnp.isnan(x).any() for x in arrays]).any()


def validity(*inputs: Any) -> Any:
    """Whether no traced input holds the NaN that a failed check leaves. True if nothing is traced."""
    traced = [x for x in jax.tree.leaves(inputs) if is_traced(x) and jnp.issubdtype(x.dtype, jnp.floating)]
    return _without_nan(traced) if traced else True


def voided(results: Any, valid: Any) -> Any:
    """The results, with NaN for every float unless `valid`. Comparisons and draws would otherwise swallow a NaN."""
    if valid is True:
        return results
    return jax.tree.map(lambda x: jnp.where(valid, x, jnp.nan) if x.dtype.kind == "f" else x, results)


@_traced_once
def finite(name: str, value: Any, dtype: Any = None) -> Any:
    """A new array of finite floats."""
    array = numbers(name, value)
    with np.errstate(over="ignore"):
        array = array.astype(dtype or float_type(array))
    return entries(name, array, namespace(array).isfinite(array), f"it must be a finite {array.dtype} number")


@_traced_once
def real(name: str, value: Any, low: float = 0, high: float = np.inf, *, strict: bool = False) -> Any:
    """A finite scalar from `low` to `high`, which `strict` excludes. It may be traced."""
    array = numbers(name, value)
    if array.ndim:
        raise ValueError(
            f"{name} must be one number, not an array of shape {list(array.shape)}. "
            "To try several, make it an axis of a sweep."
        )
    if is_traced(array):
        array = array * 1.0  # An integer could not become NaN.
    inside = (array > low) & (array < high) if strict else (array >= low) & (array <= high)
    rule = f"it must be in {'(' if strict else '['}{low:g}, {high:g}{')' if strict or high == np.inf else ']'}"
    array = entries(name, array, inside & (abs(array) < np.inf), rule)
    return array if is_traced(array) else float(array)


def indices(name: str, value: Any, count: int, noun: str) -> Any:
    """An int32 array whose entries number `count` things from zero."""
    array = numbers(name, value)
    rule = f"{noun} are numbered 0 to {count - 1}"
    entries(name, array, (array >= 0) & (array < count), rule)
    entries(name, array, array % 1 == 0, f"{noun} are whole numbers")
    return array.astype(np.int32)


def sum_tolerance(nonzero: Any) -> Any:
    """How far from one a row may sum: what typing each entry to four decimals can cause."""
    return (1e-4 * nonzero).clip(max=5e-3)


@_traced_once
def distributions(name: str, value: Any, dtype: Any = None, hint: str = "") -> Array:
    """Probabilities that sum to one over the last axis, renormalised if they nearly do."""
    array = finite(name, value, dtype)
    xp, eps = namespace(array), np.finfo(array.dtype).eps
    # A remainder such as 1 - 0.9 - 0.1 may round to just under zero.
    array = entries(name, array, array >= -2 * eps, "a probability cannot be negative")
    if xp is np:  # In place, since the array may be a large kernel.
        array[array < 0] = 0
    else:
        array = xp.where(array < 0, 0, array)
    sums = array.sum(-1, dtype=np.float64 if xp is np else None)
    valid = abs(sums - 1) <= sum_tolerance((array > 0).sum(-1))
    sums = entries(f"The sum of {name}", sums, valid, f"probabilities must sum to 1{hint}")
    # Rows that are already normalised keep their bits: saving loses nothing, and the order of the sum has no say.
    one = 1 if xp is np else 1 + (sums - jax.lax.stop_gradient(sums))
    sums = xp.where(abs(sums - 1) <= 4 * eps, one, sums)
    array /= sums[..., None].astype(array.dtype)
    return constant(array)


def arms(outcomes: Any) -> Array:
    """A bandit's `[arms, outcomes]` probabilities."""
    table = numbers("outcomes", outcomes)
    if table.ndim != 2:
        raise ValueError(f"outcomes has shape {list(table.shape)}; it must be [arms, outcomes].")
    return distributions("outcomes", table)
