"""Projections in a diagonal metric: the minimiser over a set of Σ_i (y_i − x_i)² / step_i.

Each has one multiplier, which Newton's method approaches from below and never overshoots. The
point that an optimizer hands over lies close to the set, so the first few passes are written out
and the loop behind them seldom runs.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import Regularizer
from depjax.base.weighted import LARGEST_STEP, by_splitting
from depjax.prox.compiling import compiled_once
from depjax.prox.reductions import SHORT
from depjax.prox.vectors import flatten

_LONG = 1024
"""The longest vector that is summed as a product with ones. A longer sum would lose accuracy."""


def flat_steps(steps: PyTree, vector: Array) -> Array:
    """The steps as one vector in the dtype of `vector`, all of them positive and finite."""
    return jnp.clip(flatten(steps)[0].astype(vector.dtype), 1 / LARGEST_STEP, LARGEST_STEP)


@compiled_once
def split(terms: Sequence[Regularizer], x: PyTree, steps: PyTree) -> PyTree:
    """The weighted prox of a sum that has no formula for it."""
    return by_splitting([term.prox for term in terms], x, steps)


@jax.custom_jvp
@compiled_once
def onto_weighted_ball(vector: Array, steps: Array, radius: Array) -> Array:
    """vector / (1 + λ·steps), with the least λ ≥ 0 that makes its norm at most `radius`."""
    multiplier = _ball_multiplier(vector, steps, radius)
    return vector * jnp.where(radius > 0, 1, 0) / (1 + multiplier * steps)


def _ball_multiplier(vector: Array, steps: Array, radius: Array) -> Array:
    """λ, by Newton's method on 1/norm (Moré and Sorensen)."""
    eps = jnp.finfo(vector.dtype).eps

    def newton(shrunk: Array, rates: Array) -> tuple[Array, Array]:
        """The rise in λ, and the share by which the norm exceeded the radius."""
        total, slope = _sums(jnp.square(shrunk), jnp.square(shrunk) * rates)
        excess = jnp.where(radius > 0, jnp.maximum(jnp.sqrt(total) / radius - 1, 0), 0)
        return jnp.where(excess == 0, 0, excess * total / slope), excess

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        shrink = 1 / (1 + carry[0] * steps)
        rise, excess = newton(vector * shrink, steps * shrink)
        # The excess that is left after this step is at most about excess·rise/λ.
        return carry[0] + rise, excess * rise > eps * (carry[0] + rise)

    second = advance((newton(vector, steps)[0], jnp.array(True)))
    return jax.lax.while_loop(lambda carry: carry[1], advance, second)[0]


@onto_weighted_ball.defjvp
def _ball_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (_, steps, radius), (move, step_move, radius_move) = primals, tangents
    multiplier = _ball_multiplier(*jax.lax.stop_gradient(primals))
    result, shrink = onto_weighted_ball(*primals), 1 / (1 + multiplier * steps)
    free, normal = shrink * (move - multiplier * result * step_move), shrink * steps * result
    binds = multiplier > 0
    excess = jnp.sum(result * free) - jnp.where(binds, radius, 0) * radius_move
    scale = jnp.where(binds, 1 / jnp.where(binds, jnp.sum(result * normal), 1), 0)
    return result, free - normal * (excess * scale)


@compiled_once
def onto_weighted_simplex(vector: Array, steps: Array, radius: Array) -> Array:
    """max(vector − τ·steps, 0), with the τ that makes its sum `radius`."""
    result = jnp.maximum(vector - _simplex_level(vector, steps, radius) * steps, 0)
    # Rounding in τ leaves the sum a little off, which a factor mends without losing a zero.
    (total,) = _sums(result)
    return result * (radius / jnp.where(radius > 0, total, 1))


@jax.custom_jvp
def _simplex_level(vector: Array, steps: Array, radius: Array) -> Array:
    """τ, by Michelot's iteration. Any support gives a lower bound on it."""

    def bound(support: Array) -> Array:
        mass, weight = _sums(jnp.where(support, vector, 0), jnp.where(support, steps, 0))
        return jnp.where(weight > 0, (mass - radius) / weight, -jnp.inf)

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return carry[1], bound(vector > carry[1] * steps)

    first = bound(vector > 0)
    second = advance((first, first))
    return jax.lax.while_loop(lambda carry: carry[1] > carry[0], advance, second)[0]


@_simplex_level.defjvp
def _simplex_level_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    (vector, steps, _), (move, step_move, radius_move) = primals, tangents
    level = _simplex_level(*primals)
    support = (vector > level * steps).astype(vector.dtype)
    excess = jnp.sum(support * (move - level * step_move)) - radius_move
    weight = jnp.sum(support * steps)
    return level, excess / jnp.where(weight > 0, weight, 1)


def _sums(*terms: Array) -> tuple[Array, ...]:
    """The sum of each vector, in the way that XLA computes fastest for their length."""
    if terms[0].size > _LONG:
        return tuple(map(jnp.sum, terms))
    if terms[0].size > SHORT:
        return tuple(jnp.dot(jnp.stack(terms), jnp.ones_like(terms[0]), precision="highest"))
    zeros = (jnp.zeros((), terms[0].dtype),) * len(terms)
    return jax.lax.reduce(terms, zeros, lambda a, b: tuple(map(jax.lax.add, a, b)), (0,))
