"""Convex penalties that treat each entry on its own, for Theorem 3.5."""

import abc
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import Axis, Params, Regularizer, ScalarLike
from depjax.base.checks import real
from depjax.base.weighted import for_each_entry, is_one_number
from depjax.prox.boxes import Unconstrained
from depjax.prox.vectors import as_floats, flatten, scalar


class Separable(Regularizer):
    """κ₁‖x‖₁ + (κ₂/2)‖x‖², with the weights that a subclass gives through `_weights`."""

    @abc.abstractmethod
    def _weights(self, like: Array) -> tuple[Array | None, Array | None]:
        """κ₁ and κ₂ in the dtype of `like`. None stands for a term that is absent."""

    def prox(self, x: Params, step: PyTree) -> Params:
        """Move each entry towards 0 by step·κ₁, and divide by 1 + step·κ₂."""
        if not is_one_number(step):
            return self.weighted_prox(x, for_each_entry(step, x))
        return jax.tree.map(lambda a: self._shrink(a, step), as_floats(x))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """The prox with a separate step for each entry."""
        return jax.tree.map(self._shrink, as_floats(x), steps)

    def _shrink(self, a: Array, step: ScalarLike) -> Array:
        (l1, l2), size = self._weights(a), scalar("step", step, a)
        a = a if l1 is None else a - jnp.clip(a, -size * l1, size * l1)
        return a if l2 is None else a / (1 + size * l2)

    def _damped(self, step: Array) -> Array:
        """The step that is left for a set's projection once the square has been taken in."""
        _, l2 = self._weights(step)
        return step if l2 is None else step / (1 + step * l2)

    def value(self, x: Params) -> Array:
        """r(x)."""
        vector, _ = flatten(x)
        l1, l2 = (0 if weight is None else weight for weight in self._weights(vector))
        return jnp.sum(jnp.abs(vector) * (l1 + l2 / 2 * jnp.abs(vector)))

    def gradient_mapping(self, x: Params, gradient: Params, step: ScalarLike) -> Params:
        """Equation (9) as (clip(x/step, g − κ₁, g + κ₁) + κ₂x) / (1 + step·κ₂): nothing cancels."""

        def mapping(a: Array, g: Array) -> Array:
            (l1, l2), size = self._weights(a), scalar("step", step, a)
            g = g if l1 is None else jnp.clip(a / size, g - l1, g + l1)
            return g if l2 is None else (g + l2 * a) / (1 + size * l2)

        return jax.tree.map(mapping, as_floats(x), gradient)

    def distance(self, x: Params, gradient: Params) -> Array:
        """dist(−gradient, ∂r(x)), equation (27)."""
        return Unconstrained()._interval_distance(x, *self._subgradients(x, gradient))

    def _subgradients(self, x: Params, gradient: Params) -> tuple[PyTree, PyTree]:
        """The two ends of gradient + ∂r(x), entry by entry."""

        def end(side: int, a: Array, g: Array) -> Array:
            l1, l2 = (0 if weight is None else weight for weight in self._weights(a))
            return g + l2 * a + l1 * jnp.where(a == 0, side, jnp.sign(a))

        x = as_floats(x)
        low = jax.tree.map(lambda a, g: end(-1, a, g), x, gradient)
        return low, jax.tree.map(lambda a, g: end(1, a, g), x, gradient)


class L1(Separable):
    """The lasso penalty κ‖x‖₁, whose prox is sign(x)·max(|x| − step·κ, 0).

    Args:
        weight: κ, at least 0.

    Examples:
        >>> import depjax as dj, jax.numpy as jnp
        >>> dj.L1(0.5).prox(jnp.array([2.0, -1.0, 0.25]), step=1.0).tolist()
        [1.5, -0.5, 0.0]
    """

    weight: float

    def __init__(self, weight: float | Axis) -> None:
        self.weight = real("weight", weight, at_least=0)

    def _weights(self, like: Array) -> tuple[Array | None, Array | None]:
        return scalar("weight", self.weight, like), None

    def lipschitz(self, x: Params) -> ScalarLike:
        """L_r = κ√n, for parameters with the n entries of x."""
        return self.weight * math.sqrt(sum(map(jnp.size, jax.tree.leaves(x))))


class SquaredL2(Separable):
    """The ridge penalty (κ/2)‖x‖², whose prox is x / (1 + step·κ).

    Args:
        weight: κ, at least 0.

    Examples:
        >>> from depjax.prox import SquaredL2
        >>> float(SquaredL2(3.0).prox(2.0, step=1.0))
        0.5
    """

    weight: float

    def __init__(self, weight: float | Axis) -> None:
        self.weight = real("weight", weight, at_least=0)

    def _weights(self, like: Array) -> tuple[Array | None, Array | None]:
        return None, scalar("weight", self.weight, like)


class ElasticNet(Separable):
    """The penalty κ₁‖x‖₁ + (κ₂/2)‖x‖², whose prox is the lasso's divided by 1 + step·κ₂.

    Args:
        l1: κ₁, at least 0.
        l2: κ₂, at least 0.

    Examples:
        >>> from depjax.prox import ElasticNet
        >>> float(ElasticNet(l1=1.0, l2=1.0).prox(2.0, step=1.0))
        0.5
    """

    l1: float
    l2: float

    def __init__(self, l1: float | Axis, l2: float | Axis) -> None:
        self.l1 = real("l1", l1, at_least=0)
        self.l2 = real("l2", l2, at_least=0)

    def _weights(self, like: Array) -> tuple[Array | None, Array | None]:
        return scalar("l1", self.l1, like), scalar("l2", self.l2, like)
