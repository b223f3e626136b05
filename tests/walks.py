"""Small algorithms for testing the engine, which knows nothing of MDPs. Subprocesses import them too."""

import types

import host_card
import jax
import jax.numpy as jnp
import numpy as np

import jaxudrl as ju
from jaxudrl._backends.batch import Layout
from jaxudrl._backends.cuda import cards, fused
from jaxudrl.sweeps import grid, tracing, vetting


class Stop(Exception):
    pass


class Turns:
    """Stands in for `advance_chunk`. It takes one step at a time, counts them over all runs, and can fail."""

    def __init__(self, advance):
        self._advance = advance
        self.reset()

    def reset(self):
        self.steps, self._limit = 0, np.inf

    def stop_after(self, steps):
        self._limit = self.steps + steps

    def __call__(self, program, layout, device, chunk, record, seconds):
        if self.steps > self._limit:
            raise Stop
        progress = self._advance(program, layout, device, chunk, record, 1e-9)
        self.steps += len(chunk.runs) * (progress.chunk.step - max(chunk.step, 0))
        return progress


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


def kernels_of(build, axes, runs, monkeypatch):
    """Each of three cards with the kernel that would take a sweep's steps, and one with that of its start too."""
    run = prepared(build, axes, "fused").run
    monkeypatch.setattr(cards, "Card", host_card.HostCard)
    monkeypatch.setattr(cards.Card, "load", lambda *_: None)
    monkeypatch.setattr(fused, "compiler", types.SimpleNamespace(compiled=lambda *_: None))  # Nothing is run.
    for limits in (host_card.T4, host_card.A100, host_card.H100):
        monkeypatch.setattr(cards.Card, "limits", limits)
        batch = fused.FusedBatch(run, Layout(runs, "first", False, not axes), jax.devices()[0])
        yield from ((limits, kernel) for kernel in batch.kernels[: 2 if limits is host_card.T4 else 1])
