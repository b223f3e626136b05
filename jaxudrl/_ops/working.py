"""A step that keeps its state in a faster form than the one that users see and store."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jax import Array


@dataclass(frozen=True)
class WorkingStep:
    """An algorithm's `step` on the user's state. `run` and `sweep` convert once, around many steps."""

    enter: Callable[[Any], Any]  # From the user's state to the working one. It may depend on the target.
    step: Callable[[Array, Any], Any]
    leave: Callable[[Any], Any]  # The way back. Nothing may be lost.

    def __call__(self, key: Array, state: Any) -> Any:
        return self.leave(self.step(key, self.enter(state)))

    @staticmethod
    def of(step: Callable[[Array, Any], Any]) -> "WorkingStep":
        return step if isinstance(step, WorkingStep) else WorkingStep(lambda state: state, step, lambda state: state)
