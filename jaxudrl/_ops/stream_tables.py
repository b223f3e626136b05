"""The thresholds from which eUDRL draws first states, commands and moves.

A float sum depends on how its terms are grouped, and a draw near a threshold depends on the sum. The
grouping is therefore part of the random stream, and fixed here by a run's own probabilities. It does not
depend on the device, or on the zeros that a table holds for the sake of other points of a sweep.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl._ops.draws import thresholds
from jaxudrl._ops.kernel import Kernel

_GROUP = 16  # So many terms are added in order, as `thresholds` does for a row that short.


@jax.jit
def for_first(table: Array) -> Array:
    """Thresholds of `[rows, outcomes]` probabilities, grouped from the first outcome that any row can have."""
    if table.shape[-1] <= _GROUP:
        return thresholds(table)
    table = lax.stop_gradient(table)
    first = (table > 0).any(0).argmax()
    return _as_thresholds(table, jnp.roll(_in_groups(jnp.roll(table, -first, -1)), first, -1))


@jax.jit
def for_moves(kernel: Kernel) -> Array:
    """Thresholds `[(H,) A, S, K]` for `draws.move`. A row with few successors is summed in order, others by state."""
    if kernel.per_step:
        return jax.vmap(for_moves)(kernel)
    rows = lax.stop_gradient(kernel.weights).transpose(1, 2, 0)
    if rows.shape[-1] <= _GROUP:
        return thresholds(rows)
    by_state = _in_groups(lax.stop_gradient(kernel.dense()).swapaxes(0, 1))
    if kernel.successors is not None:
        by_state = jnp.take_along_axis(by_state, kernel.successors.transpose(1, 2, 0), -1)
    few = (rows > 0).sum(-1, keepdims=True) <= _GROUP
    return _as_thresholds(rows, jnp.where(few, _in_order(rows), by_state))


def _in_order(terms: Array) -> Array:
    """Running sums over the last axis, one term after the other."""
    sums = lax.scan(lambda sums, term: (sums + term,) * 2, jnp.zeros_like(terms[..., 0]), jnp.moveaxis(terms, -1, 0))[1]
    return jnp.moveaxis(sums, 0, -1)


def _in_groups(terms: Array) -> Array:
    """Running sums within each group, plus those of the groups before it. Their error stays small in a long row."""
    *batch, length = terms.shape
    if length <= _GROUP:
        return _in_order(terms)
    same = [(0, 0)] * len(batch)
    inside = _in_order(jnp.pad(terms, [*same, (0, -length % _GROUP)]).reshape(*batch, -1, _GROUP))
    before = jnp.pad(_in_groups(inside[..., :-1, -1]), [*same, (1, 0)])
    return (inside + before[..., None]).reshape(*batch, -1)[..., :length]


def _as_thresholds(probabilities: Array, sums: Array) -> Array:
    # Groups round in their own ways, which could open a sliver for an outcome of probability zero.
    sums = lax.cummax(jnp.where(probabilities > 0, sums, 0), sums.ndim - 1)
    return jnp.where(sums < sums[..., -1:], sums, jnp.inf)
