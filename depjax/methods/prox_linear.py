"""The stochastic prox-linear method, for losses with a kink."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike

from depjax.base import Axis, Key, Method, Params, Sample, trees
from depjax.base.axis import lift
from depjax.base.checks import real
from depjax.problems import Composite, Problem
from depjax.problems.linearized import Model, relative_tolerance
from depjax.prox import Unconstrained


class ProxLinearState(NamedTuple):
    steps: Array
    step_size: Array


class ProxLinear(Method):
    """Linearise the residual of a `Composite` loss h(c(θ, x)), and keep the kink of h:

        θ_{t+1} = argmin_z h(c + ⟨∇c, z − θ_t⟩) + r(z) + ‖z − θ_t‖²/(2α_t).

    A short step equals the subgradient method's. A long one stops where the linearised residual
    reaches 0, where the subgradient method would overshoot, so far larger steps are safe.

    With one residual and no regularizer, the step is θ − α·λ·∇c, where λ is c/(α‖∇c‖²) clipped to
    the slopes of h. With a regularizer, bisection finds λ. An array of residuals, or a `Batched`
    stream, has one λ for each entry, and takes an inner solve at each step.

    Args:
        learning_rate: α_t, as a number or a schedule such as `InverseSqrt`. The random output
            index is drawn in proportion to it.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.problems.Composite(lambda w, x: w - x, init=0.0)
        >>> method = dj.methods.ProxLinear(learning_rate=100.0)
        >>> params, state = method.step(problem, None, 0.0, method.init(problem, 0.0, 0.0), 3.0)
        >>> round(float(params), 5)
        3.0
    """

    learning_rate: float | optax.Schedule

    def __init__(self, learning_rate: float | optax.Schedule | Axis) -> None:
        self.learning_rate = lift(
            lambda one: one if callable(one) else real("learning_rate", one, above=0), learning_rate
        )

    def check(self, problem: Problem) -> None:
        if not isinstance(problem, Composite):
            raise ValueError(
                "ProxLinear needs the residual inside the loss; write the problem as "
                'dj.problems.Composite(residual, init, outer="absolute"), or use '
                "dj.Gradient(dj.sgd, ...) for a smooth loss"
            )

    def init(self, problem: Problem, params: Params, sample: Sample) -> ProxLinearState:
        self.check(problem)
        return ProxLinearState(jnp.zeros((), jnp.int32), jnp.zeros(()))

    def step(
        self,
        problem: Composite,  # type: ignore[override]
        key: Key,
        params: Params,
        state: ProxLinearState,
        sample: Sample,
    ) -> tuple[Params, ProxLinearState]:
        rate = self.learning_rate
        size = jnp.asarray(rate(state.steps) if callable(rate) else rate, state.step_size.dtype)
        params = trees.as_floats(params)

        def residual(point: Params) -> Array:
            return problem.residual(point, sample)

        is_scalar = jax.eval_shape(residual, params).size == 1
        find = _one_residual if is_scalar else _many_residuals
        # A schedule may reach 0, where the multipliers are undefined and the step is none.
        gradient = find(problem, residual, params, jnp.where(size > 0, size, 1))
        moved = problem.regularizer.prox(trees.add_scaled(params, -size, gradient), size)
        return trees.like(moved, params), ProxLinearState(state.steps + 1, size)

    def output_weight(self, state: ProxLinearState) -> ArrayLike:
        return state.step_size


def _one_residual(
    problem: Composite, residual: Callable[[Params], Array], params: Params, size: Array
) -> Params:
    """λ·∇c at the step's multiplier λ."""
    value, slope = jax.value_and_grad(lambda point: residual(point)[0])(params)
    lower, upper = (jnp.asarray(end, value.dtype) for end in (problem.lower, problem.upper))
    if isinstance(problem.regularizer, Unconstrained):
        reach = size * optax.tree.vdot(slope, slope)
        multiplier = jnp.clip(value / jnp.where(reach > 0, reach, 1), lower, upper)
        return optax.tree.scale(multiplier, slope)

    def with_residual(multiplier: Array) -> Array:
        """A multiplier, and the linearised residual after its step, which falls as it rises."""
        gradient = trees.like(optax.tree.scale(multiplier, slope), params)
        mapping = problem.regularizer.gradient_mapping(params, gradient, size)
        left = value - size * optax.tree.vdot(slope, mapping)
        return jnp.stack([multiplier, left.astype(value.dtype)])

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = with_residual((ends[0][0] + ends[1][0]) / 2)
        return trees.where(middle[1] > 0, (middle, ends[1]), (ends[0], middle))

    ends = with_residual(lower), with_residual(upper)
    (low, above), (high, below) = jax.lax.fori_loop(0, jnp.finfo(value.dtype).nmant, halve, ends)
    share = jnp.clip(above / jnp.where(above > below, above - below, 1), 0, 1)
    # Interpolating from the end that is nearer to the root keeps a tiny multiplier accurate.
    rest = jnp.clip(-below / jnp.where(above > below, above - below, 1), 0, 1)
    multiplier = jnp.where(above < -below, low + share * (high - low), high - rest * (high - low))
    return optax.tree.scale(multiplier, slope)


def _many_residuals(
    problem: Composite, residual: Callable[[Params], Array], params: Params, size: Array
) -> Params:
    """Σ_i λ_i·∇c_i at the step's multipliers."""
    model = Model(problem, residual, 1.0, params, size)
    tolerance = relative_tolerance(model.point.dtype)
    dual, _ = model.solve(lambda move: tolerance * trees.norm(move))
    return model.unravel(model.gradient(dual.multipliers))
