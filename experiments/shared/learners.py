"""Every learner with the settings that it is tuned over, and the sweep that tries them all."""

import numpy as np
import xarray as xr

import jaxudrl as ju

explore, hoeffding = ju.explore, ju.bonuses.hoeffding


def ten_up_to(most):
    """Zero, and nine settings a factor of about three apart."""
    return most * np.array([0, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1])


# Each takes the MDP, its setting (a scale, or epsilon) and the number of episodes.
LEARNERS = {
    "UCBVI, told the reward": (lambda mdp, x, _: explore.ucbvi(mdp, hoeffding(x)), ten_up_to(1)),
    "UCBVI": (lambda mdp, x, _: explore.learning_ucbvi(mdp, hoeffding(x)), ten_up_to(1)),
    "PSRL": (lambda mdp, x, _: explore.psrl(mdp, x), ten_up_to(10)),
    "RLSVI": (lambda mdp, x, _: explore.rlsvi(mdp, x), ten_up_to(0.01)),
    "Q-learning": (lambda mdp, x, _: explore.q_learning(mdp, x), ten_up_to(10)),
    "Q-learning, paper": (lambda mdp, x, k: explore.q_learning(mdp, x, form="paper", episodes=k), ten_up_to(0.1)),
    "UCBMQ": (lambda mdp, x, _: explore.ucbmq(mdp, x), ten_up_to(10)),
    "epsilon-greedy": (lambda mdp, x, _: explore.epsilon_greedy(mdp, x), ten_up_to(1)),
}


def every_setting(mdp, metric, seeds, steps, record, quick):
    """A metric over `learner`, `setting`, `seed` and `step`. It is NaN at the settings of other learners."""
    found, names = [], ["Q-learning"] if quick else list(LEARNERS)
    for make, settings in map(LEARNERS.get, names):
        build = lambda setting, make=make: make(mdp, setting, steps)  # noqa: E731
        found.append(ju.sweep(build, {"setting": settings.round(9)}, seeds=seeds, steps=steps, record=record)[metric])
    return xr.concat(found, "learner", join="outer", coords="minimal", compat="override").assign_coords(learner=names)
