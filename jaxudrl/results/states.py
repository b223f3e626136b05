"""Runs' states: as they are saved, to go on from, and as users get them."""

from collections import namedtuple
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import xarray as xr

from jaxudrl.results import format1

STATE = "state"


class Saved(NamedTuple):
    """The states of some runs of one program, at one step."""

    runs: np.ndarray
    step: int
    leaves: dict[str, np.ndarray]

    def only(self, index: np.ndarray) -> "Saved":
        if index.dtype == bool:
            return self if index.all() else self.only(np.flatnonzero(index))
        return Saved(self.runs[index], self.step, {name: leaf.take(index, 0) for name, leaf in self.leaves.items()})

    def renumbered(self, numbers: np.ndarray) -> "Saved":
        """With run `n` called `numbers[n]`, and without those that become -1."""
        runs = numbers[self.runs]
        return self._replace(runs=runs).only(runs >= 0)

    def forms(self) -> tuple[tuple[str, tuple[int, ...], str], ...]:
        return tuple((name, leaf.shape[1:], leaf.dtype.name) for name, leaf in self.leaves.items())


def gathered(states: Iterable[Saved]) -> list[Saved]:
    """The same states in as few groups as can be, the furthest first. Of a run's two at one step, the later stays."""
    groups: dict[Any, list[Saved]] = {}
    for saved in states:
        if len(saved.runs):
            groups.setdefault((saved.step, saved.forms()), []).insert(0, saved)
    found = []
    for first, *others in groups.values():
        if others:
            leaves = {name: np.concatenate([x.leaves[name] for x in (first, *others)]) for name in first.leaves}
            first = Saved(np.concatenate([x.runs for x in (first, *others)]), first.step, leaves)
        in_order = (np.diff(first.runs) > 0).all()
        found.append(first if in_order else first.only(np.unique(first.runs, return_index=True)[1]))
    return sorted(found, key=lambda saved: -saved.step)


def storable(dtype: Any) -> np.dtype:
    """A dtype that holds the same values, and that files know. They lack bfloat16 and its like."""
    return np.dtype(np.float32 if np.dtype(dtype).kind not in "biufc" or dtype == np.float16 else dtype)


def is_state(name: str) -> bool:
    return name.partition(".")[0] == STATE


def state_name(path: Sequence[str]) -> str:
    """The variable for a leaf of the state. Keys are escaped, since netCDF forbids a slash."""
    keys = (quote(key, safe="").replace(".", "%2E") for key in path)
    return ".".join([STATE, *keys])


def final_states(result: xr.Dataset) -> Any:
    """The final states of a sweep made with `states=True`, with the result's axes and seeds in front.

    Fields are read as on the original state, such as `states.policy` or `states.counts`. Select
    first for one run's: `ju.final_states(result.sel(seed=0))`.
    """
    arrays = format1.upgraded({str(name): result[name].values for name in result if is_state(str(name))})
    leaves = [(list(map(unquote, name.split(".")[1:])), array) for name, array in arrays.items()]
    if not leaves:
        raise ValueError("This result holds no states. Sweep with states=True.")
    return _nested(leaves)


def _nested(leaves: Sequence[tuple[list[str], np.ndarray]]) -> Any:
    if not leaves[0][0]:
        return leaves[0][1]
    names = dict.fromkeys(path[0] for path, _ in leaves)
    fields = {name: _nested([(path[1:], leaf) for path, leaf in leaves if path[0] == name]) for name in names}
    if all(name.isdecimal() and len(name) < 5 for name in fields):  # A sequence; entries without arrays are None.
        return [fields.get(str(index)) for index in range(max(map(int, fields)) + 1)]
    try:
        return type("State", (namedtuple("State", fields),), {"__getitem__": _item})(**fields)
    except ValueError:  # Keys of a dict that are not attribute names.
        return fields


def _item(state: Any, key: Any) -> Any:
    """A store does not say whether its names were a dict's keys, so they work as those too."""
    return state._asdict()[key] if isinstance(key, str) else tuple(state)[key]
