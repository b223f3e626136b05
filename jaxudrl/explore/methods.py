"""The named reward-free explorers. Each takes the keywords of `reward_free` and has its state and metrics."""

import math
from functools import partial
from typing import Unpack

import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks, bonuses
from jaxudrl._checks import Real
from jaxudrl.algorithm import Algorithm
from jaxudrl.explore.backup import rf_express_bound, rf_ucrl_bound
from jaxudrl.explore.planning import planning_bonus
from jaxudrl.explore.settings import settings_of_bonus
from jaxudrl.explore.unsupervised import DEFAULTS, Options, Strategy, explorer, reward_free
from jaxudrl.mdp import FEATURES, MDP, require_mdp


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

    With n the visits to a pair, and `clip(z) = z` if `z > gap / H` and else 0, its authors' code runs

        to explore:  Q_h = min(H, clip(sqrt(H² / n)) + (S + H) / n + Phat V_{h+1})
        to plan:     Q_h = min(H, r_h + sqrt(H² / (2 n)) + Phat V_{h+1})

    Args:
        mdp: its errors are for `mdp.reward`, which exploration never reads.
        gap: a lower bound on the gap of the rewards to come, for rewards on [0, 1]. For another
            range, divide by its width.
        scale: multiplies both bonuses.
        constants: `"authors"` is as above. `"theorem"` explores with `bonuses.clipped_theorem` and
            plans with `sqrt(H² i / (2 n))`.
        episodes: the K in the theorem's logarithm `i`.
        delta: the failure probability in it.
        **options: `rewards`, `ties`, `mixture`, `history` and `per_step`, as in `reward_free`.

    Example:
        ```python
        explorer = ju.explore.ucb_clip(ju.envs.ucb_clip_instance(0.4), gap=0.4)
        state, metrics = ju.run(explorer, jax.random.key(0), steps=2000)
        print(metrics["mixture_error"][-1])
        ```
    """
    planning = planning_bonus(scale)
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
    """Minimax exploration: `ucb_clip` with `gap = 0`, so that nothing is clipped.

    It explores with `Q_h = min(H, sqrt(H² / n) + (S + H) / n + Phat V_{h+1})`. Wu, Braverman and Yang's slides give
    the first term up to a logarithm; the constants are those of their code for UCB-Clip.

    Args:
        mdp: its errors are for `mdp.reward`, which exploration never reads.
        scale: multiplies both bonuses.
        constants: as in `ucb_clip`.
        episodes: as in `ucb_clip`.
        delta: as in `ucb_clip`.
        **options: `rewards`, `ties`, `mixture`, `history` and `per_step`, as in `reward_free`.

    Example:
        ```python
        explorer = ju.explore.minimax(ju.envs.chain(4, horizon=5, slip=0.1), scale=0.1)
        print(ju.run(explorer, jax.random.key(0), steps=500)[1]["exploration_value"][-1])
        ```
    """
    return ucb_clip(mdp, 0.0, scale, constants=constants, episodes=episodes, delta=delta, **options)


def rf_ucrl(mdp: MDP, epsilon: Real, delta: Real = 0.1, scale: Real = 1.0, **options: Unpack[Options]) -> Algorithm:
    """RF-UCRL (Kaufmann et al. 2021). It stops when `exploration_value <= epsilon / 2`.

    As in its authors' code, V is capped and the actions are greedy for the uncapped Q. With m steps
    left, this one included, and n the visits to a pair:

        Q_h = m sqrt(beta / n) + Phat V_{h+1}
        V_h = min(2 m, max_a Q_h)
        beta = ln(2 S A H / delta) + (S - 1) ln(e (1 + n / (S - 1)))

    An untried pair has `n = 1` and a uniform row. Planning has no bonus.

    Args:
        mdp: its errors are for `mdp.reward`, which exploration never reads.
        epsilon: the accuracy, for rewards on [0, 1].
        delta: the failure probability.
        scale: multiplies the bonus.
        **options: `rewards`, `ties`, `mixture`, `history` and `per_step`, as in `reward_free`. Here
            `ties` is `"random"` by default.

    Example:
        ```python
        explorer = ju.explore.rf_ucrl(ju.envs.double_chain(7, horizon=5), epsilon=0.1)
        state, _ = ju.run(explorer, jax.random.key(0), steps=200)
        print((state.counts.visits > 0).sum(), "pairs tried")
        ```
    """
    epsilon, bonus = checks.real("epsilon", epsilon), bonuses.rf_ucrl(delta, scale)

    def stop(value: Array) -> Array:
        return value <= epsilon / 2

    options.setdefault("ties", "random")
    strategy = Strategy(partial(rf_ucrl_bound, bonus), settings_of_bonus(bonus, require_mdp(mdp, FEATURES)), stop)
    return explorer(mdp, strategy, **DEFAULTS | options)


def rf_express(mdp: MDP, epsilon: Real, delta: Real = 0.1, scale: Real = 1.0, **options: Unpack[Options]) -> Algorithm:
    """RF-Express (Ménard et al. 2021). It stops when `3 e sqrt(w) + w < epsilon / 2`, for the exploration value w.

    As in its authors' code, V is capped and the actions are greedy for the uncapped Q. With n the
    visits to a pair:

        Q_h = 15 H² beta / n + (1 + 1 / H) Phat V_{h+1}
        V_h = min(H, max_a Q_h)
        beta = ln(3 S A H / delta) + S ln(8 e (n + 1))

    An untried pair has `n = 1` and a uniform row. Planning has no bonus.

    Args:
        mdp: its errors are for `mdp.reward`, which exploration never reads.
        epsilon: the accuracy, for rewards on [0, 1].
        delta: the failure probability.
        scale: multiplies the bonus.
        **options: `rewards`, `ties`, `mixture`, `history` and `per_step`, as in `reward_free`.

    Example:
        ```python
        explorer = ju.explore.rf_express(ju.envs.double_chain(7, horizon=5), epsilon=0.1)
        state, _ = ju.run(explorer, jax.random.key(0), steps=200)
        print((state.counts.visits > 0).sum(), "pairs tried")
        ```
    """
    epsilon, bonus = checks.real("epsilon", epsilon), bonuses.rf_express(delta, scale)

    def stop(value: Array) -> Array:
        return 3 * math.e * jnp.sqrt(value) + value < epsilon / 2

    strategy = Strategy(partial(rf_express_bound, bonus), settings_of_bonus(bonus, require_mdp(mdp, FEATURES)), stop)
    return explorer(mdp, strategy, **DEFAULTS | options)


def uniform(mdp: MDP, **options: Unpack[Options]) -> Algorithm:
    """Uniformly random actions, then planning without a bonus. It has no `exploration_value`.

    This baseline plans with `Q_h = min(H, r_h + Phat V_{h+1})`, and `Q_h = H` for an untried pair.

    Args:
        mdp: its errors are for `mdp.reward`.
        **options: `rewards`, `mixture`, `history` and `per_step`, as in `reward_free`.

    Example:
        ```python
        explorer = ju.explore.uniform(ju.envs.chain(4, horizon=5, slip=0.1))
        print(ju.run(explorer, jax.random.key(0), steps=200)[1]["error"][-1])
        ```
    """
    return reward_free(mdp, None, **options)
