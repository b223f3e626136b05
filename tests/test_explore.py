from math import e, log, sqrt

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import quiet_sweep

import jaxudrl as ju
from jaxudrl._ops.arrays import RunningSum

KEY = jax.random.key(0)
S, A, H, K, DELTA = 7, 2, 3, 1000, 0.1


def problem(branching=None, states=S, stepwise=False):
    rng = np.random.default_rng(0)
    reward = rng.random((H, states, A) if stepwise else (states, A))
    return ju.MDP(oracles.random_kernel(rng, states, A, branching), H, reward, rng.dirichlet(np.ones(states)))


def history(algorithm, steps):
    """The states after 0, 1, ... steps, each with its counts as [S, A, S']."""
    step, states = jax.jit(algorithm.step), [algorithm.init(KEY)]
    for key in jax.random.split(KEY, steps):
        states.append(step(key, states[-1]))
    dense = jax.jit(ju.explore.transition_counts)
    return [(jax.device_get(state), np.asarray(dense(state.counts))) for state in states]


def bernstein(arrivals):
    def bonus(n, row, values, h):
        L = log(5 * S * A * K * H / DELTA)
        variance = max(row @ values**2 - (row @ values) ** 2, 0)
        with np.errstate(divide="ignore"):
            rest = np.minimum(100**2 * H**3 * S**2 * A * L**2 / arrivals[h], H**2)
        return 0.002 * (sqrt(8 * L * variance / n) + 14 * H * L / (3 * n) + sqrt(8 * row @ rest / n))

    return bonus


UCBVI_BONUSES = {
    "hoeffding": (lambda: ju.bonuses.hoeffding(0.1, 2.0), lambda _: lambda n, *_: 0.1 * sqrt(H**2 * 2 / n)),
    "chernoff": (
        lambda: ju.bonuses.chernoff_hoeffding(K, DELTA, 0.002),
        lambda _: lambda n, *_: 0.002 * 7 * H * log(5 * S * A * K * H / DELTA) / sqrt(n),
    ),
    "bernstein": (lambda: ju.bonuses.bernstein_freedman(K, DELTA, 0.002), bernstein),
    "own": (
        lambda: lambda seen: seen.expect(seen.next_visits) / seen.visits**2 + 0.1 * seen.next_values.max(),
        lambda arrivals: lambda n, row, values, h: row @ arrivals[h] / n**2 + 0.1 * values.max(),
    ),
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in UCBVI_BONUSES),
        ("bernstein", {"branching": 2, "stepwise": True}),
        ("hoeffding", {"states": 97}),
    ],
)
def test_ucbvi_follows_the_slides_episode_by_episode(name, options, float64):
    mdp, (ours, theirs) = problem(**options), UCBVI_BONUSES[name]
    q, regret, before = None, 0.0, 0
    for number, (state, counts) in enumerate(history(ju.explore.ucbvi(mdp, ours()), 80)):
        if number:  # The episode took the greedy actions of the Q before it.
            assert (counts - before).sum() == H
            assert all((oracles.greedy(q)[:, s] == a).any() for s, a, _ in np.argwhere(counts - before))
        q = oracles.optimistic_q(counts, H, mdp.reward, theirs(state.counts.arrivals), q)
        assert_allclose(state.q, q, atol=1e-9)
        assert_array_equal(state.policy, oracles.greedy(q))
        assert_array_equal(state.counts.arrivals.sum(0), counts.sum((0, 1)))
        assert state.regret.value == pytest.approx(regret, abs=1e-10)
        regret, before = regret + oracles.value(mdp) - oracles.value(mdp, oracles.greedy(q)), counts
    assert q.min() < H / 2


def clip(z, gap):
    return z if z > gap / H else 0


IOTA = log(2 * H * S**2 * A * K / DELTA)
# The method, its exploration bonus, its planning bonus and its growth.
EXPLORERS = {
    "ucb_clip": (
        lambda mdp: ju.explore.ucb_clip(mdp, 2.4, 0.1),
        lambda n: 0.1 * (clip(sqrt(H**2 / n), 2.4) + (S + H) / n),
        lambda n: 0.1 * sqrt(H**2 / (2 * n)),
        1,
    ),
    "theorem": (
        lambda mdp: ju.explore.ucb_clip(mdp, 20.0, 1e-7, constants="theorem", episodes=K, delta=DELTA),
        lambda n: (
            1e-7
            * (
                clip(sqrt(8 * H**2 * IOTA / n), 20)
                + 120 * (S + H) * H**3 * IOTA / n
                + 240 * H**6 * S**2 * IOTA**2 / n**2
            )
        ),
        lambda n: 1e-7 * sqrt(H**2 * IOTA / (2 * n)),
        1,
    ),
    "minimax": (ju.explore.minimax, lambda n: sqrt(H**2 / n) + (S + H) / n, lambda n: sqrt(H**2 / (2 * n)), 1),
    "growth": (
        lambda mdp: ju.explore.reward_free(mdp, jax.jit(lambda seen: 0.3 / seen.visits), growth=1.25),
        lambda n: 0.3 / n,
        lambda n: 0,
        1.25,
    ),
}


@pytest.mark.parametrize("name", EXPLORERS)
def test_explorers_follow_their_formulas(name, float64):
    mdp, (make, exploring, planning, growth) = problem(), EXPLORERS[name]
    algorithm, errors = make(mdp), []
    for state, counts in history(algorithm, 150):
        q = oracles.optimistic_q(counts, H, 0, lambda n, *_: exploring(n), growth=growth)
        assert_array_equal(state.policy, oracles.greedy(q))
        assert state.value == pytest.approx(q[0].max(1) @ mdp.initial)
        planned = oracles.greedy(oracles.optimistic_q(counts, H, mdp.reward, lambda n, *_: planning(n)))
        errors.append(oracles.value(mdp) - oracles.value(mdp, planned))
        assert state.errors[0] == pytest.approx(errors[-1], abs=1e-12)
    assert state.value < 0.99 * H
    assert algorithm.metrics(state)["mixture_error"] == pytest.approx(np.mean(errors[1:]))


# The method; its bonus for n visits and m steps left; the factor of the next values; and the cap of V.
BOUNDS = {
    "rf_ucrl": (
        lambda mdp, scale: ju.explore.rf_ucrl(mdp, 0.0, DELTA, scale, ties="first"),
        lambda n, m: m * np.sqrt((log(2 * S * A * H / DELTA) + (S - 1) * np.log(e * (1 + n / (S - 1)))) / n),
        1,
        lambda m: 2 * m,
    ),
    "rf_express": (
        lambda mdp, scale: ju.explore.rf_express(mdp, 0.0, DELTA, scale),
        lambda n, m: 15 * H**2 * (log(3 * S * A * H / DELTA) + S * np.log(8 * e * (n + 1))) / n,
        1 + 1 / H,
        lambda m: H,
    ),
}


@pytest.mark.parametrize(("name", "scale", "branching"), [("rf_ucrl", 0.4, 2), ("rf_express", 1e-3, None)])
def test_rf_explorers_cap_v_and_act_on_the_uncapped_q(name, scale, branching, float64):
    mdp, (make, bonus, growth, cap) = problem(branching), BOUNDS[name]
    capped = []
    for state, counts in history(make(mdp, scale), 100):
        n, values = np.maximum(counts.sum(-1), 1), np.zeros(S)
        estimate = np.where(counts.any(-1, keepdims=True), counts / n[..., None], 1 / S)
        for m in range(1, H + 1):
            q = scale * bonus(n, m) + growth * estimate @ values
            values = np.minimum(q.max(1), cap(m))
            capped.extend(q.max(1) > cap(m))
            assert_array_equal(state.policy[H - m], oracles.greedy(q))
        assert state.value == pytest.approx(values @ mdp.initial)
    assert 0 < np.mean(capped) < 1


@pytest.mark.parametrize(("method", "pairs"), [(ju.explore.rf_ucrl, 47), (ju.explore.rf_express, 55)])
def test_rf_explorers_spread_over_the_double_chain_with_their_own_constants(method, pairs):
    explorer = method(ju.envs.double_chain(), 0.1, mixture=False)
    result = quiet_sweep(lambda: explorer, seeds=16, steps=1000, record=[0], states=True)
    tried = (ju.final_states(result).counts.visits > 0).sum((1, 2))
    assert abs(tried.mean() - pairs) <= 2 * tried.std()  # A separate port of the same rules tried so many.


def test_multi_objective_follows_its_formula(float64):
    mdp, rng = problem(), np.random.default_rng(1)
    objectives, preferences = rng.random((3, S, A)), rng.dirichlet(np.ones(3), 5)
    regret = 0.0
    for number, (state, counts) in enumerate(
        history(ju.explore.multi_objective(mdp, objectives, preferences, 0.1), 60)
    ):
        assert state.regret.value == pytest.approx(regret, abs=1e-10)
        reward = np.tensordot(preferences[number % 5], objectives, 1)
        actions = oracles.greedy(oracles.optimistic_q(counts, H, reward, lambda n, *_: 0.1 * sqrt(3 * H**2 / n)))
        regret += oracles.value(mdp, None, reward) - oracles.value(mdp, actions, reward)


def test_ucb_clip_matches_the_authors_runs():
    data = np.load(oracles.DATA / "ucb_clip.npz")
    mdp = ju.MDP(data["transition"], data["horizon"], data["reward"])
    result = quiet_sweep(lambda: ju.explore.ucb_clip(mdp, data["gap"]), seeds=512, steps=4000, record=data["episodes"])
    ours, theirs = result.mixture_error.values.astype(float), data["mixture_error"]
    standard_error = np.sqrt(ours.var(0) / len(ours) + theirs.var(0, ddof=1) / len(theirs))
    assert (abs(ours.mean(0) - theirs.mean(0)) <= 4 * standard_error + 1e-6).all()


@pytest.mark.parametrize("branching", [None, 2])
def test_random_actions_visit_as_the_uniform_policy_does(branching):
    mdp = problem(branching)
    result = quiet_sweep(lambda: ju.explore.uniform(mdp, mixture=False), seeds=2000, steps=20, record=[20], states=True)
    expected = 20 * ju.dp.occupancy(mdp, np.full((S, A), 1 / A)).sum(0)[..., None] * mdp.transition
    oracles.assert_mean(ju.explore.transition_counts(ju.final_states(result).counts), np.asarray(expected), floor=3e-3)


def test_random_ties_are_uniform_over_the_best_actions():
    mdp = ju.MDP(np.ones((1, 4, 1)), 1, [[0.5, 0.1, 0.5, 0.5]])
    result = quiet_sweep(lambda: ju.explore.ucbvi(mdp, None, ties="random"), seeds=3000, steps=9, states=True)
    oracles.assert_mean(np.eye(4)[ju.final_states(result).policy.ravel()], [1 / 3, 0, 1 / 3, 1 / 3])


@pytest.mark.parametrize(("ties", "shares"), [("first", [1, 0]), ("random", [0.5, 0.5])])
def test_ties_among_very_many_actions(ties, shares):
    best = np.array([31, 99])
    mdp = ju.MDP(np.ones((1, 100, 1)), 1, [0.1 + 0.4 * np.isin(np.arange(100), best)])
    result = quiet_sweep(lambda: ju.explore.ucbvi(mdp, None, ties=ties), seeds=200, steps=100, states=True)
    oracles.assert_mean(ju.final_states(result).policy.reshape(-1, 1) == best, shares)


@pytest.mark.parametrize("bonus", [ju.bonuses.chernoff_hoeffding, ju.bonuses.bernstein_freedman])
def test_azars_constants_are_optimistic(bonus):
    rng, episodes = np.random.default_rng(2), 60_000
    mdp = ju.MDP(oracles.random_kernel(rng, 2, 2), 2, 0.5 * rng.random((2, 2)))

    def optimistic(scale):
        result = quiet_sweep(
            lambda: ju.explore.ucbvi(mdp, bonus(episodes, 0.1, scale)),
            seeds=64,
            steps=episodes,
            record=[0],
            states=True,
        )
        q = ju.final_states(result).q  # It only ever falls, so the last is the least.
        assert (q < 2).any((1, 2, 3)).all()
        return (q >= np.asarray(ju.dp.solve(mdp).q) - 1e-6).all((1, 2, 3)).mean()

    assert optimistic(1.0) >= 0.9
    assert optimistic(0.0) < 0.9


def test_exploration_never_reads_the_reward():
    mdp = problem(2)
    first, second = (
        ju.run(ju.explore.ucb_clip(m, 0.3), KEY, 300)[0] for m in (mdp, mdp.replace(reward=5 - 9 * mdp.reward))
    )
    assert_array_equal(first.counts.transitions, second.counts.transitions)


def test_sparse_storage_gives_the_learner_nothing():
    mdp = problem(2)

    def regret(mdp):
        return ju.run(ju.explore.ucbvi(mdp, ju.bonuses.hoeffding(0.1)), KEY, 200)[1]["regret"]

    assert_allclose(regret(mdp), jax.jit(regret)(mdp), rtol=1e-5)  # A traced kernel is stored densely.


@pytest.mark.parametrize("stepwise", [False, True])
def test_any_reward_range_gives_results_in_its_units(stepwise, float64):
    mdp = problem(stepwise=stepwise)
    unit = (mdp.reward - mdp.reward.min()) / np.ptp(mdp.reward)
    for make in (lambda m: ju.explore.ucbvi(m, ju.bonuses.hoeffding(0.1)), lambda m: ju.explore.ucb_clip(m, 0.2, 0.1)):
        plain, scaled = (ju.run(make(mdp.replace(reward=reward)), KEY, 200)[1] for reward in (unit, 40 * unit - 100))
        assert plain["mixture_error"][-1] > 0
        assert_allclose(scaled["mixture_error"], 40 * plain["mixture_error"], atol=1e-9)
        if "optimistic_value" in plain:
            assert_allclose(scaled["optimistic_value"], 40 * plain["optimistic_value"] - 100 * H)


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda mdp: ju.explore.rf_ucrl(mdp, 0.5, scale=0.05), lambda w: w <= 0.25),
        (lambda mdp: ju.explore.rf_express(mdp, 2.0, scale=1e-5), lambda w: 3 * e * np.sqrt(w) + w < 1),
    ],
)
def test_stopping_times(make, rule):
    state, metrics = ju.run(make(problem()), KEY, 3000)
    stop = rule(np.asarray(metrics["exploration_value"])).argmax()
    assert 0 < stop == metrics["episodes"][-1] == state.counts.visits.sum() / H
    assert_array_equal(metrics["stopped"], np.arange(3001) >= stop)
    assert metrics["mixture_error"][-1] == metrics["mixture_error"][stop]


def test_planning_later_equals_planning_all_along(tmp_path, float64):
    mdp, rewards = problem(2), np.random.default_rng(3).normal(size=(5, S, A))
    along = quiet_sweep(lambda: ju.explore.ucb_clip(mdp, 0.2, rewards=rewards), seeds=3, steps=400).sel(step=400)
    quiet_sweep(
        lambda: ju.explore.ucb_clip(mdp, 0.2, mixture=False, history=400),
        seeds=3,
        steps=400,
        states=True,
        path=tmp_path,
    )
    states = ju.final_states(ju.load(tmp_path))

    policy, error = ju.explore.plan(mdp, states.counts, rewards)
    assert_allclose(error, along.errors, atol=1e-12)
    assert_allclose(error.max(1), along.worst_error, atol=1e-12)
    counts = np.asarray(ju.explore.transition_counts(states.counts))
    assert_array_equal(ju.explore.plan(mdp, counts[1], rewards).policy, policy[1])
    assert_array_equal(ju.explore.plan(mdp, counts[1], rewards[4]).policy, policy[1, 4])
    for number, reward in enumerate(rewards):
        q = oracles.optimistic_q(counts[1], H, (reward - reward.min()) / np.ptp(reward), lambda n, *_: H / sqrt(2 * n))
        assert_array_equal(policy[1, number], oracles.greedy(q))

    members, error = ju.explore.plan_mixture(mdp, states, rewards, policies=True)
    assert_allclose(error, along.mixture_errors, atol=1e-12)
    earned = np.mean([oracles.value(mdp, actions, rewards[2]) for actions in np.asarray(members[0, 2])])
    assert error[0, 2] == pytest.approx(oracles.value(mdp, None, rewards[2]) - earned)


def test_errors_on_a_large_dense_kernel(float64):
    mdp = problem(states=100)
    counts = np.random.default_rng(4).poisson(1, (100, A, 100))
    policy, error = ju.explore.plan(mdp, counts, bonus=None)
    assert 0 < error == pytest.approx(oracles.value(mdp) - oracles.value(mdp, np.asarray(policy)))


def test_the_reduction_is_one_ucbvi_per_reward():
    mdp, bonus = problem(2), ju.bonuses.hoeffding(0.1)
    rewards = np.random.default_rng(5).random((2, S, A))
    together = quiet_sweep(lambda: ju.explore.per_reward(mdp, rewards, bonus), seeds=300, steps=100, record=[100])
    assert (together.episodes == 200).all()
    for number, reward in enumerate(rewards):
        alone = quiet_sweep(
            lambda r=reward: ju.explore.ucbvi(mdp.replace(reward=r), bonus), seeds=300, steps=100, record=[100]
        )
        oracles.assert_mean(together.mixture_errors.isel(reward=number) - alone.mixture_error, 0)


@pytest.mark.parametrize("draws", [3, 1000])
def test_the_generative_model(draws):
    mdp = problem(2)
    result = quiet_sweep(lambda: ju.explore.generative(mdp, draws), seeds=500, steps=4, states=True).sel(step=4)
    counts = np.asarray(ju.explore.transition_counts(ju.final_states(result).counts))
    assert (counts.sum(-1) == 4 * draws).all()
    oracles.assert_mean(counts / (4 * draws), np.asarray(mdp.transition))
    assert_allclose(result.model_error, abs(counts / (4 * draws) - mdp.transition).sum(-1).mean((1, 2)), atol=1e-6)
    for seed in range(20):
        actions = oracles.greedy(oracles.optimistic_q(counts[seed], H, mdp.reward, lambda *_: 0))
        assert result.error[seed] == pytest.approx(oracles.value(mdp) - oracles.value(mdp, actions), abs=1e-5)


def test_the_bandit_fails_less_often_than_its_bound():
    outcomes, gap = [[0.5, 0.5], [0.5, 0.5], [0.3, 0.7]], 0.2
    result = quiet_sweep(lambda: ju.explore.bandit(outcomes, [0, 1]), seeds=20_000, steps=120, record=[1, 30, 60, 120])
    assert (result.wrong.mean("seed")[1:] <= 2 * np.exp(-(gap**2) * result.step[1:])).all()
    assert result.wrong.sel(step=60).any()
    oracles.assert_mean(result.wrong.sel(step=1), 1 - 0.7 * 0.25)  # The last arm must win outright.
    assert_allclose(result.error, gap * result.wrong, atol=1e-6)


def test_exploring_then_planning_beats_eudrl_on_the_two_state_example():
    task = ju.CommandExtension(ju.envs.two_state(0.6))
    explorer = ju.explore.then_plan(task, ju.explore.minimax(task.mdp, mixture=False))
    planned = quiet_sweep(lambda: explorer, seeds=64, steps=5000, record=[5000])
    relabelled = quiet_sweep(lambda: ju.eudrl.sampled(task, 1000), seeds=64, steps=5, record=[5])
    assert_allclose(planned.objective, 0.6, atol=1e-6)
    oracles.assert_mean(relabelled.objective, 0.52)


def test_planning_for_commands_on_the_true_kernel_is_optimal():
    task = ju.CommandExtension(ju.envs.gridworld(3, 4, 0.3))
    policy = ju.explore.plan_commands(task, np.round(1000 * np.asarray(task.mdp.transition)).astype(int))
    assert_allclose(task.values(policy), task.values(), atol=1e-6)


def test_long_sums_do_not_drift():
    terms = np.random.default_rng(6).random(1000).astype(np.float32)

    def add(number, total):
        return total.add(jnp.asarray(terms)[number % 1000])

    total = jax.lax.fori_loop(0, 10**7, add, RunningSum.zeros((), jnp.float32))
    assert total.value == pytest.approx(10**4 * terms.sum(dtype=float), rel=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mdp: ju.explore.ucbvi(mdp, 0.1), "must be a function"),
        (lambda mdp: ju.run(ju.explore.ucbvi(mdp, ju.bonuses.hoeffding), KEY, 1), "Call the factory"),
        (lambda mdp: ju.run(ju.explore.ucbvi(mdp, lambda seen: seen.next_values), KEY, 1), r"\[S, A\] = \[7, 2\]"),
        (lambda mdp: ju.explore.ucb_clip(mdp, -1), "gap is -1"),
        (lambda mdp: ju.explore.ucb_clip(mdp, 0.1, constants="theorem"), "needs episodes"),
        (lambda mdp: ju.explore.ucb_clip(mdp, 0.1, ties="last"), "first, random"),
        (lambda mdp: ju.explore.ucb_clip(mdp, 0.1, rewards=mdp.reward), "a batch"),
        (lambda mdp: ju.run(ju.explore.uniform(mdp), KEY, 2**30, [0]), "overflow after 715,827,882"),
        (lambda mdp: ju.run(ju.explore.uniform(mdp, history=5), KEY, 6), "overflow after 5"),
        (lambda mdp: ju.explore.plan_mixture(mdp, ju.explore.uniform(mdp).init(KEY)), "history=steps"),
        (lambda mdp: ju.explore.plan(mdp.replace(horizon=9), ju.explore.uniform(mdp).init(KEY).counts), "These counts"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(problem())
