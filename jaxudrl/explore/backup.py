"""The one optimistic backward pass behind every exploration and planning method.

Q_h = min(ceiling, reward + bonus + Phat V_{h+1}),  and Q_h = ceiling where nothing was seen.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import stored_flat
from jaxudrl._ops.bellman import at_step, put_step
from jaxudrl._ops.greedy import greedy
from jaxudrl._ops.keys import uniform
from jaxudrl.bonuses import Bonus, DependsOnStep, Evidence
from jaxudrl.explore.counts import Counts


class Backup(NamedTuple):
    actions: Array  # [H, S]: greedy.
    values: Array  # [S]: those of the first step.
    q: Array | None  # [H, A, S], if the ceiling was a table.

    def fault(self) -> Array:
        """Zero, or NaN if a bonus was NaN. The actions are then arbitrary, and their error must say so."""
        return 0 * self.values.sum()


def backup(
    counts: Counts,
    dtype: Any,
    bonus: Bonus | None,
    reward: Array | None = None,
    *,
    ceiling: Array | float | None = None,
    final: Array | None = None,
    growth: float = 1.0,
    tie_key: Array | None = None,
) -> Backup:
    """Optimistic backward induction on the counts.

    Args:
        counts: the data.
        dtype: of the values.
        bonus: added to every Q; None for none.
        reward: `[1 or H, A, S]` in [0, 1]; None for zero.
        ceiling: a number, by default H, or an `[H, A, S]` table, such as the previous Q.
        final: the `[S]` values after the last step; None for zero.
        growth: multiplies the next values.
        tie_key: breaks ties at random. Without it they go to the first action.
    """
    H, S = counts.arrivals.shape
    kernel = counts.kernel()
    visits = jnp.maximum(counts.visits, 1).astype(dtype)
    share = stored_flat(growth / visits)  # Scaling after the product means that Phat is never formed.
    noise = None if tie_key is None else uniform(tie_key, (H, S), dtype)

    def bonus_given(following: tuple[Array, Array] | None) -> Array:
        size = jnp.zeros(()) if bonus is None else _checked(bonus(Evidence(visits.T, H, kernel, following)), visits.T)
        return jnp.where(counts.visits > 0, size.T.astype(dtype), jnp.inf)

    try:
        same_at_every_step = bonus_given(None)
    except DependsOnStep:
        same_at_every_step = None
    if same_at_every_step is not None and reward is not None and len(reward) == 1:
        same_at_every_step, reward = same_at_every_step + reward[0], None
    if same_at_every_step is not None:
        same_at_every_step = stored_flat(same_at_every_step)

    def back(step: Array | int, actions: Array, values: Array | None, table: Array | None) -> Backup:
        q = same_at_every_step
        if q is None:
            q = bonus_given((jnp.zeros(S, dtype) if values is None else values, at_step(counts.arrivals, step)))
        if reward is not None:
            q += at_step(reward, step)
        if values is not None:
            q += share * kernel.expect(values)
        q = stored_flat(jnp.minimum(q, (H if ceiling is None else ceiling) if table is None else at_step(table, step)))
        best, rule = greedy(q, None if noise is None else at_step(noise, step))
        table = None if table is None else put_step(table, q, step)
        return Backup(put_step(actions, rule, step), best, table)

    # The last step is taken apart: with no next values it needs no product.
    table = ceiling if isinstance(ceiling, Array) and ceiling.ndim else None
    last = back(H - 1, jnp.zeros((H, S), jnp.int32), final, table)
    return lax.scan(lambda after, step: (back(step, *after), None), last, jnp.arange(H - 1), reverse=True)[0]


def _checked(size: Any, visits: Array) -> Array:
    size = checks.numbers("A bonus's result", size)
    if size.ndim:
        checks.shape("A bonus's result, unless it is one number,", size, SA=visits.shape)
    return jnp.asarray(size)


def require_bonus(name: str, bonus: Any) -> Bonus | None:
    """Return `bonus` if it is a function or None."""
    if bonus is not None and not callable(bonus):
        raise ValueError(f"{name} must be a function, such as ju.bonuses.hoeffding(scale=0.1), not {bonus!r}.")
    return bonus


def random_ties(ties: str) -> bool:
    """Whether a user's `ties` argument asks for random ties."""
    return checks.choice("ties", ties, ("first", "random")) == "random"
