"""Building a dense kernel without taking much more memory than it does."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl._checks import Real


def leads_to(targets: np.ndarray) -> np.ndarray:
    """The mask `[S, A, S']` of these `[S, A]` next states."""
    checks.problem_size(*targets.shape)
    return targets[..., None] == np.arange(len(targets))


def weighted(states: int, actions: int, terms: Iterable[tuple[Real, np.ndarray]]) -> Any:
    """The kernel `sum(probability * mask)`. The masks broadcast to `[S, A, S']`."""
    checks.problem_size(states, actions)
    probabilities, masks = zip(*terms, strict=True)
    xp, shape = checks.namespace(probabilities), (states, actions, states)
    if xp is not np:
        kernel = sum(xp.where(mask, p, 0) for p, mask in zip(probabilities, masks, strict=True))
        return checks.voided(xp.broadcast_to(kernel, shape), checks.validity(probabilities))
    kernel = np.zeros(shape)
    for probability, mask in zip(probabilities, masks, strict=True):
        np.add(kernel, probability, out=kernel, where=mask)
    return kernel


def slippery(targets: np.ndarray, slip: Real) -> Any:
    """The kernel with these `[S, A]` next states, where with probability `slip` another action takes effect."""
    (S, A), slip = targets.shape, checks.real("slip", slip, 0, 1)
    slips = [(slip / (A - 1), leads_to(np.roll(targets, shift, 1))) for shift in range(1, A)]
    return weighted(S, A, [(1 - slip, leads_to(targets)), *slips])
