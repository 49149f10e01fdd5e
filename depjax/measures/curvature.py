"""The curvature of f where runs are likely to go. Nothing here depends on a seed or a method."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from depjax.base import Law, Params, Sample, ScalarLike, trees
from depjax.measures.duality import residuals_under
from depjax.measures.envelope import typical_size
from depjax.measures.probing import start_of
from depjax.problems import Composite, Problem
from depjax.problems.means import full_precision

LANCZOS_STEPS = 20
DESCENT_STEPS = 128
RADII = 0.1, 0.3, 0.3, 1.0, 1.0, 1.0, 2.0, 2.0
"""The distances of the random points from the start, over its size."""
FAR_RADII = 30.0, 30.0, 1000.0, 1000.0
"""The same for points that count only if the set brings them much nearer."""

_Descent = tuple[Array, Array, Array]
"""The point of a descent, its last move, and the length of its next one."""


class Space:
    """A problem's parameters as flat vectors, around its start."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._model = start_of(problem)
        given, self.unravel = ravel_pytree(self._model)
        self.start = self.prox(given)
        self.size = jnp.maximum(trees.norm(self.start), 1)

    def flat(self, tree: Params) -> Array:
        """Parameters, or a gradient, as one vector."""
        return ravel_pytree(trees.like(tree, self._model))[0]

    def prox(self, point: Array, step: ScalarLike = 0.0) -> Array:
        """The regularizer's prox, which by default is the projection onto its domain."""
        return self.flat(self.problem.regularizer.prox(self.unravel(point), step))

    def mean_gradient(self, law: Law, point: Array) -> Array:
        """∇f at a point."""
        return self.flat(self.problem.mean_gradient(law, self.unravel(point)))

    def directions(self, count: int, seed: int) -> Array:
        """Random unit vectors, which are the same on every machine."""
        rows = np.random.default_rng(seed).standard_normal((count, self.start.size))
        return jnp.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), self.start.dtype)


def unit(vector: Array) -> Array:
    """The vector over its norm, or zeros if that is 0 or not finite."""
    length = trees.norm(vector)
    return jnp.where((length > 0) & jnp.isfinite(length), vector / length, 0)


def landmarks(space: Space, law: Law) -> Array:
    """Points of the set, one a row: the start, the origin, random points, and a descent's path."""
    radii = space.size * jnp.asarray([*RADII, *FAR_RADII], space.start.dtype)
    targets = space.start[None] + radii[:, None] * space.directions(len(radii), 0)
    points = jax.lax.map(space.prox, jnp.vstack([targets, jnp.zeros_like(space.start)]))
    distances = jnp.linalg.norm(points[:-1] - space.start[None], axis=1)
    counts = (np.arange(len(radii)) < len(RADII)) | (distances < radii / 2)
    around = jnp.where(counts[:, None], points[:-1], space.start[None])
    return jnp.vstack([space.start, points[-1], around, _descent(space, law)])


def _descent(space: Space, law: Law) -> Array:
    """Eight points of a proximal gradient descent, whose steps grow until the gradient turns."""

    def step(_: int, carry: _Descent) -> _Descent:
        point, heading, length = carry
        gradient = space.mean_gradient(law, point)
        is_sound = trees.all_finite(gradient)
        length = jnp.where(heading @ gradient <= 0, 1.5 * length, length / 3)
        length = jnp.minimum(length, space.size)
        rate = jnp.minimum(length / trees.norm(gradient), 1e12)
        moved = space.prox(point - length * unit(gradient), rate)
        return jnp.where(is_sound, moved, point), moved - point, length

    def stretch(carry: _Descent, steps: Array) -> tuple[_Descent, Array]:
        carry = jax.lax.fori_loop(0, steps, step, carry)
        return carry, carry[0]

    ends = np.geomspace(2, DESCENT_STEPS, 8).round().astype(np.int32)
    first = space.start, jnp.zeros_like(space.start), space.size / 30
    return jax.lax.scan(stretch, first, jnp.diff(ends, prepend=0))[1]


class Curvature(NamedTuple):
    """What a survey of the landmarks has found. It can miss curvature that lies elsewhere."""

    negative: Array
    """The size of the most negative curvature, or of the rotation if G is no gradient."""
    largest: Array
    """The largest size of any curvature."""
    usual: Array
    """The median, over the points, of the largest size of the curvature there.

    Where f is flat, this and `largest` are a typical gradient over the size of the start.
    """


@full_precision()
def survey(problem: Problem, law: Law) -> Curvature:
    """Estimate the curvature by Lanczos's method on Hessian-vector products at each landmark.

    The products are differences of gradients. Unlike derivatives, these are right for a loss with
    a `stop_gradient`, a custom rule or a callback. The curvature of a `Composite` loss is that of
    its residuals, weighted by the slopes of h.
    """
    space = Space(problem)
    points, direction = landmarks(space, law), space.directions(1, 1)[0]
    points += 0.02 * (points.mean(0, keepdims=True) - points)  # off the edge of the loss's domain
    eps = float(jnp.finfo(points.dtype).eps)
    width = eps ** (1 / 3) / 2 * reach(space, points)
    slope = typical_size(smooth_part(problem), law, space.unravel(space.start))
    kinds = 3 if isinstance(problem, Composite) else 1

    def at(row: tuple[Array, Array]) -> tuple[Array, Array]:
        kind, point = row
        if isinstance(problem, Composite):
            gradient = _weighted_residuals(space, problem, law, point, kind)
        else:
            gradient = functools.partial(space.mean_gradient, law)
        step = jnp.maximum(width, 1000 * min(eps, 1e-4) * trees.norm(point))

        def product(vector: Array) -> Array:
            ends = jax.lax.map(gradient, jnp.stack([point + step * vector, point - step * vector]))
            return (ends[0] - ends[1]) / (2 * step)

        return _projected(product, direction), 4 * eps * slope / step

    rows = np.tile(np.arange(kinds), len(points)), jnp.repeat(points, kinds, axis=0)
    matrices, noise = jax.lax.map(at, rows)
    matrices = matrices.astype(jnp.promote_types(matrices.dtype, jnp.float32))
    is_sound = jnp.isfinite(matrices).all((1, 2))
    matrices = jnp.where(is_sound[:, None, None], matrices, 0)
    values = jnp.linalg.eigvalsh((matrices + matrices.mT) / 2)
    rotation = jnp.abs(matrices - matrices.mT).max((1, 2)) / 2
    sizes = jnp.maximum(jnp.abs(values).max(1), rotation)
    # The errors of the differences must not pass for curvature.
    negative = jnp.maximum(-values[:, 0], rotation) - 2e-3 * sizes - noise
    sizes = jnp.where(sizes > noise + 1e-6 * slope / space.size, sizes, 0)
    usual = jnp.nanmedian(jnp.where(is_sound & (sizes > 0), sizes, jnp.nan))
    flat = jnp.where(jnp.isfinite(slope) & (slope > 0), slope / space.size, 1)
    return Curvature(
        negative=jnp.max(negative, initial=0, where=negative > 0),
        largest=jnp.where(usual > 0, sizes.max(), flat),
        usual=jnp.where(usual > 0, usual, flat),
    )


def reach(space: Space, points: Array) -> Array:
    """How far the points lie from the start, which is less than its size if the set is small."""
    distances = jnp.linalg.norm(points - space.start[None], axis=1)
    return jnp.minimum(jnp.max(jnp.nan_to_num(distances, posinf=0)), space.size)


def smooth_part(problem: Problem) -> Callable[[Params, Sample], Params]:
    """The gradient that has to be continuous: that of the loss, or of a `Composite`'s residual."""
    if isinstance(problem, Composite):
        return jax.grad(lambda params, sample: jnp.sum(problem.residual(params, sample)))
    return problem.gradient


def _weighted_residuals(
    space: Space, problem: Composite, law: Law, point: Array, kind: Array
) -> Callable[[Array], Array]:
    """The gradient of Σ w·λ·c, where λ is h's lower slope, its upper one, or that at `point`."""
    residuals, weights = residuals_under(problem, law, space.unravel(point))
    is_upper = jnp.where(kind == 2, residuals(space.unravel(point)) > 0, kind == 1)
    multipliers = weights * jnp.where(is_upper, problem.upper, problem.lower)
    return jax.grad(lambda x: jnp.sum(multipliers * residuals(space.unravel(x))))


def _projected(product: Callable[[Array], Array], direction: Array) -> Array:
    """A matrix, given by its products, in an orthonormal basis of a Krylov space."""
    count = min(LANCZOS_STEPS, len(direction))

    def extend(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
        basis, vector = carry
        basis, image = basis.at[index].set(vector), product(vector)
        column = basis @ image
        rest = image - column @ basis
        rest -= (basis @ rest) @ basis  # a second pass removes the rounding error of the first
        length = trees.norm(rest)
        length = jnp.where(length > 1e-4 * trees.norm(image), length, 0)
        column = jnp.where(jnp.arange(count) == index + 1, length, column)
        return (basis, jnp.where(length > 0, unit(rest), 0)), column

    basis = jnp.zeros((count, len(direction)), direction.dtype)
    return jax.lax.scan(extend, (basis, direction), jnp.arange(count))[1]
