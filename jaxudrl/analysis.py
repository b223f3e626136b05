"""Statistics over seeds: confidence intervals, sample complexity, and log-log slopes.

The functions take a metric of a sweep, such as `result.error`, and keep its other dimensions.
Resampling is seeded, so the same data give the same interval.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

__all__ = ["bound", "mean_interval", "sample_complexity", "slope"]

_RESAMPLED_AT_ONCE = 2**24  # Entries.


def mean_interval(data: xr.DataArray, confidence: float = 0.95) -> xr.Dataset:
    """The `mean` over seeds, with Student's interval `low` to `high`, and the number of `seeds`.

    NaN, such as a partial result's missing runs, is left out. One seed gives no interval.
    """
    tail = _tail(confidence)
    data = _with_dims(data, "seed").astype(float)
    seeds = data.count("seed")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        mean, spread = data.mean("seed"), data.std("seed", ddof=1)
    half = special.stdtrit(seeds - 1, 1 - tail) * spread / np.sqrt(seeds)
    return xr.Dataset({"mean": mean, "low": mean - half, "high": mean + half, "seeds": seeds})


def sample_complexity(
    error: xr.DataArray,
    epsilon: float | Sequence[float] | xr.DataArray,
    delta: float = 0.1,
    confidence: float = 0.95,
    resamples: int = 1000,
) -> xr.Dataset:
    """K(epsilon, delta): the first recorded step from which at most a share `delta` of the seeds has `error > epsilon`.

    Returns `episodes`, a bootstrap interval over seeds `low` to `high`, and `censored`. If the last
    recorded step still fails, `censored` is true and `episodes` is infinite: K is larger than the
    run. K is only as fine as the recorded steps.

    Args:
        error: a metric with dimensions `seed` and `step`.
        epsilon: a number; a list, which adds a dimension; or an array over the result's own axes.
        delta: the share of seeds that may fail.
        confidence: of the interval.
        resamples: the size of the bootstrap.
    """
    tail = _tail(confidence)
    if not 0 <= delta < 1:
        raise ValueError(f"delta is {delta}; it must be in [0, 1).")
    if _with_dims(error, "seed", "step").isnull().any():
        raise ValueError("error has NaN. If the sweep is partial, finish it, or use error.dropna('seed').")
    if not isinstance(epsilon, xr.DataArray) and np.ndim(epsilon):
        epsilon = xr.DataArray(np.asarray(epsilon, float), {"epsilon": np.asarray(epsilon, float)})
    error = error.sortby("step")
    seeds, after = error.sizes["seed"], np.append(error.step.values, np.inf)

    def first_good(failures: np.ndarray) -> np.ndarray:
        failing = failures > delta * seeds + 1e-9
        return after[(failing * np.arange(1, len(after))).max(-1)]

    def estimate(failed: np.ndarray) -> tuple[Any, ...]:
        draws = first_good(_resampled_sums(failed.astype(np.float32), resamples))
        return first_good(failed.sum(0)), *np.quantile(draws, [tail, 1 - tail], method="inverted_cdf")

    found = xr.apply_ufunc(
        estimate, error > epsilon, input_core_dims=[["seed", "step"]], output_core_dims=[[]] * 3, vectorize=True
    )
    return xr.Dataset(dict(zip(("episodes", "low", "high"), found, strict=True)) | {"censored": np.isinf(found[0])})


def slope(data: xr.DataArray, x: str = "step", confidence: float = 0.95, resamples: int = 1000) -> xr.Dataset:
    """The least-squares line through `log(data)` against the logarithm of the coordinate `x`.

    Returns `slope` with an interval `low` to `high`, `intercept`, and the number of `points` used:
    those where both are positive and finite. With a `seed` dimension the line goes through the
    mean, and the interval is a bootstrap over seeds. Without one it is the regression's own.
    Select the range to fit first, for instance `data.sel(step=slice(1000, None))`.
    """
    tail = _tail(confidence)
    has_seeds = "seed" in _with_dims(data, x).dims
    if data[x].dtype.kind not in "fiu":
        raise ValueError(f"A slope needs numbers on its x axis, and {x} holds labels.")
    position = data[x].values.astype(float)

    def fit(values: np.ndarray) -> tuple[float, ...]:
        mean = values.mean(0) if has_seeds else values
        used = (position > 0) & (mean > 0) & np.isfinite(mean)
        if used.sum() < 2:
            return np.nan, np.nan, np.nan, np.nan, used.sum()
        across, up = np.log(position[used]), np.log(mean[used])
        lever = (across - across.mean()) / ((across - across.mean()) ** 2).sum()
        gradient = lever @ up
        intercept = up.mean() - gradient * across.mean()
        low = high = np.nan
        if has_seeds and len(values) > 1:
            sums = _resampled_sums(values[:, used], resamples)
            if (usable := (sums > 0).all(1)).any():
                low, high = np.quantile(np.log(sums[usable]) @ lever, [tail, 1 - tail])
        elif (spare := used.sum() - 2) > 0:
            variance = ((up - intercept - gradient * across) ** 2).sum() / spare
            low, high = gradient + np.array([-1, 1]) * special.stdtrit(spare, 1 - tail) * np.sqrt(
                variance * lever @ lever
            )
        return gradient, low, high, intercept, used.sum()

    core = ["seed", x] if has_seeds else [x]
    found = xr.apply_ufunc(fit, data.astype(float), input_core_dims=[core], output_core_dims=[[]] * 5, vectorize=True)
    return xr.Dataset(dict(zip(("slope", "low", "high", "intercept", "points"), found, strict=True)))


def bound(
    name: str,
    epsilon: Any,
    *,
    states: int,
    actions: int,
    horizon: int,
    gap: Any = None,
    delta: float = 0.1,
    rewards: int = 1,
) -> xr.DataArray:
    """A bound on K from Wu, Braverman and Yang's slides, up to constants, as a curve over `epsilon`.

    Constants, and logarithms other than `L = ln(1 / delta)`, are dropped. Compare slopes, not heights.

    | `name` | Episodes |
    | --- | --- |
    | `supervised` | `H² S A L / eps²` |
    | `reduction` | `rewards` times that |
    | `minimax_upper` | `H³ S A L / eps²` |
    | `minimax_lower` | `H² S A / eps²` |
    | `gap_upper` | `(H³ S A / gap + H⁴ S² A) L / eps` |
    | `gap_lower` | `H² S A L / (gap eps)`, and for H = 1, `S A L / gap²` |
    """
    values = np.atleast_1d(np.asarray(epsilon, float))
    S, A, H, L, eps = states, actions, horizon, math.log(1 / delta), xr.DataArray(values, {"epsilon": values})
    formulas = {
        "supervised": lambda: H**2 * S * A * L / eps**2,
        "reduction": lambda: rewards * H**2 * S * A * L / eps**2,
        "minimax_upper": lambda: H**3 * S * A * L / eps**2,
        "minimax_lower": lambda: H**2 * S * A / eps**2,
        "gap_upper": lambda: (H**3 * S * A / gap + H**4 * S**2 * A) * L / eps,
        "gap_lower": lambda: H**2 * S * A * L / (gap * eps) if H > 1 else S * A * L / gap**2 * xr.ones_like(eps),
    }
    if name not in formulas:
        raise ValueError(f"Unknown bound {name!r}. Choose from: {', '.join(formulas)}.")
    if name.startswith("gap") and gap is None:
        raise ValueError(f"The bound {name} needs a gap.")
    return formulas[name]().rename(f"{name.replace('_', ' ')} bound, up to constants")


def _resampled_sums(rows: np.ndarray, resamples: int) -> np.ndarray:
    """The column sums of bootstrap resamples of the rows."""
    generator, count = np.random.default_rng(0), len(rows)
    block = max(1, _RESAMPLED_AT_ONCE // count)
    sizes = [min(block, resamples - done) for done in range(0, resamples, block)]
    return np.concatenate(
        [generator.multinomial(count, np.full(count, 1 / count), size).astype(rows.dtype) @ rows for size in sizes]
    )


def _tail(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence is {confidence}; it must be between 0 and 1, such as 0.95.")
    return (1 - confidence) / 2


def _with_dims(data: Any, *dims: str) -> xr.DataArray:
    data = require_metric(data)
    if missing := [dim for dim in dims if dim not in data.dims]:
        raise ValueError(
            f"The data has no dimension {missing[0]!r}. It has: {', '.join(map(str, data.dims)) or 'none'}."
        )
    return data


def require_metric(data: Any) -> xr.DataArray:
    """Return `data` if it is one metric of a result."""
    if not isinstance(data, xr.DataArray):
        names = f" This result has: {', '.join(map(str, data))}." if isinstance(data, xr.Dataset) else ""
        raise ValueError(f"Pass one metric of a result, such as result.error, not a {type(data).__name__}.{names}")
    return data
