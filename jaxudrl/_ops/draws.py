"""The one way to draw from a row of probabilities: by where a uniform number falls in its running sums."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl._backends.cpu.forms import jaxudrl_by_layout as by_layout
from jaxudrl._ops.arrays import lookup, stored, stored_alone
from jaxudrl._ops.kernel import Kernel

_SHORT_ROW = 16  # Running sums over so many outcomes are written out.


@jax.jit
def thresholds(probabilities: Array) -> Array:
    """Running sums over the last axis, in the form that `draw` searches.

    An outcome of probability zero is never drawn, even if the sums end under one.
    """
    probabilities = stored(lax.stop_gradient(probabilities))  # So that every sum sees the same rounded terms.
    outcomes = probabilities.shape[-1]
    width = 1 << (outcomes - 1).bit_length()
    if outcomes <= _SHORT_ROW:
        # Selects vectorise over the rows, which a stack along the last axis does not.
        table = jnp.full((*probabilities.shape[:-1], width), jnp.inf, probabilities.dtype)
        for outcome, sums in enumerate(_short_thresholds(jnp.unstack(probabilities, axis=-1))):
            table = jnp.where(jnp.arange(width) == outcome, stored_alone(sums)[..., None], table)
        return stored(table)
    # A parallel sum rounds each prefix in its own way, which could open a sliver.
    sums = lax.cummax(jnp.where(probabilities > 0, probabilities.cumsum(-1), 0), probabilities.ndim - 1)
    sums = jnp.where(sums < sums[..., -1:], sums, jnp.inf)
    padding = [(0, 0)] * (sums.ndim - 1) + [(0, width - outcomes)]
    return jnp.pad(sums, padding, constant_values=jnp.inf)


def _short_thresholds(probabilities: Sequence[Array]) -> list[Array]:
    """The threshold of each outcome but the last, from the probabilities of each."""
    *early, last = accumulate(probabilities)
    last = stored_alone(last)
    return [jnp.where(sums < last, sums, jnp.inf) for sums in early]


@jax.jit
def draw(table: Array, row: Array | int, uniform: Array) -> Array:
    """The outcome that each uniform number selects in its (flat) row of a `thresholds` table."""
    width = table.shape[-1]
    first = jnp.asarray(row, jnp.int32) * width

    def search(ways: int) -> Array:
        outcome, left = jnp.zeros(uniform.shape, jnp.int32), width
        while left > 1:
            stride = max(left // ways, 1)
            passed = (
                lookup(table, first + outcome + place) <= uniform for place in range(stride - 1, left - 1, stride)
            )
            outcome, left = sum((x * jnp.int32(stride) for x in passed), outcome), stride
            # For a batch of draws, one lookup per pass vectorises best. A single draw is best done in one go.
            outcome = stored(outcome) if uniform.ndim or left == 1 else outcome
        return outcome

    # A lone draw waits for each lookup, so it makes several at once.
    return search(2) if uniform.ndim else by_layout(search(8), search(2))


def drawing(probabilities: Array, draws: int) -> Callable[[Array, Array], Array]:
    """`draw` from these rows as a function of `row` and `uniform`, for about so many draws in all."""
    outcomes = probabilities.shape[-1]
    if draws * outcomes > probabilities.size or outcomes > _SHORT_ROW:
        return partial(draw, thresholds(probabilities))

    # Most rows will not be visited, so only the visited ones are summed.
    def on_demand(row: Array, uniform: Array) -> Array:
        table, first = lax.stop_gradient(probabilities), stored(row * outcomes)
        sums = _short_thresholds([stored(lookup(table, first + outcome)) for outcome in range(outcomes)])
        return stored(sum((x <= uniform for x in sums), jnp.zeros(uniform.shape, jnp.int32)))

    return on_demand


def move_thresholds(kernel: Kernel) -> Array:
    """A kernel's rows for `move`."""
    return thresholds(kernel.weights.transpose(1, 2, 0))


def move(kernel: Kernel, table: Array, state: Array, action: Array, uniform: Array) -> tuple[Array, Array]:
    """Draw one transition: the kernel's slot, and the next state."""
    slot = draw(table, action * kernel.n_states + state, uniform)
    return slot, kernel.next_state(slot, action, state)
