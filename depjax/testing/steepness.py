"""The search for two points of the set between which ∇f changes fastest."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from depjax.base import Law, trees
from depjax.measures.curvature import Space, landmarks, reach, unit
from depjax.measures.envelope import typical_size
from depjax.problems import Problem
from depjax.problems.means import full_precision

ROUNDS, HALVINGS, POWER_STEPS = 3, 12, 12


@full_precision()
def steepest_slope(problem: Problem, law: Law) -> Array:
    """The largest ‖∇f(a) − ∇f(b)‖/‖a − b‖ found, less rounding, or −inf if no pair could tell.

    A search starts on the segment between each two landmarks. It keeps the steeper half of its
    segment until the half is short, turns there towards the steepest direction by power iteration,
    and lays its next segment along that direction.
    """
    space = Space(problem)
    points = landmarks(space, law)
    eps = jnp.finfo(points.dtype).eps
    terms = typical_size(problem.gradient, law, space.unravel(space.start))
    extent = reach(space, points)

    def with_gradient(point: Array) -> Array:
        return jnp.stack([point, space.mean_gradient(law, point)])

    def slope(a: Array, b: Array) -> Array:
        gap, change = (trees.norm(x) for x in a - b)
        noise = 16 * eps * (trees.norm(a[1]) + terms)
        is_resolved = (gap > 1e3 * eps * trees.norm(a[0])) & (gap > 0) & jnp.isfinite(change)
        return jnp.where(is_resolved, (change - noise) / gap, -jnp.inf)

    def halve(ends: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        middle = with_gradient((ends[0][0] + ends[1][0]) / 2)
        left, right = slope(ends[0], middle), slope(middle, ends[1])
        steeper = trees.where(left > right, (ends[0], middle), (middle, ends[1]))
        return steeper, jnp.maximum(left, right)

    def search(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        segment, direction = carry
        (base, _), on_segment = jax.lax.scan(
            halve, tuple(jax.lax.map(with_gradient, segment)), length=HALVINGS
        )
        length = jnp.maximum(extent / 300, 1e4 * eps * trees.norm(base[0]))

        def turn(direction: Array, _: None) -> tuple[Array, Array]:
            # On the boundary, only one of the two signs leads into the set.
            ahead, behind = (space.prox(base[0] + sign * length * direction) for sign in (1, -1))
            is_ahead = trees.norm(ahead - base[0]) >= trees.norm(behind - base[0])
            other = with_gradient(jnp.where(is_ahead, ahead, behind))
            return unit(other[1] - base[1]), slope(base, other)

        direction, on_turns = jax.lax.scan(turn, direction, length=POWER_STEPS)
        segment = jax.lax.map(space.prox, base[:1] + jnp.outer(sides, extent * direction))
        return (segment, direction), jnp.maximum(on_segment.max(), on_turns.max())

    sides = jnp.asarray([-0.4, 0.6], points.dtype)
    # The segments of length 0 put a search at each landmark itself.
    others = jnp.concatenate([jnp.roll(points, -1, axis=0), points])
    segments = jnp.stack([jnp.concatenate([points, points]), others], axis=1)
    firsts = segments, space.directions(len(segments), 3)
    return jax.lax.map(lambda first: jax.lax.scan(search, first, length=ROUNDS)[1], firsts).max()
