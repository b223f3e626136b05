"""Dynamic programming on an `MDP`: optimal values, policy evaluation, occupancy and gaps.

A policy is either integer actions, `[S]` or `[H, S]`, or float probabilities, `[S, A]` or
`[H, S, A]`. Index 0 of H is the first step.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops import bellman, exact
from jaxudrl._ops.kernel import Kernel
from jaxudrl.mdp import MDP, Table, require_mdp

__all__ = ["evaluate", "gaps", "min_gap", "occupancy", "reachable", "solve"]


class Solution(NamedTuple):
    """The optimal values of an MDP and a policy that earns them."""

    values: Array  # [H + 1, S]; the last row is zero.
    q: Array  # [H, S, A]
    policy: Array  # [H, S]: the first optimal action.


class Evaluation(NamedTuple):
    """The values of a given policy."""

    values: Array  # [H + 1, S]; the last row is zero.
    q: Array  # [H, S, A]


def solve(mdp: MDP) -> Solution:
    """Backward induction: `Q_h = r_h + P V_{h+1}` and `V_h = max_a Q_h`, from `V_{H+1} = 0`.

    The recursion runs in twice the MDP's precision, so the policy is optimal even where a large
    penalty, an offset or a long horizon makes two actions' `q` round to the same number.

    Returns:
        `values` `[H + 1, S]`, `q` `[H, S, A]` and `policy` `[H, S]`, the first optimal action.

    Example:
        ```python
        values, q, policy = ju.dp.solve(ju.envs.river_swim())
        print(values[0, 0], policy[0])
        ```
    """
    q, gap = _optimal(mdp)
    valid, policy = checks.validity(mdp), gap.argmin(1)
    values, q = checks.voided(_as_evaluation(q.max(1), q), valid)
    return Solution(values, q, policy if valid is True else jnp.where(valid, policy, -1))


def evaluate(mdp: MDP, policy: Table) -> Evaluation:
    """The exact values of a policy: `Q_h = r_h + P V_{h+1}`, and `V_h` is the policy's mean of `Q_h`.

    Args:
        mdp: the problem.
        policy: integer actions, `[S]` or `[H, S]`, or float probabilities, `[S, A]` or `[H, S, A]`.

    Returns:
        `values` `[H + 1, S]` and `q` `[H, S, A]`.

    Example:
        ```python
        print(ju.dp.evaluate(ju.envs.river_swim(), np.zeros(6, int)).values[0, 0])  # 0.1
        ```
    """
    rules = _policy_table(mdp, policy)
    found = exact.evaluate(Kernel.of(mdp.transition), bellman.by_step(mdp.reward), rules.swapaxes(1, 2))
    return checks.voided(_as_evaluation(*found), _validity(mdp, policy, rules))


def occupancy(mdp: MDP, policy: Table) -> Array:
    """The probability `[H, S, A]` that a policy takes each action in each state at each step.

    Args:
        mdp: the problem.
        policy: as in `evaluate`.

    Example:
        ```python
        print(ju.dp.occupancy(ju.envs.chain(3, horizon=2), np.full((3, 2), 0.5))[1])
        ```
    """
    rules = _policy_table(mdp, policy)
    states = exact.occupancy(Kernel.of(mdp.transition), mdp.initial, rules.swapaxes(1, 2))
    return checks.voided(states[..., None] * rules, _validity(mdp, policy, rules))


def reachable(mdp: MDP) -> Array:
    """Whether some policy can be in each state at each step, `[H, S]`.

    Example:
        ```python
        print(ju.dp.reachable(ju.envs.chain(4, horizon=3)).sum(1))  # [1 2 3]
        ```
    """
    return bellman.reachable(Kernel.of(require_mdp(mdp).transition), _entering(mdp))


def gaps(mdp: MDP) -> Array:
    """`V* - Q*` as `[H, S, A]`. A difference that only rounding explains is exactly zero.

    Example:
        ```python
        print(ju.dp.gaps(ju.MDP(np.ones((1, 3, 1)), horizon=20, reward=[[0.5, 1.0, -1e6]]))[0])
        ```
    """
    return checks.voided(_optimal(mdp).gaps.swapaxes(1, 2), checks.validity(mdp))


def min_gap(mdp: MDP, reachable_only: bool = False) -> Array:
    """The smallest non-zero `V* - Q*`, which is the gap in Wu, Braverman and Yang's slides; inf if there is none.

    Args:
        mdp: the problem.
        reachable_only: whether to leave out the steps and states that no policy reaches.

    Example:
        ```python
        print(ju.dp.min_gap(ju.envs.ucb_clip_instance(0.4)))  # 0.4
        ```
    """
    reachable_only, gap = checks.flag("reachable_only", reachable_only), gaps(mdp)
    counted = (gap != 0) & reachable(mdp)[..., None] if reachable_only else gap != 0
    return checks.voided(jnp.where(counted, gap, jnp.inf).min(), checks.validity(mdp))


def _policy_table(mdp: MDP, policy: Table) -> Array:
    """Any form of policy as validated `[H, S, A]` probabilities."""
    H, S, A = require_mdp(mdp).horizon, mdp.n_states, mdp.n_actions
    table = checks.numbers("policy", policy)
    if table.dtype.kind in "iu":
        checks.shape("policy, as integer actions,", table, S=(S,), HS=(H, S))
        table = checks.indices("policy", table, A, "actions")[..., None] == jnp.arange(A)
    else:
        checks.shape("policy, as float probabilities,", table, SA=(S, A), HSA=(H, S, A))
        table = checks.distributions("policy", table, mdp.dtype)
    return jnp.broadcast_to(table, (H, S, A)).astype(mdp.dtype)


def _validity(mdp: MDP, policy: Table, rules: Array) -> Any:
    """A traced action that is out of range has left a row of zeros, and a traced probability NaN."""
    return checks.validity(mdp) & ((rules.sum(-1) > 0).all() if checks.is_traced(policy) else True)


def _optimal(mdp: MDP) -> exact.Optimum:
    return exact.optimal(Kernel.of(require_mdp(mdp).transition), bellman.by_step(mdp.reward), mdp.horizon)


def _as_evaluation(values: Array, q: Array) -> Evaluation:
    return Evaluation(jnp.pad(values, ((0, 1), (0, 0))), q.swapaxes(1, 2))


def _entering(mdp: MDP) -> Array:
    return jnp.pad(mdp.initial[None], ((0, mdp.horizon - 1), (0, 0)))
