"""What all the figures share."""

import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxudrl.plot import legends, markers

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def save(ax: Any, path: str | os.PathLike[str]) -> None:
    """Write the figure of `ax`, or a figure, as PNG, PDF or SVG, with fonts that journals accept.

    Args:
        ax: axes, or a figure.
        path: its ending chooses the format. Missing folders are made.
    """
    if Path(path).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"{path} must end in .png, .pdf or .svg.")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure = ax.figure.figure  # The whole, for axes in a subfigure.
    for panel in figure.axes:  # Its scales may have changed since it was drawn on.
        markers.uncover(panel)
    legends.place_again(figure)
    with mpl.rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, dpi=150, bbox_inches="tight")


def axes_or_new(ax: Axes | None) -> Axes:
    return ax or plt.subplots(figsize=(5.2, 3.6), layout="constrained")[1]


def as_text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value).replace("$", r"\$")


def title_of(data: xr.DataArray) -> str:
    """A metric's name, with the step or the seed if just one is shown."""
    if not data.notnull().any():
        raise ValueError(f"There is nothing to plot: {data.name} has not been computed at these steps, or is NaN.")
    metric, minus, baseline = as_text(data.name or "").partition(" minus ")
    title = metric.replace("_", " ")
    for name, phrase in (("step", "at step"), ("seed", "of seed")):
        # A sweep of one seed has that dimension; only a selected seed is worth naming.
        if name in data.coords and data[name].size == 1 and (name == "step" or name not in data.dims):
            title += f" {phrase} {data[name].item():,}"
    return f"{title},\nminus {baseline}" if minus else title
