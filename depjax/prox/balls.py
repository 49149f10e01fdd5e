"""Euclidean balls."""

import jax.numpy as jnp
from jaxtyping import Array

from depjax.base import Axis, Params, ScalarLike
from depjax.base.checks import real
from depjax.prox.cones import ConeSet, NormalCone, slack
from depjax.prox.reductions import norm, scaled_norm
from depjax.prox.vectors import flatten, scalar
from depjax.prox.weighted import flat_steps, onto_weighted_ball


class Ball(ConeSet):
    """The ball {x : ‖x‖₂ ≤ radius}, with projection x·min(1, radius/‖x‖).

    Args:
        radius: At least 0, and possibly infinite.

    Examples:
        >>> import depjax as dj, jax.numpy as jnp
        >>> dj.Ball(2.0).project(jnp.array([0.0, -8.0])).tolist()
        [0.0, -2.0]
    """

    radius: float

    def __init__(self, radius: float | Axis = 1.0) -> None:
        self.radius = real("radius", radius, at_least=0, infinite=True)

    def project(self, x: Params) -> Params:
        """Scale a point outside the ball back to the sphere."""
        vector, restore = flatten(x)
        return restore(_onto_ball(vector, self.radius))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """Divide each entry by 1 + λ·step, with the least λ ≥ 0 that reaches the ball."""
        vector, restore = flatten(x)
        radius = scalar("radius", self.radius, vector)
        return restore(onto_weighted_ball(vector, flat_steps(steps, vector), radius))

    def _normal_cone(self, x: Params) -> NormalCone:
        outward = _outward(x, self.radius)
        return NormalCone(self.radius == 0, self.radius == 0, outward, outward)


class NonNegativeBall(ConeSet):
    """The set {x : x ≥ 0, ‖x‖₂ ≤ radius}, where the atoms of section 4's dictionaries lie.

    Args:
        radius: At least 0, and possibly infinite.

    Examples:
        >>> import depjax as dj, jax.numpy as jnp
        >>> dj.NonNegativeBall(1.0).project(jnp.array([4.0, -3.0])).tolist()
        [1.0, 0.0]
    """

    radius: float

    def __init__(self, radius: float | Axis = 1.0) -> None:
        self.radius = real("radius", radius, at_least=0, infinite=True)

    def project(self, x: Params) -> Params:
        """Clip at 0, and then scale; in this order the result is the nearest point."""
        vector, restore = flatten(x)
        return restore(_onto_ball(jnp.maximum(vector, 0), self.radius))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """Clip at 0, and then shrink as `Ball` does."""
        vector, restore = flatten(x)
        sizes, radius = flat_steps(steps, vector), scalar("radius", self.radius, vector)
        return restore(onto_weighted_ball(jnp.maximum(vector, 0), sizes, radius))

    def _normal_cone(self, x: Params) -> NormalCone:
        outward = _outward(x, self.radius)
        return NormalCone(flatten(x)[0] <= 0, self.radius == 0, outward, outward)


def _onto_ball(vector: Array, radius: ScalarLike) -> Array:
    radius = scalar("radius", radius, vector)
    unit, length = scaled_norm(vector)
    inside = length <= radius * unit
    # Three factors, since their product can underflow where the result does not.
    direction = vector * jnp.where(inside, 1, unit) * (1 / jnp.where(inside, 1, length))
    return direction * jnp.where(inside, 1, radius)


def _outward(x: Params, radius: ScalarLike) -> Array:
    """The unit normal on the sphere, and 0 inside it."""
    vector, _ = flatten(x)
    length = norm(vector)
    on_sphere = (length >= radius - slack(x, radius)) & (length > 0)
    return jnp.where(on_sphere, vector / jnp.where(on_sphere, length, 1), 0)
