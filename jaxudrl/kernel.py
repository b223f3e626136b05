"""A transition kernel laid out for speed: dense, or as a padded table of successors.

Tables that the hot loops touch are `[A, S, ...]`, so that a long axis comes last.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import checks, survey
from jaxudrl.arrays import SHORT_AXIS, einsum, inner, lookup, rows, total, trailing

_ALWAYS_DENSE = 6  # With so few states, looking successors up costs more than it saves.


class Kernel(NamedTuple):
    """Weights on each pair's successors: probabilities, or a learner's integer counts."""

    weights: Array  # [K, A, S]
    successors: Array | None = None  # [K, A or 1, S] states; None if slot k is state k.
    sources: Array | None = None  # [J, S'] flat indices of the weights that lead to each state.

    @staticmethod
    def of(transition: Array) -> "Kernel":
        """Lay out `[S, A, S']` probabilities, sparsely if they are known to be mostly zero."""
        S, A, _ = transition.shape
        weights = checks.numbers("transition", transition).transpose(2, 1, 0)
        # A NaN marks a kernel that failed its checks inside the user's own jit.
        checks.entries("transition", weights, weights >= 0, "a probability cannot be negative")
        support = survey.support(transition) if S > _ALWAYS_DENSE else None
        if support is None or support.sum(-1).max() > S // 2:
            return Kernel(checks.constant(weights))

        by_pair = support.transpose(1, 0, 2)
        by_state = by_pair.any(0, keepdims=True)
        # If a state's actions have nearly the same successors, one lookup serves them all.
        shared = by_state.sum(-1).max() <= 1.5 * by_pair.sum(-1).max()
        listed = by_state if shared else by_pair
        pair, state = np.nonzero(listed.reshape(-1, S))
        table = _padded(pair, state, len(listed) * S, -1).reshape(-1, len(listed), S)
        successors, used = table.clip(0), np.broadcast_to(table >= 0, (len(table), A, S))
        weights = weights[successors, np.arange(A)[:, None], np.arange(S)] * used

        entry = np.flatnonzero(used)
        target = np.broadcast_to(successors, used.shape).ravel()[entry]
        order = np.argsort(target, kind="stable")
        sources = _padded(target[order], entry[order], S, used.size)
        return Kernel(*map(checks.constant, (weights, successors, sources)))

    @property
    def n_states(self) -> int:
        return self.weights.shape[2]

    @property
    def n_actions(self) -> int:
        return self.weights.shape[1]

    def at_successors(self, values: Array) -> Array:
        """Spread `[S', ...]` values over the slots: `[K, A or 1, S or 1, ...]`."""
        return values[:, None, None] if self.successors is None else rows(values, self.successors)

    @jax.jit
    def expect(self, values: Array) -> Array:
        """The weighted sum of `[S', ...]` values after each pair: `[A, S, ...]`."""
        # Counts decide actions, so their sums must round alike in every batch layout.
        counts = self.weights.dtype.kind == "i" and len(self.weights) <= SHORT_AXIS
        if self.successors is None and not counts:
            return einsum("kas,k...->as...", self.weights.astype(values.dtype), values)
        return inner(trailing(self.weights, values.ndim + 2), self.at_successors(values))

    @jax.jit
    def push(self, mass: Array) -> Array:
        """Where `[A, S, ...]` mass arrives one step later: `[S', ...]`."""
        if self.sources is None:
            return einsum("kas,as...->k...", self.weights, mass)
        # Gathered by target, because a float scatter is not reproducible on a GPU.
        weights = lookup(jnp.append(self.weights, jnp.zeros(1, self.weights.dtype)), self.sources)
        pairs = self.sources % (self.n_actions * self.n_states)
        arriving = rows(mass.reshape(-1, *mass.shape[2:]), pairs)
        return inner(trailing(weights, arriving.ndim), arriving)

    def possible(self) -> "Kernel":
        """Ones in place of the positive weights, so that reachability cannot underflow."""
        return self._replace(weights=(self.weights > 0).astype(self.weights.dtype))

    def next_state(self, slot: Array, action: Array, state: Array) -> Array:
        """The state that `slot` stands for."""
        if self.successors is None:
            return slot
        _, A, S = self.successors.shape
        return lookup(self.successors, (slot * A + (action if A > 1 else 0)) * S + state)

    def row_sums(self) -> Array:
        """Each pair's total weight, `[A, S]`."""
        return total(self.weights)

    def dense(self) -> Array:
        """The weights as `[S, A, S']`."""
        if self.successors is None:
            return self.weights.transpose(2, 1, 0)
        _, A, S = self.weights.shape
        place = (jnp.arange(S), jnp.arange(A)[:, None], self.successors)
        return jnp.zeros((S, A, S), self.weights.dtype).at[place].add(self.weights)


def _padded(groups: np.ndarray, members: np.ndarray, count: int, padding: int) -> np.ndarray:
    """One column of members for each of `count` groups; `groups` is sorted."""
    rank = np.arange(len(groups)) - np.searchsorted(groups, groups)
    table = np.full((rank.max() + 1, count), padding, np.int32)
    table[rank, groups] = members
    return table
