"""One call of `sweep`: from its checked arguments to jobs, and from those to the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from jaxudrl._backends import layouts, machine
from jaxudrl._files import size_text
from jaxudrl._tracing import identity
from jaxudrl.results.errors import SaveError
from jaxudrl.results.manifest import joined_attrs
from jaxudrl.results.store import Store
from jaxudrl.results.table import Experiment, Table, merged_variables
from jaxudrl.sweeps import growth
from jaxudrl.sweeps.cohorts import Cohorts, Task, fresh_tasks
from jaxudrl.sweeps.grid import Grid
from jaxudrl.sweeps.jobs import Job, backend_attrs
from jaxudrl.sweeps.pools import LocalPool, Pool
from jaxudrl.sweeps.schedule import Scheduler
from jaxudrl.sweeps.tracing import Recipe


@dataclass
class Call:
    """One call of `sweep`, with checked arguments."""

    grid: Grid
    asked: Experiment  # Its variables are known once the builder has been traced.
    recipe: Recipe
    pool: Pool
    states: bool
    chunk_size: int | None
    save_every: float
    progress: bool
    about: dict[str, Any]
    jobs: Sequence[Job] = ()

    def in_memory(self) -> xr.Dataset:
        tasks = fresh_tasks(self.grid, self.recipe)
        asked = self._with_variables(self.asked, tasks)
        about = {**self.about, "dtype": _dtypes(tasks), "steps": asked.steps}
        asked.empty_result(about)
        require_room(asked.runs, asked.runs * asked.bytes_per_run())
        table = Table(asked)
        self.jobs = [Job(*task, table, asked, int(asked.seeds[0])) for task in tasks]
        self._run(self._laid_out([(job.points, job.runs) for job in self.jobs]), None)
        return table.to_dataset(about | backend_attrs(self.jobs))

    def stored(self, store: Store, by_default: bool, keep_states: bool | None, accept_upgrade: bool) -> xr.Dataset:
        store.open(self.about["versions"])
        stored, grid, asked = store.stored, self.grid, self.asked
        if stored:
            grid = growth.aligned(grid, stored, self.recipe.settings.dtype, store.path)
            record = growth.default_within(stored.experiment, asked.steps) if by_default else asked.record
            asked = replace(asked, axes=grid.labels, record=record)
        cohorts = Cohorts(stored, store.path, self.recipe, self.about["versions"], accept_upgrade)
        tasks, cohort_of = cohorts.assign(grid)
        asked = self._with_variables(asked, list(tasks.values()))
        seedless = not all(task.program.run.uses_seed for task in tasks.values())
        own = growth.widened(asked, stored, seedless) if stored else asked
        manifest = growth.grown(stored, own, cohorts.all, cohort_of)

        whole = manifest.experiment
        kept = sum(growth.state_bytes(cohorts.all[number]) * task.runs(own) for number, task in tasks.items())
        if keep_states is None:
            keep_states = manifest.keeps_states or kept <= max(growth.KEPT_STATE_BYTES, own.runs * own.bytes_per_run())
        keep_states = keep_states or whole.has_states or self.states
        needed = whole.runs * whole.bytes_per_run() + kept * (keep_states and not whole.has_states)
        require_room(whole.runs, 3 * needed)

        table = Table(own)
        saved_states = store.fill(table, manifest)
        self.jobs = [Job(*task, table, asked, manifest.first_seed) for task in tasks.values()]
        for saved in saved_states:
            owners = np.unique(cohort_of[saved.runs // len(own.seeds)]).tolist()
            for number, job in zip(tasks, self.jobs, strict=True):
                if number in owners:
                    job.resume(saved)

        def result(attrs: Mapping[str, Any]) -> xr.Dataset:
            return table.to_dataset(attrs, asked).assign_coords(self.grid.labels)

        is_more = not stored or whole.extent() != stored.experiment.extent() or cohorts.upgrades
        to_record = (is_more or (store.has_parts and store.is_whole)) and not store.is_read_only
        if not any(job.runs for job in self.jobs) and not to_record:
            for job in self.jobs:
                job.share_among_seeds()
            mine = {name: value for name, value in self.about.items() if name not in ("versions", "device")}
            return result(joined_attrs(manifest.dataset_attrs(asked.steps), mine))

        # The same call cuts up its work as it did at first, however far it has come, and so rounds alike.
        parts = [*own.axes.values(), own.seeds, asked.record, np.array([own.steps, self.states])]
        plan: dict[str, Any] = {"call": identity.text_digest(repr(list(map(identity.array_digest, parts))))}
        sizes = [(job.points, job.runs) for job in self.jobs]
        plan = manifest.plan if plan["call"] == manifest.plan.get("call") else plan | {"sizes": sizes}
        at_once = self._laid_out(plan["sizes"])
        about = {**self.about, "dtype": _dtypes(list(tasks.values()), manifest.attrs.get("dtype", ""))}
        about |= {"accepted_upgrade": "\n".join(cohorts.upgrades)} if cohorts.upgrades else {}
        attrs = joined_attrs(manifest.attrs, about)
        store.begin(replace(manifest, attrs=attrs, keeps_states=keep_states, plan=plan), needed)
        try:
            self._run(at_once, store)
            store.finish(backend_attrs(self.jobs))
        except SaveError as error:
            error.result = result(store.manifest.dataset_attrs(asked.steps))
            raise
        return result(store.manifest.dataset_attrs(asked.steps))

    def _with_variables(self, asked: Experiment, tasks: Sequence[Task]) -> Experiment:
        forms = [task.program.variables(list(asked.axes)) for task in tasks]
        return replace(asked, variables=merged_variables(forms, self.states))

    def _laid_out(self, sizes: Sequence[Sequence[int]]) -> int | None:
        """Give each job a layout for so many points and runs. Returns how many chunks fit in memory at once."""
        fitting = []
        for job, (points, runs) in zip(self.jobs, sizes, strict=True):
            if job.runs:
                points, runs = (points, runs) if runs else (job.points, job.runs)
                layout, at_once = layouts.choose_layout(job.program.run, points, -(-runs // points), self.pool.hardware)
                job.layout = layout._replace(width=self.chunk_size or layout.width)
                fitting.append(at_once)
        return min(fitting, default=None) if isinstance(self.pool, LocalPool) else None

    def _run(self, at_once: int | None, store: Store | None) -> None:
        Scheduler(self.jobs, self.pool, at_once, store, self.save_every, self.progress).run()
        for job in self.jobs:
            job.share_among_seeds()


def _dtypes(tasks: Sequence[Task], stored: str = "") -> str:
    names = set(stored.split(", ")).union(*(task.program.float_types for task in tasks))
    return ", ".join(sorted(names - {"", "integers"})) or "integers"


def require_room(runs: int, needed: int) -> None:
    free = machine.host_memory()
    if needed > 0.8 * free:
        raise ValueError(
            f"The result of {runs:,} runs needs {size_text(needed)} of memory, and {size_text(free)} "
            "is free. Record fewer steps (record=), use fewer seeds or axis values, or leave out states=True."
        )
