"""Command extensions whose states carry more than the environment's: the return, or recent states."""

import math
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxudrl import _checks as checks, dp
from jaxudrl._tracing import survey
from jaxudrl.commands import CommandExtension, require_task
from jaxudrl.mdp import MDP, Table, require_mdp

_MAX_DENOMINATOR = 1000


class ReturnTask(NamedTuple):
    """A task whose goals are returns."""

    task: CommandExtension
    states: np.ndarray  # [S]: the environment's state behind each of the task's states.
    returns: np.ndarray  # [G]: the return that each goal stands for, increasing.


class HistoryTask(NamedTuple):
    """A task whose states are the latest states of another."""

    task: CommandExtension
    states: np.ndarray  # [S, k]: the original states, oldest first; -1 before the episode began.


def with_returns(mdp: MDP, commands: Table | dict[float, float] | None = None, unit: float | None = None) -> ReturnTask:
    """Make the return the goal, by adding the reward gathered so far to the state.

    This is footnote 1 of Štrupl et al. (2022), and the form that UDRL takes in practice.

    Args:
        mdp: its rewards must be concrete and the same at every step.
        commands: `{return: probability}` for commands of the full horizon, or a table as in
            `CommandExtension`. Default: uniform over the returns that a whole episode can earn.
        unit: every reward is a whole multiple of this. Default: found from the rewards, if they
            are fractions with a common denominator of at most 1,000.

    Returns:
        The `task`, the original `states` behind its states, and the `returns` behind its goals.

    Example:
        ```python
        task, states, returns = ju.eudrl.with_returns(ju.envs.chain(3, horizon=4))
        assert returns.tolist() == [0, 1, 2]
        ```
    """
    possible = _possible(require_mdp(mdp))
    ticks, unit = _on_grid(mdp, possible, unit)
    nodes, extended = _unfold(mdp, possible, lambda s: 0, lambda gathered, s, a, t: gathered + int(ticks[s, a, t]))
    states, gathered = np.array(nodes).T
    levels, goal_map = np.unique(gathered, return_inverse=True)
    returns = levels * unit
    if commands is None:
        # From the kernel's own values: in a sweep, `possible` covers the other points too.
        before_end = dp.reachable(extended)[-1]
        at_end = (before_end[:, None] & (extended.transition > 0).any(1)).any(0)
        earned = (at_end & (goal_map == np.arange(len(levels))[:, None])).any(1)
        commands = jnp.pad(earned[None] / earned.sum(), ((mdp.horizon - 1, 0), (0, 0)))
    elif isinstance(commands, dict):
        xp = checks.namespace(commands)
        last = sum(share * _is_return(value, returns, unit) for value, share in commands.items())
        commands = xp.pad(xp.asarray(last)[None], ((mdp.horizon - 1, 0), (0, 0)))
    return ReturnTask(CommandExtension(extended, goal_map, commands), states, returns)


def with_history(task: CommandExtension, k: int) -> HistoryTask:
    """Let the policy see the last `k` states, as a decision transformer does. The goals stay.

    Args:
        task: the command extension.
        k: how many states the policy sees, the present one included.

    Returns:
        The new `task`, and the `[S, k]` original `states` behind its states, oldest first.

    Example:
        ```python
        task, windows = ju.eudrl.with_history(ju.CommandExtension(ju.envs.chain(3, horizon=4)), k=2)
        assert windows[0].tolist() == [-1, 0]  # Nothing came before the first state.
        ```
    """
    mdp = require_task(task).mdp
    k = checks.whole("k", k, 1, mdp.horizon + 1)
    nodes, extended = _unfold(mdp, _possible(mdp), lambda s: (-1,) * (k - 1), lambda past, s, a, t: (*past, s)[1:])
    states = np.array([(*past, state) for state, past in nodes])
    goal_map, commands = (checks.numbers("task", table)[..., states[:, -1]] for table in (task.goal_map, task.commands))
    return HistoryTask(CommandExtension(extended, goal_map, commands), states)


def _possible(mdp: MDP) -> np.ndarray:
    possible = survey.support(mdp.transition)
    return np.ones(mdp.transition.shape, bool) if possible is None else possible


def _unfold(
    mdp: MDP, possible: np.ndarray, first: Callable[[int], Hashable], after: Callable[[Any, int, int, int], Hashable]
) -> tuple[list[tuple[int, Any]], MDP]:
    """The MDP on the (state, memory) pairs that can occur within the horizon."""
    A = mdp.n_actions
    starts = survey.support(mdp.initial)
    origins = np.arange(mdp.n_states) if starts is None else np.flatnonzero(starts)
    nodes = [(int(state), first(int(state))) for state in origins]
    numbers = {node: number for number, node in enumerate(nodes)}
    edges, expanded = [], 0
    for _ in range(mdp.horizon):
        frontier, expanded = range(expanded, len(nodes)), len(nodes)
        for number in frontier:
            state, memory = nodes[number]
            for action, target in np.argwhere(possible[state]).tolist():
                node = (target, after(memory, state, action, target))
                if numbers.setdefault(node, len(nodes)) == len(nodes):
                    nodes.append(node)
                edges.append((number, action, numbers[node], state, target))
            _refuse_if_too_large(len(nodes), A)

    # Nodes first met at the last step are never left, so they may as well absorb.
    source, action, target, state, next_state = np.array(edges).T
    transition = np.zeros((len(nodes), A, len(nodes)), mdp.dtype)
    last = np.arange(expanded, len(nodes))
    transition[last, :, last] = 1
    weights = checks.numbers("transition", mdp.transition)[state, action, next_state]
    if checks.is_traced(weights):
        table: Any = checks.constant(transition).at[source, action, target].set(weights)
    else:
        transition[source, action, target], table = weights, transition
    initial = checks.numbers("initial", mdp.initial)[origins]
    initial = checks.namespace(initial).pad(initial, (0, len(nodes) - len(origins)))
    return nodes, MDP(table, mdp.horizon, initial=initial)


def _refuse_if_too_large(states: int, actions: int) -> None:
    limit = min(checks.MAX_STATES, math.isqrt(checks.MAX_ENTRIES // actions))
    if states > limit:
        raise ValueError(
            f"The extension has more than {limit:,} states, the limit with {actions} actions. "
            "Use a shorter horizon, a shorter history or coarser rewards."
        )


def _on_grid(mdp: MDP, possible: np.ndarray, unit: float | None) -> tuple[np.ndarray, float]:
    """Each transition's reward in whole units, and the unit."""
    paid = mdp.reward if mdp.transition_reward is None else mdp.transition_reward
    if checks.is_traced(paid):
        raise ValueError("Rewards decide which returns exist, so they cannot be traced. Build them with NumPy.")
    if mdp.transition_reward is None and paid.ndim == 3:
        raise ValueError("with_returns needs a reward that is the same at every step: [S, A], not [H, S, A].")
    rewards = np.where(possible, np.asarray(paid, np.float64).reshape(*possible.shape[:2], -1), 0)
    values = np.unique(rewards)
    if unit is None:
        fractions = [Fraction(value).limit_denominator(_MAX_DENOMINATOR) for value in values[: checks.MAX_STATES]]
        denominator = min(math.lcm(*(fraction.denominator for fraction in fractions)), _MAX_DENOMINATOR)
        unit = (math.gcd(*(round(value * denominator) for value in values.tolist())) or 1) / denominator
    unit = checks.real("unit", unit, strict=True)
    off_grid = ~np.isclose(np.round(values / unit) * unit, values, rtol=2e-7, atol=0)
    if off_grid.any():
        raise ValueError(
            f"The returns fit no finite grid: the reward {values[off_grid][0]:.7g} is no multiple of {unit:g}. "
            "Round the rewards, for instance with np.round(reward, 1), or pass their common unit."
        )
    return np.round(rewards / unit).astype(np.int64), unit


def _is_return(value: float, returns: np.ndarray, unit: float) -> np.ndarray:
    match = abs(returns - value) < 1e-3 * unit
    if not match.any():
        raise ValueError(f"commands asks for a return of {value:g}; those possible are {returns.round(9).tolist()}.")
    return match.astype(float)
