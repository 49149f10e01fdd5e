"""The result of an iterated prox, in a form from which a float32 sweep keeps its small steps.

An iteration ends some rounding errors from its answer, in a direction that repeats from step to
step. Beside a short step that is a large error in the gradient, and it moves the run's limit.

The exact answer is x − steps·g, for a subgradient g at the answer. The iteration's own g is a short
difference of rounded points, but a prox with a long step T gives it more exactly, as

    g ← (z − prox(z, T)) / T,    z = point + T·g.

This map leaves every subgradient at the point as it is, and brings any other g nearer to them. What
then remains of the error lies across the constraint, where the next prox removes it.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from depjax.base import trees
from depjax.base.trees import FlatProx

_REACHES = (1e-5, 3e-4, 1e-2)
"""T·‖g‖ in each round, as a share of ‖point‖. The short ones tell a near face from one that binds.
Beside a move that is longer than the last, rounding does not matter."""
_MOST_SPACINGS = 3000
"""How far the exact answer may lie from the point, in rounding errors of the point's norm. Without
a limit, the huge step of an entry that has had no gradient would magnify the error left in g."""


def with_exact_move(
    point: Array,
    start: Array,
    steps: ArrayLike,
    terms: Sequence[tuple[FlatProx, Array]],
    step: ArrayLike,
) -> Array:
    """`point`, marked as standing for start − steps·g, where g sums the terms' subgradients.

    Args:
        point: The vector at which the iteration ended.
        start: The vector whose prox it is.
        steps: The step of each entry, or one for all.
        terms: Each term's prox, and the iteration's estimate of its subgradient.
        step: A single step of the usual size.
    """
    found, change = jax.lax.stop_gradient((point, point - start))
    length = trees.norm(found)
    is_short = trees.norm(change) <= _REACHES[-1] * length
    if point.dtype == jnp.float32:  # float64 needs no help, and half precision has no long step
        slope = sum(_sharpened(prox, found, estimate, step) for prox, estimate in terms)
        most = _MOST_SPACINGS * jnp.finfo(point.dtype).eps * length
        exact = jnp.clip(-(steps * slope), change - most, change + most)
        change = jax.lax.stop_gradient(jnp.where(jnp.isfinite(exact), exact, change))
    return jnp.where(is_short, trees.standing_for(point, start + change), point)


def _sharpened(prox: FlatProx, point: Array, slope: Array, step: ArrayLike) -> Array:
    length = trees.norm(point)
    least = jnp.finfo(point.dtype).eps * length / step  # a smaller slope has not moved the point

    def sharpen(slope: Array, reach: Array) -> tuple[Array, None]:
        long = jnp.fmax(reach * length / jnp.maximum(trees.norm(slope), least), step)
        far = point + long * slope
        return ((far - prox(far, long)) / long).astype(slope.dtype), None

    return jax.lax.scan(sharpen, jax.lax.stop_gradient(slope), jnp.array(_REACHES, slope.dtype))[0]
