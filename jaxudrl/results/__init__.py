"""A sweep's results, in memory and on disk. Nothing here needs JAX."""

from jaxudrl.results.store import SaveError, StoreError, load
from jaxudrl.results.table import final_states

__all__ = ["SaveError", "StoreError", "final_states", "load"]
