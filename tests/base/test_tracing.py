"""Mutable arrays in a user's code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import depjax as dj


def through_a_ref(w, x):
    total = jax.new_ref(jnp.zeros(2))
    total[...] += w

    def subtract(i, _):
        total[i] -= x[i]

    jax.lax.fori_loop(0, 2, subtract, None)
    return total[...]


@pytest.mark.parametrize("gradient", [through_a_ref, jax.jit(through_a_ref)], ids=["plain", "jit"])
def test_a_gradient_that_fills_a_ref_gives_the_same_sweep(gradient):
    def swept(gradient):
        problem = dj.Problem(gradient=gradient, init=np.ones(2))
        stream = dj.Refresh(np.arange(6.0).reshape(3, 2), dj.Axis("m", [1.0, 4.0]))
        method = dj.Gradient(dj.sgd, learning_rate=dj.Axis("c", [0.1, 0.3]))
        measures = {"w": dj.theory.Parameters()}
        return dj.sweep(problem, stream, {"a": method}, measures, seeds=8, samples=20)["a"]["w"]

    np.testing.assert_allclose(swept(gradient), swept(lambda w, x: w - x), rtol=1e-5)
