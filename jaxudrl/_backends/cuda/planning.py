"""Deciding which values go to memory, and how the threads share each reduction and loop.

Any other value stays an expression inside its user. A value is stored if its elements would
otherwise be computed more than once, or if they are costly and its user keeps few threads busy.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from jaxudrl._backends.cuda import scalars
from jaxudrl._backends.cuda.ir import (
    CUMULATIVE,
    REDUCTIONS,
    UPDATES,
    VIEWS,
    Function,
    Loop,
    Node,
    Op,
    Value,
    operations,
)
from jaxudrl._backends.cuda.writer import WARP

Sharing = Literal["together", "one thread", "spread"]

_CHEAP = 3  # Instructions, up to which computing again beats storing and loading.
_TERMS_PER_LANE = 8
_NARROW = 8  # A loop whose arrays are no larger is not worth its barriers.
_WIDEST_IN_A_THREAD = 256


class _Demand(NamedTuple):
    elements: float  # How many are computed for one user; zero if their indices are constants, and so are shared.
    threads: int  # How many threads that user keeps busy.


class Plan:
    def __init__(self, function: Function, threads: int) -> None:
        self.stored: set[Value] = set()
        self.lanes: dict[Op, int] = {}
        self.sharing: dict[Loop, Sharing] = {}
        self._cost: dict[Value, float] = {}
        for op in operations(function.body):
            self._cost[op.output] = self._instructions(op)
        self._plan(function.body, function.results, threads)

    def _instructions(self, op: Op) -> float:
        """For one element, if nothing that it needs were stored."""
        if op.output.is_small:
            return 0
        if op.name in UPDATES:
            return 1
        if op.name in scalars.COSTLY or op.name in REDUCTIONS or op.name in CUMULATIVE:
            return math.inf
        return (op.name not in VIEWS) + sum(self._cost.get(x, not x.is_small) for x in op.inputs)

    def _plan(self, body: Sequence[Node], results: Sequence[Value], threads: int) -> None:
        # Users that compute the same elements in the same statement share a key, and count once.
        demands: dict[Value, dict[Hashable, _Demand]] = defaultdict(dict)

        def whole(value: Value, user: Hashable, times: float = 1, busy: int = threads) -> None:
            demands[value][user] = _Demand(value.size * times, busy)

        for place, value in enumerate(results):
            whole(value, place)
        for node in reversed(body):
            if isinstance(node, Loop):
                self.sharing[node] = _sharing(node) if threads > 1 else "together"
                self._plan(node.body, node.results, threads if self.sharing[node] == "together" else 1)
                for place, value in enumerate(node.reads):
                    whole(value, (node, place), 1 if place < len(node.inputs) else 2)
            elif node.name in UPDATES:
                whole(node.inputs[0], node)
                for place, value in enumerate(node.inputs[1:]):
                    whole(value, (node, place), node.changes.size / max(value.size, 1))
            elif node.name in CUMULATIVE:
                whole(node.inputs[0], node, busy=node.output.size // max(node.output.shape[node.params["axis"]], 1))
            else:
                for place, needs in enumerate(_of_inputs(node, self._own(node, demands[node.output], threads))):
                    demands[node.inputs[place]] |= needs

    def _own(self, op: Op, demands: dict[Hashable, _Demand], threads: int) -> dict[Hashable, _Demand]:
        """What is computed of an operation: what its users demand, or all of it once."""
        size, lanes = op.output.size, _lanes(op, threads) if op.name in REDUCTIONS else 1
        self.lanes[op] = lanes
        if op.output.is_small:
            return {op: _Demand(size if op.name in REDUCTIONS else 0, lanes)}
        repeated = sum(demand.elements for demand in demands.values()) > 1.25 * size
        # Each thread of such a user would compute several elements while others stand idle.
        queued = any(x.elements >= 2 * x.threads and 2 * x.threads <= min(size, threads) for x in demands.values())
        costly = op.name in scalars.COSTLY or op.name in REDUCTIONS
        if lanes > 1 or (costly and queued) or (repeated and op.name not in VIEWS and self._cost[op.output] > _CHEAP):
            self.stored.add(op.output)
            return {op: _Demand(size, min(size * lanes, threads))}
        return demands


def _of_inputs(op: Op, demands: dict[Hashable, _Demand]) -> list[dict[Hashable, _Demand]]:
    """What computing these elements of an operation demands of each input."""
    if op.name in scalars.ELEMENTWISE or op.name == "reshape":
        return [demands] * len(op.inputs)
    found: list[dict[Hashable, _Demand]] = []
    for place, value in enumerate(op.inputs):
        factor, least = 1.0, 0  # `least` is for indices that are not constants.
        if op.name in REDUCTIONS:
            factor, least = op.terms, 1
        elif op.name in ("concatenate", "bitcast") or (op.name == "pad" and not place):
            factor = value.size / max(op.output.size, 1)
        elif op.name in ("gather", "dynamic_slice") and not place:
            least = 1
        # Two equal views of one value read the same elements.
        route = (op.name, op.output.shape, str(op.params)) if op.name in VIEWS and not least else (op, place)
        found.append(
            {(user, route): _Demand(max(x.elements, least) * factor, x.threads) for user, x in demands.items()}
        )
    return found


def _lanes(reduction: Op, threads: int) -> int:
    """How many threads share the terms of each element."""
    if threads == 1 or not reduction.output.size:
        return 1
    if reduction.output.is_small:  # Every warp computes it for itself.
        return WARP if reduction.terms > 2 * _TERMS_PER_LANE else 1
    most = min(WARP, threads // reduction.output.size, reduction.terms // _TERMS_PER_LANE)
    return 1 << (max(most, 1).bit_length() - 1)


def _sharing(loop: Loop) -> Sharing:
    widest = max(map(_width, loop.body), default=0)
    if loop.index and loop.passes >= max(WARP, widest) and widest <= _WIDEST_IN_A_THREAD:
        chains = zip(loop.carry, loop.results, strict=True)
        if all(not first.is_small and _only_accumulates(first, last, loop, loop.index) for first, last in chains):
            return "spread"
    copies = (x.size for x, old in zip(loop.results, loop.carry, strict=True) if not _updates(old, x, loop))
    return "one thread" if max(widest, *copies, 0) <= _NARROW else "together"


def _width(op: Node) -> float:
    """How many threads it could keep busy."""
    if isinstance(op, Loop):
        return op.passes if _sharing(op) == "spread" else max(map(_width, op.body), default=0)
    if op.name in UPDATES:
        return op.changes.size
    return 0 if op.name in VIEWS else op.output.size * (op.terms if op.name in REDUCTIONS else 1)


def _updates(first: Value, last: Value, loop: Loop) -> bool:
    """Whether `last` is `first` with some entries changed."""
    for node in reversed(loop.body):
        if last in node.outputs and (isinstance(node, Loop) or node.name in UPDATES or node.name == "reshape"):
            last = node.inputs[node.outputs.index(last)]
    return last is first


def _only_accumulates(value: Value, last: Value, loop: Loop, index: Value) -> bool:
    """Whether a loop never reads a carried value, but only adds integers to it, or fills the row of each pass."""
    while True:
        users = [node for node in loop.body for x in node.reads if x is value]
        if value is last:
            return not users and loop.results.count(last) == 1
        if len(users) != 1 or value in loop.results or value not in users[0].inputs:
            return False
        (user,), place = users, users[0].inputs.index(value)
        if isinstance(user, Loop):
            if not _only_accumulates(user.carry[place], user.results[place], user, index):
                return False
        elif place or not (user.name == "reshape" or adds_integers(user) or user.params.get("own_row") is index):
            return False
        value = user.outputs[place]


def adds_integers(op: Op) -> bool:
    """Whether an update can be atomic, and then gives the same in any order."""
    return op.name == "scatter-add" and op.output.dtype.kind in "iu" and op.output.dtype.itemsize >= 4
