"""The stationarity gap (27) for sets whose normal cone has one multiplier."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import Params, ScalarLike, Set
from depjax.prox.compiling import compiled_once
from depjax.prox.reductions import bisect, norm
from depjax.prox.vectors import flatten, precision


class NormalCone(NamedTuple):
    """The vectors with entry i in ν·[low_i, high_i] for one ν, plus the rays of active bounds.

    Attributes:
        at_lower: Where a lower bound is active, which adds (−∞, 0] to the entry.
        at_upper: Where an upper bound is active, which adds [0, ∞).
        low: The lower ends for ν = 1, or None for a set with bounds only.
        high: The upper ends for ν = 1.
        signed: Whether ν may be negative, as for an equality. Then `low` equals `high`.
    """

    at_lower: Array | bool = False
    at_upper: Array | bool = False
    low: Any = None
    high: Any = None
    signed: bool = False


class ConeSet(Set):
    """A set that describes its normal cone, and so has an exact `distance`, with ℓ₁ or without."""

    @abc.abstractmethod
    def _normal_cone(self, x: Params) -> NormalCone:
        """The normal cone at x, over the flattened entries."""

    def distance(self, x: Params, gradient: Params) -> Array:
        """dist(−gradient, N_Θ(x)), equation (27); +inf outside the set."""
        return self._interval_distance(x, gradient, gradient)

    def _interval_distance(self, x: Params, low: PyTree, high: PyTree) -> Array:
        """The least `distance` over all gradients between `low` and `high`, entry by entry."""
        gap = _cone_distance(self._normal_cone(x), flatten(low)[0], flatten(high)[0])
        return gap + self.value(x)


def slack(x: Params, scale: ScalarLike) -> Array:
    """How far from a face of size `scale` a point still counts as on it: 8·eps·scale."""
    return 8 * precision(x) * jnp.where(jnp.isfinite(scale), jnp.abs(scale), 0)


@compiled_once
def _cone_distance(cone: NormalCone, low: Array, high: Array) -> Array:
    reach = jnp.maximum(jnp.max(jnp.abs(low)), jnp.max(jnp.abs(high)))
    low = low - jnp.where(cone.at_lower, jnp.inf, 0)
    high = high + jnp.where(cone.at_upper, jnp.inf, 0)
    if cone.low is None:
        return norm(jnp.maximum(low, 0) + jnp.minimum(high, 0))

    def residuals(multiplier: Array) -> tuple[Array, Array]:
        above, below = low + multiplier * cone.low, high + multiplier * cone.high
        return jnp.maximum(above, 0), jnp.minimum(below, 0)

    def slope(multiplier: Array) -> Array:
        above, below = residuals(multiplier)
        return jnp.sum(above * cone.low + below * cone.high)

    # Callers scale the ends to at most 1, so the best ν is of the size of the whole gradient.
    bound = reach * low.size
    above, below = residuals(bisect(slope, -bound if cone.signed else 0 * bound, bound))
    return norm(above + below)
