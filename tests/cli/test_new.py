import shlex

import pytest

import depjax as dj
from depjax.cli import main
from depjax.config import load_config


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_printed_commands_run_without_a_note(tmp_path, capsys):
    assert main(["new", "my trial"]) == 0
    lines = capsys.readouterr().out.splitlines()
    run, report, plot = (shlex.split(line)[1:] for line in lines if line.startswith("  depjax"))
    assert plot == ["plot", "my trial/result.nc"]
    assert main(run) == main(report) == 0
    printed = capsys.readouterr()
    assert all(label in printed.out for label in ["mine", "psgd", "adagrad"])
    assert "note" not in printed.err.lower()
    assert "edge" not in printed.out + printed.err


def test_the_algorithm_is_short_and_keeps_the_contract(tmp_path):
    main(["new", "."])
    assert len(list(filter(None, (tmp_path / "algorithm.py").read_text().splitlines()))) <= 15
    factory = load_config("experiment.toml").methods["mine"].factory
    dj.testing.check_optimizer(factory, c=0.1, beta=0.1)


@pytest.mark.parametrize("name", ["algorithm.py", "experiment.toml"])
def test_nothing_is_written_if_one_file_exists(tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert main(["new", "."]) == 1
    assert f"{name} exists already" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_a_file_in_place_of_the_folder_is_refused(tmp_path, capsys):
    (tmp_path / "trial").write_text("mine")
    assert main(["new", "trial"]) == 1
    assert "its folder is a file" in capsys.readouterr().err
