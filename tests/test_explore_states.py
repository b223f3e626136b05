"""Explorers' states as users see and store them, bonuses as pytree functions, and invalid input under jit."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import quiet_sweep

import jaxudrl as ju
from jaxudrl._tracing import programs
from jaxudrl._tracing.target import tracing_for

KEY = jax.random.key(0)
S, A, H = 9, 2, 4
BONUS = ju.bonuses.hoeffding(0.05)


def problem(branching=None):
    rng = np.random.default_rng(0)
    return ju.MDP(oracles.random_kernel(rng, S, A, branching), H, rng.random((S, A)))


def shapes(state):
    return jax.tree.map(lambda x: (x.shape, x.dtype), state)


@pytest.mark.parametrize(("branching", "listed"), [(None, S), (2, 2)])
def test_a_state_is_in_the_users_terms_on_every_target(branching, listed):
    learner = ju.explore.ucbvi(problem(branching), BONUS)
    state = jax.eval_shape(lambda: learner.step(KEY, learner.init(KEY)))
    with tracing_for("plain"):
        assert shapes(jax.eval_shape(lambda: learner.step(KEY, learner.init(KEY)))) == shapes(state)
    assert [x.shape for x in state.counts] == [(S, A, listed), (S, A, listed), (S, A), (H, S)]
    assert (state.q.shape, state.policy.shape) == ((H, S, A), (H, S))


def test_one_sweep_holds_states_of_any_sparsity():
    def build(branching):
        return ju.explore.ucb_clip(problem(branching), 0.2, 0.05, history=20)

    result = quiet_sweep(build, {"branching": [2, 9]}, seeds=2, steps=20, record=[20], states=True).sel(step=20)
    for branching in (2, 9):
        point, mdp = result.sel(branching=branching), problem(branching)
        states, bonus = ju.final_states(point), ju.bonuses.hoeffding(0.05, 0.5)
        logged, (visited, actions) = np.zeros((2, S, A, S), int), states.history
        np.add.at(logged, (np.arange(2)[:, None, None], visited[..., :-1], actions, visited[..., 1:]), 1)
        assert_array_equal(ju.explore.transition_counts(states.counts), logged)
        assert_array_equal(states.counts.visits, logged.sum(-1))
        assert not logged[:, np.asarray(mdp.transition) == 0].any()
        assert_allclose(ju.explore.plan(mdp, states.counts, bonus=bonus).error, point.error, atol=1e-6)
        assert_allclose(ju.explore.plan_mixture(mdp, states, bonus=bonus).error, point.mixture_error, atol=1e-6)


@pytest.mark.parametrize(("name", "setting"), [("psrl", 1.0), ("learning_ucbvi", BONUS)])
def test_a_model_based_agents_state_is_in_the_users_terms_at_any_sparsity(name, setting):
    build = lambda branching: getattr(ju.explore, name)(problem(branching), setting)  # noqa: E731
    result = quiet_sweep(build, {"branching": [2, 9]}, steps=20, record=[20], states=True).sel(seed=0)
    for branching in (2, 9):
        agent, mdp = ju.final_states(result.sel(branching=branching)).agent, problem(branching)
        counts = np.asarray(ju.explore.transition_counts(agent.counts))
        assert counts.sum() == 20 * H
        assert not counts[np.asarray(mdp.transition) == 0].any()
        assert_allclose(agent.paid.value, counts.sum(-1) * mdp.reward, rtol=1e-5)
        assert name == "psrl" or agent.q.shape == (H, S, A)


def test_one_sweep_holds_states_with_and_without_a_large_penalty():
    def build(penalty):
        return ju.explore.ucbvi(ju.MDP(np.ones((1, 3, 1)), 2, [[0.5, 1, -penalty]]), None)

    states = ju.final_states(quiet_sweep(build, {"penalty": [1, 10**7]}, steps=4, states=True).sel(seed=0))
    last_q, penalties = (states.q.astype(float) + states.q_remainder.table)[:, -1, 0], np.array([[1], [1e7]])
    assert_allclose(last_q * (1 + penalties) - penalties, [[0.5, 1, -1], [0.5, 1, -1e7]], atol=1e-6)


@pytest.mark.parametrize("name", ["dense", "sparse", "ucbvi", "per_reward"])
def test_states_of_format_1_load_and_plan(name):
    folder = oracles.DATA / "format1/explorers" / name
    old, result = np.load(folder / "expected.npz"), ju.load(folder)
    mdp, states = ju.MDP(old["transition"], old["horizon"], old["reward"], old["initial"]), ju.final_states(result)
    assert_array_equal(ju.explore.transition_counts(states.counts), old["counts"])
    assert_array_equal(ju.explore.transition_counts(ju.final_states(result.sel(seed=1)).counts), old["counts"][1])
    assert_array_equal(states.counts.visits, old["counts"].sum(-1))
    policy, error = ju.explore.plan(mdp, states.counts, bonus=BONUS)
    assert_array_equal(policy, old["policy"])
    assert_allclose(error, old["error"], atol=1e-6)
    if "q" in old:
        assert_array_equal(states.q, old["q"])
        today = ju.explore.per_reward(mdp, old["rewards"], BONUS) if "rewards" in old else ju.explore.ucbvi(mdp, BONUS)
    else:
        policies, error = ju.explore.plan_mixture(mdp, states, bonus=BONUS, policies=True)
        assert_array_equal(policies, old["policies"])
        assert_allclose(error, old["mixture_error"], atol=1e-6)
        today = ju.explore.uniform(mdp, history=30)

    def by_name(state):
        leaves = jax.tree.leaves_with_path(state)
        return {jax.tree_util.keystr(path): (x.shape, x.dtype) for path, x in leaves}

    assert by_name(ju.final_states(result.sel(seed=0))) == by_name(jax.eval_shape(today.init, KEY))


@pytest.mark.parametrize("draws", [3, 1000])
def test_draws_do_not_depend_on_how_a_kernel_is_stored(draws):
    rng = np.random.default_rng(1)
    mdp = ju.MDP(oracles.random_kernel(rng, 40, 2, 5), 3)

    def counts(mdp):
        state, _ = ju.run(ju.explore.generative(mdp, draws), KEY, 20, [0])
        return ju.explore.transition_counts(state.counts), state.counts.transitions

    (sparse, listed), (dense, every) = counts(mdp), jax.jit(counts)(mdp)  # A traced kernel is stored densely.
    assert listed.shape[-1] < every.shape[-1]
    assert_array_equal(sparse, dense)


@pytest.mark.parametrize(("reads", "per_step"), [(lambda seen: seen.visits, False), (lambda seen: seen.variance, True)])
def test_a_jitted_bonus_is_computed_no_more_often_than_it_must(reads, per_step):
    def bonus(seen):
        try:  # A handler in a user's bonus hides nothing.
            return 0.1 * jnp.tanh(reads(seen))
        except Exception:
            return 0.0

    plain, jitted = (ju.explore.ucbvi(problem(), f) for f in (bonus, jax.jit(bonus)))
    assert_allclose(ju.run(jitted, KEY, 30)[0].q, ju.run(plain, KEY, 30)[0].q, rtol=1e-5)
    program = jax.make_jaxpr(jitted.step)(KEY, jitted.init(KEY))
    loops = [eqn.params["jaxpr"] for eqn in programs.equations(program) if eqn.primitive.name == "scan"]
    assert any(eqn.primitive.name == "tanh" for loop in loops for eqn in programs.equations(loop)) == per_step


SMALL = ju.envs.chain(3, 2, 0.2)
TASK, REWARDS, COUNTS = ju.CommandExtension(SMALL), np.ones((2, 3, 2)), np.ones((3, 2, 3), int)


def world(x):
    return SMALL.replace(initial=jnp.array([x, 1 - x, 0]))


def rewards(x):
    return REWARDS * jnp.array([1, jnp.log(x)])[:, None, None]


def metrics_of(algorithm):
    state = algorithm.init(KEY)
    return [algorithm.metrics(state), algorithm.metrics(algorithm.step(KEY, state))]


# Each is valid for 0.5 and not for -1.
INVALID = {
    "scale": lambda x: metrics_of(ju.explore.ucbvi(SMALL, ju.bonuses.hoeffding(x))),
    "delta": lambda x: metrics_of(ju.explore.per_reward(SMALL, REWARDS, ju.bonuses.bernstein_freedman(9, x))),
    "gap": lambda x: metrics_of(ju.explore.ucb_clip(SMALL, x, rewards=REWARDS)),
    "growth": lambda x: metrics_of(ju.explore.reward_free(SMALL, BONUS, growth=x, mixture=False)),
    "planning_bonus": lambda x: metrics_of(ju.explore.reward_free(SMALL, None, ju.bonuses.clipped(x))),
    "epsilon": lambda x: metrics_of(ju.explore.rf_express(SMALL, x)),
    "rf_delta": lambda x: metrics_of(ju.explore.rf_ucrl(SMALL, 0.1, x)),
    "preferences": lambda x: metrics_of(ju.explore.multi_objective(SMALL, REWARDS, jnp.array([[1, 0], [x, 1 - x]]))),
    "generative": lambda x: metrics_of(ju.explore.generative(SMALL, rewards=rewards(x))),
    "bandit": lambda x: metrics_of(ju.explore.bandit(jnp.array([[1, 0], [x, 1 - x]]), [0, 1])),
    "then_plan": lambda x: metrics_of(ju.explore.then_plan(TASK, ju.explore.minimax(SMALL, x, mixture=False))),
    "plan": lambda x: ju.explore.plan(SMALL, 0 * COUNTS, bonus=ju.bonuses.hoeffding(x)).error,
    "counts": lambda x: ju.explore.plan(SMALL, (2 * x).astype(int) * COUNTS).error,
    "plan_commands": lambda x: ju.explore.plan_commands(TASK, 2 * x * COUNTS),
    "plan_mixture": lambda x: ju.explore.plan_mixture(world(x), ju.explore.uniform(SMALL, history=1).init(KEY)).error,
    "dp": lambda x: [f(world(x)) for f in (ju.dp.solve, ju.dp.gaps, ju.dp.min_gap)],
    "actions": lambda x: [f(SMALL, jnp.array([0, 0, x], int)) for f in (ju.dp.evaluate, ju.dp.occupancy)],
}


@pytest.mark.parametrize("name", INVALID)
def test_invalid_traced_input_makes_every_number_nan(name):
    results = jax.jit(INVALID[name])
    for x, invalid in ((0.5, False), (-1.0, True)):
        floats = [leaf for leaf in jax.tree.leaves(results(x)) if leaf.dtype.kind == "f"]
        assert floats
        assert all((np.isnan(leaf) == invalid).all() for leaf in floats)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ju.explore.uniform(SMALL, mixture="no"),
        lambda: ju.explore.plan_mixture(SMALL, ju.explore.uniform(SMALL, history=1).init(KEY), policies="no"),
        lambda: ju.dp.min_gap(SMALL, "no"),
    ],
)
def test_text_is_no_boolean(call):
    with pytest.raises(ValueError, match="True or False"):
        call()
