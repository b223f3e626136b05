"""How many runs go into a chunk, and how XLA batches them."""

from typing import Any, NamedTuple

import numpy as np

from jaxudrl._backends.batch import Layout
from jaxudrl._backends.cpu import compiler
from jaxudrl._backends.cpu.forms import VECTOR
from jaxudrl._backends.machine import Hardware
from jaxudrl._files import size_text
from jaxudrl._tracing import identity, programs
from jaxudrl._tracing.run import TracedRun

_CACHE_BYTES = 2**18  # What the largest array of a chunk may take of a core's L2 cache.
_SMALL_RUN_BYTES = 2**16  # A run whose arrays are larger fills the vectors by itself.
_SMALL_STREAM_BYTES = 2**13  # The same for a run that only streams its arrays: alone, they stay in the L1 cache.
_TINY_RUN_BYTES = 2**11  # Up to here, even four lanes pay.
_FEW_LOOKUPS = 16
_WIDE_SCATTER = 4096  # A run that scatters so many entries at once gains nothing from lanes.
_MAX_LANES = 1024
_MAX_IN_TURN = 32
_IN_TURN_BYTES = 2**23  # Keeps one step of a chunk short.
_MAX_GPU_WIDTH = 2**17
# These pass arrays along, or touch a few entries, so their size says nothing about the work.
_PASSING = "jit scan while cond optimization_barrier reshape gather scatter-add dynamic_slice dynamic_update_slice"


class Needs(NamedTuple):
    memory: int  # An estimate for one run, in bytes.
    working: int  # The bytes of the largest array that a step computes on.
    scattered: int  # The most entries that it scatters at once.
    streams: bool  # Whether it has no matrix product, and looks up only a few places at once.
    batches: bool  # Whether runs side by side compute what each does alone.


def needs(run: TracedRun) -> Needs:
    def measure() -> Needs:
        step = run.parts.step.jaxpr
        held = sum(programs.nbytes(var.aval) for var in run.start.outvars)
        largest = max(programs.largest_array(part) for part in run.jaxprs)
        scatters: list[Any] = [eqn for eqn in programs.equations(step) if eqn.primitive.name == "scatter-add"]
        scattered = max((eqn.invars[2].aval.size for eqn in scatters), default=0)
        working = programs.largest_array(step, lambda name: name not in _PASSING.split())
        alone: list[Any] = list(programs.equations(programs.pruned(step)))
        lookups = max((eqn.invars[1].aval.size for eqn in alone if eqn.primitive.name == "gather"), default=0)
        streams = lookups <= _FEW_LOOKUPS and all(eqn.primitive.name != "dot_general" for eqn in alone)
        # The state exists before and after a call; an operation has two inputs and an output.
        return Needs(2 * held + 3 * largest, working, scattered, streams, all(map(programs.batches_safely, run.jaxprs)))

    return identity.compile_once(("needs", run.digest), measure)


def choose_layout(run: TracedRun, points: int, seeds: int, hardware: Hardware) -> tuple[Layout, int]:
    """The layout for a run's batches, and how many of its chunks fit in memory at once."""
    seeds = seeds if run.uses_seed else 1
    layout, at_once = _layout(run, points * seeds, hardware)
    idle = -seeds % layout.width  # In the last chunk of a point.
    return layout._replace(one_point=points == 1 or idle <= seeds // 10), at_once


def _layout(run: TracedRun, runs: int, hardware: Hardware) -> tuple[Layout, int]:
    memory, working, scattered, streams, batches = needs(run)
    if memory > hardware.memory:
        raise ValueError(
            f"One run needs about {size_text(memory)}, and {size_text(hardware.memory)} is free on {hardware.name}. "
            "Lower the horizon, the number of states or goals, or history."
        )
    if hardware.platform != "cpu":
        widest = min(_MAX_GPU_WIDTH, _power_of_two(hardware.memory // (2 * memory)))
        width = _even_width(runs, widest, hardware.workers)
        return Layout(width, "first" if batches else "in turn", False), hardware.workers

    small = working <= _SMALL_RUN_BYTES and scattered < _WIDE_SCATTER
    at_once = min(hardware.workers, hardware.memory // memory)
    fitting = _power_of_two(hardware.memory // (2 * at_once * memory))
    enough = runs >= at_once * VECTOR // 2 or (runs > 3 * at_once and working <= _TINY_RUN_BYTES)
    if batches and small and enough and not (streams and compiler.JOINS_LOOPS and working > _SMALL_STREAM_BYTES):
        lanes = int(np.clip(_power_of_two(_CACHE_BYTES // working), 2 * VECTOR, _MAX_LANES))
        width = _even_width(runs, min(lanes, fitting), at_once)
        vector = min(_power_of_two(2 * width - 1), VECTOR)
        return Layout(-(-width // vector) * vector, "last", True), at_once
    width = _even_width(runs, min(_MAX_IN_TURN, _power_of_two(_IN_TURN_BYTES // working), fitting), at_once)
    return Layout(width, "in turn", small or min(runs, at_once) >= hardware.workers), at_once


def _even_width(runs: int, widest: int, workers: int) -> int:
    """The width at which every worker gets the same number of chunks."""
    chunks = workers * -(-runs // (widest * workers))
    return -(-runs // chunks)


def _power_of_two(limit: int) -> int:
    """The largest power of two up to `limit`, and at least one."""
    return 1 << (max(limit, 1).bit_length() - 1)
