"""Dynamic programming on an `MDP`: optimal values, policy evaluation, occupancy and gaps.

A policy is either integer actions, `[S]` or `[H, S]`, or float probabilities, `[S, A]` or
`[H, S, A]`. Index 0 of H is the first step. A policy's rows in terminal states may hold anything, and one
that takes an unavailable action is refused. The values of step h are discounted to that step.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops import bellman, exact
from jaxudrl._ops.discounts import Discount
from jaxudrl._ops.kernel import Kernel
from jaxudrl._ops.wide import only
from jaxudrl.mdp import FEATURES, MDP, Table, require_mdp

__all__ = ["evaluate", "gaps", "min_gap", "occupancy", "reachable", "solve"]


class Solution(NamedTuple):
    """The optimal values of an MDP and a policy that earns them."""

    values: Array  # [H + 1, S]; the last row is zero.
    q: Array  # [H, S, A]; -inf for an unavailable action.
    policy: Array  # [H, S]: an optimal action.


class Evaluation(NamedTuple):
    """The values of a given policy."""

    values: Array  # [H + 1, S]; the last row is zero.
    q: Array  # [H, S, A]; -inf for an unavailable action.


def solve(mdp: MDP, *, ties: str = "first") -> Solution:
    """Backward induction: `Q_h = r_h + discount P V_{h+1}` and `V_h = max_a Q_h`, from `V_{H+1} = 0`.

    The recursion runs in twice the MDP's precision, so the policy is optimal even where a large
    penalty, an offset or a long horizon makes two actions' `q` round to the same number.

    Args:
        mdp: the problem.
        ties: which optimal action to take: the `"first"`, or the one that earns its value `"soonest"`,
            as a slightly stronger discount would. That one does not dawdle on the way to a goal.

    Returns:
        `values` `[H + 1, S]`, `q` `[H, S, A]`, which is -inf for an unavailable action, and `policy` `[H, S]`.

    Example:
        ```python
        values, q, policy = ju.dp.solve(ju.envs.river_swim())
        print(values[0, 0], policy[0])
        ```
    """
    ties, (kernel, reward, discount) = checks.choice("ties", ties, ("first", "soonest")), _model(mdp)
    q, gap = exact.optimal(kernel, reward, mdp.horizon, discount, _allowed(mdp))
    valid, policy = (
        checks.validity(mdp),
        gap.argmin(1) if ties == "first" else exact.soonest(kernel, reward, gap, discount),
    )
    values, q = checks.voided(_as_evaluation(q.max(1), q), valid)
    return Solution(values, q, policy if valid is True else jnp.where(valid, policy, -1))


def evaluate(mdp: MDP, policy: Table) -> Evaluation:
    """The exact values of a policy: `Q_h = r_h + discount P V_{h+1}`, and `V_h` is the policy's mean of it.

    Args:
        mdp: the problem.
        policy: integer actions, `[S]` or `[H, S]`, or float probabilities, `[S, A]` or `[H, S, A]`.

    Returns:
        `values` `[H + 1, S]` and `q` `[H, S, A]`, which is -inf for an unavailable action.

    Example:
        ```python
        print(ju.dp.evaluate(ju.envs.river_swim(), np.zeros(6, int)).values[0, 0])  # 0.1
        ```
    """
    (rules, valid), (kernel, reward, discount) = _policy_table(mdp, policy), _model(mdp)
    values, q = exact.evaluate(kernel, reward, rules.swapaxes(1, 2), discount)
    return checks.voided(_as_evaluation(values, only(_allowed(mdp), q)), valid)


def occupancy(mdp: MDP, policy: Table) -> Array:
    """The probability `[H, S, A]` that a policy takes each action in each state at each step, undiscounted.

    Args:
        mdp: the problem.
        policy: as in `evaluate`.

    Example:
        ```python
        print(ju.dp.occupancy(ju.envs.chain(3, horizon=2), np.full((3, 2), 0.5))[1])
        ```
    """
    rules, valid = _policy_table(mdp, policy)
    states = exact.occupancy(Kernel.of(mdp.transition), mdp.initial, rules.swapaxes(1, 2))
    return checks.voided(states[..., None] * rules, valid)


def reachable(mdp: MDP) -> Array:
    """Whether some policy can be in each state at each step, `[H, S]`.

    Example:
        ```python
        print(ju.dp.reachable(ju.envs.chain(4, horizon=3)).sum(1))  # [1 2 3]
        ```
    """
    return bellman.reachable(Kernel.of(require_mdp(mdp, FEATURES).transition), _entering(mdp))


def gaps(mdp: MDP) -> Array:
    """`V* - Q*` as `[H, S, A]`. A difference that only rounding explains is exactly zero.

    An unavailable action's gap is infinite.

    Example:
        ```python
        print(ju.dp.gaps(ju.MDP(np.ones((1, 3, 1)), horizon=20, reward=[[0.5, 1.0, -1e6]]))[0])
        ```
    """
    kernel, reward, discount = _model(mdp)
    found = exact.optimal(kernel, reward, mdp.horizon, discount, _allowed(mdp)).gaps
    return checks.voided(found.swapaxes(1, 2), checks.validity(mdp))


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


def checked_policy(mdp: MDP, policy: Table) -> tuple[Array, Any]:
    """Any form of policy as `[H, S]` actions or `[H, S, A]` probabilities, and whether a traced one is valid."""
    H, S, A = require_mdp(mdp, FEATURES).horizon, mdp.n_states, mdp.n_actions
    table = checks.numbers("policy", policy)
    xp, available = checks.namespace(table), np.ones((S, A), bool) if mdp.available is None else mdp.available
    first, rule = available.argmax(1), "that action is not available in that state"

    if table.dtype.kind in "iu":
        checks.shape("policy, as integer actions,", table, S=(S,), HS=(H, S))
        possible = (table >= 0) & (table < A)
        if mdp.available is not None:
            possible &= xp.asarray(available)[np.arange(S), xp.where(possible, table, 0)]
        if mdp.terminal is not None:
            table, possible = xp.where(mdp.terminal & ~possible, first, table), possible | mdp.terminal
        actions = checks.entries("policy", checks.indices("policy", table, A, "actions"), possible, rule)
        return jnp.broadcast_to(actions, (H, S)), possible.all() if checks.is_traced(table) else True

    checks.shape("policy, as float probabilities,", table, SA=(S, A), HSA=(H, S, A))
    if mdp.terminal is not None:
        usable = xp.where(available, table >= 0, table == 0)
        total = xp.where(usable, table, 0).sum(-1)
        usable = usable.all(-1) & (abs(total - 1) <= checks.sum_tolerance((table > 0).sum(-1)))
        table = xp.where((mdp.terminal & ~usable)[..., None], first[:, None] == np.arange(A), table)
    if mdp.available is not None:
        table = checks.entries("policy", table * 1.0, available | ~(table > 0), rule)
    table = checks.distributions("policy", table, mdp.dtype)
    return jnp.broadcast_to(table, (H, S, A)), checks.validity(table)


def _policy_table(mdp: MDP, policy: Table) -> tuple[Array, Any]:
    """Any form of policy as `[H, S, A]` probabilities, and whether it and the MDP are valid."""
    table, valid = checked_policy(mdp, policy)
    table = table if table.ndim == 3 else table[..., None] == jnp.arange(mdp.n_actions)
    return table.astype(mdp.dtype), checks.validity(mdp) & valid


def _model(mdp: MDP) -> tuple[Kernel, Array, Discount | None]:
    discount = Discount.of(require_mdp(mdp, FEATURES).discount, mdp.horizon, mdp.dtype)
    return Kernel.of(mdp.transition), bellman.by_step(mdp.reward), discount


def _allowed(mdp: MDP) -> Array | None:
    return None if mdp.available is None else bellman.by_step(jnp.asarray(mdp.available))


def _as_evaluation(values: Array, q: Array) -> Evaluation:
    return Evaluation(jnp.pad(values, ((0, 1), (0, 0))), q.swapaxes(1, 2))


def _entering(mdp: MDP) -> Array:
    return jnp.pad(mdp.initial[None], ((0, mdp.horizon - 1), (0, 0)))
