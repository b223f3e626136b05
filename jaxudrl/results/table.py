"""A sweep's results while they come in, and their form as an `xarray.Dataset`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxudrl.results.states import Saved, is_state


class Variable(NamedTuple):
    """What a run contributes to one variable of the result; to a metric, at each recorded step."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str
    ragged: bool = False  # Whether it may be filled up with zeros, to the size that it has at other points.


def merged_variables(programs: Sequence[Mapping[str, Variable]], states: bool) -> dict[str, Variable]:
    """The result's variables. A metric that only some of the programs have becomes a float, to hold NaN."""
    variables = {}
    for name in dict.fromkeys(name for own in programs for name in own if states or not is_state(name)):
        forms = [own[name] for own in programs if name in own]
        shapes = {form.shape for form in forms}
        if all(form.ragged for form in forms) and len(set(map(len, shapes))) == 1:
            shapes = {tuple(map(max, zip(*shapes, strict=True)))}
        if is_state(name) and len(forms) < len(programs):
            raise ValueError(f"Only some points' states have {name}. Sweep those separately, or leave out states=True.")
        if len(shapes) > 1:
            raise ValueError(
                f"{name} changes shape along the axes, so it fits no one array. Sweep each size separately."
            )
        dtype = np.result_type(*(form.dtype for form in forms), *["float32"] * (len(forms) < len(programs)))
        if dtype.kind == "c":
            raise ValueError(f"{name} is complex, which netCDF cannot hold. Keep its real and imaginary parts.")
        variables[name] = forms[0]._replace(shape=shapes.pop(), dtype=dtype.name)
    return variables


def places(labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each label stands among the others, or -1."""
    if np.array_equal(labels, among):
        return np.arange(len(labels))
    order = np.argsort(among, kind="stable")
    nearest = order[np.searchsorted(among[order], labels).clip(max=len(among) - 1)]
    return np.where(among[nearest] == labels, nearest, -1)


@dataclass(frozen=True)
class Experiment:
    """What a sweep computes. Run `cell * len(seeds) + position` has the seed at that position."""

    axes: dict[str, np.ndarray]
    seeds: np.ndarray
    steps: int
    record: np.ndarray
    variables: dict[str, Variable]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def runs(self) -> int:
        return self.cells * len(self.seeds)

    @property
    def has_states(self) -> bool:
        return any(map(is_state, self.variables))

    def row_shape(self, name: str) -> tuple[int, ...]:
        return self.variables[name].shape if is_state(name) else (len(self.record), *self.variables[name].shape)

    def bytes_per_run(self) -> int:
        """With the engine's own bookkeeping."""
        sizes = (math.prod(self.row_shape(name)) * np.dtype(v.dtype).itemsize for name, v in self.variables.items())
        return 24 + len(self.record) + sum(sizes)

    def cells_of(self, axes: Mapping[str, np.ndarray]) -> np.ndarray:
        """For each cell of another grid, its number in this one, or -1."""
        return _flat_places([(axes[name], labels) for name, labels in self.axes.items()])

    def runs_of(self, other: "Experiment") -> np.ndarray:
        """For each run of another experiment, its number in this one, or -1."""
        pairs = [(other.axes[name], labels) for name, labels in self.axes.items()]
        return _flat_places([*pairs, (other.seeds, self.seeds)])

    def extent(self) -> tuple[Any, ...]:
        """It is equal for an experiment and one that contains it only if they have the same runs and results."""
        return self.shape, len(self.seeds), self.steps, len(self.record), self.variables

    def empty_result(self, attrs: Mapping[str, Any]) -> xr.Dataset:
        """The result without seeds. It is refused if xarray cannot hold it."""
        dims = {dim for variable in self.variables.values() for dim in variable.dims} | self.axes.keys()
        for name in sorted(dims & self.variables.keys()):
            raise ValueError(f"{name!r} names both a variable of the result and one of its axes. Rename either.")
        for name, variable in self.variables.items():
            if len(set(variable.dims)) < len(variable.dims) or not all(isinstance(x, str) for x in variable.dims):
                raise ValueError(f"The axes of {name!r} are named {variable.dims}. Give each its own name, as text.")
        try:
            return Table(replace(self, seeds=self.seeds[:0])).to_dataset(attrs)
        except ValueError as error:
            raise ValueError(f"The metrics do not fit one dataset: {error}. Rename their axes in dims.") from None


def _flat_places(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    flat = np.zeros(1, np.int64)
    for labels, among in pairs:
        place = places(labels, among)
        flat = np.where((flat[:, None] >= 0) & (place >= 0), flat[:, None] * len(among) + place, -1).ravel()
    return flat


class Rows(NamedTuple):
    """The metrics of some runs, apart from any table."""

    runs: np.ndarray
    record: np.ndarray
    reached: np.ndarray
    known: np.ndarray
    values: dict[str, np.ndarray]


class Table:
    """One row per run."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.seeds, runs = experiment, experiment.seeds, experiment.runs
        self.reached = np.full(runs, -1, np.int32)  # The last step taken.
        # A run can have passed a step before anyone asked for it to be recorded.
        self.known = np.zeros((runs, len(experiment.record)), bool)
        self.has_state = np.zeros(runs, bool)
        self.values = {
            name: np.zeros((runs, *experiment.row_shape(name)), v.dtype) for name, v in experiment.variables.items()
        }

    def runs(self, cells: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return cells * len(self.seeds) + places(seeds, self.seeds)

    def by_cell(self, rows: np.ndarray) -> np.ndarray:
        """A view of per-run data as `[cells, seeds, ...]`."""
        return rows.reshape(self.experiment.cells, len(self.seeds), *rows.shape[1:])

    def rows(self, runs: np.ndarray) -> Rows:
        index = as_slice(runs)
        metrics = {name: values[index] for name, values in self.values.items() if not is_state(name)}
        return Rows(runs, self.experiment.record, self.reached[index], self.known[index], metrics)

    def absorb(self, rows: Rows) -> None:
        """Take over what these rows know. Runs numbered -1, and steps that this table lacks, are passed over."""
        columns = places(rows.record, self.experiment.record)
        theirs = _index(np.flatnonzero(rows.runs >= 0), np.flatnonzero(columns >= 0))
        runs = rows.runs[rows.runs >= 0]
        mine, known = _index(runs, columns[columns >= 0]), rows.known[theirs]
        complete = known.all()
        for name, values in self.values.items():
            if not is_state(name) and known.size:
                new = rows.values[name][theirs] if name in rows.values else np.nan
                where = known.reshape(known.shape + (1,) * (values.ndim - 2))
                values[mine] = new if complete else np.where(where, new, values[mine])
        self.known[mine] = True if complete else self.known[mine] | known
        reached = np.minimum(rows.reached[rows.runs >= 0], self.experiment.steps)
        self.reached[runs] = np.maximum(self.reached[runs], reached)

    def put_states(self, saved: Saved) -> None:
        """Fill the state's variables, if the table has them and these are final states."""
        if self.experiment.has_states and saved.step == self.experiment.steps:
            for name, leaf in saved.leaves.items():
                place: Any = (saved.runs, *map(slice, leaf.shape[1:]))  # A ragged leaf may not fill its variable.
                self.values[name][place] = leaf
            self.has_state[saved.runs] = True

    def share(self, cells: np.ndarray, seed: int) -> None:
        """At these cells the seed makes no difference, so one run stands for all."""
        if len(cells) and len(self.seeds) > 1:
            (position,) = places(np.array([seed]), self.seeds)
            for rows in map(self.by_cell, [*self.values.values(), self.reached, self.known, self.has_state]):
                rows[cells] = rows[cells, position][:, None]

    def to_dataset(self, attrs: Mapping[str, Any], part: Experiment | None = None) -> xr.Dataset:
        """All, or the seeds and steps of `part`. What is missing is NaN, and `reached` then marks the result."""
        experiment, part = self.experiment, part or self.experiment
        seeds = as_slice(places(part.seeds, self.seeds))
        columns = as_slice(places(part.record, experiment.record))
        run_dims, run_shape = (*experiment.axes, "seed"), (*experiment.shape, len(part.seeds))

        def shaped(rows: np.ndarray, has_steps: bool = False) -> np.ndarray:
            chosen = self.by_cell(rows)[:, seeds]
            chosen = chosen[:, :, columns] if has_steps else chosen
            return chosen.reshape(*run_shape, *chosen.shape[2:])

        reached, known, has_state = shaped(self.reached), shaped(self.known, True), shaped(self.has_state)
        complete = (reached == experiment.steps).all() and known.all()
        complete &= not experiment.has_states or has_state.all()
        variables = {}
        for name, variable in experiment.variables.items():
            values, present = shaped(self.values[name], not is_state(name)), has_state if is_state(name) else known
            if not complete:
                nan = np.array(np.nan, np.result_type(values, np.float32))
                values = np.where(present.reshape(present.shape + (1,) * len(variable.dims)), values, nan)
            variables[name] = (*run_dims, *["step"] * (not is_state(name)), *variable.dims), values
        coords: dict[str, Any] = {**experiment.axes, "seed": part.seeds, "step": part.record.astype(np.int64)}
        return xr.Dataset(variables, coords if complete else coords | {"reached": (run_dims, reached)}, dict(attrs))


def as_slice(index: np.ndarray) -> Any:
    """Consecutive numbers as a slice, which copies nothing."""
    return slice(index[0], index[-1] + 1) if len(index) and (np.diff(index) == 1).all() else index


def _index(rows: np.ndarray, columns: np.ndarray) -> tuple[Any, Any]:
    down, across = as_slice(rows), as_slice(columns)
    return (down, across) if isinstance(down, slice) or isinstance(across, slice) else (rows[:, None], columns)
