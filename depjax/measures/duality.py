"""The proximal point of a `Composite` loss, certified by a duality gap.

For any multipliers λ, the function Σ_i w_i·λ_i·c_i(z) + r(z) + ρ̂/2·‖z − θ‖² lies below the one that
θ̂ minimises, and is strongly convex. So the gap between the two at a point z, together with the
slope of the lower one there, bounds the distance from z to θ̂. The solve repeats prox-linear steps
on the whole sum until that bound is small.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from depjax.base import Law, Params, ScalarLike, trees
from depjax.problems import Composite
from depjax.problems.linearized import MOST_ITERATIONS, Model, relative_tolerance
from depjax.problems.means import full_precision
from depjax.streams.sparse.rewriting import keeping_sparse

GAP_OPEN = 1e32
"""The doubt of a solve whose duality gap did not close."""

ACCEPTED_ERROR = 1e-3
"""The relative error that is still certified when a solve runs out of iterations."""


class _Solve(NamedTuple):
    spent: Array
    """The iterations of the inner solves so far."""
    offset: Array
    """z − θ."""
    multipliers: Array
    stiffness: Array
    """The inverse of the step's length: ρ̂, and more if the residuals curve upwards."""
    convexity: Array
    """The least curvature of the lower function that the solve has met, and at most ρ̂/2."""
    error: Array
    """The bound on ‖z − θ̂‖, less what rounding explains."""
    drift: Array
    """The part of that bound which is due to the slope of the lower function."""


def residuals_under(
    problem: Composite, law: Law, params: Params
) -> tuple[Callable[[Params], Array], Array]:
    """A function from a point to all residuals, one state a row, and the states' weights."""
    samples, weights = law(params)

    def residuals(point: Params) -> Array:
        return jax.vmap(lambda sample: keeping_sparse(problem.residual)(point, sample))(samples)

    return residuals, jnp.asarray(weights)[:, None]


@full_precision()
def composite_mapping(
    problem: Composite, law: Law, params: Params, step: ScalarLike
) -> tuple[Params, Array]:
    """(θ − θ⁺)/γ for one prox-linear step θ⁺ on the whole sum, and the `doubt` of a `Reading`."""
    params = trees.as_floats(params)
    model = Model(problem, *residuals_under(problem, law, params), params, step)
    tolerance = relative_tolerance(model.point.dtype)
    (multipliers, move, residuals), _ = model.solve(lambda move: tolerance * trees.norm(move))
    error = jnp.sqrt(2 * model.step * model.gap(multipliers, residuals, move))
    is_open = error > ACCEPTED_ERROR * trees.norm(move) + model.resolution(move)
    return model.unravel(-move / model.step), jnp.where(is_open, GAP_OPEN, jnp.zeros_like(error))


@full_precision()
def composite_envelope(
    problem: Composite, law: Law, params: Params, rho_hat: ScalarLike
) -> tuple[Params, Array]:
    """∇φ_{1/ρ̂}(θ) = ρ̂·(θ − θ̂), and the `doubt` of a `Reading`."""
    params = trees.as_floats(params)
    center, unravel = ravel_pytree(params)
    dtype = center.dtype
    weight, tolerance = jnp.asarray(rho_hat, dtype), relative_tolerance(dtype)
    residuals, weights = residuals_under(problem, law, params)

    def iterate(last: _Solve) -> _Solve:
        point, pull = unravel(center + last.offset), weight * last.offset
        model = Model(problem, residuals, weights, point, 1 / last.stiffness, pull)
        share = last.convexity / last.stiffness
        (multipliers, move, linearised), count = model.solve(
            lambda move: (
                share**0.5
                * (tolerance / 4 * trees.norm(last.offset + move) + share * trees.norm(move) / 4)
            ),
            last.multipliers,
            16 + last.spent // 2,  # a model that is soon replaced is not worth solving exactly
        )
        offset, moved = last.offset + move, trees.norm(move)
        values, backward = jax.vjp(lambda x: residuals(unravel(x)).astype(dtype), center + offset)
        change = backward(model.weights * multipliers)[0] - model.gradient(multipliers)
        slope = trees.norm(change - (last.stiffness - weight) * move)
        gap = model.gap(multipliers, values, move)
        noise = last.stiffness * model.resolution(move)
        drift = jnp.maximum(slope - noise, 0) / last.convexity
        error = jnp.hypot(jnp.sqrt(2 * gap / last.convexity), drift) - noise / last.convexity

        # The curvature along the step: of the lower function, and of the loss above its model.
        is_seen = moved > 64 * model.resolution(move)
        length = jnp.where(is_seen, moved, 1)
        rise = (move / length) @ change
        least = jnp.where(is_seen, weight + (rise + 16 * noise) / length, jnp.inf)
        excess = jnp.sum(model.weights * (problem.outer(values) - problem.outer(linearised)))
        excess -= 4 * jnp.finfo(dtype).eps * jnp.sum(model.weights * jnp.abs(values))
        excess -= 4 * model.resolution(move) * model.slope
        most = jnp.maximum((rise - 16 * noise) / length, 2 * excess.astype(dtype) / length / length)
        most = jnp.where(is_seen, weight + most, weight)
        most = jnp.where(jnp.isfinite(error), most, jnp.inf)

        is_kept = most <= 1.6 * last.stiffness
        eased = jnp.clip(most, jnp.maximum(weight, 0.7 * last.stiffness), last.stiffness)
        has_diverged = ~(trees.all_finite(model.values) & jnp.isfinite(model.slope))
        return _Solve(
            last.spent + count + 4,
            jnp.where(has_diverged, jnp.nan, jnp.where(is_kept, offset, last.offset)),
            jnp.where(is_kept, multipliers, last.multipliers),
            jnp.where(is_kept, eased, jnp.minimum(most, 8 * last.stiffness)),
            jnp.fmin(last.convexity, least),
            jnp.where(is_kept, error, last.error),
            jnp.where(is_kept, drift, last.drift),
        )

    def unfinished(last: _Solve) -> Array:
        # The gap overstates the error by far, and the drift does not, so the drift must be smaller.
        is_open = jnp.maximum(last.error, 30 * last.drift) > tolerance * trees.norm(last.offset)
        return is_open & (last.convexity > 0) & (last.spent < MOST_ITERATIONS)

    # The first model is built inside the set, where alone the residual need be defined.
    inside = ravel_pytree(trees.like(problem.regularizer.prox(params, 0.0), params))[0]
    signs = jnp.where(residuals(unravel(inside)) > 0, problem.upper, problem.lower)
    first = _Solve(
        jnp.zeros((), jnp.int32),
        inside - center,
        signs.astype(dtype),
        weight,
        weight / 2,
        jnp.full((), jnp.inf, dtype),
        jnp.full((), jnp.inf, dtype),
    )
    last = jax.lax.while_loop(unfinished, iterate, first)
    is_open = last.error > ACCEPTED_ERROR * trees.norm(last.offset)
    doubt = jnp.where(is_open, GAP_OPEN, jnp.zeros_like(weight))
    doubt = jnp.where(last.convexity <= 0, weight - last.convexity, doubt)
    return unravel(-weight * last.offset), doubt
