"""The exact prediction for a Gaussian autoregression, when the gradient is affine in the sample.

Then G(θ, x) = ḡ(θ) + B(θ)·(x − μ), and the noise has the stream's own autocovariances, times B.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import PyTree

from depjax.base import Stream
from depjax.problems import Problem
from depjax.streams import AutoRegressive, VectorAutoRegressive
from depjax.theory import scaled
from depjax.theory.asymptotics import Answer, answer_at
from depjax.theory.face import settle
from depjax.theory.field import Field, Table, flat, given
from depjax.theory.kernels import is_plainly
from depjax.theory.noise import Noise

_LARGEST_STATE = 2000


class _Process(NamedTuple):
    """A centred state s′ = F·s + noise, whose first entries are the flattened sample less μ."""

    mean: np.ndarray
    """μ, in the shape of a sample."""
    transition: np.ndarray
    covariance: np.ndarray
    """The stationary covariance of the state."""

    @property
    def units(self) -> np.ndarray:
        """The standard deviation of each entry of a sample, or 1 for one that is constant."""
        deviations = np.sqrt(self.covariance.diagonal()[: self.mean.size].clip(min=0))
        return np.where(deviations > 0, deviations, 1.0)

    def samples(self, scores: np.ndarray) -> np.ndarray:
        """For each row of `scores`, the sample that lies so many `units` from the mean."""
        return self.mean + (scores * self.units).reshape(len(scores), *self.mean.shape)

    def table(self) -> Table:
        """A few samples whose mean is μ, which is all that an affine gradient sees of the law."""
        scores = np.random.default_rng(0).normal(size=(4, self.mean.size))
        return self.samples(np.vstack([scores, -scores])), jnp.full(8, 1 / 8)

    def correlations(self, batch: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """R_0, Σ_k R_k and Σ_k min(k, batch)·R_k, over k ≥ 1, where R_k = corr(x_k, x_0)."""
        rest, size = np.eye(len(self.transition)) - self.transition, self.mean.size
        ahead = np.linalg.solve(rest, self.transition @ self.covariance)
        beyond = np.linalg.matrix_power(self.transition, batch) @ ahead
        capped, units = np.linalg.solve(rest, ahead - beyond), np.outer(self.units, self.units)
        now, ahead, capped = (x[:size, :size] / units for x in (self.covariance, ahead, capped))
        return now, ahead, capped


def gaussian_answer(problem: Problem, stream: Stream, start: PyTree, batch: int) -> Answer | None:
    """The exact answer, or None for another stream or a gradient that is not affine in x."""
    field = Field(problem, start, given)
    if (process := affine_process(field, stream, flat(start))) is None:
        return None
    data = jax.device_put(process.table())
    point, face = settle(field, data, start)
    noise = noise_at(process, batch, field, point.x)
    return None if noise is None else answer_at(field, data, point, face, noise, batch)


def affine_process(field: Field, stream: Stream, start: np.ndarray) -> _Process | None:
    """The stream as a process, if it is an autoregression and G is affine in it at the start."""
    process = _process_of(stream)
    if process is None or not _is_affine(field, process, field.prox(start[None], 1e-300)[0]):
        return None
    return process


def noise_at(process: _Process, batch: int, field: Field, x: np.ndarray) -> Noise | None:
    """The noise at the point x, or None if G is not affine in the sample there."""
    if not _is_affine(field, process, x):
        return None
    samples, loadings = _loadings(field, process, x)
    now, ahead, capped = process.correlations(batch)
    covariance = scaled.symmetric(loadings.T @ (now + 2 * ahead) @ loadings)
    shifts = capped @ loadings / batch**2
    feedback = field.response(x, samples, np.vstack([shifts, -shifts.sum(axis=0)]))
    return Noise(covariance, feedback)


def _process_of(stream: Stream) -> _Process | None:
    if is_plainly(stream, AutoRegressive) and np.prod(stream.shape) <= _LARGEST_STATE:
        mean, scale = (np.broadcast_to(x, stream.shape) for x in (stream.mean, stream.scale))
        return _Process(mean, stream.correlation * np.eye(mean.size), np.diag(scale.ravel() ** 2))
    if is_plainly(stream, VectorAutoRegressive):
        coefficients, noise = stream.process.coefficients, stream.process.covariance
        size, width = coefficients.shape
        companion = np.vstack([coefficients, np.eye(width - size, width)])
        covariance = scipy.linalg.solve_discrete_lyapunov(
            companion, np.pad(noise, (0, width - size))
        )
        return _Process(np.broadcast_to(stream.mean, size), companion, covariance)
    return None


def _loadings(field: Field, process: _Process, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples μ + one unit in each entry, and μ last; and how G differs from that at μ."""
    samples = process.samples(np.eye(process.mean.size + 1, process.mean.size))
    gradients = field.gradients(x, samples)
    return samples, gradients[:-1] - gradients[-1]


def _is_affine(field: Field, process: _Process, x: np.ndarray) -> bool:
    """Whether G is affine in samples out to ten deviations, at x and at a point beside it."""
    rng = np.random.default_rng(0)
    scores = np.geomspace(0.1, 10, 256)[:, None] * rng.normal(size=(256, process.mean.size))
    scores[0] = 0
    for point in x, x + 1e-2 * (np.abs(x) + (x == 0)) * rng.normal(size=len(x)):
        gradients = field.gradients(point, process.samples(scores))
        missed = gradients - gradients[0] - scores @ _loadings(field, process, point)[1]
        if not np.all(np.abs(missed) <= 1e-9 * np.abs(gradients).max(axis=0)):
            return False
    return True
