"""The true MDP as an explorer meets it: episodes, draws from every pair, and the exact error of a policy."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl._ops import exact
from jaxudrl._ops.arrays import for_each, lookup, tally, total
from jaxudrl._ops.counts import SPARSE_FROM, Counts, Episode, Estimate, Tally, as_rows, row_width
from jaxudrl._ops.draws import draw, exact_thresholds, move, move_thresholds
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.keys import uniform
from jaxudrl._ops.multinomial import multinomial
from jaxudrl._ops.rewards import UnitReward
from jaxudrl._ops.working import WorkingStep

_DRAWN_ONE_BY_ONE = 32


class World(NamedTuple):
    """The true MDP, ready to be played. It holds no reward."""

    kernel: Kernel
    initial: Array  # [S]
    by_row: Array | None  # The kernel's.
    moves: Array  # Thresholds of the next state,
    first_states: Array  # and of the first.

    @staticmethod
    def of(transition: Array, initial: Array) -> "World":
        kernel = Kernel.of(transition, one_in=SPARSE_FROM)
        return World(kernel, initial, *_prepared(kernel, initial))

    @partial(jax.jit, static_argnames="horizon")
    def no_counts(self, horizon: int) -> Counts:
        """The counts before the first episode."""
        K, A, S = self.kernel.weights.shape
        tables = (jnp.zeros(shape, jnp.int32) for shape in [(K, A * S), (A, S), (horizon, S)])
        return Tally(*tables).counts(self.kernel.successors)

    def estimate(self, counts: Counts | Tally) -> Estimate:
        """The kernel that counts from this world suggest."""
        successors = self.kernel.successors
        tally = counts if isinstance(counts, Tally) else Tally.of(counts, successors)
        return Estimate.of(tally, successors, self.initial.dtype)

    def working(self, step: Callable[[Array, Any], Any], *q_tables: str) -> WorkingStep:
        """The step on a user's state, from one whose `counts` are a `Tally` and whose `q_tables` are `[H, A, S]`."""

        def converted(state: Any, counts: Counts | Tally) -> Any:
            swapped = jax.tree.map(jnp.matrix_transpose, {name: getattr(state, name) for name in q_tables})
            return state._replace(counts=counts, **swapped)

        def enter(state: Any) -> Any:
            if state.counts.transitions.shape[-3:] != self.kernel.weights.shape[::-1]:
                raise ValueError("This state's counts are not of this algorithm's MDP. Start from its own init.")
            return converted(state, Tally.of(state.counts, self.kernel.successors))

        return WorkingStep(enter, step, lambda state: converted(state, state.counts.counts(self.kernel.successors)))

    @jax.jit
    def play(self, key: Array, actions: Array) -> Episode:
        """One episode of the `[H, S]` actions."""
        _, A, S = self.kernel.weights.shape
        width = row_width(A * S, self.kernel.successors)
        noise = uniform(key, (len(actions) + 1,), self.initial.dtype)

        def act(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            offset, for_move = inputs
            action = lookup(actions, offset + state)
            slot, after = move(self.kernel, self.moves, state, action, for_move)
            return after, slot * width + action * S + state

        offsets = jnp.arange(len(actions), dtype=jnp.int32) * S
        last, entries = lax.scan(act, draw(self.first_states, 0, noise[0]), (offsets, noise[1:]))
        pairs = lax.rem(entries, jnp.int32(width))
        return Episode(jnp.append(lax.rem(pairs, jnp.int32(S)), last), lax.div(pairs, jnp.int32(S)), entries)

    def draw_from_every_pair(self, key: Array, counts: Tally, draws: int) -> Tally:
        """The counts with so many more next states for each pair."""
        drawn = as_rows(outcome_counts(key, self.kernel.weights, draws), self.kernel.successors)
        return counts._replace(table=counts.table + drawn, visits=counts.visits + draws)

    def distance(self, estimate: Estimate) -> Array:
        """The L1 distance between each pair's estimated and true row."""
        visits = jnp.maximum(estimate.visits, 1).astype(estimate.dtype)
        return total(abs(estimate.counts.weights.astype(estimate.dtype) / visits - self.kernel.weights))

    @partial(jax.jit, static_argnames="horizon")
    def gaps(self, reward: Array | UnitReward, horizon: int) -> Array:
        """`V* - Q*` as `[(R,) H, A, S]` in the user's units, of `[(R,) 1 or H, A, S]` rewards or of a mapped one."""
        if isinstance(reward, UnitReward):
            return reward.gaps(self.kernel, horizon)
        if reward.ndim > 3:
            return for_each(lambda one: self.gaps(one, horizon), reward)
        return exact.optimal(self.kernel, reward, horizon).gaps

    def error(self, gaps: Array, actions: Array) -> Array:
        """`V* - V` of `[H, S]` actions at the initial distribution: the expected sum of the gaps along the way."""
        return exact.shortfall(self.kernel, self.by_row, self.initial, gaps, actions)


@jax.jit
def _prepared(kernel: Kernel, initial: Array) -> tuple[Array | None, Array, Array]:
    return kernel.by_row(), move_thresholds(kernel), exact_thresholds(initial)


@partial(jax.jit, static_argnames="draws")
def outcome_counts(key: Array, probabilities: Array, draws: int) -> Array:
    """How often each outcome on the first axis comes up in `draws` draws from every column.

    Outcomes of probability zero have no say in it, so a kernel gives the same counts stored densely or sparsely.
    """
    columns = probabilities.reshape(len(probabilities), -1)
    outcomes, count = columns.shape
    if draws <= _DRAWN_ONE_BY_ONE:
        drawn = draw(exact_thresholds(columns.T), jnp.arange(count), uniform(key, (draws, 1, count), columns.dtype))
        return total((drawn == jnp.arange(outcomes)[:, None]).astype(jnp.int32)).reshape(probabilities.shape)

    # Each column's possible outcomes move to its front, in order.
    possible = columns > 0
    before = jnp.cumsum(possible, 0, dtype=jnp.int32) - possible
    numbers = jnp.arange(outcomes, dtype=jnp.int32)[:, None]
    ranks = jnp.where(possible, before, possible.sum(0, dtype=jnp.int32) + numbers - before)
    places = ranks * count + jnp.arange(count, dtype=jnp.int32)
    sources = tally(jnp.zeros_like(places), places, jnp.arange(places.size, dtype=jnp.int32).reshape(places.shape))
    counts = multinomial(key, draws, lookup(columns, sources), any_length=True)
    return lookup(counts, places).reshape(probabilities.shape)
