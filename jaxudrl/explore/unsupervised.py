"""The loop of every explorer that never sees a reward, and the errors that planning would make."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl._ops.arrays import RunningSum
from jaxudrl._ops.counts import Estimate
from jaxudrl._ops.discounts import steps_left
from jaxudrl._ops.induction import Greedy
from jaxudrl._ops.keys import fold_in
from jaxudrl.algorithm import Algorithm, Metrics
from jaxudrl.bonuses import Bonus
from jaxudrl.explore.backup import optimistic
from jaxudrl.explore.counts import History
from jaxudrl.explore.settings import (
    checked_rewards,
    max_episodes,
    random_ties,
    require_bonus,
    settings_of,
    settings_of_bonus,
)
from jaxudrl.explore.targets import REWARD_DIMS, Target, over_rewards, world_of
from jaxudrl.mdp import FEATURES, MDP, Table, require_mdp


class Options(TypedDict, total=False):
    """The keywords of `reward_free` that every named explorer takes."""

    rewards: Table | None
    ties: str
    mixture: bool
    history: int
    per_step: bool


class ExplorerState(NamedTuple):
    counts: Any  # Counts
    policy: Array  # [H, S]: the actions of the next episode.
    value: Array  # The exploration value.
    episodes: Array  # Those played: fewer than the steps once the explorer has stopped.
    errors: list[Array]  # Of the latest plans, for `mdp.reward` and for `rewards`. Kept for the mixture only.
    summed_errors: list[RunningSum]
    history: History | None


class Strategy(NamedTuple):
    """How an explorer chooses its next episode, and when it stops."""

    backup: Callable[[Estimate, Array | None], Greedy] | None  # It gets a key for random ties. None acts at random.
    settings: Any  # Its traced numbers, which are NaN if they are invalid.
    stop: Callable[[Array], Array] | None = None
    starts_at_horizon: bool = False  # Whether every Q is H before the first episode, which spares a backup.


def reward_free(
    mdp: MDP,
    bonus: Bonus | None,
    planning_bonus: Bonus | None = None,
    *,
    rewards: Table | None = None,
    ties: str = "first",
    mixture: bool = True,
    history: int = 0,
    per_step: bool = False,
    growth: Real = 1.0,
    stop: Callable[[Array], Array] | None = None,
) -> Algorithm:
    """Explore greedily on a bonus alone, and measure what planning on the counts would give.

    This is the scheme of Wu, Braverman and Yang's slides. One step is one episode, after which
    both backups run on the estimated kernel `Phat`, with `V_h = max_a Q_h`:

        to explore:  Q_h = min(H, bonus + growth * Phat V_{h+1})
        to plan:     Q_h = min(H, r_h + planning_bonus + Phat V_{h+1})

    As in the authors' code, and unlike in `ucbvi`, neither takes the minimum with the previous episode's Q.
    In both, `Q_h = H` for a pair that was never tried. A discount multiplies `V_{h+1}`, and lowers
    the cap H to the sum of its first H powers. Only available actions are taken.

    Args:
        mdp: exploration never reads its reward.
        bonus: what exploration maximises. None takes uniformly random actions.
        planning_bonus: the bonus of the planning backup, if any.
        rewards: a further set, `[R, S, A]` or `[R, H, S, A]`. It adds `errors` and `mixture_errors`
            `[R]`, and their largest, `worst_error` and `worst_mixture_error`.
        ties: `"first"` or `"random"`, while exploring. Planning takes the first.
        mixture: False drops the mixture's metrics. Planning then runs at recorded steps only,
            which makes an episode two to three times cheaper.
        history: the number of episodes to log, for `plan_mixture`. Longer runs are refused.
        per_step: whether to count each step apart even though the kernel is the same at all.
        growth: multiplies the next values while exploring.
        stop: a function of the exploration value. Once it is true no more episodes are played.
            It adds the metrics `stopped` and `episodes`, the stopping time.

    Returns:
        An algorithm whose state has `counts`, for `plan`; `policy` `[H, S]`; and `history`, with
        `states` `[history, H + 1]` and `actions` `[history, H]`. Its metrics are `exploration_value`,
        the exploring backup's first value; `error`, `V* - V` of the latest policy planned for
        `mdp.reward`; and `mixture_error`, its mean over the episodes so far.

    Example:
        ```python
        explorer = ju.explore.reward_free(ju.envs.chain(4, horizon=5, slip=0.1), lambda seen: 1 / seen.visits)
        state, metrics = ju.run(explorer, jax.random.key(0), steps=200)
        print(metrics["error"][-1])
        ```
    """
    growth = checks.real("growth", growth)
    settings = growth, settings_of_bonus(require_bonus("bonus", bonus), require_mdp(mdp, FEATURES))

    def backup(estimate: Estimate, tie_key: Array | None) -> Greedy:
        return optimistic(estimate, None, bonus, growth=growth, tie_key=tie_key)

    strategy = Strategy(None if bonus is None else backup, settings, stop, starts_at_horizon=True)
    return explorer(
        mdp, strategy, planning_bonus, rewards=rewards, ties=ties, mixture=mixture, history=history, per_step=per_step
    )


OPTIONS = {name: inspect.signature(reward_free).parameters[name] for name in Options.__annotations__}
DEFAULTS: Any = {name: parameter.default for name, parameter in OPTIONS.items()}


def explorer(
    mdp: MDP,
    strategy: Strategy,
    planning_bonus: Bonus | None = None,
    *,
    rewards: Table | None,
    ties: str,
    mixture: bool,
    history: int,
    per_step: bool,
) -> Algorithm:
    """`reward_free` for any strategy."""
    world, H, dtype, stop = world_of(mdp), mdp.horizon, mdp.dtype, strategy.stop
    planning_bonus, mixture = require_bonus("planning_bonus", planning_bonus), checks.flag("mixture", mixture)
    at_random, per_step = random_ties(ties) or strategy.backup is None, checks.flag("per_step", per_step)
    checks.size("The history", (checks.whole("history", history, 0), H + 1))
    targets = [Target.of(world, mdp, planning_bonus)]  # What is planned for: `mdp.reward`, and any `rewards`.
    if rewards is not None:
        rewards = checked_rewards(mdp, rewards)
        targets.append(Target.of(world, mdp, planning_bonus, rewards))
    held = strategy.settings, settings_of(stop, np.zeros((), dtype)), settings_of_bonus(planning_bonus, mdp)
    valid = checks.validity(mdp, rewards, held)

    def without_backup(tie_key: Array | None) -> tuple[Array, Array]:
        return world.first_actions(tie_key, H), jnp.asarray(steps_left(world.discount, H, dtype)[0])

    def explore(estimate: Estimate, tie_key: Array | None) -> tuple[Array, Array]:
        """The next episode's actions, and the exploration value."""
        if strategy.backup is None:
            return without_backup(tie_key)
        actions, values, _ = strategy.backup(estimate, tie_key)
        return actions, (world.initial * values).sum()

    def planning_errors(estimate: Estimate) -> list[Array]:
        return [target.plan(world, estimate, planning_bonus)[1] for target in targets]

    def init(key: Array) -> ExplorerState:
        counts, tie_key = world.no_counts(H, per_step), key if at_random else None
        policy, value = (
            without_backup(tie_key) if strategy.starts_at_horizon else explore(world.estimate(counts), tie_key)
        )
        errors = [target.error_without_data(world) for target in targets if mixture]
        sums = [RunningSum.zeros(error.shape, dtype) for error in errors]
        log = History.empty(history, H) if history else None
        return checks.voided(ExplorerState(counts, policy, value, jnp.int32(0), errors, sums, log), valid)

    def step(key: Array, state: ExplorerState) -> ExplorerState:
        key, tie_key = (fold_in(key, 0), fold_in(key, 1)) if at_random else (key, None)
        going: Any = True if stop is None else ~stop(state.value)  # After the stop, episodes count for nothing.
        episode = world.play(key, state.policy)
        counts = state.counts.add(episode, going)
        estimate = world.estimate(counts)
        policy, value = explore(estimate, tie_key)

        # The rest only keeps the books: what planning would now give, and the log.
        errors = planning_errors(estimate) if mixture else []
        sums = [summed.add(error * going) for summed, error in zip(state.summed_errors, errors, strict=True)]
        log = state.history.record(state.episodes, episode, going) if state.history else None
        # Once the value is NaN the episodes are arbitrary, so it stays NaN.
        return ExplorerState(counts, policy, value + 0 * state.value, state.episodes + going, errors, sums, log)

    def metrics(state: ExplorerState) -> Metrics:
        errors = state.errors if mixture else planning_errors(world.estimate(state.counts))
        means = [summed.mean(state.episodes, error) for summed, error in zip(state.summed_errors, errors, strict=False)]
        found = {"error": errors[0]}
        if mixture:
            found["mixture_error"] = means[0]
        if strategy.backup is not None:
            found["exploration_value"] = state.value
        if rewards is not None:
            found |= over_rewards(errors[1], *means[1:])
        if stop is not None:
            found |= {"stopped": stop(state.value), "episodes": state.episodes}
        return checks.voided(found, ~jnp.isnan(state.value))

    # `working` holds the counts in a faster form between steps.
    return Algorithm(init, world.working(step), metrics, min(history or max_episodes(H), max_episodes(H)), REWARD_DIMS)
