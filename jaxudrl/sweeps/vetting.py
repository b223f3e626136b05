"""Checking a builder at every point of the grid, before any run starts."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxudrl._backends.surveying import over_grid
from jaxudrl._tracing import identity
from jaxudrl._tracing.run import Run, TracedRun
from jaxudrl.sweeps.grid import Slab
from jaxudrl.sweeps.tracing import Program, Recipe, trace

_UNSEEDED = (
    "Keep it free of unseeded randomness: make a seeded generator inside the builder, and draw from the key, "
    "with jax.random, in init and step."
)


def require_builder(build: Any, names: Sequence[str]) -> None:
    """Check that `build` can be called with these axes."""
    if not callable(build):
        raise ValueError("build must be a function that returns an Algorithm, such as lambda: ju.eudrl.exact(task).")
    try:
        inspect.signature(build).bind(**dict.fromkeys(names))
    except TypeError as error:
        raise ValueError(f"The axes {list(names)} do not fit the builder{inspect.signature(build)}: {error}.") from None


def prepare(recipe: Recipe, slab: Slab, locate: Callable[[int], str], vetted: bool = False) -> Program:
    """Trace the builder, and refuse the sweep if any point of the slab is invalid. Stored points are `vetted`."""
    while True:
        try:
            (start, run, has_conditions), dims = trace(recipe)
        except ValueError as error:
            raise (ValueError(f"At {locate(slab.cells[0])}: {error}") if slab.fixed else error) from None
        if (has_conditions and not vetted) or run is None:
            valid, answer = over_grid(start, slab.points.astype(recipe.settings.dtype), run is None)
            if not valid.all():
                point = int(valid.argmin())
                raise _explained(recipe, slab.points[point], locate(slab.cells[point]))
        if run is not None:
            _require_repeatable(recipe, run)
            return Program(recipe, run, dims)
        recipe = recipe._replace(answers=(*recipe.answers, answer))


def _require_repeatable(recipe: Recipe, run: TracedRun) -> None:
    """Refuse a builder or an algorithm that computes something else when it is called again."""

    def second_call(function: Any) -> Callable[..., Any]:
        return lambda *args: (jax.eval_shape(lambda *args: function(*args), *args), function(*args))[1]

    def check() -> None:
        again, _ = trace(recipe, lambda run: Run(*map(second_call, run)))
        if again.run is None or again.run.contents != run.contents:
            raise ValueError(f"The builder, or its algorithm, gives other numbers each time it is called. {_UNSEEDED}")

    identity.compile_once(("repeatable", run.contents), check)


def _explained(recipe: Recipe, point: np.ndarray, place: str) -> ValueError:
    """Build the invalid point from concrete values, for the check that fails to say why."""
    try:
        recipe.algorithm([float(str(value)) for value in point]).init(jax.random.key(0))
    except (ValueError, ArithmeticError) as error:
        return ValueError(f"At {place}: {error}")
    return ValueError(
        f"At {place}: an argument is invalid in {recipe.settings.dtype}, or the builder gives another problem "
        f"each time it is called. {_UNSEEDED}"
    )
