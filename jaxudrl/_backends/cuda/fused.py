"""A batch of runs as two generated kernels: one makes the first states, and one takes steps and metrics."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl._backends.batch import Layout, abstract, host_device, in_background, schedule_of, stops_per_call
from jaxudrl._backends.cpu import compiler
from jaxudrl._backends.cuda import cards, trial
from jaxudrl._backends.cuda.flatten import flatten
from jaxudrl._backends.cuda.ir import Unsupported
from jaxudrl._backends.cuda.kernel import Kernel, kernel_for
from jaxudrl._backends.xla import XlaBatch
from jaxudrl._tracing import programs
from jaxudrl._tracing.run import Schedule, TracedRun
from jaxudrl._tracing.target import tracing_for

_COPIED_BYTES = 2**20  # So little memory is made on the host, which needs no compilation.
_MOST_ARGUMENTS = 500  # They must fit 4 KiB.


class Fused:
    """A function of one run's arrays, for any number of runs. `per_run` marks the inputs with a first axis of runs."""

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Any], per_run: Sequence[bool], runs: int, device: Any
    ) -> None:
        with tracing_for("fused"):
            program = jax.make_jaxpr(function)(*abstract(list(inputs)))
            card, flat = cards.Card(device), flatten(program)
        self.limits, self.kernel = card.limits, kernel_for(flat, per_run, runs, card.limits)
        if len(inputs) + len(self.kernel.tables) + len(flat.results) > _MOST_ARGUMENTS:
            raise Unsupported(f"the run has more than {_MOST_ARGUMENTS} arrays")
        self._device, self._tables = device, jax.device_put(self.kernel.tables, device)
        self._results = [(x.shape, x.dtype) for x in program.out_avals] + [((self.kernel.spilled_bytes,), np.uint8)]
        self._zeros = jax.jit(
            self._made_by, static_argnums=(0, 1), out_shardings=jax.sharding.make_single_device_sharding(device)
        )
        self._launch = in_background(card.load, self.kernel.source, self.kernel.threads, self.kernel.shared_bytes)

    def __call__(self, runs: int, *inputs: Any) -> list[Array]:
        """Its results are new arrays that nobody else holds, since the kernel writes to them behind JAX's back."""
        size = runs * sum(programs.nbytes(jax.ShapeDtypeStruct(*result)) for result in self._results)
        plain = size <= _COPIED_BYTES and not any(programs.is_key(dtype) for _, dtype in self._results)
        results = self._made_by(np, runs) if plain else self._zeros(jnp, runs)
        arrays = jax.block_until_ready(jax.device_put([*inputs, *self._tables, *results], self._device))
        self._launch.result()(-(-runs // self.kernel.runs_per_block), arrays, runs)
        return arrays[-len(results) : -1]

    def _made_by(self, numpy: Any, runs: int) -> list[Any]:
        return [numpy.zeros((runs, *shape), dtype) for shape, dtype in self._results]


class FusedBatch:
    def __init__(self, run: TracedRun, layout: Layout, device: Any) -> None:
        self.stops, held = stops_per_call(run, layout.width), run.closure_size
        differs = run.differs(not layout.one_point)[:held]
        values = [var.aval for var in run.start.outvars[1:]]
        schedule = schedule_of(0, [], 0, self.stops)

        def advance(*inputs: Array) -> list[Array]:
            *arrays, begin, stops, due = inputs
            return run.parts.advance(arrays[:held], arrays[held], arrays[held + 1 :], Schedule(begin, stops, due))

        inputs = [*values[:held], np.uint32(0), *values[held:], *schedule]
        per_run = [*differs, *[True] * (1 + len(values) - held), *[False] * len(schedule)]
        self.steps = Fused(advance, inputs, per_run, layout.width, device)
        try:
            self.start: Callable[..., tuple[Any, list[Array]]] = _Start(run, layout, differs, device)
        except Unsupported:  # Such as linear algebra in `init`. The steps are what matters.
            wide = layout._replace(width=max(layout.width, trial.RUNS))
            self.start = partial(_start_in_xla, XlaBatch(run, wide, device, start_only=True), wide.width, differs)

    @property
    def kernels(self) -> list[Kernel]:
        return [self.steps.kernel, *([self.start.own.kernel] if isinstance(self.start, _Start) else [])]

    def advance(
        self, closure: Any, seeds: np.ndarray, state: Sequence[Any], schedule: Schedule
    ) -> tuple[list[Array], list[Array]]:
        results = self.steps(len(seeds), *closure, seeds, *state, *schedule)
        return results[: len(state)], results[len(state) :]


def _start_in_xla(
    batch: XlaBatch, width: int, differs: list[bool], constants: Sequence[Any], points: np.ndarray, seeds: np.ndarray
) -> tuple[Any, list[Array]]:
    """For any number of runs up to the batch's width."""
    rows, count = np.minimum(np.arange(width), len(seeds) - 1), len(seeds)
    closure, state = batch.start(constants, points[rows], seeds[rows])
    return [x[:count] if mark else x for x, mark in zip(closure, differs, strict=True)], [x[:count] for x in state]


class _Start:
    """What all runs share, such as V* of a kernel that is not swept, is computed once, on the host."""

    def __init__(self, run: TracedRun, layout: Layout, differs: list[bool], device: Any) -> None:
        self._differs, self._one_point, self._device = differs, layout.one_point, device
        varied = [not layout.one_point] * run.point.size + [True]
        shared, own = programs.in_two_stages(run.start, varied)
        own_inputs = list(compress((var.aval for var in run.start.invars), varied))
        wanted = [False, *differs, *[True] * (len(run.start.outvars) - 1 - len(differs))]

        def on_host(constants: list[Array], point: Array) -> tuple[list[Array], list[Array]]:
            handed = shared(constants, *(point if layout.one_point else ()))
            # Any run will do for what is the same in all, and XLA drops the rest.
            _, *closure = own(handed, *(() if layout.one_point else point), np.uint32(0))
            return handed, [array for array, mark in zip(closure, differs, strict=False) if not mark]

        on_the_host = jax.sharding.make_single_device_sharding(host_device())
        traced = jax.jit(on_host, out_shardings=on_the_host).trace(
            *abstract([run.without_constants().constants, run.point], on_the_host)
        )
        handed, _ = traced.out_info

        def of_one_run(*inputs: Array) -> list[Array]:
            return list(compress(own(inputs[: len(handed)], *inputs[len(handed) :]), wanted))

        per_run = [False] * len(handed) + [True] * len(own_inputs)
        self.own = Fused(of_one_run, [*handed, *own_inputs], per_run, layout.width, device)
        self._shared = compiler.compiled(traced.lower(), host_device().platform)

    def __call__(self, constants: Sequence[Any], points: np.ndarray, seeds: np.ndarray) -> tuple[Any, list[Array]]:
        arguments = jax.device_put((list(constants), points[0]), host_device())
        handed, shared = jax.device_put(self._shared(*arguments), self._device)
        own = iter(self.own(len(seeds), *handed, *(() if self._one_point else points.T), seeds))
        return [next(own) if mark else shared.pop(0) for mark in self._differs], list(own)
