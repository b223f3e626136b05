"""Turning a builder into traced programs for one run."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxudrl._tracing import identity, programs, run
from jaxudrl._tracing.essence import essence
from jaxudrl._tracing.run import Run, Trace, TracedRun
from jaxudrl._tracing.target import Target, tracing_for
from jaxudrl.algorithm import Algorithm, as_run, require_algorithm, require_precision
from jaxudrl.results.states import state_name, storable
from jaxudrl.results.table import Variable

_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_one_builder_at_a_time = threading.RLock()  # A user's builder need not be safe to call from two threads.

Dims = dict[str, tuple[str, ...]]


class Settings(NamedTuple):
    """The caller's JAX settings, which another thread or machine does not have."""

    x64: bool
    partitionable: bool  # It changes what `jax.random` draws.

    @staticmethod
    def current() -> "Settings":
        return Settings(jax.enable_x64.value, jax.threefry_partitionable.value)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.x64 else np.float32)

    @contextmanager
    def applied(self) -> Iterator[None]:
        with jax.enable_x64(self.x64), jax.threefry_partitionable(self.partitionable):
            yield


class Recipe(NamedTuple):
    """All that is needed to trace a program, here or on another machine."""

    build: Callable[..., Algorithm]
    fixed: dict[str, Any]
    names: tuple[str, ...]
    steps: int
    settings: Settings
    target: Target
    backend: str  # What the user asked for.
    answers: tuple[np.ndarray, ...] = ()

    def algorithm(self, point: Sequence[Any]) -> Algorithm:
        return require_algorithm(self.build(**self.fixed, **dict(zip(self.names, point, strict=True))), self.steps)


class Program:
    """One run of a sweep, traced for the recipe's target, and on demand for others."""

    def __init__(self, recipe: Recipe, traced: TracedRun, dims: Dims) -> None:
        self.recipe, self.run, self.dims = recipe, traced, dims
        self._by_target = {recipe.target: traced}

    def traced_for(self, target: Target) -> TracedRun:
        with _one_builder_at_a_time:
            if target not in self._by_target:
                traced = trace(self.recipe._replace(target=target))[0].run
                assert traced is not None, "What a builder asks does not depend on the target."
                self._by_target[target] = traced
        return self._by_target[target]

    @property
    def metric_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        return self.run.metrics

    @cached_property
    def state_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        return {_named(path): shape for path, shape in jax.tree.leaves_with_path(self.run.state)}

    def variables(self, axes: Sequence[str]) -> dict[str, Variable]:
        """The metrics and the leaves of the state, for a sweep with these axes."""
        found = {}
        for name, array in self.metric_shapes.items():
            if not name.isidentifier() or name in (*axes, "seed", "step", "state", "reached"):
                raise ValueError(f"Rename the metric {name!r}: it must be an identifier, and no axis or coordinate.")
            dims = tuple(self.dims.get(name, _numbered(name, array.ndim)))
            if len(dims) != array.ndim or set(dims) & {*axes, "seed", "step", "reached"}:
                raise ValueError(
                    f"The metric {name!r} has {array.ndim} axes named {dims}. "
                    "Each needs a name that no axis of the sweep has."
                )
            found[name] = Variable(dims, array.shape, storable(array.dtype).name)
        # A part of the state can list the fields that may be filled up with zeros.
        nodes = jax.tree.leaves_with_path(self.run.state, lambda node: hasattr(type(node), "ragged"))
        ragged = {f"{_named(path)}.{field}" for path, node in nodes for field in getattr(type(node), "ragged", ())}
        for name, array in self.state_shapes.items():
            found[name] = Variable(_numbered(name, array.ndim), array.shape, storable(array.dtype).name, name in ragged)
        return found

    @property
    def float_types(self) -> set[str]:
        """Those of the state and the metrics. They need not be JAX's default."""
        return {x.dtype.name for x in (self.state_shapes | self.metric_shapes).values() if x.dtype.kind == "f"}

    @property
    def calls_python(self) -> bool:
        """Whether its results depend on a callback, into which no fingerprint can see."""
        names = (eqn.primitive.name for jaxpr in self.run.jaxprs for eqn in programs.equations(jaxpr))
        return not {"pure_callback", "io_callback"}.isdisjoint(names)

    def fingerprint(self) -> dict[str, Any]:
        """Identifies the experiment on any device and back end, in parts that can say what has changed."""
        found = identity.compile_once(("essence", self.run.contents), lambda: essence(self.traced_for("plain")))
        return {**found._asdict(), "dtype": ", ".join(sorted(self.float_types))}


def _numbered(name: str, ndim: int) -> tuple[str, ...]:
    return tuple(f"{name}_{axis}" for axis in range(ndim))


def _named(path: Sequence[Any]) -> str:
    return state_name([jax.tree_util.keystr((key,), simple=True) for key in path])


def trace(recipe: Recipe, adapt: Callable[[Run], Run] = lambda run: run) -> tuple[Trace, Dims]:
    """Call the builder once. Besides the trace, that gives the names of the metrics' axes."""
    dims: Dims = {}

    def make(*point: Array) -> Run:
        algorithm = recipe.algorithm(point)
        dims.update(algorithm.dims)
        return adapt(as_run(algorithm))

    try:
        with _one_builder_at_a_time, recipe.settings.applied(), tracing_for(recipe.target):
            traced = run.trace(make, np.zeros(len(recipe.names), recipe.settings.dtype), recipe.answers)
            require_precision(traced.start.consts)
            return traced, dims
    except _NEEDS_A_VALUE as error:
        axes = f" If it is that of {' or '.join(recipe.names)}, give that axis as a dict {{label: value}}."
        raise ValueError(
            "The builder or its algorithm needs a concrete value (for an `if`, a size or NumPy), but is traced. "
            f"Use jax.numpy, jnp.where and .at[...].set.{axes * bool(recipe.names)} "
            f"JAX said: {str(error).splitlines()[0]}"
        ) from error
