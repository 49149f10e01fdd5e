"""Intervals from one run, against their definitions and against their promised level."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import depjax as dj
from depjax.measures.confidence import UNBOUNDED
from depjax.methods import Averaged, Romberg
from depjax.theory import BatchMeans, RandomScaling

PROBLEM = dj.Problem(lambda w, x: jnp.sum((w - x) ** 2) / 2, np.zeros(2))
COPY = dj.Gradient(dj.sgd, learning_rate=1.0)


def readings(measure, data, method=Averaged(COPY, start=3)):  # noqa: B008
    """The measure after each sample, for a method whose iterate is the sample."""

    def step(carry, sample):
        params, state, memory = carry
        memory = measure.update(PROBLEM, method.output(params, state), state, sample, memory)
        params, state = method.step(PROBLEM, None, params, state, sample)
        found = measure.read(PROBLEM, None, method.output(params, state), state, memory)
        return (params, state, memory), found

    start = PROBLEM.initial(None)
    carry = start, method.init(PROBLEM, start, start), measure.init(PROBLEM, start, start)
    return np.asarray(jax.lax.scan(step, carry, data)[1])


def batch_means(path, batches=5, level=0.9):
    n, spacing = len(path), 1
    while n // spacing >= 4 * batches:
        spacing *= 2
    parts = np.split(path, [j * (n // spacing) // batches * spacing for j in range(1, batches)])
    limit = sum(len(part) * (part.mean(0) - path.mean(0)) ** 2 for part in parts) / (batches - 1)
    return scipy.stats.t.ppf((1 + level) / 2, batches - 1) * np.sqrt(limit / n)


def random_scaling(path):
    n, bridge = len(path), np.cumsum(path - path.mean(0), axis=0)
    return RandomScaling().critical_value(0.95) * np.sqrt(np.sum(bridge**2, axis=0) / n**3)


CASES = pytest.mark.parametrize(
    ("measure", "definition", "fewest"),
    [(BatchMeans(0.9, 5), batch_means, 5), (RandomScaling(), random_scaling, 2)],
    ids=["batch means", "random scaling"],
)


@CASES
def test_the_online_form_is_the_definition_at_every_count(x64, measure, definition, fewest):
    data = np.random.default_rng(0).normal(size=(700, 2))
    found = readings(measure, data)
    assert np.all(found[: 2 + fewest, 1] == UNBOUNDED)
    expected = [(data[3:n].mean(0), definition(data[3:n])) for n in range(3 + fewest, 701)]
    np.testing.assert_allclose(found[2 + fewest :], expected, atol=1e-11)


@pytest.mark.slow
@CASES
def test_float32_is_accurate_far_from_zero(measure, definition, fewest):
    data = np.random.default_rng(0).normal(30.0, 1.0, size=(4_000_000, 2)).astype(np.float32)
    found, path = readings(measure, data)[-1], data[3:].astype(float)
    np.testing.assert_allclose(found[0], path.mean(0), atol=2e-6, rtol=0)
    np.testing.assert_allclose(found[1], definition(path), rtol=0.01)


def test_the_quantiles_of_random_scaling_are_those_of_simulated_brownian_motion():
    walks = np.cumsum(np.random.default_rng(0).normal(size=(20_000, 200)), axis=1)
    bridges = walks - walks[:, -1:] * np.arange(1, 201) / 200
    ratios = np.abs(walks[:, -1]) / np.sqrt(np.mean(bridges**2, axis=1))
    for level in 0.1, 0.5, 0.9, 0.99:
        share = np.mean(ratios <= RandomScaling().critical_value(level))
        assert abs(share - level) < 4 * np.sqrt(level * (1 - level) / len(ratios))


@pytest.mark.slow
def test_intervals_cover_on_a_batched_chain_around_romberg_and_not_around_a_biased_mean():
    problem = dj.Problem(lambda w, x: x[0] * (w - x[1]) ** 2 / 2, 0.0)
    stream = dj.Batched(dj.Refresh([[0.5, 3.0], [1.5, -1.0]], 4), 2)
    mean = Averaged(dj.Gradient(dj.sgd, learning_rate=0.03), start=1000)
    measures = {"batches": BatchMeans(), "scaling": RandomScaling(dj.Axis("level", [0.8, 0.95]))}
    methods = {"mean": mean, "romberg": Romberg(mean)}
    result = dj.sweep(problem, stream, methods, measures, seeds=512, samples=40_000)
    for name in measures:
        biased, cured = (
            dj.analysis.coverage(result[label][name].isel(samples=-1), 0.0, level=0.999)
            for label in methods
        )
        level = cured["level"] if name == "scaling" else 0.95
        assert ((cured.low < level) & (level < cured.high)).all()
        assert (biased.high < level).all()


@pytest.mark.slow
def test_a_model_gets_an_interval_for_each_weight():
    truth = eqx.nn.MLP(2, "scalar", 1, 0, key=jax.random.key(0))
    rows = np.array([[1.0, 0.0], [0.0, 1.0], [-1.0, -1.0]] * 2, np.float32)
    targets = jax.vmap(truth)(rows) + np.repeat([0.5, -0.5], 3)
    problem = dj.Problem(
        lambda model, x: (model(x[0]) - x[1]) ** 2 / 2,
        lambda key: eqx.nn.MLP(2, "scalar", 1, 0, key=key),
    )
    sgd = dj.Gradient(dj.sgd, learning_rate=0.1)  # no bias: the data are independent, G is linear
    measures = {"ci": BatchMeans(), "error": dj.theory.Distance(truth, squared=True)}
    parts = problem, dj.IID((rows, targets)), {"a": Averaged(sgd, start=500)}, measures
    last = dj.sweep(*parts, seeds=256, samples=20_000)["a"].dataset.isel(samples=-1)
    shares = dj.analysis.coverage(last["ci"], truth, level=0.999)
    assert shares.estimate.shape == (3,) and ((shares.low < 0.95) & (shares.high > 0.95)).all()
    parts = dj.analysis.bias_variance(last["ci"][:, 0].rename("x").rename(ci_1="x_0"), truth)
    assert np.isclose(parts.estimate.sel(part="mean_squared_error"), last["error"].mean(), 1e-3)


CORNERS = np.array([[-1.5, 0.5], [1.5, 0.5], [-1.5, -0.5], [1.5, -0.5]])


@pytest.mark.slow
@pytest.mark.filterwarnings("error::depjax.base.DepjaxWarning")
@pytest.mark.parametrize(
    ("regularizer", "centre", "solution"),
    [
        (dj.Box(-1, 1), [1.5, 0], [1, 0]),
        (dj.NonNegative(), [0, 1], [0, 1]),
        (dj.Ball(1.0), [1.2, 0.9], [0.8, 0.6]),
        (dj.Simplex(1.0), [1.5, -0.5], [1, 0]),
        (dj.L1(0.5), [0.3, 1.5], [0, 1]),
    ],
    ids=["box", "no multiplier", "ball", "simplex", "l1"],
)
def test_intervals_cover_on_a_face_and_stay_narrow(regularizer, centre, solution):
    problem = dj.Problem(PROBLEM.loss_fn, np.full(2, 0.5), regularizer)
    method = Averaged(dj.Gradient(dj.sgd, learning_rate=dj.optim.InversePower(1.0, 0.6)))
    parts = {"a": method}, {"batches": BatchMeans(), "scaling": RandomScaling()}
    stream, size = dj.Refresh(CORNERS + centre, 4), {"seeds": 256, "samples": 100_000}
    result = dj.sweep(problem, stream, *parts, checkpoints=[100_000], **size)["a"]
    for name in parts[1]:
        estimates, widths = result[name].values[:, -1].transpose(1, 0, 2)
        errors = np.abs(estimates - solution)
        assert np.all(np.mean(errors <= widths, axis=0) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 256))
        assert np.all(np.median(widths, axis=0) < 2.5 * np.quantile(errors, 0.95, axis=0))


@pytest.mark.parametrize(
    ("regularizer", "centre", "point", "widening"),
    [
        (dj.Box(-1, 1), [1.5, 0], [0.99, 0.02], [0.01, 0]),
        (dj.Box(-1, 1), [0.9, 0], [0.91, 0.02], [0, 0]),
        (dj.L1(0.5), [0.3, 1.5], [-0.01, 1.02], [0.01, 0]),
        (dj.prox.SquaredL2(1.0), [2, 1], [1.01, 0.48], [0, 0]),
        (dj.Simplex(1.0), [0.9, 0.5], [0.71, 0.29], [0, 0]),
    ],
)
def test_only_the_distance_to_a_face_that_holds_is_added(regularizer, centre, point, widening):
    method, measure, point = Averaged(COPY), RandomScaling(), jnp.array(point)

    @jax.jit
    def half_width():
        state, memory = method.init(PROBLEM, point, point), measure.init(PROBLEM, point, point)
        for _ in range(3):  # a path that stands still has no width of its own
            memory = measure.update(PROBLEM, point, state, point, memory)
            state = method.step(PROBLEM, None, point, state, point)[1]
        problem = dj.Problem(PROBLEM.loss_fn, point, regularizer)
        return measure.read(problem, dj.IID(CORNERS + centre).law, point, state, memory)[1]

    np.testing.assert_allclose(half_width(), widening, rtol=1e-4)


@pytest.mark.parametrize(
    "method", [COPY, Averaged(COPY, power=1), Averaged(COPY, half_life=9), Averaged(Averaged(COPY))]
)
def test_an_output_that_is_no_plain_mean_is_refused(method):
    with pytest.raises(ValueError, match="plain mean of the iterates"):
        readings(RandomScaling(), np.zeros((2, 2)), method)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="level must be below 1"):
        RandomScaling(95)
    with pytest.raises(ValueError, match="batches must be at least 2"):
        BatchMeans(batches=1)
