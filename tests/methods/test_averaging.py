"""`Averaged` and `Romberg` against their definitions, written in NumPy."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special

import depjax as dj
from depjax.base.axis import placeholders
from depjax.methods import MCSAG, SRMM, Averaged, MiniBatch, Romberg
from depjax.theory import Parameters

DATA = np.random.default_rng(0).normal(1.0, 1.0, (40, 2))
PROBLEM = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, np.zeros(2))
SGD = dj.Gradient(dj.sgd, learning_rate=0.3)
COPY = dj.Gradient(dj.sgd, learning_rate=1.0)


class Plain:
    def __init__(self, learning_rate):
        self.learning_rate = learning_rate

    def init(self, problem, params, sample):
        return ()

    def step(self, problem, key, params, state, sample):
        return params - self.learning_rate * problem.gradient(params, sample), state


class Record(NamedTuple):
    learning_rate: float
    init = Plain.init
    step = Plain.step


class Baked(Plain):
    def __init__(self, learning_rate):
        self.learning_rate = learning_rate
        self.step = Plain(learning_rate).step


class Clock(dj.base.Method):
    """Its iterate is the number of steps so far."""

    def init(self, problem, params, sample):
        return ()

    def step(self, problem, key, params, state, sample):
        return params + 1, state


def outputs(method, problem=PROBLEM, data=DATA):
    def step(carry, sample):
        carry = method.step(problem, None, *carry, sample)
        return carry, method.output(*carry)

    params = problem.initial(None)
    return jax.lax.scan(step, (params, method.init(problem, params, data[0])), data)[1]


def iterates(rate, prox=lambda x, step: x):
    path = [np.zeros(2)]
    for t, x in enumerate(DATA):
        path.append(prox(path[-1] - rate(t) * (path[-1] - x), rate(t)))
    return np.array(path[1:])


def averaged(path, start, weight=np.ones_like):
    tail, weights = path[start:], weight(np.arange(1.0, len(path) - start + 1))[:, None]
    return np.vstack([path[:start], np.cumsum(weights * tail, 0) / np.cumsum(weights, 0)])


@pytest.mark.parametrize(
    ("options", "weight"),
    [
        ({}, np.ones_like),
        ({"start": 7}, np.ones_like),
        ({"start": 7, "power": 2.5}, lambda k: scipy.special.poch(k, 2.5)),
        ({"start": 7, "half_life": 5}, lambda k: 2 ** (k / 5)),
    ],
)
def test_averaged_is_the_weighted_mean_of_the_iterates(x64, options, weight):
    expected = averaged(iterates(lambda t: 0.3), options.get("start", 0), weight)
    np.testing.assert_allclose(outputs(Averaged(SGD, **options)), expected, atol=1e-12)


@pytest.mark.slow
def test_start_fraction_and_half_life_count_samples_under_batched():
    problem = dj.problems.DictionaryLearning(features=1, rank=1, init=[[0.0]])
    methods = {
        "start": Averaged(Clock(), start=dj.Axis("start", [0, 40, 42, 99])),
        "fraction": Averaged(Clock(), fraction=dj.Axis("fraction", [0.2, 1.0])),
        "half_life": Averaged(Averaged(Clock(), start=96), half_life=8),
    }
    stream = dj.Batched(dj.IID([[1.0]]), 4)
    result = dj.sweep(
        problem, stream, methods, {"x": Parameters()}, seeds=1, samples=100, checkpoints=[100]
    )
    k = np.arange(1, 26)
    expected = [13, 18, 18, 25], [23, 13], [np.average(k, weights=2 ** (k / 2))]
    for name, means in zip(methods, expected, strict=True):
        np.testing.assert_allclose(result[name]["x"].values.ravel(), means, rtol=1e-6)


def test_only_a_fraction_reads_the_horizon():
    assert not placeholders(Romberg(Averaged(SGD, start=5, half_life=9)))
    assert placeholders(Averaged(SGD, fraction=0.5))


@pytest.mark.slow
def test_the_mean_of_1e8_samples_is_accurate_in_float32():
    method, problem, n = Averaged(COPY), dj.Problem(lambda w, x: (w - x) ** 2 / 2, 0.0), 10**8

    def step(t, carry):
        return method.step(problem, None, *carry, jnp.where(t < n // 2, 1000.0, 1001.0))

    start = jnp.float32(0)
    end = jax.lax.fori_loop(0, n, step, (start, method.init(problem, start, start)))
    assert abs(method.output(*end) - 1000.5) <= np.spacing(np.float32(1000))


def test_the_step_is_affine_in_the_float_state(x64):
    method = Romberg(Averaged(SGD, start=1))
    carry = jnp.zeros(2), method.init(PROBLEM, jnp.zeros(2), DATA[0])
    advance = jax.jit(lambda carry, sample: method.step(PROBLEM, None, *carry, sample))
    for sample in DATA[:3]:
        carry = advance(carry, sample)
    floats, counters = eqx.partition(carry, eqx.is_inexact_array)
    flat, unflatten = jax.flatten_util.ravel_pytree(floats)

    @jax.jit
    def step(z):
        moved = method.step(PROBLEM, None, *eqx.combine(unflatten(z), counters), DATA[3])
        return jax.flatten_util.ravel_pytree(eqx.filter(moved, eqx.is_inexact_array))[0]

    z = np.random.default_rng(1).normal(size=flat.size)
    np.testing.assert_allclose(
        step(z), step(flat) + jax.jvp(step, [flat], [z - flat])[1], atol=1e-12
    )


@pytest.mark.parametrize(
    ("method", "rate"),
    [
        (SGD, lambda t: 0.3),
        (Plain(0.3), lambda t: 0.3),
        (Record(0.3), lambda t: 0.3),
        (MiniBatch(SGD, 1), lambda t: 0.3),
        (dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(0.3)), lambda t: 0.3 / np.sqrt(t + 1)),
        (
            dj.Gradient(optax.sgd, learning_rate=optax.exponential_decay(0.3, 1, 0.5)),
            lambda t: 0.3 * 0.5**t,
        ),
    ],
)
def test_romberg_combines_two_averaged_runs(x64, method, rate):
    first, second = (averaged(iterates(lambda t, f=f: f * rate(t)), 5) for f in (1, 3))
    found = outputs(Romberg(Averaged(method, start=5), factor=3))
    np.testing.assert_allclose(found, (3 * first - second) / 2, atol=1e-7)


@pytest.mark.parametrize(
    ("regularizer", "prox"),
    [
        (dj.Ball(), lambda x, step: x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1)),
        (dj.L1(0.5), lambda x, step: np.sign(x) * np.maximum(np.abs(x) - 0.5 * step, 0)),
    ],
)
def test_romberg_projects_onto_a_set_and_does_not_shrink(x64, regularizer, prox):
    problem = dj.Problem(PROBLEM.loss_fn, np.zeros(2), regularizer)
    combined = 2 * iterates(lambda t: 0.3, prox) - iterates(lambda t: 0.6, prox)
    assert np.linalg.norm(combined, axis=1).max() > 1.01
    np.testing.assert_allclose(outputs(Romberg(SGD), problem), prox(combined, 0), atol=1e-12)


def test_the_protocol_is_forwarded(x64):
    inner = dj.Gradient(dj.heavy_ball, learning_rate=0.1, beta=0.5)
    seen = []
    for method in inner, Romberg(Averaged(inner)):
        start = jnp.zeros(2)
        params, state = method.step(PROBLEM, None, start, method.init(PROBLEM, start, 0), DATA[0])
        seen.append([*params, *method.extrapolate(params, state), method.output_weight(state)])
    np.testing.assert_array_equal(*seen)
    assert method.step_costs(state) == {"updates": 2, "gradients": 2}
    with pytest.raises(ValueError, match="fast and a slow copy"):
        unfit = dj.Gradient(
            lambda learning_rate: optax.lookahead(optax.sgd(1), 2, 1), learning_rate=1
        )
        Romberg(Averaged(unfit)).check(PROBLEM)


@pytest.mark.slow
def test_romberg_cancels_the_known_bias_of_least_squares():
    """With G = a·(θ − y) under `Refresh`, b = (m − 1)·E[(a − A)·G(θ*)]/A, and here θ* = 0."""
    problem = dj.Problem(lambda w, x: x[0] * (w - x[1]) ** 2 / 2, 0.0)
    stream = dj.Refresh([[0.5, 3.0], [1.5, -1.0]], 4)
    mean = Averaged(dj.Gradient(dj.sgd, learning_rate=dj.Axis("a", [0.005, 0.01])), start=2000)
    methods = {"mean": mean, "romberg": Romberg(mean, dj.Axis("factor", [0.5, 2]))}
    result = dj.sweep(problem, stream, methods, {"x": Parameters()}, seeds=128, samples=150_000)
    for name, b in [("mean", 3 * 0.75), ("romberg", 0)]:
        runs = result[name]["x"].isel(samples=-1)
        error = runs.std("seed") / 128**0.5
        assert (abs(runs.mean("seed") - b * runs.a) < 4 * error).all()
        assert (error < 0.1 * 2.25 * runs.a).all()


@pytest.mark.slow
def test_a_config_names_them_around_a_table_method(tmp_path):
    (tmp_path / "a.toml").write_text("""
        seeds = 2
        samples = 4000
        problem.use = "QuarticBox"
        stream.use = "IID"
        measures.error.use = "Distance"
        measures.gap.use = "ObjectiveGap"
        measures.interval = { use = "BatchMeans", batches = { sweep = [4, 8] } }
        [methods.sag]
        use = "Romberg"
        method.use = "Averaged"
        method.fraction = 0.25
        method.method = { use = "MCSAG", learning_rate = { sweep = [0.02, 0.04] } }
    """)
    last = dj.config.load_config(tmp_path / "a.toml").run()["sag"].dataset.isel(samples=-1)
    assert last["error"].max() < 1e-3 and abs(last["gap"]).max() < 1e-4


@pytest.mark.parametrize("wrap", [lambda stream: stream, lambda stream: dj.Batched(stream, 2)])
def test_romberg_refuses_a_stream_that_reads_the_parameters(wrap):
    problem, methods = dj.problems.SoftMinimum(), {"a": Romberg(Averaged(SGD))}
    with pytest.raises(ValueError, match="this stream reads the parameters"):
        dj.sweep(problem, wrap(problem.stream), methods, {"x": Parameters()}, seeds=1, samples=4)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Averaged(dj.sgd), TypeError, "a method is"),
        (lambda: Averaged(SGD, start=0.5), ValueError, "start must be a whole number"),
        (lambda: Averaged(SGD, fraction=2), ValueError, "fraction must be at most 1"),
        (lambda: Averaged(SGD, start=1, fraction=0.5), ValueError, "start or fraction"),
        (lambda: Averaged(SGD, power=1, half_life=5), ValueError, "power or half_life"),
        (lambda: outputs(Averaged(SGD, fraction=0.5)), ValueError, "only a sweep knows"),
        (lambda: Romberg(MCSAG(0.1), dj.Axis("f", [1, 2])), ValueError, "factor must not be 1"),
        (lambda: Romberg(Averaged(SRMM(1.0))), ValueError, "this method has none"),
        (lambda: Romberg(dj.Axis("m", [SGD, optax.sgd(0.1)])), ValueError, "this method has none"),
        (lambda: outputs(Romberg(Baked(0.1))), ValueError, "its step does not read it"),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
