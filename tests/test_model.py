"""What an MDP holds beyond one kernel and a sure reward."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxudrl as ju
from jaxudrl.mdp import FEATURES, require_mdp

H, S, A = 2, 4, 3
RNG = np.random.default_rng(0)
KERNEL, CHANCES = RNG.dirichlet(np.ones(S), (H, S, A)), RNG.dirichlet(np.ones(2), (H, S, A, S))
AMOUNTS = RNG.integers(1, 9, (H, S, A, S, 2)).astype(float)
AVAILABLE = np.array([[0, 1, 1], [1, 1, 1], [1, 0, 0], [0, 0, 0]], bool)
EVERY = np.ix_(range(H), range(S), range(A), range(S))


def spoiled(table, value):
    table = table.copy()
    table[:, ~AVAILABLE] = value
    return table


def full(kernel=KERNEL, chances=CHANCES, **options):
    outcomes = (chances, spoiled(AMOUNTS, -np.inf))
    options = {"discount": 0.9, "reward_noise": 0.5} | options
    return ju.MDP(kernel, H, available=AVAILABLE, terminal=[3], reward_outcomes=outcomes, **options)


def assert_same(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for ours, theirs in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        assert_array_equal(ours, theirs, strict=True)


def test_rows_that_mean_nothing_are_replaced_and_means_are_derived():
    mdp = full(spoiled(KERNEL, np.nan), spoiled(CHANCES, np.nan))
    given_next = (CHANCES * AMOUNTS).sum(-1)
    chances, amounts = mdp.payouts(*EVERY[1:], EVERY[0])
    for ours, expected, at_end in [
        (mdp.transition, KERNEL, np.eye(S)[3]),
        (mdp.transition_reward, given_next, 0),
        (mdp.reward, (KERNEL * given_next).sum(-1), 0),
        (chances, CHANCES, [1, 0]),
        (amounts, AMOUNTS, 0),
    ]:
        expected = expected.copy()
        expected[:, 0, 0], expected[:, 2, 1:], expected[:, 3] = expected[:, 0, 1], expected[:, 2, :1], at_end
        assert_allclose(ours, expected, rtol=1e-6)
    assert_array_equal(mdp.available, AVAILABLE | mdp.terminal[:, None])
    assert mdp.features == set(FEATURES)


def test_neutral_values_are_no_features_even_under_jit():
    plain = ju.MDP(KERNEL[0], H, available=np.ones((S, A)), discount=1, reward_noise=0, terminal=[])
    assert_same(plain, ju.MDP(KERNEL[0], H))
    seen = []
    for mdp in (plain, full()):
        jax.eval_shape(lambda mdp: seen.append((mdp.features, mdp.available, mdp.replace().terminal)), mdp)
    assert seen[0] == (set(), None, None)
    assert seen[1][0] == set(FEATURES)
    assert_array_equal(seen[1][2], [0, 0, 0, 1])


@pytest.mark.parametrize("feature", FEATURES)
def test_a_caller_refuses_what_it_does_not_handle(feature):
    mdp = full()
    assert require_mdp(mdp, FEATURES) is mdp
    with pytest.raises(ValueError, match=FEATURES[feature][:12]):
        require_mdp(mdp, FEATURES.keys() - {feature})


def test_payouts_of_sure_and_bernoulli_rewards():
    reward = RNG.random((H, S, A)).astype(np.float32)
    assert ju.MDP(KERNEL, H, reward).payouts(2, 1, 0, 1) == ([1], [reward[1, 2, 1]])
    chances, amounts = ju.MDP(KERNEL, H, reward[0], reward_noise="bernoulli").payouts([0, 2], 1, 3, 1)
    assert_array_equal(amounts, [[0, 1], [0, 1]])
    assert_allclose(chances, np.c_[1 - reward[0, [0, 2], 1], reward[0, [0, 2], 1]])
    rows = np.where(np.arange(S) == 1, 0, -np.ones((S, A, S), int))
    lean = ju.MDP(KERNEL, H, transition_reward=AMOUNTS[0, ..., 0], reward_outcomes=([[0.25, 0.75]], [[4, 8]], rows))
    for ask in (lean.payouts, jax.jit(lean.payouts)):
        assert_array_equal(ask(0, 0, jnp.arange(2)), [[[1, 0], [0.25, 0.75]], [[AMOUNTS[0, 0, 0, 0, 0]] * 2, [4, 8]]])
    assert_array_equal(lean.transition_reward[..., 1], 7)


def test_swept_probabilities_leave_the_amounts_concrete():
    def build(p):
        mdp = full(p * KERNEL + (1 - p) / S, jnp.stack([p, 1 - p]), discount=p, reward_noise=p)
        assert isinstance(mdp.payouts(*EVERY[1:], EVERY[0]).rewards, np.ndarray)
        return mdp

    traced = jax.jit(build)
    for ours, theirs in zip(jax.tree.leaves(traced(0.25)), jax.tree.leaves(build(0.25)), strict=True):
        assert_allclose(ours, theirs, rtol=1e-6)
    invalid = traced(-0.5)
    assert np.isnan([invalid.discount, invalid.reward_noise, invalid.reward[0, 1, 0]]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizon": 3}, "each of 2 steps, but the horizon is 3"),
        ({"transition": spoiled(KERNEL, 0)}, r"transition\[0, 0, 0\] is 0; .*available="),
        ({"transition": KERNEL * 0.9, "available": AVAILABLE, "terminal": [3]}, r"transition\[0, 0, 1\] is 0.9"),
        ({"available": AVAILABLE}, "State 3 has no available action"),
        ({"available": AVAILABLE.T}, "swapped"),
        ({"available": AVAILABLE * 2}, "True or False"),
        ({"reward": np.where(AVAILABLE, 0, -np.inf)}, "pass available"),
        ({"discount": 1.1}, r"discount is 1.1; .*\[0, 1\]"),
        ({"reward_noise": -1}, "reward_noise is -1"),
        ({"reward_noise": True}, "must be a number"),
        ({"reward_noise": "gauss"}, "Unknown reward_noise"),
        ({"reward_noise": "bernoulli", "reward": np.full((S, A), 2)}, "Bernoulli"),
        ({"reward_outcomes": (0.9 * CHANCES, AMOUNTS)}, "must sum to 1"),
        ({"reward_outcomes": (0 * CHANCES, AMOUNTS)}, "no payout"),
        ({"reward_outcomes": (CHANCES[:, 0], 1)}, "must broadcast"),
        ({"reward_outcomes": ([[1]], [[1]], np.ones((S, A, S), int))}, "from 0 to 0, or -1"),
        ({"reward_outcomes": (CHANCES, AMOUNTS), "reward": np.ones((S, A))}, "not both"),
        ({"terminal": [4]}, "numbered 0 to 3"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ju.MDP(**{"transition": KERNEL, "horizon": H} | arguments)


def test_replace():
    mdp, ones = full(), np.ones((S, A))
    assert_same(mdp.replace(), mdp)
    assert_same(mdp.replace(discount=0.5), full(discount=0.5))
    assert_array_equal(mdp.replace(reward_outcomes=None).transition_reward, mdp.transition_reward)
    assert_array_equal(mdp.replace(transition_reward=None).reward, mdp.reward)
    assert mdp.replace(reward=ones).terminal is mdp.replace(transition=KERNEL).terminal is None
    assert_array_equal(mdp.replace(reward=ones).reward, 1)
    assert_array_equal(mdp.replace(reward=ones, terminal=mdp.terminal).reward[:, 0], [1, 1, 1, 0])
    assert_array_equal(mdp.replace(reward=2 * mdp.reward, transition=mdp.transition).terminal, mdp.terminal)
    with pytest.raises(ValueError, match="not kept"):
        mdp.replace(available=None)


@pytest.mark.parametrize("x64", [False, True])
def test_every_feature_is_saved(x64, tmp_path):
    with jax.enable_x64(x64):
        for mdp in (full(), ju.MDP(KERNEL, H, KERNEL[..., 0], reward_noise="bernoulli")):
            ju.envs.save(mdp, tmp_path / "mdp.npz")
            assert_same(ju.envs.load(tmp_path / "mdp.npz"), mdp)


def test_format_1_loads_and_a_later_one_is_refused(tmp_path):
    mdp = ju.envs.gridworld(2, 3, 0.1)
    names = ("transition", "horizon", "reward", "initial", "state_names", "action_names")
    fields = {name: getattr(mdp, name) for name in names}
    np.savez(tmp_path / "mdp.npz", jaxudrl_format=1, **fields)
    assert_same(ju.envs.load(tmp_path / "mdp.npz"), mdp)
    np.savez(tmp_path / "mdp.npz", jaxudrl_format=3, **fields)
    with pytest.raises(ValueError, match="later release"):
        ju.envs.load(tmp_path / "mdp.npz")


def test_new_outcomes_hold_as_given():
    mdp = ju.MDP([[[0, 1.0]], [[0, 1.0]]], 3, terminal=[1])
    paying = mdp.replace(reward_outcomes=([0.5, 0.5], [[[0, 0]], [[0, 2]]]))
    assert ju.dp.solve(paying).values[0].tolist() == [2, 3]
    assert mdp.replace(reward_outcomes=paying.reward_outcomes).terminal is None
    assert mdp.replace(reward_outcomes=([0.5, 0.5], [[[0, 2]], [[0, 0]]])).terminal.tolist() == [False, True]
    with pytest.raises(ValueError, match="both say what is paid"):
        paying.replace(reward_noise="bernoulli")
