"""Tables, logs and environments as other people write them."""

import tracemalloc
import types

import gymnasium
import mdptoolbox.example
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_model import assert_same

import jaxudrl as ju

HEADER = "state,action,next_state,probability,reward"


@pytest.fixture
def load(tmp_path):
    def loaded(text, horizon=2, reader=ju.envs.load, **options):
        (tmp_path / "table.csv").write_text(text.replace(" ", "\n"), encoding="utf-8")
        return reader(tmp_path / "table.csv", horizon, **options)

    return loaded


def paid(mdp, *transition):
    return {float(x): pytest.approx(float(p)) for p, x in zip(*mdp.payouts(*transition), strict=True) if p}


def test_missing_lines_and_minus_infinity_make_an_action_unavailable(load):
    text = f"{HEADER} 0,0,0,1,-1 0,1,1,1,-2 1,0,0,0.5,3 1,0,1,0.5,3"
    transition, reward = [[[1, 0], [0, 1]], [[0.5, 0.5], [0, 0]]], np.array([[-1, -2], [3, -np.inf]])
    for mdp in (
        load(text),
        load(text + " 1,1,1,1,-inf"),
        ju.envs.from_arrays(transition, 2, reward),
        ju.envs.from_arrays(transition, 2, transition_reward=np.stack([reward] * 2, -1)),
    ):
        assert_array_equal(mdp.available, [[1, 1], [1, 0]])
        assert_array_equal(mdp.reward, [[-1, -2], [3, 3]])
    with pytest.raises(ValueError, match=r"reward\[0, 1, 1\] is -inf"):  # At one step only.
        ju.envs.from_arrays(np.full((2, 2, 2), 0.5), 2, [reward, np.ones((2, 2))])


def test_putermans_inventory(load):
    """Stock s, an order of a that must fit a store of 3, and a demand of d."""
    lines = [
        f"{s},{a},{max(s + a - d, 0)},{p},{8 * min(d, s + a) - (s + a) - (4 + 2 * a) * (a > 0)}"
        for s in range(4)
        for a in range(4 - s)
        for d, p in enumerate([0.25, 0.5, 0.25])
    ]
    values, _, policy = ju.dp.solve(load(" ".join([HEADER, *lines]), 3))
    assert_allclose(values[0], np.array([67, 129, 194, 227]) / 16, rtol=1e-6)
    assert_array_equal(policy[0], [3, 0, 0, 0])


def test_the_discounted_forest():
    transition, reward = mdptoolbox.example.forest(is_sparse=True)
    forest = ju.envs.from_arrays(transition, 3, reward, layout="ASS", discount=0.9)
    assert_allclose(ju.dp.solve(forest).values[0], [2.6973, 5.9373, 9.9373], rtol=1e-6)


def test_whole_numbers_with_a_point_keep_their_order(load):
    mdp = load(f"{HEADER} 1.0,a,0.0,1,1 0.0,a,1.0,1,2")
    assert (mdp.state_names, mdp.initial[0]) == (("0.0", "1.0"), 1)


def test_outcomes_that_share_a_next_state_are_kept(load):
    text = f"{HEADER} s,a,end,0.25,5 s,b,end,1,1 s,a,end,0.25,-15 s,a,s,0.25,2 s,a,end,0.25,5"
    mdp = load(text, terminal="end")
    assert mdp.state_names == ("s", "end")
    assert [paid(mdp, 0, *x) for x in [(0, 1), (0, 0), (1, 1)]] == [{5: 2 / 3, -15: 1 / 3}, {2: 1}, {1: 1}]
    merged = load(text, terminal="end", outcomes=False)
    assert merged.reward_outcomes is None
    assert_allclose([mdp.reward[0], merged.reward[0]], [[-0.75, 1]] * 2, rtol=1e-6)
    cliff = ju.envs.from_gymnasium("CliffWalking-v1", 5, is_slippery=True)
    assert (cliff.n_states, paid(cliff, 36, 0, 36)) == (48, {-1: 0.5, -100: 0.5})


@pytest.mark.parametrize("first", [0, 1])
def test_a_step_column_and_a_discount_column(first, load):
    rng = np.random.default_rng(0)
    kernel, reward = rng.dirichlet(np.ones(3), (4, 3, 2)), rng.normal(size=(4, 3, 2, 3))
    lines = [f"{s},{a},{t},{p},{reward[h, s, a, t]},{h + first},0.9" for (h, s, a, t), p in np.ndenumerate(kernel)]
    text = " ".join([f"{HEADER},t,gamma", *rng.permutation(lines)])
    expected = ju.MDP(kernel, 4, transition_reward=reward, discount=0.9, state_names="012", action_names="01")
    assert_same(load(text, None), expected)
    assert load(text, 4, discount=0.5).discount == 0.5
    for wrong, message in [
        (text, "each of 4 steps, but the horizon is 2"),
        (text.replace(",2,0.9", ",7,0.9"), "must count up"),
        (text.replace(",2,0.9", ",2.5,0.9"), "whole number"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(wrong)
    with pytest.raises(ValueError, match="the same on every line"):
        load(text.replace(",2,0.9", ",2,0.8"), None)


def test_a_state_needs_lines_only_at_the_steps_at_which_it_can_be_reached(load):
    text = f"{HEADER},step a,go,b,1,1,1 a,wait,b,1,0,1 b,go,c,0.5,2,2 b,go,c,0.5,4,2"
    mdp = load(text)
    assert_array_equal(mdp.terminal, [0, 0, 1])
    assert paid(mdp, 1, 0, 2, 1) == paid(mdp, 1, 0, 2, 0) == {2: 0.5, 4: 0.5}
    with pytest.raises(ValueError, match="no line leaves state 'a' at step 2"):
        load(text.replace("wait,b", "wait,a"))
    with pytest.raises(ValueError, match="action 'wait' at some steps, but not at step 2"):
        load(text + " b,wait,c,1,0,1")


def test_other_headings_no_header_and_several_models(load):
    body = " a,go,b,1,1 b,go,a,1,2"
    named = {"state": "From", "action": "move", "next_state": "to", "probability": "chance", "reward": "state"}
    assert_same(load("from,move,to,chance,state" + body, columns=named), load(HEADER + body))
    assert_same(load(body, columns=HEADER.split(",")), load(HEADER + body))
    both = f"{HEADER},idoutcome a,go,a,1,7,0 a,go,b,1,1,1 b,go,a,1,2,1"
    assert_same(load(both, model=1), load(HEADER + body))
    with pytest.raises(ValueError, match=r"holds 2 models \(0, 1\)"):
        load(both)
    with pytest.raises(ValueError, match="one named 'chance'"):  # It must not pass for a log.
        load("state,action,next_state,chance,reward" + body)


@pytest.mark.parametrize(
    ("cells", "decimal", "values"),
    [
        (["2,400.75", "1,500", "1.500"], None, [2400.75, 1500, 1.5]),
        (["2.400,75", "-1.500", "1,500"], None, [2400.75, -1500, 1.5]),
        (["1,000,000", "1\u202f234.5", "1'200"], None, [1e6, 1234.5, 1200]),
        (["1,500", "1.001"], ".", [1500, 1.001]),
        (["1,500", "1.001"], ",", [1.5, 1001]),
        (["1,500", "0,5"], None, [1.5, 0.5]),
        (["1,500", "0.5"], None, "thousands separator"),
        (["1,500", "2,400.75", "2.400,75"], None, "thousands separator"),
        (["24,00.75"], None, "plain number"),
        (["inf"], None, "plain number"),
    ],
)
def test_thousands(cells, decimal, values, load):
    text = " ".join([HEADER.replace(",", ";"), *(f"s;{a};s;1;{cell}" for a, cell in enumerate(cells))])
    if isinstance(values, str):
        with pytest.raises(ValueError, match=values):
            load(text, decimal=decimal)
    else:
        assert_array_equal(load(text, decimal=decimal).reward[0], np.float32(values))


def test_a_dense_file_takes_little_memory_for_each_line(load, tmp_path):
    kernel = np.random.default_rng(0).dirichlet(np.ones(100), (100, 3))
    load(" ".join([HEADER, *(f"{s},{a},{t},{p},{-p}" for (s, a, t), p in np.ndenumerate(kernel))]))
    tracemalloc.start()
    try:
        mdp = ju.envs.load(tmp_path / "table.csv", 2)
        assert tracemalloc.get_traced_memory()[1] < 150 * kernel.size
    finally:
        tracemalloc.stop()
    assert_allclose(mdp.transition, kernel, rtol=1e-6)


def test_a_log_gives_the_counts_and_their_mdp(load):
    rng = np.random.default_rng(1)
    log = pd.DataFrame(rng.integers(3, size=(1500, 5)), columns=["s", "a", "r", "sp", "step"])
    log = log[((log.s != 2) | (log.a != 0)) & ((log.s != 1) | (log.step != 1))]
    counts = np.zeros((3, 3, 3, 3, 3), int)
    np.add.at(counts, (log.step, log.s, log.a, log.sp, log.r), 1)
    pooled, tried = counts.sum(0), counts.any((0, 3, 4))

    mdp, found = ju.envs.from_log(log, 4)
    assert_array_equal(found, pooled.sum(-1))
    assert_array_equal(mdp.available, tried)
    assert_allclose(mdp.transition[tried], found[tried] / found[tried].sum(-1, keepdims=True), rtol=1e-6)
    assert_allclose(mdp.initial, counts[0].sum((1, 2, 3)) / counts[0].sum(), rtol=1e-6)
    assert paid(mdp, 0, 1, 2) == dict(enumerate(pooled[0, 1, 2] / pooled[0, 1, 2].sum()))
    assert_same(load(log.assign(note="text").to_csv(), 4), mdp)
    assert_same(load(log.astype({"sp": float}).to_csv(float_format="%.18e"), 4), mdp)
    assert_same(ju.envs.from_log(log.value_counts().reset_index(), 4).mdp, mdp)
    assert_array_equal(ju.envs.from_log(log, 4, unseen="stay").mdp.transition[2, 0], [0, 0, 1])

    mdp, found = ju.envs.from_log(log, per_step=True)
    assert_array_equal(found, counts.sum(-1))
    for step, state, seen in [(1, 0, found[1, 0]), (2, 1, found[2, 1]), (1, 1, found[:, 1].sum(0))]:
        assert_allclose(mdp.transition[step, state], seen / seen.sum(-1, keepdims=True), rtol=1e-6)


def test_a_log_shows_where_episodes_start_and_end(load):
    header, lines = "state,action,reward,next_state,done", "b,x,0,a,0 a,x,1,,1 a,x,0,b,0 b,x,2,c,1 b,x,2,c,1"
    numbered = " ".join(f"{line},{episode}" for line, episode in zip(lines.split(), "11223", strict=True))
    for text in (f"{header} {lines}", f"{header},episode {numbered}"):
        mdp = load(text)
        assert mdp.state_names == ("b", "a", "c", "a (ended)")
        assert_array_equal(mdp.terminal, [0, 0, 1, 1])
        assert_allclose(mdp.initial, [2 / 3, 1 / 3, 0, 0])
    with pytest.warns(UserWarning, match="never acts in 1 of its states.*: 4"):
        assert load("s,a,r,sp 2,1,1,4", states=6, actions=2).transition[2, 1, 4] == 1
    for text, options, message in [
        ("s,a,r,sp 2,1,1,4", {"states": 4}, "line 2: the state '4' is not among"),
        ("s,a,r,sp 2,1,1,", {}, "line 2 has no next_state"),
        ("s,a,r,sp a,x,1,A", {}, "states 'a' and 'A'"),
        ("s,a,r,sp a,go,1,a a,go.,1,a", {}, "actions 'go' and 'go.'"),
        ("s,a,r,sp,model a,x,1,a,p a,x,1,a,q", {}, "holds 2 models"),
        ("s,a,r,sp a,x,1,a", {"per_step": True}, "no step column"),
        (f"{HEADER} a,x,a,1,1", {"reader": ju.envs.from_log}, "looks like a model"),
        ("s,a,r,sp a,x,1,a", {"reader": ju.envs.from_csv}, "from_log"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(text, **options)


def test_sparse_matrices():
    (sparse, reward), (dense, _) = (mdptoolbox.example.forest(5, is_sparse=x) for x in (True, False))
    for given in (sparse, np.array(list(sparse), object)):
        assert_same(*(ju.envs.from_arrays(x, 3, reward, layout="ASS") for x in (given, dense)))
    assert_same(*(ju.envs.from_arrays([x] * 3, 3, transition_reward=x, layout="ASS") for x in (sparse, dense)))


TABLE = {
    0: {0: [(1.0, 0, 0.0, False)], 1: [(0.75, 1, 0.0, False), (0.25, 0, 0.0, False)]},
    1: {0: [(1.0, 2, 4.0, True)], 1: []},
}


def test_other_environments():
    space = types.SimpleNamespace
    expected = ju.envs.from_gymnasium(space(P=TABLE, isd=[0, 1]), 3, discount=0.5)
    assert_array_equal(expected.available, [[1, 1], [1, 0], [1, 1]])
    assert_array_equal(expected.reward, [[0, 0], [4, 4], [0, 0]])
    kernel, reward = np.asarray(expected.transition), np.where(expected.available, expected.reward, -np.inf)
    by_tuples = {(s, "x"): {a: [(p, (t, "x"), *x) for p, t, *x in TABLE[s][a]] for a in (0, 1)} for s in TABLE}
    for env, initial in [
        (space(P=TABLE, isd=np.array([0, 1.0]), unwrapped=object()), None),
        (space(P=[list(row.values()) for row in TABLE.values()]), 1),
        (space(P=by_tuples), (1, "x")),
        (space(P=kernel, R=reward, isd=[1, 0, 0], terminal_states=[2]), {1: 1}),
        (space(P=kernel.swapaxes(0, 1), R=reward, is_terminal=lambda s: s == 2), [0, 1, 0]),
    ]:
        mdp = ju.envs.from_gymnasium(env, 3, initial=initial, discount=0.5)
        assert_same(*(x.replace(state_names=None, transition_reward=None) for x in (mdp, expected)))

    class Shaped(gymnasium.RewardWrapper):
        P = property(lambda self: self.unwrapped.P)

    for env, initial, message in [
        (space(P=TABLE), None, "Pass it as initial"),
        (space(P=TABLE), 5, "not in P"),
        (space(P={0: TABLE[0]}), 0, "no row for it"),
        (space(P={0: {0: [(1.0, 0)]}}), 0, "must list"),
        (space(P=kernel), 0, "no array R"),
        (space(P=np.full((2, 2, 2), 0.5), R=np.ones(2)), 0, "as many actions as states"),
        (Shaped(gymnasium.make("FrozenLake-v1")), None, "P does not show"),
    ]:
        with pytest.raises(ValueError, match=message):
            ju.envs.from_gymnasium(env, 3, initial=initial)


def test_a_look_alikes_start_and_terminal_states_follow_its_keys():
    table = {1: {0: [(1.0, 2, 0.0)]}, 2: {0: [(1.0, 2, 1.0)]}}
    mdp = ju.envs.from_gymnasium(types.SimpleNamespace(P=table, isd=[1, 0]), 3)
    assert ju.dp.solve(mdp).values[0] @ mdp.initial == 2
    for terminal in (2, frozenset({2}), [False, False, True]):
        ended = ju.envs.from_gymnasium(types.SimpleNamespace(P=table, isd=[1, 0], terminal_states=terminal), 3)
        assert ended.terminal.tolist() == [True, False, True]


def test_a_subclass_with_its_own_reset_needs_initial():
    class Elsewhere(type(gymnasium.make("FrozenLake-v1").unwrapped)):
        def reset(self, **_):
            return 14, {}

    with pytest.raises(ValueError, match="reset of its own"):
        ju.envs.from_gymnasium(Elsewhere(), 3)
    assert ju.envs.from_gymnasium(Elsewhere(), 3, initial=14).initial[14] == 1
    with pytest.raises(ValueError, match="5x5"):
        ju.envs.from_gymnasium("FrozenLake-v1", map_name="5x5")
