"""An explorer's counts: as users see them, as an episode adds to them, and as an estimate of the kernel."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl._backends.cpu.forms import VECTOR, whole_vectors
from jaxudrl._ops import exact
from jaxudrl._ops.arrays import rows, stored_flat, tally
from jaxudrl._ops.greedy import first_true
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.wide import Number, Wide
from jaxudrl._tracing.target import on

SPARSE_FROM = 3  # Dense counts are read so fast that listing successors pays only if under one state in so many is one.


class Counts(NamedTuple):
    """The transitions seen so far, pooled over steps. `ju.explore.transition_counts` gives them as `[S, A, S']`.

    Attributes:
        transitions: `[S, A, K]`, how often each pair has led to each of the K states that `successors` lists.
        successors: `[S, A, K]`. K is S, unless the MDP is sparse. Spare entries list state 0 and count
            nothing. No learner draws a conclusion from which states are listed.
        visits: `[S, A]`, how often each pair has been tried.
        arrivals: `[H, S]`, how often each step has led to each state.
    """

    transitions: Array
    successors: Array
    visits: Array
    arrivals: Array

    def dense(self) -> Array:
        """One run's `[S, A, S']` table."""
        S, A, _ = self.transitions.shape
        places = jnp.arange(S * A, dtype=jnp.int32).reshape(S, A, 1) * S + self.successors
        return tally(jnp.zeros((S, A, S), self.transitions.dtype), places, self.transitions)


# A sweep fills these up with zeros to the largest K among its points.
Counts.ragged = ("transitions", "successors")  # type: ignore[attr-defined]


@on("cpu", lambda pairs: whole_vectors(pairs) if pairs > VECTOR else pairs)
def _dense_width(pairs: int) -> int:
    return pairs


def row_width(pairs: int, successors: Array | None) -> int:
    """The length of a row of `Tally.table`."""
    return _dense_width(pairs) if successors is None else pairs


class Tally(NamedTuple):
    """Counts as the hot loops keep them, in the order of some `[K, A or 1, S]` successors, or of all states."""

    table: Array  # [K, A * S and more]
    visits: Array  # [A, S]
    arrivals: Array  # [H, S]

    @staticmethod
    @jax.jit
    def of(counts: Counts, successors: Array | None) -> "Tally":
        """From counts that list these successors. Leading axes pass through."""
        return Tally(as_rows(counts.transitions.swapaxes(-1, -3), successors), counts.visits.mT, counts.arrivals)

    def weights(self) -> Array:
        """`[..., K, A, S]`."""
        A, S = self.visits.shape[-2:]
        return self.table[..., : A * S].reshape(*self.table.shape[:-1], A, S)

    @jax.jit
    def counts(self, successors: Array | None) -> Counts:
        """The way back from `of`."""
        transitions = self.weights().swapaxes(-1, -3)
        listed = jnp.arange(transitions.shape[-1]) if successors is None else successors.T
        listed = jnp.broadcast_to(listed.astype(jnp.int16), transitions.shape)
        return Counts(transitions, listed, self.visits.mT, self.arrivals)

    @jax.jit
    def add(self, episode: "Episode", times: Array | int = 1) -> "Tally":
        """With an episode counted."""
        H, S = self.arrivals.shape
        amount = jnp.asarray(times, jnp.int32)
        return Tally(
            tally(self.table, episode.entries, amount),
            tally(self.visits, lax.rem(episode.entries, jnp.int32(self.table.shape[1])), amount),
            tally(self.arrivals, jnp.arange(H, dtype=jnp.int32) * S + episode.states[1:], amount),
        )


class Episode(NamedTuple):
    states: Array  # [H + 1]
    actions: Array  # [H]
    entries: Array  # [H] flat indices into `Tally.table`.


def as_rows(weights: Array, successors: Array | None) -> Array:
    """`[..., K, A, S]` counts as the table of a `Tally`."""
    flat = weights.reshape(*weights.shape[:-2], -1)
    spare = row_width(flat.shape[-1], successors) - flat.shape[-1]
    return jnp.pad(flat, [(0, 0)] * (flat.ndim - 1) + [(0, spare)]) if spare else flat


class Seen(NamedTuple):
    """One run's counts with the successors that they list, whichever MDP or sweep they come from."""

    tally: Tally
    successors: Array | None  # [K, A, S]

    @staticmethod
    def of(counts: Counts, in_order: bool) -> "Seen":
        """`in_order` says that the counts are known to list all states, in order."""
        S, _, K = counts.transitions.shape
        if K <= S // SPARSE_FROM:
            successors = counts.successors.T.astype(jnp.int32)
            return Seen(Tally.of(counts, successors), successors)
        return Seen(Tally.of(counts if in_order else counts._replace(transitions=counts.dense()), None), None)

    @staticmethod
    def before_any(counts: Counts) -> "Seen":
        """Nothing yet, with room for the episodes that led to these counts."""
        seen = Seen.of(counts, False)
        return seen._replace(tally=jax.tree.map(jnp.zeros_like, seen.tally))

    def add(self, states: Array, actions: Array, played: Array) -> "Seen":
        """With a logged episode counted, if it was played."""
        states, actions = jnp.maximum(states, 0), jnp.maximum(actions, 0)
        pairs, slots = actions * self.tally.visits.shape[1] + states[:-1], states[1:]
        if self.successors is not None:
            slots = first_true(slots == rows(self.successors.reshape(len(self.successors), -1).T, pairs).T)
        episode = Episode(states, actions, slots * self.tally.table.shape[1] + pairs)
        return self._replace(tally=self.tally.add(episode, played))

    def estimate(self, dtype: Any) -> "Estimate":
        return Estimate.of(self.tally, self.successors, dtype)


class Estimate(NamedTuple):
    """The estimated kernel. Tables over pairs are `[A, S]`."""

    counts: Kernel
    visits: Array  # Integers.
    arrivals: Array  # [H, S]
    share: Array  # 1 / visits. Scaling after the product means that the probabilities are never formed.

    @staticmethod
    @partial(jax.jit, static_argnames="dtype")
    def of(counts: Tally, successors: Array | None, dtype: Any) -> "Estimate":
        kernel = Kernel(counts.weights(), successors, padded=counts.table if successors is None else None)
        share = stored_flat(1 / jnp.maximum(counts.visits, 1).astype(dtype))
        return Estimate(kernel, counts.visits, counts.arrivals, share)

    @property
    def dtype(self) -> Any:
        return self.share.dtype

    @property
    def horizon(self) -> int:
        return len(self.arrivals)

    @property
    def tried(self) -> Array:
        """Whether each pair has been visited."""
        return self.visits > 0

    def expect(self, values: Number | np.ndarray) -> Any:
        """The mean of `[S]` values after each pair. It is zero for a pair that was never tried."""
        if isinstance(values, Wide):
            return exact.weighted_sum(self.counts, values) / jnp.maximum(self.visits, 1)
        if isinstance(values, np.ndarray) and not values.any():  # After the last step.
            return 0.0
        return self.share * self.counts.expect(values)
