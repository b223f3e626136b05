"""Fitting a call into a store: its labels, its recorded steps, and the experiment that holds both."""

import math
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from jaxudrl.results.manifest import Cohort, Manifest
from jaxudrl.results.table import Experiment, merged_variables, places
from jaxudrl.sweeps.cohorts import another_experiment, change
from jaxudrl.sweeps.grid import Axis, Grid, default_record

KEPT_STATE_BYTES = 2**27  # Final states up to this size are kept even if they are larger than the result.


def aligned(grid: Grid, stored: Manifest, dtype: np.dtype, path: Any) -> Grid:
    """The grid in the store's terms. Floats that the runs cannot tell from stored ones get those labels."""
    known = stored.experiment.axes
    if list(known) != list(grid.axes):
        raise another_experiment(path, change("the axes", list(known), list(grid.axes)))
    axes = dict(grid.axes)
    for name, (labels, values) in grid.axes.items():
        is_traced = any(name not in cohort.fixed for cohort in stored.cohorts)
        kinds = {"number" if x.dtype.kind in "fiu" else x.dtype.kind for x in (labels, known[name])}
        are_labels = values is None or all(isinstance(x, int) and x == y for x, y in zip(values, labels, strict=True))
        if len(kinds) > 1 or (is_traced and not are_labels):
            raise another_experiment(path, change(f"the kind of values of axis {name}", known[name], labels))
        if is_traced:
            rounded, first = np.unique(known[name].astype(dtype), return_index=True)
            place = places(labels.astype(dtype), rounded)
            spelled = known[name][first[place]]
            axes[name] = Axis(spelled if (place >= 0).all() else np.where(place >= 0, spelled, labels), None)
    return Grid(axes)


def default_within(stored: Experiment, steps: int) -> np.ndarray:
    """The default record. That of a shorter run is finer, which is no reason to repeat the stored ones."""
    record = default_record(steps)
    if steps >= stored.steps:
        return record
    return record[np.isin(record, np.r_[default_record(stored.steps), stored.record, steps])]


def widened(asked: Experiment, stored: Manifest, needs_first_seed: bool) -> Experiment:
    """What a call computes. Its runs also record the stored steps, so that they leave no gaps."""
    record = stored.experiment.record
    lacks_seed = needs_first_seed and stored.first_seed not in asked.seeds
    seeds = np.append(asked.seeds, stored.first_seed) if lacks_seed else asked.seeds
    return replace(asked, seeds=seeds, record=np.union1d(asked.record, record[record <= asked.steps]))


def state_bytes(cohort: Cohort) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for _, shape, dtype in cohort.state_forms())


def grown(stored: Manifest | None, call: Experiment, cohorts: Sequence[Cohort], cohort_of: np.ndarray) -> Manifest:
    """The manifest of a store that also holds this call."""
    if stored is None:
        return Manifest(call, list(cohorts), cohort_of, {}, uuid.uuid4().hex, 1, int(call.seeds[0]), False, {})
    old, forms = stored.experiment, [cohort.variables for cohort in cohorts]
    variables = merged_variables(forms, old.has_states)
    if call.has_states and call.steps >= old.steps:
        with suppress(ValueError):  # Other points' states have other shapes. All are kept, but make no variables.
            variables = merged_variables(forms, True)
    whole = Experiment(
        {name: _united(labels, call.axes[name]) for name, labels in old.axes.items()},
        _united(old.seeds, call.seeds),
        max(old.steps, call.steps),
        np.union1d(old.record, call.record),
        variables,
    )
    owners = np.full(whole.cells, -1, np.int32)
    owners[whole.cells_of(old.axes)], owners[whole.cells_of(call.axes)] = stored.cohort_of, cohort_of
    return replace(stored, experiment=whole, cohorts=list(cohorts), cohort_of=owners, edition=stored.edition + 1)


def _united(stored: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """In the call's order if it has them all. Otherwise the new ones come last, unless both were increasing."""
    if (places(stored, asked) >= 0).all():
        return asked
    both = np.concatenate([stored, asked[places(asked, stored) < 0]])
    in_order = both.dtype.kind in "fiu" and all((x[1:] > x[:-1]).all() for x in (stored, asked))
    return np.sort(both) if in_order else both
