"""The directions in which the regularizer leaves θ* free, and whether θ* attracts along them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from depjax.theory import scaled
from depjax.theory.field import Field, flat
from depjax.theory.fixed_point import PROBE, FixedPoint, find, prox_slopes


class Face(NamedTuple):
    """The directions in which θ* answers a tilt of the field, and the restoring force in them."""

    basis: np.ndarray
    """Q, with orthonormal columns."""
    stretched: np.ndarray
    """For each column of Q, the move of y that the prox turns into that move of θ."""
    stiffness: np.ndarray
    """H: the Jacobian of ḡ in these directions, plus the curvature of the regularizer."""

    @property
    def dimension(self) -> int:
        """The number of free directions."""
        return len(self.stiffness)

    def sensitivity(self) -> np.ndarray:
        """S = QH⁻¹Qᵀ: adding a small vector to ḡ moves θ* by −S times that vector."""
        return self.basis @ scaled.inverse(self.stiffness) @ self.basis.T


def settle(field: Field, data: PyTree, start: PyTree) -> tuple[FixedPoint, Face]:
    """θ* and its face. A point that the asymptotic theory does not cover is refused."""
    point = find(field, data, flat(start))
    face = face_at(field, point)
    if face.dimension:
        _check_isolated(field, data, point, face)
        _check_stable(point, face)
    return point, face


def face_at(field: Field, point: FixedPoint) -> Face:
    """The free directions at a fixed point. A kink is refused."""
    right, left = prox_slopes(field, point.moved, point)
    if not np.abs(right - left).max() <= 1e-3:
        raise ValueError(
            "the prox has a kink at the solution: a constraint or a penalty is active with a zero "
            "multiplier, so the error has no normal limit"
        )
    slope = (right + left) / 2
    slopes, vectors = np.linalg.eigh(scaled.symmetric(slope))
    is_free = slopes > max(1e-7, 10 * np.linalg.norm(slope - slope.T, np.inf))
    slopes, vectors = np.where(slopes > 1 - 1e-8, 1, slopes)[is_free], vectors[:, is_free]

    # Turn the basis until it is triangular, with the stiffest coordinate first. Then no direction
    # has a share of a stiffer one, whose rounding would hide its own curvature.
    order, basis = np.argsort(-scaled.scales(point.jacobian), kind="stable"), np.empty_like(vectors)
    turn, triangle = np.linalg.qr(vectors[order].T)
    basis[order] = triangle.T
    bend = vectors * (1 / slopes - 1) @ turn
    stiffness = basis.T @ (point.jacobian @ basis + bend / point.step[:, None])
    return Face(basis, basis + bend, stiffness)


def _check_isolated(field: Field, data: PyTree, point: FixedPoint, face: Face) -> None:
    """Refuse a fixed point that its linearisation does not describe."""
    is_curved = not np.array_equal(face.basis, face.stretched)  # curvature comes from differences
    least = np.linalg.svd(scaled.balanced(face.stiffness), compute_uv=False)[-1]
    if not least > (1e-8 if is_curved else 1e-13) or not _is_linear(field, data, point, face):
        raise ValueError(
            f"the Jacobian at {_text(point)} is singular, or jumps at a kink of the loss. There is "
            "no isolated fixed point with a linear restoring force, so the error does not fall as "
            "1/√n. If two features are collinear, or the best parameters are infinite, add a small "
            "SquaredL2 penalty"
        )


def _is_linear(field: Field, data: PyTree, point: FixedPoint, face: Face) -> bool:
    """Whether the Jacobian stays the same over a short move that favours the weak directions."""
    basis, compliance = face.basis, scaled.inverse(face.stiffness) @ face.basis.T
    tilt = point.strength * np.random.default_rng(0).normal(size=len(point.x))
    move = compliance @ tilt
    move *= PROBE / np.abs(basis @ move / point.size).max()
    for side in (-1, 1):
        x = field.prox((point.moved + side * face.stretched @ move)[None], point.step)[0]
        change = (field.linearised(data, x)[1] - point.jacobian) @ (basis @ move)
        if not np.abs(basis @ (compliance @ change) / point.size).max() < PROBE / 20:
            return False
    return True


def _check_stable(point: FixedPoint, face: Face) -> None:
    if scaled.is_positive(face.stiffness, 1e-13):
        return
    unitless = scaled.balanced(face.stiffness)
    is_gradient = np.allclose(unitless, unitless.T, rtol=0, atol=1e-9)
    rates = np.linalg.eigvals(unitless if is_gradient else face.stiffness)
    damping = (rates.real / np.abs(rates)).min()
    if damping < -1e-10:
        raise ValueError(
            f"the fixed point {_text(point)} is unstable: the Jacobian there has an eigenvalue "
            "with a negative real part, so runs leave it; if there is another, start near that"
        )
    if damping <= 1e-10:
        raise ValueError(
            f"the fixed point {_text(point)} is not stable: the mean flow circles it and comes no "
            "nearer"
        )


def _text(point: FixedPoint) -> str:
    return np.array2string(point.x, precision=4, threshold=8, suppress_small=True)
