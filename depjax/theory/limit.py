"""The statistical limit of any measure: its mean at a point whose error has the covariance C/n."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array

from depjax.base import Law
from depjax.base.conversions import in_precision
from depjax.base.measures import Measure
from depjax.problems import Problem
from depjax.theory import scaled
from depjax.theory.field import Field, compiled, given
from depjax.theory.prediction import Prediction


def measure_at_limit(
    prediction: Prediction, problem: Problem, law: Law, measure: Measure, counts: Sequence[int]
) -> tuple[float, np.ndarray]:
    """The measure at θ*, and its mean at the limit after each number of samples.

    The errors are quasi-random normal ones with exactly the covariance C/n, so the mean of a
    quadratic measure is exact. They are laid along the face of the set on which θ* lies.
    """
    point, face = prediction._point, prediction._face
    root = face.stretched @ scaled.root(face.basis.T @ prediction.covariance @ face.basis)
    shifts = _normals(face.dimension) @ root.T
    moved = np.vstack([point.moved, *(point.moved + shifts / np.sqrt(n) for n in counts)])
    with in_precision():
        field = Field(problem, prediction.solution, given)

        def read(x: Array) -> Array:
            return measure.certify(problem, law, field.unravel(x)).value

        found = compiled(lambda points: jax.lax.map(read, points))(field.prox(moved, point.step))
    return float(found[0]), found[1:].reshape(len(counts), -1).mean(axis=1)


def _normals(size: int) -> np.ndarray:
    """Rows whose mean is 0 and whose covariance is the identity."""
    import scipy.stats

    if not size:
        return np.zeros((1, 0))
    engine = scipy.stats.qmc.MultivariateNormalQMC(np.zeros(size), seed=0)
    left, _, right = np.linalg.svd(engine.random(max(128, 2 << size.bit_length())), False)
    half = np.sqrt(len(left)) * left @ right
    return np.vstack([half, -half])
