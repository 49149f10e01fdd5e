"""A NumPy array that JAX has met before, with other values or in the other precision."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import depjax as dj
from depjax.base.conversions import in_precision


def test_an_array_is_read_as_it_is_now_and_stays_one_constant():
    array = np.full(2, 0.1)
    earlier = jax.make_jaxpr(lambda x: x * array)(1.0)
    array[:] = 0.3
    with in_precision():
        (constant,) = jax.make_jaxpr(lambda x: x * array + array)(1.0).consts
    assert constant.tolist() == [0.3, 0.3]
    assert earlier.consts[0].dtype == np.float32


def test_the_users_own_code_meets_no_conversion_of_ours():
    array = np.full(2, 0.1)
    with in_precision():
        ours = jax.make_jaxpr(lambda x: x * array)(1.0)
    assert (ours.consts[0].dtype, jnp.asarray(array).dtype) == (np.float64, np.float32)


@pytest.mark.slow
@pytest.mark.parametrize("predicts_first", [False, True])
def test_a_loss_with_an_array_in_it_serves_a_sweep_and_a_prediction(predicts_first):
    target = np.array([0.1, 0.3])
    problem = dj.Problem(lambda w, x: jnp.sum((w - target - x) ** 2) / 2, np.zeros(2))
    stream = dj.IID(np.zeros((2, 2)))

    def swept():
        arguments = {"a": dj.optim.sgd(1.0)}, {"w": dj.theory.Parameters()}
        found = dj.sweep(problem, stream, *arguments, seeds=1, samples=1)["a"]["w"]
        np.testing.assert_allclose(found.values.ravel(), target, rtol=1e-6)

    def predicted():
        np.testing.assert_allclose(dj.theory.predict(problem, stream).solution, target, rtol=1e-12)

    for check in (predicted, swept) if predicts_first else (swept, predicted):
        check()


def test_a_sweep_sees_an_array_that_changed_after_the_users_own_trace():
    target = np.array([0.1, 0.3])
    loss = jax.jit(lambda w, x: jnp.sum((w - target - x) ** 2) / 2)
    held = jax.make_jaxpr(loss)(np.zeros(2), np.zeros(2))
    target[:] = [0.5, 0.7]
    arguments = dj.IID(np.zeros((2, 2))), {"a": dj.sgd(1.0)}, {"w": dj.theory.Parameters()}
    found = dj.sweep(dj.Problem(loss, np.zeros(2)), *arguments, seeds=1, samples=1)
    np.testing.assert_allclose(found["a"]["w"].values.ravel(), [0.5, 0.7], rtol=1e-6)

    target[:] = 0.9
    np.testing.assert_allclose(jnp.asarray(target), 0.9, rtol=1e-6)
    assert held.out_avals[0].dtype == np.float32


def test_no_private_module_of_jax_is_used():
    sources = Path(dj.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "jax._src" in path.read_text("utf-8")] == []
