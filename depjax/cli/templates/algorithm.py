"""Your algorithm, as an optax transformation. depjax projects after each step."""

import jax
import jax.numpy as jnp
import optax

from depjax.base import Params, State


def normalized_momentum(c: float, beta: float = 0.1) -> optax.GradientTransformation:
    # In a sweep c and beta are traced: use jax.numpy and jnp.where, not numpy and if.
    def init(params: Params) -> State:
        return jnp.int32(0), optax.tree.zeros_like(params)  # shapes and dtypes stay like this

    def update(gradient: Params, state: State, params: Params = None) -> tuple[Params, State]:
        t, average = state[0] + 1, state[1]
        average = jax.tree.map(lambda m, g: (1 - beta) * m + beta * g, average, gradient)
        step = c / jnp.sqrt(t) / (optax.tree.norm(average) + 1e-8)
        return optax.tree.scale(-step, average), (t, average)  # the update is added to params

    return optax.GradientTransformation(init, update)
