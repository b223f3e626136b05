"""eUDRL with a table for a policy: the exact recursion, and its sampled form."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl._ops.arrays import normalise
from jaxudrl._ops.command_model import CommandModel
from jaxudrl._ops.counting import segment_counter
from jaxudrl._ops.keys import uniform
from jaxudrl._ops.weights import expected_segments
from jaxudrl._tracing import survey
from jaxudrl.algorithm import Algorithm
from jaxudrl.commands import CommandExtension, model_of, require_task
from jaxudrl.eudrl.segments import selection
from jaxudrl.eudrl.update import next_policy
from jaxudrl.mdp import Table

FirstPolicy = Table | str | Callable[[Array], Array] | None


class TabularState(NamedTuple):
    policy: Array  # [H, G, S, A]


def random_policy(key: Array, task: CommandExtension) -> Array:
    """A policy whose rows are independent and uniform on the simplex."""
    noise = uniform(key, require_task(task).policy_shape, task.mdp.dtype)
    return normalise(-jnp.log(jnp.maximum(noise, jnp.finfo(noise.dtype).eps / 4)), 3)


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

    The next policy is `W(l, g, s, a)`, the expected number of segments of length `l` that start
    with `(s, a)` and end in goal `g`, normalised over actions. Its metrics are `objective`,
    `rmsve` and `policy_distance`, and `state.policy` is `[H, G, S, A]`.

    Args:
        task: the command extension.
        policy: the first policy: an array, `None` for uniform, `"random"` for a fresh draw per
            seed, or a function of a key.
        segments: `"all"`; `"trailing"`, those that end with their trajectory; or `"diagonal"`,
            trailing ones that fulfilled their command, which is reward-weighted regression.
        epsilon: the share of uniform actions mixed into each new policy.
        horizon_free: pool all lengths, so that the policy ignores the horizon (GCSL).
        normalised: use `policy * W / (W summed over goals)` in place of W (Eysenbach et al.).
    """
    model, chosen, starts = model_of(task), selection(segments), survey.span(task.mdp.initial)

    def weigh(_: Array, policy: Array) -> Array:
        return expected_segments(model, policy, chosen, starts)

    return _learner(task, model, weigh, policy, epsilon, horizon_free, normalised)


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
    """eUDRL on `batch_size` fresh trajectories per iteration, with W the count of their segments.

    The other arguments, the state and the metrics are those of `exact`. The metrics stay exact.
    """
    model = model_of(task)
    count = segment_counter(model, task.mdp.initial, task.commands, batch_size, selection(segments))
    return _learner(task, model, count, policy, epsilon, horizon_free, normalised)


def _learner(
    task: CommandExtension,
    model: CommandModel,
    weigh: Callable[[Array, Array], Array],
    policy: FirstPolicy,
    epsilon: Real,
    horizon_free: bool,
    normalised: bool,
) -> Algorithm:
    first, optimum = _first_policy(task, policy), model.optimum()
    epsilon = checks.real("epsilon", epsilon, 0, 1)

    def step(key: Array, state: TabularState) -> TabularState:
        return TabularState(next_policy(weigh(key, state.policy), state.policy, epsilon, horizon_free, normalised))

    return Algorithm(lambda key: TabularState(first(key)), step, lambda state: model.metrics(optimum, state.policy))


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
