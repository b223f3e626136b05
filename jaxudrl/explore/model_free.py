"""Baselines that keep a table of Q: optimistic Q-learning, UCB momentum Q-learning, and epsilon-greedy.

t counts the visits to `(h, s, a)`, and m the steps left, both with this one. Each step touches only its own tables,
so an update after the episode, of all steps at once, is the same as one along it.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._checks import Real
from jaxudrl._ops import paths
from jaxudrl._ops.discounts import Discount, discounted, steps_left
from jaxudrl._ops.visits import Visit, marked, nearly_greedy, scaled
from jaxudrl.algorithm import Algorithm
from jaxudrl.explore.agents import Agent, Episode
from jaxudrl.explore.pieces import greedy
from jaxudrl.explore.playing import played
from jaxudrl.mdp import FEATURES, MDP, require_mdp


class Told(NamedTuple):
    """All that a learner is told about its MDP."""

    shape: tuple[int, int, int]  # H, S, A
    available: np.ndarray | None  # [S, A]
    discount: Discount | None
    left: Array  # [H]: m, in which each step counts with its discount.

    @staticmethod
    def of(mdp: MDP) -> "Told":
        H = require_mdp(mdp, FEATURES).horizon
        checks.size("A table of Q", (H, mdp.n_states, mdp.n_actions))
        discount = Discount.of(mdp.discount, H, mdp.dtype)
        return Told((H, mdp.n_states, mdp.n_actions), mdp.available, discount, steps_left(discount, H, mdp.dtype)[:-1])

    def table(self, by_step: Array | float) -> Array:
        """`[H, S, A]` with one value at each step, and -inf for an unavailable action."""
        table = jnp.broadcast_to(jnp.asarray(by_step, self.left.dtype).reshape(-1, 1, 1), self.shape)
        return table if self.available is None else jnp.where(self.available, table, -jnp.inf)

    def later(self, values: Array) -> Array:
        """From the `[H]` values of an episode's states, the discounted value of each step's next state."""
        return discounted(self.discount, jnp.pad(values[1:], (0, 1)))


class QState(NamedTuple):
    visits: Array  # [H, S, A]
    q: Array  # [H, S, A]: -inf for an unavailable action.
    actions: Array  # [H, S]


def q_learning(
    mdp: MDP,
    scale: Real = 1.0,
    *,
    form: str = "practical",
    episodes: int | None = None,
    delta: Real = 0.1,
    regret: str = "exact",
) -> Algorithm:
    """Optimistic Q-learning (Jin et al. 2018). One step is one episode.

    With t the visits to `(h, s, a)` and m the steps left, the practical form is that of Ménard et al.'s (2021)
    experiments. Q starts at 0, and it is greedy for `Q + b`, with ties to the first action:

        Q += (H + 1) / (H + t) * (r + V_{h+1}(s') - Q)
        b = min(scale / sqrt(t) + m / t, m),  V_h = min(m, max_a (Q + b))

    The paper's form starts Q at H and is greedy for it. Its constants are this library's own:

        Q += (H + 1) / (H + t) * (r + V_{h+1}(s') + scale * sqrt(H³ i / t) - Q)
        i = ln(S A K H / delta),  V_h = min(H, max_a Q)

    Args:
        mdp: the learner sees only its episodes.
        scale: as above.
        form: `"practical"` or `"paper"`.
        episodes: the K of the paper's form.
        delta: its failure probability.
        regret: `"exact"` or `"path"`, as in `online`, whose state and metrics it has.

    Example:
        ```python
        _, metrics = ju.run(ju.explore.q_learning(ju.envs.river_swim()), jax.random.key(0), steps=1000)
        print(metrics["regret"][-1])
        ```
    """
    told, scale = Told.of(mdp), checks.real("scale", scale)
    if checks.choice("form", form, ("practical", "paper")) == "practical":
        return played(mdp, _practical_agent(told, scale), regret, scale)
    if episodes is None:
        raise ValueError('form="paper" needs episodes, the number that will be run.')
    width = papers_width(told, scale, episodes, delta)
    return played(mdp, papers_agent(told, width), regret, width)


def _first_state(told: Told, start: Array | float) -> QState:
    first = 0 if told.available is None else told.available.argmax(1)
    return QState(jnp.zeros(told.shape, jnp.int32), told.table(start), jnp.full(told.shape[:2], first, jnp.int32))


def _bonus(scale: Real, visits: Array, left: Array) -> Array:
    """b, which is m for an untried pair."""
    share = 1 / jnp.maximum(visits, 1).astype(left.dtype)
    return jnp.minimum(scale * jnp.sqrt(share) + left * share, left)


def _visit(q: Array, visits: Array, episode: Episode) -> Visit:
    return Visit.of(episode.rows(q), episode.rows(visits), episode.actions)


def _towards(target: Array, here: Visit) -> Array:
    """Q-learning's `[H]` changes of Q."""
    H = len(target)
    return (H + 1) / (H + here.t) * (target - here.at_action(here.q))


def _practical_agent(told: Told, scale: Real) -> Agent:
    def update(state: QState, episode: Episode) -> QState:
        visits, left = episode.add(state.visits, 1), told.left[:, None]
        here = _visit(state.q, visits, episode)
        values = jnp.minimum(greedy(here.q + _bonus(scale, here.visits - here.taken, left))[0], told.left)
        change = _towards(episode.rewards + told.later(values), here)
        _, chosen = greedy(here.after(change, _bonus(scale, here.visits, left)))
        return QState(visits, episode.add(state.q, change), episode.write(state.actions, chosen))

    def first_values(state: QState) -> Array:
        return jnp.minimum((state.q[0] + _bonus(scale, state.visits[0], told.left[0])).max(1), told.left[0])

    return Agent(lambda _: _first_state(told, 0), lambda _, state: state.actions, update, first_values)


def papers_width(told: Told, scale: Real, episodes: int, delta: Real) -> Real:
    """`scale * sqrt(H³ i)`."""
    delta = checks.real("delta", delta, 0, 1, strict=True)
    log = math.log(math.prod(told.shape) * checks.whole("episodes", episodes)) - checks.namespace(delta).log(delta)
    width = checks.real("scale", scale) * (float(told.shape[0]) ** 3 * log) ** 0.5
    return width if checks.is_traced(width) else float(width)


def papers_agent(told: Told, width: Real) -> Agent:
    """The paper's Q-learning with the bonus `width / sqrt(t)`. It also learns from another's episodes."""
    ceiling = told.left[0]

    def update(state: QState, episode: Episode) -> QState:
        visits = episode.add(state.visits, 1)
        here = _visit(state.q, visits, episode)
        values = jnp.minimum(greedy(here.q)[0], ceiling)
        change = _towards(episode.rewards + told.later(values) + width / jnp.sqrt(here.t), here)
        return QState(visits, episode.add(state.q, change), episode.write(state.actions, greedy(here.after(change))[1]))

    def first_values(state: QState) -> Array:
        return jnp.minimum(state.q[0].max(1), ceiling)

    return Agent(lambda _: _first_state(told, ceiling), lambda _, state: state.actions, update, first_values)


class MomentumState(NamedTuple):
    visits: Array  # [H, S, A]
    q: Array  # [H, S, A]
    actions: Array  # [H, S]
    values: Array  # [H, S]
    bias: Array  # [H, S, A, K]: U at the K listed successors of each pair. No other entry would ever be read.


MomentumState.ragged = ("bias",)  # type: ignore[attr-defined]


def ucbmq(mdp: MDP, scale: Real = 1.0, *, regret: str = "exact") -> Algorithm:
    """UCB momentum Q-learning (Ménard et al. 2021), as in its authors' experiments. One step is one episode.

    It is greedy for `Q + b`, with the b of `q_learning`. Q starts at 0; V and the table `U[h, s, a, s']` start at m.

        a = 1 / t,  g = H (t - 1) / (t (H + t))
        Q += a * (r + V_{h+1}(s') - Q) + g * (V_{h+1}(s') - U[s'])
        V_h(s) = clip(max_a (Q + b), 0, V_h(s)),  U += (a + g) * (V_{h+1} - U)

    Args:
        mdp: the learner sees only its episodes.
        scale: multiplies the first term of b.
        regret: `"exact"` or `"path"`, as in `online`, whose state and metrics it has.

    Example:
        ```python
        _, metrics = ju.run(ju.explore.ucbmq(ju.envs.river_swim()), jax.random.key(0), steps=1000)
        print(metrics["regret"][-1])
        ```
    """
    told, scale = Told.of(mdp), checks.real("scale", scale)
    successors, left = paths.successors(mdp.transition, mdp.horizon), told.left
    H, S, A, K = successors.shape

    def init(_: Array) -> MomentumState:
        values, bias = (jnp.broadcast_to(left, shape[::-1]).T for shape in [(H, S), (H, S, A, K)])
        return MomentumState(*_first_state(told, 0), values, bias)

    def update(state: MomentumState, episode: Episode) -> MomentumState:
        visits = episode.add(state.visits, 1)
        here, old_values = _visit(state.q, visits, episode), episode.read(state.values)
        rate, momentum = 1 / here.t, H * (here.t - 1) / (here.t * (H + here.t))
        listed = episode.read(successors)  # [H, K], like the drift of V_{h+1} from U.
        drift = discounted(told.discount, paths.read_ahead(state.values, listed)) - episode.read(state.bias)
        surprise = episode.rewards + told.later(old_values) - here.at_action(here.q)
        change = rate * surprise + momentum * marked(listed == episode.states[1:, None], drift)
        best, chosen = greedy(here.after(change, _bonus(scale, here.visits, left[:, None])))
        return MomentumState(
            visits,
            episode.add(state.q, change),
            episode.write(state.actions, chosen),
            episode.add(state.values, jnp.clip(best, 0, old_values) - old_values),
            episode.add(state.bias, scaled(rate + momentum, drift)),
        )

    agent = Agent(init, lambda _, state: state.actions, update, lambda state: state.values[0])
    return played(mdp, agent, regret, scale)


class EpsilonState(NamedTuple):
    visits: Array  # [H, S, A]
    q: Array  # [H, S, A]
    probabilities: Array  # [H, S, A]


def epsilon_greedy(mdp: MDP, epsilon: Real = 0.1, *, regret: str = "exact") -> Algorithm:
    """Q-learning (Watkins 1989) with random actions in place of optimism. One step is one episode.

    Q starts at 0. With probability `epsilon` the action is uniform, and otherwise uniform among the greedy ones.
    The rate is that of `q_learning`, so only the exploration differs:

        Q += (H + 1) / (H + t) * (r + max_a Q_{h+1}(s', a) - Q)

    Args:
        mdp: the learner sees only its episodes.
        epsilon: from 0 to 1.
        regret: `"exact"` or `"path"`, as in `online`, whose state and metrics it has. It includes the random actions.

    Example:
        ```python
        _, metrics = ju.run(ju.explore.epsilon_greedy(ju.envs.chain(4, horizon=5)), jax.random.key(0), steps=200)
        print(metrics["error"][-1])
        ```
    """
    told, epsilon = Told.of(mdp), checks.real("epsilon", epsilon, 0, 1)

    def init(_: Array) -> EpsilonState:
        return EpsilonState(jnp.zeros(told.shape, jnp.int32), told.table(0), nearly_greedy(told.table(0), epsilon))

    def update(state: EpsilonState, episode: Episode) -> EpsilonState:
        visits = episode.add(state.visits, 1)
        here = _visit(state.q, visits, episode)
        change = _towards(episode.rewards + told.later(greedy(here.q)[0]), here)
        rows = nearly_greedy(here.after(change), epsilon)
        return EpsilonState(visits, episode.add(state.q, change), episode.write(state.probabilities, rows))

    return played(mdp, Agent(init, lambda _, state: state.probabilities, update), regret, epsilon)
