import csv
import io

import numpy as np
import pytest
import xarray as xr
from synthetic import STEPS, bowl, diverge, node, odd_results, result_of, timed

from depjax import plots
from depjax.analysis import by_method, report, tune
from depjax.cli import main

pytestmark = pytest.mark.filterwarnings("error")
ODD = odd_results()
RECORDS = {"engine": "e", "seed": 0, "problem": "a", "stream": "b", "measures": {"gap": "c"}}


def column(table, name):
    cells = [row[table.columns.index(name)] for row in table.rows]
    return [getattr(cell, "estimate", cell) for cell in cells]


def rivals(**options):
    """Each sample does twice as much for "slow", and takes it nine times as long."""
    options = {"seeds": 16, "noise": 0, "own": {"c": STEPS}} | options
    fast, slow = node(bowl(0.1), **options), node(bowl(0.1, 0.5), **options)
    return {"fast": timed(fast), "slow": timed(slow, seconds=9e-3, messages=2)}


def test_the_cost_decides_which_method_is_ahead():
    result = result_of(rivals())
    assert column(report(result)["differences"], "verdict") == ["baseline", "lower"]
    scores, differences, rates, cost = report(result, x="seconds", eps=[0.02, 1e-3]).values()
    assert "after 10 seconds" in scores.caption
    assert column(scores, "gap") == pytest.approx([10_000**-0.5, 0.5 * (10 / 9e-3) ** -0.5])
    assert column(differences, "ratio")[1] == pytest.approx(1.5)
    assert column(differences, "verdict") == ["baseline", "higher"]
    assert column(rates, "slope") == pytest.approx([-0.5, -0.5])
    assert column(cost, "seconds to 0.02") == pytest.approx([2500 * 1e-3, 625 * 9e-3])
    assert [row[-2].format() for row in cost.rows] == ["> 10", "> 90"]


def test_costs_are_not_measures_unless_the_sweep_was_not_timed():
    data = timed(node())[["seconds", "gap", "updates"]]
    assert report(result_of({"a": data}))["scores"].columns == ["method", "gap", "diverged"]
    data["seconds"].attrs.clear()
    assert report(result_of({"a": data}))["scores"].columns[1] == "seconds"


def test_constants_are_tuned_at_the_budget_and_keep_their_costs():
    data = node(
        lambda x: bowl(8)(x.rename(n="c")).rename(c="n"), seeds=16, own={"n": [1, 2, 8, 16]}
    )
    data = timed(data, gradients=lambda x: x["n"] ** 0.7)
    result = result_of({"a": data})
    assert column(report(result)["scores"], "constants") == ["n = 8"]
    assert column(report(result, x="gradients")["scores"], "constants") == ["n = 2"]
    kept = by_method(tune(result, "gap"))["a"]["gradients"]
    xr.testing.assert_identical(kept, data["gradients"].sel(n=8, seed=slice(8, None)))


def test_each_setting_has_its_own_budget_and_a_smaller_one_can_be_chosen():
    methods = rivals(shared={"m": [1, 4]})
    methods["fast"] = timed(methods["fast"], seconds=lambda x: x["m"] ** 2 * 1e-3)
    scores = report(result_of(methods), x="seconds")["scores"]
    assert column(scores, "seconds") == pytest.approx([10, 10, 90, 90])
    samples = np.array([10 / 1e-3, 10 / 9e-3, 90 / 16e-3, 90 / 9e-3])
    assert column(scores, "gap") == pytest.approx([1, 0.5, 1, 0.5] / np.sqrt(samples))
    scores = report(result_of(methods), x="seconds", select={"seconds": "0.9", "m": 1})["scores"]
    assert column(scores, "gap") == pytest.approx([1 / 30, 0.05])


def test_reading_between_checkpoints_favours_no_method():
    data = node(seeds=4000, noise=1.0)
    result = result_of({"on": timed(data), "between": timed(data, seconds=10**-2.5)})
    expected = np.sqrt(data["gap"].mean("seed")[-2:].prod())
    assert column(report(result, x="seconds")["scores"], "gap")[1] == pytest.approx(float(expected))


def test_negative_values_and_a_count_that_stands_still_are_read_on_a_line():
    data = node(samples=[1, 10, 100, 1000], noise=0)
    data["gap"][:] = [5, 4, -2, -3]
    stepped = timed(data, updates=xr.DataArray([0, 0, 0.3, 0.3], dims="samples"))
    result = result_of({"a": timed(data, updates=0.01), "b": stepped})
    assert column(report(result, x="updates")["scores"], "gap") == pytest.approx([-3, 2])


def test_only_divergence_within_the_budget_counts():
    late = diverge(timed(node(), seconds=1e-2), after=10_000, seed=[0, 1])
    early = diverge(timed(node(), seconds=1e-2), after=10)
    early["seconds"].loc[{"samples": slice(10, None)}] = np.inf
    result = result_of({"a": timed(node()), "late": late, "early": early})
    scores = report(result, x="seconds")["scores"]
    assert column(scores, "diverged") == [0, 0, 8]
    assert np.isfinite(column(scores, "gap")).tolist() == [True, True, False]


def test_a_cheap_method_may_run_for_longer_in_a_result_of_its_own():
    short = result_of({"slow": rivals(samples=[1, 30, 1000])["slow"]}, fingerprints=RECORDS)
    results = [result_of({"fast": rivals()["fast"]}, fingerprints=RECORDS), short]
    scores = report(results, x="seconds")["scores"]
    assert column(scores, "gap") == pytest.approx([9000**-0.5, 0.5 * 1000**-0.5])
    short.attrs["device"] = "1 × gpu"
    with pytest.raises(ValueError, match="different devices"):
        report(results, x="seconds")


def test_curves_run_against_the_mean_cost_and_other_panels_are_at_the_budget():
    methods = rivals()
    methods["slow"]["seconds"] *= xr.DataArray(np.tile([0.5, 1.5], 8), dims="seed")
    convergence, sensitivity = plots.plot_result(result_of(methods), x="seconds").axes
    alone = plots.plot_convergence(
        tune(result_of(methods), "gap"), plots.subplots()[1], x="seconds"
    )
    for ax in (convergence, alone):
        assert ax.get_xlabel() == "seconds"
        np.testing.assert_allclose(ax.lines[1].get_xdata(), 9e-3 * methods["slow"]["samples"])
    assert sensitivity.get_title("left") == "after 10 seconds"
    np.testing.assert_allclose(sensitivity.lines[1].get_ydata(), [0.03, 0.015, 0.03])


@pytest.mark.parametrize("name", ODD)
@pytest.mark.slow
def test_a_cost_equal_to_the_samples_changes_no_number(name, recwarn):
    plain = ODD[name]
    result = result_of({label: timed(data) for label, data in by_method(plain).items()})
    expected, found = report(plain), report(result, x="gradients")
    assert column(found["scores"], "gap") == column(expected["scores"], "gap")
    for key in expected.keys() - {"scores"}:
        text = found[key].render("csv").replace("gradients to", "samples to")
        assert text == expected[key].render("csv")
    assert len(plots.plot_result(result, x="gradients").axes) > 0


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        ({"a": node()}, {"x": "seconds"}, "'a' was not timed.*timed = true"),
        ({"a": node().assign(seconds=node()["gap"])}, {"x": "seconds"}, "is a measure there"),
        (rivals(), {"x": "second"}, "did you mean 'seconds'"),
        (rivals(), {"x": "messages"}, "'fast' does not count 'messages'"),
        (rivals(), {"measure": "seconds"}, "is a cost and not a measure"),
        (rivals(), {"x": "seconds", "select": {"seconds": 11}}, "at most 10"),
        (rivals(), {"x": "seconds", "select": {"seconds": "long"}}, "must be a number"),
        (rivals(samples=[100]), {"x": "seconds"}, "'slow' has spent 0.9 seconds.*budget of 0.1"),
        ({"a": timed(node(own={"c": STEPS}), updates=0)}, {"x": "updates"}, "spend no updates"),
    ],
)
@pytest.mark.parametrize("show", [report, plots.plot_result])
def test_mistakes_are_named(show, methods, options, message):
    with pytest.raises(ValueError, match=message):
        show(result_of(methods), **options)


def test_the_commands_take_the_cost(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    result_of(rivals()).to_netcdf("r.nc", engine="h5netcdf")
    assert main(["report", "r.nc", "--x", "seconds", "--format", "csv"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert (float(rows[1]["seconds"]), float(rows[1]["ratio"])) == pytest.approx((10, 1.5))
    assert main(["plot", "r.nc", "--x", "updates", "--kind", "convergence", "--out", "r.svg"]) == 0
    assert "<!-- updates -->" in (tmp_path / "r.svg").read_text("utf-8")
