"""The two reward-free methods that Wu, Braverman and Yang's slides start from: UCBZero and RF-RL-Explore."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl._ops.arrays import RunningSum, for_each, lookup, tally
from jaxudrl._ops.counts import Estimate, Tally
from jaxudrl._ops.episodes import World
from jaxudrl._ops.induction import Step, induction
from jaxudrl._ops.keys import fold_in, uniform
from jaxudrl._ops.packing import packed, unpacked, words
from jaxudrl._ops.runs import for_each_run
from jaxudrl._ops.working import WorkingStep
from jaxudrl.algorithm import Algorithm, Metrics
from jaxudrl.explore.agents import Agent, Episode
from jaxudrl.explore.counts import History, checked_counts
from jaxudrl.explore.model_free import QState, Told, papers_agent, papers_width
from jaxudrl.explore.planning import Mixture, with_rewards
from jaxudrl.explore.playing import low_and_span
from jaxudrl.explore.settings import checked_rewards, max_episodes
from jaxudrl.explore.targets import REWARD_DIMS, Target, by_action, over_rewards, world_of
from jaxudrl.mdp import MDP, Table


class Replay(NamedTuple):
    """A learner for one task, fed with the explorer's episodes."""

    learner: QState
    error: Array  # Of its greedy policy.
    summed: RunningSum  # The errors of its policies before each episode.


class Task(NamedTuple):
    """One reward, or with a first axis R a batch of them."""

    reward: Array  # [1 or H, A, S], on [0, 1].
    gaps: Array  # [H, A, S]

    @staticmethod
    def of(world: World, mdp: MDP, rewards: Array | None) -> "Task":
        table = by_action(mdp.reward[None])[0] if rewards is None else by_action(rewards)
        low, span = (x[..., None, None, None] for x in low_and_span(table))
        return Task((table - low) / span, world.gaps(table, mdp.horizon))

    def first(self, world: World, agent: Agent) -> Replay:
        def for_one(task: Task) -> Replay:
            learner = agent.init(None)  # type: ignore[arg-type]
            return Replay(learner, world.error(task.gaps, learner.actions), RunningSum.zeros((), task.gaps.dtype))

        return self._each(for_one)

    def replayed(self, world: World, agent: Agent, replay: Replay, states: Array, actions: Array) -> Replay:
        def for_one(task: Task, replay: Replay) -> Replay:
            steps, A, S = task.reward.shape
            rewards = lookup(task.reward, (jnp.arange(steps, dtype=jnp.int32) * A + actions) * S + states[:-1])
            learner = agent.update(replay.learner, Episode(states, actions, rewards))
            return Replay(learner, world.error(task.gaps, learner.actions), replay.summed.add(replay.error))

        return self._each(for_one, replay)

    def _each(self, function: Callable[..., Replay], *args: Any) -> Replay:
        return for_each(function, self, *args) if self.gaps.ndim > 3 else function(self, *args)


class ZeroState(NamedTuple):
    counts: Any  # Counts
    explorer: QState
    replays: list[Replay]  # For `mdp.reward`, and for `rewards`.
    episodes: Array
    history: History | None


def ucb_zero(
    mdp: MDP, episodes: int, scale: Real = 1.0, *, delta: Real = 0.1, rewards: Table | None = None, history: int = 0
) -> Algorithm:
    """UCBZero (Zhang et al. 2020): model-free exploration for any task. One step is one episode.

    It explores with the paper's form of `q_learning`, no reward and twice the bonus. For a task, the episodes go in
    order through the same rule with the task's reward and the bonus once. The result is the uniform mixture of the
    greedy policies before each episode. The constants are this library's own.

        Q += (H + 1) / (H + t) * (r + V_{h+1}(s') + b - Q),  b = scale * sqrt(H³ ln(S A K H / delta) / t)

    Args:
        mdp: its errors are for `mdp.reward`, which exploration never reads.
        episodes: the K in the logarithm.
        scale: multiplies the bonus.
        delta: the failure probability.
        rewards: a further set, as in `reward_free`.
        history: the number of episodes to log, for `plan_ucb_zero`. Longer runs are refused.

    Returns:
        An algorithm with the metrics of `reward_free`, of which `mixture_error` is the paper's. Its state has `counts`,
        for `plan`, and `history`.

    Example:
        ```python
        explorer = ju.explore.ucb_zero(ju.envs.chain(4, horizon=5, slip=0.1), episodes=500, scale=0.01)
        print(ju.run(explorer, jax.random.key(0), steps=500)[1]["mixture_error"][-1])
        ```
    """
    world, told, H = world_of(mdp), Told.of(mdp), mdp.horizon
    width, rewards = (
        papers_width(told, scale, episodes, delta),
        None if rewards is None else checked_rewards(mdp, rewards),
    )
    explorer, learner = papers_agent(told, 2 * width), papers_agent(told, width)
    checks.size("The history", (checks.whole("history", history, 0), H + 1))
    tasks = [Task.of(world, mdp, None), *([] if rewards is None else [Task.of(world, mdp, rewards)])]
    valid = checks.validity(mdp, rewards, width)

    def init(key: Array) -> ZeroState:
        replays, log = [task.first(world, learner) for task in tasks], History.empty(history, H) if history else None
        return ZeroState(world.no_counts(H), explorer.init(key), replays, jnp.int32(0), log)

    def step(key: Array, state: ZeroState) -> ZeroState:
        path = world.play(key, state.explorer.actions)
        explored = explorer.update(state.explorer, Episode(path.states, path.actions, jnp.zeros(H, mdp.dtype)))
        pairs = zip(tasks, state.replays, strict=True)
        replays = [task.replayed(world, learner, replay, path.states, path.actions) for task, replay in pairs]
        log = state.history and state.history.record(state.episodes, path, True)
        return ZeroState(state.counts.add(path), explored, replays, state.episodes + 1, log)

    def metrics(state: ZeroState) -> Metrics:
        assert explorer.values is not None
        own, *others = ((replay.error, replay.summed.mean(state.episodes, replay.error)) for replay in state.replays)
        value = (world.initial * explorer.values(state.explorer)).sum()
        found = {"error": own[0], "mixture_error": own[1], "exploration_value": value}
        return checks.voided(found | (over_rewards(*others[0]) if others else {}), valid)

    return Algorithm(init, world.working(step), metrics, min(history or max_episodes(H), max_episodes(H)), REWARD_DIMS)


def plan_ucb_zero(
    mdp: MDP,
    state: Any,
    rewards: Table | None,
    episodes: int,
    scale: Real = 1.0,
    *,
    delta: Real = 0.1,
    policies: bool = False,
) -> Mixture:
    """UCBZero's second phase (Zhang et al. 2020), for rewards chosen after exploring.

    The logged episodes go in order through `Q += (H + 1) / (H + t) * (r + V_{h+1}(s') + b - Q)`, as in `ucb_zero`.

    Args:
        mdp: the true MDP. Only the errors use its kernel.
        state: the final state of any explorer that ran with `history=steps`, or a batch of them.
        rewards: as in `plan`.
        episodes: as in `ucb_zero`.
        scale: as in `ucb_zero`.
        delta: as in `ucb_zero`.
        policies: whether to return the mixture's members too.

    Returns:
        As `plan_mixture`, but for the greedy policies before each episode.

    Example:
        ```python
        mdp = ju.envs.chain(4, horizon=5, slip=0.1)
        state, _ = ju.run(ju.explore.ucb_zero(mdp, 500, 0.01, history=500), jax.random.key(0), steps=500)
        print(ju.explore.plan_ucb_zero(mdp, state, np.random.default_rng(0).random((3, 4, 2)), 500, 0.01).error)
        ```
    """
    if getattr(state, "history", None) is None:
        raise ValueError("The replay needs the episodes in order: pass a state from exploring with history=steps.")
    told, policies = Told.of(mdp), checks.flag("policies", policies)
    checked_counts(mdp, state.counts)  # They tell whether the episodes are of such an MDP, and all runs have finished.
    log = History(jnp.asarray(state.history.states, jnp.int32), jnp.asarray(state.history.actions, jnp.int32))
    (mdp, rewards), width = with_rewards(mdp, rewards, None), papers_width(told, scale, episodes, delta)

    def planner() -> Callable[[History], Mixture]:
        world, agent, valid = world_of(mdp), papers_agent(told, width), checks.validity(mdp, rewards, width)
        task = Task.of(world, mdp, rewards)

        def advance(replay: Replay, episode: History) -> tuple[Replay, Array | None]:
            # Episodes that were not played come last, so only the sum has to leave them out.
            was_played = episode.actions[0] >= 0
            before = replay._replace(error=replay.error * was_played)
            member = jnp.where(was_played & valid, replay.learner.actions, -1) if policies else None
            return task.replayed(world, agent, before, *(jnp.maximum(x, 0) for x in episode)), member

        def for_one_run(log: History) -> Mixture:
            first = task.first(world, agent)
            last, members = lax.scan(advance, first, log)
            error = last.summed.mean((log.actions[:, 0] >= 0).sum(), first.error)
            return Mixture(None if members is None else jnp.moveaxis(members, 0, -3), checks.voided(error, valid))

        return for_one_run

    return for_each_run(planner, log, log.actions.shape[:-2])


class CoverState(NamedTuple):
    counts: Any  # Counts: those of the second phase.
    searched: Any  # Counts: those of the search for the present goal.
    kept: Array  # [H * S * per_goal, words]: the policies of the first phase, packed.
    episodes: Array


def rf_rl_explore(mdp: MDP, per_goal: int, scale: Real = 1.0, *, rewards: Table | None = None) -> Algorithm:
    """RF-RL-Explore (Jin et al. 2020): find policies that reach every state, then sample from them.

    One step is one episode. The first `H * S * per_goal` search: for each goal `(h, s)` in turn, a new learner plays
    `per_goal` episodes for a reward of 1 there. UCBVI with random ties stands in for the proof's EULER:

        Q = min(1, scale / sqrt(n) + Phat V),  before step h

    Every later episode follows one of all those policies, drawn uniformly, with a uniform action at its goal.
    Planning has no bonus, and uses the later episodes alone.

    Args:
        mdp: its errors are for `mdp.reward`, which exploration never reads.
        per_goal: the paper's N0. A run keeps `H² S² per_goal` actions.
        scale: multiplies the bonus of the search.
        rewards: a further set, `[R, S, A]` or `[R, H, S, A]`. It adds `errors` `[R]` and `worst_error`.

    Returns:
        An algorithm whose metric is `error`. Its state has `counts`, for `plan` with `bonus=None`.

    Example:
        ```python
        explorer = ju.explore.rf_rl_explore(ju.envs.chain(4, horizon=5, slip=0.1), per_goal=10, scale=0.1)
        print(ju.run(explorer, jax.random.key(0), steps=1000, record=[1000])[1]["error"])
        ```
    """
    world, per_goal, scale = world_of(mdp), checks.whole("per_goal", per_goal), checks.real("scale", scale)
    H, S, rewards = mdp.horizon, mdp.n_states, None if rewards is None else checked_rewards(mdp, rewards)
    A, searching = mdp.n_actions, H * S * per_goal
    row = jnp.arange(words(H * S, A), dtype=jnp.int32)
    checks.size("The kept policies", (searching, len(row)))
    target, others = Target.of(world, mdp, None), None if rewards is None else Target.of(world, mdp, None, rewards)
    valid, places = checks.validity(mdp, rewards, scale), np.arange(H * S, dtype=np.int32).reshape(H, S)

    def init(_: Array) -> CoverState:
        kept = jnp.zeros((searching, len(row)), jnp.int32)
        return CoverState(world.no_counts(H), world.no_counts(H), kept, jnp.int32(0))

    def step(key: Array, state: CoverState) -> CoverState:
        number = jnp.minimum(state.episodes, searching)
        goal, is_searching = number // per_goal, number < searching
        searched = jax.tree.map(lambda x: x * (number % per_goal > 0), state.searched)
        estimate = world.estimate(searched)._replace(discount=None)
        found = induction(
            Partial(_q_of_reaching, goal // S, goal % S, scale), estimate, tie_key=fold_in(key, 0)
        ).actions
        kept = tally(state.kept, jnp.minimum(number, searching - 1) * len(row) + row, packed(found, A) * is_searching)

        # A goal and then one of its policies, since one float32 could not tell them all apart.
        sizes = np.array([H * S, per_goal], np.int32)
        aim, turn = jnp.minimum((uniform(fold_in(key, 1), (2,), mdp.dtype) * sizes).astype(jnp.int32), sizes - 1)
        drawn = unpacked(lookup(kept, (aim * per_goal + turn) * len(row) + row), A, (H, S))
        drawn = jnp.where(places == aim, world.first_actions(fold_in(key, 2), 1), drawn)
        path = world.play(fold_in(key, 3), jnp.where(is_searching, found, drawn))
        return CoverState(
            state.counts.add(path, ~is_searching), searched.add(path, is_searching), kept, state.episodes + 1
        )

    def metrics(state: CoverState) -> Metrics:
        estimate = world.estimate(state.counts)
        found = {"error": target.plan(world, estimate, None)[1]}
        if others is not None:
            found |= over_rewards(others.plan(world, estimate, None)[1])
        return checks.voided(found, valid)

    counting, successors = world.working(step), world.kernel.successors
    working = WorkingStep(
        lambda state: counting.enter(state)._replace(searched=Tally.of(state.searched, successors)),
        step,
        lambda state: counting.leave(state)._replace(searched=state.searched.counts(successors)),
    )
    return Algorithm(init, working, metrics, max_episodes(H), REWARD_DIMS)


def _q_of_reaching(when: Array, where: Array, scale: Real, estimate: Estimate, step: Step) -> Array:
    bonus = jnp.where(estimate.tried, scale * jnp.sqrt(estimate.share), 1)
    paid = (step.h == when) & (jnp.arange(estimate.visits.shape[1]) == where)
    return jnp.where(step.h < when, jnp.minimum(1, bonus + estimate.expect(step.next_values)), paid)
