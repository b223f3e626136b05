"""Tables with a first axis of steps, read and changed along an episode: at one place in each step.

A table is `[H, N, ...]` and its places are `[H]` indices below N, so that no two steps touch the same entry.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._backends.cpu import forms
from jaxudrl._ops.arrays import lookup, stored, tally, trailing
from jaxudrl._tracing import survey
from jaxudrl._tracing.target import on

_MASKED = 8  # With so few places, a pass over all of them beats visiting one.


def _entries(table: Array, places: Array) -> Array:
    """`[H, ...]` flat indices."""
    H, N, *rest = table.shape
    within = jnp.arange(math.prod(rest), dtype=jnp.int32).reshape(rest)
    return trailing((jnp.arange(H, dtype=jnp.int32) * N + places) * within.size, table.ndim - 1) + within


def _mask(table: Array, places: Array) -> Array:
    return trailing(places[:, None] == jnp.arange(table.shape[1], dtype=jnp.int32), table.ndim)


def _read_on_cpu(table: Array, places: Array) -> Array:
    fetched = stored(lookup(table, stored(_entries(table, places))))
    if table.shape[1] > forms.FEW_CHOICES:
        return fetched
    index = jnp.broadcast_to(trailing(places, fetched.ndim), fetched.shape)
    return forms.jaxudrl_by_layout(fetched, stored(forms.select(table.swapaxes(0, 1), index)))


@jax.jit
@on("cpu", _read_on_cpu)
def read(table: Array, places: Array) -> Array:
    """`table[h, places[h]]` for each step."""
    return lookup(table, _entries(table, places))


def _read_ahead_on_cpu(table: Array, places: Array) -> Array:
    if table.shape[1] > forms.FEW_CHOICES:
        return stored(_fetched_ahead(table, places))
    selected = forms.select(jnp.pad(table[1:], ((0, 1), (0, 0))).T[..., None], places)
    return forms.jaxudrl_by_layout(stored(_fetched_ahead(table, places)), stored(selected))


def _fetched_ahead(table: Array, places: Array) -> Array:
    H, N = table.shape
    ahead = np.arange(1, H + 1, dtype=np.int32)[:, None]
    return jnp.where(ahead < H, lookup(table, stored(np.minimum(ahead, H - 1) * N + places)), 0)


@jax.jit
@on("cpu", _read_ahead_on_cpu)
def read_ahead(table: Array, places: Array) -> Array:
    """`table[h + 1, places[h, k]]` of an `[H, N]` table, and zero after the last step."""
    return _fetched_ahead(table, places)


def successors(transition: Array, horizon: int) -> Array:
    """`[H, S, A, K]`: for each pair, K distinct states among which are all that it can lead to."""
    S, A, _ = transition.shape[-3:]
    support = survey.support(transition)
    count = S if support is None else int(support.sum(-1).max())
    checks.size("A table over each pair's successors", (horizon, S, A, count))
    listed = np.arange(S) if support is None else np.argsort(~support, kind="stable")[..., :count]
    return jnp.broadcast_to(listed.astype(np.int32), (horizon, S, A, count))


@on("cpu", lambda places, amounts, count: tally(jnp.zeros(count, amounts.dtype), places, amounts))
def pooled(places: Array, amounts: Array, count: int) -> Array:
    """The sum of the `[H]` amounts at each of `count` places. Only a CPU scatters floats in a fixed order."""
    return jnp.where(places[:, None] == jnp.arange(count), amounts[:, None], 0).sum(0)


def _in_range_on_cpu(actions: Array, count: int) -> tuple[Array, Array]:
    # XLA keeps every lookup inside its table. As unsigned numbers, negative ones are too large.
    return actions, forms.largest(stored(forms.largest(actions.astype(jnp.uint32), 1))) < count


@on("cpu", _in_range_on_cpu)
def in_range(actions: Array, count: int) -> tuple[Array, Array]:
    """`[H, S]` actions that are safe to look up, and whether all were from 0 to `count - 1`."""
    safe = jnp.clip(actions, 0, count - 1)
    return safe, (safe == actions).all()


def _set(table: Array, places: Array, values: Array) -> Array:
    at = table.ravel().at[_entries(table, places)]
    flat = at.set(values, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)
    return flat.reshape(table.shape)


def _add_on_cpu(table: Array, places: Array, amounts: Array) -> Array:
    scattered = tally(table, _entries(table, places), amounts)
    if table.shape[1] > _MASKED:
        return scattered
    return forms.jaxudrl_by_layout(scattered, table + jnp.where(_mask(table, places), stored(amounts)[:, None], 0))


@jax.jit
@on("cpu", _add_on_cpu)
def add(table: Array, places: Array, amounts: Array) -> Array:
    """With `amounts[h]` added to `table[h, places[h]]`."""
    return _set(table, places, read(table, places) + amounts)


def _write_on_cpu(table: Array, places: Array, values: Array) -> Array:
    # Runs side by side can add in place, but not overwrite. Taking the old entry away first leaves no rounding.
    old, entries = read(table, places), _entries(table, places)
    if table.dtype.kind != "f":
        added = tally(table, entries, values - old)
    else:
        added = tally(tally(table, entries, -old), entries, values)
    if table.shape[1] > _MASKED:
        return added
    masked = jnp.where(_mask(table, places), stored(values)[:, None] + (table - table), table)
    return forms.jaxudrl_by_layout(added, masked)


@jax.jit
@on("cpu", _write_on_cpu)
def write(table: Array, places: Array, values: Array) -> Array:
    """With `values[h]` in place of `table[h, places[h]]`, or NaN if that was not finite."""
    old = read(table, places)
    return _set(table, places, values + (old - old))
