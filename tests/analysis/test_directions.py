"""Measures of which more is better, on runs of SGD that NumPy computes."""

import csv
import functools
import io

import numpy as np
import pytest
import xarray as xr
from synthetic import result_of

import depjax as dj
from depjax.analysis import compare, mean_interval, report, samples_to_reach, tune
from depjax.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:the tuned", "ignore:.*diverged on a tuning seed")
CHECKPOINTS = np.unique(np.geomspace(1, 2000, 34).round().astype(int))
GRIDS = {
    "usual": (1e-4, 1e-3, 1e-2, 0.1, 1.0),
    "coarse": (1e-4, 1e-2, 1.0),
    "too short": (1e-5, 1e-4, 1e-3),
    "too long": (1e-3, 0.03, 0.3, 1.9, 2.01, 3.0, 30.0),
}


@functools.cache
def distances(grid, power, start, size=1, seeds=8, radius=np.inf, noise_seed=0):
    """‖w − 2‖² for SGD with steps c/t^power on ½‖w − x‖², where x ~ N(2, I), in a box."""
    noise = np.random.default_rng(noise_seed).standard_normal((CHECKPOINTS[-1], seeds, 1, size))
    error, read = np.full((seeds, len(grid), size), start - 2.0), []
    with np.errstate(all="ignore"):
        for t, x in enumerate(noise, 1):
            error = np.clip(error - np.c_[list(grid)] / t**power * (error - x), -radius, radius)
            if t in CHECKPOINTS:
                read.append((error**2).sum(-1))
    squares = np.nan_to_num(np.stack(read, -1), nan=np.inf, posinf=np.inf)
    coords = {"seed": range(seeds), "c": list(grid), "samples": CHECKPOINTS}
    return xr.DataArray(np.where(squares > 1e70, np.inf, squares), coords)


def as_node(**measures):
    return xr.Dataset(
        measures, attrs={"method_axes": '["c"]', "law": "exact", "relaxation_time": 1}
    )


def reward_of(squares, declared=False):
    """exp(−(w − 2)²). A diverged run reads −inf if the direction is declared, or else +inf."""
    reward = np.exp(-squares).where(squares < np.inf, -np.inf if declared else np.inf)
    return reward.assign_attrs(direction="maximize") if declared else reward


@pytest.mark.parametrize(
    ("grid", "power"),
    # Steps c/t with a tiny c hardly move a run, and the runs then show no trend.
    [(grid, power) for grid in GRIDS for power in (0, 0.5, 1) if (grid, power) != ("too short", 1)],
)
def test_a_reward_is_tuned_upwards_if_it_is_declared_and_is_refused_if_not(grid, power):
    squares = distances(GRIDS[grid], power, 0)
    best = np.exp(-squares[:4, :, -1]).mean("seed").idxmax("c").item()
    assert tune(as_node(r=reward_of(squares, declared=True)), "r")["c"] == best
    undeclared = as_node(r=reward_of(squares))
    assert tune(undeclared, "r", maximize=True)["c"] == best
    with pytest.raises(ValueError, match=r"drive 'r' upwards.*Maximize.*--maximize"):
        tune(undeclared, "r")
    assert tune(undeclared, "r", maximize=False)["c"] != best


@pytest.mark.parametrize("start", [0, 1.9, 2])
@pytest.mark.parametrize(("size", "seeds", "radius"), [(1, 2, np.inf), (10, 8, 3), (60, 4, 3)])
@pytest.mark.parametrize("power", [0, 0.5])
@pytest.mark.parametrize("grid", ["usual", "too long", "too short"])
@pytest.mark.slow
def test_an_undeclared_error_is_never_refused(grid, power, size, seeds, radius, start):
    squares = distances(GRIDS[grid], power, start, size, seeds, radius)
    for error in (squares, np.sqrt(squares), squares / 2 - 7):
        best = error[: seeds // 2, :, -1].mean("seed").idxmin("c").item()
        assert tune(as_node(error=error), "error")["c"] == best


def test_an_error_that_explodes_at_every_constant_is_not_taken_for_a_reward():
    assert tune(as_node(error=distances((2.005, 2.01, 2.02), 0, -50)), "error")["c"] == 2.005


@pytest.mark.parametrize(("declared", "maximize"), [("minimize", True), ("maximize", False)])
def test_an_argument_cannot_contradict_a_declared_direction(declared, maximize):
    data = as_node(f=distances(GRIDS["usual"], 0.5, 0).assign_attrs(direction=declared))
    for call in (tune, report):
        with pytest.raises(ValueError, match=r"'f' declares that .* is better"):
            call(result_of({"a": data}), "f", maximize=maximize)


def test_samples_to_reach_a_reward():
    samples = np.array([1, 100, 10_000])
    runs = np.add.outer([-0.005, 0, 0.005], np.sqrt(samples) / 100)
    values = xr.DataArray(runs, {"seed": range(3), "samples": samples}, name="r")
    found = samples_to_reach(values.assign_attrs(direction="maximize"), [0.5, 2])
    assert found["estimate"].values == pytest.approx([2500, np.inf])
    assert found["low"][0] < 2500 < found["high"][0]
    assert found["censored"].values.tolist() == [0, 3]
    with pytest.raises(ValueError, match="upwards"):
        samples_to_reach(values, 0.5)
    values[0, -1] = np.inf
    assert samples_to_reach(values, 0.5, maximize=True)["runs"][0] == np.inf


def test_a_diverged_reward_is_the_worst_in_means_and_comparisons():
    sound = xr.DataArray([1.0, 2.0, 3.0], dims="seed", attrs={"direction": "maximize"})
    broken = sound.copy(data=[5.0, 5.0, -np.inf])
    assert (mean_interval(broken).estimate, mean_interval(broken).diverged) == (-np.inf, 1)
    found = compare(broken, sound)
    assert (found.estimate, found.high, found.wins, found.diverged) == (-np.inf, -np.inf, 2, 1)
    assert compare(sound, broken).low == np.inf
    assert compare(broken, sound, ratio=True).estimate == 0
    both = compare(broken, broken)
    assert (both.low, both.high) == (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("declared", "flags"),
    [
        (True, ""),
        (True, "--criterion objective"),
        (True, "--maximize"),
        (False, "--maximize"),
        (False, "--criterion objective --maximize"),
    ],
)
def test_the_command_follows_the_direction_in_every_table(declared, flags, tmp_path, capsys):
    runs = {"slow": distances((1e-4, 1e-3), 0.5, 0), "fast": distances(GRIDS["usual"], 0.5, 0)}
    attrs = {"direction": "minimize"} if declared else {}
    nodes = {
        label: as_node(accuracy=reward_of(x, declared), objective=(x / 2).assign_attrs(attrs))
        for label, x in runs.items()
    }
    result_of(nodes).to_netcdf(tmp_path / "r.nc", engine="h5netcdf")
    command = ["report", str(tmp_path / "r.nc"), "--measure", "accuracy", *flags.split()]
    assert main([*command, "--eps", "0.9", "--format", "csv"]) == 0
    slow, fast = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (slow["constants"], fast["constants"]) == ("c = 0.001 †", "c = 0.1")
    assert (fast["verdict"], fast["seeds higher"]) == ("higher", "4")
    assert 10 < float(fast["samples to 0.9"]) < 2000 < float(slow["samples to 0.9"])
    assert main([*command, "--table", "summary"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines if "* [" in line] == ["fast"]


def test_an_undeclared_reward_beside_a_criterion_gets_only_tables_that_need_no_direction():
    squares = distances(GRIDS["usual"], 0.5, 0)
    result = result_of({"a": as_node(accuracy=reward_of(squares), objective=squares)})
    assert list(report(result, "accuracy", criterion="objective")) == ["scores"]
    for options in ({"tables": "summary"}, {"eps": 0.9}):
        with pytest.raises(ValueError, match="drive 'accuracy' upwards"):
            report(result, "accuracy", criterion="objective", **options)


@pytest.mark.slow
def test_the_limit_ratio_of_a_reward_is_that_of_its_shortfall():
    problem = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 0.0)
    stream = dj.IID([1.0, 3.0])
    measures = {"reward": dj.theory.Maximize(lambda problem, law, w: 1 - (w - 2) ** 2)}
    mean = dj.Gradient(dj.sgd, learning_rate=dj.optim.InversePower(1.0, 1.0))
    result = dj.sweep(problem, stream, {"mean": mean}, measures, seeds=64, samples=1000)
    table = report(result, predict=(problem, stream, measures), tables="limit")["limit"]
    (_, limit, ratio, _), shortfalls = table.rows[0], 1 - result["mean"]["reward"][:, -1]
    assert limit == pytest.approx(1 - 1 / 1000)
    assert ratio.estimate == pytest.approx(1000 * float(shortfalls.mean()), rel=1e-3)
    assert ratio.low < 1 < ratio.high
