"""From segment weights to the next policy. Every learner's variants are here."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxudrl._checks import Real
from jaxudrl._ops.arrays import keep_positive, normalise, ratio, stored_flat, total


def pooled(weights: Array, horizon_free: bool) -> Array:
    """W, summed over lengths to `[1, G, S, A]` if the policy is to ignore the horizon."""
    return total(weights)[None] if horizon_free else weights


def mixed(policy: Array, epsilon: Real) -> Array:
    """`(1 - epsilon) * policy + epsilon / A`."""
    share = jnp.asarray(epsilon, policy.dtype)
    return (1 - share) * policy + share / policy.shape[-1]


def goal_shares(weights: Array) -> Array:
    """W over its sum across goals: the probability of each goal, given length, state and action."""
    return ratio(weights, total(weights, 1)[:, None])


@partial(jax.jit, static_argnames=("horizon_free", "normalised"))
def next_policy(weights: Array, policy: Array, epsilon: Real, horizon_free: bool, normalised: bool) -> Array:
    """The table that best predicts the segments' first actions, uniform where there are none."""
    weights = pooled(weights.astype(policy.dtype), horizon_free)
    if normalised:
        weights = policy * goal_shares(weights)
    # An action that flushed to zero would cut off states, whose rows would then reset to uniform.
    return jnp.broadcast_to(stored_flat(mixed(keep_positive(normalise(weights, 3)), epsilon)), policy.shape)
