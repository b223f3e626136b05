"""The axes that curves are drawn on: what goes along them, their scales, and their panels."""

import math
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from jaxudrl.analysis.metrics import at_last_step, require_metric
from jaxudrl.plot import legends, markers
from jaxudrl.plot.looks import Looks, is_numeric, roles_of, selections
from jaxudrl.plot.style import as_text, axes_or_new, title_of

_MAX_CURVES = 256  # On one axes.
_SCALES = (None, "linear", "log")

Draw = Callable[[Axes, xr.DataArray, str, dict[str, Any]], Line2D]  # From a curve, its dimension and its look.


class Frame:
    def __init__(
        self,
        data: xr.DataArray,
        x: str | None,
        hue: str | None,
        panels: str | None,
        xscale: str | None,
        yscale: str | None,
        ax: Axes | None,
    ) -> None:
        if xscale not in _SCALES or yscale not in _SCALES:
            raise ValueError(f'A scale is "linear" or "log", not {yscale if xscale in _SCALES else xscale!r}.')
        self._x = x = _along(require_metric(data), x)
        data = data if "step" in (x, hue, panels) else at_last_step(data)
        if xscale == "log":
            if not is_numeric(data[x]):
                raise ValueError(f"A logarithmic axis needs numbers, and {x} holds labels. Choose another x.")
            data = data.isel({x: data[x].values > 0})
        self._data = data = data.sortby(x) if is_numeric(data[x]) else data
        self._roles = roles = roles_of(data, x, hue, panels, ax is not None)
        count = math.prod(data.sizes[dim] for dim in (roles.hue, *roles.styles) if dim)
        if count > _MAX_CURVES:
            raise ValueError(
                f"That would be {count:,} curves; the limit is {_MAX_CURVES}. Select some values, or draw a heat map."
            )
        self._title, self._panels = title_of(data), selections(data, roles.panels)
        self._scales = xscale or ("log" if _is_logarithmic(data[x]) else None), yscale
        self._owns_figure = ax is None
        self.axes = _grid(len(self._panels)) if roles.panels else [axes_or_new(ax)]

    def drawn(self, draw: Draw, label: str | None, style: dict[str, Any], name_all: bool = False) -> Axes:
        """Draw every curve. With `name_all`, each has a legend entry, in its own panel's legend."""
        style, lines = mpl.cbook.normalize_kwargs(style, Line2D), []
        for ax, (index, name) in zip(self.axes, self._panels, strict=True):
            looks = Looks(ax, self._data.isel(index), self._x, self._roles, label, name_all)
            lines.append([draw(ax, curve, self._x, look | style) for curve, look in looks])
            looks.add_key()
            if name:
                ax.set_title(name, fontsize="medium")
        looks.add_colour_bar(self.axes)
        for ax, own in zip(self.axes, lines, strict=True):
            self._dress(ax)
            for line in own if not any(name.startswith("marke") for name in style) else ():
                markers.watch(line)
            markers.uncover(ax)
        if self._roles.panels and not name_all:
            legends.place_shared(self.axes)
        else:
            for ax in self.axes:
                legends.place(ax)
            if self._owns_figure:
                legends.make_room(self.axes[0].figure)
        return self.axes[0]

    def _dress(self, ax: Any) -> None:
        along, (xscale, yscale) = self._data[self._x], self._scales
        ax.set_xlabel(as_text(self._x))
        if not self._roles.panels or ax.get_subplotspec().is_first_col():
            ax.set_ylabel(ax.get_ylabel() or self._title)
        ax.spines[["top", "right"]].set_visible(False)
        if yscale == "log" and not any(other.dataLim.y1 > 0 for other in self.axes):
            ax.set_xlim(1, 10, auto=True)  # No point to show. Matplotlib needs positive limits all the same.
            ax.set_ylim(1, 10, auto=True)
        if xscale and is_numeric(along):
            ax.set_xscale(xscale)
        if yscale:
            ax.set_yscale(yscale)  # A band that reaches zero runs to the bottom.
        if xscale == "log":
            ax.xaxis.set_minor_locator(LogLocator(subs=(2, 5)))  # More would overlap when they are labelled.
        elif along.dtype.kind in "iu" and ax.get_xscale() == "linear":
            ax.xaxis.set_major_locator(MaxNLocator(4 if self._roles.panels else 6, integer=True, steps=[1, 2, 5, 10]))
        elif not is_numeric(along):
            ax.set_xmargin(0.5 / max(along.size - 1, 1))
            if sum(map(len, positions(along))) > (20 if self._roles.panels else 40):
                plt.setp(ax.get_xticklabels(), rotation=25, ha="right", rotation_mode="anchor", fontsize="small")


def positions(coordinate: xr.DataArray) -> Any:
    return coordinate.values if is_numeric(coordinate) else [as_text(value) for value in coordinate.values]


def _along(data: xr.DataArray, x: str | None) -> str:
    dims = [str(dim) for dim in data.dims if dim != "seed"]
    longer = [dim for dim in dims if data.sizes[dim] > 1] or dims
    x = x or ("step" if "step" in longer else next(iter(longer), None))
    if x is None or x not in dims:
        raise ValueError(f"Cannot plot along {x!r}. Besides seeds, the data has: {', '.join(dims) or 'no dimension'}.")
    return x


def _is_logarithmic(coordinate: xr.DataArray) -> bool:
    """Whether increasing values span two decades, or one in about equal ratios, as 0.01, 0.03, 0.1 do."""
    values = coordinate.values
    if not is_numeric(coordinate) or len(values) < 2 or values[0] <= 0 or not np.isfinite(values[-1]):
        return False
    gaps = np.diff(np.log10(values.astype(float)))
    decades = gaps.sum() + 1e-6
    if coordinate.name == "step":  # Every run spans decades. What counts is how its steps were recorded.
        return bool(decades >= 2 and np.median(values) <= values[-1] / 5)
    return bool(decades >= 2 or (decades >= 1 and len(gaps) > 1 and gaps.max() < 1.5 * gaps.min()))


def _grid(count: int) -> list[Axes]:
    """Panels that share their axes, in rows of about equal length."""
    rows = math.ceil(count / max(3 + (count == 4), math.ceil(count**0.5)))
    columns = math.ceil(count / rows)
    figure = plt.figure(figsize=(2.9 * columns + 1.8, 2.5 * rows + 0.4), layout="constrained")
    first = figure.add_subplot(rows, columns, 1)
    return [first, *(figure.add_subplot(rows, columns, n + 1, sharex=first, sharey=first) for n in range(1, count))]
