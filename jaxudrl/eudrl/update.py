"""The eUDRL update: from W to the next policy. Tables are `[length or horizon - 1, goal, state, action]`."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxudrl._checks import Real
from jaxudrl._ops.arrays import keep_positive, normalise, ratio, total
from jaxudrl._ops.policies import at_every_horizon

LENGTHS, GOALS, STATES, ACTIONS = range(4)


@partial(jax.jit, static_argnames=("horizon_free", "normalised"))
def next_policy(weights: Array, policy: Array, epsilon: Real, horizon_free: bool, normalised: bool) -> Array:
    """The policy that best predicts the segments' first actions: `pi_{n+1}` from W and `pi_n`."""
    weights = pooled(weights.astype(policy.dtype), horizon_free)
    if normalised:
        weights = policy * goal_shares(weights)
    # Equation 3.1: P(first action | length, last goal, first state). It is uniform where no such segment occurs.
    fitted = normalise(weights, ACTIONS)
    # An action whose probability underflowed would cut off states, whose rows would then reset to uniform.
    fitted = keep_positive(fitted)
    return at_every_horizon(mixed(fitted, epsilon), len(policy))


def pooled(weights: Array, horizon_free: bool) -> Array:
    """W, summed over lengths to `[1, G, S, A]` if the policy is to ignore the horizon."""
    return total(weights, LENGTHS)[None] if horizon_free else weights


def goal_shares(weights: Array) -> Array:
    """P(last goal | length, first state, first action), the average Q of equation 3.1."""
    return ratio(weights, total(weights, GOALS)[:, None])


def mixed(policy: Array, epsilon: Real) -> Array:
    """`(1 - epsilon) * policy + epsilon / A`."""
    share = jnp.asarray(epsilon, policy.dtype)
    return (1 - share) * policy + share / policy.shape[ACTIONS]
