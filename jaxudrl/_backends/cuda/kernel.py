"""A whole kernel for a function of one run, sized to a card."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from jaxudrl._backends.cuda import memory
from jaxudrl._backends.cuda.cards import Limits
from jaxudrl._backends.cuda.emit import Emitter
from jaxudrl._backends.cuda.ir import Function
from jaxudrl._backends.cuda.scalars import c_type
from jaxudrl._backends.cuda.statements import lines_of
from jaxudrl._backends.cuda.writer import WARP

_USUAL_THREADS = 256  # More are taken only if a processor would otherwise have too few.
_QUARTERS = 4 * WARP  # A processor's registers are in four parts, each for its own warps.
_BUSY_THREADS = 1024  # A processor needs about so many to hide their waits.
_REGISTERS = 96  # That a thread may take. With fewer, large programs spill them.
_REGISTERS_IF_SPILLED = 128  # An address in global memory takes two.
_USUAL_REGISTERS = 48  # That it does take, beside what it preloads. They decide how many blocks fit.
_REGISTERS_ALONE = 255  # Its arrays are registers too.
_MOST_PRELOADED = 64
_HOT = 0.97  # The rest of the accesses may go to global memory, if more blocks then fit a processor.
_NARROW = 8  # Work that no more threads could share suits a thread per run,
_LOCAL_BYTES = 2**13  # if the run is small: the driver reserves that memory for every thread of the card.


class Kernel(NamedTuple):
    """Its arguments are the function's inputs, `tables`, the results, the spilled memory, and the number of runs."""

    source: str
    tables: list[np.ndarray]
    threads: int  # Of a block.
    runs_per_block: int
    shared_bytes: int  # Of a block.
    spilled_bytes: int  # Of a run.
    width: int  # Half of the work could keep at least so many threads busy.


def kernel_for(function: Function, per_run: Sequence[bool], runs: int, limits: Limits) -> Kernel:
    """`per_run` says which inputs have a first axis of runs. All results have one."""
    probe = Emitter(function, _USUAL_THREADS // 2, 0)
    width = _median_width(probe.code.work)
    needed = memory.place(probe.code.block, probe.buffers, sys.maxsize, _HOT).shared_bytes
    blocks = min(limits.blocks_with(needed), -(-runs // limits.processors))
    small = sum(buffer.nbytes for buffer in probe.buffers if not buffer.alias) <= _LOCAL_BYTES
    # Unless the runs outnumber the blocks that the card can hold, a block each is no loss.
    if width <= _NARROW and small and runs > limits.processors * limits.blocks_per_processor:
        return generate(function, per_run, 1, limits, blocks)
    registers = _REGISTERS if needed <= limits.shared_per_block else _REGISTERS_IF_SPILLED
    most = min(max(_USUAL_THREADS, _BUSY_THREADS // blocks), limits.registers // registers) // _QUARTERS * _QUARTERS
    turns = -(-width // most)
    return generate(function, per_run, WARP * math.ceil(width / turns / WARP), limits, blocks)


def _median_width(work: Counter[int]) -> int:
    widths = sorted(work) or [1]
    so_far = np.cumsum([work[width] for width in widths])
    return max(widths[np.searchsorted(so_far, so_far[-1] / 2)], 1)


def generate(function: Function, per_run: Sequence[bool], threads: int, limits: Limits, blocks: int = 1) -> Kernel:
    """With a block of `threads` for each run, or a single thread. Up to so many `blocks` are to share a processor."""
    in_block = max(threads, WARP)
    emitted = Emitter(function, threads, min(_MOST_PRELOADED, limits.registers // in_block - _USUAL_REGISTERS))

    def resident(registers: int) -> int:
        return max(min(blocks, limits.threads_per_processor // in_block, limits.registers // in_block // registers), 1)

    usual = _USUAL_REGISTERS + emitted.preloaded
    at_least = resident(_REGISTERS_ALONE if threads == 1 else max(_REGISTERS, usual))
    block = emitted.code.block
    placed = memory.place(block, emitted.buffers, limits.shared_for_one_of(resident(usual)))
    memory.add_barriers(block, placed.addresses)

    inputs = [*emitted.arguments, *emitted.tables]
    parameters = [f"const {c_type(x.dtype)} *__restrict__ {x.name}" for x in inputs]
    parameters += [f"{c_type(x.dtype)} *__restrict__ {x.name}" for x in emitted.results]
    own = [x for x, has_runs in zip(emitted.arguments, per_run, strict=True) if has_runs] + emitted.results
    lines = [
        files(__package__).joinpath("prelude.cuh").read_text(),
        f'extern "C" __global__ void __launch_bounds__({in_block}, {at_least})',
        f"run({', '.join(parameters)}, char *spilled, int runs) {{",
        "extern __shared__ __align__(16) char shared[];",
        f"const int thread = thread_number({in_block});",
        f"const long long id = {f'blockIdx.x * {WARP}ll + thread' if threads == 1 else 'blockIdx.x'};",
        "if (id >= runs) return;",
        f"spilled += id * {placed.spilled_bytes};",
        *(f"{x.name} += id * {x.size};" for x in own),
        *_declarations(emitted, placed),
        *lines_of(block),
        "}\n",
    ]
    sizes = in_block, in_block // threads, placed.shared_bytes, placed.spilled_bytes
    return Kernel("\n".join(lines), list(emitted.tables.values()), *sizes, _median_width(emitted.code.work))


def _declarations(emitted: Emitter, placed: memory.Placement) -> Iterator[str]:
    for buffer in sorted(emitted.buffers, key=lambda buffer: buffer.alias is not None):
        kind, root = c_type(buffer.dtype), buffer.root
        if root in placed.addresses:
            shared, start = placed.addresses[root]
            yield f"{kind} *const {buffer.name} = ({kind} *)({'shared' if shared else 'spilled'} + {start});"
        elif root.kind == "thread":
            yield (
                f"{kind} *const {buffer.name} = {root.name};"
                if buffer.alias
                else f"{kind} {buffer.name}[{buffer.size}];"
            )
