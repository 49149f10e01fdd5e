"""Missing readings, readings near the floor, partial results, and the files of a report."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from synthetic import STEPS, bowl, diverge, node, result_of

from depjax.analysis import (
    bias_variance,
    compare,
    coverage,
    fit_rate,
    mean_interval,
    report,
    samples_to_reach,
    tune,
)
from depjax.cli import main

pytestmark = pytest.mark.filterwarnings("error")


def column(table, name):
    return [row[table.columns.index(name)] for row in table.rows]


def without(data, **cell):
    """`data` with no readings in `cell`."""
    data = data.copy(deep=True)
    data["gap"].loc[cell] = np.nan
    data["gap"].attrs["withheld"] = "the inner solve did not converge"
    return data


def with_floor(data, floor):
    cells = xr.zeros_like(data["gap"].isel(seed=0, samples=0, drop=True)) + floor
    return data.assign_coords(gap_floor=cells).assign_attrs(law="reference sample of 4096")


def test_a_missing_reading_is_neither_averaged_away_nor_taken_for_divergence():
    sound, values = node()["gap"], without(node(), seed=3, samples=10_000)["gap"]
    last = values.isel(samples=-1)
    for found in [
        mean_interval(last),
        compare(last, sound.isel(samples=-1)),
        compare(sound.isel(samples=-1), last, ratio=True),
        fit_rate(values),
        samples_to_reach(values, 0.05),
        bias_variance(last, 0.0),
    ]:
        assert found[["estimate", "low", "high"]].to_dataarray().isnull().all()
        assert found["estimate"].attrs["withheld"] == "the inner solve did not converge"
        assert not found.get("diverged", 0) and not found.get("censored", 0)


def test_a_missing_interval_is_no_miss():
    runs = [[[0.5], [1.0]], [[np.nan], [np.nan]]]
    values = xr.DataArray(runs, dims=["seed", "ci_0", "ci_1"], name="ci")
    assert coverage(values, 0.0)["estimate"].isnull().all()


def test_a_missing_reading_spares_the_numbers_that_do_not_need_it():
    sound, values = node()["gap"], without(node(), seed=3, samples=1)["gap"]
    xr.testing.assert_identical(fit_rate(values), fit_rate(sound))
    xr.testing.assert_identical(samples_to_reach(values, 0.05), samples_to_reach(sound, 0.05))
    assert samples_to_reach(values, 0.05, stay=False)["estimate"].isnull()


def test_a_missing_reading_withholds_the_choice_in_its_own_setting():
    data = node(bowl(0.1), seeds=16, shared={"m": [1, 4]}, own={"c": STEPS})
    data = without(data, seed=0, m=4, c=1.0)
    tuned = tune(data, "gap")
    np.testing.assert_array_equal(tuned["c"], [0.1, np.nan])
    assert tuned["gap"].isnull().all(["seed", "samples"]).values.tolist() == [False, True]
    assert "inner solve" in tuned["gap"].attrs["withheld"]
    scores = report(result_of({"a": data}))["scores"]
    assert column(scores, "constants") == ["c = 0.1", "n/a"]
    assert column(scores, "diverged") == [0, 0]
    assert any(note.startswith("n/a") and "inner solve" in note for note in scores.notes)
    with pytest.raises(ValueError, match=r"no constant can be chosen.*inner solve"):
        tune(data.sel(m=[4]), "gap")


def test_a_missing_reading_at_a_constant_that_diverges_does_not_matter():
    data = diverge(node(bowl(0.1), own={"c": STEPS}), seed=1, c=1.0)
    assert tune(without(data, seed=0, c=1.0), "gap")["c"] == 0.1


@pytest.mark.parametrize("power", [1, 2])
def test_a_slope_is_right_or_withheld_at_every_height_of_the_floor(power):
    """The reference sample adds its error to a norm in quadrature, and to a square directly."""
    samples = np.geomspace(100, 10_000, 21)
    floors = xr.DataArray(np.geomspace(1e-4, 0.1, 60), dims="size")
    truth = xr.DataArray(samples**-0.5, {"samples": samples})
    values = (np.hypot(truth, floors) ** power).rename("gap").assign_coords(gap_floor=floors**power)
    slopes = fit_rate(values)["estimate"]
    assert 15 < slopes.count() < 45
    assert abs(slopes + power / 2).max() < (0.001 if power == 1 else 0.025)
    assert "floor of 'gap'" in slopes.attrs["withheld"]


def test_no_score_verdict_or_count_rests_on_readings_near_the_floor():
    methods = {"a": 1, "b": 2, "far": 100}
    result = result_of(
        {k: with_floor(node(lambda _, x=x: x, noise=0), 0.005) for k, x in methods.items()}
    )
    scores, differences, rates, samples = report(result, eps=[0.02, 0.1]).values()
    assert "gap_floor" not in scores.columns
    assert [cell.format() for cell in column(scores, "gap")] == ["n/a", "n/a", "1"]
    assert column(differences, "verdict") == ["baseline", "withheld", "higher"]
    assert column(differences, "ratio")[2].format() == "n/a"
    assert [cell.format() for cell in column(rates, "slope")] == ["n/a", "n/a", "−0.5"]
    assert column(samples, "samples to 0.02")[0].format() == "n/a"
    assert column(samples, "samples to 0.1")[0].estimate == pytest.approx(100)
    summary = report(result, tables="summary")["summary"]
    assert not any(row[1].bold for row in summary.rows)
    for table in (scores, differences, rates, samples, summary):
        assert any("floor of 'gap'" in note for note in table.notes)


def test_a_low_floor_changes_no_number():
    methods = {"a": node(bowl(0.1), own={"c": STEPS}), "b": node(lambda _: 2)}
    plain = report(result_of(methods))
    floored = report(result_of({label: with_floor(x, 1e-4) for label, x in methods.items()}))
    assert [x.render("csv") for x in floored.values()] == [x.render("csv") for x in plain.values()]


def test_constants_that_are_both_near_the_floor_are_not_ranked():
    data = node(bowl(0.1), own={"c": STEPS}, noise=0)  # it ends at 0.02, 0.01 and 0.02
    assert tune(with_floor(data, 0.003), "gap")["c"] == 0.1
    with pytest.raises(ValueError, match="floor of 'gap'"):
        tune(with_floor(data, 0.005), "gap")
    scores = report(result_of({"a": with_floor(data, 0.005)}))["scores"]
    assert len(scores.rows) == 3
    assert any("nothing is tuned" in note for note in scores.notes)


def test_a_stored_reference_that_had_not_mixed_is_refused():
    result = result_of({"a": node(reference_check="fails")})
    with pytest.raises(ValueError, match="had not mixed"):
        report(result)
    assert report(result, trust=True)


def test_a_partial_result_is_compared_as_far_as_its_runs_have_come():
    methods = {
        "done": node(noise=0),
        "running": without(node(lambda _: 2, noise=0), samples=[1000, 10_000]),
        "waiting": without(node(), seed=slice(None)),
    }
    result = result_of({label: without(x, seed=[6, 7]) for label, x in methods.items()})
    result.attrs["partial"] = 1
    tables = report(result)
    assert all(table.caption.startswith("Partial result") for table in tables.values())
    assert "6 seeds after 100 samples" in tables["scores"].caption
    assert [cell.format() for cell in column(tables["scores"], "gap")] == ["0.1", "0.2", "n/a"]
    assert column(tables["differences"], "verdict") == ["baseline", "higher", "withheld"]
    later = report(result, select={"samples": 10_000})["scores"]
    assert [cell.format() for cell in column(later, "gap")] == ["0.01", "n/a", "n/a"]


def test_a_report_replaces_only_its_own_files_and_a_failed_one_changes_nothing(
    tmp_path, monkeypatch, capsys
):
    def folder():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    monkeypatch.chdir(tmp_path)
    for name in ("data.csv", "mine.toml", "notes.md"):
        Path(name).write_text(f"the user's {name}")
    read = {"data.csv": hashlib.sha256(Path("data.csv").read_bytes()).hexdigest()}
    for name in ("r.nc", "other.nc"):
        result_of({"a": node(samples=[1])}, files=read).to_netcdf(name, engine="h5netcdf")
    before = folder()
    for flags, cause in [
        ("--out data.csv --force", "is an input"),
        ("--out mine.toml --format text --force", "is a config"),
        ("--out other.nc --format text --force", "holds results"),
        ("--out notes.md", "--force"),
        ("--out new/t.md --measure nothing", "no measure"),
    ]:
        assert main(["report", "r.nc", *flags.split()]) == 1
        assert cause in capsys.readouterr().err
        assert folder() == before
    assert main(["report", "r.nc", "--out", "notes.md", "--force"]) == 0
    assert main(["report", "r.nc", "--out", "notes.md"]) == 0
