"""Unfolding an MDP into one whose states also remember something, such as the reward gathered so far."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl._tracing import survey
from jaxudrl.mdp import MDP

MAX_DENOMINATOR = 1000
ROUNDING = 2e-7  # Of an amount: what computing it in float32 can cause.
# A large amount has few digits left, so several denominators may fit. Decimals are the likelier.
_DENOMINATORS = sorted(range(1, MAX_DENOMINATOR + 1), key=lambda n: n * (10 if MAX_DENOMINATOR % n else 1))
_MAX_TICKS = 2**53 // checks.MAX_HORIZON


class Moves(NamedTuple):
    """The M things that can happen in one step. In a sweep, they can at some point of its grid."""

    steps: int  # H if they depend on the step, else 1.
    places: np.ndarray  # [4, M]: the step, the state, the action and the next state.
    chances: Any  # [M]


class Unfolded(NamedTuple):
    """An MDP on (state, memory) pairs. Its reward is the mean reward of the original."""

    mdp: MDP
    nodes: list[tuple[int, Any]]
    acting: int  # The nodes after so many are first met at the last step, and are never left.
    last: np.ndarray  # Whether a whole episode can end in each node.


def moves(mdp: MDP, per_step: bool = False) -> Moves:
    """Every possible transition, listed for each step if the kernel or `per_step` calls for that."""
    steps = mdp.horizon if per_step or mdp.transition.ndim == 4 else 1
    places = np.array(np.nonzero(np.broadcast_to(_support(mdp.transition), (steps, *mdp.transition.shape[-3:]))))
    return Moves(steps, places, checks.numbers("transition", mdp.transition)[tuple(places[-mdp.transition.ndim :])])


def paying_moves(mdp: MDP) -> tuple[Moves, np.ndarray]:
    """A move for each amount that a transition can pay, and the `[M]` amounts."""
    by_step = mdp.reward.ndim == 3 if mdp.transition_reward is None else mdp.transition_reward.ndim == 4
    steps, places, chances = moves(mdp, by_step)
    shares, amounts = mdp.payouts(places[1], places[2], places[3], places[0])
    if checks.is_traced(amounts):
        raise ValueError("Rewards decide which returns exist, so they cannot be traced. Build them with NumPy.")
    move, outcome = np.nonzero(_support(shares))
    paid = np.asarray(amounts, mdp.dtype)[move, outcome]
    return Moves(steps, places[:, move], chances[move] * shares[move, outcome]), paid


def unfold(
    mdp: MDP, possible: Moves, first: Hashable, after: Callable[[Any, int, int], Hashable], terminal: np.ndarray | None
) -> Unfolded:
    """The pairs that can occur within the horizon. `after(memory, state, move)` is the memory after a move."""
    leaving = defaultdict(list)
    for move, (step, state, _, target) in enumerate(possible.places.T.tolist()):
        leaving[step, state].append((move, target))
    origins = np.flatnonzero(_support(mdp.initial))
    nodes = [(int(state), first) for state in origins]
    numbers = {node: number for number, node in enumerate(nodes)}
    edges, successors = [], {}

    def expand(step: int, number: int) -> set[int]:
        (state, memory), found = nodes[number], set()
        for move, target in leaving[step, state]:
            node = (target, after(memory, state, move))
            if numbers.setdefault(node, len(nodes)) == len(nodes):
                nodes.append(node)
            edges.append((number, numbers[node], move))
            found.add(numbers[node])
        _refuse_if_too_large(len(nodes), mdp.n_actions * possible.steps)
        return found

    here, acting = set(range(len(nodes))), 0
    for time in range(mdp.horizon):
        step, acting = time % possible.steps, len(nodes)
        for number in sorted(here):
            if (step, number) not in successors:
                successors[step, number] = expand(step, number)
        here = set().union(*(successors[step, number] for number in here))

    states = np.array([state for state, _ in nodes])
    initial = checks.numbers("initial", mdp.initial)[origins]
    unfolded = MDP(
        _kernel(np.array(edges).T, possible, len(nodes), mdp),
        mdp.horizon,
        checks.numbers("reward", mdp.reward)[..., states, :],
        checks.namespace(initial).pad(initial, (0, len(nodes) - len(origins))),
        available=None if mdp.available is None else mdp.available[states],
        terminal=None if terminal is None else terminal[states],
        action_names=mdp.action_names,
    )
    return Unfolded(unfolded, nodes, acting, np.isin(np.arange(len(nodes)), list(here)))


def as_typed(amounts: Any) -> np.ndarray:
    """In float64. Up to six digits survive float32, so 3e10 is that again, and not its neighbour 30,000,001,024."""
    stored, place = np.unique(np.asarray(amounts).ravel(), return_inverse=True)
    typed = np.array([float(f"{value:.6g}") for value in stored.tolist()])
    return np.where(typed.astype(stored.dtype) == stored, typed, stored)[place].reshape(np.shape(amounts))


def in_units(amounts: np.ndarray, unit: float | None) -> tuple[np.ndarray, float]:
    """Each amount in whole units, and the unit."""
    amounts, dtype = as_typed(amounts), amounts.dtype
    values = np.unique(amounts)
    if unit is None:
        unit = _common_unit(values[: checks.MAX_STATES], dtype)
    unit = checks.real("unit", unit, strict=True)
    off_grid = ~np.isclose(np.round(values / unit) * unit, values, rtol=ROUNDING, atol=0)
    if off_grid.any():
        raise ValueError(
            f"The returns fit no finite grid: the reward {values[off_grid][0]:.7g} is no multiple of {unit:g}. "
            "Round the rewards, for instance with np.round(reward, 1), or pass their common unit."
        )
    if abs(values).max() > _MAX_TICKS * unit:
        raise ValueError(
            f"The reward {values[abs(values).argmax()]:.7g} is too many times the unit {unit:g} to add up exactly. "
            "Use a smaller one, or mark an action that must not be taken as unavailable."
        )
    return np.round(amounts / unit).astype(np.int64), unit


def _common_unit(values: np.ndarray, dtype: np.dtype) -> float:
    """The simplest that explains the values: exactly as the dtype would round them, or else to within rounding."""
    tried = (
        (tolerance, denominator) for tolerance in (np.finfo(dtype).eps / 2, ROUNDING) for denominator in _DENOMINATORS
    )
    fitting = (n for tolerance, n in tried if np.allclose(np.round(values * n) / n, values, rtol=tolerance, atol=0))
    denominator = next(fitting, MAX_DENOMINATOR)
    return (math.gcd(*(round(value * denominator) for value in values.tolist())) or 1) / denominator


def _kernel(edges: np.ndarray, possible: Moves, size: int, mdp: MDP) -> Any:
    """The kernel of `[3, E]` edges: source, target and move."""
    source, target, move = edges
    step, _, action, _ = possible.places[:, move]
    table = np.zeros((possible.steps, size, mdp.n_actions, size), mdp.dtype)
    # A node that cannot be left at some step may as well absorb.
    idle = np.ones(table.shape[:2], bool)
    idle[step, source] = False
    when, node = np.nonzero(idle)
    table[when, node, :, node] = 1

    # Outcomes that pay the same are one entry. They are summed apart, since a float scatter-add is not reproducible.
    flat = np.asarray(np.ravel_multi_index((step, source, action, target), table.shape))
    order = np.argsort(flat, kind="stable")
    entries, firsts, counts = np.unique(flat[order], return_index=True, return_counts=True)
    rank: Any = np.arange(counts.max())[:, None]
    weights = (possible.chances[move[order[firsts + rank % counts]]] * (rank < counts)).sum(0)
    if checks.is_traced(weights):
        kernel: Any = checks.constant(table.ravel()).at[entries].set(weights).reshape(table.shape)
    else:
        table.flat[entries], kernel = weights, table
    return kernel if possible.steps > 1 else kernel[0]


def _support(table: Any) -> np.ndarray:
    possible = survey.support(table)
    return np.ones(table.shape, bool) if possible is None else possible


def _refuse_if_too_large(states: int, rows: int) -> None:
    limit = min(checks.MAX_STATES, math.isqrt(checks.MAX_ENTRIES // rows))
    if states > limit:
        raise ValueError(
            f"The extension has more than {limit:,} states, the limit for its kernel. "
            "Use a shorter horizon, a shorter history or coarser rewards."
        )
