"""Reading trajectories in the user's own terms, and numbering their states as a task does."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl._tables import ended_name
from jaxudrl.commands import Origin
from jaxudrl.envs import sheets
from jaxudrl.sampling import Trajectories

_COLUMNS = ("episode", "state", "action", "reward", "next_state", "goal", "done", "terminated", "truncated")
_OFF_GRID = 1e-6  # Of a reward: what storing it in float32 can cause, and a little more.


class Log(NamedTuple):
    """B episodes of T steps in all, one after the other."""

    states: np.ndarray  # [T + B]; or [T], if the episodes' last states were not given.
    actions: np.ndarray  # [T]
    rewards: np.ndarray | None  # [T]
    goals: np.ndarray | None  # [B]
    lengths: np.ndarray  # [B]
    done: np.ndarray | None = None  # [T]: whether each step ended its episode.

    @property
    def has_last_states(self) -> bool:
        return len(self.states) > len(self.actions)

    def place(self, name: str, index: Any, with_last: bool = False) -> str:
        """An entry of a flat column as `name[episode][step]`."""
        ends = np.cumsum(self.lengths + with_last)
        episode = np.searchsorted(ends, index, "right")
        return f"{name}[{episode}][{index - (ends[episode - 1] if episode else 0)}]"

    def last_places(self) -> np.ndarray:
        """Where the last states stand among all."""
        return np.cumsum(self.lengths + 1) - 1

    def times(self) -> np.ndarray:
        """The step of each state, last ones included."""
        places = self.last_places()
        return np.arange(places[-1] + 1) - np.repeat(places - self.lengths, self.lengths + 1)


def is_table(data: Any) -> bool:
    """Whether it is a data frame or a dict of columns."""
    return isinstance(data, Mapping) or hasattr(data, "columns")


def from_sequences(states: Any, actions: Any, rewards: Any, goals: Any) -> Log:
    """A log of one sequence per episode. The states may all include the last one, or all leave it out."""
    if actions is None or len(actions) != len(states) or not len(states):
        raise ValueError("Give as many sequences of actions as of states, and at least one of each.")
    (visited, sizes), (taken, lengths) = _joined("states", states), _joined("actions", actions)
    if (sizes != lengths).any() and (sizes != lengths + 1).any():
        number = np.argmax(sizes != lengths + 1)
        raise ValueError(
            f"Trajectory {number} has {sizes[number]} states and {lengths[number]} actions. "
            "The states include the last one, so they are one more."
        )
    if rewards is not None:
        rewards, counts = _joined("rewards", rewards)
        if not np.array_equal(counts, lengths):
            raise ValueError("Give one sequence of rewards per trajectory, with one reward for each action.")
    if goals is not None:
        goals = checks.numbers("goals", goals)
        checks.shape("goals, one per trajectory,", goals, B=lengths.shape)
    return Log(visited, taken, rewards, goals, lengths)


def from_table(data: Any) -> Log:
    """A log of one row per step. Episodes are numbered in the order of their first rows."""
    import pandas as pd

    table = pd.DataFrame({name: data[name] for name in getattr(data, "columns", data)}, copy=False)
    if not {"episode", "state", "action"} <= set(table.columns) or table.empty:
        raise ValueError(
            f"The table has {len(table)} rows and the columns {list(table.columns)}. It needs episode, state and "
            "action, and may have reward, next_state, done, step and goal. Rename yours with table.rename(columns=...)."
        )
    headings = sheets.log_headings(list(map(str, table.columns)))
    for name, known in {"step": ["step"], "done": ["terminated", "done"], "truncated": ["truncated"]}.items():
        if name in headings and set(known).isdisjoint(table.columns):
            raise ValueError(
                f"The column {headings[name][0]!r} would not be read. If it means {name}, call it that; else drop it."
            )
    episodes = pd.factorize(table["episode"])[0]
    if (episodes < 0).any():
        raise ValueError(f"Row {np.argmin(episodes)} of the table has no episode.")
    steps = checks.finite("The column step", table["step"].to_numpy(), float) if "step" in table else None
    order = np.argsort(episodes, kind="stable") if steps is None else np.lexsort((steps, episodes))
    in_order = (order[1:] > order[:-1]).all()  # As most logs are, which spares a copy of each column.
    columns = {name: table[name].to_numpy()[slice(None) if in_order else order] for name in _COLUMNS if name in table}
    sizes = np.bincount(episodes)
    ends = np.cumsum(sizes) - 1
    inside = np.delete(np.arange(len(table)), ends)

    def require(holds: np.ndarray, fault: str) -> None:
        if not holds.all():
            raise ValueError(f"In episode {columns['episode'][inside[np.argmin(holds)]]}, {fault}.")

    if steps is not None:
        require(np.diff(steps[order])[inside] == 1, "a step is missing or comes twice")
    states, acts = columns["state"], ~pd.isna(columns["action"])
    require(acts[inside], "a row before the last has no action")
    if acts[ends].any() and not acts[ends].all():
        raise ValueError("Either every episode ends in a row without an action, for its last state, or none does.")
    if "next_state" in columns:
        require(columns["next_state"][inside] == states[inside + 1], "a next_state is not the state of the next row")
        if acts.all():
            states = np.concatenate([states, columns["next_state"][ends]])
            states = states[np.insert(np.arange(len(table)), ends + 1, len(table) + np.arange(len(ends)))]
    rewards = columns["reward"][acts] if "reward" in columns else None
    goals = columns["goal"][ends + 1 - sizes] if "goal" in columns else None
    return Log(states, columns["action"][acts], rewards, goals, sizes - ~acts[ends], _done(columns, acts))


def _done(columns: dict[str, np.ndarray], acts: np.ndarray) -> np.ndarray | None:
    """Which steps ended their episodes, as `from_log` reads it."""
    if not (heading := next((name for name in ("terminated", "done") if name in columns), None)):
        return None
    flags = np.array([columns.get(name, ~acts)[acts] for name in (heading, "truncated")])
    if not np.isin(flags, (0, 1)).all():
        raise ValueError(f"The columns {heading} and truncated must hold True and False, or 1 and 0.")
    done, truncated = flags == 1
    return done & ~sheets.cut_off(heading, done, truncated)


def with_endings(log: Log, names: Sequence[str] | None) -> Log:
    """A step that is done enters its next state's terminal copy, if the MDP has one."""
    if log.done is None or names is None:
        return log
    numbers, states = {name: number for number, name in enumerate(names)}, log.states.copy()
    copies = np.array([numbers.get(ended_name(name), number) for name, number in numbers.items()])
    entered = np.flatnonzero(log.times() > 0)[log.done]
    states[entered] = np.where(states[entered] < 0, -1, copies[states[entered]])
    return log._replace(states=states)


def as_numbers(log: Log, column: str, count: int, names: Sequence[str] | None, may_be_names: bool) -> np.ndarray:
    """The `states` or `actions` as numbers. Text is looked up in `names`."""
    values, with_last = getattr(log, column), column == "states" and log.has_last_states
    if values.dtype.kind in "OU":
        import pandas as pd

        codes, labels = pd.factorize(values, use_na_sentinel=False)
        if any(isinstance(label, str) for label in labels):
            known = {name: number for number, name in enumerate(names or ())}
            numbers = np.array([known.get(label, -1) for label in labels])[codes]
            if (numbers < 0).any():
                first = np.argmin(numbers)
                raise ValueError(
                    f"{log.place(column, first, with_last)} is '{values[first]}', which is none of the MDP's "
                    f"{column[:-1]}_names. Give it those names, or give the {column} as numbers."
                )
            return numbers
        values = np.array(labels.tolist())[codes]
    if may_be_names and any(name.isdigit() and name != str(number) for number, name in enumerate(names or ())):
        raise ValueError(
            f"The MDP's {column} are named by numbers that are not their positions, so the table's could be either. "
            "For names, make the columns text with astype(str), next_state too. "
            'For positions, pass numbering="original".'
        )
    values = checks.numbers(column, values)
    valid = (values >= 0) & (values < count) & (values.dtype.kind != "f" or values % 1 == 0)
    if not valid.all():
        checks.indices(log.place(column, np.argmin(valid), with_last), values[np.argmin(valid)], count, column)
    return values.astype(np.int32)


def in_ticks(log: Log, column: str, unit: float) -> np.ndarray:
    """The `rewards`, or the commanded returns in `goals`, in whole units."""
    values = getattr(log, column)
    amounts = checks.numbers(column, values.tolist() if values.dtype == object else values).astype(np.float64)
    ticks = np.round(amounts / unit).clip(-(2.0**53), 2.0**53)
    on_grid = abs(ticks * unit - amounts) <= _OFF_GRID * np.maximum(abs(ticks), 1) * unit
    if not on_grid.all():
        first = np.argmin(on_grid)
        place = log.place(column, first) if column == "rewards" else f"{column}[{first}]"
        raise ValueError(f"{place} is {amounts[first]:.7g}; the task's rewards are multiples of {unit:g}.")
    return ticks.astype(np.int64)


def continued(log: Log, ended: np.ndarray, horizon: int, idle: np.ndarray) -> Log:
    """Episodes that stop early in an `ended` state stay there, unpaid, until the horizon, taking its `idle` action."""
    places = log.last_places()
    last = log.states[places]
    extra = np.maximum(horizon - log.lengths, 0) * ended[last]
    if log.done is not None:
        goes_on = log.done[np.cumsum(log.lengths) - 1] & ~ended[last] & (log.lengths > 0) & (log.lengths < horizon)
        if goes_on.any():
            raise ValueError(
                f"Trajectory {goes_on.argmax()} is done before the horizon, but its state is not terminal in the MDP. "
                "Make it terminal; or drop that column, if the episode was only cut off."
            )
    if not extra.any():
        return log
    stays, after_steps = np.repeat(last, extra), np.repeat(np.cumsum(log.lengths), extra)
    return Log(
        np.insert(log.states, np.repeat(places, extra), stays),
        np.insert(log.actions, after_steps, idle[stays]),
        None if log.rewards is None else np.insert(log.rewards, after_steps, 0),
        log.goals,
        log.lengths + extra,
    )


def task_states(log: Log, origin: Origin) -> np.ndarray:
    """The task's state at each of the original states. Rewards are in ticks, and -1 is an unknown last state."""
    import pandas as pd

    states = log.states if origin.base is None else task_states(log, origin.base)
    nodes, times, places = np.array(origin.states), log.times(), log.last_places()
    if origin.unit is None:
        keys = [np.where(times >= lag, np.roll(states, lag), -1) for lag in reversed(range(nodes.shape[1]))]
    else:
        assert log.rewards is not None
        sums = np.zeros(len(states), np.int64)
        sums[times > 0] = log.rewards
        sums = sums.cumsum()
        keys = [states, sums - np.repeat(sums[places - log.lengths], log.lengths + 1)]
    found = pd.MultiIndex.from_arrays(nodes.T).get_indexer(pd.MultiIndex.from_arrays(keys))
    if (unknown := states < 0).any():  # Only its goal is used, so any state of that return will do.
        levels, examples = np.unique(nodes[:, 1], return_index=True)
        found[unknown] = np.append(examples, -1)[pd.Index(levels).get_indexer(keys[1][unknown])]
    possible = (found >= 0) & (found < origin.acting)
    possible[places] = found[places] >= 0
    if not possible.all():
        first = np.argmin(possible)
        how = "after those states" if origin.unit is None else f"with {keys[1][first] * origin.unit:g} gathered"
        raise ValueError(
            f"The task's MDP cannot get to {log.place('states', first, True)} {how}, within its horizon. "
            "Check its first states, transitions, rewards and horizon against the data."
        )
    return found


def batches(log: Log) -> Iterator[Trajectories]:
    """Episodes of like length together, so that their tables are at least half full."""
    first_states, first_actions = log.last_places() - log.lengths, np.cumsum(log.lengths) - log.lengths
    goals = np.zeros(len(log.lengths), np.int32) if log.goals is None else log.goals
    groups = np.frexp(log.lengths - 1)[1]
    for group in np.unique(groups[log.lengths > 0]):
        chosen = np.flatnonzero((groups == group) & (log.lengths > 0))
        steps = np.arange(log.lengths[chosen].max() + 1)
        states = log.states.take(first_states[chosen, None] + steps, mode="clip")
        actions = log.actions.take(first_actions[chosen, None] + steps[:-1], mode="clip")
        yield Trajectories(*map(checks.constant, (states, actions, log.lengths[chosen], goals[chosen])))


def _joined(name: str, episodes: Any) -> tuple[np.ndarray, np.ndarray]:
    """All episodes' entries in one array, and how many each has."""
    if checks.is_traced(episodes if hasattr(episodes, "ndim") else episodes[0]):
        raise ValueError(f"{name} cannot be traced. Under jit, pass ju.sampling.Trajectories.")
    if getattr(episodes, "ndim", 0) == 2:
        return np.asarray(episodes).ravel(), np.full(len(episodes), episodes.shape[1])
    parts = [np.asarray(episode) for episode in episodes]
    for number, part in enumerate(parts):
        if part.ndim != 1:
            raise ValueError(f"{name}[{number}] has shape {list(part.shape)}; each trajectory must be a sequence.")
    return np.concatenate([part for part in parts if part.size] or [np.zeros(0)]), np.array(
        [part.size for part in parts]
    )
