"""Keeping a pool busy until the jobs are done, saving on the way, and stopping when told to."""

import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import NamedTuple

from tqdm import tqdm

from jaxudrl._backends.machine import is_out_of_memory
from jaxudrl.results.states import Saved
from jaxudrl.results.store import Store
from jaxudrl.sweeps.jobs import Job, backend_attrs
from jaxudrl.sweeps.pools import Pool
from jaxudrl.sweeps.runner import Chunk, Progress

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 1.5  # For running turns to report, once told to stop.


class _Turn(NamedTuple):
    slot: int
    job: Job
    chunk: Chunk  # As it was when the turn began.
    width: int


class Scheduler:
    def __init__(
        self,
        jobs: Sequence[Job],
        pool: Pool,
        at_once: int | None,
        store: Store | None,
        save_every: float,
        progress: bool,
    ) -> None:
        self._jobs, self._pool, self._at_once = jobs, pool, at_once
        self._store, self._save_every = store, save_every
        self._running: dict[Future[Progress], _Turn] = {}
        self._signals: list[int] = []
        self._warned = False
        self._bar = tqdm(
            desc=_description(jobs),
            total=sum(job.steps_left() for job in jobs),
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left",
            mininterval=0.2 if sys.stderr.isatty() else 2,
            leave=False,
            disable=not progress or not any(job.runs for job in jobs),
        )

    def run(self) -> None:
        """Finish the jobs. With a store, any way of stopping early first saves the work."""
        with self._bar, self._catching_signals():
            try:
                self._loop()
            except Exception as error:
                if not isinstance(error, OSError):
                    self._save()
                raise
            if self._signals:
                self._collect(wait(self._running, _GRACE_SECONDS).done)
                self._save()
        if self._signals:
            assert self._store is not None
            message = f"Stopped. The work so far is saved in {self._store.path}; repeat the same call to go on."
            if self._signals[0] == signal.SIGINT:
                raise KeyboardInterrupt(message)
            print(message, file=sys.stderr)
            raise SystemExit(128 + self._signals[0])

    def _loop(self) -> None:
        saved = counted = time.monotonic()
        slots = self._at_once or self._pool.slots()
        while not self._signals:
            self._fill(slots)
            if not self._running:
                return
            if time.monotonic() - saved >= self._save_every:
                saved = time.monotonic()
                self._save()
            if time.monotonic() - counted >= 1:  # A cluster may grow or shrink.
                slots, counted = self._at_once or self._pool.slots(), time.monotonic()
            self._collect(wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done)

    def _fill(self, slots: int) -> None:
        free = sorted(set(range(slots)) - {turn.slot for turn in self._running.values()}, reverse=True)
        for job in self._jobs:
            while free and (chunk := job.next_chunk()):
                self._submit(free.pop(), job, chunk)

    def _submit(self, slot: int, job: Job, chunk: Chunk) -> None:
        seconds = min(self._pool.turn_seconds, self._save_every / 2)
        future = self._pool.submit(slot, job.program, job.layout, chunk, job.table.experiment.record, seconds)
        self._running[future] = _Turn(slot, job, chunk, job.layout.width)

    def _collect(self, futures: set["Future[Progress]"]) -> None:
        for future in futures:
            slot, job, before, width = self._running[future]
            try:
                progress = future.result()
            except (RuntimeError, ValueError, MemoryError) as error:  # JAX raises each of them for lack of memory.
                _shrink(job, width, error)
                job.put_back(self._running.pop(future).chunk)
                continue
            del self._running[future]
            chunk = progress.chunk
            job.note(progress)
            if progress.verdict.failed and not self._warned:
                self._warned = True
                warnings.warn(f"This sweep falls back on XLA: {progress.verdict.reason}.", RuntimeWarning, stacklevel=7)
            self._bar.update(len(chunk.runs) * (chunk.step - before.step))
            if chunk.step == job.program.recipe.steps:
                if self._store:
                    keep = self._store.manifest.keeps_states
                    self._store.mark_finished(job.saved(chunk) if keep else Saved(chunk.runs, chunk.step, {}))
            elif self._signals or width != job.layout.width:
                job.put_back(chunk)
            else:
                self._submit(slot, job, chunk)

    def _save(self) -> None:
        if self._store:
            begun = [turn.job.saved(turn.chunk) for turn in self._running.values() if turn.chunk.step >= 0]
            begun += [job.saved(chunk) for job in self._jobs for chunk in job.waiting()]
            self._store.save(begun, backend_attrs(self._jobs))

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """Note Ctrl-C and SIGTERM, so that they cannot cut an update of the table in half."""
        can_catch = self._store and threading.current_thread() is threading.main_thread()
        kinds = (signal.SIGINT, signal.SIGTERM) if can_catch else ()
        before = {kind: signal.signal(kind, lambda number, _: self._signals.append(number)) for kind in kinds}
        try:
            yield
        finally:
            for kind, handler in before.items():
                signal.signal(kind, handler)


def _description(jobs: Sequence[Job]) -> str:
    compilations = len({job.program.run.digest for job in jobs if job.runs})
    text = f"{sum(job.runs for job in jobs):,} runs, {compilations} compilation{'s' * (compilations > 1)}"
    if repeats := sum(job.repeats() for job in jobs):
        text += f" ({repeats:,} repeated from step 0: no stored state leads to what is asked)"
    return text


def _shrink(job: Job, width: int, error: Exception) -> None:
    """Halve a job's chunks after a device ran out of memory. Any other error stands."""
    if not is_out_of_memory(error):
        raise error
    if width == 1:
        raise ValueError(
            "One run does not fit the device's memory. Lower the horizon, the states or the goals."
        ) from error
    job.layout = job.layout._replace(width=min(job.layout.width, width // 2))
