"""The command extension of an MDP (Štrupl et al. 2022, Definition 1), kept in factored form."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops.arrays import normalise
from jaxudrl._ops.command_model import CommandModel
from jaxudrl._tracing.pytrees import Validated
from jaxudrl.mdp import FEATURES, MDP, Table, require_mdp


class Origin(NamedTuple):
    """What the states of a return or history task stand for. It is made of tuples, which no trace hides."""

    states: tuple[tuple[int, ...], ...]  # A state and the units gathered so far, or a window of states.
    acting: int  # Only so many come before an episode's last state.
    last: tuple[bool, ...]  # Whether a whole episode can end in each,
    ended: tuple[bool, ...]  # and whether it stands for a terminal state.
    unit: float | None  # Of the returns. None for a history.
    base: "Origin | None"  # That of the states which these are made from,
    base_states: int  # their number,
    base_names: tuple[str, ...] | None  # and their names.


class CommandExtension(Validated):
    """An MDP with commands `(h, g)`: be in a state of goal `g` after exactly `h` more steps.

    This is Definition 1 of Štrupl et al. (2022). Each step lowers `h` by one and keeps `g`. A policy
    is `policy[h - 1, g, s, a]`, and a value is the probability of fulfilling the command:

        V(0, g, s) = 1 if goal_map[s] == g, else 0
        Q(h, g, s, a) = sum over s' of P(s' | s, a) * V(h - 1, g, s')
        V(h, g, s) = sum over a of policy(a | s, h, g) * Q(h, g, s, a)

    Args:
        mdp: the environment. Its horizon is the longest command; its reward and discount are not used.
            No policy takes an unavailable action, and a policy's rows in terminal states may hold anything.
            With a kernel per step, every first command must have `h = H`, so that `H - h` is the step.
        goal_map: `[S]`, the goal that each state fulfils. Default: each state is its own goal.
        commands: `[H, G, S]` or `[H, G]`, the probability that the first command is `(h, g)`,
            given the first state. Default: `h = H` and a uniform goal.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        assert task.policy_shape == (1, 2, 2, 2)
        assert np.isclose(task.optimal_objective(), 0.6)
        ```
    """

    mdp: MDP
    goal_map: Array  # [S]
    commands: Array  # [H, G, S]

    _origin: Origin | None

    _arrays = ("mdp", "goal_map", "commands")
    _static = ("_origin",)

    def __init__(self, mdp: MDP, goal_map: Table | None = None, commands: Table | None = None) -> None:
        H, S = require_mdp(mdp, FEATURES).horizon, mdp.n_states
        goals = checks.numbers("goal_map", np.arange(S) if goal_map is None else goal_map)
        checks.shape("goal_map", goals, S=(S,))
        if commands is not None:
            table = checks.finite("commands", commands, mdp.dtype)
            G = table.shape[1] if table.ndim > 1 else S
            checks.shape("commands", table, HG=(H, G), HGS=(H, G, S))
        elif checks.is_traced(goals):
            raise ValueError("A traced goal_map hides the number of goals: use a NumPy array, or pass commands.")
        else:
            G = int(checks.indices("goal_map", goals, checks.MAX_STATES, "goals").max()) + 1
            table = np.zeros((H, G), mdp.dtype)
            table[-1] = 1 / G
        checks.size("A policy [H, G, S, A]", (H, G, S, mdp.n_actions))
        vars(self).update(
            mdp=mdp,
            _origin=None,
            goal_map=checks.constant(checks.indices("goal_map", goals, G, "the goals in commands")),
            # Integers have no NaN, so the commands carry that of a goal map found invalid under jit.
            commands=checks.voided(_timed(_checked_commands(table, mdp), mdp), numbered(goals, G)),
        )

    @property
    def n_goals(self) -> int:
        """G, the number of goals."""
        return self.commands.shape[-2]

    @property
    def policy_shape(self) -> tuple[int, int, int, int]:
        """`(H, G, S, A)`."""
        return self.mdp.horizon, self.n_goals, self.mdp.n_states, self.mdp.n_actions

    def uniform_policy(self) -> Array:
        """The policy that ignores its command and takes any available action at random."""
        return uniform_table(self.mdp, self.policy_shape)

    def optimal_policy(self) -> Array:
        """The policy that is uniform over the optimal actions.

        Two actions tie if their gap is no more than the rounding of the kernel's entries could cause.
        """
        optimal = only_available(model_of(self).optimal_actions(self.mdp.horizon), self.mdp.available)
        return checks.voided(normalise(optimal.astype(self.mdp.dtype), 3), checks.validity(self))

    def values(self, policy: Table | None = None) -> Array:
        """V `[H, G, S]` of a policy, or V* without one."""
        return self._values_and_q(policy)[0]

    def q_values(self, policy: Table | None = None) -> Array:
        """Q `[H, G, S, A]` of a policy, or Q* without one. It is zero for an unavailable action."""
        return only_available(self._values_and_q(policy)[1], self.mdp.available)

    def visits(self, policy: Table) -> Array:
        """The expected number of visits `[H, G, S]` that one trajectory pays to each `(h, g, s)`."""
        policy = self.checked_policy(policy)
        return checks.voided(model_of(self).visits(policy), checks.validity(self, policy))

    def reachable(self) -> Array:
        """Whether some policy can reach each `(h, g, s)`, `[H, G, S]`."""
        return model_of(self).reachable()

    def optimal_objective(self) -> Array:
        """J*, the largest probability of fulfilling the first command."""
        return (self.values() * self.commands * self.mdp.initial).sum()

    def metrics(self, policy: Table) -> dict[str, Array]:
        """A policy's exact `objective`, `rmsve` and `policy_distance`.

        Args:
            policy: `[H, G, S, A]`.

        Returns:
            `objective`, the mean J of V over first states and commands; `rmsve`, the root mean square
            of `V - V*` over the `(h, g, s)` that some policy can reach; and `policy_distance`, the
            largest probability on non-optimal actions over the same set.
        """
        return model_of(self).judge()(self.checked_policy(policy))

    def to_mdp(self) -> MDP:
        """The extension as an ordinary MDP, whose return is 1 if the command is fulfilled.

        State `((h - 1) * G + g) * S + s` is `(h, g, s)`, and one last state absorbs the rest.
        """
        H, G, S, A = self.policy_shape
        end = H * G * S
        checks.problem_size(end + 1, A)
        blocks = np.eye(H * G, k=-G, dtype=self.mdp.dtype)  # Each step lowers h and keeps g.
        kernel = self.mdp.transition if self.mdp.transition.ndim == 3 else self.mdp.transition[::-1].repeat(G, 0)
        moves = blocks[:, None, None, :, None] * kernel[..., None, :]
        transition = jnp.pad(moves.reshape(end, A, end), ((0, 1), (0, 0), (0, 1)))
        transition = transition.at[: G * S, :, end].set(1).at[end, :, end].set(1)
        reward = jnp.pad(self.q_values()[0].reshape(G * S, A), ((0, end + 1 - G * S), (0, 0)))
        initial, available = jnp.pad((self.commands * self.mdp.initial).ravel(), (0, 1)), self.mdp.available
        if available is not None:
            available = np.pad(np.tile(available, (H * G, 1)), ((0, 1), (0, 0)), constant_values=True)
        return MDP(transition, H, reward, initial, available=available)

    def checked_policy(self, policy: Table) -> Array:
        """`policy` as validated `[H, G, S, A]` probabilities. An invalid row of a terminal state becomes uniform."""
        return checked_table("policy", policy, self.policy_shape, self.mdp, ended_states(self))

    def _values_and_q(self, policy: Table | None) -> tuple[Array, Array]:
        policy = None if policy is None else self.checked_policy(policy)
        return checks.voided(model_of(self).values_and_q(policy), checks.validity(self, policy))

    def __repr__(self) -> str:
        return f"CommandExtension({self.mdp!r}, goals={self.n_goals})"


def require_task(value: Any) -> CommandExtension:
    """Return `value` if it is a `CommandExtension`, or say how to make one."""
    if not isinstance(value, CommandExtension):
        fix = "Wrap an MDP: ju.CommandExtension(mdp)"
        if hasattr(value, "extension"):
            fix = "This function takes its .extension, and policies from its .lift"
        elif hasattr(value, "task"):
            fix = "Pass its .task"
        raise ValueError(f"Expected a task, not a {type(value).__name__}. {fix}.")
    require_mdp(value.mdp, FEATURES)
    return value


def origin_of(task: CommandExtension) -> Origin | None:
    """What the task's states stand for, if it was made by `with_returns` or `with_history`."""
    return task._origin


def with_origin(task: CommandExtension, origin: Origin) -> CommandExtension:
    """A task that was just built, now knowing what its states stand for."""
    vars(task).update(_origin=origin)
    return task


def ended_states(task: CommandExtension) -> np.ndarray | None:
    """`[S]`: the states in which no action matters, or None if there are none."""
    if task._origin is None:
        return task.mdp.terminal
    return np.array(task._origin.ended) if any(task._origin.ended) else None


def only_available(table: Array, available: Any) -> Array:
    """A `[..., S, A]` table with zero, or False, for the actions that do not exist."""
    return table if available is None else table * available


def uniform_table(mdp: MDP, shape: tuple[int, ...]) -> Array:
    """A `[..., S, A]` policy that is uniform over the available actions."""
    if mdp.available is None:
        return jnp.full(shape, 1 / mdp.n_actions, mdp.dtype)
    return jnp.broadcast_to(_uniform_rows(mdp), shape)


def checked_table(name: str, policy: Table, shape: tuple[int, ...], mdp: MDP, ended: np.ndarray | None) -> Array:
    """`policy` as probabilities over the MDP's available actions."""
    table = checks.numbers(name, policy)
    checks.shape(name, table, HGSA=shape)
    checked = checks.distributions(name, excused(table, mdp, ended), mdp.dtype)
    if mdp.available is None:
        return checked
    table = checks.numbers(name, checked)
    rule = "that action is not available in that state, so its probability must be 0"
    return checks.constant(checks.entries(name, table, mdp.available | (table == 0), rule))


def excused(table: Any, mdp: MDP, ended: np.ndarray | None) -> Any:
    """A policy whose invalid rows in `ended` states are made uniform."""
    if ended is None:
        return table
    with np.errstate(invalid="ignore"):
        allowed = (table >= 0) if mdp.available is None else (table == 0) | ((table > 0) & mdp.available)
        valid = allowed.all(-1) & (abs(table.sum(-1) - 1) <= checks.sum_tolerance((table > 0).sum(-1)) / 2)
    return checks.namespace(table).where((ended & ~valid)[..., None], _uniform_rows(mdp), table)


def _uniform_rows(mdp: MDP) -> np.ndarray:
    exists = np.ones((mdp.n_states, mdp.n_actions)) if mdp.available is None else mdp.available
    return (exists / exists.sum(1, keepdims=True)).astype(mdp.dtype)


def model_of(task: CommandExtension) -> CommandModel:
    """The task as the operations that evaluate policies take it."""
    return CommandModel.of(require_task(task).mdp.transition, task.mdp.initial, task.goal_map, task.commands)


def numbered(indices: Table, count: int) -> Any:
    """Whether traced indices are whole numbers from 0 to `count - 1`. True for concrete ones, which are checked."""
    if not checks.is_traced(indices):
        return True
    table = jnp.asarray(indices)
    return ((table >= 0) & (table < count) & (table % 1 == 0)).all()


def _timed(commands: Array, mdp: MDP) -> Array:
    """The commands, if their horizon tells the step wherever the kernel depends on it."""
    if mdp.transition.ndim == 3:
        return commands
    table, initial = checks.numbers("commands", commands), checks.numbers("initial", mdp.initial)
    full = (np.arange(mdp.horizon) == mdp.horizon - 1)[:, None, None]
    rule = (
        "this MDP depends on the step, which a command tells only if every first command has the full horizon. "
        "Give the others probability 0, or make the step part of the state"
    )
    return checks.constant(checks.entries("commands", table, full | (table * initial == 0), rule))


def _checked_commands(table: Any, mdp: MDP) -> Array:
    H, G = table.shape[:2]
    xp = checks.namespace(table, mdp.initial)
    table = checks.entries("commands", table, table >= 0, "a probability cannot be negative")
    if table.ndim == 2:
        flat = xp.asarray(checks.distributions("commands", table.ravel(), hint=" over h and g"))[:, None]
    else:
        by_state = table.reshape(H * G, -1).T
        # A state that never comes first needs no commands.
        unused = (xp.asarray(mdp.initial) == 0) & (by_state.sum(-1) == 0)
        by_state = xp.where(unused[:, None], 1 / (H * G), by_state)
        flat = xp.asarray(checks.distributions("commands for first state ", by_state, hint=" over h and g")).T
    return checks.constant(xp.broadcast_to(flat, (H * G, mdp.n_states)).reshape(H, G, -1))
