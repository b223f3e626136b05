"""MDPs from arrays in other layouts, and from `.npz` files."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxudrl import _checks as checks, _tables as tables
from jaxudrl._checks import Real
from jaxudrl._files import replacing
from jaxudrl.mdp import MDP, Table, arguments, require_mdp

FORMAT = 2
_OUTCOMES = ("outcome_probabilities", "outcome_rewards", "outcome_rows")  # A file's names for `reward_outcomes`.
_FIELDS = ["transition", "horizon", "reward", "transition_reward", "initial", "terminal", "available", "discount"]
_FIELDS += ["reward_noise", *_OUTCOMES, "state_names", "action_names"]


def from_arrays(
    transition: Table,
    horizon: int,
    reward: Table | None = None,
    initial: Table | None = None,
    *,
    layout: str = "SAS",
    available: Table | None = None,
    discount: Real = 1.0,
    reward_noise: Real | str | None = None,
    terminal: Table | None = None,
    transition_reward: Table | None = None,
    reward_outcomes: Sequence[Table] | None = None,
    state_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
) -> MDP:
    """An `MDP` from arrays as other tools hold them: action first, sparse, or with -inf for a missing action.

    Any table may be a scipy sparse matrix, or a list of them, as pymdptoolbox takes one for each action.

    Args:
        transition: `[S, A, S']`, or as `layout` says. An axis H in front gives a kernel for each step.
        horizon: the number of steps.
        reward: `[S]`, `[S, A]` or `[H, S, A]`, in either layout. An action that pays -inf is unavailable.
        initial: `[S]` probabilities. Default state 0.
        layout: `"SAS"`, or `"ASS"` for pymdptoolbox's `[A, S, S']`. It is never guessed.
        available: `[S, A]` booleans, in either layout.
        discount: as in `MDP`.
        reward_noise: as in `MDP`.
        terminal: state numbers, or an `[S]` mask of booleans. These states are never left and pay
            nothing, whatever their rows say; entering one pays as usual.
        transition_reward: a reward that depends on the next state, laid out like `transition`.
        reward_outcomes: as in `MDP`, with the state first in either layout.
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
        table = _dense(name, value)
        if actions_first and (table.ndim not in (3, 4) or table.shape[-2] != table.shape[-1]):
            raise ValueError(f'{name} has shape {list(table.shape)}; with layout="ASS" it must be [A, S, S\'].')
        return table.swapaxes(-3, -2) if actions_first else table

    H = checks.whole("horizon", horizon, 1, checks.MAX_HORIZON)
    kernel = tables.kernel_shaped(by_state("transition", transition), H)
    S, A = kernel.shape[-3:-1]
    paid = None if transition_reward is None else by_state("transition_reward", transition_reward)
    rewards = None if reward is None else _dense("reward", reward)
    if rewards is not None and rewards.shape == (S,):
        rewards = rewards[:, None].repeat(A, 1)
    if rewards is not None and actions_first and rewards.shape == (A, S, S):
        raise ValueError("reward has shape [A, S, S']: pass it as transition_reward.")

    exists = np.ones((S, A), bool) if available is None else tables.availability(_dense("available", available), S, A)
    if rewards is not None and rewards.shape[-2:] == (S, A) and not checks.is_traced(rewards):
        exists &= ~np.isneginf(rewards).reshape(-1, S, A).all(0)
    if paid is not None and paid.shape[-3:] == (S, A, S) and not checks.is_traced(paid):
        exists &= ~np.isneginf(paid).reshape(-1, S, A, S).all((0, 3))
    return MDP(
        kernel,
        H,
        rewards,
        None if initial is None else _dense("initial", initial),
        available=exists,
        discount=discount,
        reward_noise=reward_noise,
        terminal=terminal,
        transition_reward=paid,
        reward_outcomes=reward_outcomes,
        state_names=state_names,
        action_names=action_names,
    )


def _dense(name: str, value: Any) -> Any:
    """An array from an array, from a sparse matrix, or from nested sequences of sparse matrices."""
    shape, first = [], value
    while isinstance(first, list | tuple) or (isinstance(first, np.ndarray) and first.dtype == object and first.ndim):
        shape.append(len(first))
        first = first[0] if len(first) else None
    if not hasattr(first, "toarray"):
        is_ragged = isinstance(value, np.ndarray) and value.dtype == object and value.ndim
        return checks.numbers(name, value.tolist() if is_ragged else value)
    checks.size(name, (*shape, *first.shape))
    return checks.numbers(name, [_dense(name, part) for part in value] if shape else value.toarray())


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
    given = arguments(mdp if isinstance(mdp, MDP) else require_mdp(mdp))  # Any precision can be saved.
    given.update(zip(_OUTCOMES, given.pop("reward_outcomes", ()), strict=False))
    fields: dict[str, Any] = {name: np.asarray(value) for name, value in given.items()}
    with replacing(Path(path)) as file:
        np.savez_compressed(file, jaxudrl_format=FORMAT, **fields)


def from_npz(path: str | os.PathLike[str], horizon: int | None = None, *, layout: str = "SAS", **options: Any) -> MDP:
    """An MDP from a `.npz` file whose arrays are named after the arguments of `from_arrays`.

    The parts of `reward_outcomes` are named `outcome_probabilities`, `outcome_rewards` and `outcome_rows`.

    Args:
        path: the file. Nothing in it is unpickled.
        horizon: if given, it replaces the file's. A kernel for each step needs none.
        layout: as in `from_arrays`.
        **options: further keywords for `from_arrays`, such as `discount`. They replace the file's.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()}
    except zipfile.BadZipFile:
        raise ValueError(
            f"{path} is damaged or is no .npz file. Write it with np.savez(path, transition=...)."
        ) from None
    if "transition" not in sizes or sizes.keys() - {*_FIELDS, "jaxudrl_format"}:
        later = " Or it is from a later release: upgrade jaxudrl." if "jaxudrl_format" in sizes else ""
        raise ValueError(
            f"{path} holds {', '.join(sizes)}. It needs transition, and may hold: {', '.join(_FIELDS[1:])}.{later}"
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
    steps = len(fields["transition"]) if np.ndim(fields["transition"]) == 4 else None
    fields["horizon"] = require_horizon(fields.get("horizon", steps) if horizon is None else horizon, path)
    if fields.keys() & set(_OUTCOMES):
        fields["reward_outcomes"] = [fields.pop(name) for name in _OUTCOMES if name in fields]
    return from_arrays(**fields | options, layout=layout)


def _in_working_precision(array: np.ndarray) -> Any:
    """Rounded as it is read, so that a large file is not held in float64 throughout. A scalar stays exact."""
    if array.ndim == 0:
        return array.item()
    with np.errstate(over="ignore"):
        return array.astype(checks.float_type(array), copy=False) if array.dtype.kind == "f" else array


def require_horizon(horizon: int | None, source: object) -> int:
    """Return the horizon, or say that `source` needs one."""
    if horizon is None:
        raise ValueError(f"{source} does not say how long an episode is. Give a horizon.")
    return horizon
