"""Rewards mapped onto [0, 1], in as much precision as it takes to keep them apart.

With rewards of 0.9, 1 and -1e6, the first two become nearly one float32, and sums of them all the
more. Such rewards are held and backed up as `Wide` numbers. All others keep the speed of ordinary floats.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops import exact, wide
from jaxudrl._ops.arrays import einsum, inner
from jaxudrl._ops.discounts import Discount
from jaxudrl._ops.greedy import greedy
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.wide import Number, Wide
from jaxudrl._tracing import survey

T = TypeVar("T")

# The most that one unit of rounding of a value may be, as a share of the rewards' spacing.
_OF_THE_CLOSEST = 2**-6
_OF_THE_TYPICAL = 2**-11  # Only where no bonus is added. A bonus of any use is far larger than this.


class Remainder(NamedTuple):
    """What rounding leaves out of a stored table of `Wide` numbers. Beside ordinary floats it is a single zero."""

    table: Array


# So that one sweep can hold both kinds.
Remainder.ragged = ("table",)  # type: ignore[attr-defined]


class UnitReward(NamedTuple):
    """`(reward - low) / span` as `[..., 1 or H, A, S]`, in one or both of two forms. Leading axes are a batch."""

    low: Array
    span: Wide
    narrow: Array | None
    fine: Wide | None  # Less the baseline, which keeps the values of ordinary states small.
    baseline: Wide | None
    is_fine: Array | None  # With both forms, which one applies.

    @staticmethod
    def of(reward: Array, horizon: int, with_bonus: bool, *, jointly: bool = False) -> "UnitReward":
        """From `[..., 1 or H, A, S]` rewards. Each of a batch has its own range, unless they are mapped `jointly`."""
        needed = _needs_precision(reward, horizon, with_bonus, jointly)
        if not checks.is_traced(needed):
            return _mapped(reward, None, jointly, not needed, bool(needed))
        anywhere = survey.support(needed)  # A sweep can tell that none of its points needs it.
        fine = anywhere is None or bool(anywhere.any())
        return _mapped(reward, needed if fine else None, jointly, True, fine)

    def no_remainder(self, q: Array) -> Remainder:
        """That of a table which is exact."""
        return Remainder(jnp.zeros((1,) * q.ndim if self.fine is None else q.shape, q.dtype))

    def joined(self, q: Array, remainder: Remainder) -> Number:
        """A stored table in this reward's precision."""
        return q if self.fine is None else Wide(q, remainder.table)

    def split(self, q: Number) -> tuple[Array, Remainder]:
        """The way back from `joined`."""
        return (q.high, Remainder(q.low)) if isinstance(q, Wide) else (q, self.no_remainder(q))

    def in_its_precision(self, function: Callable[[Number, Any], T]) -> T:
        """`function(table, baseline)` for one reward. Its results must have the same form for both."""
        if self.fine is None:
            assert self.narrow is not None
            return function(self.narrow, None)
        fine = partial(function, self.fine, self.baseline)
        return fine() if self.narrow is None else lax.cond(self.is_fine, fine, partial(function, self.narrow, None))

    def mixed(self, weights: Array) -> "UnitReward":
        """The weighted sum of a batch that was mapped jointly."""
        narrow = None if self.narrow is None else einsum("d,dhas->has", weights, self.narrow)
        fine = None if self.fine is None else wide.mean(weights[:, None, None, None], self.fine)
        baseline = None if self.baseline is None else wide.mean(weights, self.baseline)
        is_fine = None if self.is_fine is None else self.is_fine[0]
        return UnitReward(self.low[0], self.span.map(lambda x: x[0]), narrow, fine, baseline, is_fine)

    def gaps(self, kernel: Kernel, horizon: int, discount: Discount | None) -> Array:
        """`V* - Q*` in the user's units, for a reward that changes with every episode."""

        def on_unit_range(table: Number, _: Any) -> Array:
            if isinstance(table, Wide):
                return exact.optimal(kernel, table * self.span, horizon, discount).gaps
            return self.span.high * exact.quick_gaps(kernel, table, horizon, discount)

        return self.in_its_precision(on_unit_range)

    def best_arm(self, counts: Array) -> Array:
        """The first arm that has paid most, from `[O, A]` counts of outcomes and a `[1, A, O]` reward."""

        def pick(table: Number, _: Any) -> Array:
            paid = jax.tree.map(lambda x: x[0].T, table)
            sums = wide.inner(counts, paid) if isinstance(paid, Wide) else inner(counts, paid)
            return greedy(jax.tree.map(lambda x: x[:, None], sums), None)[1][0]

        return self.in_its_precision(pick)

    def user_value(self, initial: Array, q: Number, discount: Discount | None = None) -> Array:
        """The value at the initial distribution of an `[H, S, A]` Q, in the user's units."""
        horizon = len(wide.rounded(q)) if discount is None else discount.sums[0]
        q = jax.tree.map(lambda x: x[0].T, q)
        if not isinstance(q, Wide):
            return horizon * self.low + self.span.high * (initial * q.max(0)).sum()
        return (wide.mean(initial, wide.best_and_gaps(q)[0]) * self.span + Wide.of(self.low) * horizon).high


def unit_range(reward: Any, jointly: bool) -> tuple[Any, Any]:
    """The rewards that become 0 and 1. Those within [0, 1] stay as they are."""
    xp, axes = checks.namespace(reward), None if jointly else (-3, -2, -1)
    low, high = (xp.broadcast_to(end, reward.shape[:-3]) for end in (reward.min(axes), reward.max(axes)))
    inside = (low >= 0) & (high <= 1)
    return xp.where(inside, 0, low), xp.where(inside, 1, high)


def _needs_precision(reward: Any, horizon: int, with_bonus: bool, jointly: bool) -> Any:
    xp = checks.namespace(reward)
    reward = xp.asarray(reward)
    spacing = exact.Spacing.of(reward)
    largest = reward.max(None if jointly else (-3, -2, -1)) - unit_range(reward, jointly)[0]
    rounding = float(np.finfo(reward.dtype).eps) * horizon * largest
    needed = rounding > _OF_THE_CLOSEST * spacing.harmonic
    return (needed if with_bonus else needed | (rounding > _OF_THE_TYPICAL * spacing.geometric)).any()


@partial(jax.jit, static_argnums=(2, 3, 4))
def _mapped(reward: Array, is_fine: Array | None, jointly: bool, narrow: bool, fine: bool) -> UnitReward:
    def each(x: Array) -> Array:
        return x[..., None, None, None]

    low, high = unit_range(reward, jointly)
    span = Wide.of(jnp.where(high == low, 1, high)) - jnp.where(high == low, 0, low)
    found = UnitReward(low, span, (reward - each(low)) / each(span.high) if narrow else None, None, None, None)
    if not fine:
        return found
    baseline = (exact.common_part(reward).min(-1) - low) / span.high
    table = (Wide.of(reward) - each(low)) / span.map(each) - each(baseline)
    is_fine = None if is_fine is None else jnp.broadcast_to(is_fine, low.shape)
    return found._replace(fine=table, baseline=Wide.of(baseline), is_fine=is_fine)
