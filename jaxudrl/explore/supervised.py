"""Optimistic learners that see their reward: UCBVI, one UCBVI per reward, and multi-objective UCBVI."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks, bonuses
from jaxudrl._checks import Real
from jaxudrl._ops import bellman
from jaxudrl._ops.arrays import RunningSum, einsum, for_each, normalise
from jaxudrl._ops.keys import fold_in, uniform
from jaxudrl.algorithm import Algorithm, Metrics
from jaxudrl.bonuses import Bonus
from jaxudrl.explore.backup import backup, random_ties, require_bonus
from jaxudrl.explore.counts import Counts, World, max_episodes
from jaxudrl.explore.targets import REWARD_DIMS, Target, checked_rewards, over_rewards, unit_range
from jaxudrl.mdp import MDP, Table


class UcbviState(NamedTuple):
    counts: Counts
    policy: Array  # [H, S]: the actions of the next episode.
    upper: Array  # [H, A, S]: optimistic Q, for rewards on [0, 1].
    error: Array
    regret: RunningSum
    episodes: Array

    @property
    def q(self) -> Array:
        """The optimistic Q as `[H, S, A]`, for rewards on [0, 1]."""
        return self.upper.swapaxes(-1, -2)


def ucbvi(mdp: MDP, bonus: Bonus, *, ties: str = "first") -> Algorithm:
    """UCBVI (Azar et al. 2017). One step is one episode.

    `Q_h = min(previous Q_h, H, r + bonus + Phat V_{h+1})`. The reward is known, the kernel is not.
    The state has `policy` `[H, S]`, `q` and `counts`.

    Metrics: `regret`, the exact sum of `V* - V` over the episodes played; `mixture_error`, its
    mean; `error`, that of the next episode's policy; and `optimistic_value`, the bound on `V*`.

    Args:
        mdp: rewards outside [0, 1] are mapped onto it. Results are in the user's units.
        bonus: one of `ju.bonuses`, or any function of `Evidence`.
        ties: `"first"` or `"random"`.
    """
    world = World.of(mdp)
    return _ucbvi(world, Target.of(world, mdp.reward, mdp.horizon), bonus, ties)


def _ucbvi(world: World, target: Target, bonus: Bonus, ties: str) -> Algorithm:
    (H, A, S), dtype = target.gaps.shape, target.gaps.dtype
    require_bonus("bonus", bonus)
    at_random = random_ties(ties)

    def init(key: Array) -> UcbviState:
        # With nothing seen every action is tied, so there is no need to compile a backup.
        noise = uniform(key, (H, S), dtype) if at_random else jnp.zeros((H, S), dtype)
        actions, upper = (noise * A).astype(jnp.int32), jnp.full((H, A, S), H, dtype)
        error = target.error(world, actions)
        return UcbviState(world.no_counts(H), actions, upper, error, RunningSum.zeros((), dtype), jnp.int32(0))

    def step(key: Array, state: UcbviState) -> UcbviState:
        key, tie_key = (fold_in(key, 0), fold_in(key, 1)) if at_random else (key, None)
        counts = state.counts.add(world.play(key, state.policy))
        actions, _, upper = backup(counts, dtype, bonus, target.reward, ceiling=state.upper, tie_key=tie_key)
        assert upper is not None
        regret = state.regret.add(state.error)
        return UcbviState(counts, actions, upper, target.error(world, actions), regret, state.episodes + 1)

    def metrics(state: UcbviState) -> Metrics:
        return {
            "regret": state.regret.value,
            "error": state.error,
            "mixture_error": state.regret.mean(state.episodes, state.error),
            "optimistic_value": target.in_user_units(world, state.upper[0].max(0)),
        }

    return Algorithm(init, step, metrics, max_episodes(H))


def per_reward(mdp: MDP, rewards: Table, bonus: Bonus, *, ties: str = "first") -> Algorithm:
    """The reduction to supervised RL: a separate UCBVI for each of R rewards.

    One step is one episode for each, so the metric `episodes` is R times the step. `errors` and
    `mixture_errors` are `[R]`, and `worst_error` and `worst_mixture_error` their largest.
    """
    world = World.of(mdp)
    targets = Target.of_each(world, checked_rewards(mdp, rewards), mdp.horizon)
    R = len(targets.low)

    learner = partial(_ucbvi, world, bonus=bonus, ties=ties)

    def init(key: Array) -> UcbviState:
        return for_each(lambda target, number: learner(target).init(fold_in(key, number)), targets, jnp.arange(R))

    def step(key: Array, states: UcbviState) -> UcbviState:
        def one(target: Target, number: Array, state: UcbviState) -> UcbviState:
            # All rewards share one table of successors, which is then cheaper to read.
            shared = state.counts._replace(successors=world.kernel.successors)
            return learner(target).step(fold_in(key, number), state._replace(counts=shared))

        return for_each(one, targets, jnp.arange(R), states)

    def metrics(states: UcbviState) -> Metrics:
        mixture = states.regret.mean(states.episodes, states.error)
        return {"episodes": states.episodes.sum(dtype=jnp.int32), **over_rewards(states.error, mixture)}

    require_bonus("bonus", bonus)
    random_ties(ties)
    return Algorithm(init, step, metrics, max_episodes(max(mdp.horizon, R)), REWARD_DIMS)


class MultiObjectiveState(NamedTuple):
    counts: Counts
    regret: RunningSum
    episodes: Array


def multi_objective(
    mdp: MDP,
    rewards: Table,
    preferences: Table | Callable[[Array, Array], Array] | None = None,
    scale: Real = 1.0,
    *,
    ties: str = "first",
) -> Algorithm:
    """UCBVI for d objectives and a preference that changes each episode (Wu et al. 2021).

    An episode's reward is its preference's mean of the objectives. The backup takes no minimum over
    episodes, and its bonus is `scale * sqrt(min(d, S) H² / n)`. The metric `regret` compares each
    episode with the optimum for its own preference.

    Args:
        mdp: its own reward is not used.
        rewards: the objectives, `[d, S, A]` or `[d, H, S, A]`.
        preferences: `[N, d]` weights that sum to one, taken in turn, or a function of a key and
            the number of episodes so far. Default: uniform on the simplex.
        scale: multiplies the bonus.
        ties: `"first"` or `"random"`.
    """
    world, objectives = World.of(mdp), checked_rewards(mdp, rewards)
    H, d, dtype = mdp.horizon, len(objectives), mdp.dtype
    low, span = unit_range(objectives)
    scaled = jax.vmap(bellman.by_step)((objectives - low) / span)
    bonus, at_random = bonuses.hoeffding(scale, min(d, mdp.n_states)), random_ties(ties)
    prefer = _preference_source(preferences, d, dtype)

    def step(key: Array, state: MultiObjectiveState) -> MultiObjectiveState:
        reward = einsum("d,dhas->has", prefer(fold_in(key, 0), state.episodes), scaled)
        planned = backup(state.counts, dtype, bonus, reward, tie_key=fold_in(key, 1) if at_random else None)
        target = Target(reward, low, span, span * bellman.optimal(world.kernel, reward, H)[2])
        error = target.error(world, planned.actions) + planned.fault()
        counts = state.counts.add(world.play(fold_in(key, 2), planned.actions))
        return MultiObjectiveState(counts, state.regret.add(error), state.episodes + 1)

    return Algorithm(
        lambda _: MultiObjectiveState(world.no_counts(H), RunningSum.zeros((), dtype), jnp.int32(0)),
        step,
        lambda state: {"regret": state.regret.value},
        max_episodes(H),
    )


def _preference_source(
    preferences: Table | Callable[[Array, Array], Array] | None, d: int, dtype: object
) -> Callable[[Array, Array], Array]:
    if preferences is None:
        return lambda key, _: normalise(-jnp.log1p(-uniform(key, (d,), dtype)), 0)
    if callable(preferences):
        return lambda key, episode: checks.distributions("preferences", preferences(key, episode), dtype)
    table = checks.numbers("preferences", preferences)
    checks.shape("preferences", table, Nd=(max(len(table), 1) if table.ndim > 1 else 1, d))
    weights = checks.distributions("preferences", table, dtype)
    return lambda _, episode: weights[episode % len(weights)]
