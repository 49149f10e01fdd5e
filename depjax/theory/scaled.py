"""Linear algebra whose accuracy and verdicts do not depend on the units of the coordinates.

A column of timestamps beside a column of ones gives a Hessian whose entries span 24 orders of
magnitude. Its small eigenvalues drown in the rounding of its large ones, unless every coordinate
is first divided by its own scale.
"""

import numpy as np
import scipy.linalg


def scales(matrix: np.ndarray) -> np.ndarray:
    """A vector s for which no entry of matrix / ssᵀ is far above 1. A row of zeros gets s = 0."""
    sizes = np.maximum(np.abs(matrix), np.abs(matrix.T))
    found = np.sqrt(np.where(sizes.diagonal() > 0, sizes.diagonal(), sizes.max(axis=1, initial=0)))
    for _ in range(10):  # the diagonal is enough for a positive matrix, and not for a rotation
        largest = _divided(sizes, found).max(axis=1, initial=1)
        if largest.max(initial=1) < 2:
            break
        found = found * np.sqrt(largest)
    return found


def balanced(matrix: np.ndarray) -> np.ndarray:
    """The matrix in units in which its entries are about 1 or less."""
    return _divided(matrix, scales(matrix))


def _divided(matrix: np.ndarray, by: np.ndarray) -> np.ndarray:
    by = np.where(by > 0, by, 1)
    return matrix / by / by[:, None]


def symmetric(matrix: np.ndarray) -> np.ndarray:
    """The symmetric part."""
    return (matrix + matrix.T) / 2


def inverse(matrix: np.ndarray) -> np.ndarray:
    """The inverse of a matrix that has one."""
    units = scales(matrix)
    return _divided(np.linalg.inv(_divided(matrix, units)), units)


def is_positive(matrix: np.ndarray, margin: float) -> bool:
    """Whether vᵀ·balanced(matrix)·v > margin·‖v‖² for every v other than 0."""
    shifted = symmetric(balanced(matrix)) - margin * np.eye(len(matrix))
    return scipy.linalg.lapack.dpotrf(shifted)[1] == 0


def root(covariance: np.ndarray) -> np.ndarray:
    """A matrix R with RRᵀ = covariance. Negative variances, left by rounding, count as 0."""
    units = scales(covariance)
    values, vectors = np.linalg.eigh(_divided(covariance, units))
    return units[:, None] * vectors * np.sqrt(values.clip(min=0))


def lyapunov(stiffness: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The W with HW + WHᵀ = covariance, for a `stiffness` H whose eigenvalues lie right of 0.

    This is Newton's iteration for the sign of H. It keeps the equation true while H tends to I.
    Unlike a Schur decomposition, it needs only inverses, which can be taken in any units.
    """
    for _ in range(100):
        if np.abs(stiffness - np.eye(len(stiffness))).max(initial=0) < 1e-14:
            break
        opposite = inverse(stiffness)
        factor = np.sqrt(np.linalg.norm(opposite) / np.linalg.norm(stiffness))
        covariance = (factor * covariance + opposite @ covariance @ opposite.T / factor) / 2
        stiffness = (factor * stiffness + opposite / factor) / 2
    return symmetric(covariance) / 2
