"""Recovering a real signal from the squares of its linear measurements."""

import math
from typing import cast

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array

from depjax.base import Axis
from depjax.base.checks import real
from depjax.problems.algebra import second_moment, top_eigenvalue
from depjax.problems.benchmark import (
    WELL_INSIDE,
    Benchmark,
    Constants,
    all_or_none,
    as_data,
    as_design,
    as_weights,
    derive,
    unit_rows,
)
from depjax.problems.laws import Table, same_law
from depjax.problems.problem import Problem
from depjax.prox import Ball
from depjax.streams.finite.labels import beside, labels_of
from depjax.streams.finite.transition import Matrix


class PhaseRetrieval(Benchmark):
    """Recover a real signal θ from measurements y ≈ (aᵀθ)².

        ℓ(θ, (a, y)) = ((aᵀθ)² − y)²/4  on  ‖θ‖ ≤ R.

    The loss is quartic, so it is smooth only because the set is bounded. The `gradient_bound` and
    `gradient_lipschitz` are the exact maxima over the ball and the rows.

    The default data measure a signal of norm 1 in 8 dimensions with 64 vectors. Each vector appears
    twice, with one measurement 30% too high and one 30% too low. The gradients therefore stay noisy
    at the signal, and yet the signal is exactly the `solution` under the uniform law. Its negative
    is a solution too, and `Distance()` measures to the nearer of the two. For other data or another
    law, `solution` is None and `minimum` is the lower bound 0.

    Args:
        vectors: The sensing vectors a, one a row.
        intensities: The measurements y.
        radius: R. The default is 1.5 times √(p·E y / E‖a‖²), which estimates the signal's norm
            when the vectors are isotropic in p dimensions. The default grows if a stream's law
            gives an estimate that needs it.
        weights: A probability for each of the rows, by default uniform. The `solution` and
            other constants refer to this law, until a sweep replaces it by its stream's law.

    Examples:
        >>> from depjax.problems import PhaseRetrieval
        >>> PhaseRetrieval([[1.0, 0.0], [0.0, 1.0]], [1.0, 0.0], radius=2).gradient_bound
        8.0
    """

    states: tuple[np.ndarray, np.ndarray]

    _lowest = 0.0
    _is_even = True

    def __init__(
        self,
        vectors: Matrix | None = None,
        intensities: npt.ArrayLike | None = None,
        radius: float | Axis | None = None,
        weights: npt.ArrayLike | None = None,
    ) -> None:
        if not all_or_none(vectors=vectors, intensities=intensities):
            vectors, intensities, _ = _generate()
        weights = beside("weights", weights, vectors if labels_of(vectors) else intensities)
        intensities = beside("intensities", intensities, vectors)
        a = as_design("vectors", vectors, "rows", "dimension")
        y = as_data("intensities", intensities, len(a))
        law, self._has_default_radius = as_weights(weights, len(a)), radius is None
        if radius is None:
            if law @ y <= 0:
                raise ValueError("the mean of intensities is not positive; give the radius")
            radius = 1.5 * _signal_norm(Table((a, y), law))
        radius = real("radius", radius, above=0)
        direction = unit_rows(np.random.default_rng(1), a.shape[1])
        Problem.__init__(
            self, init=derive(lambda r: r / 3 * direction, radius), regularizer=Ball(radius)
        )
        self.states = (a, y)
        table = Table(self.states, law)
        self._build_for(table, self._constants(table))

    def _radius_under(self, law: Table | None) -> float:
        own = 3 * float(np.linalg.norm(self.init))
        if law is None:  # the loss is smooth only on a bounded set, so the present ball stays
            return float(cast(Ball, self.regularizer).radius)
        length = _signal_norm(law)
        return own if length <= WELL_INSIDE * own else 1.5 * length

    def _outgrown(self) -> Constants:
        return {"gradient_bound": math.inf, "gradient_lipschitz": math.inf, "smoothness": None}

    def _constants(self, law: Table) -> Constants:
        a, y = (np.asarray(x, float) for x in law.columns)
        lengths, radius = np.linalg.norm(a, axis=1), cast(Ball, self.regularizer).radius

        # With u = aᵀθ in [−R‖a‖, R‖a‖], G is (u³ − yu)·a and its Jacobian is (3u² − y)·aaᵀ.
        def gradient_bound(r: float) -> float:
            u = np.stack([r * lengths, np.minimum(r * lengths, np.sqrt(np.maximum(y, 0) / 3))])
            return float((np.abs(u**3 - y * u) * lengths).max())

        def curvatures(r: float) -> np.ndarray:
            return np.stack([3 * (r * lengths) ** 2 - y, y])

        def smoothness(r: float) -> float:
            moments = (second_moment(a, law.weights * side) for side in curvatures(r))
            return max(map(top_eigenvalue, moments))

        def steepest(r: float) -> float:
            return float((curvatures(r) * lengths**2).max())

        constants = {
            "smoothness": derive(smoothness, radius),
            "gradient_bound": derive(gradient_bound, radius),
            "gradient_lipschitz": derive(steepest, radius),
            "minimum": 0.0,
            "solution": None,
        }
        vectors, intensities, signal = _generate()
        if same_law(law, Table((vectors, intensities), as_weights(None, len(vectors)))):
            constants["minimum"] = float(np.mean(((vectors @ signal) ** 2 - intensities) ** 2) / 4)
            constants["solution"] = derive(lambda r: signal if r >= 1 else None, radius)
        return constants

    def loss(self, params: Array, sample: tuple[Array, Array]) -> Array:
        vector, intensity = sample
        return jnp.square(jnp.square(jnp.sum(vector * params)) - intensity) / 4


def _signal_norm(law: Table) -> float:
    """√(p·E y / E‖a‖²), or 0 where the measurements show no signal."""
    a, y = (np.asarray(x, float) for x in law.columns)
    power, spread = law.weights @ y, law.weights @ np.linalg.norm(a, axis=1) ** 2
    return float(np.sqrt(a.shape[1] * power / spread)) if power > 0 and spread > 0 else 0.0


def _generate(rows: int = 64, dimension: int = 8) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    signal = unit_rows(rng, dimension)
    vectors = np.repeat(np.sqrt(dimension) * unit_rows(rng, rows, dimension), 2, axis=0)
    return vectors, (vectors @ signal) ** 2 * np.tile([1.3, 0.7], rows), signal
