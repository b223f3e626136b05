"""What an explorer has seen, and the episodes that add to it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._backends.cpu.forms import VECTOR, whole_vectors
from jaxudrl._ops.arrays import lookup, tally
from jaxudrl._ops.draws import draw, move, move_thresholds, thresholds
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.keys import uniform
from jaxudrl._tracing.target import target
from jaxudrl.mdp import MDP, require_mdp


class Path(NamedTuple):
    """One episode."""

    entries: Array  # [H] flat indices into `Counts.tallies`.
    states: Array  # [H] the states that they led to.


class Counts(NamedTuple):
    """Transitions seen so far, pooled over steps. `ju.explore.transition_counts` gives `[S, A, S']`.

    The table of successors is storage only: nothing is inferred from which slots exist.
    """

    tallies: Array  # [K, A * S and more] int32, in the slots of the true kernel. See `as_tallies`.
    visits: Array  # [A, S] int32
    arrivals: Array  # [H, S] int32: how often each step has led to each state.
    successors: Array | None = None

    def kernel(self) -> Kernel:
        weights = self.tallies[:, : self.visits.size].reshape(-1, *self.visits.shape)
        return Kernel(weights, self.successors, padded=self.tallies if self.successors is None else None)

    @jax.jit
    def add(self, path: Path, times: Array | int = 1) -> "Counts":
        H, S = self.arrivals.shape
        amount = jnp.asarray(times, jnp.int32)
        return self._replace(
            tallies=tally(self.tallies, path.entries, amount),
            visits=tally(self.visits, lax.rem(path.entries, jnp.int32(self.tallies.shape[1])), amount),
            arrivals=tally(self.arrivals, jnp.arange(H, dtype=jnp.int32) * S + path.states, amount),
        )


class World(NamedTuple):
    """The true MDP, ready to be played. It holds no reward."""

    kernel: Kernel
    by_row: Array | None  # The kernel's.
    initial: Array  # [S]
    moves: Array  # Thresholds of the next state,
    first_states: Array  # and of the first.

    @staticmethod
    def of(mdp: MDP) -> "World":
        # Dense counts are read so fast that a table of successors pays only for sparser rows than usual.
        return World.on(Kernel.of(require_mdp(mdp).transition, one_in=3), mdp.initial)

    @staticmethod
    def on(kernel: Kernel, initial: Array) -> "World":
        return World(kernel, kernel.by_row(), initial, move_thresholds(kernel), thresholds(initial))

    def no_counts(self, horizon: int) -> Counts:
        K, A, S = self.kernel.weights.shape
        width = _width(A * S, self.kernel.successors)
        tables = (jnp.zeros(shape, jnp.int32) for shape in [(K, width), (A, S), (horizon, S)])
        return Counts(*tables, self.kernel.successors)  # type: ignore[call-arg]

    @jax.jit
    def play(self, key: Array, actions: Array) -> Path:
        """One episode of the `[H, S]` actions."""
        _, A, S = self.kernel.weights.shape
        width = _width(A * S, self.kernel.successors)
        noise = uniform(key, (len(actions) + 1,), self.initial.dtype)

        def act(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            offset, for_move = inputs
            action = lookup(actions, offset + state)
            slot, after = move(self.kernel, self.moves, state, action, for_move)
            return after, slot * width + action * S + state

        offsets = jnp.arange(len(actions), dtype=jnp.int32) * S
        last, entries = lax.scan(act, draw(self.first_states, 0, noise[0]), (offsets, noise[1:]))
        return Path(entries, jnp.append(lax.rem(lax.rem(entries[1:], jnp.int32(width)), jnp.int32(S)), last))


def _width(pairs: int, successors: Array | None) -> int:
    return whole_vectors(pairs) if successors is None and pairs > VECTOR and target() == "cpu" else pairs


def as_tallies(table: Array, successors: Array | None) -> Array:
    """`[..., K, A, S]` counts with their pairs on one axis. Zeros pad a dense table's rows to whole vectors."""
    flat = table.reshape(*table.shape[:-2], -1)
    spare = _width(flat.shape[-1], successors) - flat.shape[-1]
    return jnp.pad(flat, [(0, 0)] * (flat.ndim - 1) + [(0, spare)])


def max_episodes(horizon: int) -> int:
    """The most episodes after which no int32 count can have overflowed."""
    return checks.MAX_COUNT // horizon


def as_counts(counts: Any) -> Counts:
    """`Counts` from a state's `counts`, also as `ju.final_states` rebuilds them."""
    fields = (counts.tallies, counts.visits, counts.arrivals, getattr(counts, "successors", None))
    return Counts(*jax.tree.map(jnp.asarray, fields))


def from_table(mdp: MDP, table: Any) -> Counts:
    """`Counts` from a user's `[..., S, A, S']` numbers of transitions."""
    S, A = mdp.n_states, mdp.n_actions
    table = checks.indices("counts", table, checks.MAX_COUNT, "counts")
    batch = table.shape[:-3]
    checks.shape("counts", table, SAS=(*batch, S, A, S))
    checks.entries(
        "The sum of counts", sums := table.sum(-1, dtype=float), sums <= checks.MAX_COUNT, "that overflows an int32"
    )
    table = jnp.swapaxes(table, -1, -3)
    arrivals = jnp.zeros((*batch, mdp.horizon, S), jnp.int32)
    return Counts(as_tallies(table, None), table.sum(-3, dtype=jnp.int32), arrivals)


def transition_counts(counts: Any) -> Array:
    """An explorer's `state.counts` as `[..., S, A, S']` integers, for one run or a batch."""
    counts = as_counts(counts)

    def dense(one_run: Counts) -> Array:
        return one_run.kernel().dense()

    for _ in counts.visits.shape[:-2]:
        dense = jax.vmap(dense)
    return dense(counts)
