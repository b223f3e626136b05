"""Curves over seeds: means, quantiles, paired differences and fitted slopes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxudrl import analysis
from jaxudrl.analysis.means import Baseline, differences, student
from jaxudrl.analysis.metrics import require_metric
from jaxudrl.plot.frames import Frame, positions
from jaxudrl.plot.looks import COLOUR

Look = dict[str, Any]


def curves(
    data: xr.DataArray,
    x: str | None = None,
    *,
    confidence: float = 0.95,
    label: str | None = None,
    hue: str | None = None,
    panels: str | None = None,
    xscale: str | None = None,
    yscale: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The mean over seeds with its confidence band: one curve per value of the other dimensions.

    The band is `analysis.mean_interval`. It stops at zero if no seed of the curve is ever negative.

    One dimension takes the colours. A second takes the line styles if it has up to four values or `ax`
    is given, and otherwise a panel for each value. Curves that coincide get markers.

    Args:
        data: a metric, such as `result.objective`. Without a `seed` dimension there is no band.
        x: the dimension along the curves. Default: `step`, or the first axis if one step is left.
            Along an axis, the last step is shown, unless `step` is the `hue` or the `panels`.
        confidence: of the band.
        label: goes in front of each curve's legend entry.
        hue: the dimension that takes the colours. Default: one of labels, such as the methods.
        panels: a dimension that gets a panel for each value. The first panel is returned.
        xscale: `"log"` or `"linear"`. Default: logarithmic for a positive axis that spans two decades, or
            one in equal ratios.
        yscale: `"log"` or `"linear"`.
        ax: where to draw.
        **style: passed to `Axes.plot`.

    Example:
        ```python
        algorithm = ju.explore.ucbvi(ju.envs.river_swim(), ju.bonuses.hoeffding(0.1))
        regret = ju.sweep(lambda: algorithm, seeds=16, steps=200).regret
        ju.plot.save(ju.plot.curves(regret), "regret.png")
        ```
    """
    frame = Frame(data, x, hue, panels, xscale, yscale, ax)
    return frame.drawn(partial(_mean_with_band, confidence=confidence), label, style)


def paired(
    data: xr.DataArray,
    baseline: Baseline,
    x: str | None = None,
    *,
    confidence: float = 0.95,
    label: str | None = None,
    hue: str | None = None,
    panels: str | None = None,
    xscale: str | None = None,
    yscale: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Each setting's difference from a baseline on the same seeds, with its confidence band, and a line at zero.

    The band is `analysis.paired`. Where it leaves zero out, the two differ at that point.

    Args:
        data: a metric with a `seed` dimension.
        baseline: the setting to compare with, such as `{"method": "ucbvi"}`; or its metric, from any sweep.
        x: as in `curves`.
        confidence: of the band.
        label: goes in front of each curve's legend entry.
        hue: as in `curves`.
        panels: as in `curves`.
        xscale: as in `curves`.
        yscale: as in `curves`.
        ax: where to draw.
        **style: passed to `Axes.plot`.

    Example:
        ```python
        def learner(scale):
            return ju.explore.ucbvi(ju.envs.river_swim(), ju.bonuses.hoeffding(scale))


        regret = ju.sweep(learner, {"scale": [0.03, 0.1]}, seeds=16, steps=100).regret
        ju.plot.paired(regret, {"scale": 0.1})
        ```
    """

    def draw(ax: Axes, curve: xr.DataArray, x: str, look: Look) -> Line2D:
        return _with_band(ax, student(curve, confidence), x, look)

    found = differences(data, baseline)
    for dim in [str(dim) for dim in found.dims if dim != "seed" and found.sizes[dim] < data.sizes.get(dim, 0)][:1]:
        if not isinstance(baseline, xr.DataArray):  # The others keep the colours that `curves` gives them.
            found = found.assign_coords({COLOUR: (dim, data.get_index(dim).get_indexer(found[dim].values))})
            hue = hue or (dim if found.sizes[dim] == 1 and dim not in (x, panels) else None)
    frame = Frame(found, x, hue, panels, xscale, yscale, ax)
    for panel in frame.axes:
        panel.axhline(0, color="0.5", linewidth=0.8, zorder=1)
    return frame.drawn(draw, label, style)


def quantiles(
    data: xr.DataArray,
    x: str | None = None,
    *,
    bands: Sequence[float] = (0.5, 0.9),
    label: str | None = None,
    hue: str | None = None,
    panels: str | None = None,
    xscale: str | None = None,
    yscale: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The median over seeds, with `bands` that hold these central shares of the seeds.

    Args:
        data: a metric with a `seed` dimension.
        x: as in `curves`.
        bands: shares from 0 to 1. They show the spread of the seeds, and are not confidence intervals.
        label: goes in front of each curve's legend entry.
        hue: as in `curves`.
        panels: as in `curves`.
        xscale: as in `curves`.
        yscale: as in `curves`.
        ax: where to draw.
        **style: passed to `Axes.plot`.
    """
    if "seed" not in require_metric(data).dims:
        raise ValueError("Quantiles are taken over seeds, and the data has no seed dimension. Use curves.")
    if not all(0 < share <= 1 for share in bands):
        raise ValueError(f"bands is {bands}; each must be between 0 and 1, such as (0.5, 0.9).")

    def draw(ax: Axes, curve: xr.DataArray, x: str, look: Look) -> Line2D:
        line = _line(ax, curve.median("seed"), x, look)
        for share in bands:
            _band(ax, line, *curve.quantile([(1 - share) / 2, (1 + share) / 2], "seed"))
        return line

    return Frame(data.astype(float), x, hue, panels, xscale, yscale, ax).drawn(draw, label, style)


def loglog(
    data: xr.DataArray,
    x: str | None = None,
    *,
    fit: tuple[float | None, float | None] = (None, None),
    confidence: float = 0.95,
    label: str | None = None,
    hue: str | None = None,
    panels: str | None = None,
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
        hue: as in `curves`.
        panels: as in `curves`.
        ax: where to draw.
        **style: passed to `Axes.plot`.

    Example:
        ```python
        algorithm = ju.explore.ucbvi(ju.envs.river_swim(), ju.bonuses.hoeffding(0.1))
        regret = ju.sweep(lambda: algorithm, seeds=16, steps=200).regret
        ju.plot.loglog(regret, fit=(50, None))
        ```
    """

    def draw(ax: Axes, curve: xr.DataArray, x: str, look: Look) -> Line2D:
        fitted = curve.sel({x: slice(*fit)})
        line = analysis.slope(fitted, x, confidence)
        text = f"slope {float(line.slope):z.2f}" if np.isfinite(line.slope) else "no slope"
        text += f" [{float(line.low):z.2f}, {float(line.high):z.2f}]" if np.isfinite(line.low) else ""
        text += f", {int(line.points)} of {fitted.sizes[x]} points" if line.points < fitted.sizes[x] else ""
        mean = curve.mean("seed") if "seed" in curve.dims else curve
        shown = (mean > 0) & np.isfinite(mean)
        look["label"] = ": ".join(filter(None, [look["label"], text]))
        drawn = _mean_with_band(ax, curve.where(shown), x, look, confidence)
        span = fitted[x].values[shown.sel({x: slice(*fit)})].astype(float)
        ax.plot(
            span, np.exp(float(line.intercept)) * span ** float(line.slope), color="0.2", linestyle=":", linewidth=1
        )
        return drawn

    return Frame(data, x, hue, panels, "log", "log", ax).drawn(draw, label, style, name_all=True)


def _mean_with_band(ax: Axes, curve: xr.DataArray, x: str, look: Look, confidence: float) -> Line2D:
    if "seed" not in curve.dims:
        return _line(ax, curve, x, look)
    summary = analysis.mean_interval(curve, confidence)
    return _with_band(ax, summary if (curve < 0).any() else summary.assign(low=summary.low.clip(0)), x, look)


def _with_band(ax: Axes, summary: xr.Dataset, x: str, look: Look) -> Line2D:
    line = _line(ax, summary["mean"], x, look)
    _band(ax, line, summary.low, summary.high)
    return line


def _line(ax: Axes, values: xr.DataArray, x: str, look: Look) -> Line2D:
    # Points that are set side by side move only afterwards, or they would not count towards the limits.
    in_place: Look = {**look, "transform": ax.transData}
    (line,) = ax.plot(positions(values[x]), values, **in_place)
    line.set_transform(look.get("transform", ax.transData))
    return line


def _band(ax: Axes, line: Any, low: xr.DataArray, high: xr.DataArray) -> None:
    if line.get_linestyle() == "None":
        ax.vlines(line.get_xdata(), low, high, color=line.get_color(), alpha=0.6).set_transform(line.get_transform())
    else:
        ax.fill_between(line.get_xdata(), low, high, color=line.get_color(), alpha=0.2, linewidth=0)
