import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import jaxudrl as ju
from jaxudrl.cli import main

STEPS = np.arange(0, 401, 10)


def study(seeds=4, **axes):
    shape = [len(values) for values in axes.values()]
    level = 1 + np.arange(np.prod(shape)).reshape(*shape, 1, 1) + np.random.default_rng(0).random((*shape, seeds, 1))
    return xr.DataArray(level * np.sqrt(STEPS), axes | {"seed": range(seeds), "step": STEPS}, name="regret")


def five_by_five():
    return study(scale=[0.001, 0.01, 0.1, 1.0, 10.0], method=list("abcde"))


def drawn(ax):
    return [line for line in ax.lines if line.get_gid()]


def look(line):
    return str(line.get_color()), str(line._unscaled_dash_pattern), line.get_marker()


def entries(legend):
    return {text.get_text(): look(line) for text, line in zip(legend.get_texts(), legend.legend_handles, strict=True)}


def test_five_methods_by_five_scales_get_colours_and_panels():
    data = five_by_five()
    figure = ju.plot.curves(data).figure
    (key,) = map(entries, figure.legends)
    assert len({colour for colour, *_ in key.values()}) == 5
    assert [ax.get_title() for ax in figure.axes] == [f"scale = {x}" for x in ("0.001", "0.01", "0.1", "1", "10")]
    for ax, panel in zip(figure.axes, data, strict=True):
        for line, curve in zip(drawn(ax), panel, strict=True):
            assert look(line)[0] == key[curve["method"].item()][0]
            assert_allclose(line.get_ydata(), curve.mean("seed"))


def test_on_given_axes_the_key_explains_every_curve():
    data = five_by_five()
    ax = ju.plot.curves(data, ax=plt.subplots()[1])
    key, by_height = entries(ax.get_legend()), sorted(drawn(ax), key=lambda line: line.get_ydata()[-1])
    assert len(key) == 10
    names = [(scale, method) for scale in list(key)[5:] for method in "abcde"]
    assert [look(line)[:2] for line in by_height] == [(key[method][0], key[scale][1]) for scale, method in names]
    assert len(set(map(look, by_height))) == 25


@pytest.mark.parametrize("shape", [(15,), (9, 10)])
def test_labels_never_get_a_ramp_and_no_two_curves_look_alike(shape):
    data = study(2, **{f"axis{n}": [f"{n}:{i}" for i in range(size)] for n, size in enumerate(shape)}).mean("seed")
    ax = ju.plot.curves(data, ax=plt.subplots()[1])
    assert len(set(map(look, drawn(ax)))) == np.prod(shape)
    assert (len(ax.figure.axes), len(entries(ax.get_legend()))) == (1, sum(shape))


def test_many_numbers_get_a_colour_bar_and_close_ones_enough_digits():
    figure = ju.plot.curves(study(alpha=np.arange(20.0)[::-1]).mean("seed")).figure
    assert figure.axes[1].get_ylabel() == "alpha"
    assert_allclose(drawn(figure.axes[0])[-1].get_color(), plt.get_cmap("viridis")(0))
    assert list(entries(ju.plot.curves(study(x=[1.00001, 1.00002])).get_legend())) == ["x = 1.00001", "x = 1.00002"]


@pytest.mark.parametrize("every", [1, 8])
def test_curves_that_coincide_all_leave_their_colour_in_the_picture(every):
    data = study(method=list("abcd")).isel(step=slice(None, None, every)).mean("seed")
    data[1] = data[2] = data[0]
    ax = ju.plot.curves(data)
    assert drawn(ax)[3].get_marker() == "None"
    ax.get_legend().remove()
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[..., :3].astype(int)
    for line in drawn(ax):
        assert (abs(pixels - list(bytes.fromhex(line.get_color()[1:]))).sum(-1) < 60).sum() > 10


def test_markers_go_when_another_scale_parts_the_curves(tmp_path):
    ax = ju.plot.curves(study(method=list("abc")).mean("seed") * np.array([[1], [10], [1e5]]))
    assert [marker for *_, marker in entries(ax.get_legend()).values()] == ["o", "s", "None"]
    ax.set_yscale("log")
    ju.plot.save(ax, tmp_path / "figure.svg")
    assert {marker for *_, marker in [*entries(ax.get_legend()).values(), *map(look, drawn(ax))]} == {"None"}


def test_a_legend_moves_out_of_the_way(tmp_path):
    def is_outside(ax):
        ju.plot.save(ax, tmp_path / "figure.svg")
        return ax.get_legend().get_window_extent().x0 >= ax.bbox.x1

    data = study(method=list("ab"))
    assert not is_outside(ju.plot.curves(data))
    assert is_outside(ju.plot.curves(data * 0 + data.step % 20))
    crowded = ju.plot.curves(data)
    crowded.plot(STEPS, STEPS % 20 * 8)
    assert is_outside(crowded)
    crowded.set_ylim(0, 300)
    assert not is_outside(crowded)


def test_along_an_axis_the_last_step_is_shown_on_a_scale_that_suits_it():
    data = study(scale=[100.0, 1.0, 2.0])
    ax = ju.plot.curves(data, x="scale")
    (line,) = drawn(ax)
    assert_allclose(line.get_ydata(), data.isel(step=-1).mean("seed")[[1, 2, 0]])
    assert (ax.get_xscale(), ax.get_ylabel()) == ("log", "regret at step 400")
    ax = ju.plot.curves(data.sel(step=[10, 400]), "scale", hue="step", xscale="linear", yscale="log")
    assert (len(drawn(ax)), ax.get_xscale(), ax.get_yscale()) == (2, "linear", "log")
    assert ju.plot.curves(study(scale=[0.0, 1.0, 100.0]), "scale").get_xscale() == "linear"
    assert ju.plot.curves(data.isel(step=slice(1, None)).assign_coords(step=range(1, 120, 3))).get_xscale() == "linear"
    with pytest.raises(ValueError, match='"linear" or "log"'):
        ju.plot.curves(data, xscale="yes")


def test_a_paired_plot_shows_the_interval_of_the_difference_in_the_settings_own_colour():
    data = study(method=list("ab"))
    ax, found = ju.plot.paired(data, {"method": "a"}), ju.analysis.paired(data, {"method": "a"})
    assert_allclose(drawn(ax)[0].get_ydata(), (data[1] - data[0]).mean("seed"))
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [found.low.min(), found.high.max()])
    assert entries(ax.get_legend()) == {"b": entries(ju.plot.curves(data).get_legend())["b"]}
    assert "minus that of method = a" in ax.get_ylabel()


def test_a_study_on_the_command_line(tmp_path, monkeypatch, turns, capsys):
    def run(command):
        status, (out, error) = main(command.split()), capsys.readouterr()
        return out + error if status == 0 else f"failed: {error}"

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "study.py").write_text("import walks\ndef build(drift: float):\n    return walks.walk(drift)\n")
    run("sweep study.py drift=1,2 --seeds 2 --steps 3 --out runs --no-keep-states")
    assert "4 repeated" in run("sweep study.py drift=1,2 --seeds 2 --steps 4 --out runs")
    assert "repeated" not in run("sweep study.py drift=0.01,1,2 --seeds 4 --steps 5 --out runs")
    assert turns.steps == 4 * 3 + 12 * 5

    versus = run("table runs --metric position --versus drift=1").splitlines()
    assert [float(line.split()[1]) for line in versus[1:]] == pytest.approx([-14.85, 15], abs=1e-4)
    assert "edge of the grid" in run("table runs --metric position --tune drift --best max --out t/best.tex")
    assert "2 (edge)" in (tmp_path / "t/best.tex").read_text()
    run("table runs --metric position --metric count --out all.md")
    assert (tmp_path / "all.md").read_text(encoding="utf-8").count("5 ± 0 |") == 3

    shown = []
    monkeypatch.setattr(ju.plot, "save", lambda ax, _: shown.append(ax))
    for options in ("--x drift", "--x drift --xscale linear", "--versus drift=1 --panels drift"):
        assert run(f"plot runs --metric position {options} --out a.png") == ""
    assert [(ax.get_xscale(), len(ax.figure.axes)) for ax in shown] == [("log", 1), ("linear", 1), ("linear", 2)]
    assert "takes no --hue" in run("plot runs --kind heatmap --hue drift --out a.png")
    assert "must end in" in run("table runs --out a.csv")


def test_steps_that_a_setting_follows_are_another_experiment_on_the_command_line(tmp_path, capsys):
    command = f"sweep ucbvi two_state alpha=0.6 bonus=chernoff_hoeffding --quiet --out {tmp_path} --steps".split()
    assert (main([*command, "2"]), main([*command, "3"])) == (0, 2)
    assert "give that setting a fixed value" in capsys.readouterr().err
    assert main([*command, "3", "episodes=2"]) == 0


@pytest.mark.filterwarnings("error")
def test_a_long_legend_beside_the_axes_leaves_them_their_width(tmp_path):
    _, ax = plt.subplots(figsize=(4, 3), layout="constrained")
    ju.plot.curves(xr.DataArray([0.0, 1.0], {"step": [0, 1]}), label="a very long label " * 5, ax=ax)
    ju.plot.save(ax, tmp_path / "figure.png")
    width = ax.figure.get_figwidth()
    assert 3 < ax.get_position().width * width < 4
    ju.plot.save(ax, tmp_path / "figure.png")
    assert ax.figure.get_figwidth() == pytest.approx(width)
    assert ax.get_legend().get_window_extent().x0 >= ax.bbox.x1


@pytest.mark.parametrize("in_subfigures", [False, True])
def test_a_legend_between_a_users_panels_is_not_covered(in_subfigures, tmp_path):
    figure = plt.figure(layout="constrained" if in_subfigures else None)
    left, right = [part.subplots() for part in figure.subfigures(1, 2)] if in_subfigures else figure.subplots(1, 2)
    ju.plot.curves(study(method=list("abcdefghi")), ax=left)
    ju.plot.save(left, tmp_path / "figure.png")
    assert (
        left.bbox.x1
        <= left.get_legend().get_window_extent().x0
        < left.get_legend().get_window_extent().x1
        < right.bbox.x0
    )
