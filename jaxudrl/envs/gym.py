"""MDPs from Gymnasium's toy-text environments."""

import inspect
from typing import Any

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl.envs.arrays import from_arrays, require_horizon
from jaxudrl.envs.grid import LAKE_ORDER, lake_map, note_order
from jaxudrl.envs.kernels import tabulate, with_endings
from jaxudrl.mdp import MDP

# Gymnasium's wrappers that check, record, draw or cut short, and change no transition.
_ONLOOKERS = {
    "AddWhiteNoise",
    "HumanRendering",
    "ObstructView",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
    "Wrapper",
}


def from_gymnasium(env: Any, horizon: int | None = None, **options: Any) -> MDP:
    """The MDP in an environment's table `P`, with the same numbers for states and actions.

    Termination belongs to a transition. A state that is only ever entered that way becomes
    absorbing. One that is also entered without it gets an absorbing copy, numbered after the
    environment's own states.

    The table knows nothing of wrappers, so one that may change rewards, actions, observations or
    termination is refused. Those that only check, record or draw are accepted, as is a time limit.

    Args:
        env: an environment, or a name for `gymnasium.make`.
        horizon: default: the environment's time limit.
        **options: further keywords for `gymnasium.make`, such as `is_slippery=False`.

    Example:
        ```python
        lake = ju.envs.from_gymnasium("FrozenLake-v1")
        print(ju.dp.solve(lake).values[0] @ lake.initial)  # 0.74419
        ```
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
    wrappers = _wrappers(env, core)
    _require_true_to_its_table(core, wrappers)
    if horizon is None:
        limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
        limits += [vars(wrapper).get("_max_episode_steps") for wrapper in wrappers]  # The spec shows only the last.
        horizon = require_horizon(min(filter(None, limits), default=None), core)
    if lake := lake_map(core):
        note_order(lake, LAKE_ORDER)

    listed = [(s, a, *outcome) for s, row in core.P.items() for a, outcomes in row.items() for outcome in outcomes]
    state, action, probability, target, reward, ends = np.array([entry for entry in listed if entry[2] > 0], float).T
    state, action, target, ends = state.astype(int), action.astype(int), target.astype(int), ends.astype(bool)
    initial = np.asarray(core.initial_state_distrib, float)
    names, target = with_endings(list(map(str, range(len(initial)))), target, ends, np.flatnonzero(initial))
    transition, paid = tabulate((len(names), int(action.max()) + 1), (state, action, target), probability, reward)
    return from_arrays(
        transition,
        horizon,
        initial=np.pad(initial, (0, len(names) - len(initial))),
        transition_reward=paid,
        terminal=np.unique(target[ends]),
        state_names=names,
    )


def _wrappers(env: Any, core: Any) -> list[Any]:
    return [] if env is core or env is None else [env, *_wrappers(getattr(env, "env", None), core)]


def _require_true_to_its_table(core: Any, wrappers: list[Any]) -> None:
    """Refuse code that stands between the table and the agent."""

    def author(layer: Any, method: str) -> type:
        return next((kind for kind in type(layer).__mro__ if method in vars(kind)), type(layer))

    for wrapper in wrappers:
        authors = {author(wrapper, "step"), author(wrapper, "reset")}
        if not all(kind.__name__ in _ONLOOKERS and kind.__module__.startswith("gym") for kind in authors):
            raise ValueError(
                f"The wrapper {type(wrapper).__name__} may change rewards, actions, observations or termination, and "
                "the table P does not show that. Pass env.unwrapped with a horizon, and make the change in its P."
            )
    is_toy_text = [".toy_text." in kind.__module__ for kind in type(core).__mro__]
    if any(is_toy_text) and ".toy_text." not in author(core, "step").__module__:
        raise ValueError(
            f"{type(core).__name__} has a step of its own, which the table P does not show. "
            "Pass Gymnasium's own environment, and make the change in its P."
        )


def _made(name: str, options: dict[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise ValueError('Gymnasium is not installed. Install the gym extra: pip install ".[gym]".') from None
    try:
        env = gymnasium.make(name, **options)
    except (gymnasium.error.Error, TypeError) as error:
        raise ValueError(f"Gymnasium cannot make {name!r}: {error}") from None
    for maker in (gymnasium.make, type(env.unwrapped)):
        for key, parameter in inspect.signature(maker).parameters.items():
            is_flag = isinstance(parameter.default, bool) or str(parameter.annotation).startswith("bool")
            if is_flag and options.get(key) is not None:
                checks.flag(key, options[key])
    return env
