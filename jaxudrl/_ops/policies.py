"""Operations on the policy tables of a command extension."""

import jax.numpy as jnp
from jax import Array

from jaxudrl._ops.arrays import stored_flat


def at_every_horizon(policy: Array, horizon: int) -> Array:
    """A finished `[H or 1, G, S, A]` policy as `[H, G, S, A]`."""
    return jnp.broadcast_to(stored_flat(policy), (horizon, *policy.shape[1:]))
