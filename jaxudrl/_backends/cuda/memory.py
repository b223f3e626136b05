"""Giving a block's buffers their addresses, and adding the barriers that those addresses need."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

from jaxudrl._backends.cuda.statements import Accesses, Block, Buffer, Repeat, note, touched


class Address(NamedTuple):
    shared: bool  # Otherwise it is spilled to global memory.
    start: int


class Placement(NamedTuple):
    addresses: dict[Buffer, Address]
    shared_bytes: int
    spilled_bytes: int


def _lifetimes(block: Block) -> dict[Buffer, range]:
    found: dict[Buffer, range] = {}
    clock = count()

    def extend(buffers: Iterable[Buffer], begin: int, end: int) -> None:
        for buffer in buffers:
            old = found.get(buffer, range(begin, end))
            found[buffer] = range(min(old.start, begin), max(old.stop, end))

    def walk(block: Block) -> None:
        for item in block:
            now = next(clock)
            if isinstance(item, Repeat):
                older = found.keys() | {buffer.root for buffer in item.carried}
                walk(item.body)
                extend(touched([item]) & older, now, next(clock))  # The next pass needs them again.
            else:
                extend(touched([item]), now, now + 1)

    walk(block)
    return {buffer: span for buffer, span in found.items() if buffer.kind == "block"}


def place(block: Block, buffers: Sequence[Buffer], room: int, share_of_hits: float = 1.0) -> Placement:
    """The most used bytes go into `room` bytes of shared memory, until they take `share_of_hits` of the accesses.

    Buffers whose lifetimes do not overlap may have the same address.
    """
    lifetimes, hits = _lifetimes(block), Counter[Buffer]()
    for buffer in buffers:
        hits[buffer.root] += buffer.hits  # type: ignore[assignment]
    addresses: dict[Buffer, Address] = {}

    def first_gap(buffer: Buffer, shared: bool) -> int:
        start, own = 0, lifetimes[buffer]
        for other, address in sorted(addresses.items(), key=lambda item: item[1].start):
            together = lifetimes[other].start < own.stop and own.start < lifetimes[other].stop
            if address.shared == shared and together and start + buffer.nbytes > address.start:
                start = max(start, address.start + other.nbytes)
        return start

    wanted, served = share_of_hits * sum(hits[buffer] for buffer in lifetimes), 0.0
    for buffer in sorted((x for x in buffers if x in lifetimes), key=lambda x: -hits[x] / max(x.nbytes, 1)):
        start = first_gap(buffer, True)
        fits = start + buffer.nbytes <= room and served <= wanted
        addresses[buffer] = Address(True, start) if fits else Address(False, first_gap(buffer, False))
        served += hits[buffer] * fits
    ends = [[at.start + x.nbytes for x, at in addresses.items() if at.shared == shared] for shared in (True, False)]
    return Placement(addresses, max(ends[0], default=0), max(ends[1], default=0))


def add_barriers(block: Block, addresses: dict[Buffer, Address]) -> None:
    """Make a statement wait if, since the last barrier, another thread may have used what it writes or reads."""

    def of_block(accesses: Accesses) -> Accesses:
        found: Accesses = {}
        for buffer, own in accesses.items():
            if buffer.root in addresses:
                note(found, buffer.root, own)
        return found

    def meet(first: Buffer, second: Buffer, both_own: bool) -> bool:
        a, b = addresses[first], addresses[second]
        if both_own and a == b and first.dtype.itemsize == second.dtype.itemsize:
            return False
        return a.shared == b.shared and a.start < b.start + second.nbytes and b.start < a.start + first.nbytes

    def clash(now: Accesses, earlier: Accesses) -> bool:
        return any(meet(x, y, x_own and y_own) for x, x_own in now.items() for y, y_own in earlier.items())

    def joined(first: Accesses, second: Accesses) -> Accesses:
        return {x: first.get(x, True) and second.get(x, True) for x in (*first, *second)}

    def walk(block: Block, read: Accesses, written: Accesses) -> tuple[Accesses, Accesses]:
        for item in block:
            if isinstance(item, Repeat):
                # A pass may follow what came before the loop, or another pass. So may what comes after it.
                while (after := walk(item.body, read, written)) and (
                    grown := (joined(read, after[0]), joined(written, after[1]))
                ) != (read, written):
                    read, written = grown
                continue
            reads, writes = of_block(item.reads), of_block(item.writes)
            item.waits = item.waits or clash(reads, written) or clash(writes, joined(read, written))
            read, written = (reads, writes) if item.waits else (joined(read, reads), joined(written, writes))
        return read, written

    walk(block, {}, {})
