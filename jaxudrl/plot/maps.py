"""Values as colours: across two axes of a sweep, or across a gridworld."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from jaxudrl import _checks as checks
from jaxudrl.analysis.metrics import at_last_step, require_metric, texts_of
from jaxudrl.envs.grid import ACTIONS, LAKE_ORDER, grid_map, known_order, lake_map
from jaxudrl.plot.style import COLOURS, as_text, axes_or_new, title_of


def heatmap(
    data: xr.DataArray, x: str | None = None, y: str | None = None, *, log: bool = False, ax: Axes | None = None
) -> Axes:
    """The mean over seeds across two dimensions, one cell per value, at the last step unless `step` is one of them.

    Args:
        data: a metric, such as `result.regret`.
        x: the horizontal dimension.
        y: the vertical one. Both may be left out if the data has just two.
        log: whether the colours are on a logarithmic scale.
        ax: where to draw.

    Example:
        ```python
        def learner(alpha, epsilon):
            return ju.eudrl.exact(ju.CommandExtension(ju.envs.two_state(alpha)), epsilon=epsilon)


        result = ju.sweep(learner, {"alpha": [0.6, 0.8, 1.0], "epsilon": [0.0, 0.1]}, steps=3)
        ju.plot.heatmap(result.objective, x="alpha", y="epsilon")
        ```
    """
    data, log = require_metric(data).astype(float), checks.flag("log", log)
    data = data.mean("seed") if "seed" in data.dims else data
    data = data.squeeze([dim for dim, size in data.sizes.items() if size == 1 and dim not in (x, y)])
    if "step" in data.dims and data.ndim > 2 and "step" not in (x, y):
        data = at_last_step(data).isel(step=0)
    free = [str(dim) for dim in data.dims if dim not in (x, y)]
    if data.ndim != 2 or len(free) != (x, y).count(None):
        raise ValueError(
            f"A heat map needs two dimensions, and the data has {list(data.dims)}. "
            "Name x and y, and select a value of any other."
        )
    x, y = x or free.pop(), y or free.pop()
    title, ax = title_of(data), axes_or_new(ax)
    # Recorded steps are unevenly spaced, so they keep their own scale. Other values get equal cells.
    across, up = (data.step.values if dim == "step" else np.arange(data.sizes[dim]) for dim in (x, y))
    norm = LogNorm() if log else None
    mesh = ax.pcolormesh(
        across, up, data.transpose(y, x), cmap="viridis", norm=norm, shading="nearest", rasterized=True
    )
    for axis, dim in ((ax.xaxis, x), (ax.yaxis, y)):
        axis.set_label_text(as_text(dim))
        if dim != "step":
            shown = range(0, data.sizes[dim], 1 if data[dim].dtype.kind in "OU" else math.ceil(data.sizes[dim] / 8))
            axis.set_ticks(shown, [as_text(text) for text in texts_of(data[dim].values[shown])])
    ax.figure.colorbar(mesh, ax=ax, label=title)
    return ax


def grid_policy(
    layout: Any,
    policy: Any,
    values: Any = None,
    *,
    goal: int | None = None,
    actions: Sequence[str] | None = None,
    legend: Mapping[Any, str] | None = None,
    goal_ends: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Arrows for a policy on a gridworld or a FrozenLake, as long as each action is likely, over its values in colour.

    Args:
        layout: what the gridworld was made from; or a Gymnasium FrozenLake, or the text of its map.
        policy: `[S, A]` probabilities or `[S]` actions. For one command, `policy[h - 1, g]`.
        values: `[S]`.
        goal: a state to mark with a star.
        actions: `"up"`, `"right"`, `"down"` and `"left"`, in the order of the policy's actions. Default:
            the order of the MDP that `gridworld` or `from_gymnasium` made from this map. It must be given
            if both did, or if neither did in this process and the map is in FrozenLake's letters.
        legend: as in `envs.grid_map`.
        goal_ends: as in `envs.gridworld`. Goals then get no arrows.
        ax: where to draw.

    Example:
        ```python
        layout = "S..#\\n.H..\\n...G"
        solution = ju.dp.solve(ju.envs.gridworld(layout, horizon=12, slip=0.1))
        ju.plot.grid_policy(layout, solution.policy[0], solution.values[0])
        ```
    """
    lake = lake_map(layout)
    grid, shares = lake or grid_map(layout, legend=legend), np.asarray(policy)
    order = tuple(actions) if actions is not None else LAKE_ORDER if lake else known_order(grid)
    if order is None or sorted(map(str, order)) != sorted(ACTIONS):
        problem = "This map could be a gridworld's or a FrozenLake's" if order is None else f"actions is {actions!r}"
        raise ValueError(
            f"{problem}. Give the policy's order: actions={tuple(ACTIONS)} for a gridworld, "
            f"or actions={LAKE_ORDER} for Gymnasium's FrozenLake."
        )
    (rows, columns), S = grid.positions.T, len(grid.positions)
    if shares.shape not in ((S,), (S, len(ACTIONS))) or (values is not None and np.shape(values) != (S,)):
        raise ValueError(
            f"This grid needs a policy [{S}, 4] or [{S}], and values [{S}]. Select one step or command first."
        )
    if shares.ndim == 1:
        shares = checks.indices("policy", shares, len(order), "actions")[:, None] == np.arange(len(order))
    never_left = ["H", "G"] if checks.flag("goal_ends", goal_ends) or order == LAKE_ORDER else ["H"]
    shares = shares * ~np.isin(grid.cells[rows, columns], never_left)[:, None]
    ax, colours = axes_or_new(ax), np.full(grid.cells.shape, np.nan)
    colours[rows, columns] = 0 if values is None else values
    # The light half of the colour map, so that black arrows show on all of it.
    palette = mpl.colors.ListedColormap(mpl.colormaps["Blues"](np.linspace(0, 0.7, 256))).with_extremes(bad="0.25")
    image = ax.imshow(colours, cmap=palette)
    if values is not None:
        ax.figure.colorbar(image, ax=ax, label="value")
    for share, (down, right) in zip(shares.T, map(ACTIONS.__getitem__, order), strict=True):
        arrows = (columns, rows, 0.46 * share * right, 0.46 * share * down)
        ax.quiver(*arrows, angles="xy", scale_units="xy", scale=1, units="xy", width=0.035, minlength=0)
    for row, column in np.argwhere(np.isin(grid.cells, list("SGH"))):
        ax.text(column - 0.42, row - 0.42, grid.cells[row, column], va="top", fontweight="bold")
    if goal is not None:
        ax.plot(columns[goal] + 0.3, rows[goal] - 0.3, marker="*", markersize=12, color=COLOURS[1])
    ax.set(xticks=[], yticks=[])
    return ax
