"""Which actions of a command extension are optimal, as far as the rounding of its kernel lets anyone tell.

Comparing float values `Q*` would not do. They lose a chance of failure under 1e-7, flush to zero under
1e-38, and drift by a rounding error at each step of a long horizon. So this backward induction

- holds a value as a sum of two floats times a power of two, which has twice the digits and no smallest number;
- sums only how far each successor's value lies from the state's own, so that equal values stay equal;
- carries a bound on what rounding the kernel's entries does to each value, and calls a gap real beyond that.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import largest, rows, stored
from jaxudrl._ops.kernel import Kernel
from jaxudrl._tracing import survey

_LEAD = 40  # Values are held near 2^40, so that the smallest probability times their last digit is still a float.
_NOTHING = np.int32(-(2**30))  # The exponent of zero.
_FINEST = 4 * float(np.finfo(np.float64).eps)  # A smaller share of V* is a tie in either dtype, so that they agree.
_ENTRIES_AT_ONCE = 2**20


class _Values(NamedTuple):
    """V* is `(high + low) * 2**exponent`, give or take `error` in the same unit. Each is `[S, G]`."""

    high: Array
    low: Array
    error: Array
    exponent: Array


def by_state(kernel: Kernel, transition: Array) -> Kernel:
    """The same kernel with one list of successors for all of a state's actions."""
    support = None if kernel.successors is None or kernel.successors.shape[-2] == 1 else survey.support(transition)
    if support is None:
        return Kernel(kernel.weights, kernel.successors)
    (*steps, S, A, _), possible = support.shape, support.any(-2)
    listed = np.argsort(~possible, kind="stable")[..., : possible.sum(-1).max()]
    successors = listed.swapaxes(-1, -2)[..., None, :].astype(np.int32)
    step = [np.arange(H).reshape(H, 1, 1, 1) for H in steps]
    weights = checks.numbers("transition", transition)[*step, np.arange(S), np.arange(A)[:, None], successors]
    return Kernel(checks.constant(weights), checks.constant(successors))


def suboptimal(kernel: Kernel, goal_map: Array, goals: int, horizon: int) -> Array:
    """Whether each action is worse than the best, `[time, A, S, G]`, in the last steps of a kernel from `by_state`."""
    kernel = kernel._replace(weights=lax.stop_gradient(kernel.weights))
    steps = jnp.arange(len(kernel.weights) - horizon, len(kernel.weights)) if kernel.per_step else None
    entries = kernel.n_slots * kernel.n_actions * kernel.n_states
    if horizon == 1 and goals * entries <= _ENTRIES_AT_ONCE:  # Values are 0 or 1: far less to compile.
        kernel = kernel.at(len(kernel.weights) - 1)
        fulfils = (goal_map[:, None] == jnp.arange(goals)).astype(kernel.weights.dtype) * 2.0**_LEAD
        return _compare(kernel.weights[..., None], _after(kernel, fulfils))[0][None]
    blocks = -(-goals // max(_ENTRIES_AT_ONCE // entries, 1))

    def of_goals(some: Array) -> Array:
        fulfils = goal_map[:, None] == some
        high = fulfils.astype(kernel.weights.dtype) * 2.0**_LEAD
        last = _Values(high, jnp.zeros_like(high), jnp.zeros_like(high), jnp.where(fulfils, 0, _NOTHING))
        return lax.scan(lambda values, step: _back(kernel.at(step), values), last, steps, horizon, reverse=True)[1]

    if blocks == 1:
        return of_goals(jnp.arange(goals))
    found = lax.map(of_goals, jnp.arange(goals + -goals % blocks).reshape(blocks, -1))
    return jnp.moveaxis(found, 0, 3).reshape(*found.shape[1:4], -1)[..., :goals]


def _back(kernel: Kernel, values: _Values) -> tuple[_Values, Array]:
    """One step of the induction: the values one step earlier, and which actions are suboptimal there."""
    weights, dtype = kernel.weights[..., None], kernel.weights.dtype  # [K, A, S, 1]
    after = _Values(*(_after(kernel, x) for x in values))

    # Each state takes the unit of its largest successor.
    exponents = jnp.where((weights > 0).any(1), after.exponent, _NOTHING)
    unit = stored(exponents.max(0))
    scale = stored(_power_of_two(exponents - unit, dtype))  # [K, S, G]

    worse, centre, best, error = _compare(weights, after.high * scale, after.low * scale, after.error * scale)
    high = stored(centre + best)
    shift = stored(_exponent(high) - _LEAD)
    low, rescale = best - (high - centre), _power_of_two(-shift, dtype)
    return _Values(high * rescale, low * rescale, error * rescale, jnp.where(high > 0, unit + shift, _NOTHING)), worse


def _after(kernel: Kernel, table: Array) -> Array:
    """An `[S', G]` table at each state's successors: `[K, S or 1, G]`."""
    return table[:, None] if kernel.successors is None else rows(table, kernel.successors[:, 0])


def _compare(weights: Array, high: Array, low: Array | float = 0, error: Array | float = 0) -> tuple[Array, ...]:
    """Which actions are worse, given the successors' values; then V* as `centre + best`, and its error."""
    dtype = weights.dtype
    centre = stored(largest(_sum(weights * high[:, None])))
    distance = stored((high - centre) + low)
    excess = stored(_sum(weights * distance[:, None]))  # Q* - centre, [A, S, G]
    best = stored(largest(excess))
    rank = jnp.arange(len(excess), 0, -1)[:, None, None]
    is_best = rank == stored(largest(jnp.where(excess == best, rank, 0)))  # The first; argmax does not vectorise.
    best_row = stored(_sum(jnp.where(is_best[:, None], weights.swapaxes(0, 1), 0)))

    # An entry is off by two roundings or so, and a long sum adds some. What two rows share cancels in their gap.
    terms = (weights > 0).sum(0).max(0).astype(dtype)
    fresh = jnp.finfo(dtype).eps * (2 + jnp.sqrt(terms) / 8) * abs(distance)
    errors = stored(error + fresh)
    doubt = _sum(abs(weights - best_row[:, None]) * errors[:, None]) + 2 * _sum(best_row * fresh)
    return best - excess > doubt + _FINEST * centre, centre, best, _sum(best_row * errors)


def _sum(terms: Array) -> Array:
    # Not `total`: under a plain jit, XLA repeats a written-out sum in each user and rounds the copies differently.
    return terms.sum(0)


def _exponent(x: Array) -> Array:
    """That of `frexp`, for a positive normal number."""
    info = jnp.finfo(x.dtype)
    return (lax.bitcast_convert_type(x, f"int{info.bits}") >> int(info.nmant)).astype(jnp.int32) - (info.maxexp - 2)


def _power_of_two(exponent: Array, dtype: np.dtype) -> Array:
    """Exactly `2**exponent`, and zero where that is too small for the dtype."""
    info = jnp.finfo(dtype)
    field = jnp.clip(exponent + (info.maxexp - 1), 0, 2 * info.maxexp - 2).astype(f"int{info.bits}")
    return lax.bitcast_convert_type(field << int(info.nmant), dtype)
