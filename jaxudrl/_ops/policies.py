"""Operations on the policy tables of a command extension."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import rows, stored, stored_alone, stored_flat, total


def at_every_horizon(policy: Array, horizon: int) -> Array:
    """A finished `[H or 1, G, S, A]` policy as `[H, G, S, A]`."""
    return jnp.broadcast_to(stored_flat(policy), (horizon, *policy.shape[1:]))


def renormalised(policy: Array, available: Any) -> tuple[Array, Array]:
    """`checks.distributions` inside a hot loop: the policy with rows that sum to one, and whether it was valid."""
    allowed = policy >= -2 * jnp.finfo(policy.dtype).eps
    if available is not None:
        allowed &= available | (policy <= 0)
    policy = stored_flat(jnp.where(allowed, jnp.where(policy < 0, 0, policy), jnp.nan))
    sums = stored_alone(total(policy, -1)[..., None])
    valid = abs(sums.ravel() - 1) <= checks.sum_tolerance(np.array(policy.shape[-1]))
    # A sum of floats vectorises, and `all` does not.
    return policy / sums, stored((~valid).astype(policy.dtype)).sum() == 0


class Sharing(NamedTuple):
    """Which row `(g, s)` of a small table each row of a large one uses. Both are `[H, G, S, A]`."""

    row: Array  # The large [G, S]: flat rows of the small table.
    members: Array  # [M, *the small (G, S)]: flat rows of the large table, or -1.

    @staticmethod
    def of(row: np.ndarray, counted: np.ndarray, shape: tuple[int, int]) -> "Sharing":
        """Only the `counted` rows of the large table are pooled."""
        large = np.flatnonzero(np.broadcast_to(counted, row.shape))
        large = large[np.argsort(row.flat[large], kind="stable")]
        small = row.flat[large]
        rank = np.arange(len(small)) - np.searchsorted(small, small)
        members = np.full((rank.max() + 1, *shape), -1, np.int32)
        members.reshape(len(members), -1)[rank, small] = large
        return Sharing(checks.constant(row.astype(np.int32)), checks.constant(members))

    @jax.jit
    def lift(self, small: Array) -> Array:
        """The large table."""
        return stored(_take(small, self.row))

    @jax.jit
    def pool(self, large: Array) -> Array:
        """The small table whose rows are the sums of their members. It gathers, as a float scatter would not repeat."""
        return total(jnp.where(self.members[..., None] < 0, 0, _take(stored(large), jnp.maximum(self.members, 0))), 1)


def _take(table: Array, flat_rows: Array) -> Array:
    by_row = table.reshape(len(table), -1, table.shape[-1]).swapaxes(0, 1)
    return jnp.moveaxis(rows(by_row, flat_rows), -2, 0)
