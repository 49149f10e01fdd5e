"""Predictions for agents, against those for the product chain and against closed forms."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from small_graphs import quick_compilation  # noqa: F401

import depjax as dj
from depjax.methods import Averaged, Local
from depjax.streams import AutoRegressive, KernelChain, Parallel, Shuffle, StateDependentChain
from depjax.theory import predict

FIELDS = "solution", "long_run_covariance", "covariance", "last_iterate_covariance", "bias"
MEAN = dj.Problem(lambda w, x: (w - x) ** 2 / 2, init=0.0)


def logistic(params, margin):
    return jax.nn.softplus(-margin * params[0] - params[1]) + params @ params / 10


def mean_logistic(params, margins):
    return jax.vmap(logistic, (None, 0))(params, margins).mean()


def assert_same(found, expected):
    assert found.standard_errors is None
    for name in FIELDS:
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-7)


@pytest.mark.slow
def test_the_prediction_is_that_of_the_product_chain():
    batch = 2
    rng = np.random.default_rng(0)
    chains = [(rng.dirichlet(np.ones(n) / 2, n), rng.normal(n - 3, 2, n)) for n in (3, 2, 3)]
    matrices, values = zip(*chains, strict=True)
    product = dj.MarkovChain(functools.reduce(np.kron, matrices), list(itertools.product(*values)))
    agents = Parallel([dj.Batched(dj.MarkovChain(*chain), batch) for chain in chains])
    found = predict(dj.Problem(logistic, np.zeros(2)), agents)
    assert_same(found, predict(dj.Problem(mean_logistic, np.zeros(2)), dj.Batched(product, batch)))
    sgd = dj.Gradient(dj.sgd, learning_rate=0.1)
    assert found.bias_for(Averaged(Local(sgd))) is found.bias
    assert found.bias_for(Local(sgd, period=2)) is None


@pytest.mark.slow
def test_steered_agents_have_the_prediction_of_the_steered_product_chain():
    def kernel(strength, params):
        return jax.nn.softmax(jnp.eye(2) + strength * params[0] * jnp.arange(2.0)[None])

    values, still = ([-1.0, 2.0], [0.5, 3.0]), functools.partial(kernel, 0.0)
    steered = functools.partial(kernel, 0.7)
    with jax.enable_x64():
        fixed = dj.MarkovChain(np.asarray(still(np.zeros(2))), values[1])
    agents = Parallel([StateDependentChain(steered, values[0]), fixed])
    product = StateDependentChain(
        lambda params: jnp.kron(steered(params), still(params)), list(itertools.product(*values))
    )
    found = predict(dj.Problem(logistic, np.zeros(2)), agents)
    assert_same(found, predict(dj.Problem(mean_logistic, np.zeros(2)), product))


def test_agents_of_every_exact_kind_add_their_long_run_variances():
    streams = [dj.Refresh([0.0, 2.0], 4), AutoRegressive(0.5, mean=5.0), Shuffle([-1.0, 7.0])]
    found = predict(MEAN, Parallel(streams))
    assert found.standard_errors is None and found.solution == pytest.approx(3)
    assert found.covariance.item() == pytest.approx((7 + 3 + 0) / 9)
    alike = predict(MEAN, Parallel(streams[0], 10**6))
    found = alike.solution, alike.covariance.item(), alike.last_iterate_covariance.item()
    assert found == pytest.approx((1, 7e-6, 3.5e-6))


@pytest.mark.slow
def test_an_agent_without_a_kernel_makes_the_prediction_an_estimate():
    wandering = KernelChain(lambda key, x, params: x / 2 + jax.random.normal(key), 0.0)
    found = predict(MEAN, Parallel([wandering, dj.Refresh([3.0, 5.0], 2)]), samples=2**17)
    errors = found.standard_errors
    assert abs(found.solution - 2) < 4 * errors["solution"] < 0.03
    assert abs(found.covariance.item() - (4 + 3) / 4) < 4 * errors["trace"] < 0.4
