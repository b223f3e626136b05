"""Values, gaps and errors that stay right under large penalties, offsets and long horizons.

Tables are `[1 or H, A, S]`, as in `bellman`. Values are `Wide`, and each row of a kernel counts as
summing to exactly one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops import bellman, wide
from jaxudrl._ops.arrays import entry, inner, keep_positive, largest, rows, stored
from jaxudrl._ops.bellman import at_step
from jaxudrl._ops.discounts import Discount, discounted
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.wide import Wide

_LONG_HORIZON = 1024  # Over more steps an ordinary sum of gaps could drift by a part in 10,000.
_CANDIDATES = 32  # So many states offer their best reward as the usual one.


class Spacing(NamedTuple):
    """Two means of the non-zero differences between rewards; infinite if there are none.

    No constant changes them, and huge rewards hardly change the first.
    """

    harmonic: Array
    geometric: Array

    @staticmethod
    def of(reward: Any) -> "Spacing":
        """Of `[..., 1 or H, A, S]` rewards: from each action to the best, and between the states' best."""
        xp = checks.namespace(reward)
        reward = xp.asarray(lax.stop_gradient(reward) if xp is jnp else reward)
        best = reward.max(-2, keepdims=True)
        others = [reward, best.max(-1, keepdims=True), best.min(-1, keepdims=True), xp.roll(best, 1, -1)]
        steps = xp.concatenate([abs(best - other) for other in others], -2)
        # Rewards that were computed, such as means over next states, may differ in their last bit by chance.
        kind = xp.finfo(reward.dtype)
        counted = steps > kind.tiny + kind.eps * abs(best - common_part(reward)[..., None, None])
        steps, counted = (x.reshape(*reward.shape[:-3], -1) for x in (steps, counted))
        count, least = counted.sum(-1, dtype=reward.dtype), xp.where(counted, steps, xp.inf).min(-1)
        some, count = count > 0, xp.maximum(count, 1)
        steps = xp.where(counted, steps, 1)
        inverses = (xp.where(counted, least[..., None], 0) / steps).sum(-1)  # Scaled, against overflow.
        geometric = xp.where(some, xp.exp(xp.log(steps).sum(-1) / count), xp.inf)
        return Spacing(least * (count / xp.maximum(inverses, 1)), geometric)


def common_part(reward: Any) -> Any:
    """For each step, what the best rewards of all states have in common: the one nearest zero, or zero."""
    best = (lax.stop_gradient(reward) if checks.is_traced(reward) else reward).max(-2)
    return checks.namespace(best).zeros((), best.dtype).clip(best.min(-1), best.max(-1))


def without_rounding(gaps: Array, sizes: Array, spacing: Array, terms: int) -> Array:
    """Zero in place of the gaps that rounding explains, between sums of `terms` terms whose sizes add up to `sizes`.

    One part covers the arithmetic. The other covers inputs such as 0.1 + 0.2 against 0.3, and stays
    far under the rewards' `spacing`, however large a penalty or a long horizon makes the sums.
    """
    eps = float(jnp.finfo(gaps.dtype).eps)
    tolerance = eps**2 * (4 + terms**0.5) * sizes + eps * jnp.minimum(4 * sizes, 8 * spacing)
    return jnp.where(gaps <= tolerance, 0, gaps)


def weighted_sum(kernel: Kernel, values: Wide) -> Wide:
    """`Kernel.expect` for `[S]` wide values."""
    reached = values if kernel.successors is None else values.map(lambda x: rows(x, kernel.successors))
    return wide.inner(kernel.weights, reached)


def _row_sums(kernel: Kernel) -> Wide:
    """`[1 or H, A, S]`."""
    sums = wide.total(jnp.moveaxis(lax.stop_gradient(kernel.weights), -3, 0))
    return sums if kernel.per_step else sums.map(lambda x: x[None])


def _expectation(kernel: Kernel, discount: Discount | None) -> Callable[[Wide, Array], Wide]:
    """What the next values are worth after each pair, at a step."""
    sums = _row_sums(kernel)
    return lambda values, step: stored(weighted_sum(kernel.at(step), discounted(discount, values)) / _at(sums, step))


def _at(table: Wide, step: Array) -> Wide:
    return table.map(lambda x: at_step(x, step))


class Optimum(NamedTuple):
    q: Array  # [H, A, S]
    gaps: Array  # [H, A, S]: V* - Q*, exactly zero for an optimal action.


@partial(jax.jit, static_argnames="horizon")
def optimal(
    kernel: Kernel, reward: Array | Wide, horizon: int, discount: Discount | None = None, allowed: Array | None = None
) -> Optimum:
    """Backward induction. A constant per step changes no gap, so the recursion leaves out the `common_part`.

    Actions outside `allowed` `[1 or H, A, S]` get a Q of -inf and an infinite gap.
    """
    common, spacing = common_part(wide.rounded(reward)), Spacing.of(wide.rounded(reward)).harmonic
    expect = _expectation(kernel, discount)

    def relative_to(offset: Array) -> tuple[Optimum, Array]:
        """With it comes the size `[H, S]` of the sums behind each state's value."""
        rest = Wide.of(reward) - offset[:, None, None]
        # Equal rewards were rounded alike, so those that equal the offset add no doubt.
        terms = jnp.where(rest.high == 0, 0, abs(rest.high) + abs(offset - common)[:, None, None])

        def back(after: tuple[Wide, Array, Wide], step: Array) -> tuple[tuple[Wide, Array, Wide], Any]:
            values, size, left_out = after
            q = stored(expect(values, step) + _at(rest, step))
            q = q if allowed is None else wide.only(at_step(allowed, step), q)
            left_out = discounted(discount, left_out) + at_step(offset, step)
            values, gaps = wide.best_and_gaps(q)
            # Rewards of both signs cancel, so the values themselves would understate the rounding.
            sizes = lax.stop_gradient(at_step(terms, step) + kernel.at(step).expect(discounted(discount, size)))
            size = largest(jnp.where(gaps == 0, sizes, 0))
            gaps = without_rounding(gaps, jnp.maximum(sizes, size), spacing, kernel.n_slots)
            return (values, size, left_out), (Optimum((q + left_out).high, gaps), size)

        zeros = jnp.zeros(kernel.n_states, common.dtype)
        return lax.scan(back, (Wide.of(zeros), zeros, Wide.of(zeros[0])), jnp.arange(horizon), reverse=True)[1]

    if discount is None:
        return relative_to(common)[0]
    # A discount shrinks the gaps that a distant goal causes, until a cost at every step drowns them.
    (q, gaps), sizes = lax.map(relative_to, jnp.stack([common, _usual_part(wide.rounded(reward), common)]))
    return Optimum(q[0], jnp.where((sizes[1] < sizes[0])[:, None], gaps[1], gaps[0]))


def _usual_part(reward: Array, common: Array) -> Array:
    """For each step, a best reward that many states have, other than the `common_part`."""
    best = lax.stop_gradient(reward).max(-2)
    candidates = best[:, :: -(-best.shape[1] // _CANDIDATES)]
    votes = (candidates[..., None] == best[:, None]).sum(-1) * (candidates != common[:, None])
    return jnp.where(votes == votes.max(-1, keepdims=True), candidates, -jnp.inf).max(-1)


@jax.jit
def soonest(kernel: Kernel, reward: Array, gaps: Array, discount: Discount | None) -> Array:
    """Among the actions without a gap, the `[H, S]` that a slightly stronger discount would prefer.

    They maximise the sum of the rewards, each times the number of steps left.
    """
    steps_left = jnp.arange(len(gaps), 0, -1, dtype=jnp.int32)[:, None, None]
    weighted = (Wide.of(reward) - common_part(reward)[:, None, None]) * steps_left
    return optimal(kernel, weighted, len(gaps), discount, gaps == 0).gaps.argmin(1)


@partial(jax.jit, static_argnames="horizon")
def quick_gaps(kernel: Kernel, reward: Array, horizon: int, discount: Discount | None = None) -> Array:
    """The gaps of `optimal` in ordinary floats, for rewards on [0, 1] that need no more."""

    def back(values: Array, step: Array) -> tuple[Array, Array]:
        values = discounted(discount, values)
        least = values.min()  # Left out, so that rounding does not grow with the steps.
        q = stored(at_step(reward, step) + kernel.at(step).expect(values - least))
        values = stored(largest(q))
        gaps = values - q
        return values, jnp.where(gaps <= 8 * jnp.finfo(q.dtype).eps * (values + least), 0, gaps)

    return lax.scan(back, jnp.zeros(kernel.n_states, reward.dtype), jnp.arange(horizon), reverse=True)[1]


@jax.jit
def arm_gaps(outcomes: Array, paid: Array) -> Array:
    """How far each arm's mean is below the best, from `[O, A]` probabilities and payments."""
    rest, spacing = Wide.of(paid) - jnp.clip(0, paid.min(), paid.max()), Spacing.of(paid.T[None]).harmonic
    gaps, sizes = wide.best_and_gaps(wide.mean(outcomes, rest))[1], inner(outcomes, abs(rest.high))
    return without_rounding(gaps, jnp.maximum(sizes, jnp.where(gaps == 0, sizes, 0).max()), spacing, len(outcomes))


@jax.jit
def evaluate(kernel: Kernel, reward: Array, policy: Array, discount: Discount | None = None) -> tuple[Array, Array]:
    """V `[H, S]` and Q `[H, A, S]` of `[H, A, S]` probabilities."""
    expect = _expectation(kernel, discount)

    def back(values: Wide, step: Array) -> tuple[Wide, tuple[Array, Array]]:
        q = stored(expect(values, step) + at_step(reward, step))
        values = wide.mean(entry(policy, step), q)
        return values, (values.high, q.high)

    final = Wide.of(jnp.zeros(kernel.n_states, reward.dtype))
    return lax.scan(back, final, jnp.arange(len(policy)), reverse=True)[1]


@jax.jit
def occupancy(kernel: Kernel, initial: Array, policy: Array) -> Array:
    """The probability `[H, S]` of each state under `[H, A, S]` probabilities."""

    def advance(mass: Array, inputs: tuple[Array, Any]) -> tuple[Array, Array]:
        rule, step = inputs
        # Rounded rows would gain or lose a little at every step.
        mass = keep_positive(mass / lax.stop_gradient(mass.sum()))
        return kernel.at(step).push(rule * mass), mass

    return lax.scan(advance, initial, (policy, kernel.steps()))[1]


@jax.jit
def shortfall(kernel: Kernel, by_row: Array | None, initial: Array, gaps: Array, policy: Array) -> Array:
    """`bellman.shortfall` for any horizon, of `[H, S]` actions or `[H, A, S]` probabilities."""
    if len(gaps) <= _LONG_HORIZON:
        if policy.ndim == 3:
            return bellman.mixed_shortfall(kernel, initial, gaps, policy)
        return bellman.shortfall(kernel, by_row, initial, gaps, policy)
    missing = (-_row_sums(kernel) + 1).high  # From each row's sum.

    # What would round the same way at every step is kept apart. The rest averages out.
    def back(loss: Wide, step: Array) -> tuple[Wide, None]:
        ahead, rule = stored(kernel.at(step).expect(loss.high)), entry(policy, step)
        rest = stored(entry(gaps, step) + (kernel.at(step).expect(loss.low) + at_step(missing, step) * ahead))
        if policy.ndim == 3:
            return stored(wide.mean(rule, Wide.of(ahead) + rest)), None
        return stored(Wide.of(bellman.pick(ahead, rule)) + bellman.pick(rest, rule)), None

    loss, _ = lax.scan(back, Wide.of(jnp.zeros_like(initial)), jnp.arange(len(gaps)), reverse=True)
    return (initial * loss.high).sum()
