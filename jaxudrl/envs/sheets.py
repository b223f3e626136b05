"""Finding the columns of a table of transitions, in a CSV file or a data frame, and reading them."""

import csv
import os
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl.envs.cells import Labels, Numbers, clean, number

Columns = Mapping[str, str | None] | Sequence[str]

# Each column's headings, without case, spaces or punctuation. A later pattern counts only if no earlier one is there.
_SHARED = {
    "state": ("state", "idstatefrom|statefrom|fromstate|currentstate|stateid|s|st|obs|states|observations?"),
    "action": ("action", "idaction|actionid|a|at|act|actions"),
    "next_state": (
        "nextstate",
        "idstateto|stateto|tostate|newstate|nextstateid|nextstates|nextobs|nextobservations?|nexts|ns|sp"
        "|(s|state)(prime|next|2)|st1",
    ),
    "reward": ("rewards?", "r|rt|rew"),
    "done": ("dones?|isdone|(is)?terminated|termination",),
    "step": ("(time)?step(index|number)?s?|h|t|time|stage|period|epoch",),
    "discount": ("gamma|discount(factor|rate)?s?",),
    "model": ("(id)?(model|mdp|scenario|instance)(id)?", "idoutcome"),
}
_PROBABILITY = ("probability|prob", "p|pr|probabilities|transitionprob(ability)?")
_MODEL_HEADINGS = _SHARED | {"probability": _PROBABILITY}
_LOG_HEADINGS = _SHARED | {
    "probability": _PROBABILITY,
    "done": (*_SHARED["done"], "(is)?terminals?|terminations"),
    "step": ("(time)?step(index|number)?s?", "h|t"),
    "episode": ("(episode|ep|trajectory|traj)s?(id|index|number)?",),
    "truncated": ("(is)?truncat(ed|ions?)|timeouts?",),
    "count": ("counts?|n|visits|freq|frequency",),
}
_KEY = ("state", "action", "next_state")
_TRUE, _FALSE = ("true", "yes", "t", "y", "1", "1.0", "1,0"), ("false", "no", "f", "n", "0", "0.0", "0,0", "")
# Headings that would change the MDP: the cells under which they would not, and what to do in their place.
_NOT_READ = {
    r"horizon": (("",), "Pass the horizon as an argument; call the column step if it counts the steps"),
    r"(is)?(next(state)?)?(is)?(terminal|absorbing|final)(state)?s?|(episode)?(end|ends|ended|finished)|gameover": (
        _FALSE,
        "Call it done if it says that the line's transition ends the episode; pass terminal states as terminal",
    ),
    r"(is)?truncat(ed|ion)": (_FALSE, "Episodes are cut short by the horizon alone"),
    r"(is)?(initial|start)(state)?(prob|probability)?": (_FALSE, "Pass the first state as initial"),
    r"(is)?(available|allowed|legal|valid|feasible)": ((*_TRUE, ""), "Leave out the lines of unavailable actions"),
    r"costs?|penalty|reward(\d+|sd|std|stdev|stddev|var|variance|noise)": (_FALSE, "Only the column reward is paid"),
}
_HEADER_WITHIN = 20  # Lines; titles and notes may stand above it.
_LINES_AT_ONCE = 512


class _Source(NamedTuple):
    name: str
    header: list[str]
    places: dict[str, int]  # Of each of our columns in the header.
    rows: Iterator[tuple[int, Sequence[str]]]  # With their line numbers.
    decimal: str | None  # What the format suggests.


@dataclass
class Sheet:
    """The columns that were found, with one entry for each line of the table."""

    name: str
    lines: Any = field(default_factory=lambda: array("i"))  # Their numbers in the file.
    headings: dict[str, str] = field(default_factory=dict)  # The table's own, without case or punctuation.
    labels: dict[str, Labels] = field(default_factory=dict)
    numbers: dict[str, np.ndarray] = field(default_factory=dict)

    def refuse(self, index: Any, problem: str) -> NoReturn:
        raise ValueError(f"{self.name}, line {self.lines[index]}{problem}")

    def flags(self, column: str) -> np.ndarray:
        """A column of true and false, which is all false if it is absent."""
        if (labels := self.labels.get(column)) is None:
            return np.zeros(len(self.lines), bool)
        for name in labels.names:
            if name.lower() not in _TRUE + _FALSE and number(name) not in (0, 1):
                self.refuse(labels.first(name), f": {column} is {name!r}; it must be true or false, or 1 or 0.")
        return labels.mapped([name.lower() in _TRUE or number(name) == 1 for name in labels.names])

    def whole_numbers(self, column: str) -> np.ndarray:
        """A column of steps or of counts."""
        labels = self.labels[column]
        for name in labels.names:
            if not (0 <= number(name) <= checks.MAX_COUNT and number(name) % 1 == 0) or name[-4:-3] in (".", ","):
                self.refuse(
                    labels.first(name),
                    f": the {column} is {name!r}; it must be a plain whole number. "
                    f'If the column is only a note, pass columns={{"{column}": None}}.',
                )
        return labels.mapped([int(number(name)) for name in labels.names])

    def discount(self) -> float:
        """The one value in the column discount, or 1."""
        labels, values = self.labels.get("discount", Labels()), set()
        for name in filter(None, labels.names):
            values.add(number(name))
            if len(values) > 1 or not 0 <= number(name) <= 1:
                self.refuse(
                    labels.first(name),
                    f": the discount is {name!r}; it must be from 0 to 1, and the same on every line. "
                    "Mark the end of an episode in a column done.",
                )
        return values.pop() if values else 1.0

    def models(self) -> str:
        """A sentence on the models in the table, if there are several."""
        names = self.labels.get("model", Labels()).names
        listed = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
        return f"{self.name} holds {len(names)} models ({listed}). Choose one with model=." if len(names) > 1 else ""


def is_log(path: Any, columns: Columns | None) -> bool:
    """Whether a table has no probabilities. Numbers under a heading that is not known might be, and are refused."""
    if isinstance(columns, Mapping) and columns.keys() - _MODEL_HEADINGS.keys():
        return True
    with _opened(path, columns, _LOG_HEADINGS) as source:
        if "probability" in source.places:
            return False
        rows = [cells for _, cells in islice(_filled(source, None), _LINES_AT_ONCE)]
        if unknown := [name for i, name in _unknown(source).items() if any(number(row[i]) >= 0 for row in rows)]:
            raise ValueError(
                f"{source.name} has no probability column, but one named {unknown[0]!r}. If that holds them, pass "
                f'columns={{"probability": "{unknown[0]}"}}. If the lines are observed transitions, read them with '
                "from_log, or as log:FILE on the command line."
            )
        return True


def read(table: Any, columns: Columns | None, decimal: str | None, model: object, log: bool) -> Sheet:
    """The lines of a model or of a log, from a file or a data frame."""
    with _opened(table, columns, _LOG_HEADINGS if log else _MODEL_HEADINGS) as source:
        _require_fitting_header(source, log, model)
        sheet = Sheet(source.name, headings={n: _heading(source.header[i]) for n, i in source.places.items()})
        numbers = {name: Numbers(name == "reward") for name in source.places if name in ("probability", "reward")}
        sheet.labels = {name: Labels() for name in source.places if name not in numbers}
        readers: list[tuple[int, Any]] = [(source.places[n], x) for n, x in [*sheet.labels.items(), *numbers.items()]]
        unread = {
            (index, *rule): Labels()
            for index, cell in enumerate(source.header)
            for pattern, rule in _NOT_READ.items()
            if index not in source.places.values() and re.fullmatch(pattern, _heading(cell))
        }
        readers += [(index, labels) for (index, *_), labels in unread.items()]
        rows = _filled(source, model)
        while block := list(islice(rows, _LINES_AT_ONCE)):
            lines, cells = zip(*block, strict=True)
            sheet.lines.extend(lines)
            by_column = list(zip(*cells, strict=False))
            for index, reader in readers:
                reader.extend(by_column[index])
    if not sheet.lines:
        raise ValueError(
            f"{source.name} has a header but no transitions{'' if model is None else f' of model {model}'}."
        )
    for (index, harmless, advice), labels in unread.items():
        if any(name.lower() not in harmless for name in labels.names):
            raise ValueError(
                f"{source.name} has a column {source.header[index].strip()!r}, which would change the MDP and cannot "
                f"be read. {advice}. If the column is only a note, rename it."
            )
    for name in _KEY[: 2 if log else 3]:
        if "" in sheet.labels[name].names:
            sheet.refuse(sheet.labels[name].first(""), f" has no {name}. Fill it in, or remove the line.")
    sheet.labels = {name: labels for name, labels in sheet.labels.items() if name in _KEY or labels.names != [""]}
    sheet.numbers = {"reward": np.zeros(len(sheet.lines))} | _settled(sheet, numbers, decimal, source.decimal)
    return sheet


def log_headings(header: list[str]) -> dict[str, list[str]]:
    """The headings that each column of a log may have in this header."""
    return {name: [header[i] for i in found] for name, found in _places(header, None, _LOG_HEADINGS).items()}


def cut_off(heading: str, done: np.ndarray, truncated: np.ndarray) -> np.ndarray:
    """The lines that are done only through a time limit, in a log whose `done` is `terminated or truncated`."""
    return truncated & ("done" in heading and done[truncated].all())


def _heading(cell: str) -> str:
    primed = re.sub(r"^(\w+)['\u2019\u2032]$", r"\1prime", cell.strip())
    return re.sub(r"[\W_]", "", primed).lower()


def _places(header: list[str], columns: Columns | None, headings: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
    """Where in this header each of our columns may be."""
    plain, places = list(map(_heading, header)), {}
    named = dict(columns) if isinstance(columns, Mapping) else {}
    for ours, theirs in named.items():
        checks.choice("key of columns (it maps our names to the table's headings)", ours, headings)
        if theirs is not None:
            exact = [index for index, cell in enumerate(header) if clean(cell) == clean(str(theirs))]
            places[ours] = exact or [
                index for index, cell in enumerate(plain) if cell and cell == _heading(str(theirs))
            ]
    taken = {index for found in places.values() for index in found}
    for ours in (name for name in headings if name not in named):
        for pattern in headings[ours]:
            if found := [i for i, cell in enumerate(plain) if i not in taken and re.fullmatch(pattern, cell)]:
                places[ours] = found
                break
    return places


@contextmanager
def _opened(table: Any, columns: Columns | None, headings: Mapping[str, Sequence[str]]) -> Iterator[_Source]:
    """The header, and the rows under it."""
    if isinstance(columns, str) or not isinstance(columns, Mapping | Sequence | None):
        raise ValueError(
            f'columns must be like {{"state": "from"}}, or a list for a file without a header: {columns!r}.'
        )
    if not isinstance(table, str | os.PathLike):
        if not hasattr(table, "columns") and not isinstance(table, Mapping):
            raise ValueError(f"Expected a file's path or a data frame, not a {type(table).__name__}.")
        header = list(map(str, table.keys() if isinstance(table, Mapping) else table.columns))
        yield _found("The data frame", header, columns, headings, _frame_rows(table), ".") or _no_header(
            header, columns
        )
        return
    with Path(table).open(encoding="utf-8-sig", newline="") as file:
        try:
            for delimiter in ",;\t|":
                file.seek(0)
                reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
                for cells in islice(reader, _HEADER_WITHIN):
                    rows = ((reader.line_num, row) for row in reader)
                    if found := _found(str(table), cells, columns, headings, rows, "." if delimiter == "," else None):
                        if isinstance(columns, Sequence) and not set(_KEY) <= _places(cells, None, headings).keys():
                            found = found._replace(rows=chain([(reader.line_num, cells)], rows))
                        yield found
                        return
            file.seek(0)
            _no_header([next((line for line in file if line.strip()), "").strip()], columns, str(table))
        except UnicodeDecodeError:
            raise ValueError(f'{table} is not UTF-8 text. Save it as "CSV UTF-8".') from None
        except csv.Error as error:
            raise ValueError(
                f"{table}, line {reader.line_num}: {error}. Look for a quote that is not closed."
            ) from None


def _found(name: str, cells: list[str], columns: Any, headings: Any, rows: Any, decimal: str | None) -> _Source | None:
    """The source under these cells, if they are a header or, where `columns` lists the header, a first row."""
    if isinstance(columns, Sequence) and len(cells) < len(columns):
        return None
    header = list(map(str, columns)) if isinstance(columns, Sequence) else cells
    places = _places(header, columns, headings)
    if not places.keys() >= set(_KEY) or not all(places.values()):
        return None
    if twice := [ours for ours, found in places.items() if len(found) > 1 and ours != "model"]:
        raise ValueError(f"{name} has two columns for {twice[0]}. Remove one, or choose with columns=.")
    return _Source(name, header, {ours: found[0] for ours, found in places.items()}, rows, decimal)


def _no_header(start: list[str], columns: Columns | None, name: str = "The data frame") -> NoReturn:
    wanted = dict.fromkeys(_KEY, None) | (dict(columns) if isinstance(columns, Mapping) else {})
    listed = ", ".join(str(theirs or ours) for ours, theirs in wanted.items() if theirs or ours in _KEY)
    raise ValueError(
        f"{name} has no header with the columns {listed}. It begins: {', '.join(start)[:80]!r}. Name other headings, "
        'as in columns={"state": "from", "next_state": "to"}, or list the columns of a file that has no header.'
    )


def _frame_rows(frame: Any) -> Iterator[tuple[int, Sequence[str]]]:
    import pandas as pd

    whole = pd.DataFrame(frame if isinstance(frame, pd.DataFrame | Mapping) else {c: frame[c] for c in frame.columns})
    for start in range(0, len(whole), 64 * _LINES_AT_ONCE):
        block = whole.iloc[start : start + 64 * _LINES_AT_ONCE].astype(object)
        texts = (map(str, column.tolist()) for _, column in block.where(block.notna(), "").items())
        yield from enumerate(zip(*texts, strict=True), start + 1)


def _unknown(source: _Source) -> dict[int, str]:
    """The headings that are none of our columns, by place. A blank one, or pandas' name for that, is an index."""
    others = {index: cell.strip() for index, cell in enumerate(source.header) if index not in source.places.values()}
    return {i: cell for i, cell in others.items() if cell and not re.fullmatch(r"unnamed\d+|index", _heading(cell))}


def _require_fitting_header(source: _Source, log: bool, model: object) -> None:
    if log and "probability" in source.places:
        raise ValueError(
            f"{source.name} has a column of probabilities, so it looks like a model: read it with from_csv. "
            'If it is a log, and these are the policy\'s, pass columns={"probability": None}.'
        )
    if not log and "probability" not in source.places:
        raise ValueError(
            f'{source.name} has no probability column. Name it, as in columns={{"probability": "chance"}}, '
            "or read a log of observed transitions with from_log."
        )
    # With a misspelt heading every reward would silently be zero.
    if "reward" not in source.places and (other := list(_unknown(source).values())):
        raise ValueError(
            f"{source.name} has no reward column, but one named {other[0]!r}. "
            f'Pass columns={{"reward": "{other[0]}"}}, or remove it.'
        )
    if model is not None and "model" not in source.places:
        raise ValueError(f'{source.name} has no column that names the model. Pass columns={{"model": HEADING}}.')


def _filled(source: _Source, model: object) -> Iterator[tuple[int, Sequence[str]]]:
    """The rows that are not blank and belong to the model, each at least as long as the header."""
    width = max(index for index, cell in enumerate(source.header) if cell.strip()) + 1
    header, places = source.header, source.places.values()
    state, action = source.places["state"], source.places["action"]
    for line, cells in source.rows:
        if len(cells) != width or not cells[state].strip():
            if not "".join(cells).strip():
                continue
            if "".join(cells[width:]).strip():
                raise ValueError(
                    f"{source.name}, line {line} has more cells than the header. "
                    "Put quotes around a name or a number that contains the separator."
                )
            cells = [*cells, *[""] * width]
        if cells[action] == header[action] and all(cells[i].lstrip("\ufeff") == header[i] for i in places):
            raise ValueError(
                f"{source.name}, line {line} repeats the header, so the file seems to hold several models or logs. "
                "Give each a file of its own, or remove the line."
            )
        if model is None or clean(cells[source.places["model"]]) == clean(str(model)):
            yield line, cells


def _settled(
    sheet: Sheet, columns: Mapping[Any, Numbers], decimal: str | None, usual: str | None
) -> dict[str, np.ndarray]:
    """The probabilities and rewards, with each reward such as 1,500 read as the rest of the table shows."""
    for name, column in columns.items():
        values = column.values
        wrong = ~((values >= 0) & (values <= 1)) if name == "probability" else ~(values < np.inf)
        if wrong.any():
            index = int(wrong.argmax())
            text = (
                column.unreadable[1] if column.unreadable and column.unreadable[0] == index else f"{values[index]:.9g}"
            )
            expected = "a number from 0 to 1" if name == "probability" else "a plain number"
            problem = f": the {name} is {text!r}; it must be {expected}, such as 0.25 or 1/4."
            sheet.refuse(index, problem if text else f" has no {name}. Fill it in, or remove the line.")
    if reward := columns.get("reward"):
        shown = set().union(*(column.decimals for column in columns.values()))
        mark = shown.pop() if len(shown) == 1 else usual
        mark = mark if decimal is None else checks.choice("decimal", decimal, (".", ","))
        for other, lines in reward.doubtful.items():
            if other == mark or not lines:
                continue
            if mark is None or (decimal is None and other not in reward.groups):
                sheet.refuse(
                    lines[0],
                    f": the reward {f'{reward.values[lines[0]]:.3f}'.replace('.', other)} may have a decimal mark or a "
                    'thousands separator. Say which the decimal mark is: decimal="." or decimal=",".',
                )
            reward.values[lines] = (1000 * reward.values[lines]).round()
    return {name: column.values for name, column in columns.items()}
