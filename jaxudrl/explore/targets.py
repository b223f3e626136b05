"""A reward to plan for: how a learner sees it, and the exact error of a policy in the user's units."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import for_each
from jaxudrl._ops.counts import Estimate
from jaxudrl._ops.discounts import Discount
from jaxudrl._ops.episodes import World
from jaxudrl._ops.payouts import Payouts
from jaxudrl._ops.rewards import UnitReward
from jaxudrl.bonuses import Bonus
from jaxudrl.explore.backup import optimistic
from jaxudrl.mdp import FEATURES, MDP, require_mdp

REWARD_DIMS = {"errors": ("reward",), "mixture_errors": ("reward",)}


class Target(NamedTuple):
    """One reward, or with a first axis R a batch of them."""

    reward: UnitReward  # Mapped onto [0, 1].
    gaps: Array  # [H, A, S]: V* - Q*, in the user's units and discounted to the first step.

    @staticmethod
    def of(world: World, mdp: MDP, bonus: Bonus | None, rewards: Array | None = None) -> "Target":
        """The MDP's own reward, or a batch of `rewards`, to be planned for with this bonus."""
        table = by_action(checks.numbers("reward", mdp.reward)[None])[0] if rewards is None else by_action(rewards)
        return Target(UnitReward.of(table, mdp.horizon, bonus is not None), world.gaps(table, mdp.horizon))

    def plan(self, world: World, estimate: Estimate, bonus: Bonus | None) -> tuple[Array, Array]:
        """The `[H, S]` actions that are greedy for the optimistic backup, and their error."""

        def for_one(target: Target) -> tuple[Array, Array]:
            planned = optimistic(estimate, target.reward, bonus)
            return planned.actions, world.error(target.gaps, planned.actions) + planned.nan_if_invalid()

        return self._each(for_one)

    @jax.jit
    def error_without_data(self, world: World) -> Array:
        """The error of planning before the first episode: every action is tied, and the first is taken."""
        return self._each(lambda target: world.error(target.gaps, world.first_actions(None, len(target.gaps))))

    def _each(self, function: Callable[["Target"], Any]) -> Any:
        return for_each(function, self) if self.gaps.ndim > 3 else function(self)


def world_of(mdp: MDP) -> World:
    """What an explorer may play in: the MDP without its reward."""
    discount = Discount.of(require_mdp(mdp, FEATURES).discount, mdp.horizon, mdp.dtype)
    return World.of(mdp.transition, mdp.initial, availability(mdp), discount)


def availability(mdp: MDP) -> Array | None:
    """`[A, S]` booleans, or None if every state has every action."""
    return None if mdp.available is None else checks.constant(mdp.available.T)


def payouts_of(world: World, mdp: MDP) -> Payouts:
    """What the episodes in an MDP's world pay."""
    S, A, successors = mdp.n_states, mdp.n_actions, world.kernel.successors
    after: Any = 0
    if mdp.transition_reward is not None:
        after = np.arange(S).reshape(S, 1, 1) if successors is None else successors
    steps = np.arange(mdp.horizon if mdp.reward.ndim == 3 else 1).reshape(-1, 1, 1, 1)
    probabilities, amounts = mdp.payouts(np.arange(S), np.arange(A)[:, None], after, steps)
    deviations: Any = None
    if mdp.reward_noise is not None and not isinstance(mdp.reward_noise, str):
        deviations = mdp.reward_noise * (np.ones(S, bool) if mdp.terminal is None else ~mdp.terminal).astype(mdp.dtype)
    return Payouts.of(world.kernel, probabilities, amounts, deviations)


def by_action(rewards: Any) -> Any:
    """`[R, S, A]` or `[R, H, S, A]` rewards as `[R, 1 or H, A, S]`. Concrete ones stay so."""
    table = checks.numbers("rewards", rewards)
    return table.reshape(len(table), -1, *table.shape[-2:]).swapaxes(-1, -2)


def over_rewards(errors: Array, mixture_errors: Array | None = None) -> dict[str, Array]:
    """The metrics of a set of rewards: each one's error, and the worst."""
    metrics = {"errors": errors, "worst_error": errors.max()}
    if mixture_errors is not None:
        metrics |= {"mixture_errors": mixture_errors, "worst_mixture_error": mixture_errors.max()}
    return metrics
