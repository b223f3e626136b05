"""Before a kernel is trusted, a few of its runs are compared with XLA's on the host."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from jaxudrl._backends.batch import Batch, Layout, host_device, in_background, schedule_of
from jaxudrl._backends.xla import XlaBatch
from jaxudrl._tracing.run import TracedRun

_STEPS = 4
RUNS = 4
# Rounding may tip a draw or a tie. That changes a few entries in any large batch, and now and then a whole run.
_TIPPED_ENTRIES = 0.01
_TIPPED_RUNS = 1


class Sample(NamedTuple):
    """The first chunk of a sweep."""

    points: np.ndarray
    seeds: np.ndarray
    steps: int


Outcome = list[list[np.ndarray]]  # The first state, the last state and the metrics.


class Trial:
    """XLA's side begins at once, on the `plain` trace of the run, and so overlaps with building the kernel."""

    def __init__(self, plain: TracedRun, layout: Layout, sample: Sample) -> None:
        rows = np.linspace(0, len(sample.seeds) - 1, RUNS).astype(int)
        # The seeds differ even if the chunk is one run, so that a single tipped draw is never held against the kernel.
        self._points, self._seeds = sample.points[rows], sample.seeds[0] + np.arange(RUNS, dtype=np.uint32)
        self._steps, in_turn = min(sample.steps, _STEPS), layout._replace(width=RUNS, batching="in turn")
        self._expected = in_background(lambda: self._outcomes(XlaBatch(plain, in_turn, host_device()), plain))

    def is_passed_by(self, batch: Batch, run: TracedRun) -> bool:
        pairs = zip(self._outcomes(batch, run), self._expected.result(), strict=True)
        return sum(any(_faults(found, expected)) for found, expected in pairs) <= _TIPPED_RUNS

    def _outcomes(self, batch: Batch, run: TracedRun) -> list[Outcome]:
        closure, first = batch.start(run.constants, self._points, self._seeds)
        schedule = schedule_of(0, [self._steps], self._steps, batch.stops)
        last, tables = batch.advance(closure, self._seeds, first, schedule)
        parts = [*map(np.asarray, first)], [*map(np.asarray, last)], [np.asarray(table)[:, 0] for table in tables]
        return [[[array[number] for array in part] for part in parts] for number in range(RUNS)]


def _faults(found: Outcome, expected: Outcome) -> Iterator[bool]:
    """For each array of one run, whether it differs by more than rounding can explain."""
    first, _, metrics = expected
    # A leaf may be nothing but the rounding error of a sum that is reported.
    reported = max(map(_magnitude, metrics), default=0.0)
    before = [*[None] * len(first), *first, *[None] * len(metrics)]
    for ours, theirs, old in zip(chain(*found), chain(*expected), before, strict=True):
        if theirs.dtype.kind == "f":
            eps = np.finfo(theirs.dtype).eps
            slack = eps**0.5 * _magnitude(theirs) + 16 * eps * reported
            wrong = ~np.isclose(ours, theirs, rtol=0, atol=slack, equal_nan=True)
        else:
            wrong = ours != theirs
        changed = np.count_nonzero(theirs != (0 if old is None else old))
        yield bool(np.count_nonzero(wrong) > _TIPPED_ENTRIES * changed)


def _magnitude(array: np.ndarray) -> float:
    return float(np.max(abs(array), initial=0, where=np.isfinite(array))) if array.dtype.kind == "f" else 0.0
