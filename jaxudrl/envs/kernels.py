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


def tabulate(shape: tuple[int, int], place: Any, probability: Any, reward: Any) -> tuple[np.ndarray, np.ndarray]:
    """`[S, A, S']` probabilities and rewards from listed transitions. Repeats add up, at their mean reward."""
    checks.problem_size(*shape)
    transition, paid = np.zeros((2, *shape, shape[0]), checks.float_type(probability))
    entries, first, entry = np.unique(np.ravel_multi_index(place, paid.shape), return_index=True, return_inverse=True)
    total = np.bincount(entry, probability)
    # Relative to one of the rewards, so that equal ones stay exact.
    excess = np.bincount(entry, probability * (reward - reward[first][entry]))
    transition.flat[entries] = total
    with np.errstate(over="ignore"):  # MDP names a reward that is too large.
        paid.flat[entries] = reward[first] + excess / np.where(total > 0, total, 1)
    return transition, paid


def with_endings(names: list[str], target: np.ndarray, ends: np.ndarray, starts: Any) -> tuple[list[str], np.ndarray]:
    """State names and next states, such that the transitions that end an episode have their states to themselves.

    A state that is also entered without ending, or is among the `starts`, gets a copy after all the others.
    """
    copied = np.intersect1d(target[ends], np.r_[target[~ends], starts]).astype(int)
    target = np.where(ends & np.isin(target, copied), len(names) + np.searchsorted(copied, target), target)
    return [*names, *(f"{names[state]} (ended)" for state in copied)], target
