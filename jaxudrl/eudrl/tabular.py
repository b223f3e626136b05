"""eUDRL with a table for a policy: the exact recursion, and its sampled form."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl._ops.arrays import normalise
from jaxudrl._ops.counting import segment_counter
from jaxudrl._ops.keys import uniform
from jaxudrl._ops.weights import segment_expectation
from jaxudrl.algorithm import Algorithm, Metrics
from jaxudrl.commands import CommandExtension, model_of, only_available, require_task
from jaxudrl.eudrl.segments import selection
from jaxudrl.eudrl.update import ACTIONS, next_policy
from jaxudrl.mdp import Table

FirstPolicy = Table | str | Callable[[Array], Array] | None


class TabularState(NamedTuple):
    """The state of `exact` and `sampled`."""

    policy: Array  # [H, G, S, A]


def exact(
    task: CommandExtension,
    policy: FirstPolicy = None,
    segments: str = "all",
    epsilon: Real = 0.0,
    *,
    horizon_free: bool = False,
    normalised: bool = False,
) -> Algorithm:
    """eUDRL with infinitely many trajectories per iteration (Štrupl et al. 2022, equation 3.1).

    Let `W(l, g, s, a)` be the expected number of segments of length `l` that start with `(s, a)` and
    end in goal `g` under the current policy; `segment_weights` has its formula. Then

        next policy(a | s, h, g) = W(h, g, s, a) / (sum over b of W(h, g, s, b))

    and a row without segments is uniform.

    Args:
        task: the command extension.
        policy: the first policy: an array, `None` for uniform, `"random"` for a fresh draw per
            seed, or a function of a key.
        segments: `"all"`; `"trailing"`, those that end with their trajectory; or `"diagonal"`,
            trailing ones that fulfilled their command, which is reward-weighted regression.
        epsilon: the share of uniform actions mixed into each new policy.
        horizon_free: pool all lengths, so that the policy ignores the horizon (GCSL).
        normalised: use `policy * W / (W summed over goals)` in place of W (Eysenbach et al.).

    Returns:
        An algorithm whose `state.policy` is `[H, G, S, A]`, with the metrics of
        `CommandExtension.metrics`: `objective`, `rmsve` and `policy_distance`.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        state, metrics = ju.run(ju.eudrl.exact(task), jax.random.key(0), steps=3)
        assert np.allclose(metrics["objective"], [0.5, 0.52, 0.52, 0.52])  # The optimum is 0.6.
        ```
    """
    model = model_of(task)
    expected = segment_expectation(model, task.mdp.initial, selection(segments))
    return _learner(task, lambda _, policy: expected(policy), model.judge(), policy, epsilon, horizon_free, normalised)


def sampled(
    task: CommandExtension,
    batch_size: int,
    policy: FirstPolicy = None,
    segments: str = "all",
    epsilon: Real = 0.0,
    *,
    horizon_free: bool = False,
    normalised: bool = False,
) -> Algorithm:
    """eUDRL on fresh trajectories in each iteration (Štrupl et al. 2022, section 2).

    Let `W(l, g, s, a)` count the batch's segments of length `l` that start with `(s, a)` and end in
    goal `g`. The table that maximises the likelihood of the segments' first actions is

        next policy(a | s, h, g) = W(h, g, s, a) / (sum over b of W(h, g, s, b))

    and a row without segments is uniform.

    Args:
        task: the command extension.
        batch_size: trajectories per iteration.
        policy: as in `exact`.
        segments: as in `exact`.
        epsilon: as in `exact`.
        horizon_free: as in `exact`.
        normalised: as in `exact`.

    Returns:
        An algorithm with the state and the metrics of `exact`. The metrics are not sampled.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        state, metrics = ju.run(ju.eudrl.sampled(task, 10_000), jax.random.key(0), steps=3)
        assert abs(metrics["objective"][-1] - 0.52) < 0.01
        ```
    """
    model = model_of(task)
    counted = segment_counter(model, task.mdp.initial, task.commands, batch_size, selection(segments))
    return _learner(task, counted, model.judge(), policy, epsilon, horizon_free, normalised)


def _learner(
    task: CommandExtension,
    weigh: Callable[[Array, Array], Array],
    judge: Callable[[Array], Metrics],
    policy: FirstPolicy,
    epsilon: Real,
    horizon_free: bool,
    normalised: bool,
) -> Algorithm:
    """The iteration of both learners. `weigh` gives W from a key and a policy, and `judge` a policy's metrics."""
    first_policy, epsilon = _first_policy(task, policy), checks.real("epsilon", epsilon, 0, 1)
    horizon_free, normalised = checks.flag("horizon_free", horizon_free), checks.flag("normalised", normalised)

    def init(key: Array) -> TabularState:
        policy = first_policy(key)
        return TabularState(checks.voided(policy, checks.validity(task, policy, epsilon)))

    def step(key: Array, state: TabularState) -> TabularState:
        weights = weigh(key, state.policy)
        # Input found invalid under jit has made the policy NaN. Counts would forget that; epsilon hands it on.
        share = checks.voided(jnp.asarray(epsilon, task.mdp.dtype), checks.validity(state.policy[0, 0, 0, 0]))
        return TabularState(next_policy(weights, state.policy, task.mdp.available, share, horizon_free, normalised))

    return Algorithm(init, step, lambda state: judge(state.policy))


def random_policy(key: Array, task: CommandExtension) -> Array:
    """A policy `[H, G, S, A]` whose rows are independent and uniform on the simplex of the available actions.

    Args:
        key: a random key.
        task: the command extension.
    """
    noise = uniform(key, require_task(task).policy_shape, task.mdp.dtype)
    weights = -jnp.log(jnp.maximum(noise, jnp.finfo(noise.dtype).eps / 4))
    return normalise(only_available(weights, task.mdp.available), ACTIONS)


def _first_policy(task: CommandExtension, policy: FirstPolicy) -> Callable[[Array], Array]:
    if policy is None:
        return lambda _: task.uniform_policy()
    if isinstance(policy, str):
        at_random = checks.choice("policy", policy, ("uniform", "random")) == "random"
        return partial(random_policy, task=task) if at_random else _first_policy(task, None)
    if callable(policy):
        return lambda key: task.checked_policy(policy(key))
    table = task.checked_policy(policy)
    return lambda _: table
