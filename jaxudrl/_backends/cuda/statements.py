"""A kernel as statements that know which buffers they touch, before those have addresses."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

BARRIER = "__syncthreads();"


@dataclass(eq=False)
class Buffer:
    name: str
    size: int
    dtype: Any
    # An argument is in global memory, a block's buffer is shared or spilled, and a thread's is a local array.
    kind: Literal["argument", "block", "thread"]
    owner: object = None  # The loop in which it may be overwritten.
    alias: "Buffer | None" = None  # Whose memory it uses.
    hits: float = 0  # An estimate of how often it is accessed.

    @property
    def root(self) -> "Buffer":
        return self.alias.root if self.alias else self

    @property
    def nbytes(self) -> int:
        """Rounded up, so that neighbouring entries can be loaded together."""
        return -(-self.size * self.dtype.itemsize // 16) * 16


# For each buffer, whether element i is accessed only where the statement works on its own element i.
# That work always falls to the same thread, so two such accesses need no barrier between them.
Accesses = dict[Buffer, bool]


def note(accesses: Accesses, buffer: Buffer, own: bool) -> None:
    accesses[buffer] = own and accesses.get(buffer, True)


@dataclass(eq=False)
class Statement:
    lines: list[str] = field(default_factory=list)
    reads: Accesses = field(default_factory=dict)
    writes: Accesses = field(default_factory=dict)
    waits: bool = False  # For a barrier.


@dataclass(eq=False)
class Repeat:
    """A loop that all threads go through together."""

    head: str
    body: list["Statement | Repeat"]
    carried: list[Buffer]


Block = list[Statement | Repeat]


def statements(block: Iterable[Statement | Repeat]) -> Iterator[Statement]:
    for item in block:
        yield from statements(item.body) if isinstance(item, Repeat) else [item]


def touched(block: Iterable[Statement | Repeat]) -> set[Buffer]:
    return {buffer.root for statement in statements(block) for buffer in (*statement.reads, *statement.writes)}


def lines_of(block: Block) -> Iterator[str]:
    for item in block:
        if isinstance(item, Repeat):
            yield from (f"{item.head} {{", *lines_of(item.body), "}")
        else:
            yield from [BARRIER] * item.waits + item.lines


def merged(block: Block, before: Iterable[str], after: Iterable[str]) -> Statement:
    """One statement, for work that a thread does without waiting for others."""
    whole = Statement([*before, *lines_of(block), *after])
    for statement in statements(block):
        whole.reads |= dict.fromkeys(statement.reads, False)
        whole.writes |= dict.fromkeys(statement.writes, False)
    return whole
