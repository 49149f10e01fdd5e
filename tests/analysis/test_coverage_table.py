"""The table of the intervals' coverage and width, against NumPy and SciPy."""

import csv
import io

import jax
import numpy as np
import pytest
import scipy.stats
import xarray as xr
from synthetic import node, result_of, timed

import depjax as dj
from depjax import analysis, plots
from depjax.cli import main

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SEEDS, SOLUTION = 40, np.array([1.0, -2.0, 0.5])


def intervals(**options):
    """One method whose first checkpoint has no interval yet."""
    data, rng = node(seeds=SEEDS, samples=[1, 100, 1000], **options), np.random.default_rng(0)
    shape = (*data["gap"].shape, 3)
    runs = np.stack([SOLUTION + rng.normal(size=shape), rng.uniform(0.5, 2.5, shape)], axis=-2)
    runs[..., 0, 1, :] = np.finfo(np.float32).max
    data["ci"] = xr.DataArray(runs, dims=[*data["gap"].dims, "ci_0", "ci_1"], attrs={"level": 0.9})
    return data


def rows_of(result, **options):
    table = analysis.report(result, **options)["coverage"]
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows], table


def hits_of(data, index, solution=SOLUTION):
    estimates, halves = np.moveaxis(data["ci"].values[:, index], -2, 0)
    return abs(estimates - solution) <= halves, 2 * halves


def test_an_entry_has_the_binomial_interval_and_the_mean_full_width():
    data = intervals()
    options = {"solution": SOLUTION, "checkpoints": [100, 1000], "entries": [2, 0], "level": 0.9}
    rows, _ = rows_of(result_of({"sgd": data}), **options)
    assert [(row["samples"], row["entry"]) for row in rows] == [
        (100, 2),
        (100, 0),
        (1000, 2),
        (1000, 0),
    ]
    for row in rows:
        hits, widths = (x[:, row["entry"]] for x in hits_of(data, 1 + (row["samples"] == 1000)))
        ends = scipy.stats.binomtest(hits.sum(), SEEDS).proportion_ci(0.9)
        share = row["coverage"]
        np.testing.assert_allclose([share.estimate, share.low, share.high], [hits.mean(), *ends])
        assert row["mean width"].estimate == pytest.approx(widths.mean())


def test_by_default_a_row_is_the_mean_over_entries_at_the_last_checkpoint():
    data = intervals()
    (row,), _ = rows_of(result_of({"sgd": data}), solution=SOLUTION)
    hits, widths = hits_of(data, -1)
    found = [row["coverage"].estimate, row["lowest entry"], row["mean width"].estimate]
    np.testing.assert_allclose(found, [hits.mean(), hits.mean(0).min(), widths.mean()])


@pytest.mark.parametrize("correlation", [0, 0.7, 1])
def test_the_interval_of_the_mean_coverage_holds_however_the_entries_move_together(correlation):
    rng, shape = np.random.default_rng(1), (2000, 50, 4)
    common = rng.standard_normal((*shape[:2], 1))
    errors = correlation**0.5 * common + (1 - correlation) ** 0.5 * rng.standard_normal(shape)
    runs = np.stack([errors, np.full(shape, scipy.stats.norm.ppf(0.95))], axis=-2)
    values = xr.DataArray(runs, dims=["trial", "seed", "ci_0", "ci_1"], name="ci")
    found = analysis.coverage(values, np.zeros(4), pooled=True)
    assert ((found.low <= 0.9) & (found.high >= 0.9)).mean() >= 0.95


def test_early_diverged_and_withheld_runs_stay_visible():
    diverged, missing = intervals(), intervals()
    diverged["ci"][0, -1] = np.inf
    missing["ci"][0, -1] = np.nan
    missing["ci"].attrs["withheld"] = "no certificate"
    result = result_of({"a": diverged, "b": missing})
    (early, failed, _, withheld), table = rows_of(result, solution=SOLUTION, checkpoints=[1, 1000])
    assert (early["coverage"].format(), early["mean width"]) == ("n/a", None)
    hits, _ = hits_of(intervals(), -1)
    assert failed["coverage"].estimate == pytest.approx(hits[1:].sum() / hits.size)
    assert (failed["mean width"].format(), failed["diverged"]) == ("∞", 1)
    assert (withheld["coverage"].format(), withheld["mean width"].format()) == ("n/a", "n/a")
    assert "too few iterates" in str(table) and "no certificate" in " ".join(table.notes)


def test_a_solution_may_differ_between_settings():
    data = intervals(shared={"m": [1, 4]})
    solution = xr.DataArray([SOLUTION, SOLUTION + 1], {"m": [1, 4]}, ["m", "ci_1"])
    (row,), _ = rows_of(result_of({"sgd": data}), solution=solution, select={"m": 4})
    hits, _ = hits_of(data.sel(m=4), -1, SOLUTION + 1)
    assert row["coverage"].estimate == pytest.approx(hits.mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tables": ["coverage"]}, "--predict, or the numbers with --solution"),
        ({"solution": [1, 2]}, "shape of the measure's entries"),
        ({"solution": SOLUTION, "entries": [3]}, "at most 2"),
        ({"solution": SOLUTION, "checkpoints": [50]}, "has no value 50"),
        ({"solution": SOLUTION, "measure": "gap"}, "no interval"),
        ({"solution": SOLUTION, "x": "seconds"}, "not at a budget of seconds"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        analysis.report(result_of({"sgd": timed(intervals())}), **options)


def test_the_figure_and_the_command_show_the_numbers_of_the_table(tmp_path, capsys):
    result = result_of({"sgd": intervals()})
    (row,), _ = rows_of(result, solution=SOLUTION)
    curve, level = plots.plot_result(result, solution=SOLUTION).axes[0].lines
    assert (curve.get_ydata()[-1], level.get_ydata()[0]) == (row["coverage"].estimate, 0.9)
    result.to_netcdf(path := tmp_path / "r.nc", engine="h5netcdf")
    assert main(["report", str(path), "--solution", "1,-2,0.5", "--format", "csv"]) == 0
    (saved,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert float(saved["coverage low"]) == row["coverage"].low


def square(w, x):
    return (w - x) ** 2 / 2


def averaged_sweep(stream, samples):
    sgd = dj.Gradient(dj.sgd, learning_rate=dj.optim.InversePower(1.0, 0.6))
    setup = dj.Problem(square, init=0.0), stream, {"ci": dj.theory.RandomScaling()}
    methods = {"sgd": dj.methods.Averaged(sgd)}
    sizes = {"seeds": 64, "samples": samples, "checkpoints": [200, samples]}
    return dj.sweep(*setup[:2], methods, setup[2], **sizes), setup


@pytest.mark.slow
def test_each_setting_of_a_sweep_is_judged_against_its_own_solution():
    values = dj.Axis("data", {"low": np.array([0.0, 2.0]), "high": np.array([4.0, 8.0])})
    result, setup = averaged_sweep(dj.IID(values), 2000)
    rows, _ = rows_of(result, predict=setup)
    for row, mean in zip(rows, [1, 6], strict=True):
        hits, _ = hits_of(result["sgd"].sel(data=row["data"]), -1, mean)
        assert row["coverage"].estimate == hits.mean() > 0.8
    with pytest.raises(ValueError, match="the stream differs"):
        rows_of(result, predict=(setup[0], dj.IID([0.0, 3.0]), setup[2]))


class Coin(dj.base.Stream):
    """A stream that states no law, so that its θ* can only be estimated."""

    def init(self, key):
        return 0.0

    def step(self, key, state, params):
        return jax.random.bernoulli(key).astype(float), state


@pytest.mark.slow
def test_an_estimated_solution_judges_only_intervals_much_wider_than_its_error():
    result, setup = averaged_sweep(Coin(), 200_000)
    (early, late), table = rows_of(result, predict=setup, checkpoints=[200, 200_000])
    assert early["coverage"].estimate > 0.7 and np.isnan(late["coverage"].estimate)
    assert "θ* is estimated" in " ".join(table.notes)
