"""A store's result as netCDF, and the proof, before any run, that it can be written and read back.

The root group is the dataset that users see. What the store needs in order to grow is in a group
of its own, in the same file, so that the two are always replaced together.
"""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxudrl.results.manifest import Manifest
from jaxudrl.results.pieces import Piece
from jaxudrl.results.states import Saved, is_state
from jaxudrl.results.table import Experiment, Table

_GROUP = "/jaxudrl.store"


def encoded(table: Table, manifest: Manifest, states: list[Saved]) -> Any:
    """The file's bytes. They are made in memory, so that a full disk is an OSError and not a fault inside HDF5."""
    result, rows = table.to_dataset(manifest.dataset_attrs()), table.rows(np.arange(table.experiment.runs))
    # Nothing is written twice, but for integers that are too long for the floats of a result with gaps.
    exact = {name: x for name, x in rows.values.items() if x.dtype != result[name].dtype and x.itemsize == 8}
    states = [] if table.experiment.has_states and "reached" not in result.coords else states
    packed = io.BytesIO()
    arrays: dict[str, Any] = Piece(manifest, rows._replace(values=exact), states).to_arrays()
    np.savez(packed, **arrays)
    return _with_group(result, np.frombuffer(packed.getbuffer(), np.uint8))


def _with_group(result: xr.Dataset, packed: np.ndarray) -> Any:
    group = xr.Dataset({"npz": ("npz.byte", packed)})
    return xr.DataTree.from_dict({"/": result, _GROUP: group}).to_netcdf(engine="netcdf4")


def read_result(source: Any) -> xr.Dataset:
    return xr.load_dataset(source, engine="netcdf4")


def read_piece(path: Path) -> tuple[xr.Dataset, Piece | None]:
    """The dataset, and the same as a piece of the store, if the file has what that needs."""
    groups = xr.open_groups(path, engine="netcdf4")  # One opening, since a sweep may replace the file.
    try:
        result = groups["/"].load()
        if _GROUP not in groups:
            return result, None
        arrays = dict(np.load(io.BytesIO(groups[_GROUP].npz.values.data), allow_pickle=False))
    finally:
        for group in groups.values():
            group.close()
    piece = Piece.from_arrays(arrays)
    experiment = piece.manifest.experiment
    values = {
        name: result[name].values.reshape(experiment.runs, *experiment.row_shape(name)) for name in experiment.variables
    }
    metrics = {name: rows for name, rows in values.items() if not is_state(name)} | piece.rows.values
    in_root = experiment.has_states and "reached" not in result.coords
    states = list(_states(piece.manifest, values)) if in_root else piece.states
    return result, piece._replace(rows=piece.rows._replace(values=metrics), states=states)


def _states(manifest: Manifest, values: Mapping[str, np.ndarray]) -> Iterator[Saved]:
    """From the result's variables, each cohort's states in its own shapes."""
    cohort_of = manifest.cohort_of.repeat(len(manifest.experiment.seeds))
    for number, cohort in enumerate(manifest.cohorts):
        runs = np.flatnonzero(cohort_of == number)
        index = runs if len(runs) < len(cohort_of) else slice(None)
        leaves = {
            name: values[name][(index, *map(slice, shape))].astype(dtype, copy=False)
            for name, shape, dtype in cohort.state_forms()
        }
        yield Saved(runs, manifest.experiment.steps, leaves)


def rehearse(experiment: Experiment, attrs: Mapping[str, Any]) -> None:
    """Refuse a sweep whose result could not be stored."""
    empty = experiment.empty_result(attrs)
    try:
        back = read_result(_with_group(empty, np.zeros(1, np.uint8)))
        lost = [
            repr(name)
            for name, variable in empty.variables.items()
            if name not in back.variables or not variable.equals(back.variables[name])
        ] + [
            f"the attribute {name!r}"
            for name, value in attrs.items()
            if not np.array_equal(back.attrs.get(name, ()), value, equal_nan=isinstance(value, float))
        ]
    except Exception as error:  # netCDF and xarray raise errors of many kinds.
        lost = [f"{type(error).__name__}: {error}"]
    if lost:
        raise ValueError(
            f"netCDF cannot hold this result ({'; '.join(lost)}). Look at the names and labels of the axes, metrics "
            "and dims, and at attrs; or leave out path. Nothing was run."
        )
