"""A sweep's results, in memory and on disk. Nothing here needs JAX."""

from jaxudrl.results.errors import SaveError, StoreError
from jaxudrl.results.states import final_states
from jaxudrl.results.store import load

__all__ = ["SaveError", "StoreError", "final_states", "load"]
