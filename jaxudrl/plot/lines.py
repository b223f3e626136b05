"""Curves over seeds: means, quantiles and fitted slopes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from jaxudrl import analysis
from jaxudrl.analysis.metrics import require_metric
from jaxudrl.plot.style import COLOURS, as_text, axes_or_new, title_of

_DASHES = ("-", "--", "-.", ":")
_MAX_CURVES = 256
_LEGEND_ENTRIES = 12
_LEGEND_INSIDE = 8
_MARKED_POINTS = 12


def curves(
    data: xr.DataArray,
    x: str | None = None,
    *,
    confidence: float = 0.95,
    label: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The mean over seeds with its confidence band: one curve per value of the other dimensions.

    The band is `analysis.mean_interval`. It stops at zero if no seed of the curve is ever negative.

    Args:
        data: a metric, such as `result.objective`. Without a `seed` dimension there is no band.
        x: the dimension along the curves. Default: `step`, or the first axis if one step is left.
        confidence: of the band.
        label: goes in front of each curve's legend entry.
        ax: where to draw.
        **style: passed to `Axes.plot`.

    Example:
        ```python
        algorithm = ju.explore.ucbvi(ju.envs.river_swim(), ju.bonuses.hoeffding(0.1))
        regret = ju.sweep(lambda: algorithm, seeds=16, steps=200).regret
        ju.plot.save(ju.plot.curves(regret), "regret.png")
        ```
    """
    ax, x = _prepared(data, x, ax)
    for curve, look in _each_curve(data, x, label, ax, style):
        _mean_with_band(ax, curve, x, confidence, look)
    return _with_legend(ax)


def quantiles(
    data: xr.DataArray,
    x: str | None = None,
    *,
    bands: Sequence[float] = (0.5, 0.9),
    label: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The median over seeds, with `bands` that hold these central shares of the seeds.

    Args:
        data: a metric with a `seed` dimension.
        x: as in `curves`.
        bands: shares from 0 to 1. They show the spread of the seeds, and are not confidence intervals.
        label: goes in front of each curve's legend entry.
        ax: where to draw.
        **style: passed to `Axes.plot`.
    """
    if "seed" not in require_metric(data).dims:
        raise ValueError("Quantiles are taken over seeds, and the data has no seed dimension. Use curves.")
    if not all(0 < share <= 1 for share in bands):
        raise ValueError(f"bands is {bands}; each must be between 0 and 1, such as (0.5, 0.9).")
    ax, x = _prepared(data, x, ax)
    for curve, look in _each_curve(data.astype(float), x, label, ax, style):
        (line,) = ax.plot(_positions(curve[x]), curve.median("seed"), **look)
        for share in bands:
            _band(ax, line, *curve.quantile([(1 - share) / 2, (1 + share) / 2], "seed"))
    return _with_legend(ax)


def loglog(
    data: xr.DataArray,
    x: str | None = None,
    *,
    fit: tuple[float | None, float | None] = (None, None),
    confidence: float = 0.95,
    label: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """`curves` on logarithmic axes, each with its fitted line, and the slope and its interval in the legend.

    The line and its interval are `analysis.slope`. Values that are not positive and finite are left out.

    Args:
        data: a metric, such as `result.regret`.
        x: as in `curves`.
        fit: the first and the last `x` to fit. None leaves that end open.
        confidence: of the band and of the slope's interval.
        label: goes in front of each curve's legend entry.
        ax: where to draw.
        **style: passed to `Axes.plot`.

    Example:
        ```python
        algorithm = ju.explore.ucbvi(ju.envs.river_swim(), ju.bonuses.hoeffding(0.1))
        regret = ju.sweep(lambda: algorithm, seeds=16, steps=200).regret
        ju.plot.loglog(regret, fit=(50, None))
        ```
    """
    ax, x = _prepared(data, x, ax)
    if data[x].dtype.kind not in "fiu":
        raise ValueError(f"A logarithmic axis needs numbers, and {x} holds labels. Choose another x.")
    for curve, look in _each_curve(data.where(data[x] > 0, drop=True), x, label, ax, style):
        fitted = curve.sel({x: slice(*fit)})
        line = analysis.slope(fitted, x, confidence)
        text = f"slope {float(line.slope):z.2f}" if np.isfinite(line.slope) else "no slope"
        text += f" [{float(line.low):z.2f}, {float(line.high):z.2f}]" if np.isfinite(line.low) else ""
        text += f", {int(line.points)} of {fitted.sizes[x]} points" if line.points < fitted.sizes[x] else ""
        mean = curve.mean("seed") if "seed" in curve.dims else curve
        shown = (mean > 0) & np.isfinite(mean)
        look["label"] = ": ".join(filter(None, [look["label"], text]))
        _mean_with_band(ax, curve.where(shown), x, confidence, look)
        span = fitted[x].values[shown.sel({x: slice(*fit)})].astype(float)
        ax.plot(
            span, np.exp(float(line.intercept)) * span ** float(line.slope), color="0.2", linestyle=":", linewidth=1
        )
    if not np.isfinite(ax.dataLim.y1):  # No point to show. Matplotlib needs positive limits all the same.
        ax.set_xlim(1, 10, auto=True)
        ax.set_ylim(1, 10, auto=True)
    ax.set_xscale("log")
    ax.set_yscale("log")  # A band that reaches zero runs to the bottom.
    ax.xaxis.set_minor_locator(LogLocator(subs=(2, 5)))  # More would overlap when they are labelled.
    return _with_legend(ax)


def _positions(coordinate: xr.DataArray) -> Any:
    return coordinate.values if coordinate.dtype.kind in "fiu" else [as_text(value) for value in coordinate.values]


def _prepared(data: xr.DataArray, x: str | None, ax: Axes | None) -> tuple[Axes, str]:
    dims = [str(dim) for dim in require_metric(data).dims if dim != "seed"]
    longer = [dim for dim in dims if data.sizes[dim] > 1] or dims
    x = x or ("step" if "step" in longer else next(iter(longer), None))
    if x not in dims:
        raise ValueError(f"Cannot plot along {x!r}. Besides seeds, the data has: {', '.join(dims) or 'no dimension'}.")
    count = math.prod(data.sizes[dim] for dim in dims if dim != x)
    if count > _MAX_CURVES:
        raise ValueError(
            f"That would be {count:,} curves; the limit is {_MAX_CURVES}. Select some values, or draw a heat map."
        )
    title, ax = title_of(data), axes_or_new(ax)
    ax.set(xlabel=as_text(x), ylabel=ax.get_ylabel() or title)
    if x != "step" and _is_geometric(data[x].values):
        ax.set_xscale("log")
    if data[x].dtype.kind in "OU" and sum(map(len, data[x].values)) > 40:
        ax.tick_params("x", labelrotation=20, labelsize="small")
    ax.spines[["top", "right"]].set_visible(False)
    if data[x].dtype.kind in "iu" and ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    return ax, x


def _is_geometric(values: np.ndarray) -> bool:
    """Whether the values span a decade in about equal ratios, as 0.01, 0.03, 0.1 do."""
    if values.dtype.kind not in "fiu" or len(values) < 3 or values.min() <= 0:
        return False
    gaps = np.diff(np.log10(np.sort(values)))
    return bool(gaps.sum() >= 1 and gaps.max() < 1.5 * gaps.min())


def _each_curve(
    data: xr.DataArray, x: str, label: str | None, ax: Axes, style: dict[str, Any]
) -> Iterator[tuple[xr.DataArray, dict[str, Any]]]:
    """Each curve's data, and its keywords for `Axes.plot`."""
    others = [dim for dim in data.dims if dim not in (x, "seed")]
    indices = list(itertools.product(*(range(data.sizes[dim]) for dim in others)))
    drawn = sum(line.get_gid() == "jaxudrl" for line in ax.lines)
    numeric = data[x].dtype.kind in "fiu"
    for number, index in enumerate(indices):
        curve = data.isel(dict(zip(others, index, strict=True)))
        curve = curve.sortby(x) if numeric else curve
        names = [_coordinate(data[dim], place) for dim, place in zip(others, index, strict=True) if data.sizes[dim] > 1]
        turn, colour = divmod(drawn + number, len(COLOURS))
        look: dict[str, Any] = {"color": COLOURS[colour], "linestyle": _DASHES[turn % len(_DASHES)], "gid": "jaxudrl"}
        text = ", ".join(filter(None, [label, *names]))
        varying = [(place, data.sizes[dim]) for dim, place in zip(others, index, strict=True) if data.sizes[dim] > 1]
        if len(varying) == 2 and varying[0][1] <= len(COLOURS) and varying[1][1] <= len(_DASHES):
            look |= {"color": COLOURS[varying[0][0]], "linestyle": _DASHES[varying[1][0]]}
        elif len(indices) > _LEGEND_ENTRIES:  # A ramp, with a few of its curves named.
            look |= {"color": mpl.colormaps["viridis"](0.9 * number / (len(indices) - 1)), "linestyle": "-"}
            text = text if number in np.linspace(0, len(indices) - 1, 6).round() else ""
        if x != "step" and data.sizes[x] <= _MARKED_POINTS:
            look |= {"marker": "o", "markersize": 4}
        if not numeric or data.sizes[x] == 1:
            look |= {"marker": "o", "linestyle": "none"}
        # Matplotlib hides a label that begins with an underscore.
        look["label"] = f" {text}" if text.startswith("_") else text
        yield curve, look | mpl.cbook.normalize_kwargs(style, mpl.lines.Line2D)


def _coordinate(coordinate: xr.DataArray, place: int) -> str:
    value = as_text(coordinate.values[place])
    return value if coordinate.dtype.kind in "OU" else f"{as_text(coordinate.name)} = {value}"


def _mean_with_band(ax: Axes, curve: xr.DataArray, x: str, confidence: float, look: dict[str, Any]) -> None:
    if "seed" not in curve.dims:
        ax.plot(_positions(curve[x]), curve, **look)
        return
    summary = analysis.mean_interval(curve, confidence)
    (line,) = ax.plot(_positions(curve[x]), summary["mean"], **look)
    _band(ax, line, summary.low if (curve < 0).any() else summary.low.clip(0), summary.high)


def _band(ax: Axes, line: Any, low: xr.DataArray, high: xr.DataArray) -> None:
    if line.get_linestyle() == "None":
        ax.vlines(line.get_xdata(), low, high, color=line.get_color(), alpha=0.6)
    else:
        ax.fill_between(line.get_xdata(), low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def _with_legend(ax: Axes) -> Axes:
    if labels := ax.get_legend_handles_labels()[1]:
        outside: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        ax.legend(frameon=False, fontsize="small", **(outside if len(labels) > _LEGEND_INSIDE else {}))
    return ax
