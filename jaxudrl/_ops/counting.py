"""Sampled W: the counts of a fresh batch's segments.

The random stream is the same on every target. A batch is cut into the fewest equal blocks of at most
`_BLOCK` trajectories, and block k is that of `rollouts` for `fold_in(key, k)`. The last block's surplus
is not counted. How many trajectories a back end holds at once changes no draw.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import total
from jaxudrl._ops.command_model import CommandModel
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.keys import fold_in
from jaxudrl._ops.multinomial import multinomial
from jaxudrl._ops.rollouts import Played, Player, Simulator
from jaxudrl._ops.segments import Selection, add_segments
from jaxudrl._ops.weights import expected_segments
from jaxudrl._tracing.target import on

_BLOCK = 4096  # Part of the stream's definition, not a setting to tune.

Add = Callable[[Array, Played, Array], Array]  # From counts, trajectories and their numbers in the block to counts.


def segment_counter(
    model: CommandModel, initial: Array, commands: Array, batch_size: int, chosen: Selection
) -> Callable[[Array, Array], Array]:
    """A function from a key and a policy to the int32 W `[H, G, S, A]` of a fresh batch of trajectories."""
    H, S, G = model.start.shape
    batch_size = checks.whole("batch_size", batch_size, 1, checks.MAX_COUNT // H)
    # A binomial draw costs about as much as 50 trajectories of one step.
    if H == 1 and batch_size > 50 * G * S * model.kernel.n_actions:
        # A large binomial feels the last bit of W, so W must not depend on whether the kernel is stored sparsely.
        dense = Kernel(model.kernel.at(0).dense().transpose(2, 1, 0))
        return partial(_counts_of_one_step, model._replace(kernel=dense), batch_size, chosen)
    return partial(_counts, Simulator.of(model, initial, commands), model.goal_map, batch_size, chosen)


@partial(jax.jit, static_argnums=(1, 2))
def _counts_of_one_step(model: CommandModel, batch_size: int, chosen: Selection, key: Array, policy: Array) -> Array:
    """Each trajectory is at most one segment, so the counts are one multinomial draw."""
    kept = expected_segments(model, policy, chosen).ravel()
    if chosen.fulfilled:
        dropped = expected_segments(model, policy, chosen._replace(fulfilled=False)).ravel() - kept
        kept = jnp.append(kept, jnp.maximum(total(dropped), 0))
    return multinomial(key, batch_size, kept)[: policy.size].reshape(policy.shape)


@partial(jax.jit, static_argnums=(2, 3))
def _counts(
    simulator: Simulator, goal_map: Array, batch_size: int, chosen: Selection, key: Array, policy: Array
) -> Array:
    player = Player(simulator, policy, batch_size)
    blocks = -(-batch_size // _BLOCK)
    size = -(-batch_size // blocks)

    def next_block(counts: Array, block: Array) -> tuple[Array, None]:
        def add(counts: Array, played: Played, numbers: Array) -> Array:
            if batch_size < blocks * size:
                played = played._replace(lengths=played.lengths * (numbers < batch_size - block * size))
            return add_segments(counts, goal_map, played, chosen)

        return _add_block(add, counts, player, fold_in(key, block), size), None

    return lax.scan(next_block, jnp.zeros(policy.shape, jnp.int32), jnp.arange(blocks, dtype=jnp.int32))[0]


def _add_one_by_one(add: Add, counts: Array, player: Player, key: Array, size: int) -> Array:
    # The passes share nothing but the counts, to which they only add, so each can be a thread's.
    def next_trajectory(counts: Array, number: Array) -> tuple[Array, None]:
        return add(counts, player.one(key, size, number), number), None

    return lax.scan(next_trajectory, counts, jnp.arange(size, dtype=jnp.int32))[0]


@on("fused", _add_one_by_one)
def _add_block(add: Add, counts: Array, player: Player, key: Array, size: int) -> Array:
    """Play a block and add its trajectories to the counts."""
    return add(counts, player.block(key, size), jnp.arange(size, dtype=jnp.int32))
