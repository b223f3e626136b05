"""Legends that cover no data."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

from matplotlib.axes import Axes

_INSIDE = 8  # Entries.
_PER_COLUMN = 18
_MAY_FIT, _MOVED = "jaxudrl inside", "jaxudrl beside"  # The ids of legends whose place is not final.
_GIVEN_ROOM: WeakSet[Any] = WeakSet()  # Legends that their figure was widened for, which must happen only once.


def place(ax: Axes) -> None:
    """Inside the axes if there is room, and otherwise beside them."""
    if labels := ax.get_legend_handles_labels()[1]:
        ax.legend(**_options(labels), loc="best").set_gid(_MAY_FIT)
        if len(labels) > _INSIDE or _covers_data(ax):
            _move_outside(ax, None if len(labels) > _INSIDE else _MOVED)


def place_shared(panels: Sequence[Axes]) -> None:
    """One legend beside a figure's panels."""
    entries = {}
    for ax in panels:
        handles, labels = ax.get_legend_handles_labels()
        entries.update({label: handle for label, handle in zip(labels, handles, strict=True) if label not in entries})
    if entries:
        panels[0].figure.legend(entries.values(), list(entries), **_options(list(entries)), loc="outside right center")


def make_room(panels: Sequence[Any]) -> None:
    """Widen a figure by the legends that stand beside its panels."""
    figure, columns = panels[0].figure, panels[0].get_gridspec().ncols
    outside = [legend for ax in panels if (legend := ax.get_legend()) and legend.get_gid() != _MAY_FIT]
    for legend in outside:
        legend.set_gid(None)
    width = max((legend.get_window_extent().width for legend in outside), default=0)
    figure.set_figwidth(figure.get_figwidth() + columns * width / figure.dpi)


def check(figure: Any) -> None:
    """Look again when a figure is complete: its scales, its size or its data may have changed."""
    inside = [ax for ax in figure.axes if (legend := ax.get_legend()) and legend.get_gid() in (_MAY_FIT, _MOVED)]
    for legend in (ax.get_legend() for ax in inside):
        if legend.get_gid() == _MOVED:
            legend.set_bbox_to_anchor(None)
            legend.set(loc="best", gid=_MAY_FIT)
    if inside:
        figure.draw_without_rendering()
        for ax in inside:
            if not _fits_inside(ax):
                _move_outside(ax, _MOVED)
                _widen_once(figure, ax.get_legend())


def _widen_once(figure: Any, legend: Any) -> None:
    """The layout would otherwise take the legend's width from the axes, which a long label leaves none of."""
    if legend not in _GIVEN_ROOM:
        _GIVEN_ROOM.add(legend)
        figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)


def _fits_inside(ax: Any) -> bool:
    """Matplotlib's best place takes no notice of error bars, so the corners are tried too."""
    for place in ("best", "upper left", "upper right", "lower right", "lower left"):
        ax.get_legend().set_loc(place)
        if not _covers_data(ax):
            return True
    return False


def _options(labels: Sequence[str]) -> dict[str, Any]:
    return {"frameon": False, "fontsize": "small", "handlelength": 2.8, "ncols": -(-len(labels) // _PER_COLUMN)}


def _covers_data(ax: Any) -> bool:
    ax.get_xlim()  # Makes Matplotlib settle the limits.
    box = ax.get_legend().get_window_extent()
    lines = [(line.get_transform().transform_path(line.get_path()), False) for line in ax.lines]
    bands = [(band.get_transform().transform_path(path), True) for band in ax.collections for path in band.get_paths()]
    return box.width > ax.bbox.width or any(
        len(path) and (box.count_contains(path.vertices) or path.intersects_bbox(box, filled))
        for path, filled in lines + bands
    )


def _move_outside(ax: Any, gid: str | None) -> None:
    legend = ax.get_legend()
    legend.set_loc("center left")
    legend.set_bbox_to_anchor((1, 0.5))
    legend.set_gid(gid)
