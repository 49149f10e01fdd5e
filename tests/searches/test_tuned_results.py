"""A tuned result is reported for what its constants were chosen for, and is not tuned again."""

import json

import numpy as np
import pytest
import xarray as xr

from depjax import plots
from depjax.analysis import report, tune

SAMPLES = np.array([10, 100, 1000])


def swept(**own):
    """Two methods, of which "often" sends ten times the messages of "rare"."""
    own = {"c": [0.1, 1.0, 10.0]} | own
    coords = {"seed": np.arange(8), "m": [1, 4], **own, "samples": SAMPLES}
    grid = xr.Dataset(coords=coords)
    ones = xr.DataArray(np.ones([len(x) for x in coords.values()]), coords)
    gap = ones * (1 + grid.seed / 10) * (1 + np.log(grid.c) ** 2) / grid.samples
    nodes = {}
    for label, rate in {"rare": 1, "often": 10}.items():
        costs = {"messages": rate * ones * grid.samples, "updates": ones * grid.samples}
        variables = {k: x.assign_attrs(cost=1) for k, x in costs.items()}
        attrs = {"label": label, "method_axes": json.dumps(list(own))}
        nodes[label] = xr.Dataset({"gap": gap / rate, "f": 2 * gap} | variables, attrs=attrs)
    return xr.DataTree.from_dict(nodes)


@pytest.fixture(scope="module")
def tuned():
    return tune(swept(), "gap")


def has_score(table):
    method, gap = table.columns.index("method"), table.columns.index("gap")
    return {row[method]: bool(np.isfinite(row[gap].estimate)) for row in table.rows}


@pytest.mark.parametrize(
    ("wish", "cause"),
    [
        ({"criterion": "f"}, "to choose by f, search again"),
        ({"tuning_seeds": 2}, "to choose on 2 seeds"),
        ({"maximize": True}, "to choose for the highest gap"),
    ],
)
def test_another_way_to_choose_is_refused(tuned, wish, cause):
    with pytest.raises(ValueError, match=f"already tuned by gap on 4 other seeds.*{cause}"):
        report(tuned, **wish)


def test_the_same_choice_and_another_measure_are_reported(tuned):
    tables = report(tuned, "f", criterion="gap", tuning_seeds=4, tables="scores")
    assert "Constants tuned by gap on 4 other seeds." in tables["scores"].notes


def test_tune_takes_only_the_axes_that_are_left(tuned):
    for criterion in ("gap", "f"):
        with pytest.raises(ValueError, match="already tuned"):
            tune(tuned, criterion)
    half = tune(swept(rule=["a", "b"]), "gap", over="c")
    with pytest.raises(ValueError, match="chosen for 1,000 samples"):
        tune(half, "gap", samples=100)
    notes = report(half, "f", tables="scores")["scores"].notes
    assert "Constants tuned by gap on 6 other seeds." in notes


def test_only_a_method_that_was_tuned_for_the_budget_has_a_score(tuned):
    tables = report(tuned, x="messages")
    assert has_score(tables["scores"]) == {"rare": True, "often": False}
    assert "tuned by gap after 1,000 samples" in " ".join(tables["scores"].notes)
    assert {row[-1] for row in tables["differences"].rows} == {"baseline", "withheld"}
    for name in ("scores", "differences"):
        assert "'often' were chosen for 1,000 samples, and not" in " ".join(tables[name].notes)
    for name in ("rates", "samples"):
        assert "suit runs of 1,000 samples" in " ".join(tables[name].notes)
        assert "n/a" not in tables[name].render()


def test_an_equal_cost_or_a_sweep_loses_no_score(tuned):
    assert all(has_score(report(tuned, x="updates", tables="scores")["scores"]).values())
    tables = report(swept(), x="messages", tables=["scores", "rates"])
    assert all(has_score(tables["scores"]).values())
    assert "suit the budget" in " ".join(tables["rates"].notes)


@pytest.mark.parametrize("names_its_checkpoint", [True, False])
def test_runs_that_are_cut_short_have_no_score(tuned, names_its_checkpoint):
    tuned = tuned.copy()
    for node in [] if names_its_checkpoint else tuned.children.values():
        node.attrs = {k: x for k, x in node.attrs.items() if k != "tuning_samples"}
    tables = report(tuned, select={"samples": 100})
    assert not any(has_score(tables["scores"]).values())
    assert "suit runs of 1,000 samples" in " ".join(tables["rates"].notes)


def test_an_early_choice_and_mixed_criteria_are_stated(tuned):
    tables = report(tune(swept(), "gap", samples=100), tables=["scores", "rates"])
    assert all(has_score(tables["scores"]).values())
    assert "Constants tuned by gap after 100 samples on 4 other seeds." in tables["scores"].notes
    assert "suit runs of 100 samples" in " ".join(tables["rates"].notes)
    mixed = xr.DataTree.from_dict({"rare": tuned["rare"], "often": tune(swept(), "f")["often"]})
    notes = " ".join(report(mixed, tables="scores")["scores"].notes)
    assert "by gap on 4 other seeds for rare; tuned by f on 4 other seeds for often" in notes


@pytest.mark.slow
@pytest.mark.parametrize("budget", [{"x": "messages"}, {"select": {"samples": 100}}])
def test_the_curves_are_drawn_at_any_budget(tuned, budget):
    figure = plots.plot_result(tuned, **budget)
    curves = [line.get_ydata() for line in figure.axes[0].lines]
    assert len(curves) >= 2 and all(np.isfinite(y).all() for y in curves)
