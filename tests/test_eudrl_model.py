"""eUDRL on MDPs with missing actions, terminal states, random rewards and a kernel per step."""

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import quiet_sweep

import jaxudrl as ju

KEY = jax.random.key(0)


def rich_mdp(seed, per_step=False, states=4, horizon=3, branching=2):
    """Missing actions, the first among them, a terminal last state, and three outcomes of which two may pay alike."""
    rng = np.random.default_rng(seed)
    kernels = np.array([oracles.random_kernel(rng, states, 3, branching) for _ in range(horizon)])
    available = np.arange(3) != np.arange(states)[:, None] % 4
    outcomes = rng.dirichlet(np.ones(3), (states, 3)), rng.integers(-1, 2, (states, 3, 3)) / 2
    initial = np.pad([0.7, 0.3], (0, states - 2))
    options = {"available": available, "terminal": [states - 1], "reward_outcomes": outcomes}
    return ju.MDP(kernels if per_step else kernels[0], horizon, initial=initial, **options)


def some_policy(task, seed=0):
    weights = np.random.default_rng(seed).random(task.policy_shape) + 0.1
    weights *= True if task.mdp.available is None else task.mdp.available
    return weights / weights.sum(-1, keepdims=True)


def fitted(weights, available, policy=None, epsilon=0.0, horizon_free=False, normalised=False):
    uniform = available / available.sum(1, keepdims=True)
    table = oracles.fitted(weights, policy, 0, horizon_free, normalised)
    empty = (weights.sum(0) if horizon_free else weights).sum(-1, keepdims=True) == 0
    return (1 - epsilon) * np.where(empty, uniform, table) + epsilon * uniform


def after(algorithm, steps=1):
    return np.asarray(ju.run(algorithm, KEY, steps, record=[steps])[0].policy)


@pytest.mark.parametrize(
    "variant", [{"epsilon": 0.3}, {"segments": "diagonal", "normalised": True}, {"horizon_free": True}], ids=str
)
def test_missing_actions_match_enumeration(variant, float64):
    task = ju.CommandExtension(rich_mdp(0).replace(discount=0.5), [0, 1, 2, 1])
    policy, update = some_policy(task), {name: value for name, value in variant.items() if name != "segments"}
    weights = oracles.segment_counts(task, oracles.all_trajectories(task, policy), variant.get("segments", "all"))
    assert (weights.sum(-1) == 0).any()
    expected = fitted(weights, task.mdp.available, policy, **update)
    assert_allclose(after(ju.eudrl.exact(task, policy, **variant)), expected, atol=1e-12)


@pytest.mark.parametrize(("states", "horizon", "segments"), [(4, 3, "all"), (9, 4, "all"), (9, 3, "trailing")])
def test_a_kernel_per_step_matches_enumeration(states, horizon, segments, float64):
    task = ju.CommandExtension(rich_mdp(4, True, states, horizon), np.arange(states) % 3)
    policy = some_policy(task)
    weights = oracles.segment_counts(task, oracles.all_trajectories(task, policy), segments)
    assert_allclose(ju.eudrl.segment_weights(task, policy, segments), weights, atol=1e-13)
    if segments != "trailing":
        return
    values, q = np.eye(3)[:, task.goal_map], []
    for kernel in np.asarray(task.mdp.transition)[::-1]:
        q.append(np.einsum("sat,gt->gsa", kernel, values))
        values = q[-1].max(-1)
    assert_array_equal(task.optimal_policy() > 0, (np.max(q, -1, keepdims=True) - q < 1e-12) & task.mdp.available)
    assert_allclose(oracles.value(task.to_mdp()), task.optimal_objective())
    batch = ju.sampling.trajectories(KEY, task, policy, 50_000)
    counts = ju.eudrl.count_segments(task, batch, segments)  # Of one length, a trajectory has one.
    assert (abs(counts - 50_000 * weights) <= 4.5 * np.sqrt(50_000 * weights) + 2 * (weights > 0)).all()
    chance, goal, path, actions = next(oracles.all_trajectories(task, policy))
    assert_allclose(ju.eudrl.segment_probability(task, policy, (3, int(goal)), path, actions), chance / 6)


def test_a_kernel_per_step_needs_commands_that_tell_the_step():
    with pytest.raises(ValueError, match="full horizon"):
        ju.CommandExtension(rich_mdp(0, True), commands=np.full((3, 4), 1 / 12))
    with pytest.raises(ValueError, match="one kernel for all steps"):
        ju.eudrl.check_lemma(ju.CommandExtension(rich_mdp(0, True)))


def test_nothing_gives_a_missing_action_any_probability():
    task = ju.CommandExtension(rich_mdp(1, horizon=2))
    missing, uniform = ~task.mdp.available, task.uniform_policy()
    learnt, metrics = ju.run(ju.eudrl.neural(task, 20, updates=3, minibatch=8, epsilon=0.2), KEY, 2)
    assert np.isfinite(metrics["loss"]).all()
    policies = [
        uniform,
        task.optimal_policy(),
        learnt.policy,
        after(ju.eudrl.sampled(task, 3, "random", epsilon=0.5), 2),
        ju.eudrl.random_policy(KEY, task),
        ju.eudrl.fit(task, [[0, 1]], [[1]], epsilon=0.1),
        ju.eudrl.average_policy(task, uniform),
    ]
    for policy in map(np.asarray, policies):
        assert (policy[..., missing] == 0).all()
        assert_allclose(policy.sum(-1), 1, atol=1e-6)
    batch = ju.sampling.trajectories(KEY, task, uniform, 500)
    assert not missing[batch.states[:, :-1], batch.actions].any()
    assert (np.asarray(task.q_values())[..., missing] == 0).all()
    assert_array_equal(task.to_mdp().available[:4], task.mdp.available)


def test_the_lemma_ignores_missing_actions():
    kernel = np.array([[[0, 0], [0.6, 0.4], [0.4, 0.6]]] * 2)
    witness = ju.eudrl.check_lemma(ju.CommandExtension(ju.MDP(kernel, 1, available=kernel.any(-1))))
    assert witness.bound == pytest.approx(0.4)


def test_a_missing_action_is_refused():
    task = ju.CommandExtension(rich_mdp(1))
    everything = np.full(task.policy_shape, 1 / 3)
    for call in (lambda: ju.eudrl.exact(task, everything), lambda: ju.eudrl.fit(task, [[0, 1]], [[0]])):
        with pytest.raises(ValueError, match="not available"):
            call()
    assert np.isnan(jax.jit(task.metrics)(everything)["objective"])


@pytest.mark.parametrize("filling", [0, np.nan])
def test_rows_of_terminal_states_may_be_anything(filling):
    task = ju.CommandExtension(rich_mdp(2))
    longer, windows = ju.eudrl.with_history(task, 2)
    policy = some_policy(task)
    expected = task.metrics(policy)["objective"]
    policy[:, :, -1] = filling
    for found in (task.metrics(policy), jax.jit(task.metrics)(policy), longer.metrics(policy[:, :, windows[:, -1]])):
        assert_allclose(found["objective"], expected, rtol=1e-5)


def paid_episodes(mdp, rule):
    """Every (probability, states, actions, rewards), where `rule(states, actions, rewards)` gives the next action's."""
    kernel = np.broadcast_to(mdp.transition, (mdp.horizon, *mdp.transition.shape[-3:]))
    shares, amounts = mdp.payouts(*np.ix_(*map(range, (*kernel.shape[1:], mdp.horizon))))
    found = [(float(mdp.initial[s]), (s,), (), ()) for s in np.flatnonzero(mdp.initial)]
    for t in range(mdp.horizon):
        longer = []
        for chance, states, actions, rewards in found:
            s = states[-1]
            joint = rule(states, actions, rewards)[:, None, None] * kernel[t, s, ..., None] * shares[s, :, :, t]
            for a, y, o in np.argwhere(joint):
                longer.append(
                    (chance * joint[a, y, o], (*states, y), (*actions, a), (*rewards, amounts[s, a, y, t, o]))
                )
        found = longer
    return found


@pytest.mark.parametrize("kind", ["bernoulli", "per step"])
def test_returns_are_those_paid(kind, float64):
    mdp = rich_mdp(3, horizon=2)
    if kind == "bernoulli":
        mdp = mdp.replace(reward=np.asarray(abs(mdp.reward)), reward_noise="bernoulli")
    if kind == "per step":
        mdp = mdp.replace(reward=np.random.default_rng(0).integers(-2, 3, (2, 4, 3)), terminal=mdp.terminal)
    task, _, returns = ju.eudrl.with_returns(mdp)
    expected, uniform = np.zeros(len(returns)), mdp.available / mdp.available.sum(1, keepdims=True)
    for chance, _, _, rewards in paid_episodes(mdp, lambda states, *_: uniform[states[-1]]):
        expected[returns == sum(rewards)] += chance
    assert expected.sum() == pytest.approx(1)
    assert_allclose(task.values(task.uniform_policy())[-1, :, :2] @ mdp.initial[:2], expected, atol=1e-12)


def test_a_gamble_is_kept():
    task, _, returns = ju.eudrl.with_returns(ju.envs.gambling(), {1: 1.0})
    assert returns.tolist() == [-15, -6, 0, 1, 5]
    assert ju.run(ju.eudrl.exact(task), KEY, 1)[1]["objective"][-1] == pytest.approx(5 / 6)


@pytest.mark.parametrize("swept", ["kernel", "payout"])
def test_returns_sweep_a_probability_beside_terminal_states(swept):
    def build(p):
        if swept == "payout":
            mdp = ju.MDP([[[0, 1]], [[0, 0]]], 2, [[p], [p]], terminal=[1], reward_noise="bernoulli")
        else:
            mdp = ju.MDP([[[1 - p, p]], [[0, 0]]], 1, terminal=[1], transition_reward=[[[0, 1]], [[5, 5]]])
        return ju.eudrl.exact(ju.eudrl.with_returns(mdp, {1: 1.0}).task)

    assert_allclose(quiet_sweep(build, {"p": [0.0, 0.3, 1.0]}, steps=0).objective.squeeze(), [0, 0.3, 1], atol=1e-6)


@pytest.mark.parametrize(("change", "message"), [({"discount": 0.9}, "no discount"), ({"reward_noise": 1}, "Gaussian")])
def test_returns_refuse_what_has_no_grid(change, message):
    with pytest.raises(ValueError, match=message):
        ju.eudrl.with_returns(ju.envs.chain(3, 2).replace(**change))


def test_a_float64_task_needs_float64():
    with jax.enable_x64(True):
        task = ju.CommandExtension(ju.envs.two_state(0.6))
    with pytest.raises(ValueError, match="enable_x64"):
        ju.eudrl.exact(task)
