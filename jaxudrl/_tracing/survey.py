"""Facts about traced values that hold over a whole grid of parameters.

Inside a trace a kernel's entries are hidden, so it can be neither validated nor found to be
sparse. Whoever traces a builder can open a `Survey`, which collects these questions, and answer
them by evaluating the builder over the grid. Without a survey they go unanswered.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax import Array
from jax.extend.core import get_opaque_trace_state

from jaxudrl._checks import is_traced, listener


@dataclass
class Survey:
    """What one trace of a builder was told, and what it asked."""

    trace: Any
    answers: Sequence[np.ndarray]
    asked: list[Array] = field(default_factory=list)
    conditions: list[Array] = field(default_factory=list)
    question: Array | None = None  # The first mask for which there was no answer.
    may_ask: bool = True


class _Unanswered(BaseException):
    """Ends the trace early. Not an `Exception`, so that a builder's own handlers let it pass."""


_current: ContextVar[Survey | None] = ContextVar("survey", default=None)


@contextmanager
def opened(answers: Sequence[np.ndarray]) -> Iterator[Survey]:
    """Survey the current trace. The block ends at the first question that `answers` leaves open."""
    survey = Survey(get_opaque_trace_state(), answers)
    tokens = _current.set(survey), listener.set(require)
    try:
        yield survey
    except _Unanswered:
        pass
    finally:
        _current.reset(tokens[0])
        listener.reset(tokens[1])


def _open_survey() -> Survey | None:
    # Values of an inner trace (the user's own jit, grad or scan) cannot leave it.
    survey = _current.get()
    return survey if survey and survey.trace == get_opaque_trace_state() else None


def require(condition: Array) -> None:
    """Demand that a traced condition holds at every point of the grid."""
    if survey := _open_survey():
        survey.conditions.append(condition.all() if condition.ndim else condition)


def support(array: Any) -> np.ndarray | None:
    """Where `array` is non-zero at some point of the grid, or None if that cannot be known."""
    if not is_traced(array):
        return np.asarray(array) != 0
    survey = _open_survey()
    if survey is None:
        return None
    for asked, answer in zip(survey.asked, survey.answers, strict=False):
        if asked is array:
            return answer
    if not survey.may_ask:
        return None
    if len(survey.asked) == len(survey.answers):
        survey.question = array != 0
        raise _Unanswered
    answer = survey.answers[len(survey.asked)]
    survey.asked.append(array)
    # Fails only if the builder gave another array when the answer was worked out.
    require(answer | (array == 0))
    return answer


def span(array: Any, axes: int = 1) -> range:
    """The flat indices into the first `axes` axes outside which `array` is known to be zero."""
    mask, count = support(array), math.prod(array.shape[:axes])
    used = np.arange(count) if mask is None else np.flatnonzero(mask.reshape(count, -1).any(1))
    return range(used[0], used[-1] + 1)
