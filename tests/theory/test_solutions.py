"""`predict` finds a solution in any units and at any ordinary size, or says that there is none."""

import functools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import depjax as dj
from depjax.theory import predict

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
TIMES = RNG.normal(size=40)
FEATURES = np.c_[np.ones(40), TIMES, RNG.normal(size=40)]
LABELS = np.sign(FEATURES @ [0.5, 1.0, -1.0] + RNG.logistic(size=40))


def logistic(w, row):
    return jax.nn.softplus(-row[1] * jnp.sum(row[0] * w))


def softmax(w, row):
    return -jax.nn.log_softmax(jnp.append(row[0] @ w, 0.0))[row[1]]


@functools.cache
def in_plain_units():
    return fitted(FEATURES)


def fitted(features, labels=LABELS, regularizer=None):
    features, labels = np.asarray(features, float), np.asarray(labels, float)
    problem = dj.Problem(logistic, np.zeros(features.shape[1]), regularizer)
    return predict(problem, dj.Refresh((features, labels), 2))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


PARTLY = np.array([[1.0, 0.0]] * 3 + [[1.0, 1.0]] * 2), [1, -1, 1, 1, 1]


@pytest.mark.parametrize(
    ("features", "labels"),
    [
        PARTLY,
        slow(PARTLY[0] @ [[1.0, 2.0], [-3.0, 1.0]], PARTLY[1]),
        slow(PARTLY[0] * [1e-6, 1e9], PARTLY[1]),
        slow(FEATURES, np.sign(FEATURES @ [0.5, 1.0, -1.0])),
    ],
    ids=["one feature", "oblique", "other units", "all rows"],
)
def test_separated_labels_have_no_solution(features, labels):
    with pytest.raises(ValueError, match="no solution exists"):
        fitted(features, labels)


@pytest.mark.parametrize(
    ("problem", "rows"),
    [
        (dj.Problem(softmax, np.zeros((1, 2))), (np.ones((3, 1)), np.array([0, 0, 2]))),
        slow(dj.Problem(softmax, np.zeros((1, 2))), (np.ones((3, 1)), np.array([0, 0, 1]))),
        slow(dj.Problem(lambda w, x: -jax.nn.softmax(w) @ x, np.zeros(3)), np.eye(3)[[0, 0, 1]]),
        slow(dj.Problem(lambda w, x: jnp.exp(w) + x * w, 0.0), np.array([-1.0, 1.0])),
    ],
    ids=["absent class", "absent last class", "policy", "no counts"],
)
def test_infinite_logits_are_no_solution(problem, rows):
    with pytest.raises(ValueError, match="no solution exists"):
        predict(problem, dj.IID(rows))


@pytest.mark.parametrize("weight", [1e-3, 1e-9])
@pytest.mark.slow
def test_a_penalty_gives_separated_labels_a_solution(weight):
    w, (features, labels) = fitted(*PARTLY, dj.prox.SquaredL2(weight)).solution, PARTLY
    signed = features * np.array(labels)[:, None]
    np.testing.assert_allclose(scipy.special.expit(-signed @ w) @ signed / 5, weight * w, 1e-5)


@pytest.mark.slow
def test_a_bound_gives_separated_labels_a_solution():
    assert fitted(*PARTLY, dj.Box(-12, 12)).solution[1] == 12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "start", "solution"),
    [
        (lambda w, x: jnp.exp(w) - (1 + x) * w, 40.0, 0.0),
        (lambda w, x: 100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0] + x) ** 2, [-1.2, 1.0], [1, 1]),
    ],
    ids=["steep wall", "curved valley"],
)
def test_a_long_way_to_the_solution_is_not_a_way_to_infinity(loss, start, solution):
    found = predict(dj.Problem(loss, np.array(start)), dj.IID([-0.5, 0.5]))
    np.testing.assert_allclose(found.solution, solution, atol=1e-10)


def exact_lyapunov(matrix, right):
    """By elimination in rational numbers."""
    matrix, eye = np.vectorize(Fraction)(matrix), np.eye(len(matrix), dtype=int)
    rows = np.c_[np.kron(matrix, eye) + np.kron(eye, matrix), np.vectorize(Fraction)(right.ravel())]
    for i in range(len(rows)):
        pivot = rows[i] / rows[i, i]
        rows = rows - np.outer(rows[:, i], pivot)
        rows[i] = pivot
    return rows[:, -1].astype(float).reshape(right.shape)


@pytest.mark.parametrize(
    ("offset", "unit", "regularizer"),
    [
        (1.7e12, 3e10, None),
        slow(5e5, 1e3, None),
        slow(0.0, 1e-9, None),
        slow(1.7e12, 3e10, dj.Ball(1e3)),
        slow(1.7e12, 3e10, dj.Box([-1e3, 0, -1e3], 1e3)),
    ],
)
def test_the_units_of_a_column_change_nothing(offset, unit, regularizer):
    change = np.array([[1.0, offset, 0.0], [0.0, unit, 0.0], [0.0, 0.0, 1.0]])
    features = FEATURES @ change
    plain, found = in_plain_units(), fitted(features, regularizer=regularizer)
    np.testing.assert_allclose(change @ found.solution, plain.solution, rtol=1e-8)
    np.testing.assert_allclose(change @ found.covariance @ change.T, plain.covariance, rtol=1e-6)
    odds = scipy.special.expit(FEATURES @ plain.solution)
    hessian = features.T * (odds * (1 - odds) / 40) @ features
    last = exact_lyapunov(hessian, found.long_run_covariance)
    np.testing.assert_allclose(found.last_iterate_covariance, last, rtol=1e-6, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("regularizer", [dj.NonNegative(), dj.L1(0.1), dj.Ball(0.5)])
def test_a_regularizer_holds_the_same_directions_in_any_units(regularizer):
    """At a large scale, the column costs the ball and the penalty nothing."""
    large, larger = (fitted(FEATURES * [1, s, 1], regularizer=regularizer) for s in (1e6, 1e12))
    assert large.free_directions == larger.free_directions == 2
    units = np.array([1, 1e6, 1])
    np.testing.assert_allclose(larger.solution * units, large.solution, rtol=1e-4)
    found = larger.covariance * np.outer(units, units)
    np.testing.assert_allclose(found, large.covariance, rtol=1e-3, atol=1e-16)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1.0, 1e9])
def test_collinear_columns_are_singular_in_any_units(unit):
    with pytest.raises(ValueError, match="singular"):
        fitted(np.c_[FEATURES, unit * (3 * TIMES + 1)])


@pytest.mark.slow
def test_a_coordinate_whose_only_noise_is_rounding_is_not_a_kink():
    """Such are the logits of a state in which all actions do the same."""

    def gradient(w, x):
        nothing = jnp.exp(x * w[0]) * jnp.exp(-x * w[0]) - 1
        return jnp.array([w[0] - 2 + x, w[1] + nothing])

    problem = dj.Problem(gradient=gradient, init=np.zeros(2))
    prediction = dj.theory.predict(problem, dj.IID([-0.7, 0.3, 1.3]))
    np.testing.assert_allclose(prediction.solution, [1.7, 0], atol=1e-12)


@pytest.mark.slow
def test_a_rare_state_is_not_a_flat_direction():
    matrix = np.diag([0.2] * 29, 1) + np.diag([0.8] * 29, -1) + np.diag([0.8] + [0] * 28 + [0.2])
    problem = dj.Problem(lambda w, i: (w[i] + i) ** 2 / 2, np.zeros(30), dj.Ball(1e3))
    found = predict(problem, dj.MarkovChain(matrix))
    np.testing.assert_allclose(found.solution, -np.arange(30), atol=1e-9)


@pytest.mark.slow
def test_a_thousand_parameters_have_the_sandwich_covariance():
    features = RNG.normal(size=(3000, 1000)) / 30
    labels = np.sign(features[:, 0] * 30 + RNG.logistic(size=3000))
    found = fitted(features, labels, dj.prox.SquaredL2(1e-4))
    miss = scipy.special.expit(-labels * (features @ found.solution))
    hessian = features.T * (miss * (1 - miss) / 3000) @ features + 1e-4 * np.eye(1000)
    scores = np.linalg.solve(hessian, features.T * (miss * labels))
    np.testing.assert_allclose(found.covariance, 3 * np.cov(scores, bias=True), atol=1e-2)


def test_a_problem_past_the_limits_is_refused_before_any_work():
    def unused(w, x):
        raise AssertionError("the loss was traced")

    with pytest.raises(ValueError, match="at most 2,000 parameters"):
        predict(dj.Problem(unused, np.zeros(10_000)), dj.IID([0.0, 1.0]))
    with pytest.raises(ValueError, match="200,000 states by 1,000 parameters"):
        predict(dj.Problem(unused, np.zeros(1000)), dj.IID(np.zeros(200_000)))
