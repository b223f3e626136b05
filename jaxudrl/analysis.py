"""Statistics over seeds: confidence intervals, sample complexity, and log-log slopes.

The functions take a metric of a sweep, such as `result.error`, and keep its other dimensions.
Every interval is for one point, not for all at once, and takes the seeds to be independent.
"""

import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

__all__ = ["bound", "mean_interval", "sample_complexity", "slope"]

_NEVER_NEGATIVE = re.compile(r"(\w+_)?(regret|error)s?|objective|rmsve|policy_distance|exploration_value")
_SEEDS_THAT_SHOW_A_SIGN = 8  # With a negative mean, all are positive less than once in 256 times.


def mean_interval(data: xr.DataArray, confidence: float = 0.95) -> xr.Dataset:
    """The mean over seeds, with Student's interval `mean ± t s / sqrt(n)`.

    The interval assumes that the mean is about normal: the values are, or the seeds are many. It is
    too narrow for a metric that a few rare seeds dominate, such as an error that is nearly always zero.

    It ends at zero if the metric is never negative: no value is, and either there are at least eight
    seeds, or it is one of the library's errors, regrets or probabilities.

    Args:
        data: a metric with a `seed` dimension. NaN, such as a partial result's missing runs, is left out.
        confidence: the level of the interval.

    Returns:
        `mean`, the interval `low` to `high`, and the number of `seeds`. One seed gives no interval: NaN.

    Example:
        ```python
        algorithm = ju.explore.ucbvi(ju.envs.river_swim(), ju.bonuses.hoeffding(0.1))
        result = ju.sweep(lambda: algorithm, seeds=16, steps=100)
        print(ju.analysis.mean_interval(result.regret.sel(step=100)))
        ```
    """
    tail = _tail(confidence)
    data = _with_dims(data, "seed").astype(float)
    seeds = data.count("seed")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        mean, spread = data.mean("seed"), data.std("seed", ddof=1)
    half = stats.t.isf(tail, seeds - 1) * spread / np.sqrt(seeds)
    sign_is_known = (seeds >= _SEEDS_THAT_SHOW_A_SIGN) | bool(_NEVER_NEGATIVE.fullmatch(str(data.name)))
    floor = xr.where(sign_is_known & ~(data < 0).any(), 0, -np.inf)
    return xr.Dataset({"mean": mean, "low": np.maximum(mean - half, floor), "high": mean + half, "seeds": seeds})


def sample_complexity(
    error: xr.DataArray,
    epsilon: float | Sequence[float] | xr.DataArray,
    delta: float = 0.1,
    confidence: float = 0.95,
    resamples: int | None = None,
) -> xr.Dataset:
    """K(epsilon, delta): the first recorded step from which at most a share `delta` of the seeds has `error > epsilon`.

    The interval comes from exact binomial tests of the number of failing seeds. If a seed stays good
    once it is good, its ends are the usual order statistics for a quantile. It holds for any
    distribution and any number of seeds, and if errors go up again too. It assumes only that the
    probability of failing does not return above `delta` unseen, between or after the recorded steps.

    A finite `high` needs `(1 - delta) ** seeds <= (1 - confidence) / 2`: at 95%, 36 seeds for
    `delta = 0.1` and 368 for `delta = 0.01`.

    Args:
        error: a metric with dimensions `seed` and `step`, without NaN.
        epsilon: a number; a list, which adds a dimension; or an array over the result's own axes.
            It is rounded to the precision of `error`.
        delta: the share of seeds that may fail.
        confidence: the level of the interval.
        resamples: has no effect; nothing is resampled.

    Returns:
        `episodes`, the interval `low` to `high`, and `censored`. Where the seeds cannot tell, `low` is
            zero or `high` is infinite. If the last recorded step still fails, `censored` is true and
            `episodes` is infinite: K is larger than the run.

    Example:
        ```python
        explorer = ju.explore.ucb_clip(ju.envs.hard(0.4), 0.4, mixture=False)
        error = ju.sweep(lambda: explorer, seeds=64, steps=1000).error
        print(ju.analysis.sample_complexity(error, epsilon=0.2, delta=0.1))
        ```
    """
    tail = _tail(confidence)
    if not 0 <= delta < 1:
        raise ValueError(f"delta is {delta}; it must be in [0, 1).")
    if _with_dims(error, "seed", "step").isnull().any():
        raise ValueError("error has NaN. If the sweep is partial, finish it, or use error.dropna('seed').")
    error = error.sortby("step")
    seeds, steps = error.sizes["seed"], error.step.values.astype(float)

    # How likely so few, or so many, failures would be if each seed failed with probability delta.
    counts = np.arange(seeds + 1)
    so_few, so_many = stats.binom.cdf(counts, seeds, delta), stats.binom.sf(counts - 1, seeds, delta)
    # Counts are whole, so a test uses less than its tail. The rest is shared among the steps, to find relapses.
    spare = (tail - so_many[so_many <= tail].max(initial=0)) / len(steps)
    recorded = np.append(steps, np.inf)
    soonest = np.append(0, np.minimum(steps + 1, recorded[1:]))  # K may lie between two recorded steps.

    def past_last(marked: np.ndarray) -> np.ndarray:
        return (marked * np.arange(1, len(steps) + 1)).max(-1)

    def estimate(failures: np.ndarray) -> tuple[np.ndarray, ...]:
        # Tests made in a fixed order, up to the first that is in doubt, need no correction for their number.
        surely_bad = np.logical_and.accumulate(so_many[failures] <= tail, -1) | (so_many[failures] <= spare)
        bad, maybe_bad = failures > delta * seeds + 1e-9, so_few[failures] > tail
        return recorded[past_last(bad)], soonest[past_last(surely_bad)], recorded[past_last(maybe_bad)]

    failures = (error > _thresholds(epsilon, error.dtype)).sum("seed")
    found = xr.apply_ufunc(estimate, failures, input_core_dims=[["step"]], output_core_dims=[[]] * 3)
    return xr.Dataset(dict(zip(("episodes", "low", "high"), found, strict=True)) | {"censored": np.isinf(found[0])})


def slope(data: xr.DataArray, x: str = "step", confidence: float = 0.95, resamples: int | None = None) -> xr.Dataset:
    """The least-squares line through `log(data)` against the logarithm of the coordinate `x`.

    With a `seed` dimension the line goes through the means, and the interval is Student's with the
    jackknife's standard error over seeds. Noise may be correlated along `x`. It assumes that the means
    are about normal, as `mean_interval` does, and is for the line through the true means at these
    points, whether or not they follow a power law.

    Without seeds the interval is the regression's own. It assumes a power law, and independent normal
    noise of one size in the logarithms. The points of one learning curve are not independent.

    Args:
        data: a metric. NaN is left out. Select the range to fit first, as in `data.sel(step=slice(1000, None))`.
        x: the dimension to fit along.
        confidence: the level of the interval.
        resamples: has no effect; nothing is resampled.

    Returns:
        `slope`, its interval `low` to `high`, `intercept`, and the number of `points` used, which are those where
            `x` and the mean are positive and finite. The interval is unbounded with one seed, if a mean
            is positive through one seed alone, or with two points and no seeds.

    Example:
        ```python
        explorer = ju.explore.minimax(ju.envs.two_state(0.7))
        value = ju.sweep(lambda: explorer, seeds=8, steps=2000).exploration_value
        print(ju.analysis.slope(value.sel(step=slice(500, None))))
        ```
    """
    tail = _tail(confidence)
    has_seeds = "seed" in _with_dims(data, x).dims
    if data[x].dtype.kind not in "fiu":
        raise ValueError(f"A slope needs numbers on its x axis, and {x} holds labels.")
    position = data[x].values.astype(float)

    def fit(values: np.ndarray) -> tuple[float, ...]:
        mean = np.nanmean(values, 0) if has_seeds else values
        used = (position > 0) & np.isfinite(position) & (mean > 0) & np.isfinite(mean)
        across = np.log(position[used])
        if len(np.unique(across)) < 2:
            return np.nan, np.nan, np.nan, np.nan, used.sum()
        line = stats.linregress(across, np.log(mean[used]))
        if has_seeds:
            spread, freedom = _jackknife(across, values[:, used])
        else:  # Scipy's standard error is NaN for a level line.
            spread, freedom = np.nan_to_num(line.stderr), len(across) - 2
        half = stats.t.isf(tail, freedom) * spread if freedom > 0 else np.inf
        return line.slope, line.slope - half, line.slope + half, line.intercept, used.sum()

    core = ["seed", x] if has_seeds else [x]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Points that no seed has reached.
        found = xr.apply_ufunc(
            fit, data.astype(float), input_core_dims=[core], output_core_dims=[[]] * 5, vectorize=True
        )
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

    Args:
        name: a row of the table.
        epsilon: the accuracies, a number or a list.
        states: S.
        actions: A.
        horizon: H.
        gap: the smallest gap, for the last two rows.
        delta: the probability of failing.
        rewards: how many there are, for `reduction`.

    Example:
        ```python
        curve = ju.analysis.bound("gap_upper", [0.01, 0.1], states=6, actions=2, horizon=4, gap=0.4)
        print(ju.analysis.slope(curve, "epsilon").slope.item())  # -1
        ```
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


def _thresholds(epsilon: Any, dtype: np.dtype) -> xr.DataArray:
    """`epsilon` in the errors' precision. In float64, a float32 error of 0.1 would exceed 0.1."""
    if not isinstance(epsilon, xr.DataArray):
        values = np.asarray(epsilon, float)
        epsilon = xr.DataArray(values, {"epsilon": values} if values.ndim else None)
    if epsilon.isnull().any():
        raise ValueError("epsilon has NaN; it must hold numbers.")
    return epsilon.astype(dtype) if dtype.kind == "f" else epsilon


def _jackknife(across: np.ndarray, values: np.ndarray) -> tuple[float, int]:
    """The standard error of the slope of the log means of `[seeds, points]` values, and its degrees of freedom."""
    values = values[~np.isnan(values).all(1)]
    present, filled = ~np.isnan(values), np.nan_to_num(values)
    sums, counts = filled.sum(0) - filled, present.sum(0) - present  # Without each seed in turn.
    if not (sums > 0).all():
        return np.inf, 0
    slopes = np.polyfit(across, np.log(sums / counts).T, 1)[0]
    return np.sqrt((len(values) - 1) * slopes.var()), counts.min()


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
