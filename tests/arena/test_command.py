"""`depjax arena` on a researcher's own method and instance."""

import csv
from pathlib import Path

import numpy as np
import pytest

import depjax as dj
from depjax.arena.contest import HORIZON, LAW, Contest
from depjax.arena.entrants import BASELINES
from depjax.arena.instances import INSTANCES
from depjax.cli import main

CODE = """
import math
import jax.numpy as jnp, optax
import depjax as dj

def loss(w, x):
    return jnp.sum((w - x) ** 2) / 2

def harmonic(c, offset=1):
    return optax.sgd(lambda t: c / (1000 * (t + offset)))

def with_math(c):
    return optax.sgd(math.sqrt(c))

def broken(c):
    return optax.sgd(lambda t: c / undefined)

def forgetful(c):
    optax.sgd(c)

def from_zero(c):
    return optax.sgd(lambda t: c / t - c / t)

def without_constant():
    return optax.sgd(0.1)

class Unprojected(dj.base.Method):
    rate: float

    def init(self, problem, params, sample):
        return ()

    def step(self, problem, key, params, state, sample):
        return params - self.rate * problem.gradient(params, sample), state
"""
CONFIG = """
samples = 200
problem = { use = "Problem", loss = "mine.py:loss", init = [5.0] }
stream = { use = "Refresh", values = [[-1.0], [1.0]], relaxation_time = 2 }
measures.error = { use = "Distance", solution = [0.0], squared = true }
"""
OWN = ["--instance", "mean.toml", "--only", "mean", "--only", "PSGD"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    Path("mine.py").write_text(CODE)
    Path("mean.toml").write_text(CONFIG)


def details(name):
    with Path(f"arena/mine-{name}/arena.csv").open(encoding="utf-8") as file:
        return {row["method"]: row for row in csv.DictReader(file)}


@pytest.mark.slow
def test_a_method_is_tuned_judged_on_other_seeds_and_recomputed_alone(capsys):
    command = ["arena", "mine.py:harmonic", *OWN, "--try", "offset=1,50"]
    assert main(command) == 0
    shown, row = capsys.readouterr(), details("harmonic")["harmonic"]
    assert "on mean (PSGD)" in shown.out and "reused 0, computed 2" in shown.err
    assert {path.suffix for path in Path("arena/mine-harmonic").iterdir()} == {
        ".md", ".tex", ".csv", ".png", ".pdf"
    }  # fmt: skip
    # Steps of 1/t give the sample mean. Their constant lies two decades beyond the first grid.
    assert 500 < float(row["constant"]) < 2000 and row["setting"] == "offset = 1"
    assert float(row["limit"]) == pytest.approx((2 * 2 - 1) / 200)

    problem = dj.Problem(lambda w, x: ((w - x) ** 2).sum() / 2, np.array([5.0]))
    rule = dj.sgd(lambda t: float(row["constant"]) / (1000 * (t + 1)))
    arguments = dj.Refresh([[-1.0], [1.0]], 2), {"a": rule}, {"w": dj.theory.Parameters()}
    ends = dj.sweep(problem, *arguments, seeds=48, samples=200)["a"]["w"].sel(samples=200)
    assert float(row["error"]) == pytest.approx(np.mean(ends.values[16:] ** 2), rel=1e-3)

    for code, work in [("# a comment\n" + CODE, 0), (CODE.replace("1000", "900"), 1)]:
        Path("mine.py").write_text(code)
        assert main(command) == 0
        assert f"reused {2 - work}, computed {work}" in capsys.readouterr().err


@pytest.mark.slow
def test_a_function_of_plain_numbers_runs_with_a_warning_and_a_second_method_keeps_its_files(
    capsys,
):
    assert main(["arena", "mine.py:with_math", *OWN, "--trials", "6"]) == 0
    assert "plain numbers" in capsys.readouterr().err
    assert float(details("with_math")["with_math"]["error"]) < 1
    assert main(["arena", "mine.py:harmonic", *OWN, "--trials", "6"]) == 0
    assert "with_math" in details("with_math") and "harmonic" in details("harmonic")


@pytest.mark.slow
def test_methods_that_cannot_run_are_listed(capsys):
    box = 'init = [5.0], regularizer = { use = "Box", lower = 4, upper = 6 }'
    endless = 'stream = { use = "AutoRegressive", correlation = 0.5, shape = 1 }\n# '
    Path("mean.toml").write_text(CONFIG.replace("init = [5.0]", box).replace("stream ", endless))
    assert main(["arena", "mine.py:Unprojected", *OWN, "--only", "RMISO", "--trials", "12"]) == 0
    rows = details("Unprojected")
    assert "leaves the problem's set" in rows["Unprojected"]["cannot run"]
    assert "finite stream" in rows["RMISO"]["cannot run"]
    assert capsys.readouterr().out.count("cannot run") >= 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mine.py"], "FILE.py:NAME"),
        (["mine.py:harmonc"], "harmonic"),
        (["mine.py:without_constant"], "first argument is the step constant"),
        (["mine.py:forgetful"], "must return an optax transformation or a Method"),
        (["mine.py:broken"], "undefined"),
        (["mine.py:harmonic", "--try", "ofset=1,2"], "offset"),
        (["mine.py:harmonic", "--try", "c=1,2"], "tunes by itself"),
        (["mine.py:harmonic", "--try", "offset"], "NAME=A,B"),
        (["mine.py:harmonic", "--try", "offset=1,2,3,4,5", "--trials", "12"], "at least 15 trials"),
        (["mine.py:harmonic", "--only", "psgd"], "PSGD"),
        pytest.param(["mine.py:from_zero"], "NaN or infinity", marks=pytest.mark.slow),
    ],
)
def test_a_fault_is_named_before_any_contest(arguments, cause, capsys, monkeypatch):
    monkeypatch.delattr("depjax.arena.tournament.run_contests")
    assert main(["arena", *arguments, *OWN]) == 1
    assert cause in capsys.readouterr().err
    assert not Path("arena").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", INSTANCES)
def test_every_instance_takes_a_method(name):
    assert Contest(INSTANCES[name](), BASELINES["PSGD"], 6).key is not None


@pytest.mark.slow
def test_what_a_baseline_knows_is_read_from_its_trace():
    instance = INSTANCES["lasso"]()
    knows = {label: Contest(instance, one, 12).knows for label, one in BASELINES.items()}
    assert {label: facts for label, facts in knows.items() if facts} == {
        "Averaged SGD": [HORIZON],
        "Data drop": [HORIZON],
        "MAG": [HORIZON],
        "MC-SAG": [LAW],
        "RMISO": [LAW],
    }
