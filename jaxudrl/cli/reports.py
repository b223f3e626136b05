"""Summaries, plots and exports of a stored result."""

import inspect
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import jaxudrl as ju
from jaxudrl import _checks as checks
from jaxudrl.analysis.metrics import at_last_step
from jaxudrl.cli import text, values

_ABOUT = ("command", "versions", "accepted_upgrade", "device", "backend", "backend_reason", "dtype")
_TABLE_FORMATS = {".md": "markdown", ".tex": "latex", ".txt": "text"}


def selected(path: Path, choices: Sequence[str] | None) -> xr.Dataset:
    """A stored result's metrics, with each `NAME=VALUE` dimension cut down to that value."""
    result = ju.load(path)
    result = result[[name for name, metric in result.items() if "step" in metric.dims]]
    for name, wanted in map(values.split_setting, choices or ()):
        result = result.isel({name: [_place(result, name, wanted)]})
    return result


def _place(result: xr.Dataset, name: str, wanted: str) -> int:
    labels = result[checks.choice("axis", name, list(map(str, result.dims)))].values
    if labels.dtype.kind in "fiu":
        match = np.isclose(labels, values.parse(name, wanted, float), rtol=1e-5, atol=0)
    else:
        match = labels.astype(str) == (wanted.title() if labels.dtype == bool else wanted)
    if not match.any():
        raise ValueError(f"{name} has no value {wanted}. It has: {_listed(labels)}.")
    return int(abs(labels - float(wanted)).argmin() if match.sum() > 1 else match.argmax())


def _listed(labels: np.ndarray) -> str:
    def joined(some: np.ndarray) -> str:
        return ", ".join(f"{label:.6g}" if labels.dtype.kind == "f" else str(label) for label in some)

    if len(labels) < 10:
        return joined(labels)
    return f"{joined(labels[:3])}, ..., {joined(labels[-1:])} ({len(labels):,} values)"


def _unfinished(result: xr.Dataset) -> str:
    done = int((result.reached == result.attrs["steps"]).sum())
    if done == result.reached.size:
        return "UNFINISHED: some runs lack a recorded step or a state. Sweep over all its values to fill them in."
    return (
        f"UNFINISHED: {done:,} of {result.reached.size:,} runs are done. Repeat the sweep's command to go on, "
        "with all the values, seeds and steps that the store has."
    )


def _furthest(result: xr.Dataset) -> xr.Dataset:
    """Of a partial result, each point's furthest runs. With all, seeds would drop out along a curve and bend it."""
    if "reached" not in result.coords:
        return result
    passed = result.reached.copy(data=np.searchsorted(result.step, result.reached, "right"))  # Of the steps shown.
    return result.where(passed == passed.max("seed"))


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
        found = _as_table(ju.analysis.mean_interval(at_last_step(_furthest(result)[name]))).query("seeds > 0")
        halves = [f" +/- {half:.2g}" if np.isfinite(half) else "" for half in found.high - found["mean"]]
        found[name] = [f"{mean:.5g}{half}" for mean, half in zip(found["mean"], halves, strict=True)]
        found = found.drop(columns=["mean", "low", "high"])
        table = table.merge(found, "left") if len(table) else found
    if len(table):
        lines += ["", "Means over seeds, with 95% intervals:", text.printed(table)]
    return "\n".join(lines)


def _metric(result: xr.Dataset, name: str | None) -> xr.DataArray:
    names = list(map(str, result))
    if not names:
        raise ValueError("This result has no metrics.")
    name = name or next(name for name in ("objective", "regret", "error", *names) if name in names)
    return _furthest(result)[checks.choice("metric", name, names)]


def _baseline(result: xr.Dataset, settings: Sequence[str]) -> dict[str, Any]:
    return {name: result[name].values[_place(result, name, text)] for name, text in map(values.split_setting, settings)}


def _tuned(data: xr.DataArray, over: Sequence[str], best: str | None) -> "ju.analysis.Tuned":
    found = ju.analysis.tuned(data, over, best=best)
    for name, at_edge in found.at_edge.items():
        if at_edge.any():
            warnings.warn(f"A best {name} lies at the edge of the grid. Sweep again with more values.", stacklevel=1)
    return found


class Comparison(NamedTuple):
    """What `plot` and `table` show in place of every setting's own mean."""

    versus: Sequence[str] | None
    tune: Sequence[str] | None
    best: str | None


def draw(
    result: xr.Dataset, metric: str | None, kind: str, compare: Comparison, out: Path, **given: str | None
) -> None:
    """`given` holds the plot's options, with None for those that were left out."""
    data = _metric(result, metric)
    data = _tuned(data, compare.tune, compare.best).data if compare.tune else data
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    function = getattr(ju.plot, checks.choice("kind", kind, ("curves", "quantiles", "loglog", "heatmap")))
    if compare.versus:
        if kind != "curves":
            raise ValueError(f"--versus draws curves of differences. Leave out --kind {kind}.")
        function, options["baseline"] = ju.plot.paired, _baseline(result, compare.versus)
    for name in sorted(options.keys() - inspect.signature(function).parameters.keys()):
        if name == "y":
            raise ValueError("--y is for --kind heatmap. To choose what a curve shows, use --metric.")
        raise ValueError(f"--kind {kind} takes no --{name}.")
    ax = function(data, **options)
    if "reached" in result.coords:
        warnings.warn(_unfinished(result), stacklevel=1)
        ax.figure.suptitle("unfinished: the furthest runs only")
    ju.plot.save(ax, out)


def table(
    result: xr.Dataset, metrics: Sequence[str] | None, compare: Comparison, columns: str | None, out: Path | None
) -> None:
    if out is not None and out.suffix.lower() not in _TABLE_FORMATS:
        raise ValueError(f"--out must end in {', '.join(_TABLE_FORMATS)}, unlike {out}.")
    chosen = [_metric(result, name) for name in metrics or [""]]
    if compare.tune and len(chosen) > 1:
        raise ValueError("--tune takes one --metric, by which the settings are chosen.")
    data: Any = chosen[0] if len(chosen) == 1 else xr.Dataset({metric.name: metric for metric in chosen})
    written = ju.analysis.table(
        _tuned(data, compare.tune, compare.best) if compare.tune else data,
        "text" if out is None else _TABLE_FORMATS[out.suffix.lower()],
        columns=columns,
        baseline=_baseline(result, compare.versus) if compare.versus else None,
    )
    if out is None:
        print(written)
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(f"{written}\n", encoding="utf-8")
    if "reached" in result.coords:
        warnings.warn(_unfinished(result), stacklevel=1)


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
