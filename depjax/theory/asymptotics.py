"""The limits C, V and b, from a fixed point's face and the noise there."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import PyTree

from depjax.theory import scaled
from depjax.theory.face import Face
from depjax.theory.field import Field
from depjax.theory.fixed_point import FixedPoint
from depjax.theory.noise import Noise

Curvature = Callable[[np.ndarray], np.ndarray]
"""Maps a covariance V to ḡ″[V]."""


class Limits(NamedTuple):
    """The first five attributes of a `Prediction`, flat. A bias that is undefined is NaN."""

    solution: np.ndarray
    long_run_covariance: np.ndarray
    covariance: np.ndarray
    last_iterate_covariance: np.ndarray
    bias: np.ndarray

    def shaped(self, field: Field) -> dict[str, PyTree]:
        """The attributes by name, with the points as pytrees."""
        bias = field.tree(self.bias) if not np.isnan(self.bias).any() else None
        return self._asdict() | {"solution": field.tree(self.solution), "bias": bias}


class Answer(NamedTuple):
    """All that is found out about one problem on one stream."""

    field: Field
    point: FixedPoint
    face: Face
    limits: Limits
    standard_errors: dict[str, PyTree] | None = None


def limits_at(
    x: np.ndarray, face: Face, noise: Noise, batch: int, curvature: Curvature | None
) -> Limits:
    """The formulas in the docstring of `predict`. Without `curvature` there is no bias."""
    basis, sigma, sensitivity = face.basis, noise.covariance, face.sensitivity()
    inner = scaled.lyapunov(face.stiffness, basis.T @ sigma @ basis)
    last, bias = scaled.symmetric(basis @ inner @ basis.T) / batch, np.full(len(x), np.nan)
    if curvature and face.dimension == len(x):
        bias = sensitivity @ (noise.feedback - curvature(last) / 2)
    return Limits(x, sigma, scaled.symmetric(sensitivity @ sigma @ sensitivity.T), last, bias)


def answer_at(
    field: Field, data: PyTree, point: FixedPoint, face: Face, noise: Noise, batch: int
) -> Answer:
    """The answer for noise that is known exactly."""
    limits = limits_at(point.x, face, noise, batch, lambda v: field.curvature(data, point.x, v))
    return Answer(field, point, face, limits)
