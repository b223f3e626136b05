"""The rows of a learner's tables at the states of one episode, which hold all that its update touches."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl._checks import Real
from jaxudrl._ops.arrays import stored, total


def marked(marks: Array, rows: Array) -> Array:
    """The one marked entry of each row."""
    return stored(total(stored(jnp.where(marks, rows, 0)), 1))


def scaled(factors: Array, rows: Array) -> Array:
    """Each row times its own factor."""
    return stored(factors)[:, None] * rows


class Visit(NamedTuple):
    """`[H, A]` rows, once the episode has been counted and before Q has changed."""

    q: Array
    visits: Array
    taken: Array  # One at the action that was taken.

    @staticmethod
    def of(q: Array, visits: Array, actions: Array) -> "Visit":
        return Visit(q, visits, stored((actions[:, None] == np.arange(q.shape[1], dtype=np.int32)).astype(jnp.int32)))

    def at_action(self, rows: Array) -> Array:
        return marked(self.taken > 0, rows)

    @property
    def t(self) -> Array:
        """`[H]`: the visits to each pair that was taken."""
        return self.at_action(self.visits).astype(self.q.dtype)

    def after(self, change: Array, bonus: Array | None = None) -> Array:
        """The rows of Q once the pairs that were taken have changed, plus a bonus."""
        q = self.q + scaled(change, self.taken.astype(change.dtype))
        return stored(q if bonus is None else q + bonus)


def nearly_greedy(q: Array, epsilon: Real) -> Array:
    """Probabilities that share `1 - epsilon` among the best actions, and the rest among all whose Q is finite."""
    best, allowed = (x.astype(q.dtype) for x in (q == q.max(-1, keepdims=True), q > -jnp.inf))
    on_best, on_any = stored(((1 - epsilon) / total(best, -1), epsilon / total(allowed, -1)))
    return best * on_best[..., None] + allowed * on_any[..., None]
