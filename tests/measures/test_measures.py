import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import depjax as dj
from depjax.theory import StationarityGap, proximal_point

PROBLEM = dj.QuarticBox()
LAW = dj.IID(PROBLEM.states).law
TILT = np.array([0, 0, 0, 0, 0, 0, 1, 1])
POINTS = np.clip(np.random.default_rng(0).uniform(-2, 2, (12, 8)), -1.5, 1.5)


def over_points(measure, points=POINTS):
    return np.asarray(jax.jit(jax.vmap(lambda x: measure(PROBLEM, LAW, x)))(jnp.asarray(points)))


def exact_proximal_point(theta, rho_hat):
    """Each coordinate solves a monotone scalar equation."""

    def solve(t, b):
        def slope(y):
            return y - y**3 / 3 - b + rho_hat * (y - t)

        if slope(-1.5) >= 0 or slope(1.5) <= 0:
            return -1.5 if slope(-1.5) >= 0 else 1.5
        return scipy.optimize.brentq(slope, -1.5, 1.5, xtol=1e-15)

    return np.array([solve(t, b) for t, b in zip(theta, TILT, strict=True)])


@pytest.mark.parametrize("rho_hat", [1.3, 2.5])
@pytest.mark.slow
def test_moreau_gradient_matches_a_root_finder(dtype, rho_hat):
    points = np.concatenate([POINTS, 1.2 * POINTS])  # an extrapolated point can leave the box
    expected = [rho_hat * np.linalg.norm(x - exact_proximal_point(x, rho_hat)) for x in points]
    tolerance = 1e-5 if dtype == "float32" else 1e-11
    np.testing.assert_allclose(over_points(dj.MoreauGradient(rho_hat), points), expected, tolerance)


def test_moreau_gradient_resolves_a_nearly_stationary_point_in_float32():
    point = PROBLEM.solution + np.array([1e-4, 0, 0, 0, 0, 0, 0, 0])
    np.testing.assert_allclose(over_points(dj.MoreauGradient(), [point]), 1e-4 * 2.5 / 3.5, 5e-3)


@pytest.mark.slow
def test_proximal_point_and_the_other_measures_match_their_formulas(x64):
    expected = [exact_proximal_point(x, 2.5) for x in POINTS]
    np.testing.assert_allclose(over_points(proximal_point), expected, atol=1e-11)
    gradient = POINTS - POINTS**3 / 3 - TILT
    mapping = 2.5 * (POINTS - np.clip(POINTS - gradient / 2.5, -1.5, 1.5))
    np.testing.assert_allclose(over_points(dj.GradientMapping()), np.linalg.norm(mapping, axis=1))
    objective = (POINTS**2 / 2 - POINTS**4 / 12 - TILT * POINTS).sum(1)
    np.testing.assert_allclose(over_points(dj.Objective()), objective)
    blocked = (np.abs(POINTS) == 1.5) & (gradient * POINTS < 0)
    gap = np.linalg.norm(np.where(blocked, 0, gradient), axis=1)
    np.testing.assert_allclose(over_points(StationarityGap()), gap)


@pytest.mark.parametrize(
    ("regularizer", "expected"),
    [(None, 0.1), (dj.Ball(2000.0), 0.1), (dj.Box(1000.0, 2000.0), 0.0), (dj.L1(0.5), 0.6)],
)
def test_gradient_mapping_does_not_cancel_in_float32(regularizer, expected):
    problem = dj.Problem(lambda w, x: w * x, init=1000.0, regularizer=regularizer)
    value = dj.GradientMapping(step=1e-4)(problem, dj.IID([0.1]).law, jnp.float32(1000))
    np.testing.assert_allclose(value, expected, rtol=1e-6)


@pytest.mark.slow
def test_too_small_a_smoothness_only_sets_rho_hat_for_a_convex_loss():
    problem = dj.Problem(lambda w, x: 5 * (w - x) ** 2, init=0.0, smoothness=1.0)
    value = dj.MoreauGradient()(problem, dj.IID([1.0]).law, 0.0)
    np.testing.assert_allclose(value, 2 * 10 / (10 + 2), rtol=1e-5)


@pytest.mark.slow
def test_a_tight_smoothness_is_accepted_at_every_scale():
    problem = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, init=np.zeros(2), smoothness=1.0)
    law = dj.IID([[1e4, 1.0], [-1e4, -1.0]]).law
    points = jnp.array([[s, -s] for s in [0, 1e-6, 1e-3, 1, 1e6, 1e18]])
    values = jax.vmap(lambda x: dj.MoreauGradient()(problem, law, x))(points)
    np.testing.assert_allclose(values, np.abs(points[:, 0]) * 2**0.5 * 2 / 3, rtol=1e-5, atol=2e-3)


def test_the_objective_says_what_it_lacks():
    problem = dj.Problem(gradient=lambda w, x: w - x, init=0.0)
    with pytest.raises(ValueError, match="loss= or objective="):
        dj.Objective()(problem, dj.IID([1.0]).law, 0.0)


def test_a_law_that_reads_the_parameters_has_constant_weights_and_no_mean_loss():
    def law(w):
        return jnp.array([0.0, 1.0]), jnp.array([1 - w, w])

    problem = dj.Problem(lambda w, x: w * x, init=0.25)
    assert problem.mean_gradient(law, 0.25) == 0.25
    with pytest.raises(ValueError, match="objective=f"):
        dj.Objective()(problem, law, 0.25)
