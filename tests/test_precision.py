"""Float32 results against float64 NumPy, for rewards of any scale, offset and outlier, and long horizons."""

from fractions import Fraction

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import quiet_sweep

import jaxudrl as ju
from jaxudrl._ops import wide
from jaxudrl._tracing.target import tracing_for

KEY = jax.random.key(0)
S, A, DRAWS = 7, 3, 1000
KINDS = ["plain", "forbidden", "jackpot", "pit", "shared_risk", "toll"]


def hard_problem(seed, horizon, branching):
    """An MDP, counts in the exact proportions of its kernel, and the scale of its ordinary rewards."""
    rng, kind = np.random.default_rng([seed, horizon]), KINDS[seed % len(KINDS)]
    counts = rng.multinomial(DRAWS, oracles.random_kernel(rng, S, A, branching))
    reward, outlier = rng.random((S, A)), 10 ** rng.choice([rng.uniform(2, 7), 7])
    if kind == "forbidden":
        reward[:, rng.integers(A)] = -outlier
    elif kind == "jackpot":  # In a state that nothing leads to.
        counts[..., 0] += counts[..., -1]
        counts[..., -1], reward[-1, 0] = 0, outlier
    elif kind == "toll":  # In the first state, whatever the action.
        reward[0] -= outlier
    elif kind != "plain":  # The last state keeps its visitors, and fines them at every step.
        if kind == "shared_risk":  # Only the rewards set the actions apart.
            counts[:] = counts[:, :1]
        else:
            counts[:, 0, 0] += counts[:, 0, -1]
            counts[:, 0, -1] = 0
        counts[-1], reward[-1] = DRAWS * np.eye(S, dtype=int)[-1], reward[-1] - outlier
    scale, offset = 10.0 ** rng.integers(-9, 9), rng.choice([0, 1, -1]) * 10 ** rng.uniform(0, 6)
    initial = np.r_[rng.dirichlet(np.ones(S - 1)), 0]
    return ju.MDP((counts / DRAWS).astype(np.float32), horizon, scale * (reward + offset), initial), counts, scale


class Truth:
    """An MDP's float32 numbers, solved in float64 with rows that sum to one."""

    def __init__(self, mdp, reward=None, counts=None):
        kernel = np.asarray(mdp.transition if counts is None else counts, float)
        self.kernel, self.initial = kernel / kernel.sum(-1, keepdims=True), np.asarray(mdp.initial, float)
        reward = np.asarray(mdp.reward if reward is None else reward, float)
        self.offset, self.horizon = np.median(reward), mdp.horizon
        self.reward = reward - self.offset
        q = self._q(lambda h, q: q.max(1))
        self.q, self.gaps = self._with_offset(q), q.max(-1, keepdims=True) - q
        self.slack = 3e-13 * abs(q).max(-1, keepdims=True)  # Twice float32's precision, with some to spare.

    def _q(self, value_of, reward=None):
        q, values = np.zeros((self.horizon, S, A)), np.zeros(S)
        for h in reversed(range(self.horizon)):
            q[h] = (self.reward if reward is None else reward[h]) + self.kernel @ values
            values = value_of(h, q[h])
        return q

    def _with_offset(self, q):
        return q + self.offset * np.arange(self.horizon, 0, -1)[:, None, None]

    def q_of(self, policy):
        return self._with_offset(self._q(lambda h, q: (policy * q).sum(1) / policy.sum(1)))

    def error(self, actions, gaps=None):
        actions, states = np.asarray(actions), np.arange(S)
        losses = self._q(lambda h, q: q[states, actions[h]], self.gaps if gaps is None else gaps)
        return self.initial @ losses[0, states, actions[0]]

    def assert_error(self, reported, actions, scale):
        """Only gaps that rounding explains may be left out."""
        rounding = self.error(actions, np.minimum(self.gaps, 1e-5 * scale + self.slack))
        assert float(reported) == pytest.approx(self.error(actions), rel=1e-4, abs=rounding)

    def assert_optimal(self, actions, tolerance):
        chosen = np.take_along_axis(self.gaps, np.asarray(actions)[..., None], -1)
        assert (chosen <= tolerance + self.slack).all(), (chosen - self.slack).max() / tolerance


@pytest.mark.parametrize(
    ("horizon", "branching", "seeds"), [(20, None, range(60)), (300, 2, [3]), (10_000, None, range(6))]
)
def test_dp_and_planning(horizon, branching, seeds):
    for seed in seeds:
        mdp, counts, scale = hard_problem(seed, horizon, branching)
        truth, solution, gaps = Truth(mdp), ju.dp.solve(mdp), np.asarray(ju.dp.gaps(mdp))
        assert_allclose(solution.q, truth.q, rtol=3e-7, atol=1e-6 * scale)
        assert_allclose(solution.values[:-1], truth.q.max(-1), rtol=3e-7, atol=1e-6 * scale)
        assert (abs(gaps - truth.gaps) <= 3e-7 * truth.gaps + 1e-5 * scale + truth.slack).all(), seed
        assert ju.dp.min_gap(mdp) == gaps[gaps > 0].min()
        truth.assert_optimal(solution.policy, 1e-5 * scale)

        policy = np.random.default_rng(seed).dirichlet(np.ones(A), S).astype(np.float32)
        assert_allclose(ju.dp.evaluate(mdp, policy).q, truth.q_of(policy.astype(float)), rtol=3e-7, atol=1e-6 * scale)

        planned = ju.explore.plan(mdp, counts, bonus=None)
        Truth(mdp, counts=counts).assert_optimal(planned.policy, 1e-3 * scale)
        truth.assert_error(planned.error, planned.policy, scale)


@pytest.mark.parametrize("horizon", [20, 2000])
def test_every_reported_error_and_regret(horizon):
    for seed in range(len(KINDS)):
        mdp, _, scale = hard_problem(seed, horizon, None)
        truth, learner = Truth(mdp), ju.explore.ucbvi(mdp, None)
        state, metrics = jax.device_get(ju.run(learner, KEY, 4))
        truth.assert_error(metrics["regret"][1], np.zeros((horizon, S), int), scale)
        truth.assert_error(metrics["error"][4], state.policy, scale)
        assert metrics["regret"][4] == pytest.approx(metrics["error"][:4].sum(dtype=float), rel=1e-6)

        state, metrics = ju.run(
            ju.explore.uniform(mdp) if horizon < 100 else ju.explore.generative(mdp, 5), KEY, 40, [40]
        )
        counts = np.asarray(ju.explore.transition_counts(state.counts))
        policy = ju.explore.plan(mdp, counts, bonus=None).policy
        truth.assert_error(metrics["error"][0], policy, scale)
        if counts.sum(-1).all():
            Truth(mdp, counts=counts).assert_optimal(policy, 1e-3 * scale)


@pytest.mark.parametrize("horizon", [20, 2000])
def test_multi_objective_regret(horizon):
    for seed in range(len(KINDS)):
        mdp, _, scale = hard_problem(seed, horizon, None)
        weights = np.array([[0.25, 0.75]])
        other = np.asarray(mdp.reward) + np.float32(scale * np.random.default_rng(seed).random((S, A)))
        objectives = np.stack([mdp.reward, other])
        regret = ju.run(ju.explore.multi_objective(mdp, objectives, weights), KEY, 1)[1]["regret"][1]
        Truth(mdp, np.tensordot(weights[0], objectives, 1)).assert_error(regret, np.zeros((horizon, S), int), scale)


@pytest.mark.parametrize("target", ["cpu", "plain"])
def test_learners_find_a_small_gap_beside_any_penalty(target):
    def learner(penalty):
        reward = jax.numpy.array([[0.9, 1.0, penalty]])
        return ju.explore.ucbvi(ju.MDP(np.ones((1, 3, 1)), 20, reward), ju.bonuses.hoeffding(1e-12))

    penalties = [-1.0, -1e3, -1e7]
    with tracing_for(target):
        if target == "cpu":
            found = quiet_sweep(learner, {"penalty": penalties}, steps=30).isel(seed=0)
        else:
            found = jax.vmap(lambda penalty: ju.run(learner(penalty), KEY, 30)[1])(np.float32(penalties))
    assert_allclose(found["regret"][:, 1], 2, rtol=1e-5)
    assert_array_equal(found["error"][:, -1], 0)
    assert_allclose(found["optimistic_value"][:, -1], 20, rtol=1e-3)


def test_a_cliff_at_a_long_horizon():
    pytest.importorskip("gymnasium")
    mdp = ju.envs.from_gymnasium("CliffWalking-v1", 2000)
    assert ju.run(ju.explore.ucbvi(mdp, ju.bonuses.hoeffding()), KEY, 1)[1]["regret"][1] == 1987


@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_bandit_keeps_a_small_gap_beside_a_penalty(offset):
    # Both good arms risk the penalty alike, and the last arm is sure of it.
    outcomes, reward = [[0.7, 0, 0.3], [0, 0.7, 0.3], [0, 0, 1]], offset + np.array([0.875, 1, -1e7])
    assert ju.run(ju.explore.bandit(outcomes, reward), KEY, 0)[1]["error"] == pytest.approx(0.7 * 0.125, rel=1e-5)
    assert_array_equal(ju.run(ju.explore.bandit(np.eye(3), reward), KEY, 2)[1]["error"], [0.125, 0, 0])


@pytest.mark.parametrize("paths", [[[0.1, 0.2], [0.3, 0.0]], [[0.7, 0.8], [0.6, 0.9]], [[-0.3, 0.4], [0.2, -0.1]]])
def test_sums_that_differ_only_in_how_their_terms_were_rounded_are_tied(paths):
    kernel, reward = np.eye(3)[[[1, 2], [1, 1], [2, 2]]], np.zeros((3, 2))
    reward[0], reward[1:] = np.array(paths)[:, 0], np.array(paths)[:, 1:]
    assert_array_equal(ju.dp.gaps(ju.MDP(kernel, 2, reward))[0, 0], 0)


def test_rewards_that_differ_in_their_last_bit_by_chance_are_tied():
    third = np.float32(1 / 3)
    mdp = ju.MDP(np.full((2, 2, 2), 0.5), 9, [[0, 0], [third, np.nextafter(third, np.float32(1))]])
    assert ju.dp.min_gap(mdp) == np.inf
    assert ju.dp.min_gap(mdp.replace(reward=1e6 + np.array([[0, 0], [0, 0.0625]]))) == 0.0625  # Also one bit.


def test_tiny_chances_keep_their_gaps():
    kernel = np.array([[[1, 1e-20], [1, 2e-20]], [[0, 1], [0, 1]]])
    assert ju.dp.min_gap(ju.MDP(kernel, 2, [[0, 0], [1, 1]])) == pytest.approx(1e-20, rel=1e-6, abs=0)


def test_values_have_gradients():
    mdp, policy = ju.envs.chain(4, 6, 0.2), np.ones(4, int)

    def values(slip, reward):
        return (
            ju.dp.solve(ju.envs.chain(4, 6, slip)).values[0, 0]
            + ju.dp.evaluate(mdp.replace(reward=reward), policy).values[0, 0]
        )

    by_slip, by_reward = jax.jit(jax.grad(values, (0, 1)))(0.2, mdp.reward)
    above, below = (oracles.value(ju.envs.chain(4, 6, slip)) for slip in (0.201, 0.199))
    assert_allclose(by_slip, (above - below) / 0.002, rtol=1e-3)
    assert_allclose(by_reward, ju.dp.occupancy(mdp, policy).sum(0), atol=1e-5)


@pytest.mark.parametrize("target", ["cpu", "plain"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_sums_against_fractions(dtype, target, float64):
    rng, eps = np.random.default_rng(0), float(np.finfo(dtype).eps)
    weights, high = rng.integers(2**31, size=(50, 20), dtype=np.int32), dtype(10 ** rng.uniform(-3, 7, 50))
    low = dtype(high * eps * rng.uniform(-0.25, 0.25, 50))
    with tracing_for(target):
        found = wide.inner(weights, wide.Wide(high, low)) / 3
    values = [Fraction(float(a)) + Fraction(float(b)) for a, b in zip(high, low, strict=True)]
    for column, a, b in zip(weights.T.tolist(), found.high.tolist(), found.low.tolist(), strict=True):
        expected = sum(w * x for w, x in zip(column, values, strict=True)) / 3
        assert abs((Fraction(a) + Fraction(b)) / expected - 1) < 8 * eps**2
