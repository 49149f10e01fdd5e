"""The exponent of samples against ε, against NumPy and on curves whose exponent is known."""

import csv
import io

import numpy as np
import pytest
import scipy.stats
import xarray as xr
from synthetic import node, result_of, timed

from depjax import analysis, plots
from depjax.cli import main

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TIMES = np.geomspace(1, 1e5, 26)


def labelled(runs, dims=("seed", "samples"), direction="minimize"):
    return xr.DataArray(runs, {"samples": TIMES}, dims, "gap", {"direction": direction})


def noisy(p, seeds=4, spread=0.2):
    return TIMES ** (-1 / p) * np.random.default_rng(1).lognormal(0, spread, (seeds, len(TIMES)))


def by_hand(runs, largest, smallest):
    """The estimate and the jackknife's interval, which for four seeds has no term for skewness."""
    mean, n = runs.mean(0), len(runs)
    first, last = (np.flatnonzero(mean > eps)[-1] + 1 for eps in (largest, smallest))

    def slope(curve):
        return np.polyfit(np.log(TIMES[first : last + 1]), np.log(curve[first : last + 1]), 1)[0]

    without = [slope(np.delete(runs, i, axis=0).mean(0)) for i in range(n)]
    reach = scipy.stats.t.ppf(0.975, n - 1) * np.sqrt((n - 1) * np.var(without))
    return [*(-1 / (slope(mean) + np.array([0, -reach, reach]))), TIMES[first], TIMES[last]]


def test_each_cell_is_fitted_between_its_own_arrivals():
    runs = np.stack([noisy(2), 3 * noisy(3)])
    found = analysis.sample_exponent(labelled(runs, ["m", "seed", "samples"]), [0.1, 0.5, 0.2])
    for m in (0, 1):
        ours = [found[name][m] for name in ("estimate", "low", "high", "first", "last")]
        np.testing.assert_allclose(ours, by_hand(runs[m], 0.5, 0.1))
    assert found["first"][0] != found["first"][1]


def test_on_a_power_law_it_is_the_slope_of_the_samples_to_reach():
    values, eps = labelled(noisy(3, spread=0)), np.array([0.3, 0.1, 0.03])
    counts = analysis.samples_to_reach(values, eps).estimate
    slope = np.polyfit(np.log(1 / eps), np.log(counts), 1)[0]
    assert analysis.sample_exponent(values, eps).estimate == pytest.approx(slope) == 3


def test_a_window_gives_the_inverse_of_the_rate():
    values = labelled(noisy(4, seeds=9))
    rate = analysis.fit_rate(values, (90, 1e5))
    found = analysis.sample_exponent(values, window=(90, 1e5))
    for name in ("estimate", "low", "high"):
        assert found[name] == pytest.approx(-1 / float(rate[name]))
    assert found.first_eps == pytest.approx(values.values[:, 10].mean())


@pytest.mark.parametrize(("seeds", "p", "slow"), [(4, 2, 0), (8, 4, 0), (16, 3, 0.2)])
def test_the_interval_holds_a_known_exponent(seeds, p, slow):
    rng, trials = np.random.default_rng(seeds), 1000
    shape = (trials, seeds, len(TIMES))
    noise = 0.3 * rng.standard_normal(shape) + 0.08 * rng.standard_normal(shape).cumsum(-1)
    unbiased = np.exp(noise - (0.3**2 + 0.08**2 * np.arange(1, len(TIMES) + 1)) / 2)
    heights = np.where(rng.random((trials, seeds, 1)) < slow, 5, 1) / (1 + 4 * slow)
    values = labelled(TIMES ** (-1 / p) * heights * unbiased, ["trial", "seed", "samples"])
    found = analysis.sample_exponent(values, np.power([30, 5000], -1 / p))
    shown = found.dropna("trial", subset=["estimate"])
    assert shown.sizes["trial"] > 0.97 * trials
    assert 0.92 < ((shown.low <= p) & (p <= shown.high)).mean() < 0.975


def test_a_seed_that_never_reaches_the_tolerance_stays_in_the_mean():
    runs = noisy(2)
    runs[0] += 0.03
    found = analysis.sample_exponent(labelled(runs), [0.3, 0.02])
    assert found.censored == 1
    assert found.estimate == pytest.approx(by_hand(runs, 0.3, 0.02)[0])
    assert found.estimate > analysis.sample_exponent(labelled(runs[1:]), [0.3, 0.02]).estimate


@pytest.mark.parametrize(
    ("eps", "floor", "missing", "reason"),
    [
        ([0.3, 1e-4], 0, None, "does not reach ε = 0.0001"),
        ([5, 0.1], 0, None, "by the first checkpoint"),
        ([0.0901, 0.09], 0, None, "further apart"),
        ([0.3, 0.01], 0.002, None, "less than 10 times the floor"),
        ([0.3, 0.01], 0, 12, "no reading"),
        ([0.3, 0.01], 0, -1, "no reading"),
    ],
)
def test_what_the_runs_cannot_show_is_withheld(eps, floor, missing, reason):
    values = labelled(noisy(2, spread=0)).assign_coords(gap_floor=floor)
    if missing is not None:
        values[0, missing] = np.nan
    found = analysis.sample_exponent(values, eps)
    assert np.isnan([found.estimate, found.low, found.high]).all()
    assert reason in found.attrs["withheld"] and "Elsewhere" not in found.attrs["withheld"]


def test_what_lies_outside_the_fit_does_not_withhold_it():
    values = labelled(noisy(2, spread=0)).assign_coords(gap_floor=0.002)
    values[0, 1] = np.nan
    assert analysis.sample_exponent(values, [0.3, 0.05]).estimate == pytest.approx(2)


def test_divergence_and_a_mean_that_does_not_fall_are_infinite():
    runs = noisy(2)
    runs[0, -2:] = np.inf
    found = analysis.sample_exponent(labelled(runs), [0.3, 0.1])
    assert (found.estimate, found.diverged) == (np.inf, 1) and "withheld" not in found.attrs
    assert analysis.sample_exponent(labelled(noisy(-8))).estimate == np.inf
    flat = analysis.sample_exponent(labelled(noisy(40, spread=0.5)))
    assert flat.high == np.inf and flat.low > 0


def test_a_reward_is_measured_from_its_optimum():
    expected = analysis.sample_exponent(labelled(noisy(2)), [0.3, 0.02]).estimate
    reward = labelled(1 - noisy(2), direction="maximize")
    for values, optimum in [(reward, 1), (labelled(noisy(2) - 7), -7)]:
        found = analysis.sample_exponent(values, [0.3, 0.02], optimum=optimum)
        assert found.estimate == pytest.approx(float(expected))
    with pytest.raises(ValueError, match="--optimum"):
        analysis.sample_exponent(reward, [0.9, 0.99])
    with pytest.raises(ValueError, match="drive 'gap' upwards"):
        analysis.sample_exponent(labelled(1 - noisy(2, 8, 0.01)).drop_attrs(), optimum=1)
    assert "not positive" in analysis.sample_exponent(labelled(noisy(2) - 7)).attrs["withheld"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 0.1}, "two different tolerances"),
        ({"eps": [0.1, 0]}, "greater than 0"),
        ({"eps": [0.1, 0.2], "window": (1, 10)}, "either eps or window"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        analysis.sample_exponent(labelled(noisy(2)), **options)


def test_the_command_writes_the_exponent_between_two_tolerances(tmp_path, capsys):
    stalls = node(noise=0)
    stalls["gap"] += 0.1
    result = result_of({"psgd": node(noise=0), "stalls": stalls})
    result.to_netcdf(path := tmp_path / "r.nc", engine="h5netcdf")
    flags = ["--table", "exponent", "--eps", "0.5", "--eps", "0.02", "--format", "csv"]
    assert main(["report", str(path), *flags]) == 0
    first, second = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert float(first["exponent"]) == pytest.approx(2)
    assert (first["first checkpoint"], first["last checkpoint"]) == ("10", "10000")
    assert (second["exponent"], second["censored"]) == ("nan", "8")


def test_the_table_counts_the_cost_that_is_asked_for():
    data = timed(node(noise=0), gradients=lambda data: data["samples"] ** 0.5)
    tables = analysis.report(result_of({"psgd": data}), x="gradients", tables=["exponent"])
    assert tables["exponent"].rows[0][1].estimate == pytest.approx(3)


def test_an_optimum_turns_every_table_and_figure_to_the_gap():
    data = node(noise=0)
    data["gap"] = (2 - data["gap"]).assign_attrs(direction="maximize")
    result = result_of({"psgd": data})
    names = ["scores", "rates", "samples", "exponent"]
    tables = analysis.report(result, optimum=2, eps=[0.5, 0.02], tables=names)
    found = [tables[name].rows[0][1].estimate for name in names]
    np.testing.assert_allclose(found, [0.01, -0.5, 4, 2])
    assert "shortfall of gap from 2" in tables["exponent"].caption
    (ax,) = plots.plot_result(result, optimum=2).axes
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(0.01)
    with pytest.raises(ValueError, match="--optimum"):
        analysis.report(result, tables=["exponent"])
