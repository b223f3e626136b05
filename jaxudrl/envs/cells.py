"""The columns of a table, read from text a block of cells at a time into a few bytes for each line."""

import re
import unicodedata
from array import array
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache

import numpy as np

# 1,500 and 1.500 may be one and a half, or fifteen hundred.
_DOUBTFUL = re.compile(r"^[ \t]*[-+−]?[1-9]\d{0,2}[.,]\d{3}[ \t]*$", re.MULTILINE)
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<group>[., '\u2019])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))(?P<mark>[.,])\d*)?"
)
_OTHER_MARK = {".": ",", ",": "."}


def clean(text: str) -> str:
    """One spelling of text that looks the same."""
    return unicodedata.normalize("NFC", text).strip()


class Labels:
    """A column of text: its distinct `names` in order of appearance, and each line's place among them."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._codes = array("i")

    def extend(self, cells: Sequence[str]) -> None:
        numbers = {cell: self._numbers.setdefault(clean(cell), len(self._numbers)) for cell in dict.fromkeys(cells)}
        self._codes.extend(map(numbers.__getitem__, cells))

    @property
    def names(self) -> list[str]:
        return list(self._numbers)

    def mapped(self, values: Sequence[object] | np.ndarray) -> np.ndarray:
        """Each line's value, given that of each name."""
        return np.asarray(values)[np.frombuffer(self._codes, np.intc)]

    def first(self, name: str) -> int:
        """The first line, from 0, that holds this name."""
        return self._codes.index(self._numbers[name])


class Numbers:
    """A column of numbers. What a mark in 1,500 means is settled once the whole table has been seen."""

    def __init__(self, may_be_thousands: bool) -> None:
        self._values, self._may_be_thousands = array("d"), may_be_thousands
        self.doubtful = {".": array("i"), ",": array("i")}  # The lines, by their mark. They hold the decimal reading.
        self.decimals: set[str] = set()  # The marks that some cell shows to be decimal.
        self.groups: set[str] = set()  # Those that some cell shows to separate thousands.
        self.unreadable: tuple[int, str] | None = None  # The first such line, and its text.

    def extend(self, cells: Sequence[str]) -> None:
        start, text = len(self._values), "\n".join(cells)
        if not (self._may_be_thousands and _DOUBTFUL.search(text)) and "n" not in text.lower():  # No nan and no inf.
            with suppress(ValueError):  # Most blocks hold plain numbers.
                self._values.extend(array("d", map(float, cells)))
                self.decimals.update({"."} if "." in text else ())
                return
        for line, cell in enumerate(cells, start):
            value, mark, group, doubtful = _read(cell, self._may_be_thousands)
            self._values.append(value)
            if doubtful:
                self.doubtful[mark].append(line)
            else:
                self.decimals.update(mark)
                self.groups.update(group)
            if value != value and self.unreadable is None:
                self.unreadable = line, clean(cell)

    @property
    def values(self) -> np.ndarray:
        return np.frombuffer(self._values)


def number(text: str) -> float:
    """The value of a cell that cannot hold thousands, or NaN."""
    return _read(text, False)[0]


@lru_cache(4096)
def _read(cell: str, may_be_thousands: bool) -> tuple[float, str, str, bool]:
    """A cell's value or NaN, its decimal mark, its thousands separator, and whether the mark may be the latter."""
    text = " ".join(cell.replace("−", "-").split())
    doubtful = may_be_thousands and bool(_DOUBTFUL.fullmatch(text))
    digits, mark, group = text.removesuffix("%").strip(), "".join(mark for mark in ".," if mark in text), ""
    if may_be_thousands and not _DOUBTFUL.fullmatch(digits) and (grouped := _GROUPED.fullmatch(digits)):
        group = grouped["group"]
        digits, mark = digits.replace(group, ""), grouped["mark"] or _OTHER_MARK.get(group, "")
    try:
        value = float(Fraction(digits)) if "/" in digits else float(digits.replace(",", "."))
    except (ValueError, ZeroDivisionError):
        return np.nan, "", "", False
    return np.nan if value == np.inf else value / (100 if text.endswith("%") else 1), mark, group, doubtful
