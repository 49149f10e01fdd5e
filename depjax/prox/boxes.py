"""Sets that bound each entry on its own."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import Axis, Params, ScalarLike
from depjax.base.axis import cells
from depjax.base.checks import is_abstract, real
from depjax.prox.cones import ConeSet, NormalCone, slack
from depjax.prox.vectors import as_floats, flatten, real_tree, scalar, spread


class Bounded(ConeSet):
    """A product of intervals, which a subclass gives through `_limits`."""

    def _limits(self) -> tuple[PyTree, PyTree]:
        return -np.inf, np.inf

    def _bounds(self, x: Params) -> tuple[PyTree, PyTree]:
        lower, upper = self._limits()
        return spread("lower", lower, x), spread("upper", upper, x)

    def project(self, x: Params) -> Params:
        """Clip each entry."""
        x = as_floats(x)
        return jax.tree.map(_clip, x, *self._bounds(x))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """The projection, since each entry is on its own."""
        return self.project(x)

    def gradient_mapping(self, x: Params, gradient: Params, step: ScalarLike) -> Params:
        """The gradient clipped to [(x − upper)/step, (x − lower)/step], which is (9) exactly."""

        def clip(a: Array, g: Array, lower: Array, upper: Array) -> Array:
            size = scalar("step", step, a)
            return jnp.clip(g, (a - upper) / size, (a - lower) / size)

        x = as_floats(x)
        return jax.tree.map(clip, x, gradient, *self._bounds(x))

    def _normal_cone(self, x: Params) -> NormalCone:
        vector, lower, upper = (flatten(tree)[0] for tree in (x, *self._bounds(as_floats(x))))
        return NormalCone(vector <= lower + slack(x, lower), vector >= upper - slack(x, upper))


class Unconstrained(Bounded):
    """The whole space, r = 0: the regularizer of a problem that has none.

    Examples:
        >>> from depjax.prox import Unconstrained
        >>> float(Unconstrained().distance(x=[7.0, 7.0], gradient=[3.0, 4.0]))
        5.0
    """

    def project(self, x: Params) -> Params:
        """The point itself."""
        return as_floats(x)


def _clip(x: Array, lower: Array, upper: Array) -> Array:
    """`jnp.clip`, by comparisons, which XLA compiles to faster code. NaN stays NaN."""
    return jnp.where(x < lower, lower, jnp.where(x > upper, upper, x))


class Box(Bounded):
    """The box {x : lower ≤ x ≤ upper}.

    Args:
        lower: A number, an array that broadcasts against the parameters, or a pytree of those
            shaped like the parameters or like their upper levels. It may be −inf.
        upper: Likewise. It may be +inf.

    Examples:
        >>> import depjax as dj, jax.numpy as jnp
        >>> dj.Box(0, 1).project({"w": jnp.array([2.0, -1.0])})["w"].tolist()
        [1.0, 0.0]
    """

    lower: Params
    upper: Params

    def __init__(self, lower: Params | Axis, upper: Params | Axis) -> None:
        self.lower = real_tree("lower", lower, infinite=True)
        self.upper = real_tree("upper", upper, infinite=True)
        for cell in cells((self.lower, self.upper)):
            if not is_abstract(cell):
                _check_order(*cell)

    def _limits(self) -> tuple[PyTree, PyTree]:
        return self.lower, self.upper


class NonNegative(Bounded):
    """The orthant {x : x ≥ 0}.

    Examples:
        >>> import depjax as dj, jax.numpy as jnp
        >>> dj.NonNegative().project(jnp.array([2.0, -1.0])).tolist()
        [2.0, 0.0]
    """

    def _limits(self) -> tuple[PyTree, PyTree]:
        return 0.0, np.inf


class LInfBall(Bounded):
    """The ℓ∞ ball {x : max |x_i| ≤ radius}.

    Args:
        radius: At least 0, and possibly infinite.

    Examples:
        >>> import jax.numpy as jnp
        >>> from depjax.prox import LInfBall
        >>> LInfBall(1.5).project(jnp.array([3, -3])).tolist()
        [1.5, -1.5]
    """

    radius: float

    def __init__(self, radius: float | Axis = 1.0) -> None:
        self.radius = real("radius", radius, at_least=0, infinite=True)

    def _bounds(self, x: Params) -> tuple[PyTree, PyTree]:
        upper = spread("radius", self.radius, x)
        return jax.tree.map(jnp.negative, upper), upper


def _check_order(lower: PyTree, upper: PyTree) -> None:
    """Compare the bounds that meet: those where one's path in its tree begins the other's."""
    for low_path, low in jax.tree.leaves_with_path(_stacked(lower, upper)):
        for high_path, high in jax.tree.leaves_with_path(_stacked(upper, lower)):
            if any(a != b for a, b in zip(low_path, high_path, strict=False)):
                continue
            try:
                low_entries, high_entries = np.broadcast_arrays(low, high)
            except ValueError:
                raise ValueError(
                    f"lower has shape {np.shape(low)}, but upper has shape {np.shape(high)}"
                ) from None
            empty = (
                (low_entries > high_entries) | (low_entries == np.inf) | (high_entries == -np.inf)
            )
            if empty.any():
                raise ValueError(
                    f"lower must be at most upper, with a finite number between them; got lower "
                    f"{low_entries[empty][0]:g} and upper {high_entries[empty][0]:g}"
                )


def _stacked(bound: PyTree, other: PyTree) -> PyTree:
    """A tuple of numbers that stands beside an array is an array too."""
    return (
        np.asarray(bound) if isinstance(bound, tuple) and isinstance(other, np.ndarray) else bound
    )
