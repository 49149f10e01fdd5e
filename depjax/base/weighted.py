"""A prox with one step for each entry, computed from proximal maps that take a single step.

It is the minimiser over y of r(y) + Σ_i (y_i − x_i)² / (2·step_i).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from depjax.base import trees
from depjax.base.iterated import with_exact_move

LARGEST_STEP = 1e18
"""Steps are capped here, so that the product of two fits in float32."""

_MOST_ROUNDS = 5000
_LEAST_ACCURACY = 1e-2


def is_one_number(step: PyTree) -> bool:
    """Whether `step` is a single step for all entries."""
    return _is_one_array(step) and jnp.ndim(step) == 0


def for_each_entry(step: PyTree, x: PyTree) -> PyTree:
    """`step` with the structure and the shapes of `x`."""
    if _is_one_array(x) and isinstance(step, list | tuple):
        step = jnp.asarray(step)
    try:
        return jax.tree.map(lambda a, one: jnp.broadcast_to(one, jnp.shape(a)), x, step)
    except ValueError:
        shapes = [jax.tree.map(jnp.shape, tree) for tree in (step, x)]
        raise ValueError(
            f"step must be one number, or be shaped like the parameters; it has the shape "
            f"{shapes[0]}, and the parameters have {shapes[1]}"
        ) from None


def _is_one_array(tree: PyTree) -> bool:
    return jax.tree_util.treedef_is_leaf(jax.tree.structure(tree))


class _Round(NamedTuple):
    number: Array
    point: Array
    results: Array
    """What each proximal map returned, as a row."""
    slopes: Array
    """The estimate of each term's subgradient, as a row."""
    step: Array
    residuals: Array
    """The sums of the two residuals since `step` last changed."""
    next_change: Array
    error: Array
    """The residual beyond rounding error, relative to the length of the move from x."""


def by_splitting(
    proxes: Sequence[Callable[[PyTree, Array], PyTree]], x: PyTree, steps: PyTree
) -> PyTree:
    """The weighted prox of a sum of terms, by the alternating direction method of multipliers.

    Each round calls every term's own prox with one common step, and then solves the weighted
    quadratic exactly. The common step is adapted to balance the two residuals, so that steps
    of very unequal sizes take some tens of rounds. The result is NaN if the rounds run out far
    from the answer, as they do for sets that do not meet.
    """
    x = trees.as_floats(x)
    narrow, unravel = ravel_pytree(x)
    start = narrow.astype(jnp.promote_types(narrow.dtype, jnp.float32))
    sizes = jnp.clip(ravel_pytree(steps)[0].astype(start.dtype), 0, LARGEST_STEP)
    eps, norm = float(jnp.finfo(narrow.dtype).eps), jnp.linalg.norm
    flat = [trees.on_vectors(prox, unravel) for prox in proxes]

    def advance(last: _Round) -> _Round:
        step = last.step
        shifted = last.point[None] + step * last.slopes
        calls = zip(flat, shifted.astype(narrow.dtype), strict=True)
        results = jnp.stack([prox(row, step) for prox, row in calls])
        results = results.astype(start.dtype)
        gaps = last.point[None] - results
        slopes = last.slopes + gaps / step
        pull = jnp.sum(results - start[None] - step * slopes, axis=0)
        point = start + pull * (sizes / (step + len(proxes) * sizes))

        gap, change, move = norm(gaps), norm(point - last.point), norm(point - start)
        # A small change means little under a small step, so it is also read as one of slope.
        slope_change = norm((point - last.point) * jnp.sqrt(sizes)) / step
        slope = norm(jnp.sum(slopes, axis=0) * jnp.sqrt(sizes))
        rounding = 2 * eps * (norm(shifted) + norm(point))
        error = jnp.maximum(
            _share(jnp.maximum(gap, change) - rounding, move),
            jnp.where(change > rounding, _share(slope_change, slope), 0),
        )
        residuals = last.residuals + jnp.stack([change, gap]) + rounding
        return _rebalanced(
            _Round(
                last.number + 1, point, results, slopes, step, residuals, last.next_change, error
            )
        )

    def is_unfinished(last: _Round) -> Array:
        return (last.number < _MOST_ROUNDS) & (last.error > eps**0.6)

    moving = sizes > 0
    typical = jnp.exp(jnp.sum(jnp.log(jnp.where(moving, sizes, 1))) / jnp.maximum(moving.sum(), 1))
    typical = jnp.where(moving.any(), typical, 0).astype(start.dtype)
    # An entry with a step of 0 moves only if the point cannot reach the set otherwise.
    step = jnp.maximum(typical, 1 / LARGEST_STEP)
    sizes = jnp.maximum(sizes, eps * step)
    zeros = jnp.zeros((len(proxes), start.size), start.dtype)
    residuals, error = jnp.zeros(2, start.dtype), jnp.full((), jnp.inf, start.dtype)
    first = _Round(jnp.int32(0), start, zeros, zeros, step, residuals, jnp.int32(3), error)
    last = jax.lax.while_loop(is_unfinished, advance, first)
    result = jnp.where(last.error <= _LEAST_ACCURACY, last.results[-1], jnp.nan)
    terms = list(zip(flat, last.slopes, strict=True))
    return unravel(with_exact_move(result.astype(narrow.dtype), narrow, sizes, terms, step))


def _rebalanced(last: _Round) -> _Round:
    """Change the common step if that is due. Ever longer pauses keep it from oscillating."""
    factor = jnp.sqrt(jnp.clip(_share(*last.residuals), 1e-2, 1e2))
    changed = last._replace(
        step=jnp.clip(last.step * factor, 1 / LARGEST_STEP, LARGEST_STEP),
        residuals=jnp.zeros_like(last.residuals),
        next_change=last.number + 3 + last.number // 8,
    )
    return trees.where(last.number == last.next_change, changed, last)


def _share(part: Array, whole: Array) -> Array:
    return jnp.maximum(part, 0) / jnp.maximum(whole, jnp.finfo(whole.dtype).tiny)
