"""Built-in MDPs. Every real-valued parameter can be an axis of a sweep."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl.mdp import MDP, Table


def moves(targets: Any) -> np.ndarray:
    """The deterministic kernel with these `[S, A]` next states."""
    targets = np.asarray(targets)
    checks.problem_size(*targets.shape)
    return (targets[..., None] == np.arange(len(targets))).astype(float)


def slippery(kernel: np.ndarray, slip: Real) -> Any:
    """With probability `slip`, one of the other actions takes effect."""
    slip = checks.real("slip", slip, 0, 1)
    others = (kernel.sum(1, keepdims=True) - kernel) / (kernel.shape[1] - 1)
    return (1 - slip) * kernel + slip * others


def _line(states: int) -> np.ndarray:
    """The next states `[S, 2]` of going left and right between two walls."""
    return np.clip(np.arange(states)[:, None] + [-1, 1], 0, states - 1)


def _paying(states: int, actions: int, where: Any) -> np.ndarray:
    reward = np.zeros((states, actions))
    reward[where] = 1
    return reward


def two_state(alpha: Real) -> MDP:
    """The counterexample of Štrupl et al.: action `a` leads to state `a` with probability `alpha`; H = 1."""
    return MDP(slippery(moves([[0, 1], [0, 1]]), 1 - checks.real("alpha", alpha, 0, 1)), horizon=1)


def bandit(outcomes: Table) -> MDP:
    """Arm `a` leads to state `o` with probability `outcomes[a, o]`, from any state; H = 1."""
    table = checks.numbers("outcomes", outcomes)
    if table.ndim != 2:
        raise ValueError(f"outcomes has shape {list(table.shape)}; it must be [arms, outcomes].")
    checks.problem_size(*table.shape[::-1])
    arms = checks.numbers("outcomes", checks.distributions("outcomes", table))
    return MDP(checks.namespace(arms).broadcast_to(arms, (arms.shape[1], *arms.shape)), horizon=1)


def cycle(states: int = 3, horizon: int = 8, slip: Real = 0.0) -> MDP:
    """A ring. Action 0 stays and action 1 moves on; with probability `slip` the other happens."""
    S = checks.whole("states", states, 2, checks.MAX_STATES)
    return MDP(slippery(moves((np.arange(S)[:, None] + [0, 1]) % S), slip), horizon, _paying(S, 2, -1))


def chain(states: int = 8, horizon: int = 10, slip: Real = 0.0) -> MDP:
    """A line, entered at its left end. The actions go left and right, and the right end pays 1."""
    S = checks.whole("states", states, 2, checks.MAX_STATES)
    return MDP(slippery(moves(_line(S)), slip), horizon, _paying(S, 2, -1))


def double_chain(states: int = 31, horizon: int = 20, slip: Real = 0.1) -> MDP:
    """A `chain` that is entered in the middle, so that exploring means going both ways."""
    line = chain(states, horizon, slip)
    return line.replace(initial=np.arange(states) == states // 2)


def river_swim(states: int = 6, horizon: int = 20, forward: Real = 0.35, back: Real = 0.05) -> MDP:
    """Drift left (action 0) for 0.005 at the left end, or swim right against the current for 1 at the other.

    Swimming moves right with probability `forward`, left with probability `back`, and else stays.
    """
    S = checks.whole("states", states, 2, checks.MAX_STATES)
    forward, back = checks.real("forward", forward, 0, 1), checks.real("back", back, 0, 1)
    checks.real("forward + back", forward + back, 0, 1 + 1e-6)
    left, right = moves(_line(S)).swapaxes(0, 1)
    swim = forward * right + back * left + (1 - forward - back) * np.eye(S)
    reward = _paying(S, 2, (-1, 1)) + 0.005 * _paying(S, 2, (0, 0))
    return MDP(checks.namespace(swim).stack([left, swim], 1), horizon, reward)


def hard(gap: Real = 0.4, reach: Real = 1.0, horizon: int = 4, decisions: int = 3, actions: int = 2) -> MDP:
    """A family on which planning needs about `1 / (reach * gap²)` episodes; a wrong choice costs `reach * gap`.

    The start leads with probability `reach` to one of `decisions` states, else to a dead end. There
    each action leads to a state that pays 1 per step with probability 1/2, the last action with
    `1/2 + gap / (horizon - 2)`, and else to the dead end. The states are the start, the decision
    states, the dead end and the paying state.
    """
    H, D = checks.whole("horizon", horizon, 3), checks.whole("decisions", decisions)
    S, A = D + 3, checks.whole("actions", actions, 2)
    checks.problem_size(S, A)
    gap, reach = checks.real("gap", gap, 0, (H - 2) / 2), checks.real("reach", reach, 0, 1)
    dead_end, paying = S - 2, S - 1
    base, per_reach, per_gap = np.zeros((3, S, A, S))
    base[[0, dead_end], :, dead_end] = base[paying, :, paying] = 1
    base[1:dead_end, :, dead_end:] = 0.5
    per_reach[0, :, 1:dead_end], per_reach[0, :, dead_end] = 1 / D, -1
    per_gap[1:dead_end, -1, dead_end:] = np.array([-1, 1]) / (H - 2)
    return MDP(base + reach * per_reach + gap * per_gap, H, _paying(S, A, paying))


def ucb_clip_instance(gap: Real = 0.4, states: int = 10, actions: int = 10, horizon: int = 5, seed: int = 0) -> MDP:
    """The UCB-Clip authors' instance, with `V* = gap * (horizon - 1)`.

    The last state pays 1. The last action reaches it from the start with probability `gap`, and
    stays in it. All else leads to the states in between, by random rows that `seed` fixes.
    """
    S, A = checks.whole("states", states, 3), checks.whole("actions", actions, 2)
    checks.problem_size(S, A)
    base, per_gap = np.zeros((2, S, A, S))
    base[..., 1:-1] = np.random.default_rng(checks.whole("seed", seed, 0)).random((S, A, S - 2))
    base[0, -1, 1:-1] = base[-1, :, 1:-1] = 1
    base[-1, -1] = np.arange(S) == S - 1
    base /= base.sum(-1, keepdims=True)
    per_gap[0, -1] = base[-1, -1] - base[0, -1]
    return MDP(base + checks.real("gap", gap, 0, 1) * per_gap, horizon, _paying(S, A, -1))


def random_mdp(
    states: int = 10,
    actions: int = 4,
    horizon: int = 5,
    branching: int | None = None,
    concentration: Real = 1.0,
    seed: int = 0,
) -> MDP:
    """Dirichlet rows on `branching` random successors (default: all states), and uniform rewards in [0, 1].

    A smaller `concentration` makes the rows more nearly deterministic. `seed` fixes the draw.
    """
    checks.problem_size(states, actions)
    K = states if branching is None else checks.whole("branching", branching, 1, states)
    generator = np.random.default_rng(checks.whole("seed", seed, 0))
    reward = generator.random((states, actions))
    chosen = generator.random((states, actions, states)).argpartition(K - 1)[..., :K]
    concentration = checks.real("concentration", concentration, strict=True)
    with jax.ensure_compile_time_eval():  # Concrete unless the concentration is traced.
        rows = _dirichlet(jax.random.key(seed), concentration, jnp.zeros(chosen.shape))
    place = (np.arange(states)[:, None, None], np.arange(actions)[:, None], chosen)
    transition = np.zeros((states, actions, states), rows.dtype)
    if checks.is_traced(rows):
        return MDP(jnp.asarray(transition).at[place].set(rows), horizon, reward)
    transition[place] = rows
    return MDP(transition, horizon, reward)


@jax.jit
def _dirichlet(key: Array, concentration: Real, like: Array) -> Array:
    return jax.random.dirichlet(key, jnp.full(like.shape[-1], concentration, like.dtype), like.shape[:-1])
