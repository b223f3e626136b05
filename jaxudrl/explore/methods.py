"""The named reward-free explorers. Each takes the keywords of `reward_free` and has its metrics."""

import math
from typing import Unpack

import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks, bonuses
from jaxudrl._checks import Real
from jaxudrl.algorithm import Algorithm
from jaxudrl.explore.unsupervised import Options, reward_free
from jaxudrl.mdp import MDP


def ucb_clip(
    mdp: MDP,
    gap: Real,
    scale: Real = 1.0,
    *,
    constants: str = "authors",
    episodes: int | None = None,
    delta: Real = 0.1,
    **options: Unpack[Options],
) -> Algorithm:
    """UCB-Clip (Wu, Braverman and Yang): explore on a bonus that is clipped once it is small.

    Args:
        mdp: its errors are for `mdp.reward`, which exploration never reads.
        gap: a lower bound on the gap of the rewards to come, for rewards on [0, 1]. For another
            range, divide by its width.
        scale: multiplies both bonuses.
        constants: `"authors"` explores with `bonuses.clipped` and plans with `sqrt(H² / (2 n))`.
            `"theorem"` uses `bonuses.clipped_theorem` and `sqrt(H² i / (2 n))`.
        episodes: the K in the theorem's logarithm `i`.
        delta: the failure probability in it.
        options: `rewards`, `ties`, `mixture` and `history`, as in `reward_free`.
    """
    planning = bonuses.hoeffding(scale, 0.5)
    if checks.choice("constants", constants, ("authors", "theorem")) == "authors":
        return reward_free(mdp, bonuses.clipped(gap, scale), planning, **options)
    if episodes is None:
        raise ValueError('constants="theorem" needs episodes, the number that will be run.')

    def planning_with_log(seen: bonuses.Evidence) -> Array:
        return planning(seen) * jnp.sqrt(bonuses.clip_log(seen, episodes, delta))

    return reward_free(mdp, bonuses.clipped_theorem(gap, episodes, delta, scale), planning_with_log, **options)


def minimax(
    mdp: MDP,
    scale: Real = 1.0,
    *,
    constants: str = "authors",
    episodes: int | None = None,
    delta: Real = 0.1,
    **options: Unpack[Options],
) -> Algorithm:
    """Minimax exploration: `ucb_clip` with `gap = 0`, so that nothing is clipped."""
    return ucb_clip(mdp, 0.0, scale, constants=constants, episodes=episodes, delta=delta, **options)


def rf_ucrl(mdp: MDP, epsilon: Real, delta: Real = 0.1, scale: Real = 1.0, **options: Unpack[Options]) -> Algorithm:
    """RF-UCRL (Kaufmann et al. 2021). It stops when `exploration_value <= epsilon / 2`.

    `epsilon` is for rewards on [0, 1]. Planning has no bonus.
    """
    epsilon = checks.real("epsilon", epsilon)
    return reward_free(mdp, bonuses.rf_ucrl(delta, scale), stop=lambda value: value <= epsilon / 2, **options)


def rf_express(mdp: MDP, epsilon: Real, delta: Real = 0.1, scale: Real = 1.0, **options: Unpack[Options]) -> Algorithm:
    """RF-Express (Ménard et al. 2021). It stops when `3 e sqrt(w) + w < epsilon / 2`.

    `w` is the exploration value, whose backup multiplies next values by `1 + 1 / H`. `epsilon` is
    for rewards on [0, 1]. Planning has no bonus.
    """
    epsilon = checks.real("epsilon", epsilon)
    return reward_free(
        mdp,
        bonuses.rf_express(delta, scale),
        growth=1 + 1 / mdp.horizon,
        stop=lambda value: 3 * math.e * jnp.sqrt(value) + value < epsilon / 2,
        **options,
    )


def uniform(mdp: MDP, **options: Unpack[Options]) -> Algorithm:
    """Uniformly random actions, then planning without a bonus. It has no `exploration_value`."""
    return reward_free(mdp, None, **options)
