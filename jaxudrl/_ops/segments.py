"""Cutting the segments out of trajectories, and counting them by length, last goal, first state and action."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import lookup, rows, stored, tally, trailing, within
from jaxudrl._ops.rollouts import Played

_CUT_AT_ONCE = 2**15  # Segments of a batch held in memory while counting.
_WRITTEN_OUT = 32  # A lone trajectory of at most so many steps is cut without a loop.

Times = Array | np.ndarray | range


class Selection(NamedTuple):
    """Which segments a learner fits."""

    trailing: bool  # Only those that end with their trajectory,
    fulfilled: bool  # and only if it reached the commanded goal.


def list_segments(goal_map: Array, batch: Played, horizon: int, chosen: Selection) -> tuple[Array, ...]:
    """The length, last goal, first state, first action and validity of N candidates per trajectory, `[B, N]` each."""
    steps, size = batch.actions.shape
    spans = _spans(steps, horizon, chosen)
    checks.size("The segments (count_segments needs no such table)", (size, len(spans)))
    found = _cut(batch, lookup(goal_map, batch.next_states), spans[:, 0], spans[:, 1], horizon, chosen)
    return tuple(field.T for field in found)


@partial(jax.jit, static_argnums=3)
def add_segments(counts: Array, goal_map: Array, played: Played, chosen: Selection) -> Array:
    """Add the segments of a trajectory, or of a batch, to `[H, G, S, A]` counts."""
    H, G, S, A = counts.shape
    steps, alone = len(played.actions), played.lengths.ndim == 0
    reached, *about = stored((lookup(goal_map, played.next_states), played.lengths, played.goals))
    played = Played(*played[:3], *about)

    def add(counts: Array, first: Times, last: Times) -> Array:
        lengths, goals, states, actions, valid = _cut(played, reached, first, last, H, chosen)
        return tally(counts, (((lengths - 1) * G + goals) * S + states) * A + actions, valid.astype(counts.dtype))

    if alone and (chosen.trailing or steps <= _WRITTEN_OUT):
        for skip in range(1 if chosen.trailing else min(H, steps)):
            counts = add(counts, range(steps - skip), range(skip, steps))
        return counts

    spans = _spans(steps, H, chosen)
    rounds = -(-len(spans) // (steps if alone else max(_CUT_AT_ONCE // played.lengths.size, 1)))
    # Filled up with spans that end before they start.
    spans = np.concatenate([spans, np.tile(np.array([1, 0], np.int32), (-len(spans) % rounds, 1))])
    firsts, lasts = spans.T.reshape(2, rounds, -1)
    return lax.scan(lambda counts, span: (add(counts, *span), None), counts, (firsts, lasts))[0]


def _spans(steps: int, horizon: int, chosen: Selection) -> np.ndarray:
    """The first and last step of each candidate. A trailing one ends wherever its trajectory does."""
    skips = np.arange(1 if chosen.trailing else min(horizon, steps))
    skip, first = np.nonzero(np.arange(steps) + skips[:, None] < steps)
    return np.stack([first, first + skip], 1).astype(np.int32)


def _cut(played: Played, reached: Array, first: Times, last: Times, horizon: int, chosen: Selection) -> list[Array]:
    """`list_segments` for N spans, each `[N, ...]`. `reached` is the goal after each step."""
    start, end = (trailing(_numbers(times), reached.ndim) for times in (first, last))
    in_order = start <= end
    if chosen.trailing:
        end, size = played.lengths - 1, played.lengths.size
        goals = lookup(reached, jnp.maximum(end, 0) * size + jnp.arange(size, dtype=jnp.int32).reshape(end.shape))
        valid = in_order & (start <= end) & (end - start < horizon)
    else:
        goals, valid = _at(reached, last), in_order & (end < played.lengths)
    if chosen.fulfilled:
        valid &= goals == played.goals
    lengths = jnp.clip(end - start + 1, 1, horizon)
    return jnp.broadcast_arrays(lengths, goals, _at(played.states, first), _at(played.actions, first), valid)


def _numbers(times: Times) -> Array:
    return times.start + lax.iota(jnp.int32, len(times)) if isinstance(times, range) else jnp.asarray(times)


def _at(table: Array, times: Times) -> Array:
    return within(table, times) if isinstance(times, range) else rows(table, times)
