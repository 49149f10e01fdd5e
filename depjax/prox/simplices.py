"""Sets that fix or bound a sum. Each projection subtracts one level τ from every entry."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import Axis, Params
from depjax.base.checks import is_abstract, real
from depjax.prox.compiling import compiled_once
from depjax.prox.cones import ConeSet, NormalCone, slack
from depjax.prox.reductions import onto_simplex
from depjax.prox.vectors import flatten, scalar
from depjax.prox.weighted import flat_steps, onto_weighted_simplex


class Simplex(ConeSet):
    """The simplex {x : x ≥ 0, Σ x_i = radius}, with projection max(x − τ, 0).

    Args:
        radius: The sum of the entries, at least 0.

    Examples:
        >>> import depjax as dj, jax.numpy as jnp
        >>> dj.Simplex(1.0).project(jnp.array([0.75, 0.5, -1.0])).tolist()
        [0.625, 0.375, 0.0]
    """

    radius: float

    def __init__(self, radius: float | Axis = 1.0) -> None:
        self.radius = real("radius", radius, at_least=0)

    def project(self, x: Params) -> Params:
        """Find τ by Michelot's iteration, which ends with the exact support and needs no sort."""
        vector, restore = flatten(x)
        return restore(onto_simplex(vector, scalar("radius", self.radius, vector)))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """max(x − τ·steps, 0), by the same iteration."""
        vector, restore = flatten(x)
        radius = scalar("radius", self.radius, vector)
        return restore(onto_weighted_simplex(vector, flat_steps(steps, vector), radius))

    def _normal_cone(self, x: Params) -> NormalCone:
        vector, _ = flatten(x)
        return NormalCone(vector <= slack(x, jnp.max(vector)), False, 1.0, 1.0, signed=True)


class L1Ball(ConeSet):
    """The ℓ₁ ball {x : Σ |x_i| ≤ radius}, with projection sign(x)·max(|x| − τ, 0), τ ≥ 0.

    Args:
        radius: At least 0, and possibly infinite.

    Examples:
        >>> import depjax as dj, jax.numpy as jnp
        >>> dj.L1Ball(1.0).project(jnp.array([1.0, -0.5])).tolist()
        [0.75, -0.25]
    """

    radius: float

    def __init__(self, radius: float | Axis = 1.0) -> None:
        self.radius = real("radius", radius, at_least=0, infinite=True)

    def project(self, x: Params) -> Params:
        """Shrink |x| to its projection on the simplex, which inside the ball is no smaller."""
        vector, restore = flatten(x)
        radius = jnp.minimum(scalar("radius", self.radius, vector), jnp.finfo(vector.dtype).max / 4)
        size = onto_simplex(jnp.abs(vector), radius)
        return restore(jnp.where(jnp.abs(vector) < size, vector, jnp.sign(vector) * size))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """sign(x)·max(|x| − τ·steps, 0), with the least τ ≥ 0 that reaches the ball."""
        vector, restore = flatten(x)
        radius, total = scalar("radius", self.radius, vector), jnp.sum(jnp.abs(vector))
        sizes = flat_steps(steps, vector)
        size = onto_weighted_simplex(jnp.abs(vector), sizes, jnp.minimum(radius, total))
        return restore(jnp.where(total <= radius, vector, jnp.sign(vector) * size))

    def _normal_cone(self, x: Params) -> NormalCone:
        vector, _ = flatten(x)
        size = jnp.abs(vector)
        # The sum carries the rounding error of each entry, so it gets a wider margin than a bound.
        active = jnp.sum(size) >= self.radius - 4 * slack(x, self.radius)
        zero = size <= slack(x, jnp.max(size))
        low, high = (jnp.where(zero, end, jnp.sign(vector)) * active for end in (-1, 1))
        return NormalCone(low=low, high=high)


class CappedSimplex(ConeSet):
    """The set {x : 0 ≤ x_i ≤ cap, Σ x_i = radius}, with projection clip(x − τ, 0, cap).

    It is empty for fewer than radius/cap entries. That is an error, or NaN where the two numbers
    are traced.

    Args:
        cap: The largest entry, above 0.
        radius: The sum of the entries, at least 0.

    Examples:
        >>> import jax.numpy as jnp
        >>> from depjax.prox import CappedSimplex
        >>> point = CappedSimplex(cap=0.5).project(jnp.array([2.0, 0.0, 0.0]))
        >>> [round(entry, 6) for entry in point.tolist()]
        [0.5, 0.25, 0.25]
    """

    cap: float
    radius: float

    def __init__(self, cap: float | Axis, radius: float | Axis = 1.0) -> None:
        self.cap = real("cap", cap, above=0, infinite=True)
        self.radius = real("radius", radius, at_least=0)

    def project(self, x: Params) -> Params:
        """Fix entries at their bounds until the rest fit between them; this needs no sort."""
        return self._nearest(x, None)

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """clip(x − τ·steps, 0, cap), in the same way."""
        return self._nearest(x, flat_steps(steps, flatten(x)[0]))

    def _nearest(self, x: Params, steps: Array | None) -> PyTree:
        vector, restore = flatten(x)
        radius = scalar("radius", self.radius, vector)
        cap = jnp.minimum(scalar("cap", self.cap, vector), 2 * radius)
        feasible = vector.size * self.cap >= self.radius * (
            1 - 4 * jnp.finfo(vector.dtype).eps.item()
        )
        if not is_abstract(feasible) and not feasible:
            raise ValueError(
                f"{vector.size} entries of at most cap={self.cap:g} cannot sum to "
                f"radius={self.radius:g}; raise cap or lower radius"
            )
        result = _onto_capped_simplex(vector, steps, cap, radius)
        return restore(jnp.where(feasible, result, jnp.nan))

    def _normal_cone(self, x: Params) -> NormalCone:
        vector, _ = flatten(x)
        margin = slack(x, jnp.max(vector))
        return NormalCone(vector <= margin, vector >= self.cap - margin, 1.0, 1.0, signed=True)


@compiled_once
def _onto_capped_simplex(vector: Array, steps: Array | None, cap: Array, radius: Array) -> Array:
    free, full = _active_bounds(*jax.lax.stop_gradient((vector, steps, cap, radius)))
    rest = radius - cap * jnp.sum(full)
    # The second shift removes the rounding error of τ, which enters the sum once for each entry.
    moved = _shift_to_sum(_unbounded(vector, steps, free, rest), free, rest)
    return jnp.where(free, jnp.clip(moved, 0, cap), jnp.where(full, cap, 0))


def _active_bounds(
    vector: Array, steps: Array | None, cap: Array, radius: Array
) -> tuple[Array, Array]:
    """Which entries of the projection are free, and which are at the cap.

    Each round solves for τ as if the free entries had no bounds. If their clipped sum falls short,
    the true τ is lower, so those above the cap stay there; otherwise those below 0 do.
    """

    def fix(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        free, full, _ = carry
        rest = radius - cap * jnp.sum(full)
        trial = _unbounded(vector, steps, free, rest)
        short = jnp.sum(jnp.clip(trial, 0, cap), where=free) < rest
        fixed = free & jnp.where(short, trial > cap, trial < 0)
        return free & ~fixed, full | (fixed & short), fixed.any()

    nothing = jnp.zeros(vector.shape, bool)
    return jax.lax.while_loop(lambda carry: carry[2], fix, (~nothing, nothing, jnp.array(True)))[:2]


def _unbounded(vector: Array, steps: Array | None, free: Array, total: Array) -> Array:
    """vector − τ·steps, with the τ at which the free entries sum to `total`."""
    if steps is None:
        return _shift_to_sum(_from_largest(vector, free), free, total)
    weight = jnp.where(free.any(), jnp.sum(steps, where=free), 1)
    return vector - (jnp.sum(vector, where=free) - total) * (steps / weight)


def _from_largest(vector: Array, free: Array) -> Array:
    """The entries less the largest free one, floored so that their sum cannot overflow."""
    largest = jax.lax.stop_gradient(jnp.max(vector, where=free, initial=-jnp.inf))
    return jnp.maximum(vector - largest, jnp.finfo(vector.dtype).min / (2 * vector.size))


def _shift_to_sum(vector: Array, free: Array, total: Array) -> Array:
    return vector - (jnp.sum(vector, where=free) - total) / jnp.maximum(jnp.sum(free), 1)
