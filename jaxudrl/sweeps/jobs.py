"""The work of a sweep: one job per compilation, cut into chunks whose results go into the table."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxudrl._backends.batch import Layout
from jaxudrl._backends.choice import Verdict
from jaxudrl.results.states import Saved, is_state, storable
from jaxudrl.results.table import Experiment, Table, as_slice, places
from jaxudrl.sweeps.grid import Slab, describe_cell
from jaxudrl.sweeps.runner import Chunk, Progress
from jaxudrl.sweeps.tracing import Program


def backend_attrs(jobs: Sequence["Job"]) -> dict[str, str]:
    """Which back ends have run, and why not the other; one line each."""
    verdicts = [verdict for job in jobs for verdict in job.verdicts]
    lines = {"backend": [v.backend for v in verdicts], "backend_reason": [v.reason for v in verdicts]}
    return {name: "\n".join(dict.fromkeys(texts)) for name, texts in lines.items() if texts}


class Job:
    """The runs of one program that are still to be done."""

    layout: Layout  # It is chosen once the work is known.

    def __init__(self, program: Program, slab: Slab, table: Table, asked: Experiment, first_seed: int) -> None:
        self.program, self.slab, self.table = program, slab, table
        self._columns, self._first_seed = places(asked.record, table.experiment.record), first_seed
        # If the seed makes no difference, one run stands for them all.
        wanted = table.runs(
            slab.cells[:, None], asked.seeds if program.run.uses_seed else np.array([first_seed])
        ).ravel()
        done = table.reached[wanted] == asked.steps
        done[done] = self._known(wanted[done]).all(1)
        self._fresh = wanted[~(done & (table.has_state[wanted] | (not asked.has_states)))]
        self._stored: deque[Chunk] = deque()  # Those that go on from a state in the store.
        self._begun: deque[Chunk] = deque()
        self.runs = len(self._fresh)
        self.points = len(np.unique(self._fresh // len(table.seeds)))
        self.verdicts: dict[Verdict, None] = {}  # Which back ends have worked on it, in order.
        for name in table.values.keys() - program.metric_shapes.keys():
            if not is_state(name):
                table.by_cell(table.values[name])[slab.cells] = np.nan

    def steps_left(self) -> int:
        steps = self.program.recipe.steps
        begun = sum(len(chunk.runs) * (steps - chunk.step) for chunk in (*self._stored, *self._begun))
        return len(self._fresh) * (steps + 1) + begun

    def repeats(self) -> int:
        """How many runs must start again although they have been run before."""
        return int((self.table.reached[self._fresh] > 0).sum())

    def resume(self, saved: Saved) -> None:
        """Go on from saved states, with those of the job's runs that lack nothing up to that step."""
        experiment = self.table.experiment
        if saved.step >= experiment.steps or not len(self._fresh):
            return
        saved = saved.only(np.isin(saved.runs, self._fresh))
        passed = self._known(saved.runs)[:, experiment.record[self._columns] <= saved.step]
        saved = saved.only(np.asarray(passed.all(1)))
        if len(saved.runs):
            self._fresh = self._fresh[~np.isin(self._fresh, saved.runs)]
            leaves = [saved.leaves[name].astype(x.dtype, copy=False) for name, x in self.program.state_shapes.items()]
            self._stored.append(replace(self._chunk(saved.runs), step=saved.step, state=leaves))

    def saved(self, chunk: Chunk) -> Saved:
        pairs = zip(self.program.state_shapes, chunk.rows().state, strict=True)
        return Saved(chunk.runs, chunk.step, {name: leaf.astype(storable(leaf.dtype)) for name, leaf in pairs})

    def put_back(self, chunk: Chunk) -> None:
        self._begun.appendleft(chunk.rows())

    def waiting(self) -> Iterator[Chunk]:
        """Chunks that are not running, and have a state that the store may lack."""
        return (chunk for chunk in self._begun if chunk.step >= 0)

    def next_chunk(self) -> Chunk | None:
        if queue := self._begun or self._stored:
            chunk = queue.popleft()
            width = self._together(chunk.runs)
            if len(chunk.runs) > width:
                queue.appendleft(chunk.rows(slice(width, None)))
            return chunk.rows(slice(width))
        if not len(self._fresh):
            return None
        runs, self._fresh = np.split(self._fresh, [self._together(self._fresh)])
        return self._chunk(runs)

    def _together(self, runs: np.ndarray) -> int:
        """How many of these runs, from the first on, go into one chunk."""
        cells = runs[: self.layout.width] // len(self.table.seeds)
        return int(np.cumprod(cells == cells[0]).sum()) if self.layout.one_point else len(cells)

    def note(self, progress: Progress) -> None:
        """Write a chunk's progress into the table."""
        chunk, row, metrics, verdict = progress
        self.verdicts[verdict] = None
        table, columns = self.table, slice(row, np.searchsorted(self.table.experiment.record, chunk.step, "right"))
        for name, values in zip(self.program.metric_shapes, metrics, strict=False):
            table.values[name][chunk.runs, columns] = values
        table.known[chunk.runs, columns] = True
        table.reached[chunk.runs] = np.maximum(table.reached[chunk.runs], chunk.step)
        if table.experiment.has_states and chunk.step == self.program.recipe.steps:
            table.put_states(self.saved(chunk))

    def share_among_seeds(self) -> None:
        if not self.program.run.uses_seed:
            self.table.share(self.slab.cells, self._first_seed)

    def describe_nans(self) -> Iterator[str]:
        """Each metric that has NaN, with the coordinates of the first."""
        table, experiment = self.table, self.table.experiment
        for name in self.program.metric_shapes:
            rows = table.by_cell(table.values[name])[as_slice(self.slab.cells)]
            if not np.isnan(rows.max(initial=0)):
                continue
            nan = np.isnan(rows).any(tuple(range(3, rows.ndim))) & table.by_cell(table.known)[self.slab.cells]
            if nan.any():
                point, seed, row = np.unravel_index(nan.argmax(), nan.shape)
                place = describe_cell(experiment.axes, self.slab.cells[point])
                place += [f"seed={table.seeds[seed]}", f"step={experiment.record[row]}"]
                yield f"{name} is NaN in {nan.any(-1).sum():,} runs, first at {', '.join(place)}"

    def _known(self, runs: np.ndarray) -> np.ndarray:
        """Which of the steps that were asked for these runs have recorded."""
        return self.table.known[as_slice(runs)][:, as_slice(self._columns)]

    def _chunk(self, runs: np.ndarray) -> Chunk:
        cells, positions = np.divmod(runs, len(self.table.seeds))
        return Chunk(runs, self.slab.points[np.searchsorted(self.slab.cells, cells)], self.table.seeds[positions])
