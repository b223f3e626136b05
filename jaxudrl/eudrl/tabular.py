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
from jaxudrl.commands import model_of, only_available
from jaxudrl.eudrl.returns import Task, view_of
from jaxudrl.eudrl.segments import selection
from jaxudrl.eudrl.update import ACTIONS, Update, checked_behaviour, updater
from jaxudrl.mdp import Table

FirstPolicy = Table | str | Callable[[Array], Array] | None


class TabularState(NamedTuple):
    """The state of `exact` and `sampled`."""

    policy: Array  # [H, G, S, A]


def exact(
    task: Task,
    policy: FirstPolicy = None,
    segments: str = "all",
    epsilon: Real = 0.0,
    *,
    horizon_free: bool = False,
    normalised: bool = False,
    update: Update | None = None,
    behaviour: Table | str | None = None,
) -> Algorithm:
    """eUDRL with infinitely many trajectories per iteration (Štrupl et al. 2022, equation 3.1).

    Let `W(l, g, s, a)` be the expected number of segments of length `l` that start with `(s, a)` and
    end in goal `g` under the current policy; `segment_weights` has its formula. Then

        next policy(a | s, h, g) = W(h, g, s, a) / (sum over b of W(h, g, s, b))

    and a row without segments is uniform. Positive probabilities are kept above 7e-16 (1e-123 in float64).

    Args:
        task: a command extension, or a `ReturnToGo`.
        policy: the first policy: an array, `None` for uniform, `"random"` for a fresh draw per
            seed, or a function of a key.
        segments: `"all"`; `"trailing"`, those that end with their trajectory; or `"diagonal"`,
            trailing ones that fulfilled their command, which is reward-weighted regression.
        epsilon: the share of uniform actions mixed into each new policy.
        horizon_free: pool all lengths, so that the policy ignores the horizon (GCSL).
        normalised: use `policy * W / (W summed over goals)` in place of W (Eysenbach et al.).
        update: your own function `(weights, policy) -> policy`, in JAX, in place of the formula above.
            All three are `[H, G, S, A]`. `horizon_free` acts before it and `epsilon` after. It is tried once on
            made-up weights, which raises if it gives no policy; one that fails later makes the run NaN.
        behaviour: a fixed policy that gathers all the data, in place of the learner's: `"uniform"`, `[S, A]`,
            `[H, S, A]` by step as in `dp` (step t acts with `H - t` steps left), or `[H, G, S, A]`.

    Returns:
        An algorithm whose `state.policy` is `[H, G, S, A]`, with the metrics of
        the task: `objective`, `rmsve` and `policy_distance`, and for a `ReturnToGo` two more.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        state, metrics = ju.run(ju.eudrl.exact(task), jax.random.key(0), steps=3)
        assert np.allclose(metrics["objective"], [0.5, 0.52, 0.52, 0.52])  # The optimum is 0.6.
        ```
    """
    view = view_of(task)
    model, rule = model_of(view.extension), updater(task, update, horizon_free, normalised)
    # From a policy to the W of `segment_weights`.
    expected = segment_expectation(model, view.extension.mdp.initial, selection(segments))
    return _learner(task, lambda _, policy: expected(policy), rule, view.judge(model), policy, epsilon, behaviour)


def sampled(
    task: Task,
    batch_size: int,
    policy: FirstPolicy = None,
    segments: str = "all",
    epsilon: Real = 0.0,
    *,
    horizon_free: bool = False,
    normalised: bool = False,
    update: Update | None = None,
    behaviour: Table | str | None = None,
) -> Algorithm:
    """eUDRL on fresh trajectories in each iteration (Štrupl et al. 2022, section 2).

    Let `W(l, g, s, a)` count the batch's segments of length `l` that start with `(s, a)` and end in
    goal `g`. The table that maximises the likelihood of the segments' first actions is

        next policy(a | s, h, g) = W(h, g, s, a) / (sum over b of W(h, g, s, b))

    and a row without segments is uniform.

    Args:
        task: as in `exact`.
        batch_size: trajectories per iteration.
        policy: as in `exact`.
        segments: as in `exact`.
        epsilon: as in `exact`.
        horizon_free: as in `exact`.
        normalised: as in `exact`.
        update: as in `exact`. The weights are counts, as floats.
        behaviour: as in `exact`. Each iteration draws a fresh batch from it.

    Returns:
        An algorithm with the state and the metrics of `exact`. The metrics are not sampled.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        state, metrics = ju.run(ju.eudrl.sampled(task, 10_000), jax.random.key(0), steps=3)
        assert abs(metrics["objective"][-1] - 0.52) < 0.01
        ```
    """
    extension, *_, judge = view_of(task)
    model, rule = model_of(extension), updater(task, update, horizon_free, normalised)
    counted = segment_counter(model, extension.mdp.initial, extension.commands, batch_size, selection(segments))
    return _learner(task, counted, rule, judge(model), policy, epsilon, behaviour)


def _learner(
    task: Task,
    weigh: Callable[[Array, Array], Array],
    rule: Callable[[Array, Array, Real], Array],
    judge: Callable[[Array], Metrics],
    policy: FirstPolicy,
    epsilon: Real,
    behaviour: Table | str | None,
) -> Algorithm:
    """The iteration of both learners. `weigh` gives W from a key and a policy, and `rule` the next policy."""
    first_policy, epsilon = _first_policy(task, policy), checks.real("epsilon", epsilon, 0, 1)
    view, fixed = view_of(task), None if behaviour is None else checked_behaviour(task, behaviour)

    def init(key: Array) -> TabularState:
        policy = first_policy(key)
        return TabularState(checks.voided(policy, checks.validity(task, policy, epsilon, fixed)))

    def step(key: Array, state: TabularState) -> TabularState:
        # For a command extension, `lift` and `pool` do nothing. They map a `ReturnToGo` onto one and back.
        weights = view.pool(weigh(key, view.lift(state.policy if fixed is None else fixed)))
        # Input found invalid under jit has made the policy NaN. Counts would forget that; epsilon hands it on.
        epsilon_or_nan = checks.voided(jnp.asarray(epsilon, task.mdp.dtype), checks.validity(state.policy[0, 0, 0, 0]))
        return TabularState(rule(weights, state.policy, epsilon_or_nan))

    return Algorithm(init, step, lambda state: judge(state.policy))


def random_policy(key: Array, task: Task) -> Array:
    """A policy `[H, G, S, A]` whose rows are independent and uniform on the simplex of the available actions.

    Args:
        key: a random key.
        task: as in `exact`.
    """
    view_of(task)
    noise = uniform(key, task.policy_shape, task.mdp.dtype)
    weights = -jnp.log(jnp.maximum(noise, jnp.finfo(noise.dtype).eps / 4))
    return normalise(only_available(weights, task.mdp.available), ACTIONS)


def _first_policy(task: Task, policy: FirstPolicy) -> Callable[[Array], Array]:
    if policy is None:
        return lambda _: task.uniform_policy()
    if isinstance(policy, str):
        at_random = checks.choice("policy", policy, ("uniform", "random")) == "random"
        return partial(random_policy, task=task) if at_random else _first_policy(task, None)
    if callable(policy):
        return lambda key: task.checked_policy(policy(key))
    table = task.checked_policy(policy)
    return lambda _: table
