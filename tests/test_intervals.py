"""Every interval holds its level, on data that meet the assumptions in its docstring."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxudrl as ju

SEEDS = [2, 3, 4, 8, 16, 32, 64, 128, 256]
TRIALS = 2000  # 93% is then four standard errors under 95%.


def metric(values, name=None, **coords):
    return xr.DataArray(values, coords, name=name)


def trials(values, steps):
    return xr.DataArray(values, {"step": steps}, ("trial", "seed", "step"))


def coverage(found, truth):
    return float(((found.low <= truth) & (truth <= found.high)).mean())


@pytest.mark.parametrize("seeds", SEEDS)
def test_the_means_coverage(seeds):
    rng = np.random.default_rng(seeds)
    signed = trials(rng.normal(-0.1, 1, (TRIALS, seeds, 1)), [1])
    assert 0.93 <= coverage(ju.analysis.mean_interval(signed), -0.1) <= 0.97
    positive = trials(rng.gamma(16, 1 / 16, (TRIALS, seeds, 1)), [1]).rename("regret")
    assert 0.93 <= coverage(ju.analysis.mean_interval(positive), 1) <= 0.97


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("delta", [0.01, 0.1, 0.5])
def test_sample_complexitys_coverage(seeds, delta):
    rng, steps = np.random.default_rng(seeds), np.geomspace(1, 5000, 24).round()
    settling = trials(steps < rng.exponential(300, (TRIALS, seeds, 1)), steps)
    truth = np.ceil(-300 * np.log(delta))  # It is not among the recorded steps.
    assert coverage(ju.analysis.sample_complexity(settling, 0.5, delta), truth) >= 0.93

    # The worst case for many tests: fresh draws at every step, barely over delta and then at it.
    failing = np.where(np.arange(24) < 6, 1.001 * delta, delta)
    flickering = trials(rng.random((TRIALS, seeds, 24), np.float32) < failing, np.arange(24))
    assert coverage(ju.analysis.sample_complexity(flickering, 0.5, delta), 6) >= 0.93


@pytest.mark.parametrize("seeds", SEEDS)
def test_the_slopes_coverage_with_noise_that_is_correlated_along_the_curve(seeds):
    rng, steps = np.random.default_rng(seeds), np.geomspace(1, 1000, 6)
    noise = rng.normal(1, 0.1, (TRIALS, seeds, 6)).cumprod(-1)
    assert 0.93 <= coverage(ju.analysis.slope(trials(steps**-0.5 * noise, steps)), -0.5) <= 0.975


@pytest.mark.parametrize("points", [3, 12])
def test_the_regressions_coverage(points):
    steps = np.geomspace(1, 1000, points)
    data = trials(steps**-0.5 * np.random.default_rng(points).lognormal(0, 0.5, (TRIALS, 1, points)), steps)
    assert 0.93 <= coverage(ju.analysis.slope(data.isel(seed=0)), -0.5) <= 0.97


@pytest.mark.parametrize(("seeds", "delta"), [(40, 0.5), (100, 0.1), (500, 0.01)])
def test_seeds_that_settle_give_the_order_statistics(seeds, delta):
    solved = np.random.default_rng(0).permutation(1000)[:seeds]
    error = metric(np.arange(1001) < solved[:, None], seed=range(seeds), step=range(1001))
    found = ju.analysis.sample_complexity(error, 0.5, delta, resamples=10)
    assert_array_equal([found.low, found.high], stats.quantile_test(solved, p=1 - delta).confidence_interval())


def test_sample_complexity_is_unbounded_where_the_seeds_cannot_tell():
    def interval(seeds, errors):
        error = metric(np.tile(errors, (seeds, 1)), seed=range(seeds), step=[10, 20, 40])
        found = ju.analysis.sample_complexity(error, 0.5)
        return found.low, found.episodes, found.high

    assert interval(35, [1, 0, 0]) == (11, 20, np.inf)
    assert interval(36, [1, 0, 0]) == (11, 20, 20)
    assert interval(36, [0, 0, 0]) == (0, 10, 10)
    assert interval(36, [0, 1, 0]) == (21, 40, 40)
    assert interval(36, [1, 1, 1]) == (41, np.inf, np.inf)


@pytest.mark.parametrize("epsilon", [0.1, [0.1], np.float64(0.1), xr.DataArray([0.1], dims="gap")])
def test_every_form_of_epsilon_gives_the_same_answer(epsilon):
    error = metric(np.float32([[1, 0.1, 0]] * 2), seed=[0, 1], step=[0, 1, 2])
    assert ju.analysis.sample_complexity(error, epsilon).episodes.item() == 1


def test_a_slope_leaves_out_missing_runs():
    values = np.random.default_rng(0).gamma(9, size=(6, 4))
    data = metric(values, seed=range(6), step=[1, 2, 4, 8])
    xr.testing.assert_allclose(ju.analysis.slope(data.where(data.seed < 5)), ju.analysis.slope(data[:5], resamples=10))
    values[0, 2:] = np.nan
    found = ju.analysis.slope(data)
    assert_allclose(found.slope, np.polyfit(np.log(data.step), np.log(np.nanmean(values, 0)), 1)[0])
    assert -np.inf < found.low < found.slope < found.high < np.inf


def test_a_slope_is_unbounded_where_the_seeds_cannot_tell():
    data = metric([[4, 2, 1.5], [3, 2, 0]], seed=[0, 1], step=[1, 2, 4])
    for few in (data, data[:1], data[0, :2]):
        found = ju.analysis.slope(few)
        assert (found.low, found.high) == (-np.inf, np.inf)
        assert found.slope < 0


def test_only_a_non_negative_metrics_interval_stops_at_zero():
    data = metric([[0, 1], [0, 2], [3, 9]], seed=range(3), step=[1, 2])
    assert_array_equal(ju.analysis.mean_interval(data.rename("mixture_error")).low, 0)
    assert (ju.analysis.mean_interval(data.rename("difference")).low < 0).all()
    assert ju.analysis.mean_interval(metric(np.eye(8)[0], seed=range(8))).low == 0
    for shift, stops in ((0, True), (-0.5, False)):
        band = ju.plot.curves(data + shift).collections[0].get_paths()[0].vertices
        assert (band[:, 1].min() == 0) == stops
