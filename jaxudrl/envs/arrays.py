"""MDPs from arrays in other layouts, and from `.npz` files."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl._files import replacing
from jaxudrl.mdp import MDP, Table, require_mdp

FORMAT = 1
_FIELDS = ("transition", "horizon", "reward", "transition_reward", "initial", "terminal", "state_names", "action_names")


def from_arrays(
    transition: Table,
    horizon: int,
    reward: Table | None = None,
    initial: Table | None = None,
    *,
    layout: str = "SAS",
    transition_reward: Table | None = None,
    terminal: Table | None = None,
    state_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
) -> MDP:
    """An `MDP` with terminal states, or from arrays whose first axis is the action.

    Args:
        transition: `[S, A, S']`, or as `layout` says.
        horizon: the number of steps.
        reward: `[S]`, `[S, A]` or `[H, S, A]`, in either layout.
        initial: `[S]` probabilities. Default state 0.
        layout: `"SAS"`, or `"ASS"` for pymdptoolbox's `[A, S, S']`. It is never guessed.
        transition_reward: a reward that depends on the next state, laid out like `transition`.
        terminal: state numbers, or an `[S]` mask of booleans. These states are never left and pay
            nothing, whatever their rows say; entering one pays as usual.
        state_names: one label per state.
        action_names: one label per action.

    Example:
        ```python
        coin = ju.envs.from_arrays([[[0.5, 0.5]], [[0, 0]]], horizon=3, reward=[1, 0], terminal=[1])
        print(ju.dp.solve(coin).values[0, 0])  # 1.75
        ```
    """
    actions_first = checks.choice("layout", layout, ("SAS", "ASS")) == "ASS"

    def by_state(name: str, value: Table) -> Any:
        table = checks.numbers(name, value)
        if actions_first and (table.ndim != 3 or table.shape[1] != table.shape[2]):
            raise ValueError(f'{name} has shape {list(table.shape)}; with layout="ASS" it must be [A, S, S\'].')
        return table.swapaxes(0, 1) if actions_first else table

    kernel = by_state("transition", transition)
    paid = None if transition_reward is None else by_state("transition_reward", transition_reward)
    rewards = None if reward is None else checks.numbers("reward", reward)
    if kernel.ndim == 3 and kernel.shape[0] == kernel.shape[2]:  # Otherwise MDP says what is wrong.
        S, A, _ = kernel.shape
        checks.problem_size(S, A)
        if rewards is not None and rewards.shape == (S,):
            rewards = rewards[:, None].repeat(A, 1)
        if rewards is not None and actions_first and rewards.shape == (A, S, S):
            raise ValueError("reward has shape [A, S, S']: pass it as transition_reward.")
        if terminal is not None:
            ends = _mask(terminal, S)
            dtype = checks.float_type(kernel)
            kernel = _with_rows(kernel, ends, np.eye(S, dtype=bool)[:, None], dtype)
            if rewards is not None and rewards.shape[-2:] == (S, A):
                rewards = checks.namespace(rewards).where(ends[:, None], 0, rewards)
            if paid is not None and paid.shape == kernel.shape:
                paid = _with_rows(paid, ends, False, dtype)
    return MDP(
        kernel, horizon, rewards, initial, transition_reward=paid, state_names=state_names, action_names=action_names
    )


def _with_rows(table: Any, states: np.ndarray, rows: Any, dtype: np.dtype) -> Any:
    """A copy of an `[S, A, S']` table with other rows for these states."""
    with np.errstate(over="ignore"):  # MDP names an entry that is too large.
        return checks.namespace(table).where(states[:, None, None], rows, table.astype(dtype))


def _mask(terminal: Table, states: int) -> np.ndarray:
    if checks.is_traced(terminal):
        raise ValueError("terminal cannot be traced. Give it as a list or a NumPy array.")
    given = np.atleast_1d(checks.numbers("terminal", terminal))
    if given.dtype == bool:
        checks.shape("terminal, as a mask,", given, S=(states,))
        return given
    numbers = checks.indices("terminal", given, states, "states")
    if len(np.unique(numbers)) < numbers.size:
        raise ValueError("terminal lists a state twice. If it is a mask, make it boolean: terminal.astype(bool).")
    return np.isin(np.arange(states), numbers)


def save(mdp: MDP, path: str | os.PathLike[str]) -> None:
    """Write an MDP to a `.npz` file, from which `load` gives it back bit for bit.

    Args:
        mdp: what to write.
        path: it must end in `.npz`. If the write fails, an earlier file stays as it was.

    Example:
        ```python
        ju.envs.save(ju.envs.river_swim(), "river.npz")
        print(ju.envs.load("river.npz"))
        ```
    """
    if Path(path).suffix.lower() != ".npz":
        raise ValueError(f"An MDP is saved as .npz, so {path} needs that ending.")
    given = vars(mdp if isinstance(mdp, MDP) else require_mdp(mdp))  # Any precision can be saved.
    fields: dict[str, Any] = {name: np.asarray(x) for name, x in given.items() if x is not None}
    if "transition_reward" in fields:
        del fields["reward"]
    with replacing(Path(path)) as file:
        np.savez_compressed(file, jaxudrl_format=FORMAT, **fields)


def from_npz(path: str | os.PathLike[str], horizon: int | None = None, *, layout: str = "SAS") -> MDP:
    """An MDP from a `.npz` file whose arrays are named after the arguments of `from_arrays`.

    Args:
        path: the file. Nothing in it is unpickled.
        horizon: if given, it replaces the file's.
        layout: as in `from_arrays`.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()}
    except zipfile.BadZipFile:
        raise ValueError(
            f"{path} is damaged or is no .npz file. Write it with np.savez(path, transition=...)."
        ) from None
    if "transition" not in sizes or sizes.keys() - {*_FIELDS, "jaxudrl_format"}:
        raise ValueError(
            f"{path} holds {', '.join(sizes)}. It needs transition, and may hold: {', '.join(_FIELDS[1:])}."
        )
    if max(sizes.values()) > 8 * checks.MAX_ENTRIES + 1024:
        raise ValueError(
            f"{max(sizes, key=sizes.__getitem__)} in {path} has more than {checks.MAX_ENTRIES:,} entries, the limit."
        )
    try:
        with np.load(path, allow_pickle=False) as file:
            fields: dict[str, Any] = {name: _in_working_precision(file[name]) for name in file}
    except (ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} must hold plain arrays of numbers or text, and be whole: {error}") from None
    if fields.pop("jaxudrl_format", FORMAT) > FORMAT:
        raise ValueError(f"{path} is from a later release. Upgrade jaxudrl.")
    fields["horizon"] = require_horizon(fields.get("horizon") if horizon is None else horizon, path)
    return from_arrays(**fields, layout=layout)


def _in_working_precision(array: np.ndarray) -> np.ndarray:
    """Rounded as it is read, so that a large file is not held in float64 throughout."""
    with np.errstate(over="ignore"):
        return array.astype(checks.float_type(array), copy=False) if array.dtype.kind == "f" else array


def require_horizon(horizon: int | None, source: object) -> int:
    """Return the horizon, or say that `source` needs one."""
    if horizon is None:
        raise ValueError(f"{source} does not say how long an episode is. Give a horizon.")
    return horizon
