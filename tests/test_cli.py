import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import DATA, quiet_sweep

import jaxudrl as ju
from jaxudrl.cli import builders, catalogue, main

CSV = "state,action,next_state,probability,reward\n=1+1,@go,$x,1,2\n$x,@go,$x,1,-1\n"
SCRIPT = """
import jaxudrl as ju

def build(alpha: float, steps_back=0):
    return ju.eudrl.exact(ju.CommandExtension(ju.envs.two_state(alpha)))

def broken():
    return undefined_name

def flags(bare, typed: "bool | None" = None, plain=True, text="off"):
    return bare, typed, plain, text
"""


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.csv").write_text(CSV)
    (tmp_path / "study.py").write_text(SCRIPT)

    def call(command, fails=False, warns=False):
        code = main(shlex.split(command))
        out, err = capsys.readouterr()
        assert bool(code) == fails, err
        assert ("warning" in err) == warns, err
        return err if fails or warns else out

    return call


def test_help_has_examples_and_loads_nothing_heavy():
    script = "import sys; from jaxudrl.cli import main; main(['-h']); main(['sweep', '-h']); print([*sys.modules])"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "jaxudrl sweep ucbvi gym:FrozenLake-v1" in out
    assert not any(f"'{name}'" in out for name in ("jax", "numpy", "xarray", "matplotlib"))


def test_a_sweep_equals_the_librarys_and_records_its_command(cli, tmp_path):
    command = "sweep eudrl_exact two_state alpha=lin:0.6:1:3 epsilon=0,1 segments=all,diagonal --steps 3 --out run"
    assert "0.52" in cli(command)
    stored = ju.load("run")
    assert stored.attrs["command"] == f"jaxudrl {command}"

    def build(alpha, epsilon, segments):
        return ju.eudrl.exact(ju.CommandExtension(ju.envs.two_state(alpha)), segments=segments, epsilon=epsilon)

    axes = {"alpha": [0.6, 0.8, 1.0], "epsilon": [0.0, 1.0], "segments": ["all", "diagonal"]}
    assert stored.equals(quiet_sweep(build, axes, steps=3))
    assert "0.68" in cli("show run --at alpha=0.8 --at segments=all")
    cli("plot run --kind heatmap --x alpha --y epsilon --at segments=all --out map.pdf")
    cli("export run --out table.csv")
    table = pd.read_csv("table.csv").set_index([*axes, "seed", "step"])
    assert_allclose(table.objective, stored.objective.values.ravel(), rtol=1e-6)
    assert (tmp_path / "map.pdf").stat().st_size
    assert "no value 0.7. It has: 0.6, 0.8, 1." in cli("show run --at alpha=0.7", fails=True)
    assert "Choose from: objective" in cli("plot run --metric regret --out a.png", fails=True)


@pytest.mark.parametrize(
    ("words", "metric"), [("ucbvi scale=log:1e-4:1e-2:2", "regret"), ("eudrl batch_size=2e2", "objective")]
)
def test_frozen_lake_through_to_a_plot(cli, tmp_path, words, metric):
    algorithm, setting = words.split()
    cli(f"sweep {algorithm} gym:FrozenLake-v1 horizon=8 {setting} --seeds 4 --steps 10 --out lake")
    cli("plot lake --out lake.png")
    cli("export lake --summary --out lake.csv")
    means = pd.read_csv("lake.csv")[f"{metric}_mean"]
    assert means.iloc[-1] > means.iloc[0]
    assert (tmp_path / "lake.png").read_bytes().startswith(b"\x89PNG")


def test_a_partial_result_says_so(cli):
    stopped = shlex.quote(str(DATA / "format1/stopped"))
    assert "UNFINISHED: 3 of 12" in cli(f"show {stopped}")
    assert "UNFINISHED" in cli(f"plot {stopped} --x alpha --out a.png", warns=True)
    assert "UNFINISHED" in cli(f"export {stopped} --out a.csv", warns=True)
    assert "nothing to plot" in cli(f"plot {stopped} --at alpha=0.9 --at segments=diagonal --out a.png", fails=True)


def test_a_step_is_reported_from_all_runs_that_reached_it(cli):
    sweep = "sweep eudrl two_state alpha=0.6 batch_size=10 --out grown"
    cli(f"{sweep} --seeds 6 --steps 2")
    before = cli("table grown --at step=2")
    cli(f"{sweep} --seeds 2 --steps 3")
    cli("table grown --at step=2 --out after.txt", warns=True)
    assert Path("after.txt").read_text() == before


def test_an_option_of_gymnasium_can_be_an_axis(cli):
    cli("sweep ucbvi gym:FrozenLake-v1 horizon=6 success_rate=0.5,1.0 --steps 0 --seeds 1 --out lake")
    assert ju.load("lake").error.sel(success_rate=1.0).item() == 1  # Going left never gets there.
    with pytest.raises(ValueError, match="as a dict"):
        ju.sweep(lambda x: ju.envs.from_gymnasium("FrozenLake-v1", success_rate=x), {"x": [0.5]}, steps=1)


def test_a_builder_in_the_users_file(cli):
    cli("sweep study.py:build alpha=1,0.6 --steps 1 --record 1 --float64 --out study.nc")
    assert_allclose(ju.load("study.nc").objective.squeeze(), [1, 0.52], rtol=1e-12)


def test_every_listed_algorithm_and_environment_builds(cli):
    listing = cli("list")
    needed = {
        "alpha": "0.6", "batch_size": "10", "gap": "0.1", "epsilon": "0.1", "reward": "[0,1]",
        "outcomes": "[[0.5,0.5],[0,1]]", "rewards": "[[[0,1],[1,0]]]", "per_goal": "5",
    }  # fmt: skip

    def required(factory):
        settings = catalogue.settings_of(factory).items()
        return [
            f"{name}={needed[name]}" for name, p in settings if p.default is inspect.Parameter.empty and name in needed
        ]

    for name, factory in catalogue.ENVIRONMENTS.items():
        assert name in listing
        assert isinstance(builders.single_mdp(name, required(factory)), ju.MDP)
    for name, factory in catalogue.ALGORITHMS.items():
        words = (
            ["two_state", "alpha=0.6"] * (name != "bandit") + required(factory) + ["gap=0.1"] * (name == "then_plan")
        )
        assert isinstance(builders.builder(name, words, 10)[0](), ju.Algorithm)
    build, axes = builders.builder("ucbvi", ["chain", "bonus=hoeffding,bernstein_freedman", "delta=0.2"], 10)
    assert isinstance(build(bonus=axes["bonus"][1]), ju.Algorithm)


def test_the_back_end_is_passed_on_and_shown(cli):
    cli("sweep eudrl_exact two_state alpha=0.6 --steps 1 --backend xla --quiet --out run")
    attrs, shown = ju.load("run").attrs, cli("show run")
    assert "backend: xla\n" in shown
    assert f"backend_reason: {attrs['backend_reason']}\n" in shown


def test_no_means_false(cli):
    assert builders.builder("eudrl_exact", ["chain", "horizon_free=no,YES"], 1)[1] == {"horizon_free": [False, True]}
    build, _ = builders.builder("study.py:flags", ["bare=False", "typed=off", "plain=0", "text=no"], 1)
    assert list(map(repr, build())) == ["False", "False", "False", "'no'"]
    assert "is_slippery must be True or False" in cli("solve gym:FrozenLake-v1 is_slippery=nope", fails=True)


def test_solve_keeps_names_as_text(cli, tmp_path):
    assert "Optimal value from the start: 1\n" in cli("solve mine.csv horizon=2 --out policy.csv")
    assert (tmp_path / "policy.csv").read_text().splitlines()[1:3] == ["1,'=1+1,'@go,1.0", "1,$x,'@go,-2.0"]


def test_solve_can_take_the_soonest_of_tied_actions(cli):
    command = "solve gridworld layout=S.G horizon=5 goal_ends=true"
    assert re.search(r"terminal states: 1\n.*\(0, 0\) +up", cli(command), re.DOTALL)
    assert re.search(r"\(0, 0\) +right", cli(f"{command} --ties soonest"))
    assert "would overwrite" in cli("solve log:mine.csv --out mine.csv", fails=True)


def test_tables_logs_and_maps_take_their_options(cli, tmp_path):
    (tmp_path / "odd.csv").write_text("from,action,to,p,r,t\na,go,a,1,1,0\na,go,a,1,0.5,1\n")
    (tmp_path / "log.csv").write_text("s,a,r,sp\n0,0,1,0\n0,0,0,0\n0,1,0,1\n")
    (tmp_path / "map.txt").write_text("S G\nwww\n")
    (tmp_path / "log.dat").write_text("0,0,1,0\n")

    def made(words):
        name, *settings = shlex.split(words)
        return builders.single_mdp(name, settings)

    odd = made("""odd.csv 'columns={"state":"from","next_state":"to"}' discount=0.5 reward_noise=bernoulli""")
    assert (odd.reward.ravel().tolist(), odd.discount, odd.reward_noise) == ([1, 0.5], 0.5, "bernoulli")
    assert made("log.csv horizon=2 terminal=1 outcomes=no").reward.tolist() == [[0.5, 0], [0, 0]]
    assert made("""log:log.dat horizon=2 'columns=["s","a","r","sp"]' actions=2 unseen=stay""").n_actions == 2
    assert made("""map.txt horizon=3 'legend={"w":"#"," ":"."}' goal_ends=yes""").terminal.tolist() == [0, 0, 1]
    assert made("gym:FrozenLake-v1 initial=4 reward_noise=0.5").initial[4] == 1
    assert made("four_rooms goal=[9,9] discount=0.9").discount == 0.9
    assert "Unknown option of from_csv" in cli("solve mine.csv horizon=2 unseen=stay", fails=True)


def test_lemma(cli):
    assert "at least 0.4 on non-optimal" in cli("lemma two_state alpha=0.6")
    assert "does not apply" in cli("lemma gridworld layout=3")


def test_devices_says_when_a_gpu_goes_unused(cli, tmp_path, monkeypatch):
    import jax

    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices("cpu"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert f"numpy {np.__version__}" in cli("devices")
    assert "GPU" not in cli("devices")
    assert re.search(r"cuda extra needs .* compute capability 7\.5.* Older cards .* cuda12", cli("devices"))
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Mock Card\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert "A GPU is present (Mock Card), but JAX cannot use it" in cli("devices")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ucbv chain", "Unknown algorithm 'ucbv'. Choose from: eudrl,"),
        ("ucbvi lake", "Unknown environment 'lake'"),
        ("ucbvi scale=1", "needs an environment"),
        ("ucbvi chain sclae=1", "Unknown setting 'sclae'"),
        ("ucbvi chain scale", "NAME=VALUE"),
        ("ucbvi chain scale=big", "needs a number"),
        ("ucbvi chain scale=0:1:5", "lin:FIRST:LAST:COUNT"),
        ("ucbvi chain scale=log:0:1:5", "positive"),
        ("ucbvi chain scale=1 scale=2", "twice"),
        ("ucbvi chain slip=0.5,1.5", "At slip=1.5: slip is 1.5"),
        ("ucbvi chain bonus=best", "Unknown bonus"),
        ("ucbvi missing.csv horizon=3", "missing.csv: No such file"),
        ("ucbvi mine.csv", "Give a horizon"),
        ("ucb_clip chain", "needs gap=VALUE"),
        ("ucb_clip hard gap=0.1", "env.gap= and algorithm.gap="),
        ("eudrl_exact chain horizon_free=never", "needs true or false"),
        ("ucbvi gym:FrozenLake-v1 is_slippery=no", "Write is_slippery=false"),
        ("study.py:flags bare=no", "Write bare=false"),
        ("study.py:other", "one of: build, broken"),
        ("study.py:broken", "study.py, line 8: NameError"),
        ("ucbvi chain --backend fast", "Unknown backend 'fast'"),
        ("ucbvi chain --seeds many", "--seeds"),
        ("ucbvi chain --sedes 3", "--seeds"),
    ],
)
def test_a_mistake_gives_one_line(cli, tmp_path, words, message):
    error = cli(f"sweep {words} --steps 2 --out run", fails=True)
    assert message in error
    assert error.count("\n") == 1
    assert not (tmp_path / "run").exists()
