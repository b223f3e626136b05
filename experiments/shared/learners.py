"""Every learner with the settings that it is tuned over, and the sweep that tries them all."""

import numpy as np
import xarray as xr

import jaxudrl as ju

explore, hoeffding = ju.explore, ju.bonuses.hoeffding


def six_from(least):
    return least * np.array([1, 3, 10, 30, 100, 300])


# Each takes the MDP, its setting (a scale, or epsilon) and the number of episodes.
LEARNERS = {
    "UCBVI, told the reward": (lambda mdp, x, _: explore.ucbvi(mdp, hoeffding(x)), six_from(1e-3)),
    "UCBVI": (lambda mdp, x, _: explore.learning_ucbvi(mdp, hoeffding(x)), six_from(1e-3)),
    "PSRL": (lambda mdp, x, _: explore.psrl(mdp, x), six_from(1e-2)),
    "RLSVI": (lambda mdp, x, _: explore.rlsvi(mdp, x), six_from(1e-4)),
    "Q-learning": (lambda mdp, x, _: explore.q_learning(mdp, x), six_from(1e-2)),
    "Q-learning, paper": (lambda mdp, x, k: explore.q_learning(mdp, x, form="paper", episodes=k), six_from(1e-4)),
    "UCBMQ": (lambda mdp, x, _: explore.ucbmq(mdp, x), six_from(1e-2)),
    "epsilon-greedy": (lambda mdp, x, _: explore.epsilon_greedy(mdp, x), six_from(1e-3)),
}


def every_setting(mdp, metric, seeds, steps, record, quick):
    """A metric over `learner`, `setting`, `seed` and `step`. It is NaN at the settings of other learners."""
    found, names = [], ["Q-learning"] if quick else list(LEARNERS)
    for make, settings in map(LEARNERS.get, names):
        build = lambda setting, make=make: make(mdp, setting, steps)  # noqa: E731
        found.append(ju.sweep(build, {"setting": settings.round(6)}, seeds=seeds, steps=steps, record=record)[metric])
    return xr.concat(found, "learner", join="outer", coords="minimal", compat="override").assign_coords(learner=names)
