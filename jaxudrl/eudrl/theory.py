"""The objects of Štrupl et al. (2022) as functions: Appendix B, equations 3.1 and 3.2, Lemma 4.1."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import normalise, ratio
from jaxudrl._ops.weights import expected_segments
from jaxudrl.commands import CommandExtension, model_of, require_task
from jaxudrl.eudrl.segments import selection
from jaxudrl.eudrl.update import goal_shares
from jaxudrl.mdp import Table


def segment_weights(task: CommandExtension, policy: Table, segments: str = "all") -> Array:
    """W `[H, G, S, A]`: one trajectory's expected segments by length, last goal, first state and action."""
    return expected_segments(model_of(task), task.checked_policy(policy), selection(segments))


def segment_distribution(task: CommandExtension, policy: Table, segments: str = "all") -> Array:
    """The joint distribution `[H, G, S, A]` of a segment's length, last goal, first state and action."""
    expected = segment_weights(task, policy, segments)
    return ratio(expected, expected.sum())


def segment_probability(
    task: CommandExtension, policy: Table, command: tuple[int, int], states: Table, actions: Table
) -> Array:
    """The probability, among all segments, of the one that starts under `command = (h, g)` and takes this path."""
    H, G, S, A = require_task(task).policy_shape
    h, g = checks.whole("h", command[0], 1, H), checks.whole("g", command[1], 0, G - 1)
    s, a = checks.indices("states", states, S, "states"), checks.indices("actions", actions, A, "actions")
    length = checks.whole("The number of actions", a.size, 1, h)
    checks.shape("states, one more than the actions,", s, T=(length + 1,))
    visits, table = task.visits(policy), task.checked_policy(policy)
    path = table[h - 1 - np.arange(length), g, s[:-1], a] * task.mdp.transition[s[:-1], a, s[1:]]
    # A visit with h steps left starts h segments.
    return visits[h - 1, g, s[0]] * path.prod() / (visits.sum((1, 2)) * jnp.arange(1, H + 1)).sum()


def average_policy(task: CommandExtension, policy: Table, segments: str = "all") -> Array:
    """Equation 3.2, `[H, S, A]`: P(first action | length, first state). Uniform where no segment starts."""
    return normalise(segment_weights(task, policy, segments).sum(1), 2)


def average_q(task: CommandExtension, policy: Table, segments: str = "all") -> Array:
    """Equation 3.1, `[H, G, S, A]`: P(last goal | length, first state and action). Zero where no segment starts."""
    return goal_shares(segment_weights(task, policy, segments))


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
    """
    q = np.asarray(require_task(task).q_values()[0], np.float64)  # [G, S, A]
    optimal = np.asarray(task.optimal_policy()[0] > 0)
    flatness = np.asarray(task.reachable()[0]) * q.min(-1) / np.where(q.max(-1) > 0, q.max(-1), 1)
    strongest, witness = 0.0, None
    for state in range(task.mdp.n_states):
        goals = np.flatnonzero(flatness[:, state] > strongest)
        best = optimal[goals, state].astype(np.float32)
        strength = np.minimum.outer(flatness[goals, state], flatness[goals, state]) * (best @ best.T == 0)
        if strength.any():
            strongest = float(strength.max())
            first, second = goals[list(np.unravel_index(strength.argmax(), strength.shape))]
            witness = Witness(state, int(first), int(second), 1 - strongest, strongest / (1 + strongest))
    return witness
