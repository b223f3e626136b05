"""Choosing the back end for a batch of runs, and falling back on XLA."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxudrl._backends.batch import Batch, Layout
from jaxudrl._backends.xla import XlaBatch
from jaxudrl._tracing.run import TracedRun
from jaxudrl._tracing.target import Target


class Verdict(NamedTuple):
    backend: str  # "fused" or "xla".
    reason: str  # Why not the other.
    failed: bool = False  # Whether the fused kernel should have worked, which is worth a warning.


class Choice(NamedTuple):
    batch: Batch
    target: Target  # What the batch's run was traced for.
    verdict: Verdict


def target_for(platform: str, backend: str) -> Target:
    """What to trace for first."""
    if backend == "fused" and platform != "cuda":
        raise ValueError(f'backend="fused" needs an NVIDIA GPU, and this sweep would run on {platform}. Use "auto".')
    return "cpu" if platform == "cpu" else "plain"


def choose(
    traced_for: Callable[[Target], TracedRun], target: Target, backend: str, layout: Layout, device: Any, sample: Any
) -> Choice:
    return Choice(XlaBatch(traced_for(target), layout, device), target, Verdict("xla", "no NVIDIA GPU"))
