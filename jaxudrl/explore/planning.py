"""Planning after exploration: for rewards chosen later, and for every command of a task."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl import _checks as checks, bonuses
from jaxudrl._checks import Real
from jaxudrl._ops.arrays import RunningSum, for_each
from jaxudrl._ops.command_model import CommandModel
from jaxudrl._ops.counts import Counts, Estimate, Seen
from jaxudrl._ops.runs import for_each_run
from jaxudrl.algorithm import Algorithm, Metrics
from jaxudrl.bonuses import Bonus
from jaxudrl.commands import CommandExtension, model_of, require_task
from jaxudrl.explore.backup import optimistic
from jaxudrl.explore.counts import History, checked_counts
from jaxudrl.explore.settings import checked_rewards, require_bonus, settings_of_bonus
from jaxudrl.explore.targets import Target, availability, world_of
from jaxudrl.mdp import FEATURES, MDP, Table, require_mdp


def planning_bonus(scale: Real = 1.0) -> Bonus:
    """UCB-Clip's, `scale * sqrt(H² / (2 n))`."""
    return bonuses.hoeffding(scale, log=0.5)


_DEFAULT_BONUS = planning_bonus()


class Plan(NamedTuple):
    """Planned policies and their exact errors. The R axis is there only for a batch of rewards."""

    policy: Array  # [..., R, H, S] actions.
    error: Array  # [..., R]: V* - V at the initial distribution.


class Mixture(NamedTuple):
    """The uniform mixture of the policies planned after each episode."""

    policies: Array | None  # [..., R, history, H, S] actions; -1 for episodes that were not played.
    error: Array  # [..., R]


def plan(
    mdp: MDP, counts: Any, rewards: Table | None = None, bonus: Bonus | None = _DEFAULT_BONUS, *, per_step: bool = False
) -> Plan:
    """Plan on gathered counts for a batch of rewards, in one computation.

    This is the planning phase of Wu, Braverman and Yang's slides. The policy is greedy for
    `Q_h = min(H, r_h + bonus + Phat V_{h+1})`, with `Q_h = H` for a pair that was never tried.
    A discount multiplies `V_{h+1}`, and lowers the cap H to the sum of its first H powers.

    Args:
        mdp: the true MDP. Only the errors use its kernel.
        counts: an explorer's `state.counts`, or `[S, A, S']` integers. Leading axes, such as the
            seeds of `ju.final_states`, come back in the result. A pooled array does not say at which
            step a state was entered, so a bonus's `next_visits` is then zero.
        rewards: `[R, S, A]` or `[R, H, S, A]`. One `[S, A]` reward, and the default `mdp.reward`, give no R axis.
            They are paid as given, in terminal states too. An unavailable action's may be anything.
        bonus: by default UCB-Clip's, `sqrt(H² / (2 n))`. None plans on the plain estimate.
        per_step: whether an array of counts is `[H, S, A, S']`, as it must be if the kernel is per step.
            An explorer's counts say so themselves.

    Returns:
        `policy` `[..., R, H, S]` and its exact `error` `[..., R]`, whose largest is the reward-free
        error of the set.

    Example:
        ```python
        mdp = ju.envs.chain(4, horizon=5, slip=0.1)
        state, _ = ju.run(ju.explore.uniform(mdp), jax.random.key(0), steps=500)
        rewards = np.random.default_rng(0).random((10, 4, 2))
        print(ju.explore.plan(mdp, state.counts, rewards, bonus=None).error.max())
        ```
    """
    runs, in_order, valid_counts = checked_counts(require_mdp(mdp, FEATURES), counts, per_step)
    mdp, rewards = with_rewards(mdp, rewards, bonus)

    def planner() -> Any:
        world = world_of(mdp)
        target, valid = Target.of(world, mdp, bonus, rewards), _validity(mdp, rewards, bonus) & valid_counts

        def for_one_run(counts: Counts) -> Plan:
            policy, error = target.plan(world, world.estimate(Seen.of(counts, in_order)), bonus)
            error = checks.voided(error, valid)
            return Plan(jnp.where(jnp.isnan(error)[..., None, None], -1, policy), error)

        return for_one_run

    return for_each_run(planner, runs, runs.arrivals.shape[:-2])


def plan_mixture(
    mdp: MDP, state: Any, rewards: Table | None = None, bonus: Bonus | None = _DEFAULT_BONUS, *, policies: bool = False
) -> Mixture:
    """The mixture policy for rewards chosen after exploring, from the logged episodes.

    It draws one of `plan(counts after k episodes)` for k from 1 to K uniformly, so its error is the
    mean of theirs. This is the policy of UCB-Clip's theorem (Wu, Braverman and Yang).

    Args:
        mdp: the true MDP.
        state: the final state of an explorer that ran with `history=steps`, or a batch of them.
        rewards: as in `plan`.
        bonus: as in `plan`.
        policies: whether to return the mixture's members too.

    Returns:
        Its exact `error` `[..., R]`, and if asked for, its `policies` `[..., R, history, H, S]`:
        those planned after each episode, and -1 for episodes that were not played.

    Example:
        ```python
        mdp = ju.envs.chain(4, horizon=5, slip=0.1)
        state, _ = ju.run(ju.explore.uniform(mdp, history=200), jax.random.key(0), steps=200)
        print(ju.explore.plan_mixture(mdp, state, bonus=None).error)
        ```
    """
    if getattr(state, "history", None) is None:
        raise ValueError("The mixture needs the episodes in order: pass a state from exploring with history=steps.")
    counts, _, _ = checked_counts(require_mdp(mdp, FEATURES), state.counts)
    log = History(jnp.asarray(state.history.states, jnp.int32), jnp.asarray(state.history.actions, jnp.int32))
    (mdp, rewards), policies = with_rewards(mdp, rewards, bonus), checks.flag("policies", policies)

    def planner() -> Any:
        world = world_of(mdp)
        target, valid = Target.of(world, mdp, bonus, rewards), _validity(mdp, rewards, bonus)

        def for_one_run(run: tuple[Counts, History]) -> Mixture:
            nothing, log = Seen.before_any(run[0]), run[1]

            def replay(carry: tuple[Any, RunningSum], episode: History) -> tuple[Any, Array | None]:
                (tally, summed), played = carry, episode.actions[0] >= 0
                seen = nothing._replace(tally=tally).add(episode.states, episode.actions, played)
                policy, error = target.plan(world, world.estimate(seen), bonus)
                member = jnp.where(played & valid, policy, -1) if policies else None
                return (seen.tally, summed.add(error * played)), member

            first_error = target.error_without_data(world)
            (_, summed), members = lax.scan(
                replay, (nothing.tally, RunningSum.zeros(first_error.shape, mdp.dtype)), log
            )
            error = summed.mean((log.actions[:, 0] >= 0).sum(), first_error)
            return Mixture(None if members is None else jnp.moveaxis(members, 0, -3), checks.voided(error, valid))

        return for_one_run

    return for_each_run(planner, (counts, log), counts.arrivals.shape[:-2])


def plan_commands(task: CommandExtension, counts: Any, *, per_step: bool = False) -> Array:
    """The policy `[H, G, S, A]` that is best for every command on the estimated kernel.

    For each goal it is greedy for `Q_h = Phat V_{h+1}`, where the last V is 1 in the states that
    fulfil the goal. There is no bonus. A pair that was never tried counts as sure to succeed.

    Args:
        task: its goals, horizon and available actions are used, not its kernel or discount.
        counts: as in `plan`. Counts per step are pooled, unless the kernel is per step.
        per_step: as in `plan`.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        state, _ = ju.run(ju.explore.uniform(task.mdp), jax.random.key(0), steps=1000)
        print(task.metrics(ju.explore.plan_commands(task, state.counts))["objective"])  # 0.6
        ```
    """
    (runs, in_order, valid), model = checked_counts(require_task(task).mdp, counts, per_step), model_of(task)
    policy = for_each_run(
        lambda: lambda run: _command_policy(task.mdp, model, run, in_order), runs, runs.arrivals.shape[:-2]
    )
    return checks.voided(policy, valid & checks.validity(task))


def then_plan(task: CommandExtension, explorer: Algorithm) -> Algorithm:
    """Explore `task.mdp` without rewards, then plan for every command: a rival to eUDRL.

    The steps and the state are the explorer's. The metrics are eUDRL's, of `plan_commands` on the
    counts so far. An episode takes H environment steps.

    Args:
        task: the commands to plan for.
        explorer: one for `task.mdp`. Build it with `mixture=False`, which spares it the planning
            for `mdp.reward`.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        method = ju.explore.then_plan(task, ju.explore.minimax(task.mdp, mixture=False))
        print(ju.run(method, jax.random.key(0), steps=1000, record=[1000])[1]["objective"])  # 0.6
        ```
    """
    model = model_of(task)
    optimum, valid = model.optimum(), checks.validity(task)

    def metrics(state: Any) -> Metrics:
        if not hasattr(state, "counts"):
            raise ValueError("then_plan needs an explorer whose state has counts, such as ju.explore.ucb_clip.")
        counts, in_order, valid_counts = checked_counts(task.mdp, state.counts)
        found = model.metrics(optimum, _command_policy(task.mdp, model, counts, in_order))
        return checks.voided(found, valid & valid_counts & checks.validity(state))

    return replace(explorer, metrics=metrics)


def _command_policy(mdp: MDP, model: CommandModel, counts: Counts, in_order: bool) -> Array:
    dtype = model.start.dtype
    if counts.per_step and mdp.transition.ndim == 3:  # A command may be given at any step.
        counts, in_order = counts.pooled(), True
    estimate = Estimate.of(*Seen.of(counts, in_order), dtype)._replace(available=availability(mdp))
    actions = for_each(
        lambda goal: optimistic(estimate, None, None, ceiling=1.0, final=goal).actions, model.fulfils().T
    )
    return jax.nn.one_hot(actions.swapaxes(0, 1)[::-1], mdp.n_actions, dtype=dtype)


def with_rewards(mdp: MDP, rewards: Table | None, bonus: Bonus | None) -> tuple[MDP, Array | None]:
    """A batch of rewards, checked. A single one goes into the MDP instead."""
    require_bonus("bonus", bonus)
    if rewards is not None and checks.numbers("rewards", rewards).ndim == 2:
        return mdp.replace(reward=rewards, reward_noise=None), None
    return mdp, None if rewards is None else checked_rewards(mdp, rewards)


def _validity(mdp: MDP, rewards: Array | None, bonus: Bonus | None) -> Any:
    return checks.validity(mdp, rewards, settings_of_bonus(bonus, mdp))
