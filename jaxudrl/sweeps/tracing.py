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
from jaxudrl._tracing.run import Run, Trace, TracedRun
from jaxudrl._tracing.target import Target, tracing_for
from jaxudrl.algorithm import Algorithm, as_run, require_algorithm
from jaxudrl.results.table import state_name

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

    @property
    def ragged(self) -> set[str]:
        """The leaves that their part of the state allows to be filled up with zeros."""
        nodes = jax.tree.leaves_with_path(self.run.state, lambda node: hasattr(type(node), "ragged"))
        return {f"{_named(path)}.{field}" for path, node in nodes for field in getattr(type(node), "ragged", ())}

    @property
    def calls_python(self) -> bool:
        """Whether its results depend on a callback, into which no fingerprint can see."""
        names = (eqn.primitive.name for jaxpr in self.run.jaxprs for eqn in programs.equations(jaxpr))
        return not {"pure_callback", "io_callback"}.isdisjoint(names)

    def fingerprint(self) -> dict[str, Any]:
        """Identifies the experiment on any device and back end, in parts that can say what has changed."""
        plain = self.traced_for("plain")
        return {
            "program": plain.digest,
            "names": [*self.metric_shapes, *self.state_shapes],
            "numbers": [number for jaxpr in plain.jaxprs for number in identity.scalars(jaxpr)],
            "arrays": [[list(np.shape(array)), identity.array_digest(array)] for array in plain.constants],
        }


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
            return run.trace(make, np.zeros(len(recipe.names), recipe.settings.dtype), recipe.answers), dims
    except _NEEDS_A_VALUE as error:
        axes = f" If it is that of {' or '.join(recipe.names)}, give that axis as a dict {{label: value}}."
        raise ValueError(
            "The builder or its algorithm needs a concrete value (for an `if`, a size or NumPy), but is traced. "
            f"Use jax.numpy, jnp.where and .at[...].set.{axes * bool(recipe.names)} "
            f"JAX said: {str(error).splitlines()[0]}"
        ) from error
