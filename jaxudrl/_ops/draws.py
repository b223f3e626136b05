"""The one way to draw from a row of probabilities: by where a uniform number falls in its running sums."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl._backends.cpu.forms import jaxudrl_by_layout as by_layout
from jaxudrl._ops.arrays import lookup, stored, stored_alone
from jaxudrl._ops.kernel import Kernel
from jaxudrl._tracing.target import on

_SHORT_ROW = 16  # Running sums over so many outcomes are written out.


@jax.jit
def exact_thresholds(probabilities: Array) -> Array:
    """`thresholds` that are the same on every device, and with or without the outcomes of probability zero.

    Sums of floats depend on how their terms are grouped, so these are taken in fixed point.
    """
    bits = jnp.finfo(probabilities.dtype).bits
    one = 2.0 ** (bits - 2)
    terms = lax.convert_element_type(jnp.rint(lax.stop_gradient(probabilities) * one), f"int{bits}")
    sums = lax.cumsum(terms, terms.ndim - 1)
    return jnp.where(sums < sums[..., -1:], sums.astype(probabilities.dtype) / one, jnp.inf)


def _running_sums(probabilities: Array) -> Array:
    # A parallel sum rounds each prefix in its own way, which could open a sliver.
    sums = lax.cummax(jnp.where(probabilities > 0, probabilities.cumsum(-1), 0), probabilities.ndim - 1)
    return jnp.where(sums < sums[..., -1:], sums, jnp.inf)


def _thresholds_on_cpu(probabilities: Array) -> Array:
    probabilities = stored(lax.stop_gradient(probabilities))  # So that every sum sees the same rounded terms.
    outcomes = probabilities.shape[-1]
    if outcomes > _SHORT_ROW:
        return _running_sums(probabilities)
    # Selects vectorise over the rows, which a stack along the last axis does not.
    table = jnp.full(probabilities.shape, jnp.inf, probabilities.dtype)
    for outcome, sums in enumerate(_short_thresholds(jnp.unstack(probabilities, axis=-1))):
        table = jnp.where(jnp.arange(outcomes) == outcome, stored_alone(sums)[..., None], table)
    return stored(table)


@jax.jit
@on("cpu", _thresholds_on_cpu)
def thresholds(probabilities: Array) -> Array:
    """Running sums over the last axis, in the form that `draw` searches.

    An outcome of probability zero is never drawn, even if the sums end under one.
    """
    return _running_sums(lax.stop_gradient(probabilities))


def _short_thresholds(probabilities: Sequence[Array]) -> list[Array]:
    """The threshold of each outcome but the last, from the probabilities of each."""
    *early, last = accumulate(probabilities)
    last = stored_alone(last)
    return [jnp.where(sums < last, sums, jnp.inf) for sums in early]


def _search(table: Array, row: Array | int, uniform: Array, ways: int) -> Array:
    """How many of a row's thresholds are at most `uniform`. Each pass leaves one in `ways` of the outcomes."""
    left = table.shape[-1]
    first, outcome = jnp.asarray(row, jnp.int32) * left, jnp.zeros(uniform.shape, jnp.int32)
    while left > 1:
        kept = -(-left // ways)
        starts = [*range(0, left - kept, kept), left - kept]  # The last part may overlap the one before.
        passed = [(lookup(table, first + outcome + (b - 1)) <= uniform) * jnp.int32(b - a) for a, b in pairwise(starts)]
        outcome, left = sum(passed, outcome), kept
        # For a batch of draws, one lookup per pass vectorises best. A single draw is best done in one go.
        outcome = stored(outcome) if uniform.ndim or left == 1 else outcome
    return outcome


def _draw_on_cpu(table: Array, row: Array | int, uniform: Array) -> Array:
    search = partial(_search, table, row, uniform)
    # A lone draw waits for each lookup, so it makes several at once.
    return search(2) if uniform.ndim else by_layout(search(8), search(2))


@jax.jit
@on("cpu", _draw_on_cpu)
def draw(table: Array, row: Array | int, uniform: Array) -> Array:
    """The outcome that each uniform number selects in its (flat) row of a `thresholds` table."""
    return _search(table, row, uniform, 2)


def _drawing_on_cpu(probabilities: Array, draws: int) -> Callable[[Array, Array], Array]:
    outcomes = probabilities.shape[-1]
    if draws * outcomes > probabilities.size or outcomes > _SHORT_ROW:
        return partial(draw, thresholds(probabilities))

    # Most rows will not be visited, so only the visited ones are summed.
    def on_demand(row: Array, uniform: Array) -> Array:
        table, first = lax.stop_gradient(probabilities), stored(row * outcomes)
        sums = _short_thresholds([stored(lookup(table, first + outcome)) for outcome in range(outcomes)])
        return stored(sum((x <= uniform for x in sums), jnp.zeros(uniform.shape, jnp.int32)))

    return on_demand


@on("cpu", _drawing_on_cpu)
def drawing(probabilities: Array, draws: int) -> Callable[[Array, Array], Array]:
    """`draw` from these rows as a function of `row` and `uniform`, for about so many draws in all."""
    return partial(draw, thresholds(probabilities))


def move_thresholds(kernel: Kernel) -> Array:
    """A kernel's rows for `move`. A draw does not depend on whether the kernel is stored sparsely."""
    return exact_thresholds(jnp.moveaxis(kernel.weights, -3, -1))


def move(
    kernel: Kernel, table: Array, state: Array, action: Array, uniform: Array, step: Array | int = 0
) -> tuple[Array, Array]:
    """Draw one transition: the kernel's slot, and the next state."""
    block = step * kernel.n_actions + action if kernel.per_step else action
    slot = draw(table, block * kernel.n_states + state, uniform)
    return slot, kernel.next_state(slot, action, state, step)
