"""Checking a builder at every point of the grid, before any run starts."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxudrl._tracing import programs
from jaxudrl.algorithm import Algorithm
from jaxudrl.sweeps.grid import Slab
from jaxudrl.sweeps.tracing import Program, Recipe, trace

_SURVEY_BYTES = 2**25  # Of the largest array, when many points are checked at once.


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
    recipe = Recipe(build, slab.fixed, slab.names, steps, jax.enable_x64.value, jax.threefry_partitionable.value)
    while True:
        try:
            start, asked, program = trace(recipe)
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
