"""What an algorithm is, and the loop that runs one."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._backends.cpu import compiler
from jaxudrl._ops.keys import as_key, fold_in
from jaxudrl._ops.working import WorkingStep
from jaxudrl._tracing.run import Run

MAX_STEPS = checks.MAX_COUNT - 1
_WIDE = ("float64", "int64", "uint64", "complex128")

State = Any
Metrics = dict[str, Array]


@dataclass(frozen=True)
class Algorithm:
    """Three pure functions for one run. Batching is the business of `sweep` or `jax.vmap`.

    Args:
        init: `key -> state`, where the state is any pytree of arrays.
        step: `(key, state) -> state`, with the same structure, shapes and dtypes.
        metrics: `state -> {name: array}`. It runs only at recorded steps.
        max_steps: longer runs are refused, for instance because a counter would overflow.
        dims: names for the axes of metrics that are not scalars.
    """

    init: Callable[[Array], State]
    step: Callable[[Array, State], State]
    metrics: Callable[[State], Metrics]
    max_steps: int = MAX_STEPS
    dims: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    _built_in_x64: bool = field(default_factory=lambda: jax.enable_x64.value, kw_only=True, repr=False, compare=False)


def as_run(algorithm: Algorithm) -> Run:
    """The run that both `run` and `sweep` carry out. A step's randomness depends on the key and its number alone."""
    working = WorkingStep.of(algorithm.step)

    def first(key: Array) -> State:
        with _without_global_randomness("init"):
            return _as_arrays(algorithm.init(fold_in(key, 0)))

    def step(key: Array, number: Array, state: State) -> State:
        with _without_global_randomness("step"):
            return _alike(state, _as_arrays(working.step(fold_in(key, number), state)))

    def measure(state: State) -> Metrics:
        with _without_global_randomness("metrics"):
            return _checked_metrics(algorithm.metrics(state))

    return Run(first, lambda state: _as_arrays(working.enter(state)), step, working.leave, measure)


@contextmanager
def _without_global_randomness(name: str) -> Iterator[None]:
    def position() -> bytes:
        return pickle.dumps(np.random.get_state(legacy=False))

    before = position()
    yield
    if position() != before:
        raise ValueError(
            f"{name} draws from NumPy's global generator. It is traced once, so every seed and step would get "
            "the same numbers. Draw from the key, with jax.random."
        )


def _alike(state: State, after: State) -> State:
    structures: list[Any] = [jax.tree.structure(after), jax.tree.structure(state)]
    if structures[0] != structures[1]:
        raise ValueError(
            f"step returned {structures[0]} for a state {structures[1]}. "
            "It takes (key, state) and returns only the new state."
        )
    for (path, old), new in zip(jax.tree.leaves_with_path(state), jax.tree.leaves(after), strict=True):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise ValueError(
                f"step turns state{jax.tree_util.keystr(path)} from {old.dtype}{list(old.shape)} into "
                f"{new.dtype}{list(new.shape)}. Give it that shape and dtype in init."
            )
    return after


def _checked_metrics(metrics: Any) -> Metrics:
    if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
        raise ValueError(f'metrics must return a dict such as {{"error": ...}}, not a {type(metrics).__name__}.')
    return {name: jnp.asarray(value) for name, value in metrics.items()}


def require_algorithm(value: Any, steps: int) -> Algorithm:
    """Return `value` if it is an algorithm that can take so many steps."""
    if not isinstance(value, Algorithm):
        raise ValueError(f"Expected an Algorithm, such as ju.eudrl.exact(task), not a {type(value).__name__}.")
    if steps > value.max_steps:
        raise ValueError(
            f"steps is {steps:,}, but this algorithm's counters or history would overflow after "
            f"{value.max_steps:,}. Lower steps."
        )
    if value._built_in_x64 and not jax.enable_x64.value:
        with jax.enable_x64(True):  # Outside, tracing it could fail in any way.
            held = jax.make_jaxpr(lambda key: _loop(as_run(value), key, 1, np.zeros(1, int)))(jax.random.key(0)).consts
        require_precision(held)
    return value


def require_precision(held: Sequence[Any]) -> None:
    """Refuse JAX arrays of 64 bits while JAX has those switched off."""
    for array in held:
        if isinstance(array, Array) and array.dtype.name in _WIDE and not jax.enable_x64.value:
            raise ValueError(
                f"This algorithm holds {array.dtype} arrays, which JAX has switched off here. Run or sweep it inside "
                "`with jax.enable_x64(True):`, or build it outside that block."
            )


def checked_record(record: Sequence[int] | np.ndarray, steps: int) -> np.ndarray:
    """The steps to record, as increasing int32 numbers."""
    if checks.is_traced(record):
        raise ValueError("record cannot be traced: pass a list or a NumPy array.")
    numbers = checks.numbers("record", record)
    if numbers.ndim != 1 or not numbers.size:
        raise ValueError(f"record must list at least one step, such as [{steps}], not {record!r}.")
    return np.unique(checks.indices("record", numbers, steps + 1, "the steps of this run"))


def run(algorithm: Algorithm, key: Array, steps: int, record: Sequence[int] | None = None) -> tuple[State, Metrics]:
    """Run one algorithm once. It works under `jax.jit`, `jax.vmap` and `jax.grad`.

    Args:
        algorithm: what to run.
        key: `jax.random.key(seed)` gives the run that `sweep` has at that seed.
        steps: the number of iterations or episodes.
        record: the steps at which metrics are taken; step 0 is the initial state. They come
            back in increasing order, each once. Default: every step.

    Returns:
        The final state, and `{name: [recorded steps, ...]}`.
    """
    steps = checks.whole("steps", steps, 0, MAX_STEPS)
    require_algorithm(algorithm, steps)
    if record is None:
        checks.size("Each metric, with every step recorded (pass record),", (steps + 1,))
    recorded = np.arange(steps + 1, dtype=np.int32) if record is None else checked_record(record, steps)
    return compiler.call(lambda key: _loop(as_run(algorithm), key, steps, recorded), as_key(key))


def _loop(run: Run, key: Array, steps: int, recorded: np.ndarray) -> tuple[State, Metrics]:
    # One scan of fixed length, since a loop with traced bounds has no reverse-mode gradient.
    state = run.first(key)
    first = run.measure(state)
    due = jnp.asarray(np.pad(recorded, (0, 1), constant_values=-1), jnp.int32)
    # A step that is not due writes to the next free row, and is overwritten. Hence one spare row.
    table = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(due), *x.shape)), first)

    def advance(carry: tuple[Array, Array, State, Metrics], _: None) -> tuple[Any, None]:
        step, row, state, table = carry
        state = run.step(key, step, state)
        is_due = due[row] == step
        metrics = lax.cond(is_due, lambda: run.measure(run.leave(state)), lambda: first)
        table = jax.tree.map(lambda rows, x: lax.dynamic_update_index_in_dim(rows, x, row, 0), table, metrics)
        return (step + 1, row + is_due, state, table), None

    start = (jnp.int32(1), jnp.int32(recorded[0] == 0), run.enter(state), table)
    _, _, state, table = lax.scan(advance, start, length=steps)[0]
    return run.leave(state), {name: rows[:-1] for name, rows in table.items()}


def _as_arrays(state: State) -> State:
    """Python scalars and weakly typed arrays get a fixed dtype, which a loop needs."""

    def fixed(leaf: Any) -> Array:
        array = jnp.asarray(leaf)
        return lax.convert_element_type(array, array.dtype) if jax.typeof(array).weak_type else array

    return jax.tree.map(fixed, state)
