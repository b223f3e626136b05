"""The baselines against hand-tuned Numba loops, in microseconds per episode of one run, with exact regret."""

import re
from pathlib import Path

import numpy as np
import rival_agents
from timing import device_factor, timed

import jaxudrl as ju

GRID = "\n".join(["S....", *["....."] * 8, "....G"])
# Each problem's seeds and episodes, and each method's setting.
PROBLEMS = {
    "RiverSwim": (ju.envs.river_swim, 512, 4000),
    "grid": (lambda: ju.envs.gridworld(GRID, 100, slip=0.15), 64, 2000),
}
SETTINGS = {"q_learning": 1.0, "ucbmq": 1.0, "epsilon_greedy": 0.1, "psrl": 1.0, "rlsvi": 1e-3, "learning_ucbvi": 0.02}
ROWS = {"agents": [f"{method} {problem}" for problem in PROBLEMS for method in SETTINGS]}
ROWS["manual"] = [f"manual {problem}" for problem in PROBLEMS]


def built_in(method, mdp):
    setting = SETTINGS[method]
    return getattr(ju.explore, method)(mdp, ju.bonuses.hoeffding(setting) if method == "learning_ucbvi" else setting)


def from_the_manual(mdp):
    page = (Path(__file__).parents[2] / "docs/agents.md").read_text(encoding="utf-8")
    scope = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope)
    return ju.explore.online(mdp, scope["q_learning"](mdp))


def sides(name):
    """The two calls that a row compares, each of which gives every run's regret, and their episodes."""
    method, problem = name.split()
    make, seeds, steps = PROBLEMS[problem]
    mdp, steps = make(), steps // (8 if problem == "grid" and method in ("psrl", "rlsvi") else 1)  # Ten times the work.

    def swept(algorithm):
        options = {"seeds": seeds * device_factor(), "steps": steps, "record": [steps], "progress": False}
        return lambda: ju.sweep(lambda: algorithm, **options).regret.values.ravel()

    if method == "manual":
        return {"built in": swept(built_in("q_learning", mdp)), "the manual's": swept(from_the_manual(mdp))}, steps
    world = rival_agents.prepared(np.asarray(mdp.transition), np.array(mdp.reward), mdp.horizon)
    rival = lambda: rival_agents.regrets(method, world, SETTINGS[method], seeds, steps)  # noqa: E731
    return {"ours": swept(built_in(method, mdp)), "Numba": rival}, steps


def row(name):
    (calls, steps), micro, regrets = sides(name), {}, []
    for side, call in calls.items():
        _, best, regret = timed(call)
        micro[side] = 1e6 * best / len(regret) / steps
        regrets.append(regret.astype(float))
    (first, second), (ours, theirs) = micro.values(), regrets
    allowed = 5 * np.sqrt(ours.var() / len(ours) + theirs.var() / len(theirs)) + 1e-4 * ours.mean()
    ratio = {"against Numba" if "Numba" in micro else "times as long": second / first}
    return micro | ratio | {"agree": "yes" if abs(ours.mean() - theirs.mean()) <= allowed else "WRONG"}
