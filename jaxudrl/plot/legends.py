"""Legends that cover no data."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from matplotlib.axes import Axes

_MOST_INSIDE = 8  # Entries.
_PER_COLUMN = 18
_INSIDE, _BESIDE = "jaxudrl inside", "jaxudrl beside"  # The ids of our legends. A user's own is left alone.
_widened_by: WeakKeyDictionary[Any, float] = WeakKeyDictionary()  # For each figure, in inches.


def place(ax: Axes) -> None:
    """Inside the axes if there is room, and otherwise beside them."""
    if labels := ax.get_legend_handles_labels()[1]:
        _move(ax.legend(**_options(labels)), _INSIDE)
        if len(labels) > _MOST_INSIDE or _covers_data(ax):
            _move(ax.get_legend(), _BESIDE)


def place_shared(panels: Sequence[Axes]) -> None:
    """One legend beside a figure's panels."""
    entries = {}
    for ax in panels:
        handles, labels = ax.get_legend_handles_labels()
        entries.update({label: handle for label, handle in zip(labels, handles, strict=True) if label not in entries})
    if entries:
        panels[0].figure.legend(entries.values(), list(entries), **_options(list(entries)), loc="outside right center")


def make_room(figure: Any) -> None:
    """Widen a figure by the legends beside its axes. The layout would otherwise take that width from the axes."""
    columns: dict[Any, float] = {}
    for legend in _legends(figure, _BESIDE):
        spec = legend.axes.get_subplotspec()
        column = spec.colspan.stop if spec else None
        columns[column] = max(columns.get(column, 0), legend.get_window_extent().width / figure.dpi)
    needed = sum(columns.values())
    figure.set_figwidth(figure.get_figwidth() - _widened_by.get(figure, 0) + needed)
    _widened_by[figure] = needed


def place_again(figure: Any) -> None:
    """For a figure that is complete: its scales, its size or its data may have changed."""
    short = [legend for legend in _legends(figure, _INSIDE, _BESIDE) if len(legend.get_texts()) <= _MOST_INSIDE]
    if short:
        for legend in short:
            _move(legend, _INSIDE)
        make_room(figure)
        figure.draw_without_rendering()
        for legend in short:
            if not _fits_inside(legend):
                _move(legend, _BESIDE)
    make_room(figure)
    if _widened_by[figure] and len(figure.axes) > 1 and figure.get_layout_engine() is None:
        figure.tight_layout()  # The next panel would lie on top of the legend.
        figure.set_layout_engine(None)


def _legends(figure: Any, *sides: str) -> list[Any]:
    return [legend for ax in figure.axes if (legend := ax.get_legend()) and legend.get_gid() in sides]


def _move(legend: Any, side: str) -> None:
    is_beside = side == _BESIDE
    legend.set_bbox_to_anchor((1, 0.5) if is_beside else None)
    legend.set(loc="center left" if is_beside else "best", gid=side, in_layout=is_beside)


def _fits_inside(legend: Any) -> bool:
    """Matplotlib's best place takes no notice of error bars, so the corners are tried too."""
    for corner in ("best", "upper left", "upper right", "lower right", "lower left"):
        legend.set_loc(corner)
        if not _covers_data(legend.axes):
            return True
    return False


def _options(labels: Sequence[str]) -> dict[str, Any]:
    return {"frameon": False, "fontsize": "small", "handlelength": 2.8, "ncols": -(-len(labels) // _PER_COLUMN)}


def _covers_data(ax: Any) -> bool:
    ax.get_xlim()  # Makes Matplotlib settle the limits.
    box = ax.get_legend().get_window_extent()
    lines = [(line.get_transform().transform_path(line.get_path()), False) for line in ax.lines]
    bands = [(band.get_transform().transform_path(path), True) for band in ax.collections for path in band.get_paths()]
    return (box.size > ax.bbox.size).any() or any(
        len(path) and (box.count_contains(path.vertices) or path.intersects_bbox(box, filled))
        for path, filled in lines + bands
    )
