"""Telling, by its steps, whether a method is the SGD that a predicted bias is about."""

from typing import TypeGuard

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from depjax.base import Axis, Method
from depjax.base.axis import cells, replace
from depjax.base.conversions import in_precision
from depjax.methods import Averaged, Gradient, Local
from depjax.methods.network import Server
from depjax.methods.plain import as_method
from depjax.problems import Problem
from depjax.theory.field import compiled, flat, in_float64

_STEPS = 64


def is_constant_sgd(method: Method | Axis, params: PyTree) -> bool:
    """Whether the method, at every value of its axes, is θ ← θ − α·G with one α, or its mean."""
    return all(_is_constant_sgd(as_method(one), params) for one in cells(method))


def _is_server(method: Method) -> TypeGuard[Local]:
    """Whether the agents average at every step, so that they take one step along the mean."""
    return isinstance(method, Local) and method.period == 1 and isinstance(method.network, Server)


def _is_constant_sgd(method: Method, params: PyTree) -> bool:
    while isinstance(method, Averaged) or _is_server(method):
        method = method.method
    if not isinstance(method, Gradient):
        return False
    method = replace(method, lambda *_: float(_STEPS))
    rng, size = np.random.default_rng(0), flat(params).size
    # Gradients of all sizes show clipping and normalisation as well as momentum.
    gradients = np.geomspace(1e-6, 1e6, _STEPS)[:, None] * rng.uniform(1, 2, (_STEPS, size))

    def path(gradients: Array) -> Array:
        start, unravel = ravel_pytree(in_float64(params))
        problem = Problem(lambda w, x: ravel_pytree(w)[0] @ x, params)

        def step(carry: tuple[PyTree, PyTree], x: Array) -> tuple[tuple[PyTree, PyTree], Array]:
            carry = method.step(problem, jax.random.key(0), *carry, x)
            return carry, ravel_pytree(method.output(*carry))[0]

        zero = unravel(0 * start)
        return jax.lax.scan(step, (zero, method.init(problem, zero, gradients[0])), gradients)[1]

    with in_precision():
        steps = -np.diff(compiled(path)(gradients), axis=0, prepend=0) / gradients
    return bool(steps[0, 0] > 0 and np.allclose(steps, steps[0, 0], rtol=1e-6, atol=0))
