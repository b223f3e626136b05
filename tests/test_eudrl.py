import re
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import quiet_sweep

import jaxudrl as ju

KEY = jax.random.key(0)
VARIANTS = [
    {},
    {"segments": "trailing"},
    {"segments": "diagonal"},
    {"epsilon": 0.2},
    {"horizon_free": True},
    {"normalised": True},
    {"segments": "trailing", "horizon_free": True, "normalised": True, "epsilon": 0.1},
]


def after(algorithm, steps=1):
    return ju.run(algorithm, KEY, steps, record=[steps])[0].policy


def two_state(alpha):
    return ju.CommandExtension(ju.envs.two_state(alpha))


def leaning(share):
    return np.broadcast_to(np.where(np.eye(2)[:, None], share, 1 - share), (1, 2, 2, 2))


def enumerated(task, policy, segments="all", **update):
    return oracles.fitted(
        oracles.segment_counts(task, oracles.all_trajectories(task, policy), segments), policy, **update
    )


def test_two_state_closed_forms_across_40_000_values():
    alpha = np.linspace(0.5, 1, 40_001)[1:]
    result = quiet_sweep(
        lambda alpha: ju.eudrl.exact(two_state(alpha), leaning(0.3)), {"alpha": alpha}, steps=3, states=True
    )
    later, a = result.isel(seed=0, step=slice(1, None)), alpha[:, None].repeat(3, 1)
    assert_allclose(later.objective, a**2 + (1 - a) ** 2, atol=1e-6)
    assert_allclose(later.rmsve, (2 * a - 1) * (1 - a), atol=1e-6)
    assert_allclose(later.policy_distance, 1 - a, atol=1e-6)
    assert_allclose(ju.final_states(later).policy[:, 0, 1, 0, 1], alpha, atol=1e-6)


def test_the_optimal_policy_is_abandoned():
    _, metrics = ju.run(ju.eudrl.exact(two_state(0.6), leaning(1.0)), KEY, 2)
    assert_allclose(metrics["objective"], [0.6, 0.52, 0.52], atol=1e-6)
    assert two_state(0.5).metrics(leaning(0.1))["policy_distance"] == 0


@pytest.mark.parametrize("name", ["cycle", "grid", "grid_one_command", "random"])
@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-9), (False, 1e-4)])
def test_exact_matches_the_authors_numbers(name, x64, tolerance):
    data = np.load(oracles.DATA / f"eudrl_{name}.npz")
    with jax.enable_x64(x64):
        mdp = ju.MDP(data["transition"], len(data["commands"]), initial=data["initial"])
        task = ju.CommandExtension(mdp, data["goal_map"], data["commands"])
        state, metrics = ju.run(ju.eudrl.exact(task, data["first_policy"], epsilon=data["epsilon"]), KEY, 6)
        assert_allclose(metrics["objective"], data["objective"], atol=tolerance, rtol=0)
        assert_allclose(state.policy, data["last_policy"], atol=tolerance, rtol=0)
        assert_allclose(task.optimal_objective(), data["optimal_objective"], atol=tolerance, rtol=0)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_every_variant_matches_enumeration(variant, float64):
    for seed in range(3):
        task, policy = oracles.random_task(seed)
        assert_allclose(after(ju.eudrl.exact(task, policy, **variant)), enumerated(task, policy, **variant), atol=1e-12)


@pytest.mark.parametrize("segments", ["all", "trailing", "diagonal"])
def test_sparse_kernels_and_blocks_of_goals_match_enumeration(segments, float64, monkeypatch):
    monkeypatch.setattr("jaxudrl._ops.weights._ENTRIES_AT_ONCE", 100)
    by_pair, policy = oracles.random_task(3, states=8, horizon=5, goals=5, branching=1)
    by_state = ju.CommandExtension(ju.envs.chain(8, 5, 0.3), by_pair.goal_map, by_pair.commands)
    for task in (by_pair, by_state):
        expected = oracles.segment_counts(task, oracles.all_trajectories(task, policy), segments)
        assert_allclose(ju.eudrl.segment_weights(task, policy, segments), expected, atol=1e-13)


@pytest.mark.parametrize("segments", ["all", "trailing"])
@pytest.mark.parametrize(("horizon", "branching"), [(2, None), (4, 2)])
def test_a_few_first_states_match_enumeration(horizon, branching, segments, float64, monkeypatch):
    monkeypatch.setattr("jaxudrl._ops.weights._ENTRIES_AT_ONCE", 100)
    spread, policy = oracles.random_task(5, states=7, horizon=horizon, goals=3, branching=branching)

    def task(share):
        initial = jnp.zeros(7).at[2].set(share).at[4].set(1 - share)
        mdp = ju.MDP(spread.mdp.transition, horizon, initial=initial)
        return ju.CommandExtension(mdp, spread.goal_map, spread.commands)

    shares = np.linspace(0, 1, 17)
    found = quiet_sweep(lambda x: ju.eudrl.exact(task(x), policy, segments), {"x": shares}, steps=1, states=True)
    for point in (0, 5):
        expected = enumerated(task(shares[point]), policy, segments)
        assert_allclose(found["state.policy"][point, 0], expected, atol=1e-12)
    assert_allclose(after(ju.eudrl.exact(task(shares[5]), policy, segments)), expected, atol=1e-12)


@pytest.mark.parametrize(("horizon", "variant"), [*((3, v) for v in VARIANTS), (1, {}), (1, VARIANTS[2])], ids=str)
def test_sampled_variants_match_their_exact_form(horizon, variant):
    task, policy = oracles.random_task(4, horizon=horizon)
    learner = ju.eudrl.sampled(task, 50_001, policy, **variant)
    policies = quiet_sweep(lambda: learner, seeds=40, steps=1, states=True)["state.policy"]
    # A ratio of counts has a bias of the order of one over the count.
    oracles.assert_mean(policies, enumerated(task, policy, **variant), floor=1e-3)


def test_sampled_approaches_exact_like_one_over_root_batch():
    data = np.load(oracles.DATA / "eudrl_random.npz")
    task = ju.CommandExtension(
        ju.MDP(data["transition"], 3, initial=data["initial"]), data["goal_map"], data["commands"]
    )

    def distance(batch):
        result = quiet_sweep(
            lambda: ju.eudrl.sampled(task, batch, data["first_policy"]), seeds=16, steps=6, states=True
        )
        return np.sqrt(((result["state.policy"].values - data["last_policy"]) ** 2).mean())

    assert 7 < distance(1000) / distance(100_000) < 14


def test_a_huge_batch_at_one_step_has_binomial_spread():
    result = quiet_sweep(lambda: ju.eudrl.sampled(two_state(0.6), 10**8), seeds=4000, steps=1, states=True)
    deviation = result["state.policy"].values[:, 0, 0, 0, 0].astype(float) - 0.6
    oracles.assert_mean(deviation**2 * 5e7, 0.6 * 0.4)


def test_three_arms(float64):
    task = ju.CommandExtension(ju.envs.bandit([[0.33, 0.33, 0.34], [0, 1, 0], [0, 0.6, 0.4]]))
    first = np.broadcast_to((0.1 + 0.7 * np.eye(3))[:, None], task.policy_shape)
    for normalised, last in ((False, 0.337244), (True, 0.576667)):
        _, metrics = ju.run(ju.eudrl.exact(task, first, normalised=normalised), KEY, 100, record=[0, 100])
        assert_allclose(metrics["objective"], [0.503667, last], atol=1e-6)


def test_one_iteration_is_optimal_on_deterministic_kernels():
    task = ju.CommandExtension(ju.envs.gridworld("S.#\n...\n#..", 5))
    first = ju.eudrl.random_policy(KEY, task)
    visited = np.asarray(task.visits(first)).sum(1)[::-1].cumsum(0)[::-1] > 0  # With at least h steps left.
    wanted = visited[:, None] & (task.values() > 0)
    assert wanted.sum() > 100
    assert_allclose(task.values(after(ju.eudrl.exact(task, first)))[wanted], 1, atol=1e-6)


def test_diagonal_segments_are_reward_weighted_regression(float64):
    task, policy = oracles.random_task(6)
    weighted = policy * task.q_values(policy)
    assert_allclose(after(ju.eudrl.exact(task, policy, "diagonal")), weighted / weighted.sum(-1, keepdims=True))


def test_underflow_does_not_reset_a_converged_policy():
    kernel = np.zeros((5, 2, 5))
    kernel[0, [0, 1], [1, 2]] = 1
    kernel[1:, :, 3] = [[0.9, 0.9], [0.5, 0.1], [0, 0], [0, 0]]
    kernel[1:, :, 4] = 1 - kernel[1:, :, 3]
    task = ju.CommandExtension(ju.MDP(kernel, 2), [0, 0, 0, 1, 0], [[0, 0], [0, 1]])
    # State 2 is visited about (5/9)^n of the time, which float32 cannot hold from n = 150 on.
    assert_allclose(after(ju.eudrl.exact(task, segments="diagonal"), 400)[0, 1, 2], [1, 0], atol=1e-6)


def test_random_first_policies_differ_by_seed_and_are_uniform_on_the_simplex():
    task = ju.CommandExtension(ju.envs.random_mdp(3, 3, 2))
    policies = quiet_sweep(lambda: ju.eudrl.exact(task, "random"), seeds=4000, steps=0, states=True)["state.policy"]
    oracles.assert_mean(policies, 1 / 3)
    oracles.assert_mean(policies**2, 1 / 6)


def objective(kernel, first, steps=3, **variant):
    task = ju.CommandExtension(ju.MDP(kernel, 3), [0, 1, 0])
    return ju.run(ju.eudrl.exact(task, first, **variant), KEY, steps, record=[steps])[1]["objective"][0]


@pytest.mark.parametrize("variant", [VARIANTS[0], VARIANTS[2], VARIANTS[-1]], ids=str)
def test_gradients_match_finite_differences_and_stay_finite(variant, float64):
    task, policy = oracles.random_task(7)
    point, rng = [np.asarray(task.mdp.transition), policy], np.random.default_rng(0)
    both = jax.jit(jax.value_and_grad(lambda point: objective(*point, **variant)))
    for index, gradient in enumerate(both(point)[1]):
        direction = rng.normal(size=gradient.shape)
        up, down = (
            both([x + sign * direction if i == index else x for i, x in enumerate(point)])[0] for sign in (1e-6, -1e-6)
        )
        assert (gradient * direction).sum() == pytest.approx(float(up - down) / 2e-6, rel=1e-5, abs=1e-9)
    deterministic = [np.eye(3)[[[0, 1], [2, 2], [2, 0]]], np.eye(2)[rng.integers(2, size=(3, 2, 3))]]
    for first in (policy, deterministic[1]):
        assert all(np.isfinite(gradient).all() for gradient in both([deterministic[0], first])[1])


def test_gradient_in_alpha():
    def last(alpha):
        return ju.run(ju.eudrl.exact(two_state(alpha)), KEY, 4)[1]["objective"][-1]

    alpha = jnp.array([0.55, 0.7, 0.9, 1 - 1e-6])
    assert_allclose(jax.jit(jax.vmap(jax.grad(last)))(alpha), 4 * alpha - 2, atol=1e-4)
    assert np.isfinite(jax.grad(last)(1.0))


def test_the_exact_update_needs_little_memory():
    learner = ju.eudrl.exact(ju.CommandExtension(ju.envs.gridworld(10, 20, 0.1)))
    compiled = jax.jit(learner.step).lower(KEY, learner.init(KEY)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2**28


@pytest.mark.parametrize("segments", ["all", "trailing", "diagonal"])
def test_fit_to_trajectories_of_unequal_lengths(segments):
    task, policy = oracles.random_task(9)
    rng = np.random.default_rng(0)
    lengths = [0, 1, 2, 3, 40, *rng.integers(1, 7, 60)]
    states, actions = (
        [rng.integers(3, size=n + 1).tolist() for n in lengths],
        [rng.integers(2, size=n) for n in lengths],
    )
    goals = rng.integers(2, size=len(lengths))
    counts = oracles.segment_counts(task, zip(np.ones(len(goals)), goals, states, actions, strict=True), segments)
    assert_allclose(ju.eudrl.fit(task, states, actions, goals, segments=segments), oracles.fitted(counts), atol=1e-6)
    normalised = ju.eudrl.fit(task, states, actions, goals, segments=segments, behaviour=policy, epsilon=0.1)
    assert_allclose(normalised, oracles.fitted(counts, policy, 0.1, normalised=True), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda task: ju.eudrl.fit(task, [[0, 1]], [[0, 1]]), "Trajectory 0 .* one more"),
        (lambda task: ju.eudrl.fit(task, [[0, 1], [0, 5]], [[0], [1]]), r"states\[1\]\[1\] is 5"),
        (lambda task: ju.eudrl.fit(task, [[0, 1]], [[0]], segments="diagonal"), "commanded goals"),
        (lambda task: ju.eudrl.exact(task, segments="last"), "all, trailing, diagonal"),
        (lambda task: ju.eudrl.exact(task, epsilon=1.5), r"epsilon is 1.5; .* \[0, 1\]"),
        (lambda task: ju.eudrl.exact(task, np.ones((1, 2, 2, 2))), "sum of policy"),
        (lambda task: ju.eudrl.exact(task.mdp), "CommandExtension"),
        (lambda task: ju.eudrl.sampled(task, 0), "batch_size is 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(two_state(0.6))


def documented():
    public = [getattr(ju.eudrl, name) for name in ju.eudrl.__all__] + [ju.CommandExtension, ju.sampling.trajectories]
    return [item for item in public if "Example:" in item.__doc__]


def run_example(item):
    scope = {"jax": jax, "np": np, "ju": ju}
    exec(textwrap.dedent(re.search(r"```python\n(.*?) *```", item.__doc__, re.DOTALL)[1]), scope)
    return scope


@pytest.mark.parametrize("sizes", [{}, {"states": 9, "actions": 3, "horizon": 7, "goals": 4, "branching": 2}], ids=str)
def test_the_fast_weights_are_those_of_the_docstrings_definition(sizes, float64):
    definition = run_example(ju.eudrl.segment_weights)["definition"]
    task, policy = oracles.random_task(2, **sizes)
    assert_allclose(ju.eudrl.segment_weights(task, policy), definition(task, policy), atol=1e-13)


def one_bad_row(x):
    return jnp.full((2, 2, 2, 2), 0.5).at[1, 1, 1].set(x)


def two_steps(alpha=0.6, first=0.5, goal=1, share=0.5):
    mdp = ju.MDP(ju.envs.two_state(alpha).transition, 2, initial=jnp.array([first, 0.5]))
    return ju.CommandExtension(mdp, jnp.array([0, goal]), jnp.array([[0, 0], [share, 0.5]]))


@pytest.mark.parametrize(
    ("build", "good", "bad"),
    [
        (lambda x: ju.eudrl.exact(two_steps(alpha=x), normalised=True), 0.6, 1.5),
        (lambda x: ju.eudrl.exact(two_steps(), epsilon=x), 0.1, -0.1),
        (lambda x: ju.eudrl.sampled(two_steps(), 20, one_bad_row(x)), 0.5, 0.9),
        (lambda x: ju.eudrl.sampled(two_steps(), 20, lambda key: one_bad_row(x)), 0.5, 0.9),
        (lambda x: ju.eudrl.sampled(two_steps(goal=x), 20), 1, 2),
        (lambda x: ju.eudrl.sampled(two_steps(first=x), 20), 0.5, 0.9),
        (lambda x: ju.eudrl.sampled(two_state(x), 1000), 0.6, 1.5),
        (lambda x: ju.eudrl.neural(two_steps(share=x), 20, updates=1), 0.5, -0.5),
        (lambda x: ju.eudrl.neural(two_steps(), 20, x, updates=1), 0.1, -0.1),
    ],
)
def test_invalid_input_under_jit_gives_nan_in_every_metric(build, good, bad):
    @jax.jit
    def results(x):
        state, metrics = ju.run(build(x), KEY, 2)
        return state.policy, *metrics.values()

    assert all(np.isfinite(result).all() for result in results(good))
    assert all(np.isnan(result).all() for result in results(bad))


def test_invalid_input_under_jit_gives_nan_in_every_table():
    @jax.jit
    def results(alpha=0.6, goal=1, row=0.5, state=1):
        task, policy = two_steps(alpha, goal=goal), one_bad_row(row)
        batch = ju.sampling.Trajectories(jnp.array([[0, state]]), *map(jnp.array, ([[1]], [1], [0])))
        theory = ju.eudrl.segment_weights, ju.eudrl.segment_distribution, ju.eudrl.average_q, ju.eudrl.average_policy
        of_all = [
            ju.eudrl.fit(task, batch, behaviour=policy),
            ju.eudrl.segment_probability(task, policy, (1, 0), batch.states[0], [1]),
        ]
        of_policy = [task.values(policy), task.q_values(policy), task.visits(policy), *task.metrics(policy).values()]
        of_policy += [function(task, policy) for function in theory]
        return of_all, of_policy, [task.optimal_policy(), task.optimal_objective()]

    good = {"alpha": 0.6, "goal": 1, "row": 0.5, "state": 1}
    for change, spoilt in [({}, 0), ({"state": 2}, 1), ({"row": 0.9}, 2), ({"alpha": 1.5}, 3), ({"goal": -1}, 3)]:
        found = results(**good | change)
        assert all(np.isnan(table).all() for table in jax.tree.leaves(found[:spoilt]))
        assert all(np.isfinite(table).all() for table in jax.tree.leaves(found[spoilt:]))


@pytest.mark.parametrize(
    "call",
    [
        lambda task: ju.eudrl.exact(task, horizon_free="no"),
        lambda task: ju.eudrl.sampled(task, 10, normalised="no"),
        lambda task: ju.eudrl.neural(task, 10, horizon_free="no"),
        lambda task: ju.eudrl.fit(task, [[0, 1]], [[0]], horizon_free="no"),
    ],
)
def test_text_is_no_flag(call):
    with pytest.raises(ValueError, match="must be True or False"):
        call(two_state(0.6))


@pytest.mark.parametrize("item", documented(), ids=lambda item: item.__name__)
def test_the_docstrings_examples_hold(item):
    run_example(item)
