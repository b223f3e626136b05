"""The benchmark environments have their published values, by NumPy alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxudrl as ju


def value(mdp, choose=np.max):
    values = np.zeros(mdp.n_states)
    for _ in range(mdp.horizon):
        values = choose(np.asarray(mdp.reward) + np.asarray(mdp.transition, float) @ values, axis=1)
    return values @ np.asarray(mdp.initial)


@pytest.mark.parametrize("size", [4, 11])
def test_deep_sea(size):
    sea = ju.envs.deep_sea(size)
    assert (sea.n_states, sea.horizon) == (size**2, size)
    assert value(sea) == pytest.approx(0.99)
    assert value(sea, np.mean) == pytest.approx(0.5**size - 0.005, abs=1e-8)
    rights = [np.argmax(ju.envs.deep_sea(size, seed=seed).reward != 0, 1) for seed in (0, 1)]
    assert 0 < np.mean(rights[0]) < 1
    assert (rights[0] != rights[1]).any()
    # Each try costs, the first failure ends the trying, and the last try pays whether or not it fails.
    reached = (1 - 1 / size) ** np.arange(size)
    assert value(ju.envs.deep_sea(size, stochastic=True)) == pytest.approx(reached[-1] - 0.01 / size * reached.sum())


def test_combination_lock():
    lock = ju.envs.combination_lock(horizon=4, actions=3, swap=0.25, bait=0.2)
    assert value(lock) == pytest.approx(1)
    assert value(lock, np.mean) == pytest.approx(3**-4 + (1 - 3**-4) * 0.1)
    rows = np.asarray(lock.transition)[4, :, 6:9]
    assert sorted(rows.tolist()) == [[0, 0, 1], [0, 0, 1], [0.25, 0.75, 0]]
    assert_allclose(lock.payouts(4, rows[:, 2].argmax(), 8), [[0.5, 0.5], [0.2, 0]])


def test_four_rooms():
    rooms, grid = ju.envs.four_rooms(), ju.envs.grid_map(ju.envs.four_rooms_map())
    assert (rooms.n_states, grid.cells.shape) == (104, (13, 13))
    around = [grid.state(*cell) for cell in [(2, 3), (3, 4), (4, 3), (3, 2)]]
    assert_allclose(np.asarray(rooms.transition)[grid.state(3, 3), 0, around], [2 / 3, 1 / 9, 1 / 9, 1 / 9])
    assert [value(ju.envs.four_rooms(horizon, 0, goal_ends=True)) for horizon in (13, 14, 30)] == [0, 1, 1]
    with pytest.raises(ValueError, match="is a wall"):
        ju.envs.four_rooms(goal=(0, 0))


def test_gambling():
    game = ju.envs.gambling()
    chances, amounts = game.payouts(0, np.arange(3), 1)
    lucky = (chances * (amounts == 1)).sum(1)
    assert_allclose(lucky / lucky.sum(), [0, 1 / 3, 2 / 3])
    assert lucky / lucky.sum() @ game.reward[0] == pytest.approx(-1 / 6)
    assert_array_equal(game.reward[0], [-5, -2.5, 1])


def test_the_stitching_data_hold_both_halves_of_the_best_path_but_never_the_whole():
    mdp, (states, actions, rewards) = ju.envs.stitching(), ju.envs.stitching_episodes()
    assert_array_equal(np.asarray(mdp.transition)[states[:, :-1], actions, states[:, 1:]], 1)
    assert_array_equal(np.asarray(mdp.reward)[states[:, :-1], actions], rewards)
    assert value(mdp) == rewards.max(0).sum() == 2
    assert rewards.sum(1).max() == 1
