"""For each operation, the C that computes one element of its result from elements of its operands."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxudrl._backends.cuda import scalars
from jaxudrl._backends.cuda.indices import Index, coordinates, flat
from jaxudrl._backends.cuda.ir import REDUCTIONS, Op
from jaxudrl._backends.cuda.writer import Writer

_INT = np.dtype(np.int32)


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    element: Callable[[Index], str]  # At a flat index.

    def at(self, place: Sequence[Index]) -> str:
        """At coordinates, to which a scalar and any axis of one entry are broadcast."""
        return self.element(flat(place, self.shape) if self.shape else Index())


Rule = Callable[[Writer, Op, list[Operand], Index], str]


def _elementwise(code: Writer, op: Op, operands: list[Operand], index: Index) -> str:
    shape, dtype = op.output.shape, op.output.dtype
    args = [x.element(index) if x.shape == shape else x.at(coordinates(index, shape)) for x in operands]
    return code.let(dtype, scalars.formula(op.name, args, operands[0].dtype, dtype, op.params))


def _bitcast(code: Writer, op: Op, operands: list[Operand], index: Index) -> str:
    """A wider type takes its bytes from neighbouring elements, the lowest first."""
    (x,), dtype = operands, op.output.dtype
    if x.dtype.itemsize > dtype.itemsize:
        whole, part = divmod(index, x.dtype.itemsize // dtype.itemsize)
        bits = f"bits_of({x.element(whole)}) >> {part * (8 * dtype.itemsize)}"
    else:
        parts = range(dtype.itemsize // x.dtype.itemsize)
        bits = " | ".join(f"bits_of({x.element(index * len(parts) + k)}) << {8 * x.dtype.itemsize * k}" for k in parts)
    return code.let(dtype, f"with_bits<{scalars.c_type(dtype)}>({bits})")


def _view(source: Callable[[Op, list[Index]], list[Index]]) -> Rule:
    return lambda code, op, operands, index: operands[0].at(source(op, coordinates(index, op.output.shape)))


def _transposed(op: Op, place: list[Index]) -> list[Index]:
    return [place[axis] for axis in np.argsort(op.params["permutation"])]


def _sliced(op: Op, place: list[Index]) -> list[Index]:
    strides = op.params["strides"] or [1] * len(place)
    return [x * stride + start for x, stride, start in zip(place, strides, op.params["start_indices"], strict=True)]


def _reversed(op: Op, place: list[Index]) -> list[Index]:
    shape, axes = op.output.shape, op.params["dimensions"]
    return [x.mirrored(shape[axis] - 1) if axis in axes else x for axis, x in enumerate(place)]


def clamped(code: Writer, start: str, top: int) -> Index:
    """A start that is data, moved into range as XLA does."""
    return Index.variable(code.let(_INT, f"clamped({start}, {top})"), top) if top else Index()


def in_window(
    code: Writer, place: list[Index], starts: Sequence[Operand], window: Sequence[int], shape: Sequence[int]
) -> list[Index]:
    """Coordinates within a window that begins at `starts`, as coordinates in the whole array."""
    sides = zip(place, starts, window, shape, strict=True)
    return [x + clamped(code, start.element(Index()), size - width) for x, start, width, size in sides]


def _dynamic_slice(code: Writer, op: Op, operands: list[Operand], index: Index) -> str:
    table, window = operands[0], op.output.shape
    return table.at(in_window(code, coordinates(index, window), operands[1:], window, table.shape))


def addressed(
    code: Writer,
    numbers: Any,
    shape: Sequence[int],
    starts: Operand,
    place: list[Index],
    sizes: Sequence[int],
    clamp: bool = True,
) -> tuple[list[Index], str]:
    """Which entry of a table an element of a gather's result or of a scatter's updates stands for.

    Both have their dimension numbers in the same order. The entry comes with the condition that it
    is in range without clamping. `sizes` is the shape in which the element has its `place`.
    """
    window_axes, dropped, indexed, table_batch, starts_batch = numbers[:5]
    batch = [x for axis, x in enumerate(place) if axis not in window_axes]
    kept = [axis for axis in range(len(shape)) if axis not in (*dropped, *table_batch)]
    found, widths, conditions = [Index()] * len(shape), [1] * len(shape), []
    for axis, window_axis in zip(kept, window_axes, strict=True):
        found[axis], widths[axis] = place[window_axis], sizes[window_axis]
    for axis, batch_axis in zip(table_batch, starts_batch, strict=True):
        found[axis] = batch[batch_axis]
    for component, axis in enumerate(indexed):
        start, top = starts.at([*batch, Index(component)]), shape[axis] - widths[axis]
        found[axis] += clamped(code, start, top) if clamp else Index.variable(f"(int){start}", top)
        conditions.append(f"in_range({start}, {top})")
    return found, " && ".join(conditions) or "true"


def _gather(code: Writer, op: Op, operands: list[Operand], index: Index) -> str:
    (table, starts), shape, dtype = operands, op.output.shape, op.output.dtype
    place, inside = addressed(
        code, op.params["dimension_numbers"], table.shape, starts, coordinates(index, shape), shape
    )
    if op.params["mode"].name != "FILL_OR_DROP":
        return table.at(place)
    fill = op.params["fill_value"]
    filling = scalars.literal(fill if isinstance(fill, int | float | np.generic | np.ndarray) else 0, dtype)
    return code.let(dtype, f"{inside} ? {table.at(place)} : {filling}")


def _first_that_holds(code: Writer, dtype: Any, cases: Sequence[tuple[str, Callable[[], str]]]) -> str:
    """Only the chosen case is computed. The last one needs no condition."""
    if len(cases) == 1:
        return cases[0][1]()
    result = code.variable(dtype, "0")
    for number, (condition, make) in enumerate(cases):
        with code.branch("else " * (number > 0) + f"if ({condition})" * (number < len(cases) - 1)):
            code.line(f"{result} = {make()};")
    return result


def _concatenate(code: Writer, op: Op, operands: list[Operand], index: Index) -> str:
    place, axis = coordinates(index, op.output.shape), op.params["dimension"]

    def case(x: Operand, start: int) -> tuple[str, Callable[[], str]]:
        own = place[axis].minus(start, x.shape[axis] - 1)
        return f"{place[axis]} < {start + x.shape[axis]}", lambda: x.at([*place[:axis], own, *place[axis + 1 :]])

    cases, start = [], 0
    for x in operands:
        if x.shape[axis] and place[axis].offset < start + x.shape[axis] and place[axis].top >= start:
            cases.append(case(x, start))
        start += x.shape[axis]
    return _first_that_holds(code, op.output.dtype, cases)


def _pad(code: Writer, op: Op, operands: list[Operand], index: Index) -> str:
    (table, filling), place, conditions = operands, coordinates(index, op.output.shape), []
    for axis, (low, high, between) in enumerate(op.params["padding_config"]):
        x, top = place[axis], (table.shape[axis] - 1) * (between + 1)
        if top < 0 or x.top < low or x.offset > low + top:
            return filling.element(Index())
        if (low > 0 and x.offset < low) or (high > 0 and x.top > low + top):
            conditions.append(f"in_range({x} - ({low}), {top})")
        place[axis], gap = divmod(x.minus(low, top), between + 1)
        conditions += [f"{gap} == 0"] if gap.top else []
    outside = [("", lambda: filling.element(Index()))] if conditions else []
    return _first_that_holds(code, op.output.dtype, [(" && ".join(conditions), lambda: table.at(place)), *outside])


def joined(name: str, first: str, second: str, dtype: Any) -> str:
    return scalars.formula(name, [first, second], dtype, dtype, {})


def reduction(code: Writer, op: Op, operands: list[Operand], index: Index, lanes: int = 1) -> str:
    """With several lanes, so many neighbouring threads share the terms, and each ends with the whole result."""
    shape, axes, name, dtype = op.params["shape"], op.params["axes"], REDUCTIONS[op.name], op.output.dtype
    kept = dict(zip(sorted(set(range(len(shape))) - set(axes)), coordinates(index, op.output.shape), strict=True))
    result = code.variable(dtype, scalars.literal(scalars.neutral(name, dtype), dtype))
    lane = f"rest(thread, {lanes})"

    def add(turn: Index, busy: int = lanes) -> None:
        place = kept | dict(
            zip(
                axes,
                coordinates(turn * lanes + Index.variable(lane, busy - 1), [shape[axis] for axis in axes]),
                strict=True,
            )
        )
        term, *factor = (x.at([place[axis] for axis in range(len(shape))]) for x in operands)
        more = f"fma({term}, {factor[0]}, {result})" if factor else joined(name, result, term, dtype)
        code.line(f"{result} = {more};")

    turns, left = divmod(op.terms, lanes)
    code.repeat(turns, add)
    if left:
        with code.branch(f"if ({lane} < {left})"):
            add(Index(turns), left)
    for bit in reversed(range((lanes - 1).bit_length())):
        other = code.variable(dtype, f"from_lane({result}, {1 << bit})", "const ")
        code.line(f"{result} = {joined(name, result, other, dtype)};")
    return result


def _iota(code: Writer, op: Op, operands: list[Operand], index: Index) -> str:
    return code.let(op.output.dtype, str(coordinates(index, op.output.shape)[op.params["dimension"]]))


RULES: dict[str, Rule] = {
    **dict.fromkeys(scalars.ELEMENTWISE, _elementwise),
    **dict.fromkeys(REDUCTIONS, reduction),
    "bitcast": _bitcast,
    "reshape": lambda code, op, operands, index: operands[0].element(index),
    "broadcast_in_dim": _view(lambda op, place: [place[axis] for axis in op.params["broadcast_dimensions"]]),
    "transpose": _view(_transposed),
    "slice": _view(_sliced),
    "rev": _view(_reversed),
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "concatenate": _concatenate,
    "pad": _pad,
    "iota": _iota,
}
