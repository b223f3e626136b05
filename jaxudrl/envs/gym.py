"""MDPs from Gymnasium's toy-text environments."""

from typing import Any

import numpy as np

from jaxudrl.envs.arrays import from_arrays, require_horizon, tabulate
from jaxudrl.mdp import MDP


def from_gymnasium(env: Any, horizon: int | None = None, **options: Any) -> MDP:
    """The MDP in an environment's table `P`, with the same numbers for states and actions.

    Termination belongs to a transition. A state that is only ever entered that way becomes
    absorbing. One that is also entered without it gets an absorbing copy, numbered after the
    environment's own states. Wrappers are not part of the table.

    Args:
        env: an environment, or a name for `gymnasium.make`.
        horizon: default: the environment's time limit.
        options: further keywords for `gymnasium.make`, such as `is_slippery=False`.
    """
    if isinstance(env, str):
        env = _made(env, options)
    elif options:
        raise ValueError(
            f"Options such as {next(iter(options))} need an environment's name, not one that is already made."
        )
    core = getattr(env, "unwrapped", env)
    if not hasattr(core, "P") or not hasattr(core, "initial_state_distrib"):
        raise ValueError(f"{core} has no table P. Use a toy-text environment: FrozenLake, CliffWalking or Taxi.")
    if getattr(core, "fickle_passenger", False):
        raise ValueError("Taxi's fickle passenger is not in its table P. Make it with fickle_passenger=False.")
    if horizon is None:
        horizon = require_horizon(getattr(getattr(env, "spec", None), "max_episode_steps", None), core)

    listed = [(s, a, *outcome) for s, row in core.P.items() for a, outcomes in row.items() for outcome in outcomes]
    state, action, probability, target, reward, ends = np.array([entry for entry in listed if entry[2] > 0], float).T
    state, target, ends = state.astype(int), target.astype(int), ends.astype(bool)
    initial = np.asarray(core.initial_state_distrib, float)

    terminal = np.unique(target[ends])
    copied = np.intersect1d(terminal, np.r_[target[~ends], np.flatnonzero(initial)])
    S = len(initial)
    target = np.where(ends & np.isin(target, copied), S + np.searchsorted(copied, target), target)
    transition, paid = tabulate((S + len(copied), int(action.max()) + 1), (state, action, target), probability, reward)
    return from_arrays(
        transition,
        horizon,
        initial=np.pad(initial, (0, len(copied))),
        transition_reward=paid,
        terminal=np.unique(target[ends]),
        state_names=[*map(str, range(S)), *(f"{original} (ended)" for original in copied)],
    )


def _made(name: str, options: dict[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise ValueError('Gymnasium is not installed. Install the gym extra: pip install ".[gym]".') from None
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, TypeError) as error:
        raise ValueError(f"Gymnasium cannot make {name!r}: {error}") from None
