"""Summaries, plots and exports of a stored result."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import jaxudrl as ju
from jaxudrl import _checks as checks
from jaxudrl.cli import text, values

_ABOUT = ("command", "versions", "device", "backend", "backend_reason", "dtype")


def selected(path: Path, choices: Sequence[str] | None) -> xr.Dataset:
    """A stored result's metrics, with each `NAME=VALUE` dimension cut down to that value."""
    result = ju.load(path)
    result = result[[name for name, metric in result.items() if "step" in metric.dims]]
    for name, wanted in map(values.split_setting, choices or ()):
        labels = result[checks.choice("axis", name, list(map(str, result.dims)))].values
        if labels.dtype.kind in "fiu":
            match = np.isclose(labels, values.parse(name, wanted, float), rtol=1e-5, atol=0)
        else:
            match = labels.astype(str) == (wanted.title() if labels.dtype == bool else wanted)
        if not match.any():
            raise ValueError(f"{name} has no value {wanted}. It has: {_listed(labels)}.")
        result = result.isel({name: [abs(labels - float(wanted)).argmin() if match.sum() > 1 else match.argmax()]})
    return result


def _listed(labels: np.ndarray) -> str:
    def joined(some: np.ndarray) -> str:
        return ", ".join(f"{label:.6g}" if labels.dtype.kind == "f" else str(label) for label in some)

    if len(labels) < 10:
        return joined(labels)
    return f"{joined(labels[:3])}, ..., {joined(labels[-1:])} ({len(labels):,} values)"


def _unfinished(result: xr.Dataset) -> str:
    done = int((result.reached == result.attrs["steps"]).sum())
    return f"UNFINISHED: {done:,} of {result.reached.size:,} runs are done. Repeat the sweep's command to go on."


def _furthest(result: xr.Dataset) -> xr.Dataset:
    """Of a partial result, each point's furthest runs. With all, seeds would drop out along a curve and bend it."""
    return result.where(result.reached == result.reached.max("seed")) if "reached" in result.coords else result


def _scalar_metrics(result: xr.Dataset) -> list[str]:
    return [str(name) for name, metric in result.items() if metric.dims[-1] == "step"]


def _as_table(data: xr.Dataset) -> pd.DataFrame:
    order = next(iter(data.values())).dims
    return data.reset_coords(drop=True).to_dataframe(order).reset_index()


def summary(result: xr.Dataset) -> str:
    """What was run, and the mean of each metric at the last step."""
    lines = [f"{name}: {line}" for name in _ABOUT for line in result.attrs.get(name, "").splitlines()]
    lines += [f"{name}: {_listed(result[name].values)}" for name in result.coords if name in result.dims]
    lines += [_unfinished(result)] if "reached" in result.coords else []
    table = pd.DataFrame()
    for name in _scalar_metrics(result):
        found = _as_table(ju.analysis.mean_interval(_at_last_step(_furthest(result)[name]))).query("seeds > 0")
        halves = [f" +/- {half:.2g}" if np.isfinite(half) else "" for half in found.high - found["mean"]]
        found[name] = [f"{mean:.5g}{half}" for mean, half in zip(found["mean"], halves, strict=True)]
        found = found.drop(columns=["mean", "low", "high"])
        table = table.merge(found, "left") if len(table) else found
    if len(table):
        lines += ["", "Means over seeds, with 95% intervals:", text.printed(table)]
    return "\n".join(lines)


def _at_last_step(metric: xr.DataArray) -> xr.DataArray:
    """At the last step that has any values."""
    computed = metric.notnull().any([dim for dim in metric.dims if dim != "step"])
    return metric.isel(step=np.flatnonzero(computed)[-1:] if computed.any() else [-1])


def draw(result: xr.Dataset, metric: str | None, kind: str, x: str | None, y: str | None, out: Path) -> None:
    names = list(map(str, result))
    metric = metric or next(name for name in ("objective", "regret", "error", *names) if name in names)
    data = _furthest(result)[checks.choice("metric", metric, names)]
    if checks.choice("kind", kind, ("curves", "quantiles", "loglog", "heatmap")) == "heatmap":
        ax = ju.plot.heatmap(data, x, y)
    elif y is not None:
        raise ValueError("--y is for --kind heatmap. To choose what a curve shows, use --metric.")
    else:
        ax = getattr(ju.plot, kind)(data if x in (None, "step") else _at_last_step(data), x)
    if "reached" in result.coords:
        warnings.warn(_unfinished(result), stacklevel=1)
        ax.set_title("unfinished: the furthest runs only")
    ju.plot.save(ax, out)


def export(result: xr.Dataset, metrics: Sequence[str] | None, summarise: bool, out: Path) -> None:
    names = [
        checks.choice("metric", name, list(map(str, result)))
        for name in metrics or _scalar_metrics(result) or map(str, result)
    ]
    if len({result[name].dims for name in names}) > 1:
        raise ValueError(f"{', '.join(names)} have different dimensions. Export them one at a time with --metric.")
    data = result[names]
    if summarise:
        parts = {name: ju.analysis.mean_interval(result[name]) for name in names}
        data = xr.Dataset({f"{name}_{field}": array for name, part in parts.items() for field, array in part.items()})
    text.write_csv(_as_table(data), out)
    if "reached" in result.coords:
        warnings.warn(_unfinished(result), stacklevel=1)
