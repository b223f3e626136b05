import gymnasium
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxudrl as ju

STEPS = np.geomspace(1, 1000, 10)


def metric(values, **coords):
    return xr.DataArray(values, coords, name="error")


def noisy_power_law(trials=1, seeds=50):
    noise = np.random.default_rng(0).gamma(9, 1 / 9, (trials, seeds, len(STEPS)))
    return metric(3 * STEPS**-0.5 * noise, trial=range(trials), seed=range(seeds), step=STEPS)


def test_the_interval_is_students():
    data = noisy_power_law().sel(trial=0, step=1)
    found = ju.analysis.mean_interval(data, 0.9)
    assert_allclose([found.low, found.high], stats.ttest_1samp(data, 0).confidence_interval(0.9))


def test_sample_complexity_is_the_start_of_the_last_good_stretch():
    failing_seeds = np.array([10, 1, 2, 1, 0, 1])
    error = metric(
        np.where(np.arange(10)[:, None] < failing_seeds, 0.5, 0.2), seed=range(10), step=[0, 5, 10, 20, 40, 80]
    )
    found = ju.analysis.sample_complexity(error, [0.1, 0.3, 0.5], delta=0.1)
    assert_array_equal(found.episodes, [np.inf, 20, 0])
    assert_array_equal(found.censored, [True, False, False])
    assert (found.low <= found.episodes).all()
    assert (found.high >= found.episodes).all()


def test_a_slope_without_seeds_is_the_regressions():
    data = noisy_power_law()
    one = data.sel(trial=0, seed=0, drop=True)
    theirs, ours = (
        stats.linregress(np.log(STEPS[1:]), np.log(one[1:])),
        ju.analysis.slope(one.where(one.step > 1, np.inf)),
    )
    assert_allclose(
        [ours.slope, ours.high - ours.slope, ours.points], [theirs.slope, theirs.stderr * stats.t.ppf(0.975, 7), 9]
    )


@pytest.mark.parametrize(
    ("name", "horizon", "power"),
    [("minimax_upper", 4, -2), ("gap_upper", 4, -1), ("gap_lower", 4, -1), ("gap_lower", 1, 0)],
)
def test_bounds_have_their_slopes_and_say_what_they_are(name, horizon, power):
    curve = ju.analysis.bound(name, [0.01, 0.1, 1], states=5, actions=2, horizon=horizon, gap=0.4)
    assert ju.analysis.slope(curve, "epsilon").slope == pytest.approx(power, abs=1e-9)
    assert "up to constants" in curve.name


def test_curves_draw_the_mean_and_its_band_on_the_given_axes():
    data, (_, ax) = noisy_power_law(2), plt.subplots()
    assert ju.plot.curves(data, ax=ax) is ax
    assert_allclose(ax.lines[1].get_ydata(), data[1].mean("seed"))
    assert ax.collections[1].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        ju.analysis.mean_interval(data[1]).high.max()
    )
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["trial = 0", "trial = 1"]


def test_quantiles_heat_maps_and_slopes():
    data = noisy_power_law(3)
    assert_allclose(ju.plot.quantiles(data).lines[0].get_ydata(), data[0].median("seed"))
    assert_allclose(ju.plot.heatmap(data, "step", "trial").collections[0].get_array(), data.mean("seed"))
    assert (
        f"slope {float(ju.analysis.slope(data[0]).slope):.2f}"
        in ju.plot.loglog(data[0]).get_legend().get_texts()[0].get_text()
    )


def test_curves_across_an_axis_say_their_step_and_take_its_spacing():
    data = noisy_power_law(3).rename(trial="scale").isel(step=[-1])
    ax = ju.plot.curves(data.assign_coords(scale=[0.01, 0.1, 1.0], step=[1000]))
    assert (ax.get_xscale(), ax.get_ylabel()) == ("log", "error at step 1,000")
    assert ju.plot.curves(data.assign_coords(scale=[1.0, 6.0, 11.0])).get_xscale() == "linear"


def test_a_slope_says_when_it_leaves_points_out(tmp_path):
    data = noisy_power_law()[0]
    ju.plot.save(ju.plot.loglog(0 * data), tmp_path / "empty.png")
    assert "7 of 10 points" in ju.plot.loglog(data.where(data.step < 200, 0)).get_legend().get_texts()[0].get_text()


def test_a_policy_on_a_grid_points_the_right_way():
    ax = ju.plot.grid_policy("S#\n.G", [2, 1, 0], [0.1, 0.2, 0.3], goal=2)
    arrows = np.sum([[quiver.U, quiver.V] for quiver in ax.collections], 0)
    assert_array_equal(np.sign(arrows.T), [[0, 1], [1, 0], [0, -1]])  # Rows count downwards.
    assert ax.images[0].get_array().tolist() == [[0.1, None], [0.2, 0.3]]


def test_arrows_follow_the_order_of_the_mdp_that_was_made_from_the_map():
    def first_arrow(layout, mdp, **options):
        ax = ju.plot.grid_policy(layout, ju.dp.solve(mdp).policy[0], **options)
        return np.sign(sum(np.array([quiver.V[0], quiver.U[0]]) for quiver in ax.collections)).tolist()

    layout, down = "SHF\nGHF", [1, 0]  # No other test uses this map.
    env = gymnasium.make("FrozenLake-v1", desc=layout.split(), is_slippery=False)
    for never_built in (layout, "SHH\nGHH"):
        with pytest.raises(ValueError, match="could be a gridworld's or a FrozenLake's"):
            ju.plot.grid_policy(never_built, [1] * 6)
    lake = ju.envs.from_gymnasium(env, 1)
    assert first_arrow(layout, lake) == first_arrow(layout.replace("F", "."), lake) == down
    grid = ju.envs.gridworld(layout, 2)
    with pytest.raises(ValueError, match="could be a gridworld's or a FrozenLake's"):
        first_arrow(layout, grid)
    assert first_arrow(env, lake) == first_arrow(layout, grid, actions=grid.action_names) == down
    with pytest.raises(ValueError, match="actions is"):
        first_arrow(layout, grid, actions=["up", "down"])


def test_text_is_no_flag():
    with pytest.raises(ValueError, match="log must be True or False"):
        ju.plot.heatmap(noisy_power_law(3), log="no")


@pytest.mark.parametrize("suffix", ["png", "pdf"])
def test_labels_stay_text(suffix, tmp_path):
    names = [r"$\broken{$", "_hidden", "=1+1"]
    data = noisy_power_law(3).rename(trial="name").assign_coords(name=names)
    for ax in (ju.plot.heatmap(data), ju.plot.curves(data.isel(step=-1)), ju.plot.curves(data)):
        ju.plot.save(ax, tmp_path / f"figure.{suffix}")  # Mathtext would raise here.
    assert [text.get_text().replace(r"\$", "$").strip() for text in ax.get_legend().get_texts()] == names
    assert (tmp_path / f"figure.{suffix}").read_bytes()[1:4] == suffix.upper().encode()


def test_a_whole_result_in_place_of_a_metric_is_named():
    with pytest.raises(ValueError, match="This result has: error"):
        ju.plot.curves(noisy_power_law().to_dataset())
