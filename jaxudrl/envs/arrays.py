"""MDPs from arrays in other layouts, from lists of transitions, and from `.npz` files."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxudrl import _checks as checks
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
            xp = checks.namespace(kernel, rewards, paid)
            kernel = xp.where(ends[:, None, None], np.eye(S, dtype=bool)[:, None], kernel)
            if rewards is not None and rewards.shape[-2:] == (S, A):
                rewards = xp.where(ends[:, None], 0, rewards)
            if paid is not None and paid.shape == kernel.shape:
                paid = xp.where(ends[:, None, None], 0, paid)
    return MDP(
        kernel, horizon, rewards, initial, transition_reward=paid, state_names=state_names, action_names=action_names
    )


def _mask(terminal: Table, states: int) -> np.ndarray:
    given = np.atleast_1d(checks.numbers("terminal", terminal))
    if given.dtype == bool:
        checks.shape("terminal, as a mask,", given, S=(states,))
        return given
    numbers = checks.indices("terminal", given, states, "states")
    if len(np.unique(numbers)) < numbers.size:
        raise ValueError("terminal lists a state twice. If it is a mask, make it boolean: terminal.astype(bool).")
    return np.isin(np.arange(states), numbers)


def tabulate(shape: tuple[int, int], place: Any, probability: Any, reward: Any) -> tuple[np.ndarray, np.ndarray]:
    """`[S, A, S']` probabilities and rewards from listed transitions. Repeats add up, at their mean reward."""
    checks.problem_size(*shape)
    transition, paid, lowest = np.zeros((3, *shape, shape[0]))
    place = tuple(np.asarray(index, int) for index in place)
    np.add.at(transition, place, probability)
    # Relative to one of the rewards, so that equal ones stay exact.
    lowest[place] = reward
    np.add.at(paid, place, probability * (reward - lowest[place]))
    return transition, lowest + np.divide(paid, transition, out=paid, where=transition > 0)


def save(mdp: MDP, path: str | os.PathLike[str]) -> None:
    """Write an MDP to a `.npz` file, from which `load` gives it back bit for bit."""
    if Path(path).suffix.lower() != ".npz":
        raise ValueError(f"An MDP is saved as .npz, so {path} needs that ending.")
    fields: dict[str, Any] = {name: np.asarray(x) for name, x in vars(require_mdp(mdp)).items() if x is not None}
    if "transition_reward" in fields:
        del fields["reward"]
    temporary = Path(f"{path}.{os.getpid()}.tmp")  # A failed write must not destroy an earlier file.
    try:
        with temporary.open("wb") as file:
            np.savez_compressed(file, jaxudrl_format=FORMAT, **fields)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def from_npz(path: str | os.PathLike[str], horizon: int | None = None, *, layout: str = "SAS") -> MDP:
    """An MDP from a `.npz` file whose arrays are named after the arguments of `from_arrays`.

    `horizon`, if given, replaces the file's.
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
            fields = dict(file)
    except (ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} must hold plain arrays of numbers or text, and be whole: {error}") from None
    if fields.pop("jaxudrl_format", FORMAT) > FORMAT:
        raise ValueError(f"{path} is from a later release. Upgrade jaxudrl.")
    fields["horizon"] = require_horizon(fields.get("horizon") if horizon is None else horizon, path)
    return from_arrays(**fields, layout=layout)


def require_horizon(horizon: int | None, source: object) -> int:
    """Return the horizon, or say that `source` needs one."""
    if horizon is None:
        raise ValueError(f"{source} does not say how long an episode is. Give a horizon.")
    return horizon
