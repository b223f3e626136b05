"""Baselines that estimate the kernel and the reward, and plan before each episode: PSRL, RLSVI and UCBVI."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl._ops.arrays import RunningSum
from jaxudrl._ops.bellman import at_step
from jaxudrl._ops.counts import Counts, Estimate
from jaxudrl._ops.experience import Experience, from_tables, paid_by_state
from jaxudrl._ops.induction import Step, induction
from jaxudrl._ops.keys import fold_in
from jaxudrl._ops.variates import dirichlet_expectation, normal
from jaxudrl.algorithm import Algorithm
from jaxudrl.bonuses import Bonus
from jaxudrl.explore.agents import Agent, Episode
from jaxudrl.explore.estimator import Backup, Estimator, estimate_of
from jaxudrl.explore.playing import Shown, played
from jaxudrl.explore.settings import require_bonus, settings_of_bonus
from jaxudrl.mdp import MDP


class ModelState(NamedTuple):
    """The `state.agent` of each."""

    counts: Counts
    paid: RunningSum  # [(H,) S, A]: each pair's rewards, summed.
    q: Array | None = None  # [H, S, A], of UCBVI.
    actions: Array | None = None  # [H, S]
    values: Array | None = None  # [S]: those of the first step.


def _empty(model: Estimator) -> Experience:
    return model.empty()._replace(listed=None)  # A `ModelState` has its own list of successors.


def _shown(model: Estimator) -> Shown:
    return Shown(
        lambda seen: ModelState(model.counts(seen), paid_by_state(seen)),
        lambda state: from_tables(state.counts, state.paid),
    )


def psrl(mdp: MDP, scale: Real = 1.0, *, regret: str = "exact") -> Algorithm:
    """Posterior sampling (Osband et al. 2013), with the priors of its authors' code. One step is one episode.

    Before each episode it draws an MDP, solves it and follows its policy. With n the visits to a pair:

        P(. | s, a) ~ Dirichlet(1 + n(s, a, .)),  over all S states
        r(s, a) ~ Normal(sum of rewards / (1 + n), scale² / (1 + n))

    Counts are pooled over steps, unless the kernel or the reward depends on the step.

    Args:
        mdp: the learner sees only its episodes.
        scale: multiplies the rewards' standard deviation.
        regret: `"exact"` or `"path"`, as in `online`, whose state and metrics it has.

    Example:
        ```python
        _, metrics = ju.run(ju.explore.psrl(ju.envs.river_swim()), jax.random.key(0), steps=200)
        print(metrics["regret"][-1])
        ```
    """
    model, scale = Estimator(mdp), checks.real("scale", scale)

    def policy(key: Array, seen: Experience) -> Array:
        estimate = estimate_of(model, seen)
        if estimate.per_step:
            return induction(Partial(_q_of_a_draw_per_step, key, scale, seen.paid.value), estimate).actions
        return induction(
            Partial(_q_of_a_draw, *_posterior_draw(key, scale, seen.paid.value, estimate)), estimate
        ).actions

    return played(mdp, Agent(lambda _: _empty(model), policy, model.add), regret, scale, shown=_shown(model))


def _posterior_draw(key: Array, scale: Real, paid: Array, estimate: Estimate) -> tuple[Array, Partial]:
    """A reward, and the function from values to their mean under a kernel, both from the posterior."""
    share = 1 / (1 + estimate.visits).astype(estimate.dtype)
    reward = paid * share + scale * jnp.sqrt(share) * normal(fold_in(key, 0), paid.shape, estimate.dtype)
    return reward, dirichlet_expectation(fold_in(key, 1), estimate.counts, estimate.dtype)


def _q_of_a_draw(reward: Array, expect: Partial, _: Estimate, step: Step) -> Array:
    return reward + expect(step.next_values)


def _q_of_a_draw_per_step(key: Array, scale: Real, paid: Array, estimate: Estimate, step: Step) -> Array:
    return _q_of_a_draw(*_posterior_draw(fold_in(key, step.h), scale, at_step(paid, step.h), estimate), estimate, step)


def rlsvi(mdp: MDP, scale: Real = 1.0, *, regret: str = "exact") -> Algorithm:
    """Randomised least-squares value iteration (Russo 2019). One step is one episode.

    Episode k is greedy for a backup with fresh noise on every `(h, s, a)`. Counts are per step, and both estimates
    are zero where `n = 0`. The constants are this library's own, and so large that a useful `scale` is far under 1.

        Q_h = mean reward + Phat V_{h+1} + Normal(0, scale² beta / (n + 1))
        beta = S H³ ln(2 H S A k) / 2

    Args:
        mdp: the learner sees only its episodes.
        scale: multiplies the noise.
        regret: `"exact"` or `"path"`, as in `online`, whose state and metrics it has.

    Example:
        ```python
        _, metrics = ju.run(ju.explore.rlsvi(ju.envs.chain(4, horizon=5), 0.01), jax.random.key(0), steps=200)
        print(metrics["regret"][-1])
        ```
    """
    model, scale = Estimator(mdp, per_step=True), checks.real("scale", scale)
    H, S, A = mdp.horizon, mdp.n_states, mdp.n_actions

    def policy(key: Array, seen: Experience) -> Array:
        k = seen.arrivals[0].sum().astype(mdp.dtype) + 1
        beta = S * float(H) ** 3 * (math.log(2 * H * S * A) + jnp.log(k)) / 2
        rule = Partial(_randomised_q, key, scale * jnp.sqrt(beta), seen.paid.value)
        return induction(rule, estimate_of(model, seen)).actions

    return played(mdp, Agent(lambda _: _empty(model), policy, model.add), regret, scale, shown=_shown(model))


def _randomised_q(key: Array, deviation: Array, paid: Array, estimate: Estimate, step: Step) -> Array:
    n = estimate.visits.astype(estimate.dtype)
    noise = deviation * jax.lax.rsqrt(n + 1) * normal(fold_in(key, step.h), n.shape, n.dtype)
    return (at_step(paid, step.h) + estimate.counts.expect(step.next_values)) / jnp.maximum(n, 1) + noise


class LearningState(NamedTuple):
    seen: Experience
    backup: Backup


def learning_ucbvi(mdp: MDP, bonus: Bonus | None, *, per_step: bool = False, regret: str = "exact") -> Algorithm:
    """UCBVI (Azar et al. 2017) that must learn the reward. One step is one episode.

    It is `ucbvi` with the mean of the rewards seen in place of the true one, and ties to the first action:

        Q_h = min(previous Q_h, H, mean reward + bonus + Phat V_{h+1}),  Q_h = H for an untried pair

    Args:
        mdp: the learner sees only its episodes.
        bonus: one of `ju.bonuses`, any function of `Evidence`, or None. It must cover the rewards' noise too.
        per_step: whether to count each step apart even though the MDP is the same at all.
        regret: `"exact"` or `"path"`, as in `online`, whose state and metrics it has.

    Example:
        ```python
        learner = ju.explore.learning_ucbvi(ju.envs.river_swim(), ju.bonuses.hoeffding(scale=0.05))
        print(ju.run(learner, jax.random.key(0), steps=500)[1]["regret"][-1])
        ```
    """
    model, bonus = Estimator(mdp, per_step), require_bonus("bonus", bonus)
    tables = _shown(model)

    def init(_: Array) -> LearningState:
        return LearningState(_empty(model), model.optimistic(_empty(model), None))

    def update(state: LearningState, episode: Episode) -> LearningState:
        seen = model.add(state.seen, episode)
        return LearningState(seen, model.optimistic(seen, bonus, previous=state.backup))

    def to_user(state: LearningState) -> ModelState:
        seen, backup = state
        return tables.to_user(seen)._replace(q=backup.q, actions=backup.chosen, values=backup.values)

    def to_agent(state: Any) -> LearningState:
        return LearningState(tables.to_agent(state), Backup(state.actions, state.values, state.q.mT))

    agent = Agent(init, lambda _, state: state.backup.chosen, update, lambda state: state.backup.values)
    return played(mdp, agent, regret, settings_of_bonus(bonus, mdp), shown=Shown(to_user, to_agent))
