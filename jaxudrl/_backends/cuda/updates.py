"""Statements that write a buffer in some other way than element by element."""

import math
from collections.abc import Callable

from jaxudrl._backends.cuda import elements, scalars
from jaxudrl._backends.cuda.elements import Operand
from jaxudrl._backends.cuda.indices import Index, coordinates, flat
from jaxudrl._backends.cuda.ir import CUMULATIVE, Function, Op
from jaxudrl._backends.cuda.planning import adds_integers
from jaxudrl._backends.cuda.statements import Buffer
from jaxudrl._backends.cuda.writer import Writer


def write_window(code: Writer, op: Op, buffer: Buffer, operands: list[Operand]) -> None:
    (window, *starts), shape = operands, op.output.shape

    def write(index: Index) -> None:
        place = elements.in_window(code, coordinates(index, window.shape), starts, window.shape, shape)
        value = window.element(index)
        code.line(f"{code.place(buffer, flat(place, shape))} = {value};")

    code.each(op.changes.size, write)


def scatter(code: Writer, op: Op, buffer: Buffer, operands: list[Operand], contested: bool) -> None:
    """Updates that may meet in one entry are applied in order, or atomically if they add integers.

    So the result never depends on the threads' timing. With `contested`, other threads add to the buffer too.
    """
    (starts, changes), shape, numbers = operands, op.output.shape, op.params["dimension_numbers"]
    ordered, clamp = _axes_that_may_collide(op), op.params["mode"].name == "CLIP"
    atomic = adds_integers(op) and (contested or (bool(ordered) and not code.alone))
    ordered = [] if atomic else ordered
    apart = [axis for axis in range(len(changes.shape)) if axis not in ordered]
    apart_shape, ordered_shape = ([changes.shape[axis] for axis in axes] for axes in (apart, ordered))

    def apply(outer: Index, inner: Index) -> None:
        known = dict(
            zip(apart + ordered, coordinates(outer, apart_shape) + coordinates(inner, ordered_shape), strict=True)
        )
        place = [known[axis] for axis in sorted(known)]
        target, inside = elements.addressed(code, numbers, shape, starts, place, changes.shape, clamp)
        change, index = changes.at(place), flat(target, shape)
        with code.branch("" if clamp else f"if ({inside})"):
            entry = code.place(buffer, index)
            if atomic:
                code.line(f"add_atomically(&{entry}, {change});")
            else:
                code.line(f"{entry} = {_combined(code, op.params.get('combine'), entry, change)};")

    code.each(math.prod(apart_shape), lambda i: code.repeat(math.prod(ordered_shape), lambda j: apply(i, j)))


def _axes_that_may_collide(op: Op) -> list[int]:
    """Of the updates, in the order in which XLA applies them on a CPU."""
    window_axes, dropped, indexed, table_batch, starts_batch = op.params["dimension_numbers"][:5]
    listed = [axis for axis in range(len(op.changes.shape)) if axis not in window_axes]
    listed = [axis for number, axis in enumerate(listed) if number not in starts_batch and op.changes.shape[axis] > 1]
    if not listed or (op.params["unique_indices"] and op.params["mode"].name != "CLIP"):
        return []
    kept = [axis for axis in range(len(op.output.shape)) if axis not in (*dropped, *table_batch)]
    return listed + [axis for axis, of_table in zip(window_axes, kept, strict=True) if of_table in indexed]


def _combined(code: Writer, function: Function | None, entry: str, change: str) -> str:
    if function is None:
        return change
    old, new = function.inputs
    names = {old: code.variable(old.dtype, entry, "const "), new: change}

    def name(value: object) -> str:
        return names.get(value) or scalars.literal(value.constant, value.dtype)  # type: ignore[call-overload, attr-defined]

    for op in function.body:
        assert isinstance(op, Op)
        formula = scalars.formula(op.name, list(map(name, op.inputs)), op.inputs[0].dtype, op.output.dtype, op.params)
        names[op.output] = code.let(op.output.dtype, formula)
    return name(function.results[0])


def accumulate(code: Writer, op: Op, buffer: Buffer, operand: Operand) -> None:
    """A thread goes along each line of a cumulative operation."""
    shape, axis, name, dtype = operand.shape, op.params["axis"], CUMULATIVE[op.name], operand.dtype
    across = (*shape[:axis], 1, *shape[axis + 1 :])

    def along(line: Index) -> None:
        place, so_far = (
            coordinates(line, across),
            code.variable(dtype, scalars.literal(scalars.neutral(name, dtype), dtype)),
        )

        def advance(position: Index) -> None:
            place[axis] = position.mirrored(shape[axis] - 1) if op.params["reverse"] else position
            code.line(f"{so_far} = {elements.joined(name, so_far, operand.at(place), dtype)};")
            code.line(f"{code.place(buffer, flat(place, shape))} = {so_far};")

        code.repeat(shape[axis], advance)

    code.each(math.prod(across), along)


def reduce_in_groups(code: Writer, buffer: Buffer, lanes: int, element: Callable[[Index], str]) -> None:
    """Neighbouring threads share each element of a reduction. All of a warp must take part in their exchanges."""

    def write(thread: Index, wanted: str | None) -> None:
        index, _ = divmod(thread, lanes)
        result = element(index)
        condition = " && ".join(filter(None, [wanted, f"rest(thread, {lanes}) == 0"]))
        code.line(f"if ({condition}) {code.place(buffer, index)} = {result};")

    with code.statement(), code.scope(""):
        code.share(buffer.size * lanes, write)
