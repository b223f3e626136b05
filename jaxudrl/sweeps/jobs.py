"""The work of a sweep: one job per compilation, cut into chunks whose results go into the table."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxudrl._backends.batch import Layout
from jaxudrl._backends.choice import Verdict
from jaxudrl.results.table import Table, Variable, is_state
from jaxudrl.sweeps.grid import Slab, describe_cell
from jaxudrl.sweeps.runner import Chunk, Progress
from jaxudrl.sweeps.tracing import Program


def variables_of(programs: Sequence[Program], axes: Sequence[str], recorded: int, states: bool) -> dict[str, Variable]:
    """The result's variables. A metric that only some of the programs have becomes a float, to hold NaN."""
    found: dict[str, list[Variable]] = {}
    for program in programs:
        for name, array in program.metric_shapes.items():
            if not name.isidentifier() or name in (*axes, "seed", "step", "state", "reached"):
                raise ValueError(f"Rename the metric {name!r}: it must be an identifier, and no axis or coordinate.")
            dims = program.dims.get(name, _numbered(name, array.ndim))
            if len(dims) != array.ndim or set(dims) & {*axes, "seed", "step"}:
                raise ValueError(
                    f"The metric {name!r} has {array.ndim} axes named {dims}. "
                    "Each needs a name that no axis of the sweep has."
                )
            found.setdefault(name, []).append(Variable(("step", *dims), (recorded, *array.shape), array.dtype.name))
        for name, array in program.state_shapes.items() if states else ():
            found.setdefault(name, []).append(Variable(_numbered(name, array.ndim), array.shape, array.dtype.name))

    variables, ragged = {}, set.intersection(*(program.ragged for program in programs)) if states else set()
    for name, forms in found.items():
        shapes = {form.shape for form in forms}
        if name in ragged and len(set(map(len, shapes))) == 1:
            shapes = {tuple(map(max, zip(*shapes, strict=True)))}
        if len(shapes) > 1 or (is_state(name) and len(forms) < len(programs)):
            raise ValueError(
                f"{name} changes shape along the axes, so it fits no one array. Sweep each size separately."
            )
        dtypes = [form.dtype for form in forms] + ["float32"] * (len(forms) < len(programs))
        dtype = np.result_type(*(d if d not in ("float16", "bfloat16") else "float32" for d in dtypes))
        if dtype.kind == "c":
            raise ValueError(f"{name} is complex, which netCDF cannot hold. Keep its real and imaginary parts.")
        variables[name] = forms[0]._replace(shape=shapes.pop(), dtype=dtype.name)
    return variables


def _numbered(name: str, ndim: int) -> tuple[str, ...]:
    return tuple(f"{name}_{axis}" for axis in range(ndim))


def backend_attrs(jobs: Sequence["Job"]) -> dict[str, str]:
    """Which back ends have run, and why not the other; one line each."""
    verdicts = [verdict for job in jobs for verdict in job.verdicts]
    lines = {"backend": [v.backend for v in verdicts], "backend_reason": [v.reason for v in verdicts]}
    return {name: "\n".join(dict.fromkeys(texts)) for name, texts in lines.items() if texts}


class Job:
    """The runs of one program that are still to be done."""

    def __init__(self, program: Program, slab: Slab, layout: Layout, table: Table, seeds: np.ndarray) -> None:
        self.program, self.slab, self.layout, self.table = program, slab, layout, table
        # If the seed makes no difference, one run stands for them all.
        wanted = table.runs(slab.cells[:, None], seeds if program.run.uses_seed else table.seeds[:1]).ravel()
        self._fresh = wanted[table.reached[wanted] < program.recipe.steps]
        self._begun: deque[Chunk] = deque()
        self.runs = len(wanted)
        self.verdicts: dict[Verdict, None] = {}  # Which back ends have worked on it, in order.
        for name in table.values.keys() - program.metric_shapes.keys():
            if not is_state(name):
                table.by_cell(table.values[name])[slab.cells] = np.nan

    def steps_left(self) -> int:
        steps = self.program.recipe.steps
        return len(self._fresh) * (steps + 1) + sum(len(c.runs) * (steps - c.step) for c in self._begun)

    def resume(self, runs: np.ndarray, step: int, state: Sequence[np.ndarray]) -> None:
        """Go on from a saved state with those of its runs that are this job's and not yet begun."""
        keep = np.isin(runs, self._fresh)
        if keep.any():
            self._fresh = self._fresh[~np.isin(self._fresh, runs)]
            # A file forgets dtypes that are not NumPy's own, such as bfloat16.
            pairs = zip(state, self.program.state_shapes.values(), strict=True)
            leaves = [leaf[keep].view(shape.dtype) for leaf, shape in pairs]
            self._begun.append(replace(self._chunk(runs[keep]), step=step, state=leaves))

    def put_back(self, chunk: Chunk) -> None:
        self._begun.appendleft(chunk.rows())

    def waiting(self) -> Iterator[Chunk]:
        """Chunks that have a state and are not running."""
        return (chunk for chunk in self._begun if chunk.step >= 0)

    def next_chunk(self) -> Chunk | None:
        if self._begun:
            chunk = self._begun.popleft()
            width = self._together(chunk.runs)
            if len(chunk.runs) > width:
                self._begun.appendleft(chunk.rows(slice(width, None)))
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
        for name, values in zip(self.program.metric_shapes, metrics, strict=False):
            self.table.values[name][chunk.runs, row : row + values.shape[1]] = values
        if chunk.step == self.program.recipe.steps:
            for name, leaf in zip(self.program.state_shapes, chunk.state, strict=True):
                if name in self.table.values:
                    place: Any = (chunk.runs, *map(slice, leaf.shape[1:]))  # A ragged leaf may not fill its variable.
                    self.table.values[name][place] = np.asarray(leaf)[: len(chunk.runs)]
        self.table.reached[chunk.runs] = chunk.step

    def share_among_seeds(self) -> None:
        if not self.program.run.uses_seed and len(self.table.seeds) > 1:
            for rows in map(self.table.by_cell, [*self.table.values.values(), self.table.reached]):
                rows[self.slab.cells, 1:] = rows[self.slab.cells, :1]

    def describe_nans(self) -> Iterator[str]:
        """Each metric that has NaN, with the coordinates of the first."""
        table, experiment = self.table, self.table.experiment
        for name in self.program.metric_shapes:
            rows = table.by_cell(table.values[name])
            nan = np.isnan(rows).any(tuple(range(3, rows.ndim)))[self.slab.cells]
            if nan.any():
                point, seed, row = np.unravel_index(nan.argmax(), nan.shape)
                place = describe_cell(experiment.axes, self.slab.cells[point])
                place += [f"seed={table.seeds[seed]}", f"step={experiment.record[row]}"]
                yield f"{name} is NaN in {nan.any(-1).sum():,} runs, first at {', '.join(place)}"

    def _chunk(self, runs: np.ndarray) -> Chunk:
        cells, positions = np.divmod(runs, len(self.table.seeds))
        return Chunk(runs, self.slab.points[np.searchsorted(self.slab.cells, cells)], self.table.seeds[positions])
