"""The backward and forward recursions on a `Kernel`, for MDPs and command extensions alike.

Tables are `[H, A, S, ...]` in the order of time. Trailing axes, such as goals, ride along.
"""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl._backends.cpu.forms import FEW_CHOICES, jaxudrl_by_layout as by_layout, select
from jaxudrl._ops.arrays import entry, inner, inner_rows, keep_positive, largest, lookup, rows, stored
from jaxudrl._ops.kernel import Kernel
from jaxudrl._tracing.target import on


def by_step(table: Array) -> Array:
    """Lay out a user's `[S, A]` or `[H, S, A]` table as `[1 or H, A, S]`."""
    return table.reshape(-1, *table.shape[-2:]).swapaxes(1, 2)


def at_step(table: Array, step: Array | int) -> Array:
    """One step's entry of a `[1 or H, ...]` table."""
    # Never a static slice, which the engine would take for work on the whole table.
    return entry(table, 0 if len(table) == 1 else jnp.int32(step))


def put_step(table: Array, value: Array, step: Array | int) -> Array:
    """Replace one step's entry of an `[H, ...]` table, in place where XLA can."""
    return lax.dynamic_update_index_in_dim(table, value, step, 0, allow_negative_indices=False)


@partial(jax.jit, static_argnames="horizon")
def backward(kernel: Kernel, final: Array, horizon: int, policy: Array | None = None) -> tuple[Array, Array]:
    """V `[H, S, ...]` and Q `[H, A, S, ...]` when only the end pays: a policy's, or without one the optimal ones."""

    def back(values: Array, inputs: tuple[Any, Any]) -> tuple[Array, tuple[Array, Array]]:
        rule, step = inputs
        q = stored(kernel.at(step).expect(values))
        values = largest(q) if rule is None else inner(rule, q)
        return values, (values, q)

    return lax.scan(back, final, (policy, kernel.steps()), horizon, reverse=True)[1]


@jax.jit
def forward(kernel: Kernel, entering: Array, policy: Array) -> Array:
    """The mass `[H, S, ...]` in each state, when `entering` `[H, S, ...]` joins at each step."""

    def advance(mass: Array, inputs: tuple[Array, Array, Any]) -> tuple[Array, Array]:
        joining, rule, step = inputs
        mass = keep_positive(mass + joining)
        return kernel.at(step).push(rule * mass), mass

    return lax.scan(advance, jnp.zeros_like(entering[0]), (entering, policy, kernel.steps()))[1]


@jax.jit
def reachable(kernel: Kernel, entering: Array) -> Array:
    """Whether some policy can be in each state, `[H, S, ...]`."""
    possible = kernel.possible()

    def advance(arrived: Array, inputs: tuple[Array, Any]) -> tuple[Array, Array]:
        joining, step = inputs
        here = arrived | (joining > 0)
        mass = jnp.broadcast_to(here, (kernel.n_actions, *here.shape)).astype(entering.dtype)
        return possible.at(step).push(mass) > 0, here

    return lax.scan(advance, jnp.zeros(entering.shape[1:], bool), (entering, kernel.steps()))[1]


def _shortfall_on_cpu(kernel: Kernel, by_row: Array | None, initial: Array, gaps: Array, actions: Array) -> Array:
    H, A, S = gaps.shape
    last, steps = pick(at_step(gaps, H - 1), at_step(actions, H - 1)), jnp.arange(H - 1)

    def back(loss: Array, step: Array) -> tuple[Array, None]:
        here, rule = kernel.at(step), entry(actions, step)
        of_all = pick(stored(entry(gaps, step) + here.expect(loss)), rule)
        if here.successors is None or here.successors.shape[1] > 1 or max(A, here.n_slots) > FEW_CHOICES:
            return of_all, None
        # Where the actions share their successors, lanes choose the weights first, and all fuses into one loop.
        rule = stored(rule)
        terms = (select(x, rule) * rows(loss, after[0]) for x, after in zip(here.weights, here.successors, strict=True))
        return by_layout(of_all, select(entry(gaps, step), rule) + reduce(lax.add, terms)), None

    # For many policies at once this is a matrix product.
    going_back = (initial * lax.scan(back, last, steps, reverse=True)[0]).sum()
    if by_row is None:
        return going_back

    # For one, going forward reads only the rows of the chosen actions.
    def forth(carry: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], None]:
        (mass, loss), rule = carry, entry(actions, step)
        loss += mass[:S] * pick(entry(gaps, step), rule)
        block = step * A + rule if kernel.per_step else rule
        return (inner_rows(mass, by_row, stored(block * S + jnp.arange(S))), loss), None

    first = jnp.pad(initial, (0, by_row.shape[1] - S)), jnp.zeros_like(initial)
    (mass, loss), _ = lax.scan(forth, first, steps)
    return by_layout((loss + mass[:S] * last).sum(), going_back)


@jax.jit
@on("cpu", _shortfall_on_cpu)
def shortfall(kernel: Kernel, by_row: Array | None, initial: Array, gaps: Array, actions: Array) -> Array:
    """`V* - V` at the initial distribution for `[H, S]` actions. `by_row` is the kernel's.

    It is the expected sum of the gaps along the way. Unlike a difference of two values, that
    is exactly zero for an optimal policy, so rounding does not pile up in the regret.
    """
    H = len(gaps)

    def back(loss: Array, step: Array) -> tuple[Array, None]:
        rule = entry(actions, step)
        return pick(entry(gaps, step), rule) + _chain(kernel.at(step), rule).expect(loss)[0], None

    last = pick(at_step(gaps, H - 1), at_step(actions, H - 1))
    return (initial * lax.scan(back, last, jnp.arange(H - 1), reverse=True)[0]).sum()


@jax.jit
def mixed_shortfall(kernel: Kernel, initial: Array, gaps: Array, policy: Array) -> Array:
    """`shortfall` for `[H, A, S]` probabilities."""
    H = len(gaps)

    def back(loss: Array, step: Array) -> tuple[Array, None]:
        return inner(entry(policy, step), stored(entry(gaps, step) + kernel.at(step).expect(loss))), None

    last = inner(at_step(policy, H - 1), at_step(gaps, H - 1))
    return (initial * lax.scan(back, last, jnp.arange(H - 1), reverse=True)[0]).sum()


def _chain(kernel: Kernel, actions: Array) -> Kernel:
    """The kernel with only the `[S]` chosen actions."""

    def chosen(table: Array) -> Array:
        K, A, S = table.shape
        return table if A == 1 else lookup(table, (jnp.arange(K)[:, None, None] * A + actions) * S + jnp.arange(S))

    return jax.tree.map(chosen, Kernel(kernel.weights, kernel.successors))


def _pick_by_lookup(table: Array, actions: Array) -> Array:
    return lookup(table, actions * len(actions) + jnp.arange(len(actions)))


@on("cpu", lambda table, actions: (select if len(table) <= FEW_CHOICES else _pick_by_lookup)(table, actions))
def pick(table: Array, actions: Array) -> Array:
    """The entry of an `[A, S]` table at each state's action."""
    return _pick_by_lookup(table, actions)
