"""A search in a config: it saves, resumes and refuses as a sweep does."""

import json
from pathlib import Path

import pytest

import depjax as dj
from depjax.cli import main
from depjax.config import load_config

CODE = """
import depjax as dj

def loss(w, x):
    return (w - x) ** 2 / 2

def steps(c):
    if c > 20:
        raise ValueError("c is at most 20")
    return dj.InverseSqrt(c / 1000)
"""
CONFIG = """
seeds = 4
samples = 100
checkpoints = [10, 100]
problem = { loss = "mine.py:loss", init = 5.0 }
stream = { use = "IID", values = [-1.0, 1.0] }
measures.error = { use = "Distance", solution = 0.0, squared = true }
methods."a/b" = { optimizer = "sgd", learning_rate = { sweep = [1e-3, 1e-2] } }
search.trials = 12
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CODE)
    Path("mine.toml").write_text(CONFIG)


def files():
    return {
        path: path.read_bytes()
        for path in Path().rglob("*")
        if path.is_file() and ".nc" in str(path)
    }


def run(*words):
    return main(["run", "mine.toml", *words])


@pytest.mark.filterwarnings("ignore:method 'a/b'")
@pytest.mark.slow
def test_a_search_is_saved_reported_and_not_run_twice(capsys):
    returned = load_config("mine.toml").run(out="mine.nc")
    assert dj.load_result("mine.nc").identical(returned)
    saved = files()
    assert run() == 0 and "reused the whole search" in capsys.readouterr().err
    assert main(["report", "mine.nc"]) == 0
    assert "tuned by error on 2 other seeds" in capsys.readouterr().out

    for change, cause in [
        ("search.trials=6", "it has trials = 12"),
        ("problem.init=4.0", "problem.init differs"),
        ("seeds=2", "can be raised but not lowered"),
        ("search.trails=6", "did you mean 'trials'"),
    ]:
        assert run("--set", change) == 1
        assert cause in capsys.readouterr().err
    Path("mine.toml").write_text(CONFIG.replace("search.trials = 12", ""))
    assert run() == 1 and "result of a search, and not of a sweep" in capsys.readouterr().err
    assert files() == saved


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:method 'a/b'")
def test_an_interrupted_search_goes_on_and_ends_as_a_whole_one_does(capsys, monkeypatch):
    whole, replace = load_config("mine.toml", ["search.trials=18"]).run(), Path.replace

    def interrupt(self, target):
        if Path(target).name == "round-2.nc":
            raise KeyboardInterrupt
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupt)
        assert run() == 130
    saved = files()
    assert run("--set", "problem.init=4.0") == 1 and files() == saved
    assert "another search under way" in capsys.readouterr().err
    assert run() == 0
    assert capsys.readouterr().err.count("reused a/b; computed nothing") == 2
    assert run("--set", "search.trials=18") == 0
    assert "round-1.nc: reused a/b" in capsys.readouterr().err
    assert dj.load_result("mine.nc").identical(whole)


@pytest.mark.slow
def test_changed_code_needs_update_or_trust_and_a_failed_call_changes_nothing(capsys):
    assert run() == 0
    before, saved = dj.analysis.by_method(dj.load_result("mine.nc"))["a/b"], files()
    Path("mine.py").write_text(CODE.replace("(w - x)", "undefined"))
    assert run("--update") == 1 and files() == saved
    Path("mine.py").write_text(CODE.replace("/ 2", "* 5"))
    assert run() == 1 and "--trust" in capsys.readouterr().err and files() == saved

    assert run("--trust") == 0
    trusted = dj.load_result("mine.nc")
    assert dj.analysis.by_method(trusted)["a/b"].equals(before) and "trusted" in trusted.attrs
    Path("mine.py").write_text(CODE.replace("/ 2", "* 50"))
    assert run("--update") == 0
    after = dj.load_result("mine.nc")
    assert "trusted" not in after.attrs
    assert dj.analysis.by_method(after)["a/b"]["learning_rate"] < before["learning_rate"] / 20


@pytest.mark.slow
def test_a_sweeps_result_is_kept_and_a_function_in_a_config_gets_new_values(capsys):
    made = CONFIG.replace(
        "{ sweep = [1e-3, 1e-2] }", '{ use = "mine.py:steps", c.sweep = [1, 2.0] }'
    )
    Path("mine.toml").write_text(made.replace("search.trials = 12", ""))
    assert run() == 0
    Path("mine.toml").write_text(made)
    assert run() == 1 and "result of a sweep, and not of a search" in capsys.readouterr().err
    assert run("--update") == 0
    node = dj.analysis.by_method(dj.load_result("mine.nc"))["a/b"]
    assert 15 < node["c"] <= 20 and len(json.loads(node.attrs["trials"])) == 12
