"""Turning a builder into traced programs for one run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from jaxudrl._ops.keys import as_key
from jaxudrl._tracing import programs, survey
from jaxudrl.algorithm import Algorithm, first_state, measure, next_state, require_algorithm
from jaxudrl.results.table import state_name

_NEEDS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class Recipe(NamedTuple):
    """All that is needed to trace a program, here or on another machine."""

    build: Callable[..., Algorithm]
    fixed: dict[str, Any]
    names: tuple[str, ...]
    steps: int
    x64: bool
    partitionable: bool  # JAX's setting of that name, which changes what `jax.random` draws.
    answers: tuple[np.ndarray, ...] = ()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.x64 else np.float32)

    @contextmanager
    def settings(self) -> Iterator[None]:
        """The caller's JAX settings, which another thread or machine does not have."""
        with jax.enable_x64(self.x64), jax.threefry_partitionable(self.partitionable):
            yield


@dataclass(frozen=True)
class Program:
    """One run of a sweep. `closure` stands for the arrays that the builder's functions hold on to."""

    recipe: Recipe
    constants: list[Any]  # Those of `start`.
    start: Any  # (*point, seed) -> (valid, *step's closure, *metrics' closure, *state)
    step: Any  # (closure; seed, step, *state) -> state
    metrics: Any  # (closure; *state) -> metrics
    state_shapes: dict[str, jax.ShapeDtypeStruct]
    metric_shapes: dict[str, jax.ShapeDtypeStruct]
    dims: dict[str, tuple[str, ...]]

    @cached_property
    def digest(self) -> str:
        """Identifies what is compiled: everything but the constants."""
        parts = "".join(programs.digest(part)[:16] for part in (self.start, self.step, self.metrics))
        return f"{parts}{self.recipe.partitionable:d}"

    @property
    def calls_python(self) -> bool:
        """Whether its results depend on a callback, into which no fingerprint can see."""
        names = (
            eqn.primitive.name for part in (self.start, self.step, self.metrics) for eqn in programs.equations(part)
        )
        return not {"pure_callback", "io_callback"}.isdisjoint(names)

    @cached_property
    def uses_seed(self) -> bool:
        state = [False] * len(self.state_shapes)
        at_start = programs.depends(self.start, [False] * len(self.recipe.names) + [True])
        return any(at_start) or any(programs.depends(self.step, [True, False, *state]))

    def fingerprint(self) -> dict[str, Any]:
        """Identifies the experiment, in parts that can say what has changed."""
        atoms: list[Any] = [
            x for part in (self.start, self.step, self.metrics) for e in programs.bare(part).eqns for x in e.invars
        ]
        return {
            "program": self.digest,
            "names": [*self.metric_shapes, *self.state_shapes],
            "numbers": [str(np.asarray(x.val, x.aval.dtype)[()]) for x in atoms if _is_scalar(x)],
            "arrays": [[list(np.shape(array)), programs.array_digest(array)] for array in self.constants],
        }


def _is_scalar(atom: Any) -> bool:
    return isinstance(atom, Literal) and not np.ndim(atom.val)


def trace(recipe: Recipe) -> tuple[Any, survey.Survey, Program | None]:
    """Call the builder once. If it asks an open question, `start` ends in that mask and there is no program."""
    found: dict[str, Any] = {}

    def start(*inputs: Array) -> list[Any]:
        *point, seed = inputs
        with survey.opened(recipe.answers) as asked:
            found["survey"] = asked
            algorithm = recipe.build(**recipe.fixed, **dict(zip(recipe.names, point, strict=True)))
            asked.may_ask = False  # From here on values can depend on the seed, which the grid does not cover.
            state = first_state(require_algorithm(algorithm, recipe.steps), _key(seed))
        valid = reduce(jnp.logical_and, asked.conditions, jnp.asarray(True))
        if asked.question is not None:
            return [valid, asked.question]
        leaves, rebuild = _as_plain_arrays(state)

        def take_step(seed: Array, number: Array, *leaves: Array) -> list[Array]:
            return _as_plain_arrays(next_state(algorithm, _key(seed), number, rebuild(leaves)))[0]

        def take_metrics(*leaves: Array) -> dict[str, Array]:
            return measure(algorithm, rebuild(leaves))

        step = jax.make_jaxpr(take_step)(seed, np.int32(1), *leaves)
        metrics, shapes = jax.make_jaxpr(take_metrics, return_shape=True)(*leaves)
        names = [state_name(path) for path, _ in jax.tree.leaves_with_path(state)]
        state_shapes = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in zip(names, leaves, strict=True)}
        found["parts"] = step, metrics, state_shapes, dict(sorted(shapes.items())), dict(algorithm.dims)
        return [valid, *step.consts, *metrics.consts, *leaves]

    try:
        with recipe.settings():
            traced = jax.make_jaxpr(start)(*np.zeros(len(recipe.names), recipe.dtype), np.uint32(0))
    except _NEEDS_A_VALUE as error:
        axes = f" If it is that of {' or '.join(recipe.names)}, give that axis as a dict {{label: value}}." * bool(
            recipe.names
        )
        raise ValueError(
            "The builder or its algorithm needs a concrete value (for an `if`, a size or NumPy), but is traced. "
            f"Use jax.numpy, jnp.where and .at[...].set.{axes} JAX said: {str(error).splitlines()[0]}"
        ) from error
    if "parts" not in found:
        return traced, found["survey"], None
    # Copied, since the builder may write to its NumPy arrays again for the next point.
    constants = [x if isinstance(x, Array) else np.array(x) for x in traced.consts]
    return traced, found["survey"], Program(recipe, constants, traced, *found["parts"])


def _key(seed: Array) -> Array:
    """The key that `jax.random.key(seed)` gives."""
    return as_key(jnp.stack([jnp.zeros_like(seed), seed]))


def _as_plain_arrays(state: Any) -> tuple[list[Array], Callable[[Sequence[Array]], Any]]:
    """A state's leaves, with random keys as their raw words so that they can be saved; and the way back."""
    leaves, structure = jax.tree.flatten(state)
    kinds = [jax.random.key_impl(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else None for x in leaves]

    def rebuild(arrays: Sequence[Array]) -> Any:
        pairs = zip(arrays, kinds, strict=True)
        return jax.tree.unflatten(
            structure, [jax.random.wrap_key_data(x, impl=kind) if kind else x for x, kind in pairs]
        )

    return [jax.random.key_data(x) if kind else x for x, kind in zip(leaves, kinds, strict=True)], rebuild
