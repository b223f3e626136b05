"""MDPs from a CSV file with one transition per line."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl.envs import naming, sheets
from jaxudrl.envs.arrays import require_horizon
from jaxudrl.envs.listing import Lines, from_steps, tabulate, with_endings
from jaxudrl.mdp import MDP


def from_csv(
    path: str | os.PathLike[str],
    horizon: int | None = None,
    initial: naming.Start = None,
    terminal: Sequence[str] = (),
    *,
    columns: sheets.Columns | None = None,
    model: str | None = None,
    decimal: str | None = None,
    discount: Real | None = None,
    reward_noise: Real | str | None = None,
    outcomes: bool = True,
) -> MDP:
    """An MDP from UTF-8 lines of `state`, `action`, `next_state`, `probability` and, optionally, `reward`.

    A header names the columns, in any order and letter case; that of craam and MDPs.jl is known too.
    Commas, semicolons, tabs or bars separate them. States and actions are text, and are numbered in order of
    appearance, or by value if all are whole numbers. An action without a line, or that pays -inf, is unavailable.

    A column `done` or `terminated` marks the transitions that end the episode, as in `from_gymnasium`.
    A column `step`, from 0 or from 1, gives a kernel for each step, and a column `discount` the discount.
    One that would change the MDP in another way, such as `cost`, is refused.

    Args:
        path: the file, or a data frame.
        horizon: the number of steps. With a column `step` it may be left out.
        initial: a state's name, or `{name: probability}`. Default: the state named 0 if all names are
            whole numbers, or else the first. It must be given if that state is terminal.
        terminal: names of states that end the episode. They need no lines of their own.
        columns: the file's headings for ours, such as `{"state": "from"}`, with None for a column
            that is not to be read. For a file without a header, a list of the columns.
        model: which one to read, if a column `model` or `idoutcome` tells several apart.
        decimal: `"."` or `","`. It is needed only if the numbers could be read either way.
        discount: as in `MDP`. It replaces the file's.
        reward_noise: as in `MDP`.
        outcomes: whether lines of one transition that pay differently are kept as `reward_outcomes`,
            and not merged at their mean.

    Example:
        ```python
        with open("coin.csv", "w") as file:
            print("state,action,next_state,probability,reward,done", file=file)
            print("play,toss,play,1/2,0,false", file=file)
            print("play,toss,won,1/2,1,true", file=file)
        print(ju.dp.solve(ju.envs.from_csv("coin.csv", horizon=3)).values[0, 0])  # 0.875
        ```
    """
    sheet = sheets.read(path, columns, decimal, model, log=False)
    states = naming.numbered(sheet.labels["state"].names + sheet.labels["next_state"].names)
    actions = naming.numbered(sheet.labels["action"].names)
    state, action, target = (
        sheet.labels[column].mapped(np.array([numbers[name] for name in sheet.labels[column].names], np.int32))
        for column, numbers in [("state", states), ("action", actions), ("next_state", states)]
    )
    probability, reward = sheet.numbers["probability"], sheet.numbers["reward"]
    step, H = steps_of(sheet, horizon) if "step" in sheet.labels else (None, require_horizon(horizon, sheet.name))

    ends = naming.state_numbers("terminal", terminal, states)
    done = sheet.flags("done") | np.isin(target, ends)
    active = np.setdiff1d(state[(probability > 0) & ((target != state) | (reward != 0))], ends)
    start = naming.start_of(initial, states, active, sheet.name)
    names, target = with_endings(list(states), target, done, np.setdiff1d(np.flatnonzero(start), ends))
    start, ended = np.pad(start, (0, len(names) - len(states))), np.isin(np.arange(len(names)), [*ends, *target[done]])

    shape = (len(names), len(actions)) if step is None else (H, len(names), len(actions))
    checks.problem_size(*shape[-2:])
    checks.size("transition", (*shape, len(names)))
    lines = Lines(state, action, target, probability, reward, step).where(~ended[state])
    lines = _without_forbidden(lines, shape, sheet.name, names, list(actions))
    listed = lines.totals(shape) > 0
    available: Any = listed if step is None else listed.any(0)
    _require_distributions(lines, shape, listed, sheet, names, list(actions))
    if not available[~ended].all():
        naming.require_one_spelling("action", actions, sheet.name)

    tables = tabulate(lines, shape, checks.flag("outcomes", outcomes))
    needed = ~ended if step is None else ~ended & _reached(tables["transition"], start)
    if (stuck := needed & ~listed.any(-1)).any():
        *when, where = np.argwhere(stuck)[0]
        raise ValueError(
            f"{sheet.name}: no line leaves state {names[where]!r}{_at(when, sheet)}. "
            "Check its spelling and letter case, or name it as terminal."
        )
    if (lost := needed[..., None] & available & ~listed).any():
        *when, where, which = np.argwhere(lost)[0]
        raise ValueError(
            f"{sheet.name}: state {names[where]!r} has the action {list(actions)[which]!r} at some steps, but not"
            f"{_at(when, sheet)}. An action is available at every step at which its state can be reached, or at none."
        )
    if (available & ~listed).any():  # At steps at which the state cannot be reached.
        tables = from_steps(tables, np.where(listed, np.arange(H)[:, None, None], listed.argmax(0)))
    return MDP(
        **tables,
        horizon=H,
        initial=start,
        available=available,
        discount=sheet.discount() if discount is None else discount,
        reward_noise=reward_noise,
        terminal=~available.any(1),
        state_names=names,
        action_names=list(actions),
    )


def steps_of(sheet: sheets.Sheet, horizon: int | None) -> tuple[np.ndarray, int]:
    """Each line's step from 0, and the horizon."""
    step = sheet.whole_numbers("step")
    found = np.unique(step)
    first, last = int(found[0]), int(found[-1])
    note = 'If the column is only a note, pass columns={"step": None}.'
    if first > 1 or len(found) != last - first + 1:
        raise ValueError(
            f"{sheet.name} has {len(found)} steps from {first} to {last}; they must count up from 0 or from 1. {note}"
        )
    if horizon is not None and checks.whole("horizon", horizon) != len(found):
        raise ValueError(
            f"{sheet.name} has a kernel for each of {len(found)} steps, but the horizon is {horizon}. "
            f"Leave the horizon out. {note}"
        )
    return step - first, checks.whole("The number of steps", len(found), 1, checks.MAX_HORIZON)


def _at(step: Sequence[Any], sheet: sheets.Sheet) -> str:
    return f" at step {step[0] + sheet.whole_numbers('step').min()}" if len(step) else ""


def _without_forbidden(
    lines: Lines, shape: tuple[int, ...], source: str, states: list[str], actions: list[str]
) -> Lines:
    """Without the lines of actions that pay -inf."""
    forbidden = np.isneginf(lines.reward)
    if not forbidden.any():
        return lines
    possible = lines.probability > 0
    mixed = (lines.totals(shape, forbidden & possible) > 0) & (lines.totals(shape, ~forbidden & possible) > 0)
    if mixed.any():
        *_, state, action = np.argwhere(mixed)[0]
        raise ValueError(
            f"{source}: state {states[state]!r} and action {actions[action]!r} pay -inf on some lines only. "
            "Write -inf on all, which makes the action unavailable, or give finite rewards."
        )
    return lines.where(~forbidden)


def _require_distributions(
    lines: Lines, shape: tuple[int, ...], listed: np.ndarray, sheet: sheets.Sheet, states: list[str], actions: list[str]
) -> None:
    sums = lines.totals(shape, lines.probability)
    wrong = listed & (abs(sums - 1) > checks.sum_tolerance(lines.totals(shape, lines.probability > 0)))
    if not wrong.any():
        return
    if sums.max() > 1.5 and (several := sheet.models()):
        raise ValueError(several)
    *when, state, action = place = np.argwhere(wrong)[0]
    total, advice = sums[tuple(place)], ""
    if total == 0:
        advice = " If the action does not exist there, leave out its lines."
    elif total > 1.5 and np.allclose(sums[listed], total.round(), atol=0.01):
        advice = (
            f" All do, so the file seems to hold {total:.0f} models, or steps. Name the column that tells them "
            'apart, as in columns={"model": HEADING} with model=, or columns={"step": HEADING}.'
        )
    raise ValueError(
        f"{sheet.name}: the probabilities for state {states[state]!r} and action {actions[action]!r}{_at(when, sheet)} "
        f"sum to {total:.6g}; they must sum to 1.{advice}"
    )


def _reached(transition: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The `[H, S]` states that can be reached."""
    reached = [start > 0]
    for kernel in transition[:-1]:
        reached.append(kernel[reached[-1]].any((0, 1)))
    return np.array(reached)
