"""The dissimilarities d(x, y) of dictionary learning, entry by entry.

Each gives its value, its first two derivatives in y, and its `change` from y to y + step without
the cancellation of subtracting two values, so that a line search works down to rounding error.
"""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array


class Squared(eqx.Module):
    """(y − x)², as in (186): there is no ½."""

    def value(self, x: Array, y: Array) -> Array:
        return jnp.square(y - x)

    def slope(self, x: Array, y: Array) -> Array:
        return 2 * (y - x)

    def curvature(self, x: Array, y: Array) -> Array:
        return jnp.full(x.shape, 2, x.dtype)

    def change(self, x: Array, y: Array, step: Array) -> Array:
        return step * (2 * (y - x) + step)

    def typical_slope(self, x: Array) -> Array:
        return 2 * x


class Huber(eqx.Module):
    """e² for an error |e| ≤ threshold, and threshold·(2|e| − threshold) beyond."""

    threshold: float

    def _clip(self, error: Array) -> Array:
        return jnp.clip(error, -self.threshold, self.threshold)

    def value(self, x: Array, y: Array) -> Array:
        clipped = self._clip(y - x)
        return clipped * (2 * (y - x) - clipped)

    def slope(self, x: Array, y: Array) -> Array:
        return 2 * self._clip(y - x)

    def curvature(self, x: Array, y: Array) -> Array:
        return 2 * (jnp.abs(y - x) <= self.threshold).astype(x.dtype)

    def change(self, x: Array, y: Array, step: Array) -> Array:
        old, new = self._clip(y - x), self._clip(y - x + step)
        return 2 * new * step + (new - old) * (2 * (y - x) - new - old)

    def typical_slope(self, x: Array) -> Array:
        return 2 * self._clip(x)

    def to_curvature(self, x: Array, y: Array, step: Array) -> Array:
        """The least multiple of `step` that brings one more entry just inside the threshold."""
        error = y - x
        inside = self.threshold * (1 - jnp.finfo(error.dtype).eps ** 0.5)
        approaching = (jnp.abs(error) > self.threshold) & (error * step < 0)
        return jnp.where(approaching, (jnp.abs(error) - inside) / jnp.abs(step), jnp.inf).min()


class KL(eqx.Module):
    """a·log(a/b) − a + b at a = x + offset and b = y + offset.

    The offset keeps the value and the slope finite where the atoms are zero and the data is not.
    """

    offset: float

    def value(self, x: Array, y: Array) -> Array:
        return (x + self.offset) * jnp.log((x + self.offset) / (y + self.offset)) + (y - x)

    def slope(self, x: Array, y: Array) -> Array:
        return (y - x) / (y + self.offset)

    def curvature(self, x: Array, y: Array) -> Array:
        return (x + self.offset) / (y + self.offset) / (y + self.offset)

    def change(self, x: Array, y: Array, step: Array) -> Array:
        return step - (x + self.offset) * jnp.log1p(step / (y + self.offset))

    def typical_slope(self, x: Array) -> Array:
        return jnp.ones_like(x)
