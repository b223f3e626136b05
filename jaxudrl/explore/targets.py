"""Rewards as a learner sees them, on [0, 1], and the exact error of a policy in the user's units."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops import bellman
from jaxudrl._ops.arrays import for_each
from jaxudrl.bonuses import Bonus
from jaxudrl.explore.backup import backup
from jaxudrl.explore.counts import Counts, World
from jaxudrl.mdp import MDP, Table


class Target(NamedTuple):
    """One reward, or with a first axis R a batch of them."""

    reward: Array  # [1 or H, A, S] on [0, 1]. The user's reward is `low + span * reward`.
    low: Array
    span: Array
    gaps: Array  # [H, A, S], in the user's units.

    @staticmethod
    @partial(jax.jit, static_argnums=2)
    def of(world: World, reward: Array, horizon: int) -> "Target":
        """From a user's `[S, A]` or `[H, S, A]` reward."""
        low, span = unit_range(reward)
        scaled = (bellman.by_step(reward) - low) / span
        return Target(scaled, low, span, span * bellman.optimal(world.kernel, scaled, horizon)[2])

    @staticmethod
    def of_each(world: World, rewards: Array, horizon: int) -> "Target":
        return for_each(lambda reward: Target.of(world, reward, horizon), rewards)

    def error(self, world: World, actions: Array) -> Array:
        """`V* - V` at the initial distribution, of `[H, S]` actions or of `[R, H, S]` for a batch."""
        shortfall = partial(bellman.shortfall, world.kernel, world.by_row, world.initial)
        return for_each(shortfall, self.gaps, actions) if self.low.ndim else shortfall(self.gaps, actions)

    def first_action_error(self, world: World) -> Array:
        """The error of planning with no data: every action is tied, and the first is taken."""
        return self.error(world, jnp.zeros_like(self.gaps[..., 0, :], jnp.int32))

    def plan(self, world: World, counts: Counts, bonus: Bonus | None) -> tuple[Array, Array]:
        """The actions planned from the counts, and their error."""

        def planned(reward: Array) -> tuple[Array, Array]:
            result = backup(counts, reward.dtype, bonus, reward)
            return result.actions, result.fault()

        actions, fault = for_each(planned, self.reward) if self.low.ndim else planned(self.reward)
        return actions, self.error(world, actions) + fault

    def in_user_units(self, world: World, values: Array) -> Array:
        """The mean of first-step `[S]` values over first states."""
        return len(self.gaps) * self.low + self.span * (world.initial * values).sum()


def unit_range(reward: Array) -> tuple[Array, Array]:
    """`low` and `span` that map rewards onto [0, 1]. Rewards within it stay as they are."""
    low, high = reward.min(), reward.max()
    inside = (low >= 0) & (high <= 1)
    return jnp.where(inside, 0, low), jnp.where(inside | (high == low), 1, high - low)


def checked_rewards(mdp: MDP, rewards: Table) -> Array:
    """A user's batch of rewards, `[R, S, A]` or `[R, H, S, A]`."""
    table = checks.finite("rewards", rewards, mdp.dtype)
    R, H, S, A = max(len(table), 1) if table.ndim > 2 else 1, mdp.horizon, mdp.n_states, mdp.n_actions
    checks.shape("rewards, a batch,", table, RSA=(R, S, A), RHSA=(R, H, S, A))
    checks.size("Q for all rewards", (R, H, S, A))
    return checks.constant(table)


REWARD_DIMS = {"errors": ("reward",), "mixture_errors": ("reward",)}


def over_rewards(errors: Array, mixture_errors: Array | None = None) -> dict[str, Array]:
    """The metrics of a set of rewards: each one's error, and the worst."""
    metrics = {"errors": errors, "worst_error": errors.max()}
    if mixture_errors is not None:
        metrics |= {"mixture_errors": mixture_errors, "worst_mixture_error": mixture_errors.max()}
    return metrics
