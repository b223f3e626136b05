"""Turning a builder into traced programs for one run, and checking it over the whole grid."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from jaxudrl import programs, survey
from jaxudrl.algorithm import Algorithm, first_state, measure, next_state, require_algorithm
from jaxudrl.keys import as_key
from jaxudrl.sweeps.grid import Slab

_SURVEY_BYTES = 2**25  # Of the largest array, when many points are checked at once.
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
    answers: tuple[np.ndarray, ...] = ()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.x64 else np.float32)


@dataclass(frozen=True)
class Program:
    """One run of a sweep. `closure` stands for the arrays that the builder's functions hold on to."""

    recipe: Recipe
    start: Any  # (*point, seed) -> (valid, *step's closure, *metrics' closure, *state)
    step: Any  # (closure; seed, step, *state) -> state
    metrics: Any  # (closure; *state) -> metrics
    state_shapes: dict[str, jax.ShapeDtypeStruct]
    metric_shapes: dict[str, jax.ShapeDtypeStruct]
    dims: dict[str, tuple[str, ...]]

    @cached_property
    def digest(self) -> str:
        """Identifies what is compiled: everything but the constants."""
        return "".join(programs.digest(part)[:16] for part in (self.start, self.step, self.metrics))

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
            "numbers": [str(x.val.item() if hasattr(x.val, "item") else x.val) for x in atoms if _is_scalar(x)],
            "arrays": [[list(np.shape(array)), programs.array_digest(array)] for array in self.start.consts],
        }


def _is_scalar(atom: Any) -> bool:
    return isinstance(atom, Literal) and not np.ndim(atom.val)


def require_builder(build: Any, names: Sequence[str]) -> None:
    """Check that `build` can be called with these axes."""
    if not callable(build):
        raise ValueError("build must be a function that returns an Algorithm, such as lambda: ju.eudrl.exact(task).")
    try:
        inspect.signature(build).bind(**dict.fromkeys(names))
    except TypeError as error:
        raise ValueError(f"The axes {list(names)} do not fit the builder{inspect.signature(build)}: {error}.") from None


def prepare(build: Callable[..., Algorithm], slab: Slab, steps: int, locate: Callable[[int], str]) -> Program:
    """Trace the builder, and refuse the sweep if any point of the slab is invalid."""
    recipe = Recipe(build, slab.fixed, slab.names, steps, bool(jax.enable_x64.value))
    while True:
        try:
            start, asked, program = _trace(recipe)
        except ValueError as error:
            raise (ValueError(f"At {locate(slab.cells[0])}: {error}") if slab.fixed else error) from None
        if not (asked.conditions or program is None):
            return program
        valid, answer = _over_grid(start, slab.points.astype(recipe.dtype), program is None)
        if not valid.all():
            point = int(valid.argmin())
            raise _explained(recipe, slab.points[point], locate(slab.cells[point]))
        if program is not None:
            return program
        recipe = recipe._replace(answers=(*recipe.answers, answer))


def retrace(recipe: Recipe) -> Program | None:
    """The program of a recipe whose questions have all been answered."""
    return _trace(recipe)[2]


def _trace(recipe: Recipe) -> tuple[Any, survey.Survey, Program | None]:
    """Call the builder once. If it asks an open question, `start` ends in that mask and there is no program."""
    found: dict[str, Any] = {}

    def start(*inputs: Array) -> list[Any]:
        *point, seed = inputs
        with survey.opened(recipe.answers) as found["survey"]:
            algorithm = recipe.build(**recipe.fixed, **dict(zip(recipe.names, point, strict=True)))
            state = first_state(require_algorithm(algorithm, recipe.steps), _key(seed))
        valid = reduce(jnp.logical_and, found["survey"].conditions, jnp.asarray(True))
        if found["survey"].question is not None:
            return [valid, found["survey"].question]

        leaves, rebuild = _as_plain_arrays(state)
        step = jax.make_jaxpr(
            lambda seed, number, *leaves: _as_plain_arrays(next_state(algorithm, _key(seed), number, rebuild(leaves)))[
                0
            ]
        )(seed, np.int32(1), *leaves)
        metrics, shapes = jax.make_jaxpr(lambda *leaves: measure(algorithm, rebuild(leaves)), return_shape=True)(
            *leaves
        )
        paths = (jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in jax.tree.leaves_with_path(state))
        state_shapes = {path: jax.ShapeDtypeStruct(x.shape, x.dtype) for path, x in zip(paths, leaves, strict=True)}
        found["parts"] = step, metrics, state_shapes, dict(sorted(shapes.items())), dict(algorithm.dims)
        return [valid, *step.consts, *metrics.consts, *leaves]

    try:
        traced = jax.make_jaxpr(start)(*np.zeros(len(recipe.names), recipe.dtype), np.uint32(0))
    except _NEEDS_A_VALUE as error:
        raise ValueError(
            "The builder needs a concrete value (for an `if`, a size or NumPy), but sweep traces it, with "
            f"its float axes {list(recipe.names)} hidden. Use jax.numpy, or give the axis as a dict "
            f"{{label: value}}, which compiles once per value. JAX said: {str(error).splitlines()[0]}"
        ) from error
    return traced, found["survey"], Program(recipe, traced, *found["parts"]) if "parts" in found else None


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


def _over_grid(start: Any, points: np.ndarray, has_question: bool) -> tuple[np.ndarray, Any]:
    """Whether each point is valid, and where the question's mask is true at any point."""
    key = programs.digest(start)
    largest = programs.compile_once(("largest", key), partial(programs.largest_array, start))
    width = 1 << (max(min(len(points) * 2 - 1, _SURVEY_BYTES // largest, 2**14), 1).bit_length() - 1)

    def evaluate(consts: list[Any], block: Array) -> tuple[Array, Array | bool]:
        valid, *rest = jax.vmap(lambda point: jax.core.eval_jaxpr(start.jaxpr, consts, *point, np.uint32(0))[:2])(block)
        return valid, has_question and rest[0].any(0)

    compiled = programs.compile_once(("survey", key), lambda: jax.jit(evaluate))
    valid, answer = [], np.False_
    for first in range(0, len(points), width):
        block = points[np.minimum(np.arange(first, first + width), len(points) - 1)]
        verdicts, mask = jax.device_get(compiled(start.consts, block))
        valid.append(verdicts)
        answer = answer | mask
    return np.concatenate(valid)[: len(points)], answer


def _explained(recipe: Recipe, point: np.ndarray, place: str) -> ValueError:
    """Build the invalid point from concrete values, for the check that fails to say why."""
    values = [float(str(value)) for value in point]
    try:
        recipe.build(**recipe.fixed, **dict(zip(recipe.names, values, strict=True))).init(jax.random.key(0))
    except (ValueError, ArithmeticError) as error:
        return ValueError(f"At {place}: {error}")
    return ValueError(
        f"At {place}: an argument is invalid in {recipe.dtype}, or the builder gives another problem "
        "each time it is called. Keep it free of unseeded randomness."
    )
