"""An optimizer that draws random numbers draws other ones for each seed."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import depjax as dj

pytestmark = pytest.mark.filterwarnings("error::depjax.base.DepjaxWarning")
SEEDS, STEPS = 400, 4
FIXED = jax.random.key(0)


def counting(noise):
    """An optimizer whose update is `noise(count)`."""
    return optax.GradientTransformation(
        lambda params: jnp.int32(0), lambda g, count, params=None: (noise(count) - g, count + 1)
    )


def normal(count):
    return jax.random.normal(jax.random.fold_in(FIXED, count))


def with_raw_key():
    def update(gradient, key, params=None):
        key, used = jax.random.split(key)
        return jax.random.normal(used) - gradient, key

    return optax.GradientTransformation(lambda params: jax.random.PRNGKey(0), update)


def in_a_scan(count):
    return jax.lax.scan(lambda total, i: (total + normal(i), None), 0.0, count[None])[0]


def gamma(count):
    return jax.random.gamma(jax.random.fold_in(FIXED, count), 4.0) / 2 - 2


def poisson(count):
    return jax.random.poisson(jax.random.fold_in(FIXED, count), 1.0) - 1.0


def last_points(method):
    """Where each seed ends on a flat loss: the sum of its noise."""
    parts = dj.Problem(lambda w, x: 0 * w * x, 0.0), dj.IID([1.0]), {"a": method}
    measures = {"w": dj.theory.Parameters()}
    result = dj.sweep(*parts, measures, seeds=SEEDS, samples=STEPS, checkpoints=[STEPS])
    return result["a"]["w"].values.ravel()


NOISY = optax.noisy_sgd(1.0, eta=1.0, gamma=0.0, key=0)
DRAWN_ONCE = optax.GradientTransformation(lambda _: normal(0), lambda g, s, p=None: (s - g, s))
QUICK = {  # the method, and the variance of its last point
    "noisy_sgd": (NOISY, STEPS),
    "raw key": (with_raw_key(), STEPS),
    "closed over": (counting(normal), STEPS),
}
SLOW = {
    "under jit": (counting(jax.jit(normal)), STEPS),
    "in a branch": (optax.MultiSteps(counting(normal), 2), STEPS / 2),
    "in a scan": (counting(in_a_scan), STEPS),
    "in a while loop": (counting(poisson), STEPS),
    "gamma": (counting(gamma), STEPS),
    "the same draw at every step": (counting(lambda count: normal(0)), STEPS**2),
    "drawn in init": (DRAWN_ONCE, STEPS**2),
    "in a mini-batch": (dj.methods.MiniBatch(counting(normal), 2), STEPS / 2),
}


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]
)
def test_the_seeds_vary_as_independent_runs_do(name):
    method, variance = (QUICK | SLOW)[name]
    points = last_points(method)
    assert np.var(points) == pytest.approx(variance, rel=0.3)
    assert abs(np.mean(points)) < 4 * np.sqrt(variance / SEEDS)


def test_an_optimizer_without_noise_keeps_its_own_state():
    optimizer, params = optax.adam(0.1), jnp.zeros(2)
    state = dj.Gradient(optimizer).init(dj.Problem(lambda w, x: w @ x, params), params, params)
    assert jax.tree.structure(state) == jax.tree.structure(optimizer.init(params))
