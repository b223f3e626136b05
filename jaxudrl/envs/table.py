"""MDPs from a CSV file with one transition per line."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl.envs.arrays import from_arrays
from jaxudrl.envs.kernels import tabulate, with_endings
from jaxudrl.mdp import MDP

_COLUMNS = {"state": "state", "action": "action", "nextstate": "next_state", "probability": "probability"}
_HEADINGS = _COLUMNS | {"prob": "probability", "reward": "reward", "rewards": "reward"}
_HEADINGS |= dict.fromkeys(["done", "dones", "isdone", "terminated", "isterminated", "termination"], "done")
_TRUE, _FALSE = ("true", "yes", "t", "y", "1", "1.0", "1,0"), ("false", "no", "f", "n", "0", "0.0", "0,0", "")
# Headings that would change the MDP: the cells under which they would not, and what to do in their place.
_NOT_READ = {
    r"[ht]|(time)?step(index|number)?s?|time|stage|period|epoch|horizon": (
        (),
        "Transitions are the same at every step",
    ),
    r"gamma|discount(factor|rate)?s?": (("1", "1.0", "1,0"), "There is no discount"),
    r"(is)?(next(state)?)?(is)?(terminal|absorbing|final)(state)?s?|(episode)?(end|ends|ended|finished)|gameover": (
        _FALSE,
        "Call it done if it says that the line's transition ends the episode; pass terminal states as terminal",
    ),
    r"(is)?truncat(ed|ion)": (_FALSE, "Episodes are cut short by the horizon alone"),
    r"(is)?(initial|start)(state)?(prob|probability)?": (_FALSE, "Pass the first state as initial"),
    r"(is)?(available|allowed|legal|valid|feasible)": (_TRUE, "Every state has every action"),
    r"costs?|penalty|reward(\d+|sd|std|stdev|stddev|var|variance|noise)": (_FALSE, "Only the column reward is paid"),
}
_HEADER_WITHIN = 20  # Lines; titles and notes may stand above it.

Row = dict[str, str]


def from_csv(
    path: str | os.PathLike[str],
    horizon: int,
    initial: str | Mapping[str, float] | None = None,
    terminal: Sequence[str] = (),
    *,
    decimal: str | None = None,
) -> MDP:
    """An MDP from UTF-8 lines of `state`, `action`, `next_state`, `probability` and, optionally, `reward`.

    A header names the columns, in any order and letter case. Commas, semicolons, tabs or bars
    separate them. States and actions are text, and are numbered in order of appearance, or by value if
    all are whole numbers. Every state that is not terminal needs every action.

    A column `done` or `terminated` marks the transitions that end the episode, as in `from_gymnasium`.
    One that would change the MDP in another way, such as `step` or `discount`, is refused.

    Args:
        path: the file.
        horizon: the number of steps.
        initial: a state's name, or `{name: probability}`. Default: the state named 0 if all names are
            whole numbers, or else the first. It must be given if that state is terminal.
        terminal: names of states that end the episode. They need no lines of their own.
        decimal: `"."` or `","`. It is needed only if the numbers could be read either way.

    Example:
        ```python
        with open("coin.csv", "w") as file:
            print("state,action,next_state,probability,reward,done", file=file)
            print("play,toss,play,1/2,0,false", file=file)
            print("play,toss,won,1/2,1,true", file=file)
        print(ju.dp.solve(ju.envs.from_csv("coin.csv", horizon=3)).values[0, 0])  # 0.875
        ```
    """
    rows, comma_separated = _read(Path(path))
    probability, reward = _numbers(rows, path, decimal or ("." if comma_separated else None))
    states = _numbered([row[column] for column in ("state", "next_state") for row in rows.values()])
    actions = _numbered(row["action"] for row in rows.values())
    state, action, target = (
        np.array([names[row[column]] for row in rows.values()])
        for column, names in zip(_COLUMNS.values(), (states, actions, states), strict=False)
    )

    def state_number(argument: str, name: str) -> int:
        return states[checks.choice(f"{argument} state", _clean(str(name)), states)]

    ends = [state_number("terminal", name) for name in ([terminal] if isinstance(terminal, str) else terminal)]
    done = _done(rows, path) | np.isin(target, ends)
    if initial is None:
        active = state[(probability > 0) & ((target != state) | (reward != 0))]
        initial = _first_state(states, {*range(len(states))} - {*active} | {*ends}, path)
    shares = initial if isinstance(initial, Mapping) else {initial: 1}
    start = np.zeros(len(states))
    for name, share in shares.items():
        start[state_number("initial", name)] = share

    names, target = with_endings(list(states), target, done, np.setdiff1d(np.flatnonzero(start), ends))
    ends = np.union1d(ends, target[done]).astype(int).tolist()
    transition, paid = tabulate((len(names), len(actions)), (state, action, target), probability, reward)
    _require_complete(transition, names, list(actions), ends, path)
    return from_arrays(
        transition,
        horizon,
        initial=np.pad(start, (0, len(names) - len(states))),
        transition_reward=paid,
        terminal=np.array(ends, int),
        state_names=names,
        action_names=list(actions),
    )


def _first_state(states: dict[str, int], inert: set[int], path: object) -> str:
    name = "0" if "0" in states and _are_whole(states) else next(iter(states))
    if states[name] in inert and len(states) > 1:
        raise ValueError(
            f"{path}: episodes would start in state {name!r}, which is never left and pays nothing. "
            "Name the first state as initial."
        )
    return name


def _done(rows: dict[int, Row], path: object) -> np.ndarray:
    """Whether each line ends the episode."""
    for line, row in rows.items():
        if row.get("done", "").lower() not in _TRUE + _FALSE:
            raise ValueError(f"{path}, line {line}: done is {row['done']!r}; it must be true or false, or 1 or 0.")
    return np.array([row.get("done", "").lower() in _TRUE for row in rows.values()])


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower()


def _clean(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def _read(path: Path) -> tuple[dict[int, Row], bool]:
    """The rows under the header by line number, and whether commas separate the columns."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                headings = [_HEADINGS.get(_heading(cell), "") for cell in cells]
                if set(headings) >= set(_COLUMNS.values()):
                    lines = [(reader.line_num, list(map(_clean, row))) for row in reader]
                    return _under(cells, headings, lines, path), delimiter == ","
                if reader.line_num >= _HEADER_WITHIN:
                    break
        except csv.Error as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}. Look for a quote that is not closed.") from None
    raise ValueError(
        f"{path} has no header with the columns {', '.join(_COLUMNS.values())} (and optionally reward). "
        f"It begins: {text.strip().partition(chr(10))[0][:80]!r}."
    )


def _under(header: list[str], headings: list[str], lines: list[tuple[int, list[str]]], path: Path) -> dict[int, Row]:
    if twice := [name for name in headings if name and headings.count(name) > 1]:
        raise ValueError(f"{path} has two columns for {twice[0]}. Remove one.")
    _require_no_other_meaning(header, lines, path)
    # With a misspelt heading every reward would silently be zero.
    if "reward" not in headings and (
        other := [c for c, name in zip(header, headings, strict=True) if c.strip() and not name]
    ):
        raise ValueError(f"{path} has no reward column, but one named {other[0]!r}. Rename it to reward, or remove it.")
    width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
    rows = {}
    for number, cells in lines:
        if not any(cells):
            continue
        if any(cells[width:]):
            raise ValueError(
                f"{path}, line {number} has more cells than the header. "
                "Put quotes around a name or a decimal that contains the separator."
            )
        rows[number] = {name: cell for name, cell in zip(headings, cells + [""] * width, strict=False) if name}
        if empty := [name for name, cell in rows[number].items() if not cell and name != "done"]:
            raise ValueError(f"{path}, line {number} has no {empty[0]}. Fill it in, or remove the line.")
    if not rows:
        raise ValueError(f"{path} has a header but no transitions.")
    return rows


def _require_no_other_meaning(header: list[str], lines: list[tuple[int, list[str]]], path: Path) -> None:
    for index, cell in enumerate(header):
        for pattern, (harmless, advice) in _NOT_READ.items():
            column = (cells[index].lower() for _, cells in lines if cells[index:] and cells[index])
            if re.fullmatch(pattern, _heading(cell)) and any(text not in harmless for text in column):
                raise ValueError(
                    f"{path} has a column {cell.strip()!r}, which would change the MDP and cannot be read. "
                    f"{advice}. If the column is only a note, rename it."
                )


def _numbers(rows: dict[int, Row], path: object, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities and the rewards."""
    cells = [(line, name, row.get(name, "0")) for name in ("probability", "reward") for line, row in rows.items()]
    # A reward such as 1,000 or 1.000 may be one or a thousand, unless other numbers show the decimal mark.
    unclear = [cell for cell in cells if cell[1] == "reward" and re.fullmatch(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}", cell[2])]
    doubtful = {text for _, _, text in unclear}
    shown = {
        mark for _, name, text in cells for mark in ".," if mark in text and (name != "reward" or text not in doubtful)
    }
    if decimal is None and len(shown) == 1:
        (decimal,) = shown
    elif decimal == "." and shown == {","}:  # Quoted decimal commas between separating commas.
        decimal = ","
    values = []
    for line, name, text in cells:
        mark = None if decimal is None else checks.choice("decimal", decimal, (".", ","))
        if name == "reward" and text in doubtful and (mark is None or mark not in text):
            raise ValueError(
                f"{path}, line {line}: the reward {text} may have a decimal mark or a thousands separator. "
                "Write it without a thousands separator, or say which the decimal mark is (decimal)."
            )
        value = _number(text)
        if value is None or (name == "probability" and not 0 <= value <= 1):
            expected = "a number from 0 to 1" if name == "probability" else "a plain number"
            raise ValueError(
                f"{path}, line {line}: the {name} is {text!r}; it must be {expected}, such as 0.25 or 1/4."
            )
        values.append(value)
    probability, reward = np.reshape(values, (2, -1))
    return probability, reward


def _number(text: str) -> float | None:
    text = text.replace(",", ".").replace("−", "-")
    try:
        digits = text.removesuffix("%").strip()
        value = (float(Fraction(digits)) if "/" in digits else float(digits)) / (100 if text.endswith("%") else 1)
    except (ValueError, ZeroDivisionError):
        return None
    return value if np.isfinite(value) else None


def _are_whole(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]+", name) for name in names)


def _numbered(names: Iterable[str]) -> dict[str, int]:
    distinct = list(dict.fromkeys(names))
    if _are_whole(distinct):
        distinct.sort(key=int)
    return {name: number for number, name in enumerate(distinct)}


def _require_complete(
    transition: np.ndarray, states: list[str], actions: list[str], ends: list[int], path: object
) -> None:
    sums = transition.sum(-1, dtype=float)
    wrong = abs(sums - 1) > checks.sum_tolerance((transition > 0).sum(-1))
    wrong[ends] = False
    if not wrong.any():
        return
    state, action = np.argwhere(wrong)[0]
    name = f"state {states[state]!r}"
    if not sums[state].any():
        raise ValueError(f"{path}: no line leaves {name}. Check its spelling and letter case, or name it as terminal.")
    name += f" and action {actions[action]!r}"
    if not sums[state, action]:
        raise ValueError(
            f"{path}: there is no line for {name}. Every state needs every action; check spelling and letter case."
        )
    raise ValueError(f"{path}: the probabilities for {name} sum to {sums[state, action]:.6g}; they must sum to 1.")
