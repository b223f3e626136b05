"""Dynamic programming and episodes on MDPs with a kernel per step, missing actions, a discount and random rewards."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxudrl as ju
from jaxudrl._tracing.target import tracing_for
from jaxudrl.explore.targets import Target, payouts_of, world_of

S, A, H = 9, 3, 4
KINDS = {
    "per_step": {"per_step": True},
    "available": {"missing": True},
    "discount": {"discount": 0.7},
    "all_dense": {"per_step": True, "missing": True, "discount": 0.7},
    "all_sparse": {"per_step": True, "missing": True, "discount": 0.7, "branching": 2},
}


class Problem:
    """A random MDP, and its mathematics in NumPy on the tables as they were given."""

    def __init__(self, per_step=False, missing=False, discount=1.0, branching=None, low=-2.0, high=3.0):
        rng = np.random.default_rng(0)
        kernels = np.stack([oracles.random_kernel(rng, S, A, branching) for _ in range(H if per_step else 1)])
        self.available = np.ones((S, A), bool)
        if missing:
            self.available = (rng.random((S, A)) < 0.5) | (np.arange(A) == 1 + np.arange(S)[:, None] % 2)
        self.kernel, self.discount = np.broadcast_to(kernels, (H, S, A, S)), discount
        self.reward, self.initial = rng.uniform(low, high, (S, A)), rng.dirichlet(np.ones(S))
        transition = np.where(self.available[..., None], kernels if per_step else kernels[0], np.nan)
        reward = np.where(self.available, self.reward, np.nan)
        self.mdp = ju.MDP(transition, H, reward, self.initial, available=self.available, discount=discount)
        self.policy = rng.random((H, S, A)) * self.available
        self.policy /= self.policy.sum(-1, keepdims=True)

    def q(self, policy=None, reward=None):
        """Q `[H, S, A]` and the value at the start, of actions, of probabilities, or optimal."""
        q, values = np.zeros((H, S, A)), np.zeros(S)
        policy = np.eye(A)[policy] if np.ndim(policy) == 2 else policy
        for h in reversed(range(H)):
            q[h] = (self.reward if reward is None else reward) + self.discount * self.kernel[h] @ values
            values = np.where(self.available, q[h], -np.inf).max(1) if policy is None else (policy[h] * q[h]).sum(1)
        return np.where(self.available, q, -np.inf), values @ self.initial

    def error(self, policy, reward=None):
        return self.q(None, reward)[1] - self.q(policy, reward)[1]

    def occupancy(self):
        mass, found = self.initial, []
        for h in range(H):
            found.append(mass[:, None] * self.policy[h])
            mass = np.einsum("sa,sat->t", found[-1], self.kernel[h])
        return np.stack(found)


@pytest.mark.parametrize("kind", KINDS)
def test_values_gaps_and_occupancy_match_numpy(kind):
    problem = Problem(**KINDS[kind])
    mdp, (best, _), (q, value) = problem.mdp, problem.q(), problem.q(problem.policy)
    solution, evaluation = ju.dp.solve(mdp), ju.dp.evaluate(mdp, problem.policy)
    assert_allclose(solution.q, best, atol=1e-5)
    assert_allclose(solution.values[:-1], best.max(-1), atol=1e-5)
    assert_array_equal(solution.policy, best.argmax(-1))
    assert_allclose(ju.dp.gaps(mdp), best.max(-1, keepdims=True) - best, atol=1e-5)
    assert_allclose(evaluation.q, q, atol=1e-5)
    assert evaluation.values[0] @ problem.initial == pytest.approx(value, abs=1e-5)
    assert_allclose(ju.dp.occupancy(mdp, problem.policy), problem.occupancy(), atol=1e-6)


@pytest.mark.parametrize(("kind", "target"), [("all_dense", "cpu"), ("all_sparse", "cpu"), ("all_sparse", "plain")])
def test_episodes_have_the_occupancy_and_the_error_of_their_policy(kind, target):
    problem = Problem(**KINDS[kind])
    world, actions = world_of(problem.mdp), problem.policy.argmax(-1)
    assert world.kernel.n_slots == (2 if kind == "all_sparse" else S)
    gaps, policy = Target.of(world, problem.mdp, None).gaps, jnp.asarray(problem.policy)

    def play(key):
        episode = world.play(key, policy)
        return episode, world.gaps_along(gaps, episode)

    with tracing_for(target):
        episodes, regrets = jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(0), 20_000))
        assert world.error(gaps, policy) == pytest.approx(problem.error(problem.policy), rel=1e-5)
        assert world.error(gaps, jnp.asarray(actions)) == pytest.approx(problem.error(actions), rel=1e-5)
    pairs = np.asarray(episodes.states[:, :-1] * A + episodes.actions)
    oracles.assert_mean(pairs[..., None] == np.arange(S * A), problem.occupancy().reshape(H, -1), floor=3e-4)
    oracles.assert_mean(regrets, problem.error(problem.policy))


@pytest.mark.parametrize(
    ("kind", "branching"), [("bernoulli", None), ("gaussian", 2), ("next_state", None), ("outcomes", 2)]
)
def test_what_is_paid_has_the_right_mean_and_variance(kind, branching):
    problem, rng = Problem(per_step=True, branching=branching, low=0, high=1), np.random.default_rng(1)
    mean = problem.reward[..., None, None]
    chances, amounts, variance = np.ones(1), mean, 0.0
    if kind == "bernoulli":
        chances, amounts = np.concatenate([1 - mean, mean], -1), np.arange(2.0)
        mdp = problem.mdp.replace(reward_noise="bernoulli")
    elif kind == "gaussian":
        mdp, variance = problem.mdp.replace(reward_noise=0.5), 0.25
    elif kind == "next_state":
        amounts = rng.normal(size=(S, A, S, 1))
        mdp = problem.mdp.replace(transition_reward=amounts[..., 0])
    else:
        chances, amounts = rng.dirichlet(np.ones(3), (S, A, S)), rng.normal(size=(S, A, S, 3))
        mdp = problem.mdp.replace(reward_outcomes=(chances, amounts))
    world = world_of(mdp)
    payouts, keys = payouts_of(world, mdp), jax.random.split(jax.random.key(0), 40_000)
    paid = jax.jit(jax.vmap(lambda key: payouts.paid(key, world.play(key, jnp.asarray(problem.policy)))))(keys)
    weights = (problem.occupancy()[..., None] * problem.kernel)[..., None] * chances
    oracles.assert_mean(paid, (weights * amounts).sum((1, 2, 3, 4)))
    oracles.assert_mean(paid**2, (weights * amounts**2).sum((1, 2, 3, 4)) + variance)
    possible = np.broadcast_to(amounts, weights.shape)[(problem.kernel[..., None] * chances) > 0]
    assert_allclose([payouts.low, payouts.high], [possible.min(), possible.max()], rtol=1e-6)
