import os
import shutil

import host_card
import jax
import matplotlib
import pytest
from hypothesis import settings

from jaxudrl._backends.cuda import cards
from jaxudrl._tracing import identity

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def cores(monkeypatch):
    """Sets the number of cores that sweeps see. Layouts follow it, so it is two on any machine."""

    def pretend(count):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(count)), raising=False)

    pretend(2)
    return pretend


@pytest.fixture
def turns(monkeypatch, cores):
    """Counts a sweep's steps. With one core, no turn is under way when another fails."""
    from walks import Turns

    from jaxudrl.sweeps import pools

    cores(1)
    monkeypatch.setattr(pools, "advance_chunk", counted := Turns(pools.advance_chunk))
    return counted


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def card(monkeypatch):
    """An NVIDIA card: the machine's own, or else the host in its place."""
    if not cards.is_card(jax.devices()[0]):
        if not shutil.which("g++"):
            pytest.skip("The stand-in for a card needs g++.")
        host_card.install(monkeypatch.setattr)
    monkeypatch.setattr(host_card.HostCard, "backwards", False)
    identity.forget_compilations()
    yield host_card.HostCard
    identity.forget_compilations()
