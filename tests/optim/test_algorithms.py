"""The optimizers against the paper's algorithms, written out line by line in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import depjax as dj
from depjax.base.tracing import reads
from depjax.optim import AlmostSure, InverseLinear, InversePower, InverseSqrtHorizon
from depjax.optim.states import extrapolate, output_weight

T = 200
DATA = np.random.default_rng(0).normal(size=(T + 1, 5)) + np.array([2.0, -2.0, 0.0, 0.5, 1.0])
START = np.full(5, 0.2)


def gradient(theta, x):
    return theta - theta**3 / 3 - x


def onto_simplex(v):
    level = np.max((np.cumsum(np.sort(v)[::-1]) - 1) / np.arange(1, len(v) + 1))
    return np.maximum(v - level, 0)


REGULARIZERS = {
    "box": (dj.Box(-0.5, 0.5), lambda v, step: np.clip(v, -0.5, 0.5)),
    "ball": (dj.Ball(0.8), lambda v, step: v * min(1, 0.8 / np.linalg.norm(v))),
    "simplex": (dj.Simplex(1.0), lambda v, step: onto_simplex(v)),
    "l1 on a box": (
        dj.prox.Constrained(dj.L1(0.7), dj.Box(-1, 1)),
        lambda v, step: np.clip(np.sign(v) * np.maximum(np.abs(v) - 0.7 * step, 0), -1, 1),
    ),
}


def algorithm_1(c, prox):
    theta = START
    for t in range(1, T + 1):
        alpha = c / np.sqrt(t)
        theta = prox(theta - alpha * gradient(theta, DATA[t - 1]), alpha)
        yield theta


def algorithm_2(alpha, prox, v=0.3, eps=0.0):
    theta = START
    for t in range(1, T + 1):
        g = gradient(theta, DATA[t - 1])
        v = v + g @ g
        step = alpha / (np.sqrt(v) + eps)
        theta = prox(theta - step * g, step)
        yield theta


def algorithm_3(c, prox, beta=0.2):
    theta = START
    z = beta * gradient(theta, DATA[0])
    for t in range(1, T + 1):
        alpha, next_alpha = c / np.sqrt(t), c / np.sqrt(t + 1)
        new = prox(theta - alpha * z, alpha * beta)
        z = beta * gradient(new, DATA[t]) + (1 - beta) / next_alpha * (theta - new)
        theta = new
        yield theta


ALGORITHMS = {
    "sgd": (lambda c: dj.sgd(dj.InverseSqrt(c)), algorithm_1),
    "adagrad": (lambda c: dj.adagrad_norm(c, v0=0.3), algorithm_2),
    "heavy ball": (lambda c: dj.heavy_ball(dj.InverseSqrt(c), 0.2), algorithm_3),
    "appendix J": (
        lambda c: dj.adagrad_norm(c, v0=0, eps=0.5),
        lambda c, prox: algorithm_2(c, prox, v=0.0, eps=0.5),
    ),
    "beta = 1": (lambda c: dj.heavy_ball(dj.InverseSqrt(c), 1), algorithm_1),
}


def split(vector):
    return {"a": vector[:1], "b": (vector[1:].reshape(2, 2),)}


def compare_with_the_literal_algorithm(algorithm, name, tolerance):
    (factory, literal), (regularizer, prox) = ALGORITHMS[algorithm], REGULARIZERS[name]

    def run(c):
        optimizer = dj.proximal(factory(c), regularizer)

        def step(carry, x):
            params, state = carry
            updates, state = optimizer.update(
                jax.tree.map(gradient, params, split(x)), state, params
            )
            params = optax.apply_updates(params, updates)
            return (params, state), jnp.concatenate([params["a"], params["b"][0].ravel()])

        return jax.lax.scan(step, (split(START), optimizer.init(split(START))), DATA[:T])[1]

    moves = []

    def recording(v, step):
        moves.append(np.any(prox(v, step) != v))
        return prox(v, step)

    constants = np.array([0.3, 1.0])
    expected = [list(literal(c, recording)) for c in constants]
    np.testing.assert_allclose(jax.jit(jax.vmap(run))(constants), expected, rtol=0, atol=tolerance)
    assert np.mean(moves) > 0.5


@pytest.mark.parametrize(
    ("algorithm", "name"),
    [(algorithm, name) for algorithm in list(ALGORITHMS)[:3] for name in REGULARIZERS]
    + [("appendix J", "box"), ("beta = 1", "box")],
)
def test_iterates_match_the_literal_algorithm(algorithm, name, x64):
    compare_with_the_literal_algorithm(algorithm, name, 1e-10)


@pytest.mark.parametrize("algorithm", list(ALGORITHMS)[:3])
def test_float32_iterates_match_to_rounding(algorithm):
    compare_with_the_literal_algorithm(algorithm, "l1 on a box", 1e-5)


def test_heavy_ball_is_optax_momentum_only_without_a_constraint():
    def path(optimizer, regularizer):
        def step(carry, x):
            updates, state = optimizer.update(carry[0] - x, carry[1], carry[0])
            params = regularizer.project(carry[0] + updates)
            return (params, state), params

        return jax.lax.scan(step, (START, optimizer.init(START)), DATA)[1]

    def gap(regularizer):
        theirs = path(optax.sgd(0.2 * 0.5, momentum=1 - 0.2), regularizer)
        return jnp.abs(path(dj.heavy_ball(0.5, 0.2), regularizer) - theirs).max()

    free, boxed = jax.jit(lambda: (gap(dj.prox.Unconstrained()), gap(dj.Box(-0.5, 0.5))))()
    assert free < 1e-5
    assert boxed > 0.1


def test_a_sweep_fills_in_the_horizon():
    problem = dj.Problem(lambda w, x: w * x, init=0.0)
    method = dj.Gradient(dj.sgd, learning_rate=InverseSqrtHorizon(0.5))
    measures = {"w": dj.theory.Parameters()}
    result = dj.sweep(problem, dj.IID([1.0]), {"sgd": method}, measures, seeds=1, samples=16)
    assert result["sgd"]["w"].sel(samples=[1, 16]).values.tolist() == [[-0.125, -2.0]]


@pytest.mark.parametrize("algorithm", list(ALGORITHMS)[:3])
@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_states_and_updates_keep_their_dtypes(algorithm, kind, x64):
    def step(c, params):
        optimizer = dj.proximal(ALGORITHMS[algorithm][0](c), dj.L1(c))
        state = optimizer.init(params)
        return (params, state), optimizer.update(params, state, params)

    before, after = jax.eval_shape(step, np.float64(0.1), split(START.astype(kind)))
    assert before == after
    assert after[1].count.dtype == np.int32


def test_adagrad_sums_accurately_over_1e8_float32_steps():
    optimizer = dj.adagrad_norm(1.0)

    def step(t, state):
        return optimizer.update(1 + (t % 4).astype(jnp.float32) / 8, state)[1]

    state = jax.jit(lambda: jax.lax.fori_loop(0, 10**8, step, optimizer.init(0.0)))()
    exact = 1e8 * np.mean((1 + np.arange(4) / 8) ** 2)
    assert int(state.count) == 10**8
    assert float(state.total) == pytest.approx(exact, rel=2e-7)
    assert float(state.prox_step) == pytest.approx(exact**-0.5, rel=3e-7)


def test_adagrad_at_zero_and_at_overflow():
    optimizer = dj.adagrad_norm(1.0, v0=0)
    update = jax.jit(optimizer.update)
    assert update(0.0, optimizer.init(0.0))[0] == 0
    assert np.isnan(update(1e20, optimizer.init(0.0))[0])
    first, state = update(1.5e19, optimizer.init(0.0))
    assert float(first) == pytest.approx(-1)
    assert np.isnan(update(1.5e19, state)[0])


def test_the_runner_gets_the_projection_itself():
    optimizer = dj.sgd(1.0)
    problem = dj.Problem(lambda w, x: w * x, 0.0, dj.Box(-1, 0.1))
    params, _ = dj.Gradient(optimizer).update(problem, 3.0, optimizer.init(3.0), 0.0)
    assert params == np.float32(0.1)


def test_output_weights_and_the_extrapolated_point():
    rate = dj.InverseSqrt(2.0)

    @jax.jit
    def after_four_steps():
        results = []
        chained = optax.chain(optax.clip(9.0), dj.sgd(rate))
        for optimizer in (
            chained,
            dj.heavy_ball(rate, 0.25),
            dj.adagrad_norm(3.0),
            optax.adam(0.1),
        ):
            state = optimizer.init(0.0)
            for params in (0.0, 1.0, 2.0, 3.0):
                _, state = optimizer.update(1.0, state, params)
            results.append((output_weight(state), extrapolate(5.0, state)))
        return results

    np.testing.assert_allclose(after_four_steps(), [(1, 5), (1, 11), (1, 5), (1, 5)], rtol=1e-6)


@pytest.mark.parametrize("algorithm", ["sgd", "heavy ball"])
def test_step_sizes_do_not_depend_on_the_parameters(algorithm):
    optimizer = dj.proximal(ALGORITHMS[algorithm][0](0.1), dj.Ball())

    def scalars(params):
        state = optimizer.update(params, optimizer.init(params), params)[1]
        return state.count, state.prox_step

    assert not reads(scalars, START)


@pytest.mark.parametrize(
    ("schedule", "formula"),
    [
        (dj.InverseSqrt(0.3), lambda t: 0.3 / np.sqrt(t)),
        (dj.InverseSqrt(0.3, offset=1), lambda t: 0.3 / np.sqrt(t + 1)),
        (InverseSqrtHorizon(0.3, horizon=100), lambda t: 0.03 + 0 * t),
        (AlmostSure(0.3, 0.5), lambda t: 0.3 / np.sqrt(t) / np.log(t + np.e - 1) ** 1.5),
        (InverseLinear(2, 3, 4), lambda t: 2 / (3 * t + 4)),
        (InversePower(0.3, 0.75, offset=9), lambda t: 0.3 / (t + 9) ** 0.75),
    ],
)
def test_schedules_start_at_t_1_and_reach_the_last_int32(schedule, formula):
    counts = np.array([0, 1, 99, 10**8, 2**31 - 1], np.int32)
    found = jax.jit(lambda s, count: s(count))(schedule, counts)
    np.testing.assert_allclose(found, formula(counts + 1.0), rtol=1e-6)


def test_the_first_step_is_the_constant():
    assert dj.InverseSqrt(0.3)(0) == 0.3


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: dj.sgd(-0.1), ValueError, "learning_rate must be greater than 0"),
        (lambda: dj.sgd("fast"), TypeError, "learning_rate must be a number"),
        (lambda: dj.sgd(dj.InverseSqrt), TypeError, "call it"),
        (lambda: dj.sgd(dj.Axis("c", [0.1])), TypeError, "keyword of Gradient"),
        (lambda: dj.heavy_ball(0.1, 0), ValueError, "beta must be greater than 0"),
        (lambda: dj.heavy_ball(0.1, 1.5), ValueError, "beta must be at most 1"),
        (lambda: dj.heavy_ball(0.1, 1).update(0.0, None), ValueError, "needs the parameters"),
        (lambda: dj.adagrad_norm(0.1, v0=-1), ValueError, "v0 must be at least 0"),
        (lambda: dj.InverseSqrt(dj.Axis("c", [1, 0])), ValueError, "c must be greater than 0"),
        (lambda: dj.InverseSqrt(dj.Axis("c", [1]))(0), ValueError, "only a sweep fills in"),
        (lambda: InverseSqrtHorizon(1.0)(0), ValueError, "give horizon a number"),
        (lambda: InverseLinear(1, 1, -1), ValueError, r"c2 \+ c3"),
        (lambda: InversePower(1, -0.7), ValueError, "power must be at least 0"),
        (lambda: AlmostSure(1, epsilon=0), ValueError, "epsilon must be greater than 0"),
        (lambda: dj.proximal(dj.sgd, dj.Ball()), TypeError, "optax transformation"),
        (lambda: dj.proximal(dj.sgd(1), dj.Ball()).update(0.0, None), ValueError, "parameters"),
    ],
)
def test_bad_arguments_are_named(action, error, message):
    with pytest.raises(error, match=message):
        action()
