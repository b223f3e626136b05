"""Advancing a chunk of runs on one device."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxudrl._backends.batch import Batch, Layout, schedule_of
from jaxudrl._backends.choice import Choice, Request, Verdict
from jaxudrl._backends.cuda.cards import CudaError
from jaxudrl._backends.cuda.trial import Sample
from jaxudrl._tracing import identity
from jaxudrl.sweeps.tracing import Program

_CALL_SECONDS = 0.2  # A call cannot be interrupted, so it is kept short,
_LONGEST_CALL = 1.0  # but not so short that moving large states in and out is most of it.


@dataclass(frozen=True)
class Chunk:
    """Runs of one program that advance together. Every array has a first axis of runs."""

    runs: np.ndarray  # Their numbers in the result table.
    points: np.ndarray
    seeds: np.ndarray
    step: int = -1  # The last step taken and recorded; -1 before the start.
    state: Sequence[Any] = ()  # It may have further rows, as padding.
    closure: tuple[Batch, Any] | None = field(default=None, repr=False)  # A cache on the device, and whose it is.

    def rows(self, index: slice = slice(None)) -> "Chunk":
        """Some of the runs, on the host."""
        state = [np.asarray(leaf)[: len(self.runs)][index] for leaf in self.state]
        return Chunk(self.runs[index], self.points[index], self.seeds[index], self.step, state)


class Progress(NamedTuple):
    chunk: Chunk
    first_row: int  # The first of the recorded steps that were passed.
    metrics: list[np.ndarray]  # [runs, recorded steps passed, ...] for each metric; empty if there were none.
    verdict: Verdict


@dataclass
class _Runner:
    """What is remembered of a program on a device."""

    choice: Choice
    steps_per_second: float = 0.0
    quickest_call: float = _LONGEST_CALL

    def steps_for(self, seconds: float) -> int:
        """Of the next call, in a turn of so many seconds."""
        stretch = max(min(4 * self.quickest_call, _LONGEST_CALL) / _CALL_SECONDS, 1)
        return max(1, int(self.steps_per_second * min(seconds, _CALL_SECONDS) * stretch))

    def note(self, steps: int, seconds: float) -> None:
        self.steps_per_second, self.quickest_call = steps / seconds, min(self.quickest_call, seconds)


def advance_chunk(
    program: Program, layout: Layout, device: Any, chunk: Chunk, record: np.ndarray, seconds: float
) -> Progress:
    """Advance a chunk for about so many seconds, or to its end."""
    recipe = program.recipe
    padded = np.minimum(np.arange(layout.width), len(chunk.runs) - 1)
    points, seeds = chunk.points[padded].astype(program.run.point.dtype), chunk.seeds[padded].astype(np.uint32)

    request = Request(program.traced_for, recipe.target, recipe.backend, layout, device)

    def started(choice: Choice) -> Chunk:
        if chunk.closure is not None and chunk.closure[0] is choice.batch:
            return chunk
        closure, first = choice.batch.start(program.traced_for(choice.target).constants, points, seeds)
        state = first if chunk.step < 0 else [np.asarray(leaf)[padded] for leaf in chunk.state]
        return replace(chunk, state=state, closure=(choice.batch, closure))  # type: ignore[arg-type]

    with recipe.settings.applied():
        key = "sweep", program.run.key, recipe.settings, recipe.target, recipe.backend, layout, device
        runner = identity.compile_once(key, lambda: _Runner(request.choose(Sample(points, seeds, recipe.steps))))
        try:
            return _work(runner, started(runner.choice), seeds, record, recipe.steps, seconds)
        except CudaError as error:
            runner.choice, runner.steps_per_second = request.after_failure(error), 0
            return _work(runner, started(runner.choice), seeds, record, recipe.steps, seconds)


def _work(runner: _Runner, chunk: Chunk, seeds: np.ndarray, record: np.ndarray, steps: int, seconds: float) -> Progress:
    assert chunk.closure is not None
    deadline, (batch, closure) = time.monotonic() + seconds, chunk.closure
    step, first_row = chunk.step, int(np.searchsorted(record, chunk.step, "right"))
    first_step, row, pieces = step, first_row, []
    while step < steps and (step == first_step or time.monotonic() < deadline):
        begin = max(step, 0)
        limit = min(steps, begin + runner.steps_for(seconds))
        due = record[row : min(row + batch.stops, np.searchsorted(record, limit, "right"))]
        # With no room for another stop, the call ends at its last one.
        step = int(due[-1]) if len(due) == batch.stops else limit

        began = time.perf_counter()
        state, metrics = batch.advance(closure, seeds, chunk.state, schedule_of(begin, due, step, batch.stops))
        jax.block_until_ready((state, metrics))
        chunk = replace(chunk, step=step, state=state)  # Which frees the old one.
        if step > begin:
            runner.note(step - begin, time.perf_counter() - began)
        if len(due):
            pieces.append([np.asarray(values)[: len(chunk.runs), : len(due)].copy() for values in metrics])
            row += len(due)
    passed = [np.concatenate(parts, 1) for parts in zip(*pieces, strict=True)]
    return Progress(chunk, first_row, passed, runner.choice.verdict)
