"""Fitting a policy to trajectories that the user brings."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl.commands import CommandExtension, Origin, ended_states, numbered, origin_of
from jaxudrl.eudrl import logs
from jaxudrl.eudrl.returns import ReturnToGo, Task, view_of
from jaxudrl.eudrl.segments import count_segments, selection
from jaxudrl.eudrl.unfolding import as_typed
from jaxudrl.eudrl.update import Update, checked_behaviour, updater
from jaxudrl.mdp import Table
from jaxudrl.sampling import Trajectories


def fit(
    task: Task,
    states: Any,
    actions: Any = None,
    goals: Table | None = None,
    *,
    rewards: Any = None,
    numbering: str | None = None,
    segments: str = "all",
    epsilon: float = 0.0,
    horizon_free: bool = False,
    behaviour: Table | str | None = None,
    update: Update | None = None,
) -> Array:
    """One eUDRL fit to given trajectories: the policy `[H, G, S, A]`.

    It is the maximum-likelihood step of Štrupl et al. (2022, section 2). With `W(l, g, s, a)` the
    number of segments of length `l` that start with `(s, a)` and end in goal `g`,

        policy(a | s, h, g) = W(h, g, s, a) / (sum over b of W(h, g, s, b))

    and a row without segments is uniform. An episode that stops in a terminal state stays there until the horizon.

    Args:
        task: supplies the sizes and the goals. Its probabilities are not used, but a return or history task
            has only the states that its MDP can get to.
        states: one sequence of states per trajectory, as numbers or as the MDP's names. Lengths may differ,
            and for a plain task may exceed the horizon: longer segments are left out. Or all the data at once:
            a `Trajectories` batch; episodes with `states`, `actions` and `rewards`; or a table with one row
            per step and the columns `episode`, `state`, `action` and perhaps `reward`, `next_state`, `step`, `goal`,
            and `terminated` or `done`.
        actions: one sequence per trajectory, each one shorter than its states. Where the goals are returns, the
            last states may be left out, unless an episode may have stopped early in a terminal state.
        goals: each trajectory's commanded goal, or return. Only `segments="diagonal"` needs them.
        rewards: one sequence per trajectory, as long as its actions. Goals that are returns need them.
        numbering: for `with_returns` and `with_history`, whether the states are the `"original"` MDP's or the
            `"task"`'s. Rewards and names say that they are the original ones; numbers that could be either are refused.
        segments: as in `exact`.
        epsilon: as in `exact`.
        horizon_free: as in `exact`.
        behaviour: the policy that gathered the data, as in `exact`. If given, the update is the normalised one,
            or else it is the policy that `update` gets in place of the uniform one.
        update: as in `exact`.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.chain(3, horizon=2))
        policy = ju.eudrl.fit(task, states=[[0, 1, 2], [0, 0]], actions=[[1, 1], [0]])
        assert policy[1, 2, 0].tolist() == [0, 1]  # From state 0 to goal 2 in two steps: action 1.
        ```
    """
    view, valid = view_of(task), True
    if numbering is not None:
        checks.choice("numbering", numbering, ("original", "task"))
    whole = logs.is_table(states) or hasattr(states, "actions")
    if whole and not (actions is None and rewards is None):
        raise ValueError("That data holds its own actions and rewards. Pass it alone.")
    if isinstance(states, Trajectories):
        if isinstance(task, ReturnToGo) or (numbering == "original" and origin_of(task)):
            raise ValueError("A Trajectories batch has no rewards, and a task's own states. Pass sequences instead.")
        batches, valid = [states], _in_range(view.extension, states)
    else:
        if logs.is_table(states):
            log = logs.from_table(states)
            if goals is not None:
                raise ValueError("Give the goals of a table in a column goal.")
        elif whole:
            log = logs.from_sequences(states.states, states.actions, getattr(states, "rewards", None), goals)
        else:
            log = logs.from_sequences(states, actions, rewards, goals)
        if log.goals is None and selection(segments).fulfilled:
            raise ValueError('segments="diagonal" keeps the successes only, so it needs the commanded goals.')
        batches = list(logs.batches(_as_the_task_sees(log, task, numbering, logs.is_table(states))))

    counts = jnp.zeros(view.extension.policy_shape, jnp.int32)
    for batch in batches:
        counts += count_segments(view.extension, batch, segments)
    is_filled = _stages(view.extension) or not isinstance(states, Trajectories)
    if is_filled and (ended := ended_states(view.extension)) is not None:
        counts *= ~ended[:, None]  # The actions there may be the filling of short episodes.
    before = task.uniform_policy() if behaviour is None else checked_behaviour(task, behaviour)
    normalised = behaviour is not None and update is None
    next_policy = updater(task, update, horizon_free, normalised, on_trial=False)
    policy = next_policy(view.pool(counts), before, checks.real("epsilon", epsilon, 0, 1))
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


def _stages(task: CommandExtension) -> list[Origin]:
    """The extensions that lead from the user's MDP to the task, in their order."""
    stages: list[Origin] = []
    origin = origin_of(task)
    while origin is not None:
        stages, origin = [origin, *stages], origin.base
    return stages


def _as_the_task_sees(log: logs.Log, task: Task, numbering: str | None, from_table: bool) -> logs.Log:
    """The log in the numbers of the extension on which the task is played."""
    extension = view_of(task).extension
    mdp, stages, may_be_names = extension.mdp, _stages(extension), from_table and numbering is None
    if isinstance(task, ReturnToGo) and numbering == "task":
        numbering = "original"  # Its own states are the MDP's.
    if stages and (numbering or _evident_numbering(log, task, stages)) == "task":
        stages = []
    count, names = (stages[0].base_states, stages[0].base_names) if stages else (mdp.n_states, mdp.state_names)
    log = log._replace(
        states=logs.as_numbers(log, "states", count, names, may_be_names),
        actions=logs.as_numbers(log, "actions", mdp.n_actions, mdp.action_names, may_be_names),
    )
    if not log.has_last_states:
        log = _with_unknown_last_states(log, stages, mdp.horizon)
    log = logs.with_endings(log, names)
    if stages and stages[0].unit is not None:
        log = _with_returns(log, task, stages[0], stages[0].unit)
    log = _continued(log, extension, stages)
    if stages:
        log = log._replace(states=logs.task_states(log, stages[-1]))
    if mdp.available is not None:
        exists = mdp.available[np.delete(log.states, log.last_places()), log.actions]
        if not exists.all():
            raise ValueError(f"{log.place('actions', np.argmin(exists))} is not available in its state.")
    if log.goals is None:
        return log
    return log._replace(goals=checks.indices("goals", log.goals, extension.n_goals, "goals"))


def _evident_numbering(log: logs.Log, task: Task, stages: list[Origin]) -> str:
    """Whose states the log holds, if only one answer is possible or it makes no difference."""
    if isinstance(task, ReturnToGo) or log.rewards is not None or log.states.dtype.kind in "OU":
        return "original"
    stands_for = _stands_for(stages)
    if log.states.max() >= stages[0].base_states or np.array_equal(stands_for, np.arange(len(stands_for))):
        return "task"
    original = "pass rewards= too" if stages[0].unit else 'pass numbering="original"'
    raise ValueError(
        "These numbers could be the states of the original MDP or those of the task, which differ. "
        f"""If they are the MDP's, {original}. If they are the task's, pass numbering="task"."""
    )


def _with_unknown_last_states(log: logs.Log, stages: list[Origin], horizon: int) -> logs.Log:
    """-1 after each episode, where no last state is needed."""
    if len(stages) != 1 or stages[0].unit is None:
        raise ValueError(
            "Trajectory 0 has as many states as actions. The states include the last one, so they are one more; "
            "a table has it in a column next_state."
        )
    if any(stages[0].ended) and (log.lengths < horizon).any():
        raise ValueError(
            f"Trajectory {np.argmax(log.lengths < horizon)} is shorter than the horizon. Give the last states "
            "(in a table, a column next_state), which say whether it ended in a terminal state or was cut off."
        )
    return log._replace(states=np.insert(log.states, np.cumsum(log.lengths), -1))


def _with_returns(log: logs.Log, task: Task, origin: Origin, unit: float) -> logs.Log:
    """Rewards in ticks and commanded returns as goals."""
    if isinstance(task, ReturnToGo) and task.rewards == "expected":
        H, places = task.mdp.horizon, log.last_places()
        if task.mdp.reward.ndim == 3:
            checks.whole("With a reward for each step, an episode's length", log.lengths.max(), 0, H)
        means = np.broadcast_to(as_typed(task.mdp.reward), (H, *task.mdp.reward.shape[-2:]))
        paid = means[np.delete(log.times(), places) % H, np.delete(log.states, places), log.actions]
        ticks = np.round(paid / unit).astype(np.int64)
    elif log.rewards is None:
        raise ValueError("The goals are returns, so the data needs its rewards: pass rewards=, or a column reward.")
    else:
        ticks = logs.in_ticks(log, "rewards", unit)
    gathered = np.array(origin.states)[:, 1]
    if log.goals is not None:
        levels, commanded = np.unique(gathered), logs.in_ticks(log, "goals", unit)
        checks.entries("goals", log.goals, np.isin(commanded, levels), "no episode can earn that return")
        log = log._replace(goals=np.searchsorted(levels, commanded))
    return log._replace(rewards=ticks)


def _continued(log: logs.Log, task: CommandExtension, stages: list[Origin]) -> logs.Log:
    """With the episodes that ended early filled up. The log has the states from before the stages."""
    mdp = task.mdp
    count, stands_for = (stages[0].base_states, _stands_for(stages)) if stages else (mdp.n_states, slice(mdp.n_states))
    # One more entry serves the unknown last state, -1.
    ended, idle = np.zeros(count + 1, bool), np.zeros(count, np.int32)
    if (terminal := ended_states(task) if stages else mdp.terminal) is not None:
        ended[stands_for] = terminal
    if mdp.available is not None:
        idle[stands_for] = mdp.available.argmax(1)
    return logs.continued(log, ended, mdp.horizon, idle)


def _stands_for(stages: list[Origin]) -> np.ndarray:
    """The original state behind each of the task's."""
    states = np.arange(stages[0].base_states)
    for stage in stages:
        states = states[np.array(stage.states)[:, -1 if stage.unit is None else 0]]
    return states
