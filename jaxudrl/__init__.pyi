from . import (
    analysis as analysis,
    bonuses as bonuses,
    dp as dp,
    envs as envs,
    eudrl as eudrl,
    explore as explore,
    plot as plot,
    sampling as sampling,
)
from .algorithm import Algorithm as Algorithm, run as run
from .commands import CommandExtension as CommandExtension
from .mdp import MDP as MDP
from .results import SaveError as SaveError, StoreError as StoreError, final_states as final_states, load as load
from .sweeps import sweep as sweep

__version__: str
