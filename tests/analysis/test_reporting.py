import tracemalloc

import numpy as np
import pytest
import scipy.stats
from synthetic import STEPS, bowl, diverge, node, result_of, timed, two_methods

from depjax import plots
from depjax.analysis import report
from depjax.base.checks import DepjaxWarning

pytestmark = pytest.mark.filterwarnings("error")


def column(table, name):
    return [row[table.columns.index(name)] for row in table.rows]


def estimates(table, name):
    return [cell.estimate for cell in column(table, name)]


def test_the_whole_protocol_on_known_curves():
    tables = report(two_methods(seeds=16, noise=0), eps=0.02)
    scores, differences, rates, samples = tables.values()
    assert "8 held-out seeds after 10,000 samples, with 95% intervals" in scores.caption
    assert "Constants tuned by gap on 8 other seeds." in scores.notes
    assert column(scores, "constants") == ["c = 0.1", "c = 0.1"]
    assert estimates(scores, "gap") == pytest.approx([0.01, 0.005])
    assert column(differences, "verdict") == ["baseline", "lower"]
    assert column(differences, "ratio")[1].estimate == pytest.approx(0.5)
    assert "100 to 10,000 samples" in rates.caption
    assert estimates(rates, "slope") == pytest.approx([-0.5, -0.5])
    assert estimates(samples, "samples to 0.02") == pytest.approx([2500, 625])


def test_scores_come_from_the_held_out_seeds_at_each_setting():
    data = node(lambda x: x["m"] * bowl(0.1)(x), seeds=16, shared={"m": [1, 4]}, own={"c": STEPS})
    scores = report(result_of({"psgd": data}), tuning_seeds=6)["scores"]
    assert column(scores, "m") == [1, 4]
    expected = data["gap"].values[6:, :, 1, -1].mean(axis=0)
    assert estimates(scores, "gap") == pytest.approx(expected)


def test_without_tuning_every_constant_gets_a_row_and_every_seed_counts():
    tables = report(two_methods(), tuned=False)
    assert "Mean of 8 seeds" in tables["scores"].caption
    assert column(tables["scores"], "constants") == ["c = 0.01", "c = 0.1", "c = 1"] * 2
    assert "differences" not in tables


def test_the_verdict_follows_the_interval():
    unsure = node()
    unsure["gap"][::2] *= 1.1
    unsure["gap"][1::2] *= 0.9
    result = result_of({"worse": node(lambda _: 2), "unsure": unsure, "base": node()})
    verdicts = column(report(result, baseline="base")["differences"], "verdict")
    assert verdicts == ["higher", "not resolved", "baseline"]


def test_warnings_are_raised_and_travel_with_the_table():
    data = node(bowl(100), seeds=4, own={"c": STEPS}, relaxation_time=1250.0)
    with pytest.warns(DepjaxWarning) as caught:
        scores = report(result_of({"psgd": data}))["scores"]
    assert column(scores, "constants") == ["c = 1 †"]
    assert any("with 2 seeds" in note for note in scores.notes)
    for words in ["8 relaxation times", "grid's edge"]:
        assert sum(words in str(notice.message) for notice in caught) == 1
        assert sum(words in note for note in scores.notes) == 1


def test_a_diverged_run_shows_in_every_table():
    result = result_of({"psgd": node(), "mine": diverge(node(), after=1000, seed=[2, 5])})
    tables = report(result, eps=0.5)
    assert column(tables["scores"], "diverged") == [0, 2]
    assert estimates(tables["scores"], "gap")[1] == np.inf
    assert column(tables["differences"], "verdict")[1] == "2 diverged against 0"
    assert column(tables["rates"], "slope")[1].format() == "diverged"
    assert column(tables["samples"], "censored at 0.5") == [0, 2]


def test_a_shortened_run_counts_only_the_divergence_so_far():
    data = diverge(diverge(node(), after=10, seed=0), after=10_000, seed=[1, 2])
    for samples, count in [(1, 0), (100, 1), (10_000, 3)]:
        scores = report(result_of({"psgd": data}), select={"samples": samples})["scores"]
        assert column(scores, "diverged") == [count]


def test_a_tolerance_out_of_reach_is_shown_as_censored():
    table = report(result_of({"psgd": node()}), eps=[1e-6, 100])["samples"]
    assert column(table, "samples to 1e-06")[0].format() == "> 10,000"
    assert column(table, "censored at 1e-06") == [8]
    assert column(table, "samples to 100") == ["≤ 1"]


def test_a_measure_to_maximize_gets_no_tolerance_unasked():
    data = node(lambda x: 1 / bowl(0.1)(x), seeds=16, own={"c": STEPS})
    tables = report(result_of({"psgd": data}), maximize=True)
    assert column(tables["scores"], "constants") == ["c = 0.1"]
    assert "samples" not in tables


def test_an_optimistic_measure_is_labelled_and_not_the_default():
    data = node()
    data = data.assign(best=(data["gap"] / 2).assign_attrs(optimistic=1))[["best", "gap"]]
    columns = report(result_of({"psgd": data}))["scores"].columns
    assert columns == ["method", "gap", "best (optimistic)", "diverged"]


def test_a_fast_stream_selected_from_a_grid_is_not_blamed_for_the_slow_one():
    data = node(shared={"relaxation_time": [1, 5000]}, relaxation_time=5000.0)
    scores = report(result_of({"psgd": data}), select={"relaxation_time": 1})["scores"]
    assert column(scores, "relaxation_time") == [1]
    assert not scores.notes


def test_axes_may_have_the_names_that_users_give_them():
    data = node(shared={"scale": [1, 2], "tolerance": [0.1, 0.2]}, noise=0)
    tables = report(result_of({"psgd": data}), eps=[0.1, 0.2])
    assert estimates(tables["rates"], "slope") == pytest.approx([-0.5] * 4)
    assert estimates(tables["samples"], "samples to 0.2") == pytest.approx([25] * 4)


def test_a_printed_ratio_is_on_the_side_of_1_that_its_verdict_names():
    noise = np.random.default_rng(0).standard_normal((8, 1))
    shifts = 0.01 * (scipy.stats.t.ppf(0.975, 7) * scipy.stats.sem(noise)[0] - noise.mean())
    methods = {"base": node(noise=0, samples=[1])}
    for shift in shifts + np.linspace(-1e-3, 4e-3, 26):
        methods[f"{shift}"] = methods["base"].assign(
            gap=methods["base"]["gap"] + shift + noise / 100
        )
    table = report(result_of(methods))["differences"]
    lows = [float(cell.format().split("[")[1].split(",")[0]) for cell in column(table, "ratio")[1:]]
    verdicts = column(table, "verdict")[1:]
    assert set(verdicts) == {"higher", "not resolved"}
    assert [low > 1 for low in lows] == [verdict == "higher" for verdict in verdicts]


@pytest.mark.slow
def test_a_report_on_100_000_seeds_takes_a_few_times_the_memory_of_the_result():
    result = result_of({"a": node(seeds=100_000), "b": node(lambda _: 2, seeds=100_000)})
    tracemalloc.start()
    try:
        tables = report(result)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(tables) == 4
    assert peak < 5 * result.nbytes


@pytest.mark.parametrize("lost", sorted(node(relaxation_time=4.0).attrs.keys() - {"method_axes"}))
def test_a_fact_that_is_not_recorded_never_reads_as_a_check_that_passed(lost):
    data = node(relaxation_time=4.0)
    assert not report(result_of({"psgd": data}))["scores"].notes
    del data.attrs[lost]
    (note,) = report(result_of({"psgd": data}))["scores"].notes
    assert "could not be checked" in note
    assert plots.plot_result(result_of({"psgd": data})).get_supxlabel().split() == note.split()


def test_an_edge_among_names_and_a_verdict_on_one_seed_could_not_be_checked():
    data = node(seeds=16, own={"size": ["small", "large"]}, relaxation_time=4.0)
    assert "edge of their grid could not" in report(result_of({"a": data}))["scores"].notes[-1]
    table = report(result_of({"a": node(seeds=1), "b": node(seeds=1)}))["differences"]
    assert column(table, "verdict") == ["baseline", "could not be checked"]


def test_the_budget_is_checked_where_the_methods_are_compared():
    data = node(relaxation_time=50.0)
    result = result_of({"fast": timed(data), "slow": timed(data, seconds=0.05)})
    assert not report(result)["scores"].notes
    with pytest.warns(DepjaxWarning, match="100 samples span only 2 relaxation times"):
        report(result, x="seconds")
