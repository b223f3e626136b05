"""Means over seeds with their intervals, of a metric or of the difference between two settings."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from jaxudrl.analysis.metrics import place_of, tail_of, texts_of, with_dims

Baseline = Mapping[str, Any] | xr.DataArray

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
    found = student(with_dims(data, "seed"), confidence)
    sign_is_known = (found.seeds >= _SEEDS_THAT_SHOW_A_SIGN) | bool(_NEVER_NEGATIVE.fullmatch(str(data.name)))
    return found.assign(low=np.maximum(found.low, xr.where(sign_is_known & ~(data < 0).any(), 0, -np.inf)))


def paired(data: xr.DataArray, baseline: Baseline, confidence: float = 0.95) -> xr.Dataset:
    """The mean of `data - baseline` on the same seeds, with Student's interval for paired samples.

    A seed gives every point of a sweep the same random numbers. The luck that two settings share
    cancels in their difference, so this can tell them apart where their own intervals overlap.
    It assumes that the mean difference is about normal.

    Args:
        data: a metric with a `seed` dimension.
        baseline: the setting to compare with, such as `{"method": "ucbvi"}`; or its metric, from any sweep.
            Only the seeds and steps that both have are used.
        confidence: the level of the interval.

    Returns:
        `mean`, the interval `low` to `high`, and the number of `seeds`, for every setting but the baseline.

    Example:
        ```python
        def learner(scale):
            return ju.explore.ucbvi(ju.envs.river_swim(), ju.bonuses.hoeffding(scale))


        regret = ju.sweep(learner, {"scale": [0.03, 0.1]}, seeds=16, steps=100).regret
        print(ju.analysis.paired(regret.sel(step=100), {"scale": 0.1}).to_dataframe())
        ```
    """
    return student(differences(data, baseline), confidence)


def differences(data: xr.DataArray, baseline: Baseline) -> xr.DataArray:
    """Each seed's `data - baseline`, under a name that says so."""
    data = with_dims(data, "seed").astype(float)
    if isinstance(baseline, xr.DataArray):
        found, against = data - with_dims(baseline, "seed").reset_coords(drop=True), "the baseline"
        if not found.size:
            raise ValueError("The data and the baseline have no seed, step or axis value in common.")
    else:
        if not isinstance(baseline, Mapping) or not baseline or "seed" in baseline:
            raise ValueError(
                f'baseline must name a setting, such as {{"scale": 0.1}}, or be a metric; not {baseline!r}.'
            )
        index = {dim: place_of(data, dim, label) for dim, label in baseline.items()}
        against = ", ".join(f"{dim} = {texts_of(data[dim].values)[place]}" for dim, place in index.items())
        found = data - data.isel(index).reset_coords(drop=True)
        varied = [dim for dim in index if data.sizes[dim] > 1]
        if not varied:
            raise ValueError(f"There is no other setting to compare with {against}.")
        found[index] = np.nan
        found = found.drop_isel({varied[0]: index[varied[0]]}) if len(varied) == 1 else found
    return found.rename(f"{data.name or 'value'} minus that of {against}")


def student(data: xr.DataArray, confidence: float) -> xr.Dataset:
    tail, data = tail_of(confidence), data.astype(float)
    seeds = data.count("seed")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        mean, spread = data.mean("seed"), data.std("seed", ddof=1)
    half = stats.t.isf(tail, seeds - 1) * spread / np.sqrt(seeds)
    return xr.Dataset({"mean": mean, "low": mean - half, "high": mean + half, "seeds": seeds})
