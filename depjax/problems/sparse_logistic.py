"""The constants of logistic regression on sparse features, from products with the table alone."""

import numpy as np
import scipy.sparse.linalg
import scipy.special
from scipy.sparse import csr_array, diags_array
from threadpoolctl import threadpool_limits

_NEWTON_STEPS, _PRODUCTS = 100, 2000
"""The most steps of Newton's method, and of conjugate gradients within each."""
_LOST = 1e-11
"""A row whose weighted slope is below this may be lost in the rounding of the gradient."""


class SparseFit:
    """A law on sparse rows with signs. The numbers do not depend on the number of threads.

    Attributes:
        widest: The square root of λ_max(E aaᵀ).
        longest: The largest norm of a row.
    """

    def __init__(self, features: csr_array, signs: np.ndarray, weights: np.ndarray) -> None:
        self.longest = float(scipy.sparse.linalg.norm(features, axis=1).max())
        self._weights = weights[weights > 0]
        signed = (diags_array(signs) @ features)[weights > 0]
        self._width, self._used = features.shape[1], np.unique(signed.indices)
        self._signed = signed[:, self._used]
        with threadpool_limits(1):
            self.widest = _spectral_norm(diags_array(np.sqrt(self._weights)) @ self._signed)

    def solve(self, l2: float) -> tuple[np.ndarray | None, float]:
        """The shortest minimiser and the minimum, or (None, 0) if none was found."""
        signed, weights = self._signed, self._weights
        with threadpool_limits(1):
            point = _minimise(signed, weights, l2)
            if point is not None and not l2:
                point = _shortest(signed, weights, point)
            if point is None:
                return None, 0.0
            solution = np.zeros(self._width)
            solution[self._used] = point
            return solution, _value(signed, weights, l2, point)


def _spectral_norm(matrix: csr_array) -> float:
    if min(matrix.shape) <= 1:
        return float(np.linalg.norm(matrix.data))
    start = np.random.default_rng(0).standard_normal(min(matrix.shape))
    return float(scipy.sparse.linalg.svds(matrix, 1, v0=start, return_singular_vectors=False)[0])


def _value(signed: csr_array, weights: np.ndarray, l2: float, point: np.ndarray) -> float:
    return float(weights @ np.logaddexp(0, -(signed @ point)) + l2 / 2 * point @ point)


def _minimise(signed: csr_array, weights: np.ndarray, l2: float) -> np.ndarray | None:
    """Newton's method, until an accurate step moves no margin. Separable rows give None."""
    point, moved = np.zeros(signed.shape[1]), np.inf
    if not len(point):
        return point
    if not l2 and _has_column_of_one_sign(signed):
        return None
    for _ in range(_NEWTON_STEPS):
        margins = signed @ point
        if not l2 and margins.min() > 0:
            return None
        miss = scipy.special.expit(-margins)
        gradient = l2 * point - (weights * miss) @ signed
        is_final = moved < 0.01
        step, is_solved = _newton_step(signed, weights, l2, miss, gradient, is_final)
        moved = np.abs(signed @ step).max()
        if is_final and is_solved and moved < 1e-6:
            return point - step
        ceiling = _value(signed, weights, l2, point) * (1 + 1e-12)
        while _value(signed, weights, l2, point - step) > ceiling - gradient @ step / 4:
            step /= 2
        point -= step
    return None


def _has_column_of_one_sign(signed: csr_array) -> bool:
    """Whether a feature occurs with one label only, as a rare word does."""
    counts = np.bincount(signed.indices)
    return bool(np.any(np.abs(np.bincount(signed.indices, np.sign(signed.data))) == counts))


def _newton_step(
    signed: csr_array,
    weights: np.ndarray,
    l2: float,
    miss: np.ndarray,
    gradient: np.ndarray,
    is_final: bool,
) -> tuple[np.ndarray, bool]:
    """The step, and whether it met its tolerance. Columns are scaled so that units do not count."""
    bends = weights * miss * (1 - miss)
    diagonal = bends @ signed.power(2) + l2
    scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))

    def hessian(direction: np.ndarray) -> np.ndarray:
        direction = scales * direction
        return scales * ((bends * (signed @ direction)) @ signed + l2 * direction)

    rounding = 1e-14 * np.linalg.norm(scales * ((weights * miss) @ abs(signed)))
    step, unfinished = scipy.sparse.linalg.cg(
        scipy.sparse.linalg.LinearOperator((len(scales),) * 2, hessian, dtype=float),
        scales * gradient,
        rtol=1e-7 if is_final else 0.01,
        atol=rounding,
        maxiter=_PRODUCTS,
    )
    return scales * step, not unfinished


def _shortest(signed: csr_array, weights: np.ndarray, point: np.ndarray) -> np.ndarray | None:
    """The shortest point with the same margins, or None if `point` is on its way to infinity.

    On that way some rows are classified ever better, until rounding hides them and the steps stop.
    Some direction then moves their margins and no others.
    """
    felt = weights * scipy.special.expit(-(signed @ point)) > _LOST
    scaled = signed @ diags_array(1 / scipy.sparse.linalg.norm(signed, axis=0))
    probe = np.random.default_rng(0).standard_normal(len(point))
    flat = probe - _least_norm(scaled[felt], probe)  # a random direction that the felt rows ignore
    if np.abs(scaled @ flat).max() > 1e-8:
        return None
    shortest, is_collinear = point.copy(), np.abs(flat) > 1e-8
    if is_collinear.any():
        shortest[is_collinear] = _least_norm(signed[:, is_collinear], point[is_collinear])
    return shortest if np.abs(signed @ (shortest - point)).max() < 1e-6 else None


def _least_norm(matrix: csr_array, point: np.ndarray) -> np.ndarray:
    """The shortest x with matrix·x = matrix·point."""
    limits = {"atol": 0, "btol": 1e-14, "conlim": 0, "iter_lim": 10 * _PRODUCTS}
    return scipy.sparse.linalg.lsqr(matrix, matrix @ point, **limits)[0]
