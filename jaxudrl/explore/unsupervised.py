"""The loop of every explorer that never sees a reward, and the errors that planning would make."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import RunningSum
from jaxudrl._ops.keys import fold_in, uniform
from jaxudrl.algorithm import Algorithm, Metrics
from jaxudrl.bonuses import Bonus
from jaxudrl.explore.backup import backup, random_ties, require_bonus
from jaxudrl.explore.counts import Counts, Path, World, max_episodes
from jaxudrl.explore.targets import REWARD_DIMS, Target, checked_rewards, over_rewards
from jaxudrl.mdp import MDP, Table


class Options(TypedDict, total=False):
    """The keywords that every named explorer passes on to `reward_free`."""

    rewards: Table | None
    ties: str
    mixture: bool
    history: int


class ExplorerState(NamedTuple):
    counts: Counts
    policy: Array  # [H, S]: the actions of the next episode.
    value: Array  # The exploration value.
    episodes: Array  # Those played: fewer than the steps once the explorer has stopped.
    errors: list[Array]  # Of the latest plans, for `mdp.reward` and for `rewards`. Kept for the mixture only.
    summed_errors: list[RunningSum]
    history: Path | None  # [episodes, H]


def reward_free(
    mdp: MDP,
    bonus: Bonus | None,
    planning_bonus: Bonus | None = None,
    *,
    rewards: Table | None = None,
    ties: str = "first",
    mixture: bool = True,
    history: int = 0,
    growth: float = 1.0,
    stop: Callable[[Array], Array] | None = None,
) -> Algorithm:
    """Explore greedily on a bonus alone, and measure what planning on the counts would give.

    One step is one episode. The state has `counts`, for `plan`. Metrics: `exploration_value`, the
    first value of the exploring backup; `error`, `V* - V` of the latest policy planned for
    `mdp.reward`; and `mixture_error`, its mean over the episodes so far.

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
        growth: multiplies the next values while exploring.
        stop: a function of the exploration value. Once it is true no more episodes are played.
            It adds the metrics `stopped` and `episodes`, the stopping time.
    """
    world, H, dtype = World.of(mdp), mdp.horizon, mdp.dtype
    require_bonus("bonus", bonus)
    require_bonus("planning_bonus", planning_bonus)
    at_random = random_ties(ties) or bonus is None
    checks.size("The history", (checks.whole("history", history, 0), H))
    targets = [Target.of(world, mdp.reward, H)]
    if rewards is not None:
        targets.append(Target.of_each(world, checked_rewards(mdp, rewards), H))

    def errors_of(counts: Counts) -> list[Array]:
        return [target.plan(world, counts, planning_bonus)[1] for target in targets]

    def any_actions(key: Array) -> Array:
        """Actions when all are tied."""
        noise = uniform(key, (H, mdp.n_states), dtype) if at_random else jnp.zeros((H, mdp.n_states))
        return (noise * mdp.n_actions).astype(jnp.int32)

    def init(key: Array) -> ExplorerState:
        # With nothing seen every Q is at its cap, so there is no need to compile a backup.
        errors = [target.first_action_error(world) for target in targets if mixture]
        sums = [RunningSum.zeros(error.shape, dtype) for error in errors]
        log = Path(*jnp.zeros((2, history, H), jnp.int32)) if history else None
        return ExplorerState(
            world.no_counts(H), any_actions(key), jnp.asarray(H, dtype), jnp.int32(0), errors, sums, log
        )

    def step(key: Array, state: ExplorerState) -> ExplorerState:
        key, tie_key = (fold_in(key, 0), fold_in(key, 1)) if at_random else (key, None)
        going: Any = True if stop is None else ~stop(state.value)
        path = world.play(key, state.policy)
        counts = state.counts.add(path, going)
        if bonus is None:
            actions, value = any_actions(tie_key), state.value  # type: ignore[arg-type]
        else:
            actions, values, _ = backup(counts, dtype, bonus, growth=growth, tie_key=tie_key)
            value = (world.initial * values).sum()
        errors = errors_of(counts) if mixture else []
        sums = [summed.add(error * going) for summed, error in zip(state.summed_errors, errors, strict=True)]
        log = state.history and jax.tree.map(
            lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, state.episodes, 0), state.history, path
        )
        return ExplorerState(counts, actions, value, state.episodes + going, errors, sums, log)

    def metrics(state: ExplorerState) -> Metrics:
        errors = state.errors if mixture else errors_of(state.counts)
        means = [summed.mean(state.episodes, error) for summed, error in zip(state.summed_errors, errors, strict=False)]
        found = {"error": errors[0]}
        if mixture:
            found["mixture_error"] = means[0]
        if bonus is not None:
            found["exploration_value"] = state.value
        if rewards is not None:
            found |= over_rewards(errors[1], *means[1:])
        if stop is not None:
            found |= {"stopped": stop(state.value), "episodes": state.episodes}
        return found

    return Algorithm(init, step, metrics, min(history or max_episodes(H), max_episodes(H)), REWARD_DIMS)
