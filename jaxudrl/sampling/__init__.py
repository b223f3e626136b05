"""Drawing from rows of probabilities, and rolling out trajectories."""

from jaxudrl.sampling.rollout import Trajectories, trajectories

__all__ = ["Trajectories", "trajectories"]
