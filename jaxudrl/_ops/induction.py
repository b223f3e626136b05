"""Backward induction on an estimated kernel, for any rule that gives a step's Q. Tables over pairs are `[A, S]`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxudrl._ops.arrays import stored_flat
from jaxudrl._ops.bellman import at_step, put_step
from jaxudrl._ops.counts import Estimate
from jaxudrl._ops.discounts import discounted
from jaxudrl._ops.greedy import greedy
from jaxudrl._ops.keys import uniform
from jaxudrl._ops.rewards import UnitReward
from jaxudrl._ops.wide import Number, Wide, only, rounded
from jaxudrl._tracing import programs


class Step(NamedTuple):
    """What the rule for Q is given at one step.

    Where the reward has a baseline, it is left out of `reward`, and what it adds up to is left out
    of `next_values` and `ceiling`. That moves Q by a constant, which `induction` puts back.
    """

    h: Array  # From 0.
    reward: Any  # [A, S]
    next_values: Any  # [S], already discounted.
    ceiling: Any  # One number, or [A, S].
    left_out: Any  # Of `next_values`.

    def true_next_values(self) -> Array:
        """`next_values` as ordinary floats, with nothing left out."""
        return jnp.asarray(rounded(self.next_values if self.left_out is None else self.left_out + self.next_values))


class Greedy(NamedTuple):
    """The result of a backward pass."""

    actions: Array  # [H, S]
    values: Array  # [S]: those of the first step.
    q: Any  # [H, A, S], if the ceiling was such a table.

    def nan_if_invalid(self) -> Array:
        """Zero, or NaN if a bonus was NaN. The actions are then arbitrary, and their error must say so."""
        return 0 * self.values.sum()


def induction(
    rule: Partial,
    estimate: Estimate,
    reward: UnitReward | None = None,
    *,
    ceiling: Any = None,
    value_caps: Array | np.ndarray | None = None,
    final: Array | None = None,
    tie_key: Array | None = None,
) -> Greedy:
    """From the last step to the first: `Q_h = rule(estimate, step)`, `V_h = max_a Q_h`, and the greedy actions.

    The rule gets the estimate of its own step. An action that is not available has a Q of -inf.

    Args:
        rule: gives the `[A, S]` Q of a step.
        estimate: the estimated kernel.
        reward: None for zero.
        ceiling: what the rule is told: a number, or an `[H, A, S]` table, which the new Q then replaces.
        value_caps: `[H]`, the most that each `V_h` may be.
        final: the `[S]` values after the last step; None for zero.
        tie_key: breaks ties at random. Without it they go to the first action.
    """
    # A rule that holds only arrays is traced once for all later sweeps. A user's function may have changed.
    holds_a_function = any(map(callable, jax.tree.leaves(rule)))
    return (_induction if holds_a_function else _cached_induction)(
        rule, estimate, reward, ceiling, value_caps, final, tie_key
    )


def _induction(
    rule: Partial,
    estimate: Estimate,
    reward: UnitReward | None,
    ceiling: Any,
    value_caps: Any,
    final: Any,
    tie_key: Any,
) -> Greedy:
    (H, S), dtype = estimate.arrivals.shape, estimate.dtype
    noise = None if tie_key is None else uniform(tie_key, (H, S), dtype)
    discount, has_table = estimate.discount, np.ndim(rounded(ceiling)) > 0

    def in_one_precision(rewards: Number | None, baseline: Wide | None) -> Greedy:
        def left_out(h: Any) -> Any:
            if baseline is None:
                return None
            return baseline * (H - h if discount is None else at_step(discount.sums, h))

        def back(h: Any, actions: Array, values: Any, table: Any) -> Greedy:
            cap, paid = _at(table, h) if has_table else ceiling, 0.0 if rewards is None else _at(rewards, h)
            shift = left_out(h)
            if not isinstance(values, np.ndarray):
                values = discounted(discount, values)
            later = None if shift is None else discounted(discount, left_out(h + 1))
            q = rule(estimate.at(h), Step(h, paid, values, cap if shift is None else -shift + cap, later))
            q = jax.tree.map(stored_flat, only(estimate.available, q))
            values, chosen = greedy(q, None if noise is None else at_step(noise, h))
            if has_table:
                table = jax.tree.map(lambda x, new: put_step(x, new, h), table, q if shift is None else q + shift)
            values = values if value_caps is None else jnp.minimum(values, at_step(value_caps.astype(dtype), h))
            return Greedy(put_step(actions, chosen, h), values, table)

        # The last step is taken apart: with next values known to be zero it needs no product.
        table = (rounded(ceiling) if baseline is None else ceiling) if has_table else None
        last = back(
            np.int32(H - 1), jnp.zeros((H, S), jnp.int32), np.zeros(S, dtype) if final is None else final, table
        )
        steps = jnp.arange(H - 1, dtype=jnp.int32)
        actions, values, table = lax.scan(lambda after, h: (back(h, *after), None), last, steps, reverse=True)[0]
        values = values if baseline is None else rounded(left_out(0) + values)
        return Greedy(actions, values, Wide.of(table) if isinstance(ceiling, Wide) else table)

    return in_one_precision(None, None) if reward is None else reward.in_its_precision(in_one_precision)


_cached_induction = jax.jit(_induction)


def once_if_possible(function: Callable[[Array, Array], Array], estimate: Estimate) -> Callable[[Step], Array]:
    """`function(h, next_values)` as a function of the step. If its trace reads neither, it is computed here, once."""
    example = np.int32(0), np.zeros(estimate.arrivals.shape[1], estimate.dtype)
    program = jax.make_jaxpr(function)(*example)
    if programs.depends(program, [True, True])[0]:
        return lambda step: function(step.h, step.true_next_values())
    return Partial(_same_at_every_step, stored_flat(programs.evaluate(program.jaxpr, program.consts, *example)[0]))


def _same_at_every_step(table: Array, _: Step) -> Array:
    return table


def _at(table: Any, h: Array) -> Any:
    return jax.tree.map(lambda x: at_step(x, h), table)
