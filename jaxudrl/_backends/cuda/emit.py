"""From the flat form to statements: values in registers, in buffers or as expressions, and loops over them."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxudrl._backends.cuda import elements, scalars, updates
from jaxudrl._backends.cuda.elements import Operand
from jaxudrl._backends.cuda.indices import Index
from jaxudrl._backends.cuda.ir import CUMULATIVE, SCATTERS, UPDATES, Function, Loop, Node, Op, Value, operations
from jaxudrl._backends.cuda.planning import Plan
from jaxudrl._backends.cuda.statements import Block, Buffer, Repeat, Statement, merged, touched
from jaxudrl._backends.cuda.writer import Preload, Writer, counted

_UNROLLED_OPERATIONS = 2048  # Of a loop in one thread, whose arrays can then be registers.


class _Array(NamedTuple):
    element: Callable[[Index], str]  # Writes whatever computes one, and gives its name.
    needs: frozenset[Buffer] = frozenset()  # What that reads.
    buffer: Buffer | None = None  # Where it stands, if it does.


Slot = Buffer | list[str]  # Where a loop carries a value: in memory, or in variables.


class Emitter:
    """After construction, `code.block` computes the function from the buffers `arguments` into `results`."""

    def __init__(self, function: Function, threads: int, preloaded: int) -> None:
        self.code, self._plan, self._room = Writer(threads), Plan(function, threads), preloaded
        self.preloaded = 0  # The most registers that any loop has taken for that.
        self.buffers: list[Buffer] = []
        self.tables: dict[Buffer, np.ndarray] = {}  # The program's own array constants, which are arguments too.
        self._arrays: dict[Value, _Array] = {}
        self._loop: object = function
        self._spread = False
        self.arguments, self.results = ([self._argument(x) for x in xs] for xs in (function.inputs, function.results))
        for value, buffer in zip(function.inputs, self.arguments, strict=True):
            self._arrays[value] = self._in(buffer)
        self._body(function.body, function.results)
        for value, buffer in zip(function.results, self.results, strict=True):
            self._write(self._array(value), buffer)

    # Where values are

    def _argument(self, value: Value) -> Buffer:
        return Buffer(self.code.name("a"), value.size, value.dtype, "argument")

    def _buffer(self, value: Value) -> Buffer:
        kind = "thread" if self.code.alone else "block"
        self.buffers.append(Buffer(self.code.name("b"), value.size, value.dtype, kind, self._loop))  # type: ignore[arg-type]
        return self.buffers[-1]

    def _in(self, buffer: Buffer) -> _Array:
        return _Array(partial(self.code.load, buffer), frozenset([buffer]), buffer)

    def _in_variables(self, names: Sequence[str], value: Value) -> _Array:
        def element(index: Index) -> str:
            if len(names) == 1 or not index.terms:
                return names[min(index.offset, len(names) - 1)]
            return self.code.let(value.dtype, f"{index} ? {names[1]} : {names[0]}")

        return _Array(element)

    def _array(self, value: Value) -> _Array:
        if value not in self._arrays:
            assert value.constant is not None
            if value.is_small:
                return self._in_variables([scalars.literal(x, value.dtype) for x in value.constant.flat], value)
            buffer = self._argument(value)
            self.tables[buffer], self._arrays[value] = value.constant, self._in(buffer)
        return self._arrays[value]

    def _operands(self, values: Sequence[Value]) -> list[Operand]:
        return [Operand(value.shape, value.dtype, self._array(value).element) for value in values]

    def _write(self, array: _Array, buffer: Buffer) -> Statement:
        def write(index: Index) -> None:
            element = array.element(index)
            self.code.line(f"{self.code.place(buffer, index)} = {element};")

        return self.code.each(buffer.size, write)

    def _variables(self, array: _Array, value: Value, qualifier: str = "const ") -> list[str]:
        with self.code.statement():
            return [self.code.variable(value.dtype, array.element(Index(k)), qualifier) for k in range(value.size)]

    def _stored(self, array: _Array, value: Value) -> _Array:
        if value.is_small:
            with self.code.statement():
                return self._in_variables([array.element(Index(k)) for k in range(value.size)], value)
        self._write(array, buffer := self._buffer(value))
        return self._in(buffer)

    def _to_overwrite(self, value: Value, live: Collection[Value]) -> Buffer:
        """A buffer that holds the value: its own, unless keeping the live values that need it would cost more."""
        array = self._array(value)
        users = [x for x in live if x in self._arrays and array.buffer in self._arrays[x].needs]
        if array.buffer is None or array.buffer.owner is not self._loop or sum(x.size for x in users) >= value.size:
            self._write(array, copy := self._buffer(value))
            return copy
        for user in users:
            self._arrays[user] = self._stored(self._arrays[user], user)
        return array.buffer

    # Operations

    def _body(self, nodes: Sequence[Node], results: Sequence[Value]) -> None:
        last_use = {value: place for place, node in enumerate(nodes) for value in node.reads}
        last_use |= dict.fromkeys(results, len(nodes))
        for place, node in enumerate(nodes):
            if isinstance(node, Op) and node.name not in UPDATES:
                self._arrays[node.output] = self._operation(node)
                continue
            live = dict.fromkeys(value for value, last in last_use.items() if last > place)
            if isinstance(node, Loop):
                self._carry_out(node, live)
            else:
                self._arrays[node.output] = self._update(node, live)

    def _operation(self, op: Op) -> _Array:
        value, operands = op.output, self._operands(op.inputs)
        if op.name == "empty" and not value.is_small:
            return self._in(self._buffer(value))
        if op.name == "empty" or not value.size:
            return _Array(lambda _: scalars.literal(0, value.dtype))
        if op.name == "reshape":
            return self._array(op.inputs[0])
        if op.name in CUMULATIVE:
            updates.accumulate(self.code, op, buffer := self._buffer(value), operands[0])
            return self._settled(buffer, value)
        rule = elements.RULES[op.name]
        if (lanes := self._plan.lanes[op]) > 1:
            rule = partial(elements.reduction, lanes=lanes)
            if not value.is_small:
                updates.reduce_in_groups(
                    self.code, buffer := self._buffer(value), lanes, partial(rule, self.code, op, operands)
                )
                return self._in(buffer)
        array = _Array(
            lambda index: self.code.once((op, str(index)), lambda: rule(self.code, op, operands, index)),
            frozenset(buffer for x in op.inputs for buffer in self._array(x).needs),
        )
        return self._stored(array, value) if value.is_small or value in self._plan.stored else array

    def _settled(self, buffer: Buffer, value: Value) -> _Array:
        return self._stored(self._in(buffer), value) if value.is_small else self._in(buffer)

    def _update(self, op: Op, live: Collection[Value]) -> _Array:
        if not op.output.size:
            return self._array(op.inputs[0])
        buffer = self._to_overwrite(op.inputs[0], dict.fromkeys([*live, *op.inputs[1:]]))
        operands = self._operands(op.inputs[1:])
        if op.name in SCATTERS:
            updates.scatter(self.code, op, buffer, operands, contested=self._spread and buffer.kind == "block")
        else:
            updates.write_window(self.code, op, buffer, operands)
        return self._settled(buffer, op.output)

    # Loops

    def _carry_out(self, loop: Loop, live: Collection[Value]) -> None:
        code, sharing, first_name = self.code, self._plan.sharing[loop], self.code.names + 1
        slots: list[Slot] = []
        for place, value in enumerate(loop.inputs):
            if value.is_small:
                slots.append(self._variables(self._array(value), value, qualifier=""))
            else:
                slots.append(self._to_overwrite(value, dict.fromkeys([*live, *loop.free, *loop.inputs[place + 1 :]])))
        buffers, index = [slot for slot in slots if isinstance(slot, Buffer)], code.name("i")
        alone, width = code.alone or sharing != "together", int(loop.passes) if sharing == "spread" else code.width
        preload, body = None, Block()
        if not alone and loop.index and not any(isinstance(node, Loop) for node in loop.body):
            preload = Preload(first_name, buffers, self._room * (loop.passes > 2))
        elif not alone:
            body.append(Statement([f"const int thread = thread_number({code.threads});"]))
        with code.changed(block=body, alone=alone, preload=preload, times=code.times * loop.passes, width=width):
            self._passes(loop, slots, index, self._spread or sharing == "spread")

        if preload:
            code.block.append(preload.statement)
            self.preloaded = max(self.preloaded, preload.taken)
        repeat = Repeat(self._head(loop, index, slots, alone), body, buffers)
        if sharing == "one thread":
            slots = self._on_one_thread(repeat, loop, slots, live)
        else:
            code.block.append(merged([repeat], [], []) if alone else repeat)
        for value, slot in zip(loop.outputs, slots, strict=True):
            is_buffer = isinstance(slot, Buffer)
            self._arrays[value] = self._settled(slot, value) if is_buffer else self._in_variables(slot, value)  # type: ignore[arg-type]

    def _head(self, loop: Loop, index: str, slots: list[Slot], alone: bool) -> str:
        if loop.index is None:
            return f"#pragma unroll 1\nwhile ({slots[-1][0]})"  # type: ignore[index]
        count = int(loop.passes)
        if self._plan.sharing[loop] == "spread":
            return f"#pragma unroll 1\nfor (int {index} = thread; {index} < {count}; {index} += {self.code.threads})"
        # Only in registers does a thread's own array cost nothing.
        local = alone and any(isinstance(slot, Buffer) and slot.kind == "thread" for slot in slots)
        short = count * sum(1 for _ in operations(loop.body)) <= _UNROLLED_OPERATIONS
        return counted(index, count, count if local and short else 1, loop.reverse)

    def _on_one_thread(self, repeat: Repeat, loop: Loop, slots: list[Slot], live: Collection[Value]) -> list[Slot]:
        """The first thread runs the loop, and hands its variables to the others through memory."""
        handed, slots = [repeat], list(slots)
        for place, (value, slot) in enumerate(zip(loop.outputs, slots, strict=True)):
            if isinstance(slot, list) and value in live:
                slots[place] = buffer = self._buffer(value)
                with self.code.changed(block=handed, alone=True):
                    self._write(self._in_variables(slot, value), buffer)
        self.code.block.append(merged(handed, ["if (thread == 0) {"], ["}"]))  # type: ignore[arg-type]
        return slots

    def _passes(self, loop: Loop, slots: list[Slot], index: str, spread: bool) -> None:
        outer = self._loop, self._spread
        self._loop, self._spread = loop, spread
        for value, slot in zip(loop.carry, slots, strict=True):
            if isinstance(slot, Buffer):
                slot.owner, self._arrays[value] = loop, self._in(slot)
            else:  # A copy, since the end of a pass sets the variables one after another.
                self._arrays[value] = self._in_variables(self._variables(self._in_variables(slot, value), value), value)
        if loop.index:
            self._arrays[loop.index] = self._in_variables([index], loop.index)
        self._body(loop.body, loop.results)

        pairs = list(zip(slots, loop.results, strict=True))
        self._write_back({slot: value for slot, value in pairs if isinstance(slot, Buffer)})
        with self.code.statement():
            for slot, value in pairs:
                for k, name in enumerate(slot if isinstance(slot, list) else ()):
                    self.code.line(f"{name} = {self._array(value).element(Index(k))};")
        self._loop, self._spread = outer
        for slot in slots:
            if isinstance(slot, Buffer):
                slot.owner = self._loop

    def _write_back(self, results: dict[Buffer, Value]) -> None:
        """Put a pass's results where the next pass finds them, with as few copies as can be."""
        pending = {slot: self._array(x) for slot, x in results.items() if self._array(x).buffer is not slot}
        while pending:
            free = [slot for slot in pending if not any(slot in x.needs for y, x in pending.items() if y is not slot)]
            if not free:  # They need each other's old values.
                slot = next(slot for slot, x in pending.items() if not x.needs.isdisjoint(pending.keys() - {slot}))
                pending[slot] = self._stored(pending[slot], results[slot])
                continue
            slot, array = free[0], pending.pop(free[0])
            if array.buffer and array.buffer not in results and self._can_share(array.buffer, slot):
                array.buffer.alias = slot
            elif not self._write(array, slot).reads.get(slot, True):  # It would read what it has overwritten.
                self.code.block.pop()
                pending[slot] = self._stored(array, results[slot])

    def _can_share(self, buffer: Buffer, slot: Buffer) -> bool:
        """Whether a result can be computed straight into its slot, because the old value is dead by then."""
        if buffer.owner is not self._loop or buffer.alias:
            return False
        block = self.code.block
        first = next((place for place, item in enumerate(block) if buffer in touched([item])), len(block))
        later = block[first:]
        if later and isinstance(writer := later[0], Statement):
            accesses = [*writer.reads.items(), *writer.writes.items()]
            if all(own for x, own in accesses if x.root in (buffer, slot)):  # Each element replaces its own source.
                later = later[1:]
        return slot not in touched(later)
