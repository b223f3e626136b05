"""The true MDP as an explorer meets it: episodes, draws from every pair, and the exact error of a policy."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops import exact
from jaxudrl._ops.arrays import for_each, lookup, tally, total
from jaxudrl._ops.counts import SPARSE_FROM, Counts, Episode, Estimate, Seen, Tally, as_rows, row_width
from jaxudrl._ops.discounts import Discount
from jaxudrl._ops.draws import draw, drawing, exact_thresholds, move, move_thresholds
from jaxudrl._ops.greedy import first_actions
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
    available: Array | None  # [A, S]
    discount: Discount | None

    @staticmethod
    def of(
        transition: Array, initial: Array, available: Array | None = None, discount: Discount | None = None
    ) -> "World":
        kernel = Kernel.of(transition, one_in=SPARSE_FROM)
        by_row, moves, first_states = _prepared(kernel, initial)
        return World(kernel, initial, by_row, moves, first_states, available, discount)

    @partial(jax.jit, static_argnames=("horizon", "per_step"))
    def no_counts(self, horizon: int, per_step: bool = False) -> Counts:
        """The counts before the first episode. They are per step if that is asked for, or if the kernel is."""
        K, A, S = self.kernel.weights.shape[-3:]
        steps = (horizon,) if per_step or self.kernel.per_step else ()
        checks.size("The counts", (*steps, S, A, K))
        tables = (jnp.zeros(shape, jnp.int32) for shape in [(*steps, K, A * S), (*steps, A, S), (horizon, S)])
        return Tally(*tables).counts(self.kernel.successors)

    def estimate(self, counts: Counts | Tally | Seen) -> Estimate:
        """The kernel that counts from this world suggest, or those `Seen` anywhere."""
        if not isinstance(counts, Tally | Seen):
            counts = Tally.of(counts, self.kernel.successors)
        tally, successors = counts if isinstance(counts, Seen) else (counts, self.kernel.successors)
        found = Estimate.of(tally, successors, self.initial.dtype)
        return found._replace(available=self.available, discount=self.discount)

    def first_actions(self, key: Array | None, horizon: int) -> Array:
        """`[H, S]`: each state's first available action, or with a key a random one."""
        shape = horizon, self.kernel.n_states
        return first_actions(key, shape, self.kernel.n_actions, self.initial.dtype, self.available)

    def working(self, step: Callable[[Array, Any], Any], *q_tables: str) -> WorkingStep:
        """The step on a user's state, from one whose `counts` are a `Tally` and whose `q_tables` are `[H, A, S]`."""

        def converted(state: Any, counts: Counts | Tally) -> Any:
            swapped = jax.tree.map(jnp.matrix_transpose, {name: getattr(state, name) for name in q_tables})
            return state._replace(counts=counts, **swapped)

        def enter(state: Any) -> Any:
            fits = state.counts.transitions.shape[-3:] == self.kernel.weights.shape[:-4:-1]
            if not fits or (self.kernel.per_step and not state.counts.per_step):
                raise ValueError("This state's counts are not of this algorithm's MDP. Start from its own init.")
            return converted(state, Tally.of(state.counts, self.kernel.successors))

        return WorkingStep(enter, step, lambda state: converted(state, state.counts.counts(self.kernel.successors)))

    @partial(jax.jit, static_argnames="clip")
    def play(self, key: Array, policy: Array, clip: bool = False) -> Episode:
        """One episode of `[H, S]` actions or `[H, S, A]` probabilities. Its moves take the same draws with both.

        `clip` keeps actions that nobody has checked inside the tables.
        """
        H, (A, S), mixed = len(policy), self.kernel.weights.shape[-2:], policy.ndim == 3
        width = row_width(A * S, self.kernel.successors)
        noise = uniform(key, (2 * H + 1 if mixed else H + 1,), self.initial.dtype)
        choose = drawing(policy, H) if mixed else lambda row, _: lookup(policy, row)

        def act(state: Array, inputs: tuple[Array, Array, Any, Any]) -> tuple[Array, Array]:
            offset, for_move, for_action, step = inputs
            action = choose(offset + state, for_action)
            action = jnp.clip(action, 0, A - 1) if clip else action
            slot, after = move(self.kernel, self.moves, state, action, for_move, step)
            return after, slot * width + action * S + state

        offsets = jnp.arange(H, dtype=jnp.int32) * S
        inputs = offsets, noise[1 : H + 1], noise[H + 1 :] if mixed else None, self.kernel.steps()
        last, entries = lax.scan(act, draw(self.first_states, 0, noise[0]), inputs)
        pairs = lax.rem(entries, jnp.int32(width))
        return Episode(jnp.append(lax.rem(pairs, jnp.int32(S)), last), lax.div(pairs, jnp.int32(S)), entries)

    def draw_from_every_pair(self, key: Array, counts: Tally, draws: int) -> Tally:
        """The counts with so many more next states for each available pair, at each step if they are per step."""
        weights = self.kernel.weights
        by_slot = jnp.moveaxis(jnp.broadcast_to(weights, (*counts.visits.shape[:-2], *weights.shape[-3:])), -3, 0)
        drawn, visits = jnp.moveaxis(outcome_counts(key, by_slot, draws), 0, -3), jnp.int32(draws)
        if self.available is not None:
            drawn, visits = drawn * self.available, visits * self.available
        table = counts.table + as_rows(drawn, self.kernel.successors)
        return counts._replace(table=table, visits=counts.visits + visits)

    def distance(self, estimate: Estimate) -> Array:
        """The L1 distance between estimated and true rows, averaged over the available pairs."""
        visits = jnp.maximum(estimate.visits, 1).astype(estimate.dtype)[..., None, :, :]
        by_pair = total(abs(estimate.counts.weights.astype(estimate.dtype) / visits - self.kernel.weights), -3)
        return by_pair.mean(where=self.available)

    @partial(jax.jit, static_argnames="horizon")
    def gaps(self, reward: Array | UnitReward, horizon: int) -> Array:
        """`V* - Q*` as `[(R,) H, A, S]` in the user's units, of `[(R,) 1 or H, A, S]` rewards or of a mapped one.

        Each is discounted to the first step, so a policy's error is their plain sum along the way.
        """
        if isinstance(reward, UnitReward):
            gaps = reward.gaps(self.kernel, horizon, self.discount)
        elif reward.ndim > 3:
            return for_each(lambda one: self.gaps(one, horizon), reward)
        else:
            gaps = exact.optimal(self.kernel, reward, horizon, self.discount).gaps
        return gaps if self.discount is None else self.discount.weights[:, None, None] * gaps

    def error(self, gaps: Array, policy: Array) -> Array:
        """`V* - V` of a policy as in `play`, at the initial distribution: the mean of `gaps_along` its episodes."""
        return exact.shortfall(self.kernel, self.by_row, self.initial, gaps, policy.mT if policy.ndim == 3 else policy)

    def gaps_along(self, gaps: Array, episode: Episode) -> Array:
        """The sum of the gaps of the actions that an episode took."""
        H, A, S = gaps.shape
        return lookup(gaps, (jnp.arange(H, dtype=jnp.int32) * A + episode.actions) * S + episode.states[:-1]).sum()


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
