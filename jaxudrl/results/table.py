"""A sweep's results while they come in, and their form as an `xarray.Dataset`."""

import math
from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import xarray as xr

from jaxudrl.results import format1

STATE = "state"


class Variable(NamedTuple):
    """What each run contributes to one variable of the result."""

    dims: tuple[str, ...]  # A metric's begin with "step".
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Experiment:
    """What a sweep computes, whatever its seeds."""

    axes: dict[str, np.ndarray]
    steps: int
    record: np.ndarray
    variables: dict[str, Variable]

    @property
    def cells(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def bytes_per_run(self) -> int:
        """With the engine's own bookkeeping."""
        return 24 + sum(math.prod(v.shape) * np.dtype(v.dtype).itemsize for v in self.variables.values())

    def empty_result(self, attrs: Mapping[str, Any]) -> xr.Dataset:
        """The result without seeds. It is refused if xarray cannot hold it."""
        dims = {dim for variable in self.variables.values() for dim in variable.dims} | self.axes.keys()
        for name in sorted(dims & self.variables.keys()):
            raise ValueError(f"{name!r} names both a variable of the result and one of its axes. Rename either.")
        for name, variable in self.variables.items():
            if len(set(variable.dims)) < len(variable.dims) or not all(isinstance(x, str) for x in variable.dims):
                raise ValueError(f"The axes of {name!r} are named {variable.dims}. Give each its own name, as text.")
        none = np.zeros(0, np.int64)
        try:
            return Table(self, none).to_dataset(none, attrs)
        except ValueError as error:
            raise ValueError(f"The metrics do not fit one dataset: {error}. Rename their axes in dims.") from None


class Table:
    """One row per run. Run `cell * len(seeds) + position` has the seed at that position."""

    def __init__(self, experiment: Experiment, seeds: np.ndarray) -> None:
        self.experiment, self.seeds = experiment, seeds
        runs = experiment.cells * len(seeds)
        self.reached = np.full(runs, -1, np.int32)  # The last step taken and recorded.
        self.values = {name: np.zeros((runs, *v.shape), v.dtype) for name, v in experiment.variables.items()}
        self._order = np.argsort(seeds)

    def positions(self, seeds: np.ndarray) -> np.ndarray:
        """Where these seeds stand in the table's."""
        return self._order[np.searchsorted(self.seeds, seeds, sorter=self._order)]

    def runs(self, cells: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return cells * len(self.seeds) + self.positions(seeds)

    def by_cell(self, rows: np.ndarray) -> np.ndarray:
        """A view of per-run data as `[cells, seeds, ...]`."""
        return rows.reshape(self.experiment.cells, len(self.seeds), *rows.shape[1:])

    def finished_seeds(self) -> np.ndarray:
        return self.seeds[(self.by_cell(self.reached) == self.experiment.steps).all(0)]

    def to_dataset(self, seeds: np.ndarray, attrs: Mapping[str, Any]) -> xr.Dataset:
        """The runs of some seeds. What has not been computed yet is NaN, and `reached` says how far each run is."""
        experiment = self.experiment
        index = slice(None) if np.array_equal(seeds, self.seeds) else self.positions(seeds)
        run_dims, run_shape = (*experiment.axes, "seed"), (*map(len, experiment.axes.values()), len(seeds))

        def shaped(rows: np.ndarray) -> np.ndarray:
            return self.by_cell(rows)[:, index].reshape(*run_shape, *rows.shape[1:])

        result = xr.Dataset(
            {name: ((*run_dims, *v.dims), shaped(self.values[name])) for name, v in experiment.variables.items()},
            {**experiment.axes, "seed": seeds, "step": experiment.record.astype(np.int64)},
            dict(attrs),
        )
        reached = xr.DataArray(shaped(self.reached), dims=run_dims)
        if (reached < experiment.steps).any():
            for name, values in result.items():
                result[name] = values.where(reached >= (result.step if "step" in values.dims else experiment.steps))
            result = result.assign_coords(reached=reached)
        return result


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
        return namedtuple("State", fields)(**fields)
    except ValueError:  # Keys of a dict that are not attribute names.
        return fields
