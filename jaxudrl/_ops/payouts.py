"""What the steps of an episode pay. It is drawn apart from the moves, and only for those who ask."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl._ops.arrays import lookup
from jaxudrl._ops.counts import Episode, row_width
from jaxudrl._ops.draws import draw, exact_thresholds
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.keys import fold_in, uniform_pair

_STREAM = 2**31 - 1  # Far beyond the counters that an episode's moves take from the same key.


class Payouts(NamedTuple):
    """The O amounts that each of a kernel's transitions can pay."""

    amounts: Array  # [1 or H, 1 or K, A, S, O]
    thresholds: Array | None  # Of the same shape, unless O is 1.
    deviations: Array | None  # [S]: of Gaussian noise.
    successors: Array | None  # The kernel's.
    low: Array  # The least that can be paid, noise aside,
    high: Array  # and the most.

    @staticmethod
    @jax.jit
    def of(kernel: Kernel, probabilities: Array, amounts: Array, deviations: Array | None) -> "Payouts":
        moves = kernel.weights.reshape(-1, *kernel.weights.shape[-3:], 1) > 0
        alike = tuple(axis for axis in (0, 1) if amounts.shape[axis] == 1)
        possible = moves.any(alike, keepdims=True) & (probabilities > 0)
        low, high = jnp.where(possible, amounts, jnp.inf).min(), jnp.where(possible, amounts, -jnp.inf).max()
        thresholds = exact_thresholds(probabilities) if amounts.shape[-1] > 1 else None
        return Payouts(amounts, thresholds, deviations, kernel.successors, low, high)

    @jax.jit
    def paid(self, key: Array, episode: Episode) -> Array:
        """The `[H]` rewards, undiscounted. The key may be the one that the episode was played with."""
        (steps, slots, A, S, outcomes), H = self.amounts.shape, len(episode.actions)
        row: Any = jnp.arange(H, dtype=jnp.int32) * slots if steps > 1 else 0
        if slots > 1:
            row += lax.div(episode.entries, jnp.int32(row_width(A * S, self.successors)))
        row = (row * A + episode.actions) * S + episode.states[:-1]
        for_outcome, for_noise = uniform_pair(fold_in(key, _STREAM), (H,), self.amounts.dtype)
        outcome = 0 if self.thresholds is None else draw(self.thresholds, row, for_outcome)
        amount = lookup(self.amounts, row * outcomes + outcome)
        if self.deviations is None:
            return amount
        # Half a unit up, the uniform numbers are symmetric and never at an end.
        normal = math.sqrt(2) * lax.erf_inv(2 * for_noise - (1 - jnp.finfo(amount.dtype).epsneg))
        return amount + lookup(self.deviations, episode.states[:-1]) * normal
