"""Numbering the states and actions that a table names, and the arguments that refer to them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxudrl import _checks as checks
from jaxudrl.envs.cells import clean

Start = str | Mapping[str, float] | None


def numbered(names: Iterable[str]) -> dict[str, int]:
    """Numbers in order of appearance, or by value if all the names are whole numbers."""
    distinct = list(dict.fromkeys(names))
    if _are_whole(distinct):
        distinct.sort(key=_value)
    return {name: number for number, name in enumerate(distinct)}


def state_numbers(argument: str, names: Any, states: dict[str, int]) -> list[int]:
    """The numbers of one named state or of several."""
    several = np.iterable(names) and not isinstance(names, str)
    return [states[checks.choice(f"{argument} state", clean(str(x)), states)] for x in (names if several else [names])]


def start_of(initial: Start, states: dict[str, int], active: np.ndarray, source: str) -> np.ndarray:
    """The `[S]` probabilities of the first state. By default that must be one of the `active` ones."""
    if initial is None:
        zeros = [name for name in ("0", "0.0") if name in states and _are_whole(states)]
        initial = next(iter(zeros or states))
        if states[initial] not in active and len(states) > 1:
            raise ValueError(
                f"{source}: episodes would start in state {initial!r}, which is never left and pays nothing. "
                "Name the first state as initial."
            )
    shares = initial if isinstance(initial, Mapping) else {str(initial): 1}
    start = np.zeros(len(states))
    start[state_numbers("initial", shares, states)] = checks.numbers("initial", list(shares.values()))
    return start


def require_one_spelling(kind: str, names: Iterable[str], source: str) -> None:
    """Refuse names that are nearly the same, where a slip would pass for a further state or action."""
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(_gist(name), name)) != name:
            raise ValueError(
                f"{source} has the {kind}s {other!r} and {name!r}. Spell them alike if they are one, "
                "or else give them names that differ in more than letter case, spaces and a last full stop."
            )


def _gist(name: str) -> str:
    text = "".join(filter(str.isprintable, " ".join(unicodedata.normalize("NFKC", name).casefold().split())))
    return str(_value(text)) if _are_whole([text]) else re.sub(r"(?<=\w)[.,;]$", "", text)


def _are_whole(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]+(\.0)?", name) for name in names)


def _value(name: str) -> int:
    return int(name.removesuffix(".0"))
