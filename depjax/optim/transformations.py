"""The steps of Algorithms 1 to 3, before their projection, as optax transformations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, PyTree

from depjax.base import Axis, Horizon, ScalarLike, State
from depjax.base.checks import real


class SGDState(NamedTuple):
    """The number of steps taken, and α_t of the last one."""

    count: Array  # type: ignore[assignment]
    learning_rate: Array

    @property
    def prox_step(self) -> Array:
        """The factor that multiplied the last gradient."""
        return self.learning_rate


class AdaGradNormState(NamedTuple):
    """v_t as `total` − `compensation`, and the factor that multiplied the last gradient."""

    count: Array  # type: ignore[assignment]
    total: Array
    compensation: Array
    prox_step: Array


class HeavyBallState(NamedTuple):
    """α_t of the last step, β, and the iterate θ_t that the step started from."""

    count: Array  # type: ignore[assignment]
    learning_rate: Array
    beta: Array
    previous: PyTree

    @property
    def prox_step(self) -> Array:
        """The factor that multiplied the last gradient."""
        return self.learning_rate * self.beta


def sgd(learning_rate: ScalarLike | optax.Schedule) -> optax.GradientTransformation:
    """Stochastic gradient descent; inside `proximal` it is Algorithm 1.

        θ_{t+1} = θ_t − α_t·G(θ_t, x_{t+1})

    Unlike `optax.sgd` it keeps α_t in its state, where a penalty's prox and the theorems' random
    output index read it.

    Args:
        learning_rate: α_t, as a number above 0 or a schedule of optax's count.

    Examples:
        >>> import depjax as dj
        >>> optimizer = dj.sgd(0.5)
        >>> float(optimizer.update(3.0, optimizer.init(1.0))[0])
        -1.5
    """
    schedule = _as_schedule(learning_rate)

    def init(params: PyTree) -> SGDState:
        return SGDState(jnp.zeros((), jnp.int32), _scalar(0, params))

    def update(updates: PyTree, state: State, params: PyTree = None) -> tuple[PyTree, SGDState]:
        rate = jnp.asarray(schedule(state.count), state.learning_rate.dtype)
        return _scale(-rate, updates), SGDState(optax.safe_increment(state.count), rate)

    return optax.GradientTransformation(init, update)


def adagrad_norm(
    learning_rate: ScalarLike | optax.Schedule, v0: ScalarLike = 1e-8, eps: ScalarLike = 0.0
) -> optax.GradientTransformation:
    """AdaGrad with one step size for all coordinates; inside `proximal` it is Algorithm 2.

        v_t = v_{t−1} + ‖G_t‖²,    θ_{t+1} = θ_t − α·G_t / (√v_t + ε)

    The sum is compensated (Kahan), so it stays accurate over 10⁸ steps in float32. If it
    overflows, the updates are NaN, where a plain sum would freeze the iterate.

    Args:
        learning_rate: α, as a number above 0 or a schedule of optax's count.
        v0: v_0, at least 0.
        eps: ε, at least 0. Algorithm 2 has none; the experiments of Appendix J use it with v0 = 0.

    Examples:
        >>> import depjax as dj
        >>> optimizer = dj.adagrad_norm(0.5, v0=0.0)
        >>> float(optimizer.update(4.0, optimizer.init(1.0))[0])
        -0.5
    """
    schedule = _as_schedule(learning_rate)
    v0, eps = _number("v0", v0, at_least=0), _number("eps", eps, at_least=0)

    def init(params: PyTree) -> AdaGradNormState:
        total, compensation, step = (_scalar(value, params) for value in (v0, 0, 0))
        return AdaGradNormState(jnp.zeros((), jnp.int32), total, compensation, step)

    def update(
        updates: PyTree, state: State, params: PyTree = None
    ) -> tuple[PyTree, AdaGradNormState]:
        dtype = state.total.dtype
        squares = [jnp.sum(jnp.square(jnp.asarray(g, dtype))) for g in jax.tree.leaves(updates)]
        increment = sum(squares[1:], squares[0]) - state.compensation
        total = state.total + increment
        compensation = (total - state.total) - increment
        # After an overflow this difference is ∞ − ∞. The floor spares a zero gradient 0/0.
        root = jnp.sqrt(jnp.maximum(total - compensation, jnp.finfo(dtype).tiny))
        step = jnp.asarray(schedule(state.count) / (root + eps), dtype)
        count = optax.safe_increment(state.count)
        return _scale(-step, updates), AdaGradNormState(count, total, compensation, step)

    return optax.GradientTransformation(init, update)


def heavy_ball(
    learning_rate: ScalarLike | optax.Schedule, beta: ScalarLike
) -> optax.GradientTransformation:
    """Stochastic heavy ball; inside `proximal` it is Algorithm 3, with z_1 = β·G_1.

        θ_{t+1} = θ_t − β·α_t·G_t + (1 − β)·(θ_t − θ_{t−1}),    θ_0 = θ_1

    This is the paper's recursion with z_t eliminated. The momentum is the move that was really
    made, after the projection, so it differs from optax's whenever a constraint is active or the
    step changes. `update` needs `params`.

    Args:
        learning_rate: α_t, as a number above 0 or a schedule of optax's count.
        beta: β in (0, 1], the weight of the new gradient. β = 1 is `sgd`.

    Examples:
        >>> import depjax as dj
        >>> optimizer = dj.heavy_ball(1.0, beta=0.25)
        >>> float(optimizer.update(2.0, optimizer.init(1.0), 1.0)[0])
        -0.5
    """
    schedule = _as_schedule(learning_rate)
    beta = _number("beta", beta, above=0, at_most=1)

    def init(params: PyTree) -> HeavyBallState:
        previous = jax.tree.map(lambda p: jnp.array(p, jnp.result_type(p, float)), params)
        count = jnp.zeros((), jnp.int32)
        return HeavyBallState(count, _scalar(0, params), _scalar(beta, params), previous)

    def update(
        updates: PyTree, state: State, params: PyTree = None
    ) -> tuple[PyTree, HeavyBallState]:
        if params is None:
            raise ValueError("heavy_ball needs the parameters: call update(grads, state, params)")
        dtype = state.beta.dtype
        rate, weight = jnp.asarray(schedule(state.count), dtype), jnp.asarray(beta, dtype)
        current = jax.tree.map(lambda p, old: jnp.asarray(p, old.dtype), params, state.previous)
        momentum = _scale(1 - weight, jax.tree.map(jnp.subtract, current, state.previous))
        updates = jax.tree.map(jnp.add, _scale(-rate * weight, updates), momentum)
        return updates, HeavyBallState(optax.safe_increment(state.count), rate, weight, current)

    return optax.GradientTransformation(init, update)


def _number(name: str, value: object, **limits: Any) -> float:
    if isinstance(value, Axis | Horizon):
        raise TypeError(
            f"{name} is {value!r}, which an optimizer cannot hold; pass it as a keyword of "
            f"Gradient, as in Gradient(factory, {name}=...)"
        )
    return real(name, value, **limits)


def _as_schedule(learning_rate: ScalarLike | optax.Schedule) -> optax.Schedule:
    if isinstance(learning_rate, type):
        name = learning_rate.__name__
        raise TypeError(f"learning_rate is the class {name}; call it, as in {name}(0.1)")
    if callable(learning_rate):
        return learning_rate
    rate = _number("learning_rate", learning_rate, above=0)
    return lambda count: rate


def _scalar(value: ArrayLike, params: PyTree) -> Array:
    """`value` in the precision of the parameters, but at least single."""
    return jnp.asarray(
        value,
        jnp.result_type(jnp.float32, *(jnp.result_type(p, float) for p in jax.tree.leaves(params))),
    )


def _scale(factor: Array, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda g: (factor * g).astype(jnp.result_type(g, float)), tree)
