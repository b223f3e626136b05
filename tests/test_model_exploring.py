"""The explorers on MDPs with a kernel per step, missing actions and a discount, episode by episode against NumPy."""

from math import e, log, sqrt

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import KINDS, A, H, Problem, S

import jaxudrl as ju

KEY = jax.random.key(0)


def trace(algorithm, steps):
    """After 0, 1, ... steps: the state, its metrics, and its counts as `[(H,) S, A, S']`."""

    def step(state, key):
        return algorithm.step(key, state), (state, algorithm.metrics(state), ju.explore.transition_counts(state))

    found = jax.device_get(jax.jit(lambda: jax.lax.scan(step, algorithm.init(KEY), jax.random.split(KEY, steps))[1])())
    return [jax.tree.map(lambda x, k=k: x[k], found) for k in range(steps)]


def worth(problem, steps=H):
    return sum(problem.discount**t for t in range(steps))


def backup(problem, counts, rule, value_cap=lambda _: np.inf):
    """`rule(h, s, a, n, estimated row, discounted next values)` is the Q of one available pair."""
    counts, q, values = np.broadcast_to(counts, (H, S, A, S)), np.full((H, S, A), -np.inf), np.zeros(S)
    for h in reversed(range(H)):
        for s, a in np.argwhere(problem.available):
            n = counts[h, s, a].sum()
            q[h, s, a] = rule(h, s, a, n, counts[h, s, a] / n if n else np.full(S, 1 / S), problem.discount * values)
        values = np.minimum(q[h].max(1), value_cap(h))
    return q


def optimistic_q(problem, counts, reward, bonus=lambda *_: 0, previous=None):
    unit = (reward - reward[problem.available].min()) / np.ptp(reward[problem.available]) if reward.any() else reward

    def rule(h, s, a, n, row, values):
        ceiling = worth(problem) if previous is None else previous[h, s, a]
        return min(ceiling, unit[s, a] + bonus(n, row, values) + row @ values) if n else ceiling

    return backup(problem, counts, rule)


@pytest.mark.parametrize(
    ("kind", "options", "per_step"),
    [
        ("all_sparse", {}, False),
        ("available", {"discount": 0.0}, False),
        ("discount", {"branching": 2}, True),
    ],
)
def test_ucbvi(kind, options, per_step, float64):
    problem = Problem(**KINDS[kind], **options)
    learner = ju.explore.ucbvi(problem.mdp, lambda seen: (0.1 + seen.variance) / seen.visits, per_step=per_step)
    rewards, q, regret, before = problem.reward[problem.available], None, 0.0, 0

    def bonus(n, row, values):
        return (0.1 + row @ values**2 - (row @ values) ** 2) / n

    for number, (state, metrics, counts) in enumerate(trace(learner, 60)):
        assert counts.shape == ((S, A, S) if kind == "available" else (H, S, A, S))
        assert_array_equal(state.counts.visits, counts.sum(-1))
        if number and counts.ndim == 4:
            h, s, a, after = np.nonzero(counts - before)
            assert_array_equal(a, oracles.greedy(q)[h, s])
            assert_array_equal(after[:-1], s[1:])
            assert problem.kernel[h, s, a, after].all()
        q = optimistic_q(problem, counts, problem.reward, bonus, q)
        assert_allclose(state.q, q, atol=1e-9)
        assert_array_equal(state.policy, oracles.greedy(q))
        assert metrics["regret"] == pytest.approx(regret, abs=1e-9)
        bound = rewards.min() * worth(problem) + np.ptp(rewards) * q[0].max(1) @ problem.initial
        assert metrics["optimistic_value"] == pytest.approx(bound)
        regret, before = regret + problem.error(oracles.greedy(q)), counts
    assert q[q > -np.inf].min() < worth(problem) / 2


def test_a_discounted_learner_finds_a_small_gap_beside_a_penalty():
    reward, available = [[5.0, 0.9, 1.0, -1e6]], [[False, True, True, True]]
    mdp = ju.MDP(np.ones((1, 4, 1)), 20, reward, available=available, discount=0.9)
    state, metrics = ju.run(ju.explore.ucbvi(mdp, None, per_step=True), KEY, 100, record=[100])
    assert_array_equal(state.policy, 2)
    assert metrics["error"] == 0
    assert metrics["optimistic_value"] == pytest.approx((1 - 0.9**20) / 0.1, rel=1e-5)


def test_exploring_and_planning_afterwards(float64):
    problem = Problem(**KINDS["all_sparse"])
    other = np.where(problem.available, -problem.reward, np.nan)
    explorer = ju.explore.minimax(problem.mdp, 0.02, rewards=other[None], history=40)
    errors = []
    for state, metrics, counts in trace(explorer, 40):
        q = optimistic_q(problem, counts, np.zeros((S, A)), lambda n, *_: 0.02 * (H / sqrt(n) + (S + H) / n))
        assert_array_equal(state.policy, oracles.greedy(q))
        assert metrics["exploration_value"] == pytest.approx(q[0].max(1) @ problem.initial)
        planned = oracles.greedy(optimistic_q(problem, counts, -problem.reward, lambda n, *_: 0.02 * H / sqrt(2 * n)))
        errors.append(problem.error(planned, -problem.reward))
        assert metrics["errors"] == pytest.approx(errors[-1], abs=1e-9)
    bonus = ju.bonuses.hoeffding(0.02, 0.5)
    assert metrics["mixture_errors"] == pytest.approx(np.mean(errors[1:]))
    assert ju.explore.plan_mixture(problem.mdp, state, other, bonus).error == pytest.approx(np.mean(errors[1:]))
    assert_array_equal(ju.explore.plan(problem.mdp, state, other, bonus).policy, planned)
    with pytest.raises(ValueError, match="per step"):
        ju.explore.plan(problem.mdp, counts.sum(0))


@pytest.mark.parametrize("name", ["rf_ucrl", "rf_express"])
def test_methods_that_cap_only_their_values(name, float64):
    problem, scale = Problem(**KINDS["all_dense"]), 0.1 if name == "rf_ucrl" else 1e-4

    def rule(h, s, a, n, row, values):
        n = max(n, 1)
        if name == "rf_ucrl":
            beta = log(2 * S * A * H / 0.1) + (S - 1) * log(e * (1 + n / (S - 1)))
            return scale * worth(problem, H - h) * sqrt(beta / n) + row @ values
        return (
            scale * 15 * H**2 * (log(3 * S * A * H / 0.1) + S * log(8 * e * (n + 1))) / n + (1 + 1 / H) * row @ values
        )

    def cap(h):
        return 2 * worth(problem, H - h) if name == "rf_ucrl" else worth(problem)

    explorer = getattr(ju.explore, name)(problem.mdp, 0.0, scale=scale, ties="random", mixture=False)
    for state, metrics, counts in trace(explorer, 40):
        q = backup(problem, counts, rule, cap)
        assert_allclose(np.take_along_axis(q, state.policy[..., None], -1)[..., 0], q.max(-1))
        assert metrics["exploration_value"] == pytest.approx(np.minimum(q[0].max(1), cap(0)) @ problem.initial)
    planned = oracles.greedy(optimistic_q(problem, counts, problem.reward))
    assert metrics["error"] == pytest.approx(problem.error(planned))


def test_random_actions_are_uniform_over_the_available_ones():
    problem = Problem(missing=True)
    explorer = ju.explore.uniform(problem.mdp, mixture=False, per_step=True)
    states = ju.final_states(oracles.quiet_sweep(lambda: explorer, seeds=64, steps=50, states=True))
    problem.policy = np.broadcast_to(problem.available / problem.available.sum(1, keepdims=True), (H, S, A))
    counts = np.asarray(ju.explore.transition_counts(states))
    assert not counts[:, :, ~problem.available].any()
    oracles.assert_mean(counts.sum(-1) / 50, problem.occupancy(), floor=1e-3)
    planned = ju.explore.plan(problem.mdp, counts, bonus=None, per_step=True)
    assert_allclose(planned.error, [problem.error(np.asarray(policy)) for policy in planned.policy], atol=1e-5)


@pytest.mark.parametrize(("kind", "draws"), [("all_sparse", 30), ("available", 1000)])
def test_the_generative_model_draws_for_each_step_and_available_pair(kind, draws):
    problem = Problem(**KINDS[kind])
    _, metrics, counts = trace(ju.explore.generative(problem.mdp, draws, per_step=True), 21)[-1]
    assert_array_equal(counts.sum(-1), np.broadcast_to(20 * draws * problem.available, (H, S, A)))
    missed = (counts / (20 * draws) - problem.kernel)[:, problem.available]
    assert abs(missed).max() < 4.5 * 0.5 / sqrt(20 * draws)
    assert metrics["model_error"] == pytest.approx(abs(missed).sum(-1).mean(), rel=1e-4)
    planned = oracles.greedy(optimistic_q(problem, counts, problem.reward))
    assert metrics["error"] == pytest.approx(problem.error(planned), abs=1e-5)


def test_learners_of_several_rewards(float64):
    problem = Problem(**KINDS["all_sparse"])
    rewards = np.where(problem.available, np.stack([problem.reward, -problem.reward]), -np.inf)
    state, metrics, counts = trace(ju.explore.per_reward(problem.mdp, rewards, None, ties="random"), 30)[-1]
    assert not counts[:, :, ~problem.available].any()
    assert_allclose(
        metrics["errors"],
        [problem.error(p, r) for p, r in zip(state.policy, [problem.reward, -problem.reward], strict=True)],
    )

    regret, rewards[1] = 0.0, rewards[0]
    for _, metrics, counts in trace(ju.explore.multi_objective(problem.mdp, rewards, scale=0.01), 30):
        assert metrics["regret"] == pytest.approx(regret, abs=1e-9)
        q = optimistic_q(problem, counts, problem.reward, lambda n, *_: 0.01 * H * sqrt(2 / n))
        regret += problem.error(oracles.greedy(q))


@pytest.mark.parametrize("per_step", [False, True])
def test_commands_are_planned_with_available_actions_on_the_counts_of_each_step(per_step):
    problem = Problem(per_step, missing=True, discount=0.5, branching=2)
    task, counts = ju.CommandExtension(problem.mdp), np.rint(1e5 * problem.kernel * problem.available[..., None])
    policy = np.asarray(ju.explore.plan_commands(task, counts, per_step=True))
    assert not policy[:, :, ~problem.available].any()
    best = reached = np.eye(S)
    for h in reversed(range(H)):
        best = np.where(problem.available[..., None], problem.kernel[h] @ best, 0).max(1)
        reached = np.einsum("gsa,sag->sg", policy[H - 1 - h], problem.kernel[h] @ reached)
    assert_allclose(reached, best, atol=1e-4)
