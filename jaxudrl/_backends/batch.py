"""What every back end offers: starting a batch of runs on one device, and advancing it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import jax
import numpy as np
from jax import Array

from jaxudrl._tracing import programs
from jaxudrl._tracing.run import Schedule, TracedRun

T = TypeVar("T")

BACKENDS = ("auto", "fused", "xla")
_MAX_STOPS = 64
_STOP_BYTES = 2**22  # Of the metrics that one call hands back.


class Layout(NamedTuple):
    width: int  # Runs per chunk.
    batching: Literal["last", "first", "in turn"]  # In XLA: which axis the runs take, or one run after another.
    one_core: bool  # Whether the other cores have chunks of their own.
    one_point: bool = False  # Whether a chunk's runs differ only in their seeds, and so share kernel, V* and the like.


class Batch(Protocol):
    """Executables for `layout.width` runs. They hold no constants, so equal programs share them."""

    stops: int  # The length of a schedule.

    def start(self, constants: Sequence[Any], points: np.ndarray, seeds: np.ndarray) -> tuple[Any, list[Array]]:
        """A closure that only this batch understands, and the first states, with the runs on the first axis."""

    def advance(
        self, closure: Any, seeds: np.ndarray, state: Sequence[Any], schedule: Schedule
    ) -> tuple[list[Array], list[Array]]:
        """The later states, and each metric as `[runs, stops, ...]`. The given states stay as they are."""


def stops_per_call(run: TracedRun, width: int) -> int:
    row_bytes = width * sum(map(programs.nbytes, run.metrics.values()))
    return int(np.clip(_STOP_BYTES // max(row_bytes, 1), 1, _MAX_STOPS))


def schedule_of(begin: int, due: Sequence[int] | np.ndarray, end: int, stops: int) -> Schedule:
    """From step `begin` to `end`, with metrics at the steps that are `due`."""
    steps = np.full(stops, end, np.int32)
    steps[: len(due)] = due
    return Schedule(np.int32(begin), steps, np.int32(len(due)))


def host_device() -> Any:
    """The CPU, where XLA compiles fastest; or the default device, if JAX_PLATFORMS hides the CPU."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def in_background(function: Callable[..., T], *args: Any) -> "Future[T]":
    """For compilers, which release the interpreter lock. The call gets this thread's JAX settings."""
    x64, partitionable = jax.enable_x64.value, jax.threefry_partitionable.value

    def call() -> T:
        with jax.enable_x64(x64), jax.threefry_partitionable(partitionable):
            return function(*args)

    thread = ThreadPoolExecutor(1, "jaxudrl-compiler")
    future = thread.submit(call)
    thread.shutdown(wait=False)
    return future


def abstract(tree: Any, sharding: Any = None) -> Any:
    def describe(x: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding, weak_type=getattr(x, "weak_type", False))

    return jax.tree.map(describe, tree)
