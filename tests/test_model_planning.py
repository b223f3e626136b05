"""Dynamic programming and episodes on MDPs with a kernel per step, missing actions, a discount and random rewards."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import KINDS, A, H, Problem, S

import jaxudrl as ju
from jaxudrl._tracing.target import tracing_for
from jaxudrl.explore.targets import Target, payouts_of, world_of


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


@pytest.mark.parametrize(("kind", "target"), [("all_dense", "cpu"), ("all_sparse", "plain")])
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


def test_gaussian_noise_stops_in_terminal_states():
    mdp = ju.MDP([[[0, 1.0]], [[0, 1.0]]], 3, [[2.0], [5.0]], terminal=[1], reward_noise=1.0)
    world, key = world_of(mdp), jax.random.key(0)
    paid = payouts_of(world, mdp).paid(key, world.play(key, jnp.zeros((3, 2), int)))
    assert paid[0] not in (0, 2)
    assert_array_equal(paid[1:], 0)


def test_putermans_inventory():
    """Markov Decision Processes (1994), section 4.6: room for three units, and no order beyond it."""
    transition, reward = np.zeros((4, 4, 4)), np.full((4, 4), -np.inf)
    for stock, order in np.argwhere(np.add.outer(range(4), range(4)) <= 3):
        held = stock + order
        reward[stock, order] = -(4 + 2 * order if order else 0) - held
        for demand, chance in enumerate([0.25, 0.5, 0.25]):
            transition[stock, order, max(held - demand, 0)] += chance
            reward[stock, order] += chance * 8 * min(held, demand)
    solution = ju.dp.solve(ju.MDP(transition, 3, reward, available=np.isfinite(reward)))
    assert_allclose(solution.values[0], np.array([67, 129, 194, 227]) / 16)
    assert_array_equal(solution.policy, [[3, 0, 0, 0], [2, 0, 0, 0], [0, 0, 0, 0]])


def test_pymdptoolboxs_forest():
    wait, cut = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3
    forest = ju.MDP(np.stack([wait, cut], 1), 3, [[0, 0], [0, 1], [4, 2]], discount=0.9)
    assert_allclose(ju.dp.solve(forest).values[0], [2.6973, 5.9373, 9.9373], rtol=1e-6)


def corridor(length, horizon, reward, **options):
    """The actions go left, stay and go right. The last state is terminal."""
    transition = np.eye(length)[np.clip(np.arange(length)[:, None] + [-1, 0, 1], 0, length - 1)]
    return ju.MDP(transition, horizon, reward, terminal=[length - 1], **options)


def test_the_soonest_optimal_action_does_not_dawdle():
    prize = np.zeros((5, 3))
    prize[3, 2] = 1
    mdp = corridor(5, 12, prize)
    first, soonest = ju.dp.solve(mdp), ju.dp.solve(mdp, ties="soonest")
    assert first.policy[0, 0] == 0
    assert_array_equal(soonest.policy[:9, :4], 2)
    assert_array_equal(ju.dp.evaluate(mdp, soonest.policy).values, first.values)
    # A smaller prize at once is no tie, and an offset changes nothing.
    prize[0, 0] = 1e-3
    tempted = ju.dp.solve(mdp.replace(reward=prize + 100), ties="soonest").policy
    assert_array_equal(tempted[:9, 0], [0] * 8 + [2])
    with pytest.raises(ValueError, match="Unknown ties"):
        ju.dp.solve(mdp, ties="random")


def test_a_discount_hides_no_distant_goal_behind_a_step_cost():
    mdp = corridor(60, 80, np.full((60, 3), -0.1), discount=0.5)
    assert_array_equal(ju.dp.solve(mdp).policy[0, :-1], 2)
    assert_allclose(ju.dp.gaps(mdp)[0, :-1, 1], 0.1 * 0.5 ** np.arange(59, 0, -1), rtol=1e-5)


def test_a_discount_keeps_ties_and_its_own_last_digits():
    # 0.9 at once, or 1 a step later.
    transition = np.eye(3)[[[2, 1], [2, 2], [2, 2]]]
    assert not ju.dp.gaps(ju.MDP(transition, 2, [[0.9, 0], [1, 1], [0, 0]], discount=0.9))[0].any()
    annuity = ju.MDP([[[1.0, 0]], [[0, 1.0]]], 10_000, [[1.0], [0]], discount=0.9999)
    assert ju.dp.solve(annuity).values[0, 0] == pytest.approx((1 - 0.9999**10_000) / 1e-4, rel=2e-7)


def test_a_traced_discount_may_be_zero_and_has_a_gradient():
    def value(discount):
        return ju.dp.solve(ju.MDP([[[1.0]]], 3, [[2.0]], discount=discount)).values[0, 0]

    found = jax.vmap(jax.value_and_grad(value))(jnp.array([0, 0.5, 1, 1.5]))
    assert_allclose(found[0], [2, 3.5, 6, np.nan])
    assert_allclose(found[1][:3], [2, 4, 6])


def test_errors_at_a_long_horizon_with_a_kernel_per_step():
    horizon, rng = 1100, np.random.default_rng(0)
    mdp = ju.MDP(rng.dirichlet(np.ones(3), (horizon, 3, 2)), horizon, rng.random((3, 2)), discount=0.999)
    world, policy = world_of(mdp), rng.dirichlet(np.ones(2), (horizon, 3))
    gaps, kernel, best = Target.of(world, mdp, None).gaps, np.asarray(mdp.transition, float), np.zeros(3)
    rules, values = np.stack([policy, np.eye(2)[policy.argmax(-1)]], 1), np.zeros((2, 3))
    for h in reversed(range(horizon)):
        best = (np.asarray(mdp.reward) + 0.999 * kernel[h] @ best).max(1)
        values = (rules[h] * (np.asarray(mdp.reward) + 0.999 * np.einsum("sat,pt->psa", kernel[h], values))).sum(-1)
    found = [world.error(gaps, jnp.asarray(given)) for given in (policy, policy.argmax(-1))]
    assert_allclose(found, best[0] - values[:, 0], rtol=1e-5)


def test_reachable_states_follow_the_kernel_of_each_step():
    transition = np.stack([np.roll(np.eye(8), shift, 1)[:, None] for shift in (1, 3, 2)])
    assert_array_equal(ju.dp.reachable(ju.MDP(transition, 3)), np.eye(8, dtype=bool)[[0, 1, 4]])


@pytest.mark.parametrize("policy", [[1, 0, 0], [[0.5, 0.5, 0], [1, 0, 0], [1, 0, 0]]])
def test_a_policy_that_takes_an_unavailable_action_is_refused(policy):
    mdp = corridor(3, 2, np.ones((3, 3)), available=[[1, 0, 1], [1, 1, 1], [1, 1, 1]])
    with pytest.raises(ValueError, match="not available"):
        ju.dp.evaluate(mdp, policy)
    assert np.isnan(jax.jit(lambda policy: ju.dp.occupancy(mdp, policy))(np.array(policy))).all()


@pytest.mark.parametrize("row", [-1, 0, 7, [0.0, 0, 0], [np.nan] * 3, [1.0, 0, 0], [np.inf, -np.inf, 2]])
def test_a_policys_rows_in_terminal_states_may_be_anything(row):
    mdp = corridor(3, 4, np.ones((3, 3)), available=[[1, 1, 1], [1, 1, 1], [0, 1, 1]])
    policy = np.array([2, 2, row]) if np.ndim(row) == 0 else np.array([[0, 0, 1.0], [0, 0, 1.0], row])
    assert_array_equal(ju.dp.evaluate(mdp, policy).values[0], [2, 1, 0])
    assert_array_equal(jax.jit(ju.dp.occupancy)(mdp, policy)[-1], [[0, 0, 0], [0, 0, 0], [0, 1, 0]])
