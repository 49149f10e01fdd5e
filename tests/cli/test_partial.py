"""`--partial` shows the readings so far, and every output says that it is partial."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from watching import Watched, ctrl_c_at, listing

import depjax as dj
from depjax.cli import main

PROBLEM = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=3.0)
SIZE = {"seeds": 1, "samples": 2000, "checkpoints": [10, 100, 2000]}
"""A second seed would run on another core, and Ctrl-C could find it anywhere."""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A folder with `whole.nc`, and with the same sweep interrupted as `cut.nc`."""
    folder = tmp_path_factory.mktemp("swept")
    parts = PROBLEM, dj.IID([-1.0, 1.0]), {"a": Watched("a", 0.1)}, {"f": dj.Objective()}
    dj.sweep(*parts, **SIZE, out=folder / "whole.nc")
    with ctrl_c_at("a", 150):
        dj.sweep(*parts, **SIZE, out=folder / "cut.nc")
    return folder


@pytest.fixture
def run(swept, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(swept)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def printed(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()[status]

    return printed


@pytest.mark.parametrize("command", ["report", "plot", "inspect"])
def test_without_the_flag_a_command_says_how_to_see_the_readings(run, swept, command):
    before = listing(swept)
    assert "readings so far with --partial" in run(f"{command} cut.nc", status=1)
    assert listing(swept) == before


@pytest.mark.parametrize("format", ["text", "markdown", "latex"])
def test_every_table_is_marked_even_without_notes(run, format):
    flags = f"--partial --no-notes --format {format} --table scores --table summary"
    assert run(f"report cut.nc {flags}").count("Partial result") == 2
    assert "Partial" not in run(f"report whole.nc {flags}")


def test_the_numbers_are_those_of_the_whole_sweep_at_the_last_checkpoint_reached(run):
    (row,) = csv.DictReader(io.StringIO(run("report cut.nc --partial --format csv")))
    expected = dj.load_result("whole.nc")["a"]["f"].sel(samples=100).mean()
    np.testing.assert_allclose(float(row["f"]), expected)
    assert row["partial"] == "1"
    assert "partial" not in run("report whole.nc --partial --format csv")


def test_a_figure_is_marked_even_without_notes(run, tmp_path):
    run(f"plot cut.nc --partial --no-notes --out {tmp_path}/cut.svg")
    assert "Partial result" in Path(tmp_path, "cut.svg").read_text(encoding="utf-8")


def test_inspect_says_how_far_the_runs_have_come(run):
    text = run("inspect cut.nc --partial")
    assert "a partial result" in text and "runs have readings, up to sample 100" in text
    assert run("inspect whole.nc --partial") == run("inspect whole.nc")


def test_a_floor_that_is_not_yet_measured_is_not_passed_over(run):
    stored = Path(__file__).parents[1] / "fixtures" / "v2-interrupted" / "mine.nc"
    assert "floors are measured when a run ends" in run(f"report {stored} --partial")
    assert "floor" not in run("report cut.nc --partial")
