"""How far the mean of a run hovers off the face that holds the solution.

Noise can push an iterate away from a constraint's face, and never through it. The mean of the
iterates therefore stays off the face by about one step, which is far more than it fluctuates in
that direction. The same happens at the kink of a penalty.
"""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from depjax.base import Law, trees
from depjax.problems import Problem

_OVERSHOOT = 3
"""A step of this many times 1/curvature passes a face that θ* only just touches."""
_NUDGE = 1 / 32
"""Over this share of that step, a curved face looks flat."""


def offset_from_face(problem: Problem, law: Law, params: PyTree) -> Array:
    """The part of `params` − θ* that is normal to the face at θ*, flattened.

    One proximal step along the mean gradient lands on the face. The step also moves along the face,
    and that part is taken out, so the offset is 0 in every direction in which θ* is free.
    """
    point, unravel = ravel_pytree(params)
    prox = trees.on_vectors(problem.regularizer.prox, unravel)

    def gradient(x: Array) -> Array:
        return ravel_pytree(problem.mean_gradient(law, unravel(x)))[0]

    slope = gradient(point)

    def refined(_: Array, step: Array) -> Array:
        """1/curvature along the move that this step makes, but at most ten times the step."""
        moved = prox(point - step * slope, step)
        found = jnp.linalg.norm(moved - point) / jnp.linalg.norm(gradient(moved) - slope)
        return jnp.where(found > 0, jnp.minimum(found, 10 * step), step)

    guess = jnp.linalg.norm(point) / jnp.linalg.norm(slope) / 10
    step = _OVERSHOOT * jax.lax.fori_loop(0, 3, refined, jnp.where(guess > 0, guess, 1))
    target = point - step * slope
    landed = prox(target, step)
    # From `landed`, the prox undoes a nudge that is normal to the face, and keeps one along it.
    offset, pull = point - landed, target - landed
    nudged = prox(landed + _NUDGE * (pull + offset / 2), _NUDGE * step)
    normal = offset - (nudged - landed) / (_NUDGE / 2)
    # What is left in a free direction is rounding, or the curvature of a smooth penalty.
    is_held = jnp.any(pull != 0) & (jnp.abs(normal) > jnp.abs(offset) / 8)
    return jnp.where(is_held, normal, 0)
