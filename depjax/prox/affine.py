"""Sets given by linear equations and inequalities."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array

from depjax.base import AnyArray, Axis, Params, Set
from depjax.base.axis import lift
from depjax.base.checks import is_abstract, real, require
from depjax.prox.cones import ConeSet, NormalCone, slack
from depjax.prox.reductions import norm, scaled_norm
from depjax.prox.vectors import as_floats, flatten, real_tree, scalar, spread
from depjax.prox.weighted import flat_steps


class HalfSpace(ConeSet):
    """The set {x : ⟨normal, x⟩ ≤ offset}.

    Args:
        normal: A nonzero array, or a pytree shaped like the parameters.
        offset: A number.

    Examples:
        >>> import jax.numpy as jnp
        >>> from depjax.prox import HalfSpace
        >>> HalfSpace([2.0, 0.0], offset=1.0).project(jnp.array([1.0, 2.0])).tolist()
        [0.5, 2.0]
    """

    normal: Params
    offset: float

    def __init__(self, normal: Params | Axis, offset: float | Axis = 0.0) -> None:
        self.normal = real_tree("normal", normal)
        self.offset = real("offset", offset)
        require(
            lambda normal: any(np.any(leaf) for leaf in jax.tree.leaves(normal)),
            "normal must have a nonzero entry",
            self.normal,
        )

    def _plane(self, x: Params) -> tuple[Array, Array]:
        """The same half-space with a normal of length 1."""
        normal, _ = flatten(spread("normal", self.normal, as_floats(x)))
        unit, length = scaled_norm(normal)
        return normal * unit / length, scalar("offset", self.offset, normal) / length * unit

    def project(self, x: Params) -> Params:
        """Move a point outside along the normal to the boundary."""
        (vector, restore), (normal, offset) = flatten(x), self._plane(x)
        excess = jnp.sum(normal * vector) - offset
        moved = vector - excess * normal
        moved -= (jnp.sum(normal * moved) - offset) * normal  # the rounding error of a long move
        return restore(jnp.where(excess <= 0, vector, moved))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """Move a point outside along steps·normal to the boundary."""
        (vector, restore), (normal, offset) = flatten(x), self._plane(x)
        direction = flat_steps(steps, vector) * normal
        direction /= jnp.sum(normal * direction)
        excess = jnp.sum(normal * vector) - offset
        moved = vector - excess * direction
        moved -= (jnp.sum(normal * moved) - offset) * normal  # the rounding error of a long move
        return restore(jnp.where(excess <= 0, vector, moved))

    def _normal_cone(self, x: Params) -> NormalCone:
        (vector, _), (normal, offset) = flatten(x), self._plane(x)
        terms = normal * vector
        outward = normal * (jnp.sum(terms) >= offset - slack(x, jnp.sum(jnp.abs(terms))))
        return NormalCone(low=outward, high=outward)


class Affine(Set):
    """The subspace {x : A·x = b}, with projection x − A⁺(A·x − b).

    Args:
        matrix: A, with a row for each equation and a column for each entry of the parameters, in
            the order of `jax.tree.leaves`. Rows may repeat one another, but not contradict.
        target: b, a number for all equations or one for each.

    Examples:
        >>> import jax.numpy as jnp
        >>> from depjax.prox import Affine
        >>> Affine([[0.0, 2.0]], target=1.0).project(jnp.array([3.0, 3.0])).tolist()
        [3.0, 0.5]
    """

    matrix: AnyArray
    target: AnyArray | float
    _basis: AnyArray
    _to_basis: AnyArray

    def __init__(self, matrix: npt.ArrayLike | Axis, target: npt.ArrayLike | Axis = 0.0) -> None:
        self.matrix = lift(_as_rows, real("matrix", matrix, array=True))
        self.target = real("target", target, array=True)
        require(
            lambda matrix, target: np.shape(target) in ((), (len(matrix),)),
            "target must be a number, or have one entry for each row of matrix",
            self.matrix,
            self.target,
        )
        factors = lift(_orthonormalise, self.matrix)
        self._basis = lift(lambda pair: pair[0], factors)
        self._to_basis = lift(lambda pair: pair[1], factors)
        message = "the equations contradict each other, so the set is empty; check target"
        require(_is_consistent, message, self.matrix, self.target, self._basis, self._to_basis)

    def _rows(self, vector: Array) -> Array:
        basis = scalar("matrix", self._basis, vector)
        if basis.shape[1] != vector.size:
            raise ValueError(
                f"matrix has {basis.shape[1]} columns, for parameters with {vector.size} entries"
            )
        return basis

    def project(self, x: Params) -> Params:
        """Correct the coordinates of x in an orthonormal basis of the rows."""
        vector, restore = flatten(x)
        basis, to_basis = self._rows(vector), scalar("matrix", self._to_basis, vector)
        target = jnp.broadcast_to(scalar("target", self.target, vector), to_basis.shape[1:])
        with jax.default_matmul_precision("highest"):
            for _ in range(2):  # the second pass removes the rounding error of a long move
                vector -= (basis @ vector - to_basis @ target) @ basis
        return restore(vector)

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """Take the shortest move in the metric, from a QR factorisation of the scaled rows."""
        vector, restore = flatten(x)
        basis, roots = self._rows(vector), jnp.sqrt(flat_steps(steps, vector))
        miss = vector - flatten(self.project(x))[0]
        # Householder's method keeps its accuracy if the heaviest entries come first. A row of the
        # basis that is 0 gets an entry of its own, so that the triangle stays regular.
        order = jnp.argsort(-roots)
        filler = jnp.diag(jnp.all(basis == 0, axis=1).astype(vector.dtype)) * jnp.min(roots)
        with jax.default_matmul_precision("highest"):
            columns = jnp.concatenate([(roots[:, None] * basis.T)[order], filler])
            frame, triangle = jnp.linalg.qr(columns)
            move = frame @ jax.scipy.linalg.solve_triangular(triangle, basis @ miss, trans="T")
        move = jnp.zeros_like(vector).at[order].set(move[: vector.size])
        return self.project(restore(vector - roots * move))

    def distance(self, x: Params, gradient: Params) -> Array:
        """The norm of the gradient's part along the subspace, equation (27); +inf off the set."""
        vector, _ = flatten(gradient)
        basis = self._rows(vector)
        with jax.default_matmul_precision("highest"):
            return norm(vector - (basis @ vector) @ basis) + self.value(x)


def _as_rows(matrix: AnyArray) -> AnyArray:
    if np.ndim(matrix) not in (1, 2) or not np.size(matrix):
        raise ValueError(f"matrix must have a row for each equation; got shape {np.shape(matrix)}")
    return matrix.reshape(-1, matrix.shape[-1])


def _orthonormalise(matrix: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Q and M such that A·x = b is Q·x = M·b. The rows of Q are orthonormal, or zero."""
    xp: Any = jnp if is_abstract(matrix) else np
    sizes = xp.max(xp.abs(matrix), axis=1, keepdims=True)
    sizes = xp.where(sizes > 0, sizes, 1)  # rank must not depend on an equation's units
    left, values, right = xp.linalg.svd(matrix / sizes, full_matrices=False)
    kept = (values > values[0] * max(matrix.shape) * xp.finfo(values.dtype).eps)[:, None]
    return kept * right, kept * (left / sizes).T / xp.where(kept, values[:, None], 1)


def _is_consistent(
    matrix: np.ndarray, target: np.ndarray | float, basis: np.ndarray, to_basis: np.ndarray
) -> np.ndarray:
    point = (to_basis @ np.broadcast_to(target, len(matrix))) @ basis
    return np.abs(matrix @ point - target) <= 1e-6 * np.abs(matrix).sum(1) * np.abs(point).max()
