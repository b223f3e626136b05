"""Methods that may query any state and action directly, and so need not explore."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops.episodes import outcome_counts
from jaxudrl._ops.exact import arm_gaps
from jaxudrl._ops.rewards import UnitReward
from jaxudrl.algorithm import Algorithm, Metrics
from jaxudrl.explore.settings import checked_rewards
from jaxudrl.explore.targets import REWARD_DIMS, Target, over_rewards, world_of
from jaxudrl.mdp import MDP, Table


class GenerativeState(NamedTuple):
    counts: Any  # Counts


def generative(mdp: MDP, draws: int = 1, *, rewards: Table | None = None, per_step: bool = False) -> Algorithm:
    """Estimate the kernel from a generative model, then plan on the estimate without a bonus.

    This is the model-based method of Wu, Braverman and Yang's slides. Each step takes `draws` next
    states for every state and available action. With n the counts so far:

        Phat(s' | s, a) = n(s, a, s') / n(s, a),  Q_h = r_h + Phat V_{h+1}

    Args:
        mdp: the true MDP.
        draws: from each pair per step.
        rewards: a further set, `[R, S, A]` or `[R, H, S, A]`. It adds `errors` `[R]` and `worst_error`.
        per_step: whether to draw for each step of the horizon apart, as it does if the kernel is per step.

    Returns:
        An algorithm whose state has `counts`. Its metrics are `error` for `mdp.reward`, and
        `model_error`, the L1 distance between estimated and true rows, averaged over pairs.

    Example:
        ```python
        method = ju.explore.generative(ju.envs.river_swim(), draws=10)
        print(ju.run(method, jax.random.key(0), steps=20)[1]["model_error"][-1])
        ```
    """
    world, draws, per_step = world_of(mdp), checks.whole("draws", draws), checks.flag("per_step", per_step)
    rewards = None if rewards is None else checked_rewards(mdp, rewards)
    target, others = Target.of(world, mdp, None), None if rewards is None else Target.of(world, mdp, None, rewards)
    valid = checks.validity(mdp, rewards)

    def step(key: Array, state: GenerativeState) -> GenerativeState:
        return GenerativeState(world.draw_from_every_pair(key, state.counts, draws))

    def metrics(state: GenerativeState) -> Metrics:
        estimate = world.estimate(state.counts)
        found = {"error": target.plan(world, estimate, None)[1], "model_error": world.distance(estimate)}
        if others is not None:
            found |= over_rewards(others.plan(world, estimate, None)[1])
        return checks.voided(found, valid)

    def init(_: Array) -> GenerativeState:
        return GenerativeState(world.no_counts(mdp.horizon, per_step))

    return Algorithm(init, world.working(step), metrics, checks.MAX_COUNT // draws, REWARD_DIMS)


class BanditState(NamedTuple):
    counts: Array  # [O, A]: how often each outcome has come from each arm.


def bandit(outcomes: Table, reward: Table, pulls: int = 1) -> Algorithm:
    """The unsupervised bandit: pull every arm equally often, then learn the reward and pick the best mean.

    From Wu, Braverman and Yang's slides. With rewards in [0, 1] and m pulls of each arm, a wrong
    pick has probability at most `(A - 1) exp(-gap² m)`.

    Args:
        outcomes: `[A, O]`, each arm's distribution over outcomes.
        reward: `[O]` or `[A, O]`, what each outcome turns out to pay.
        pulls: of each arm per step.

    Returns:
        An algorithm whose metrics are `error`, the picked arm's gap, and `wrong`, whether it has one.

    Example:
        ```python
        method = ju.explore.bandit([[0.5, 0.5], [0.3, 0.7]], reward=[0, 1])
        print(ju.run(method, jax.random.key(0), steps=100)[1]["wrong"][-1])
        ```
    """
    arms, pulls = checks.arms(outcomes), checks.whole("pulls", pulls)
    paid = checks.finite("reward", reward, arms.dtype)
    checks.shape("reward", paid, O=arms.shape[1:], AO=arms.shape)
    paid, valid = checks.namespace(paid).broadcast_to(paid, arms.shape), checks.validity(arms, paid)
    gaps, revealed = arm_gaps(arms.T, paid.T), UnitReward.of(paid[None], horizon=1, with_bonus=False)

    def metrics(state: BanditState) -> Metrics:
        pick = revealed.best_arm(state.counts)
        return checks.voided({"error": gaps[pick], "wrong": gaps[pick] > 0}, valid)

    return Algorithm(
        lambda _: BanditState(jnp.zeros(arms.T.shape, jnp.int32)),
        lambda key, state: BanditState(state.counts + outcome_counts(key, arms.T, pulls)),
        metrics,
        checks.MAX_COUNT // pulls,
    )
