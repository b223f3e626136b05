"""The flat form of a traced program: operations with one result each, and one kind of loop."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

IN_REGISTERS = 2  # An array up to this size is held by every thread for itself.

SCATTERS = frozenset({"scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max"})
UPDATES = SCATTERS | {"dynamic_update_slice"}
# With the operation that joins two of their terms.
REDUCTIONS = {f"reduce_{x}": x for x in ("max", "min", "or", "and", "xor")} | {
    "reduce_sum": "add",
    "reduce_prod": "mul",
}
CUMULATIVE = {"cumsum": "add", "cumprod": "mul", "cummax": "max", "cummin": "min", "cumlogsumexp": "logaddexp"}
# These only choose which element of an operand to read.
VIEWS = frozenset({"reshape", "transpose", "slice", "broadcast_in_dim", "rev", "dynamic_slice", "iota", "empty"})


class Unsupported(Exception):
    """The program needs something that the generator has no rule for. XLA then runs it."""


@dataclass(eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: Any  # A NumPy dtype. A random key is one uint64.
    constant: np.ndarray | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_small(self) -> bool:
        return self.size <= IN_REGISTERS

    def like(self) -> "Value":
        return Value(self.shape, self.dtype)


def constant(value: Any, dtype: Any) -> Value:
    array = np.asarray(value, dtype)
    return Value(array.shape, array.dtype, array)


@dataclass(eq=False)
class Op:
    name: str
    inputs: list[Value]
    output: Value
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def outputs(self) -> list[Value]:
        return [self.output]

    @property
    def reads(self) -> list[Value]:
        return self.inputs

    @property
    def terms(self) -> int:
        """Of a reduction, for each element of its result."""
        return math.prod(self.params["shape"][axis] for axis in self.params["axes"])

    @property
    def changes(self) -> Value:
        """What an update writes into its first input."""
        return self.inputs[2 if self.name in SCATTERS else 1]


@dataclass(eq=False)
class Loop:
    """With an `index`, it makes exactly `passes` passes. Without, it goes on while its last carried value is true."""

    inputs: list[Value]  # The carried values before the first pass,
    carry: list[Value]  # at the start of a pass,
    results: list[Value]  # at its end,
    outputs: list[Value]  # and after the last.
    body: list["Op | Loop"]
    passes: float  # Only a guess without an index.
    index: Value | None = None
    reverse: bool = False
    free: list[Value] = field(default_factory=list)  # What the body reads from outside.

    @property
    def reads(self) -> list[Value]:
        return self.inputs + self.free


Node = Op | Loop


class Function(NamedTuple):
    inputs: list[Value]
    body: list[Node]
    results: list[Value]


def operations(body: Iterable[Node]) -> Iterator[Op]:
    """Those inside loops too."""
    for node in body:
        yield from operations(node.body) if isinstance(node, Loop) else [node]


def pruned(body: Sequence[Node], results: Iterable[Value]) -> tuple[list[Node], list[Value]]:
    """What the results need of a body, and what that reads from outside."""
    live, kept = dict.fromkeys(results), []
    for node in reversed(body):
        wanted = [output in live for output in node.outputs]
        if any(wanted):
            kept.append(_pruned_loop(node, wanted) if isinstance(node, Loop) else node)
            for output in node.outputs:
                live.pop(output, None)
            live.update(dict.fromkeys(kept[-1].reads))
    return kept[::-1], list(live)


def _pruned_loop(loop: Loop, wanted: list[bool]) -> Loop:
    wanted[-1] |= loop.index is None

    def some(values: list[Value]) -> list[Value]:
        return [value for value, keep in zip(values, wanted, strict=True) if keep]

    while True:
        body, outside = pruned(loop.body, some(loop.results))
        read = set(outside)
        grown = [keep or value in read for keep, value in zip(wanted, loop.carry, strict=True)]
        if grown == wanted:
            break
        wanted = grown
    own = {*loop.carry, loop.index}
    free = [value for value in outside if value not in own]
    carried = map(some, (loop.inputs, loop.carry, loop.results, loop.outputs))
    return Loop(*carried, body, loop.passes, loop.index, loop.reverse, free)  # type: ignore[call-arg, arg-type]
