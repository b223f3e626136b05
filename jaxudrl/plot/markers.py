"""Markers, and their use in keeping curves that coincide visible."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

SPACED_POINTS = 30  # With more points, markers are spread along a curve.
_SHAPES = "os^Dv<>PXph*"
_SHOWN = ("marker", "markersize", "markerfacecolor")
_CROWD = 12  # Among more curves, markers would hide more than they show.
_CLOSE = 0.005  # Of the axes' height: about the width of a line.

_unmarked: WeakKeyDictionary[Line2D, dict[str, Any]] = WeakKeyDictionary()  # How each line looked when it was drawn.
_marked: WeakKeyDictionary[Line2D, str] = WeakKeyDictionary()  # The shape that it was given since.


def shape(number: int) -> str:
    return _SHAPES[number] if number < len(_SHAPES) else f"${number}$"


def watch(line: Line2D) -> None:
    """Allow `uncover` to mark this line."""
    _unmarked[line] = {name: getattr(line, f"get_{name}")() for name in (*_SHOWN, "markevery")}
    _unmarked[line]["markerfacecolor"] = "auto"  # It follows the line's colour.


def uncover(ax: Axes) -> None:
    """Give lines that hide each other, on the axes' present scales, markers that do not."""
    lines = [line for line in ax.lines if line in _unmarked and line.get_transform() is ax.transData]
    for line in lines:
        if _marked.pop(line, None) == line.get_marker():
            line.set(**_unmarked[line])
    for place, line in enumerate(lines if len(lines) <= _CROWD else ()):
        hidden = [other for other in lines[:place] if _hides(ax, line, other)]
        for number, member in enumerate([*hidden, line] if hidden else []):
            if member not in _marked and member.get_marker() != _unmarked[member]["marker"]:
                continue  # The user has chosen one since.
            _marked[member] = (
                shape(number) if _unmarked[member]["marker"] in ("None", "o") else str(member.get_marker())
            )
            if np.size(member.get_xdata()) > SPACED_POINTS:  # They take turns along the curve.
                every = 0.04 + 0.25 * number / (len(hidden) + 1), 0.25
                member.set(marker=_marked[member], markersize=5, markerfacecolor="white", markevery=every)
            else:  # They nest.
                face = "none" if number else "auto"
                member.set(marker=_marked[member], markersize=4 + 2.5 * number, markerfacecolor=face)
    _update_legend(ax, lines)


def _update_legend(ax: Axes, lines: list[Line2D]) -> None:
    if legend := ax.get_legend():
        by_label = {line.get_label(): line for line in lines}
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
            if isinstance(handle, Line2D) and (line := by_label.get(text.get_text())):
                handle.set(**{name: getattr(line, f"get_{name}")() for name in _SHOWN})


def _hides(ax: Axes, line: Line2D, earlier: Line2D) -> bool:
    """Whether it covers most of the other's visible points, with no gaps for that to show through."""
    ax.get_ylim()  # Makes Matplotlib settle the limits.
    upper, lower = ((ax.transScale + ax.transLimits).transform(x.get_xydata()) for x in (line, earlier))
    if upper.shape != lower.shape or earlier.get_linestyle() != line.get_linestyle() != "-":
        return False
    visible = (abs(lower - 0.5) <= 0.5).all(1)
    return bool(2 * (abs(upper - lower)[visible] <= _CLOSE).all(1).sum() > visible.sum())
