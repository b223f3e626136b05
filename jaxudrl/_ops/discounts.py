"""A discount and its powers. Wherever one may be given, None stands for no discount and costs nothing."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops.wide import Wide


class Discount(NamedTuple):
    """The weight of a reward against one that comes a step earlier."""

    factor: Array
    remainder: Array  # What rounding left out of the factor. A long horizon would magnify it.
    weights: Array  # [H]: of each step's reward.
    sums: Array  # [H + 1]: what a reward of one at every step is worth, from each step on.

    @staticmethod
    def of(discount: Any, horizon: int, dtype: Any) -> "Discount | None":
        if checks.is_traced(discount):
            discount = jnp.asarray(discount, dtype)
            later = discount ** jnp.arange(1, horizon, dtype=dtype)
            weights = jnp.concatenate([jnp.ones(1, dtype), later])
            # A parallel sum rounds each prefix in its own way, and none may exceed a longer one.
            sums = jnp.pad(lax.cummax(weights.cumsum())[::-1], (0, 1))
            return Discount(discount, jnp.zeros((), dtype), weights, sums)
        if discount == 1:
            return None
        discount = float(discount)
        powers = discount ** np.arange(horizon)
        parts = discount, discount - float(np.asarray(discount, dtype)), powers, np.append(powers.cumsum()[::-1], 0)
        return Discount(*(checks.constant(np.asarray(part, dtype)) for part in parts))


def discounted(discount: Discount | None, values: Any) -> Any:
    """What values, ordinary or `Wide`, are worth one step earlier."""
    if discount is None:
        return values
    return values * (Wide(discount.factor, discount.remainder) if isinstance(values, Wide) else discount.factor)


def steps_left(discount: Discount | None, horizon: int, dtype: Any) -> Any:
    """`[H + 1]`: the number of steps from each one on, each counted with its discount."""
    return np.arange(horizon, -1, -1, dtype=dtype) if discount is None else discount.sums
