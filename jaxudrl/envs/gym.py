"""MDPs from Gymnasium's toy-text environments, and from others that have a table `P`."""

import inspect
from typing import Any

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl.envs.arrays import from_arrays, require_horizon
from jaxudrl.envs.grid import LAKE_ORDER, lake_map, note_order
from jaxudrl.envs.gym_tables import attribute, from_array, from_lists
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
_STARTS = ("initial_state_distrib", "isd", "initial_state_distribution")


def from_gymnasium(
    env: Any, horizon: int | None = None, *, initial: Any = None, discount: Real = 1.0, **options: Any
) -> MDP:
    """The MDP in an environment's table `P`, with the same numbers for states and actions.

    `P[s][a]` lists `(probability, next_state, reward, terminated)`, and an action without any is unavailable.
    Or `P` is an array `[S, A, S']` or `[A, S, S']`, with the rewards in `R`. It may belong to a wrapper.

    Termination belongs to a transition. A state that is only ever entered that way becomes
    absorbing. One that is also entered without it gets an absorbing copy, numbered after the
    environment's own states.

    The table knows nothing of wrappers, so one that may change rewards, actions, observations or
    termination is refused. Those that only check, record or draw are accepted, as is a time limit.

    Args:
        env: an environment, or a name for `gymnasium.make`.
        horizon: default: the environment's time limit.
        initial: the first state, `{state: probability}` or `[S]` probabilities. Default: the
            environment's `initial_state_distrib` or `isd`.
        discount: as in `MDP`.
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
    wrappers = _wrappers(env, core)
    layers = [*wrappers, core]
    tables = [*(attribute([wrapper], ("P",)) for wrapper in wrappers), getattr(core, "P", None)]
    table = next((table for table in tables if table is not None), None)
    if table is None:
        raise ValueError(f"{core} has no table P. Use a toy-text environment: FrozenLake, CliffWalking or Taxi.")
    if getattr(core, "fickle_passenger", False):
        raise ValueError("Taxi's fickle passenger is not in its table P. Make it with fickle_passenger=False.")
    # A wrapper that only hands an inner table on does not vouch for it.
    owner = max(index for index, other in enumerate(tables) if other is not None and _same(other, table))
    _require_true_to_its_table(layers[owner], layers[:owner], initial is None)
    if horizon is None:
        limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
        limits += [vars(wrapper).get("_max_episode_steps") for wrapper in wrappers]  # The spec shows only the last.
        horizon = require_horizon(min(filter(None, limits), default=None), core)
    if lake := lake_map(core):
        note_order(lake, LAKE_ORDER)
    if initial is None:
        initial = attribute(layers, _STARTS)
    if initial is None:
        raise ValueError(f"{core} has no {' and no '.join(_STARTS[:2])} for its first state. Pass it as initial.")
    read = from_array if getattr(table, "ndim", 0) == 3 and table.dtype != object else from_lists
    return from_arrays(**read(layers[owner], table, initial), horizon=horizon, discount=discount)


def _same(first: Any, second: Any) -> bool:
    try:
        return first is second or bool(np.all(first == second))
    except ValueError:  # Their shapes differ.
        return False


def _wrappers(env: Any, core: Any) -> list[Any]:
    return [] if env is core or env is None else [env, *_wrappers(getattr(env, "env", None), core)]


def _require_true_to_its_table(core: Any, wrappers: list[Any], needs_start: bool) -> None:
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
    if needs_start and any(is_toy_text) and ".toy_text." not in author(core, "reset").__module__:
        raise ValueError(
            f"{type(core).__name__} has a reset of its own. Pass the first state that it gives as initial."
        )


def _made(name: str, options: dict[str, Any]) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise ValueError('Gymnasium is not installed. Install the gym extra: pip install ".[gym]".') from None
    for key in (key for key, value in options.items() if checks.is_traced(value)):
        raise ValueError(f"Gymnasium needs a concrete {key}. In a sweep, give its axis as a dict {{label: value}}.")
    try:
        env = gymnasium.make(name, **options)
    except (gymnasium.error.Error, TypeError, LookupError, AssertionError) as error:
        raise ValueError(f"Gymnasium cannot make {name!r}: {type(error).__name__}: {error}") from None
    for maker in (gymnasium.make, type(env.unwrapped)):
        for key, parameter in inspect.signature(maker).parameters.items():
            is_flag = isinstance(parameter.default, bool) or str(parameter.annotation).startswith("bool")
            if is_flag and options.get(key) is not None:
                checks.flag(key, options[key])
    return env
