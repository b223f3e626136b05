"""Before a kernel is trusted, a few of its runs are compared with XLA's on the host."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxudrl._backends.batch import Batch, Layout, host_device, schedule_of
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


def agrees(fused: Batch, run: TracedRun, plain: TracedRun, layout: Layout, sample: Sample) -> bool:
    """Whether `fused`, which was made from `run`, gives what XLA makes of the `plain` trace."""
    rows = np.linspace(0, len(sample.seeds) - 1, RUNS).astype(int)
    # The seeds differ even if the chunk is one run, so that a single tipped draw is never held against the kernel.
    points, seeds = sample.points[rows], sample.seeds[rows[0]] + np.arange(RUNS, dtype=np.uint32)
    steps = min(sample.steps, _STEPS)

    def outcome(batch: Batch, constants: Sequence[Any]) -> list[list[np.ndarray]]:
        closure, first = batch.start(constants, points, seeds)
        last, tables = batch.advance(closure, seeds, first, schedule_of(0, [steps], steps, batch.stops))
        return [[*map(np.asarray, first)], [*map(np.asarray, last)], [np.asarray(table)[:, 0] for table in tables]]

    reference = XlaBatch(plain, layout._replace(width=RUNS, batching="in turn"), host_device())
    expected, found = outcome(reference, plain.constants), outcome(fused, run.constants)

    def of_run(outcome: list[list[np.ndarray]], number: int) -> list[list[np.ndarray]]:
        return [[array[number] for array in part] for part in outcome]

    return sum(any(_faults(of_run(found, n), of_run(expected, n))) for n in range(RUNS)) <= _TIPPED_RUNS


def _faults(found: list[list[np.ndarray]], expected: list[list[np.ndarray]]) -> Iterator[bool]:
    """For each array of one run's first state, last state and metrics, whether rounding cannot explain it."""
    first, _, metrics = expected
    # A leaf may be nothing but the rounding error of a sum that is reported.
    reported = max(map(_magnitude, metrics), default=0.0)
    before = [*[None] * len(first), *first, *[None] * len(metrics)]
    for ours, theirs, old in zip(*(sum(parts, []) for parts in (found, expected)), before, strict=True):  # noqa: RUF017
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
