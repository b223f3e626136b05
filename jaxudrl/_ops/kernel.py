"""A transition kernel laid out for speed: dense, or as a padded table of successors.

Tables that the hot loops touch are `[A, S, ...]`, so that a long axis comes last.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._backends.cpu.forms import FEW_CHOICES, jaxudrl_by_layout as by_layout, select, whole_vectors
from jaxudrl._ops.arrays import einsum, entry, inner, inner_rows, lookup, rows, stored, trailing
from jaxudrl._tracing import survey
from jaxudrl._tracing.target import on

_ALWAYS_DENSE = 6  # With so few states, looking successors up costs more than it saves.


class Incoming(NamedTuple):
    """The J entries of a sparse kernel that lead to each state, padded with weight zero."""

    weights: Array  # [S', J]
    pairs: Array  # [S', J]: flat indices into [A, S].
    places: Array  # [K, A, S]: where each entry stands in [S', J], flat.


class Kernel(NamedTuple):
    """Weights on each pair's successors: probabilities, or a learner's integer counts.

    With a kernel per step the tables have a first axis H, and `expect` and `push` are for `at(step)`.
    """

    weights: Array  # [K, A, S]
    successors: Array | None = None  # [K, A or 1, S] states; None if slot k is state k.
    incoming: "Incoming | None" = None  # For a sparse kernel of probabilities.
    padded: Array | None = None  # [S', A * S and more]: for dense counts, the table that holds `weights`.

    @staticmethod
    def of(transition: Array, one_in: int = 2) -> "Kernel":
        """Lay out `[(H,) S, A, S']` probabilities, sparsely if no row has over `S / one_in` that may be positive."""
        *steps, S, A, _ = transition.shape
        table = checks.numbers("transition", transition)
        # A NaN marks a kernel that failed its checks inside the user's own jit.
        checks.entries("transition", table[..., 0], table[..., 0] >= 0, "a probability cannot be negative")
        support = survey.support(transition) if S > _ALWAYS_DENSE else None
        if support is None or support.sum(-1).max() > S // one_in:
            return Kernel(checks.constant(table.swapaxes(-1, -3)))

        by_pair = support.swapaxes(-2, -3)
        by_state = by_pair.any(-3, keepdims=True)
        # If a state's actions have nearly the same successors, one lookup serves them all.
        listed: Any = by_state if by_state.sum(-1).max() <= 1.5 * by_pair.sum(-1).max() else by_pair
        pair, state = np.nonzero(listed.reshape(-1, S))
        padded = np.moveaxis(_padded(pair, state, listed.size // S).reshape(-1, *listed.shape[:-1]), 0, -3)
        successors: Any = padded.clip(0)
        used = np.broadcast_to(padded >= 0, (*padded.shape[:-2], A, S))
        step = [np.arange(H).reshape(H, 1, 1, 1) for H in steps]
        weights = table[*step, np.arange(S), np.arange(A)[:, None], successors] * used

        entries = np.flatnonzero(used)
        target = np.broadcast_to(sum(step) * S + successors, used.shape).ravel()[entries]
        order = np.argsort(target, kind="stable")
        sources = _padded(target[order], entries[order], math.prod(steps) * S).T.reshape(*steps, S, -1)
        places: Any = np.zeros(used.shape, np.int32)
        places.flat[sources[sources >= 0]] = np.flatnonzero(sources >= 0) % (S * sources.shape[-1])
        incoming = Incoming(weights.ravel()[sources] * (sources >= 0), sources % (A * S), places)
        return jax.tree.map(checks.constant, Kernel(weights, successors, incoming))

    @property
    def n_states(self) -> int:
        return self.weights.shape[-1]

    @property
    def n_actions(self) -> int:
        return self.weights.shape[-2]

    @property
    def n_slots(self) -> int:
        return self.weights.shape[-3]

    @property
    def per_step(self) -> bool:
        return self.weights.ndim == 4

    def steps(self) -> Array | None:
        """What a loop over all steps scans, for `at`."""
        return jnp.arange(len(self.weights), dtype=jnp.int32) if self.per_step else None

    def at(self, step: Any) -> "Kernel":
        """The kernel of one step, counted from 0."""
        if not self.per_step:
            return self
        if self.successors is not None and self.successors.ndim == 3:  # Counts per step of a stationary kernel.
            return self._replace(successors=None).at(step)._replace(successors=self.successors)
        return jax.tree.map(lambda table: entry(table, jnp.int32(step)), self)

    @jax.jit
    def expect(self, values: Array) -> Array:
        """The weighted sum of `[S', ...]` values after each pair: `[A, S, ...]`."""
        if values.ndim == 1:
            return _expect_one(self, values)
        if self.successors is not None:
            return inner(trailing(self.weights, values.ndim + 2), rows(values, self.successors))
        return _product(self.weights, values)

    @jax.jit
    def push(self, mass: Array) -> Array:
        """Where `[A, S, ...]` mass arrives one step later: `[S', ...]`."""
        if self.incoming is None:
            return einsum("kas,as...->k...", self.weights, mass)
        # Gathered by target, because a float scatter is not reproducible on a GPU.
        by_pair = stored(mass).reshape(-1, *mass.shape[2:])
        return inner_rows(trailing(self.incoming.weights.T, mass.ndim), by_pair, self.incoming.pairs.T)

    def by_row(self) -> Array | None:
        """A dense kernel as `[(H *) A * S, S' and more]`, with each row in one piece."""
        if self.successors is not None:
            return None
        S = self.n_states
        by_pair = self.weights.reshape(*self.weights.shape[:-2], -1).mT.reshape(-1, S)
        return jnp.pad(by_pair, ((0, 0), (0, whole_vectors(S) - S)))

    def possible(self) -> "Kernel":
        """Ones in place of the positive weights, so that reachability cannot underflow."""
        return jax.tree.map(lambda x: (x > 0).astype(x.dtype) if x.dtype.kind == "f" else x, self)

    def next_state(self, slot: Array, action: Array, state: Array, step: Array | int = 0) -> Array:
        """The state that `slot` stands for."""
        if self.successors is None:
            return slot
        K, A, S = self.successors.shape[-3:]
        slot = step * K + slot if self.per_step else slot
        return lookup(self.successors, (slot * A + (action if A > 1 else 0)) * S + state)

    def dense(self) -> Array:
        """The weights as `[(H,) S, A, S']`."""
        if self.successors is None:
            return self.weights.swapaxes(-1, -3)
        if self.per_step:
            return jax.vmap(Kernel.dense)(self)
        _, A, S = self.weights.shape
        place = (jnp.arange(S), jnp.arange(A)[:, None], self.successors)
        return jnp.zeros((S, A, S), self.weights.dtype).at[place].add(self.weights)


def _product(weights: Array, values: Array) -> Array:
    K, A, S = weights.shape
    return einsum("kp,k...->p...", weights.reshape(K, A * S), values).reshape(A, S, *values.shape[1:])


def _expect_one_on_cpu(kernel: Kernel, values: Array) -> Array:
    if kernel.successors is not None:
        # For one run, single values are best fetched in one long loop, apart from the sum.
        fetch = select if len(values) <= FEW_CHOICES else lookup
        fetched = stored(fetch(values, stored(kernel.successors.ravel()))).reshape(kernel.successors.shape)
        return by_layout(stored(inner(kernel.weights, fetched)), inner(kernel.weights, rows(values, kernel.successors)))
    if kernel.padded is None:
        return _product(kernel.weights, values)
    _, A, S = kernel.weights.shape
    # Tied to the values, or XLA would move a float copy of the counts out of the loop, and crowd the cache.
    counts, values = stored((kernel.padded, trailing(values, 2)))
    # Counts decide actions, so their sums are written out: they round alike in every layout.
    return by_layout(stored(inner(counts, values))[: A * S], inner(counts[:, : A * S], values)).reshape(A, S)


@on("cpu", _expect_one_on_cpu)
def _expect_one(kernel: Kernel, values: Array) -> Array:
    """`Kernel.expect` for one value in each state."""
    return inner(kernel.weights, values if kernel.successors is None else rows(values, kernel.successors))


def _padded(groups: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    """One column of members for each of `count` groups, padded with -1; `groups` is sorted."""
    rank = np.arange(len(groups)) - np.searchsorted(groups, groups)
    table = np.full((rank.max() + 1, count), -1, np.int32)
    table[rank, groups] = members
    return table
