"""Optimal actions in float32 against float64 NumPy: real gaps count at every scale, and ties stay ties."""

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_array_equal

import jaxudrl as ju

EPS = float(np.finfo(np.float32).eps)


def gaps_and_scales(task, kernel=None):
    """V* - Q*, and the smaller of V* and 1 - V*, in float64 for rows that sum to one."""
    kernel = np.asarray(task.mdp.transition if kernel is None else kernel, float)
    kernel = kernel / kernel.sum(-1, keepdims=True)
    values, q = np.eye(task.n_goals)[:, np.asarray(task.goal_map)], []
    for _ in range(task.mdp.horizon):
        q.append(np.einsum("sat,gt->gsa", kernel, values))
        values = q[-1].max(-1)
    best = np.max(q, -1, keepdims=True)
    return best - q, best


def extreme_kernel(rng, kind, states=8):
    """Two absorbing states, a goal and a trap, and actions that differ in one of several delicate ways."""
    kernel = oracles.random_kernel(rng, states, 3, rng.choice([2, 3, states]))
    if kind == "tiny":  # Nearly every step ends in the trap.
        kernel *= 10.0 ** rng.uniform(-25, -3, (states, 3, 1))
        kernel[..., -1] = 1
    elif kind == "near one":
        kernel[..., -1] = 0
        kernel[..., -2] += 0.1
        kernel[..., -1] = 10.0 ** rng.uniform(-11, -6, (states, 3))
    elif kind == "small gaps":
        kernel = kernel[:, :1] * (1 + 10.0 ** rng.uniform(-6, -3, (states, 3, 1)) * rng.normal(size=kernel.shape))
    else:  # Slow leaks, which matter over a long horizon.
        kernel[..., :-2] += 0.01
        kernel[..., -2:] = 10.0 ** rng.uniform(-7, -3, (states, 3, 2))
    kernel[-2:] = np.eye(states)[-2:, None]
    return (kernel / kernel.sum(-1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize(("kind", "horizon"), [("tiny", 10), ("near one", 30), ("small gaps", 30), ("leaks", 2000)])
@pytest.mark.parametrize("seed", range(4))
def test_gaps_agree_with_float64(kind, horizon, seed):
    rng = np.random.default_rng(seed)
    kernel = extreme_kernel(rng, kind)
    goal_map = rng.integers(2, size=8) if kind == "tiny" else np.zeros(8, int)
    goal_map[-2:] = 1, 0
    if kind == "tiny":
        kernel[-2] = kernel[-1]
    task = ju.CommandExtension(ju.MDP(kernel, horizon, initial=np.full(8, 1 / 8)), goal_map)
    gaps, best = gaps_and_scales(task)
    optimal = np.asarray(task.optimal_policy() > 0)
    real, tied = gaps > 64 * EPS * np.minimum(best, 1 - best) + 1e-12 * best, gaps <= 2e-16 * best
    assert real.sum() > 20
    assert not optimal[real].any()
    assert optimal[tied].all()

    policy = tied / tied.sum(-1, keepdims=True)
    assert task.metrics(policy)["policy_distance"] == 0
    # The real gap that is the smallest share of its value.
    counted = real & np.asarray(task.reachable())[..., None]
    *row, action = np.unravel_index(np.where(counted, gaps / np.where(real, best, 1), np.inf).argmin(), gaps.shape)
    policy[tuple(row)] = 0.75 * policy[tuple(row)] + 0.25 * np.eye(3)[action]
    assert task.metrics(policy)["policy_distance"] == 0.25


def test_a_small_gap_counts_at_every_step_of_a_long_horizon():
    kernel = np.eye(3)[:, None].repeat(2, 1)
    kernel[0] = [[0, 0.5, 0.5], [0, 0.5 + 1e-6, 0.5 - 1e-6]]
    task = ju.CommandExtension(ju.MDP(kernel.astype(np.float32), 10_000))
    assert (task.optimal_policy()[:, 1, 0] == np.array([0, 1])).all()


def test_values_may_be_smaller_than_any_float():
    kernel = np.array([[[0.5, 0.5], [0.4, 0.6]], [[0, 1], [0, 1]]], np.float32)
    assert (ju.CommandExtension(ju.MDP(kernel, 2000)).optimal_policy()[:, 0, 0] == np.array([1, 0])).all()


@pytest.mark.parametrize("x64", [False, True])
def test_ties_survive_a_long_horizon(x64):
    # The first action enters goal states whose rows do not quite sum to one; the second, one that absorbs.
    rng = np.random.default_rng(0)
    kernel = np.zeros((8, 2, 8))
    kernel[0, 0, [1, 2, 7]], kernel[0, 1, [6, 7]] = [0.1, 0.2, 0.7], [0.3, 0.7]
    kernel[1:6, :, 1:6], kernel[6:] = oracles.random_kernel(rng, 5, 2), np.eye(8)[6:, None]
    with jax.enable_x64(x64):
        task = ju.CommandExtension(ju.MDP(kernel, 5000), [0, 1, 1, 1, 1, 1, 1, 0])
        assert (task.optimal_policy() == 0.5).all()


@pytest.mark.parametrize("slip", [0.0, 0.01, 0.1, 0.3])
def test_a_grids_symmetric_ties_are_kept(slip):
    task = ju.CommandExtension(ju.envs.gridworld(5, 200, slip))
    with jax.enable_x64(True):
        gaps, best = gaps_and_scales(task, ju.envs.gridworld(5, 200, slip).transition)
    optimal = np.asarray(task.optimal_policy() > 0)
    assert optimal[gaps <= 1e-14 * best].all()
    assert not optimal[gaps > 1e-5 * best].any()


def test_the_layout_of_the_kernel_and_blocks_of_goals_change_nothing(monkeypatch):
    task, _ = oracles.random_task(0, states=11, actions=3, horizon=4, goals=5, branching=2)
    expected = gaps_and_scales(task)[0] < 1e-12
    monkeypatch.setattr("jaxudrl._ops.optimality._ENTRIES_AT_ONCE", 500)
    assert_array_equal(task.optimal_policy() > 0, expected)
    assert_array_equal(jax.jit(ju.CommandExtension.optimal_policy)(task) > 0, expected)


@pytest.mark.parametrize(
    ("outcomes", "horizon"),
    [
        ([[0.5 + 1e-6, 0.5 - 1e-6], [0.5 - 1e-6, 0.5 + 1e-6]], 2000),
        ([[1, 1e-9], [1, 2e-9]], 1),
    ],
)
def test_the_lemma_sees_small_gaps(outcomes, horizon):
    kernel = np.array([outcomes] * 2, np.float32)
    task = ju.CommandExtension(ju.MDP(kernel, horizon))
    ratio = (kernel[0].min(0) / kernel[0].max(0)).min()
    assert ju.eudrl.check_lemma(task) == pytest.approx((0, 0, 1, 1 - ratio, ratio / (1 + ratio)), abs=1e-7)
