"""Achieved against commanded return."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from jaxudrl.plot.style import COLOURS, as_text, axes_or_new

if TYPE_CHECKING:
    from jaxudrl.eudrl.returns import Achieved

_MARKERS = "osD^v<>P"
_FULL_AREA = 300  # In square points, of a return that is certain.


def achieved(found: "Achieved | Mapping[str, Achieved]", *, distribution: bool = True, ax: Axes | None = None) -> Axes:
    """The mean return against the commanded one, with the diagonal of perfect obedience and the optimum.

    Args:
        found: a result of `eudrl.achieved_returns`, or several on one MDP, by their labels.
        distribution: whether to draw a disc at each return, whose area is its probability.
        ax: where to draw.

    Example:
        ```python
        task = ju.eudrl.ReturnToGo(ju.envs.gambling())
        state, _ = ju.run(ju.eudrl.exact(task), jax.random.key(0), steps=1)
        ju.plot.achieved(ju.eudrl.achieved_returns(task, state.policy))
        ```
    """
    from jaxudrl import _checks as checks  # It loads JAX, which the other figures do not need.

    distribution = checks.flag("distribution", distribution)
    policies = found if isinstance(found, Mapping) else {"mean": found}
    if not policies or any(np.ndim(getattr(one, "distribution", 0)) != 2 for one in policies.values()):
        raise ValueError("Give the result of ju.eudrl.achieved_returns for one policy, or a dict of such results.")
    ax, handles = axes_or_new(ax), []
    for number, (label, one) in enumerate(policies.items()):
        colour, marker = COLOURS[number % len(COLOURS)], _MARKERS[number % len(_MARKERS)]
        if distribution:
            shares = np.asarray(one.distribution)
            command, paid = np.nonzero(shares)
            area = _FULL_AREA * min(1, 12 / len(one.commands)) ** 2 * shares[command, paid]
            ax.scatter(one.commands[command], one.returns[paid], area, colour, alpha=0.25, linewidths=0)
        handles += ax.plot(one.commands, one.mean, color=colour, marker=marker, markersize=4, label=as_text(label))
    ends = np.concatenate([one.commands for one in policies.values()])
    handles += ax.plot(*[[ends.min(), ends.max()]] * 2, color="0.6", linestyle="--", zorder=0, label="as commanded")
    optimum = max(float(one.optimum) for one in policies.values())
    handles.append(ax.axhline(optimum, color="0.2", linestyle=":", zorder=0, label="optimum"))
    ax.set(xlabel="commanded return", ylabel="achieved return")
    ax.locator_params("x", nbins=6)  # Negative numbers are wide.
    ax.legend(handles, [str(handle.get_label()) for handle in handles], frameon=False, fontsize="small")
    return ax
