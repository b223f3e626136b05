"""Figures from a sweep's metrics. Each function draws on the `ax` it is given, or a new one, and returns it.

Colours are Okabe and Ito's or viridis, which colour-blind readers can tell apart. Nothing needs
LaTeX or a display, and labels that come from data are never read as mathtext.
"""

from jaxudrl.plot.lines import curves, loglog, paired, quantiles
from jaxudrl.plot.maps import grid_policy, heatmap
from jaxudrl.plot.returns import achieved
from jaxudrl.plot.style import save

__all__ = ["achieved", "curves", "grid_policy", "heatmap", "loglog", "paired", "quantiles", "save"]
