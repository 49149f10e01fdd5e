"""Percentiles over a family of problems, against NumPy."""

import csv
import io

import numpy as np
import pytest
import xarray as xr
from synthetic import SAMPLES, STEPS, diverge, node, result_of, timed

from depjax import analysis, plots
from depjax.cli import main
from depjax.config import load_config
from depjax.problems import garnet

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*grid's edge")

SIZE = 11
RNG = np.random.default_rng(3)
# One instance is so hard that it would decide a mean over the instances.
HEIGHTS = xr.DataArray([*RNG.lognormal(0, 1, SIZE - 1), 1e4], dims="instance")
BEST = xr.DataArray([0.01, 0.01, *[0.1] * (SIZE - 3), 1.0], dims="instance")


def method(factor=1.0, **options):
    def score(data):
        return factor * HEIGHTS * (1 + np.log10(data["c"] / BEST) ** 2)

    return node(score, shared={"instance": np.arange(SIZE)}, own={"c": STEPS}, **options)


def family():
    return result_of({"psgd": method(), "mine": method(xr.where(HEIGHTS > 1, 0.5, 2))})


def rows_of(result, **options):
    table = analysis.report(result, family="instance", **options)["percentiles"]
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows], table


def numbers(row):
    return [row[name] for name in ("10%", "50%", "90%")]


def test_percentiles_are_numpys_of_the_means_over_seeds():
    runs = RNG.lognormal(0, 1, (5, 17, 3))
    values = xr.DataArray(runs, dims=["seed", "instance", "samples"])
    found = analysis.percentiles(values, "instance", [0, 12.5, 50, 99, 100])
    expected = np.percentile(runs.mean(0), [0, 12.5, 50, 99, 100], axis=0)
    for name in ("estimate", "low", "high"):
        np.testing.assert_allclose(found[name].transpose("percentile", ...), expected)
    without_seeds = analysis.percentiles(values.isel(seed=0), "instance", [50])
    np.testing.assert_allclose(without_seeds.estimate[0], np.median(runs[0], axis=0))


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_an_instance_with_one_diverged_run_is_the_worst(direction):
    runs = np.tile(np.arange(11.0), (2, 1))
    runs[0, 5] = np.inf
    values = xr.DataArray(runs, dims=["seed", "instance"], attrs={"direction": direction})
    found = analysis.percentiles(values, "instance", [5, 50, 95])
    expected = [0.5, 6, np.inf] if direction == "minimize" else [-np.inf, 4, 9.5]
    assert found.estimate.values.tolist() == expected
    assert (found.diverged, found.unknown) == (1, 0)


def test_a_missing_instance_leaves_the_range_that_any_value_for_it_would_give():
    means = np.array([np.nan, *RNG.normal(size=9)])
    values = xr.DataArray([means], dims=["seed", "instance"], attrs={"withheld": "no certificate"})
    found = analysis.percentiles(values, "instance", [50, 100])
    tried = [np.median([guess, *means[1:]]) for guess in np.linspace(-9, 9, 50)]
    np.testing.assert_allclose([found.low[0], found.high[0]], [min(tried), max(tried)])
    assert found.estimate.isnull().all() and found.attrs["withheld"] == "no certificate"
    texts = [analysis.format_estimate(found.isel(percentile=i)) for i in (0, 1)]
    assert " to " in texts[0] and texts[1] == f"> {np.nanmax(means):.3g}"


def test_an_instance_near_the_floor_withholds_only_the_percentiles_that_it_can_move():
    values = xr.DataArray([[0.02, 1, 2, 3, 4]], {"gap_floor": 0.01}, ["seed", "i"], name="gap")
    found = analysis.percentiles(values, "i", [0, 50])
    np.testing.assert_array_equal(found.estimate, [np.nan, 2])
    assert analysis.format_estimate(found.isel(percentile=0)) == "≤ 0.05"
    assert found.unknown == 1 and "floor" in found.attrs["withheld"]


def test_withheld_scores_are_not_counted_as_losses():
    tuned = analysis.tune(family(), "gap")
    assert rows_of(tuned)[0][1]["lower than psgd"] > 0
    rows, _ = rows_of(tuned, select={"samples": SAMPLES[3]})
    assert [(row["unknown"], row["lower than psgd"]) for row in rows] == [(SIZE, None)] * 2


@pytest.mark.parametrize("one_constant", [False, True])
def test_the_table_tunes_on_some_seeds_and_takes_percentiles_of_the_others(one_constant):
    result, scores = family(), {}
    for label, data in analysis.by_method(result).items():
        ends = data["gap"].values[..., -1]
        tuning, held_out = ends[:4].mean(0), ends[4:].mean(0)
        chosen = np.median(tuning, axis=0).argmin() if one_constant else tuning.argmin(1)
        scores[label] = held_out[np.arange(SIZE), chosen]
    rows, table = rows_of(result, one_constant=one_constant)
    for row in rows:
        np.testing.assert_allclose(numbers(row), np.percentile(scores[row["method"]], [10, 50, 90]))
    wins = np.sum(scores["mine"] < scores["psgd"])
    assert 0 < wins < SIZE and [row["lower than psgd"] for row in rows] == [None, wins]
    whom, text = (
        ("all instances", "c = 0.1") if one_constant else ("each instance", "c = 0.01 to 1 †")
    )
    assert rows[0][f"constants for {whom}"] == text and whom in table.caption


def test_one_constant_has_the_fewest_diverged_runs_even_if_an_instance_always_diverges():
    data = diverge(diverge(method(), instance=0), instance=4, c=0.1, seed=1)
    with pytest.warns(UserWarning, match="diverged on a tuning seed at every 'c'"):
        (row,), _ = rows_of(result_of({"psgd": data}), one_constant=True, percentiles=[50, 95])
    rivals = data["gap"].sel(c=[0.01, 1.0]).values[:4, ..., -1].mean(0)
    assert row["constants for all instances"].startswith(
        f"c = {[0.01, 1][np.median(rivals, axis=0).argmin()]}"
    )
    assert (row["95%"], row["95%"].text, row["diverged"]) == (np.inf, "diverged", 1)


def test_one_constant_follows_the_direction():
    data = method()
    data["gap"] = (-data["gap"]).assign_attrs(direction="maximize")
    assert analysis.tune(data, "gap", across="instance")["c"].item() == 0.1


def test_samples_to_a_tolerance_keep_the_instances_that_never_reach_it():
    heights = np.array([0.05, 1, 2, 3, 4, 5, 6, 7, 8, 50, 60])
    data = node(
        lambda _: xr.DataArray(heights, dims="instance"), noise=0, shared={"instance": range(11)}
    )
    rows, table = rows_of(result_of({"psgd": data}), eps=0.1, percentiles=[0, 25, 50, 90])
    costs = (heights / 0.1) ** 2
    np.testing.assert_allclose([rows[1]["25%"], rows[1]["50%"]], np.percentile(costs, [25, 50]))
    assert [rows[1][name].format() for name in ("0%", "90%")] == ["≤ 1", "> 10,000"]
    assert (rows[1]["of"], rows[1]["censored"]) == ("samples to 0.1", np.sum(costs > SAMPLES[-1]))
    assert "10,000" in table.render("latex")


def test_a_withheld_instance_is_counted_and_explained():
    data = method().sel(c=0.1, drop=True)
    data["gap"][0, 3, -1] = np.nan
    data["gap"].attrs["withheld"] = "no certificate"
    (row,), table = rows_of(result_of({"psgd": data}))
    assert row["unknown"] == 1 and " to " in row["50%"].format()
    assert "n/a: no certificate." in table.notes


def test_other_settings_and_other_costs_keep_their_meaning():
    shared = {"m": [1, 4], "instance": np.arange(SIZE)}
    data = node(lambda data: HEIGHTS * data["m"], shared=shared, noise=0)
    result = result_of({"fast": timed(data), "slow": timed(data, seconds=0.1)})
    rows, _ = rows_of(result, x="seconds", compare="m")
    expected = np.median(HEIGHTS) * np.array([0.01, 0.04, 0.1, 0.4])
    np.testing.assert_allclose([row["50%"] for row in rows], expected)
    assert [row["lower than m = 1"] for row in rows] == [None, 0, None, 0]
    assert plots.plot_result(result, family="instance", x="seconds").axes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "instanse"}, "did you mean 'instance'"),
        ({"family": "seed"}, "no shared axis 'seed'"),
        ({"family": "c"}, "is a constant of"),
        ({"family": "instance", "compare": "instance"}, "cannot be both"),
        ({"family": "instance", "percentiles": [50, 101]}, "at most 100"),
        ({"one_constant": True}, "--family"),
        ({"percentiles": [50]}, "--family"),
        ({"tables": ["percentiles"]}, "--family"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        analysis.report(family(), **options)


def test_a_result_tuned_for_each_instance_cannot_pass_for_one_constant():
    tuned = analysis.tune(family(), "gap")
    assert "constants for each instance" in rows_of(tuned)[1].columns
    with pytest.raises(ValueError, match="already tuned for each"):
        rows_of(tuned, one_constant=True)


def test_the_figure_draws_the_median_of_the_table():
    rows, _ = rows_of(family(), one_constant=True)
    figure = plots.plot_result(family(), family="instance", one_constant=True, kinds="convergence")
    ends = [line.get_ydata()[-1] for line in figure.axes[0].lines]
    np.testing.assert_allclose(ends, [row["50%"] for row in rows])
    assert "median of 11 instances, 10–90%" in figure.axes[0].texts[0].get_text()


def test_the_command_writes_the_table_as_csv(tmp_path, capsys):
    family().to_netcdf(path := tmp_path / "family.nc", engine="h5netcdf")
    flags = ["--family", "instance", "--one-constant", "--percentile", "25", "--format", "csv"]
    assert main(["report", str(path), *flags]) == 0
    saved = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    rows, _ = rows_of(family(), one_constant=True, percentiles=[25])
    assert [float(row["25%"]) for row in saved] == [row["25%"] for row in rows]
    assert main(["report", str(path), *flags, "--table", "percentiles", "--table", "scores"]) == 1
    assert "its own CSV" in capsys.readouterr().err


def test_a_config_turns_a_problems_seed_into_instances(tmp_path):
    (path := tmp_path / "family.toml").write_text(
        'seeds = 2\nsamples = 10\nmeasures.error.use = "Distance"\n'
        'problem = { use = "garnet", states = 5, dimension = 2, seed.arange = 3 }\n'
        'methods.td = { optimizer = "sgd", learning_rate = 0.1 }\n'
    )
    problem = load_config(path).problem
    assert (problem.name, problem.labels) == ("instance", (0, 1, 2))
    np.testing.assert_array_equal(
        problem.values[2].solution, garnet(5, dimension=2, seed=2).solution
    )
    assert load_config(path, ["problem.seed.arange=4"]).problem.labels == (0, 1, 2, 3)
