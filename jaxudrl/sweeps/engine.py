"""The entry point of the engine."""

import math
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
from jaxudrl._backends import choice, layouts, machine
from jaxudrl._backends.batch import BACKENDS
from jaxudrl._files import size_text
from jaxudrl.algorithm import MAX_STEPS, Algorithm, checked_record
from jaxudrl.results.manifest import Manifest, checked_attrs
from jaxudrl.results.netcdf import rehearse
from jaxudrl.results.store import Saved, SaveError, Store
from jaxudrl.results.table import Experiment, Table
from jaxudrl.sweeps import vetting
from jaxudrl.sweeps.grid import Grid, checked_seeds, default_record, describe_cell
from jaxudrl.sweeps.jobs import Job, backend_attrs, variables_of
from jaxudrl.sweeps.pools import ClusterPool, LocalPool, Pool
from jaxudrl.sweeps.schedule import Scheduler
from jaxudrl.sweeps.tracing import Program, Recipe, Settings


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
        path: a folder or a `.nc` file to save to. The same call then resumes, and one with more
            seeds computes only the new ones.
        states: also keep each run's final state, for `final_states`.
        progress: show a progress bar.
        save_every: seconds between saves.
        devices: the local JAX devices to use. Default: all.
        client: a Dask `distributed.Client` whose workers do the runs.
        chunk_size: runs per chunk, in place of the engine's choice.
        attrs: further attributes for the result.
        backend: `"fused"` runs one generated kernel on an NVIDIA GPU, and `"xla"` JAX's own compiler. `"auto"` takes
            the first wherever it should win. The result's attributes `backend` and `backend_reason` say what ran.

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
    attrs, settings = checked_attrs(attrs), Settings.current()
    grid.require_resolved(settings.dtype)
    _require_room(math.prod(grid.shape) * len(listed), 24 + 4 * len(recorded), copies=1)
    wanted = np.arange(len(listed)) if isinstance(listed, range) else listed

    def locate(cell: int) -> str:
        return ", ".join(describe_cell(grid.labels, cell)) or "the only point"

    with ExitStack() as stack:
        pool: Pool = stack.enter_context(closing(LocalPool(devices) if client is None else ClusterPool(client)))
        target, slabs = choice.target_for(pool.hardware.platform, backend), list(grid.slabs())
        programs = [
            vetting.prepare(Recipe(build, slab.fixed, slab.names, steps, settings, target, backend), slab, locate)
            for slab in slabs
        ]
        variables = variables_of(programs, list(grid.axes), len(recorded), states)
        experiment = Experiment(grid.labels, steps, recorded, variables)
        _require_room(experiment.cells * len(wanted), experiment.bytes_per_run(), copies=1 if path is None else 3)
        plans = [
            layouts.choose_layout(program.run, len(slab.cells), len(wanted), pool.hardware)
            for program, slab in zip(programs, slabs, strict=True)
        ]
        about = {**attrs, **_provenance(pool.hardware.name, programs), "steps": steps}
        store = None if path is None else Store(path)
        begun: list[Saved] = []
        if store is None:
            experiment.empty_result(about)
            table = Table(experiment, wanted)
        else:
            manifest = Manifest(experiment, wanted, _fingerprints(programs), about)
            rehearse(manifest)
            stack.enter_context(store.locked())
            table, begun = store.open(manifest)

        jobs = []
        for program, slab, (layout, _) in zip(programs, slabs, plans, strict=True):
            if chunk_size is not None:
                layout = layout._replace(width=checks.whole("chunk_size", chunk_size))
            jobs.append(Job(program, slab, layout, table, wanted))
            for saved in begun:
                jobs[-1].resume(*saved)
        at_once = min(fitting for _, fitting in plans) if client is None else None
        try:
            Scheduler(jobs, pool, at_once, store, save_every, progress).run()
            for job in jobs:
                job.share_among_seeds()
            about = store.finish(backend_attrs(jobs)) if store else about | backend_attrs(jobs)
        except SaveError as error:
            error.result = table.to_dataset(wanted, about)
            raise

    if nans := [text for job in jobs for text in job.describe_nans()]:
        warnings.warn("; ".join(nans) + ".", RuntimeWarning, stacklevel=2)
    return table.to_dataset(wanted, about)


def _fingerprints(programs: Sequence[Program]) -> list[dict[str, Any]]:
    if any(program.calls_python for program in programs):
        raise ValueError(
            "A store cannot tell whether a Python callback has changed. Write it in JAX, or leave out path."
        )
    return [program.fingerprint() for program in programs]


def _provenance(device: str, programs: Sequence[Program]) -> dict[str, str]:
    """The attributes that say what computed a result. The runs' dtype need not be JAX's default."""
    shapes = (x for program in programs for x in (program.state_shapes | program.metric_shapes).values())
    return {
        "versions": ", ".join(f"{package.__name__} {package.__version__}" for package in (jaxudrl, jax, jaxlib, np)),
        "device": device,
        "dtype": ", ".join(sorted({x.dtype.name for x in shapes if x.dtype.kind == "f"})) or "integers",
    }


def _require_room(runs: int, bytes_per_run: int, copies: int) -> None:
    needed, free = runs * bytes_per_run * copies, machine.host_memory()
    if needed > 0.8 * free:
        raise ValueError(
            f"The result of {runs:,} runs needs {size_text(needed)} of memory, and {size_text(free)} "
            "is free. Record fewer steps (record=), use fewer seeds or axis values, or leave out states=True."
        )
