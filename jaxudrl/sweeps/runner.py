"""Compiling a program for a chunk of runs, and advancing a chunk on one device."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl._backends.cpu import compiler, lanes
from jaxudrl._tracing import programs
from jaxudrl.sweeps.hardware import Layout
from jaxudrl.sweeps.tracing import Program

_CALL_SECONDS = 0.2  # A call cannot be interrupted, so it is kept short.
_MAX_STOPS = 64
_STOP_BYTES = 2**22  # Of the metrics that one call hands back.


@dataclass(frozen=True)
class Chunk:
    """Runs of one program that advance together. Every array has a first axis of runs."""

    runs: np.ndarray  # Their numbers in the result table.
    points: np.ndarray
    seeds: np.ndarray
    step: int = -1  # The last step taken and recorded; -1 before the start.
    state: Sequence[Any] = ()  # It may have further rows, as padding.
    closure: Sequence[Array] | None = field(default=None, repr=False)  # A cache, on the device.

    def rows(self, index: slice = slice(None)) -> "Chunk":
        """Some of the runs, on the host."""
        state = [np.asarray(leaf)[: len(self.runs)][index] for leaf in self.state]
        return Chunk(self.runs[index], self.points[index], self.seeds[index], self.step, state)


class Progress(NamedTuple):
    chunk: Chunk
    first_row: int  # The first of the recorded steps that were passed.
    metrics: list[np.ndarray]  # [runs, recorded steps passed, ...] for each metric; empty if there were none.


class _Compiled:
    """A program's two executables for one layout on one device. It holds no constants."""

    def __init__(self, program: Program, layout: Layout, device: Any) -> None:
        names, held = len(program.recipe.names), len(program.step.consts) + len(program.metrics.consts)
        # What is the same in all runs, such as a kernel that is not swept, is computed and held once.
        varied = [not layout.one_point] * names + [True]
        differs = programs.depends(program.start, varied)[1:]
        closure_differs = differs[:held]
        step = jax.make_jaxpr(lambda consts, *args: jax.core.eval_jaxpr(program.step.jaxpr, consts, *args))(
            *_abstract([program.start.out_avals[1 : 1 + len(program.step.consts)], *program.step.in_avals])
        )
        before = [*differs[: len(program.step.consts)], True, False]
        state_differs = programs.depends_in_loop(step, before, differs[held:], [])

        row_bytes = layout.width * sum(map(programs.nbytes, program.metric_shapes.values()))
        self.stops = int(np.clip(_STOP_BYTES // max(row_bytes, 1), 1, _MAX_STOPS))
        self.steps_per_second = 0.0
        every = [True] * len(state_differs)
        # JAX keeps dead code in a while loop, which would mislead `compiler`. Lanes need the forms that are dead here.
        lean = step.jaxpr if layout.batching == "last" else programs.pruned(step)

        def start(consts: list[Array], points: Array, seeds: Array) -> tuple[list[Array], list[Array]]:
            def one_run(*inputs: Array) -> list[Array]:
                return jax.core.eval_jaxpr(program.start.jaxpr, consts, *inputs)[1:]

            # Side by side even if they step in turn, so that what they share is computed once.
            together = layout._replace(batching="first") if layout.batching == "in turn" else layout
            inputs = [*(points[0] if layout.one_point else points.T), seeds]
            results = _batched(one_run, inputs, varied, closure_differs + every, together)
            return results[:held], results[held:]

        def advance(closure: list[Array], seeds: Array, state: list[Array], *schedule: Array) -> tuple[Any, Any]:
            def one_run(*inputs: Array) -> list[Array]:
                return _advance(program, lean, inputs[:held], inputs[held], list(inputs[held + 1 :]), *schedule)

            state = [leaf if mark else leaf[0] for leaf, mark in zip(state, state_differs, strict=True)]
            marks, wanted = [*closure_differs, True, *state_differs], every + [True] * len(program.metric_shapes)
            results = _batched(one_run, [*closure, seeds, *state], marks, wanted, layout)
            return results[: len(state)], results[len(state) :]

        on_device = jax.device_put(0, device).sharding

        def lowered(function: Callable[..., Any], *args: Any) -> Any:
            placed = _abstract(args, on_device)
            return jax.jit(function, out_shardings=on_device).lower(*placed)

        seeds = np.zeros(layout.width, np.uint32)
        consts = [var.aval for var in program.start.jaxpr.constvars]
        starting = lowered(start, consts, np.zeros((layout.width, names), program.recipe.dtype), seeds)
        closure, state = starting.out_info
        advancing = lowered(advance, closure, seeds, state, np.int32(0), np.zeros(self.stops, np.int32), np.int32(0))
        self.start, self.advance = (
            compiler.compiled(x, device.platform, layout.one_core) for x in (starting, advancing)
        )


def advance_chunk(
    program: Program, layout: Layout, device: Any, chunk: Chunk, record: np.ndarray, seconds: float
) -> Progress:
    """Advance a chunk for about so many seconds, or to its end."""
    with program.recipe.settings():
        key = ("sweep", program.digest, layout, device)
        compiled = programs.compile_once(key, lambda: _Compiled(program, layout, device))
        return _work(compiled, program, layout.width, device, chunk, record, seconds)


def _work(
    compiled: _Compiled, program: Program, width: int, device: Any, chunk: Chunk, record: np.ndarray, seconds: float
) -> Progress:
    deadline, count, steps = time.monotonic() + seconds, len(chunk.runs), program.recipe.steps
    padded = np.minimum(np.arange(width), count - 1)
    seeds, closure, state = chunk.seeds[padded].astype(np.uint32), chunk.closure, list(chunk.state)
    if closure is None:
        consts = jax.device_put(program.constants, device)
        closure, fresh = compiled.start(consts, chunk.points[padded].astype(program.recipe.dtype), seeds)
        state = fresh if chunk.step < 0 else [leaf[padded] for leaf in state]

    step, first_row = chunk.step, int(np.searchsorted(record, chunk.step, "right"))
    row, pieces = first_row, []
    while step < steps and (step == chunk.step or time.monotonic() < deadline):
        begin = max(step, 0)
        limit = min(steps, begin + max(1, int(compiled.steps_per_second * min(seconds, _CALL_SECONDS))))
        due = record[row : min(row + compiled.stops, np.searchsorted(record, limit, "right"))]
        # With no room for another stop, the call ends at its last one.
        step = int(due[-1]) if len(due) == compiled.stops else limit
        stops = np.full(compiled.stops, step, np.int32)
        stops[: len(due)] = due

        began = time.perf_counter()
        state, metrics = compiled.advance(closure, seeds, state, np.int32(begin), stops, np.int32(len(due)))
        jax.block_until_ready((state, metrics))
        if step > begin:
            compiled.steps_per_second = (step - begin) / (time.perf_counter() - began)
        if len(due):
            pieces.append([np.asarray(values)[:count, : len(due)].copy() for values in metrics])
            row += len(due)
    passed = [np.concatenate(parts, 1) for parts in zip(*pieces, strict=True)]
    return Progress(replace(chunk, step=step, state=state, closure=closure), first_row, passed)


def _advance(
    program: Program,
    step_program: Any,
    closure: Sequence[Array],
    seed: Array,
    state: list[Array],
    begin: Array,
    stops: Array,
    due: Array,
) -> list[Array]:
    """Take one run from step `begin` to the last of `stops`, with its metrics at the first `due` of them.

    The bounds are traced, so that one compilation serves any steps and any record.
    """
    split = len(program.step.consts)

    def take_step(number: Array, state: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(step_program, (), *closure[:split], seed, number + 1, *state)

    def to_next_stop(row: Array, carry: tuple[Array, list[Array], list[Array]]) -> Any:
        step, state, tables = carry
        state = lax.fori_loop(step, stops[row], take_step, state)

        def note(_: Array, tables: list[Array]) -> list[Array]:
            metrics = jax.core.eval_jaxpr(program.metrics.jaxpr, closure[split:], *state)
            return [lax.dynamic_update_index_in_dim(t, x, row, 0) for t, x in zip(tables, metrics, strict=True)]

        # A loop of no or one pass: unlike a cond, it keeps the tables in place.
        return stops[row], state, lax.fori_loop(row, jnp.minimum(row + 1, due), note, tables)

    tables = [jnp.zeros((len(stops), *shape.shape), shape.dtype) for shape in program.metric_shapes.values()]
    _, state, tables = lax.fori_loop(
        jnp.int32(0), jnp.minimum(due + 1, len(stops)), to_next_stop, (begin, state, tables)
    )
    return [*state, *tables]


def _batched(
    one_run: Callable[..., list[Array]], args: list[Array], marks: list[bool], wanted: list[bool], layout: Layout
) -> list[Array]:
    """Map over the first axis of the marked arguments. The `wanted` results get that axis."""
    if layout.batching == "last":
        return lanes.vmap_marked(one_run, args, marks, wanted)
    if layout.batching == "first":
        in_axes, out_axes = ([0 if mark else None for mark in flags] for flags in (marks, wanted))
        return jax.vmap(one_run, in_axes, out_axes)(*args)

    def take_turn(own: list[Array | None]) -> list[Array]:
        return one_run(*(shared if x is None else x for x, shared in zip(own, args, strict=True)))

    own = [x if mark else None for x, mark in zip(args, marks, strict=True)]
    assert all(wanted)
    return lax.map(take_turn, own)


def _abstract(tree: Any, sharding: Any = None) -> Any:
    def describe(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding, weak_type=getattr(x, "weak_type", False))

    return jax.tree.map(describe, tree)
