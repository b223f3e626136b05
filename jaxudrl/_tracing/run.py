"""One run as traced programs, which any back end can batch and compile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl._tracing import identity, programs, survey
from jaxudrl._tracing.target import on

Leaves = list[Array]


class Run(NamedTuple):
    """What a run consists of. Steps act on a working form of the state."""

    first: Callable[[Array], Any]  # key -> state
    enter: Callable[[Any], Any]  # state -> working
    step: Callable[[Array, Array, Any], Any]  # (key, step's number, working) -> working
    leave: Callable[[Any], Any]  # working -> state
    measure: Callable[[Any], dict[str, Array]]  # state -> metrics


class Part(NamedTuple):
    """A traced function of a run, and which arrays of the run's closure it holds on to."""

    jaxpr: Any
    held: tuple[int, ...]

    def __call__(self, closure: Sequence[Array], *args: Array) -> Leaves:
        return programs.evaluate(self.jaxpr, [closure[index] for index in self.held], *args)


class Schedule(NamedTuple):
    """The steps of one call. They are traced, so that one compilation serves any steps and any record."""

    begin: Any  # The step that the state is at.
    stops: Any  # Increasing steps. The last is where the call ends.
    due: Any  # At so many of the first stops, metrics are taken.


class Parts(NamedTuple):
    enter: Part  # (*state) -> working
    step: Part  # (seed, number, *working) -> working
    leave: Part  # (*working) -> state
    metrics: Part  # (*working) -> metrics

    def pruned(self) -> "Parts":
        return Parts(*(part._replace(jaxpr=programs.pruned(part.jaxpr)) for part in self))

    def advance(self, closure: Sequence[Array], seed: Array, state: Sequence[Array], schedule: Schedule) -> Leaves:
        """The state at the schedule's end, followed by each metric's `[stops, ...]` table."""
        begin, stops, due = schedule

        def take_step(number: Array, working: Leaves) -> Leaves:
            return self.step(closure, seed, number + 1, *working)

        def to_next_stop(row: Array, carry: tuple[Array, Leaves, Leaves]) -> tuple[Array, Leaves, Leaves]:
            step, working, tables = carry
            working = lax.fori_loop(step, stops[row], take_step, working)

            def note(tables: Leaves) -> Leaves:
                pairs = zip(tables, self.metrics(closure, *working), strict=True)
                return [lax.dynamic_update_index_in_dim(table, value, row, 0) for table, value in pairs]

            return stops[row], working, _if(row < due, note, tables)

        tables = [jnp.zeros((len(stops), *x.aval.shape), x.aval.dtype) for x in self.metrics.jaxpr.outvars]
        first = begin, self.enter(closure, *state), tables
        _, working, tables = lax.fori_loop(jnp.int32(0), jnp.minimum(due + 1, len(stops)), to_next_stop, first)
        return [*self.leave(closure, *working), *tables]


@on("fused", lambda condition, change, arrays: lax.cond(condition, change, lambda same: same, arrays))
def _if(condition: Array, change: Callable[[Leaves], Leaves], arrays: Leaves) -> Leaves:
    # A loop of no or one pass: XLA keeps its arrays in place, unlike a cond's.
    return lax.fori_loop(jnp.int32(0), condition.astype(jnp.int32), lambda _, arrays: change(arrays), arrays)


@dataclass(frozen=True)
class TracedRun:
    """`closure` stands for the arrays that the run's functions hold on to."""

    constants: list[Any]  # Those of `start`.
    start: Any  # (constants; *point, seed) -> (valid, *closure, *state)
    parts: Parts
    state: Any  # The shapes of the state's leaves, in its own structure.
    metrics: dict[str, jax.ShapeDtypeStruct]

    @property
    def jaxprs(self) -> list[Any]:
        return [self.start, *(part.jaxpr for part in self.parts)]

    @property
    def point(self) -> jax.ShapeDtypeStruct:
        *values, _ = (var.aval for var in self.start.invars)
        return jax.ShapeDtypeStruct((len(values),), values[0].dtype if values else np.float32)

    @cached_property
    def closure_size(self) -> int:
        return len(self.start.outvars) - 1 - len(jax.tree.leaves(self.state))

    @cached_property
    def digest(self) -> str:
        """Identifies what is computed, apart from the constants' values, also in another process."""
        return identity.text_digest(repr([*map(identity.digest, self.jaxprs), [part.held for part in self.parts]]))

    @cached_property
    def contents(self) -> tuple[str, ...]:
        """The digest, and those of the constants."""
        return self.digest, *map(identity.array_digest, self.constants)

    @cached_property
    def key(self) -> Any:
        """Equal for two runs only if they can share an executable."""
        return self.digest, *map(identity.cache_key, self.jaxprs)

    @cached_property
    def uses_seed(self) -> bool:
        at_start = programs.depends(self.start, [False] * self.point.size + [True])
        step = self.parts.step.jaxpr
        return any(at_start) or any(programs.depends(step, [True] + [False] * (len(step.invars) - 1)))

    def without_constants(self) -> "TracedRun":
        """With shapes in place of the constants, for a cache that outlives them."""
        shapes = [var.aval for var in self.start.constvars]
        return replace(self, constants=[jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in shapes])

    def first(self, constants: Sequence[Any], *point_and_seed: Array) -> Leaves:
        """The closure, followed by the first state."""
        return programs.evaluate(self.start, constants, *point_and_seed)[1:]

    @cached_property
    def held_constants(self) -> dict[int, int]:
        """The arrays of the closure that are constants as they stand, with their places among those."""
        places = {id(var): place for place, var in enumerate(self.start.constvars)}
        closure = self.start.outvars[1 : 1 + self.closure_size]
        return {number: places[id(var)] for number, var in enumerate(closure) if id(var) in places}

    def differs(self, points_differ: bool) -> list[bool]:
        """Which results of `first` may differ between runs."""
        return programs.depends(self.start, [points_differ] * self.point.size + [True])[1:]

    def state_differs(self, at_start: Sequence[bool]) -> list[bool]:
        """Which leaves of the state may come to differ between runs, given what `differs` at the start."""
        closure, state = at_start[: self.closure_size], list(at_start[self.closure_size :])

        def through(part: Part, marks: list[bool]) -> list[bool]:
            return programs.depends(part.jaxpr, marks, [closure[index] for index in part.held])

        def after_steps(state: list[bool]) -> list[bool]:
            entered = through(self.parts.enter, state)
            working = programs.spread(entered, lambda marks: through(self.parts.step, [True, False, *marks]))
            return through(self.parts.leave, working)

        return programs.spread(state, after_steps)


class Trace(NamedTuple):
    """What one call of a builder gave."""

    start: Any  # (*point, seed) -> (valid, ...). If the builder asked an open question, that mask comes second,
    run: TracedRun | None  # and there is no run.
    has_conditions: bool


def trace(make: Callable[..., Run], point: np.ndarray, answers: Sequence[np.ndarray]) -> Trace:
    """Trace `make(*point)` and the run that it returns, with these answers to its survey."""
    found: dict[str, Any] = {}

    def start(*inputs: Array) -> list[Any]:
        *point, seed = inputs
        with survey.opened(answers) as asked:
            found["survey"] = asked
            run = make(*point)
            asked.may_ask = False  # From here on values can depend on the seed, which the grid does not cover.
            state = run.first(_key(seed))
        valid = reduce(jnp.logical_and, asked.conditions, jnp.asarray(True))
        if asked.question is not None:
            return [valid, asked.question]
        closure, leaves, found["run"] = _traced_parts(run, seed, state)
        return [valid, *closure, *leaves]

    traced = jax.make_jaxpr(start)(*point, np.uint32(0))
    # Copied, since the builder may write to its NumPy arrays again for the next point.
    constants = [x if isinstance(x, Array) else jax.device_put(np.array(x)) for x in traced.consts]
    run = TracedRun(constants, traced.jaxpr, *found["run"]) if "run" in found else None
    return Trace(traced, run, bool(found["survey"].conditions))


def _traced_parts(run: Run, seed: Array, state: Any) -> tuple[list[Any], Leaves, tuple[Parts, Any, Any]]:
    closure: dict[int, Any] = {}
    leaves, as_state = _as_plain_arrays(state)
    as_working: Any = None

    def part(function: Callable[..., Any], *args: Any) -> tuple[Part, Any]:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        closure.update({id(array): array for array in traced.consts})
        places = {held: place for place, held in enumerate(closure)}
        return Part(traced.jaxpr, tuple(places[id(array)] for array in traced.consts)), shapes

    def enter(*leaves: Array) -> Leaves:
        nonlocal as_working
        arrays, as_working = _as_plain_arrays(run.enter(as_state(leaves)))
        return arrays

    def step(seed: Array, number: Array, *arrays: Array) -> Leaves:
        return _as_plain_arrays(run.step(_key(seed), number, as_working(arrays)))[0]

    entering, working = part(enter, *leaves)
    stepping, _ = part(step, seed, np.int32(1), *working)
    leaving, _ = part(lambda *arrays: _as_plain_arrays(run.leave(as_working(arrays)))[0], *working)
    measuring, metrics = part(lambda *arrays: run.measure(run.leave(as_working(arrays))), *working)
    shapes = jax.tree.unflatten(jax.tree.structure(state), [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves])
    return list(closure.values()), leaves, (Parts(entering, stepping, leaving, measuring), shapes, metrics)


def _key(seed: Array) -> Array:
    """The key that `jax.random.key(seed)` gives."""
    return jax.random.wrap_key_data(jnp.stack([jnp.zeros_like(seed), seed]), impl="threefry2x32")


def _as_plain_arrays(state: Any) -> tuple[Leaves, Callable[[Sequence[Array]], Any]]:
    """A state's leaves, with random keys as their raw words so that they can be saved; and the way back."""
    leaves, structure = jax.tree.flatten(state)
    kinds = [jax.random.key_impl(x) if programs.is_key(x.dtype) else None for x in leaves]

    def rebuild(arrays: Sequence[Array]) -> Any:
        pairs = zip(arrays, kinds, strict=True)
        return jax.tree.unflatten(
            structure, [jax.random.wrap_key_data(x, impl=kind) if kind else x for x, kind in pairs]
        )

    return [jax.random.key_data(x) if kind else x for x, kind in zip(leaves, kinds, strict=True)], rebuild
