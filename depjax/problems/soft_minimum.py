"""A problem for state-dependent data whose mean field is a gradient."""

import contextlib
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
import scipy.spatial.distance
import scipy.special
from jaxtyping import Array

from depjax.base import Axis, Key, Law, Stream
from depjax.base.axis import lift
from depjax.base.checks import is_abstract, real, require
from depjax.base.tracing import reads
from depjax.problems.benchmark import Benchmark, Constants, as_data, refuse_axes, with_fields
from depjax.problems.laws import Table, TracedLaw, law_at, same_law, source_of, under_law
from depjax.problems.problem import Problem
from depjax.prox import Box
from depjax.streams import StateDependentChain
from depjax.streams.finite.labels import in_order, labels_of

_CENTERS = ((2.0, 0.7), (2.0, -0.7), (-2.0, 0.7), (-2.0, -0.7))


class SoftMinimum(Benchmark):
    """A benchmark for state-dependent data: the soft minimum of the distances to n centres.

    On the box [−1, 1]^d, with centres μ_i,

        ℓ(θ, μ) = ‖θ − μ‖²/2,    f(θ) = −log Σ_i exp(−ℓ(θ, μ_i)),    π_θ(i) ∝ exp(−ℓ(θ, μ_i)).

    The problem's `stream` redraws its centre from π_θ with probability 1/m, and otherwise keeps it.
    The mean of ∇ℓ under π_θ is exactly ∇f, as Theorem 3.8 needs, although the mean of ℓ is not f.

    The Hessian is ∇²f = I − Cov_θ(μ). If D is the largest distance between two centres, the
    smoothness is therefore ρ = max(1, D²/4 − 1), and L₁ = 1.

    The default centres (±2, ±0.7) give two minima at (±1, 0) and a saddle at the origin. For other
    centres, `solution` is None and `minimum` is a lower bound. If you sweep the problem with a
    stream whose law is fixed, f becomes the mean of ℓ, and the solution is the point of the box
    that is nearest to the mean sample.

    Args:
        centers: An array of shape (n, d); they are the problem's `states`.
        relaxation_time: m, at least 1.
        init: The start: a number for all coordinates, d of them, or a function of a key.

    Examples:
        >>> import depjax as dj
        >>> problem = dj.problems.SoftMinimum()
        >>> problem.stream.at(problem.solution).stationary().round(3)
        array([0.491, 0.491, 0.009, 0.009])
    """

    states: np.ndarray
    stream: StateDependentChain
    _is_tilted: bool
    """Whether the law is π_θ, so that f is `objective`."""

    def __init__(
        self,
        centers: npt.ArrayLike | None = None,
        relaxation_time: float | Axis = 4.0,
        init: npt.ArrayLike | Callable[[Key], Array] | Axis = 0.5,
    ) -> None:
        self.states = as_data("centers", _CENTERS if centers is None else centers, "n", "d")
        dimension = self.states.shape[1]
        if not callable(init):
            init = lift(lambda start: in_order("init", start, labels_of(centers, 1)), init)
            init = real("init", init, array=True)
            require(
                lambda start: np.shape(start) in [(), (dimension,)],
                f"init needs {dimension} entries, like a centre; got {{0}}",
                init,
            )
            init = lift(lambda start: start * np.ones(dimension), init)
        Problem.__init__(self, init=init, regularizer=Box(-1.0, 1.0))
        m = real("relaxation_time", relaxation_time, at_least=1, at_most=1e15)
        self.stream = StateDependentChain(_TiltedRefresh(self.states, m), self.states)
        self._build_for(None, self._tilted(np.array([1.0, 0.0]) if centers is None else None))

    def _tilted(self, solution: np.ndarray | None) -> Constants:
        nearest = np.clip(self.states, -1, 1) if solution is None else solution
        energies = np.sum((self.states - nearest) ** 2, 1) / 2
        return {
            "smoothness": max(1.0, _diameter(self.states) ** 2 / 4 - 1),
            "gradient_bound": _longest_gradient(self.states),
            "gradient_lipschitz": 1.0,
            "solution": solution,
            "minimum": -float(scipy.special.logsumexp(-energies)),
            "_is_tilted": True,
        }

    def _constants(self, law: Table) -> Constants:
        centers = np.asarray(law.columns[0], float)
        solution = np.clip(law.weights @ centers, -1, 1)
        return {
            "smoothness": 1.0,
            "gradient_bound": _longest_gradient(centers),
            "gradient_lipschitz": 1.0,
            "solution": solution,
            "minimum": float(law.weights @ np.sum((centers - solution) ** 2, 1) / 2),
            "_is_tilted": False,
        }

    def _unknown(self) -> Constants:
        return self._tilted(None) | {"minimum": None, "_is_tilted": False}

    def under(self, stream: Stream) -> Self:
        """Return the problem with the constants of this stream's law. See `Problem.under`."""
        refuse_axes(self, stream)
        if not self._has_tilted_law(source_of(stream)):
            return super().under(stream)
        if self._is_tilted:
            return self
        return with_fields(self, self._tilted(self._stated_solution) | {"_law": None})

    def _has_tilted_law(self, stream: Stream) -> bool:
        """Whether the law is π_θ. Any kernel but the problem's own is tried at four points."""
        kernel, law = getattr(stream, "kernel", None), getattr(stream, "law", None)
        if isinstance(kernel, _TiltedRefresh):
            tables = kernel.centers, stream.values  # type: ignore[attr-defined]
            if not is_abstract(tables) and all(np.array_equal(x, self.states) for x in tables):
                return True
        points = np.random.default_rng(0).uniform(-1, 1, (4, self.states.shape[1]))
        try:
            if not callable(law) or not reads(law, points[0]):
                return False
        except ValueError:
            return False
        for point in points:
            weights = scipy.special.softmax(-np.sum((self.states - point) ** 2, 1) / 2)
            if not same_law(law_at(law, point), Table((self.states,), weights)):
                return False
        return True

    @property
    def _is_even(self) -> bool:  # type: ignore[override]
        return self._is_tilted  # it has a solution only for the default centres

    def _has(self, name: str) -> bool:
        return super()._has(name) and (name != "objective" or self._is_tilted)

    def mean_loss(self, law: Law, params: Array) -> Array:
        problem: Problem = self
        with contextlib.suppress(TracedLaw):
            problem = under_law(self, law)
        return Problem.mean_loss(problem, law, params)

    def loss(self, params: Array, sample: Array) -> Array:
        return jnp.sum(jnp.square(params - sample)) / 2

    def objective(self, params: Array) -> Array:
        return -jax.nn.logsumexp(-_energies(params, self.states))

    @property
    def poisson_constants(self) -> tuple[float, float, float]:
        """The constants (C₁, C₂, C₃) of equations (19) and (20), for the problem's own stream.

        They hold for every θ. The Poisson equation (18) has the solution Ĝ = m·(G − ∇f), for which
        P_θĜ = (m − 1)·(G − ∇f). So C₁ = m·D, C₂ = (m − 1)·D and C₃ = (m − 1)·D²/4.
        """
        size = _diameter(self.states)
        return lift(
            lambda m: (m * size, (m - 1) * size, (m - 1) * size**2 / 4), self.stream.relaxation_time
        )


class _TiltedRefresh(eqx.Module):
    """P_θ = (1 − 1/m)·I + (1/m)·1π_θᵀ."""

    centers: np.ndarray
    relaxation_time: float

    def __call__(self, params: Array) -> Array:
        law, rate = jax.nn.softmax(-_energies(params, self.centers)), 1 / self.relaxation_time
        return (1 - rate) * jnp.eye(len(law)) + rate * law[None, :]


def _energies(params: Array, centers: np.ndarray) -> Array:
    return jnp.sum(jnp.square(jnp.asarray(params)[None, :] - centers), axis=1) / 2


def _longest_gradient(centers: np.ndarray) -> float:
    return float(np.linalg.norm(np.abs(centers) + 1, axis=1).max())


def _diameter(centers: np.ndarray) -> float:
    return float(scipy.spatial.distance.pdist(centers).max(initial=0))
