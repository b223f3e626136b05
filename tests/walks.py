"""Small algorithms for testing the engine, which knows nothing of MDPs. Subprocesses import them too."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxudrl as ju
from jaxudrl.sweeps import grid, tracing, vetting


def walk(drift=0.0, size=3, weights=None):
    weights = np.ones(size, np.float32) if weights is None else weights

    def step(key, state):
        return {"x": state["x"] + drift + weights * jax.random.normal(key, (size,)), "n": state["n"] + 1}

    return ju.Algorithm(
        lambda key: {"x": jax.random.uniform(key, (size,)), "n": 0},
        step,
        lambda state: {"position": state["x"].sum(), "count": state["n"]},
    )


def explorer(scale):
    return ju.explore.ucbvi(ju.envs.chain(8, 6, 0.2), ju.bonuses.hoeffding(scale))


def counter(rate):
    return ju.Algorithm(lambda _: jnp.zeros(()), lambda _, x: x + rate, lambda x: {"x": x})


def prepared(build, axes, target):
    """The program that a sweep would trace for a target."""
    slab = next(grid.Grid.of(axes).slabs())
    recipe = tracing.Recipe(build, slab.fixed, slab.names, 1, tracing.Settings.current(), target, "auto")
    return vetting.prepare(recipe, slab, str)
