"""Telling curves apart: which dimension takes the colours, which the line styles, and which the panels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from jaxudrl.analysis.metrics import texts_of
from jaxudrl.plot import markers
from jaxudrl.plot.style import COLOURS, as_text

CURVE = "jaxudrl"  # The id of the lines that show data.
COLOUR = "jaxudrl.colour"  # A coordinate that numbers the colours, if they are not in order.
_DASHES = ("-", "--", "-.", ":", (0, (8, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (1, 3)), (0, (2.5, 4)))
_STYLED = 4  # With more values than this, a dimension is better read from panels.
_NAMED = 12  # Up to so many curves have a legend entry each. More numbers than this get a ramp.
_MAX_PANELS = 36
_MARKED_POINTS = 12


class Roles(NamedTuple):
    hue: str | None
    styles: list[str]
    panels: list[str]


def is_numeric(coordinate: xr.DataArray) -> bool:
    return coordinate.dtype.kind in "fiu"


def roles_of(data: xr.DataArray, x: str, hue: str | None, panels: str | None, has_axes: bool) -> Roles:
    dims = [str(dim) for dim in data.dims if dim not in (x, "seed")]
    for name, dim in (("hue", hue), ("panels", panels)):
        if dim is not None and (dim not in dims or hue == panels):
            raise ValueError(
                f"{name} cannot be {dim!r}. It needs a dimension of its own, of: {', '.join(dims) or 'none'}."
            )
    if panels and has_axes:
        raise ValueError("panels makes a figure of its own. Leave out ax, or select one value.")
    free = [dim for dim in dims if data.sizes[dim] > 1 and dim not in (hue, panels)]
    if hue is None and free:  # Methods are what readers compare, unless a long axis needs the colours.
        hue = max(free, key=lambda dim: (max(data.sizes[dim], _NAMED), not is_numeric(data[dim])))
        free.remove(hue)
    styled = free if has_axes or panels else [dim for dim in free if data.sizes[dim] <= _STYLED][-1:]
    apart = [panels] if panels else [dim for dim in free if dim not in styled]
    if (count := math.prod(data.sizes[dim] for dim in apart)) > _MAX_PANELS:
        raise ValueError(f"That would be {count:,} panels; the limit is {_MAX_PANELS}. Select some values.")
    return Roles(hue, styled, apart)


def selections(data: xr.DataArray, dims: Sequence[str]) -> list[tuple[dict[str, int], str]]:
    """Each combination of places on these dimensions, with its name."""
    choices = [list(enumerate(_names(data[dim]))) for dim in dims]
    return [
        ({dim: place for dim, (place, _) in zip(dims, chosen, strict=True)}, ", ".join(name for _, name in chosen))
        for chosen in itertools.product(*choices)
    ]


def _names(coordinate: xr.DataArray) -> list[str]:
    texts = map(as_text, texts_of(coordinate.values))
    return [text if coordinate.dtype.kind in "OU" else f"{as_text(coordinate.name)} = {text}" for text in texts]


class Looks:
    """The look of each curve on one axes, and the key that explains them."""

    def __init__(self, ax: Axes, data: xr.DataArray, x: str, roles: Roles, label: str | None, name_all: bool) -> None:
        self._ax, self._data, self._x, self._roles, self._label = ax, data, x, roles, label
        self._hues = selections(data, [roles.hue] if roles.hue else [])
        self._styles = selections(data, roles.styles)
        self._drawn = sum(line.get_gid() == CURVE for line in ax.lines)
        self._name_all = name_all or len(self._hues) * len(self._styles) <= _NAMED
        self._ramp = None
        if roles.hue and is_numeric(data[roles.hue]) and len(self._hues) > _NAMED:
            self._ranks = data[roles.hue].values.argsort().argsort()
            self._ramp = mpl.colors.ListedColormap(mpl.colormaps["viridis"](np.linspace(0, 0.9, len(self._hues))))

    def __iter__(self) -> Iterator[tuple[xr.DataArray, dict[str, Any]]]:
        """Each curve's data, and its keywords for `Axes.plot`."""
        pairs = list(itertools.product(enumerate(self._hues), enumerate(self._styles)))
        for number, ((hue, (first, hue_name)), (style, (second, style_name))) in enumerate(pairs):
            curve = self._data.isel(first | second)
            curve = curve.squeeze([dim for dim in curve.dims if dim not in (self._x, "seed")])
            is_named = self._name_all or (self._ramp is None and len(self._styles) == 1)
            look = self._look(hue, style) | {"gid": CURVE, "label": self._text(hue_name, style_name) * is_named}
            if not is_numeric(curve[self._x]) and len(pairs) > 1:  # Side by side, so that none hides another.
                shift = (number - (len(pairs) - 1) / 2) * min(6, 36 / len(pairs)) / 72
                look["transform"] = self._ax.transData + ScaledTranslation(shift, 0, self._ax.figure.dpi_scale_trans)
            yield curve, look

    def add_key(self) -> None:
        """Where curves are too many to name, entries for the colours and for the styles."""
        if self._name_all or (self._ramp is None and len(self._styles) == 1):
            return
        entries = [] if self._ramp else [(self._look(hue, 0), name) for hue, (_, name) in enumerate(self._hues)]
        entries += [(self._look(0, style) | {"color": "0.35"}, name) for style, (_, name) in enumerate(self._styles)]
        for look, name in entries:
            self._ax.add_line(Line2D([], [], **look, label=self._text(name)))

    def add_colour_bar(self, panels: Sequence[Axes]) -> None:
        if self._ramp is not None and not self._name_all:
            values, count = np.sort(self._data[self._roles.hue].values), len(self._hues)
            scale = mpl.cm.ScalarMappable(mpl.colors.Normalize(-0.5, count - 0.5), self._ramp)
            bar = self._ax.figure.colorbar(scale, ax=list(panels), label=as_text(self._roles.hue))
            shown = range(0, count, -(-count // 11))
            bar.set_ticks(list(shown), labels=[texts_of(values)[place] for place in shown])

    def _text(self, *names: str) -> str:
        text = ", ".join(filter(None, [self._label, *names]))
        return f" {text}" if text.startswith("_") else text  # Matplotlib hides a label that begins with an underscore.

    def _look(self, hue: int, style: int) -> dict[str, Any]:
        numbers = self._data.coords.get(COLOUR)
        number = int(numbers[hue]) if numbers is not None and numbers.dims == (self._roles.hue,) else hue
        turn, colour = (0, 0) if self._ramp else divmod(self._drawn + number, len(COLOURS))
        pattern, along = turn * len(self._styles) + style, self._data[self._x]
        look: dict[str, Any] = {"color": self._ramp(self._ranks[hue]) if self._ramp else COLOURS[colour]}
        if not is_numeric(along) or along.size == 1:
            return look | {"linestyle": "none", "marker": markers.shape(pattern)}
        # Once the colours are used up, markers tell their turns apart if the styles have a meaning of their own.
        shape, dashes = divmod(pattern, len(_DASHES))
        if len(self._styles) > 1:
            shape, dashes = turn * -(-len(self._styles) // len(_DASHES)) + style // len(_DASHES), style % len(_DASHES)
        if shape or (self._x != "step" and along.size <= _MARKED_POINTS):
            look |= {
                "marker": markers.shape(shape or pattern),  # A lone point shows no dashes.
                "markersize": 4,
                "markevery": 0.15 if along.size > markers.SPACED_POINTS else None,
            }
        return look | {"linestyle": _DASHES[dashes]}
