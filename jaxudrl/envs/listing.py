"""From a list of transitions, as tables and environments give them, to an MDP's arrays."""

from typing import Any, NamedTuple

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl._tables import ended_name

_MAX_OUTCOMES = 2**26  # Entries of the padded table of payouts.


class Lines(NamedTuple):
    """Transitions, one in each entry of the arrays."""

    state: np.ndarray
    action: np.ndarray
    target: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    step: np.ndarray | None = None  # From 0.

    def where(self, kept: np.ndarray) -> "Lines":
        return self if kept.all() else Lines._make(column if column is None else column[kept] for column in self)

    def pairs(self, shape: tuple[int, ...]) -> np.ndarray:
        """Each line's flat place in `[S, A]` or `[H, S, A]`."""
        place: Any = (self.step, self.state, self.action)
        return np.asarray(np.ravel_multi_index(place[-len(shape) :], shape))

    def totals(self, shape: tuple[int, ...], weights: np.ndarray | None = None) -> np.ndarray:
        """The sum of the weights, or the number of lines, for each of `[S, A]` or `[H, S, A]`."""
        return np.bincount(self.pairs(shape), weights, int(np.prod(shape))).reshape(shape)


def tabulate(lines: Lines, shape: tuple[int, ...], outcomes: bool = True) -> dict[str, Any]:
    """The `transition`, `transition_reward` and `reward_outcomes` of `[S, A]` or `[H, S, A]` pairs.

    Repeated transitions add up. If they pay differently they are outcomes, or without `outcomes` pay their mean.
    """
    checks.problem_size(*shape[-2:])
    checks.size("transition", (*shape, shape[-2]))
    lines = lines.where(lines.probability > 0)
    entry = lines.pairs(shape) * shape[-2] + lines.target
    order = np.lexsort((lines.reward, entry))
    entry, reward = entry[order], lines.reward[order]
    # One line for each transition and amount, and then the first of these for each transition.
    distinct = np.flatnonzero(np.r_[True, (entry[1:] != entry[:-1]) | (reward[1:] != reward[:-1])][: len(entry)])
    entry, reward, probability = entry[distinct], reward[distinct], np.add.reduceat(lines.probability[order], distinct)
    del order, distinct
    first = np.flatnonzero(np.diff(entry, prepend=-1))
    total, amounts = np.add.reduceat(probability, first), np.diff(first, append=len(entry))

    transition, paid = np.zeros((2, *shape, shape[-2]), checks.float_type(probability))
    transition.flat[entry[first]] = total
    with np.errstate(over="ignore"):  # MDP names a reward that is too large.
        paid.flat[entry[first]] = reward[first]
        random = amounts > 1
        if not random.any():
            return {"transition": transition, "transition_reward": paid}
        if not outcomes:
            paid.flat[entry[first[random]]] = (np.add.reduceat(probability * reward, first) / total)[random]
            return {"transition": transition, "transition_reward": paid}

    size = (int(random.sum()), int(amounts.max()))
    if size[0] * size[1] > _MAX_OUTCOMES:
        raise ValueError(
            f"{size[0]:,} transitions pay up to {size[1]:,} different amounts each, which is too many to keep. "
            "Round the rewards, or keep their means with outcomes=False."
        )
    used, listed = np.arange(size[1]) < amounts[random, None], random.repeat(amounts)
    chances, payouts = np.zeros((2, *size))
    chances[used], payouts[used] = (probability / total.repeat(amounts))[listed], reward[listed]
    rows = np.full(transition.shape, -1, np.int32)
    rows.flat[entry[first[random]]] = np.arange(size[0])
    return {"transition": transition, "transition_reward": paid, "reward_outcomes": (chances, payouts, rows)}


def from_steps(tables: dict[str, Any], source: np.ndarray) -> dict[str, Any]:
    """Tables for each step, in which each of the `[H, S, A]` pairs has the rows that it had at step `source`."""
    place = (source, *np.indices(source.shape[1:], sparse=True))
    return {name: (*x[:2], x[2][place]) if name == "reward_outcomes" else x[place] for name, x in tables.items()}


def with_endings(names: list[str], target: np.ndarray, ends: np.ndarray, starts: Any) -> tuple[list[str], np.ndarray]:
    """State names and next states, such that the transitions that end an episode have their states to themselves.

    A state that is also entered without ending, or is among the `starts`, gets a copy after all the others.
    """
    copied = np.intersect1d(target[ends], np.r_[target[~ends], starts]).astype(int)
    if not len(copied):
        return names, target
    target = np.where(ends & np.isin(target, copied), len(names) + np.searchsorted(copied, target), target)
    return [*names, *(ended_name(names[state]) for state in copied)], target
