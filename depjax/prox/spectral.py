"""Sets and penalties on the spectrum of a matrix.

A pytree of matrices counts as the one block-diagonal matrix that they form. The derivatives are
written out, because those of `eigh` and `svd` are NaN where two values coincide.

A matrix that is rebuilt from its factors gains a rounding error in every entry, and over many small
steps those errors outweigh the steps. So a small change is subtracted from the matrix itself.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from depjax.base import Axis, Params, Regularizer, ScalarLike, Set, trees
from depjax.base.checks import real
from depjax.base.weighted import for_each_entry, is_one_number
from depjax.prox.compiling import compiled_once
from depjax.prox.cones import slack
from depjax.prox.reductions import bisect
from depjax.prox.simplices import L1Ball
from depjax.prox.vectors import as_floats, scalar
from depjax.prox.weighted import split

_Shrink = Callable[[list[Array], Array], tuple[list[Array], Array]]
"""Maps each matrix's singular values σ, and one number, to max(σ − τ, 0) and the common τ."""


class PSDCone(Set):
    """The symmetric positive semidefinite matrices. Every leaf must be a square matrix.

    The projection of X keeps the positive eigenvalues of (X + Xᵀ)/2.

    Examples:
        >>> import jax.numpy as jnp
        >>> from depjax.prox import PSDCone
        >>> PSDCone().project(jnp.array([[2.0, 0.0], [0.0, -1.0]])).tolist()
        [[2.0, 0.0], [0.0, 0.0]]
    """

    def project(self, x: Params) -> Params:
        """Symmetrise, and set the negative eigenvalues to 0."""
        matrices, restore = _matrices(self, x, square=True)
        symmetric = [trees.standing_for(_symmetric(m), m + (m.T / 2 - m / 2)) for m in matrices]
        return restore(list(map(_positive_part, symmetric)))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """There is no formula, so this takes some tens of projections."""
        return split([self], x, steps)

    def distance(self, x: Params, gradient: Params) -> Array:
        """Equation (27): the symmetric gradient, less its positive part on the null space of x."""

        def residual(matrix: Array, slope: Array) -> Array:
            values, vectors = _eigh(matrix)
            null = values <= slack(x, values[-1] * math.sqrt(len(values)))
            rotated = _product(vectors.T, _symmetric(slope), vectors)
            return rotated - _positive_part(rotated * jnp.outer(null, null))

        pairs = (_matrices(self, tree, square=True)[0] for tree in (x, gradient))
        return trees.norm(list(map(residual, *pairs))) + self.value(x)


class NuclearBall(Set):
    """The set {X : Σ σ_i(X) ≤ radius}. Every leaf must be a matrix, and all share the radius.

    Args:
        radius: At least 0, and possibly infinite.

    Examples:
        >>> import jax.numpy as jnp
        >>> from depjax.prox import NuclearBall
        >>> NuclearBall(1.0).project(jnp.array([[3.0, 0.0], [0.0, 1.0]])).tolist()
        [[1.0, 0.0], [0.0, 0.0]]
    """

    radius: float

    def __init__(self, radius: float | Axis = 1.0) -> None:
        self.radius = real("radius", radius, at_least=0, infinite=True)

    def project(self, x: Params) -> Params:
        """Project the singular values on the ℓ₁ ball."""
        matrices, restore = _matrices(self, x)
        radius = scalar("radius", self.radius, matrices[0])
        return restore(_shrink(_to_sum, matrices, radius))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """There is no formula, so this takes some tens of projections."""
        return split([self], x, steps)

    @compiled_once
    def distance(self, x: Params, gradient: Params) -> Array:
        """Equation (27): the distance for the penalty ν‖X‖_*, at the best ν ≥ 0; +inf outside."""
        residuals = _nuclear_residuals(self, x, gradient)
        active = _nuclear_norm(self, x) >= self.radius - 4 * slack(x, self.radius)
        slope = jax.grad(lambda nu: sum(jnp.sum(jnp.square(part)) for part in residuals(nu)))
        bound = jnp.where(active, trees.norm(residuals(0.0)), 0)
        return trees.norm(residuals(bisect(slope, 0 * bound, bound))) + self.value(x)


class NuclearNorm(Regularizer):
    """The low-rank penalty κ·Σ σ_i(X), summed over the leaves, which must be matrices.

    Args:
        weight: κ, at least 0.

    Examples:
        >>> import jax.numpy as jnp
        >>> from depjax.prox import NuclearNorm
        >>> NuclearNorm(2.0).prox(jnp.array([[3.0, 0.0], [0.0, 1.0]]), step=1.0).tolist()
        [[1.0, 0.0], [0.0, 0.0]]
    """

    weight: float

    def __init__(self, weight: float | Axis) -> None:
        self.weight = real("weight", weight, at_least=0)

    def prox(self, x: Params, step: PyTree) -> Params:
        """Lower each singular value by step·κ, stopping at 0."""
        if not is_one_number(step):
            return self.weighted_prox(x, for_each_entry(step, x))
        matrices, restore = _matrices(self, x)
        level = scalar("weight", self.weight, matrices[0]) * scalar("step", step, matrices[0])
        return restore(_shrink(_by_level, matrices, level))

    def weighted_prox(self, x: Params, steps: Params) -> Params:
        """There is no formula, so this takes some tens of SVDs."""
        return split([self], x, steps)

    def value(self, x: Params) -> Array:
        """r(x)."""
        total = _nuclear_norm(self, x)
        return scalar("weight", self.weight, total) * total

    def gradient_mapping(self, x: Params, gradient: Params, step: ScalarLike) -> Params:
        """Equation (9) as gradient + U·min(σ/step, κ)·Vᵀ, from the SVD of x − step·gradient."""
        matrices, restore = _matrices(self, trees.add_scaled(x, -jnp.asarray(step), gradient))
        pulls = [
            _product(left, jnp.diag(jnp.minimum(values / step, self.weight)), right)
            for left, values, right in map(_svd, matrices)
        ]
        return trees.add_scaled(gradient, 1, restore(pulls))

    def distance(self, x: Params, gradient: Params) -> Array:
        """dist(−gradient, ∂r(x)), equation (27)."""
        return trees.norm(_nuclear_residuals(self, x, gradient)(self.weight))

    def lipschitz(self, x: Params) -> ScalarLike:
        """L_r = κ√k, for parameters with the k singular values of x."""
        return self.weight * math.sqrt(sum(min(matrix.shape) for matrix in _matrices(self, x)[0]))


def _matrices(
    owner: Regularizer, x: Params, square: bool = False
) -> tuple[list[Array], Callable[[list[Array]], PyTree]]:
    """The leaves in at least single precision, and the function that makes a pytree of them."""
    leaves, structure = jax.tree.flatten(as_floats(x))
    for leaf in leaves:
        if leaf.ndim != 2 or (square and leaf.shape[0] != leaf.shape[1]):
            raise ValueError(
                f"{type(owner).__name__} needs {'square ' * square}matrices, but the parameters "
                f"hold an array of shape {leaf.shape}; use PerLeaf to pick the matrices"
            )

    def restore(matrices: list[Array]) -> PyTree:
        return trees.like(jax.tree.unflatten(structure, matrices), as_floats(x))

    return [leaf.astype(jnp.promote_types(leaf.dtype, np.float32)) for leaf in leaves], restore


def _product(*matrices: Array) -> Array:
    return functools.reduce(functools.partial(jnp.matmul, precision="highest"), matrices)


def _symmetric(matrix: Array) -> Array:
    return matrix / 2 + matrix.T / 2


def _svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The thin SVD, with NaN values for a matrix that is not finite: LAPACK can hang on one."""
    finite = jnp.isfinite(matrix).all()
    left, values, right = jnp.linalg.svd(jnp.where(finite, matrix, 0), full_matrices=False)
    return left, jnp.where(finite, values, jnp.nan), right


def _eigh(matrix: Array) -> tuple[Array, Array]:
    finite = jnp.isfinite(matrix).all()
    values, vectors = jnp.linalg.eigh(jnp.where(finite, matrix, 0))
    return jnp.where(finite, values, jnp.nan), vectors


def _slopes(old: Array, new: Array, active: Array) -> Array:
    """The divided differences of max(· − τ, 0): exactly 1 or 0 for two values on one side of τ."""
    across = active[:, None] != active[None, :]
    gaps = jnp.where(across, old[:, None] - old[None, :], 1)
    return jnp.where(across, (new[:, None] - new[None, :]) / gaps, active[:, None])


def _kept_or_rebuilt(matrix: Array, left: Array, taken: Array) -> tuple[Array, Array]:
    """A matrix to start from and the spectrum to add to it, so that the values `left` remain."""
    is_slight = jnp.max(jnp.abs(taken)) <= jnp.max(left) / 8
    return jnp.where(is_slight, matrix, 0), jnp.where(is_slight, -taken, left)


def _by_level(values: list[Array], level: Array) -> tuple[list[Array], Array]:
    return [jnp.maximum(s - level, 0) for s in values], level


def _to_sum(values: list[Array], radius: Array) -> tuple[list[Array], Array]:
    shrunk = L1Ball(radius).project(values)  # type: ignore[arg-type]
    return shrunk, jnp.max(jnp.concatenate(values) - jnp.concatenate(shrunk))


@jax.custom_jvp
def _positive_part(matrix: Array) -> Array:
    values, vectors = _eigh(matrix)
    base, weights = _kept_or_rebuilt(matrix, jnp.maximum(values, 0), jnp.minimum(values, 0))
    return base + _symmetric(_product(vectors * weights[None, :], vectors.T))


@_positive_part.defjvp
def _positive_part_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    values, vectors = _eigh(*primals)
    slopes = _slopes(values, jnp.maximum(values, 0), values > 0)
    rotated = slopes * _product(vectors.T, tangents[0], vectors)
    return _positive_part(*primals), _product(vectors, rotated, vectors.T)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _shrink(function: _Shrink, matrices: list[Array], number: Array) -> list[Array]:
    factors = [_svd(matrix) for matrix in matrices]
    shrunk, level = function([values for _, values, _ in factors], number)
    results = []
    for matrix, (left, values, right), new in zip(matrices, factors, shrunk, strict=True):
        base, weights = _kept_or_rebuilt(matrix, new, jnp.minimum(values, level))
        results.append(base + _product(left * weights[None, :], right))
    return results


@_shrink.defjvp
def _shrink_jvp(function: _Shrink, primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
    (matrices, number), (moves, number_move) = primals, tangents
    factors = [_svd(matrix) for matrix in matrices]
    # A floor under the values gives each ratio below its limit at 0.
    old = [jnp.maximum(values, jnp.finfo(values.dtype).tiny ** 0.75) for _, values, _ in factors]
    cores = [_product(u.T, move, vt.T) for (u, _, vt), move in zip(factors, moves, strict=True)]
    diagonals = list(map(jnp.diag, cores))
    new, new_moves, _ = jax.jvp(function, (old, number), (diagonals, number_move), has_aux=True)
    results = []
    for (u, _, vt), move, core, s, f, df in zip(
        factors, moves, cores, old, new, new_moves, strict=True
    ):
        stretch = _slopes(s, f, f > 0) * (1 - jnp.eye(len(s), dtype=s.dtype))
        turn = (f[:, None] + f[None, :]) / (s[:, None] + s[None, :])
        inner = stretch * _symmetric(core) + turn * (core - core.T) / 2 + jnp.diag(df)
        outside_left = (_product(move, vt.T) - _product(u, core)) * (f / s)[None, :]
        outside_right = (f / s)[:, None] * (_product(u.T, move) - _product(core, vt))
        results.append(_product(_product(u, inner) + outside_left, vt) + _product(u, outside_right))
    return _shrink(function, matrices, number), results


def _nuclear_norm(owner: Regularizer, x: Params) -> Array:
    return jnp.concatenate([_svd(matrix)[1] for matrix in _matrices(owner, x)[0]]).sum()


def _nuclear_residuals(
    owner: Regularizer, x: Params, gradient: Params
) -> Callable[[ScalarLike], PyTree]:
    """A function of κ: arrays whose joint norm is dist(−gradient, κ·∂‖x‖_*)."""
    factors = [_svd(matrix) for matrix in _matrices(owner, x)[0]]
    largest = jnp.stack([values[0] for _, values, _ in factors]).max()
    parts = []
    for (left, values, right), slope in zip(factors, _matrices(owner, gradient)[0], strict=True):
        kept = ~(values <= slack(x, largest * math.sqrt(max(slope.shape))))
        left, right = left * kept[None, :], right * kept[:, None]
        normal = slope - _product(left, left.T, slope)
        normal -= _product(normal, right.T, right)
        parts.append((slope - normal + 0 * largest, _product(left, right), _svd(normal)[1]))
    return lambda weight: [
        piece
        for tangent, sign, values in parts
        for piece in (tangent + weight * sign, jnp.maximum(values - weight, 0))
    ]
