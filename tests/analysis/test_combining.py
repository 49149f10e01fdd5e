import copy
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from synthetic import STEPS, bowl, diverge, node, result_of

import depjax as dj
from depjax import plots
from depjax.analysis import by_method, report, tune
from depjax.base.checks import DepjaxWarning
from depjax.cli import main

pytestmark = pytest.mark.filterwarnings("error")
RELEASED = Path(__file__).parents[1] / "fixtures" / "v1" / "result.nc"
RECORDS = {
    "fingerprints": {
        "engine": "e",
        "seed": 0,
        "problem": "aa",
        "stream": "bb",
        "measures": {"gap": "cc", "f": "dd"},
    },
    "identity": {
        "problem": {"use": "QuarticBox", "smoothness": "1.25"},
        "stream": {"use": "Refresh", "relaxation_time": "4"},
        "measures": {"gap": {"use": "MoreauGradient"}, "f": {"use": "Objective"}},
        "seed": 0,
        "precision": "float32",
    },
}


def run(methods, changes=None):
    """A result whose records differ from the usual ones at the dotted names of `changes`."""
    records = copy.deepcopy(RECORDS)
    for name, value in (changes or {}).items():
        *parents, last = name.split(".")
        entry = records
        for key in parents:
            entry = entry[key]
        entry[last] = value
    return result_of(methods, **{name: record for name, record in records.items() if record})


def method(lowest=1.0, **options):
    data = node(bowl(0.1, lowest), **{"seeds": 16, "own": {"c": STEPS}} | options)
    return data.assign(f=data["gap"] + 1)


def texts(result, **options):
    return [table.render("csv") for table in report(result, **options).values()]


def test_separate_results_report_as_one_sweep_of_all_their_methods_would():
    shared = {"m": [1, 4]}
    a, b, c = (method(lowest, shared=shared) for lowest in (1, 2, 0.5))
    together = texts(run({"a": a, "b": b, "c": c}), baseline="b")
    assert texts([run({"a": a, "b": b}), run({"c": c})], baseline="b") == together
    shuffled = c.isel(m=[1, 0], seed=slice(None, None, -1))[["f", "gap", "diverged"]]
    assert texts((run({"a": a}), run({"b": b}), run({"c": shuffled})), baseline="b") == together


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fingerprints.problem": "00"}, r"problem differs \(in its code or data"),
        ({"fingerprints.stream": "00"}, "stream differs"),
        ({"fingerprints.seed": 3}, r"root seed differs \(0 and 3"),
        ({"fingerprints.seed": 3, "fingerprints.engine": "f"}, "root seed differs"),
        ({"fingerprints": None, "identity.seed": 3}, "root seed differs"),
        ({"fingerprints": None, "identity.stream": "other"}, "stream differs"),
        ({"fingerprints": None, "identity.problem.smoothness": "2"}, r"\(problem.smoothness"),
        ({"fingerprints.stream": None, "identity.stream.use": "IID"}, r"\(stream.use"),
        ({"identity.precision": "float64"}, "precision differs"),
        ({"fingerprints.measures.gap": "00"}, "the measure 'gap' differs"),
        ({"fingerprints.measures": None, "identity.measures.gap.use": "x"}, r"\(measures.gap.use"),
    ],
)
@pytest.mark.parametrize(
    "show", [report, plots.plot_result, plots.plot_convergence, plots.plot_sensitivity]
)
def test_runs_that_do_not_pair_are_refused_by_the_part(show, changes, message):
    with pytest.raises(ValueError, match=f"old.nc and new.nc.*{message}"):
        show({"old.nc": run({"a": method()}), "new.nc": run({"b": method()}, changes)})


def test_two_results_that_each_match_a_third_must_match_each_other():
    changes = [{"fingerprints.problem": None}, {}, {"fingerprints.problem": "00"}]
    with pytest.raises(ValueError, match=r"result 2 and result 3.*problem"):
        report([run({"a": method()}, change) for change in changes])


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        (lambda x: x.isel(seed=slice(8)), r"number of seeds differs \(16 and 8"),
        (lambda x: x.assign_coords(seed=x["seed"] + 1), "seeds differ"),
        (lambda x: x.sel(m=4), "no value of 'm' in common"),
        (lambda x: x.sel(m=1, drop=True), "the axis 'm'"),
        (lambda x: x.assign_coords(samples=x["samples"] + 1), "no checkpoint in common"),
        (lambda x: x.rename(gap="g", f="h"), "result 1 has gap, f; result 2 has g, h"),
    ],
)
def test_runs_with_nothing_to_pair_are_refused(cut, message):
    data = method(shared={"m": [1, 4]})
    with pytest.raises(ValueError, match=message):
        report([run({"a": data.sel(m=1)}), run({"b": cut(data)})])


MY_LOSS = {"identity.problem.loss": {"code": "loss"}}


@pytest.mark.parametrize(
    ("both", "second", "message"),
    [
        (MY_LOSS, {"fingerprints.engine": "f", "fingerprints.problem": "00"}, "versions"),
        (MY_LOSS, {"fingerprints": None}, "versions"),
        (MY_LOSS | {"fingerprints.problem": None}, {}, "its code has no fingerprint"),
        ({}, {"fingerprints.engine": "f", "fingerprints.measures.gap": "00"}, "'gap' may differ"),
        ({}, {"fingerprints": None, "identity": None}, "root seed is not recorded"),
    ],
)
def test_results_that_cannot_be_checked_are_refused_unless_trusted(both, second, message):
    results = [run({"a": method()}, both), run({"b": method(2)}, both | second)]
    with pytest.raises(ValueError, match=f"{message}.*--trust"):
        report(results)
    assert report(results, trust=True)["differences"].rows[1][-1] == "higher"


def test_trust_does_not_cover_a_known_difference():
    results = [run({"a": method()}), run({"b": method()}, {"fingerprints.problem": "00"})]
    with pytest.raises(ValueError, match="the problem differs"):
        report(results, trust=True)


@pytest.mark.parametrize(
    ("both", "second"),
    [(MY_LOSS, {"fingerprints.engine": "f"}), ({}, {"fingerprints.stream": None})],
)
def test_equal_fingerprints_or_equal_built_in_components_pair_in_silence(both, second):
    report([run({"a": method()}, both), run({"b": method()}, both | second)])


def test_a_further_measure_that_differs_is_left_out_and_the_table_says_so():
    results = [run({"a": method()}), run({"b": method()}, {"fingerprints.measures.f": "00"})]
    with pytest.warns(DepjaxWarning, match="'f' is left out") as caught:
        scores = report(results)["scores"]
    assert f"Warning: {caught[0].message}." in scores.notes
    assert "f" not in scores.columns


def test_an_untuned_axis_of_one_method_is_a_setting_for_all():
    batched = method(shared={"batch": [1, 8]}, noise=0)
    batched["gap"] = batched["gap"] / batched["batch"]
    inside = {"identity.methods": {"a": {"size": {"axis": "batch"}}}}
    plain = method(0.5, noise=0)
    for results in (
        run({"b": plain, "a": batched}),
        [run({"b": plain}), run({"a": batched}, inside)],
    ):
        table = report(results)["differences"]
        assert table.columns[:3] == ["batch", "method", "constants"]
        assert [(row[0], row[1], row[-1]) for row in table.rows] == [
            (1, "b", "baseline"),
            (1, "a", "higher"),
            (8, "b", "baseline"),
            (8, "a", "lower"),
        ]
    with pytest.raises(ValueError, match="'batch' is tuned in 'b'"):
        report(run({"a": batched, "b": node(own={"batch": [1, 8]})}))


def test_equal_fingerprints_outweigh_a_description():
    report([run({"a": method()}), run({"b": method()}, {"identity.problem.use": "renamed"})])


def test_a_best_checkpoint_is_another_measure_among_other_checkpoints():
    data = method()
    data["f"].attrs["optimistic"] = 1
    with pytest.raises(ValueError, match="best of other checkpoints"):
        report([run({"a": data}), run({"b": data}, {"identity.checkpoints": [10_000]})], "f")


def test_a_measure_that_one_result_lacks_is_passed_over_unless_it_is_asked_for():
    results = [run({"a": method()}), run({"b": method().drop_vars("gap")})]
    assert report(results)["scores"].columns == ["method", "constants", "f", "diverged"]
    with pytest.raises(ValueError, match="result 2: the result has no measure 'gap'"):
        report(results, criterion="gap")


def test_methods_meet_at_the_axis_values_and_the_last_checkpoint_that_they_share():
    a = method(shared={"m": [1, 4, 16]}, noise=0, samples=[1, 10, 100, 10_000])
    b = method(0.5, shared={"m": [16, 64, 4]}, noise=0, samples=[1, 30, 100, 400])
    a, b = (data.assign(gap=data["gap"] * data["m"]) for data in (a, b))
    with pytest.warns(DepjaxWarning) as caught:
        scores = report([run({"a": a}), run({"b": b})], "gap")["scores"]
    assert [(m, label, gap.estimate) for m, label, _, gap, _ in scores.rows] == [
        (m, label, pytest.approx(m * lowest / 10))
        for m in (4, 16)
        for label, lowest in [("a", 1), ("b", 0.5)]
    ]
    assert "m = 1, 64" in str(caught[0].message)
    assert "compared after 100," in str(caught[1].message)


def test_no_method_is_lost_to_a_label_that_is_used_twice():
    old = run({"a": method(1), "a (new)": method(2)})
    rows = report({"old": old, "new": run({"a": method(3)})}, "gap")["scores"].rows
    assert [row[0] for row in rows] == ["a (old)", "a (new)", "a (new)′"]
    assert [round(100 * row[2].estimate) for row in rows] == [1, 2, 3]
    old["copy"] = old["m0"].copy()
    assert list(by_method(tune(old, "gap"))) == ["a", "a (new)", "a (copy)"]


def test_the_commands_take_several_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, lowest in [("old.nc", 1), ("new.nc", 0.5)]:
        run({"psgd": method(lowest)}).to_netcdf(name, engine="h5netcdf")
    assert main(["report", "old.nc", "new.nc", "--baseline", "psgd (new.nc)"]) == 0
    assert "higher" in capsys.readouterr().out
    assert main(["plot", "old.nc", "new.nc", "--kind", "convergence"]) == 0
    assert capsys.readouterr().out.split() == ["old+new.pdf", "old+new.png"]
    assert main(["report", "old.nc", "./old.nc"]) == 1
    assert "given twice" in capsys.readouterr().err
    assert main(["report", "old.nc", "new.nc", "--format", "text", "--out", "new.nc"]) == 1
    assert "is an input" in capsys.readouterr().err


def test_labels_hold_the_shortest_names_that_tell_the_files_apart(tmp_path, capsys):
    files = [tmp_path / name for name in ("ann/old/r.nc", "ann/new/r.nc", "ann/new/other.nc")]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        run({"psgd": method()}).to_netcdf(file, engine="h5netcdf")
    assert main(["report", *map(str, files), "--format", "latex"]) == 0
    text = capsys.readouterr().out
    assert all(f"psgd ({name})" in text for name in ("old/r.nc", "new/r.nc", "other.nc"))
    assert "ann/" not in text


@pytest.mark.parametrize(
    "cut",
    [
        {"seed": 3},
        {"seed": [5, 1, 2]},
        {"samples": 2},
        {"samples": [3, 0, 2]},
        {"m": 1},
        {"c": 0},
        {"point_0": 1},
        {"seed": 0, "samples": 3, "m": 0, "c": 1},
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_result_that_was_cut_and_saved_again_shows_what_is_left(cut, tmp_path):
    warnings.simplefilter("ignore", DepjaxWarning)
    data = diverge(method(shared={"m": [1, 4]}), after=10_000, seed=[0, 3])
    data["point"] = data["f"] * xr.DataArray([1.0, 2.0], dims="point_0")
    data.coords["gap_samples"] = 2 * data["samples"]
    run({"a": data.isel(cut)[["gap", "point", "diverged"]]}).to_netcdf(tmp_path / "r.nc")
    result = dj.load_result(tmp_path / "r.nc")
    left = data.isel({name: np.atleast_1d(index) for name, index in cut.items()})
    last = left["gap"].sel(samples=left["samples"].max())
    scores = report(result, "gap", tuned=False)["scores"]
    assert [row[-2].estimate for row in scores.rows] == pytest.approx(last.mean("seed").values.flat)
    assert [row[-1] for row in scores.rows] == np.isinf(last).sum("seed").values.ravel().tolist()
    assert f"up to {2 * int(left['samples'].max()):,} samples in all" in scores.notes[0]
    assert report(result, "point") and plots.plot_result(result, kinds="convergence").axes


def test_a_fast_stream_that_was_cut_from_a_grid_is_not_blamed_for_the_slow_one():
    data = node(shared={"relaxation_time": [1, 5000]}, relaxation_time=5000.0)
    swept = {"identity.stream.relaxation_time": {"axis": "relaxation_time"}}
    assert not report(run({"psgd": data.sel(relaxation_time=1)}, swept))["scores"].notes
    with pytest.warns(DepjaxWarning, match="5,000 samples each"):  # the axis may be another's
        report(run({"psgd": data.sel(relaxation_time=1)}))


def test_a_released_file_pairs_with_a_part_of_itself():
    whole = dj.load_result(RELEASED)
    part = whole.map_over_datasets(lambda x: x.sel(relaxation_time=4) if x else x)
    with pytest.warns(DepjaxWarning) as caught:
        rows = report([whole, part])["differences"].rows
    assert ["relaxation_time = 1" in str(one.message) for one in caught].count(True) == 1
    assert [(row[0], row[3] and row[3].estimate) for row in rows] == [(4, None), (4, 0)]
