"""Optimistic learners that see their reward: UCBVI, one UCBVI per reward, and multi-objective UCBVI."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks, bonuses
from jaxudrl._checks import Real
from jaxudrl._ops.arrays import RunningSum, for_each, normalise
from jaxudrl._ops.discounts import steps_left
from jaxudrl._ops.episodes import World
from jaxudrl._ops.keys import fold_in, uniform
from jaxudrl._ops.rewards import Remainder, UnitReward
from jaxudrl._ops.wide import only
from jaxudrl.algorithm import Algorithm, Metrics
from jaxudrl.bonuses import Bonus
from jaxudrl.explore.backup import optimistic
from jaxudrl.explore.settings import checked_rewards, max_episodes, random_ties, require_bonus, settings_of_bonus
from jaxudrl.explore.targets import REWARD_DIMS, Target, by_action, over_rewards, world_of
from jaxudrl.mdp import MDP, Table

Preferences = Callable[[Array, Array], Array]


class UcbviState(NamedTuple):
    counts: Any  # Counts
    policy: Array  # [H, S]: the actions of the next episode.
    q: Array  # [H, S, A]: optimistic, for rewards on [0, 1]; -inf for an unavailable action.
    q_remainder: Remainder  # What rounding leaves out of `q`, for rewards that one float cannot keep apart.
    error: Array  # Of `policy`.
    regret: RunningSum
    episodes: Array


def ucbvi(mdp: MDP, bonus: Bonus | None, *, ties: str = "first", per_step: bool = False) -> Algorithm:
    """UCBVI (Azar et al. 2017). One step is one episode.

    The reward is known, the kernel is not. After each episode, as in Algorithms 1 and 2 of Wu,
    Braverman and Yang's slides:

        Q_h = min(previous Q_h, H, r_h + bonus + Phat V_{h+1}),  V_h = max_a Q_h

    `Q_h = H` for a pair that was never tried. The next episode is greedy for Q. A discount
    multiplies `V_{h+1}`, and lowers the cap H to the sum of its first H powers. An unavailable
    action's Q is -inf.

    Args:
        mdp: rewards outside [0, 1] are mapped onto it. Results are in the user's units.
        bonus: one of `ju.bonuses`, any function of `Evidence`, or None.
        ties: `"first"` or `"random"`.
        per_step: whether to count each step apart even though the kernel is the same at all.

    Returns:
        An algorithm whose state has `policy` `[H, S]`, `q` `[H, S, A]` and `counts`. Its metrics are
        `regret`, the exact sum of `V* - V` over the episodes played; `mixture_error`, its mean;
        `error`, that of the next episode's policy; and `optimistic_value`, the bound on `V*`.

    Example:
        ```python
        learner = ju.explore.ucbvi(ju.envs.river_swim(), ju.bonuses.hoeffding(scale=0.05))
        state, metrics = ju.run(learner, jax.random.key(0), steps=500)
        print(metrics["regret"][-1], state.policy[0])
        ```
    """
    world, bonus, at_random = world_of(mdp), require_bonus("bonus", bonus), random_ties(ties)
    per_step = checks.flag("per_step", per_step)
    target, valid = Target.of(world, mdp, bonus), checks.validity(mdp, settings_of_bonus(bonus, mdp))

    def init(key: Array) -> UcbviState:
        return checks.voided(_first_state(world, at_random, per_step, target, key), valid)

    def metrics(state: UcbviState) -> Metrics:
        return {
            "regret": state.regret.value,
            "error": state.error,
            "mixture_error": state.regret.mean(state.episodes, state.error),
            "optimistic_value": target.reward.user_value(
                world.initial, target.reward.joined(state.q, state.q_remainder), world.discount
            ),
        }

    step = world.working(partial(_next_state, world, bonus, at_random, target), "q", "q_remainder")
    return Algorithm(init, step, metrics, max_episodes(mdp.horizon))


def _first_state(world: World, at_random: bool, per_step: bool, target: Target, key: Array) -> UcbviState:
    """With nothing seen, every Q is at the ceiling and every action is tied."""
    (H, A, S), dtype = target.gaps.shape, target.gaps.dtype
    policy = world.first_actions(key if at_random else None, H)
    q = only(world.available, jnp.full((H, A, S), steps_left(world.discount, H, dtype)[0], dtype)).mT
    error, regret = world.error(target.gaps, policy), RunningSum.zeros((), dtype)
    return UcbviState(
        world.no_counts(H, per_step), policy, q, target.reward.no_remainder(q), error, regret, jnp.int32(0)
    )


def _next_state(
    world: World, bonus: Bonus | None, at_random: bool, target: Target, key: Array, state: UcbviState
) -> UcbviState:
    """Play an episode, count it, and back up under the previous Q.

    Here `state.q` is `[H, A, S]`, as the backup wants it: `World.working` converts from and to the user's order.
    """
    key, tie_key = (fold_in(key, 0), fold_in(key, 1)) if at_random else (key, None)
    counts = state.counts.add(world.play(key, state.policy))
    regret = state.regret.add(state.error)
    previous_q = target.reward.joined(state.q, state.q_remainder)  # With `split`, this only carries extra precision.
    planned = optimistic(world.estimate(counts), target.reward, bonus, ceiling=previous_q, tie_key=tie_key)
    error = world.error(target.gaps, planned.actions) + planned.nan_if_invalid()
    return UcbviState(counts, planned.actions, *target.reward.split(planned.q), error, regret, state.episodes + 1)


def per_reward(
    mdp: MDP, rewards: Table, bonus: Bonus | None, *, ties: str = "first", per_step: bool = False
) -> Algorithm:
    """The reduction to supervised RL: a separate UCBVI for each of R rewards.

    This is the baseline of Wu, Braverman and Yang's slides. Each learner has its own counts and runs
    `Q_h = min(previous Q_h, H, r_h + bonus + Phat V_{h+1})`. One step is one episode for each.

    Args:
        mdp: its own reward is not used.
        rewards: `[R, S, A]` or `[R, H, S, A]`.
        bonus: as in `ucbvi`.
        ties: `"first"` or `"random"`.
        per_step: whether to count each step apart even though the kernel is the same at all.

    Returns:
        An algorithm whose state is that of `ucbvi` with a first axis R. The metric `episodes` is R
        times the step. `errors` and `mixture_errors` are `[R]`, and `worst_error` and
        `worst_mixture_error` their largest.

    Example:
        ```python
        rewards = np.random.default_rng(0).random((3, 4, 2))
        learners = ju.explore.per_reward(ju.envs.chain(4, 5, slip=0.1), rewards, ju.bonuses.hoeffding(0.1))
        print(ju.run(learners, jax.random.key(0), steps=200)[1]["worst_error"][-1])
        ```
    """
    world, bonus, at_random = world_of(mdp), require_bonus("bonus", bonus), random_ties(ties)
    per_step = checks.flag("per_step", per_step)
    rewards = checked_rewards(mdp, rewards)
    targets, numbers = Target.of(world, mdp, bonus, rewards), np.arange(len(rewards), dtype=np.int32)
    valid = checks.validity(mdp, rewards, settings_of_bonus(bonus, mdp))

    def init(key: Array) -> UcbviState:
        def first(target: Target, number: Array) -> UcbviState:
            return _first_state(world, at_random, per_step, target, fold_in(key, number))

        return checks.voided(for_each(first, targets, numbers), valid)

    def step(key: Array, states: UcbviState) -> UcbviState:
        def advance(target: Target, number: Array, state: UcbviState) -> UcbviState:
            return _next_state(world, bonus, at_random, target, fold_in(key, number), state)

        return for_each(advance, targets, numbers, states)

    def metrics(states: UcbviState) -> Metrics:
        mixture = states.regret.mean(states.episodes, states.error)
        return {"episodes": states.episodes.sum(dtype=jnp.int32), **over_rewards(states.error, mixture)}

    most = max_episodes(max(mdp.horizon, len(numbers)))
    return Algorithm(init, world.working(step, "q", "q_remainder"), metrics, most, REWARD_DIMS)


class MultiObjectiveState(NamedTuple):
    counts: Any  # Counts
    regret: RunningSum
    episodes: Array


def multi_objective(
    mdp: MDP,
    rewards: Table,
    preferences: Table | Callable[[Array, Array], Array] | None = None,
    scale: Real = 1.0,
    *,
    ties: str = "first",
    per_step: bool = False,
) -> Algorithm:
    """UCBVI for d objectives and a preference that changes each episode (Wu et al. 2021).

    An episode's reward is `w · r`, the mean of the objectives under its preference w. It is greedy for

        Q_h = min(H, w · r_h + scale * sqrt(min(d, S) H² / n) + Phat V_{h+1})

    Args:
        mdp: its own reward is not used.
        rewards: the objectives, `[d, S, A]` or `[d, H, S, A]`.
        preferences: `[N, d]` weights that sum to one, taken in turn, or a function of a key and
            the number of episodes so far. Default: uniform on the simplex.
        scale: multiplies the bonus.
        ties: `"first"` or `"random"`.
        per_step: whether to count each step apart even though the kernel is the same at all.

    Returns:
        An algorithm whose metric `regret` compares each episode with the optimum for its own preference.

    Example:
        ```python
        objectives = np.random.default_rng(0).random((3, 4, 2))
        learner = ju.explore.multi_objective(ju.envs.chain(4, 5, slip=0.1), objectives, scale=0.05)
        print(ju.run(learner, jax.random.key(0), steps=200)[1]["regret"][-1])
        ```
    """
    world, rewards, at_random = world_of(mdp), checked_rewards(mdp, rewards), random_ties(ties)
    per_step = checks.flag("per_step", per_step)
    H, d, dtype = mdp.horizon, len(rewards), mdp.dtype
    # The optimum is found anew for each episode, and no bonus covers its rounding.
    objectives = UnitReward.of(by_action(rewards), H, with_bonus=False, jointly=True)
    bonus = bonuses.hoeffding(scale, min(d, mdp.n_states))
    prefer, table = _preference_source(preferences, d, dtype)
    valid = checks.validity(mdp, rewards, table, settings_of_bonus(bonus, mdp))

    def init(_: Array) -> MultiObjectiveState:
        return checks.voided(
            MultiObjectiveState(world.no_counts(H, per_step), RunningSum.zeros((), dtype), jnp.int32(0)), valid
        )

    def step(key: Array, state: MultiObjectiveState) -> MultiObjectiveState:
        reward = objectives.mixed(prefer(fold_in(key, 0), state.episodes))
        tie_key = fold_in(key, 1) if at_random else None
        planned = optimistic(world.estimate(state.counts), reward, bonus, tie_key=tie_key)
        error = world.error(world.gaps(reward, H), planned.actions) + planned.nan_if_invalid()
        counts = state.counts.add(world.play(fold_in(key, 2), planned.actions))
        return MultiObjectiveState(counts, state.regret.add(error), state.episodes + 1)

    return Algorithm(init, world.working(step), lambda state: {"regret": state.regret.value}, max_episodes(H))


def _preference_source(preferences: Table | Preferences | None, d: int, dtype: Any) -> tuple[Preferences, Array | None]:
    """The preference as a function of a key and the episode's number, and the table that it reads, if any."""
    if preferences is None:
        return lambda key, _: normalise(-jnp.log1p(-uniform(key, (d,), dtype)), 0), None
    if callable(preferences):

        def checked(key: Array, episode: Array) -> Array:
            chosen = checks.numbers("preferences", preferences(key, episode))
            checks.shape("The result of preferences", chosen, d=(d,))
            return checks.distributions("preferences", chosen, dtype)

        return checked, None
    table = checks.numbers("preferences", preferences)
    checks.shape("preferences", table, Nd=(max(len(table), 1) if table.ndim > 1 else 1, d))
    weights = checks.distributions("preferences", table, dtype)
    return lambda _, episode: weights[episode % len(weights)], weights
