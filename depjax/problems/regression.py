"""Sparse linear regression that gross outliers do not spoil."""

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array

from depjax.base import Axis
from depjax.base.checks import real
from depjax.problems.algebra import second_moment, top_eigenvalue
from depjax.problems.benchmark import (
    Benchmark,
    Constants,
    all_or_none,
    as_data,
    as_design,
    as_weights,
    derive,
    unit_rows,
)
from depjax.problems.laws import Table
from depjax.problems.problem import Problem
from depjax.prox import L1
from depjax.streams.finite.labels import beside, labels_of
from depjax.streams.finite.transition import Matrix


class RobustRegression(Benchmark):
    """Regression with the nonconvex Cauchy loss and an ℓ₁ penalty: an instance of (15).

        ℓ(θ, (a, y)) = (s²/2)·log(1 + (aᵀθ − y)²/s²),   r(θ) = κ‖θ‖₁.

    The gradient is bounded on the whole space: L = (s/2)·max ‖a‖ and L₁ = max ‖a‖². The
    `smoothness` is λ_max(E aaᵀ). No global minimiser is known, so `solution` is None and
    `minimum` is the lower bound 0.

    Args:
        features: The vectors a, one a row. The default has 64 rows in 8 dimensions, and targets
            from θ = (1, −1, 0.5, 0, ..., 0) with noise, of which 8 are gross outliers.
        targets: The responses y.
        l1: κ, the weight of the penalty.
        scale: s. A row whose residual is much larger than s has little effect on the fit.
        weights: A probability for each of the rows, by default uniform. The `solution` and
            other constants refer to this law, until a sweep replaces it by its stream's law.

    Examples:
        >>> from depjax.problems import RobustRegression
        >>> problem = RobustRegression([[3.0, 4.0], [1.0, 0.0]], [1.0, 0.0])
        >>> problem.gradient_bound, problem.gradient_lipschitz
        (2.5, 25.0)
    """

    states: tuple[np.ndarray, np.ndarray]
    scale: float

    _lowest = 0.0

    def __init__(
        self,
        features: Matrix | None = None,
        targets: npt.ArrayLike | None = None,
        l1: float | Axis = 0.05,
        scale: float | Axis = 1.0,
        weights: npt.ArrayLike | None = None,
    ) -> None:
        if not all_or_none(features=features, targets=targets):
            features, targets = _generate()
        weights = beside("weights", weights, features if labels_of(features) else targets)
        targets = beside("targets", targets, features)
        features = as_design("features", features, "rows", "dimension")
        Problem.__init__(
            self, init=np.zeros(features.shape[1]), regularizer=L1(real("l1", l1, at_least=0))
        )
        self.states = (features, as_data("targets", targets, len(features)))
        self.scale = real("scale", scale, above=0)
        law = Table(self.states, as_weights(weights, len(features)))
        self._build_for(law, self._constants(law))

    def _constants(self, law: Table) -> Constants:
        features = np.asarray(law.columns[0], float)
        longest = float(np.linalg.norm(features, axis=1).max())
        return {
            "smoothness": top_eigenvalue(second_moment(features, law.weights)),
            "gradient_bound": derive(lambda s: s * longest / 2, self.scale),
            "gradient_lipschitz": longest**2,
            "minimum": 0.0,
            "solution": None,
        }

    def loss(self, params: Array, sample: tuple[Array, Array]) -> Array:
        features, target = sample
        return cauchy(jnp.sum(features * params) - target, self.scale)


def cauchy(residual: Array, scale: float) -> Array:
    """(s²/2)·log(1 + u²/s²), whose slope lies in [−s/2, s/2] and curvature in [−1/8, 1]."""
    return scale**2 / 2 * jnp.log1p(jnp.square(residual / scale))


def _generate(rows: int = 64, dimension: int = 8) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    features = np.sqrt(dimension) * unit_rows(rng, rows, dimension)
    targets = features[:, :3] @ [1.0, -1.0, 0.5] + 0.3 * rng.standard_normal(rows)
    targets[::8] += rng.uniform(5, 15, rows // 8)
    return features, targets
