"""Reading the letters of a map, as people and other programs write them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxudrl import _checks as checks

CELLS = {".": "free", "F": "free", "#": "wall", "X": "wall", "S": "start", "G": "goal", "H": "hole"}
# In the MovingAI benchmarks G is ground and S a swamp. Trees, water and what is out of bounds cannot be entered.
_MOVING_AI = dict.fromkeys(".GS", ".") | dict.fromkeys("@OTW", "#")
_MOVING_AI_HEADER = re.compile(r"type \w+ (?=.*height (\d+))(?=.*width (\d+)).* map", re.IGNORECASE)
_FEW_LETTERS = 10  # A rectangle of text with no more than these is taken for a map in other letters.

Legend = Mapping[Any, str]


def lines_of(rows: Iterable[Any]) -> list[str]:
    """The text of rows that are text, bytes, or sequences of single letters or digits."""

    def text(value: Any) -> str:
        return value.decode() if isinstance(value, bytes) else f"{value:g}" if isinstance(value, float) else str(value)

    lines = []
    for number, row in enumerate(rows, 1):
        cells = [text(row)] if isinstance(row, str | bytes) else list(map(text, row)) if np.iterable(row) else [""]
        if not isinstance(row, str | bytes) and any(len(cell) != 1 for cell in cells):
            raise ValueError(f"Row {number} of the map is {row!r}. Give text, or one letter for each cell.")
        lines.append("".join(cells).rstrip("\r\n"))
    return lines


def cells_of(text: list[str], legend: Legend | None, source: str = "The map") -> np.ndarray:
    """`[rows, columns]` of this library's letters."""
    meanings, size = {letter: letter for letter in CELLS}, None
    lines = {number: line for number, line in enumerate(text, 1) if line.strip()}
    if header := _MOVING_AI_HEADER.fullmatch(" ".join(" ".join(list(lines.values())[:4]).split())):
        meanings, size, lines = dict(_MOVING_AI), tuple(map(int, header.groups())), dict(list(lines.items())[4:])
    given = _checked_legend(legend)
    meanings |= {letter.upper(): ours for letter, ours in given.items() if letter.upper() not in meanings}
    meanings = {letter.lower(): ours for letter, ours in meanings.items()} | meanings | given
    if " " in given and size is None:
        lines = {number: line for number, line in enumerate(text, 1) if line}
    rows = lines if " " in given else {number: "".join(line.split()) for number, line in lines.items()}
    if not rows:
        raise ValueError(f"{source} is empty. Give one line of cells per row, such as S..G.")
    _require_known_letters(rows, lines, meanings, source)

    first, width = next((number, len(row)) for number, row in rows.items())
    spaces = ' Spaces are not cells: write a free cell as a dot, or pass legend={" ": "."}.'
    for number, row in rows.items():
        if len(row) != width:
            raise ValueError(
                f"Line {number} of the map has {len(row)} cells and line {first} has {width}."
                + (" Every space is a cell, at the ends of a line too." if " " in given else spaces)
            )
    # Spaces may pad the cells, but then all rows have them in the same places.
    if " " not in given and len({tuple(map(len, line.split())) for line in lines.values()}) > 1:
        raise ValueError(f"The map's rows have spaces in different places.{spaces}")
    if size not in (None, (len(rows), width)):
        raise ValueError(f"{source} has {len(rows)} rows of {width} cells, but its header says {size}.")
    cells = np.array([[meanings[letter] for letter in row] for row in rows.values()])
    return np.where(cells == "X", "#", cells)


def _checked_legend(legend: Legend | None) -> dict[str, str]:
    if legend is not None and (not isinstance(legend, Mapping) or any(len(str(letter)) != 1 for letter in legend)):
        raise ValueError(f'legend must map single letters of the map to ours, as in {{"w": "#"}}; it is {legend!r}.')
    return {str(letter): checks.choice("cell in legend", ours, CELLS) for letter, ours in (legend or {}).items()}


def _require_known_letters(rows: dict[int, str], lines: dict[int, str], known: dict[str, str], source: str) -> None:
    letters = "".join(rows.values())
    unknown = set(letters) - known.keys()
    if not unknown:
        return
    is_rectangle = len(rows) > 1 and any(len(set(map(len, each.values()))) == 1 for each in (rows, lines))
    is_mostly_cells = 3 * sum(map(letters.count, unknown)) <= len(letters)
    if not is_mostly_cells and not (is_rectangle and len(set(letters)) <= _FEW_LETTERS and "," not in letters):
        advice = "For a file, pass a pathlib.Path" if len(rows) == 1 and source == "The map" else None
        raise ValueError(
            f"{source} does not look like a grid of cells. It begins: {next(iter(lines.values())).strip()[:60]!r}. "
            f"{advice or 'A table of transitions is read from a .csv file, or by from_csv'}."
        )
    number, letter = next((number, letter) for number, row in rows.items() for letter in row if letter in unknown)
    cells = ", ".join(f"{letter} {meaning}" for letter, meaning in CELLS.items())
    raise ValueError(
        f"Line {number} of the map has {letter!r}. The cells are: {cells}. "
        f'Say what other letters mean with a legend, such as legend={{"{letter}": "#"}}.'
    )
