"""W, the weight of each relabelled `[length - 1, goal, state, action]`: expected, or sampled."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl import bellman, checks
from jaxudrl.arrays import inner, total
from jaxudrl.commands import Model, inner_layout, public_layout
from jaxudrl.eudrl.segments import Selection, add_segments
from jaxudrl.keys import fold_in
from jaxudrl.sampling.counts import multinomial
from jaxudrl.sampling.rows import thresholds
from jaxudrl.sampling.trajectories import Sampler

_STAGES = 4  # More would waste less work on empty lengths, and take longer to compile.
_ROLLED_OUT_AT_ONCE = 4096


@partial(jax.jit, static_argnums=2)
def expected(model: Model, policy: Array, chosen: Selection) -> Array:
    """The expected number of segments per trajectory (equation 3.1, before normalising)."""
    policy = inner_layout(policy)
    flow = model.visits(policy)[:, None] * policy  # [H, A, S, G']
    if chosen.fulfilled:
        return public_layout(flow * model.backward(policy)[1])
    by_command = jnp.moveaxis(policy, -1, 0), jnp.moveaxis(flow, -1, 0)
    return (_trailing if chosen.trailing else _all)(model, *by_command)


def _trailing(model: Model, policy: Array, flow: Array) -> Array:
    """W of the segments that run to the end; `policy` and `flow` are `[G', H, A, S]`."""
    fulfils = model.fulfils()

    def add_command(weights: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        rules, mass = inputs
        _, outcomes = bellman.backward(model.kernel, fulfils, len(rules), policy=rules[..., None])
        return weights + mass[..., None] * outcomes, None

    empty = jnp.zeros((*flow.shape[1:], fulfils.shape[1]), flow.dtype)
    return public_layout(lax.scan(add_command, empty, (policy, flow))[0])


def _all(model: Model, policy: Array, flow: Array) -> Array:
    """W of all segments; `policy` and `flow` are `[G', H, A, S]`.

    It goes up through the remaining horizon h and holds, for that h alone,
    `reach[g', s, (l, g)]` = P(goal g after l steps | s, the policy under (h, g')) for l <= h.
    """
    G, H, A, S = policy.shape
    fulfils = model.fulfils()
    no_steps = jnp.broadcast_to(fulfils, (G, S, G))

    def add_command(weights: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        reach, rule, mass = inputs
        outcomes = model.kernel.expect(reach)  # [A, S, (l, g)]
        return weights + mass[..., None] * outcomes, inner(rule[..., None], outcomes)

    def raise_horizon(carry: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        weights, longer = carry
        reach = jnp.concatenate([no_steps, longer[..., :-G]], -1)
        return lax.scan(add_command, weights, (reach, *inputs)), None

    # Only lengths up to h occur, so the tables grow in stages.
    by_horizon = policy.swapaxes(0, 1)[::-1], flow.swapaxes(0, 1)[::-1]
    carry = jnp.zeros((A, S, 0), flow.dtype), jnp.zeros((G, S, 0), flow.dtype)
    for stage in np.array_split(np.arange(H), min(H, _STAGES)):
        carry = jax.tree.map(partial(_widen, by=len(stage) * G), carry)
        carry, _ = lax.scan(raise_horizon, carry, jax.tree.map(lambda x, s=stage: x[s[0] : s[-1] + 1], by_horizon))
    return carry[0].reshape(A, S, H, G).transpose(2, 3, 1, 0)


def _widen(table: Array, by: int) -> Array:
    return jnp.pad(table, ((0, 0), (0, 0), (0, by)))


def sampler(model: Model, batch_size: int, chosen: Selection) -> Callable[[Array, Array], Array]:
    """A function from a key and a policy to the int32 W of a fresh batch of trajectories."""
    H, S, G = model.start.shape
    checks.whole("batch_size", batch_size, 1, checks.MAX_COUNT // H)
    # A binomial draw costs about as much as 50 trajectories of one step.
    if H == 1 and batch_size > 50 * G * S * model.kernel.n_actions:
        return partial(_counts_of_one_step, model, batch_size, chosen)
    return partial(_counts, Sampler.of(model), model.goal_map, batch_size, chosen)


@partial(jax.jit, static_argnums=(1, 2))
def _counts_of_one_step(model: Model, batch_size: int, chosen: Selection, key: Array, policy: Array) -> Array:
    """Each trajectory is at most one segment, so the counts are one multinomial draw."""
    kept = expected(model, policy, chosen).ravel()
    if chosen.fulfilled:
        dropped = expected(model, policy, chosen._replace(fulfilled=False)).ravel() - kept
        kept = jnp.append(kept, jnp.maximum(total(dropped), 0))
    return multinomial(key, batch_size, kept)[: policy.size].reshape(policy.shape)


@partial(jax.jit, static_argnums=(2, 3))
def _counts(source: Sampler, goal_map: Array, batch_size: int, chosen: Selection, key: Array, policy: Array) -> Array:
    rules = thresholds(policy)
    blocks = -(-batch_size // _ROLLED_OUT_AT_ONCE)
    size = -(-batch_size // blocks)

    def add_block(counts: Array, block: Array) -> tuple[Array, None]:
        batch = source.roll_out(fold_in(key, block), rules, size)
        wanted = jnp.arange(size) < batch_size - block * size
        return add_segments(counts, goal_map, batch._replace(lengths=batch.lengths * wanted), chosen), None

    return lax.scan(add_block, jnp.zeros(policy.shape, jnp.int32), jnp.arange(blocks))[0]
