"""Gaussian autoregressions, started from their stationary law.

Their states are unbounded, so the supremum in equation (10) is 1 at every lag, and they have no
`delta`. Their `law` is a quadrature rule.
"""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
import scipy.linalg
from jaxtyping import Array

from depjax.base import Axis, Key, Params
from depjax.base.axis import cells, lift
from depjax.base.checks import integer, real, require
from depjax.streams.finite.labels import as_square, in_order, labels_of, state_labels
from depjax.streams.gaussian import GaussianStream


class AutoRegressive(GaussianStream):
    """A Gaussian process in which each coordinate is an independent AR(1) process.

        x_{t+1} = μ + a·(x_t − μ) + σ·√(1 − a²)·ε_{t+1},    ε ~ N(0, I).

    The stationary law is N(μ, σ²) for every correlation a. Sweeping a therefore changes the
    dependence between samples, and leaves the objective as it is.

    Args:
        correlation: a, strictly between −1 and 1. Samples k steps apart have correlation a^k.
        shape: The shape of one sample, whose coordinates are independent.
        mean: μ, a number or an array of that shape.
        scale: σ, the stationary standard deviation, a number or an array of that shape.

    Examples:
        >>> import jax, depjax as dj
        >>> stream = dj.streams.AutoRegressive(0.75, shape=3)
        >>> dj.sample(stream, jax.random.key(0), 5).shape, stream.relaxation_time
        ((5, 3), 4.0)
    """

    correlation: float
    mean: Array | float
    scale: Array | float
    shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        correlation: float | Axis,
        shape: int | Sequence[int] | Axis = (),
        mean: npt.ArrayLike | Axis = 0.0,
        scale: npt.ArrayLike | Axis = 1.0,
    ) -> None:
        self.correlation = real("correlation", correlation)
        require(
            lambda a: abs(a) <= 1 - 1e-7,  # any nearer, and float32 rounds it to ±1
            "correlation must lie strictly between −1 and 1, by 1e-7 or more, for the process to "
            "be stationary; got {0}",
            self.correlation,
        )
        self.shape = lift(_as_shape, shape)
        scale = lift(lambda one: in_order("scale", one, labels_of(next(cells(mean)))), scale)
        self.mean = real("mean", mean, array=True)
        self.scale = real("scale", scale, at_least=0, array=True)
        for name, value in [("mean", self.mean), ("scale", self.scale)]:
            require(
                lambda given, shape: given in [(), shape],
                name + " has shape {0}, but a sample has shape {1}; set shape= to match",
                lift(np.shape, value),
                self.shape,
            )

    def init(self, key: Key) -> Array:
        return jax.random.normal(key, self.shape)

    def noise(self, key: Key, n: int) -> Array:
        return jax.random.normal(key, (n, *self.shape))

    def advance(self, noise: Array, state: Array, params: Params) -> tuple[Array, Array]:
        a = jnp.asarray(self.correlation, state.dtype)
        state = a * state + jnp.sqrt((1 - a) * (1 + a)) * noise
        return self.mean + self.scale * state, state

    @property
    def _dimension(self) -> int:
        return math.prod(self.shape)

    def _from_standard(self, points: Array) -> Array:
        mean, scale = (jnp.broadcast_to(x, (1, *self.shape)) for x in (self.mean, self.scale))
        return mean + scale * points.reshape(len(points), *self.shape)

    @property
    def relaxation_time(self) -> float:
        """The relaxation time, 1 / (1 − |a|) steps."""
        return lift(lambda a: 1 / (1 - abs(a)), self.correlation)


class VectorAutoRegressive(GaussianStream):
    """The VAR(p) process in d dimensions.

        x_{t+1} = μ + Σ_{j=1..p} A_j·(x_{t+1−j} − μ) + ε_{t+1},    ε ~ N(0, Σ).

    Args:
        coefficients: A_1 as a (d, d) matrix, or A_1, ..., A_p as a (p, d, d) array. Every
            eigenvalue of their companion matrix must lie inside the unit circle.
        covariance: Σ, positive semidefinite. A number stands for that multiple of the identity.
        mean: μ, a number or d of them.

    Examples:
        >>> import depjax as dj
        >>> stream = dj.streams.VectorAutoRegressive([[0.5, 0.0], [0.0, 0.0]], covariance=0.75)
        >>> stream.stationary_covariance().diagonal()
        array([1.  , 0.75])
    """

    process: "_Process"
    mean: Array | float

    def __init__(
        self,
        coefficients: npt.ArrayLike | Axis,
        covariance: npt.ArrayLike | Axis = 1.0,
        mean: npt.ArrayLike | Axis = 0.0,
    ) -> None:
        names = state_labels(next(cells(coefficients)))

        def square(name: str, value: npt.ArrayLike | Axis) -> np.ndarray | Axis:
            return real(name, lift(lambda one: as_square(name, one, names), value), array=True)

        coefficients = square("coefficients", coefficients)
        covariance = square("covariance", covariance)
        mean = lift(lambda one: in_order("mean", one, names), mean)
        self.process = lift(lambda a: lift(lambda s: _Process(a, s), covariance), coefficients)
        self.mean = real("mean", mean, array=True)
        require(
            lambda given, size: given in [(), (size,)],
            "mean must be one number or {1} of them; got shape {0}",
            lift(np.shape, self.mean),
            lift(lambda one: len(one.covariance), self.process),
        )

    def init(self, key: Key) -> Array:
        root = jnp.asarray(self.process._state_root)
        return root @ jax.random.normal(key, root.shape[:1])

    def noise(self, key: Key, n: int) -> Array:
        root = jnp.asarray(self.process._noise_root)
        return jax.random.normal(key, (n, len(root))) @ root.T

    def advance(self, noise: Array, state: Array, params: Params) -> tuple[Array, Array]:
        centred = jnp.asarray(self.process.coefficients) @ state + noise
        return self.mean + centred, jnp.concatenate([centred, state[: -len(centred)]])

    @property
    def _dimension(self) -> int:
        return len(self.process.covariance)

    def _from_standard(self, points: Array) -> Array:
        centred = jnp.matmul(points, self.process._sample_root, precision="highest")
        return jnp.broadcast_to(self.mean, (1, self._dimension)) + centred

    def stationary_covariance(self) -> np.ndarray:
        """Return the covariance of one sample, which solves a discrete Lyapunov equation."""
        if isinstance(self.process, Axis):
            raise ValueError(f"this stream holds the axis {self.process.name!r}; give it one value")
        rows = np.asarray(self.process._state_root, float)[: len(self.process.covariance)]
        return rows @ rows.T

    @property
    def relaxation_time(self) -> float:
        """The relaxation time: 1 / (1 − r) steps, where r is the companion's spectral radius."""
        return lift(lambda one: one._relaxation_time, self.process)


class _Process(eqx.Module):
    """[A_1 ... A_p] side by side, Σ, and what follows from them."""

    coefficients: np.ndarray
    covariance: np.ndarray
    _noise_root: np.ndarray
    _state_root: np.ndarray
    _sample_root: np.ndarray
    _relaxation_time: float

    def __init__(self, coefficients: np.ndarray, covariance: np.ndarray) -> None:
        shape = np.shape(coefficients)
        if len(shape) not in (2, 3) or shape[-1] != shape[-2] or 0 in shape:
            raise ValueError(f"coefficients must have shape (d, d) or (p, d, d); got {shape}")
        d = shape[-1]
        covariance = covariance * np.eye(d) if np.ndim(covariance) == 0 else covariance
        if covariance.shape != (d, d):
            raise ValueError(f"covariance must have shape {(d, d)}; got {covariance.shape}")
        slack = 1e-6 * np.abs(covariance).max()
        if np.abs(covariance - covariance.T).max() > slack or (
            np.linalg.eigvalsh(covariance)[0] < -slack
        ):
            raise ValueError("covariance must be symmetric and positive semidefinite")
        self.coefficients, self.covariance = (
            np.hstack(list(coefficients.reshape(-1, d, d))),
            covariance,
        )
        size = self.coefficients.shape[1]
        companion = np.vstack([self.coefficients, np.eye(size - d, size)])
        radius = float(np.abs(np.linalg.eigvals(companion)).max())
        if radius > 1 - 1e-7:
            raise ValueError(
                f"coefficients have spectral radius {radius:.8g}, so the process is not "
                "stationary; it must be below 1"
            )
        padded = np.pad(covariance, (0, size - d))
        self._noise_root = _root(covariance)
        stationary = scipy.linalg.solve_discrete_lyapunov(companion, padded)
        self._state_root, self._sample_root = _root(stationary), _root(stationary[:d, :d])
        self._relaxation_time = 1 / (1 - radius)


def _as_shape(shape: npt.ArrayLike) -> tuple[int, ...]:
    return tuple(integer("shape", size) for size in np.ravel(shape))


def _root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric square root, which exists for singular matrices and is unique."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
