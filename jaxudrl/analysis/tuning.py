"""Fair tuning: choosing a setting on some seeds, and reporting it on the others."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxudrl.analysis.metrics import at_last_step, place_of, with_dims

_BEST_BY_NAME = {"min": r"(\w+_)?(regret|error|loss)s?|rmsve|policy_distance", "max": r"objective"}


class Tuned(NamedTuple):
    """What `tuned` gives.

    Attributes:
        data: the metric at the chosen settings, for the seeds that had no part in the choice.
        settings: one variable for each tuned axis, with its chosen values.
        at_edge: for each tuned axis, whether the choice is the smallest or the largest number tried.
    """

    data: xr.DataArray
    settings: xr.Dataset
    at_edge: xr.Dataset


def tuned(
    data: xr.DataArray,
    over: str | Sequence[str],
    *,
    best: str | None = None,
    seeds: int | Sequence[int] | None = None,
    step: int | None = None,
) -> Tuned:
    """Choose the setting with the best mean on some seeds, and keep its results on the others.

    The best of several noisy means flatters its setting. The held-out seeds do not, so their
    intervals hold. A choice is made for each value of the other dimensions, such as each method.

    A setting that is NaN on a tuning seed, because it diverged or was not run, is never chosen. Of
    equally good ones, one inside the grid is. A choice at the edge suggests that the axis should grow;
    none is reported along an axis that holds labels, or that makes no difference.

    Args:
        data: a metric with a `seed` dimension, such as `result.regret`.
        over: the axis, or the axes, to tune.
        best: `"min"` or `"max"`. Default: `"min"` for a regret or an error, and `"max"` for `objective`.
            Give it for a metric that you have derived, since xarray keeps the name through arithmetic.
        seeds: those to tune on: so many of the lowest, or a list. Default: half of them.
        step: the recorded step at which settings are judged. Default: the last.

    Returns:
        The held-out `data`, the chosen `settings`, and whether each is `at_edge`. Another metric at the same
            settings is `result.error.sel(found.settings).sel(seed=found.data.seed)`.

    Example:
        ```python
        def learner(scale):
            return ju.explore.ucbvi(ju.envs.river_swim(), ju.bonuses.hoeffding(scale))


        regret = ju.sweep(learner, {"scale": [0.01, 0.1, 1.0]}, seeds=16, steps=200).regret
        found = ju.analysis.tuned(regret, "scale")
        print(found.settings.scale.item(), found.at_edge.scale.item(), found.data.sel(step=200).mean().item())
        ```
    """
    over = [over] if isinstance(over, str) else list(dict.fromkeys(over))
    if not over or {"seed", "step"} & set(over):
        raise ValueError(f"over must name at least one axis of the sweep, and neither seed nor step; not {over}.")
    data = with_dims(data, "seed", *over).drop_vars("reached", errors="ignore")
    tuning = _tuning_seeds(data.seed.values, seeds)
    judged = at_last_step(data) if step is None else data.isel(step=[place_of(data, "step", step)])
    judged = judged.isel(seed=tuning, step=0, drop=True, missing_dims="ignore").reset_coords(drop=True)
    score = (_sign(data, best) * judged.astype(float).mean("seed", skipna=False)).transpose(..., *over)
    if score.isnull().all(over).any():
        raise ValueError("For some value of the other axes, every setting is NaN on a tuning seed. Finish the sweep.")

    edges = [_edges(score, dim) for dim in over]
    is_best = score == score.min(over)
    rank = xr.where(is_best, sum(edge.astype(int) for edge in edges), len(over) + 1)
    index = rank.argmin(over)
    assert isinstance(index, dict)
    return Tuned(
        data.isel(index).isel(seed=~tuning),
        xr.Dataset({dim: data[dim].isel({dim: index[dim]}).reset_coords(drop=True) for dim in over}),
        xr.Dataset({dim: edge.isel(index).reset_coords(drop=True) for dim, edge in zip(over, edges, strict=True)}),
    )


def _edges(score: xr.DataArray, dim: str) -> xr.DataArray:
    """Which settings have no tried one beyond them along an axis."""
    if score[dim].dtype.kind not in "fiu":
        return xr.zeros_like(score, bool)
    tried = score[dim].where(score.notnull())
    is_flat = (score.min(dim) == score.max(dim)) & (score.count(dim) > 1)
    return ((tried == tried.min(dim)) | (tried == tried.max(dim))) & ~is_flat


def _sign(data: xr.DataArray, best: str | None) -> int:
    is_negated = (data < 0).any() and not (data > 0).any()  # It has kept its name.
    if best is None and not is_negated:
        best = next((way for way, names in _BEST_BY_NAME.items() if re.fullmatch(names, str(data.name))), None)
    if best not in _BEST_BY_NAME:
        raise ValueError(f'Say whether the best {data.name or "value"} is low or high: best="min" or best="max".')
    return 1 if best == "min" else -1


def _tuning_seeds(present: np.ndarray, seeds: int | Sequence[int] | None) -> np.ndarray:
    asked = np.asarray(len(present) // 2 if seeds is None else seeds)
    if asked.dtype.kind not in "iu" or asked.ndim > 1 or (asked < 0).any():
        raise ValueError(f"seeds must be a count or a list of seeds, not {seeds!r}.")
    listed = asked if asked.ndim else np.sort(present)[: int(asked)]
    if missing := np.setdiff1d(listed, present).tolist():
        raise ValueError(f"The data has no seed {missing[0]} to tune on.")
    tuning = np.isin(present, listed)
    if tuning.all() or not tuning.any():
        raise ValueError(
            f"Tuning needs some seeds to choose with and others to report, and would get {tuning.sum()} and "
            f"{(~tuning).sum()}. Sweep more seeds, or change seeds=."
        )
    return tuning
