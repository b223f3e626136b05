"""Built-in MDPs. Every real-valued parameter can be an axis of a sweep."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl.envs.dirichlet import dirichlet_rows
from jaxudrl.envs.kernels import leads_to, slippery, weighted
from jaxudrl.mdp import MDP, Table


def _line(states: int) -> np.ndarray:
    """The next states `[S, 2]` of going left and right between two walls."""
    return np.clip(np.arange(states)[:, None] + [-1, 1], 0, states - 1)


def _paying(states: int, actions: int, where: Any) -> np.ndarray:
    reward = np.zeros((states, actions))
    reward[where] = 1
    return reward


def _smallest(rows: np.ndarray, count: int) -> np.ndarray:
    """Where each row's `count` smallest entries are, smallest first."""
    chosen = rows.argpartition(count - 1)[:, :count]  # In an order that depends on the processor.
    return np.take_along_axis(chosen, np.take_along_axis(rows, chosen, 1).argsort(), 1).astype(np.int16)


def two_state(alpha: Real) -> MDP:
    """The counterexample of Štrupl et al.: action `a` leads to state `a` with probability `alpha`; H = 1.

    Args:
        alpha: from 0 to 1. Above 1/2, action `g` is the best for goal `g`.

    Example:
        ```python
        task = ju.CommandExtension(ju.envs.two_state(0.6))
        print(task.optimal_objective())  # 0.6
        ```
    """
    return MDP(slippery(np.array([[0, 1], [0, 1]]), 1 - checks.real("alpha", alpha, 0, 1)), horizon=1)


def bandit(outcomes: Table) -> MDP:
    """Arm `a` leads to state `o` with probability `outcomes[a, o]`, from any state; H = 1."""
    arms = checks.numbers("outcomes", checks.arms(outcomes))
    checks.problem_size(*arms.shape[::-1])
    return MDP(checks.namespace(arms).broadcast_to(arms, (arms.shape[1], *arms.shape)), horizon=1)


def cycle(states: int = 3, horizon: int = 8, slip: Real = 0.0) -> MDP:
    """A ring. Action 0 stays and action 1 moves on; with probability `slip` the other happens.

    Args:
        states: at least 2. Episodes start in state 0, and each step in the last state pays 1.
        horizon: the number of steps.
        slip: from 0 to 1.
    """
    S = checks.whole("states", states, 2, checks.MAX_STATES)
    return MDP(slippery((np.arange(S)[:, None] + [0, 1]) % S, slip), horizon, _paying(S, 2, -1))


def chain(states: int = 8, horizon: int = 10, slip: Real = 0.0) -> MDP:
    """A line, entered at its left end. The actions go left and right, and the right end pays 1.

    Args:
        states: at least 2.
        horizon: the number of steps.
        slip: the probability of going the other way.
    """
    S = checks.whole("states", states, 2, checks.MAX_STATES)
    return MDP(slippery(_line(S), slip), horizon, _paying(S, 2, -1))


def double_chain(states: int = 31, horizon: int = 20, slip: Real = 0.1) -> MDP:
    """A `chain` that is entered in the middle, so that exploring means going both ways.

    Args:
        states: at least 2. Episodes start in state `states // 2`.
        horizon: the number of steps.
        slip: the probability of going the other way.
    """
    line = chain(states, horizon, slip)
    return line.replace(initial=np.arange(states) == states // 2)


def river_swim(states: int = 6, horizon: int = 20, forward: Real = 0.35, back: Real = 0.05, *, ends: Real = 0.6) -> MDP:
    """Drift left (action 0) for 0.005 at the left end, or swim right against the current for 1 at the other.

    The defaults are the benchmark of Osband's TabulaRL.

    Args:
        states: at least 2. Episodes start at the left end.
        horizon: the number of steps.
        forward: the probability that swimming moves right, between the ends.
        back: the probability that it moves left. Otherwise it stays.
        ends: the probability that swimming leaves the left end, and that it holds on to the right end.

    Example:
        ```python
        print(ju.dp.solve(ju.envs.river_swim()).values[0, 0])  # 3.397264
        ```
    """
    S = checks.whole("states", states, 2, checks.MAX_STATES)
    forward, back = checks.real("forward", forward, 0, 1), checks.real("back", back, 0, 1)
    moving, ends = checks.real("forward + back", forward + back, 0, 1 + 1e-6), checks.real("ends", ends, 0, 1)
    left, right = (leads_to(side) for side in np.hsplit(_line(S), 2))
    state, action, after = np.ogrid[:S, :2, :S]
    at_an_end = (state == 0) | (state == S - 1)
    inside, outside = (action == 1) & ~at_an_end, (action == 1) & at_an_end
    terms = [
        (1.0, (action == 0) & left),
        (forward, inside & right),
        (back, inside & left),
        (1 - moving, inside & (after == state)),
        (ends, outside & right),
        (1 - ends, outside & left),
    ]
    return MDP(weighted(S, 2, terms), horizon, _paying(S, 2, (-1, 1)) + 0.005 * _paying(S, 2, (0, 0)))


def hard(gap: Real = 0.4, reach: Real = 1.0, horizon: int = 4, decisions: int = 3, actions: int = 2) -> MDP:
    """A family on which planning needs about `1 / (reach * gap²)` episodes; a wrong choice costs `reach * gap`.

    The start leads with probability `reach` to one of `decisions` states, else to a dead end. There
    each action leads to a state that pays 1 per step with probability 1/2, the last action with
    `1/2 + gap / (horizon - 2)`, and else to the dead end. The states are the start, the decision
    states, the dead end and the paying state.

    Args:
        gap: from 0 to `(horizon - 2) / 2`.
        reach: from 0 to 1.
        horizon: at least 3.
        decisions: the number of decision states.
        actions: at least 2.

    Example:
        ```python
        print(ju.dp.min_gap(ju.envs.hard(gap=0.3), reachable_only=True))  # 0.3
        ```
    """
    H, D = checks.whole("horizon", horizon, 3), checks.whole("decisions", decisions)
    S, A = D + 3, checks.whole("actions", actions, 2)
    checks.problem_size(S, A)
    edge, reach = checks.real("gap", gap, 0, (H - 2) / 2) * (1 / (H - 2)), checks.real("reach", reach, 0, 1)
    dead_end, paying = S - 2, S - 1
    state, action, after = np.ogrid[:S, :A, :S]
    deciding = (state > 0) & (state < dead_end)
    best = deciding & (action == A - 1)
    terms = [
        (reach * (1 / D), (state == 0) & (after > 0) & (after < dead_end)),
        (1 - reach, (state == 0) & (after == dead_end)),
        (0.5, deciding & (after >= dead_end)),
        (edge, best & (after == paying)),
        (-edge, best & (after == dead_end)),
        (1.0, (state >= dead_end) & (after == state)),
    ]
    return MDP(weighted(S, A, terms), H, _paying(S, A, paying))


def ucb_clip_instance(gap: Real = 0.4, states: int = 10, actions: int = 10, horizon: int = 5, seed: int = 0) -> MDP:
    """The UCB-Clip authors' instance, with `V* = gap * (horizon - 1)`.

    The last state pays 1. The last action reaches it from the start with probability `gap`, and
    stays in it. All else leads to the states in between, by random rows.

    Args:
        gap: from 0 to 1.
        states: at least 3.
        actions: at least 2.
        horizon: the number of steps.
        seed: fixes the random rows.
    """
    S, A = checks.whole("states", states, 3), checks.whole("actions", actions, 2)
    checks.problem_size(S, A)
    base = np.zeros((S, A, S))
    base[..., 1:-1] = np.random.default_rng(checks.whole("seed", seed, 0)).random((S, A, S - 2))
    base[0, -1, 1:-1] = base[-1, :, 1:-1] = 1
    base[-1, -1] = np.arange(S) == S - 1
    base /= base.sum(-1, keepdims=True)
    gamble = base[0, -1] + checks.real("gap", gap, 0, 1) * (base[-1, -1] - base[0, -1])
    transition = checks.namespace(gamble).where(_paying(S, A, (0, -1))[..., None] > 0, gamble, base)
    return MDP(transition, horizon, _paying(S, A, -1))


def random_mdp(
    states: int = 10,
    actions: int = 4,
    horizon: int = 5,
    branching: int | None = None,
    concentration: Real = 1.0,
    seed: int = 0,
) -> MDP:
    """Dirichlet rows on `branching` random successors (default: all states), and uniform rewards in [0, 1].

    Args:
        states: S.
        actions: A.
        horizon: the number of steps.
        branching: the number of successors of each state and action.
        concentration: positive. A smaller one makes the rows more nearly deterministic.
        seed: fixes the draw. It is made in float32, so up to that rounding the MDP is the same in
            float64, and under any of JAX's settings for random numbers.

    Example:
        ```python
        mdp = ju.envs.random_mdp(states=20, actions=3, branching=4, seed=1)
        print((mdp.transition > 0).sum(-1).max())  # 4
        ```
    """
    checks.problem_size(states, actions)
    S, A, seed = int(states), int(actions), checks.whole("seed", seed, 0)
    K = S if branching is None else checks.whole("branching", branching, 1, S)
    generator = np.random.default_rng(seed)
    reward = generator.random((S, A)).astype(np.float32)
    chosen = np.stack([_smallest(generator.random((A, S)), K) for _ in range(S)])
    concentration = checks.real("concentration", concentration, strict=True)
    with jax.ensure_compile_time_eval():  # Concrete unless the concentration is traced.
        rows = dirichlet_rows(seed, concentration, S * A, K)
    rows = checks.numbers("rows", rows).reshape(S, A, K)
    place = (np.arange(S)[:, None, None], np.arange(A)[:, None], chosen)
    transition = checks.namespace(rows).zeros((S, A, S), jnp.result_type(float))
    if checks.is_traced(rows):
        return MDP(transition.at[place].set(rows), horizon, reward)
    transition[place] = rows
    return MDP(transition, horizon, reward)
