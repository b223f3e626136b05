"""The objects of Štrupl et al. (2022) as functions: Appendix B, equations 3.1 and 3.2, Lemma 4.1."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import ratio
from jaxudrl.commands import CommandExtension, model_of, numbered, only_available, require_task
from jaxudrl.eudrl.returns import Task
from jaxudrl.eudrl.update import GOALS, action_shares, goal_shares
from jaxudrl.eudrl.weights import segment_weights
from jaxudrl.mdp import Table


def segment_distribution(task: Task, policy: Table, segments: str = "all") -> Array:
    """The joint distribution `[H, G, S, A]` of a segment's length, last goal, first state and action.

    It is `W / sum of W`, a marginal of the segment distribution of Štrupl et al. (2022, Appendix B).

    Args:
        task: the command extension.
        policy: `[H, G, S, A]`, the policy that plays.
        segments: as in `exact`.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.chain(3, horizon=2))
        by_length = ju.eudrl.segment_distribution(task, task.uniform_policy()).sum((1, 2, 3))
        assert np.allclose(by_length, [2 / 3, 1 / 3])  # Two steps hold two short segments and a long one.
        ```
    """
    weights = segment_weights(task, policy, segments)
    return checks.voided(ratio(weights, weights.sum()), checks.validity(weights))


def segment_probability(
    task: CommandExtension, policy: Table, command: tuple[int, int], states: Table, actions: Table
) -> Array:
    """The probability of one segment among all segments (Štrupl et al. 2022, Appendix B).

        visits(h, g, s_0) * (product over i of policy(a_i | s_i, h - i, g) * P(s_{i+1} | s_i, a_i)) / c

    where `c` is the expected number of segments in a trajectory.

    Args:
        task: the command extension.
        policy: `[H, G, S, A]`, the policy that plays.
        command: `(h, g)`, the command in force at the segment's start.
        states: the segment's states, one more than its actions.
        actions: its actions, at most `h` of them.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        chance = ju.eudrl.segment_probability(task, task.uniform_policy(), (1, 0), states=[0, 1], actions=[1])
        assert np.isclose(chance, 0.5 * 0.5 * 0.6)  # The goal, the action and the move.
        ```
    """
    H, G, S, A = require_task(task).policy_shape
    h, g = checks.whole("h", command[0], 1, H), checks.whole("g", command[1], 0, G - 1)
    s, a = checks.indices("states", states, S, "states"), checks.indices("actions", actions, A, "actions")
    length = checks.whole("The number of actions", a.size, 1, h)
    checks.shape("states, one more than the actions,", s, T=(length + 1,))
    visits, table = task.visits(policy), task.checked_policy(policy)
    left, kernel = h - np.arange(length), task.mdp.transition
    path = table[left - 1, g, s[:-1], a] * kernel[(H - left, s[:-1], a, s[1:])[-kernel.ndim :]]
    # A visit with h steps left starts h segments.
    in_all = (visits.sum((1, 2)) * jnp.arange(1, H + 1)).sum()
    return checks.voided(visits[h - 1, g, s[0]] * path.prod() / in_all, numbered(states, S) & numbered(actions, A))


def average_policy(task: Task, policy: Table, segments: str = "all") -> Array:
    """The average policy `[H, S, A]` of Štrupl et al. (2022, equation 3.2). Uniform where no segment starts.

        pi_A(a | s, h) = P(first action a | first state s, length h)

    Args:
        task: the command extension.
        policy: `[H, G, S, A]`, the policy that plays.
        segments: as in `exact`.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        average = ju.eudrl.average_policy(task, task.optimal_policy())
        assert np.allclose(average[0, 0], 0.5)  # Each goal has its own action, and the average forgets which.
        ```
    """
    return action_shares(segment_weights(task, policy, segments).sum(GOALS), task.mdp.available)


def average_q(task: Task, policy: Table, segments: str = "all") -> Array:
    """The average Q `[H, G, S, A]` of Štrupl et al. (2022, equation 3.1). Zero where no segment starts.

        Q_A(s, h, a; g) = P(last goal g | first action a, first state s, length h)

    Args:
        task: the command extension.
        policy: `[H, G, S, A]`, the policy that plays.
        segments: as in `exact`.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        policy = task.uniform_policy()
        product = ju.eudrl.average_q(task, policy) * ju.eudrl.average_policy(task, policy)[:, None]
        assert np.allclose(product[0, 0, 0] / product[0, 0, 0].sum(), [0.6, 0.4])  # The next policy for goal 0.
        ```
    """
    weights = segment_weights(task, policy, segments)
    return checks.voided(goal_shares(weights), checks.validity(weights))


class Witness(NamedTuple):
    """A state and two goals that meet the conditions of Lemma 4.1."""

    state: int
    goal0: int
    goal1: int
    delta: float  # At horizon 1, the worst action reaches either goal at least 1 - delta times as often as the best.
    bound: float  # One of the two goals keeps at least this probability on non-optimal actions.


def check_lemma(task: CommandExtension) -> Witness | None:
    """The strongest witness that eUDRL cannot become optimal, or None if Lemma 4.1 does not apply.

    A witness is a `state` and two goals, `goal0` and `goal1`, both reachable there with one step
    left, that share no optimal action although every action can reach both. After any exact
    iteration with all or trailing segments and `epsilon = 0`, `policy_distance` is at least its
    `bound`, `(1 - delta) / (2 - delta)`. None does not mean that eUDRL converges.

    The lemma is that of Štrupl et al. (2022), and the bound is the last inequality of its proof.

    Args:
        task: the command extension. It cannot be traced.

    Example:
        ```python
        witness = ju.eudrl.check_lemma(ju.CommandExtension(ju.envs.two_state(0.6)))
        assert np.isclose(witness.bound, 0.4)
        ```
    """
    if checks.is_traced(require_task(task)):
        raise ValueError("check_lemma needs the task's numbers: call it outside jit and outside a sweep's builder.")
    if task.mdp.transition.ndim == 4:
        raise ValueError("Lemma 4.1 needs one kernel for all steps: it counts a one-step segment from any as the last.")
    model = model_of(task)
    # [G, S, A], with one step left. An unavailable action repeats an available one, so it changes no extreme.
    q = np.asarray(model.values_and_q(None)[1][0], np.float64)
    optimal = np.asarray(only_available(model.optimal_actions(1)[0], task.mdp.available))
    # The paper's 1 - delta for each goal and state, or zero where no policy gets there.
    flatness = np.asarray(task.reachable()[0]) * q.min(-1) / np.where(q.max(-1) > 0, q.max(-1), 1)
    strongest, witness = 0.0, None
    for state in range(task.mdp.n_states):
        goals = np.flatnonzero(flatness[:, state] > strongest)
        best = optimal[goals, state].astype(np.float32)
        # A pair of goals counts if they share no optimal action, and is as strong as its less flat goal.
        strength = np.minimum.outer(flatness[goals, state], flatness[goals, state]) * (best @ best.T == 0)
        if strength.any():
            strongest = float(strength.max())
            first, second = goals[list(np.unravel_index(strength.argmax(), strength.shape))]
            witness = Witness(state, int(first), int(second), 1 - strongest, strongest / (1 + strongest))
    return witness
