"""The backward passes behind every exploration and planning method.

They work on a learner's estimate Phat of the kernel, and on rewards in [0, 1]. `induction` runs a
rule for Q from the last step to the first, with `V_h = max_a Q_h` over the available actions.
It discounts the next values, and the caps count each step with its discount. Tables over pairs are `[A, S]`.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxudrl import _checks as checks
from jaxudrl._ops.bellman import at_step
from jaxudrl._ops.counts import Estimate
from jaxudrl._ops.discounts import steps_left
from jaxudrl._ops.induction import Greedy, Step, induction, once_if_possible
from jaxudrl._ops.rewards import UnitReward
from jaxudrl._ops.wide import minimum
from jaxudrl.bonuses import Bonus, Evidence

BonusByStep = Callable[[Step], Array]


def optimistic(
    estimate: Estimate,
    reward: UnitReward | None,
    bonus: Bonus | None,
    *,
    ceiling: Any = None,
    growth: Any = 1.0,
    final: Array | None = None,
    tie_key: Array | None = None,
) -> Greedy:
    """The backup of UCBVI and UCB-Clip (Wu, Braverman and Yang's slides, Algorithm 2).

        Q_h = min(ceiling, r_h + bonus + growth * Phat V_{h+1}),  and Q_h = ceiling for an untried pair.

    Args:
        estimate: Phat and the counts behind it.
        reward: None for zero.
        bonus: None for zero.
        ceiling: H by default; another number; or an `[H, A, S]` table, such as the previous episode's Q.
        growth: 1 in the slides.
        final: `V_{H+1}`, by default zero.
        tie_key: breaks ties at random. Without it they go to the first action.

    Returns:
        The greedy `actions` `[H, S]`, the first step's `values` `[S]`, and `q` if the ceiling was a table.
    """
    rule = Partial(_optimistic_q, _bonus_by_step(bonus, estimate, if_untried=jnp.inf), growth)
    ceiling = estimate.ceiling if ceiling is None else ceiling
    return induction(rule, estimate, reward, ceiling=ceiling, final=final, tie_key=tie_key)


def _optimistic_q(bonus: BonusByStep, growth: Any, estimate: Estimate, step: Step) -> Any:
    # An untried pair has an infinite bonus, which puts it at the ceiling.
    return minimum(step.reward + bonus(step) + growth * estimate.expect(step.next_values), step.ceiling)


def rf_ucrl_bound(bonus: Bonus, estimate: Estimate, tie_key: Array | None) -> Greedy:
    """RF-UCRL's bound on the estimation error, for the bonus of the first step.

    With m steps left, this one included, `Q_h = (m / H) bonus + Phat V_{h+1}` and `V_h = min(2 m, max_a Q_h)`.
    """
    left = steps_left(estimate.discount, estimate.horizon, estimate.dtype)[:-1]
    rule = Partial(_rf_ucrl_q, _bonus_by_step(bonus, estimate))
    return induction(rule, estimate, value_caps=2 * left, tie_key=tie_key)


def _rf_ucrl_q(bonus: BonusByStep, estimate: Estimate, step: Step) -> Array:
    H, discount = estimate.horizon, estimate.discount
    left = jnp.asarray(H - step.h, estimate.dtype) if discount is None else at_step(discount.sums, step.h)
    return left / H * bonus(step) + _expect_or_uniform(estimate, step.next_values)


def rf_express_bound(bonus: Bonus, estimate: Estimate, tie_key: Array | None) -> Greedy:
    """RF-Express's W: `Q_h = bonus + (1 + 1 / H) Phat V_{h+1}` and `V_h = min(H, max_a Q_h)`."""
    rule, H = Partial(_rf_express_q, _bonus_by_step(bonus, estimate)), estimate.horizon
    return induction(rule, estimate, value_caps=estimate.ceiling * np.ones(H, estimate.dtype), tie_key=tie_key)


def _rf_express_q(bonus: BonusByStep, estimate: Estimate, step: Step) -> Array:
    return bonus(step) + (1 + 1 / estimate.horizon) * _expect_or_uniform(estimate, step.next_values)


def _expect_or_uniform(estimate: Estimate, values: Array) -> Array:
    """`Phat V`, where an untried pair leads to every state alike."""
    return jnp.where(estimate.tried, estimate.expect(values), values.mean())


def _bonus_by_step(bonus: Bonus | None, estimate: Estimate, if_untried: float | None = None) -> BonusByStep:
    """A user's bonus as a function of the step. An untried pair gets `if_untried`, or else counts as tried once."""
    # A bonus sees and gives [S, A], and the backup works on [A, S]: hence the transposes.
    all_visits = jnp.maximum(estimate.visits, 1).astype(estimate.dtype).mT

    def bonus_at(h: Array, next_values: Array) -> Array:
        now, visits = estimate.at(h), at_step(all_visits, h) if estimate.per_step else all_visits
        next_visits = at_step(estimate.arrivals, h).astype(estimate.dtype)  # How often step h led to each state.
        seen = Evidence(visits, estimate.horizon, next_values, next_visits, Partial(_expect_by_state, now))
        found = _checked(0.0 if bonus is None else bonus(seen), visits).T
        return found if if_untried is None else jnp.where(now.tried, found, if_untried)

    # The result takes a `Step`, which holds both arguments. A bonus that reads neither is computed only once.
    return once_if_possible(bonus_at, estimate)


def _expect_by_state(estimate: Estimate, values: Array) -> Array:
    return estimate.expect(values).T


def _checked(size: Any, visits: Array) -> Array:
    size = checks.numbers("A bonus's result", size)
    if size.ndim:
        checks.shape("A bonus's result, unless it is one number,", size, SA=visits.shape)
    return jnp.asarray(size, visits.dtype)
