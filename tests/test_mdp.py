import itertools

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxudrl as ju

GOOD = np.full((3, 2, 3), 1 / 3)


def changed(index, value):
    kernel = GOOD.copy()
    kernel[index] = value
    return kernel


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transition": changed((2, 1), [0.3, 0.3, 0.3])}, r"sum of transition\[2, 1\] is 0.9; .* must sum to 1"),
        ({"transition": changed((1, 0), [1.2, -0.2, 0])}, r"transition\[1, 0, 1\] is -0.2; .* negative"),
        ({"transition": changed((0, 1, 2), np.nan)}, r"transition\[0, 1, 2\] is nan"),
        ({"transition": GOOD.swapaxes(0, 1)}, 'layout="ASS"'),
        ({"transition": oracles.random_kernel(np.random.default_rng(0), 3, 2).T}, "first axis does sum to 1"),
        ({"transition": [[[1, 0]], [[1]]]}, "rectangular"),
        ({"transition": "kernel.npy"}, "real numbers"),
        ({"transition": np.broadcast_to(0.0, (9000, 1, 9000))}, "states is 9,000; .* 8,192"),
        ({"transition": np.broadcast_to(0.0, (8000, 8, 8000))}, "the limit is 268,435,456"),
        ({"horizon": 0}, "horizon is 0"),
        ({"horizon": 2.5}, "horizon must be an integer"),
        ({"horizon": 10**6}, "10,000"),
        ({"reward": np.zeros((2, 3))}, "swapped"),
        ({"reward": np.zeros((3, 2, 3))}, "transition_reward"),
        ({"reward": np.full((3, 2), np.inf)}, r"reward\[0, 0\] is inf"),
        ({"reward": np.zeros((3, 2)), "transition_reward": GOOD}, "not both"),
        ({"initial": [0.5, 0.2, 0.2]}, "sum of initial is 0.9"),
        ({"initial": 1}, "a probability for each state"),
        ({"state_names": ["a", "a", "b"]}, "2 distinct"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ju.MDP(**{"transition": GOOD, "horizon": 4} | arguments)


def test_rounded_rows_are_renormalised(float64):
    kernel = oracles.random_kernel(np.random.default_rng(0), 40, 3)
    for rounded in (kernel.round(4), kernel.astype(np.float32).astype(float)):
        assert_allclose(ju.MDP(rounded, 2).transition.sum(-1), 1, atol=1e-14)


def test_dtype_follows_the_caller(float64):
    assert ju.MDP(GOOD, 2).reward.dtype == np.float64
    assert ju.dp.solve(ju.MDP(GOOD.astype(np.float32), 2, np.ones((3, 2)))).values.dtype == np.float32


def test_an_invalid_traced_kernel_gives_nan_not_numbers():
    value = jax.jit(lambda scale: ju.dp.solve(ju.MDP(scale * GOOD, 2, np.ones((3, 2)))).values[0, 0])
    assert value(1.0) == pytest.approx(2)
    assert np.isnan(value(0.9))


def test_mdp_is_an_immutable_pytree():
    mdp = ju.envs.chain(4, 3, 0.1)
    assert_allclose(jax.jit(ju.dp.solve)(mdp).values, ju.dp.solve(mdp).values, atol=1e-6)
    with pytest.raises(AttributeError):
        mdp.horizon = 5
    assert mdp.replace(horizon=5).horizon == 5


def test_solve_finds_the_best_of_all_policies(float64):
    rng = np.random.default_rng(1)
    mdp = ju.MDP(oracles.random_kernel(rng, 3, 2), 3, rng.normal(size=(3, 3, 2)), [0.2, 0.3, 0.5])
    best = max(oracles.value(mdp, np.reshape(actions, (3, 3))) for actions in itertools.product(range(2), repeat=9))
    solution = ju.dp.solve(mdp)
    assert solution.values[0] @ mdp.initial == pytest.approx(best, abs=1e-12)
    assert oracles.value(mdp, np.asarray(solution.policy)) == pytest.approx(best, abs=1e-12)
    assert_array_equal(solution.values[-1], 0)
    assert_allclose(solution.q.max(-1), solution.values[:-1])


@pytest.mark.parametrize(("states", "branching"), [(4, None), (21, 3), (150, 70), (80, None)])
def test_values_and_occupancy_on_dense_and_sparse_kernels(states, branching, float64):
    rng = np.random.default_rng(2)
    kernel, reward = oracles.random_kernel(rng, states, 3, branching), rng.random((states, 3))
    mdp, policy = ju.MDP(kernel, 4, reward), rng.dirichlet(np.ones(3), (4, states))
    mass, expected = np.eye(states)[0], []
    for rule in policy:
        expected.append(mass[:, None] * rule)
        mass = np.einsum("sa,sat->t", expected[-1], kernel)
    assert_allclose(ju.dp.occupancy(mdp, policy), expected, atol=1e-14)
    assert ju.dp.evaluate(mdp, policy).values[0, 0] == pytest.approx((np.array(expected) * reward).sum())
    assert ju.dp.solve(mdp).values[0, 0] == pytest.approx(oracles.value(mdp))
    assert_array_equal(ju.dp.reachable(mdp), np.array(expected).sum(-1) > 0)


def test_gaps_ignore_rounding_and_can_skip_unreachable_states():
    instance = ju.envs.ucb_clip_instance(0.4)
    assert ju.dp.solve(instance).values[0, 0] == pytest.approx(1.6)
    assert ju.dp.min_gap(instance) == pytest.approx(0.4)
    assert ju.dp.min_gap(instance, reachable_only=True) == pytest.approx(1.0)
    rng = np.random.default_rng(3)
    all_alike = ju.MDP(oracles.random_kernel(rng, 30, 4), 20, np.full((30, 4), 0.7))
    assert ju.dp.min_gap(all_alike) == np.inf


def test_large_odd_batch_agrees_with_numpy():
    rewards = np.random.default_rng(4).random((40_001, 3, 2)).astype(np.float32)
    values = jax.jit(jax.vmap(lambda reward: ju.dp.solve(ju.MDP(GOOD, 2, reward)).values[0, 0]))(rewards)
    assert_allclose(values, rewards[:, 0].max(-1) + rewards.max(-1).mean(-1), rtol=1e-5)


def test_command_values_match_enumeration_and_the_ordinary_mdp(float64):
    task, policy = oracles.random_task(5)
    goal_map = np.asarray(task.goal_map)
    success = sum(p * (goal_map[states[-1]] == goal) for p, goal, states, _ in oracles.all_trajectories(task, policy))
    assert task.metrics(policy)["objective"] == pytest.approx(success)

    flat = task.to_mdp()
    rules = np.r_[policy.reshape(-1, 2), [[1, 0]]]
    assert_allclose(ju.dp.evaluate(flat, rules).values[0, :-1], task.values(policy).ravel())
    assert_allclose(ju.dp.solve(flat).q[0, :-1].ravel(), task.q_values().ravel())
    assert_allclose(ju.dp.occupancy(flat, rules).sum((0, 2))[:-1], task.visits(policy).ravel())
    assert task.metrics(task.optimal_policy()) == pytest.approx(
        {"objective": float(task.optimal_objective()), "rmsve": 0, "policy_distance": 0}
    )


def test_metrics_count_only_what_some_policy_can_reach():
    task = ju.CommandExtension(ju.envs.chain(9, 3))
    assert_array_equal(task.reachable()[:, 0].sum(-1), [3, 2, 1])
    policy = jnp.where(task.reachable()[..., None], task.optimal_policy(), 0.5)
    assert task.metrics(policy)["policy_distance"] == task.metrics(policy)["rmsve"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"goal_map": [0, 1, 2], "commands": np.full((4, 2), 1 / 8)}, r"goal_map\[2\] is 2; .* 0 to 1"),
        ({"goal_map": [0, -1, 1]}, r"goal_map\[1\] is -1"),
        ({"goal_map": [0, 0.5, 1]}, "whole numbers"),
        ({"commands": np.full((4, 3), 1 / 3)}, "sum to 1 over h and g"),
        ({"commands": np.full((3, 3), 1 / 9)}, r"\[H, G\] = \[4, 3\]"),
    ],
)
def test_bad_commands_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ju.CommandExtension(ju.MDP(GOOD, 4), **arguments)
