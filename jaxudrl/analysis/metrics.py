"""Checking, selecting and labelling a metric, for the statistics and the plots alike."""

from typing import Any

import numpy as np
import xarray as xr


def tail_of(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence is {confidence}; it must be between 0 and 1, such as 0.95.")
    return (1 - confidence) / 2


def with_dims(data: Any, *dims: str) -> xr.DataArray:
    data = require_metric(data)
    if missing := [dim for dim in dims if dim not in data.dims]:
        raise ValueError(
            f"The data has no dimension {missing[0]!r}. It has: {', '.join(map(str, data.dims)) or 'none'}."
        )
    if empty := [dim for dim in dims if not data.sizes[dim]]:
        raise ValueError(f"The data has no {empty[0]} left. Select points at which some runs have finished.")
    return data


def require_metric(data: Any) -> xr.DataArray:
    """Return `data` if it is one metric of a result."""
    if not isinstance(data, xr.DataArray):
        names = f" This result has: {', '.join(map(str, data))}." if isinstance(data, xr.Dataset) else ""
        raise ValueError(f"Pass one metric of a result, such as result.error, not a {type(data).__name__}.{names}")
    return data


def at_last_step(metric: xr.DataArray) -> xr.DataArray:
    """At the last step that has any values. The dimension stays."""
    if "step" not in metric.dims:
        return metric
    computed = metric.notnull().any([dim for dim in metric.dims if dim != "step"]).values
    return metric.isel(step=[np.argmax(np.where(computed | ~computed.any(), metric.step, -np.inf))])


def place_of(data: xr.DataArray, dim: str, label: Any) -> int:
    """Where a label stands on a dimension. A float need only be right to rounding."""
    labels = with_dims(data, dim)[dim].values
    if labels.dtype.kind == "f" and isinstance(label, int | float | np.number):
        distance = np.where(np.isclose(labels, label, rtol=1e-6, atol=0), abs(labels - label), np.inf)
    else:
        distance = np.array([0 if value == label else np.inf for value in labels.tolist()])
    if not np.isfinite(distance).any():
        raise ValueError(f"{dim} has no value {label!r}. It has: {', '.join(texts_of(labels[:20]))}.")
    return int(distance.argmin())


def texts_of(values: np.ndarray) -> list[str]:
    """Labels as text. Floats get as many digits as it takes to tell them apart."""
    if values.dtype.kind != "f":
        return list(map(str, values))
    spellings = ([f"{value:.{digits}g}" for value in values] for digits in range(4, 18))
    return next(texts for texts in spellings if len(set(texts)) >= len(np.unique(values)))
