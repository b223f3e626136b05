"""The engine: any `Algorithm`, over a grid of settings and seeds. It knows nothing of MDPs."""

from jaxudrl.sweeps.engine import sweep

__all__ = ["sweep"]
