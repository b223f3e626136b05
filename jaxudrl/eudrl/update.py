"""The eUDRL update: from W to the next policy. Tables are `[length or horizon - 1, goal, state, action]`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxudrl._checks import Real
from jaxudrl._ops.arrays import keep_positive, normalise, ratio, total
from jaxudrl._ops.policies import at_every_horizon

LENGTHS, GOALS, STATES, ACTIONS = range(4)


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
    # An action whose probability underflowed would cut off states, whose rows would then reset to uniform.
    fitted = keep_positive(fitted)
    return at_every_horizon(mixed(fitted, epsilon, available), len(policy))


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
