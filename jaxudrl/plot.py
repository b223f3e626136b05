"""Figures from a sweep's metrics. Each function draws on the `ax` it is given, or a new one, and returns it.

Colours are Okabe and Ito's or viridis, which colour-blind readers can tell apart. Nothing needs
LaTeX or a display, and labels that come from data are never read as mathtext.
"""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogLocator, MaxNLocator

from jaxudrl import analysis

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MAX_CURVES = 256
_LEGEND_ENTRIES = 12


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

    Args:
        data: a metric, such as `result.objective`. Without a `seed` dimension there is no band.
        x: the dimension along the curves. Default: `step`, or the first axis if one step is left.
        confidence: of the band.
        label: goes in front of each curve's legend entry.
        ax: where to draw.
        style: passed to `Axes.plot`.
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
    """The median over seeds, with `bands` that hold these central shares of the seeds. Otherwise as `curves`."""
    if "seed" not in analysis.require_metric(data).dims or not all(0 < share <= 1 for share in bands):
        raise ValueError("Quantiles need a seed dimension, and bands between 0 and 1, such as (0.5, 0.9).")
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

    `fit` is the range of `x` to fit. Values that are not positive and finite are left out.
    """
    ax, x = _prepared(data, x, ax)
    if data[x].dtype.kind not in "fiu":
        raise ValueError(f"A logarithmic axis needs numbers, and {x} holds labels. Choose another x.")
    for curve, look in _each_curve(data.where(data[x] > 0, drop=True), x, label, ax, style):
        fitted = curve.sel({x: slice(*fit)})
        line = analysis.slope(fitted, x, confidence)
        text = f"slope {float(line.slope):z.2f}" if np.isfinite(line.slope) else "no slope"
        text += f" [{float(line.low):z.2f}, {float(line.high):z.2f}]" if np.isfinite(line.low) else ""
        _mean_with_band(ax, curve, x, confidence, look | {"label": ": ".join(filter(None, [look["label"], text]))})
        mean = fitted.mean("seed") if "seed" in fitted.dims else fitted
        span = fitted[x].values[(mean > 0) & np.isfinite(mean)].astype(float)
        ax.plot(
            span, np.exp(float(line.intercept)) * span ** float(line.slope), color="0.2", linestyle=":", linewidth=1
        )
    ax.set_xscale("log")
    ax.set_yscale("log", nonpositive="mask")
    ax.xaxis.set_minor_locator(LogLocator(subs=(2, 5)))  # More would overlap when they are labelled.
    return _with_legend(ax)


def heatmap(
    data: xr.DataArray, x: str | None = None, y: str | None = None, *, log: bool = False, ax: Axes | None = None
) -> Axes:
    """The mean over seeds across two dimensions, one cell per value, at the last step unless `step` is one of them.

    `log` puts the colours on a logarithmic scale.
    """
    data = analysis.require_metric(data).astype(float)
    data = data.mean("seed") if "seed" in data.dims else data
    data = data.squeeze([dim for dim, size in data.sizes.items() if size == 1 and dim not in (x, y)])
    if "step" in data.dims and data.ndim > 2 and "step" not in (x, y):
        data = data.isel(step=-1)
    free = [str(dim) for dim in data.dims if dim not in (x, y)]
    if data.ndim != 2 or len(free) != (x, y).count(None):
        raise ValueError(
            f"A heat map needs two dimensions, and the data has {list(data.dims)}. "
            "Name x and y, and select a value of any other."
        )
    x, y = x or free.pop(), y or free.pop()
    ax = _axes(ax)
    image = ax.imshow(
        data.transpose(y, x), origin="lower", aspect="auto", cmap="viridis", norm=LogNorm() if log else None
    )
    for axis, dim in ((ax.xaxis, x), (ax.yaxis, y)):
        shown = range(0, data.sizes[dim], 1 if data[dim].dtype.kind in "OU" else math.ceil(data.sizes[dim] / 8))
        axis.set_ticks(shown, [_text(data[dim].values[index]) for index in shown])
        axis.set_label_text(_text(dim))
    at_step = f" at step {int(data.step):,}" if "step" in data.coords and "step" not in data.dims else ""
    ax.figure.colorbar(image, ax=ax, label=_name(data) + at_step)
    return ax


def grid_policy(
    layout: Any, policy: Any, values: Any = None, *, goal: int | None = None, ax: Axes | None = None
) -> Axes:
    """Arrows for a policy on a gridworld, as long as each action is likely, over its values in colour.

    Args:
        layout: what the gridworld was made from.
        policy: `[S, A]` probabilities or `[S]` actions. For one command, `policy[h - 1, g]`.
        values: `[S]`.
        goal: a state to mark with a star.
        ax: where to draw.
    """
    from jaxudrl.envs.grid import ACTIONS, grid_map

    grid, shares = grid_map(layout), np.asarray(policy)
    (rows, columns), S = grid.positions.T, len(grid.positions)
    if shares.shape not in ((S,), (S, len(ACTIONS))) or (values is not None and np.shape(values) != (S,)):
        raise ValueError(
            f"This grid needs a policy [{S}, 4] or [{S}], and values [{S}]. Select one step or command first."
        )
    shares = shares if shares.ndim == 2 else shares[:, None] == np.arange(len(ACTIONS))
    ax, colours = _axes(ax), np.full(grid.cells.shape, np.nan)
    colours[rows, columns] = 0 if values is None else values
    # The light half of the colour map, so that black arrows show on all of it.
    palette = mpl.colors.ListedColormap(mpl.colormaps["Blues"](np.linspace(0, 0.7, 256))).with_extremes(bad="0.25")
    image = ax.imshow(colours, cmap=palette)
    if values is not None:
        ax.figure.colorbar(image, ax=ax, label="value")
    for share, (down, right) in zip(shares.T, ACTIONS.values(), strict=True):
        arrows = (columns, rows, 0.46 * share * right, 0.46 * share * down)
        ax.quiver(*arrows, angles="xy", scale_units="xy", scale=1, units="xy", width=0.035, minlength=0)
    for row, column in np.argwhere(np.isin(grid.cells, list("SGH"))):
        ax.text(column - 0.42, row - 0.42, grid.cells[row, column], va="top", fontweight="bold")
    if goal is not None:
        ax.plot(columns[goal] + 0.3, rows[goal] - 0.3, marker="*", markersize=12, color=COLOURS[1])
    ax.set(xticks=[], yticks=[])
    return ax


def save(ax: Any, path: str | os.PathLike[str]) -> None:
    """Write the figure of `ax`, or a figure, as PNG, PDF or SVG, with fonts that journals accept."""
    if Path(path).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"{path} must end in .png, .pdf or .svg.")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context({"pdf.fonttype": 42}):
        ax.figure.savefig(path, dpi=150, bbox_inches="tight")


def _axes(ax: Axes | None) -> Axes:
    return ax or plt.subplots(figsize=(5.2, 3.6), layout="constrained")[1]


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value).replace("$", r"\$")


def _name(data: xr.DataArray) -> str:
    return _text(data.name or "").replace("_", " ")


def _positions(coordinate: xr.DataArray) -> Any:
    return coordinate.values if coordinate.dtype.kind in "fiu" else [_text(value) for value in coordinate.values]


def _prepared(data: xr.DataArray, x: str | None, ax: Axes | None) -> tuple[Axes, str]:
    dims = [str(dim) for dim in analysis.require_metric(data).dims if dim != "seed"]
    longer = [dim for dim in dims if data.sizes[dim] > 1] or dims
    x = x or ("step" if "step" in longer else next(iter(longer), None))
    if x not in dims:
        raise ValueError(f"Cannot plot along {x!r}. Besides seeds, the data has: {', '.join(dims) or 'no dimension'}.")
    count = math.prod(data.sizes[dim] for dim in dims if dim != x)
    if count > _MAX_CURVES:
        raise ValueError(
            f"That would be {count:,} curves; the limit is {_MAX_CURVES}. Select some values, or draw a heat map."
        )
    ax = _axes(ax)
    ax.set(xlabel=_text(x), ylabel=ax.get_ylabel() or _name(data))
    ax.spines[["top", "right"]].set_visible(False)
    if data[x].dtype.kind in "iu" and ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    return ax, x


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
        if len(indices) > _LEGEND_ENTRIES:  # A ramp, with a few of its curves named.
            look |= {"color": mpl.colormaps["viridis"](0.9 * number / (len(indices) - 1)), "linestyle": "-"}
            text = text if number in np.linspace(0, len(indices) - 1, 6).round() else ""
        if not numeric or data.sizes[x] == 1:
            look |= {"marker": "o", "linestyle": "none"}
        # Matplotlib hides a label that begins with an underscore.
        look["label"] = f" {text}" if text.startswith("_") else text
        yield curve, look | mpl.cbook.normalize_kwargs(style, mpl.lines.Line2D)


def _coordinate(coordinate: xr.DataArray, place: int) -> str:
    value = _text(coordinate.values[place])
    return value if coordinate.dtype.kind in "OU" else f"{_text(coordinate.name)} = {value}"


def _mean_with_band(ax: Axes, curve: xr.DataArray, x: str, confidence: float, look: dict[str, Any]) -> None:
    if "seed" not in curve.dims:
        ax.plot(_positions(curve[x]), curve, **look)
        return
    summary = analysis.mean_interval(curve, confidence)
    (line,) = ax.plot(_positions(curve[x]), summary["mean"], **look)
    _band(ax, line, summary.low, summary.high)


def _band(ax: Axes, line: Any, low: xr.DataArray, high: xr.DataArray) -> None:
    if line.get_linestyle() == "None":
        ax.vlines(line.get_xdata(), low, high, color=line.get_color(), alpha=0.6)
    else:
        ax.fill_between(line.get_xdata(), low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def _with_legend(ax: Axes) -> Axes:
    if ax.get_legend_handles_labels()[1]:
        ax.legend(frameon=False, fontsize="small")
    return ax
