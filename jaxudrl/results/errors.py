"""What can go wrong with a store."""

import xarray as xr


class StoreError(ValueError):
    """The path holds something other than this sweep, or another process is using it."""


class SaveError(OSError):
    """The disk refused a save. `result` holds what had been computed."""

    result: xr.Dataset | None = None
