"""The entry point of the engine."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import jax
import jaxlib
import numpy as np
import xarray as xr

import jaxudrl
from jaxudrl import _checks as checks
from jaxudrl._backends import choice
from jaxudrl._backends.batch import BACKENDS
from jaxudrl.algorithm import MAX_STEPS, Algorithm, checked_record
from jaxudrl.results.manifest import checked_attrs
from jaxudrl.results.store import Store
from jaxudrl.results.table import Experiment
from jaxudrl.sweeps import vetting
from jaxudrl.sweeps.call import Call, require_room
from jaxudrl.sweeps.grid import Grid, checked_seeds, default_record
from jaxudrl.sweeps.pools import ClusterPool, LocalPool, Pool
from jaxudrl.sweeps.tracing import Recipe, Settings


def sweep(
    build: Callable[..., Algorithm],
    axes: Mapping[str, Any] | None = None,
    *,
    seeds: int | Sequence[int] = 1,
    steps: int,
    record: Sequence[int] | np.ndarray | None = None,
    path: str | os.PathLike[str] | None = None,
    states: bool = False,
    progress: bool = True,
    save_every: float = 20.0,
    devices: Sequence[Any] | None = None,
    client: Any = None,
    chunk_size: int | None = None,
    attrs: Mapping[str, str | float] | None = None,
    backend: str = "auto",
    keep_states: bool | None = None,
    accept_upgrade: bool = False,
) -> xr.Dataset:
    """Run `build(**point)` at every point of a grid and for every seed.

    Args:
        build: takes one keyword per axis and returns an `Algorithm`. It is traced, so a float axis
            reaches it as a JAX scalar.
        axes: `{name: values}`. Floats are vectorised. Anything else, and any `{label: value}`
            dict, compiles once per value.
        seeds: a count or a list. Seed `n` is the run of `jax.random.key(n)`, at every point.
        steps: the number of iterations or episodes.
        record: the steps at which metrics are taken. Default: all of up to 500, else a few hundred.
        path: a folder or a `.nc` file to save to. The same call then resumes. One with more seeds,
            axis values or steps computes only what is new, and one with fewer reads that part.
        states: also keep each run's final state, for `final_states`.
        progress: show a progress bar.
        save_every: seconds between saves.
        devices: the local JAX devices to use. Default: all.
        client: a Dask `distributed.Client` whose workers do the runs.
        chunk_size: runs per chunk, in place of the engine's choice.
        attrs: further attributes for the result.
        backend: `"fused"` runs one generated kernel on an NVIDIA GPU, and `"xla"` JAX's own compiler. `"auto"` takes
            the first wherever it should win. The result's attributes `backend` and `backend_reason` say what ran.
        keep_states: whether the store keeps final states, so that a call with more steps can go on from them.
            Default: if they are no larger than the result, or take at most 128 MiB.
        accept_upgrade: go on with a store although another version of jaxudrl or JAX has changed its program.
            The attributes `versions` and `accepted_upgrade` record that.

    Returns:
        One variable per metric, with dimensions `(*axes, seed, step)`.
    """
    grid, steps = Grid.of(axes), checks.whole("steps", steps, 0, MAX_STEPS)
    vetting.require_builder(build, list(grid.axes))
    listed = checked_seeds(seeds)
    recorded = default_record(steps) if record is None else checked_record(record, steps)
    states, progress = checks.flag("states", states), checks.flag("progress", progress)
    save_every, backend = (
        checks.real("save_every", save_every, strict=True),
        checks.choice("backend", backend, BACKENDS),
    )
    keep_states = None if keep_states is None else checks.flag("keep_states", keep_states)
    accept_upgrade = checks.flag("accept_upgrade", accept_upgrade)
    chunk_size = None if chunk_size is None else checks.whole("chunk_size", chunk_size)
    attrs, settings = checked_attrs(attrs), Settings.current()
    grid.require_resolved(settings.dtype)
    require_room(grid.cells * len(listed), grid.cells * len(listed) * (24 + 5 * len(recorded)))
    asked = Experiment(
        grid.labels, np.arange(len(listed)) if isinstance(listed, range) else listed, steps, recorded, {}
    )

    with ExitStack() as stack:
        pool: Pool = stack.enter_context(closing(LocalPool(devices) if client is None else ClusterPool(client)))
        recipe = Recipe(build, {}, (), steps, settings, choice.target_for(pool.hardware.platform, backend), backend)
        about = {**attrs, "versions": _versions(), "device": pool.hardware.name}
        call = Call(grid, asked, recipe, pool, states, chunk_size, save_every, progress, about)
        if path is None:
            result = call.in_memory()
        else:
            store = stack.enter_context(closing(Store(path)))
            result = call.stored(store, record is None, keep_states, accept_upgrade)
    if nans := [text for job in call.jobs for text in job.describe_nans()]:
        warnings.warn("; ".join(nans) + ".", RuntimeWarning, stacklevel=2)
    return result


def _versions() -> str:
    return ", ".join(f"{package.__name__} {package.__version__}" for package in (jaxudrl, jax, jaxlib, np))
