"""Fitting a policy to trajectories that the user brings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl.commands import CommandExtension, numbered, require_task
from jaxudrl.eudrl.segments import count_segments, selection
from jaxudrl.eudrl.update import next_policy
from jaxudrl.mdp import Table
from jaxudrl.sampling import Trajectories


def fit(
    task: CommandExtension,
    states: Sequence[Table] | Trajectories,
    actions: Sequence[Table] | None = None,
    goals: Table | None = None,
    *,
    segments: str = "all",
    epsilon: float = 0.0,
    horizon_free: bool = False,
    behaviour: Table | None = None,
) -> Array:
    """One eUDRL fit to given trajectories: the policy `[H, G, S, A]`.

    It is the maximum-likelihood step of Štrupl et al. (2022, section 2). With `W(l, g, s, a)` the
    number of segments of length `l` that start with `(s, a)` and end in goal `g`,

        policy(a | s, h, g) = W(h, g, s, a) / (sum over b of W(h, g, s, b))

    and a row without segments is uniform.

    Args:
        task: supplies the sizes and the goal map. Its kernel is not used.
        states: one sequence of states per trajectory, or a `Trajectories` batch on its own.
            Lengths may differ, and may exceed the horizon: segments longer than it are left out.
        actions: one sequence per trajectory, each one shorter than its states.
        goals: each trajectory's commanded goal. Only `segments="diagonal"` needs them.
        segments: as in `exact`.
        epsilon: as in `exact`.
        horizon_free: as in `exact`.
        behaviour: the policy that gathered the data. If given, the update is the normalised one.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.chain(3, horizon=2))
        policy = ju.eudrl.fit(task, states=[[0, 1, 2], [0, 0]], actions=[[1, 1], [0]])
        assert policy[1, 2, 0].tolist() == [0, 1]  # From state 0 to goal 2 in two steps: action 1.
        ```
    """
    counts = jnp.zeros(require_task(task).policy_shape, jnp.int32)
    if isinstance(states, Trajectories):
        batches = [states]
    elif actions is None or len(actions) != len(states) or not len(states):
        raise ValueError("Give as many sequences of actions as of states, and at least one of each.")
    elif goals is None and selection(segments).fulfilled:
        raise ValueError('segments="diagonal" keeps the successes only, so it needs the commanded goals.')
    else:
        batches = list(_batches(task, states, actions, goals))
    for batch in batches:
        counts += count_segments(task, batch, segments)
    before = task.uniform_policy() if behaviour is None else task.checked_policy(behaviour)
    epsilon, horizon_free = checks.real("epsilon", epsilon, 0, 1), checks.flag("horizon_free", horizon_free)
    policy = next_policy(counts, before, task.mdp.available, epsilon, horizon_free, normalised=behaviour is not None)
    valid = _in_range(task, states) if isinstance(states, Trajectories) else True
    return checks.voided(policy, valid & checks.validity(task, before))


def _in_range(task: CommandExtension, batch: Trajectories) -> Any:
    """Whether a traced batch holds only the task's states, actions and goals."""
    if not checks.is_traced(batch):
        return True
    _, G, S, A = task.policy_shape
    states, actions, lengths, goals = map(jnp.asarray, batch)
    in_use = jnp.arange(states.shape[1]) <= lengths[:, None]
    steps = numbered(jnp.where(in_use, states, 0), S) & numbered(jnp.where(in_use[:, 1:], actions, 0), A)
    if task.mdp.available is not None:
        steps &= (
            ~in_use[:, 1:] | jnp.asarray(task.mdp.available)[states[:, :-1].astype(int), actions.astype(int)]
        ).all()
    return steps & numbered(lengths, states.shape[1]) & numbered(goals, G)


def _batches(
    task: CommandExtension, states: Sequence[Table], actions: Sequence[Table], goals: Table | None
) -> Iterator[Trajectories]:
    """Trajectories of like length together, so that their tables are at least half full."""
    _, G, S, A = task.policy_shape
    commanded = checks.indices("goals", np.zeros(len(states)) if goals is None else goals, G, "goals")
    checks.shape("goals, one per trajectory,", commanded, B=(len(states),))
    by_width = defaultdict(list)
    for number, (path, moves) in enumerate(zip(states, actions, strict=True)):
        visited = checks.indices(f"states[{number}]", path, S, "states")
        taken = checks.indices(f"actions[{number}]", moves, A, "actions")
        if taken.ndim != 1 or visited.shape != (len(taken) + 1,):
            raise ValueError(
                f"Trajectory {number} has states of shape {list(visited.shape)} and actions of shape "
                f"{list(taken.shape)}. Each is a sequence, and the states include the last one, so they are one more."
            )
        by_width[1 << max(len(taken) - 1, 0).bit_length()].append((visited, taken, commanded[number]))
    for width, group in by_width.items():
        batch = [np.zeros((len(group), *shape), np.int32) for shape in [(width + 1,), (width,), (), ()]]
        for row, (visited, taken, goal) in enumerate(group):
            batch[0][row, : len(visited)], batch[1][row, : len(taken)] = visited, taken
            batch[2][row], batch[3][row] = len(taken), goal
        yield Trajectories(*map(checks.constant, batch))
