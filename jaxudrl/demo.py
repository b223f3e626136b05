"""Both papers' main results, over thousands of seeds."""

import os
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import jaxudrl as ju
from jaxudrl._checks import Real

__all__ = ["demo", "figure1"]

_BATCH, _ITERATIONS = 10_000, 5
_EXACT: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.2}
_NOTE = "policy_distance is the larger of two noisy frequencies, so a finite batch puts it above its closed form."

Row = tuple[str, float, float, float]  # What was measured, its mean, the half-width of its interval, the closed form.


def _learner(alpha: Real, lean: Real = 0.5, sampled: bool = True) -> ju.Algorithm:
    """eUDRL on the two-state example, from a policy that puts `lean` on the action named by the goal."""
    task = ju.CommandExtension(ju.envs.two_state(alpha))
    first = jnp.broadcast_to(jnp.where(jnp.eye(2)[:, None], lean, 1 - lean), task.policy_shape)
    return ju.eudrl.sampled(task, _BATCH, first) if sampled else ju.eudrl.exact(task, first)


def _closed_forms(alpha: xr.DataArray) -> dict[str, xr.DataArray]:
    return {
        "rmsve": (2 * alpha - 1) * (1 - alpha),
        "policy_distance": (1 - alpha) * (alpha > 0.5),  # At 0.5 every action is optimal.
        "objective": alpha**2 + (1 - alpha) ** 2,
    }


def _row(name: str, values: xr.DataArray, closed_form: float) -> Row:
    summary = ju.analysis.mean_interval(values)
    return name, float(summary["mean"]), float(summary.high - summary["mean"]), closed_form


def figure1(out: Path, seeds: int = 1024) -> list[Row]:
    """The three panels of Štrupl et al.'s Figure 1, with the exact recursion drawn over them.

    Args:
        out: the folder for `figure1.png` and its data, `figure1.nc`.
        seeds: per curve.

    Returns:
        A row for each metric and `alpha`, of its name, last mean, the interval's half-width and the closed form.
    """
    axes = {"alpha": [1.0, 0.9, 0.6], "lean": [0.5, 1.0]}
    result = ju.sweep(_learner, axes, seeds=seeds, steps=_ITERATIONS, path=out / "figure1.nc")
    exact = ju.sweep(lambda alpha, lean: _learner(alpha, lean, False), axes, steps=_ITERATIONS).isel(seed=0)

    figure, panels = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
    for ax, metric in zip(panels, ("rmsve", "policy_distance"), strict=False):
        ju.plot.curves(result[metric].sel(lean=0.5), ax=ax, linewidth=2.5)
        ax.plot(exact.step, exact[metric].sel(lean=0.5).T, **_EXACT, label=["exact", None, None])
    starts = result.objective.sel(alpha=0.6).assign_coords(lean=["from the uniform policy", "from the optimal policy"])
    ju.plot.curves(starts, ax=panels[2], linewidth=2.5)
    panels[2].plot(exact.step, exact.objective.sel(alpha=0.6).T, **_EXACT, label=["exact", None])
    for ax, name in zip(panels, ("RMSVE", "distance to the optimal policy", "objective J at alpha = 0.6"), strict=True):
        ax.set(xlabel="iteration", ylabel=name)
        ax.legend(
            frameon=False,
            fontsize="small",
            loc="upper right",
            bbox_to_anchor=(1, 1.03),
            ncols=2 if ax is not panels[2] else 1,
        )
        ax.margins(y=0.12)
    ju.plot.save(figure, out / "figure1.png")
    plt.close(figure)

    last = result.sel(lean=0.5, step=_ITERATIONS)
    return [
        _row(f"eUDRL {metric}, alpha = {alpha}", last[metric].sel(alpha=alpha), float(values.sel(alpha=alpha)))
        for alpha in axes["alpha"]
        for metric, values in _closed_forms(last.alpha).items()
    ]


def _error_against_alpha(out: Path, seeds: int) -> None:
    axes = {"alpha": np.linspace(0.5, 1, 65)[1:]}
    result = ju.sweep(_learner, axes, seeds=seeds, steps=_ITERATIONS, record=[_ITERATIONS], path=out / "alpha.nc")
    ax = None
    for metric, name in (("policy_distance", "distance to the optimal policy"), ("rmsve", "RMSVE")):
        ax = ju.plot.curves(result[metric], label=name, ax=ax, linewidth=2.5)
        ax.plot(result.alpha, _closed_forms(result.alpha)[metric], **_EXACT, label="closed forms" * (metric == "rmsve"))
    assert ax is not None
    ax.set(ylabel=f"error after {_ITERATIONS} iterations")
    ax.legend(frameon=False, fontsize="small")
    ju.plot.save(ax, out / "alpha.png")


def _ucb_clip(out: Path, seeds: int, episodes: int = 20_000, gap: float = 0.4) -> list[Row]:
    mdp = ju.envs.ucb_clip_instance(gap)
    result = ju.sweep(lambda: ju.explore.ucb_clip(mdp, gap), seeds=seeds, steps=episodes, path=out / "ucb_clip.nc")
    ax = ju.plot.curves(result.mixture_error, label="mixture of the planned policies")
    ju.plot.curves(result.error, label="latest planned policy", ax=ax)
    ax.set(xlabel="episodes of reward-free exploration", ylabel="planning error", title=f"UCB-Clip, {seeds:,} seeds")
    ju.plot.save(ax, out / "ucb_clip.png")
    return [
        _row("UCB-Clip error before exploring", result.error.sel(step=0), gap * (mdp.horizon - 1)),
        _row(f"UCB-Clip error at {episodes:,} episodes", result.error.sel(step=episodes), 0),
    ]


def demo(out: str | os.PathLike[str], seeds: int = 1024) -> str:
    """Write the figures and their data to the folder `out`, and return a table of results.

    Args:
        out: a folder. A second call reuses the data that it finds there.
        seeds: per curve.
    """
    rows = figure1(Path(out), seeds)
    _error_against_alpha(Path(out), seeds)
    rows += _ucb_clip(Path(out), seeds)
    plt.close("all")
    lines = [f"{name:38}{mean:9.4f} +/- {half:.4f}{closed:14.4f}" for name, mean, half, closed in rows]
    return "\n".join([f"{f'Means of {seeds:,} seeds':38}{'with 95% interval':>20}{'closed form':>14}", *lines, _NOTE])
