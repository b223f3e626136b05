"""The engine: any `Algorithm`, over a grid of settings and seeds. It knows nothing of MDPs."""

from jaxudrl.sweeps.engine import sweep
from jaxudrl.sweeps.store import SaveError, StoreError, load
from jaxudrl.sweeps.table import final_states

__all__ = ["SaveError", "StoreError", "final_states", "load", "sweep"]
