"""An environment's table `P`, in its usual forms, as the arguments of `from_arrays`."""

import inspect
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl.envs.listing import Lines, tabulate, with_endings


def attribute(layers: list[Any], names: tuple[str, ...]) -> Any:
    """The outermost of these attributes that holds a value. What a wrapper only forwards is not its own."""
    own = (getattr(x, name) for x in layers for name in names if inspect.getattr_static(x, name, None) is not None)
    return next((value for value in own if not callable(value)), None)


def _items(table: Any) -> Any:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _numbered(keys: Any) -> dict[Any, int]:
    """Whole numbers from 0 keep their values. Other keys, such as tuples, are numbered in order of appearance."""
    distinct = list(dict.fromkeys(keys))
    if all(isinstance(key, numbers.Real) and float(key) >= 0 and float(key).is_integer() for key in distinct):
        distinct = list(range(checks.whole("The largest number in P", int(max(distinct)), 0, checks.MAX_STATES) + 1))
    return {key: number for number, key in enumerate(distinct)}


def _start(initial: Any, states: dict[Any, int], rows: list[int]) -> np.ndarray:
    """`[S]` probabilities from a state, a dict, or the probabilities of all states or of those that are P's `rows`."""
    if not isinstance(initial, Mapping) and np.ndim(initial) and not (isinstance(initial, tuple) and initial in states):
        start = checks.numbers("initial", initial)
        if start.shape not in ((len(rows),), (len(states),)):
            raise ValueError(f"initial has shape {list(start.shape)}; P has {len(rows)} states.")
        return start if len(start) == len(states) else np.bincount(rows, start, len(states))
    shares = (
        initial if isinstance(initial, Mapping) else {initial if np.ndim(initial) else np.asarray(initial).item(): 1}
    )
    by_name, start = {str(key): number for key, number in states.items()}, np.zeros(len(states))
    for state, share in shares.items():
        if (number := states.get(state, by_name.get(state))) is None:
            raise ValueError(f"initial names the state {state!r}, which is not in P.")
        start[number] = share
    return start


def _terminal(env: Any, names: tuple[str, ...]) -> list[Any] | None:
    """The states or the mask under one of these names. A lone `terminal` is the present episode's flag."""
    found = attribute([env], names)
    if found is None or isinstance(found, bool | np.bool_):
        return None
    return list(found) if np.iterable(found) else [found] if hasattr(env, "terminal_states") else None


def from_lists(env: Any, table: Any, initial: Any) -> dict[str, Any]:
    """The arguments of `from_arrays` for `P[s][a] = [(probability, next_state, reward, terminated), ...]`."""
    try:
        listed = [(s, a, *x) for s, row in _items(table) for a, outcomes in _items(row) for x in outcomes if x[0] != 0]
        state, action, probability, target, reward, *flags = zip(*listed, strict=True)
        probability, reward, ends = np.array([probability, reward, flags[0] if flags else [0] * len(state)], float)
        states = _numbered([*(s for s, _ in _items(table)), *target])
        actions = _numbered(a for _, row in _items(table) for a, _ in _items(row))
    except (TypeError, ValueError, IndexError, KeyError) as error:
        raise ValueError(
            f"The table P of {env} must list (probability, next_state, reward, terminated) in P[s][a], or be an "
            f"array [S, A, S']; for other arrays there is from_arrays. Reading it gave: {error}"
        ) from None
    checks.entries("The probability in P's entry ", probability, probability > 0, "it cannot be negative")
    checks.entries("terminated in P's entry ", ends, (ends == 0) | (ends == 1), "it must be True or False")
    source, after = (np.array([states[key] for key in keys]) for keys in (state, target))
    keys = {states[s] for s, _ in _items(table)}
    start = _start(initial, states, sorted(keys))
    names, after = with_endings(list(map(str, states)), after, ends > 0, np.flatnonzero(start))
    lines, shape = (
        Lines(source, np.array([actions[a] for a in action]), after, probability, reward),
        (len(names), len(actions)),
    )
    available, ended = lines.totals(shape) > 0, np.isin(np.arange(len(names)), after[ends > 0])
    if (terminal := _terminal(env, ("terminal_states",))) is not None:
        is_mask = all(isinstance(x, bool | np.bool_) for x in terminal)
        named = np.flatnonzero(terminal) if is_mask else terminal
        if unknown := [x for x in named if x not in states]:
            raise ValueError(f"terminal_states names the state {unknown[0]!r}, which is not in P.")
        ended[[states[x] for x in named]] = True
    if missing := [s for s in after[(ends == 0) & ~ended[source]] if s not in keys and not ended[s]]:
        raise ValueError(f"P leads to the state {names[missing[0]]} without ending the episode, but has no row for it.")
    return tabulate(lines, shape) | {
        "initial": np.pad(start, (0, len(names) - len(start))),
        "available": available,
        "terminal": ended | ~available.any(1),
        "state_names": names,
        "action_names": None if list(actions) == list(range(len(actions))) else list(map(str, actions)),
    }


def from_array(env: Any, table: Any, initial: Any) -> dict[str, Any]:
    """The arguments of `from_arrays` for an array of probabilities."""
    reward, S = attribute([env], ("R", "rewards", "reward")), table.shape[-1]
    if reward is None or np.ndim(reward) == 0 or (table.shape == (S, S, S) and S > 1):
        problem = "no array R of rewards" if reward is None or np.ndim(reward) == 0 else "as many actions as states"
        raise ValueError(
            f"{env} has an array P, but {problem}, which leaves its meaning open. "
            'Use from_arrays(env.P, horizon, reward, initial, layout="SAS" or "ASS").'
        )
    terminal = _terminal(env, ("terminal_states", "terminal"))
    if callable(getattr(env, "is_terminal", None)):
        terminal = [state for state in range(S) if env.is_terminal(state)]
    return {
        "transition": table,
        "transition_reward" if np.ndim(reward) == 3 else "reward": reward,
        "initial": _start(initial, {state: state for state in range(S)}, list(range(S))),
        "layout": "SAS" if len(table) == S else "ASS",
        "terminal": terminal,
    }
