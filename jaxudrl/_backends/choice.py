"""Choosing the back end for a batch of runs, and falling back on XLA."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxudrl._backends.batch import Batch, Layout
from jaxudrl._backends.cuda import cards
from jaxudrl._backends.cuda.fused import FusedBatch
from jaxudrl._backends.cuda.ir import Unsupported
from jaxudrl._backends.cuda.trial import Sample, Trial
from jaxudrl._backends.machine import is_out_of_memory
from jaxudrl._backends.xla import XlaBatch
from jaxudrl._tracing import programs
from jaxudrl._tracing.run import TracedRun
from jaxudrl._tracing.target import Target

_LARGE_PRODUCT = 2**22  # Multiply-adds of one run. The fused kernel does not tile them, and XLA's libraries do.
_LARGE_ARRAY = 2**16  # Elements. From here on, one operation of one run can fill the card and pay for its launch.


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
    return "cpu" if platform == "cpu" else "fused" if platform == "cuda" and backend != "xla" else "plain"


@dataclass(frozen=True)
class Request:
    """Runs that need a back end. `backend` is the user's wish, and `target` what `target_for` made of it."""

    traced_for: Callable[[Target], TracedRun]
    target: Target
    backend: str
    layout: Layout
    device: Any

    def choose(self, sample: Sample) -> Choice:
        if self.target != "fused":
            return self._xla("asked for" if self.backend == "xla" else "the fused kernel needs an NVIDIA GPU")
        try:
            trial = Trial(self.traced_for("plain"), self.layout, sample)
            batch = self._fused()
            if trial.is_passed_by(batch, self.traced_for("fused")):
                reason = "asked for" if self.backend == "fused" else "XLA would launch a kernel for each operation"
                return Choice(batch, "fused", Verdict("fused", reason))
        except Unsupported as obstacle:
            return self._xla(str(obstacle))
        except Exception as error:  # Whatever goes wrong here, XLA may still do the work.
            if is_out_of_memory(error):
                raise
            return self.after_failure(error)
        return self._xla("the fused kernel disagreed with XLA in a trial", failed=True)

    def after_failure(self, error: Exception) -> Choice:
        return self._xla(f"the fused kernel failed ({type(error).__name__}: {' '.join(str(error).split())})", True)

    def _fused(self) -> FusedBatch:
        run, limits, free = self.traced_for("fused"), cards.Card(self.device).limits, self.backend == "auto"
        if limits.capability < cards.OLDEST:
            raise Unsupported(f"the fused kernel needs compute capability {cards.OLDEST / 10}")
        if free and programs.largest_product(run.parts.step.jaxpr) >= _LARGE_PRODUCT:
            raise Unsupported("XLA is faster at large matrix products")
        batch = FusedBatch(run, self.layout, self.device)
        if free and batch.steps.kernel.width >= _LARGE_ARRAY and 2 * self.layout.width < limits.processors:
            raise Unsupported("so few runs of such large arrays would leave most of the card idle")
        return batch

    def _xla(self, reason: str, failed: bool = False) -> Choice:
        if self.backend == "fused":
            raise ValueError(f'backend="fused" cannot run this sweep: {reason}. Use backend="auto".')
        target: Target = "plain" if self.target == "fused" else self.target
        return Choice(
            XlaBatch(self.traced_for(target), self.layout, self.device), target, Verdict("xla", reason, failed)
        )
