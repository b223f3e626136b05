"""The eUDRL update: from W to the next policy. Tables are `[length or horizon - 1, goal, state, action]`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl._ops.arrays import keep_positive, normalise, ratio, total
from jaxudrl._ops.policies import at_every_horizon, renormalised
from jaxudrl._ops.runs import for_each_run
from jaxudrl.commands import checked_table, ended_states, excused
from jaxudrl.eudrl.returns import ReturnToGo, Task, view_of
from jaxudrl.mdp import Table

LENGTHS, GOALS, STATES, ACTIONS = range(4)

Update = Callable[[Array, Array], Array]  # From W and the policy to the next policy.


def update_rule(task: Task, epsilon: Real = 0.0, *, horizon_free: bool = False, normalised: bool = False) -> Update:
    """A built-in variant as a function `(weights, policy) -> policy`, to pass as `update` or to build on.

        next policy(a | s, h, g) = (1 - epsilon) * W(h, g, s, a) / (sum over b of W(h, g, s, b)) + epsilon / A

    This is equation 3.1 of Štrupl et al. (2022). A row without weight is uniform over the available actions.

    Args:
        task: supplies the available actions.
        epsilon: as in `exact`.
        horizon_free: as in `exact`.
        normalised: as in `exact`.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        fitted = ju.eudrl.update_rule(task)
        sharpened = ju.eudrl.exact(task, update=lambda weights, policy: fitted(weights**2, policy))
        assert ju.run(sharpened, jax.random.key(0), steps=5)[1]["objective"][-1] > 0.53  # Plain eUDRL has 0.52.
        ```
    """
    view_of(task)
    rule, epsilon = updater(task, None, horizon_free, normalised), checks.real("epsilon", epsilon, 0, 1)
    return lambda weights, policy: rule(weights, policy, epsilon)


def updater(
    task: Task, update: Update | None, horizon_free: bool, normalised: bool, on_trial: bool = True
) -> Callable[[Array, Array, Real], Array]:
    """The function from W, the policy and epsilon to the next policy, with the user's `update` if there is one.

    Inside a loop, an invalid policy cannot raise and becomes NaN. `on_trial` first tries the update outside.
    """
    horizon_free, normalised = checks.flag("horizon_free", horizon_free), checks.flag("normalised", normalised)
    mdp, name = task.mdp, "The policy from update"
    if update is None:
        return lambda weights, policy, epsilon: next_policy(
            weights, policy, mdp.available, epsilon, horizon_free, normalised
        )
    if not callable(update):
        raise ValueError(f"update must be a function (weights, policy) -> policy, not {update!r}.")
    if normalised:
        raise ValueError("Give update or normalised=True, not both. Yours can call update_rule(task, normalised=True).")
    ended = mdp.terminal if isinstance(task, ReturnToGo) else ended_states(task)

    def proposal(weights: Array, policy: Array) -> Array:
        weights = jnp.broadcast_to(pooled(weights.astype(policy.dtype), horizon_free), policy.shape)
        table = jnp.asarray(checks.numbers(name, update(weights, policy)), policy.dtype)
        checks.shape(name, table, HGSA=policy.shape)
        return table

    def checked(weights: Array, policy: Array, epsilon: Real) -> Array:
        table = proposal(weights, policy)
        if not checks.is_traced(table):
            table = checked_table(name, table, policy.shape, mdp, ended)
        table, valid = renormalised(jnp.asarray(excused(table, mdp, ended)), mdp.available)
        share = checks.voided(jnp.asarray(epsilon, policy.dtype), valid)
        return at_every_horizon(mixed(table, share, mdp.available), len(policy))

    if on_trial:
        tried = for_each_run(lambda: lambda _: proposal(_made_up_weights(task), task.uniform_policy()), None, ())
        checked_table(name, tried, task.policy_shape, mdp, ended)
    return checked


def _made_up_weights(task: Task) -> Array:
    """Unequal weights, which are zero in rows where no segment can start."""
    view = view_of(task)
    starts = view.extension.reachable().any(1)[::-1].cumsum(0)[::-1] > 0  # With at least so many steps left.
    by_action = jnp.arange(2, task.mdp.n_actions + 2, dtype=task.mdp.dtype)
    return view.pool(view.extension.uniform_policy() * starts[:, None, :, None] * by_action)


def checked_behaviour(task: Task, behaviour: Table | str) -> Array:
    """Any form of a behaviour policy as `[H, G, S, A]`."""
    if isinstance(behaviour, str):
        checks.choice("behaviour", behaviour, ["uniform"])
        return task.uniform_policy()
    H, G, S, A = task.policy_shape
    table = checks.numbers("behaviour", behaviour)
    checks.shape("behaviour", table, SA=(S, A), HSA=(H, S, A), HGSA=(H, G, S, A))
    table = table[::-1, None] if table.ndim == 3 else table
    return task.checked_policy(checks.namespace(table).broadcast_to(table, task.policy_shape))


@partial(jax.jit, static_argnames=("horizon_free", "normalised"))
def next_policy(
    weights: Array, policy: Array, available: Any, epsilon: Real, horizon_free: bool, normalised: bool
) -> Array:
    """The policy that best predicts the segments' first actions: `pi_{n+1}` from W and `pi_n`."""
    weights = pooled(weights.astype(policy.dtype), horizon_free)
    if normalised:
        weights = policy * goal_shares(weights)
    # Equation 3.1: P(first action | length, last goal, first state). It is uniform where no such segment occurs.
    fitted = action_shares(weights, available)
    # A floor under positive entries: one that underflowed would cut off states, whose rows would reset to uniform.
    fitted = keep_positive(fitted)
    return at_every_horizon(mixed(fitted, epsilon, available), len(policy))  # It repeats a horizon-free table.


def pooled(weights: Array, horizon_free: bool) -> Array:
    """W, summed over lengths to `[1, G, S, A]` if the policy is to ignore the horizon."""
    return total(weights, LENGTHS)[None] if horizon_free else weights


def action_shares(weights: Array, available: Any) -> Array:
    """`[..., S, A]` weights normalised over actions; uniform over the available ones where they are all zero."""
    if available is not None:
        weights = jnp.where(total(weights, -1)[..., None] == 0, available, weights)
    return normalise(weights, weights.ndim - 1)


def goal_shares(weights: Array) -> Array:
    """P(last goal | length, first state, first action), the average Q of equation 3.1."""
    return ratio(weights, total(weights, GOALS)[:, None])


def mixed(policy: Array, epsilon: Real, available: Any) -> Array:
    """`(1 - epsilon) * policy + epsilon / A`, where A counts the available actions."""
    share = jnp.asarray(epsilon, policy.dtype)
    if available is None:
        return (1 - share) * policy + share / policy.shape[ACTIONS]
    return (1 - share) * policy + share * action_shares(jnp.asarray(available, policy.dtype), None)
