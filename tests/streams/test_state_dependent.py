"""A kernel that moves with the parameters, and the problem whose mean field is a gradient."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from small_graphs import assert_frequencies, quick_compilation  # noqa: F401

import depjax as dj
from depjax.problems import SoftMinimum
from depjax.streams import StateDependentChain
from depjax.theory import diagnose

ANY_MATRIX = StateDependentChain(lambda params: params, np.arange(3.0))
weights_of = jax.jit(jax.vmap(lambda matrix: ANY_MATRIX.law(matrix)[1]))


def test_the_law_is_right_for_every_pattern_of_zeros_and_nan_where_it_is_not_unique():
    rows = [row for row in itertools.product([0, 1], repeat=3) if any(row)]
    weights = np.array(list(itertools.product(rows, repeat=3))) * np.array([1.0, 2.0, 4.0])
    matrices = weights / weights.sum(axis=2, keepdims=True)
    limits = np.linalg.matrix_power((matrices + np.eye(3)) / 2, 1024)
    unique = np.ptp(limits, axis=1).max(axis=1) < 1e-9
    expected = np.where(unique[:, None], limits[:, 0], np.nan)
    np.testing.assert_allclose(weights_of(matrices), expected, atol=1e-6)


def test_the_law_keeps_tiny_probabilities_in_float32():
    matrix = np.array([[1, 1e-17, 0], [2e-17, 1, 1e-30], [0.5, 0, 0.5]])
    np.testing.assert_allclose(weights_of(matrix[None])[0], [2 / 3, 1 / 3, 2e-30 / 3], rtol=1e-5)


def test_transitions_follow_the_kernel_and_a_broken_one_gives_nan():
    matrix = np.array([[0.0, 0.3, 0.7], [0.5, 0.49999, 0.0], [0.01, 0.0, 0.99]])
    states = np.asarray(dj.sample(ANY_MATRIX, jax.random.key(0), 50_000, matrix), int)
    counts = np.zeros((3, 3))
    np.add.at(counts, (states[:-1], states[1:]), 1)
    for row, probabilities in zip(counts, matrix, strict=True):
        assert_frequencies(row, probabilities)
    assert np.isnan(dj.sample(ANY_MATRIX, jax.random.key(0), 50_000, 0.9 * matrix)).all()
    assert np.isnan(weights_of(0.9 * matrix[None])).all()
    with pytest.raises(ValueError, match=r"row 0 .* sums to 0\.9"):
        ANY_MATRIX.at(0.9 * matrix)


def test_the_mean_field_of_the_soft_minimum_is_the_gradient_of_its_objective(x64):
    rng = np.random.default_rng(0)
    problem = SoftMinimum(rng.normal(size=(5, 3)), relaxation_time=3)
    tilt = rng.normal(size=(5, 3))
    arbitrary = StateDependentChain(
        lambda params: jnp.tile(jax.nn.softmax(tilt @ params), (5, 1)), problem.states
    )

    @jax.jit
    @jax.vmap
    def at(params):
        own, other = (
            jax.jacfwd(lambda p, stream=stream: problem.mean_gradient(stream.law, p))(params)
            for stream in (problem.stream, arbitrary)
        )
        field = problem.mean_gradient(problem.stream.law, params)
        return field, jax.grad(problem.objective)(params), own, other

    points = rng.uniform(-1, 1, (200, 3))
    field, gradient, jacobian, other = map(np.asarray, at(points))
    np.testing.assert_allclose(field, gradient, atol=1e-13)
    np.testing.assert_allclose(jacobian, jacobian.mT, atol=1e-13)
    assert np.abs(other - other.mT).max() > 0.1  # with another kernel there is no f at all
    assert np.abs(np.linalg.eigvalsh(jacobian)).max() <= problem.smoothness
    assert np.linalg.norm(points[:, None] - problem.states, axis=2).max() <= problem.gradient_bound
    assert jax.jit(jax.vmap(problem.objective))(points).min() >= problem.minimum


def test_the_default_soft_minimum_is_least_at_its_solution():
    problem, line = SoftMinimum(), np.linspace(-1, 1, 41)
    grid = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 1, 2)
    heights = -np.log(np.exp(-np.sum((grid - problem.states) ** 2, axis=2) / 2).sum(axis=1))
    assert problem.minimum == pytest.approx(heights.min())
    np.testing.assert_allclose(np.abs(grid[heights.argmin(), 0]), problem.solution, atol=1e-12)
    frozen = problem.stream.at(problem.solution)
    assert diagnose(frozen).mixes
    assert frozen.relaxation_time == pytest.approx(4)


def test_projected_sgd_reaches_the_predicted_noise_floor():
    problem = SoftMinimum(relaxation_time=2)
    result = dj.sweep(
        problem,
        problem.stream,
        {"psgd": dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(0.2))},
        {"point": dj.theory.Parameters()},
        seeds=256,
        samples=2500,
        checkpoints=[2500],
    )["psgd"]
    active, free = result["point"].isel(samples=-1).values.T
    assert np.abs(active).mean() > 0.98
    # Var θ₂ = α·σ²·(2m − 1)/(2h). The curvature h = 1 − σ² shows that the law follows θ: under a
    # fixed one it would be 1.
    assert np.mean(free**2) == pytest.approx(0.004 * 0.49 * 3 / (2 * 0.51), rel=0.3)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: StateDependentChain(np.eye(2), [0, 1]), TypeError, "goes in a MarkovChain"),
        (lambda: dj.sample(ANY_MATRIX, jax.random.key(0), 1), TypeError, "pass params="),
        (lambda: ANY_MATRIX.at(np.eye(2)), ValueError, r"shape \(3, 3\)"),
        (lambda: SoftMinimum(None, dj.Axis("m", [1, 2])).stream.at(0), ValueError, "axes"),
        (lambda: SoftMinimum(init=[0, 0, 0]), ValueError, "init needs 2 entries"),
        (lambda: SoftMinimum(relaxation_time=0.5), ValueError, "relaxation_time"),
    ],
)
def test_refusals(build, error, message):
    with pytest.raises(error, match=message):
        build()


def drifting(start, rate, values):
    """θ grows by `rate` a step, and the kernel is stochastic while θ lies between 0 and 1."""
    chain = StateDependentChain(lambda p: jnp.array([[1 - p, p], [p, 1 - p]]), values)
    problem = dj.Problem(gradient=lambda p, x: 0.0 * x.sum() - 1, init=start)
    parts = {"a": dj.Gradient(dj.sgd, learning_rate=rate)}, {"p": dj.theory.Parameters()}
    return dj.sweep(problem, dj.Batched(chain, 2), *parts, seeds=1, samples=20)["a"]


@pytest.mark.parametrize("values", [[0, 1], [0.0, 1.0]])
def test_a_kernel_that_is_not_stochastic_gives_no_number(values):
    with pytest.raises(ValueError, match=r"kernel at the problem's start: row 0 .* holds -0\.5"):
        drifting(dj.Axis("start", [0.5, 1.5]), 0.01, values)
    with pytest.warns(dj.base.DepjaxWarning, match="1 of 2 runs diverged"):
        found = drifting(0.5, dj.Axis("rate", [0.01, 0.1]), values)
    np.testing.assert_allclose(found["p"].isel(seed=0, samples=-1), [0.6, np.inf], rtol=1e-5)
