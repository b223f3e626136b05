"""How accurate eUDRL stays near a deterministic kernel: the two bounds of Štrupl et al.'s follow-up work."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl.commands import CommandExtension, require_task
from jaxudrl.mdp import MDP, Table


class Bound(NamedTuple):
    """A floor under the accuracy in the limit, or why there is none."""

    value: float | None
    reason: str | None = None


class Stability(NamedTuple):
    """What is known of eUDRL on a kernel near a deterministic one, P0."""

    delta: float  # The largest L1 distance between a row of the kernel and that of P0.
    mu: float  # The least positive probability of a first (h, g, s).
    covering: Bound  # If every critical (h, g, s) can come first.
    unique: Bound  # If each of them has one optimal action.
    roots: tuple[float, float] | None  # Of the second bound's equation.
    critical: np.ndarray  # [H, G, S]
    optimal: np.ndarray  # [H, G, S, A]: P0's optimal actions.

    def accuracy(self, policy: Table) -> Array:
        """The quantity that is bounded: a policy's least probability on P0's optimal actions, over the critical set."""
        return jnp.where(self.critical, (jnp.asarray(policy) * self.optimal).sum(-1), 1).min((-3, -2, -1))

    def __repr__(self) -> str:
        return f"Stability(delta={self.delta:.6g}, mu={self.mu:.6g}, covering={self.covering}, unique={self.unique})"


def check_stability(task: CommandExtension, policy: Table | None = None) -> Stability:
    """Two floors under the accuracy that exact eUDRL keeps in the limit, or for each the reason that it does not apply.

    P0 is the nearest deterministic kernel. The critical `(h, g, s)` are those that the uniform policy visits
    under P0 and that have `V* > 0` there. The accuracy is the least probability, over them, on P0's optimal
    actions. The floors hold for its limit inferior, with all segments, the built-in update and `epsilon = 0`.

    `covering` needs every critical triple to come first with some probability. It is `1 - gamma_H`, where

        B = H delta / 2        c = 2 mu / (H (H + 1))        beta_1 = max(delta, B)
        gamma_h = B / ((1 - beta_h) c)        beta_{h+1} = beta_h + delta + 2 gamma_h

    `unique` needs one optimal action for each, and a first accuracy above the lower root in (0, 1) of

        x^(2H - 1) (1 - x) = delta H² (H + 1) / (4 mu (1 - delta / 2)^(2H))

    It is the upper root. Both follow the code of Štrupl et al., struplm/eUDRL-GCSL-ODT-Convergence-public;
    that they bound the limit inferior is read from its plots.

    Args:
        task: the command extension. It cannot be traced.
        policy: the first policy, `[H, G, S, A]`. Default: uniform.

    Returns:
        The bounds `covering` and `unique`, each with a `value` or a `reason`; `delta`, `mu` and the `roots`;
        the masks `critical` and `optimal`; and the method `accuracy(policy)`.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.95))
        found = ju.eudrl.check_stability(task)
        assert np.allclose([found.covering.value, found.unique.value], [0.888889, 0.873091])
        state, _ = ju.run(ju.eudrl.exact(task), jax.random.key(0), steps=10)
        assert np.isclose(found.accuracy(state.policy), 0.95)
        ```
    """
    if checks.is_traced((require_task(task), policy)):
        raise ValueError("check_stability needs the task's numbers: call it outside jit and outside a sweep's builder.")
    mdp, first = task.mdp, np.asarray(task.uniform_policy() if policy is None else task.checked_policy(policy))
    kernel = np.asarray(mdp.transition, np.float64)
    sure = np.arange(mdp.n_states) == kernel.argmax(-1)[..., None]
    # Twice what a row leaves to the other states, which keeps its digits where 1 - max would not.
    delta = float(2 * np.where(sure, 0, kernel).sum(-1).max())
    nearest = MDP(sure.astype(mdp.dtype), mdp.horizon, initial=mdp.initial, available=mdp.available)
    ideal = CommandExtension(nearest, task.goal_map, task.commands)
    critical, optimal = np.asarray(ideal.reachable() & (ideal.values() > 0)), np.asarray(ideal.optimal_policy() > 0)
    start = np.asarray(task.commands, np.float64) * np.asarray(mdp.initial, np.float64)
    mu = float(start[start > 0].min())

    def where(mask: np.ndarray) -> str:
        h, g, s = np.argwhere(mask)[0]
        return f"(h, g, s) = ({h + 1}, {g}, {s})"

    roots, accuracy = _roots(delta, mu, mdp.horizon), np.where(critical, (first * optimal).sum(-1), 1).min()
    exists = True if mdp.available is None else mdp.available
    if mdp.transition.ndim == 4 or not critical.any():
        covering = unique = Bound(
            None, "The kernel depends on the step." if critical.any() else "P0 fulfils no command."
        )
        return Stability(delta, mu, covering, unique, roots, critical, optimal)

    if (late := critical & (start == 0)).any():
        covering = Bound(None, f"The critical {where(late)} never comes first.")
    elif (never := ((first == 0) & exists).any(-1) & critical).any():
        covering = Bound(None, f"The first policy rules out an action at {where(never)}.")
    else:
        covering = _covering(delta, mu, mdp.horizon)

    if (tied := critical & (optimal.sum(-1) > 1)).any():
        unique = Bound(None, f"The critical {where(tied)} has several optimal actions.")
    elif roots is None:
        unique = Bound(None, f"delta = {delta:.3g} is too large: the equation has no two roots.")
    elif accuracy <= roots[0]:
        unique = Bound(None, f"The first accuracy, {accuracy:.3g}, is not above the lower root, {roots[0]:.3g}.")
    else:
        unique = Bound(roots[1])
    return Stability(delta, mu, covering, unique, roots, critical, optimal)


def _covering(delta: float, mu: float, H: int) -> Bound:
    B, c = H * delta / 2, 2 * mu / (H * (H + 1))
    beta, gamma = max(delta, B), 0.0
    for h in range(1, H + 1):
        if beta >= 1 or (gamma := B / ((1 - beta) * c)) >= 1:
            return Bound(None, f"delta = {delta:.3g} is too large: {'beta' if beta >= 1 else 'gamma'}_{h} reaches 1.")
        beta += delta + 2 * gamma
    return Bound(1 - gamma)


def _roots(delta: float, mu: float, H: int) -> tuple[float, float] | None:
    from scipy.optimize import brentq

    kept, peak = 4 * mu * (1 - delta / 2) ** (2 * H), 1 - 1 / (2 * H)

    def excess(x: float) -> float:
        return kept * x ** (2 * H - 1) * (1 - x) - delta * H**2 * (H + 1)

    if excess(peak) <= 0:
        return None
    return brentq(excess, 0, peak, xtol=1e-15, maxiter=500), brentq(excess, peak, 1, xtol=1e-15, maxiter=500)
