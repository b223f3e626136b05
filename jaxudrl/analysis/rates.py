"""How fast errors fall: sample complexity, log-log slopes, and the bounds to compare them with."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from jaxudrl.analysis.metrics import tail_of, with_dims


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
    tail = tail_of(confidence)
    if not 0 <= delta < 1:
        raise ValueError(f"delta is {delta}; it must be in [0, 1).")
    if with_dims(error, "seed", "step").isnull().any():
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

    if "epsilon" in error.dims and np.ndim(epsilon) and not isinstance(epsilon, xr.DataArray):
        raise ValueError("The sweep has an axis epsilon of its own. For a list, use error.rename(epsilon=...) first.")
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
    tail = tail_of(confidence)
    has_seeds = "seed" in with_dims(data, x).dims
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
