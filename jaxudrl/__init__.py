"""Upside-Down RL and optimistic exploration on finite MDPs, for thousands of seeds at once.

Names load on first use, so that importing the package, and `jaxudrl --help`, need not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from jaxudrl import analysis, bonuses, dp, envs, eudrl, explore, plot, sampling
    from jaxudrl.algorithm import Algorithm, run
    from jaxudrl.commands import CommandExtension
    from jaxudrl.mdp import MDP
    from jaxudrl.results import SaveError, StoreError, final_states, load
    from jaxudrl.sweeps import sweep

__all__ = [
    "MDP",
    "Algorithm",
    "CommandExtension",
    "SaveError",
    "StoreError",
    "analysis",
    "bonuses",
    "dp",
    "envs",
    "eudrl",
    "explore",
    "final_states",
    "load",
    "plot",
    "run",
    "sampling",
    "sweep",
]

_HOMES = {
    "MDP": "mdp",
    "CommandExtension": "commands",
    **dict.fromkeys(["Algorithm", "run"], "algorithm"),
    **dict.fromkeys(["SaveError", "StoreError", "final_states", "load"], "results"),
    "sweep": "sweeps",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"jaxudrl.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"jaxudrl.{name}")
    raise AttributeError(f"module 'jaxudrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
