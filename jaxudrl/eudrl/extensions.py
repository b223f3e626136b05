"""Command extensions whose states carry more than the environment's: the return, or recent states."""

from typing import Any, NamedTuple

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl.commands import CommandExtension, Origin, ended_states, origin_of, require_task, with_origin
from jaxudrl.eudrl.unfolding import ROUNDING, Unfolded, in_units, moves, paying_moves, unfold
from jaxudrl.mdp import FEATURES, MDP, Table, require_mdp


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

    This is footnote 1 of Štrupl et al. (2022). The policy sees the commanded return and what has been
    gathered; `ReturnToGo` shows it only their difference. Returns add up the rewards actually paid.

    Args:
        mdp: the amounts that it pays must be concrete. It can have no discount and no Gaussian noise.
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
    _require_countable_returns(mdp)
    steps, amounts = paying_moves(mdp)
    ticks, unit = in_units(amounts, unit)
    unfolded = unfold(mdp, steps, 0, lambda gathered, _, move: gathered + int(ticks[move]), mdp.terminal)
    states, gathered = np.array(unfolded.nodes).T
    levels, goal_map = np.unique(gathered, return_inverse=True)
    returns = levels * unit
    if commands is None:
        earned = earned_goals(unfolded.mdp, unfolded.last, goal_map, len(levels))
        commands = checks.namespace(earned).pad(earned[None] / earned.sum(), ((mdp.horizon - 1, 0), (0, 0)))
    elif isinstance(commands, dict):
        xp = checks.namespace(commands)
        last = sum((share * _is_return(value, returns, unit) for value, share in commands.items()), 0 * returns)
        commands = xp.pad(xp.asarray(last)[None], ((mdp.horizon - 1, 0), (0, 0)))
    origin = _origin(unfolded, unfolded.nodes, mdp, mdp.terminal, unit, None)
    return ReturnTask(with_origin(CommandExtension(unfolded.mdp, goal_map, commands), origin), states, returns)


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
    # No state is terminal, since a window still changes after the episode has ended.
    unfolded = unfold(mdp, moves(mdp), (-1,) * (k - 1), lambda past, state, _: (*past, state)[1:], None)
    windows = [(*past, state) for state, past in unfolded.nodes]
    states = np.array(windows)
    goal_map, commands = (checks.numbers("task", table)[..., states[:, -1]] for table in (task.goal_map, task.commands))
    origin = _origin(unfolded, windows, mdp, ended_states(task), None, origin_of(task))
    return HistoryTask(with_origin(CommandExtension(unfolded.mdp, goal_map, commands), origin), states)


def _require_countable_returns(mdp: MDP) -> None:
    """Refuse an MDP whose returns are not sums of a few amounts."""
    if "discount" in require_mdp(mdp, FEATURES).features:
        raise ValueError(
            "A return that is commanded is a plain sum of rewards, so the MDP can have no discount. "
            "Use mdp.replace(discount=1.0)."
        )
    if not isinstance(mdp.reward_noise, str | None):
        raise ValueError(
            "Gaussian reward_noise makes every return different, so none can be commanded. "
            'Use mdp.replace(reward_noise=None), or ReturnToGo(mdp, rewards="expected").'
        )


def _origin(
    unfolded: Unfolded, states: list, base: MDP, ended: np.ndarray | None, unit: float | None, before: Origin | None
) -> Origin:
    return Origin(
        states=tuple(states),
        acting=unfolded.acting,
        last=tuple(unfolded.last.tolist()),
        ended=tuple(ended is not None and bool(ended[state]) for state, _ in unfolded.nodes),
        unit=unit,
        base=before,
        base_states=base.n_states,
        base_names=base.state_names,
    )


def earned_goals(mdp: MDP, last: Table, goal_map: Table, goals: int) -> Any:
    """Which goals a whole episode can end in, given the `last` states that were found while unfolding."""
    fulfils = checks.numbers("goal_map", goal_map) == np.arange(goals)[:, None]
    if not checks.is_traced((mdp.transition, mdp.initial)):
        return (fulfils & np.asarray(last)).any(1)
    # A sweep unfolds for all its points, so this one's own probabilities decide.
    before_end = CommandExtension(mdp, np.zeros(mdp.n_states, int)).reachable()[0, 0]
    last_step = mdp.transition[-1] if mdp.transition.ndim == 4 else mdp.transition
    return ((before_end[:, None] & (last_step > 0).any(1)).any(0) & fulfils).any(1)


def _is_return(value: float, returns: np.ndarray, unit: float) -> np.ndarray:
    place, matches = nearest_return(value, returns, unit)
    if not matches:
        raise ValueError(f"commands asks for a return of {value:g}; those possible are {returns.round(9).tolist()}.")
    return (np.arange(len(returns)) == place).astype(float)


def nearest_return(value: float, returns: np.ndarray, unit: float) -> tuple[int, bool]:
    """Its place among the returns, and whether it equals the value up to rounding."""
    distance = abs(returns - value)
    return int(distance.argmin()), bool(distance.min() <= 1e-3 * unit + ROUNDING * abs(value))
