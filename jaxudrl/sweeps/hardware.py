"""The hardware at hand, and the batch layout that suits it."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import psutil

from jaxudrl import programs
from jaxudrl.sweeps.tracing import Program

_VECTOR = 16  # float32 lanes of the widest CPU vectors.
_CACHE_BYTES = 2**18  # What the largest array of a chunk may take of a core's L2 cache.
_SMALL_RUN_BYTES = 2**16  # A run whose arrays are larger fills the vectors by itself.
_MAX_CPU_WIDTH = 1024
_MAX_GPU_WIDTH = 2**17
# These pass arrays along, or touch a few entries, so their size says nothing about the work.
_NOT_ARITHMETIC = ("jit", "scan", "while", "cond", "reshape", "gather", "scatter-add", "dynamic_slice", "dynamic_update_slice")


class Hardware(NamedTuple):
    platform: str
    name: str
    workers: int  # Chunks that can run at once.
    memory: int  # Bytes free for chunks, on each GPU or on the whole host.


class Layout(NamedTuple):
    width: int  # Runs per chunk.
    runs_last: bool
    one_core: bool  # Whether the other cores have chunks of their own.


def host_memory() -> int:
    return int(psutil.virtual_memory().available)


def describe(devices: Sequence[Any]) -> Hardware:
    """What these local devices offer."""
    first = devices[0]
    if first.platform == "cpu":
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return Hardware("cpu", f"cpu, {cores} cores", max(cores, len(devices)), host_memory())
    statistics = [device.memory_stats() or {} for device in devices]
    free = min(s.get("bytes_limit", host_memory()) - s.get("bytes_in_use", 0) for s in statistics)
    return Hardware(first.platform, f"{len(devices)} x {first.device_kind}", len(devices), free)


def size_text(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def run_bytes(program: Program) -> tuple[int, int]:
    """An estimate of the memory that one run needs, and the size of the largest array that a step works on."""

    def measure() -> tuple[int, int]:
        held = sum(programs.nbytes(aval) for aval in program.start.out_avals)
        largest = max(programs.largest_array(part) for part in (program.start, program.step, program.metrics))
        # The state exists before and after a call; an operation has two inputs and an output.
        return 2 * held + 3 * largest, programs.largest_array(program.step, _NOT_ARITHMETIC)

    return programs.compile_once(("bytes", program.digest), measure)


def choose_layout(program: Program, runs: int, hardware: Hardware) -> tuple[Layout, int]:
    """The layout for a program's runs, and how many of its chunks fit in memory at once."""
    needed, hot = run_bytes(program)
    if needed > hardware.memory:
        raise ValueError(
            f"One run needs about {size_text(needed)}, and {size_text(hardware.memory)} is free on {hardware.name}. "
            "Lower the horizon, the number of states or goals, or history."
        )
    small = hot <= _SMALL_RUN_BYTES
    if hardware.platform == "cpu":
        at_once = min(hardware.workers, hardware.memory // needed)
        widest = int(np.clip(_power_of_two(_CACHE_BYTES // hot), 2 * _VECTOR, _MAX_CPU_WIDTH)) if small else 1
        widest = min(widest, _power_of_two(hardware.memory // (2 * at_once * needed)))
    else:
        at_once = hardware.workers
        widest = min(_MAX_GPU_WIDTH, _power_of_two(hardware.memory // (2 * needed)))

    # Every worker gets the same number of equal chunks, rounded up to whole vectors.
    chunks = at_once * -(-runs // (widest * at_once))
    width = -(-runs // chunks)
    if small:
        width = -(-width // _VECTOR) * _VECTOR if width > _VECTOR else _power_of_two(2 * width - 1)
    return Layout(width, small, small or min(runs, at_once) >= hardware.workers), at_once


def _power_of_two(limit: int) -> int:
    """The largest power of two up to `limit`, and at least one."""
    return 1 << (max(limit, 1).bit_length() - 1)
