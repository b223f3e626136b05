"""What a model-based agent keeps of its episodes, and the optimistic backup on it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops import experience
from jaxudrl._ops.counts import Counts, Estimate
from jaxudrl._ops.experience import Experience
from jaxudrl._ops.rewards import UnitReward
from jaxudrl._ops.wide import Wide
from jaxudrl.bonuses import Bonus
from jaxudrl.explore.agents import Episode
from jaxudrl.explore.backup import optimistic
from jaxudrl.explore.settings import require_bonus
from jaxudrl.explore.targets import by_action, world_of
from jaxudrl.mdp import MDP, Table


class Backup(NamedTuple):
    """The result of `Estimator.optimistic`."""

    chosen: Array  # [H, S]
    values: Array  # [S]: those of the first step.
    by_action: Array  # [H, A, S]

    @property
    def actions(self) -> Array:
        """`[H, S]`. If a bonus or a reward was NaN they are -1, which `online` reports."""
        return jnp.where(jnp.isnan(self.values).any(), -1, self.chosen)

    @property
    def q(self) -> Array:
        """`[H, S, A]`."""
        return self.by_action.mT


class Estimator:
    """Counts of transitions and sums of rewards, for a model-based agent.

    It holds no data. `empty()` gives a pytree for the agent's state, which the other methods take as `seen`. Of the
    MDP it uses the sizes, the available actions and the discount. It stores the counts of a sparse MDP sparsely,
    which no result depends on. A sweep's states have room for the transitions of all its points. `visits`,
    `mean_rewards` and `counts` read any state; the other methods refuse one of another sparsity.

    Args:
        mdp: the problem.
        per_step: whether to count each step apart. It does so anyway if the kernel or the reward depends on the
            step. Tables over pairs then have a first axis H.

    Example:
        ```python
        mdp = ju.envs.river_swim()
        model = ju.explore.Estimator(mdp)
        seen = model.add(model.empty(), ju.explore.play(jax.random.key(0), mdp, np.ones(6, int)))
        print(model.visits(seen), model.optimistic(seen, ju.bonuses.hoeffding(0.1)).actions[0])
        ```
    """

    def __init__(self, mdp: MDP, per_step: bool = False) -> None:
        self._mdp, self._world = mdp, world_of(mdp)
        self._per_step = checks.flag("per_step", per_step) or "per_step" in mdp.features or mdp.reward.ndim == 3

    def empty(self) -> Experience:
        """Nothing seen."""
        return experience.nothing(self._world, self._mdp.horizon, self._per_step)

    def add(self, seen: Experience, episode: Episode) -> Experience:
        """With one more episode of this MDP."""
        checks.shape("The episode's actions", episode.actions, H=(self._mdp.horizon,))
        if not checks.is_traced((episode, self._mdp)):
            _require_possible(self._mdp, episode)
        rewards = checks.voided(jnp.asarray(episode.rewards, seen.paid.value.dtype), self._owns(seen))
        return experience.with_episode(self._world, seen, episode.states, episode.actions, rewards)

    def visits(self, seen: Experience) -> Array:
        """`[(H,) S, A]` integers."""
        return seen.by_pair.mT

    def mean_rewards(self, seen: Experience) -> Array:
        """`[(H,) S, A]`, and zero for a pair that was never tried."""
        return (seen.paid.value / jnp.maximum(seen.by_pair, 1).astype(seen.paid.value.dtype)).mT

    def counts(self, seen: Experience) -> Counts:
        """The transitions in the form that `plan` and `transition_counts` take."""
        return experience.counts(self._world, seen)

    def expect(self, seen: Experience, values: Array, step: Array | int = 0) -> Array:
        """`[S, A]`: the mean of `[S]` values under a step's estimated kernel, and zero for an untried pair."""
        values = jnp.asarray(values, seen.paid.value.dtype)
        checks.shape("values", values, S=seen.by_pair.shape[-1:])
        step = checks.indices("step", step, self._mdp.horizon, "steps")
        values = checks.voided(values, self._owns(seen))
        return estimate_of(self, seen).at(step).expect(values).T

    def optimistic(
        self,
        seen: Experience,
        bonus: Bonus | None,
        *,
        reward: Table | None = None,
        previous: Backup | None = None,
        key: Array | None = None,
    ) -> Backup:
        """UCBVI's backup, `Q_h = min(H, r_h + bonus + Phat V_{h+1})`, with `Q_h = H` for an untried pair.

        Args:
            seen: what has been added.
            bonus: one of `ju.bonuses`, any function of `Evidence`, or None.
            reward: `[S, A]` or `[H, S, A]` on [0, 1]. Default: `mean_rewards`.
            previous: an earlier result, whose Q takes the place of H.
            key: breaks ties at random. Without it they go to the first action.

        Returns:
            The greedy `actions` `[H, S]`, the first step's `values` `[S]`, and `q` `[H, S, A]`.
        """
        owned = self._owns(seen)
        estimate, (A, S), H = estimate_of(self, seen), seen.by_pair.shape[-2:], self._mdp.horizon
        table = self._checked_reward(seen, reward)
        zero = jnp.zeros((), estimate.dtype)
        as_it_is = UnitReward(zero, Wide.of(zero + 1), jnp.asarray(by_action(table[None])[0]), None, None, None)
        ceiling = jnp.full((H, A, S), estimate.ceiling, estimate.dtype) if previous is None else previous.by_action
        found = Backup(*optimistic(estimate, as_it_is, require_bonus("bonus", bonus), ceiling=ceiling, tie_key=key))
        return found._replace(values=checks.voided(found.values, owned))

    def _checked_reward(self, seen: Experience, reward: Table | None) -> Array:
        mdp, rule = self._mdp, "this backup needs rewards on [0, 1], as an Agent gets them. Scale them, or use plan"
        if reward is None:
            table, means = self.mean_rewards(seen), mdp.reward
            # Only `play` gives the user's units. Noise may leave the range too, and rightly so.
            in_units = not checks.is_traced(means) and not _on_unit_range(np.asarray(means)).all()
            suspect = in_units and mdp.reward_noise is None and seen.listed is not None
            return checks.entries("The mean reward", table, _on_unit_range(table), rule) if suspect else table
        table = checks.numbers("reward", reward)
        checks.shape("reward", table, SA=mdp.reward.shape[-2:], HSA=(mdp.horizon, *mdp.reward.shape[-2:]))
        table = table if mdp.available is None else checks.namespace(table).where(mdp.available, table, 0)
        table = checks.finite("reward", table, mdp.dtype)
        return table if checks.is_traced(table) else checks.entries("reward", table, _on_unit_range(table), rule)

    def _owns(self, seen: Experience) -> Any:
        """True, or under a trace the condition without which results are NaN."""
        if (owned := experience.is_of(self._world, seen)) is False:
            raise ValueError(
                "This state was counted for an MDP with other possible transitions, such as another point of its "
                "sweep. Read it with counts(seen), which ju.explore.plan and transition_counts take."
            )
        return owned


def _on_unit_range(rewards: Any) -> Any:
    return abs(rewards - 0.5) <= 0.501  # A mean may round to just beyond it.


def _require_possible(mdp: MDP, episode: Episode) -> None:
    """Sparse counts have no place for another transition."""
    states = checks.indices("The episode's states", episode.states, mdp.n_states, "states")
    actions = checks.indices("The episode's actions", episode.actions, mdp.n_actions, "actions")
    checks.shape("The episode's states", states, H=(mdp.horizon + 1,))
    place = np.arange(mdp.horizon), states[:-1], actions, states[1:]
    chances = np.asarray(mdp.transition)[place[-mdp.transition.ndim :]]
    checks.entries("The probability of the episode's step ", chances, chances > 0, "it must be of this MDP")


def estimate_of(model: Estimator, seen: Experience) -> Estimate:
    """The estimated kernel, for `induction`."""
    return experience.estimate(model._world, seen)
