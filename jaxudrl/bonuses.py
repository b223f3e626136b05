"""Exploration bonuses.

A bonus is any function from `Evidence` to an `[S, A]` array or a number. It is added to rewards
that have been mapped onto [0, 1]. Below, `n` is `Evidence.visits`, and every formula is
multiplied by `scale`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._checks import Real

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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Evidence:
    """What a bonus may look at, at one step of the backup. It is a pytree, so a bonus may be jitted.

    A bonus that reads none of `next_values`, `variance` and `next_visits` is computed once per
    episode, not once per step, unless the counts are per step.

    Attributes:
        visits: `[S, A]` float counts, at least 1: this step's, if the learner counts per step.
        horizon: H.
        next_values: `[S]`, the optimistic values of the next step, times the discount.
        next_visits: `[S]`, how often each state has been visited at the next step.

    Example:
        ```python
        seen = ju.bonuses.Evidence(visits=np.full((3, 2), 100.0), horizon=5)
        print(ju.bonuses.hoeffding()(seen))  # 0.5 everywhere
        ```
    """

    visits: Array
    horizon: int = field(metadata={"static": True})
    next_values: Any = None
    next_visits: Any = None
    _expect: Any = field(default=None, repr=False)

    @property
    def n_states(self) -> int:
        """S."""
        return self.visits.shape[0]

    @property
    def n_actions(self) -> int:
        """A."""
        return self.visits.shape[1]

    @property
    def variance(self) -> Array:
        """`[S, A]`, the variance of `next_values` under the estimated kernel."""
        self._require_kernel()
        centred = self.next_values - self.next_values.mean()  # Against cancellation.
        return jnp.maximum(self.expect(centred**2) - self.expect(centred) ** 2, 0)

    def expect(self, values: Array) -> Array:
        """The `[S, A]` mean of `[S]` values under the estimated kernel."""
        self._require_kernel()
        values = jnp.asarray(values, self.visits.dtype)
        checks.shape("The argument of expect", values, S=(self.n_states,))
        return self._expect(values)

    def _require_kernel(self) -> None:
        if self._expect is None:
            raise ValueError("This Evidence has no estimated kernel. Only that which an explorer passes has one.")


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
    """`sqrt(H² log / n)`, the form in Wu, Braverman and Yang's slides.

    Args:
        scale: multiplies the bonus.
        log: the logarithmic factor.

    Example:
        ```python
        seen = ju.bonuses.Evidence(visits=np.array([[1.0, 100.0], [1e4, 1e6]]), horizon=5)
        print(ju.bonuses.hoeffding(scale=0.1)(seen))
        ```
    """
    factor = checks.real("scale", scale) * checks.real("log", log) ** 0.5
    return lambda seen: factor * seen.horizon / jnp.sqrt(seen.visits)


@_labelled
def chernoff_hoeffding(episodes: int, delta: Real = 0.1, scale: Real = 1.0) -> Bonus:
    """The first bonus of Azar et al. (2017), `7 H L / sqrt(n)`, with `L = ln(5 S A K H / delta)`.

    Args:
        episodes: K, the number that will be run.
        delta: the failure probability.
        scale: multiplies the bonus.

    Example:
        ```python
        seen = ju.bonuses.Evidence(visits=np.array([[1.0, 100.0], [1e4, 1e6]]), horizon=5)
        print(ju.bonuses.chernoff_hoeffding(episodes=1000)(seen))
        ```
    """
    episodes, confidence, scale = checks.whole("episodes", episodes), _confidence(delta), checks.real("scale", scale)

    def bonus(seen: Evidence) -> Array:
        S, A, H = _sizes(seen)
        return scale * 7 * H * (math.log(5 * S * A * episodes * H) + confidence) / jnp.sqrt(seen.visits)

    return bonus


@_labelled
def bernstein_freedman(episodes: int, delta: Real = 0.1, scale: Real = 1.0) -> Bonus:
    """The second bonus of Azar et al. (2017), which uses the variance of the next values.

        sqrt(8 L Var / n) + 14 H L / (3 n) + sqrt(8 E[min(100² H³ S² A L² / n', H²)] / n)

    `n'` counts the visits to the next state at the next step, and `L = ln(5 S A K H / delta)`.

    Args:
        episodes: K, the number that will be run.
        delta: the failure probability.
        scale: multiplies the bonus.

    Example:
        ```python
        learner = ju.explore.ucbvi(ju.envs.chain(4, 5, slip=0.1), ju.bonuses.bernstein_freedman(200, scale=0.001))
        print(ju.run(learner, jax.random.key(0), steps=200)[1]["regret"][-1])
        ```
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
    """UCB-Clip as Wu, Braverman and Yang run it: `clip(sqrt(H² / n)) + (S + H) / n`.

    `clip(z)` is `z` if `z > gap / H`, and else zero.

    Args:
        gap: a lower bound on the gap, for rewards on [0, 1].
        scale: multiplies the bonus.

    Example:
        ```python
        seen = ju.bonuses.Evidence(visits=np.array([[1.0, 100.0], [1e4, 1e6]]), horizon=5)
        print(ju.bonuses.clipped(gap=0.4)(seen))
        ```
    """
    gap, scale = checks.real("gap", gap), checks.real("scale", scale)

    def bonus(seen: Evidence) -> Array:
        S, _, H = _sizes(seen)
        return scale * (_clip(H / jnp.sqrt(seen.visits), gap, H) + (S + H) / seen.visits)

    return bonus


@_labelled
def clipped_theorem(gap: Real, episodes: int, delta: Real = 0.1, scale: Real = 1.0) -> Bonus:
    """UCB-Clip with constants of the size of Wu, Braverman and Yang's theorem.

        clip(sqrt(8 H² i / n)) + 120 (S + H) H³ i / n + 240 H⁶ S² i² / n²

    `i = ln(2 H S² A K / delta)`. Where `i` stands is this library's own choice.

    Args:
        gap: a lower bound on the gap, for rewards on [0, 1].
        episodes: K, the number that will be run.
        delta: the failure probability.
        scale: multiplies the bonus.

    Example:
        ```python
        seen = ju.bonuses.Evidence(visits=np.array([[1.0, 100.0], [1e4, 1e6]]), horizon=5)
        print(ju.bonuses.clipped_theorem(gap=0.4, episodes=1000)(seen))
        ```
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
    """The bonus of RF-UCRL (Kaufmann et al. 2021) at the first step, `H sqrt(beta / n)`.

    `beta = ln(2 S A H / delta) + (S - 1) ln(e (1 + n / (S - 1)))`. At later steps `ju.explore.rf_ucrl`
    has the number of steps left in place of the factor H.

    Args:
        delta: the failure probability.
        scale: multiplies the bonus.

    Example:
        ```python
        seen = ju.bonuses.Evidence(visits=np.array([[1.0, 100.0], [1e4, 1e6]]), horizon=5)
        print(ju.bonuses.rf_ucrl()(seen))
        ```
    """
    confidence, scale = _confidence(delta), checks.real("scale", scale)

    def bonus(seen: Evidence) -> Array:
        (S, A, H), n = _sizes(seen), seen.visits
        beta = math.log(2 * S * A * H) + confidence + (S - 1) * (1 + jnp.log1p(n / max(S - 1, 1)))
        return scale * H * jnp.sqrt(beta / n)

    return bonus


@_labelled
def rf_express(delta: Real = 0.1, scale: Real = 1.0) -> Bonus:
    """The bonus of RF-Express (Ménard et al. 2021), `15 H² beta / n`.

    `beta = ln(3 S A H / delta) + S ln(8 e (n + 1))`.

    Args:
        delta: the failure probability.
        scale: multiplies the bonus.

    Example:
        ```python
        seen = ju.bonuses.Evidence(visits=np.array([[1.0, 100.0], [1e4, 1e6]]), horizon=5)
        print(ju.bonuses.rf_express()(seen))
        ```
    """
    confidence, scale = _confidence(delta), checks.real("scale", scale)

    def bonus(seen: Evidence) -> Array:
        (S, A, H), n = _sizes(seen), seen.visits
        beta = math.log(3 * S * A * H) + confidence + S * (1 + jnp.log(8 * (n + 1)))
        return scale * 15 * H**2 * beta / n

    return bonus
