"""Methods that may query any state and action directly, and so need not explore."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxudrl import _checks as checks
from jaxudrl._ops import bellman
from jaxudrl._ops.arrays import einsum, total
from jaxudrl._ops.draws import draw, thresholds
from jaxudrl._ops.greedy import greedy
from jaxudrl._ops.keys import uniform
from jaxudrl._ops.multinomial import multinomial
from jaxudrl.algorithm import Algorithm, Metrics
from jaxudrl.explore.counts import Counts, World, as_tallies
from jaxudrl.explore.targets import REWARD_DIMS, Target, checked_rewards, over_rewards
from jaxudrl.mdp import MDP, Table

_DRAWN_ONE_BY_ONE = 32


class GenerativeState(NamedTuple):
    counts: Counts


def generative(mdp: MDP, draws: int = 1, *, rewards: Table | None = None) -> Algorithm:
    """Estimate the kernel from a generative model, then plan on the estimate without a bonus.

    Each step takes `draws` next states for every state and action. Metrics: `error` for
    `mdp.reward`; `model_error`, the L1 distance between estimated and true rows, averaged over
    pairs; and with `rewards`, `errors` `[R]` and `worst_error`.
    """
    world, draws = World.of(mdp), checks.whole("draws", draws)
    target = Target.of(world, mdp.reward, mdp.horizon)
    others = None if rewards is None else Target.of_each(world, checked_rewards(mdp, rewards), mdp.horizon)

    def step(key: Array, state: GenerativeState) -> GenerativeState:
        drawn = _outcome_counts(key, world.kernel.weights, draws)
        tallies = state.counts.tallies + as_tallies(drawn, world.kernel.successors)
        return GenerativeState(state.counts._replace(tallies=tallies, visits=state.counts.visits + draws))

    def metrics(state: GenerativeState) -> Metrics:
        estimate = state.counts.kernel().weights.astype(mdp.dtype) / jnp.maximum(state.counts.visits, 1).astype(
            mdp.dtype
        )
        found = {
            "error": target.plan(world, state.counts, None)[1],
            "model_error": total(abs(estimate - world.kernel.weights)).mean(),
        }
        return found if others is None else found | over_rewards(others.plan(world, state.counts, None)[1])

    return Algorithm(
        lambda _: GenerativeState(world.no_counts(mdp.horizon)), step, metrics, checks.MAX_COUNT // draws, REWARD_DIMS
    )


class BanditState(NamedTuple):
    counts: Array  # [outcomes, A]


def bandit(outcomes: Table, reward: Table, pulls: int = 1) -> Algorithm:
    """The unsupervised bandit: pull every arm equally often, then learn the reward and pick the best mean.

    With rewards in [0, 1] and m pulls each, a wrong pick has probability at most
    `(A - 1) exp(-gap² m)`. Metrics: `error`, the picked arm's gap, and `wrong`, whether it has one.

    Args:
        outcomes: `[A, O]`, each arm's distribution over outcomes.
        reward: `[O]` or `[A, O]`, what each outcome turns out to pay.
        pulls: of each arm per step.
    """
    table = checks.numbers("outcomes", outcomes)
    if table.ndim != 2:
        raise ValueError(f"outcomes has shape {list(table.shape)}; it must be [arms, outcomes].")
    arms, pulls = checks.distributions("outcomes", table), checks.whole("pulls", pulls)
    paid = checks.finite("reward", reward, arms.dtype)
    checks.shape("reward", paid, O=arms.shape[1:], AO=arms.shape)
    paid = jnp.broadcast_to(paid - paid.min(), arms.shape)
    means = einsum("ao,ao->a", arms, paid)
    gaps = bellman.gaps(means.max()[None], means[None], means.max()[None])[0]

    def metrics(state: BanditState) -> Metrics:
        _, pick = greedy(einsum("oa,ao->a", state.counts.astype(arms.dtype), paid)[:, None], None)
        return {"error": gaps[pick[0]], "wrong": gaps[pick[0]] > 0}

    return Algorithm(
        lambda _: BanditState(jnp.zeros(arms.T.shape, jnp.int32)),
        lambda key, state: BanditState(state.counts + _outcome_counts(key, arms.T, pulls)),
        metrics,
        checks.MAX_COUNT // pulls,
    )


def _outcome_counts(key: Array, probabilities: Array, draws: int) -> Array:
    """How often each outcome on the first axis comes up in `draws` draws from every column."""
    if draws > _DRAWN_ONE_BY_ONE:
        return multinomial(key, draws, probabilities)
    columns = probabilities.reshape(len(probabilities), -1)
    noise = uniform(key, (draws, 1, columns.shape[1]), columns.dtype)
    drawn = draw(thresholds(columns.T), jnp.arange(columns.shape[1]), noise)
    return total((drawn == jnp.arange(len(columns))[:, None]).astype(jnp.int32)).reshape(probabilities.shape)
