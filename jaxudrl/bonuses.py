"""Exploration bonuses.

A bonus is any function from `Evidence` to an `[S, A]` array or a number. It is added to rewards
that have been mapped onto [0, 1]. Below, `n` is `Evidence.visits`, and every formula is
multiplied by `scale`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec

import jax.numpy as jnp
from jax import Array, lax

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl._ops.kernel import Kernel

__all__ = [
    "Evidence",
    "bernstein_freedman",
    "chernoff_hoeffding",
    "clipped",
    "clipped_theorem",
    "hoeffding",
    "rf_express",
    "rf_ucrl",
]


class DependsOnStep(Exception):
    """Tells the backup that a bonus has to be computed anew at every step."""


@dataclass(frozen=True)
class Evidence:
    """What a bonus may look at, at one step of the backup.

    Attributes:
        visits: `[S, A]` float counts, pooled over steps, and at least 1.
        horizon: H.
        n_states: S.
        n_actions: A.
        next_values: `[S]`, the optimistic values of the next step.
        next_visits: `[S]`, how often each state has been visited at the next step.
        variance: `[S, A]`, the variance of `next_values` under the estimated kernel.
        expect: a function from `[S]` values to their `[S, A]` mean under the estimated kernel.
    """

    visits: Array
    horizon: int
    _counts: Kernel
    _next: tuple[Array, Array] | None = None

    @property
    def n_states(self) -> int:
        return self.visits.shape[0]

    @property
    def n_actions(self) -> int:
        return self.visits.shape[1]

    @property
    def next_values(self) -> Array:
        return self._of_next_step()[0]

    @property
    def next_visits(self) -> Array:
        return self._of_next_step()[1].astype(self.visits.dtype)

    @property
    def variance(self) -> Array:
        centred = self.next_values - self.next_values.mean()  # Against cancellation.
        return jnp.maximum(self.expect(centred**2) - self.expect(centred) ** 2, 0)

    def expect(self, values: Array) -> Array:
        return self._counts.expect(jnp.asarray(values, self.visits.dtype)).T / self.visits

    def _of_next_step(self) -> tuple[Array, Array]:
        if self._next is None:
            raise DependsOnStep
        return self._next


Bonus = Callable[[Evidence], Array | float]
Settings = ParamSpec("Settings")


def _labelled(factory: Callable[Settings, Bonus]) -> Callable[Settings, Bonus]:
    """Name each bonus after the call that made it, which then labels it on a sweep's axis."""

    @wraps(factory)
    def make(*args: Settings.args, **kwargs: Settings.kwargs) -> Bonus:
        if args and isinstance(args[0], Evidence):
            raise ValueError(f"Call the factory to get a bonus: ju.bonuses.{factory.__name__}(...).")
        bonus = factory(*args, **kwargs)
        settings = [*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())]
        bonus.__name__ = f"{factory.__name__}({', '.join(settings)})"
        return bonus

    return make


def _sizes(seen: Evidence) -> tuple[float, float, float]:
    """S, A and H as floats, since their powers overflow an int32."""
    return float(seen.n_states), float(seen.n_actions), float(seen.horizon)


def _confidence(delta: Real) -> Array:
    """`ln(1 / delta)`."""
    return -jnp.log(checks.real("delta", delta, 0, 1, strict=True))


def _clip(lead: Array, gap: Real, horizon: float) -> Array:
    return jnp.where(lead > gap / horizon, lead, 0 * gap)  # An invalid traced gap is NaN, and must stay so.


def clip_log(seen: Evidence, episodes: int, delta: Real) -> Array:
    """The logarithm in UCB-Clip's theorem, `ln(2 H S² A K / delta)`."""
    S, A, H = _sizes(seen)
    return math.log(2 * H * S**2 * A * episodes) - jnp.log(delta)


@_labelled
def hoeffding(scale: Real = 1.0, log: Real = 1.0) -> Bonus:
    """`sqrt(H² log / n)`, the form in Wu, Braverman and Yang's slides."""
    factor = checks.real("scale", scale) * checks.real("log", log) ** 0.5
    return lambda seen: factor * seen.horizon / jnp.sqrt(seen.visits)


@_labelled
def chernoff_hoeffding(episodes: int, delta: Real = 0.1, scale: Real = 1.0) -> Bonus:
    """Azar et al.'s first bonus, `7 H L / sqrt(n)`, with `L = ln(5 S A K H / delta)` for K `episodes`."""
    episodes, confidence, scale = checks.whole("episodes", episodes), _confidence(delta), checks.real("scale", scale)

    def bonus(seen: Evidence) -> Array:
        S, A, H = _sizes(seen)
        return scale * 7 * H * (math.log(5 * S * A * episodes * H) + confidence) / jnp.sqrt(seen.visits)

    return bonus


@_labelled
def bernstein_freedman(episodes: int, delta: Real = 0.1, scale: Real = 1.0) -> Bonus:
    """Azar et al.'s second bonus, which uses the variance of the next values.

    `sqrt(8 L Var / n) + 14 H L / (3 n) + sqrt(8 E[min(100² H³ S² A L² / n', H²)] / n)`, where
    `n'` counts the visits to the next state at the next step, and L is as in `chernoff_hoeffding`.
    """
    episodes, confidence, scale = checks.whole("episodes", episodes), _confidence(delta), checks.real("scale", scale)

    def bonus(seen: Evidence) -> Array:
        (S, A, H), n = _sizes(seen), seen.visits
        log = math.log(5 * S * A * episodes * H) + confidence
        correction = seen.expect(jnp.minimum(1e4 * H**3 * S**2 * A * log**2 / jnp.maximum(seen.next_visits, 1), H**2))
        return scale * (jnp.sqrt(8 * log * seen.variance / n) + 14 * H * log / (3 * n) + jnp.sqrt(8 * correction / n))

    return bonus


@_labelled
def clipped(gap: Real, scale: Real = 1.0) -> Bonus:
    """UCB-Clip as its authors run it: `clip(sqrt(H² / n)) + (S + H) / n`.

    `clip(z)` is `z` if `z > gap / H`, and else zero.
    """
    gap, scale = checks.real("gap", gap), checks.real("scale", scale)

    def bonus(seen: Evidence) -> Array:
        S, _, H = _sizes(seen)
        return scale * (_clip(H / lax.sqrt(seen.visits), gap, H) + (S + H) / seen.visits)

    return bonus


@_labelled
def clipped_theorem(gap: Real, episodes: int, delta: Real = 0.1, scale: Real = 1.0) -> Bonus:
    """UCB-Clip with theorem-sized constants.

    `clip(sqrt(8 H² i / n)) + 120 (S + H) H³ i / n + 240 H⁶ S² i² / n²`, with
    `i = ln(2 H S² A K / delta)`. Where `i` stands is this library's own choice.
    """
    gap, episodes, scale = checks.real("gap", gap), checks.whole("episodes", episodes), checks.real("scale", scale)
    delta = checks.real("delta", delta, 0, 1, strict=True)

    def bonus(seen: Evidence) -> Array:
        S, _, H = _sizes(seen)
        share = clip_log(seen, episodes, delta) / seen.visits
        lower_orders = 120 * (S + H) * H**3 * share + 240 * (H**3 * S * share) ** 2
        return scale * (_clip(jnp.sqrt(8 * H**2 * share), gap, H) + lower_orders)

    return bonus


@_labelled
def rf_ucrl(delta: Real = 0.1, scale: Real = 1.0) -> Bonus:
    """`H sqrt(beta / n)`, with `beta = ln(2 S A H / delta) + (S - 1) ln(e (1 + n / (S - 1)))`."""
    confidence, scale = _confidence(delta), checks.real("scale", scale)

    def bonus(seen: Evidence) -> Array:
        (S, A, H), n = _sizes(seen), seen.visits
        beta = math.log(2 * S * A * H) + confidence + (S - 1) * (1 + jnp.log1p(n / max(S - 1, 1)))
        return scale * H * jnp.sqrt(beta / n)

    return bonus


@_labelled
def rf_express(delta: Real = 0.1, scale: Real = 1.0) -> Bonus:
    """`15 H² beta / n`, with `beta = ln(3 S A H / delta) + S ln(8 e (n + 1))`."""
    confidence, scale = _confidence(delta), checks.real("scale", scale)

    def bonus(seen: Evidence) -> Array:
        (S, A, H), n = _sizes(seen), seen.visits
        beta = math.log(3 * S * A * H) + confidence + S * (1 + jnp.log(8 * (n + 1)))
        return scale * 15 * H**2 * beta / n

    return bonus
