import tracemalloc

import gymnasium
import jax
import mdptoolbox.example
import mdptoolbox.mdp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxudrl as ju
from jaxudrl.envs.dirichlet import dirichlet_rows

MAP = "S.#\n.H.\n..G\n"


def optimum(mdp):
    return float(ju.dp.solve(mdp).values[0] @ mdp.initial)


def assert_same(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for ours, theirs in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    "make",
    [
        ju.envs.two_state,
        lambda x: ju.envs.gridworld(MAP, 4, x),
        lambda x: ju.envs.cycle(slip=x),
        lambda x: ju.envs.double_chain(slip=x),
        lambda x: ju.envs.river_swim(forward=x, back=1 - x),
        lambda x: ju.envs.river_swim(ends=x),
        lambda x: ju.envs.hard(x, x),
        ju.envs.ucb_clip_instance,
        lambda x: ju.envs.combination_lock(2, 2, x, x),
        lambda x: ju.envs.random_mdp(6, 2, branching=3, concentration=x),
        lambda x: ju.envs.bandit([[x, 1 - x], [0, 1]]),
    ],
)
def test_real_parameters_can_be_traced(make):
    assert_allclose(jax.jit(make)(0.7).transition, make(0.7).transition, atol=1e-6)
    assert not np.allclose(make(0.7).transition, make(0.6).transition)
    for invalid in (-0.1, -1):
        assert np.isnan(jax.jit(make)(invalid).transition[0]).any()


@pytest.mark.parametrize(
    ("make", "invalid"),
    [
        (lambda x: ju.envs.river_swim(2, forward=x, back=x), 0.6),  # With two states neither is used.
        (lambda x: ju.envs.hard(x), 1.5),
        (lambda x: ju.envs.chain(slip=x), 2),
        (lambda x: ju.envs.ucb_clip_instance(x), np.inf),
        (lambda x: ju.envs.random_mdp(4, 2, branching=1, concentration=x), 0),
        (lambda x: ju.MDP([[[x, 0.5]], [[0, 1]]], 2), 0.6),
    ],
)
def test_an_invalid_traced_setting_gives_nan_values(make, invalid):
    assert np.isnan(jax.jit(lambda x: ju.dp.solve(make(x)).values[0, 0])(invalid))


def test_river_swim_is_the_benchmark():
    river = ju.envs.river_swim()
    assert optimum(river) == pytest.approx(3.397264, abs=2e-6)
    assert_allclose(
        np.asarray(river.transition)[[0, 1, 5], 1],
        [[0.4, 0.6, 0, 0, 0, 0], [0.05, 0.6, 0.35, 0, 0, 0], [0, 0, 0, 0, 0.4, 0.6]],
    )


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("jax_enable_x64", False),
        ("jax_enable_x64", True),
        ("jax_default_prng_impl", "rbg"),
        ("jax_threefry_partitionable", False),
        ("jax_random_seed_offset", 7),
    ],
)
def test_a_random_mdp_depends_on_its_seed_alone(setting, value):
    before = jax.config.values[setting]
    jax.config.update(setting, value)
    try:
        mdp = ju.envs.random_mdp(3, 1)
    finally:
        jax.config.update(setting, before)
    released = [[0.3647206, 0.4282893, 0.2069901], [0.3257585, 0.1798548, 0.4943866], [0.6092669, 0.0380814, 0.3526516]]
    assert_allclose(np.asarray(mdp.transition)[:, 0], released, atol=3e-7)


def test_a_large_random_mdp_gives_its_draws_to_the_successors_in_sorted_order():
    generator, branching = np.random.default_rng(1), 40
    generator.random(300)  # The rewards.
    order = generator.random((300, 300)).argsort()[:, :branching]
    rows = np.asarray(ju.envs.random_mdp(300, 1, branching=branching, seed=1).transition)[:, 0]
    assert_allclose(np.take_along_axis(rows, order, 1), dirichlet_rows(1, 1.0, 300, branching), rtol=1e-6)


def test_random_rows_are_dirichlet_across_blocks_and_have_a_gradient():
    def mean_square(concentration):
        return (dirichlet_rows(3, concentration, 9001, 4) ** 2).sum(1)

    values, slopes = jax.jvp(mean_square, (0.5,), (1.0,))
    assert len(np.unique(values)) > 8900
    oracles.assert_mean(np.asarray(values), (0.5 + 1) / (4 * 0.5 + 1))
    oracles.assert_mean(np.asarray(slopes), -3 / (4 * 0.5 + 1) ** 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ju.envs.gridworld(20, slip=0.1),
        lambda: ju.envs.cycle(500),
        lambda: ju.envs.double_chain(500),
        lambda: ju.envs.river_swim(500),
        lambda: ju.envs.hard(decisions=500),
        lambda: ju.envs.ucb_clip_instance(states=500, actions=2),
        lambda: ju.envs.random_mdp(500, 2, branching=3),
        lambda: ju.envs.from_gymnasium("Taxi-v4"),
        lambda: ju.envs.load("long.npz"),
        lambda: ju.envs.load("long.csv", 3, terminal=["1000"]),
    ],
)
def test_building_takes_at_most_ten_times_the_kernel(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stay = np.eye(500)[:, None]
    np.savez("long.npz", transition=stay, transition_reward=stay, terminal=[1], horizon=3)
    lines = "".join(f"{state},go,{state + 1},1\n" for state in range(1000))
    (tmp_path / "long.csv").write_text("state,action,next_state,probability\n" + lines)
    size = make().transition.nbytes
    tracemalloc.start()
    try:
        make()
        assert size < tracemalloc.get_traced_memory()[1] < 9 * size  # It does not see JAX's own copy.
    finally:
        tracemalloc.stop()


def test_a_float64_mdp_outside_float64_is_refused_but_can_be_saved_or_rounded(tmp_path):
    with jax.enable_x64(True):
        mdp = ju.envs.river_swim()
    for use in (ju.dp.solve, ju.CommandExtension, ju.explore.uniform):
        with pytest.raises(ValueError, match="enable_x64"):
            use(mdp)
    ju.envs.save(mdp, tmp_path / "mdp.npz")
    assert np.load(tmp_path / "mdp.npz")["transition"].dtype == np.float64
    assert optimum(mdp.replace()) == pytest.approx(3.397264)


def test_closed_forms_of_the_zoo():
    assert optimum(ju.envs.chain(5, 10)) == 6
    assert optimum(ju.envs.double_chain(7, 10, 0.0)) == 7
    assert optimum(ju.envs.cycle(4, 5)) == 2
    assert optimum(ju.envs.river_swim(6, 4)) == pytest.approx(4 * 0.005)
    hard = ju.envs.hard(gap=0.3, reach=0.5, horizon=6, decisions=3, actions=4)
    assert optimum(hard) == pytest.approx(0.5 * (4 / 2 + 0.3))
    assert ju.dp.min_gap(hard, reachable_only=True) == pytest.approx(0.3, abs=1e-6)
    assert_array_equal((ju.envs.random_mdp(9, 3, branching=2).transition > 0).sum(-1), 2)


def test_the_ucb_clip_instance_has_the_authors_fixed_rows():
    data, ours = np.load(oracles.DATA / "ucb_clip.npz"), ju.envs.ucb_clip_instance()
    assert_array_equal(ours.transition > 0, data["transition"] > 0)
    assert_allclose(ours.transition[-1], data["transition"][-1], atol=1e-7)
    assert_allclose(ours.transition[0, -1], data["transition"][0, -1], atol=1e-7)
    assert_array_equal(ours.reward, data["reward"])


def test_a_text_map():
    mdp, grid = ju.envs.gridworld(MAP, 6, 0.3), ju.envs.grid_map(MAP)
    start, right, below, hole = (grid.state(*cell) for cell in [(0, 0), (0, 1), (1, 0), (1, 1)])
    assert mdp.n_states == 8
    assert_allclose(mdp.transition[start, 1, [start, right, below]], [0.2, 0.7, 0.1])
    assert_array_equal(mdp.transition[hole, :, hole], 1)
    assert optimum(ju.envs.gridworld(MAP, 6)) == 2


@pytest.mark.parametrize(
    "text", ["\ufeffS.#\r\n.H.\r\n..G", "\n\n  s.#  \n\n  .h.\n  ..g\n\n", "S . #\n. H .\n. . G", "SF#\rFHF\rFFG"]
)
def test_maps_as_people_save_them(text, tmp_path):
    (tmp_path / "map.TXT").write_bytes(text.encode())
    assert_same(ju.envs.load(tmp_path / "map.TXT", 3), ju.envs.gridworld(MAP, 3))


@pytest.mark.parametrize(
    ("layout", "legend"),
    [
        (MAP.split(), None),
        (np.array([list(row) for row in MAP.split()], "c"), None),
        (MAP.replace("#", "x"), None),
        ("A w\n o \n  G\n", {"w": "#", " ": ".", "o": "H", "A": "S"}),
        ("s.S\n.H.\n..G", {"S": "#"}),
        (np.array([[2, 0, 1], [0, 4, 0], [0, 0, 3]], float), dict(enumerate(".#SGH"))),
        ("type octile\nheight 3\nwidth 3\nmap\naGT\nSb.\n..c", {"a": "S", "b": "H", "c": "G"}),
    ],
)
def test_maps_in_other_letters(layout, legend):
    assert_same(ju.envs.gridworld(layout, 3, legend=legend), ju.envs.gridworld(MAP, 3))


def test_goals_that_end_the_episode_give_frozen_lake():
    rows = ["SFFF", "FHFH", "FFFH", "HFFG"]
    ours = ju.envs.gridworld(rows, 9, goal_ends=True)
    lake = ju.envs.from_gymnasium("FrozenLake-v1", 9, desc=rows, is_slippery=False)
    for name in ("transition", "reward"):
        assert_array_equal(getattr(ours, name), np.asarray(getattr(lake, name))[:, ::-1])
    assert_array_equal(ours.terminal, lake.terminal)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("S.\n.w", "Line 2 .* 'w'.* legend"),
        ("0110\n0001", "Line 1 .* '0'.* legend"),
        ("state,action,next_state,probability\n0,0,0,1", "does not look like a grid"),
        ("Notes on the maze.\nIt has four rooms.", "does not look like a grid"),
        ("type octile\nheight 2\nwidth 3\nmap\n...", "header says"),
        ([["S", ".."]], "one letter for each cell"),
        ("S..\n.G", "Line 2 .* 2 cells"),
        ("S .#\n#. G", "Spaces are not cells"),
        (" ", "empty"),
        ("a.txt", "Path"),
    ],
)
def test_bad_maps(text, message):
    with pytest.raises(ValueError, match=message):
        ju.envs.gridworld(text)


@pytest.mark.parametrize(
    ("name", "options", "horizon", "value"),
    [
        ("FrozenLake-v1", {}, 100, 0.744190),
        ("CliffWalking-v1", {}, 30, -13),
        ("Taxi-v4", {}, 50, 7.93),
        ("CliffWalking-v1", {"is_slippery": True}, 40, None),
        ("Taxi-v4", {"is_rainy": True}, 25, None),
    ],
)
def test_gymnasium_values_are_earned_in_the_real_environment(name, options, horizon, value):
    env = gymnasium.make(name, **options)
    mdp = ju.envs.from_gymnasium(env, horizon)
    assert value is None or optimum(mdp) == pytest.approx(value, abs=2e-5)
    policy, returns = np.asarray(ju.dp.solve(mdp).policy), np.zeros(600)
    for episode in range(len(returns)):
        state, _ = env.reset(seed=episode)
        for rule in policy:
            state, reward, ended, _, _ = env.step(int(rule[state]))
            returns[episode] += reward
            if ended:
                break
    oracles.assert_mean(returns, optimum(mdp), floor=1e-4)


def test_gymnasium_termination_belongs_to_the_transition():
    lake, taxi = ju.envs.from_gymnasium("FrozenLake-v1"), ju.envs.from_gymnasium("Taxi-v4")
    assert (lake.n_states, lake.horizon, taxi.n_states) == (16, 100, 504)
    for call, message in [
        (lambda: ju.envs.from_gymnasium("Taxi-v4", fickle_passenger=True), "fickle"),
        (lambda: ju.envs.from_gymnasium("CartPole-v1"), "no table P"),
        (lambda: ju.envs.from_gymnasium("CliffWalking-v1"), "Give a horizon"),
        (lambda: ju.envs.from_gymnasium("FrozenLak-v1"), "FrozenLake"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_gymnasium_wrappers_are_harmless_or_refused():
    class Shaped(gymnasium.RewardWrapper):
        def reward(self, reward):
            return reward - 1

    class OwnStep(gymnasium.envs.toy_text.FrozenLakeEnv):
        def step(self, action):
            return super().step(0)

    lake, wrappers = gymnasium.make("FrozenLake-v1"), gymnasium.wrappers
    for env in (
        Shaped(lake),
        wrappers.TimeLimit(wrappers.TransformReward(lake, lambda reward: 2 * reward), 5),
        wrappers.TransformAction(lake, lambda action: 3 - action, None),
        wrappers.TransformObservation(lake, lambda state: 15 - state, None),
        wrappers.Autoreset(lake),
        OwnStep(),
    ):
        with pytest.raises(ValueError, match="P does not show"):
            ju.envs.from_gymnasium(env, 5)
    watched = wrappers.TimeLimit(wrappers.RecordEpisodeStatistics(gymnasium.Wrapper(lake)), 500)
    assert_same(ju.envs.from_gymnasium(watched), ju.envs.from_gymnasium(lake))  # The inner limit is shorter.


@pytest.mark.parametrize("states", [2, 3, 12])  # With 2 = A, both layouts have the same shape.
def test_pymdptoolboxs_forest(states, float64):
    transition, reward = mdptoolbox.example.forest(states)
    theirs = mdptoolbox.mdp.FiniteHorizon(transition, reward, 1, 9)
    theirs.run()
    assert_allclose(ju.dp.solve(ju.envs.from_arrays(transition, 9, reward, layout="ASS")).values, theirs.V.T)


def test_terminal_states_and_rewards_on_the_next_state():
    transition = [[[0.5, 0.5]], [[0, 0]]]
    for terminal in ([1], [False, True]):
        mdp = ju.envs.from_arrays(transition, 3, transition_reward=[[[0, 4]], [[9, 9]]], terminal=terminal)
        assert optimum(mdp) == pytest.approx(4 * (1 - 0.5**3))
    with pytest.raises(ValueError, match="make it boolean"):
        ju.envs.from_arrays(np.full((3, 1, 3), 1 / 3), 3, terminal=[0, 0, 1])


@pytest.mark.parametrize("x64", [False, True])
def test_an_mdp_saves_and_loads_without_loss(x64, tmp_path):
    rng = np.random.default_rng(0)
    with jax.enable_x64(x64):
        stepwise = ju.MDP(
            oracles.random_kernel(rng, 60, 2).round(4), 3, rng.normal(size=(3, 60, 2)), rng.dirichlet(np.ones(60))
        )
        for mdp in (stepwise, ju.envs.from_gymnasium("FrozenLake-v1"), ju.envs.gridworld(MAP, 3, 0.1)):
            ju.envs.save(mdp, tmp_path / "mdp.npz")
            assert_same(ju.envs.load(tmp_path / "mdp.npz"), mdp)


def test_bad_npz_files(tmp_path):
    path, kernel = tmp_path / "mdp.npz", np.ones((1, 1, 1))
    for fields, message in [
        ({"P": kernel}, "holds P. It needs transition"),
        ({"transition": kernel, "rewards": [[1]]}, "may hold"),
        ({"transition": kernel}, "Give a horizon"),
        ({"transition": np.array([{}], object), "horizon": 1}, "plain arrays"),
    ]:
        np.savez(path, **fields)
        with pytest.raises(ValueError, match=message):
            ju.envs.load(path)
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(ValueError, match="damaged"):
        ju.envs.load(path)


CSV = """state,action,next_state,probability,reward
=1+1,go,$x,0.25,1.5
=1+1,go,NA,0.75,0
=1+1,stay,=1+1,1,-2
$x,go,NA,1,0
$x,stay,$x,1,0.5
"""


def from_text(text, folder, **options):
    (folder / "mdp.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return ju.envs.from_csv(folder / "mdp.csv", 2, **{"terminal": ["NA"]} | options)


def test_a_csv_file(tmp_path):
    mdp = from_text(CSV, tmp_path, initial={"=1+1": 0.5, "$x": 0.5})
    assert (mdp.state_names, mdp.action_names) == (("=1+1", "$x", "NA"), ("go", "stay"))
    assert_array_equal(mdp.transition[0], [[0, 0.25, 0.75], [1, 0, 0]])
    assert_array_equal(mdp.reward, [[0.375, -2], [0, 0.5], [0, 0]])
    assert optimum(mdp) == (0.5 + 1) / 2


def test_a_csv_file_does_not_start_in_a_terminal_state_that_sorts_first(tmp_path):
    text = "state,action,next_state,probability,reward\n0,go,1,1,1\n1,go,-1,1,3\n"
    assert optimum(from_text(text, tmp_path, terminal=["-1"])) == 4


@pytest.mark.parametrize(("heading", "yes", "no"), [("done", "TRUE", "FALSE"), ("Terminated", "1", "")])
def test_done_ends_the_episode_on_that_transition_alone(heading, yes, no, tmp_path):
    lines = [f"a,go,a,0.5,1,{no}", f"a,go,a,0.25,2,{yes}", f"a,go,b,0.25,4,{yes}"]
    text = "\n".join([f"state,action,next_state,probability,reward,{heading}", *lines])
    mdp = from_text(text, tmp_path, terminal=[])
    assert mdp.state_names == ("a", "b", "a (ended)")
    assert optimum(mdp) == 2 + 0.5 * 2


def test_a_gymnasium_table_written_as_csv_is_the_same_mdp(tmp_path):
    table = gymnasium.make("CliffWalking-v1", is_slippery=True).unwrapped.P
    rows = [(s, a, *outcome) for s in table for a in table[s] for outcome in table[s][a]]
    text = "state,action,probability,next_state,reward,done\n" + "\n".join(",".join(map(str, row)) for row in rows)
    ours = from_text(text, tmp_path, terminal=[], initial="36").replace(action_names=None)
    assert_same(ours, ju.envs.from_gymnasium("CliffWalking-v1", 2, is_slippery=True))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CSV.replace("\n", "\r\n"),
        "My model\n\n" + CSV.replace("\n", "\n\n") + ",,,,\n",
        CSV.replace(",", " , "),
        CSV.replace("state,action,next_state,probability", "STATE,Action,Next State,Probability"),
        "\n".join(",".join(line.split(",")[::-1]) for line in CSV.splitlines()),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t"),
        CSV.replace("0.25", "1/4").replace("0.75", "75%").replace("-2", "−2"),
        CSV.replace("0.25,1.5", "0.125,1.5\n=1+1,go,$x,0.125,1.5"),
        CSV.replace("state,action,next_state", "idstatefrom,idaction,idstateto"),
        CSV.replace("state,action,next_state,probability,reward", "s,a,s',p,r"),
        CSV.replace("\n", ",a note\n"),
        CSV.replace("\n", ",1,False,\n").replace("reward,1,False,", "reward,discount,truncated,done"),
    ],
)
def test_csv_files_as_people_save_them(text, tmp_path):
    assert_same(from_text(text, tmp_path), from_text(CSV, tmp_path))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CSV.replace("0.75", "0.65"), {}, r"state '=1\+1' and action 'go' sum to 0.9"),
        (CSV.replace("0.75", "-0.75"), {}, "line 3: the probability is '-0.75'"),
        (CSV.replace("1.5", "nan"), {}, "line 2: the reward is 'nan'"),
        (CSV.replace("0.25", "0,25"), {}, "line 2 has more cells"),
        (CSV.replace(",1.5", ","), {}, "line 2 has no reward"),
        (CSV.replace("1.5", '"1,500"'), {}, "thousands separator"),
        ("state;action;next state;probability;reward\nNA;a;NA;1;1.500", {}, "thousands separator"),
        (CSV.replace("reward", "payoff"), {}, "no reward column"),
        (CSV.replace("next_state", "to"), {}, "no header"),
        (CSV.replace("$x,stay", "$x,Stay"), {}, "actions 'stay' and 'Stay'"),
        (CSV.replace("$x,1,0.5", "$x,0,0.5"), {}, "sum to 0; .* leave out its lines"),
        (CSV.replace("1.5", "-inf"), {}, "-inf on some lines only"),
        (CSV + CSV, {}, "line 7 repeats the header"),
        (CSV + CSV.partition("\n")[2], {}, "seems to hold 2 models"),
        (CSV, {"columns": {"probability": "chance"}}, "no header with the columns .*chance"),
        (CSV, {"columns": {"from": "state"}}, "Unknown key of columns"),
        (CSV, {"model": "1"}, "no column that names the model"),
        (CSV, {"terminal": []}, "no line leaves state 'NA'"),
        (CSV, {"initial": "home"}, r"Unknown initial state 'home'. Choose from: =1\+1, \$x, NA"),
        *[
            (CSV.replace("\n", ",0.9\n").replace("reward,0.9", f"reward,{name}"), {}, f"column '{name}', which would")
            for name in ("horizon", "terminal", "truncated", "cost", "reward_std")
        ],
        (CSV.replace("\n", ",maybe\n").replace("reward,maybe", "reward,done"), {}, "line 2: done is 'maybe'"),
        (CSV, {"terminal": ["NA", "=1+1"]}, "Name the first state"),
        ("state,action,next_state,probability\n0,a,0,1\n1,a,0,1", {"terminal": []}, "Name the first state"),
        (CSV.encode("utf-16"), {}, "Save it as"),
    ],
)
def test_bad_csv_files(text, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_text(text, tmp_path, **options)
