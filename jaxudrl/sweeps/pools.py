"""Where chunks run: on threads that drive the local devices, or on a Dask cluster."""

import pickle
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import jax
import numpy as np

from jaxudrl._backends import machine
from jaxudrl._backends.batch import Layout
from jaxudrl._backends.machine import Hardware
from jaxudrl._tracing import identity
from jaxudrl.sweeps.runner import Chunk, Progress, advance_chunk
from jaxudrl.sweeps.tracing import Program, trace


class Pool(Protocol):
    hardware: Hardware
    turn_seconds: float  # How long a chunk runs before it reports back.

    def slots(self) -> int:
        """How many chunks to keep running."""

    def submit(
        self, slot: int, program: Program, layout: Layout, chunk: Chunk, record: np.ndarray, seconds: float
    ) -> "Future[Progress]":
        """Start one turn of a chunk. A chunk keeps its slot until it is finished."""

    def close(self) -> None:
        """Drop what has not started, without waiting for the rest."""


class LocalPool:
    """One thread per core or GPU. JAX releases the interpreter lock while a program runs."""

    turn_seconds = 0.4

    def __init__(self, devices: Sequence[Any] | None) -> None:
        self._devices = jax.local_devices() if devices is None else list(devices)
        if not self._devices or not all(isinstance(device, jax.Device) for device in self._devices):
            raise ValueError(f'devices must list JAX devices, such as jax.devices("cpu"), not {devices!r}.')
        self.hardware = machine.describe(self._devices)
        self._threads = ThreadPoolExecutor(self.hardware.workers, "jaxudrl")

    def slots(self) -> int:
        return self.hardware.workers

    def submit(
        self, slot: int, program: Program, layout: Layout, chunk: Chunk, record: np.ndarray, seconds: float
    ) -> "Future[Progress]":
        device = self._devices[slot % len(self._devices)]
        return self._threads.submit(advance_chunk, program, layout, device, chunk, record, seconds)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class ClusterPool:
    """Turns as Dask tasks. Each carries its chunk's state, so Dask can rerun it if a worker dies."""

    turn_seconds = 5.0

    def __init__(self, client: Any) -> None:
        if not hasattr(client, "get_executor"):
            raise ValueError(f"client must be a distributed.Client, not a {type(client).__name__}.")
        self._client, self._tasks = client, client.get_executor(pure=False)
        self._parcels: dict[int, _Parcel] = {}
        one_worker = client.submit(_describe_worker, pure=False).result()
        self.hardware = one_worker._replace(name=f"Dask workers: {one_worker.name}", workers=self.slots())

    def slots(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def submit(
        self, slot: int, program: Program, layout: Layout, chunk: Chunk, record: np.ndarray, seconds: float
    ) -> "Future[Progress]":
        if id(program) not in self._parcels:
            self._parcels[id(program)] = _Parcel(program)
        return self._tasks.submit(_take_turn, _Turn(self._parcels[id(program)], layout, chunk, record, seconds))

    def close(self) -> None:
        self._tasks.shutdown(wait=False)


def _describe_worker() -> Hardware:
    from distributed import get_worker

    found, worker = machine.describe(jax.local_devices()), get_worker()
    limit = worker.memory_manager.memory_limit if found.platform == "cpu" else None
    return found._replace(memory=min(found.memory, limit or found.memory) // worker.state.nthreads)


def _take_turn(turn: "_Turn") -> Progress:
    return turn.take()


_thread_numbers: dict[int, int] = {}


class _Parcel:
    """A program on its way to a worker, which traces it again."""

    def __init__(self, program: Program) -> None:
        import cloudpickle

        self._recipe, self._settings = cloudpickle.dumps(program.recipe), program.recipe.settings
        self._fingerprint, self._name = _identity(program), uuid.uuid4()

    def opened(self) -> Program:
        return identity.compile_once(self._name, self._traced)

    def _traced(self) -> Program:
        with self._settings.applied():  # Without them, a float64 array would arrive as float32.
            recipe = pickle.loads(self._recipe)
        (_, run, _), dims = trace(recipe)
        program = run and Program(recipe, run, dims)
        if not program or _identity(program) != self._fingerprint:
            raise ValueError(
                "A Dask worker builds another experiment than this process does. Give the workers "
                "the same code and the same versions of jaxudrl and jax."
            )
        return program


def _identity(program: Program) -> tuple[Any, ...]:
    return program.fingerprint()["digest"], *program.metric_shapes, *program.state_shapes


class _Turn:
    """One task. It is an object, not a tuple, so that Dask does not look inside."""

    def __init__(self, parcel: _Parcel, *work: Any) -> None:
        self.parcel, self.work = parcel, work

    def take(self) -> Progress:
        layout, chunk, record, seconds = self.work
        devices = jax.local_devices()
        number = _thread_numbers.setdefault(threading.get_ident(), len(_thread_numbers))
        progress = advance_chunk(self.parcel.opened(), layout, devices[number % len(devices)], chunk, record, seconds)
        return progress._replace(chunk=progress.chunk.rows())
