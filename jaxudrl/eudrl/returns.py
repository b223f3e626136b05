"""Conditioning on the return to go, and what any policy that is commanded returns achieves."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks, dp
from jaxudrl._ops.arrays import einsum
from jaxudrl._ops.command_model import CommandModel
from jaxudrl._ops.policies import Sharing
from jaxudrl._ops.runs import for_each_run
from jaxudrl._tracing.pytrees import Validated
from jaxudrl.commands import CommandExtension, Origin, checked_table, model_of, origin_of, require_task, uniform_table
from jaxudrl.eudrl.extensions import earned_goals, nearest_return, with_returns
from jaxudrl.eudrl.unfolding import MAX_DENOMINATOR, as_typed, in_units, paying_moves, unfold
from jaxudrl.mdp import FEATURES, MDP, Table, require_mdp


class ReturnToGo(Validated):
    """A task whose commands `(h, g)` ask for the return `returns[g]` in the next `h` steps.

    This is how UDRL, RvS and decision transformers condition. A policy is `policy[h - 1, g, s, a]` over
    the MDP's own states, and sees nothing of the past. Each step lowers `h` by one and the commanded
    return by the reward. A segment is relabelled with its length and the sum of its rewards:

        W(l, g, s, a) = the weight of the segments of length l that start with (s, a) and earn returns[g]

    `exact`, `sampled`, `neural` and `fit` take it like any task. With `horizon_free=True` the policy
    ignores `h`; with `segments="trailing"` as well, it is conditioned on the return until the episode's end.

    Args:
        mdp: as in `with_returns`.
        commands: `{return: probability}` of the first command, whose horizon is H. Default: uniform over
            the returns that a whole episode can earn.
        unit: as in `with_returns`.
        rewards: `"paid"`, or `"expected"` to relabel and to lower commands by the mean reward of each
            state and action. That removes the luck of the payout, but not that of reaching a state.

    Example:
        ```python
        task = ju.eudrl.ReturnToGo(ju.envs.gambling(), commands={1: 1.0})
        state, metrics = ju.run(ju.eudrl.exact(task), jax.random.key(0), steps=1)
        assert np.allclose(state.policy[0, task.goal(1), 0], [0, 1 / 3, 2 / 3])
        assert np.isclose(metrics["mean_return"][-1], -1 / 6)  # Although 1 can be had for sure.
        ```
    """

    mdp: MDP
    extension: CommandExtension  # That of `with_returns`, on which policies are played.
    rewards: str
    _sharing: Sharing
    _ticks: tuple[int, ...]

    _arrays = ("mdp", "extension", "_sharing")
    _static = ("rewards", "_ticks")

    def __init__(
        self, mdp: MDP, commands: dict[float, float] | None = None, unit: float | None = None, *, rewards: str = "paid"
    ) -> None:
        if not isinstance(commands, dict | None):
            raise ValueError("commands must be a dict from returns to probabilities, such as {1: 1.0}.")
        expected = checks.choice("rewards", rewards, ("paid", "expected")) == "expected"
        extension = with_returns(_paying_its_means(mdp, unit) if expected else mdp, commands, unit).task
        origin = return_origin(extension)
        states, gathered = np.array(origin.states).T
        to_go, acts = np.unique(gathered)[:, None] - gathered, np.arange(len(states)) < origin.acting
        ticks = np.unique(to_go[:, acts])
        checks.size("A policy [H, G, S, A]", (mdp.horizon, len(ticks), mdp.n_states, mdp.n_actions))
        # A state that only ends episodes may follow any row.
        row = np.searchsorted(ticks, to_go) * acts * mdp.n_states + states
        sharing = Sharing.of(row, acts, (len(ticks), mdp.n_states))
        vars(self).update(mdp=mdp, extension=extension, rewards=rewards, _sharing=sharing, _ticks=tuple(ticks.tolist()))

    @property
    def returns(self) -> np.ndarray:
        """`[G]`, increasing: the return to go that each goal stands for."""
        return np.array(self._ticks) * unit_of(self.extension)

    @property
    def policy_shape(self) -> tuple[int, int, int, int]:
        """`(H, G, S, A)`."""
        return self.mdp.horizon, len(self._ticks), self.mdp.n_states, self.mdp.n_actions

    def goal(self, value: float) -> int:
        """The number `g` of a return to go."""
        place, matches = nearest_return(
            checks.real("The return", value, -np.inf), self.returns, unit_of(self.extension)
        )
        if not matches:
            raise ValueError(f"{value:g} is never left to go. The nearest is {self.returns[place]:g}.")
        return place

    def uniform_policy(self) -> Array:
        """The policy that ignores its command and takes any available action at random."""
        return uniform_table(self.mdp, self.policy_shape)

    def checked_policy(self, policy: Table) -> Array:
        """`policy` as validated `[H, G, S, A]` probabilities."""
        return checked_table("policy", policy, self.policy_shape, self.mdp, self.mdp.terminal)

    def lift(self, policy: Table) -> Array:
        """The same behaviour as a policy of `extension`, whose states hold the reward gathered so far."""
        return self._sharing.lift(self.checked_policy(policy))

    def optimal_objective(self) -> Array:
        """J*, the largest probability of earning exactly the first commanded return."""
        return self.extension.optimal_objective()

    def metrics(self, policy: Table) -> dict[str, Array]:
        """A policy's exact metrics.

        Args:
            policy: `[H, G, S, A]`.

        Returns:
            Those of `extension`, whose `objective` is the probability of earning exactly the commanded return;
            `mean_return`, over the first commands; and `best_return`, the largest mean return of any command.
        """
        return self._judge(model_of(self.extension))(self.checked_policy(policy))

    def _judge(self, model: CommandModel) -> Callable[[Array], dict[str, Array]]:
        judge, mdp = model.judge(), self.extension.mdp
        earned = _earned(self.extension)

        def metrics(policy: Array) -> dict[str, Array]:
            policy = self._sharing.lift(policy)
            found, means = judge(policy), _means(mdp, model.flow_by_goal(mdp.initial, policy))
            more = {
                "mean_return": (model.start[0] * means).sum(),
                "best_return": jnp.where(earned, means, -jnp.inf).max(),
            }
            return found | checks.voided(more, checks.validity(found["objective"]))

        return metrics

    def __repr__(self) -> str:
        return f"ReturnToGo({self.mdp!r}, goals={len(self._ticks)}, rewards={self.rewards!r})"


Task = CommandExtension | ReturnToGo


class View(NamedTuple):
    """How a task's own tables relate to those of the command extension on which it is played."""

    extension: CommandExtension
    lift: Callable[[Array], Array]  # From the task's policy to the extension's.
    pool: Callable[[Array], Array]  # From the extension's W to the task's.
    judge: Callable[[CommandModel], Callable[[Array], dict[str, Array]]]


def view_of(task: Task) -> View:
    """The view of either kind of task."""
    if isinstance(task, ReturnToGo):
        return View(require_task(task.extension), task._sharing.lift, task._sharing.pool, task._judge)
    return View(require_task(task), lambda policy: policy, lambda weights: weights, CommandModel.judge)


class Achieved(NamedTuple):
    """What a policy earns for each of C commanded returns."""

    commands: np.ndarray  # [C]: the returns that a whole episode can earn, increasing.
    mean: Array  # [C]: the mean return that each command achieves.
    returns: np.ndarray  # [R]: the returns that a whole episode can be paid, increasing.
    distribution: Array  # [C, R]: the probability of each, without Gaussian reward_noise.
    best: Array  # The largest mean that any command achieves,
    optimum: Array  # and the largest that any policy does.


def achieved_returns(task: Task, policy: Table) -> Achieved:
    """The exact distribution of the return that is paid, for each return commanded with the full horizon.

        mean(c) = E[r_1 + ... + r_H | the first command is (H, c)]

    A policy that always got what it is told would have `mean = commands`, and then `best >= optimum`. Paster
    et al. (2022) show that with noise `best` can stay under the optimum, however much data there is.

    Args:
        task: a `ReturnToGo`, the task of `with_returns`, or a history of that.
        policy: `[H, G, S, A]`.

    Returns:
        The `commands` `[C]`, their `mean` returns `[C]`, their `distribution` `[C, R]` over the `returns`
        `[R]`, the `best` of the means, and the MDP's `optimum`.

    Example:
        ```python
        task = ju.eudrl.ReturnToGo(ju.envs.gambling())
        state, _ = ju.run(ju.eudrl.exact(task), jax.random.key(0), steps=1)
        found = ju.eudrl.achieved_returns(task, state.policy)
        assert found.commands.tolist() == [-15, -6, 1, 5]
        assert np.allclose([found.best, found.optimum], [-1 / 6, 1])
        ```
    """
    view = view_of(task)
    extension, origin, policy = view.extension, return_origin(view.extension), task.checked_policy(policy)
    gathered = np.array(origin.states)[:, 1]
    levels, commanded = np.unique(gathered), np.unique(gathered[np.array(origin.last)])
    goals, model, commands = np.searchsorted(levels, commanded), model_of(extension), commanded * unit_of(extension)
    mdp, seen_as, returns = extension.mdp, np.arange(extension.mdp.n_states), commands
    pays, earned = checks.numbers("goal_map", extension.goal_map)[:, None] == goals, _earned(extension)[goals]
    if isinstance(task, ReturnToGo) and task.rewards == "expected":
        mdp, seen_as, returns, pays = _with_both_returns(task)
        model = model_of(CommandExtension(mdp, np.zeros(mdp.n_states, int)))

    def measure(policy: Array) -> tuple[Array, ...]:
        flow = model.flow_by_goal(mdp.initial, view.lift(policy)[:, goals][:, :, seen_as])
        mean, distribution = _means(mdp, flow), model.at_the_end(flow, jnp.asarray(pays, mdp.dtype))
        optimum = (dp.solve(task.mdp).values[0] * task.mdp.initial).sum()
        return mean, distribution, jnp.where(earned, mean, -jnp.inf).max(), optimum

    found = for_each_run(lambda: measure, policy, ())
    mean, distribution, best, optimum = checks.voided(found, checks.validity(task, policy))
    return Achieved(commands, mean, returns, distribution, best, optimum)


def return_origin(task: CommandExtension) -> Origin:
    """The origin that made returns the task's goals."""
    origin = origin_of(task)
    while origin is not None and origin.unit is None:
        origin = origin.base
    if origin is None:
        raise ValueError("This task's goals are no returns. Build it with ju.eudrl.ReturnToGo or with_returns.")
    return origin


def unit_of(task: CommandExtension) -> float:
    """The amount of which the task's rewards are multiples."""
    return return_origin(task).unit or 0.0


def _earned(task: CommandExtension) -> Any:
    """`[G]`: the returns that a whole episode can earn."""
    return earned_goals(task.mdp, (origin_of(task) or return_origin(task)).last, task.goal_map, task.n_goals)


def _means(mdp: MDP, flow: Array) -> Array:
    """The mean return `[G]` of a `[time, A, S, G]` flow."""
    reward = jnp.broadcast_to(mdp.reward, (mdp.horizon, mdp.n_states, mdp.n_actions))
    return einsum("hasg,hsa->g", flow, reward)


def _paying_its_means(mdp: MDP, unit: float | None) -> MDP:
    """The MDP that pays the mean reward of each state and action for sure."""
    if checks.is_traced(require_mdp(mdp, FEATURES).reward):
        raise ValueError(
            'With rewards="expected" the mean rewards decide which returns exist, so they cannot be traced. '
            'In a sweep, give the axis as a dict, such as {"p": {"0.1": 0.1, "0.2": 0.2}}.'
        )
    values, place = np.unique(np.asarray(mdp.reward, np.float64), return_inverse=True)
    if unit is None:
        near = np.array([float(Fraction(value).limit_denominator(MAX_DENOMINATOR)) for value in values])
    else:
        near = np.round(values / checks.real("unit", unit, strict=True)) * unit
    exact, near = values[place].reshape(mdp.reward.shape), near[place].reshape(mdp.reward.shape)
    # A mean is a rounded sum, whose terms may be larger than itself.
    terms = abs(exact)
    if mdp.transition_reward is not None:
        moves, paid = paying_moves(mdp)
        terms = np.zeros((moves.steps, mdp.n_states, mdp.n_actions))
        np.add.at(terms, tuple(moves.places[:3]), moves.chances * abs(paid))
        terms = terms if exact.ndim == 3 else terms.max(0)
    means = np.where(abs(near - exact) <= 4 * np.finfo(mdp.dtype).eps * terms, near, exact)
    return mdp.replace(reward=means, reward_noise=None)


def _with_both_returns(task: ReturnToGo) -> tuple[MDP, np.ndarray, np.ndarray, np.ndarray]:
    """An MDP whose states hold the expected and the paid return so far.

    With it come the extension's state behind each, the paid returns `[R]`, and `[S, R]`: which of them each has.
    """
    moves, amounts = paying_moves(task.mdp)
    paid, unit = in_units(amounts, None)
    reward = as_typed(task.mdp.reward)
    seen = np.round(reward[tuple(moves.places[3 - reward.ndim : 3])] / unit_of(task.extension)).astype(int)
    both = unfold(task.mdp, moves, (0, 0), lambda sums, _, m: (sums[0] + int(seen[m]), sums[1] + int(paid[m])), None)
    numbers = {node: number for number, node in enumerate(return_origin(task.extension).states)}
    seen_as, gathered = np.array([(numbers[state, sums[0]], sums[1]) for state, sums in both.nodes]).T
    levels = np.unique(gathered[both.last])
    return both.mdp, seen_as, levels * unit, gathered[:, None] == levels
