"""The loop that plays an agent and charges its regret."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks, dp
from jaxudrl._ops.arrays import RunningSum, lookup
from jaxudrl._ops.discounts import steps_left
from jaxudrl._ops.keys import as_key, fold_in
from jaxudrl._ops.paths import in_range
from jaxudrl._ops.rewards import unit_range
from jaxudrl._ops.working import WorkingStep
from jaxudrl.algorithm import Algorithm, Metrics
from jaxudrl.explore.agents import Agent, Episode, updated
from jaxudrl.explore.settings import max_episodes
from jaxudrl.explore.targets import Target, payouts_of, world_of
from jaxudrl.mdp import MDP

_POLICY_STREAM = 2**31 - 2  # Beyond the counters that an episode takes from the same key.


class OnlineState(NamedTuple):
    agent: Any
    policy: Any  # Of the next episode. It follows from the agent's state and `policy_key`, so the loop leaves it out.
    policy_key: Array  # The key's words.
    regret: RunningSum
    episodes: Array
    counts: Any  # Counts, if the reward is hidden.


def online(mdp: MDP, agent: Agent, *, regret: str = "exact", hide_reward: bool = False) -> Algorithm:
    """Play an agent, and charge its regret. One step is one episode.

        regret = sum over episodes of V* - V(policy) = the mean of the sum of the gaps V* - Q* along them

    The agent sees what was paid. If that can lie outside [0, 1], Gaussian noise aside, its range is mapped onto
    [0, 1]. Results are in the user's units. They are NaN once a policy is no distribution over the available
    actions, and while the agent's state holds a NaN.

    Args:
        mdp: the true MDP.
        agent: the learner.
        regret: `"exact"` evaluates each policy. `"path"` adds up the gaps of the actions taken, which has the same
            mean and some noise, and costs H per episode whatever the number of states.
        hide_reward: whether the agent sees zero for every reward. The state then has `counts`, for `plan`, and the
            metric `planning_error` is that of planning on them for `mdp.reward`, without a bonus.

    Returns:
        An algorithm whose state has the `agent`'s state and the next episode's `policy`. Its metrics are those of
        `ucbvi`: `regret`, `mixture_error`, `error`, and if the agent has `values`, `optimistic_value`.

    Example:
        ```python
        coin = ju.explore.Agent(lambda key: (), lambda key, state: np.full((20, 6, 2), 0.5), lambda state, episode: ())
        print(ju.run(ju.explore.online(ju.envs.river_swim(), coin), jax.random.key(0), steps=10)[1]["regret"][-1])
        ```
    """
    if not isinstance(agent, Agent) or not all(map(callable, agent[:3])):
        raise ValueError(f"agent must be ju.explore.Agent(init, policy, update), of three functions; not {agent!r}.")
    return played(mdp, agent, regret, hide_reward=checks.flag("hide_reward", hide_reward), trusted=False)


class Shown(NamedTuple):
    """For an agent whose state users should get in other terms than those that it works in."""

    to_user: Callable[[Any], Any] = lambda state: state
    to_agent: Callable[[Any], Any] = lambda state: state


_AS_IT_IS = Shown()


def played(
    mdp: MDP,
    agent: Agent,
    regret: str,
    *settings: Any,
    hide_reward: bool = False,
    trusted: bool = True,
    shown: Shown = _AS_IT_IS,
) -> Algorithm:
    """`online` for an agent with these traced `settings`. A `trusted` one's policies are not checked."""
    world, H, dtype = world_of(mdp), mdp.horizon, mdp.dtype
    along_path = checks.choice("regret", regret, ("exact", "path")) == "path"
    target, payouts, valid = Target.of(world, mdp, None), payouts_of(world, mdp), checks.validity(mdp, settings)
    low, span = low_and_span(jnp.stack([payouts.low, payouts.high]).reshape(1, 1, 2))

    def next_policy(state: OnlineState) -> Array:
        policy = agent.policy(as_key(state.policy_key), state.agent)
        return policy if trusted else _shaped(mdp, policy)

    def for_user(state: OnlineState) -> OnlineState:
        return state._replace(agent=shown.to_user(state.agent), policy=next_policy(state))

    def with_error(policy: Array) -> tuple[Array, Array]:
        policy, allowed = (policy, True) if trusted else _checked(mdp, policy)
        return policy, checks.voided(world.error(target.gaps, policy), allowed)

    def init(key: Array) -> OnlineState:
        learner = jax.tree.map(jnp.asarray, agent.init(fold_in(key, 0)))
        counts, nothing = world.no_counts(H) if hide_reward else None, checks.voided(RunningSum.zeros((), dtype), valid)
        state = OnlineState(learner, None, jax.random.key_data(fold_in(key, 1)), nothing, jnp.int32(0), counts)
        return for_user(state)

    def step(key: Array, state: OnlineState) -> OnlineState:
        policy = next_policy(state)
        policy, loss = (policy, None) if along_path else with_error(policy)
        path = world.play(key, policy, clip=not trusted)
        rewards = jnp.zeros(H, dtype) if hide_reward else (payouts.paid(key, path) - low) / span
        episode = Episode(path.states, path.actions, rewards)
        if loss is None:
            loss = checks.voided(world.gaps_along(target.gaps, path), trusted or _followed(mdp, policy, episode))
        # Nothing is learned from an invalid policy. The update thus waits for all that reads it, and can be in place.
        episode = episode._replace(states=jnp.where(jnp.isnan(loss), 0, episode.states))
        counts = state.counts.add(path) if hide_reward else None
        learner = updated(agent, state.agent, episode, mdp.n_states, mdp.n_actions)
        next_key = jax.random.key_data(fold_in(key, _POLICY_STREAM))
        return OnlineState(learner, None, next_key, state.regret.add(loss), state.episodes + 1, counts)

    def metrics(state: OnlineState) -> Metrics:
        error = with_error(state.policy)[1]
        found = {
            "regret": state.regret.value,
            "error": error,
            "mixture_error": state.regret.mean(state.episodes, error),
        }
        if agent.values is not None:
            values = jnp.asarray(agent.values(shown.to_agent(state.agent)), dtype)
            checks.shape("The result of the agent's values", values, S=(mdp.n_states,))
            found["optimistic_value"] = (
                steps_left(world.discount, H, dtype)[0] * low + span * (world.initial * values).sum()
            )
        if hide_reward:
            found["planning_error"] = target.plan(world, world.estimate(state.counts), None)[1]
        return checks.voided(found, checks.validity(state.agent, state.regret, error))

    counting = world.working(step) if hide_reward else WorkingStep.of(step)
    working = WorkingStep(
        lambda state: counting.enter(state._replace(agent=shown.to_agent(state.agent), policy=None)),
        step,
        lambda state: for_user(counting.leave(state)),
    )
    return Algorithm(init, working, metrics, max_episodes(H))


def low_and_span(rewards: Array) -> tuple[Array, Array]:
    """`(rewards - low) / span` is on [0, 1], for each `[1 or H, A, S]` table."""
    low, high = unit_range(rewards, False)
    return low, jnp.where(high > low, high - low, 1)


def _shaped(mdp: MDP, policy: Any) -> Array:
    H, S, A = mdp.horizon, mdp.n_states, mdp.n_actions
    table = checks.numbers("The agent's policy", policy)
    if table.dtype.kind in "iu":
        checks.shape("The agent's policy, as integer actions,", table, HS=(H, S))
    else:
        checks.shape("The agent's policy, as float probabilities,", table, HSA=(H, S, A))
    if not checks.is_traced(table):
        return dp.checked_policy(mdp, table)[0]
    return table.astype(jnp.int32 if table.ndim == 2 else mdp.dtype)


def _checked(mdp: MDP, policy: Array) -> tuple[Array, Any]:
    """A policy that is safe to evaluate, and whether it was valid."""
    allowed: Any = True
    if policy.ndim == 3 or mdp.available is not None or mdp.terminal is not None:
        policy, allowed = dp.checked_policy(mdp, policy)
    if policy.ndim == 3:
        return policy, allowed
    policy, exist = in_range(policy, mdp.n_actions)
    return policy, allowed & exist


def _followed(mdp: MDP, policy: Array, episode: Episode) -> Array:
    """Whether the policy was valid where the episode went."""
    rows, A = episode.rows(policy), mdp.n_actions
    if policy.ndim == 2:
        valid = rows == episode.actions
    else:
        valid = (rows >= 0).all(1) & (abs(rows.sum(1) - 1) <= checks.sum_tolerance((rows > 0).sum(1)))
    if mdp.available is not None:
        valid &= lookup(jnp.asarray(mdp.available), episode.states[:-1] * A + episode.actions)
    if mdp.terminal is not None and policy.ndim == 3:
        valid |= lookup(jnp.asarray(mdp.terminal), episode.states[:-1])
    return valid.all()
