"""Answering a builder's survey by evaluating it over the whole grid."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxudrl._backends.batch import host_device
from jaxudrl._tracing import identity, programs

_BLOCK_BYTES = 2**25  # Of the largest array, when many points are checked at once.


def over_grid(start: Any, points: np.ndarray, has_question: bool) -> tuple[np.ndarray, Any]:
    """Whether each point is valid, and where the question's mask is true at any point."""
    key, jaxpr = identity.cache_key(start), start.jaxpr
    largest = identity.compile_once(("largest", key), partial(programs.largest_array, start))
    width = 1 << (max(min(len(points) * 2 - 1, _BLOCK_BYTES // largest, 2**14), 1).bit_length() - 1)

    def evaluate(constants: list[Any], block: Array) -> tuple[Array, Array | bool]:
        def at(point: Array) -> list[Array]:
            return programs.evaluate(jaxpr, constants, *point, np.uint32(0))[:2]

        valid, *rest = jax.vmap(at)(block) if programs.batches_safely(jaxpr) else jax.lax.map(at, block)
        return valid, has_question and rest[0].any(0)

    compiled = identity.compile_once(("survey", key), lambda: jax.jit(evaluate))
    # For one block, compiling for a GPU would take longer than the work.
    device = host_device() if len(points) <= width else jax.local_devices()[0]
    constants, valid, answer = jax.device_put(start.consts, device), [], np.False_
    for first in range(0, len(points), width):
        block = points[np.minimum(np.arange(first, first + width), len(points) - 1)]
        verdicts, mask = jax.device_get(compiled(constants, jax.device_put(block, device)))
        valid.append(verdicts)
        answer = answer | mask
    return np.concatenate(valid)[: len(points)], answer
