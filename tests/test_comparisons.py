import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxudrl as ju

SCALES = [1.0, 0.01, 0.1, 10.0]  # Not in order: the edge is a matter of values.


def regret(values, **coords):
    return xr.DataArray(np.asarray(values, float), coords, name="regret")


def study():
    """One method is best inside the grid, one at its edge, and one ignores the scale."""
    cost = np.array([[2, 3, 1, 4], [2, 4, 3, 1], [5, 5, 5, 5]])[..., None, None]
    values = (cost + np.arange(6)[:, None] / 10) * np.array([-1, 1])
    return regret(values, method=["inside", "edge", "deaf"], scale=SCALES, seed=range(6), step=[5, 10])


def test_tuning_chooses_for_each_method_and_reports_the_other_seeds():
    data = study()
    found = ju.analysis.tuned(data, "scale")
    assert found.settings.scale.values.tolist() == [0.1, 10.0, 1.0]
    assert found.at_edge.scale.values.tolist() == [False, True, False]
    assert (found.data.dims, found.data.seed.values.tolist()) == (("method", "seed", "step"), [3, 4, 5])
    assert_allclose(found.data.sel(step=10), np.array([[1], [1], [5]]) + np.array([0.3, 0.4, 0.5]))
    xr.testing.assert_equal(data.sel(found.settings).sel(seed=found.data.seed), found.data)
    for options in ({"best": "max"}, {"step": 5}):
        assert ju.analysis.tuned(data, "scale", **options).settings.scale.values.tolist() == [10.0, 0.01, 1.0]
    both = ju.analysis.tuned(data.isel(method=[0, 2]), ["method", "scale"], seeds=[1, 5])
    assert (both.settings.method, both.settings.scale, both.at_edge.method) == ("inside", 0.1, False)
    assert both.data.seed.values.tolist() == [0, 2, 3, 4]


def test_a_setting_with_nan_is_not_chosen_and_moves_the_edge():
    data = study().sel({"method": "inside"}).copy()
    data.loc[{"scale": 0.01, "seed": 0}] = np.nan
    data.loc[{"scale": 0.01, "seed": [1, 2]}] = -100
    found = ju.analysis.tuned(data, "scale")
    assert (found.settings.scale, found.at_edge.scale) == (0.1, True)


def test_tuned_intervals_hold_where_the_best_mean_flatters():
    noise = np.random.default_rng(0).normal(size=(2000, 20, 16))  # All settings are equal, with mean zero.
    data = regret(noise, trial=range(2000), scale=np.arange(20.0), seed=range(16))
    fair = ju.analysis.mean_interval(ju.analysis.tuned(data, "scale").data)
    naive = ju.analysis.mean_interval(data.isel(scale=data.mean("seed").argmin("scale")))
    assert ((fair.low < 0) & (fair.high > 0)).mean() == pytest.approx(0.95, abs=0.015)  # Three standard errors.
    assert (naive.high > 0).mean() < 0.8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: ju.analysis.tuned(data.rename("score"), "scale"), "low or high"),
        (lambda data: ju.analysis.tuned(data, "scale", seeds=6), "others to report"),
        (lambda data: ju.analysis.tuned(data, "scale", seeds=[9]), "no seed 9"),
        (lambda data: ju.analysis.tuned(data, "seed"), "neither seed"),
        (lambda data: ju.analysis.tuned(data.where(data.method != "edge"), "scale"), "every setting is NaN"),
        (lambda data: ju.analysis.paired(data, {"scale": 0.2}), "scale has no value 0.2"),
        (lambda data: ju.analysis.paired(data, "edge"), "must name a setting"),
        (lambda data: ju.analysis.paired(data, data.assign_coords(seed=data.seed + 6)), "no seed.* in common"),
        (lambda data: ju.analysis.table(data, "html"), "Unknown format"),
        (lambda data: ju.analysis.table(data, columns="seed"), "across the table"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(study())


def test_a_paired_difference_is_the_paired_t_tests():
    rng = np.random.default_rng(0)
    values = 100 + 10 * rng.normal(size=8) + [[0], [1]] * rng.exponential(size=(2, 8)) ** 4
    data = regret(values, scale=np.float32([0.1, 0.3]), seed=range(8))
    found = ju.analysis.paired(data, {"scale": 0.1}, 0.9)
    assert_allclose(found.scale, [0.3])
    assert_allclose([found.low[0], found.high[0]], stats.ttest_rel(values[1], values[0]).confidence_interval(0.9))
    assert ju.analysis.paired(data, {"scale": 0.1}).low < 0  # Every difference is positive, but one could be negative.
    shuffled = ju.analysis.paired(data[1], data[0].isel(seed=[5, 2, 7]))
    assert_allclose([shuffled["mean"], shuffled.seeds], [(values[1] - values[0])[[5, 2, 7]].mean(), 3])


def test_a_baseline_on_two_axes():
    found = ju.analysis.paired(study().sel(step=10), {"method": "inside", "scale": 0.1})
    assert_allclose(found["mean"][:2], [[1, 2, np.nan, 3], [1, 3, 2, 0]], atol=1e-12)
    assert_array_equal(found.seeds[0], [6, 6, 0, 6])


def cells(markdown):
    return [[cell.strip() for cell in line[2:-2].split(" | ")] for line in markdown.splitlines()]


def test_tables_of_means_differences_and_tuned_settings():
    data = study()  # The seeds add 0 to 0.5: a mean of 0.25, and a half-width of 2.571 * 0.1871 / sqrt(6).
    header, _, first, *rest = cells(ju.analysis.table(data))
    assert (header, first, len(rest)) == (["method", "scale", "regret at step 10"], ["inside", "1", "2.25 ± 0.20"], 11)
    header, _, first, *_ = cells(ju.analysis.table(data, columns="method", baseline={"method": "deaf"}))
    assert header[1:] == ["inside", "edge"]
    assert first == ["1", "-3 ± 0", "-3 ± 0"]
    assert cells(ju.analysis.table(ju.analysis.tuned(data, "scale")))[3] == ["edge", "10 (edge)", "1.40 ± 0.25"]
    across = cells(ju.analysis.table(ju.analysis.tuned(data, "scale"), columns="method"))
    assert across[2][1] == "1.40 ± 0.25 (scale = 10 (edge))"
    partial = data.isel(scale=0).where((data.seed < 4) | (data.method != "edge")).to_dataset()
    assert [row[1][-9:] for row in cells(ju.analysis.table(partial))[2:]] == ["(6 seeds)", "(4 seeds)", "(6 seeds)"]


@pytest.mark.parametrize(
    ("centre", "unit", "expected"),
    [
        (12345.6, 100, r"$12300 \pm 1300$"),
        (0.5, 1e-5, r"$0.50000 \pm 0.00013$"),
        (-3e-9, 1e-11, r"$-3.00 \times 10^{-9} \pm 0.13 \times 10^{-9}$"),
    ],
)
def test_a_mean_has_the_digits_that_its_interval_allows(centre, unit, expected):
    assert expected in ju.analysis.table(regret([centre - unit, centre + unit], seed=[0, 1]), "latex")  # t is 12.7.


def test_labels_stay_text_in_tables():
    data = regret([[1, 2], [3, 4]], name=[r"[a]_b|\input{x} 5% $&#~^", "<b>*c*\n--"], seed=[0, 1])
    markdown, latex = ju.analysis.table(data), ju.analysis.table(data, "latex")
    assert [row[0] for row in cells(markdown)[2:]] == [r"\[a\]\_b\|\\input{x} 5% \$\&#\~^", r"\<b\>\*c\* --"]
    assert r"{[}a{]}\_b\textbar{}\textbackslash{}input\{x\} 5\% \$\&\#\textasciitilde{}\textasciicircum{} &" in latex
    assert r"\textless{}b\textgreater{}{*}c{*} -{}- " in latex
    assert latex.startswith("\\begin{tabular}{lr}\n")
    assert r"$\varepsilon$-greedy" in ju.analysis.table(data.assign_coords(name=["ε-greedy", "b"]), "latex")


def test_data_that_would_be_misread_is_refused():
    error = xr.DataArray(np.ones((2, 2, 2)), {"epsilon": [0.1, 0.3], "seed": [0, 1], "step": [0, 1]}, name="error")
    with pytest.raises(ValueError, match="axis epsilon of its own"):
        ju.analysis.sample_complexity(error, [0.1, 0.3])
    with pytest.raises(ValueError, match="no seed left"):
        ju.analysis.sample_complexity(error.isel(seed=[]), 0.1)
    with pytest.raises(ValueError, match="low or high"):
        ju.analysis.tuned(-error, "epsilon")
