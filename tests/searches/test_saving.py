"""A search in a config: it saves, resumes and refuses as a sweep does."""

import json
import shutil
from pathlib import Path

import pytest

import depjax as dj
from depjax.base.files import write_netcdf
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


def stepped(make, out="mine.nc", **options):
    """A search whose first round stays below a step of 0.002, and whose best step is above it."""
    problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 5.0)
    measures = {"error": dj.theory.Distance(0.0, squared=True)}
    methods = {"m": make(dj.Axis("c", [1e-5, 1e-4]))}
    options = {"seeds": 4, "samples": 100, "checkpoints": [100], "trials": 12} | options
    return dj.search(problem, dj.IID([-1.0, 1.0]), methods, measures, out=out, **options)


def mapped(cap):
    return lambda axis: axis.map(lambda c: dj.Gradient(dj.sgd, learning_rate=min(c, cap)))


def checked(cap):
    class Checked(dj.base.Method):
        rate: float

        def init(self, problem, params, sample):
            return ()

        def step(self, problem, key, params, state, sample):
            return params - self.rate * problem.gradient(params, sample), state

        def check(self, problem):
            if self.rate > cap:
                raise ValueError("the step is too long")

    return Checked


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the tuned 'c'", "ignore:method 'm'")
@pytest.mark.parametrize(("capped", "has_state"), [(mapped, False), (checked, True)])
def test_an_edit_that_shows_only_beyond_the_first_grid_needs_update(capped, has_state, capsys):
    before = stepped(capped(0.002))
    if not has_state:
        shutil.rmtree("mine.nc.state")
    saved = files()
    capsys.readouterr()
    assert stepped(capped(0.002), update=True).identical(before)
    assert capsys.readouterr().err == "mine.nc: reused the whole search\n"
    for more in [{}, {"trust": True}, {"trials": 18, "seeds": 6}]:
        with pytest.raises(FileExistsError, match="methods.m.*--update"):
            stepped(capped(1.0), **more)
    assert files() == saved
    after = stepped(capped(1.0), update=True)
    assert after.identical(stepped(capped(1.0), out=None))
    assert after["m"]["error"].mean() < before["m"]["error"].mean() / 10


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the tuned 'c'", "ignore:method 'm'")
def test_a_search_grows_in_every_way_without_a_flag():
    stepped(mapped(1.0))
    more = {"trials": 18, "seeds": 6, "samples": 200, "checkpoints": [100, 200], "timed": True}
    grown, fresh = (stepped(mapped(1.0), out, **more)["m"] for out in ("mine.nc", None))
    assert grown["c"] == fresh["c"]
    assert stepped(mapped(1.0), **more)["m"].identical(grown)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:method 'a/b'")
def test_a_result_without_its_rounds_is_not_taken_on_faith(capsys):
    assert run() == 0
    result = dj.load_result("mine.nc")
    del result.attrs["rounds"]
    write_netcdf(Path("mine.nc"), result)
    assert run() == 1 and "no fingerprints of its trials" in capsys.readouterr().err
    assert run("--update") == 0 and run() == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:method 'a/b'")
@pytest.mark.parametrize("has_result", [False, True])
def test_an_interrupted_search_keeps_its_own_rounds_under_force(has_result, capsys, monkeypatch):
    def interrupt(name, *words):
        def written(self, target):
            if Path(target).name == name:
                raise KeyboardInterrupt
            return replace(self, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", written)
            assert run("--force", *words) == 130

    def reused():
        return [x.split(":")[0] for x in capsys.readouterr().err.splitlines() if "d a/b;" in x]

    replace = Path.replace
    if has_result:
        assert run("--set", "problem.init=4.0") == 0
    earlier = files().get(Path("mine.nc"))
    interrupt("chosen.nc")
    assert files().get(Path("mine.nc")) == earlier and not reused()
    assert run("--force") == 0 and len(reused()) == 3
    assert dj.load_result("mine.nc").identical(load_config("mine.toml").run())

    # Neither a finished search nor an interrupted one of another experiment goes on.
    assert run("--force") == 0 and not reused()
    interrupt("mine.nc", "--set", "search.trials=6")
    assert not reused()
    assert run("--force") == 0 and not reused()
