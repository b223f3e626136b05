"""Dynamic programming on an `MDP`: optimal values, policy evaluation, occupancy and gaps.

A policy is either integer actions, `[S]` or `[H, S]`, or float probabilities, `[S, A]` or
`[H, S, A]`. Index 0 of H is the first step.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops import bellman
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
    """Backward induction: `Q_h = r_h + P V_{h+1}` and `V_h = max_a Q_h`.

    Returns `values` `[H + 1, S]`, `q` `[H, S, A]` and `policy` `[H, S]`, the first optimal action.
    """
    values, q, gap = _optimal(mdp)
    return Solution(*_as_evaluation(values, q), policy=gap.argmin(1))


def evaluate(mdp: MDP, policy: Table) -> Evaluation:
    """The exact `values` `[H + 1, S]` and `q` `[H, S, A]` of a policy."""
    rules = _policy_table(mdp, policy).swapaxes(1, 2)
    kernel, reward = Kernel.of(mdp.transition), bellman.by_step(mdp.reward)
    return _as_evaluation(*bellman.backward(kernel, jnp.zeros_like(mdp.initial), mdp.horizon, reward, rules))


def occupancy(mdp: MDP, policy: Table) -> Array:
    """The probability `[H, S, A]` that a policy takes each action in each state at each step."""
    rules = _policy_table(mdp, policy)
    return bellman.forward(Kernel.of(mdp.transition), _entering(mdp), rules.swapaxes(1, 2))[..., None] * rules


def reachable(mdp: MDP) -> Array:
    """Whether some policy can be in each state at each step, `[H, S]`."""
    return bellman.reachable(Kernel.of(require_mdp(mdp).transition), _entering(mdp))


def gaps(mdp: MDP) -> Array:
    """`V* - Q*` as `[H, S, A]`. Differences within the dtype's rounding are exactly zero."""
    return _optimal(mdp)[2].swapaxes(1, 2)


def min_gap(mdp: MDP, reachable_only: bool = False) -> Array:
    """The smallest non-zero gap over all steps and states, or the reachable ones; inf if none."""
    gap = gaps(mdp)
    counted = (gap != 0) & reachable(mdp)[..., None] if reachable_only else gap != 0
    return jnp.where(counted, gap, jnp.inf).min()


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


def _optimal(mdp: MDP) -> tuple[Array, Array, Array]:
    return bellman.optimal(Kernel.of(require_mdp(mdp).transition), bellman.by_step(mdp.reward), mdp.horizon)


def _as_evaluation(values: Array, q: Array) -> Evaluation:
    return Evaluation(jnp.pad(values, ((0, 1), (0, 0))), q.swapaxes(1, 2))


def _entering(mdp: MDP) -> Array:
    return jnp.pad(mdp.initial[None], ((0, mdp.horizon - 1), (0, 0)))
