import jax
import numpy as np
import oracles
import pytest
from hypothesis import event, given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import quiet_sweep

import jaxudrl as ju

KEY = jax.random.key(0)


def test_the_two_factors_of_the_recursion(float64):
    task, policy = oracles.random_task(0)
    weights = oracles.segment_counts(task, oracles.all_trajectories(task, policy))
    assert_allclose(ju.eudrl.segment_distribution(task, policy), weights / weights.sum())
    # Equation 3.2, as a mean of the policy over the commands that leave room for the segment.
    flow = (np.asarray(task.visits(policy))[..., None] * policy).sum(1)[::-1].cumsum(0)[::-1]
    average, q = ju.eudrl.average_policy(task, policy), ju.eudrl.average_q(task, policy)
    assert_allclose(average, flow / flow.sum(-1, keepdims=True))
    assert_allclose(q[0], task.q_values()[0])
    assert_allclose(oracles.fitted(np.asarray(average[:, None] * q)), oracles.fitted(weights))


def test_the_probability_of_one_segment(float64):
    task, policy = oracles.random_task(1)
    paths = list(oracles.all_trajectories(task, policy))
    hits = sum(p for p, goal, s, a in paths if goal == 1 and len(a) >= 2 and (s[-3:-1], a[-2]) == ((2, 0), 1))
    everything = oracles.segment_counts(task, paths).sum()
    assert ju.eudrl.segment_probability(task, policy, (2, 1), [2, 0], [1]) == pytest.approx(hits / everything)


@pytest.mark.parametrize("alpha", [0.6, 0.9])
def test_the_lemma_is_tight_on_the_two_state_example(alpha):
    witness = ju.eudrl.check_lemma(ju.CommandExtension(ju.envs.two_state(alpha)))
    assert witness == pytest.approx((0, 0, 1, 1 - (1 - alpha) / alpha, 1 - alpha))


@pytest.mark.parametrize("alpha", [0.5, 1.0])
def test_the_lemma_does_not_apply_without_noise_or_without_a_choice(alpha):
    assert ju.eudrl.check_lemma(ju.CommandExtension(ju.envs.two_state(alpha))) is None


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from(["all", "trailing"]), st.sampled_from([None, 3]), st.floats(1, 30))
def test_the_lemmas_bound_is_never_violated(seed, segments, branching, sharpness):
    task, policy = oracles.random_task(seed, states=4, actions=3, horizon=2, goals=3, branching=branching)
    policy = policy**sharpness / (policy**sharpness).sum(-1, keepdims=True)
    witness = ju.eudrl.check_lemma(task)
    event(f"applies: {witness is not None}")
    assert witness is not None or branching  # Dense random rows all but surely give one.
    if witness:
        state, metrics = ju.run(ju.eudrl.exact(task, policy, segments), KEY, 3)
        rows = (0, [witness.goal0, witness.goal1], witness.state)
        q = np.asarray(task.q_values())[rows]
        wrong = (np.asarray(state.policy)[rows] * (q < q.max(1, keepdims=True))).sum(1)
        assert wrong.max() >= witness.bound - 1e-6
        assert (metrics["policy_distance"][1:] >= witness.bound - 1e-6).all()


def test_returns_as_goals_match_enumeration(float64):
    rng = np.random.default_rng(2)
    paid = rng.integers(-1, 3, (3, 2, 3)) / 10
    mdp = ju.MDP(oracles.random_kernel(rng, 3, 2, 2), 3, transition_reward=paid)
    task, states, returns = ju.eudrl.with_returns(mdp)
    plain = ju.CommandExtension(mdp, [0, 0, 0])
    expected = np.zeros(len(returns))
    for p, _, path, actions in oracles.all_trajectories(plain, np.asarray(plain.uniform_policy())):
        expected[abs(returns - paid[path[:-1], actions, path[1:]].sum()).argmin()] += p
    assert states[0] == 0
    assert_allclose(task.values(task.uniform_policy())[-1, :, 0], expected, atol=1e-12)
    assert_array_equal(task.commands[-1, :, 0] > 0, expected > 0)


def test_extensions_sweep_their_noise():
    def build(slip):
        task = ju.eudrl.with_returns(ju.envs.chain(7, 7, slip), {1: 1.0}).task
        return ju.eudrl.exact(ju.eudrl.with_history(task, 2).task)

    result = quiet_sweep(build, {"slip": [0.0, 0.2]}, steps=1)
    assert result.objective.sel(slip=0, step=1) == pytest.approx(1)
    assert_allclose(result.objective.sel(slip=0.2, seed=0), ju.run(build(0.2), KEY, 1)[1]["objective"], atol=1e-6)


def test_default_return_commands_do_not_depend_on_the_rest_of_the_grid():
    def build(alpha):
        mdp = ju.envs.two_state(alpha).replace(transition_reward=[[[1, 0], [0, 2]]] * 2)
        return ju.eudrl.exact(ju.eudrl.with_returns(mdp).task)

    assert quiet_sweep(build, {"alpha": [0.9, 1.0]}, steps=1).objective.sel(alpha=1, step=1) == 1


def test_history_keeps_the_values(float64):
    task, policy = oracles.random_task(3, branching=2)
    longer, states = ju.eudrl.with_history(task, 3)
    assert len(np.unique(states, axis=0)) == longer.mdp.n_states > task.mdp.n_states
    assert longer.optimal_objective() == pytest.approx(float(task.optimal_objective()))
    assert longer.metrics(policy[:, :, states[:, -1]])["objective"] == pytest.approx(
        float(task.metrics(policy)["objective"])
    )
    source, _, target = np.nonzero(longer.mdp.transition * longer.reachable().any((0, 1))[:, None, None])
    assert_array_equal(states[source, 1:], states[target, :-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ju.eudrl.with_returns(ju.envs.random_mdp(4, 2, 3)), "no finite grid"),
        (lambda: ju.eudrl.with_returns(ju.envs.chain(3, 4), {7: 1.0}), r"return of 7; .* \[0.0, 1.0, 2.0\]"),
        (lambda: ju.eudrl.with_history(ju.CommandExtension(ju.envs.random_mdp(30, 2, 9)), 6), "more than 8,192 states"),
    ],
)
def test_extensions_refuse(call, message):
    with pytest.raises(ValueError, match=message):
        call()
