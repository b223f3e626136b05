"""Writing C: names, scopes that compute nothing twice, accesses to buffers, and loops shared among threads."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from jaxudrl._backends.cuda.indices import Index
from jaxudrl._backends.cuda.scalars import c_type
from jaxudrl._backends.cuda.statements import Block, Buffer, Statement, note

WARP = 32
_WRITTEN_OUT = 8  # Passes of a loop. Their indices are then constants.
_WRITTEN_OUT_TO_PRELOAD = 64
_UNROLLED = 16  # By the compiler. More would take too many registers,
_UNROLLED_ALONE = 32  # except that a thread's own arrays must be registers.


@dataclass
class Preload:
    """Loads that are the same in every pass of a loop. Across barriers the compiler cannot move them out itself."""

    first_name: int  # Names from this number on belong to the loop,
    changing: list[Buffer]  # and so do these buffers.
    room: int  # Registers,
    taken: int = 0  # and how many of them are in use.
    statement: Statement = field(default_factory=Statement)
    names: dict[str, str] = field(default_factory=dict)

    def is_constant(self, buffer: Buffer, load: str) -> bool:
        numbers = map(int, re.findall(r"\b[a-z](\d+)\b", load))
        return buffer not in self.changing and max(numbers) < self.first_name


class Writer:
    def __init__(self, threads: int) -> None:
        self.threads, self.alone = threads, threads == 1  # Alone, a thread does all of a statement's work.
        self.block: Block = []
        self.preload: Preload | None = None
        self.names = 0
        self.times = 1.0  # How often the current line runs, in all threads together.
        self.width = 1  # Among how many threads that could be shared.
        self.work: Counter[int] = Counter()  # Operations, by that width.
        self._statement, self._element = Statement(), ""
        self._scopes: list[dict[Hashable, str]] = []
        self._may_preload, self._copies = False, 1

    def name(self, letter: str) -> str:
        self.names += 1
        return f"{letter}{self.names}"

    def line(self, text: str) -> None:
        self.work[self.width] += self.times  # type: ignore[assignment]
        self._statement.lines.append(text)

    def once(self, key: Hashable, make: Callable[[], str]) -> str:
        """What `make` gave for this key in an open scope, or gives now."""
        for scope in self._scopes:
            if key in scope:
                return scope[key]
        made = self._scopes[-1][key] = make()
        return made

    def let(self, dtype: Any, expression: str) -> str:
        return self.once((dtype, expression), lambda: self.variable(dtype, expression, "const "))

    def variable(self, dtype: Any, first: str, qualifier: str = "") -> str:
        name = self.name("v")
        self.line(f"{qualifier}{c_type(dtype)} {name} = {first};")
        return name

    def load(self, buffer: Buffer, index: Index) -> str:
        text, preload = f"{buffer.name}[{index}]", self.preload
        if preload and self._may_preload and preload.is_constant(buffer, text):
            registers = max(buffer.dtype.itemsize // 4, 1)
            if text not in preload.names and preload.taken + registers <= preload.room:
                preload.taken += registers
                preload.names[text] = self.name("v")
                preload.statement.lines.append(f"const {c_type(buffer.dtype)} {preload.names[text]} = {text};")
                preload.statement.reads[buffer] = False
            if text in preload.names:
                buffer.hits += self.times / 4
                return preload.names[text]
        return self.once(text, lambda: self.variable(buffer.dtype, self.place(buffer, index, False), "const "))

    def place(self, buffer: Buffer, index: Index, written: bool = True) -> str:
        """An entry of a buffer, as it stands in C."""
        # A thread that works alone waits for each access, where a warp makes many at once.
        buffer.hits += self.times * max(WARP / self.width, 1)
        note(self._statement.writes if written else self._statement.reads, buffer, str(index) == self._element)
        return f"{buffer.name}[{index}]"

    @contextmanager
    def changed(self, **attributes: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in attributes}
        vars(self).update(attributes)
        yield
        vars(self).update(before)

    @contextmanager
    def statement(self) -> Iterator[Statement]:
        """Lines that every thread runs."""
        self.block.append(statement := Statement())
        with self.changed(_statement=statement, _scopes=[{}]):
            yield statement

    @contextmanager
    def scope(self, head: str, **attributes: Any) -> Iterator[None]:
        self._statement.lines.append(f"{head} {{")
        with self.changed(_scopes=[*self._scopes, {}], **attributes):
            yield
        self._statement.lines.append("}")

    def branch(self, head: str) -> Any:
        """A scope whose loads may be out of range unless it is entered."""
        return self.scope(head, _may_preload=False)

    def repeat(self, count: int, work: Callable[[Index], None]) -> None:
        """One thread's loop."""
        if count * self._copies <= (_WRITTEN_OUT_TO_PRELOAD if self._may_preload else _WRITTEN_OUT):
            with self.changed(_copies=max(count, 1) * self._copies):
                for number in range(count):
                    work(Index(number))
            return
        name, whole = self.name("i"), count <= (_UNROLLED_ALONE if self.alone else _UNROLLED)
        with self.scope(counted(name, count, count if whole else 4), times=self.times * count):
            work(Index.variable(name, count - 1))

    def each(self, count: int, work: Callable[[Index], None]) -> Statement:
        """A statement that does something for each of `count` elements. Element i falls to thread `i % threads`."""

        def of_element(element: Index) -> None:
            with self.changed(_element=str(element)):
                work(element)

        with self.statement() as statement:
            if self.alone:
                self.repeat(count, of_element)
            else:
                self.share(count, lambda element, wanted: self._guarded(wanted, of_element, element))
        return statement

    def _guarded(self, condition: str | None, work: Callable[[Index], None], element: Index) -> None:
        with self.scope(f"if ({condition})" if condition else ""):
            work(element)

    def share(self, count: int, work: Callable[[Index, str | None], None]) -> None:
        """Every thread takes the same number of turns, on an element that is in range, with whether it is its own."""
        turns, spare = -(-count // self.threads), -count % self.threads
        with self.changed(times=self.times * count, width=count):
            if turns == 1:
                element = Index.variable(f"min(thread, {count - 1})" if spare else "thread", count - 1)
                with self.changed(_may_preload=self.preload is not None and self.preload.room > 0):
                    work(element, f"thread < {count}" if spare else None)
            elif turns:
                turn, name = self.name("i"), self.name("i")
                with self.scope(counted(turn, turns, 2 if turns == 2 else 1)):
                    own = f"{turn} * {self.threads} + thread"
                    self.line(f"const int {name} = {f'min({own}, {count - 1})' if spare else own};")
                    work(Index.variable(name, count - 1), f"{own} < {count}" if spare else None)


def counted(name: str, count: int, unrolled: int, reverse: bool = False) -> str:
    """The head of a loop."""
    bounds = f"{count - 1}; {name} >= 0; {name}--" if reverse else f"0; {name} < {count}; {name}++"
    return f"#pragma unroll {unrolled}\nfor (int {name} = {bounds})"
