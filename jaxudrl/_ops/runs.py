"""Work on the final states of many runs, as one compiled program."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jaxudrl._backends.cpu import compiler


def for_each_run(prepare: Callable[[], Callable[[Any], Any]], runs: Any, batch: tuple[int, ...]) -> Any:
    """Apply the function that `prepare` returns over the leading axes `batch`, one run at a time to bound memory."""

    def compute() -> Any:
        function = prepare()
        if not batch:
            return function(runs)
        results = lax.map(function, jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(batch) :]), runs))
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), results)

    return compiler.call(compute)
