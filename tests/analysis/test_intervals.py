import numpy as np
import pytest
import scipy.stats
import xarray as xr

from depjax.analysis import compare, fit_rate, mean_interval, samples_to_reach

TRIALS = 1000
TIMES = np.geomspace(100, 10_000, 7)


def seeds(values):
    return xr.DataArray(np.asarray(values, float), dims="seed")


def trials(table):
    return xr.DataArray(table, dims=["trial", "seed"])


def curves(rng, count):
    """Skewed runs with the mean 3/√t, strongly correlated along t as a real run is."""
    shape = (TRIALS, count, len(TIMES))
    noise = rng.standard_normal(shape)
    for i in range(1, len(TIMES)):
        noise[..., i] = 0.8 * noise[..., i - 1] + 0.6 * noise[..., i]
    values = 3 * TIMES**-0.5 * np.exp(0.5 * noise - 0.125)
    return xr.DataArray(values, {"samples": TIMES}, ["trial", "seed", "samples"])


def pairs(rng, count, ratio):
    """Two methods with the means 9 and 6, which share most of their noise."""
    common, first, second = rng.chisquare(3, (3, TRIALS, count))
    return compare(trials(2 * common + first), trials(1.5 * common + 0.5 * second), ratio)


SIMULATIONS = {
    "normal mean": (lambda rng, n: mean_interval(trials(rng.normal(0, 1, (TRIALS, n)))), 0),
    "skewed mean": (lambda rng, n: mean_interval(trials(rng.chisquare(2, (TRIALS, n)))), 2),
    "difference": (lambda rng, n: pairs(rng, n, ratio=False), 3),
    "ratio": (lambda rng, n: pairs(rng, n, ratio=True), 1.5),
    "slope": (lambda rng, n: fit_rate(curves(rng, n)), -0.5),
}


@pytest.mark.parametrize("count", [8, 32])
@pytest.mark.parametrize("name", SIMULATIONS)
def test_95_percent_intervals_cover_about_95_percent_of_the_time(name, count):
    simulate, truth = SIMULATIONS[name]
    found = simulate(np.random.default_rng(count), count)
    coverage = float(((found.low <= truth) & (truth <= found.high)).mean())
    print(f"{name}, {count} seeds: {coverage:.1%}")
    assert 0.925 <= coverage <= 0.98  # the simulation's own standard error is 0.007


def test_the_interval_of_samples_to_reach_covers_too():
    values = curves(np.random.default_rng(0), 32).isel(trial=slice(400), samples=[1, 3, 5])
    found = samples_to_reach(values, 3 / 1000**0.5)
    coverage = float(((found.low <= 1000) & (found.high >= 1000)).mean())
    print(f"samples to reach, 32 seeds: {coverage:.1%}")
    assert 0.92 <= coverage <= 0.985


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 8])
@pytest.mark.parametrize("mean", [0, -0.5, 1])
def test_few_normal_seeds_cover_95_percent_whatever_their_signs(count, mean):
    found = mean_interval(trials(np.random.default_rng(count).normal(mean, 1, (20_000, count))))
    coverage = float(((found.low <= mean) & (mean <= found.high)).mean())
    assert 0.945 <= coverage <= 0.965  # the simulation's own standard error is 0.0015


def test_another_level_covers_as_often_as_it_says():
    found = mean_interval(trials(np.random.default_rng(0).normal(0, 1, (TRIALS, 32))), level=0.5)
    assert float(((found.low <= 0) & (found.high >= 0)).mean()) == pytest.approx(0.5, abs=0.05)


def test_few_seeds_get_students_interval():
    values = [-1.0, 0.5, 2.0, 4.0]
    found, expected = mean_interval(seeds(values)), scipy.stats.ttest_1samp(values, 0)
    np.testing.assert_allclose([found.low, found.high], expected.confidence_interval())


def test_the_long_side_agrees_with_the_simulated_law_of_students_statistic():
    rng = np.random.default_rng(1)
    values = scipy.stats.gamma.ppf((np.arange(200) + 0.5) / 200, 2) - 1
    drawn = rng.choice(values, (20_000, 200))
    pivots = (drawn.mean(1) - values.mean()) / scipy.stats.sem(drawn, axis=1)
    student, above = scipy.stats.t.ppf(0.975, 199), -np.quantile(pivots, 0.025)
    found, error = mean_interval(seeds(values)), scipy.stats.sem(values)
    assert above > 1.05 * student
    assert float(found.estimate - found.low) == pytest.approx(student * error)
    assert float(found.high - found.estimate) == pytest.approx(above * error, rel=0.025)


@pytest.mark.parametrize("worse", [1, 2])
def test_two_wells_get_the_upper_end_of_an_exact_binomial_interval(worse):
    values = np.where(np.arange(16) < worse, -0.7, -1.305) + np.linspace(0, 1e-6, 16)
    share = scipy.stats.binomtest(worse, 16).proportion_ci().high
    found = mean_interval(seeds(values))
    assert float(found.low) == pytest.approx(-1.34, abs=0.01)
    assert float(found.high) == pytest.approx(-1.305 + 0.605 * share, abs=0.01)


def lumpy(rng, count):
    """Up to three tight clusters of any size, at any distance from each other and from 0."""
    centres = 10 ** rng.uniform(-9, 3, (TRIALS, 3)) * (rng.random((TRIALS, 3)) < 0.9)
    member = np.minimum(rng.geometric(rng.uniform(0.3, 0.97, (TRIALS, 1)), (TRIALS, count)), 3)
    spread = 10 ** rng.uniform(-12, -1, (TRIALS, 1)) * rng.standard_normal((TRIALS, count))
    return trials(np.take_along_axis(centres, member - 1, 1) * np.exp(spread))


@pytest.mark.parametrize(("count", "ranges"), [(4, 2), (5, 1.2), (8, 0.6), (16, 0.35), (64, 0.15)])
def test_no_end_strays_far_from_the_values(count, ranges):
    rng = np.random.default_rng(count)
    a, b = lumpy(rng, count), lumpy(rng, count)
    for values, found in [(a, mean_interval(a)), (-a, mean_interval(-a)), (a - b, compare(a, b))]:
        reach = np.maximum(found.high - found.estimate, found.estimate - found.low)
        assert (reach <= ranges * (values.max("seed") - values.min("seed"))).all()


@pytest.mark.parametrize("count", [5, 8, 16])
def test_a_slope_stays_near_those_of_its_runs_when_they_fall_into_clusters(count):
    rng = np.random.default_rng(count)
    slopes = -0.5 * trials(rng.random((TRIALS, count)) < 0.85)
    found = fit_rate(
        lumpy(rng, count).clip(1e-12) * xr.DataArray(TIMES, {"samples": TIMES}) ** slopes
    )
    assert (found.low > -0.5 - 3).all() and (found.high < 3).all()


def test_a_slope_that_rests_on_one_seed_is_not_trusted():
    stuck = np.vstack([np.ones(7), np.tile(1e-3 * TIMES**-0.5, (15, 1))])
    found = fit_rate(xr.DataArray(stuck, {"seed": range(16), "samples": TIMES}))
    assert found.low < -0.5 < found.estimate < found.high < 2
    found = fit_rate(xr.DataArray(stuck.round(), {"seed": range(16), "samples": TIMES}))
    assert (found.low, found.estimate, found.high) == (-np.inf, pytest.approx(0), np.inf)


@pytest.mark.parametrize("count", [2, 4, 8, 32])
def test_a_ratio_excludes_1_exactly_when_the_difference_excludes_0(count):
    rng = np.random.default_rng(count)
    smooth = rng.lognormal([[[0.7]], [[0]]], 1, (2, TRIALS, count))
    for a, b in [(lumpy(rng, count), lumpy(rng, count)), map(trials, smooth)]:
        difference, ratio = compare(a, b), compare(a, b, ratio=True)
        known = ratio.estimate.notnull()
        assert 0 < (difference.low > 0).mean() < 1
        assert ((ratio.low > 1) == (difference.low > 0))[known].all()
        assert ((ratio.high < 1) == (difference.high < 0))[known].all()
        assert ((ratio.low <= ratio.estimate) & (ratio.estimate <= ratio.high))[known].all()


def test_a_ratio_of_few_seeds_has_the_ends_of_fiellers_quadratic():
    a, b = np.array([5.0, 7.5, 6.0, 9.0]), np.array([2.0, 3.5, 3.0, 3.2])
    form = np.outer([a.mean(), b.mean()], [a.mean(), b.mean()])
    form -= scipy.stats.t.ppf(0.975, 3) ** 2 * np.cov(a, b) / 4
    found = compare(seeds(a), seeds(b), ratio=True)
    expected = np.sort(np.roots([form[1, 1], -2 * form[0, 1], form[0, 0]]))
    np.testing.assert_allclose([found.low, found.high], expected)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize("shift", [0, -3])
def test_intervals_scale_with_the_values(scale, shift):
    values = seeds([1, 2, 3, 5, 8, 13]) + shift
    scaled, plain = mean_interval(values * scale), mean_interval(values)
    for name in ("estimate", "low", "high"):
        assert float(scaled[name]) / scale == pytest.approx(float(plain[name]))


def test_eight_positive_seeds_get_a_positive_interval():
    assert mean_interval(seeds([1e-3] * 6 + [2e-3, 1.0])).low > 0


def test_one_dominant_seed_bounds_the_mean_but_no_ratio_to_it():
    values = seeds([*np.linspace(1e-9, 2e-9, 15), 1])
    found, ratio = mean_interval(values), compare(seeds(np.ones(16)), values, ratio=True)
    assert 0 < found.low < found.estimate < found.high < 1
    assert 1 < ratio.low < ratio.estimate < ratio.high == np.inf


@pytest.mark.parametrize("value", [0.0, 0.1, -7.0])
def test_equal_seeds_give_a_point(value):
    found = mean_interval(seeds([value] * 6))
    assert float(found.low) == float(found.high) == pytest.approx(value)


def test_one_seed_gives_no_interval():
    found = mean_interval(seeds([2]))
    assert found.estimate == 2
    assert np.isnan([found.low, found.high]).all()


@pytest.mark.parametrize("broken", [np.inf, -np.inf])
def test_a_diverged_seed_shows_in_its_own_cell_only(broken):
    found = mean_interval(trials([[1, 2, 3], [1, broken, 3]]))
    assert found.estimate.values.tolist() == [2, broken]
    assert found.low[1] == found.high[1] == broken
    assert found.diverged.values.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((seeds([1, 2]), 95), "level must be below 1"),
        ((seeds([1, 2]), 0), "level must be greater than 0"),
        ((seeds([]),), "entries along 'seed'"),
        ((xr.DataArray([1.0], dims="x"),), "entries along 'seed'"),
        (([1.0, 2.0],), "must be a DataArray"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mean_interval(*arguments)
