"""The MDP that a log of observed transitions estimates."""

import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl.envs import naming, sheets
from jaxudrl.envs.arrays import require_horizon
from jaxudrl.envs.cells import Labels, clean, number
from jaxudrl.envs.listing import Lines, from_steps, tabulate, with_endings
from jaxudrl.envs.table import steps_of
from jaxudrl.mdp import MDP


class Estimate(NamedTuple):
    """An estimated MDP, and the data behind it."""

    mdp: MDP
    counts: np.ndarray  # [S, A, S'] or [H, S, A, S']


def from_log(
    path: Any,
    horizon: int | None = None,
    initial: naming.Start = None,
    terminal: Sequence[str] = (),
    *,
    states: int | Sequence[str] | None = None,
    actions: int | Sequence[str] | None = None,
    unseen: str = "unavailable",
    per_step: bool = False,
    columns: sheets.Columns | None = None,
    model: str | None = None,
    decimal: str | None = None,
    discount: Real | None = None,
    outcomes: bool = True,
) -> Estimate:
    """The maximum-likelihood MDP, and the counts, of lines of `state`, `action`, `reward` and `next_state`.

    The table is read as by `from_csv`; `s`, `a`, `r` and `sp` are headings too. It may have the columns `done`,
    `truncated`, `episode` and `step`, and `count` for how often a line was observed.

    Args:
        path: a CSV file, a data frame, or a dict of columns.
        horizon: the number of steps. With `per_step` it may be left out.
        initial: as in `from_csv`. Default: how often each state began an episode, if the log shows that.
        terminal: names of states that end the episode.
        states: all the states' names in order, or their number, if the log may lack some.
        actions: the same for the actions.
        unseen: an action that was never tried in a state is `"unavailable"`, or with `"stay"` stays there
            and pays nothing. A state that is entered but never acted in becomes terminal, with a warning.
        per_step: whether to estimate a kernel for each `step`. Where an action was tried only at other
            steps, those are pooled.
        columns: as in `from_csv`.
        model: as in `from_csv`.
        decimal: as in `from_csv`.
        discount: as in `MDP`.
        outcomes: whether to keep the distribution of each transition's rewards, and not only its mean.

    Returns:
        The `mdp`, and the `counts` of transitions, `[S, A, S']` or with `per_step` `[H, S, A, S']`.

    Example:
        ```python
        log = {"s": [0, 0, 0, 1], "a": [0, 0, 0, 0], "r": [0, 0, 1, 0], "sp": [0, 0, 1, 0]}
        mdp, counts = ju.envs.from_log(log, horizon=5)
        print(mdp.transition[0, 0], counts[0, 0])  # 2/3 and 1/3; 2 and 1
        ```
    """
    stay, per_step = (
        checks.choice("unseen", unseen, ("unavailable", "stay")) == "stay",
        checks.flag("per_step", per_step),
    )
    sheet = sheets.read(path, columns, decimal, model, log=True)
    if several := sheet.models():
        raise ValueError(f'{several} To pool them, pass columns={{"model": None}}.')
    if per_step and "step" not in sheet.labels:
        raise ValueError(f'{sheet.name} has no step column, which per_step needs. Pass columns={{"step": HEADING}}.')
    step, H = steps_of(sheet, horizon) if per_step else (None, require_horizon(horizon, sheet.name))
    numbers, (state, target) = _numbered("state", sheet, ["state", "next_state"], states)
    moves, (action,) = _numbered("action", sheet, ["action"], actions)
    reward, done = sheet.numbers["reward"], sheet.flags("done")
    cut = sheets.cut_off(sheet.headings.get("done", ""), done, sheet.flags("truncated"))
    done &= ~(cut & np.isin(target, state))  # A state that is never acted in ends episodes all the same.
    count = sheet.whole_numbers("count") if "count" in sheet.labels else np.ones(len(state), int)
    if (blank := (target < 0) & ~done).any():
        sheet.refuse(blank.argmax(), " has no next_state. Fill it in, or mark the line as done.")
    if np.isinf(reward).any():
        sheet.refuse(np.isinf(reward).argmax(), ": the reward is -inf; one that was observed must be finite.")

    ends = naming.state_numbers("terminal", terminal, numbers)
    done |= np.isin(target, ends)
    used = (count > 0) & ~np.isin(state, ends)
    first = _first_lines(sheet, state, target, done) & used
    if initial is None and first.any():
        start = np.bincount(state[first], count[first], len(numbers)) / count[first].sum()
    else:
        start = naming.start_of(initial, numbers, np.unique(state[used]), sheet.name)
    lines = Lines(state, action, np.where(target < 0, state, target), count, reward, step).where(used)
    if not len(lines.state):
        raise ValueError(f"{sheet.name} has no transition from a state that is not terminal.")
    goes_on = np.r_[np.unique(lines.state), np.setdiff1d(np.flatnonzero(start), ends)]
    names, target = with_endings(list(numbers), lines.target, done[used], goes_on)
    lines, S, A = lines._replace(target=target), len(names), len(moves)

    shape = (H, S, A) if per_step else (S, A)
    checks.problem_size(S, A)
    checks.size("transition", (*shape, S))
    counts = np.bincount(lines.pairs(shape) * S + lines.target, lines.probability, int(np.prod(shape)) * S)
    counts = counts.astype(np.int64).reshape(*shape, S)
    tried = lines.totals((S, A)) > 0
    ended = ~tried.any(1)
    if len(dead_ends := np.setdiff1d(np.r_[target[~done[used]], goes_on], np.flatnonzero(~ended))):
        warnings.warn(
            f"{sheet.name} never acts in {len(dead_ends)} of its states, which therefore end the episode: "
            f"{', '.join(names[state] for state in dead_ends[:8])}. If they do, name them as terminal.",
            stacklevel=2,
        )
    tables = _estimated(lines, shape, checks.flag("outcomes", outcomes))
    if stay:
        idle, which = np.nonzero(~tried)
        tables["transition"][..., idle, which, idle] = 1
    mdp = MDP(
        **tables,
        horizon=H,
        initial=np.pad(start, (0, S - len(start))),
        available=None if stay else tried,
        discount=sheet.discount() if discount is None else discount,
        terminal=ended,
        state_names=names,
        action_names=list(moves),
    )
    return Estimate(mdp, counts)


def _estimated(lines: Lines, shape: tuple[int, ...], outcomes: bool) -> dict[str, Any]:
    """The tables, from lines whose probabilities are counts."""
    if lines.step is None:
        visits = lines.totals(shape, lines.probability).ravel()[lines.pairs(shape)]
        return tabulate(lines._replace(probability=lines.probability / visits), shape, outcomes)
    H, pooled = shape[0], (shape[0] + 1, *shape[1:])  # One further step holds the lines of all.
    steps = np.r_[lines.step, np.full_like(lines.step, H)]
    twice = Lines._make([*(np.tile(column, 2) for column in lines[:-1]), steps])
    visits = twice.totals(pooled, twice.probability)
    tables = tabulate(
        twice._replace(probability=twice.probability / visits.flat[twice.pairs(pooled)]), pooled, outcomes
    )
    return from_steps(tables, np.where(visits[:H] > 0, np.arange(H)[:, None, None], H))


def _numbered(
    kind: str, sheet: sheets.Sheet, columns: list[str], known: Any
) -> tuple[dict[str, int], list[np.ndarray]]:
    """The numbers of the names in these columns, and each line's; -1 for a blank."""
    labels: list[Labels] = [sheet.labels[column] for column in columns]
    spelt = {name: name for column in labels for name in column.names if name}
    if all(re.fullmatch(r"-?\d+([.,]0|[.,]00|\.\d{4,}(e\+\d+)?)?", name) and number(name) % 1 == 0 for name in spelt):
        # A column with a gap, or from NumPy, writes 3 as 3.0.
        spelt = {name: name if name.lstrip("-").isdigit() else str(int(number(name))) for name in spelt}
    if known is None:
        naming.require_one_spelling(kind, spelt.values(), sheet.name)
        numbers = naming.numbered(spelt.values())
    else:
        listed = known if np.iterable(known) else range(checks.whole(f"{kind}s", known, 1, checks.MAX_STATES))
        numbers = {name: index for index, name in enumerate(dict.fromkeys(clean(str(name)) for name in listed))}
    for column in labels:
        for name in filter(None, column.names):
            if spelt[name] not in numbers:
                sheet.refuse(column.first(name), f": the {kind} {name!r} is not among the {kind}s that were given.")
    return numbers, [
        column.mapped([numbers[spelt[name]] if name else -1 for name in column.names]) for column in labels
    ]


def _first_lines(sheet: sheets.Sheet, state: np.ndarray, target: np.ndarray, done: np.ndarray) -> np.ndarray:
    """Which lines begin an episode, as far as the log shows."""
    step = sheet.whole_numbers("step") if "step" in sheet.labels else None
    last = done | sheet.flags("truncated")
    if "episode" in sheet.labels:
        episode = sheet.labels["episode"].mapped(range(len(sheet.labels["episode"].names)))
        order = np.argsort(episode, kind="stable") if step is None else np.lexsort((step, episode))
        return np.isin(np.arange(len(state)), order[np.diff(episode[order], prepend=-1) != 0])
    if step is not None and (step == step.min()).sum() > 1:  # Else it counts on through all episodes.
        return step == step.min()
    in_order = "count" not in sheet.labels and (last[:-1] | (target[:-1] == state[1:])).all()
    return np.r_[True, last[:-1]] & in_order
