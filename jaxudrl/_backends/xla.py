"""A batch of runs as XLA executables, for any device."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxudrl._backends.batch import Layout, abstract, in_background, schedule_of, stops_per_call
from jaxudrl._backends.cpu import compiler, lanes
from jaxudrl._tracing import programs
from jaxudrl._tracing.run import Schedule, TracedRun

_LARGE_BYTES = 2**24


class XlaBatch:
    def __init__(self, run: TracedRun, layout: Layout, device: Any, start_only: bool = False) -> None:
        self.stops = stops_per_call(run, layout.width)
        self._run, self._layout, self._device = run.without_constants(), layout, device
        # What is the same in all runs, such as a kernel that is not swept, is computed and held once.
        self._differs = run.differs(not layout.one_point)
        # Building a large problem takes several times its size, for a moment.
        large = programs.largest_array(run.start) >= _LARGE_BYTES
        self._starting: AbstractContextManager[Any] = threading.Lock() if large else nullcontext()
        compile_ = partial(compiler.compiled, platform=device.platform, one_core=layout.one_core)
        start = self._lowered_start()
        starting = in_background(compile_, start)
        self._advance: Any = None if start_only else compile_(self._lowered_advance(*start.out_info))
        self._start = starting.result()

    def start(self, constants: Sequence[Any], points: np.ndarray, seeds: np.ndarray) -> tuple[Any, list[Array]]:
        constants = jax.device_put(list(constants), self._device)
        with self._starting:
            closure, state = jax.block_until_ready(self._start(constants, points, seeds))
        return self._with_constants(closure, constants), state

    def advance(
        self, closure: Any, seeds: np.ndarray, state: Sequence[Any], schedule: Schedule
    ) -> tuple[list[Array], list[Array]]:
        return self._advance(closure, seeds, list(state), schedule)

    def _with_constants(self, computed: Sequence[Any], constants: Sequence[Any]) -> list[Any]:
        held, rest = self._run.held_constants, iter(computed)
        return [constants[held[number]] if number in held else next(rest) for number in range(self._run.closure_size)]

    def _lowered_start(self) -> Any:
        run, layout, held = self._run, self._layout, self._run.closure_size
        varied = [not layout.one_point] * run.point.size + [True]
        wanted = self._differs[:held] + [True] * (len(self._differs) - held)
        # Side by side even if they step in turn, so that what they share is computed once.
        together = layout.batching == "in turn" and programs.batches_safely(run.start)

        def start(constants: list[Array], points: Array, seeds: Array) -> tuple[list[Array], list[Array]]:
            inputs = [*(points[0] if layout.one_point else points.T), seeds]
            batching = "first" if together else layout.batching
            results = _batched(lambda *inputs: run.first(constants, *inputs), inputs, varied, wanted, batching)
            # XLA would hand back a copy of each constant, for every chunk.
            return [x for number, x in enumerate(results[:held]) if number not in run.held_constants], results[held:]

        points = np.zeros((layout.width, run.point.size), run.point.dtype)
        return self._lowered(start, run.constants, points, np.zeros(layout.width, np.uint32))

    def _lowered_advance(self, computed: Any, state: Any) -> Any:
        run, layout, held = self._run, self._layout, self._run.closure_size
        # JAX keeps dead code in a while loop, which would mislead `compiler`. Lanes need the forms that are dead here.
        parts = run.parts if layout.batching == "last" else run.parts.pruned()
        state_differs = run.state_differs(self._differs)
        marks = [*self._differs[:held], True, *state_differs]

        def advance(closure: list[Array], seeds: Array, state: list[Array], schedule: Schedule) -> tuple[Any, Any]:
            def one_run(*inputs: Array) -> list[Array]:
                return parts.advance(inputs[:held], inputs[held], inputs[held + 1 :], schedule)

            state = [leaf if mark else leaf[0] for leaf, mark in zip(state, state_differs, strict=True)]
            wanted = [True] * (len(state) + len(run.metrics))
            results = _batched(one_run, [*closure, seeds, *state], marks, wanted, layout.batching)
            return results[: len(state)], results[len(state) :]

        closure, seeds = self._with_constants(computed, run.constants), np.zeros(layout.width, np.uint32)
        return self._lowered(advance, closure, seeds, state, schedule_of(0, [], 0, self.stops))

    def _lowered(self, function: Callable[..., Any], *args: Any) -> Any:
        on_device = jax.sharding.make_single_device_sharding(self._device)
        return jax.jit(function, out_shardings=on_device).lower(*abstract(args, on_device))


def _batched(
    one_run: Callable[..., list[Array]], args: list[Array], marks: list[bool], wanted: list[bool], batching: str
) -> list[Array]:
    """Map over the first axis of the marked arguments. The `wanted` results get that axis; the rest are all equal."""
    if batching == "last":
        return lanes.vmap_marked(one_run, args, marks, wanted)
    if batching == "first":
        in_axes, out_axes = ([0 if mark else None for mark in flags] for flags in (marks, wanted))
        return jax.vmap(one_run, in_axes, out_axes)(*args)

    def take_turn(own: list[Array | None]) -> list[Array]:
        return one_run(*(shared if x is None else x for x, shared in zip(own, args, strict=True)))

    results = lax.map(take_turn, [x if mark else None for x, mark in zip(args, marks, strict=True)])
    return [x if want else x[0] for x, want in zip(results, wanted, strict=True)]
