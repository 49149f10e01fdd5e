"""Linear algebra whose answers depend neither on a column's units nor on a row's rarity."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize

_EPSILON = np.finfo(float).eps
_SINGULAR = 1e-14
"""A singular value counts as 0 below this fraction of the terms that were summed to make it."""


def second_moment(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ w_i·a_i·a_iᵀ."""
    return rows.T @ (weights[:, None] * rows)


def top_eigenvalue(matrices: np.ndarray) -> float:
    """The largest eigenvalue of a symmetric matrix, or of any in a stack."""
    return float(np.linalg.eigvalsh(matrices).max())


def row_space(rows: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the rows. The rank is judged with every column at length 1."""
    lengths = np.linalg.norm(rows, axis=0)
    used = np.flatnonzero(lengths)
    used = used[np.argsort(-lengths[used], kind="stable")]  # QR is accurate with large rows first
    _, spread, basis = np.linalg.svd(rows[:, used] / lengths[used], full_matrices=False)
    basis = basis[spread > spread.max(initial=0) * max(rows.shape) * _EPSILON].T
    found = np.zeros((rows.shape[1], basis.shape[1]))
    if basis.shape[1] == len(used):
        found[np.sort(used), np.arange(len(used))] = 1
    else:
        unscaled = lengths[used, None] * basis
        found[used], _, _ = scipy.linalg.qr(unscaled, mode="economic", pivoting=True)
    return found


def principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nonzero singular values of `rows`, largest first, and their directions as columns.

    A plain SVD loses the short columns beside very long ones. One that follows a pivoted QR
    factorisation keeps them, and takes a few times as long.
    """
    lengths = np.linalg.norm(rows, axis=0)
    if lengths.max() <= 1e6 * lengths[lengths > 0].min(initial=np.inf):
        _, spread, basis = np.linalg.svd(rows, full_matrices=False)
        kept = spread > spread[0] * max(rows.shape) * _EPSILON
        return spread[kept], basis[kept].T
    space = row_space(rows)
    triangle, order = scipy.linalg.qr(rows @ space, mode="r", pivoting=True)
    basis, spread, _ = scipy.linalg.svd(triangle[: len(order)].T, lapack_driver="gesvd")
    return spread, space[:, order] @ basis


class Equations(NamedTuple):
    """Aθ = b for θ = Tz, in a basis T whose columns span the directions in which steps move.

    Attributes:
        matrix: TᵀAT.
        offset: Tᵀb.
        sizes: For each entry of `matrix`, the sum of the absolute values of its terms. They tell
            an entry that is small because of its units from one whose terms cancel.
        basis: T.
    """

    matrix: np.ndarray
    offset: np.ndarray
    sizes: np.ndarray
    basis: np.ndarray

    def solve(self, shift: float = 0.0) -> np.ndarray | None:
        """The shortest solution of (A + shift·I)θ = b, or None if there is none."""
        if not len(self.offset):
            return np.zeros(len(self.basis))
        ridge = shift * (self.basis.T @ self.basis)
        sizes = self.sizes + np.abs(ridge)
        down = _or_one(sizes.max(axis=1))
        across = _or_one((sizes / down[:, None]).max(axis=0))
        left, spread, right = np.linalg.svd((self.matrix + ridge) / down[:, None] / across)
        kept, pulls = spread > _SINGULAR * max(spread[0], 1), (self.offset / down) @ left
        found = pulls[kept] / spread[kept]
        if np.linalg.norm(pulls[~kept]) > 1e-8 * (np.linalg.norm(found) + np.linalg.norm(pulls)):
            return None
        point = self.basis @ (found @ right[kept] / across)
        flat = np.linalg.qr(self.basis @ (right[~kept] / across).T)[0]
        return point - flat @ (point @ flat)

    def fixed_point(self, radius: float) -> np.ndarray | None:
        """Where projected steps along b − Aθ stand still in a ball, or None if they do nowhere.

        That is the shortest solution of Aθ = b if it fits. Otherwise it is (A + νI)⁻¹b, for the
        ν > 0 that puts this point on the sphere.
        """

        def room(exponent: float) -> float:
            point = self.solve(math.exp(exponent))
            length = math.inf if point is None else float(np.linalg.norm(point))
            return radius / max(length, radius / 2) - 1

        free = self.solve()
        if radius == math.inf or (free is not None and np.linalg.norm(free) <= radius):
            return free
        high = 0.0
        while room(high) < 0:
            high += 8
        while room(high - 8) >= 0:
            high -= 8
            if high < -690:  # the free solution lies on the sphere, up to rounding
                return self.solve(math.exp(high))
        return self.solve(math.exp(scipy.optimize.brentq(room, high - 8, high, xtol=1e-15)))


def _or_one(scales: np.ndarray) -> np.ndarray:
    return np.where(scales > 0, scales, 1)
