"""The quadrature rule that is the law of a Gaussian stream."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.special

import depjax as dj
from depjax.streams import AutoRegressive, Indexed, VectorAutoRegressive

# Functions of a standard normal z and a shift c, with their exact means.
FUNCTIONS = {
    "smooth": (lambda z, c: np.cos(z - c), lambda c: np.cos(c) * np.exp(-0.5)),
    "kink": (
        lambda z, c: np.abs(z - c),
        lambda c: np.sqrt(2 / np.pi) * np.exp(-(c**2) / 2) + c * scipy.special.erf(c / np.sqrt(2)),
    ),
    "jump": (lambda z, c: 1.0 * (z < c), scipy.special.ndtr),
}
# The root mean square errors that the manual states.
ERRORS = {
    1: (2e-8, 3e-7, 3e-4),
    2: (7e-8, 6e-4, 6e-3),
    3: (4e-9, 3e-3, 2e-2),
    4: (6e-5, 5e-3, 2e-2),
    20: (3e-3, 4e-3, 5e-3),
    200: (3e-3, 4e-3, 5e-3),
}


def moments(stream):
    samples, weights = map(np.asarray, stream.law())
    rows = samples.reshape(len(weights), -1)
    centred = rows - weights @ rows
    return weights @ rows, centred.T @ (weights[:, None] * centred)


@pytest.mark.parametrize("shape", [(), (2,), (3,), (2, 2), (4, 5), (300,)])
def test_the_first_two_moments_are_exact(shape, x64):
    mean, scale = np.random.default_rng(0).uniform(1, 2, (2, *shape))
    found = moments(AutoRegressive(0.5, shape, mean, scale))
    np.testing.assert_allclose(found[0], np.ravel(mean), atol=1e-12)
    np.testing.assert_allclose(found[1], np.diag(np.ravel(scale) ** 2), atol=1e-12)


def test_beyond_the_size_of_the_table_the_means_and_variances_stay_exact():
    samples, weights = jax.jit(AutoRegressive(0.5, 2049, 1.0, 2.0).law)()
    np.testing.assert_allclose(weights @ samples, 1, atol=1e-4)
    np.testing.assert_allclose(weights @ (samples - 1) ** 2, 4, atol=1e-4)


def test_a_vector_autoregression_has_its_stationary_covariance(x64):
    lags = np.array([[[0.5, 0.3], [0, -0.5]], [[0, 0], [0.4, 0.1]]])
    companion = np.vstack([np.hstack(lags), np.eye(2, 4)])
    expected = scipy.linalg.solve_discrete_lyapunov(companion, np.diag([2.0, 2, 0, 0]))[:2, :2]
    mean, covariance = moments(VectorAutoRegressive(lags, 2.0, [1.0, -1.0]))
    np.testing.assert_allclose(mean, [1, -1])
    np.testing.assert_allclose(covariance, expected)


@pytest.mark.parametrize("dimension", ERRORS)
def test_the_errors_are_as_documented_and_the_replicates_show_them(dimension, x64):
    stream = AutoRegressive(0.5, dimension)
    samples, weights = map(np.asarray, stream.law_replicates())
    np.testing.assert_array_equal(samples.reshape(-1, dimension), stream.law()[0])
    np.testing.assert_allclose(weights.ravel() / 8, stream.law()[1])
    directions = np.random.default_rng(0).normal(size=(dimension, 200))
    along = samples @ (directions / np.linalg.norm(directions, axis=0))
    shifts = np.linspace(-1, 1, 200)
    for (function, exact), stated in zip(FUNCTIONS.values(), ERRORS[dimension], strict=True):
        means = np.einsum("rn,rnk->rk", weights, function(along, shifts))
        error = np.sqrt(np.mean((means.mean(0) - exact(shifts)) ** 2))
        shown = np.sqrt(means.var(0, ddof=1).mean() / 8)
        assert error <= stated
        assert error < 2.5 * shown + 1e-7


def test_the_replicates_do_not_agree_on_a_wrong_mass_between_two_kinks(x64):
    """That mass is the curvature of Huber's loss."""
    samples, weights = map(np.asarray, AutoRegressive(0.5, 1).law_replicates())
    widths = np.linspace(0.01, 1.5, 500)
    masses = np.einsum("rn,rnk->rk", weights, np.abs(samples) < widths)
    errors = np.abs(masses.mean(0) - scipy.special.erf(widths / np.sqrt(2)))
    heaviest = weights.max()
    assert errors.max() < heaviest / 7
    assert np.all(errors < masses.std(0, ddof=1) / np.sqrt(8) + heaviest / 8)


@pytest.mark.slow
def test_a_sweep_has_no_floor_and_traces_the_mean():
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, np.zeros(4), smoothness=1.0)
    stream = AutoRegressive(0.5, 4, mean=dj.Axis("mean", [0.0, 1.0]))
    methods = {"sgd": dj.Gradient(dj.sgd, learning_rate=dj.optim.InversePower(1.0, 1.0))}
    measures = {"moreau": dj.MoreauGradient(2.0), "x": dj.theory.Parameters()}
    result = dj.sweep(problem, stream, methods, measures, seeds=4, samples=100_000)
    end = result["sgd"].dataset.isel(samples=-1)
    distance = np.sqrt(((end["x"] - end["mean"]) ** 2).sum("x_0"))
    np.testing.assert_allclose(end["moreau"], 2 / 3 * distance, atol=1e-5)


def test_the_rule_is_not_taken_for_a_table_of_states():
    with pytest.raises(TypeError, match="needs a finite stream"):
        Indexed(AutoRegressive(0.5))
