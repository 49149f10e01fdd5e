"""A method's output and costs, measures that follow a run, and the timed sweep."""

import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import depjax as dj
from depjax.base import Measure, Method
from depjax.base.tracing import equations
from depjax.base.trees import add_exactly
from depjax.methods import DataDrop, MiniBatch, ReverseReplay
from depjax.sweeps.experiment import make_experiment
from depjax.sweeps.saved.signature import observe
from depjax.theory import Parameters, SampledIterate

DATA = np.array([3.0, -1.0, 2.0, 0.5])
PROBLEM, STREAM = dj.Problem(lambda w, x: (w - x) ** 2 / 2, 0.0), dj.streams.Recorded(DATA)
SGD = dj.Gradient(dj.sgd, learning_rate=0.5)


class Lagged(Method):
    """SGD that reports its previous iterate, and sends three messages at every other step."""

    def init(self, problem, params, sample):
        return {"previous": params - 1, "count": 0}

    def step(self, problem, key, params, state, sample):
        new = {"previous": params, "count": state["count"] + 1}
        return params - problem.gradient(params, sample) / 2, new

    def output(self, params, state):
        return state["previous"]

    def step_costs(self, state):
        return super().step_costs(state) | {"messages": 3 * (state["count"] % 2)}


class Count(Measure):
    def read(self, problem, law, params, state, memory):
        return state["count"]


class Regret(Measure):
    def init(self, problem, params, sample):
        return 0

    def update(self, problem, params, state, sample, memory):
        return memory + problem.loss(params, sample)

    def read(self, problem, law, params, state, memory):
        return memory


def run(methods, measures, samples=8, **options):
    return dj.sweep(PROBLEM, STREAM, methods, measures, samples=samples, **{"seeds": 1} | options)


def test_measures_see_the_output_the_state_and_every_step():
    iterates = list(itertools.accumulate(np.tile(DATA, 2), lambda w, x: (w + x) / 2, initial=0))
    outputs = np.array([-1, *iterates[:-1]])
    measures = {
        "w": Parameters(),
        "n": Count(),
        "regret": Regret(),
        "drawn": SampledIterate(Parameters()),
    }
    node = run({"a": Lagged()}, measures, checkpoints=range(9))["a"].isel(seed=0)
    np.testing.assert_allclose(node["w"], outputs)
    np.testing.assert_array_equal(node["n"], range(9))
    losses = (outputs[:-1] - np.tile(DATA, 2)) ** 2 / 2
    np.testing.assert_allclose(node["regret"], [0, *np.cumsum(losses)], rtol=1e-6)
    assert all(node["drawn"][n].item() in outputs[: max(n, 1)] for n in range(9))


def test_a_measures_memory_is_saved_and_sees_plain_samples(tmp_path):
    parts = {"sag": dj.methods.MCSAG(0.5)}, {"regret": Regret()}
    run(*parts, out=tmp_path / "out.nc")
    xr.testing.assert_identical(run(*parts, 20, out=tmp_path / "out.nc"), run(*parts, 20))


def test_a_drawn_point_has_no_state_to_read():
    with pytest.raises(TypeError, match="measure 'r': RandomIterate .* Regret reads them"):
        run({"a": SGD}, {"r": dj.RandomIterate(Regret())})


def test_the_clock_runs_over_steps_that_pay_for_no_measure():
    calls = []

    class Told(Regret):
        def update(self, problem, params, state, sample, memory):
            return jax.pure_callback(lambda x: calls.append(x) or x, memory, memory)

    run({"a": SGD}, {"r": Told()}, timed=True)
    assert 8 <= len(calls) < 2 * 8, "the steps ran twice, and the measure saw them once"


@pytest.mark.parametrize("method", [DataDrop(SGD, 4), ReverseReplay(SGD, 2, gap=3)])
def test_a_wrapper_computes_no_gradient_that_it_drops(method):
    problem = dj.Problem(lambda w, x: jnp.sin(w * x), 0.0)
    experiment = make_experiment(problem, STREAM, {"a": method}, {"w": Parameters()}, 1, 8, None, 0)
    step = observe(experiment)[0][0].traces["step"].closed.jaxpr
    assert "cos" in {equation.primitive.name for equation in equations(step)}
    assert "cos" not in {equation.primitive.name for equation in step.eqns}


@pytest.mark.slow
def test_a_timed_sweep_records_each_methods_costs(tmp_path):
    methods = {
        "own": Lagged(),
        "batch": MiniBatch(SGD, dj.Axis("B", [2, 4])),
        "drop": DataDrop(SGD, 4),
        "reverse": ReverseReplay(SGD, 2, gap=1),
    }
    options = {"seeds": 2, "checkpoints": [0, 3, 8], "out": tmp_path / "out.nc"}
    plain, timed = (run(methods, {"w": Parameters()}, timed=t, **options) for t in (False, True))
    expected = {
        "own": {"updates": [0, 3, 8], "gradients": [0, 3, 8], "messages": [0, 6, 12]},
        "batch": {"updates": [[0, 1, 4], [0, 0, 2]], "gradients": [[0, 3, 8]] * 2},
        "drop": {"updates": [0, 0, 2], "gradients": [0, 0, 2]},
        "reverse": {"updates": [0, 0, 4], "gradients": [0, 0, 4]},
    }
    for label, counts in expected.items():
        node = timed[label].dataset
        assert set(node) == {"w", "diverged", "seconds", *counts}
        assert {name: node[name][1].values.tolist() for name in counts} == counts
        assert node["seconds"].dims == node["w"].dims and not node["seconds"][..., 0].any()
        assert (node["seconds"].diff("samples") > 0).all()
        xr.testing.assert_allclose(node[["w", "diverged"]], plain[label].to_dataset())
    assert "seconds" in run({"a": SGD}, {"seconds": Parameters()})["a"]


def test_the_clock_runs_during_the_steps_alone(monkeypatch):
    """On a made-up clock, a step takes 1 and a reading 10,000."""
    now = [0.0]

    def spend(amount):
        jax.debug.callback(lambda: now.__setitem__(0, now[0] + amount))

    def schedule(count):
        spend(1)
        return 0.5

    def slow(problem, law, params):
        spend(10_000)
        return params

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    seconds = run({"a": dj.sgd(schedule)}, {"w": slow}, 30, seeds=2, timed=True)["a"]["seconds"]
    np.testing.assert_array_equal(seconds, [seconds["samples"]] * 2)


def test_counts_stay_exact_past_the_integers_of_float32():
    total = jax.lax.fori_loop(0, 1001, lambda _, x: add_exactly(*x, 1), (2.0**30, 0.0))
    assert float(total[0]) - float(total[1]) == 2**30 + 1001
