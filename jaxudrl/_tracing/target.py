"""What a program is being traced for. Tuned operations ask, and take the form that suits it."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, TypeVar, cast

import jax

Target = Literal["cpu", "plain", "fused"]
Function = TypeVar("Function", bound=Callable[..., Any])

# JAX's own caches are keyed on it, so a jitted operation is traced once for each target.
tracing_for = jax.make_user_context(None)


def target() -> Target:
    """XLA on a CPU; XLA elsewhere, which gets the plain definitions; or the fused CUDA kernel."""
    return tracing_for.value or ("cpu" if jax.default_backend() == "cpu" else "plain")


def on(where: Target, tuned: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorate an operation's plain definition with a form that computes the same, faster, on one target."""

    def decorate(plain: Function) -> Function:
        @wraps(plain)
        def operation(*args: Any, **kwargs: Any) -> Any:
            return (tuned if target() == where else plain)(*args, **kwargs)

        return cast(Function, operation)

    return decorate
