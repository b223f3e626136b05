"""Planning after exploration: for rewards chosen later, and for every command of a task."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl import _checks as checks, bonuses
from jaxudrl._backends.cpu import compiler
from jaxudrl._ops.arrays import RunningSum, for_each
from jaxudrl._ops.command_model import CommandModel
from jaxudrl._ops.kernel import Kernel
from jaxudrl.algorithm import Algorithm, Metrics
from jaxudrl.bonuses import Bonus
from jaxudrl.commands import CommandExtension, model_of, require_task
from jaxudrl.explore.backup import backup, require_bonus
from jaxudrl.explore.counts import Counts, Path, World, as_counts, from_table
from jaxudrl.explore.targets import Target, checked_rewards
from jaxudrl.mdp import MDP, Table, require_mdp

_AUTHORS_BONUS = bonuses.hoeffding(log=0.5)


class Plan(NamedTuple):
    """Planned policies and their exact errors. The R axis is there only for a batch of rewards."""

    policy: Array  # [..., R, H, S] actions.
    error: Array  # [..., R]: V* - V at the initial distribution.


class Mixture(NamedTuple):
    """The uniform mixture of the policies planned after each episode."""

    policies: Array | None  # [..., R, history, H, S] actions; -1 for episodes that were not played.
    error: Array  # [..., R]


def plan(mdp: MDP, counts: Any, rewards: Table | None = None, bonus: Bonus | None = _AUTHORS_BONUS) -> Plan:
    """Plan on gathered counts for a batch of rewards, in one computation.

    Returns `policy` `[..., R, H, S]` and its exact `error` `[..., R]`, whose largest is the
    reward-free error of the set.

    Args:
        mdp: the true MDP. Only the errors use its kernel.
        counts: an explorer's `state.counts`, or `[S, A, S']` integers. Leading axes, such as the
            seeds of `ju.final_states`, come back in the result.
        rewards: `[R, S, A]` or `[R, H, S, A]`. One `[S, A]` reward, and the default `mdp.reward`, give no R axis.
        bonus: by default UCB-Clip's, `sqrt(H² / (2 n))`. None plans on the plain estimate.
    """
    seen = _checked_counts(require_mdp(mdp), counts)

    def for_one_run(world: World, target: Target, counts: Counts) -> Plan:
        return Plan(*target.plan(world, counts, require_bonus("bonus", bonus)))

    return _for_each_run(for_one_run, mdp, rewards, seen, seen.visits.shape[:-2])


def plan_mixture(
    mdp: MDP, state: Any, rewards: Table | None = None, bonus: Bonus | None = _AUTHORS_BONUS, *, policies: bool = False
) -> Mixture:
    """The mixture policy for rewards chosen after exploring, from the logged episodes.

    Returns its exact `error` `[..., R]`, and if asked for, its `policies` `[..., R, history, H, S]`:
    those planned after each episode, and -1 for episodes that were not played.

    Args:
        mdp: the true MDP.
        state: the final state of an explorer that ran with `history=steps`, or a batch of them.
        rewards: as in `plan`.
        bonus: as in `plan`.
        policies: whether to return the mixture's members too.
    """
    if getattr(state, "history", None) is None:
        raise ValueError("The mixture needs the episodes in order: pass a state from exploring with history=steps.")
    seen = _checked_counts(require_mdp(mdp), state.counts)
    runs = (
        seen,
        Path(jnp.asarray(state.history.entries), jnp.asarray(state.history.states)),
        jnp.asarray(state.episodes),
    )

    def for_one_run(world: World, target: Target, run: tuple[Counts, Path, Array]) -> Mixture:
        last, history, played = run

        def replay(carry: tuple[Counts, RunningSum], inputs: tuple[Path, Array]) -> tuple[Any, Array | None]:
            (counts, summed), (path, happened) = carry, inputs
            counts = counts.add(path, happened)
            actions, error = target.plan(world, counts, require_bonus("bonus", bonus))
            return (counts, summed.add(error * happened)), jnp.where(happened, actions, -1) if policies else None

        empty = jax.tree.map(jnp.zeros_like, last)._replace(successors=last.successors)
        first = empty, RunningSum.zeros(target.low.shape, mdp.dtype)
        (_, summed), members = lax.scan(replay, first, (history, jnp.arange(len(history.entries)) < played))
        error = summed.mean(played, target.first_action_error(world))
        return Mixture(None if members is None else jnp.moveaxis(members, 0, -3), error)

    return _for_each_run(for_one_run, mdp, rewards, runs, seen.visits.shape[:-2])


def plan_commands(task: CommandExtension, counts: Any) -> Array:
    """The policy `[H, G, S, A]` that is best for every command on the estimated kernel.

    There is no bonus. A pair that was never tried counts as sure to succeed.
    """
    seen, model = _checked_counts(require_task(task).mdp, counts), model_of(task)
    return compiler.call(lambda: _map_leading(lambda one: _command_policy(model, one), seen, seen.visits.shape[:-2]))


def then_plan(task: CommandExtension, explorer: Algorithm) -> Algorithm:
    """Explore `task.mdp` without rewards, then plan for every command: a rival to eUDRL.

    The steps and the state are the explorer's. The metrics are eUDRL's, of `plan_commands` on the
    counts so far. An episode takes H environment steps. Build the explorer with `mixture=False`,
    which spares it the planning for `mdp.reward`.
    """
    model = model_of(task)
    optimum = model.optimum()

    def metrics(state: Any) -> Metrics:
        if not hasattr(state, "counts"):
            raise ValueError("then_plan needs an explorer whose state has counts, such as ju.explore.ucb_clip.")
        return model.metrics(optimum, _command_policy(model, _checked_counts(task.mdp, state.counts)))

    return replace(explorer, metrics=metrics)


def _command_policy(model: CommandModel, counts: Counts) -> Array:
    dtype = model.start.dtype
    actions = for_each(lambda goal: backup(counts, dtype, None, ceiling=1.0, final=goal).actions, model.fulfils().T)
    return jax.nn.one_hot(actions.swapaxes(0, 1)[::-1], model.kernel.n_actions, dtype=dtype)


def _checked_counts(mdp: MDP, counts: Any) -> Counts:
    counts = getattr(counts, "counts", counts)
    seen = as_counts(counts) if hasattr(counts, "tallies") else from_table(mdp, counts)
    sizes = (*seen.visits.shape[:-3:-1], seen.arrivals.shape[-2])
    if sizes != (mdp.n_states, mdp.n_actions, mdp.horizon):
        raise ValueError(f"These counts are of an MDP with (S, A, H) = {sizes}, not of {mdp!r}.")
    return seen


def _for_each_run(
    function: Callable[..., Any], mdp: MDP, rewards: Table | None, runs: Any, batch: tuple[int, ...]
) -> Any:
    kernel = Kernel.of(mdp.transition)
    if rewards is not None and checks.numbers("rewards", rewards).ndim == 2:
        mdp, rewards = mdp.replace(reward=rewards), None
    table = None if rewards is None else checked_rewards(mdp, rewards)

    def compute() -> Any:
        world = World.on(kernel, mdp.initial)
        target = (
            Target.of(world, mdp.reward, mdp.horizon) if table is None else Target.of_each(world, table, mdp.horizon)
        )
        return _map_leading(lambda run: function(world, target, run), runs, batch)

    return compiler.call(compute)


def _map_leading(function: Callable[[Any], Any], runs: Any, batch: tuple[int, ...]) -> Any:
    """Apply a function of one run over any leading axes, one run at a time to bound memory."""
    if not batch:
        return function(runs)
    results = lax.map(function, jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(batch) :]), runs))
    return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), results)
