"""Which program computes which points, and whether a builder still gives the programs that a store holds.

A program depends on the points that it was traced for: a kernel is sparse where it is zero at all
of them. So stored points keep their program, which is traced again for those same points and
compared. Their saved states therefore keep their meaning, whatever values join an axis.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxudrl._tracing import identity
from jaxudrl.results.errors import StoreError
from jaxudrl.results.manifest import Cohort, Manifest
from jaxudrl.results.states import is_state
from jaxudrl.results.table import Experiment
from jaxudrl.sweeps import vetting
from jaxudrl.sweeps.grid import Grid, Slab, describe_cell, points_at
from jaxudrl.sweeps.tracing import Program, Recipe

_SAMPLE = 64  # So many of a cohort's points nearly always show all that the rest would.


class Task(NamedTuple):
    program: Program
    slab: Slab

    def runs(self, experiment: Experiment) -> int:
        return len(self.slab.cells) * (len(experiment.seeds) if self.program.run.uses_seed else 1)


class _Traced(NamedTuple):
    program: Program
    witnesses: np.ndarray  # Points whose survey gives that program.


def fresh_tasks(grid: Grid, recipe: Recipe) -> list[Task]:
    return [Task(_prepared(grid, recipe, slab), slab) for slab in grid.slabs()]


def _prepared(grid: Grid, recipe: Recipe, slab: Slab) -> Program:
    return vetting.prepare(recipe._replace(fixed=slab.fixed, names=slab.names), slab, partial(_place, grid.labels))


def _place(labels: Mapping[str, np.ndarray], cell: int) -> str:
    return ", ".join(describe_cell(labels, cell)) or "the only point"


class Cohorts:
    """A store's cohorts, and those that a call adds."""

    def __init__(self, stored: Manifest | None, path: Any, recipe: Recipe, versions: str, accept: bool) -> None:
        self._stored, self._path, self._recipe, self._versions, self._accept = stored, path, recipe, versions, accept
        self.all = list(stored.cohorts) if stored else []
        self.upgrades: dict[str, None] = {}  # Those that were accepted.
        self._traced: dict[int, _Traced] = {}

    def assign(self, grid: Grid) -> tuple[dict[int, Task], np.ndarray]:
        """The task of each cohort that has points in the grid, and each cell's cohort."""
        stored, self._grid = self._stored, grid
        cohort_of = np.full(grid.cells, -1, np.int32)
        if stored:
            cohort_of = np.append(stored.cohort_of, np.int32(-1))[stored.experiment.cells_of(grid.labels)]
        programs = {number: self._again(number).program for number in np.unique(cohort_of[cohort_of >= 0]).tolist()}
        latest = {_key(cohort.fixed): number for number, cohort in enumerate(self.all)}
        for slab in grid.slabs():
            new = cohort_of[slab.cells] < 0
            if new.any():
                fixed = grid.fixed_labels(slab.cells[0])
                slab = slab._replace(points=slab.points[new], cells=slab.cells[new])
                number, programs[number] = self._admit(slab, fixed, latest.get(_key(fixed)))
                cohort_of[slab.cells] = number
        if stored and not self._traced:
            self._check_any()
        order = np.argsort(cohort_of, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(cohort_of[order])) + 1)
        tasks = {}
        for number, cells in zip(sorted(programs), groups, strict=True):
            fixed, names = programs[number].recipe.fixed, programs[number].recipe.names
            tasks[number] = Task(programs[number], Slab(fixed, names, points_at(grid.labels, names, cells), cells))
        return tasks, cohort_of

    def _admit(self, slab: Slab, fixed: dict[str, Any], latest: int | None) -> tuple[int, Program]:
        """New points join the latest cohort of their slab, if one program suits them and it."""
        if latest is not None:
            witnesses = self._again(latest).witnesses
            cells = np.append(slab.cells, np.full(len(witnesses), slab.cells[0]))
            slab = slab._replace(points=np.concatenate([slab.points, witnesses]), cells=cells)
        program = _prepared(self._grid, self._recipe, slab)
        cohort = self._cohort(fixed, program)
        if latest is not None and cohort.fingerprint == self.all[latest].fingerprint:
            self.all[latest] = cohort
            return latest, program
        self.all.append(cohort)
        return len(self.all) - 1, program

    def _again(self, number: int) -> _Traced:
        """A stored cohort's program, from today's builder."""
        if number not in self._traced:
            before, traced = self.all[number], self._surveyed(number)
            self.all[number] = now = self._cohort(before.fixed, traced.program)
            if changes := list(_differences(before, now)):
                self._require_accepted(before, now, changes)
            self._traced[number] = traced
        return self._traced[number]

    def _surveyed(self, number: int) -> _Traced:
        assert self._stored is not None
        cohort, axes = self.all[number], self._stored.experiment.axes
        # Its survey took in the earlier cohorts of its slab.
        kin = [other for other in range(number + 1) if self.all[other].fixed == cohort.fixed]
        cells = np.flatnonzero(np.isin(self._stored.cohort_of, kin))
        names = tuple(name for name in axes if name not in cohort.fixed)
        fixed = {name: self._grid.value_of(name, label) for name, label in cohort.fixed.items()}
        recipe, points = self._recipe._replace(fixed=fixed, names=names), points_at(axes, names, cells)
        locate = partial(_place, axes)
        if len(points) > _SAMPLE:
            some = np.linspace(0, len(points) - 1, _SAMPLE).astype(int)
            program = vetting.prepare(recipe, Slab(fixed, names, points[some], cells[some]), locate, vetted=True)
            if _answers(program) == cohort.answers:
                return _Traced(program, points[some])
        return _Traced(vetting.prepare(recipe, Slab(fixed, names, points, cells), locate, vetted=True), points)

    def _check_any(self) -> None:
        """With no point in common, try the builder at a stored one. A label need not be its value, so that can fail."""
        try:
            self._again(0)
        except Exception as error:
            point = ", ".join(f"{name}={label}" for name, label in self.all[0].fixed.items())
            raise StoreError(
                f"The call has no point in common with {self._path}, so nothing shows that it is the same experiment. "
                "Keep a stored value in each axis, or give another path. "
                f"With the stored labels as values ({point}), the builder gave: {error}"
            ) from None

    def _cohort(self, fixed: dict[str, Any], program: Program) -> Cohort:
        if program.calls_python:
            raise ValueError(
                "A store cannot tell whether a Python callback has changed. Write it in JAX, or leave out path."
            )
        variables = program.variables(list(self._grid.axes))
        return Cohort(fixed, program.fingerprint(), _answers(program), variables, program.run.uses_seed, self._versions)

    def _require_accepted(self, before: Cohort, now: Cohort, changes: list[str]) -> None:
        assert self._stored is not None
        what = "; ".join(changes)
        if before.versions == now.versions or before.fingerprint["dtype"] != now.fingerprint["dtype"]:
            if self._stored.experiment.steps != self._recipe.steps:
                what += (
                    ". If a setting follows the number of steps, as a bonus's episodes does on the command line, "
                    "other steps are another experiment: give that setting a fixed value"
                )
            raise another_experiment(self._path, what)
        if not self._accept:
            raise StoreError(
                f"{self._path} was computed with {before.versions}, and this is {now.versions}. The upgrade has "
                f"changed the program, unless you have. What differs: {what}. Read the store with ju.load; or, if the "
                "experiment is the same, go on with accept_upgrade=True (--accept-upgrade), which records the mix "
                "of versions."
            )
        if self._stored.experiment.has_states and before.state_forms() != now.state_forms():
            raise another_experiment(self._path, "the form of the states that it holds, since the upgrade")
        self.upgrades[f"from {before.versions} to {now.versions}"] = None


def another_experiment(path: Any, what: str) -> StoreError:
    return StoreError(
        f"{path} holds another experiment, and was left as it is. What differs: {what}. "
        "Give another path, or read this one with ju.load."
    )


def change(what: str, before: Any, now: Any) -> str:
    with np.printoptions(threshold=8, edgeitems=2, linewidth=10**6):
        return f"{what} (stored {before}, now {now})"


def _key(fixed: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(fixed.items())


def _answers(program: Program) -> list[str]:
    return list(map(identity.array_digest, program.recipe.answers))


def _differences(stored: Cohort, asked: Cohort) -> Iterator[str]:
    before, now = stored.fingerprint, asked.fingerprint
    dims = [{name: v.dims for name, v in x.variables.items() if not is_state(name)} for x in (stored, asked)]
    if before["dtype"] != now["dtype"]:
        yield change("dtype", before["dtype"], now["dtype"])
    elif list(stored.variables) != list(asked.variables):
        yield change("the names of the metrics and the state", list(stored.variables), list(asked.variables))
    elif dims[0] != dims[1]:
        yield change("the names of the metrics' axes", *dims)
    elif before["code"] != now["code"]:
        yield "the builder's code, sizes or options"
    elif before["digest"] != now["digest"]:
        gone, come = ([x for x in a["numbers"] if x not in b["numbers"]] for a, b in ((before, now), (now, before)))
        shapes = dict.fromkeys(x.partition(":")[0] for x in now["arrays"] if x not in before["arrays"])
        if gone and come:
            yield change("a number in the builder", gone[0], come[0])
        elif not shapes:
            yield "a number in the builder"
        if shapes:
            shown = " or ".join(list(shapes)[:3])
            yield f"the values in an array of shape {shown} that the builder uses (the MDP, a policy or a setting)"
