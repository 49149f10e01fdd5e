"""`predict`, against closed forms, series and simulation."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse

import depjax as dj
from depjax.problems import PolicyEvaluation
from depjax.streams import AutoRegressive, StateDependentChain
from depjax.theory import poisson_solution, predict

MATRIX = np.array([[0.5, 0.5, 0.0], [0.0, 0.6, 0.4], [0.3, 0.0, 0.7]])
COIN = dj.Refresh([-1.0, 1.0], 4)
SQUARE = np.array([[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]])


def mean_of(centre=0.0, regularizer=None):
    def loss(w, x):
        return jnp.sum((w - x - np.asarray(centre)) ** 2) / 2

    return dj.Problem(loss, np.zeros(np.shape(centre)), regularizer)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def series(matrix, law, noise, lags=400):
    total, ahead = noise.T * law @ noise, noise
    for _ in range(lags):
        ahead = matrix @ ahead
        total += noise.T * law @ ahead + ahead.T * law @ noise
    return total


def test_the_quartic_has_its_known_noise_floor():
    problem = dj.QuarticBox()
    found = predict(problem, dj.Refresh(problem.states, 4))
    free = np.diag([1.0] * 6 + [0.0] * 2)
    np.testing.assert_allclose(found.solution, problem.solution, atol=1e-12)
    np.testing.assert_allclose(found.long_run_covariance, 7 * np.eye(8), atol=1e-12)
    np.testing.assert_allclose(found.covariance, 7 * free, atol=1e-11)
    np.testing.assert_allclose(found.last_iterate_covariance, 3.5 * free, atol=1e-11)
    assert (found.bias, found.standard_errors, found.free_directions) == (None, None, 6)
    assert not jax.config.jax_enable_x64


class Bisected:
    """The disc of radius 1, by a bisection whose autodiff misses the constraint."""

    def project(self, x):
        def halve(_, ends):
            middle = sum(ends) / 2
            fits = jnp.linalg.norm(middle * x) <= 1
            return jnp.where(fits, middle, ends[0]), jnp.where(fits, ends[1], middle)

        return x * jax.lax.fori_loop(0, 60, halve, (0.0, 1.0))[0]


@pytest.mark.parametrize(
    ("regularizer", "solution", "sensitivity"),
    [
        (dj.Ball(1.0), [1, 0], np.diag([0, 1 / 3])),
        (Bisected(), [1, 0], np.diag([0, 1 / 3])),
        (dj.L1(0.5), [2.5, 0], np.diag([1, 0])),
        (dj.prox.SquaredL2(1.0), [1.5, 0], np.eye(2) / 2),
        (dj.Simplex(5.0), [4, 1], np.eye(2) - 0.5),
        (dj.Simplex(1.0), [1, 0], np.zeros((2, 2))),
    ],
)
@pytest.mark.slow
def test_a_mean_under_a_regularizer_follows_the_delta_method(regularizer, solution, sensitivity):
    found = predict(mean_of([3.0, 0.0], regularizer), dj.Refresh(SQUARE, 2))
    np.testing.assert_allclose(found.solution, solution, atol=1e-12)
    np.testing.assert_allclose(found.covariance, 3 * sensitivity @ sensitivity, atol=1e-8)
    np.testing.assert_allclose(found.last_iterate_covariance, 1.5 * sensitivity, atol=1e-8)
    assert (found.bias is None) == (np.linalg.matrix_rank(sensitivity) < 2)


def test_a_field_that_is_no_gradient_on_a_pytree():
    turn, values = np.array([[1.0, 2.0], [-2.0, 1.0]]), np.array([[0, 1.0], [1, 0], [3, 2]])
    chain = dj.MarkovChain(MATRIX, values)

    def gradient(p, x):
        a, b = turn @ jnp.array([p["a"], p["b"][0]]) - x
        return {"a": a, "b": b[None]}

    found = predict(dj.Problem(gradient=gradient, init={"b": np.ones(1), "a": 0.0}), chain)
    law, inverse = chain.stationary(), np.linalg.inv(turn)
    sigma, last = series(MATRIX, law, values - law @ values), found.last_iterate_covariance
    np.testing.assert_allclose(
        [found.solution["a"], *found.solution["b"]], inverse @ (law @ values)
    )
    np.testing.assert_allclose(found.long_run_covariance, sigma)
    np.testing.assert_allclose(found.covariance, inverse @ sigma @ inverse.T)
    np.testing.assert_allclose(turn @ last + last @ turn.T, sigma)


def test_a_model_has_the_sandwich_covariance():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 2)), rng.normal(size=30)
    model = eqx.nn.MLP(2, "scalar", 1, 0, key=jax.random.key(0))
    found = predict(dj.Problem(lambda m, s: (m(s[0]) - s[1]) ** 2 / 2, model), dj.IID((x, y)))
    design = np.c_[x, np.ones(30)]
    scores = np.linalg.pinv(design) * (design @ np.linalg.pinv(design) @ y - y)
    np.testing.assert_allclose(found.covariance, 30 * scores @ scores.T)


def test_both_terms_of_the_bias_have_their_closed_forms():
    linear = dj.Problem(gradient=lambda w, x: (2 + x) * w - x, init=1.0)
    np.testing.assert_allclose(predict(linear, COIN).bias, -3 / 2)
    pairs = sum(min(k, 2) * 0.75**k for k in range(200)) / 4
    np.testing.assert_allclose(predict(linear, dj.Batched(COIN, 2)).bias, -pairs / 2)
    curved = dj.Problem(lambda w, x: jnp.exp(w) - (1 + x) * w, init=1.0)
    np.testing.assert_allclose(predict(curved, COIN).bias, -7 / 4)


@pytest.mark.slow
def test_the_moves_of_td_are_a_chain_of_their_own(x64):
    problem = PolicyEvaluation(radius=np.inf)
    here, there = problem.stream.pairs
    matrix = (there[:, None] == here) * problem.stream.chain.matrix()[here, there]
    chain = dj.MarkovChain(matrix, (here, there))
    moves, plain = predict(problem, problem.stream), predict(problem, chain)
    np.testing.assert_allclose(moves.solution, problem.solution)
    np.testing.assert_allclose(moves.covariance, plain.covariance)
    np.testing.assert_allclose(moves.bias, plain.bias)
    solutions = [poisson_solution(problem, one, np.ones(4)) for one in (problem.stream, chain)]
    np.testing.assert_allclose(*solutions, atol=1e-10)


@pytest.mark.slow
def test_a_large_ring_has_the_variance_of_its_slowest_mode(x64):
    n = 5000
    shift = scipy.sparse.eye_array(n, k=1) + scipy.sparse.eye_array(n, k=1 - n)
    wave, rate = np.cos(2 * np.pi * np.arange(n) / n), np.cos(2 * np.pi / n)
    ring = dj.MarkovChain((shift + shift.T) / 2, wave)
    np.testing.assert_allclose(predict(mean_of(), ring).covariance, (1 + rate) / (1 - rate) / 2)
    np.testing.assert_allclose(poisson_solution(mean_of(), ring, 0.0), wave / (rate - 1), atol=1e-2)


@pytest.mark.slow
def test_a_large_random_chain_agrees_with_its_series():
    n, rng = 3000, np.random.default_rng(0)
    rows, columns = np.repeat(np.arange(n), 10), rng.integers(n, size=10 * n)
    matrix = scipy.sparse.csr_array((np.full(10 * n, 0.1), (rows, columns)), shape=(n, n))
    values = rng.normal(size=(n, 2))
    chain = dj.MarkovChain(matrix, values)
    sigma = series(matrix, chain.stationary(), values - chain.stationary() @ values, 60)
    np.testing.assert_allclose(predict(mean_of([0.0, 0.0]), chain).covariance, sigma, atol=1e-9)


def steered():
    def kernel(w):
        up = jax.nn.sigmoid(-2 * w)
        return 0.5 * jnp.eye(2) + 0.5 * jnp.array([[1 - up, up]] * 2)

    return StateDependentChain(kernel, [-1.0, 1.0])


@pytest.mark.slow
def test_a_steered_chain_counts_the_change_of_its_law():
    found = predict(mean_of(), steered(), start=0.7)  # ḡ(w) = w + tanh(w), and Σ = 3
    np.testing.assert_allclose(found.covariance, 3 / 4)


class Hidden(dj.base.Stream):
    """An autoregression that `predict` does not know for one."""

    correlation: float

    def init(self, key):
        return jax.random.normal(key)

    def step(self, key, state, params):
        a = self.correlation
        state = a * state + jnp.sqrt(1 - a**2) * jax.random.normal(key)
        return state, state


@pytest.mark.slow
def test_an_estimate_holds_the_truth_within_its_errors():
    problem = dj.Problem(lambda w, x: jnp.exp(w) - (1 + x.sum()) * w, init=1.0)
    found = predict(problem, Hidden(0.8), samples=2**18)
    truth = {"solution": 0, "covariance": 9, "last_iterate_covariance": 4.5, "bias": -2.25}
    for name, value in truth.items():
        error = found.standard_errors[name]
        assert np.abs(getattr(found, name) - value) < 4 * error < 0.2 * max(abs(value), 1), name


class Pushed(dj.base.Stream):
    """An autoregression that the parameters push, or only the sign of one."""

    shown: object = lambda x: x
    memory: float = 0.5

    def init(self, key):
        return jax.random.normal(key)

    def step(self, key, state, params):
        state = self.memory * state + (1 - self.memory) * (jax.random.normal(key) - params)
        return self.shown(state), state


@pytest.mark.slow
def test_an_estimate_follows_a_stream_that_reads_the_parameters():
    found = predict(mean_of(), Pushed(), samples=2**16)
    assert abs(found.covariance - 1 / 4) < 4 * found.standard_errors["covariance"] < 0.05
    with pytest.raises(ValueError, match="samples jump"):
        predict(mean_of(), Pushed(jnp.sign), samples=2**16)


@pytest.mark.slow
def test_an_estimate_is_lengthened_until_it_has_settled():
    cubic = dj.Problem(lambda w, x: (w - x**3) ** 2 / 2, 0.0)  # x³ = 3·He₁ + He₃
    found, a = predict(cubic, AutoRegressive(0.99), samples=2**13), 0.99
    truth = 9 * (1 + a) / (1 - a) + 6 * (1 + a**3) / (1 - a**3)
    assert abs(found.covariance.item() - truth) < 4 * found.standard_errors["trace"] < truth / 2


@pytest.mark.slow
def test_the_solution_under_a_gaussian_law_has_the_error_of_its_quadrature():
    problem = dj.Problem(lambda w, x: (w - jnp.abs(x).sum()) ** 2 / 2, 0.0)
    found = predict(problem, AutoRegressive(0.5, 6), samples=2**14)
    assert (
        abs(found.solution - 6 * np.sqrt(2 / np.pi)) < 4 * found.standard_errors["solution"] < 0.02
    )


@pytest.mark.slow
def test_an_estimate_refuses_what_its_runs_cannot_tell():
    wide = dj.Problem(lambda w, x: jnp.sum((w - x**3) ** 2) / 2, np.zeros(256))
    with pytest.raises(ValueError, match=r"has not settled.*samples="):
        predict(wide, Hidden(0.9999), samples=2**13)
    with pytest.raises(ValueError, match="kink"):
        predict(mean_of(0.0, dj.NonNegative()), Hidden(0.5), samples=2**14)
    with pytest.raises(ValueError, match="ever more slowly"):
        predict(mean_of(), dj.streams.SlowingChain([-1.0, 1.0], 0.25))


def test_an_autoregression_is_exact_for_a_gradient_that_is_affine_in_the_sample():
    found = predict(mean_of(), AutoRegressive(0.9999, mean=2.0))
    assert found.standard_errors is None
    np.testing.assert_allclose([found.solution, found.covariance.item()], [2, 19_999])


@pytest.mark.slow
def test_an_autoregression_has_the_bias_of_a_chain_with_its_autocovariances():
    linear = dj.Problem(gradient=lambda w, x: (2 + x) * w - x, init=1.0)
    for batch in (1, 2):
        one, other = (predict(linear, dj.Batched(s, batch)) for s in (AutoRegressive(0.75), COIN))
        np.testing.assert_allclose([one.bias, *one.covariance[0]], [other.bias, 7 / 4])


@pytest.mark.slow
def test_a_vector_autoregression_has_the_series_of_its_autocovariances():
    a = np.array([[[0.5, 0.4], [0.0, 0.3]], [[0.0, -0.2], [0.3, 0.1]]])
    noise, mean = np.array([[1.0, 0.3], [0.3, 4.0]]), np.array([1.0, -2.0])
    responses = [np.zeros((2, 2)), np.eye(2)]
    for _ in range(300):
        responses.append(a[0] @ responses[-1] + a[1] @ responses[-2])
    responses = np.array(responses[1:])
    ahead = sum(
        np.einsum("jab,bc,jdc->ad", responses[k:], noise, responses[:-k]) for k in range(1, 200)
    )

    def gradient(w, x):  # its Jacobian reads the first entry, and its noise is the second
        return (1 + x[0] - mean[0]) * (w - mean[1]) - (x[1] - mean[1])

    stream = dj.streams.VectorAutoRegressive(a, noise, mean)
    found, total = predict(dj.Problem(gradient=gradient, init=0.0), stream), responses.sum(axis=0)
    np.testing.assert_allclose(found.solution, mean[1])
    np.testing.assert_allclose(found.covariance, (total @ noise @ total.T)[1, 1])
    np.testing.assert_allclose(found.bias, -ahead[0, 1])


@pytest.mark.parametrize(
    ("problem", "stream"),
    [
        (mean_of(), dj.streams.Shuffle([1.0, 3.0, 5.0])),
        (mean_of(), dj.streams.Recorded([0.1, 0.3, 0.5, 7.7])),
        slow(mean_of(3.0, dj.Box(-1, 1)), COIN),
        slow(dj.Problem(lambda w, x: (x * w - x / 3) ** 2, 0.0), dj.IID([0.1, 0.7, 1.3])),
    ],
    ids=["shuffle", "cycle", "vertex", "interpolation"],
)
def test_there_is_no_number_of_samples_where_the_leading_term_vanishes(problem, stream):
    with pytest.raises(ValueError, match="1/n term"):
        predict(problem, stream).samples_for(0.01)


def test_the_bias_is_given_only_for_the_method_that_has_it():
    found = predict(dj.Problem(gradient=lambda w, x: (2 + x) * w - x, init=1.0), COIN)
    sgd = dj.Gradient(dj.sgd, learning_rate=dj.Axis("step", [0.01, 0.1]))
    for method in sgd, dj.methods.Averaged(optax.sgd(0.1)), dj.heavy_ball(0.1, beta=1.0):
        assert found.bias_for(method) == pytest.approx(-3 / 2)
    others = [
        dj.Gradient(dj.heavy_ball, learning_rate=0.1, beta=dj.Axis("beta", [1.0, 0.5])),
        optax.sgd(0.1, momentum=0.9),
        optax.adam(0.1),
        dj.sgd(dj.InverseSqrt(0.1)),
        dj.methods.MiniBatch(sgd, 2),
        dj.methods.Romberg(sgd),
    ]
    assert [found.bias_for(method) for method in others] == [None] * len(others)


def test_the_start_chooses_among_the_wells():
    wells = dj.Problem(lambda w, x: (w**2 - 1) ** 2 / 4 + x * w, init=0.01)
    assert predict(wells, COIN).solution == pytest.approx(1)
    other = predict(wells, COIN, start=-3.0)
    assert other.solution == pytest.approx(-1)
    assert other.runs_near([-1.1, 0.9, np.inf, -0.95], radius=0.5) == 2
    with pytest.raises(ValueError, match="Select one checkpoint"):
        other.runs_near(np.zeros((4, 7)), radius=0.5)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (mean_of(0.0, dj.NonNegative()), "kink"),
        (mean_of(0.5, dj.L1(0.5)), "kink"),
        (dj.Problem(lambda w, x: x * w - w**2, 1.0), "unstable"),
        (dj.Problem(lambda w, x: x * w + w**4, 1.0), "singular"),
        (dj.Problem(lambda w, x: (w.sum() - x) ** 2, np.ones(2)), "singular"),
        (dj.Problem(lambda w, x: (1 + x) * w, 1.0), "no fixed point"),
        (dj.Problem(lambda w, x: jnp.logaddexp(0, -w * (2 + x)), 0.0), "fixed point"),
        (dj.Problem(lambda w, x: jnp.abs(w) + x * w, 1.0), "kink"),
        (dj.Problem(gradient=lambda w, x: jnp.array([w[1], x - w[0]]), init=np.ones(2)), "circles"),
        (dj.Problem(lambda w, x: jnp.sqrt(w) * x, -1.0), "NaN"),
        (mean_of(0.0, dj.L1(dj.Axis("weight", [1.0, 2.0]))), "axes"),
    ],
)
@pytest.mark.slow
def test_where_the_theory_does_not_apply(problem, message):
    with pytest.raises(ValueError, match=message):
        predict(problem, COIN)


def simulated(problem, stream, method, seeds, samples):
    measures = {"w": dj.theory.Parameters()}
    result = dj.sweep(problem, stream, {"m": method}, measures, seeds=seeds, samples=samples)
    return result["m"]["w"].isel(samples=-1).values.reshape(seeds, -1)


@pytest.mark.slow
def test_the_limit_and_the_bias_of_a_steered_chain_are_those_of_its_runs():
    problem, step = mean_of(0.8), 0.02
    found = predict(problem, steered())
    method = dj.methods.Averaged(dj.Gradient(dj.sgd, learning_rate=step), start=1000)
    ends = simulated(problem, steered(), method, 2048, 41_000)
    error = ends.std() / np.sqrt(len(ends)) / step
    assert abs((ends.mean() - found.solution) / step - found.bias) < 4 * error < abs(found.bias) / 4
    assert 40_000 * ends.var() / found.covariance.item() == pytest.approx(1, abs=4 / 32)


@pytest.mark.slow
@pytest.mark.parametrize("regularizer", [dj.Ball(1.0), dj.L1(1.5)])
def test_both_covariances_are_those_of_runs_under_a_regularizer(regularizer):
    problem = mean_of([3.0, 0.0], regularizer)
    stream = dj.MarkovChain(MATRIX, [[0.0, 1.0], [1.0, 0.0], [-1.0, -0.5]])
    found, sgd = predict(problem, stream), dj.Gradient(dj.sgd, learning_rate=0.002)
    for method, covariance in [
        (sgd, 0.002 * found.last_iterate_covariance),
        (dj.methods.Averaged(sgd, start=4000), found.covariance / 40_000),
    ]:
        variance = simulated(problem, stream, method, 512, 44_000).var(axis=0).sum()
        assert variance / np.trace(covariance) == pytest.approx(1, abs=4 / 16)
