"""The statistical limit of any measure: its mean at a point whose error has the covariance C/n."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from depjax.base import Law
from depjax.base.conversions import in_precision
from depjax.base.measures import Measure
from depjax.problems import Problem
from depjax.theory import scaled
from depjax.theory.field import Field, compiled, flat, given
from depjax.theory.prediction import Prediction

_NEGLIGIBLE = 0.25
"""The share of the limit's distance from the value at θ* that a first-order term may have."""
_CLOSER = 100
"""How many times nearer to θ* a slope is read again, where cubic terms have died away."""


class AtLimit(NamedTuple):
    """A measure near θ*. Each array has an entry for each number of samples."""

    at_solution: float
    means: np.ndarray
    has_slope: np.ndarray
    """Whether the measure changes to first order along the free directions. A run's value then
    differs from that at θ* by noise and bias that the mean at the limit says nothing about."""


def read_at_limit(
    prediction: Prediction, problem: Problem, law: Law, measure: Measure, counts: Sequence[int]
) -> AtLimit:
    """The measure at θ*, its mean at the limit, and whether it has a slope there.

    The errors are quasi-random normal ones with exactly the covariance C/n, so the mean of a
    quadratic measure is exact. They are laid along the face of the set on which θ* lies.
    """
    point, face = prediction._point, prediction._face
    root = face.stretched @ scaled.root(face.basis.T @ prediction.covariance @ face.basis)
    shifts = _normals(face.dimension) @ root.T
    with in_precision():
        field = Field(problem, prediction.solution, given)

        def read(x: Array) -> Array:
            return measure.certify(problem, law, field.unravel(x)).value

        read_each = compiled(lambda points: jax.lax.map(read, points))

        def around(errors: np.ndarray) -> tuple[float, np.ndarray]:
            moved = np.vstack([point.moved, *(point.moved + errors / np.sqrt(n) for n in counts)])
            found = read_each(field.prox(moved, point.step))
            return float(found[0]), found[1:].reshape(len(counts), -1)

        centre, values = around(shifts)
        means = values.mean(axis=1)
        share = _NEGLIGIBLE + _slack(prediction) * np.sqrt(counts)
        with np.errstate(invalid="ignore"):
            allowed = share * np.abs(means - centre) + 1e-13 * abs(centre)
        # Each scale alone can mislead: the wide one by a cubic term or the edge of the face, and
        # the narrow one by the kink of a distance to a point that is θ* up to rounding.
        has_slope = _odd_part(values) > allowed
        if has_slope.any():
            has_slope &= _CLOSER * _odd_part(around(shifts / _CLOSER)[1]) > allowed
    return AtLimit(centre, means, has_slope)


def _odd_part(values: np.ndarray) -> np.ndarray:
    """For each row, the root mean square of half the difference between opposite errors."""
    half = values.shape[1] // 2
    if not half:
        return np.zeros(len(values))
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.mean(np.square(values[:, :half] - values[:, half:]), axis=1)) / 2


def _slack(prediction: Prediction) -> float:
    """The share, over √n, that a squared error gets if θ* is off by three standard errors."""
    spread = np.trace(prediction.covariance)
    if prediction.standard_errors is None or not spread > 0:
        return 0.0
    return float(6 * np.linalg.norm(flat(prediction.standard_errors["solution"])) / np.sqrt(spread))


def _normals(size: int) -> np.ndarray:
    """Rows whose mean is 0 and whose covariance is the identity, and then their negatives."""
    import scipy.stats

    if not size:
        return np.zeros((1, 0))
    engine = scipy.stats.qmc.MultivariateNormalQMC(np.zeros(size), seed=0)
    left, _, right = np.linalg.svd(engine.random(max(128, 2 << size.bit_length())), False)
    half = np.sqrt(len(left)) * left @ right
    return np.vstack([half, -half])
