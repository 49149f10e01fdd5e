"""The reductions inside projections. On a short vector each costs about as much as an SGD step."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import ScalarLike
from depjax.prox.compiling import compiled_once

SHORT = 24
"""The longest vector whose sums share one pass. That pass adds in sequence, which on a longer
vector is slower and less accurate than separate sums."""


@jax.custom_jvp
@compiled_once
def scaled_norm(vector: Array) -> tuple[Array, Array]:
    """A power of two `unit`, and ‖unit·vector‖, whose squares neither overflow nor underflow."""
    limits = jnp.finfo(vector.dtype)
    edge = 2.0 ** (limits.maxexp * 5 // 8)
    size = jnp.abs(vector)

    def by_range(square: Array, small: ScalarLike, middle: ScalarLike, large: ScalarLike) -> Array:
        chosen = jnp.where(square > edge, large, jnp.where(square < 1 / edge, small, middle))
        return chosen.astype(vector.dtype)

    units = (edge, 1.0, 1 / edge)
    if vector.size > SHORT:
        unit = by_range(jnp.square(jnp.max(size)), *units)
        return unit, jnp.sqrt(jnp.sum(jnp.square(size * unit)))
    # The minimum keeps XLA from rewriting (x·c)² as x²·c², which is what would overflow.
    squares = tuple(jnp.square(jnp.minimum(size * unit, limits.max)) for unit in units)
    zeros = (jnp.zeros((), vector.dtype),) * 3
    sums = jax.lax.reduce(squares, zeros, lambda a, b: tuple(map(jax.lax.add, a, b)), (0,))
    return by_range(sums[1], *units), jnp.sqrt(by_range(sums[1], *sums))


@scaled_norm.defjvp
def _scaled_norm_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[PyTree, PyTree]:
    (vector,), (tangent,) = primals, tangents
    unit, length = scaled_norm(vector)
    direction = vector * unit / jnp.where(length > 0, length, 1)
    return (unit, length), (jnp.zeros_like(unit), jnp.sum(direction * tangent) * unit)


def norm(vector: Array) -> Array:
    """The Euclidean norm of a vector, with derivative 0 at 0."""
    unit, length = scaled_norm(vector)
    return length / unit


def bisect(increasing: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The point of [low, high] where a nondecreasing function crosses 0, or the nearer end."""

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = ends[0] / 2 + ends[1] / 2
        below = increasing(middle) < 0
        return jnp.where(below, middle, ends[0]), jnp.where(below, ends[1], middle)

    steps = jnp.finfo(high.dtype).nmant + 32
    return jax.lax.stop_gradient(jax.lax.fori_loop(0, steps, halve, (low, high))[1])


@jax.custom_jvp
@compiled_once
def onto_simplex(vector: Array, radius: Array) -> Array:
    """max(vector − τ, 0), with the τ that makes its sum `radius`."""
    largest = jnp.max(vector)
    shifted = vector - largest  # exact for the entries that matter, however large they are
    level = _michelot(shifted, radius, -radius)
    if vector.size > SHORT:
        # The rounding error of τ enters the sum once for each entry, so solve again around τ.
        shifted = vector - (largest + level)
        start, _ = _newton_step(shifted, radius, jnp.minimum(jnp.max(shifted), 0))
        level = _michelot(shifted, radius, start)
    return jnp.maximum(shifted - level, 0)


@onto_simplex.defjvp
def _onto_simplex_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    result = onto_simplex(*primals)
    support = (result > 0).astype(result.dtype)
    excess = (jnp.sum(support * tangents[0]) - tangents[1]) / jnp.maximum(jnp.sum(support), 1)
    return result, support * (tangents[0] - excess)


def _michelot(vector: Array, radius: Array, start: Array) -> Array:
    """Raise a lower bound on τ until no entry drops out. NaN ends the loop at once."""

    def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        level, smallest = _newton_step(vector, radius, carry[0])
        return jnp.maximum(level, carry[0]), smallest

    first = advance((start, start))
    return jax.lax.while_loop(lambda carry: carry[1] < carry[0], advance, first)[0]


def _newton_step(vector: Array, radius: Array, level: Array) -> tuple[Array, Array]:
    """The τ whose support is the entries from `level` up, and the smallest of those entries."""
    kept = vector >= level
    terms = (
        jnp.where(kept, vector, 0),
        kept.astype(vector.dtype),
        jnp.where(kept, vector, jnp.inf),
    )
    if vector.size > SHORT:
        total, count, smallest = jnp.sum(terms[0]), jnp.sum(terms[1]), jnp.min(terms[2])
    else:
        total, count, smallest = jax.lax.reduce(
            terms,
            tuple(jnp.asarray(start, vector.dtype) for start in (0, 0, jnp.inf)),
            lambda a, b: (a[0] + b[0], a[1] + b[1], jax.lax.min(a[2], b[2])),
            (0,),
        )
    return (total - radius) / jnp.maximum(count, 1), smallest
