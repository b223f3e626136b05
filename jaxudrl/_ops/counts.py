"""An explorer's counts: as users see them, as an episode adds to them, and as an estimate of the kernel."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl._backends.cpu.forms import VECTOR, whole_vectors
from jaxudrl._ops import exact
from jaxudrl._ops.arrays import entry, rows, stored_flat, tally
from jaxudrl._ops.discounts import Discount
from jaxudrl._ops.greedy import first_true
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.wide import Number, Wide
from jaxudrl._tracing.target import on

SPARSE_FROM = 3  # Dense counts are read so fast that listing successors pays only if under one state in so many is one.


class Counts(NamedTuple):
    """The transitions seen so far. `ju.explore.transition_counts` gives them as `[S, A, S']`.

    They are pooled over steps, or else counted per step: then the first three tables have a first axis H.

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

    @property
    def per_step(self) -> bool:
        return self.visits.ndim > self.arrivals.ndim

    def dense(self) -> Array:
        """One run's `[(H,) S, A, S']` table."""
        return self._summed_onto(self.visits.shape)

    def pooled(self) -> "Counts":
        """One run's counts per step, summed over the steps. They list all states, in order."""
        table = self._summed_onto(self.visits.shape[1:])
        listed = jnp.broadcast_to(jnp.arange(len(table), dtype=jnp.int16), table.shape)
        return Counts(table, listed, self.visits.sum(0, dtype=jnp.int32), self.arrivals)

    def _summed_onto(self, pairs: tuple[int, ...]) -> Array:
        S = pairs[-2]
        places = jnp.arange(math.prod(pairs), dtype=jnp.int32).reshape(*pairs, 1) * S + self.successors
        return tally(jnp.zeros((*pairs, S), self.transitions.dtype), places, self.transitions)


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

    table: Array  # [(H,) K, A * S and more]
    visits: Array  # [(H,) A, S]
    arrivals: Array  # [H, S]

    @property
    def per_step(self) -> bool:
        return self.visits.ndim > self.arrivals.ndim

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
        listed = jnp.arange(transitions.shape[-1]) if successors is None else successors.swapaxes(-1, -3)
        listed = jnp.broadcast_to(listed.astype(jnp.int16), transitions.shape)
        return Counts(transitions, listed, self.visits.mT, self.arrivals)

    @jax.jit
    def add(self, episode: "Episode", times: Array | int = 1) -> "Tally":
        """With an episode counted."""
        H, S = self.arrivals.shape
        amount = jnp.asarray(times, jnp.int32)
        steps, entries = jnp.arange(H, dtype=jnp.int32), episode.entries
        pairs = lax.rem(entries, jnp.int32(self.table.shape[-1]))
        if self.per_step:
            entries, pairs = steps * (self.table.size // H) + entries, steps * (self.visits.size // H) + pairs
        return Tally(
            tally(self.table, entries, amount),
            tally(self.visits, pairs, amount),
            tally(self.arrivals, steps * S + episode.states[1:], amount),
        )


class Episode(NamedTuple):
    states: Array  # [H + 1]
    actions: Array  # [H]
    entries: Array  # [H] flat indices into `Tally.table`, or into its part for the step.


def as_rows(weights: Array, successors: Array | None) -> Array:
    """`[..., K, A, S]` counts as the table of a `Tally`."""
    flat = weights.reshape(*weights.shape[:-2], -1)
    spare = row_width(flat.shape[-1], successors) - flat.shape[-1]
    return jnp.pad(flat, [(0, 0)] * (flat.ndim - 1) + [(0, spare)]) if spare else flat


class Seen(NamedTuple):
    """One run's counts with the successors that they list, whichever MDP or sweep they come from."""

    tally: Tally
    successors: Array | None  # [(H,) K, A, S]

    @staticmethod
    def of(counts: Counts, in_order: bool) -> "Seen":
        """`in_order` says that the counts are known to list all states, in order."""
        S, _, K = counts.transitions.shape[-3:]
        if K <= S // SPARSE_FROM:
            successors = counts.successors.swapaxes(-1, -3).astype(jnp.int32)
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
        pairs, slots = actions * self.tally.visits.shape[-1] + states[:-1], states[1:]
        if self.successors is not None:
            K, A, S = self.successors.shape[-3:]
            row = jnp.arange(len(pairs)) * (A * S) + pairs if self.tally.per_step else pairs
            slots = first_true(slots == rows(jnp.moveaxis(self.successors, -3, -1).reshape(-1, K), row).T)
        episode = Episode(states, actions, slots * self.tally.table.shape[-1] + pairs)
        return self._replace(tally=self.tally.add(episode, played))


class Estimate(NamedTuple):
    """The estimated kernel, and what a learner is told beside it.

    Tables over pairs are `[A, S]`. With counts per step they have a first axis H, and only `at(step)` has
    a `share` and can `expect`.
    """

    counts: Kernel
    visits: Array  # Integers.
    arrivals: Array  # [H, S]
    share: Array  # 1 / visits. Scaling after the product means that the probabilities are never formed.
    available: Array | None = None  # [A, S]
    discount: Discount | None = None

    @staticmethod
    @partial(jax.jit, static_argnames="dtype")
    def of(counts: Tally, successors: Array | None, dtype: Any) -> "Estimate":
        kernel = Kernel(counts.weights(), successors, padded=counts.table if successors is None else None)
        share = jnp.zeros((), dtype) if counts.per_step else _share(counts.visits, dtype)
        return Estimate(kernel, counts.visits, counts.arrivals, share)

    @property
    def dtype(self) -> Any:
        return self.share.dtype

    @property
    def horizon(self) -> int:
        return len(self.arrivals)

    @property
    def ceiling(self) -> Any:
        """The most that rewards on [0, 1] can be worth: H, or with a discount less."""
        return float(self.horizon) if self.discount is None else self.discount.sums[0]

    @property
    def per_step(self) -> bool:
        return self.counts.per_step

    def at(self, step: Any) -> "Estimate":
        """The estimate of one step's kernel."""
        if not self.per_step:
            return self
        visits = entry(self.visits, jnp.int32(step))
        return self._replace(counts=self.counts.at(step), visits=visits, share=_share(visits, self.dtype))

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


def _share(visits: Array, dtype: Any) -> Array:
    return stored_flat(1 / jnp.maximum(visits, 1).astype(dtype))
