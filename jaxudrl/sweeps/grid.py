"""The axes, seeds and recorded steps of a sweep."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxudrl import _checks as checks

MAX_COMPILATIONS = 1000
_EVERY_STEP_UP_TO = 500


class Axis(NamedTuple):
    labels: np.ndarray  # The result's coordinate.
    values: Sequence[Any] | None  # What the builder gets, one compilation each; None if vectorised.


class Slab(NamedTuple):
    """The part of the grid that shares one value of every compiled axis."""

    fixed: dict[str, Any]
    names: tuple[str, ...]  # Of the vectorised axes.
    points: np.ndarray  # [points, names]: their values.
    cells: np.ndarray  # [points]: flat positions in the whole grid, increasing.


@dataclass(frozen=True)
class Grid:
    axes: dict[str, Axis]

    @staticmethod
    def of(axes: Mapping[str, Any] | None) -> "Grid":
        if not isinstance(axes, Mapping | None):
            raise ValueError(f'axes must be a dict such as {{"alpha": [0.6, 0.9]}}, not a {type(axes).__name__}.')
        grid = Grid({name: _axis(name, values) for name, values in (axes or {}).items()})
        compilations = math.prod(len(axis.values) for axis in grid.axes.values() if axis.values is not None)
        if compilations > MAX_COMPILATIONS:
            raise ValueError(
                f"The axes that are not floats need {compilations:,} compilations; the limit is "
                f"{MAX_COMPILATIONS:,}. Write real-valued settings as floats (1.0, not 1), which are vectorised."
            )
        return grid

    @property
    def labels(self) -> dict[str, np.ndarray]:
        return {name: axis.labels for name, axis in self.axes.items()}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.axes.values())

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    def fixed_labels(self, cell: int) -> dict[str, Any]:
        """A cell's labels on the axes that compile once per value."""
        pairs = zip(self.axes.items(), np.unravel_index(cell, self.shape), strict=True)
        return {name: axis.labels[place].item() for (name, axis), place in pairs if axis.values is not None}

    def value_of(self, name: str, label: Any) -> Any:
        """What the builder gets for a label. One that the axis lacks stands for itself."""
        labels, values = self.axes[name]
        return label if values is None or label not in labels else values[int((labels == label).argmax())]

    def require_resolved(self, dtype: np.dtype) -> None:
        """Refuse float values that the runs' dtype cannot tell from each other, from zero or from infinity."""
        for name, (labels, values) in self.axes.items():
            if values is not None:
                continue
            exact = np.union1d(labels, [-np.inf, 0, np.inf])
            with np.errstate(over="ignore"):
                rounded = exact.astype(dtype)
            rounded[abs(rounded) < np.finfo(dtype).tiny] = 0  # XLA flushes these.
            for place in np.flatnonzero(rounded[1:] == rounded[:-1])[:1]:
                fix = "Use float64: `with jax.enable_x64(True):`, or --float64." if dtype == np.float32 else "Drop it."
                raise ValueError(f"Axis {name!r}: {exact[place]} and {exact[place + 1]} are equal in {dtype}. {fix}")

    def slabs(self) -> Iterator[Slab]:
        cells = np.arange(self.cells).reshape(self.shape)
        names = tuple(name for name, axis in self.axes.items() if axis.values is None)
        choices: list[Any] = [[slice(None)] if a.values is None else range(len(a.values)) for a in self.axes.values()]
        for index in itertools.product(*choices):
            pairs = zip(self.axes.items(), index, strict=True)
            fixed = {name: axis.values[place] for (name, axis), place in pairs if axis.values is not None}
            own = np.ravel(cells[index])
            yield Slab(fixed, names, points_at(self.labels, names, own), own)


def points_at(labels: Mapping[str, np.ndarray], names: Sequence[str], cells: np.ndarray) -> np.ndarray:
    """The values of some axes at these cells, as `[cells, names]`."""
    if not names:
        return np.empty((len(cells), 0))
    index = dict(zip(labels, np.unravel_index(cells, tuple(map(len, labels.values()))), strict=True))
    return np.stack([labels[name][index[name]] for name in names], -1)


def describe_cell(labels: Mapping[str, np.ndarray], cell: int) -> list[str]:
    """A cell's coordinates, as `name=value`."""
    index = np.unravel_index(cell, tuple(map(len, labels.values())))
    return [f"{name}={values[place]}" for (name, values), place in zip(labels.items(), index, strict=True)]


def _axis(name: str, values: Any) -> Axis:
    if not isinstance(name, str) or not name.isidentifier() or name in ("seed", "step", "reached"):
        raise ValueError(
            f"An axis is named after an argument of the builder, other than seed, step and reached; not {name!r}."
        )
    if isinstance(values, Mapping):
        axis = Axis(_labels(list(values)), list(values.values()))
    elif isinstance(values, np.ndarray | jax.Array | range | list | tuple) or hasattr(values, "__array__"):
        axis = _listed_axis(name, values)
    else:
        raise ValueError(f"Axis {name!r} must be a list of values, such as [{values!r}].")
    if not len(axis.labels):
        raise ValueError(f"Axis {name!r} has no values.")
    distinct, repeats = np.unique(axis.labels, return_counts=True)
    if len(distinct) < len(axis.labels):
        raise ValueError(
            f"Axis {name!r} has {distinct[repeats.argmax()].item()!r} more than once. "
            "Drop the repeat, or give each value a label with a dict: {label: value}."
        )
    return axis


def _listed_axis(name: str, values: Any) -> Axis:
    if hasattr(values, "__array__"):
        values = np.asarray(values)
        if values.ndim != 1:
            raise ValueError(f"Axis {name!r} has shape {list(values.shape)}. For arrays, use a dict: {{label: array}}.")
    if not (isinstance(values, np.ndarray) and values.dtype.kind == "f"):
        values = [v.item() if isinstance(v, np.generic | np.ndarray | jax.Array) and not v.ndim else v for v in values]
    labels = _labels(values)
    if labels.dtype.kind != "f":
        return Axis(labels, values)
    checks.entries(name, labels, ~np.isnan(labels), "an axis needs numbers")
    return Axis(labels, None)


def _labels(values: Any) -> np.ndarray:
    """Numbers and flags label themselves; anything else is labelled with text."""
    if isinstance(values, np.ndarray):
        return values.astype(np.float32) if values.dtype == np.float16 else values  # netCDF has no half precision.
    kinds = {bool if isinstance(v, bool) else Real if isinstance(v, Real) else str for v in values}
    if kinds in ({bool}, {Real}) and (numbers := np.asarray(values)).dtype != object:
        return _labels(numbers)
    return np.array([_text(value) for value in values], str)


def _text(value: Any) -> str:
    named = getattr(value, "func", value)  # A partial's own text holds an address in memory.
    if not hasattr(named, "__name__"):
        return str(value)
    settings = [
        *map(_text, getattr(value, "args", ())),
        *(f"{k}={_text(v)}" for k, v in getattr(value, "keywords", {}).items()),
    ]
    return f"{named.__name__}({', '.join(settings)})" if settings else str(named.__name__)


def checked_seeds(seeds: int | Sequence[int]) -> range | np.ndarray:
    """The seeds as distinct numbers. A count stays a range, so that a huge one costs nothing to refuse."""
    if np.ndim(seeds) == 0:
        return range(checks.whole("seeds, a count or a list,", seeds, 1, 2**32))
    listed = checks.numbers("seeds", seeds)
    if listed.ndim != 1 or not listed.size or listed.dtype.kind not in "iu":
        raise ValueError(f"seeds must be a count or a list of at least one integer, not {seeds!r}.")
    listed = listed.astype(np.int64)
    checks.entries("seeds", listed, (listed >= 0) & (listed < 2**32), "a seed must be from 0 to 2**32 - 1")
    if len(np.unique(listed)) < len(listed):
        raise ValueError("seeds has a repeat, which would count one run twice. Drop it.")
    return listed


def default_record(steps: int) -> np.ndarray:
    """Every step of a short run. Of a long one, round numbers for both a linear and a logarithmic plot.

    Up to its last step, a run has all that any longer one has, so a store can go on without repeating runs.
    """
    if steps <= _EVERY_STEP_UP_TO:
        return np.arange(steps + 1, dtype=np.int32)
    decades = 10.0 ** np.arange(10)[:, None]
    strides = (decades * [1, 2, 5]).ravel()
    finest, next_coarser = strides[strides >= steps / 400][:2]
    even = np.r_[0:steps:finest, 0:steps:next_coarser]  # Multiples of 2 lack those of 5.
    logarithmic = (decades * [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9]).round().ravel()
    return np.unique(np.r_[even, logarithmic[logarithmic < steps], steps]).astype(np.int32)
