"""What a model-based agent keeps of its episodes, in the layout of the hot loops."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops import paths
from jaxudrl._ops.arrays import RunningSum, stored
from jaxudrl._ops.counts import Counts, Episode, Estimate, Tally
from jaxudrl._ops.episodes import World
from jaxudrl._ops.greedy import first_true
from jaxudrl._ops.kernel import Kernel


class Experience(NamedTuple):
    """Counts and rewards. An `Estimator` reads them."""

    by_slot: Array  # The tables of a `Tally`, without padding, so that they are the same on every device.
    by_pair: Array
    arrivals: Array
    paid: RunningSum  # [(H,) A, S]
    # [(H,) K, A, S]: the state that each slot counts. A sweep lists those of all its points, so another world may not
    # know them. None if it never leaves its own.
    listed: Array | None = None


Experience.ragged = ("by_slot", "listed")  # type: ignore[attr-defined]


def nothing(world: World, horizon: int, per_step: bool) -> Experience:
    counts = world.no_counts(horizon, per_step)
    paid = RunningSum.zeros(counts.visits.shape, world.initial.dtype)
    listed = (
        np.arange(world.kernel.n_states)[:, None, None] if world.kernel.successors is None else world.kernel.successors
    )
    shape = np.broadcast_shapes(listed.shape, counts.visits.mT.shape[-2:])
    return from_tables(counts, paid)._replace(listed=jnp.broadcast_to(listed.astype(np.int16), shape))


def from_tables(counts: Counts, paid: RunningSum) -> Experience:
    """From the user's terms, in which `paid` is `[(H,) S, A]`."""
    by_slot, paid = counts.transitions.swapaxes(-1, -3), jax.tree.map(jnp.matrix_transpose, paid)
    return Experience(by_slot.reshape(*by_slot.shape[:-2], -1), counts.visits.mT, counts.arrivals, paid)


def paid_by_state(seen: Experience) -> RunningSum:
    """`[(H,) S, A]`, as `from_tables` takes it."""
    return jax.tree.map(jnp.matrix_transpose, seen.paid)


def with_episode(world: World, seen: Experience, states: Array, actions: Array, rewards: Array) -> Experience:
    (A, S), H = seen.by_pair.shape[-2:], len(actions)
    states, actions = jnp.asarray(states, jnp.int32), jnp.asarray(actions, jnp.int32)
    pairs = actions * S + states[:-1]
    entries = _slots(world.kernel, states, actions) * (A * S) + pairs
    by_slot, by_pair, arrivals = Tally(*seen[:3]).add(Episode(states, actions, entries))
    if by_pair.ndim == 3:  # Each step is counted apart.
        tables = jax.tree.map(lambda x: x.reshape(H, A * S), seen.paid)
        old = jax.tree.map(lambda x: paths.read(x, pairs), tables)
        changes = jax.tree.map(jnp.subtract, old.add(rewards), old)
        paid = jax.tree.map(lambda x, change: paths.add(x, pairs, change).reshape(H, A, S), tables, changes)
    else:
        paid = seen.paid.add(paths.pooled(pairs, rewards, A * S).reshape(A, S))
    return Experience(by_slot, by_pair, arrivals, paid, seen.listed)


def counts(world: World, seen: Experience) -> Counts:
    return Tally(*seen[:3]).counts(world.kernel.successors if seen.listed is None else seen.listed)


def is_of(world: World, seen: Experience) -> Any:
    """Whether its slots count the states that this world's do. It is traced only if it must be."""
    own = world.kernel.successors
    if seen.by_slot.shape[-2] != world.kernel.n_slots:
        return False
    if seen.listed is None or own is None:
        return True
    same = (checks.numbers("seen", seen.listed) == checks.numbers("successors", own)).all()
    return same if checks.is_traced(same) else bool(same)


def estimate(world: World, seen: Experience) -> Estimate:
    return world.estimate(Tally(*seen[:3]))


def _slots(kernel: Kernel, states: Array, actions: Array) -> Array:
    """Where the kernel lists each of an episode's next states."""
    if kernel.successors is None:
        return states[1:]
    slots, steps = jnp.arange(kernel.n_slots, dtype=jnp.int32), jnp.arange(len(actions), dtype=jnp.int32)
    listed = stored(kernel.next_state(slots[:, None], actions, states[:-1], steps))
    return stored(first_true(listed == states[1:]))
