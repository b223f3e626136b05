"""A result as netCDF, and the proof, before any run, that it can be written and read back."""

from typing import Any

import numpy as np
import xarray as xr

from jaxudrl.results.manifest import Manifest, differences


def encoded(result: xr.Dataset) -> Any:
    """The file's bytes. They are made in memory, so that a full disk is an OSError and not a fault inside HDF5."""
    return result.to_netcdf(engine="netcdf4")


def rehearse(manifest: Manifest) -> None:
    """Refuse a sweep whose result could not be stored."""
    empty = manifest.experiment.empty_result(manifest.dataset_attrs())
    try:
        back = Manifest.from_dataset(xr.load_dataset(encoded(empty), engine="netcdf4"))
        lost = differences(back, manifest) + [
            f"the attribute {name!r}"
            for name, value in manifest.attrs.items()
            if not np.array_equal(back.attrs.get(name, ()), value, equal_nan=isinstance(value, float))
        ]
    except Exception as error:  # netCDF and xarray raise errors of many kinds.
        lost = [f"{type(error).__name__}: {error}"]
    if lost:
        raise ValueError(
            f"netCDF cannot hold this result ({'; '.join(lost)}). Look at the names and labels of the axes, metrics "
            "and dims, and at attrs; or leave out path. Nothing was run."
        )
