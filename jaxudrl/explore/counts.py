"""What an explorer has seen, in the forms that users hand in and get back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops.counts import Counts
from jaxudrl.mdp import MDP


class History(NamedTuple):
    """The episodes in order. Rows of episodes that have not been played hold -1."""

    states: Array  # [episodes, H + 1]
    actions: Array  # [episodes, H]

    @staticmethod
    def empty(episodes: int, horizon: int) -> "History":
        return History(*(jnp.full((episodes, steps), -1, jnp.int32) for steps in (horizon + 1, horizon)))

    def record(self, number: Array, episode: Any, played: Any) -> "History":
        """With an episode in its row, if it was played."""

        def put(log: Array, row: Array) -> Array:
            return lax.dynamic_update_index_in_dim(log, jnp.where(played, row, -1), number, 0)

        return History(put(self.states, episode.states), put(self.actions, episode.actions))


def transition_counts(counts: Any) -> Array:
    """An explorer's `state.counts` as `[..., S, A, S']` integers, for one run or a batch.

    Counts per step come as `[..., H, S, A, S']`.

    Example:
        ```python
        state, _ = ju.run(ju.explore.uniform(ju.envs.chain(4, horizon=5)), jax.random.key(0), steps=100)
        print(ju.explore.transition_counts(state.counts).sum())  # 500
        ```
    """
    counts = _as_counts(getattr(counts, "counts", counts))
    dense: Callable[[Counts], Array] = Counts.dense
    for _ in counts.arrivals.shape[:-2]:
        dense = jax.vmap(dense)
    return dense(counts)


def checked_counts(mdp: MDP, counts: Any, per_step: bool = False) -> tuple[Counts, bool, Any]:
    """`Counts` from a state, its `counts`, or `[..., (H,) S, A, S']` integers.

    With them come whether they are known to list all states in order, and whether traced ones are valid.
    """
    counts, per_step = getattr(counts, "counts", counts), checks.flag("per_step", per_step)
    if not hasattr(counts, "transitions"):
        return _from_table(mdp, counts, per_step or mdp.transition.ndim == 4)
    seen, listed = _as_counts(counts), counts.successors
    sizes = (*seen.visits.shape[-2:], seen.arrivals.shape[-2])
    if sizes != (mdp.n_states, mdp.n_actions, mdp.horizon):
        raise ValueError(f"These counts are of an MDP with (S, A, H) = {sizes}, not of {mdp!r}.")
    complete = listed.shape[-1] == mdp.n_states and not checks.is_traced(listed)
    return seen, complete and bool((np.asarray(listed) == np.arange(mdp.n_states)).all()), True


def _as_counts(counts: Any) -> Counts:
    """Also from what `ju.final_states` rebuilds."""
    if not all(hasattr(counts, field) for field in Counts._fields):
        raise ValueError(f"Expected an explorer's state.counts, not a {type(counts).__name__}.")
    tables = [getattr(counts, field) for field in Counts._fields]
    if not checks.is_traced(tables) and np.isnan(counts.visits).any():
        raise ValueError("These counts include unfinished runs. Finish the sweep, or select those that are done.")
    return Counts(*(jnp.asarray(table, None if table.dtype.kind == "i" else jnp.int32) for table in tables))


def _from_table(mdp: MDP, table: Any, per_step: bool) -> tuple[Counts, bool, Any]:
    S, A, given = mdp.n_states, mdp.n_actions, checks.numbers("counts", table)
    table, batch = checks.indices("counts", given, checks.MAX_COUNT, "counts"), given.shape[: -3 - per_step]
    if per_step:
        checks.shape("counts, which are per step,", table, HSAS=(*batch, mdp.horizon, S, A, S))
    else:
        checks.shape("counts", table, SAS=(*batch, S, A, S))
    sums = table.sum(-1, dtype=float)
    checks.entries("The sum of counts", sums, sums <= checks.MAX_COUNT, "that overflows an int32")
    valid: Any = True
    if checks.is_traced(table):
        valid = ((table == given) & (table >= 0)).all() & (sums <= checks.MAX_COUNT).all()
    listed = jnp.broadcast_to(jnp.arange(S, dtype=jnp.int16), table.shape)
    arrivals = jnp.sum(table, (-3, -2), jnp.int32) if per_step else jnp.zeros((*batch, mdp.horizon, S), jnp.int32)
    return Counts(jnp.asarray(table), listed, jnp.sum(table, -1, jnp.int32), arrivals), True, valid
