"""W of equation 3.1 in its fast form. `eudrl.segment_weights` has the definition, which the tests compare it with."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl._ops import bellman
from jaxudrl._ops.arrays import einsum, entry, inner, inner_rows, rows, stored, total, within
from jaxudrl._ops.command_model import CommandModel, inner_layout, public_layout
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.segments import Selection
from jaxudrl._tracing import survey

_STAGES = 4  # More would waste less work on empty lengths, and take longer to compile.
_ENTRIES_AT_ONCE = 2**21


def segment_expectation(model: CommandModel, initial: Array, chosen: Selection) -> Callable[[Array], Array]:
    """A function from a policy to its W, which skips the states that cannot come first."""
    return partial(expected_segments, model, chosen=chosen, starts=survey.span(initial))


@partial(jax.jit, static_argnames=("chosen", "starts"))
def expected_segments(model: CommandModel, policy: Array, chosen: Selection, starts: range | None = None) -> Array:
    """W `[H, G, S, A]`, the expected number of segments per trajectory.

    `starts` holds every possible first state. The horizon H takes the most work, and visits no others.
    """
    policy = inner_layout(policy)
    flow = bellman.forward(model.kernel, model.start, policy)[:, None] * policy  # [H, A, S, G']
    if chosen.fulfilled:
        return public_layout(flow * model.backward(policy)[1])

    # The last goals are independent of each other. Taking a few at a time bounds the memory.
    H, A, S, G = policy.shape
    per_goal = S * G * (1 if chosen.trailing else H) * (A if model.kernel.incoming is None else 1)
    blocks = -(-G // max(_ENTRIES_AT_ONCE // per_goal, 1))
    goals = jnp.arange(G + -G % blocks).reshape(blocks, 1, -1)
    fulfils = (model.goal_map[:, None] == goals).astype(policy.dtype)
    few = starts if starts and H > 1 and len(starts) <= max(S // A, 1) else None
    of_block = partial(_trailing if chosen.trailing else _all, model.kernel, policy[::-1], flow[::-1], few)
    weights = lax.map(of_block, fulfils)
    return weights.transpose(3, 0, 4, 2, 1).reshape(H, -1, S, A)[:, :G]


def _trailing(kernel: Kernel, policy: Array, flow: Array, starts: range | None, fulfils: Array) -> Array:
    """W `[A, S, length, X]` for the X goals in `fulfils`; `policy` and `flow` are `[h - 1, A, S, G']`.

    It goes up through the remaining horizon h, and holds for that h alone
    `reach[s, g', x]` = P(goal x at the end | s, the policy under (h, g')).
    """
    no_steps = jnp.repeat(fulfils[:, None], policy.shape[-1], 1)
    by_horizon = jnp.arange(len(policy))[::-1] if kernel.per_step else None, policy, flow
    in_full = jax.tree.map(lambda table: table[:-1], by_horizon) if starts else by_horizon
    reach, weights = lax.scan(lambda reach, x: _expect_and_mix(kernel.at(x[0]), reach, *x[1:]), no_steps, in_full)
    weights = jnp.moveaxis(weights, 0, 2)
    if not starts:
        return weights
    return _add_first_steps(jnp.pad(weights, ((0, 0), (0, 0), (0, 1), (0, 0))), kernel, reach, flow[-1], starts)


def _all(kernel: Kernel, policy: Array, flow: Array, starts: range | None, fulfils: Array) -> Array:
    """As `_trailing`, with `reach[s, g', (l, x)]` for every number of steps `1 <= l < h`."""
    (H, A, S, G), X = policy.shape, fulfils.shape[1]
    # [(h - 1,) A, S, X]. No command has a say in it, so it is found once.
    if kernel.per_step:
        one_step = lax.map(lambda step: kernel.at(step).expect(fulfils), jnp.arange(H)[::-1])
    else:
        one_step = stored(kernel.expect(fulfils))

    def reach_after(h: Array | int, longer: Array) -> Array:
        last_step = entry(one_step, h - 1) if kernel.per_step else one_step
        shortest = stored(inner(entry(policy, h - 1)[..., None], last_step[:, :, None]))
        return stored(jnp.concatenate([shortest, longer], -1))

    def raise_horizon(carry: tuple[Array, Array], h: Array) -> tuple[tuple[Array, Array], None]:
        longer, weights = carry
        now = kernel.at(H - 1 - h) if kernel.per_step else kernel
        longer, more = _expect_and_mix(now, reach_after(h, longer[..., :-X]), entry(policy, h), entry(flow, h))
        return (longer, weights + more), None

    def widened(table: Array, lengths: int) -> Array:
        return jnp.pad(table, ((0, 0), (0, 0), (0, lengths * X)))

    # Only lengths up to h occur, so the tables grow in stages.
    longer, weights = jnp.zeros((S, G, 0), flow.dtype), jnp.zeros((A, S, 0), flow.dtype)
    for stage in filter(len, np.array_split(np.arange(1, H - bool(starts)), _STAGES)):
        carry = widened(longer, len(stage)), widened(weights, len(stage))
        (longer, weights), _ = lax.scan(raise_horizon, carry, jnp.asarray(stage))
    if kernel.per_step:
        single_steps = inner(stored(total(flow, 3))[..., None], one_step)
    else:
        single_steps = stored(total(stored(total(flow)), 2))[..., None] * one_step
    if H == 1:
        return single_steps[:, :, None]
    if not starts:
        return jnp.concatenate([single_steps, weights], -1).reshape(A, S, H, X)
    weights = jnp.concatenate([*stored((single_steps, weights)), jnp.zeros_like(single_steps)], -1)
    return _add_first_steps(weights.reshape(A, S, H, X), kernel, reach_after(H - 1, longer), flow[-1], starts)


def _add_first_steps(weights: Array, kernel: Kernel, reach: Array, flow: Array, starts: range) -> Array:
    """Add the segments that begin at h = H to the last lengths of W. `reach` is that of `H - 1`."""
    A, _, H, X = weights.shape
    arriving = stored(_leaving(kernel.at(0), starts).expect(reach))
    more = stored(einsum("asg,asgn->asn", within(flow, starts, 1), arriving)).reshape(A, len(starts), -1, X)
    corner, weights = (0, starts.start, H - more.shape[2], 0), stored(weights)
    return lax.dynamic_update_slice(weights, stored(more + lax.dynamic_slice(weights, corner, more.shape)), corner)


@jax.jit
def _expect_and_mix(kernel: Kernel, values: Array, policy: Array, mass: Array) -> tuple[Array, Array]:
    """Two sums over `q = expect(values)`, for `[S', G, N]` values and `[A, S, G]` weights.

    They are `policy * q` over actions, `[S, G, N]`, and `mass * q` over G, `[A, S, N]`.
    A sparse kernel never forms `q`, and does most of its work in matrix products.
    """
    if kernel.incoming is None or kernel.successors is None:
        q = stored(kernel.expect(values))
        return inner(policy[..., None], q), einsum("asg,asgn->asn", mass, q)
    chain = kernel.weights[..., None] * policy
    if kernel.successors.shape[1] == 1:
        chain = total(chain, 1)
    chain, targets = stored(chain.reshape(-1, *policy.shape[1:], 1)), kernel.successors.reshape(-1, kernel.n_states)
    arriving = rows(mass.reshape(-1, mass.shape[-1]), kernel.incoming.pairs)
    mixed = stored(einsum("tjg,tgn->tjn", stored(arriving), values)).reshape(-1, values.shape[-1])
    return inner_rows(chain, values, targets), inner_rows(kernel.weights[..., None], mixed, kernel.incoming.places)


def _leaving(kernel: Kernel, states: range) -> Kernel:
    """The rows of some states, for `expect`."""
    return jax.tree.map(lambda table: within(table, states, 2), Kernel(kernel.weights, kernel.successors))
