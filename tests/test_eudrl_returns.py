"""Conditioning on the return to go, offline data, and what commanded returns achieve."""

import itertools

import jax
import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import quiet_sweep
from test_eudrl_model import after, fitted, paid_episodes, rich_mdp, some_policy

import jaxudrl as ju
from jaxudrl.eudrl.unfolding import in_units

KEY = jax.random.key(0)


def halves(mdp):
    """Even odds, so that the mean rewards lie on a grid too."""
    amounts = np.random.default_rng(0).integers(-1, 2, (4, 3, 2))
    return mdp.replace(reward_outcomes=(np.full((4, 3, 2), 0.5), amounts))


def labels(task, states, actions, rewards):
    if task.rewards == "paid":
        return np.array(rewards, float)
    means = np.broadcast_to(task.mdp.reward, (task.mdp.horizon, *task.mdp.reward.shape[-2:]))
    return means[np.arange(len(actions)), list(states[: len(actions)]), list(actions)].round(9)


def commanded(task, policy, command):
    """Every episode of a policy that sees only the steps left, the return to go and the state."""

    def rule(states, actions, rewards):
        to_go = command - labels(task, states, actions, rewards).sum()
        return policy[task.mdp.horizon - 1 - len(actions), task.goal(to_go), states[-1]]

    return paid_episodes(task.mdp, rule)


def counted(task, episodes, segments="all"):
    weights = np.zeros(task.policy_shape)
    for weight, command, states, actions, rewards in episodes:
        seen = labels(task, states, actions, rewards)
        for first, last in itertools.combinations(range(len(states)), 2):
            if segments == "all" or (last == len(actions) and (segments == "trailing" or seen.sum() == command)):
                weights[last - first - 1, task.goal(seen[first:last].sum()), states[first], actions[first]] += weight
    return weights


COMMANDS = {0: 0.4, 1: 0.6}


@pytest.mark.parametrize(
    ("rewards", "per_step", "variant"),
    [
        ("paid", False, {}),
        ("paid", True, {"segments": "trailing", "horizon_free": True}),
        ("expected", True, {"normalised": True}),
    ],
    ids=str,
)
def test_the_exact_update_and_the_returns_match_enumeration(rewards, per_step, variant, float64):
    task = ju.eudrl.ReturnToGo(halves(rich_mdp(0, per_step)), COMMANDS, rewards=rewards)
    policy, update = some_policy(task), {name: value for name, value in variant.items() if name != "segments"}
    episodes = [(share * p, c, *rest) for c, share in COMMANDS.items() for p, *rest in commanded(task, policy, c)]
    weights = counted(task, episodes, variant.get("segments", "all"))
    state, metrics = ju.run(ju.eudrl.exact(task, policy, **variant), KEY, 1)
    assert_allclose(state.policy, fitted(weights, task.mdp.available, policy, **update), atol=1e-12)
    assert metrics["objective"][0] == pytest.approx(sum(p for p, c, *e in episodes if labels(task, *e).sum() == c))
    assert metrics["mean_return"][0] == pytest.approx(sum(p * sum(e[-1]) for p, *e in episodes))
    if "segments" in variant:
        return

    found = ju.eudrl.achieved_returns(task, policy)
    expected = np.zeros(found.distribution.shape)
    for row, command in zip(expected, found.commands, strict=True):
        for chance, _, _, paid in commanded(task, policy, command):
            row[found.returns == sum(paid)] += chance
    assert_allclose(expected.sum(1), 1)
    assert_allclose(found.distribution, expected, atol=1e-12)
    assert_allclose(found.mean, expected @ found.returns, atol=1e-12)
    assert_allclose([found.best, metrics["best_return"][0]], (expected @ found.returns).max())


@pytest.fixture(scope="module")
def offline():
    """A task, a behaviour that depends on the step, its episodes with their probabilities, and the limit of a fit."""
    mdp = halves(rich_mdp(1, horizon=2))
    task = ju.eudrl.ReturnToGo(mdp)
    behaviour = some_policy(task)[:, 0]
    episodes = paid_episodes(mdp, lambda states, actions, _: behaviour[len(actions), states[-1]])
    weights = counted(task, [(p, 0, *rest) for p, *rest in episodes])
    return task, behaviour, episodes, weights, fitted(weights, mdp.available)


def test_all_forms_approach_the_exact_fit_to_a_behaviour(offline):
    task, behaviour, episodes, weights, limit = offline
    assert_allclose(after(ju.eudrl.exact(task, "random", behaviour=behaviour), 2), limit, atol=1e-6)
    size, chances = 40_000, np.array([episode[0] for episode in episodes])
    drawn = np.random.default_rng(0).choice(len(episodes), size, p=chances / chances.sum())
    states, actions, rewards = (np.array([episode[k] for episode in episodes])[drawn] for k in (1, 2, 3))
    network = ju.eudrl.neural(task, size, 0.03, updates=1500, behaviour=behaviour)
    forms = [
        (after(ju.eudrl.sampled(task, size, behaviour=behaviour), 2), 0),
        (ju.eudrl.fit(task, states, actions, rewards=rewards), 0),
        (after(network), 0.03),
    ]
    examples = size * weights.sum(-1)[..., :-1]  # No action matters in the last state.
    for policy, slack in forms:
        error = abs(policy - limit).max(-1)[..., :-1]
        assert (error * np.sqrt(examples) <= 2.25 + slack * np.sqrt(examples)).all()  # 4.5 standard errors.


def test_sampling_online_matches_the_exact_update(offline):
    task, policy = offline[0], some_policy(offline[0])
    commands = np.asarray(task.extension.commands[-1, :, 0])
    returns = ju.eudrl.with_returns(task.mdp).returns
    played = [
        (share * p, c, *e)
        for c, share in zip(returns, commands, strict=True)
        if share
        for p, *e in commanded(task, policy, c)
    ]
    weights = counted(task, played)
    error = abs(after(ju.eudrl.sampled(task, 100_000, policy)) - fitted(weights, task.mdp.available)).max(-1)
    assert (error * np.sqrt(100_000 * weights.sum(-1)) <= 2.25).all()


def test_gambling():
    paid, expected = (ju.eudrl.ReturnToGo(ju.envs.gambling(), rewards=kind) for kind in ("paid", "expected"))
    policy = after(ju.eudrl.exact(paid, behaviour="uniform"))
    assert_allclose(policy[0, paid.goal(1), 0], [0, 1 / 3, 2 / 3], atol=1e-6)
    found = ju.eudrl.achieved_returns(paid, policy)
    assert_allclose([*found.mean, found.best, found.optimum], [-5, -2.5, -1 / 6, -5, -1 / 6, 1], atol=1e-6)
    repaired = ju.eudrl.achieved_returns(expected, after(ju.eudrl.exact(expected, behaviour="uniform")))
    assert_allclose([repaired.commands, repaired.mean], [[-5, -2.5, 1]] * 2, atol=1e-6)

    ax = ju.plot.achieved({"_paid $": found, "expected": repaired})
    assert_array_equal(ax.lines[0].get_xydata().T, [found.commands, found.mean])
    assert [text.get_text() for text in ax.get_legend().texts] == [r"_paid \$", "expected", "as commanded", "optimum"]
    with pytest.raises(ValueError, match="achieved_returns"):
        ju.plot.achieved(policy)


def test_means_that_cancel_still_lie_on_their_grid():
    mdp = ju.MDP([[[1.0]]], 2, reward_outcomes=([[[0.55, 0.45]]], [[[7, -7]]]))
    assert_allclose(ju.eudrl.ReturnToGo(mdp, rewards="expected").returns, [-0.7, 0, 0.7, 1.4])


def test_return_conditioning_does_not_stitch():
    mdp, data = ju.envs.stitching(), ju.envs.stitching_episodes()
    task = ju.eudrl.ReturnToGo(mdp)
    found = ju.eudrl.achieved_returns(task, ju.eudrl.fit(task, data))
    # Commanding 2 is new, so the first action is a coin toss; after north, "1 to go" is known.
    assert_allclose([*found.mean, found.optimum], [0.75, 1, 1.25, 2], atol=1e-6)
    assert_allclose(ju.eudrl.fit(task, data)[1, task.goal(2), 0], 0.5)


def test_a_swept_kernel_gives_each_point_its_own_returns():
    def build(alpha):  # Without noise, the returns 0 and 9 cannot be had.
        mdp = ju.envs.two_state(alpha).replace(transition_reward=[[[3, 0], [9, 2]]] * 2)
        return ju.eudrl.exact(ju.eudrl.ReturnToGo(mdp))

    swept = quiet_sweep(build, {"alpha": [0.9, 1.0]}, steps=1)
    assert_allclose(swept.objective.sel(alpha=1, step=1), 1)
    assert_allclose(swept.best_return.sel(alpha=1, step=1), 3)


def corridor():
    """Its return task numbers the states in another order. The last action pays 2 and ends the episode."""
    kernel = np.eye(3)[[[0, 0], [1, 0], [2, 1]]]
    names = {"state_names": ["out", "hall", "room"], "action_names": ["wait", "go"]}
    return ju.MDP(kernel, 3, [[0, 0], [0, 2], [0.1, 0]], [0, 0, 1], terminal=[0], **names)


STATES, ACTIONS, REWARDS = [[2, 1, 0], [2, 2, 1, 1], [2, 2]], [[1, 1], [0, 1, 0], [0]], [[0, 2], [0.1, 0, 0], [0.1]]


def table(named=False):
    mdp, rows = corridor(), []
    for number, (states, actions, rewards) in enumerate(zip(STATES, ACTIONS, REWARDS, strict=True)):
        if named:
            states, actions = [mdp.state_names[s] for s in states], [mdp.action_names[a] for a in actions]
        rows += zip(itertools.repeat(f"run {number}"), itertools.count(), states, actions, rewards, states[1:])
    return pd.DataFrame(rows, columns=["episode", "step", "state", "action", "reward", "next_state"])


def test_every_form_of_data_gives_the_same_fit():
    task = ju.eudrl.ReturnToGo(corridor())
    # The first episode has ended, and stays so until the horizon. The last was cut off.
    whole = [([2, 1, 0, 0], [1, 1, 0], [0, 2, 0]), *zip(STATES[1:], ACTIONS[1:], REWARDS[1:], strict=True)]
    weights = counted(task, [(1, 0, *episode) for episode in whole])
    weights[:, :, 0] = 0
    last_rows = (
        table().groupby("episode").tail(1).assign(state=lambda t: t.next_state, action=None, step=lambda t: t.step + 1)
    )
    forms = [
        table(),
        table(named=True).sample(frac=1, random_state=0),
        table().drop(columns="step").to_dict("list"),
        pd.concat([table(), last_rows]).drop(columns="next_state"),
    ]
    for policy in [ju.eudrl.fit(task, STATES, ACTIONS, rewards=REWARDS), *(ju.eudrl.fit(task, x) for x in forms)]:
        assert_allclose(policy, oracles.fitted(weights), atol=1e-6)
    without_last = ju.eudrl.fit(task, np.array([[2, 2, 1]]), np.array([[0, 1, 0]]), rewards=np.float32([[0.1, 0, 0]]))
    assert_array_equal(without_last, ju.eudrl.fit(task, STATES[1:2], ACTIONS[1:2], rewards=REWARDS[1:2]))
    successes = ju.eudrl.fit(task, STATES, ACTIONS, [2, 2, 0], rewards=REWARDS, segments="diagonal")
    assert_array_equal(successes, ju.eudrl.fit(task, STATES[:1], ACTIONS[:1], rewards=REWARDS[:1], segments="trailing"))


def test_expected_rewards_relabel_the_data():
    task = ju.eudrl.ReturnToGo(ju.envs.gambling(), rewards="expected")
    policy = ju.eudrl.fit(task, [[0], [0]], [[1], [2]], rewards=[[1], [1]])
    assert_array_equal(policy[0, [task.goal(-2.5), task.goal(1)], 0], [[0, 1, 0], [0, 0, 1]])


def test_original_states_are_mapped_onto_a_history_of_returns():
    mdp = ju.envs.chain(3, 3, 0.3).replace(initial=[0, 0.5, 0.5])
    task, states, returns = ju.eudrl.with_returns(mdp)
    task, windows = ju.eudrl.with_history(task, 2)
    states = states[windows[:, -1]]
    batch = jax.device_get(ju.sampling.trajectories(KEY, task, task.uniform_policy(), 200))
    rewards = np.diff(returns[np.asarray(task.goal_map)[batch.states]])
    expected = ju.eudrl.fit(task, batch)
    assert_array_equal(ju.eudrl.fit(task, states[batch.states], batch.actions, rewards=rewards), expected)
    assert_array_equal(ju.eudrl.fit(task, batch.states, batch.actions), expected)  # Some are too large to be original.
    found = ju.eudrl.achieved_returns(task, expected)
    hits = np.asarray(task.values(expected)[-1] @ task.mdp.initial)
    assert_allclose(np.diag(found.distribution), hits[np.isin(returns, found.commands)], atol=1e-6)


def test_numbers_that_could_mean_either_are_not_guessed():
    past, windows = ju.eudrl.with_history(ju.CommandExtension(corridor()), 2)
    for task in (past, ju.eudrl.with_returns(corridor()).task):
        with pytest.raises(ValueError, match="original MDP or those of the task"):
            ju.eudrl.fit(task, [[2, 1]], [[1]])
    numbers = [windows.tolist().index(window) for window in ([-1, 2], [2, 1])]
    expected = ju.eudrl.fit(past, [numbers], [[1]], numbering="task")
    assert expected[0, 1, numbers[0]].tolist() == [0, 1]
    assert_array_equal(ju.eudrl.fit(past, [[2, 1]], [[1]], numbering="original"), expected)
    assert_array_equal(ju.eudrl.fit(past, [["room", "hall"]], [["go"]]), expected)
    from_one = ju.eudrl.ReturnToGo(corridor().replace(state_names=["1", "2", "3"]))
    with pytest.raises(ValueError, match="could be either"):
        ju.eudrl.fit(from_one, table())


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((STATES, ACTIONS), {}, "needs its rewards"),
        ((STATES, ACTIONS), {"rewards": [[0, 2]]}, "one reward for each action"),
        (([[2, 2]], [[0]]), {"rewards": [[0.123]]}, r"rewards\[0\]\[0\] is 0.123; .* multiples of 0.1"),
        (([[2, 2], [2, 1]], [[0], [1]]), {"rewards": [[0.1], [7]]}, r"states\[1\]\[1\] with 7 gathered"),
        (([[2, 1]], [[1, 1]]), {"rewards": [[0, 2]]}, "ended in a terminal state or was cut off"),
        (([["room", "attic"]], [[1]]), {"rewards": [[0]]}, r"states\[0\]\[1\] is 'attic'"),
        ((table().drop(columns="episode"),), {}, "needs episode"),
        ((table().drop(index=3),), {}, "run 1, a step is missing"),
        ((table().drop(columns="step")[::-1],), {}, "next_state is not the state"),
    ],
)
def test_bad_data_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        ju.eudrl.fit(ju.eudrl.ReturnToGo(corridor()), *data, **options)


def returns_of(paid, **options):
    return ju.eudrl.ReturnToGo(ju.MDP(np.ones((1, len(paid), 1)), 1, [paid]), **options).returns


def test_rounding_does_not_split_a_return():
    rng = np.random.default_rng(0)
    pairs = [rng.integers(1, most, 2) / parts for most, parts in [(300_000, 10), (10**6, 100), (30_000, 3)] * 60]
    for first, second in [*pairs, (1e10, 2e10), (2.0**33, 2.0**32), (0.1, 0.2), (1 / 7, 1 / 9)]:
        ticks, _ = in_units(np.float32([first, second, first + second]), None)
        assert ticks[0] + ticks[1] == ticks[2], (first, second)
    assert_allclose(returns_of([1999.99, 1], commands={1999.99: 1.0}), [0, 1, 1999.99], rtol=1e-12)


def test_a_penalty_neither_overflows_nor_rounds_other_rewards_away():
    with pytest.raises(ValueError, match="too many times the unit"):
        returns_of([1, -1e20])
    with pytest.raises(ValueError, match="no multiple"):
        returns_of([0, 0.4, -1e6], unit=1, rewards="expected")
    assert_allclose(returns_of([0, 0.4, -1e6], rewards="expected"), [-1e6, 0, 0.4])


def test_fit_reads_the_endings_of_a_log_as_the_importer_does():
    steps = {"episode": [0, 0, 0, 1, 2, 2], "action": list("xxxqxq"), "reward": [1, 1, 1, 2, 1, 2]}
    log = pd.DataFrame(steps | {"state": "a", "next_state": "a", "done": [0, 0, 0, 1, 0, 1]})
    task = ju.eudrl.ReturnToGo(ju.envs.from_log(log, horizon=3).mdp)
    assert ju.eudrl.fit(task, log)[2, task.goal(2), 0].tolist() == [0, 1]  # Only quitting at once earned 2 in all.
    with pytest.raises(ValueError, match="not terminal in the MDP"):
        ju.eudrl.fit(ju.eudrl.ReturnToGo(ju.envs.from_log(log.drop(columns="done"), horizon=3).mdp), log)


@pytest.mark.parametrize("k", [None, 2])
def test_fit_keeps_an_ended_episode_in_its_terminal_state(k):
    task = ju.CommandExtension(ju.envs.gridworld("S.G", 3, goal_ends=True))
    task = ju.eudrl.with_history(task, k).task if k else task
    episodes = [(1, 1), (1, 0, 0), (1, 0, 1)]  # The first reaches the goal a step early.
    policy = ju.eudrl.fit(task, [[0, 1, 2], [0, 1, 1, 1], [0, 1, 1, 2]], episodes, numbering="original")
    (beside_goal,) = np.flatnonzero(np.asarray(task.mdp.transition[0, 1]))
    assert policy[1, 2, beside_goal].tolist() == [0.5, 0.5, 0, 0]


def test_done_with_truncated_is_a_cut_and_other_headings_are_refused():
    log = pd.DataFrame({"episode": [0, 0, 1], "state": "a", "action": "x", "reward": 1, "next_state": "a"})
    log = log.assign(done=[0, 1, 1], truncated=[0, 1, 1])
    mdp = ju.envs.from_log(log, horizon=2).mdp
    assert mdp.state_names == ("a",)
    assert ju.envs.from_log(log.rename(columns={"done": "terminated"}), horizon=2).mdp.n_states == 2
    assert ju.eudrl.fit(ju.eudrl.ReturnToGo(mdp), log).all()
    with pytest.raises(ValueError, match="'Dones' would not be read"):
        ju.eudrl.fit(ju.eudrl.ReturnToGo(mdp), log.rename(columns={"done": "Dones"}))
