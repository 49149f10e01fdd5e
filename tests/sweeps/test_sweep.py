import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import psutil
import pytest
import xarray as xr

import depjax as dj
from depjax.base import DepjaxWarning, Horizon
from depjax.sweeps.experiment import make_experiment
from depjax.sweeps.saved.signature import observe
from depjax.theory import Parameters

PROBLEM = dj.QuarticBox()
POINT = {"point": Parameters()}
TILT = np.array([0, 0, 0, 0, 0, 0, 1, 1])


def psgd(c):
    return {"psgd": dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(c))}


def squared(w, x):
    return jnp.sum((w - x) ** 2) / 2


class Echo:
    """A plain object as a method. Its iterate is the last sample, which shows the data."""

    def init(self, problem, params, sample):
        return ()

    def step(self, problem, key, params, state, sample):
        return sample, state


def test_each_cell_is_algorithm_1_on_the_data_that_all_methods_share(x64):
    stream = dj.Refresh(PROBLEM.states, dj.Axis("m", [1, 8]))
    methods = psgd(dj.Axis("c", [0.1, 1.0, 3.0])) | {"echo": Echo()}
    result = dj.sweep(PROBLEM, stream, methods, POINT, seeds=3, samples=300, checkpoints=range(301))
    data = result["echo"]["point"].values[:, :, None]
    c, theta = np.array([0.1, 1.0, 3.0])[:, None], np.ones((3, 2, 3, 8))
    for t in range(1, 301):
        gradient = theta - theta**3 / 3 - TILT + data[..., t, :]
        theta = np.clip(theta - c / np.sqrt(t) * gradient, -1.5, 1.5)
        np.testing.assert_allclose(result["psgd"]["point"][..., t, :], theta, atol=1e-10)
    assert result["psgd"]["point"].dims == ("seed", "m", "c", "samples", "point_0")
    assert result.attrs["precision"] == "float64"


@pytest.mark.slow
def test_the_noise_floor_has_its_exact_constant():
    """E‖∇φ‖² → K·(2m − 1)·α_t. The two active constraints add 14.6·(m·α_t)², 2% at m = 16: while
    its noise is +1, such a coordinate drifts off its face, by an exponential distance."""
    m, c, checkpoints = np.array([1, 4, 16]), 0.1, np.arange(100_000, 200_001, 20_000)
    stream = dj.Refresh(PROBLEM.states, dj.Axis("m", m))
    measures = {"g": dj.MoreauGradient(squared=True)}
    result = dj.sweep(
        PROBLEM, stream, psgd(c), measures, seeds=192, samples=200_000, checkpoints=checkpoints
    )
    m, rate = m[:, None], c / np.sqrt(checkpoints)
    predicted = 3 * (2.5 / 3.5) ** 2 * (2 * m - 1) * rate + 14.6 * (m * rate) ** 2
    ratio = (result["psgd"]["g"].values / predicted).mean(-1)
    error = ratio.std(0) / np.sqrt(192)
    assert (error < 0.02).all()
    assert (np.abs(ratio.mean(0) - 1) < 3 * error).all(), ratio.mean(0)


@pytest.mark.slow
def test_a_cell_does_not_depend_on_the_grid_the_seeds_or_the_checkpoints(monkeypatch):
    measures = {"g": dj.RandomIterate(dj.Objective())} | POINT
    stream = dj.Refresh(PROBLEM.states, dj.Axis("m", [1, 4, 16]))
    methods = psgd(dj.Axis("c", [0.1, 0.3, 1.0]))
    grid = dj.sweep(PROBLEM, stream, methods, measures, seeds=5, samples=1000)["psgd"].dataset
    one = dj.Refresh(PROBLEM.states, 4), psgd(0.3), measures
    alone = dj.sweep(PROBLEM, *one, seeds=1, samples=1000, checkpoints=[7, 777, 1000])[
        "psgd"
    ].dataset
    for name in measures:
        expected = grid[name].sel(seed=0, m=4, c=0.3, samples=1000)
        np.testing.assert_allclose(alone[name].sel(seed=0, samples=1000), expected, atol=1e-5)
    other = dj.sweep(PROBLEM, *one, seeds=1, samples=1000, seed=1)["psgd"]
    assert other["g"][0, -1] != alone["g"][0, -1]

    free = psutil.virtual_memory()._replace(available=25 * 10**4)  # room for a few cells in a block
    monkeypatch.setattr(psutil, "virtual_memory", lambda: free)
    blocks = dj.sweep(PROBLEM, stream, methods, measures, seeds=5, samples=1000)["psgd"].dataset
    xr.testing.assert_allclose(blocks, grid, atol=1e-5)


@pytest.fixture
def compiled():
    """One entry for each program that XLA is asked for."""
    found = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            found.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield found
    jax.monitoring.unregister_event_duration_listener(listen)


def test_new_constants_data_and_horizons_do_not_recompile(compiled):
    def run(scale, samples):
        def loss(w, x):
            return 0.75 * squared(w, x)

        problem = dj.Problem(loss, np.zeros(2), dj.Ball(scale), smoothness=scale)
        stream = dj.Refresh(scale * np.eye(2), dj.Axis("m", [scale, 9]))
        methods = psgd(dj.Axis("c", [0.1 * scale, 1])) | {
            "heavy": dj.Gradient(
                dj.heavy_ball, learning_rate=scale, beta=1 / scale if scale > 1 else 1
            )
        }
        measures = {"g": dj.GradientMapping()}
        return dj.sweep(problem, stream, methods, measures, seeds=2, samples=samples, seed=samples)

    run(1, 10)
    count = len(compiled)
    run(2, 1000)
    assert 0 < count == len(compiled)


def test_a_constant_that_the_loss_closes_over_may_change_between_sweeps():
    target, settings = 1.0, {"weights": {"loss": 1.0}}
    problem = dj.Problem(lambda w, x: settings["weights"]["loss"] * squared(w, target), 0.0)

    def first_step():
        result = dj.sweep(problem, dj.IID([0.0]), psgd(1.0), POINT, seeds=1, samples=1)
        return result["psgd"]["point"].item()

    assert first_step() == 1
    target = 3.0
    assert first_step() == 3
    settings["weights"]["loss"] = 0.5
    assert first_step() == 1.5


def test_a_chain_and_a_counter_are_not_repeated_along_axes_that_they_ignore():
    stream = dj.Refresh(PROBLEM.states, dj.Axis("m", [1, 4, 16]))
    experiment = make_experiment(
        PROBLEM, stream, psgd(dj.Axis("c", [1.0, 2.0])), POINT, 5, 10, None, 0
    )
    (program,), _ = observe(experiment)
    shapes = {str(name): program.slots[name].grid_shape([5, 3, 2]) for name in program.carry}
    assert shapes["params.0"] == (5, 3, 2, 8)
    assert shapes["stream.0"] == (5, 3, 1)
    assert shapes["method.0"] == (1, 1, 1), "the optimizer's count"


def test_a_diverged_cell_is_flagged_and_leaves_its_neighbours_alone():
    problem = dj.Problem(lambda w, x: (w - x) ** 4, init=1.0, smoothness=60.0)
    measures = {"g": dj.MoreauGradient(), "f": dj.RandomIterate(dj.Objective())}
    methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=dj.Axis("rate", [0.01, 10.0]))}
    with pytest.warns(DepjaxWarning, match="3 of 6 runs diverged"):
        result = dj.sweep(problem, dj.IID([-0.5, 0.5]), methods, measures, seeds=3, samples=100)
    node = result["sgd"].dataset
    assert node["diverged"].values.tolist() == [[False, True]] * 3
    for name in measures:
        assert not np.isnan(node[name]).any()
        assert np.isfinite(node[name].sel(rate=0.01)).all()
        assert np.isposinf(node[name].sel(rate=10.0, samples=100).mean("seed"))


def test_a_diverged_run_reads_the_worst_of_a_maximised_measure():
    def reward(problem, law, w):
        return jnp.exp(-((w - 2) ** 2))

    measures = {
        "reward": dj.theory.Maximize(reward),
        "outside": dj.theory.Maximize(dj.theory.BestCheckpoint(reward)),
        "inside": dj.theory.BestCheckpoint(dj.theory.Maximize(reward)),
        "plain": reward,
    }
    methods = {"a": dj.Gradient(dj.sgd, learning_rate=dj.Axis("c", [0.1, 1e4], tune=False))}
    with pytest.warns(DepjaxWarning, match="1 of 2 runs diverged"):
        result = dj.sweep(
            dj.Problem(squared, 0.0), dj.IID([3.0]), methods, measures, seeds=1, samples=50
        )
    good, bad = (result["a"].dataset.sel(seed=0, c=c) for c in (0.1, 1e4))
    for name in ("outside", "inside"):
        np.testing.assert_array_equal(good[name], np.maximum.accumulate(good["reward"].values))
    assert [bad[name].values[-1] for name in measures] == [-np.inf] * 3 + [np.inf]
    assert [good[name].attrs.get("direction") for name in measures] == ["maximize"] * 3 + [None]
    assert result["a"].attrs["method_axes"] == "[]"


def test_a_reading_in_doubt_is_withheld_and_is_no_divergence():
    class Doubtful(dj.base.Measure):
        def certify(self, problem, law, w):
            return dj.base.Reading(w, jnp.where((w > 1) & (w < 2), w, 0))

        def explain(self, doubt):
            return f"it was at {doubt:g}"

    parts = dj.Problem(squared, 0.0), dj.IID([3.0]), {"a": dj.sgd(0.5)}, {"w": Doubtful()}
    with pytest.warns(DepjaxWarning, match="'w' are withheld as NaN: it was at 1.5"):
        node = dj.sweep(*parts, seeds=1, samples=2)["a"]
    np.testing.assert_array_equal(node["w"], [[np.nan, 2.25]])
    assert node["w"].attrs["withheld"] == "it was at 1.5" and not node["diverged"].any()


def test_late_small_steps_are_kept_in_float32_and_across_a_resume(tmp_path):
    """With steps 1/t the iterate is the mean of the samples, which float64 computes exactly."""
    values = 100 + np.random.default_rng(0).normal(size=64).astype(np.float32)
    methods = {"a": dj.Gradient(dj.sgd, learning_rate=dj.optim.InversePower(1.0, 1.0))}
    parts = dj.Problem(squared, 0.0), dj.streams.Recorded(np.sort(values)), methods, POINT
    dj.sweep(*parts, seeds=1, samples=500_001, out=tmp_path / "out.nc")
    resumed = dj.sweep(*parts, seeds=1, samples=10**6, out=tmp_path / "out.nc")
    assert abs(resumed["a"]["point"].values[0, -1] - values.mean(dtype=float)) < 1e-4
    xr.testing.assert_identical(resumed, dj.sweep(*parts, seeds=1, samples=10**6))


def test_a_gradient_that_is_about_to_overflow_does_not_read_zero():
    problem = dj.Problem(lambda w, x: w @ x, np.zeros(2), smoothness=1.0)
    parts = dj.IID([[2e38, 1e38]]), {"a": dj.sgd(1e-37)}, {"g": dj.GradientMapping()}
    result = dj.sweep(problem, *parts, seeds=8, samples=1)
    np.testing.assert_allclose(result["a"]["g"], 5**0.5 * 1e38, rtol=1e-5)


def test_debug_nans_reaches_the_threads():
    problem = dj.Problem(lambda w, x: jnp.sqrt(w - x), 0.0)
    with jax.debug_nans(), pytest.raises(FloatingPointError, match="nan"):
        dj.sweep(problem, dj.IID([1.0]), psgd(0.1), POINT, seeds=1, samples=3)


def test_a_dry_run_has_the_shape_and_the_fingerprints_of_the_real_one():
    class Knowing(Echo):
        def step(self, problem, key, params, state, sample):
            return params - problem.gradient(params, sample) / (9 * problem.smoothness), state

    parts = PROBLEM, dj.IID(PROBLEM.states), psgd(dj.Axis("c", [0.1, 1.0])) | {"b": Knowing()}
    empty, real = (f(*parts, POINT, seeds=2, samples=5) for f in (dj.sweeps.dry_run, dj.sweep))
    assert empty.attrs["fingerprints"] == real.attrs["fingerprints"]
    assert empty["psgd"]["point"].isnull().all() and empty["psgd"].sizes == real["psgd"].sizes
    assert ["problem.smoothness" in empty[k].attrs["reads"] for k in empty] == [False, True]


def test_batches_count_their_samples_and_sizes_are_looped_over():
    class Count:
        def init(self, key):
            return 0.0

        def step(self, key, state, params):
            return state + 1.0, state + 1.0

    stream = dj.Batched(Count(), dj.Axis("n", [1, 4]))
    methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=dj.Axis("rate", [1.0, 0.5]))}
    result = dj.sweep(dj.Problem(squared, 0.0), stream, methods, POINT, seeds=1, samples=10)
    point = result["sgd"]["point"].sel(seed=0, rate=1.0)  # a unit step lands on the batch's mean
    assert point.sel(n=1).values.tolist() == [1, 2, 3, 4, 5, 6, 8, 10]
    assert point.sel(n=4).values.tolist() == [0, 0, 0, 2.5, 2.5, 2.5, 6.5, 6.5]


def test_a_plain_stream_gets_a_reference_law_and_is_traced_again_when_changed():
    class Alternate:
        high = 1.0

        def init(self, key):
            return jnp.array(False)

        def step(self, key, state, params):
            return jnp.where(state, self.high, 0.0), ~state

    stream, problem = Alternate(), dj.Problem(lambda w, x: x + 0 * w, 0.0)
    for high in [1.0, 3.0]:
        stream.high = high
        result = dj.sweep(problem, stream, psgd(1.0), {"f": dj.Objective()}, seeds=1, samples=2)
        np.testing.assert_allclose(result["psgd"]["f"], high / 2)
    assert result["psgd"].attrs["law"] == "reference sample of 4096"


def test_a_stream_that_reads_the_parameters_differs_by_cell():
    class Mirror(dj.base.Stream):
        def init(self, key):
            return jnp.zeros(())

        def step(self, key, state, params):
            return state, params + 1

    methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=dj.Axis("rate", [0.5, 1.0]))}
    result = dj.sweep(dj.Problem(squared, 0.0), Mirror(), methods, POINT, seeds=1, samples=5)
    for rate in [0.5, 1.0]:
        w = state = 0.0
        for _ in range(5):
            w, state = w - rate * (w - state), w + 1
        assert result["sgd"]["point"].sel(rate=rate, samples=5).item() == w


def test_axes_over_whole_components_and_the_horizon():
    problems = {
        "near": dj.Problem(squared, dj.Axis("start", [1.0, 2.0])),
        "far": dj.Problem(squared, 8.0),
    }
    methods = {"sgd": dj.Gradient(lambda T: dj.sgd(1 / T), T=Horizon())}
    result = dj.sweep(
        dj.Axis("problem", problems), dj.IID([0.0]), methods, POINT, seeds=1, samples=4
    )
    point = result["sgd"]["point"].sel(seed=0, samples=4).transpose("problem", "start")
    np.testing.assert_allclose(point, np.array([[1, 2], [8, 8]]) * 0.75**4)


@pytest.mark.slow
def test_stock_optimizers_equinox_parameters_and_a_float64_closure():
    target = np.array([1.0, -2.0])
    params, rest = eqx.partition(
        eqx.nn.MLP(2, 2, 3, 1, jnp.tanh, key=jax.random.key(0)), eqx.is_inexact_array
    )

    def loss(p, x):
        return jnp.sum((eqx.combine(p, rest)(x["input"]) - target) ** 2)

    methods = {
        "adam": optax.adam(0.05),
        "polyak": dj.Gradient(optax.polyak_sgd),
        "noisy": dj.Gradient(optax.noisy_sgd, learning_rate=0.05, eta=1e-4, key=jax.random.key(1)),
    }
    measures = {"f": dj.Objective(), "g": dj.MoreauGradient()}
    problem, stream = dj.Problem(loss, params, smoothness=1e3), dj.IID({"input": np.eye(2)})
    result = dj.sweep(
        problem, stream, methods, measures, seeds=1, samples=400, checkpoints=[0, 400]
    )
    for node in result.children.values():
        assert node["f"][0, -1] < 1e-3 * node["f"][0, 0]


def test_float32_parameters_stay_float32_under_x64(x64):
    problem = dj.Problem(squared, jnp.zeros(2, jnp.float32), dj.Ball(1.0), smoothness=1.0)
    measures = {"g": dj.RandomIterate(dj.MoreauGradient())}
    result = dj.sweep(problem, dj.IID(np.eye(2)), psgd(0.5), measures, seeds=2, samples=50)
    assert result.attrs["precision"] == "float32"
    assert np.isfinite(result["psgd"]["g"]).all()


@pytest.mark.slow
def test_counters_and_step_sizes_are_right_after_1e8_samples():
    class Clock(dj.base.Method):
        def init(self, problem, params, sample):
            return dj.sgd(dj.InverseSqrt(1.0)).init(sample)

        def step(self, problem, key, params, state, sample):
            update, state = dj.sgd(dj.InverseSqrt(1.0)).update(-sample, state)
            return (update, (state.count % 1000).astype(float)), state

    class Ones(dj.base.BlockStream):
        def init(self, key):
            return ()

        def noise(self, key, n):
            return jnp.zeros(n)

        def advance(self, noise, state, params):
            return jnp.ones(()), state

    n, problem = 10**8 + 7, dj.Problem(squared, (0.0, 0.0))
    result = dj.sweep(
        problem, Ones(), {"clock": Clock()}, POINT, seeds=1, samples=n, checkpoints=[n]
    )
    np.testing.assert_allclose(result["clock"]["point"][0, 0], [n**-0.5, 7], rtol=1e-6)


def test_a_random_start_is_projected_and_a_fixed_one_is_refused():
    stream, box = dj.IID([0.0]), dj.Box(-0.1, 0.1)
    problem = dj.Problem(squared, lambda key: jax.random.normal(key), box)
    with pytest.warns(DepjaxWarning, match="projected"):
        result = dj.sweep(problem, stream, psgd(1.0), POINT, seeds=8, samples=1, checkpoints=[0, 1])
    starts = result["psgd"]["point"].sel(samples=0).values
    assert np.abs(starts).max() == np.float32(0.1) and len(set(starts)) > 1
    with pytest.raises(ValueError, match="init lies outside its Box"):
        dj.sweep(dj.Problem(squared, 3.0, box), stream, psgd(1.0), POINT, seeds=8, samples=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"samples": 2**31}, "at most 2,000,000,000"),
        ({"seeds": 10**9, "samples": 10**9}, r"the result would take [\d,.]+ GB"),
        ({"checkpoints": [11]}, "at most 10"),
        ({"methods": {}}, "methods is empty"),
        ({"methods": {"a": dj.sgd}}, "dj.Gradient"),
        ({"methods": psgd(dj.Axis("m", [1.0]))}, "'psgd': axis 'm' has two sets of values"),
        ({"measures": {"m": dj.Objective()}}, "cannot be called 'm'"),
        (
            {
                "problem": dj.problems.Composite(
                    squared, 0.0, weak_convexity=dj.Axis("rho", [1.0, 5.0])
                ),
                "measures": {"g": dj.MoreauGradient(dj.Axis("rh", [10.0, 3.0]))},
            },
            "measure 'g': rho_hat .* got 3.0 and 5.0",
        ),
        ({"methods": psgd(dj.Axis("point_0", [1.0]))}, "cannot hold one of the names"),
        ({"measures": {"updates": dj.Objective()}, "timed": True}, "records 'updates'"),
        ({"timed": "no"}, "timed must be true or false"),
        ({"stream": np.ones(3)}, "a stream is an instance"),
        ({"stream": dj.IID(np.ones((2, 3)))}, r"shape \(8,\); got \(3,\)"),
        ({"stream": dj.IID(np.full((2, 8), 2**40))}, "32 bits"),
        (
            {
                "methods": {
                    "a": dj.Gradient(dj.heavy_ball, learning_rate=1.0, beta=dj.Axis("b", [1, 2]))
                }
            },
            "method 'a': beta must be at most 1",
        ),
        ({"methods": {"a": dj.proximal(dj.sgd(0.1), dj.L1(1.0))}}, "leave out dj.proximal"),
        (
            {"problem": dj.Problem(squared, 0.0), "methods": {"a": Echo()}},
            r"changed the shapes of the parameters from \(\) to \(8,\)",
        ),
    ],
)
def test_bad_arguments_are_refused_by_name(changes, message):
    arguments = {
        "problem": PROBLEM,
        "stream": dj.Refresh(PROBLEM.states, dj.Axis("m", [1, 2])),
        "methods": psgd(1.0),
        "measures": POINT,
        "seeds": 1,
        "samples": 10,
    }
    with pytest.raises((ValueError, TypeError), match=message):
        dj.sweep(**arguments | changes)


@pytest.mark.slow
def test_several_devices_give_the_result_of_one(tmp_path):
    program = f"""
import depjax as dj
from depjax.sweeps import run
used, advance = set(), run.advance
def spy(*arguments):
    progress = advance(*arguments)
    used.update(next(iter(progress.carry.values())).devices())
    return progress
run.advance = spy
problem = dj.QuarticBox()
methods = {{"psgd": dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(0.3))}}
dj.sweep(problem, dj.IID(problem.states), methods, {{"point": dj.theory.Parameters()}},
         seeds=64, samples=500, out={str(tmp_path / "out.nc")!r})
assert len(used) == 3, used
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)
    here = dj.sweep(PROBLEM, dj.IID(PROBLEM.states), psgd(0.3), POINT, seeds=64, samples=500)
    there = dj.load_result(tmp_path / "out.nc")
    xr.testing.assert_allclose(there["psgd"].dataset, here["psgd"].dataset, atol=1e-5)


@pytest.mark.parametrize("saved", [False, True])
def test_a_sweep_finds_a_chains_relaxation_time_once(saved, tmp_path, monkeypatch):
    asked = []
    found = property(lambda chain: asked.append(chain) or 2.0)
    monkeypatch.setattr(dj.MarkovChain, "relaxation_time", found)
    chain = dj.MarkovChain(np.full((16, 16), 1 / 16), PROBLEM.states)
    out = tmp_path / "out.nc" if saved else None
    result = dj.sweep(PROBLEM, chain, psgd(0.3), POINT, seeds=2, samples=100, out=out)
    assert result["psgd"].attrs["relaxation_time"] == 2.0
    assert len(asked) == 1
