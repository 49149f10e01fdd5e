"""A command that fails or is refused leaves the user's folder exactly as it was."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from depjax.cli import main

CODE = """
import jax.numpy as jnp
import optax

def loss(w, x):
    return jnp.sum((w - x) ** 2) / 2

def rule(c):
    return optax.sgd(c)

def broken(*arguments):
    return undefined
"""
CONFIG = """
seeds = 4
samples = 20
problem = { loss = "mine.py:loss", init = [5.0, 5.0], smoothness = 1 }
methods.a = { optimizer = "sgd", learning_rate = 0.1 }
measures.f = { use = "Objective" }
[stream]
use = "Refresh"
relaxation_time = 1
values = { use = "read_matrix", path = "data.csv" }
"""
THEIRS = ["paper.pdf", "paper.png", "paper.svg", "paper.md", "paper.tex", "paper.csv", "paper.txt"]
THEIRS += ["theirs.nc", "d.nc.state/notes", "old/arena.md", "old/bias.png", "old/experiment.toml"]
THEIRS += ["old/data-atoms.png"]
ARENA = "arena --only mine --only PSGD --instance mine.toml"
LEARN = "learn data.csv --rank 1 --samples 10"

# Each command line, with a part of the message that shows it to fail for the intended reason.
CASES = {
    "new old": "exists already",
    "new paper.md/trial": "cannot write",
    "predict mine.toml --set problem.loss=mine.py:broken": "undefined",
    "predict mine.toml --error 0": "--error",
    "plot paper.nc": "--force",
    "plot paper.nc --out paper.svg": "--force",
    "plot paper.nc --out result.png --force": "never replaced",
    "plot paper.nc --out new/deep --measure g": "no measure",
    "plot paper.nc --out new/a.pdf --kind heatmap": "two axes",
    "plot paper.nc --out new/a.pdf --ylim 2 1": "ylim",
    "plot theirs.nc --out new": "theirs.nc",
    "report paper.nc --out paper.md": "--force",
    "report paper.nc --out paper.tex": "--force",
    "report paper.nc --out paper.csv": "--force",
    "report paper.nc --out paper.txt": "--force",
    "report paper.nc --out data.csv": "data.csv",
    "report paper.nc --out data.csv --force": "never replaced",
    "report paper.nc --format text --out paper.nc --force": "paper.nc",
    "report paper.nc --format text --out result.png --force": "never replaced",
    "report paper.nc --format text --out mine.toml --force": "never replaced",
    "report paper.nc --out new/t.md --measure g": "no measure",
    f"{ARENA} mine.py:broken": "undefined",
    f"{ARENA} mine.py:rule --out old": "--force",
    f"{ARENA} mine.py:rule --out new/deep --try c=1,2": "tunes by itself",
    "reproduce bias --quick --out old": "--force",
    "reproduce bias complexty --out new": "did you mean",
    f"{LEARN} --out paper.nc": "paper.nc",
    f"{LEARN} --out paper.nc --force": "paper.nc",
    f"{LEARN} --out old": "--force",
    f"{LEARN} --out new/deep --loss cubic": "cubic",
    f"{LEARN} --out new/d.nc --k 3": "--k",
    "run mine.toml --out paper.nc --set methods.a.learning_rate=0.2": "--update",
    "run mine.toml --out paper.nc --update --set problem.loss=mine.py:broken": "undefined",
    "run mine.toml --out paper.nc --force --set problem.loss=mine.py:broken": "undefined",
    "run mine.toml --out new/r.nc --set problem.loss=mine.py:broken": "undefined",
    "run mine.toml --out d.nc --set problem.loss=mine.py:broken": "error",
    "run mine.toml --out theirs.nc": "theirs.nc",
    "run mine.toml --out data.csv --force": "data.csv",
    "run mine.toml --out mine.py --force": "mine.py",
    "run mine.toml --out mine.toml --force": "mine.toml",
    "inspect missing.nc": "missing.nc",
    "fetch nothing": "nothing",
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    (folder / "mine.py").write_text(CODE)
    (folder / "mine.toml").write_text(CONFIG)
    np.savetxt(folder / "data.csv", np.random.default_rng(0).random((20, 2)), delimiter=",")
    assert main(["run", str(folder / "mine.toml"), "--out", str(folder / "paper.nc")]) == 0
    shutil.copy(folder / "paper.nc", folder / "result.png")
    for name in THEIRS:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"the user's own {name}")
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "work"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def contents():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("line", CASES)
def test_a_command_that_fails_changes_nothing(line, capsys):
    before = contents()
    assert main(line.split()) != 0
    assert CASES[line] in capsys.readouterr().err
    assert contents() == before


def test_a_figure_whose_script_fails_halfway_leaves_no_file(monkeypatch):
    def halfway(out, quick):
        (out / "bias.md").write_text("numbers")
        raise ValueError("no figure")

    monkeypatch.setattr("depjax.experiments.bias.main", halfway)
    before = contents()
    assert main(["reproduce", "bias", "--out", "new/deep"]) == 1
    assert contents() == before


@pytest.mark.parametrize("line", ["plot paper.nc --out {}.svg", "report paper.nc --out {}.csv"])
def test_a_command_can_be_repeated_and_force_replaces_only_its_output(line):
    assert main(line.format("new/a").split()) == main(line.format("new/a").split()) == 0
    before = contents()
    assert main([*line.format("paper").split(), "--force"]) == 0
    assert {name for name, x in contents().items() if x != before.get(name)} == {
        line.format("paper").split()[-1]
    }


LOADED = CONFIG.replace('"read_matrix", path =', '"numpy:loadtxt", delimiter = ",", fname =')


@pytest.mark.parametrize("config", ["loaded.toml", "old/loaded.toml"])
def test_a_file_is_an_input_whatever_key_names_it(config, capsys):
    Path(config).write_text(LOADED)
    shutil.copy("mine.py", "old")
    Path("old/data.csv").write_text("another file of that name")
    assert main(["run", config, "--out", "loaded.nc"]) == 0
    before = contents()
    for line in ["report loaded.nc", f"run {config}"]:
        assert main([*line.split(), "--out", "data.csv", "--force"]) != 0
        assert "is an input" in capsys.readouterr().err
    assert contents() == before


def test_the_arena_keeps_an_input_whatever_key_names_it(capsys):
    Path("mine.toml").write_text(LOADED.replace("data.csv", "old/arena.csv"))
    shutil.copy("data.csv", "old/arena.csv")
    before = contents()
    assert main(f"{ARENA} mine.py:rule --out old --force".split()) != 0
    assert "is an input" in capsys.readouterr().err
    assert contents() == before
