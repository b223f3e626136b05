"""Reading a program that has been lowered for XLA."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from jax.extend.mlir import ir


def operations(module: Any) -> defaultdict[str, list[Any]]:
    found = defaultdict(list)

    def note(operation: Any) -> Any:
        found[operation.name.partition(".")[2]].append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    return found


def entries(values: Iterable[Any]) -> int:
    """The size of the largest of some arrays."""
    return max((math.prod(ir.ShapedType(value.type).shape) for value in values), default=0)


def multiplications(product: Any) -> float:
    return math.prod(entries([value]) for value in (*product.operands, *product.results)) ** 0.5
